"""One view of frames, arrays and sparse matrices: columns with names and types."""

from __future__ import annotations

import datetime
import decimal
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix, Shape
from minrisk.runtime.errors import option
from minrisk.tables.parsing.dates import parse_seconds
from minrisk.tables.parsing.shapes import Shapes
from minrisk.tables.text.tokens import Texts

Storage: TypeAlias = Literal["number", "date", "ordered", "category", "text"]
# The positions of some columns.
Places: TypeAlias = Sequence[int] | Array
TIME_TYPES = datetime.time | datetime.timedelta | np.timedelta64


@dataclass(frozen=True)
class Times:
    """A column of dates: its `local` times, in microseconds since 1970.

    They are ahead of UTC by their `offsets` in microseconds, which are NaN in rows with no zone.
    """

    local: Array
    offsets: Array
    # The name of the zone that the column declares, if any.
    zone: str = ""
    has_time_of_day: bool = True
    # If the rows are quarters, the month with which their year is taken to end.
    year_end: int | None = None
    # Which rows are text such as 2015Q1, which does not say when its year ends.
    named_quarters: Array | None = None

    @property
    def utc(self) -> Array:
        return np.asarray(self.local - np.nan_to_num(self.offsets))


class Table(ABC):
    """`names` is None if the columns have none, or are just numbered in order."""

    names: list[str] | None
    shape: tuple[int, int]
    # The frame or matrix itself.
    native: Any
    # Whether it is a frame whose columns are labelled 0, 1, 2 and so on, in that order.
    is_numbered = False
    # (height, width) or (height, width, channels), if each row is an image.
    image_shape: Shape | None = None

    def label(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]

    @cached_property
    def factorized(self) -> dict[int, tuple[list[str], Array]]:
        """What `factorize` has found so far, since a fit needs it to learn and again to encode."""
        return {}

    @cached_property
    def tokenized(self) -> dict[int, Texts]:
        """The texts that were split into words for learning, until they are encoded."""
        return {}

    @abstractmethod
    def take(self, rows: Array | None) -> Table:
        """A copy of some rows. None shares them all, but not columns that are added later."""

    def storage(self, column: int) -> Storage:
        """What the column's type says about it."""
        kinds = set(map(type, self.cells(column))) - {type(None)}
        if all(issubclass(kind, Real | decimal.Decimal | np.bool_ | TIME_TYPES) for kind in kinds):
            return "number"
        dates = (issubclass(one, datetime.date | np.datetime64) or is_period(one) for one in kinds)
        return "date" if all(dates) else "text"

    @abstractmethod
    def other_than_numbers(self, columns: Places) -> list[int]:
        """The positions, among these columns, of those that `numbers` does not take."""

    @abstractmethod
    def numbers(self, columns: Places) -> Matrix:
        """Columns of plain numbers, in any type, with NaN for missing cells. May be a view."""

    def as_numbers(self, column: int) -> Array:
        """Any column whose storage is "number"."""
        return np.array(list(map(_in_seconds, self.cells(column))), dtype=np.float64)

    @abstractmethod
    def cells(self, column: int) -> list[Any]:
        """A column as Python objects, with None for missing cells."""

    def distinct(self, column: int) -> tuple[list[Any], Array]:
        """The values as they first occur, and each row's position among them.

        A missing cell has the value None, or the position -1.
        """
        return distinct_cells(self.cells(column), self.label(column))

    def order(self, column: int) -> list[Any]:
        """The levels that a column declares, in their order."""
        return []

    def times(self, column: int) -> Times | None:
        """A column of dates, if its type gives them without a look at each cell."""
        return None

    def holds_seconds(self, column: int) -> bool:
        """Whether a column that is read as numbers has durations or times of day."""
        cells = set(self.cells(column))
        if texts := [cell for cell in cells if isinstance(cell, str) and ":" in cell]:
            return not np.isnan(parse_seconds(Shapes(texts))).all()
        return any(isinstance(cell, TIME_TYPES) for cell in cells)

    @abstractmethod
    def is_float32(self, column: int) -> bool: ...

    def _are_all(self, chosen: slice | Array) -> bool:
        return isinstance(chosen, slice) and chosen == slice(0, self.shape[1])


class MatrixTable(Table):
    def __init__(self, matrix: Matrix) -> None:
        self.native = self.matrix = matrix
        self.names, self.shape = None, matrix.shape

    def take(self, rows: Array | None) -> Table:
        return self if rows is None else MatrixTable(self.matrix[rows])

    def storage(self, column: int) -> Storage:
        kind = self.matrix.dtype.kind
        # An array of strings has no types to go by: NumPy has turned any numbers into text.
        if kind in "biuf" or (kind in "SU" and _all_parse(self.cells(column))):
            return "number"
        return super().storage(column)

    def other_than_numbers(self, columns: Places) -> list[int]:
        return [] if self.matrix.dtype.kind in "biuf" else list(range(len(columns)))

    def holds_seconds(self, column: int) -> bool:
        return self.matrix.dtype.kind not in "biuf" and super().holds_seconds(column)

    def is_float32(self, column: int) -> bool:
        return bool(self.matrix.dtype == np.float32)

    def numbers(self, columns: Places) -> Matrix:
        chosen = as_slice(columns)
        return self.matrix if self._are_all(chosen) else self.matrix[:, chosen]

    def cells(self, column: int) -> list[Any]:
        values = self.matrix[:, column]
        if sparse.issparse(values):
            values = values.toarray().ravel()
        if kind := {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(values.dtype.kind):
            values = values.astype(kind)
        elif values.dtype.kind == "S":
            values = np.char.decode(values)
        return with_none(values.tolist())


def as_slice(columns: Places) -> slice | Array:
    """A slice if the columns are consecutive, since that selects them without a copy."""
    if isinstance(columns, range) and columns.step == 1:
        return slice(columns.start, columns.stop)
    places = np.asarray(columns, dtype=np.intp)
    first = places.item(0) if len(places) else 0
    if places.tobytes() == np.arange(first, first + len(places)).tobytes():
        return slice(first, first + len(places))
    return places


def distinct_cells(cells: list[Any], name: str) -> tuple[list[Any], Array]:
    try:
        place_of = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} has cells of an {error}. Each argument must be a string, a number "
            f"or a date. Leave the column out with {option('drop', [name])}."
        ) from None
    return list(place_of), np.fromiter(map(place_of.__getitem__, cells), np.int64, len(cells))


def is_sparse(table: Table) -> bool:
    return isinstance(table, MatrixTable) and sparse.issparse(table.matrix)


def with_none(cells: list[Any]) -> list[Any]:
    """Replace NaN, NaT and pandas's NA by None."""
    pandas_na = getattr(sys.modules.get("pandas"), "NA", None)
    return [
        None if cell is pandas_na or (cell != cell) is True or _is_nan(cell) else cell
        for cell in cells
    ]


def is_period(kind: type) -> bool:
    return kind.__name__ == "Period" and kind.__module__.startswith("pandas")


def year_end_of(frequency: Any) -> int | None:
    """For that of a pandas period, if it is quarterly. pandas misnames the last month."""
    return getattr(frequency, "startingMonth", None)


def _in_seconds(cell: Any) -> Any:
    """A duration or a time of day as a number. Any other cell stays as it is."""
    if isinstance(cell, datetime.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if isinstance(cell, np.timedelta64):
        return cell / np.timedelta64(1, "s")
    return cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, np.generic) and bool(cell != cell)


def _all_parse(cells: list[Any]) -> bool:
    try:
        np.array(cells, dtype=np.float64)
    except ValueError:
        return False
    return True
