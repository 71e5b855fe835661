"""The scores of some outcomes."""

from typing import Any, TypeAlias

import numpy as np
from sklearn.base import is_classifier

from minrisk.arrays import Array
from minrisk.estimators.evaluation.outcomes import Outcomes, costs_by_class, loss_to_score
from minrisk.estimators.evaluation.uncertainty import Mean, Score, Units

Scores: TypeAlias = dict[str, Score]
HEADINGS = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "AUC",
    "true_positive_rate": "true positives",
    "false_positive_rate": "false positives",
    "cost": "cost per row",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "loss": "loss",
    "coverage": "coverage",
    "width": "interval width",
}


def measure(model: Any, outcomes: Outcomes, weights: Array, units: Units) -> Scores:
    """A score that these rows do not define is left out."""
    if not is_classifier(model):
        return _of_quantities(model, outcomes, weights, units)
    scores = {"accuracy": units.share(Mean.of(outcomes.predicted == outcomes.truth, weights))}
    if outcomes.probabilities is not None:
        scores["log_loss"] = units.size(Mean.of(outcomes.losses, weights))
    return scores if outcomes.leads is None else scores | _of_two(model, outcomes, weights, units)


def positive_place(model: Any) -> int:
    return int(model.cutoff_.positive) if model.cutoff_ else 1


def _of_quantities(model: Any, outcomes: Outcomes, weights: Array, units: Units) -> Scores:
    truth = outcomes.truth
    errors, centred = truth - outcomes.predicted, truth - np.average(truth, 0, weights)
    scores = {
        "rmse": units.size(Mean.of(np.square(errors).mean(axis=1), weights), 0.5),
        "mae": units.size(Mean.of(np.abs(errors).mean(axis=1), weights)),
    }
    if np.ptp(truth[weights > 0], axis=0).all():
        variances = np.average(np.square(centred), 0, weights)
        left, total = (
            Mean.of((np.square(part) / variances).mean(axis=1), weights)
            for part in (errors, centred)
        )
        scores["r2"] = units.size(left, over=total).one_less()
    if not loss_to_score(model).quadratic:
        scores["loss"] = units.size(Mean.of(outcomes.losses, weights))
    if (lower := outcomes.lower) is not None and (upper := outcomes.upper) is not None:
        scores["coverage"] = units.share(Mean.of(outcomes.inside().mean(axis=1), weights))
        scores["width"] = units.size(Mean.of((upper - lower).mean(axis=1), weights))
    return scores


def _of_two(model: Any, outcomes: Outcomes, weights: Array, units: Units) -> Scores:
    scores, truth, positive = {}, outcomes.truth, positive_place(model)
    sides = [weights * (truth == place) for place in (0, 1)]
    assert outcomes.leads is not None
    if area := _area(outcomes.leads, outcomes.folds, *sides):
        scores["auc"] = units.share(area, of_rows=False)
    for name, place in (("true_positive_rate", positive), ("false_positive_rate", 1 - positive)):
        if sides[place].any():
            scores[name] = units.share(Mean.of(outcomes.predicted == positive, sides[place]))
    if costs := costs_by_class(model):
        paid = np.array([*costs, max(costs)])[truth] * (outcomes.predicted != truth)
        scores["cost"] = units.size(Mean.of(paid, weights))
    return scores


def _area(leads: Array, folds: Array | None, first: Array, second: Array) -> Mean | None:
    """The chance that a row of the second class leads one of the first, with DeLong's influence.

    Only the scores of one fold compare.
    """
    shares = np.zeros((2, len(leads)))
    weights = np.array([first, second])
    for rows in [slice(None)] if folds is None else (folds == k for k in np.unique(folds)):
        if not weights[:, rows].any(axis=1).all():
            weights[:, rows] = 0
            continue
        places = np.unique(leads[rows], return_inverse=True)[1]
        for below, side in zip(shares, weights[:, rows], strict=True):
            totals = np.bincount(places, side)
            below[rows] = (np.cumsum(totals) - totals / 2)[places] / side.sum()
    if not weights.any():
        return None
    ahead, behind = Mean.of(shares[0], weights[1]), Mean.of(1 - shares[1], weights[0])
    return Mean(ahead.value, ahead.influence + behind.influence, min(weights, key=np.count_nonzero))
