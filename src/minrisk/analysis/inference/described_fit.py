"""The fit that standard errors describe: the model's own, one without a penalty, or Firth's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from minrisk.analysis.inference.absorption import absorbed_categories
from minrisk.analysis.inference.assumptions import (
    NotApplicableError,
    require_few_weights,
    require_smooth_linear_fit,
)
from minrisk.analysis.inference.covariance import Covariance
from minrisk.analysis.objective import labelled_rows
from minrisk.fitting import fit
from minrisk.fitting.pieces import for_inference, unmet_for_firth
from minrisk.model import Model
from minrisk.regularizers import Firth, Norm, Regularizer
from minrisk.runtime.warning import silenced
from minrisk.solvers.convex.levels import LARGE
from minrisk.solvers.firth.objective import step_cost
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.columns import with_empty_columns
from minrisk.tables.encoding import EncoderOptions, Encoding
from minrisk.tables.encoding.columns import LEFT_OUT

# The terms of a text get intervals only with this many rows for each, and up to so many weights.
ROWS_PER_TERM, MAX_TERMS = 20, 1000
STATE_A_PRIOR = "State a prior, as in L2(0.01), for its posterior."
# Past this cost of one of its steps, Firth's fit does not replace one with separation.
MAX_FIRTH_COST = 2e8
TURNED_TO_FIRTH = (
    "Without a penalty some weights grow without bound (separation), so the coefficients with "
    "intervals are those of a new fit by Firth's method. They are not the model's own weights, "
    "which its predictions and scores come from."
)


@dataclass(frozen=True)
class DescribedFit:
    """The `given` model was fitted to the `rows`. Any new fit is made once, when it is needed."""

    given: Model
    rows: Partition

    @cached_property
    def found(self) -> tuple[Model, Partition, str | None]:
        """The model, the rows as it takes them, and a label if it is not the given one."""
        model, part = self.given, self.rows
        require_smooth_linear_fit(model)
        terms = not model.encoding.with_terms or _has_intervals_for_terms(model, part)
        if model.spec.chooses_a_strength:
            return *_refit(model, part, terms=terms), "unpenalized"
        return (model, part, None) if terms else (*_refit(model, part, terms=False), "without text")

    @cached_property
    def firth(self) -> tuple[Model, Partition]:
        """With Firth's penalty, on the columns of the model that is `found`."""
        model, part, _ = self.found
        part = _with_inputs(model, part)
        with silenced():
            return _fit_again(model, part, [Firth()], model.encoding.options), part


def turns_to_firth(model: Model, covariance: Covariance, robust: bool | None) -> bool:
    """Whether a fit has separation, and Firth's would apply and be affordable."""
    information, encoding = covariance.information, model.encoding
    if not information.is_separated or model.regularizers or model.spec.class_weight is not None:
        return False
    # Fixed effects count even where they were not absorbed, so that all results describe one fit.
    sizes = (encoding.column(j).width for j in encoding.of_kinds("nominal"))
    if information.absorption or any(size > LARGE for size in sizes):
        return False
    spec = replace(model.spec, regularizer=Firth())
    return not (
        step_cost(information.rows.count, information.rows.columns + 1) > MAX_FIRTH_COST
        or unmet_for_firth(spec, model.hypothesis, covariance.sandwich.task)
        or covariance.profile_fault(robust)
    )


def training_rows(model: Model, X: Any, y: Any, fit_arguments: dict[str, Any]) -> Partition:
    part, in_training = labelled_rows(model, X, y, fit_arguments), model.sampling
    is_missing = {
        "sample_weight": in_training.weights and not part.sampling.weights,
        "groups": in_training.has_groups and part.groups is None and part.time is None,
        "time": in_training.time == "stated" and not part.sampling.time and part.groups is None,
    }
    if role := next(filter(is_missing.get, is_missing), None):
        raise NotApplicableError(
            f"the model was fitted with {role}, which they depend on. Give {role}= here too."
        )
    return part


