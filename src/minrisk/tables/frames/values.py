"""Reads a column as numbers, dates or labels, however it happens to be stored."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.errors import ON_COMMAND_LINE, option
from minrisk.tables.frames.codes import look_up
from minrisk.tables.frames.table import Places, Table, Times, distinct_cells, is_period, year_end_of
from minrisk.tables.parsing.categories import ValueLabel, is_plain_number, label_of
from minrisk.tables.parsing.inference import MAX_WORDS, Parsed, Role, Text, unparsed_error
from minrisk.tables.parsing.parser import Parser

AS_NUMBERS, AS_DATES = Role("real"), Role("date")


def factorize(table: Table, column: int) -> tuple[list[str], Array]:
    """The distinct labels, and each row's position among them, or -1 where it is missing."""
    labels, codes = factorize_compactly(table, column)
    return labels, codes.astype(np.int64, copy=False)


def factorize_compactly(table: Table, column: int) -> tuple[list[str], Array]:
    """As `factorize`, but the positions may have 16 bits, and must not be changed."""
    if found := table.factorized.get(column):
        return found
    labels, codes = table.distinct(column)
    if (types := set(map(type, labels))) == {int}:
        labels = list(map(ValueLabel, labels))
    elif types != {str} or not all(map(str.strip, labels)):
        code_of: dict[str, int] = {}
        renumbered = np.full(len(labels) + 1, -1)
        for k, value in enumerate(labels):
            if value is not None and (label := label_of(value)).strip():
                label = label if isinstance(value, str) else ValueLabel(label)
                renumbered[k] = code_of.setdefault(label, len(code_of))
        labels, codes = list(code_of), look_up(renumbered, codes)
    if len(labels) < 2**15:
        table.factorized[column] = labels, (codes := codes.astype(np.int16, copy=False))
    return labels, codes


def as_text(name: str, labels: list[str], codes: Array) -> Text:
    """Labels for the parser. Among text, a number is spelt so that no decimal mark changes it."""
    if ValueLabel in set(map(type, labels)):
        labels = [_without_point(one) if type(one) is ValueLabel else one for one in labels]

    def remedies(words: list[str], _: Array) -> list[str]:
        is_possible = ON_COMMAND_LINE.get() and len(words) <= MAX_WORDS
        return [f"take them as missing with {option('missing', words)}"] * is_possible

    return Text(name, labels, codes, setting=_setting, remedies=remedies)


def _without_point(label: str) -> str:
    if "." not in label or not is_plain_number(label):
        return label
    sign, digits, exponent = Decimal(label).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def _setting(name: str, value: object) -> str:
    if name == "real":
        return "it as a plain number"
    return option(name, value) if ON_COMMAND_LINE.get() else f"TableEncoder({option(name, value)})"


def parse_required(text: Text, role: Role) -> Parsed:
    """A column that must hold numbers or dates, under any convention that training settled."""
    topic = "date_order" if role.want == "date" else "decimal"
    parser = Parser({topic: role.convention}, {"units": {}} if role.trained_name else {})
    parsed = parser.parse(text, role)
    assert parsed is not None
    return parser.choose(parsed)


def read_column(table: Table, column: int, role: Role = AS_NUMBERS) -> Array:
    """One column of any type as numbers."""
    if table.storage(column) == "number":
        return table.as_numbers(column)
    text = as_text(table.label(column), *factorize(table, column))
    return text.by_row(parse_required(text, role).values)


def stored_numbers(table: Table, columns: Places, known: Mapping[int, Array]) -> Matrix:
    """As `read_numbers`, in any type. Some are `known` already, by their position among them."""
    if not (others := sorted({*table.other_than_numbers(columns), *known})) and len(columns):
        return table.numbers(columns)
    block = np.empty((table.shape[0], len(columns)), order="F")
    if len(plain := np.delete(np.arange(len(columns)), others)):
        block[:, plain] = table.numbers(np.asarray(columns)[plain])
    for k in others:
        block[:, k] = known[k] if k in known else read_column(table, int(columns[k]))
    return block


def read_numbers(table: Table, columns: Places) -> Matrix:
    """Columns as floats, with NaN for missing cells. Text must spell numbers."""
    block = stored_numbers(table, columns, {})
    return block if block.dtype == np.float32 else block.astype(np.float64, copy=False)


def finite_numbers(table: Table, columns: Sequence[int]) -> Matrix:
    """Columns as they are, for when nothing is encoded."""
    matrix = read_numbers(table, columns)
    stored = matrix.data if sparse.issparse(matrix) else matrix
    with np.errstate(all="ignore"):
        # One sum finds NaN and infinity without a second array. It can also overflow by itself.
        if np.isfinite(stored.sum()) or np.isfinite(stored).all():
            return matrix
    bad = np.nonzero(~np.isfinite(stored))[-1]
    column = columns[matrix.indices[bad[0]] if sparse.issparse(matrix) else bad[0]]
    raise ValueError(
        f"Column {table.label(column)!r} holds NaN or infinity. Missing values need an encoder, "
        "and a dense table."
    )


def read_times(table: Table, column: int, role: Role = AS_DATES) -> Times:
    if (times := table.times(column)) is not None:
        return times
    name, storage = table.label(column), table.storage(column)
    if storage != "date":
        text = as_text(name, *factorize(table, column))
        if storage == "number" and text.cells:
            raise unparsed_error(text, "dates", np.ones(len(text.cells), bool), role)
        return times_of(parse_required(text, role))
    cells = table.cells(column)
    text = Text(name, *distinct_cells(list(map(_iso_format, cells)), name))
    present = [cell for cell in cells if cell is not None]
    zones = {str(getattr(cell, "tzinfo", None) or "") for cell in present}
    year_end = year_end_of(present[0].freq) if is_period(type(present[0])) else None
    zone = min(zones) if len(zones) == 1 else ""
    return replace(times_of(parse_required(text, role)), zone=zone, year_end=year_end)


def times_of(parsed: Parsed) -> Times:
    moments, by_row, details = parsed.values, parsed.text.by_row, parsed.details
    local = by_row(np.where(np.isnat(moments), np.nan, moments.view(np.int64)))
    if details is None:
        return Times(local, np.full(len(local), np.nan), "", bool(np.any(local % 86_400e6 > 0)))
    times = Times(local, by_row(details.offsets), "", details.has_time_of_day)
    if details.is_quarter.any():
        return replace(times, year_end=12, named_quarters=by_row(details.is_quarter))
    return times


def _iso_format(cell: Any) -> str:
    """Any kind of date as text. As objects, one instant in two zones would be one value."""
    if cell is None or isinstance(cell, np.datetime64):
        return "" if cell is None else str(cell)
    return str((cell if isinstance(cell, datetime.date) else cell.start_time).isoformat())


def read_numeric(table: Table, kinds: Sequence[tuple[int, str | None]], order: str = "") -> Array:
    """Columns that no encoder has seen. Dates are days since 1970 in UTC, which sorts them."""

    def read(j: int, kind: str | None) -> Array:
        if kind != "date":
            return as_dense(read_numbers(table, [j]))
        return read_times(table, j, Role("date", convention=order)).utc / 1e6 / 86_400

    return np.column_stack([read(j, kind) for j, kind in kinds])
