"""Interactions: the row-wise Kronecker product of two input columns' encoded columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix, as_dense, beside
from minrisk.tables.encoding.columns import NUMERIC, Column
from minrisk.tables.frames.matching import find_columns

MAX_TERMS = 100_000
# Products of levels are nearly all 0. From this many entries and terms on, they are kept sparse.
LARGE_ENTRIES, MANY_TERMS = 2**22, 24


def find_pairs(stated: Any, labels: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """The positions of each interaction's columns."""
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in [stated] if isinstance(stated, str) else () if stated is None else stated:
        found = find_columns(pair, labels) if isinstance(pair, list | tuple) else []
        if len(found) != 2 or found[0] == found[1]:
            raise ValueError(
                "interactions must list pairs of different columns, such as [('age', 'sex')], "
                f"and {pair!r} is not one."
            )
        pairs.setdefault(frozenset(found), (found[0], found[1]))
    return tuple(pairs.values())


@dataclass(frozen=True)
class Products:
    """For each interaction, two sets of encoded columns. It has a term for each pair of those.

    The terms follow the `width` other columns.
    """

    sides: list[tuple[Array, Array]]
    width: int

    @classmethod
    def of(
        cls, columns: Sequence[Column], pairs: Sequence[tuple[int, int]], widths: Array
    ) -> "Products":
        starts, sides = np.cumsum(widths) - widths, []
        for pair in pairs:
            first, second = (starts[j] + _factors(columns[j]) for j in pair)
            names = " and ".join(repr(columns[j].name) for j in pair)
            if not 0 < (count := len(first) * len(second)) <= MAX_TERMS:
                raise ValueError(
                    f"The interaction of {names} would have {count:,} terms. It can have up to "
                    f"{MAX_TERMS:,}, and needs two columns that vary and are not left out."
                )
            sides.append((first, second))
        return cls(sides, int(widths.sum()))

    @property
    def counts(self) -> list[int]:
        return [len(first) * len(second) for first, second in self.sides]

    @property
    def factors(self) -> tuple[Array, Array]:
        """Each term's two encoded columns."""
        firsts = [np.repeat(first, len(second)) for first, second in self.sides]
        return np.concatenate(firsts), np.concatenate([np.tile(b, len(a)) for a, b in self.sides])

    def names(self, others: Sequence[str]) -> list[str]:
        return [f"{others[a]}:{others[b]}" for a, b in zip(*self.factors, strict=True)]

    def append_to(self, matrix: Matrix, *, compact: bool) -> Matrix:
        terms = sum(self.counts)
        is_large = compact and terms >= max(MANY_TERMS, LARGE_ENTRIES / max(matrix.shape[0], 1))
        if not (is_large or sparse.issparse(matrix)):
            first, second = self.factors
            return np.hstack([matrix, matrix[:, first] * matrix[:, second]])
        blocks = (
            _row_kronecker(*(sparse.csr_array(matrix[:, s]) for s in pair)) for pair in self.sides
        )
        return sparse.hstack([sparse.csr_array(matrix), *blocks], format="csr")

    def recompute(self, matrix: Matrix) -> Matrix:
        """With the terms worked out again, after a change to other columns."""
        fresh = self.append_to(matrix[:, : self.width], compact=False)
        return beside(fresh, as_dense(matrix[:, fresh.shape[1] :]))


def _factors(column: Column) -> Array:
    """All its encoded columns, but for the mark of a missing number. It has no first level's.

    A text interacts by its words, and a category that also serves as text by its levels.
    """
    if column.kind == "text" and (vocabulary := column.vocabulary):
        return np.flatnonzero(~(vocabulary.is_pair | vocabulary.is_ngram))
    places = np.arange(column.first_term)
    return np.delete(places, 1) if column.kind in NUMERIC and column.has_missing else places


def _row_kronecker(a: Matrix, b: Matrix) -> Matrix:
    """The Kronecker product of each row of one with the same row of the other."""
    rows = np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))
    partners = np.diff(b.indptr)[rows]
    left = np.repeat(np.arange(len(rows)), partners)
    right = np.arange(len(left)) + (b.indptr[rows] - np.cumsum(partners) + partners)[left]
    places = a.indices[left] * b.shape[1] + b.indices[right]
    starts = np.append(0, np.cumsum(np.diff(a.indptr) * np.diff(b.indptr)))
    shape = a.shape[0], a.shape[1] * b.shape[1]
    return sparse.csr_array((a.data[left] * b.data[right], places, starts), shape)