def _has_intervals_for_terms(model: Model, part: Partition) -> bool:
    """Whether they are few, or are a bag of words under a stated penalty or none."""
    encoding = model.encoding
    vocabularies = {j: one for j in encoding.with_terms if (one := encoding.column(j).vocabulary)}
    if model.spec.chooses_a_strength:
        # The fit without that penalty has just the words, of the columns stated to be text.
        stated = encoding.inputs.find(encoding.options and encoding.options.text)
        own = (one for j, one in vocabularies.items() if j in stated)
        count = sum(np.count_nonzero(~(one.is_pair | one.is_ngram)) for one in own)
    elif all(one.idf is None for one in vocabularies.values()):
        return True
    else:
        count = np.count_nonzero(encoding.features.is_term)
    return bool(count <= min(part.copies.sum() / ROWS_PER_TERM, MAX_TERMS / model.target.outputs))


def require_rows_of_fit(model: Model, part: Partition) -> None:
    if model.sampling.rows not in (None, rows := round(part.copies.sum())):
        raise NotApplicableError(
            f"the model had {model.sampling.rows:,} rows, and these are {rows:,}. Give the rows "
            "and weights of the fit."
        )


def _refit(model: Model, part: Partition, *, terms: bool) -> tuple[Model, Partition]:
    """A tuned penalty moves weight among related columns, so that no interval holds its level."""
    require_rows_of_fit(model, part)
    kept = [piece for piece in model.spec.regularizers if not getattr(piece, "is_tuned", False)]
    part, is_tuned = _with_inputs(model, part), model.spec.chooses_a_strength
    width, absorbed, has_intercept = part.table.shape[1], 0, bool(model.hypothesis.intercept)
    with silenced():
        if (options := model.encoding.options) is not None:
            options = _without_text(model.encoding, options, keep_stated=terms)
            if is_tuned:
                options = for_inference(replace(options, drop_reference=has_intercept))
            kept = [_without_columns(one, model.encoding, options.drop) for one in kept]
            # Unpooled levels can be very many, so they are counted before a costly fit.
            encoding = options.learn(part.table, part.weights)
            width = len(encoding.features.sources)
            sizes = np.array([encoding.column(j).width for j in encoding.of_kinds("nominal")], int)
            absorbed = int(sizes[absorbed_categories(sizes, width)].sum())
        is_absorbed = model.target.outputs == 1 or model.loss.quadratic
        require_few_weights((width - absorbed * is_absorbed) * model.target.outputs)
        if is_tuned and width + has_intercept >= part.copies.sum():
            raise NotApplicableError(
                f"the rows are too few to tell {width:,} weights apart without a penalty. "
                + STATE_A_PRIOR
            )
        return _fit_again(model, part, kept, options), part


def _with_inputs(model: Model, part: Partition) -> Partition:
    """With the columns of training, in order. One that was left out may be absent, and is empty."""
    encoding, places = model.encoding, model.encoding.locate(part.table)
    if absent := [encoding.inputs.labels[j] for j, place in enumerate(places) if place < 0]:
        part = replace(part, X=with_empty_columns(part.table.native, absent))
    return part.with_columns(encoding.locate(part.table))


def _fit_again(
    model: Model, part: Partition, pieces: list[Regularizer], options: EncoderOptions | None
) -> Model:
    spec = replace(model.spec, regularizer=pieces or None, encoder=options, solver="auto")
    spec = replace(spec, intervals=False, threshold=None, verbose=False, max_iter=None, cv=None)
    return fit(spec, Dataset.in_memory(part))


def _without_columns(piece: Regularizer, encoding: Encoding, dropped: Any) -> Regularizer:
    if not isinstance(piece, Norm):
        return piece
    absent = set(encoding.inputs.find(dropped))
    return piece.for_columns(lambda key: absent.isdisjoint(encoding.find([key])))


def _without_text(
    encoding: Encoding, options: EncoderOptions, *, keep_stated: bool
) -> EncoderOptions:
    """Texts are dropped, and a category is only a category."""
    if not encoding.with_terms:
        return options
    stated = encoding.inputs.find(options.text) if keep_stated else []
    dropped = {*encoding.of_kinds("text"), *encoding.of_kinds(*LEFT_OUT)}.difference(stated)
    if len(dropped) == encoding.inputs.count:
        raise NotApplicableError("the model has nothing but text.")
    # Names are used, since a position could be mistaken for a name that is a number.
    labels, pairs = encoding.inputs.labels, filter(dropped.isdisjoint, encoding.interactions)
    text, drop = ([labels[j] for j in sorted(places)] for places in (stated, dropped))
    interactions = [(labels[a], labels[b]) for a, b in pairs]
    return replace(options, text=text, drop=drop, interactions=interactions, auto_text=False)
