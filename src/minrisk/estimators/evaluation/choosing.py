"""Chooses among models by validation within the rows that they are fitted on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from minrisk.arrays import Array
from minrisk.errors import DivergenceError, counted
from minrisk.estimators.calibration.out_of_fold import Rehearsal
from minrisk.estimators.evaluation.outcomes import (
    Outcomes,
    loss_to_score,
    truth_of,
    with_class_weights,
)
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.tuning.folds import FEWEST_ROWS, FOLDS, OutOfFold
from minrisk.warning import warn

# Hears what is about to be done.
Announcer = Callable[[str], None]


@dataclass(frozen=True)
class Choice:
    """`losses` are out of fold, and empty if there was nothing to choose."""

    fitted: dict[str, Any]
    losses: dict[str, float]
    best: str

    @property
    def model(self) -> Any:
        return self.fitted[self.best]


def fit_each(
    candidates: Mapping[str, Any], fit: Callable[[Any], Any], rows: str, announce: Announcer
) -> dict[str, Any]:
    """One that diverges is left out, unless all do."""
    fitted: dict[str, Any] = {}
    for name, candidate in candidates.items():
        announce(f"Fitting {name} on {rows}")
        try:
            fitted[name] = fit(candidate)
        except DivergenceError as error:
            if not fitted and name == list(candidates)[-1]:
                raise
            warn(f"The {name} model is left out. {error}")
    if _differ(fitted):
        if not all(map(_goes_by_squared_error, fitted.values())):
            raise ValueError("The models to choose among must share their loss and class weights.")
        warn("The models have different losses, so the one with the least squared error is chosen.")
    return fitted


def choose(candidates: Mapping[str, Any], sample: Sample, announce: Announcer) -> Choice:
    """The first candidate wins a tie, and is taken if the rows are too few to tell."""
    sample = sample.in_order()
    fitted = fit_each(candidates, sample.fit, counted(sample.count, "row"), announce)
    first = next(iter(fitted))
    if len(fitted) == 1 or sample.count < FEWEST_ROWS:
        return Choice(fitted, {}, first)

    rehearsals, unseen, losses = {}, {}, {}
    for name, model in fitted.items():
        announce(f"Validating {name}")
        rehearsals[name] = Rehearsal.of(model, model._task(sample.X, sample.y, **sample.extras))
        try:
            unseen[name] = replace(rehearsals[name], folds=FOLDS).run()
            losses[name] = _loss(model, sample, unseen[name], fitted)
        except DivergenceError:
            losses[name] = np.inf
    best = min(losses, key=lambda name: np.nan_to_num(losses[name], nan=np.inf))
    if (
        getattr(fitted[best], "_pending", None)
        and rehearsals[best].folds == FOLDS
        and best in unseen
    ):
        fitted[best]._calibrate_on(rehearsals[best].task, unseen[best])
    return Choice(fitted, losses, best)


def _differ(models: Mapping[str, Any]) -> bool:
    return len(set(map(_yardstick, models.values()))) > 1


def _goes_by_squared_error(model: Any) -> bool:
    return not is_classifier(model) and (model.loss_.quadratic or not model.loss_.is_built_in)


def _yardstick(model: Any) -> str:
    if is_classifier(model):
        return repr((hasattr(model, "predict_proba"), model.class_weight))
    return repr(loss_to_score(model))


def _loss(model: Any, sample: Sample, unseen: OutOfFold, rivals: Mapping[str, Any]) -> float:
    part = sample.take(unseen.rows)
    truth = truth_of(model, part, quiet=True)
    outcomes = Outcomes.of(model, unseen.scores, truth, part.exposure)
    return loss_among(rivals, model, outcomes, part.weights)


def loss_among(rivals: Mapping[str, Any], model: Any, outcomes: Outcomes, weights: Array) -> float:
    """The mean loss by which a model is compared with its rivals."""
    if _differ(rivals):
        squares = np.square(outcomes.truth - outcomes.predicted).sum(axis=1) / 2
        outcomes = replace(outcomes, losses=squares)
    return mean_loss(model, outcomes, weights)


def mean_loss(model: Any, outcomes: Outcomes, weights: Array) -> float:
    favoured = with_class_weights(model, outcomes.truth, weights)
    return float(np.average(outcomes.losses, weights=favoured))
