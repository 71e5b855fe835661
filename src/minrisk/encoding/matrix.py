"""Lays out the encoded matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from minrisk.arrays import Array, Matrix, as_dense
from minrisk.encoding import categorical, numeric
from minrisk.encoding.calendar import calendar_values
from minrisk.encoding.clocks import days_as_trained
from minrisk.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, Column, Kind, SparseColumns
from minrisk.encoding.matching import Inputs
from minrisk.encoding.spellings import GAP_WORDS, TRUTH, loosely
from minrisk.encoding.surprises import Surprises
from minrisk.encoding.table import Table, as_table, is_sparse
from minrisk.encoding.values import (
    factorize,
    finite_numbers,
    is_plain_number,
    read_days,
    read_numbers,
    read_times,
)
from minrisk.encoding.words import bag_of_words

# A matrix is worth keeping sparse if it has this many entries, and this many for each input cell.
LARGE_ENTRIES, ENTRIES_PER_CELL = 2**22, 12


def encode(
    learnt: Sequence[Column],
    inputs: Inputs,
    table: Table,
    scaled: bool,
    dtype: DTypeLike,
    compact: bool,
) -> tuple[Matrix, Surprises]:
    """The matrix, and the values that training did not prepare for.

    A matrix with a bag of words is sparse. If `compact`, so is a large one that is mostly one-hot
    zeros.
    """
    if isinstance(learnt, SparseColumns) and is_sparse(table):
        return finite_numbers(table, inputs.locate(table)), Surprises()
    columns: list[Column] = list(learnt)
    unused = {j for j, column in enumerate(columns) if column.kind in LEFT_OUT}
    places, surprises = inputs.locate(table, unused), Surprises()
    if is_sparse(table):
        if all(column == Column(column.name, "real") for column in columns):
            return finite_numbers(table, places), surprises
        table = as_table(table.numbers(places).toarray())

    count, widths = table.shape[0], np.array([len(column.outputs) for column in columns])
    compact &= widths.sum() >= max(LARGE_ENTRIES / count, ENTRIES_PER_CELL * len(columns))
    apart = [column.kind == "text" or (compact and column.kind == "nominal") for column in columns]
    starts = np.cumsum([0, *np.where(apart, 0, widths)])
    out = np.zeros((count, starts[-1]), dtype=dtype)
    if scalars := [j for j, column in enumerate(columns) if column.kind in NUMERIC]:
        chosen = [columns[j] for j in scalars]
        values = read_as_trained(table, chosen, [places[j] for j in scalars], surprises)
        numeric.encode_numeric(chosen, values, out, starts[scalars], surprises, scaled=scaled)
        for j, cells in zip(scalars, values.T, strict=True):
            if columns[j].calendar or columns[j].spline:
                _write_derived(columns[j], cells, out[:, starts[j] : starts[j + 1]], surprises)

    blocks = {}
    for j, column in enumerate(columns):
        if column.kind == "text":
            blocks[j] = bag_of_words(column, *factorize(table, places[j]), dtype)
        elif column.kind in CATEGORICAL:
            labels, codes = factorize(table, places[j])
            positions = categorical.locate_levels(column, labels, codes, surprises)
            if table.is_float32(places[j]) and categorical.outgrows_float32(column):
                surprises.note(column, "rounded", codes >= 0)
            if apart[j]:
                blocks[j] = categorical.one_hot(column, positions, dtype)
            else:
                categorical.write_levels(column, positions, out[:, starts[j] : starts[j + 1]])
    if not blocks:
        return out, surprises
    parts = [
        blocks[j] if apart[j] else sparse.csr_array(out[:, starts[j] : starts[j + 1]])
        for j in range(len(columns))
    ]
    return sparse.hstack(parts, format="csr"), surprises


def read_numeric(table: Table, kinds: list[tuple[int, Kind | None]]) -> Array:
    if all(kind != "date" for _, kind in kinds):
        return as_dense(read_numbers(table, [j for j, _ in kinds]))
    return np.column_stack(
        [read_days(table, j) if kind == "date" else read_numbers(table, [j]) for j, kind in kinds]
    )


def read_as_trained(
    table: Table, columns: list[Column], places: list[int], surprises: Surprises
) -> Array:
    """Numeric columns, under the conventions that they had in training."""
    pairs, own = list(zip(places, columns, strict=True)), {}
    for j, column in pairs:
        if column.kind == "date":
            own[j] = days_as_trained(column, read_times(table, j), surprises)
        elif column.kind == "indicator" and not table.holds_numbers([j]):
            own[j] = _read_answers(column, *factorize(table, j), surprises)
    if own:
        values = np.column_stack([own[j] if j in own else read_numbers(table, [j]) for j in places])
    else:
        values = as_dense(read_numbers(table, places))
    for k, (j, column) in enumerate(pairs):
        if column.in_seconds is not None and column.in_seconds != table.holds_seconds(j):
            change = "numbers" if column.in_seconds else "seconds"
            surprises.note(column, change, ~np.isnan(values[:, k]))
    return values


def _read_answers(column: Column, labels: list[str], codes: Array, surprises: Surprises) -> Array:
    """In a column of yes and no, a third word is an unseen category, and no error."""
    values = np.full(len(labels) + 1, np.nan)
    counts = np.bincount(codes + 1)[1:].tolist()
    for code, (label, word) in enumerate(zip(labels, map(loosely, labels), strict=True)):
        if word in TRUTH or is_plain_number(word):
            values[code] = float(TRUTH.get(word, word))
        elif word not in GAP_WORDS:
            values[code] = column.fill
            surprises.unseen[column][label] += counts[code]
    return np.asarray(values[codes])


def _write_derived(column: Column, values: Array, out: Array, surprises: Surprises) -> None:
    """A spline's terms, and a date's calendar."""
    known, start = ~np.isnan(values), 1 + column.has_missing
    if column.spline:
        out[:, start : (start := start + column.spline.terms)] = column.spline(values)
    positions = np.full(len(values), categorical.MISSING)
    for part, labels, codes in calendar_values(column, values[known]):
        positions[known] = categorical.locate_levels(part, labels, codes, surprises)
        categorical.write_levels(part, positions, out[:, start:])
        start += len(part.outputs)
