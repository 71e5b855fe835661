"""Basis expansions: fixed functions of the encoded columns, which a network takes as its inputs.

    smooth clipping             u / √(1 + (u / limit)²), for a robustly scaled column u
    piecewise linear encoding   a ramp clip(x, low, high) for each quantile bin
    target encoding             a lookup by a category's level, or by a pair of levels
    contrast                    (a − b) / (|a| + |b|) of two columns, which then counts as a column
    projection                  linear combinations of the terms of a text

The first is from Holzmüller and others (2024), "Better by Default", and the second from Gorishniy
and others (2022), "On Embeddings for Numerical Features in Tabular Deep Learning".
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix, as_dense, beside

# Rows are expanded in blocks, which bounds the memory that intermediate arrays take.
BLOCK_ENTRIES, SPARSE_BLOCK_ROWS, CONTRAST_BLOCK_ROWS = 2**16, 2**16, 512
# The key of a pair of codes is the first times this, plus the second.
PAIR_BASE = 2**31
# A contrast's denominator has this added, its terms are cut off here, and 1 has so many steps.
# Rounding to those keeps the noise of single precision from splitting values that are tied.
CONTRAST_FLOOR, CONTRAST_LIMIT, CONTRAST_STEPS = 1e-2, 1e12, 2.0**14


@dataclass(frozen=True)
class Binning:
    """Codes an encoded column by its bin. Without `edges`, it already holds a category's codes."""

    column: int
    edges: Array | None = None

    def __call__(self, X: Matrix) -> Array:
        values = as_dense(X[:, [self.column]])[:, 0]
        return values.astype(np.int64) if self.edges is None else self.edges.searchsorted(values)


@dataclass(frozen=True)
class LookupTable:
    """`values` has a row for each of the sorted `keys`, and a last one for any other key.

    A key is made from the codes of one or two binnings, whose indices are the `places`.
    """

    places: tuple[int, ...]
    keys: Array
    values: Array

    def at(self, keys: Array) -> Array:
        index = self.keys.searchsorted(keys)
        is_known = self.keys[np.minimum(index, len(self.keys) - 1)] == keys
        return np.asarray(self.values[np.where(is_known, index, -1)])


@dataclass(frozen=True)
class TargetStatistics:
    """A fitted target encoding: tables of target statistics, and the binnings that index them."""

    binnings: tuple[Binning, ...]
    lookups: tuple[LookupTable, ...]

    @property
    def sources(self) -> Array:
        """For each value, the first of the encoded columns that it is looked up by."""
        columns = [self.binnings[lookup.places[0]].column for lookup in self.lookups]
        return np.repeat(columns, [lookup.values.shape[1] for lookup in self.lookups])

    def __call__(self, X: Matrix) -> Array:
        codes = [binning(X) for binning in self.binnings]
        keys = (pair_key([codes[k] for k in lookup.places]) for lookup in self.lookups)
        return np.hstack(list(map(LookupTable.at, self.lookups, keys)))


def pair_key(codes: Sequence[Array]) -> Array:
    return codes[0] if len(codes) == 1 else codes[0] * PAIR_BASE + codes[1]


@dataclass(frozen=True)
class Projection:
    """`x[columns] @ matrix − origins`, for encoded columns that all come from one input column."""

    columns: Array
    matrix: Array
    origins: Array

    def __call__(self, X: Matrix) -> Array:
        return np.asarray(X[:, self.columns] @ self._in_double - self.origins)

    @cached_property
    def _in_double(self) -> Array:
        return self.matrix.astype(np.float64)


@dataclass(frozen=True)
class Contrasts:
    """Normalised differences of pairs of terms `(x[columns] − zeros) · scales`.

    Each array has a row for the first terms of the pairs, and a row for the second.
    """

    columns: Array
    zeros: Array
    scales: Array

    def terms(self, X: Matrix) -> Array:
        """By row, side and pair."""
        values = as_dense(X[:, self.columns.ravel()], np.float64).reshape(-1, *self.columns.shape)
        return np.asarray(
            np.clip((values - self.zeros) * self.scales, -CONTRAST_LIMIT, CONTRAST_LIMIT)
        )

    @staticmethod
    def between(a: Array, b: Array) -> Array:
        contrasts = (a - b) / (np.abs(a) + np.abs(b) + CONTRAST_FLOOR)
        return np.asarray(np.rint(contrasts * CONTRAST_STEPS) / CONTRAST_STEPS)

    def appended_to(self, X: Matrix) -> Matrix:
        starts = range(0, max(X.shape[0], 1), CONTRAST_BLOCK_ROWS)
        blocks = (self.terms(X[start : start + CONTRAST_BLOCK_ROWS]) for start in starts)
        return beside(X, np.vstack([self.between(t[:, 0], t[:, 1]) for t in blocks], dtype="f4"))


