"""One view of frames, arrays and sparse matrices: columns with names and types."""

from __future__ import annotations

import datetime
import decimal
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from minrisk.arrays import Array, Matrix
from minrisk.encoding.declared import declared_levels
from minrisk.encoding.entries import entry_columns, to_matrix
from minrisk.encoding.times import (
    Times,
    from_timestamps,
    in_seconds,
    is_in_seconds,
    is_period,
    year_end_of,
)
from minrisk.errors import listing
from minrisk.warning import in_turn, in_turn_for_pandas

Storage: TypeAlias = Literal["number", "date", "ordered", "category", "text"]


class Table(ABC):
    """`names` is None if the columns have none, or are just numbered in order."""

    names: list[str] | None
    shape: tuple[int, int]
    # The frame or matrix itself.
    native: Any
    # Whether it is a frame whose columns are labelled 0, 1, 2 and so on, in that order.
    is_numbered = False

    def label(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]

    @abstractmethod
    def take(self, rows: Array | None) -> Table:
        """A copy of some rows. None shares them all, but not columns that are added later."""

    @abstractmethod
    def storage(self, column: int) -> Storage:
        """What the column's type says about it."""

    def holds_numbers(self, columns: Sequence[int]) -> bool:
        return all(self.storage(column) == "number" for column in columns)

    @abstractmethod
    def numbers(self, columns: Sequence[int]) -> Matrix:
        """Columns stored as numbers, as floats with NaN for missing cells. May be a view."""

    @abstractmethod
    def cells(self, column: int) -> list[Any]:
        """A column as Python objects, with None for missing cells."""

    def order(self, column: int) -> list[Any]:
        """The levels that a column declares, in their order."""
        return []

    def times(self, column: int) -> Times | None:
        """A column of dates, if its type gives them without a look at each cell."""
        return None

    def holds_seconds(self, column: int) -> bool:
        """Whether a column that is read as numbers has durations or times of day."""
        return any(map(is_in_seconds, set(self.cells(column))))

    @abstractmethod
    def is_float32(self, column: int) -> bool: ...


