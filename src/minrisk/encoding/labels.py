"""How often each label of a column occurs. The counts of several parts of a table add up."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array

EARLY_ROWS = 2**17


@dataclass(frozen=True)
class Labels:
    """For each of the `keys`: its `rows`, their total weight, and the first of them.

    `count` includes the rows that have no label.
    """

    keys: list[Any]
    rows: Array
    weights: Array
    firsts: Array
    count: int
    # False if there were too many keys to keep, so that these are only a sample.
    is_whole: bool = True

    @classmethod
    def of(cls, keys: list[Any], codes: Array, weights: Array | None = None) -> Labels:
        """`codes` has each row's position among the keys, or -1."""
        shifted = codes + 1
        rows = np.bincount(shifted, None, len(keys) + 1)[1:]
        totals: Array = rows
        if weights is not None:
            is_plain = bool((weights == 1).all())
            totals = 1.0 * rows if is_plain else np.bincount(shifted, weights, len(keys) + 1)[1:]
        # Most often, all keys occur among the first rows.
        early = codes[:EARLY_ROWS]
        if np.count_nonzero(np.bincount(early + 1)[1:]) < np.count_nonzero(rows):
            early = codes
        firsts = np.zeros(len(keys) + 1, dtype=np.int64)
        firsts[early[::-1]] = np.arange(len(early))[::-1]
        return cls(keys, rows, totals, firsts[:-1], len(codes))

    @property
    def has_missing(self) -> bool:
        return bool(self.rows.sum() < self.count)

    def by_frequency(self) -> list[int]:
        """Positions. Ties go by key, so that the order of the rows does not matter."""
        return sorted(
            range(len(self.keys)), key=lambda i: (-float(f"{self.weights[i]:.9g}"), self.keys[i])
        )

    def only(self, positions: list[int]) -> Labels:
        rows, weights, firsts = (
            array[positions] for array in (self.rows, self.weights, self.firsts)
        )
        keys = [self.keys[i] for i in positions]
        return replace(self, keys=keys, rows=rows, weights=weights, firsts=firsts)

    def __add__(self, later: Labels) -> Labels:
        if not (self.is_whole and later.is_whole):
            return later if self.is_whole else self
        place = {key: position for position, key in enumerate(self.keys)}
        places = np.array([place.setdefault(key, len(place)) for key in later.keys], dtype=np.int64)
        every = np.append(np.arange(len(self.keys)), places)
        rows, weights = (
            np.bincount(every, np.append(*pair))
            for pair in ((self.rows, later.rows), (self.weights, later.weights))
        )
        firsts = np.append(self.firsts, self.count + later.firsts[places >= len(self.keys)])
        return Labels(list(place), rows.astype(np.int64), weights, firsts, self.count + later.count)