@dataclass(frozen=True)
class BasisExpansion:
    """Input `k` is `(clip(x[sources[k]], lows[k], highs[k]) − origins[k]) · slopes[k]`.

    The first `smooth` inputs are then smoothly clipped to `±limit`. The others are ramps. Any
    target `statistics` follow, and then any `projections`. Any `contrasts` stand after the last
    column of `x`, and are the sources below 0.
    """

    sources: Array
    lows: Array
    highs: Array
    origins: Array
    slopes: Array
    smooth: int
    limit: float
    statistics: TargetStatistics | None = None
    projections: tuple[Projection, ...] = ()
    contrasts: Contrasts | None = None

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.sources, self.lows, self.highs, self.origins, self.slopes

    def with_arrays(self, arrays: Iterable[Array]) -> BasisExpansion:
        sources, lows, highs, origins, slopes = arrays
        return BasisExpansion(sources, lows, highs, origins, slopes, self.smooth, self.limit)

    @property
    def all_sources(self) -> Array:
        looked_up = [self.statistics.sources] if self.statistics else []
        projected = (np.full(len(one.origins), one.columns[-1]) for one in self.projections)
        own = self.sources.copy()
        if self.contrasts:
            own[own < 0] = self.contrasts.columns[0, own[own < 0]]
        return np.concatenate([own, *looked_up, *projected])

    @property
    def is_supervised(self) -> bool:
        """Whether some inputs were made from the training rows' targets."""
        return bool(self.statistics or self.projections)

    def __call__(self, X: Matrix, dtype: DTypeLike) -> Matrix:
        """Sparse rows stay sparse if every ramp is 0 at 0."""
        ramps = self._ramps(self.with_contrasts(X), dtype)
        return beside(ramps, self.supervised_inputs(X)) if self.is_supervised else ramps

    def with_contrasts(self, X: Matrix) -> Matrix:
        return self.contrasts.appended_to(X) if self.contrasts else X

    def supervised_inputs(self, X: Matrix) -> Array:
        return np.hstack([part(X) for part in (self.statistics, *self.projections) if part])

    def _ramps(self, X: Matrix, dtype: DTypeLike) -> Matrix:
        if sparse.issparse(X) and np.array_equal(np.clip(0, self.lows, self.highs), self.origins):
            starts = range(0, max(X.shape[0], 1), SPARSE_BLOCK_ROWS)
            blocks = [self._sparse_ramps(X[i : i + SPARSE_BLOCK_ROWS], dtype) for i in starts]
            return sparse.vstack(blocks, format="csr")
        out = np.empty((X.shape[0], len(self.sources)), dtype)
        lows, highs, origins, slopes = (
            array.astype(np.result_type(X.dtype, dtype))
            for array in (self.lows, self.highs, self.origins, self.slopes)
        )
        size, sources = max(8, BLOCK_ENTRIES // max(len(self.sources), 1)), self.sources
        if sparse.issparse(X):
            columns, sources = np.unique(sources, return_inverse=True)
            X = X[:, columns]
        for start in range(0, len(out), size):
            block = np.take(as_dense(X[start : start + size]), sources, axis=1)
            block = block.astype(origins.dtype, copy=False)
            np.minimum(np.maximum(block, lows, out=block), highs, out=block)
            block -= origins
            block *= slopes
            block[:, : self.smooth] = self._smooth_clip(block[:, : self.smooth])
            out[start : start + size] = block
        return out

    def _sparse_ramps(self, X: Matrix, dtype: DTypeLike) -> Matrix:
        selected = sparse.csr_array(X[:, self.sources], dtype=np.float64)
        selected.sum_duplicates()
        k = selected.indices
        clipped = np.clip(selected.data, self.lows[k], self.highs[k])
        ramps = (clipped - self.origins[k]) * self.slopes[k]
        selected.data = np.where(k < self.smooth, self._smooth_clip(ramps), ramps).astype(dtype)
        selected.eliminate_zeros()
        return selected

    def _smooth_clip(self, values: Array) -> Array:
        return np.asarray(values / np.sqrt(1 + np.square(values / self.limit)))
