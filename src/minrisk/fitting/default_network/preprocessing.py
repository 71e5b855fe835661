"""Fits the default network's preprocessing of numeric columns.

Robust scaling is `u = (x − median) / interquartile range`, and quantiles give the bins of the
piecewise linear encoding. ZCA whitening (Bell and Sejnowski, 1997) is `(C + ridge·I)^(−1/2)·u`, for
the correlation matrix `C`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse

from minrisk.hypotheses import BasisExpansion, Parameters
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.tables.drift.profile import sample_rows
from minrisk.tables.encoding import Encoding, Features, Table
from minrisk.tables.encoding.columns import NUMERIC
from minrisk.tables.encoding.disclosure import masked_order_statistics

# Some inputs, as a `BasisExpansion` has them: sources, lows, highs, origins and slopes.
RampArrays: TypeAlias = tuple[Array, Array, Array, Array, Array]

# With many columns each has fewer bins, so that the input layer stays affordable.
MAX_RAMPS = 768
# A column's ramps have this norm together, so that their number does not change its influence.
RAMPS_NORM = 2.4
# Whitened inputs have this spread, which is about that of the others. With more columns than this,
# they would mostly be noise.
WHITENED_SPREAD, MAX_WHITENED = 0.4, 256
# Quantiles come from a sample of this size, which estimates them well enough.
SAMPLE_ENTRIES, MIN_SAMPLE_ROWS = 2**21, 2000
# A sparse matrix's column counts as continuous if more than this share of it is nonzero.
MIN_DENSITY = 0.2
# Smooth clipping approaches this limit. Values are cut off this many spreads out, against overflow.
SOFT_LIMIT, HARD_LIMIT = 2.0, 1e4
# A column has gross outliers if its standard deviation is this many times its robust spread.
OUTLIER_RATIO = 1e3
# A spread below this share of the values is rounding error.
ROUNDING = 1e-9


def sample_size(columns: int) -> int:
    return max(MIN_SAMPLE_ROWS, SAMPLE_ENTRIES // max(columns, 1))


def has_shared_scale(features: Features) -> bool:
    """Whether the encoder gave all columns one scale, as it does with pixels."""
    scales = features.scales
    is_uniform = len(scales) > 1 and not np.ptp(scales) + np.ptp(features.centers)
    return bool(is_uniform and scales[0] != 1)


def fit_expansion(X: Matrix, extremes: Array, bins: int, shared: bool) -> BasisExpansion:
    """A continuous column enters smoothly clipped, and again as a ramp over each quantile bin.

    Any other column that varies is one ramp over its range. With `shared`, all columns have
    one scale, as pixels do. Inputs are centred, unless that would fill in a sparse matrix. `X`
    may be a sample of the rows whose `extremes` are given.
    """
    is_sparse = sparse.issparse(X)
    lows, highs = extremes.copy()
    if (highs == lows).all():
        highs[0] += 1 + abs(highs[0])  # A network needs an input.
    candidates = highs > lows
    if is_sparse:
        candidates &= np.bincount(X.indices, minlength=X.shape[1]) > MIN_DENSITY * X.shape[0]
    columns = np.flatnonzero(candidates)
    sample = _sorted_sample(X, columns)
    is_continuous = ((sample > lows[columns, None]) & (sample < highs[columns, None])).any(axis=1)
    means = np.zeros_like(lows)
    means[columns] = sample.mean(axis=1)
    sample, columns = sample[is_continuous], columns[is_continuous]

    parts = [_robust_scaling(columns, sample, centred=not is_sparse, shared=shared)]
    others = np.setdiff1d(np.flatnonzero(highs > lows), columns)
    low, high = lows[others], highs[others]
    origins = np.clip(0, low, high) if is_sparse else means[others]
    parts.append((others, low, high, origins, 1 / (high - low)))
    height = RAMPS_NORM / max(bins, 16) ** 0.5
    if (bins := min(bins, MAX_RAMPS // max(len(columns), 1))) > 2:
        for column, values in zip(columns.tolist(), sample, strict=True):
            edges = _quantile_edges(values, lows[column], highs[column], bins)
            parts.append(_ramps(column, edges, height, None if is_sparse else values))
    sources, lows, highs, origins, slopes = map(np.concatenate, zip(*parts, strict=True))
    return BasisExpansion(sources, lows, highs, origins, slopes, len(columns), SOFT_LIMIT)


@dataclass(frozen=True)
class Whitening:
    """ZCA whitening of the smoothly clipped inputs.

    Descent hardly finds a small difference between two correlated columns. Whitened, it is as
    large as any other input. The map is linear, so it is folded into the network afterwards.
    """

    smooth: BasisExpansion
    means: Array
    matrix: Array
    # The row of the input layer at which the whitened inputs start.
    first: int

    @classmethod
    def fit(
        cls, expansion: BasisExpansion, X: Matrix, ridge: float, can_mix: Array
    ) -> Whitening | None:
        """`can_mix` is False for monotone columns, which must not be mixed with others."""
        count = expansion.smooth
        if not ridge or not 1 < count <= min(MAX_WHITENED, X.shape[0] / 4):
            return None
        smooth = expansion.with_arrays(array[:count] for array in expansion.arrays)
        values = as_dense(smooth(X, np.float64)) * can_mix[smooth.sources]
        means, spreads = values.mean(axis=0), np.maximum(values.std(axis=0), 1e-3)
        variances, axes = np.linalg.eigh(np.cov(((values - means) / spreads).T))
        matrix = (axes / np.sqrt(np.abs(variances) + ridge)) @ axes.T / spreads[:, None]
        matrix *= can_mix[smooth.sources, None]
        return cls(smooth, means, WHITENED_SPREAD * matrix, len(expansion.sources))

    def __call__(self, X: Matrix) -> Array:
        centred = as_dense(self.smooth(X, np.float32)) - self.means.astype(np.float32)
        return np.asarray(centred @ self.matrix.astype(np.float32))

    def fold(self, network: Parameters) -> Parameters:
        """The same network, with the whitened inputs' weights moved onto the smooth ones."""
        whitened = np.arange(self.first, self.first + len(self.means))
        moved = self.matrix @ network.input_weights[whitened]
        weights = np.delete(network.input_weights, whitened, axis=0)
        weights[: len(whitened)] += moved
        return network.with_input_layer(weights, shift=-(self.means @ moved))


