"""Sets prediction intervals from the errors on rows that a fit did not see."""

import numpy as np
from scipy.special import expit, ndtri, stdtrit

from minrisk.arrays import Array, Matrix
from minrisk.fitting.calibration.noise import fit_noise
from minrisk.fitting.tuning.folds import FOLDS, assign_folds, count_units
from minrisk.losses import Loss
from minrisk.model.intervals import Intervals, Noise
from minrisk.targets import Coded
from minrisk.targets.uncertainty import MOST_BLOCKS

# The quantiles that are kept: closest in the tails, and as many for any number of rows.
LEVELS = expit(np.linspace(-10, 10, 201))
MOST_ROWS = 20_000
# In a series, what made errors large in a few past windows seldom does so in the next.
FEWEST_FOR_NOISE = 500


def conformal_intervals(
    coded: Coded, X: Matrix, predictions: Array, loss: Loss, *, in_time: bool
) -> Intervals:
    """`X` has the rows as encoded, and `predictions` come from fits that did not see them.

    If they are `in_time`, the rows are in order and each was predicted from earlier ones.
    """
    errors = loss.residuals(coded.y, predictions)
    if not np.isfinite(errors).all():
        raise ValueError("Some held-out predictions overflow, so their errors have no size.")
    calibrate = _calibrate_in_time if in_time else _calibrate
    pairs = [calibrate(coded, X, *target) for target in zip(predictions.T, errors.T, strict=True)]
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
    # Rows of one group that err alike tell no more than a few independent ones would.
    count = len(ratios) / max(_design_effect(ratios, groups), _design_effect(abs(ratios), groups))
    return noise, _quantiles(LEVELS, ratios, coded.weights, count)


def _calibrate_in_time(
    coded: Coded, X: Matrix, predictions: Array, errors: Array
) -> tuple[Noise, Array]:
    """Later rows are not exchangeable with these, so three things differ.

    The ends are symmetric, since a past window's bias says little about the next one's. They are no
    closer than the latest window's errors ask. And they widen as Student's t does, for as few
    independent errors as the series is worth.
    """
    count, sizes, weights = len(errors), np.abs(errors), coded.weights
    windows, blocks = (np.arange(count) * parts // count for parts in (FOLDS, MOST_BLOCKS))
    noise = Noise(0.0, np.empty(0, np.int64), *np.empty((3, 0)))
    if count >= FEWEST_FOR_NOISE:
        inflation = _design_effect(sizes, blocks)

        def noise_of(rows: Array | slice) -> Noise:
            return fit_noise(X[rows], predictions[rows], sizes[rows], weights[rows], inflation)

        noise, errors = noise_of(slice(None)), errors.copy()
        for held in (windows == k for k in range(FOLDS)):
            errors[held] /= noise_of(~held)(X[held], predictions[held])
    ratios, coverages, latest = np.abs(errors), np.abs(2 * LEVELS - 1), windows == windows[-1]
    reach = np.maximum(
        _quantiles(coverages, ratios, weights, count),
        _quantiles(coverages, ratios[latest], weights[latest], latest.sum()),
    )
    worth = count / max(_design_effect(errors, blocks), _design_effect(ratios, blocks))
    levels = np.maximum((1 + coverages) / 2, 0.51)
    widening = stdtrit(max(worth - 1, 3), levels) / ndtri(levels) * np.sqrt(1 + 1 / worth)
    return noise, np.sign(LEVELS - 0.5) * reach * widening


def _quantiles(levels: Array, values: Array, weights: Array, count: float) -> Array:
    """Of a new value, if these are worth `count` independent ones."""
    order = np.argsort(values)
    weights = weights[order] * (count / weights.sum())
    # A new row falls below the k-th of n with the chance k / (n + 1).
    places = (np.cumsum(weights) - weights / 2 + 0.5) / (count + 1)
    return np.asarray(np.interp(levels, places, values[order]))


def _design_effect(values: Array, groups: Array | None) -> float:
    """How many rows it takes to tell as much as one independent row does (Kish, 1965)."""
    if groups is None or not np.ptp(values):
        return 1.0
    from scipy.stats import rankdata  # slow to import

    ranks = rankdata(values) - (len(values) + 1) / 2
    return max(1.0, float(np.sum(np.square(np.bincount(groups, ranks))) / (ranks @ ranks)))
