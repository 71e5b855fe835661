"""Weighted means and standard deviations of numeric columns, which add up over parts.

A part's come from the corrected two-pass algorithm. Two parts with the shares 1 − s and s combine
as var = (1 − s)·var₁ + s·var₂ + s(1 − s)(mean₂ − mean₁)² (Chan, Golub and LeVeque, 1983,
"Algorithms for computing the sample variance").
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from minrisk.runtime.arrays import Array

TILE_ENTRIES, TILE_COLUMNS = 2**16, 16
# NumPy is slow along rows that are shorter than the first, and at its best from the second on.
SHORT_ROW, LONG_ROW = 16, 1024


def tiles(values: Array) -> Iterator[tuple[slice, slice, Array]]:
    """Pieces that stay in cache, as float64, after their rows and columns."""
    count, width = values.shape
    by_columns = values.strides[0] < values.strides[1]
    across = max(TILE_COLUMNS, TILE_ENTRIES // count) if by_columns else width or 1
    down = max(16, TILE_ENTRIES // min(across, width or 1))
    order: Any = "F" if width < SHORT_ROW else "K"
    if by_columns and values.strides[0] == values.itemsize:
        order = "K"
    for top, left in product(range(0, count, down), range(0, width, across)):
        rows, columns = slice(top, top + down), slice(left, left + across)
        yield rows, columns, np.asarray(values[rows, columns], float, order)


def along_columns(function: np.ufunc, tile: Array) -> Array:
    """`function.reduce(tile)`, with short rows first laid end to end."""
    count, width = tile.shape
    joined = LONG_ROW // max(width, 1)
    if not (1 < joined < count / 4 and tile.flags.c_contiguous):
        return np.asarray(function.reduce(tile))
    whole = count - count % joined
    few = function.reduce(tile[:whole].reshape(-1, joined * width)).reshape(joined, width)
    return np.asarray(function.reduce(np.vstack([few, tile[whole:]])))


@dataclass(frozen=True)
class Moments:
    """Each has an entry per column. `weight` is that of the rows that have a value.

    `at_lowest` and `at_highest` are 1 if a single row has that extreme, and more if several do.
    """

    weight: Array
    mean: Array
    deviation: Array
    lowest: Array
    highest: Array
    has_missing: Array
    is_binary: Array
    at_lowest: Array
    at_highest: Array

    @classmethod
    @np.errstate(invalid="ignore")
    def of(cls, values: Array, weights: Array, counts: Array | None = None) -> Moments:
        """By the corrected two-pass algorithm."""
        total, width = weights.sum(), values.shape[1]
        lowest, highest = np.full((2, width), np.nan)
        mean, at_lowest, at_highest = np.zeros((3, width))
        counts = np.ones(len(values)) if counts is None else counts
        for rows, at, tile in tiles(values):
            _update_extremes(np.fmin, lowest[at], at_lowest[at], tile, counts[rows])
            _update_extremes(np.fmax, highest[at], at_highest[at], tile, counts[rows])
            mean[at] += (weights[rows] / total) @ tile
        has_missing, is_empty = np.isnan(mean), np.isnan(lowest)
        mean = np.where(is_empty, 0.0, np.fmin(np.fmax(mean, lowest), highest))
        # Sums are taken from the mean, over the range, so that none overflows or cancels.
        span = np.where(highest > lowest, highest - lowest, 1.0)
        binary = ((lowest == 0) | (lowest == 1)) & ((highest == 0) | (highest == 1)) | is_empty
        # Gaps spoil the first estimate of the mean, so it takes one more pass.
        for _ in range(1 + (has_gaps := bool(has_missing.any()))):
            present, sums, squares = np.zeros((3, width))
            for rows, at, tile in tiles(values):
                if binary[at].any():
                    binary[at] &= ~((tile > 0) & (tile < 1)).any(axis=0)
                centred = tile - mean[at]
                centred /= span[at]
                if has_gaps:
                    centred[missing := np.isnan(tile)] = 0.0
                    present[at] += weights[rows] @ ~missing
                sums[at] += weights[rows] @ centred
                squares[at] += weights[rows] @ np.square(centred, out=centred)
            present[~has_missing] = total
            divisor = np.where(is_empty, 1.0, present)
            mean += span * sums / divisor
        deviation = span * np.sqrt(np.fmax(squares / divisor - np.square(sums / divisor), 0.0))
        ties = at_lowest, at_highest
        return cls(present, mean, deviation, lowest, highest, has_missing, binary, *ties)

    def spread_over(self, places: Array, width: int) -> Moments:
        """As those of a wider table, whose other columns have no numbers."""
        blanks = 0.0, 0.0, 0.0, np.nan, np.nan, False, True, 0.0, 0.0
        arrays = [np.full(width, blank) for blank in blanks]
        for array, own in zip(arrays, vars(self).values(), strict=True):
            array[places] = own
        return Moments(*arrays)

    def only(self, places: Array) -> Moments:
        return Moments(*(array[places] for array in vars(self).values()))

    def __add__(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1.0)
        step = other.mean - self.mean
        within = np.hypot(np.sqrt(1 - share) * self.deviation, np.sqrt(share) * other.deviation)
        lowest, highest = np.fmin(self.lowest, other.lowest), np.fmax(self.highest, other.highest)
        return Moments(
            weight,
            self.mean + share * step,
            np.hypot(within, np.sqrt(share * (1 - share)) * step),
            lowest,
            highest,
            self.has_missing | other.has_missing,
            self.is_binary & other.is_binary,
            np.add(*(one.at_lowest * (one.lowest == lowest) for one in (self, other))),
            np.add(*(one.at_highest * (one.highest == highest) for one in (self, other))),
        )


def _update_extremes(
    function: np.ufunc, extremes: Array, ties: Array, tile: Array, counts: Array
) -> None:
    """Update each column's extreme, and the rows that have it, until those are several."""
    own = along_columns(function, tile)
    reached = function(extremes, own)
    ties[reached != extremes] = 0
    extremes[:] = reached
    if len(places := np.flatnonzero((own == reached) & (ties < 2))):
        ties[places] += counts @ (tile[:, places] == own[places])
