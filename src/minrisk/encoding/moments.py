"""The means and spreads of numeric columns. Those of several parts of a table add up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from minrisk.arrays import Array

BLOCK_ENTRIES = 2**17


def row_blocks(values: Array) -> Iterator[slice]:
    size = max(16, BLOCK_ENTRIES // max(values.shape[1], 1))
    return (slice(start, start + size) for start in range(0, len(values), size))


@dataclass(frozen=True)
class Moments:
    """Each has an entry per column. `weight` is that of the rows that have a value."""

    weight: Array
    mean: Array
    deviation: Array
    lowest: Array
    highest: Array
    has_missing: Array
    is_binary: Array

    @classmethod
    def of(cls, values: Array, weights: Array, lowest: Array, highest: Array) -> Moments:
        # Sums are taken from the lowest value, over the range, so that none overflows or cancels.
        origin = np.nan_to_num(lowest).astype(np.float64)
        span = np.nan_to_num(highest) - origin
        span[span == 0] = 1.0
        present, total, squares = np.zeros((3, values.shape[1]))
        has_missing = np.zeros(values.shape[1], dtype=bool)
        binary = ~((lowest < 0) | (highest > 1))
        for rows in row_blocks(values):
            block, missing = (values[rows] - origin) / span, np.isnan(values[rows])
            if binary.any():
                binary &= ((values[rows] == 0) | (values[rows] == 1) | missing).all(axis=0)
            if missing.any():
                has_missing |= missing.any(axis=0)
                present += weights[rows] @ ~missing
                block[missing] = 0.0
            else:
                present += weights[rows].sum()
            total += weights[rows] @ block
        divisor = np.where(present > 0, present, 1.0)
        mean = origin + span * total / divisor
        for rows in row_blocks(values):
            block = values[rows] - mean
            np.square(np.divide(block, span, out=block), out=block)
            squares += weights[rows] @ (np.fmax(block, 0.0) if has_missing.any() else block)
        deviation = span * np.sqrt(squares / divisor)
        return cls(present, mean, deviation, lowest, highest, has_missing, binary)

    def spread_over(self, places: list[int], width: int) -> Moments:
        """As those of a wider table, whose other columns have no numbers."""
        blanks = 0.0, 0.0, 0.0, np.nan, np.nan, False, True
        arrays = [np.full(width, blank) for blank in blanks]
        for array, own in zip(arrays, vars(self).values(), strict=True):
            array[places] = own
        return Moments(*arrays)

    def only(self, places: list[int]) -> Moments:
        return Moments(*(array[places] for array in vars(self).values()))

    def __add__(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1.0)
        step = other.mean - self.mean
        within = np.hypot(np.sqrt(1 - share) * self.deviation, np.sqrt(share) * other.deviation)
        return Moments(
            weight,
            self.mean + share * step,
            np.hypot(within, np.sqrt(share * (1 - share)) * step),
            np.fmin(self.lowest, other.lowest),
            np.fmax(self.highest, other.highest),
            self.has_missing | other.has_missing,
            self.is_binary & other.is_binary,
        )
