"""Chooses the functions of each column that the recipe's networks take."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from minrisk.arrays import Array, Matrix, as_dense
from minrisk.hypotheses import Expansion

# Some inputs, as an `Expansion` has them: sources, lows, highs, origins and slopes.
Inputs: TypeAlias = tuple[Array, Array, Array, Array, Array]

MAX_BINS, MAX_RAMPS, RAMP_HEIGHT = 16, 768, 0.6
SAMPLE_ENTRIES, MIN_SAMPLE_ROWS = 2**21, 2000
# A sparse matrix's column counts as a measurement if more than this share of it is nonzero.
BUSY = 0.2
# A smooth input approaches the limit. It is level FAR spreads away, and is cut off there so that
# nothing overflows.
SOFT_LIMIT, FAR = 2.0, 1e4


def choose_expansion(X: Matrix, extremes: Array, *, shared: bool) -> Expansion:
    """A measurement enters smoothly, and again as a ramp over each of its quantile bins.

    Any other column that varies is one ramp over its range. With `shared`, the measurements have
    one unit, as pixels do. Inputs are centred, unless that would fill in a sparse matrix. `X`
    may be a sample of the rows whose `extremes` are given.
    """
    is_sparse = sparse.issparse(X)
    lows, highs = extremes
    if (highs == lows).all():
        highs[0] += 1 + abs(highs[0])  # A network needs an input.
    busy = highs > lows
    if is_sparse:
        busy &= np.bincount(X.indices, minlength=X.shape[1]) > BUSY * X.shape[0]
    columns = np.flatnonzero(busy)
    sample = _sorted_sample(X, columns)
    measures = ((sample > lows[columns, None]) & (sample < highs[columns, None])).any(axis=1)
    means = np.zeros_like(lows)
    means[columns] = sample.mean(axis=1)
    sample, columns = sample[measures], columns[measures]

    parts = [_smooth(columns, sample, centred=not is_sparse, shared=shared)]
    others = np.setdiff1d(np.flatnonzero(highs > lows), columns)
    low, high = lows[others], highs[others]
    origins = np.clip(0, low, high) if is_sparse else means[others]
    parts.append((others, low, high, origins, 1 / (high - low)))
    if (bins := min(MAX_BINS, MAX_RAMPS // max(len(columns), 1))) > 2:
        for column, values in zip(columns.tolist(), sample, strict=True):
            inner = values[np.arange(1, bins) * len(values) // bins]
            edges = np.unique([lows[column], *inner, highs[column]])
            parts.append(_ramps(column, edges, None if is_sparse else values))
    sources, lows, highs, origins, slopes = map(np.concatenate, zip(*parts, strict=True))
    return Expansion(sources, lows, highs, origins, slopes, len(columns), SOFT_LIMIT)


def _sorted_sample(X: Matrix, columns: Array) -> Array:
    """With a row for each column."""
    count = min(X.shape[0], max(MIN_SAMPLE_ROWS, SAMPLE_ENTRIES // max(len(columns), 1)))
    rows = np.sort(np.random.default_rng(0).choice(X.shape[0], count, replace=False))
    return np.sort(np.ascontiguousarray(as_dense(X[rows][:, columns], np.float64).T))


def _smooth(columns: Array, sample: Array, *, centred: bool, shared: bool) -> Inputs:
    """Scaled by the median and the quartiles, which outliers do not move."""
    lower, middle, upper = sample[:, np.array([1, 2, 3]) * sample.shape[1] // 4].T
    deviation = sample.std(axis=1)
    spread = np.where(upper - lower > 1e-9 * deviation, upper - lower, 2 * deviation)
    if shared and len(columns):
        spread[:] = np.ptp(sample) / 2
    spread[spread == 0] = 1.0
    origins = middle * centred
    return columns, origins - FAR * spread, origins + FAR * spread, origins, 1 / spread


def _ramps(column: int, edges: Array, centring_values: Array | None) -> Inputs:
    lows, highs = edges[:-1], edges[1:]
    origins = np.clip(0, lows, highs)
    if centring_values is not None:
        thinned = centring_values[:: max(1, len(centring_values) // 500), None]
        origins = np.clip(thinned, lows, highs).mean(axis=0)
    return np.full(len(lows), column), lows, highs, origins, RAMP_HEIGHT / (highs - lows)