class _MatrixTable(Table):
    def __init__(self, matrix: Matrix) -> None:
        self.native = self.matrix = matrix
        self.names, self.shape = None, matrix.shape

    def take(self, rows: Array | None) -> Table:
        return self if rows is None else _MatrixTable(self.matrix[rows])

    def storage(self, column: int) -> Storage:
        kind = self.matrix.dtype.kind
        if kind in "biuf":
            return "number"
        cells = self.cells(column)
        # An array of strings has no types to go by: NumPy has turned any numbers into text.
        return "number" if kind in "SU" and _all_parse(cells) else _storage_of(cells)

    def holds_numbers(self, columns: Sequence[int]) -> bool:
        return self.matrix.dtype.kind in "biuf" or super().holds_numbers(columns)

    def holds_seconds(self, column: int) -> bool:
        return self.matrix.dtype.kind not in "biuf" and super().holds_seconds(column)

    def is_float32(self, column: int) -> bool:
        return bool(self.matrix.dtype == np.float32)

    def numbers(self, columns: Sequence[int]) -> Matrix:
        whole = columns == range(self.shape[1]) or list(columns) == list(range(self.shape[1]))
        block = self.matrix if whole else self.matrix[:, columns]
        if block.dtype.kind in "Om":
            cells = [list(map(in_seconds, self.cells(column))) for column in columns]
            block = np.array(cells, dtype=np.float64).T
        return block if block.dtype == np.float32 else block.astype(np.float64, copy=False)

    def cells(self, column: int) -> list[Any]:
        values = self.matrix[:, column]
        if sparse.issparse(values):
            values = values.toarray().ravel()
        if kind := {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(values.dtype.kind):
            values = values.astype(kind)
        elif values.dtype.kind == "S":
            values = np.char.decode(values)
        return with_none(values.tolist())


@in_turn_for_pandas
class _FrameTable(Table):
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self.frame, self.shape, self.native = frame, frame.shape, frame.to_native()
        self.keys, self.dtypes = frame.columns, frame.schema.dtypes()
        self.is_numbered = list(self.keys) == list(range(len(self.keys)))  # type: ignore[comparison-overlap]
        self.names = None if self.is_numbered else list(map(str, self.keys))

    def take(self, rows: Array | None) -> Table:
        return _FrameTable(nw.from_native(self.native[:]) if rows is None else self.frame[rows, :])

    def storage(self, column: int) -> Storage:
        dtype = self.dtypes[column]
        if dtype.is_numeric() or dtype in (nw.Boolean, nw.Duration, nw.Time):
            return "number"
        if dtype in (nw.Date, nw.Datetime) or self._holds_periods(column):
            return "date"
        if dtype in (nw.Enum, nw.Categorical):
            is_arrow = self.frame.implementation.is_pyarrow()
            is_ordered = is_arrow and self._series(column).to_native().type.ordered
            return "ordered" if dtype == nw.Enum or is_ordered else "category"
        if dtype == nw.String and self.frame.implementation.is_polars():
            if not self._series(column).count():
                return "number"
            return "date" if self.times(column) else "text"
        return _storage_of(self.cells(column))

    def numbers(self, columns: Sequence[int]) -> Matrix:
        single = all(self.dtypes[column] == nw.Float32 for column in columns)
        block = np.empty((self.shape[0], len(columns)), np.float32 if single else np.float64, "F")
        for position, column in enumerate(columns):
            dtype = self.dtypes[column]
            whole_truth = dtype == nw.Boolean and not self._series(column).null_count()
            if dtype.is_float() or (dtype.is_integer() and dtype != nw.Int128) or whole_truth:
                block[:, position] = self._series(column).to_numpy()
            else:
                block[:, position] = list(map(in_seconds, self.cells(column)))
        return block

    def cells(self, column: int) -> list[Any]:
        return with_none(self._series(column).to_list())

    def order(self, column: int) -> list[Any]:
        dtype = self.dtypes[column]
        if isinstance(dtype, nw.Enum):
            return list(dtype.categories)
        if dtype != nw.Categorical:
            return []
        if self.frame.implementation.is_polars():
            return declared_levels(self._series(column).to_native().dtype)
        # Those of Arrow list their levels as they were met, unless they are ordered.
        declared = self.frame.implementation.is_pandas_like() or self.storage(column) == "ordered"
        return self._series(column).cat.get_categories().to_list() if declared else []

    def times(self, column: int) -> Times | None:
        dtype, series = self.dtypes[column], self._series(column)
        if dtype == nw.String and self.frame.implementation.is_polars():
            return from_timestamps(series.to_native())
        year_end = None
        if self._holds_periods(column):
            year_end = year_end_of(series.to_native().dtype.freq)
            series = nw.from_native(series.to_native().dt.start_time, series_only=True)
        elif dtype not in (nw.Date, nw.Datetime):
            return None
        utc = _microseconds(series)
        if zone := getattr(dtype, "time_zone", None):
            if hasattr(getattr(series.to_native(), "dtype", None), "pyarrow_dtype"):
                # Without its zone, pandas 2 gives an Arrow column in UTC.
                series = nw.from_native(series.to_arrow().to_pandas(), series_only=True)
            clock = _microseconds(series.dt.replace_time_zone(None))
            return Times(clock, clock - utc, zone)
        return Times(utc, np.full(len(utc), np.nan), "", dtype != nw.Date, year_end)

    def holds_seconds(self, column: int) -> bool:
        dtype = self.dtypes[column]
        if dtype.is_numeric() or dtype == nw.Boolean:
            return False
        return dtype in (nw.Duration, nw.Time) or super().holds_seconds(column)

    def is_float32(self, column: int) -> bool:
        return self.dtypes[column] == nw.Float32

    def _holds_periods(self, column: int) -> bool:
        if self.dtypes[column] != nw.Unknown:
            return False
        return str(getattr(self._series(column).to_native(), "dtype", "")).startswith("period[")

    def _series(self, column: int) -> nw.Series[Any]:
        return self.frame.get_column(self.keys[column])


def as_table(X: Any, width: int | None = None) -> Table:
    """Wrap a frame, array, list of rows or sparse matrix.

    Lists of sparse entries do not say how many columns there are, so they take a model's `width`.
    """
    if isinstance(X, Table):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return _MatrixTable(X)
    return _checked_table(X, width)


@in_turn
def _checked_table(X: Any, width: int | None) -> Table:
    if listed := entry_columns(X):
        if X.width > 1:
            raise ValueError(f"{listed[0]!r} holds sparse rows, so it must be X's only column.")
        return _MatrixTable(to_matrix(X.to_series(), width))
    if nw.dependencies.is_into_dataframe(X):
        names = list(getattr(X, "column_names", None) or X.columns)
        if len(set(names)) < len(names):
            repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
            raise ValueError(f"More than one column is named {listing(repeated)}. Rename them.")
        table = _FrameTable(nw.from_native(X, eager_only=True))
        if 0 in table.shape:
            raise ValueError(f"X has {table.shape[0]} rows and {table.shape[1]} columns.")
        return table
    if hasattr(X, "collect") or hasattr(X, "__dask_graph__"):
        raise TypeError(
            "X is lazy, and this needs its rows in memory. Only fit, the predictions, evaluate "
            "and score_model stream a polars LazyFrame or a Dask collection."
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "SU":
        X = np.array(X, dtype=object)
    from sklearn.utils.validation import check_array  # slow to import

    matrix = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    return _MatrixTable(sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix)


def is_sparse(table: Table) -> bool:
    return isinstance(table, _MatrixTable) and sparse.issparse(table.matrix)


def with_none(cells: list[Any]) -> list[Any]:
    """Replace NaN, NaT and pandas's NA by None."""
    pandas_na = getattr(sys.modules.get("pandas"), "NA", None)
    return [
        None if cell is pandas_na or (cell != cell) is True or _is_nan(cell) else cell
        for cell in cells
    ]


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, np.generic) and bool(cell != cell)


def _microseconds(moments: nw.Series[Any]) -> Array:
    return np.asarray(moments.dt.timestamp("us").cast(nw.Float64).to_numpy(), np.float64)


def _storage_of(cells: list[Any]) -> Storage:
    kinds = set(map(type, cells)) - {type(None)}
    numbers = Real | decimal.Decimal | np.bool_ | datetime.timedelta | datetime.time
    if all(issubclass(kind, numbers) for kind in kinds):
        return "number"
    dates = (issubclass(kind, datetime.date | np.datetime64) or is_period(kind) for kind in kinds)
    return "date" if all(dates) else "text"


def _all_parse(cells: list[Any]) -> bool:
    try:
        np.array(cells, dtype=np.float64)
    except ValueError:
        return False
    return True
