"""Conformal prediction intervals: quantiles of unseen rows' errors, in units of their noise."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from minrisk.arrays import Array, Matrix
from minrisk.errors import counted
from minrisk.estimators.calibration.noise import Noise, fit_noise
from minrisk.estimators.task import Task
from minrisk.estimators.tuning.folds import FOLDS, assign_folds, count_units
from minrisk.losses import Loss, Poisson
from minrisk.warning import warn

# The quantiles that are kept: closest in the tails, and as many for any number of rows.
LEVELS = expit(np.linspace(-10, 10, 201))
MOST_ROWS = 20_000


@dataclass(frozen=True)
class Intervals:
    """For each target: its noise, and a row of the `quantiles` of error over noise at `levels`."""

    noises: list[Noise]
    levels: Array
    quantiles: Array
    rows: int
    # Whether the targets are counts under the Poisson loss.
    whole: bool = False
    # The number of groups that the rows fall into, if they do.
    groups: int | None = None

    @classmethod
    def of(cls, task: Task, X: Matrix, scores: Array) -> Intervals:
        """`X` has the task's rows as encoded, and `scores` come from fits that did not see them."""
        predictions = task.loss.predict(scores)
        if task.exposure is not None:
            predictions = predictions * task.exposure[:, None]
        errors = (task.y - predictions) / _natural_spread(task.loss, predictions)
        if not np.isfinite(errors).all():
            raise ValueError("Some held-out predictions overflow, so their errors have no size.")
        pairs = [
            _calibrate(task, X, *target) for target in zip(predictions.T, errors.T, strict=True)
        ]
        noises, quantiles = zip(*pairs, strict=True)
        whole = isinstance(task.loss, Poisson) and not (task.y % 1).any()
        groups = None if task.groups is None else count_units(task)
        return cls(list(noises), LEVELS, np.array(quantiles), len(errors), whole, groups)

    def bounds(
        self, X: Matrix, predictions: Array, coverage: float, loss: Loss
    ) -> tuple[Array, Array]:
        """Each end is missed equally often."""
        if self.rows < (needed := rows_needed(coverage)):
            raise ValueError(
                f"A coverage of {coverage:g} needs the errors of {needed:,} rows or more, and this "
                f"model has those of {self.rows:,}. Ask for less, or fit on more rows."
            )
        if self.groups is not None and self.groups < min(2 * needed, self.rows):
            warn(
                f"The intervals rest on the errors of only {counted(self.groups, 'group')}, so "
                f"for new groups they may hold well under {100 * coverage:g}%. That coverage "
                f"needs about {2 * needed:,} groups."
            )
        spread = _natural_spread(loss, predictions) * np.column_stack(
            [noise(X, column) for noise, column in zip(self.noises, predictions.T, strict=True)]
        )
        lower, upper = (
            predictions + spread * [np.interp(level, self.levels, row) for row in self.quantiles]
            for level in ((1 - coverage) / 2, (1 + coverage) / 2)
        )
        if self.whole:
            # For a rare event, the quantiles may both lie between two counts, and below the mean.
            upper = np.maximum(upper, predictions)
            lower = np.minimum(lower, np.floor(upper))
        least = 0.0 if isinstance(loss, Poisson) else -np.inf
        return np.maximum(lower, least), np.maximum(upper, least)


def rows_needed(coverage: float) -> int:
    """With fewer, a new error would too often lie beyond all that were seen."""
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise ValueError(f"The coverage must lie between 0 and 1, as 0.9 does, not {coverage!r}.")
    return math.ceil(2 / (1 - coverage) - 1 - 1e-9)


def _calibrate(task: Task, X: Matrix, predictions: Array, errors: Array) -> tuple[Noise, Array]:
    def noise_of(rows: Array | slice) -> Noise:
        return fit_noise(X[rows], predictions[rows], sizes[rows], task.weights[rows], inflation)

    sizes = np.abs(errors)
    inflation = design_effect(sizes, task.groups)

    # The noise too must be judged on rows that it was not fitted to.
    noise, ratios = noise_of(slice(None)), np.empty(len(errors))
    folds = assign_folds(task, max(2, min(FOLDS, count_units(task))), 0)
    for fold in np.unique(folds):
        held = np.flatnonzero(folds == fold)
        ratios[held] = errors[held] / noise_of(folds != fold)(X[held], predictions[held])
    order = np.argsort(ratios)
    # Rows of one group that err alike tell no more than a few independent ones would.
    count = len(order) / max(
        design_effect(ratios, task.groups), design_effect(abs(ratios), task.groups)
    )
    weights = task.weights[order] * (count / task.weights.sum())
    # A new row falls below the k-th of n with the chance k / (n + 1).
    places = (np.cumsum(weights) - weights / 2 + 0.5) / (count + 1)
    return noise, np.interp(LEVELS, places, ratios[order])


def design_effect(values: Array, groups: Array | None) -> float:
    """How many rows it takes to tell as much as one independent row does (Kish, 1965)."""
    if groups is None or not np.ptp(values):
        return 1.0
    ranks = rankdata(values) - (len(values) + 1) / 2
    return max(1.0, float(np.sum(np.square(np.bincount(groups, ranks))) / (ranks @ ranks)))


def _natural_spread(loss: Loss, predictions: Array) -> Array | float:
    return np.sqrt(np.maximum(predictions, 1e-12)) if isinstance(loss, Poisson) else 1.0
