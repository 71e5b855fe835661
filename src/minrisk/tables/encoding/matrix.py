"""Lays out the encoded matrix."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from minrisk.linalg.coded import CodedMatrix
from minrisk.runtime.arrays import Array, Matrix
from minrisk.tables.encoding import categorical, numeric, sequences
from minrisk.tables.encoding.calendar import CYCLES, cycle_of, fourier_terms, phases
from minrisk.tables.encoding.columns import CATEGORICAL, Column, ColumnArrays
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.moments import tiles
from minrisk.tables.encoding.time_zones import days_as_trained
from minrisk.tables.frames.codes import look_up
from minrisk.tables.frames.table import Table
from minrisk.tables.frames.values import (
    factorize,
    factorize_compactly,
    read_column,
    read_times,
    stored_numbers,
)
from minrisk.tables.parsing.categories import GAP_WORDS, TRUTH, is_plain_number, normalize_label
from minrisk.tables.text.tokens import Texts
from minrisk.tables.text.vocabulary import Vocabulary

# A matrix is worth keeping sparse if it has this many entries, and this many for each input cell.
LARGE_ENTRIES, ENTRIES_PER_CELL = 2**22, 12
# And it is worth keeping as codes with this many, and this many for each number or code.
CODED_ENTRIES, ENTRIES_PER_CODE = 200_000, 3


def encode(
    columns: ColumnArrays,
    places: Sequence[int],
    table: Table,
    input_warnings: InputWarnings,
    *,
    scaled: bool,
    dtype: DTypeLike,
    compact: bool,
    coded: bool,
) -> Matrix:
    """The matrix of the columns that lie at these places in a dense table.

    A matrix with terms of text is sparse. If `compact`, so is a large one that is mostly one-hot
    zeros, and one that would equal the table may be the table's own. If `coded`, it is a
    `CodedMatrix` where that pays.
    """
    values = read_numeric_as_trained(columns, places, table, input_warnings)
    count, widths, width = table.shape[0], columns.widths, int(columns.widths.sum())
    is_identity = not (scaled or columns.others) and values.shape[1] == width
    is_identity &= compact and values.dtype == dtype and values.flags.c_contiguous
    if is_identity and all(numeric.is_in_range(columns, at, tile) for _, at, tile in tiles(values)):
        return values

    nominal, texts = columns.of_kinds("nominal"), columns.with_terms
    strings = columns.of_kinds("sequence")
    stored = width - sum(widths.item(j) - 1 for j in nominal)
    cells = len(columns) + sum(len(columns[j].positions) for j in strings)
    coded &= not texts and width >= max(CODED_ENTRIES / count, ENTRIES_PER_CODE * stored)
    compact &= width >= max(LARGE_ENTRIES / count, ENTRIES_PER_CELL * cells)
    is_dense = np.ones(len(columns), bool)
    is_dense[texts + nominal * (coded or compact or bool(texts))] = False
    is_dense[strings] = coded or not (compact or texts)
    ends = np.cumsum(widths * is_dense)
    starts, out = ends - widths * is_dense, np.zeros((count, ends[-1]), dtype=dtype)
    if values.size:
        numeric.encode_numeric(columns, values, out, starts, input_warnings, scaled=scaled)

    blocks = dict[int, Matrix]()
    codes = np.empty((count, len(nominal) * coded), np.uint32)
    slots, firsts = iter(codes.T), np.cumsum(widths) - widths
    for j, column in sorted(columns.others.items()):
        own = out[:, starts[j] : ends[j]]
        if column.spline or column.kind == "date":
            write_derived(column, values[:, columns.numeric.searchsorted(j)], own, input_warnings)
        elif column.vocabulary:
            blocks[j] = _with_terms(
                column, column.vocabulary, table, places[j], input_warnings, dtype
            )
        elif column.kind == "sequence":
            blocks[j] = sequences.one_hot(
                column, *factorize(table, places[j]), input_warnings, dtype
            )
            if is_dense[j]:
                own[:] = blocks.pop(j).toarray()
        elif column.kind in CATEGORICAL:
            positions, by_row = _read_levels(table, column, places[j], input_warnings)
            if is_dense[j]:
                categorical.write_levels(column, look_up(positions, by_row), own)
            elif coded:
                outputs = np.where(positions < 0, width, positions + firsts[j])
                look_up(outputs.astype(np.uint32), by_row, out=next(slots))
            else:
                blocks[j] = categorical.one_hot(column, look_up(positions, by_row), dtype)
    if coded:
        return CodedMatrix(out, np.flatnonzero(np.repeat(is_dense, widths)), codes, width)
    if not blocks:
        return out
    dense = np.split(out, starts[list(blocks)], axis=1)
    parts = [dense[0], *chain(*zip(blocks.values(), dense[1:], strict=True))]
    parts = [sparse.csr_array(part) for part in parts if part.shape[1]] or parts[1:2]
    return parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr")


def _with_terms(
    column: Column,
    vocabulary: Vocabulary,
    table: Table,
    place: int,
    input_warnings: InputWarnings,
    dtype: DTypeLike,
) -> Matrix:
    """Each distinct cell is encoded once. A missing one comes last, and has no terms."""
    (labels, codes), texts = factorize(table, place), table.tokenized.pop(place, None)
    rows = vocabulary.matrix(texts if texts and texts.strings == labels else Texts(labels), dtype)
    if column.kind == "nominal":
        positions = np.full(len(labels) + 1, categorical.MISSING)
        positions[codes] = categorical.locate_levels(column, labels, codes, input_warnings)
        rows = sparse.hstack([categorical.one_hot(column, positions, dtype), rows], format="csr")
    return rows[codes]


def read_as_trained(
    table: Table, column: Column, place: int, input_warnings: InputWarnings
) -> Array:
    """A numeric column, under the conventions that it had in training."""
    if column.kind == "date":
        return days_as_trained(column, read_times(table, place, column.role), input_warnings)
    if column.kind == "indicator" and table.storage(place) != "number":
        return _read_truth(column, *factorize(table, place), input_warnings)
    values = np.asarray(read_column(table, place, column.role), np.float64)
    if not column.is_lenient and column.in_seconds != table.holds_seconds(place):
        if not (column.in_seconds or np.isnan(values).all()):
            raise ValueError(
                f"Column {column.name!r} has durations or times of day, and had plain numbers in "
                "training. Give it as numbers, in the unit that it had then."
            )
        input_warnings.note(column, "numbers", ~np.isnan(values))
    return values


def read_numeric_as_trained(
    columns: ColumnArrays, places: Sequence[int], table: Table, input_warnings: InputWarnings
) -> Array:
    numeric = columns.numeric
    own = numeric if places == range(len(columns)) else np.array(places)[numeric]
    timed = [j for j, one in columns.others.items() if one.in_seconds or one.kind == "date"]
    known = {}
    for k in sorted({*table.other_than_numbers(own), *numeric.searchsorted(timed).tolist()}):
        known[k] = read_as_trained(table, columns[numeric[k]], int(own[k]), input_warnings)
    return np.asarray(stored_numbers(table, own, known))


def _read_levels(
    table: Table, column: Column, place: int, input_warnings: InputWarnings
) -> tuple[Array, Array]:
    """Each label's place among the column's outputs, and each row's label."""
    labels, codes = factorize_compactly(table, place)
    if table.is_float32(place) and categorical.outgrows_float32(column):
        raise ValueError(
            f"Column {column.name!r} is float32, which cannot tell its codes apart. Store them as "
            "integers."
        )
    return categorical.locate_labels(column, labels, codes, input_warnings), codes


