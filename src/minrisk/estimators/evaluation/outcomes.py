"""What a model, or a constant, said about some rows, beside what was true."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.base import is_classifier

from minrisk.arrays import Array
from minrisk.errors import counted
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.targets import (
    class_of_each_row,
    in_trained_order,
    read_exposure,
    read_numeric_targets,
    weigh_classes,
)
from minrisk.losses import Loss
from minrisk.losses.base import FunctionLoss
from minrisk.losses.numerical import Searched
from minrisk.losses.regression import Squared
from minrisk.piece import Omitted
from minrisk.warning import warn

# A class that the model never saw is scored as if it had this probability.
LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Outcomes:
    """`truth` and `predicted` have a column per target, or else each row's place among the classes.

    A class that the model does not know has the place -1. `losses` are what models are compared
    by: the training loss above its floor or, for a classifier with no probabilities, the errors.
    """

    truth: Array
    predicted: Array
    losses: Array
    # For classes: how far the second leads, if there are two, and each one's probability.
    leads: Array | None = None
    probabilities: Array | None = None
    # For quantities: the prediction intervals.
    lower: Array | None = None
    upper: Array | None = None
    # Each row's fold, if several models spoke.
    folds: Array | None = None

    @classmethod
    def of(cls, model: Any, scores: Array, truth: Array, exposure: Array | None) -> Outcomes:
        if not is_classifier(model):
            return _of_quantities(model, scores, truth, exposure)
        decisions = model._decisions(scores)
        has_odds = hasattr(model, "predict_proba")
        probabilities = np.exp(model._log_probabilities(decisions)) if has_odds else None
        likeliest = decisions.argmax(axis=1) if decisions.ndim == 2 else 1 * (decisions > 0)
        losses = _class_losses(truth, likeliest, probabilities)
        leads = decisions if decisions.ndim == 1 else None
        return cls(truth, model._positions(decisions), losses, leads, probabilities)

    @classmethod
    def of_constant(
        cls, model: Any, known: Sample, truth: Array, exposure: Array | None, *, tilted: bool
    ) -> Outcomes:
        """The best constant for the `known` rows, with class weights if it is to be `tilted`."""
        seen, count = truth_of(model, known, quiet=True), len(truth)
        if not is_classifier(model):
            times = np.ones(known.count) if known.exposure is None else known.exposure
            used, loss = known.weights * times > 0, loss_to_score(model)
            rates, weights = seen[used] / times[used, None], (known.weights * times)[used]
            constant = np.tile(loss.best_constant(rates, weights), (count, 1))
            return _of_quantities(model, constant, truth, exposure)
        weights = with_class_weights(model, seen, known.weights) if tilted else known.weights
        totals = np.bincount(seen + 1, weights, len(model.classes_) + 1)
        shares = np.broadcast_to(totals[1:] / totals.sum(), (count, len(model.classes_)))
        probabilities = shares if hasattr(model, "predict_proba") else None
        likeliest = np.full(count, totals[1:].argmax())
        leads = np.zeros(count) if len(model.classes_) == 2 else None
        losses, predicted = _class_losses(truth, likeliest, probabilities), likeliest
        if costs := costs_by_class(model):
            predicted = np.full(count, np.argmax(totals[1:] * costs))
        return cls(truth, predicted, losses, leads, probabilities)

    def inside(self) -> Array:
        """Marks the targets that lie in their interval, if there is one."""
        if self.lower is None or self.upper is None:
            return np.ones(self.truth.shape, dtype=bool)
        # An exact fit's interval is as narrow as its rounding.
        slack = 1e-12 * np.abs(self.truth).max(axis=0)
        return np.asarray((self.lower - slack <= self.truth) & (self.truth <= self.upper + slack))


def truth_of(model: Any, sample: Sample, *, quiet: bool = False) -> Array:
    if not is_classifier(model):
        targets = read_numeric_targets(in_trained_order(sample.y, model), sample.count)
        targets = targets.reshape(sample.count, -1)
        if targets.shape[1] != (outputs := len(model._parameters()[0].biases[-1])):
            raise ValueError(f"The model has {counted(outputs, 'target')}, not {targets.shape[1]}.")
        if model.has_exposure_ != (sample.exposure is not None):
            raise ValueError("Give an exposure if the model was fitted with one, and only then.")
        if sample.exposure is not None:
            read_exposure(sample.exposure, sample.count, model.loss_)
        if not quiet and _lacks_its_code(model.loss_):
            warn(
                "A model file holds no code, so the gain is in squared error, and not in the "
                "loss that the model was trained on."
            )
        loss_to_score(model).check_targets(targets)
        return targets
    return class_of_each_row(model.classes_, sample.y, sample.count, quiet=quiet)


def with_class_weights(model: Any, truth: Array, weights: Array) -> Array:
    """A model that was asked to favour a class is judged with the same favour."""
    if getattr(model, "class_weight", None) is None or not weights[known := truth >= 0].any():
        return weights
    tilted, favour = weights.copy(), model.class_weight
    if isinstance(favour, Mapping):
        # A class of weight 0 is not among the model's.
        favour = {label: favour.get(label, 1.0) for label in model.classes_.tolist()}
    tilted[known] = weigh_classes(favour, model.classes_, truth[known], weights[known])
    return tilted


def costs_by_class(model: Any) -> tuple[float, float] | None:
    """What it costs to miss each of two classes, if the threshold says."""
    costs: tuple[float, float] | None = getattr(model.threshold, "costs", None)
    if costs is None or model.cutoff_ is None:
        return None
    return costs if model.cutoff_.positive else (costs[1], costs[0])


def loss_to_score(model: Any) -> Loss:
    loss: Loss = model.loss_
    if _lacks_its_code(loss):
        return Squared()
    return loss if loss.is_built_in or loss.smooth or loss.kinked else Searched(loss)


def _lacks_its_code(loss: Loss) -> bool:
    return isinstance(loss, FunctionLoss) and isinstance(loss.function, Omitted)


def _of_quantities(model: Any, scores: Array, truth: Array, exposure: Array | None) -> Outcomes:
    loss, predicted = loss_to_score(model), model._predictions(scores, exposure)
    if exposure is None:
        values = loss.values(truth, scores)
    else:
        # At an exposure of 0 the mean is 0, which has no score.
        values = predicted - xlogy(truth, np.maximum(predicted, 1e-300))
    return Outcomes(truth, predicted, values.sum(axis=1) - loss.floor(truth).sum(axis=1))


def _class_losses(truth: Array, likeliest: Array, probabilities: Array | None) -> Array:
    if probabilities is None:
        return np.asarray(1.0 * (likeliest != truth))
    given = np.where(truth < 0, 0.0, probabilities[np.arange(len(truth)), truth])
    return np.asarray(-np.log(np.maximum(given, LEAST_PROBABILITY)))