def masked_range(X: Matrix, tail_share: float = 0.0) -> Array:
    """Each column's two ends, within any tails. Neither is a value that only one row has."""
    ordered = np.sort(as_dense(X, np.float64).T)
    cut = round(tail_share * (last := X.shape[0] - 1))
    return masked_order_statistics(ordered, np.array([[cut, last - cut]])).T


def _sorted_sample(X: Matrix, columns: Array) -> Array:
    """A sample of each column's values, sorted, as a row."""
    count = min(X.shape[0], sample_size(len(columns)))
    rows = np.sort(np.random.default_rng(0).choice(X.shape[0], count, replace=False))
    return np.sort(np.ascontiguousarray(as_dense(X[rows][:, columns], np.float64).T))


def _robust_scaling(columns: Array, sample: Array, *, centred: bool, shared: bool) -> RampArrays:
    """Robust scaling by the median and the quartiles, or by the deviation if those are tied."""
    quartiles = np.array([[1, 2, 3]]) * sample.shape[1] // 4
    lower, median, upper = masked_order_statistics(sample, quartiles).T
    deviation = sample.std(axis=1)
    is_tied = upper - lower <= ROUNDING * np.minimum(deviation, np.abs(median))
    spread = np.where(is_tied, 2 * deviation, upper - lower)
    for j in np.flatnonzero(is_tied):
        if 0 < OUTLIER_RATIO * (mad := _median_and_mad(sample[j])[1]) < deviation[j]:
            spread[j] = 2 * mad
    if shared and len(columns):
        spread[:] = np.ptp(sample) / 2
    spread[spread == 0] = 1.0
    origins, reach = median * centred, HARD_LIMIT * spread
    return columns, origins - reach, origins + reach, origins, 1 / spread


def _quantile_edges(values: Array, low: float, high: float, bins: int) -> Array:
    """The edges of quantile bins, from sorted values that may lack the column's extremes."""
    below, above = [low] * int(low < values[0]), [high] * int(high > values[-1])
    ordered = np.concatenate([below, values, above])
    indices = np.minimum(np.arange(bins + 1) * len(ordered) // bins, len(ordered) - 1)
    return np.unique(masked_order_statistics(ordered, indices))


def _ramps(column: int, edges: Array, height: float, centring_values: Array | None) -> RampArrays:
    lows, highs = edges[:-1], edges[1:]
    origins = np.clip(0, lows, highs)
    if centring_values is not None:
        thinned = centring_values[:: max(1, len(centring_values) // 500), None]
        origins = np.clip(thinned, lows, highs).mean(axis=0)
    return np.full(len(lows), column), lows, highs, origins, height / (highs - lows)


def centre_robustly(encoding: Encoding, table: Table) -> Encoding:
    """Centre each column with gross outliers on its median, so that float32 keeps its digits."""
    real = [] if encoding.pixels else list(encoding.of_kinds("real"))
    if not (real and encoding.options and encoding.options.scale is True):
        return encoding
    is_real = np.isin(encoding.of_kinds(*NUMERIC), real)
    numeric = encoding.numbers(table.take(sample_rows(*table.shape)))[:, is_real]
    changed = {}
    for j, values in zip(real, numeric.T, strict=True):
        column, (median, spread) = encoding.described[j], _median_and_mad(values)
        if column.center and not column.spline and 0 < OUTLIER_RATIO * spread < column.scale:
            # The usual values and the outliers are then equally far from float32's limits.
            scale = float(np.sqrt(spread) * np.sqrt(column.scale))
            changed[j] = replace(column, center=median, scale=scale, fill=median)
    if not changed:
        return encoding
    return replace(encoding, columns=[changed.get(j, c) for j, c in enumerate(encoding.described)])


def _median_and_mad(values: Array) -> tuple[float, float]:
    """The median and the median absolute deviation of the distinct values, so ties do not count."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 3:
        return 0.0, 0.0
    median = float(np.median(distinct))
    spread = float(np.median(np.abs(distinct - median)))
    return median, spread if spread > ROUNDING * abs(median) else 0.0
