"""How often each label of a column occurs. The counts of several parts of a table add up."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.frames.codes import count_codes, first_rows
from minrisk.tables.frames.table import distinct_cells
from minrisk.tables.parsing.categories import missing_labels, spelling_variants


@dataclass(frozen=True)
class LabelCounts:
    """For each of the `keys`: a column of `totals`, and the first row that has it.

    The totals are its rows, their weight, and their count if the weights are counts, or else NaN.
    `count` includes the rows that have no label.
    """

    keys: list[Any]
    totals: Array
    firsts: Array
    count: int
    # False if there were too many keys to keep, so that these are only a sample.
    is_whole: bool = True

    @classmethod
    def of(
        cls,
        keys: list[Any],
        codes: Array,
        weights: Array | None = None,
        counts: Array | None = None,
    ) -> LabelCounts:
        """`codes` has each row's position among the keys, or -1."""
        rows = count_codes(codes, size := len(keys) + 1)
        totals = np.tile(1.0 * rows, (3, 1))
        for total, of in zip(totals[1:], (weights, counts), strict=True):
            if of is not None and (of != 1).any():
                total[:] = np.roll(np.bincount(np.add(codes, 1, dtype=np.intp), of, size), -1)
        if weights is not None and counts is None:
            totals[2] = np.nan
        firsts = first_rows(codes, size, int(np.count_nonzero(rows))) * (rows > 0)
        return cls(keys, totals[:, :-1], firsts[:-1], len(codes))

    @property
    def rows(self) -> Array:
        return np.asarray(self.totals[0])

    @property
    def frequencies(self) -> Array:
        """How many rows have each key, once any counts are written out as repeated rows."""
        return self.rows if np.isnan(counts := self.totals[2]).any() else np.asarray(counts)

    @property
    def has_missing(self) -> bool:
        return bool(self.rows.sum() < self.count)

    def by_frequency(self) -> list[int]:
        """Positions. Ties go by key, so that the order of the rows does not matter."""
        weights = [float(f"{weight:.9g}") for weight in self.totals[1].tolist()]
        return sorted(range(len(weights)), key=lambda i: (-weights[i], self.keys[i]))

    def grouped(self, keys: list[Any], positions: list[int]) -> LabelCounts:
        """The entries at these positions, under new keys. Those with equal keys are added."""
        keys, codes = distinct_cells(keys, "")
        totals = np.array([np.bincount(codes, total[positions]) for total in self.totals], float)
        firsts = self.firsts[positions][np.unique(codes, return_index=True)[1]]
        return replace(self, keys=keys, totals=totals, firsts=firsts)

    def as_categories(self) -> tuple[LabelCounts, dict[str, str]]:
        """Without the words for a missing value, and with one spelling for each category.

        It also gives the other spellings, and what each was taken as.
        """
        missing = missing_labels(self.keys)
        variants = spelling_variants(self.keys, self.frequencies, missing)
        if not (missing or variants):
            return self, {}
        kept = {k: variants.get(key, key) for k, key in enumerate(self.keys) if key not in missing}
        return self.grouped(list(kept.values()), list(kept)), variants

    def __add__(self, later: LabelCounts) -> LabelCounts:
        if not (self.is_whole and later.is_whole):
            return later if self.is_whole else self
        keys, totals = self.keys + later.keys, np.hstack([self.totals, later.totals])
        firsts = np.append(self.firsts, self.count + later.firsts)
        both = LabelCounts(keys, totals, firsts, self.count + later.count)
        return both.grouped(keys, list(range(len(keys))))


def as_counts(weights: Array) -> Array | None:
    """Whole numbers say how many rows each stands for. Sampling weights do not, and give None."""
    return weights if (weights == np.floor(weights)).all() else None
