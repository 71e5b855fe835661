"""Turns a specification's choices into pieces. A name picks a default; an object is kept."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from minrisk.fitting.task import Task
from minrisk.hypotheses import MLP, Hypothesis, Kernel, Linear
from minrisk.model import Spec
from minrisk.piece import Omitted
from minrisk.regularizers import L2, REGULARIZERS, GroupLasso, Regularizer
from minrisk.runtime.limits import MAX_SPARSE_COLUMNS
from minrisk.solvers.convex.exact import Exact
from minrisk.tables.encoding import EncoderOptions


def resolve_hypothesis(spec: Spec) -> Hypothesis:
    if spec.names("hypothesis", "linear"):
        return Linear()
    if spec.names("hypothesis", "kernel"):
        return Kernel()  # A search replaces it.
    if spec.has_default_network:
        return MLP()  # The default network replaces it, once it has seen the rows.
    if isinstance(spec.hypothesis, Omitted):
        spec.hypothesis()
    if not isinstance(choice := spec.hypothesis, Hypothesis):
        raise ValueError(
            f"Unknown hypothesis {choice!r}. Choose 'linear', 'mlp', 'cnn', 'kernel', "
            "Linear(...), Kernel(...), MLP(...), Network(...) or a Hypothesis of your own."
        )
    choice.validate()
    return deepcopy(choice)


def as_solved(hypothesis: Hypothesis) -> Hypothesis:
    """What a solver sees of it."""
    return Linear() if hypothesis.is_kernel else hypothesis


def may_be_exact(spec: Spec, hypothesis: Hypothesis, task: Task) -> bool:
    """Whether an exact solver fits it, unless a regularizer needs a descent."""
    return spec.allows_exact and Exact.accepts(as_solved(hypothesis), task.target.loss)


def resolve_regularizers(spec: Spec, hypothesis: Hypothesis, task: Task) -> list[Regularizer]:
    if hypothesis.is_kernel and (spec.max_columns or spec.refit):
        raise ValueError(
            "max_columns and refit need a linear model. A kernel has no weight for each column: "
            "all of them enter its distances."
        )
    if spec.names("regularizer", "auto"):
        if may_be_exact(spec, hypothesis, task):
            return [GroupLasso() if spec.refit and spec.max_columns else L2()]
        # Tuning would repeat a descent many times. This is a prior of scale 1.
        return [L2(1 / task.sample_size)] if as_solved(hypothesis).is_linear else []
    pieces = []
    for piece in spec.regularizers:
        if isinstance(piece, Omitted):
            piece()
        if not isinstance(piece, Regularizer):
            names = ", ".join(kind.__name__ for kind in REGULARIZERS.values())
            raise ValueError(
                f"Unknown regularizer {piece!r}. Choose 'auto', None, or one or a list of these "
                f"objects: {names}. A function of the weights goes in Penalize(function, strength)."
            )
        piece.validate()
        if piece.is_jeffreys and (need := unmet_for_firth(spec, hypothesis, task)):
            raise ValueError(f"Firth needs {need}. L2 also keeps the weights finite.")
        if hypothesis.is_kernel and not piece.suits_kernels:
            raise ValueError(
                f"{piece!r} has no meaning for a kernel, whose features are not the columns. It "
                "takes LabelSmoothing, and L2, L1, ElasticNet or GroupLasso without options that "
                "name columns."
            )
        piece.check_model(is_linear=hypothesis.is_linear, has_labels=task.target.has_labels)
        if piece.needs_linear_model and spec.has_default_network:
            raise ValueError(
                f"{type(piece).__name__} has no meaning for the default network, "
                f"{spec.hypothesis!r}, which transforms the columns. Use a linear model, or "
                "MLP(...)."
            )
        pieces.append(deepcopy(piece))
    if hypothesis.is_kernel and selects_centers(spec) and any(one.is_ridge for one in pieces):
        raise ValueError(
            "For a kernel, L2 measures the function and a sparse penalty the weights of its "
            "centres, so they cannot be combined. ElasticNet puts both norms on those weights."
        )
    return pieces


def unmet_for_firth(spec: Spec, hypothesis: Hypothesis, task: Task) -> str | None:
    """What Firth's penalty needs that a fit lacks, apart from its solver."""
    loss, outputs = task.target.loss, task.target.outputs
    needs = {
        "a linear model": hypothesis.is_linear,
        "two classes, or a single target": outputs == 1 or (loss.coupled and outputs == 2),
        f"the logistic or the poisson loss, not the {loss.name} loss": (
            loss.is_built_in and loss.name in ("logistic", "shares", "poisson")
        ),
        "to be the only regularizer": all(getattr(p, "is_jeffreys", 0) for p in spec.regularizers)
        and len(spec.regularizers) <= 1,
        "all its columns, so it takes no max_columns or refit": not (
            spec.max_columns or spec.refit
        ),
        "all rows in memory, and these are streamed": not task.data.is_streamed,
    }
    return next((need for need, is_met in needs.items() if not is_met), None)


def selects_centers(spec: Spec) -> bool:
    """Whether a kernel's penalty is on the weights of its centres."""
    return any(getattr(piece, "selects_centers", False) for piece in spec.regularizers)


def is_regularized(spec: Spec) -> bool:
    """Whether something chooses among equally good weights, so no level need be the reference."""
    shrinks = any(getattr(piece, "shrinks", True) for piece in spec.regularizers)
    return shrinks or spec.names("regularizer", "auto") or spec.max_columns is not None


def validates(spec: Spec) -> bool:
    """Whether a fit holds out rows of its own choosing: to tune, to stop or to set a threshold."""
    # With a stated solver, "auto" is a fixed prior.
    tunes = spec.chooses_a_strength and (isinstance(spec.solver, str) or bool(spec.regularizers))
    stops = spec.has_default_network or getattr(spec.solver, "stop", None) is not None
    tunes = tunes or spec.names("hypothesis", "kernel")
    return not spec.has_own_splits and (tunes or stops or spec.threshold is not None)


def resolve_encoder(
    spec: Spec, hypothesis: Hypothesis, *, regularized: bool, images: bool = False
) -> EncoderOptions | None:
    choice: Any = spec.encoder
    is_unpenalized = hypothesis.is_linear and not regularized
    if choice is None:
        return None
    if spec.names("encoder", "auto"):
        choice = EncoderOptions(
            scale="shared" if images else True,
            center=bool(hypothesis.intercept),
            drop_reference=bool(hypothesis.intercept) and is_unpenalized,
        )
    choice = choice.to_options() if hasattr(choice, "to_options") else choice
    if not isinstance(choice, EncoderOptions):
        raise ValueError(f"Unknown encoder {choice!r}. Choose 'auto', None or TableEncoder(...).")
    if choice.center and choice.scale and not hypothesis.intercept:
        raise ValueError(
            "Centring the columns would give the model an intercept. With "
            "Linear(intercept=False), use TableEncoder(center=False)."
        )
    return deepcopy(for_inference(choice) if is_unpenalized else choice)


def for_inference(options: EncoderOptions) -> EncoderOptions:
    """The defaults of a linear model without a penalty.

    Levels that share a weight no longer control for their column, which biases the others. And
    thousands of overlapping terms of a text would leave no weight identified.
    """
    options = replace(options, auto_text=options.auto_text or False, tfidf=options.tfidf or False)
    return replace(options, max_levels=options.max_levels or MAX_SPARSE_COLUMNS)
