"""Sets prediction intervals from the errors on rows that a fit did not see."""

import numpy as np
from scipy.special import expit

from minrisk.arrays import Array, Matrix
from minrisk.fitting.calibration.noise import fit_noise
from minrisk.fitting.tuning.folds import FOLDS, assign_folds, count_units
from minrisk.losses import Loss
from minrisk.model.intervals import Intervals, Noise
from minrisk.targets import Coded

# The quantiles that are kept: closest in the tails, and as many for any number of rows.
LEVELS = expit(np.linspace(-10, 10, 201))
MOST_ROWS = 20_000


def conformal_intervals(coded: Coded, X: Matrix, predictions: Array, loss: Loss) -> Intervals:
    """`X` has the rows as encoded, and `predictions` come from fits that did not see them."""
    errors = loss.residuals(coded.y, predictions)
    if not np.isfinite(errors).all():
        raise ValueError("Some held-out predictions overflow, so their errors have no size.")
    pairs = [_calibrate(coded, X, *target) for target in zip(predictions.T, errors.T, strict=True)]
    noises, quantiles = zip(*pairs, strict=True)
    whole = loss.of_counts and not (coded.y % 1).any()
    groups = None if coded.groups is None else count_units(coded)
    return Intervals(list(noises), LEVELS, np.array(quantiles), len(errors), whole, groups)


def _calibrate(coded: Coded, X: Matrix, predictions: Array, errors: Array) -> tuple[Noise, Array]:
    sizes, groups = np.abs(errors), coded.groups
    inflation = _design_effect(sizes, groups)

    def noise_of(rows: Array | slice) -> Noise:
        return fit_noise(X[rows], predictions[rows], sizes[rows], coded.weights[rows], inflation)

    # The noise too must be judged on rows that it was not fitted to.
    noise, ratios = noise_of(slice(None)), np.empty(len(errors))
    folds = assign_folds(coded, max(2, min(FOLDS, count_units(coded))), 0)
    for fold in np.unique(folds):
        held = np.flatnonzero(folds == fold)
        ratios[held] = errors[held] / noise_of(folds != fold)(X[held], predictions[held])
    order = np.argsort(ratios)
    # Rows of one group that err alike tell no more than a few independent ones would.
    count = len(order) / max(_design_effect(ratios, groups), _design_effect(abs(ratios), groups))
    weights = coded.weights[order] * (count / coded.weights.sum())
    # A new row falls below the k-th of n with the chance k / (n + 1).
    places = (np.cumsum(weights) - weights / 2 + 0.5) / (count + 1)
    return noise, np.interp(LEVELS, places, ratios[order])


def _design_effect(values: Array, groups: Array | None) -> float:
    """How many rows it takes to tell as much as one independent row does (Kish, 1965)."""
    if groups is None or not np.ptp(values):
        return 1.0
    from scipy.stats import rankdata  # slow to import

    ranks = rankdata(values) - (len(values) + 1) / 2
    return max(1.0, float(np.sum(np.square(np.bincount(groups, ranks))) / (ranks @ ranks)))
