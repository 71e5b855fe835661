"""A matrix whose one-hot columns are kept as codes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix


@dataclass(frozen=True)
class CodedMatrix:
    """Of `width` columns. Those at `places` hold the `numbers`, and all others hold 0 or 1.

    `numbers` is float64 and `codes` is uint32, both in row order. `codes` has a column for each
    category: the place of the row's 1, or `width` if it has none.
    """

    numbers: Array
    places: Array
    codes: Array
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.width

    @property
    def nnz(self) -> int:
        return int(self.numbers.size + self.codes.size)

    @cached_property
    def categories(self) -> list[slice]:
        """The columns of those categories of which every row has a level."""
        ends = zip(self.codes.min(axis=0).tolist(), self.codes.max(axis=0).tolist(), strict=True)
        return [slice(first, last + 1) for first, last in ends if last < self.width]

    @cached_property
    def spans(self) -> list[slice]:
        """Each category's columns, from the first to the last that some row has."""
        spans = []
        for codes in self.codes.T:
            last = int(codes.max(initial=0, where=codes < self.width))
            spans.append(slice(min(int(codes.min()), last + 1), last + 1))
        return spans

    @property
    def sizes(self) -> Array:
        """Of the `spans`."""
        return np.array([span.stop - span.start for span in self.spans], int)

    def select(self, columns: Array) -> CodedMatrix:
        """Some distinct columns, in the given order."""
        renumbered = np.full(self.width + 1, len(columns), np.uint32)
        renumbered[columns] = np.arange(len(columns))
        kept = renumbered[self.places] < len(columns)
        numbers = self.numbers if kept.all() else np.ascontiguousarray(self.numbers[:, kept])
        places, codes = renumbered[self.places[kept]], renumbered.take(self.codes)
        return CodedMatrix(numbers, places, codes, len(columns))

    def __getitem__(self, rows: Array | slice) -> CodedMatrix:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    def column_nnz(self) -> Array:
        """Of the entries that each column stores."""
        counts = np.zeros(self.width + 1, np.int64)
        for codes in self.codes.T:
            counts += np.bincount(codes, minlength=self.width + 1)
        counts[self.places] = len(self.codes)
        return counts[:-1]

    def tocsr(self) -> Matrix:
        places = np.broadcast_to(self.places.astype(np.uint32), self.numbers.shape)
        columns = np.hstack([places, self.codes]).view(np.int32)
        values = np.hstack([self.numbers, self.codes < self.width])
        stored = values != 0
        starts = np.append(0, np.cumsum(stored.sum(axis=1)))
        return sparse.csr_array((values[stored], columns[stored], starts), self.shape)