def _read_truth(
    column: Column, labels: list[str], codes: Array, input_warnings: InputWarnings
) -> Array:
    """In a column of yes and no, a third word is an unseen category, and no error."""
    values = np.full(len(labels) + 1, np.nan)
    counts = np.bincount(codes + 1)[1:].tolist()
    for code, (label, word) in enumerate(zip(labels, map(normalize_label, labels), strict=True)):
        if word in TRUTH or is_plain_number(word):
            values[code] = float(TRUTH.get(word, word))
        elif word not in GAP_WORDS:
            values[code] = column.fill
            input_warnings.unseen[column][label] += counts[code]
    return np.asarray(values[codes])


def write_derived(column: Column, values: Array, out: Array, input_warnings: InputWarnings) -> None:
    """A spline's terms, and a date's seasonal ones."""
    known, start = ~np.isnan(values), 1 + column.has_missing
    if column.spline:
        out[:, start : (start := start + column.spline.terms)] = column.spline(values)
    if column.harmonics:
        speeds, shifts = fourier_terms(column.harmonics)
        waves = np.sin(values[known, None] * speeds + shifts)
        out[known, start : (start := start + len(speeds))] = waves
    if holidays := column.holidays:
        input_warnings.note(column, "holidays", holidays.lacks(values))
        out[:, start : (start := start + len(holidays.terms))] = holidays(values)
    positions = np.full(len(values), categorical.MISSING)
    for part in column.calendar:
        labels, codes = CYCLES[cycle_of(part)][1], phases(cycle_of(part), values[known])
        positions[known] = categorical.locate_levels(part, labels, codes, input_warnings)
        categorical.write_levels(part, positions, out[:, start:])
        start += len(part.outputs)
