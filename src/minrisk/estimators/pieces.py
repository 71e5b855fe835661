"""Turns an estimator's arguments into pieces. A name picks a default; an object is kept."""

from typing import Any

import numpy as np
from sklearn.base import clone

from minrisk.arrays import Array
from minrisk.encoding import TableEncoder
from minrisk.estimators import recipe
from minrisk.hypotheses import Hypothesis, Linear
from minrisk.regularizers import L2, GroupLasso, Regularizer


def is_named(choice: object, name: str) -> bool:
    return isinstance(choice, str) and choice == name


def resolve_hypothesis(choice: object) -> Hypothesis:
    if is_named(choice, "linear"):
        return Linear()
    if is_named(choice, "mlp"):
        return recipe.network()
    if not isinstance(choice, Hypothesis):
        raise ValueError(
            f"Unknown hypothesis {choice!r}. Choose 'linear', 'mlp', Linear(...) or MLP(...)."
        )
    choice.validate()
    hypothesis: Hypothesis = clone(choice)
    return hypothesis


def resolve_regularizer(
    estimator: Any, hypothesis: Hypothesis, weights: Array, is_exact: bool
) -> Regularizer | None:
    choice = estimator.regularizer
    if is_named(choice, "auto"):
        if is_exact:
            return L2() if estimator.max_columns is None else GroupLasso()
        # Tuning would repeat a descent many times. This is a prior of scale 1.
        return L2(float(1 / np.sum(weights))) if isinstance(hypothesis, Linear) else None
    if choice is None:
        return None
    if not isinstance(choice, Regularizer):
        raise ValueError(
            f"Unknown regularizer {choice!r}. Choose 'auto', None, L2(...), L1(...), "
            "ElasticNet(...) or GroupLasso(...)."
        )
    choice.validate()
    regularizer: Regularizer = clone(choice)
    return regularizer


def resolve_encoder(
    choice: object, hypothesis: Hypothesis, regularized: bool
) -> TableEncoder | None:
    if is_named(choice, "auto"):
        redundant = isinstance(hypothesis, Linear) and hypothesis.intercept and not regularized
        return TableEncoder(center=bool(hypothesis.intercept), drop_reference=bool(redundant))
    if choice is None:
        return None
    if not isinstance(choice, TableEncoder):
        raise ValueError(f"Unknown encoder {choice!r}. Choose 'auto', None or TableEncoder(...).")
    encoder: TableEncoder = clone(choice)
    return encoder
