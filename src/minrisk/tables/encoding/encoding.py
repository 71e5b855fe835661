"""How a fitted model turns a table into the matrix that its hypothesis sees."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minrisk.runtime.arrays import Array, Matrix, Shape, as_dense, beside
from minrisk.runtime.errors import listing
from minrisk.tables.encoding.categorical import number_levels
from minrisk.tables.encoding.columns import (
    CATEGORICAL,
    LEFT_OUT,
    NUMERIC,
    Column,
    ColumnArrays,
    SparseColumns,
)
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.interactions import Products, find_pairs
from minrisk.tables.encoding.label_counts import as_counts
from minrisk.tables.encoding.matrix import encode, read_as_trained, read_numeric_as_trained
from minrisk.tables.encoding.numeric import refuse_swapped
from minrisk.tables.encoding.options import ColumnOptions
from minrisk.tables.encoding.pixels import PixelColumns
from minrisk.tables.encoding.records import MAX_COLUMNS, RecordEncoder
from minrisk.tables.encoding.splines import learn_spline
from minrisk.tables.encoding.summary import TableSummary
from minrisk.tables.frames.images import refuse_paths
from minrisk.tables.frames.matching import Inputs, find_columns
from minrisk.tables.frames.table import Table, is_sparse
from minrisk.tables.frames.values import factorize, finite_numbers, read_numbers, stored_numbers
from minrisk.tables.frames.wrapping import as_table


@dataclass(frozen=True)
class Features:
    """For each encoded column: its input column, and how it was standardised.

    `is_real` marks those that measure something, as opposed to marking a level or a gap. `is_gap`
    marks the indicators of missing values, and `is_term` the terms of texts. The letters of a
    sequence have their `positions`, from 1, and all others have 0.
    """

    sources: Array
    centers: Array
    scales: Array
    is_real: Array
    is_gap: Array
    is_term: Array
    positions: Array

    def subset(self, columns: Array) -> Features:
        return Features(*(array[columns] for array in vars(self).values()))

    @property
    def groups(self) -> Array:
        """As `sources`, but each position of a sequence has a number of its own."""
        if not self.positions.any():
            return self.sources
        keys = self.sources * (int(self.positions.max()) + 1) + self.positions
        return np.asarray(np.unique(keys, return_inverse=True)[1])

    def unscaled(self) -> Features:
        return replace(self, centers=np.zeros_like(self.centers), scales=np.ones_like(self.scales))


@dataclass(frozen=True)
class Encoding:
    """`columns` is what was learnt under the `options`. Without them, X is used as it is.

    The columns' own encodings are followed by the terms of the `interactions`, which are pairs of
    positions. An interaction counts as a further input column among the features' sources.
    The matrix ends with a column for each of the `numbered` categories: its level's number.
    """

    inputs: Inputs
    columns: Sequence[Column] | None = None
    options: EncoderOptions | None = None
    numbered: tuple[int, ...] = ()
    interactions: tuple[tuple[int, int], ...] = ()

    @property
    def pixels(self) -> PixelColumns | None:
        """The `columns`, if the rows are images."""
        return self.columns if isinstance(self.columns, PixelColumns) else None

    def table(self, X: Any) -> Table:
        if self.inputs.image_shape:
            refuse_paths(X)
        return as_table(X, self.inputs.count)

    def matrix(
        self,
        X: Any,
        *,
        scaled: bool = True,
        dtype: DTypeLike = np.float64,
        compact: bool = False,
        coded: bool = False,
        lazy: bool = False,
    ) -> Matrix:
        """Warns of values that training did not prepare for. The options go to `encode`."""
        table, input_warnings = self.table(X), InputWarnings()
        places = self.locate(table)
        if self.pixels:
            values = _pixel_values(table, places)
            return self.pixels.encode(
                values, scaled=scaled, dtype=dtype, may_share=compact, lazy=lazy
            )
        if self.columns is None or (is_sparse(table) and self._takes_sparse):
            return finite_numbers(table, places)
        if is_sparse(table):
            table = as_table(table.numbers(places).toarray())
        if self.inputs.names and table.names is None:
            refuse_swapped(self._arrays, places, table)
        options = {"scaled": scaled, "compact": compact, "coded": coded and not self.products}
        matrix = encode(self._arrays, places, table, input_warnings, dtype=dtype, **options)
        input_warnings.report()
        matrix = self.products.append_to(matrix, compact=compact) if self.products else matrix
        return beside(matrix, self.level_numbers(table)) if self.numbered else matrix

    def of_records(
        self, X: Any, spare: Callable[[], Sequence[str]], *, scaled: bool
    ) -> Matrix | None:
        """The `matrix` of a few rows as dicts, if there is nothing unusual in them."""
        is_narrow = self.inputs.names and self.inputs.count <= MAX_COLUMNS
        if self._is_plain or self.pixels or self.numbered or not is_narrow:
            return None
        if scaled not in self._record_encoders:
            self._record_encoders[scaled] = RecordEncoder(self._arrays, scaled=scaled)
        matrix = self._record_encoders[scaled](X, spare)
        if matrix is None or not self.products:
            return matrix
        return self.products.append_to(matrix, compact=False)

    def numbers(self, table: Table) -> Array:
        """The numeric input columns, with NaN for a gap, and dates in days."""
        places = self.locate(table)
        if self._is_plain:
            return as_dense(read_numbers(table, places))
        return read_numeric_as_trained(self._arrays, places, table, InputWarnings())

    @property
    def date_order(self) -> str | None:
        """The one that was stated, or that all the training columns of dates had."""
        orders = {self.column(j).convention for j in self.of_kinds("date")} - {""}
        stated = self.options.date_order if self.options else None
        return stated or (orders.pop() if len(orders) == 1 else None)

    @property
    def fills(self) -> Array:
        """The training mean of each numeric column, if there is an encoder."""
        return self._arrays.fill

    def column(self, position: int) -> Column:
        """One of those that are `described`, without making the others."""
        column: Column = (self.described if self._is_plain else self._arrays)[position]
        return column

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
    def products(self) -> Products | None:
        if not self.interactions:
            return None
        return Products.of(self._arrays, self.interactions, self._arrays.widths)

    @property
    def source_labels(self) -> list[str]:
        """Those of the input columns, and then those of the interactions, such as "age:sex"."""
        labels = self.inputs.labels
        return [*labels, *(f"{labels[a]}:{labels[b]}" for a, b in self.interactions)]

    def find(self, wanted: Any) -> list[int]:
        """The positions of input columns or interactions."""
        if not self.interactions:
            return self.inputs.find(wanted)
        labels, keys = self.source_labels, np.atleast_1d(np.array(wanted, dtype=object)).tolist()
        among = (labels if isinstance(key, str) else self.inputs.labels for key in keys)
        return [j for key, own in zip(keys, among, strict=True) for j in find_columns(key, own)]

    def by_input(self, sources: Array, values: Array | None = None) -> Array:
        """Their sum, or number, for each input column. An interaction counts for its two."""
        count = self.inputs.count
        totals = np.bincount(sources, values, count + len(self.interactions))
        for k, pair in enumerate(self.interactions):
            totals[list(pair)] += totals[count + k]
        return totals[:count]

    def uncentred(self, weights: Array, centers: Array) -> Array:
        """From weights for products of centred columns to those for plain ones, row by row."""
        if not self.products:
            return weights
        (first, second), moved = self.products.factors, weights.copy()
        own = weights[self.products.width :][: len(first)]
        for one, other in ((first, second), (second, first)):
            np.subtract.at(moved, one, centers[other, None] * own)
        return moved

    def with_plain_products(self) -> Encoding:
        """Columns that interact are not centred, so that each weight in `coef_` stands alone."""
        places = {j for pair in self.interactions for j in pair}
        return self.with_columns({j: replace(self.column(j), center=0.0) for j in places})

    def with_columns(self, changed: Mapping[int, Column]) -> Encoding:
        if not changed:
            return self
        return replace(self, columns=[changed.get(j, c) for j, c in enumerate(self.described)])

    def with_conventions(self, conventions: Mapping[str, Any]) -> Encoding:
        """Text in later frames and dicts is to be read as it was in the training file."""
        units, own = conventions.get("units", {}), conventions.get("by_column", {})
        shared = {"real": conventions.get("decimal", ""), "date": conventions.get("date_order", "")}

        def updated(column: Column) -> Column:
            if column.kind not in shared:
                return column
            # A point is usual anyway, and columns of plain numbers are encoded faster.
            convention = own.get(column.name, shared[column.kind]).replace("point", "")
            unit = units.get(column.name, column.unit)
            return replace(column, convention=column.convention or convention, unit=unit)

        is_usual = not (units or own or {*shared.values()} - {"", "point"})
        if self._is_plain or self.pixels or is_usual:
            return self
        return replace(self, columns=list(map(updated, self.described)))

    def with_monotone_splines(self, wanted: Sequence[str | int]) -> Encoding:
        """Any splines of these columns get terms that rise."""
        changed = {}
        for j in self.inputs.find(wanted):
            if spline := self.column(j).spline:
                changed[j] = replace(self.column(j), spline=spline.monotone_terms())
        return self.with_columns(changed)

    def monotone_terms(self, wanted: str | int) -> tuple[Array, Array]:
        """Marks the encoded columns that rise with an input, and any that a spline repeats."""
        (j,), features = self.inputs.find([wanted]), self.features
        column, interacts = self.described[j], any(j in pair for pair in self.interactions)
        if column.kind not in (*NUMERIC, "ordinal") or column.seasonal or interacts:
            fault = "has a calendar" if column.seasonal else f"is {column.kind}"
            raise ValueError(
                f"Column {column.name!r} {'is in an interaction' if interacts else fault}, so its "
                "effect has no one direction. Monotone takes real and ordinal columns that stand "
                "alone."
            )
        rising = (features.sources == j) & ~features.is_gap
        first = np.arange(len(rising)) == rising.argmax()
        # An ordinal column's lowest level marks all rows that have a value.
        is_level = column.kind == "ordinal" and not column.reference
        return rising & ~(first & is_level), first & (column.spline is not None)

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
        if self._is_plain or self.pixels:
            return range(self.inputs.count if "real" in kinds else 0)
        return self._arrays.of_kinds(*kinds)

    @property
    def with_terms(self) -> Sequence[int]:
        """The positions of the input columns that have a vocabulary."""
        return () if self._is_plain or self.pixels else self._arrays.with_terms

    def terms_of(self, position: int) -> Array:
        """Marks the encoded columns that are the terms of one input column."""
        return np.asarray(self.features.is_term & (self.features.sources == position))

    @cached_property
    def curves(self) -> dict[str, Array]:
        """By name, the encoded columns whose weights have a meaning only together.

        They are those of a spline with its straight line, of a yearly cycle, and their products.
        """
        found, sources = {}, self.features.sources
        for j, column in () if self._is_plain or self.pixels else self._arrays.others.items():
            if column.spline or column.harmonics:
                own, bends = (
                    np.flatnonzero(sources == j),
                    column.spline.terms if column.spline else 0,
                )
                derived = own[1 + column.has_missing :]
                found[column.name] = np.append(own[0], derived[:bends]) if bends else own[:0]
                found[f"{column.name} yearly cycle"] = derived[bends : bends + 2 * column.harmonics]
        if self.products:
            own = self.products.width + np.arange(sum(self.products.counts))
            has_curve = np.isin(self.products.factors, np.concatenate([own[:0], *found.values()]))
            for k, name in enumerate(self.source_labels[self.inputs.count :], self.inputs.count):
                found[name] = own[has_curve.any(axis=0) & (sources[own] == k)]
        return {name: columns for name, columns in found.items() if len(columns)}

    @property
    def in_curves(self) -> Array:
        """Marks the encoded columns of all `curves`."""
        marks = np.zeros(len(self.features.sources), bool)
        for columns in self.curves.values():
            marks[columns] = True
        return marks

    @property
    def feature_names(self) -> list[str]:
        columns = self._arrays
        if self._is_plain or not (columns.others or columns.has_missing.any() or self.products):
            return list(self.inputs.labels)
        names = [name for column in self.described for name in column.outputs]
        names += self.products.names(names) if self.products else []
        return names + [f"{columns[j].name} level" for j in self.numbered]

    @cached_property
    def features(self) -> Features:
        if self._is_plain:
            count = self.inputs.count
            real = np.ones(count, bool)
            marks = real, ~real, ~real, np.zeros(count, np.int32)
            return Features(np.arange(count), np.zeros(count), np.ones(count), *marks)
        columns = self._arrays
        sources, ends = np.repeat(np.arange(len(columns)), columns.widths), columns.widths.cumsum()
        pairs = len(columns) + np.arange(len(self.interactions))
        pairs = np.repeat(pairs, self.products.counts) if self.products else pairs
        sources = np.concatenate([sources, pairs, np.array(self.numbered, sources.dtype)])
        centers, scales = np.zeros(len(sources)), np.ones(len(sources))
        is_real, is_gap, is_term = np.zeros((3, len(sources)), bool)
        own = (ends - columns.widths)[columns.numeric]
        centers[own], scales[own] = columns.center, columns.scale
        is_real[own] = ~columns.is_indicator
        is_gap[own[columns.has_missing] + 1] = True
        for j in self.of_kinds(*CATEGORICAL, "text", "sequence"):
            first_term = ends[j] - columns.widths[j] + columns[j].first_term
            is_gap[first_term - 1] |= columns[j].has_missing
            is_term[first_term : ends[j]] = True
        positions = np.zeros(len(sources), np.int32)
        for j in self.of_kinds("sequence"):
            sizes = [len(letters) - columns[j].reference for letters in columns[j].positions]
            letters = ends[j] - columns.widths[j] + np.arange(sum(sizes))
            positions[letters] = np.repeat(1 + np.arange(len(sizes)), sizes)
        if self.products:
            (first, second), own = self.products.factors, ends[-1] + np.arange(len(pairs))
            centers[own] = -centers[first] * centers[second]
            scales[own] = scales[first] * scales[second]
            is_real[own] = is_real[first] | is_real[second]
        return Features(sources, centers, scales, is_real, is_gap, is_term, positions)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_record_encoders"}

    @cached_property
    def _record_encoders(self) -> dict[bool, RecordEncoder]:
        return {}

    @cached_property
    def _arrays(self) -> ColumnArrays:
        if self.pixels:
            return self.pixels.as_arrays(self.inputs.labels)
        return ColumnArrays.of(self.columns or ())

    @property
    def _takes_sparse(self) -> bool:
        """Whether the columns are used as they are."""
        return self._is_plain or (
            not self.interactions and all(one == Column(one.name, "real") for one in self.described)
        )

    @property
    def _is_plain(self) -> bool:
        """If so, there may be millions of columns, which must not be looked at one by one."""
        return self.columns is None or isinstance(self.columns, SparseColumns)


def _pixel_values(table: Table, places: Sequence[int]) -> Array:
    values = stored_numbers(table, places, {})
    return np.asarray(values.toarray() if is_sparse(table) else values)


@dataclass(frozen=True)
class EncoderOptions(ColumnOptions):
    """Learns an encoding: from one table, or in steps from the statistics of its parts."""

    def learn(self, table: Table, weights: Array, given: Array | None = None) -> Encoding:
        """From the rows of positive weight. Whole weights count as repeated rows.

        If the `weights` include those of classes, it is the rows' `given` ones that may be counts.
        """
        if table.image_shape:
            return self.learn_pixels(table, weights, table.image_shape)
        encoding = self.from_summary(table, summary := self.summarize(table, weights, given))
        for j, own in summary.others.items() if summary else ():
            if own.texts and encoding.column(j).vocabulary:
                table.tokenized[j] = own.texts
        return self.with_splines(encoding, table, weights, given)

    def learn_pixels(self, table: Table, weights: Array, shape: Shape) -> Encoding:
        """For a table whose rows are images of this shape."""
        self.validate()
        if self.has_roles:
            raise ValueError("Pixels are all encoded alike: they cannot take roles or terms.")
        values = _pixel_values(table, range(math.prod(shape)))
        pixels = PixelColumns.learn(values, weights, center=self.center, scale=bool(self.scale))
        inputs = replace(Inputs.of(table), image_shape=shape, is_flat=not table.image_shape)
        return Encoding(inputs, replace(pixels, names=inputs.names), self)

    def from_summary(self, table: Table, summary: TableSummary | None) -> Encoding:
        """`table` gives the names, and need have no rows."""
        columns = self.learn_columns(summary) if summary else SparseColumns(table.shape[1])
        if all(column.kind in LEFT_OUT for column in columns):
            labels = map(table.label, range(table.shape[1]))
            raise ValueError(f"No column is left to learn from: {listing(labels)} cannot be used.")
        inputs = Inputs.of(table)
        return Encoding(inputs, columns, self, (), find_pairs(self.interactions, inputs.labels))

    def with_splines(
        self, encoding: Encoding, table: Table, weights: Array, given: Array | None = None
    ) -> Encoding:
        if not self.wants_splines:
            return encoding
        columns, counted = list(encoding.described), weights > 0
        counts = as_counts((weights if given is None else given)[counted])
        are_all = self.splines is True
        for j in encoding.of_kinds("real") if are_all else encoding.inputs.find(self.splines):
            column, spline = columns[j], None
            if column.kind in NUMERIC:
                values = read_as_trained(table, column, j, InputWarnings())[counted]
                spline = learn_spline(values, weights[counted], counts, self.knots)
            if spline is None and not are_all:
                raise ValueError(
                    f"A spline needs three different numbers or more, and column {column.name!r} "
                    f"({column.kind}) does not have them."
                )
            columns[j] = replace(column, spline=spline)
        return replace(encoding, columns=columns)
