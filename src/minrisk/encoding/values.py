"""Reads a column as numbers, dates or labels, however it happens to be stored."""

import datetime
import re
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.arrays import Array, Matrix
from minrisk.encoding.spellings import GAP_WORDS, TRUTH, loosely
from minrisk.encoding.table import SECONDS_PER_DAY, Table
from minrisk.errors import counted, listing, option


def label_of(value: Any) -> str:
    """The text that identifies a category. Stored as 1, 1.0 or "1", it is the same one."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer()):
        return str(int(value))  # type: ignore[call-overload]
    return str(value)


def is_plain_number(label: str) -> bool:
    return re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", label, re.ASCII) is not None


def is_iso_date(label: str) -> bool:
    try:
        _to_days(label)
    except ValueError:
        return False
    return label.strip()[4] == "-"


def factorize(table: Table, column: int) -> tuple[list[str], Array]:
    """The distinct labels, and each row's position among them, or -1 where it is missing."""
    cells = table.cells(column)
    code_of = dict.fromkeys(_distinct(cells, table.label(column)), -1)
    labels: dict[str, int] = {}
    for cell in code_of:
        if cell is not None and (label := label_of(cell)).strip():
            code_of[cell] = labels.setdefault(label, len(labels))
    return list(labels), np.fromiter(map(code_of.__getitem__, cells), np.int64, len(cells))


def read_numbers(table: Table, columns: Sequence[int]) -> Matrix:
    """Columns as floats, with NaN for missing cells. Text must spell numbers."""
    if table.holds_numbers(columns):
        return table.numbers(columns)
    return np.column_stack(
        [
            table.numbers([column])
            if table.storage(column) == "number"
            else _convert(table, column, _to_number, "numbers")
            for column in columns
        ]
    )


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


def read_days(table: Table, column: int) -> Array:
    """A column of dates as days since 1970. Times with a zone are taken in UTC."""
    days = table.days(column)
    return _convert(table, column, _to_days, "dates") if days is None else days


def _distinct(cells: list[Any], name: str) -> list[Any]:
    try:
        return list(dict.fromkeys(cells))
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} has cells of an {error}. Each argument must be a string, a number "
            f"or a date. Leave the column out with {option('drop', [name])}."
        ) from None


def _to_number(cell: Any) -> float:
    return float(TRUTH.get(loosely(cell), cell) if isinstance(cell, str) else cell)


def _as_utc(moment: datetime.datetime) -> datetime.datetime:
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).astimezone(datetime.UTC)


def _to_days(cell: Any) -> float:
    text = cell.strip() if isinstance(cell, str) else cell.isoformat()
    return _as_utc(datetime.datetime.fromisoformat(text)).timestamp() / SECONDS_PER_DAY


def _convert(table: Table, column: int, convert: Callable[[Any], float], wanted: str) -> Array:
    cells, converted, failed = table.cells(column), {}, {}
    for cell in _distinct(cells, table.label(column)):
        try:
            missing = cell is None or (isinstance(cell, str) and loosely(cell) in GAP_WORDS)
            converted[cell] = np.nan if missing else convert(cell)
        except (AttributeError, TypeError, ValueError):
            failed[cell] = True
    if failed:
        rows = [row for row, cell in enumerate(cells) if cell in failed]
        raise ValueError(
            f"Column {table.label(column)!r} should hold {wanted}, but has {listing(failed, 3)} "
            f"({counted(len(rows), 'row')}, from row {rows[0] + 1})."
        )
    return np.fromiter(map(converted.__getitem__, cells), np.float64, len(cells))
