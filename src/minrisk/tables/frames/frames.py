"""Frames as tables. Those of pandas and polars are read a block of columns at a time."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.runtime.warning import methods_with_filters_lock
from minrisk.tables.frames.codes import first_rows, look_up
from minrisk.tables.frames.levels import declared_levels
from minrisk.tables.frames.table import (
    Places,
    Storage,
    Table,
    Times,
    as_slice,
    with_none,
    year_end_of,
)

# Python numbers the values of a shorter column sooner than polars starts a query.
POLARS_ROWS = 2000
# Deleting a column of a narrow pandas frame takes as long as copying this many cells.
DELETION_CELLS = 100_000
NUMPY_NUMBERS = {type(np.dtype(code)) for code in "?bhilqBHILQefdg"}


class FrameTable(Table):
    """Any frame that narwhals takes."""

    def __init__(self, native: Any) -> None:
        keys = native.column_names if hasattr(type(native), "column_names") else native.columns
        self.native, self.keys = native, keys if isinstance(keys, list) else keys.tolist()
        self.shape = len(native), len(self.keys)
        self.is_numbered = all(key == j for j, key in enumerate(self.keys))
        self.names = None if self.is_numbered else list(map(str, self.keys))

    @cached_property
    def is_plain(self) -> Array:
        """Marks the columns that `numbers` takes."""
        return np.array([self._series(j).dtype.is_float() for j in range(self.shape[1])], bool)

    def take(self, rows: Array | None) -> Table:
        return type(self)(self.native[:] if rows is None else self._rows(rows))

    def other_than_numbers(self, columns: Places) -> list[int]:
        return np.flatnonzero(~self.is_plain[as_slice(columns)]).tolist()

    def storage(self, column: int) -> Storage:
        dtype = self._series(column).dtype
        if dtype.is_numeric() or dtype in (nw.Boolean, nw.Duration, nw.Time):
            return "number"
        if dtype in (nw.Date, nw.Datetime) or self._holds_periods(column):
            return "date"
        if dtype in (nw.Enum, nw.Categorical):
            series = self._series(column)
            is_ordered = series.implementation.is_pyarrow() and series.to_native().type.ordered
            return "ordered" if dtype == nw.Enum or is_ordered else "category"
        is_text = dtype == nw.String and self._series(column).count()
        return "text" if is_text else super().storage(column)

    def numbers(self, columns: Places) -> Array:
        return np.array([self._series(j).to_numpy() for j in columns]).T

    def as_numbers(self, column: int) -> Array:
        dtype = (series := self._series(column)).dtype
        whole_truth = dtype == nw.Boolean and not series.null_count()
        if dtype.is_float() or (dtype.is_integer() and dtype != nw.Int128) or whole_truth:
            return series.to_numpy()
        return super().as_numbers(column)

    def cells(self, column: int) -> list[Any]:
        return with_none(self._series(column).to_list())

    def order(self, column: int) -> list[Any]:
        dtype = (series := self._series(column)).dtype
        if isinstance(dtype, nw.Enum):
            return list(dtype.categories)
        if dtype != nw.Categorical:
            return []
        if series.implementation.is_polars():
            return declared_levels(series.to_native().dtype)
        # Those of Arrow list their levels as they were met, unless they are ordered.
        declared = series.implementation.is_pandas_like() or self.storage(column) == "ordered"
        return series.cat.get_categories().to_list() if declared else []

    def times(self, column: int) -> Times | None:
        dtype, series = self._series(column).dtype, self._series(column)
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
            local = _microseconds(series.dt.replace_time_zone(None))
            return Times(local, local - utc, zone)
        return Times(utc, np.full(len(utc), np.nan), "", dtype != nw.Date, year_end)

    def holds_seconds(self, column: int) -> bool:
        dtype = self._series(column).dtype
        if dtype.is_numeric() or dtype == nw.Boolean:
            return False
        return dtype in (nw.Duration, nw.Time) or super().holds_seconds(column)

    def is_float32(self, column: int) -> bool:
        return self._series(column).dtype == nw.Float32

    def _holds_periods(self, column: int) -> bool:
        if self._series(column).dtype != nw.Unknown:
            return False
        return str(getattr(self._series(column).to_native(), "dtype", "")).startswith("period[")

    def _series(self, column: int) -> nw.Series[Any]:
        return self._frame.get_column(self.keys[column])

    @cached_property
    def _frame(self) -> nw.DataFrame[Any]:
        frame: nw.DataFrame[Any] = nw.from_native(self.native, eager_only=True)
        return frame

    def _rows(self, rows: Array) -> Any:
        return self._frame[rows, :].to_native()


@methods_with_filters_lock
class PandasTable(FrameTable):
    """Its numbers, categoricals and strings do without narwhals, which takes longer than they."""

    def __init__(self, native: Any) -> None:
        super().__init__(native)
        self._dtypes: Array = native.dtypes.to_numpy()
        self._arrays: dict[int, Any] = {}

    @cached_property
    def is_plain(self) -> Array:
        return _are_of_types(self._dtypes.tolist(), NUMPY_NUMBERS)

    def storage(self, column: int) -> Storage:
        if (dtype := self._dtypes[column]).name == "category":
            return "ordered" if dtype.ordered else "category"
        is_text = self._holds_strings(column) and not self._array(column).isna().all()
        return "text" if is_text else super().storage(column)

    def numbers(self, columns: Places) -> Array:
        chosen = as_slice(columns)
        if self._are_all(chosen):
            block = self.native
        elif isinstance(chosen, slice) and self._is_worth_a_view(len(columns)):
            # Before pandas 3, selecting some columns copies them, and deleting the others does not.
            block = self.native.copy(deep=False)
            block.columns = every = np.arange(self.shape[1])
            for j in np.delete(every, chosen):
                del block[j]
        else:
            block = self.native.iloc[:, chosen]
        return np.asarray(block.to_numpy(np.result_type(*set(self._dtypes[chosen]))))

    def distinct(self, column: int) -> tuple[list[Any], Array]:
        if self._dtypes[column].name == "category":
            levels, codes = [*self.order(column), None], self._array(column).codes
            firsts = first_rows(codes, len(levels), len(levels) - int(codes.min(initial=0) >= 0))
            used = np.argsort(firsts)[: np.count_nonzero(firsts < len(codes))]
            renumbered = np.zeros(len(levels), np.int16 if len(levels) < 2**15 else np.int64)
            renumbered[used] = np.arange(len(used))
            return [levels[code] for code in used.tolist()], look_up(renumbered, codes)
        if not self._holds_strings(column):
            return super().distinct(column)
        codes, values = self._array(column).factorize()
        return values.tolist(), codes

    def order(self, column: int) -> list[Any]:
        if (dtype := self._dtypes[column]).name == "category":
            return list(dtype.categories.tolist())
        return super().order(column) if "dictionary" in dtype.name else []

    def is_float32(self, column: int) -> bool:
        return self._dtypes[column].kind == "f" and super().is_float32(column)

    def _is_worth_a_view(self, kept: int) -> bool:
        rows, width = self.shape
        return rows * kept > DELETION_CELLS * (width - kept) * (1 + width // 10)

    def _array(self, column: int) -> Any:
        if column not in self._arrays:
            self._arrays[column] = self.native.iloc[:, column].array
        return self._arrays[column]

    def _rows(self, rows: Array) -> Any:
        return self.native.iloc[rows]

    def _holds_strings(self, column: int) -> bool:
        dtype, types = self._dtypes[column], nw.dependencies.get_pandas().api.types
        if dtype.name == "object":
            return bool(types.infer_dtype(np.asarray(self._array(column))) == "string")
        return dtype.type is str


class PolarsTable(FrameTable):
    @cached_property
    def is_plain(self) -> Array:
        import polars as pl

        plain = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.Boolean}
        plain |= {pl.UInt32, pl.UInt16, pl.UInt8}
        return _are_of_types(self.native.dtypes, plain)

    def numbers(self, columns: Places) -> Array:
        frame = self.native
        if not self._are_all(as_slice(columns)):
            every = frame.get_columns()
            frame = type(frame)([every[j] for j in columns])
        block = np.asarray(frame.to_numpy())
        # Truth values with gaps come as objects.
        return block.astype(np.float64) if block.dtype == object else block

    def distinct(self, column: int) -> tuple[list[Any], Array]:
        import polars as pl

        series = self.native.to_series(column)
        if len(series) < POLARS_ROWS or series.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return super().distinct(column)
        return distinct_strings(series)

    def _rows(self, rows: Array) -> Any:
        return self.native[rows] if len(rows) else self.native.clear()


def distinct_strings(series: Any) -> tuple[list[str], Array]:
    """As `Table.distinct`, for a polars column of text or categories."""
    import polars as pl

    if series.dtype == pl.String:
        series = series.cast(pl.Categorical(pl.Categories.random()))
    physical = series.to_physical().cast(pl.Int64).fill_null(-1)
    firsts, codes = physical.arg_unique().to_numpy(), physical.to_numpy()
    firsts, renumbered = firsts[codes[firsts] >= 0], np.full(codes.max(initial=0) + 2, -1)
    renumbered[codes[firsts]] = np.arange(len(firsts))
    return series.gather(firsts).to_list(), renumbered[codes]


def _are_of_types(dtypes: list[Any], types: set[Any]) -> Array:
    return np.fromiter(map(types.__contains__, map(type, dtypes)), bool, len(dtypes))


def _microseconds(moments: nw.Series[Any]) -> Array:
    return np.asarray(moments.dt.timestamp("us").cast(nw.Float64).to_numpy(), np.float64)
