"""The fast path for a few rows that are given as dicts."""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.encoding import categorical
from minrisk.tables.encoding.calendar import cycle_of
from minrisk.tables.encoding.columns import LEFT_OUT, NUMERIC, Column, ColumnArrays
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.matrix import write_derived
from minrisk.tables.parsing.categories import TRUTH, label_of
from minrisk.tables.text.vocabulary import Vocabulary

# Writes a cell into a row, and says whether it could.
Writer: TypeAlias = Callable[[Any, Array], bool]
# More rows or columns than these are encoded sooner as a table.
MAX_ROWS, MAX_COLUMNS = 20, 2000
NUMBERS = {float, int, bool, np.float64, np.int64}
EPOCH = datetime.datetime(1970, 1, 1)


class RecordEncoder:
    """Encodes a few rows cell by cell, as long as each cell is just as in training.

    Anything else, and so all that needs a warning or an error, is left to the encoding of tables.
    """

    def __init__(self, columns: ColumnArrays, *, scaled: bool) -> None:
        self.width, self.writers = int(columns.widths.sum()), dict[str, Writer]()
        limits = dict(zip(columns.numeric, np.transpose(columns.limits).tolist(), strict=True))
        starts = (np.cumsum(columns.widths) - columns.widths).tolist()
        for j, (column, start) in enumerate(zip(columns, starts, strict=True)):
            if column.kind in NUMERIC:
                self.writers[column.name] = _for_numbers(column, start, limits[j], scaled=scaled)
            elif column.vocabulary:
                self.writers[column.name] = _for_text(column, column.vocabulary, start)
            elif column.kind not in LEFT_OUT:
                self.writers[column.name] = _for_levels(column, start)

    def __call__(self, X: Any, spare: Callable[[], Sequence[str]]) -> Array | None:
        """The columns that are `spare` have no effect, and may be absent."""
        rows = [X] if isinstance(X, Mapping) else X
        if len(rows) > MAX_ROWS or not all(isinstance(row, Mapping) for row in rows):
            return None
        out = np.zeros((len(rows), self.width))
        for row, encoded in zip(rows, out, strict=True):
            absent = set()
            for name, write in self.writers.items():
                if name not in row:
                    absent.add(name)
                elif not write(row[name], encoded):
                    return None
            if absent and not absent.issubset(spare()):
                return None
        return out


def _is_gap(cell: Any) -> bool:
    return cell is None or (type(cell) is float and math.isnan(cell))


def _for_numbers(column: Column, start: int, limits: list[float], *, scaled: bool) -> Writer:
    floor, ceiling = limits
    center, scale = (column.center, column.scale) if scaled else (0.0, 1.0)
    is_date, stop = column.kind == "date", start + len(column.outputs)

    def write(cell: Any, row: Array) -> bool:
        if _is_gap(cell):
            row[start : start + 1 + column.has_missing] = (column.fill - center) / scale
            row[start + column.has_missing] = 1
            return column.has_missing and not (is_date or column.spline)
        value: Any = _days(column, cell) if is_date else cell
        if type(value) is str and column.kind == "indicator":
            value = TRUTH.get(value.lower())
        if type(value) not in NUMBERS or column.in_seconds or not floor <= value <= ceiling:
            return False
        row[start] = (value - center) / scale
        if not (is_date or column.spline):
            return True
        unexpected = InputWarnings()
        write_derived(column, np.array([value], float), row[None, start:stop], unexpected)
        return not (unexpected.unseen or unexpected.changes)

    return write


def _days(column: Column, cell: Any) -> float | None:
    """For a date without a zone, in a column that had none."""
    if column.zone or column.offsets or column.year_end:
        return None
    if isinstance(cell, str) and len(cell) == len("2024-01-31") and cell[4] == cell[7] == "-":
        try:
            cell = datetime.date.fromisoformat(cell)
        except ValueError:
            return None
    if isinstance(cell, datetime.datetime):
        return None if cell.tzinfo else (cell - EPOCH).total_seconds() / 86_400
    if type(cell) is not datetime.date or "hour" in map(cycle_of, column.calendar):
        return None
    return (cell - EPOCH.date()).days


def _for_text(column: Column, vocabulary: Vocabulary, start: int) -> Writer:
    write_level = _for_levels(column, start)

    def write(cell: Any, row: Array) -> bool:
        if type(cell) is not str:
            return _is_gap(cell) and (column.kind == "text" or write_level(cell, row))
        places, weights = vocabulary.row(cell)
        row[start + column.first_term + places] = weights
        if column.kind == "text" or write_level(cell, row):
            return True
        unexpected = InputWarnings()
        (place,) = categorical.locate_levels(column, [cell], np.zeros(1, int), unexpected)
        if place >= 0:
            row[start + place] = 1
        return not unexpected.gaps

    return write


def _for_levels(column: Column, start: int) -> Writer:
    """A sequence knows no cell, and neither does a column whose order has unused levels."""
    labels = [] if column.order else list(column.levels)
    places = dict(zip(labels, categorical.places_of(column, labels).tolist(), strict=True))
    is_ordinal, gap = column.kind == "ordinal", start + column.first_term - 1

    def write(cell: Any, row: Array) -> bool:
        if _is_gap(cell) and column.has_missing and labels:
            row[gap] = 1
            return True
        if type(cell) not in (str, int, bool) or (place := places.get(label_of(cell))) is None:
            return False
        if place >= 0:
            row[start + place * (not is_ordinal) : start + place + 1] = 1
        return True

    return write
