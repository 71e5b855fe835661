"""How a fitted model turns a table into the matrix that its hypothesis sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from minrisk.arrays import Array, Matrix
from minrisk.encoding.columns import LEFT_OUT, NUMERIC, Column, SparseColumns
from minrisk.encoding.matching import Inputs
from minrisk.encoding.matrix import encode
from minrisk.encoding.table import Table, as_table
from minrisk.encoding.values import finite_numbers

if TYPE_CHECKING:
    from minrisk.encoding.options import EncoderOptions


@dataclass(frozen=True)
class Features:
    """For each encoded column: its input column, and how it was standardised.

    `is_real` marks those that measure something, as opposed to marking a level or a gap. `is_gap`
    marks the indicators of missing values.
    """

    sources: Array
    centers: Array
    scales: Array
    is_real: Array
    is_gap: Array

    def subset(self, columns: Array) -> Features:
        return Features(*(array[columns] for array in vars(self).values()))

    def unscaled(self) -> Features:
        centers, scales = np.zeros_like(self.centers), np.ones_like(self.scales)
        return Features(self.sources, centers, scales, self.is_real, self.is_gap)


@dataclass(frozen=True)
class Encoding:
    """`columns` is what was learnt under the `options`. Without them, X is used as it is."""

    inputs: Inputs
    columns: Sequence[Column] | None = None
    options: EncoderOptions | None = None

    def table(self, X: Any) -> Table:
        return as_table(X, self.inputs.count)

    def matrix(
        self, X: Any, *, scaled: bool = True, dtype: DTypeLike = np.float64, compact: bool = False
    ) -> Matrix:
        """Warns of values that training did not prepare for. The options are those of `encode`."""
        table = self.table(X)
        if self.columns is None:
            return finite_numbers(table, self.inputs.locate(table))
        matrix, surprises = encode(self.columns, self.inputs, table, scaled, dtype, compact)
        surprises.report()
        return matrix

    def locate(self, table: Table) -> Sequence[int]:
        """Where each input column is in a table, or -1 for an absent one that is not needed."""
        return self.inputs.locate(table, self.of_kinds(*LEFT_OUT))

    @cached_property
    def described(self) -> Sequence[Column]:
        """The `columns`, or else a plain real one for each input."""
        if self.columns is not None or self.inputs.names is None:
            return self.columns or SparseColumns(self.inputs.count)
        return [Column(name, "real") for name in self.inputs.names]

    def of_kinds(self, *kinds: str) -> Sequence[int]:
        """The positions of the input columns of these kinds."""
        if self._is_plain:
            return range(self.inputs.count if "real" in kinds else 0)
        return [j for j, column in enumerate(self.described) if column.kind in kinds]

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.described for name in column.outputs]

    @cached_property
    def features(self) -> Features:
        if self._is_plain:
            count = self.inputs.count
            real = np.ones(count, bool)
            return Features(np.arange(count), np.zeros(count), np.ones(count), real, ~real)
        entries = [
            (source, column.center, column.scale, column.kind != "indicator")
            if position == 0 and column.kind in NUMERIC
            else (source, 0, 1, False)
            for source, column in enumerate(self.described)
            for position in range(len(column.outputs))
        ]
        sources, centers, scales, is_real = np.array(entries, dtype=np.float64).reshape(-1, 4).T
        gaps = [name == f"{one.name} is missing" for one in self.described for name in one.outputs]
        return Features(
            sources.astype(np.int64), centers, scales, is_real > 0, np.array(gaps, bool)
        )

    @property
    def _is_plain(self) -> bool:
        """If so, there may be millions of columns, which must not be looked at one by one."""
        return self.columns is None or isinstance(self.columns, SparseColumns)
