"""Turns an estimator's arguments into pieces. A name picks a default; an object is kept."""

from typing import Any

import numpy as np
from sklearn.base import clone

from minrisk.encoding import TableEncoder
from minrisk.estimators.task import Task
from minrisk.hypotheses import MLP, Hypothesis, Linear
from minrisk.regularizers import L2, REGULARIZERS, Dropout, GroupLasso, LabelSmoothing, Regularizer
from minrisk.solvers.convex.solvers import Exact


def is_named(choice: object, name: str) -> bool:
    return isinstance(choice, str) and choice == name


def resolve_hypothesis(choice: object) -> Hypothesis:
    if is_named(choice, "linear"):
        return Linear()
    if is_named(choice, "mlp"):
        return MLP()  # The recipe replaces it, once it has seen the rows.
    if not isinstance(choice, Hypothesis):
        raise ValueError(
            f"Unknown hypothesis {choice!r}. Choose 'linear', 'mlp', Linear(...) or MLP(...)."
        )
    choice.validate()
    if isinstance(choice, Linear) and type(choice).graph is not Linear.graph:
        raise ValueError(
            f"{type(choice).__name__} changes the formula of Linear, whose solvers and proof "
            "would not hold for it."
        )
    hypothesis: Hypothesis = clone(choice)
    return hypothesis


def resolve_regularizers(estimator: Any, hypothesis: Hypothesis, task: Task) -> list[Regularizer]:
    choice, is_linear = estimator.regularizer, isinstance(hypothesis, Linear)
    if is_named(choice, "auto"):
        if isinstance(estimator.solver, str) and Exact.takes(hypothesis, task.loss):
            return [GroupLasso() if estimator.refit and estimator.max_columns else L2()]
        # Tuning would repeat a descent many times. This is a prior of scale 1.
        return [L2(float(1 / np.sum(task.weights)))] if is_linear else []
    listed = [] if choice is None else choice if isinstance(choice, list | tuple) else [choice]
    for piece in listed:
        if not isinstance(piece, Regularizer):
            names = ", ".join(kind.__name__ for kind in REGULARIZERS.values())
            raise ValueError(
                f"Unknown regularizer {piece!r}. Choose 'auto', None, or one or a list of these "
                f"objects: {names}."
            )
        piece.validate()
        if is_linear and isinstance(piece, Dropout) and piece.rate:
            raise ValueError(
                "Dropout's rate is for hidden units, which only a network has. To drop a linear "
                "model's inputs, use Dropout(0, inputs=...)."
            )
        if task.classes is None and isinstance(piece, LabelSmoothing):
            raise ValueError("LabelSmoothing is for classifiers.")
    return [clone(piece) for piece in listed]


def resolve_encoder(
    choice: object, hypothesis: Hypothesis, regularized: bool, images: bool = False
) -> TableEncoder | None:
    if is_named(choice, "auto"):
        redundant = isinstance(hypothesis, Linear) and hypothesis.intercept and not regularized
        return TableEncoder(
            scale="shared" if images else True,
            center=bool(hypothesis.intercept),
            drop_reference=bool(redundant),
        )
    if choice is None:
        return None
    if not isinstance(choice, TableEncoder):
        raise ValueError(f"Unknown encoder {choice!r}. Choose 'auto', None or TableEncoder(...).")
    if choice.center and choice.scale and not hypothesis.intercept:
        raise ValueError(
            "Centring the columns would give the model an intercept. With "
            "Linear(intercept=False), use TableEncoder(center=False)."
        )
    encoder: TableEncoder = clone(choice)
    return encoder
