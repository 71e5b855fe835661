"""How a fitted model turns a table into the matrix that its hypothesis sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from minrisk.arrays import Array, Matrix, beside
from minrisk.encoding.categorical import number_levels
from minrisk.encoding.column_arrays import ColumnArrays
from minrisk.encoding.columns import CATEGORICAL, LEFT_OUT, Column, SparseColumns
from minrisk.encoding.matching import Inputs
from minrisk.encoding.matrix import encode
from minrisk.encoding.surprises import Surprises
from minrisk.encoding.table import Table, is_sparse
from minrisk.encoding.values import factorize, finite_numbers
from minrisk.encoding.wrapping import as_table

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
    """`columns` is what was learnt under the `options`. Without them, X is used as it is.

    The matrix ends with a column for each of the `numbered` categories: its level's number.
    """

    inputs: Inputs
    columns: Sequence[Column] | None = None
    options: EncoderOptions | None = None
    numbered: tuple[int, ...] = ()

    def table(self, X: Any) -> Table:
        return as_table(X, self.inputs.count)

    def matrix(
        self,
        X: Any,
        *,
        scaled: bool = True,
        dtype: DTypeLike = np.float64,
        compact: bool = False,
        coded: bool = False,
    ) -> Matrix:
        """Warns of values that training did not prepare for. The options are those of `encode`."""
        table, surprises = self.table(X), Surprises()
        places = self.locate(table)
        if self.columns is None or (is_sparse(table) and self._takes_sparse):
            return finite_numbers(table, places)
        if is_sparse(table):
            table = as_table(table.numbers(places).toarray())
        options = {"scaled": scaled, "compact": compact, "coded": coded}
        matrix = encode(self._arrays, places, table, surprises, dtype=dtype, **options)
        surprises.report()
        return beside(matrix, self.level_numbers(table)) if self.numbered else matrix

    def level_numbers(self, table: Table) -> Array:
        places, numbers = self.locate(table), []
        for j in self.numbered:
            labels, codes = factorize(table, places[j])
            numbers.append(number_levels(self._arrays[j], labels)[codes])
        return np.column_stack(numbers)

    def locate(self, table: Table) -> Sequence[int]:
        """Where each input column is in a table, or -1 for an absent one that is not needed."""
        return self.inputs.locate(table, self.of_kinds(*LEFT_OUT))

    @cached_property
    def described(self) -> Sequence[Column]:
        """The `columns`, or else a plain real one for each input."""
        if isinstance(self.columns, ColumnArrays):
            return self.columns.to_list()
        if self.columns is not None or self.inputs.names is None:
            return self.columns or SparseColumns(self.inputs.count)
        return [Column(name, "real") for name in self.inputs.names]

    def of_kinds(self, *kinds: str) -> Sequence[int]:
        """The positions of the input columns of these kinds."""
        if self._is_plain:
            return range(self.inputs.count if "real" in kinds else 0)
        return self._arrays.of_kinds(*kinds)

    @property
    def feature_names(self) -> list[str]:
        if self._is_plain or not (self._arrays.others or self._arrays.has_missing.any()):
            return list(self.inputs.labels)
        names = [name for column in self.described for name in column.outputs]
        return names + [f"{self._arrays[j].name} level" for j in self.numbered]

    @cached_property
    def features(self) -> Features:
        if self._is_plain:
            count = self.inputs.count
            real = np.ones(count, bool)
            return Features(np.arange(count), np.zeros(count), np.ones(count), real, ~real)
        columns = self._arrays
        sources, ends = np.repeat(np.arange(len(columns)), columns.widths), columns.widths.cumsum()
        sources = np.append(sources, np.array(self.numbered, sources.dtype))
        centers, scales = np.zeros(len(sources)), np.ones(len(sources))
        is_real, is_gap = np.zeros((2, len(sources)), bool)
        own = (ends - columns.widths)[columns.numeric]
        centers[own], scales[own], is_real[own] = (
            columns.center,
            columns.scale,
            ~columns.is_indicator,
        )
        is_gap[own[columns.has_missing] + 1] = True
        is_gap[[ends[j] - 1 for j in self.of_kinds(*CATEGORICAL) if columns[j].has_missing]] = True
        return Features(sources, centers, scales, is_real, is_gap)

    @cached_property
    def _arrays(self) -> ColumnArrays:
        return ColumnArrays.of(self.columns or ())

    @property
    def _takes_sparse(self) -> bool:
        """Whether the columns are used as they are."""
        return self._is_plain or all(one == Column(one.name, "real") for one in self.described)

    @property
    def _is_plain(self) -> bool:
        """If so, there may be millions of columns, which must not be looked at one by one."""
        return self.columns is None or isinstance(self.columns, SparseColumns)
