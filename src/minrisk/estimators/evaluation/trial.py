"""A fitted model on rows that it has not seen, and the same for a constant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from minrisk.arrays import Array
from minrisk.encoding.surprises import withheld
from minrisk.estimators.calibration.intervals import rows_needed
from minrisk.estimators.evaluation.outcomes import Outcomes, truth_of
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.targets import places_among
from minrisk.warning import warn


@dataclass(frozen=True)
class Trial:
    """`outcomes` are the model's, the best constant's, and that of the best with class weights."""

    model: Any
    training: Sample
    held_out: Sample
    outcomes: tuple[Outcomes, ...]

    @classmethod
    def of(cls, model: Any, training: Sample, held_out: Sample, coverage: float | None) -> Trial:
        truth, exposure = truth_of(model, held_out), held_out.exposure
        own = observe(model, held_out, truth, measurable(model, coverage))
        return cls(model, training, held_out, (own, *constants(model, training, truth, exposure)))


def observe(model: Any, rows: Sample, truth: Array, coverage: float | None) -> Outcomes:
    own = Outcomes.of(model, model._scores(rows.X), truth, rows.exposure)
    if coverage is None:
        return own
    with withheld():
        lower, upper = model.predict_interval(rows.X, coverage, rows.exposure)
    return replace(own, lower=lower.reshape(truth.shape), upper=upper.reshape(truth.shape))


def joined(parts: Sequence[Outcomes], order: Array | slice = slice(None)) -> Outcomes:
    columns = ([getattr(part, field.name) for part in parts] for field in fields(Outcomes))
    arrays: list[Any] = [
        None if any(one is None for one in column) else np.concatenate(column)[order]
        for column in columns
    ]
    return Outcomes(*arrays)


def pooled(trials: list[Trial], model: Any, rows: Sample, folds: Array) -> tuple[Outcomes, ...]:
    """The outcomes of all `folds` in the rows' order, over the classes of a `model` of them all.

    The constant is one for all rows: each fold's own would lean against the rows that it lacks.
    """
    truth, order = truth_of(model, rows), np.argsort(np.argsort(folds, kind="stable"))
    parts = [_over_classes(trial.outcomes[0], trial.model, model) for trial in trials]
    own = replace(joined(parts, order), truth=truth, folds=folds)
    return own, *constants(model, rows, truth, rows.exposure)


def constants(model: Any, known: Sample, truth: Array, exposure: Array | None) -> list[Outcomes]:
    return [
        Outcomes.of_constant(model, known, truth, exposure, tilted=way) for way in (False, True)
    ]


def _over_classes(outcomes: Outcomes, own: Any, model: Any) -> Outcomes:
    """A fold may lack a class."""
    if not is_classifier(model) or len(own.classes_) == len(model.classes_):
        return outcomes
    places, probabilities = places_among(model.classes_, own.classes_), None
    if outcomes.probabilities is not None:
        probabilities = np.zeros((len(outcomes.truth), len(model.classes_)))
        probabilities[:, places] = outcomes.probabilities
    predicted = places[outcomes.predicted]
    return replace(outcomes, predicted=predicted, probabilities=probabilities, leads=None)


def measurable(model: Any, coverage: float | None) -> float | None:
    """The coverage, if the model has intervals for it."""
    if coverage is None or is_classifier(model):
        return None
    needed = rows_needed(coverage)
    model._settle()
    if model.intervals_ and model.intervals_.rows < needed:
        warn(
            f"Intervals of {100 * coverage:g}% are not measured: they need the errors of "
            f"{needed:,} rows, and there are {model.intervals_.rows:,}."
        )
    return coverage if model.intervals_ and model.intervals_.rows >= needed else None
