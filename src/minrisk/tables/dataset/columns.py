"""Reads what comes beside X, with a value for each row: targets, groups, offsets and so on."""

import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, number_integers
from minrisk.runtime.errors import counted, listing, rows_named
from minrisk.runtime.warning import warn, with_filters_lock
from minrisk.tables.encoding import Table, as_table
from minrisk.tables.frames.matching import by_name, find_columns
from minrisk.tables.frames.records import are_records
from minrisk.tables.frames.table import with_none
from minrisk.tables.frames.values import read_numeric
from minrisk.tables.frames.wrapping import check_weights

# Fractional labels are taken for a measurement once there are more kinds than this.
MAX_FRACTIONAL_CLASSES = 10
MILLISECONDS_PER_DAY = 86_400_000


def is_frame(values: Any) -> bool:
    # narwhals is slow to say no.
    return type(values) is not np.ndarray and bool(nw.dependencies.is_into_dataframe(values))


def has_names(values: Any) -> bool:
    """Whether it is a frame or a series, which is kept as it is."""
    is_series = type(values) is not np.ndarray and nw.dependencies.is_into_series(values)
    return bool(is_series) or is_frame(values)


def names_of(y: Any) -> list[str] | None:
    names: Any = nw.from_native(y).columns if is_frame(y) else [getattr(y, "name", None)]
    return list(names) if all(isinstance(name, str) and name.strip() for name in names) else None


def as_given(values: Any) -> Array:
    """NumPy would drop a mask, and turn the numbers in a mixed list into text."""
    if isinstance(values, np.ma.MaskedArray):
        return values
    mixed = isinstance(values, list | tuple) and len({isinstance(at, str) for at in values}) > 1
    try:
        return np.asarray(values, object if mixed else None)
    except ValueError:  # The rows differ in length.
        return np.asarray(values, object)


def checked_targets(y: Any, rows: int) -> Any:
    """A frame, a series or an array, with a value or a row of them for each row."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise TypeError("The target y must be dense, not sparse.")
    if type(y).__name__ == "Categorical" and y.ordered:
        y = sys.modules["pandas"].Series(y)  # An array would lose a Categorical's order.
    y = y if has_names(y) and hasattr(y, "shape") else as_given(y)
    if len(y.shape) not in (1, 2) or y.shape[0] != rows or 0 in y.shape:
        raise ValueError(f"X has {counted(rows, 'row')}, but y has shape {y.shape}.")
    return y


def in_trained_order(y: Any, trained: list[str] | None, *, quiet: bool = False) -> Any:
    """A frame of a fitted model's targets is matched to them by name."""
    if not is_frame(y) or len(labels := list(nw.from_native(y).columns)) < 2:
        return y
    names = names_of(y)
    places = list(map(by_name(names, distinct=trained), trained)) if names and trained else []
    if sorted(places) == list(range(len(labels))):
        return select_columns(y, places)
    is_shuffled = set(labels) == set(range(len(labels))) and labels != sorted(labels)
    if not quiet and (is_shuffled or any(0 <= at != k for k, at in enumerate(places))):
        raise ValueError(
            f"The columns of y, {listing(labels)}, seem to be in another order than the model's "
            "targets, and cannot all be matched by name. Rename them, or give y.to_numpy() if "
            "their order is right."
        )
    return y


def read_numbers(y: Any) -> Array:
    values = as_flat_array("y", y)
    if values.dtype.kind not in "biuf":
        cells = with_none(values.ravel().tolist())
        try:
            if values.dtype.kind in "Mm":
                raise TypeError(f"they are of type {values.dtype}")
            values = np.array(cells, dtype=np.float64).reshape(values.shape)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A regressor needs numbers as targets, but {error}. For labels, use a classifier."
            ) from None
    _refuse_missing(~np.isfinite(values))
    return values.astype(np.float64, copy=False)


def read_labels(y: Any) -> tuple[Array, Array]:
    """The distinct labels in order, and each row's position among them."""
    labels = as_flat_array("y", y)
    if labels.ndim == 2:
        from sklearn.exceptions import DataConversionWarning

        if labels.shape[1] > 1:
            raise ValueError(f"This classifier takes one column of labels, not {labels.shape[1]}.")
        warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning)
        labels = labels[:, 0]
    classes, codes = distinct_labels(labels)
    many = len(classes) > max(2, min(MAX_FRACTIONAL_CLASSES, len(labels) // 2))
    if many and any(isinstance(label, float) and label % 1 for label in classes.tolist()):
        raise ValueError(
            f"Unknown label type: the target looks continuous, with {len(classes):,} distinct "
            "fractional values. Use a regressor, or give the labels as text."
        )
    return classes, codes


def distinct_labels(labels: Array) -> tuple[Array, Array]:
    if labels.dtype == object:
        return _factorize_objects(with_none(labels.tolist()))
    if labels.dtype.kind in "fMm":
        _refuse_missing(~np.isfinite(labels))
    return np.unique(labels, return_inverse=True)


def read_groups(groups: Any, rows: int, role: str = "groups") -> tuple[Array, Array]:
    """The distinct groups, and each row's position among them."""
    values = one_per_row(role, groups, rows)
    if values.dtype.kind in "iu":
        distinct, codes = number_integers(values)
        return distinct.astype(object), codes
    cells = values.tolist()
    if set(map(type, cells)) not in ({str}, {int}):
        cells = with_none(cells)
    if missing := cells.count(None):
        raise ValueError(f"{role} is missing in {counted(missing, 'row')}.")
    return _factorize_objects(cells)


def read_weights(weights: Any, rows: int) -> Array:
    return check_weights(_as_numbers("sample_weight", weights), rows)


def read_exposure(exposure: Any, rows: int) -> Array:
    values = read_per_row("exposure", exposure, rows)
    refuse("exposure is negative, missing or infinite", ~(np.isfinite(values) & (values >= 0)))
    return values


def read_offset(offset: Any, rows: int) -> Array:
    """With one column, or one for each output."""
    values = _as_numbers("offset", offset)
    if values.ndim != 2 or len(values) != rows:
        values = read_per_row("offset", values, rows)[:, None]
    refuse("offset is missing or infinite", ~np.isfinite(values).all(axis=1))
    return values


def read_per_row(role: str, given: Any, rows: int) -> Array:
    """A number for each row. A single one stands for all."""
    values = _as_numbers(role, given)
    return np.full(rows, one_per_row(role, values, rows) if values.ndim else values)


def read_column(table: Table, name: str) -> tuple[int, Array]:
    """Its position and its cells."""
    (j,) = find_columns(name, [table.label(j) for j in range(table.shape[1])])
    return j, np.fromiter(table.cells(j), object, table.shape[0])


def has_column(X: Any, name: str) -> bool:
    """X may be lazy."""
    if hasattr(type(X), "collect_schema"):
        names = X.collect_schema().names()
    elif are_records(X):
        names = as_table(X).names or ()
    else:
        names = nw.from_native(X).columns if is_frame(X) else getattr(X, "columns", ())
    return by_name(list(map(str, names)))(name) >= 0


@with_filters_lock
def select_columns(X: Any, places: list[int]) -> Any:
    return nw.from_native(X)[:, places].to_native() if is_frame(X) else X[:, places]


def take_rows(values: Any, rows: Array) -> Any:
    if values is None or not has_names(values):
        return None if values is None else values[rows]
    wrapped = nw.from_native(values, eager_only=True, allow_series=True)
    return with_filters_lock(wrapped.__getitem__)(rows).to_native()


@with_filters_lock
def concatenate(blocks: list[Any]) -> Any:
    if (first := blocks[0]) is None:
        return None
    if sparse.issparse(first):
        return sparse.vstack(blocks, "csr")
    if nw.dependencies.is_polars_dataframe(first):
        return sys.modules["polars"].concat(blocks, how="vertical_relaxed")
    if is_frame(first):
        return nw.concat(nw.from_native(block, eager_only=True) for block in blocks).to_native()
    return np.concatenate(list(map(np.asarray, blocks)))


@with_filters_lock
def with_empty_columns(frame: Any, names: list[str]) -> Any:
    nulls = {name: nw.lit(None, nw.Float64) for name in names}
    return nw.from_native(frame, eager_only=True).with_columns(**nulls).to_native()


def declared_order(y: Any) -> list[Any] | None:
    """The levels of a target whose type orders them."""
    if not has_names(y):
        return None
    frame = y if is_frame(y) else nw.from_native(y, series_only=True).to_frame().to_native()
    table = as_table(frame)
    return table.order(0) if table.storage(0) == "ordered" else None


def _as_numbers(role: str, given: Any) -> Array:
    # An offset may have several values in a cell, one for each output.
    values = given if role == "offset" else as_flat_array(role, given)
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{role} must hold numbers: {error}.") from None


def refuse(problem: str, mask: Any) -> None:
    if len(rows := np.flatnonzero(mask)):
        raise ValueError(f"{problem} in {counted(len(rows), 'row')}: {rows_named(rows + 1)}.")


def read_time(time: Any, rows: int, date_order: str | None = None) -> Array:
    """As numbers, or as NumPy's dates."""
    table = as_table(one_per_row("time", time, rows)[:, None])
    is_number = table.storage(0) == "number" or table.holds_seconds(0)
    try:
        numbers = read_numeric(table, [(0, "real" if is_number else "date")], date_order or "")[
            :, 0
        ]
    except ValueError as error:
        raise ValueError(str(error).replace("Column 'x0'", "The time")) from None
    if missing := int((~np.isfinite(numbers)).sum()):
        raise ValueError(f"The time is missing in {counted(missing, 'row')}.")
    return numbers if is_number else days_as_dates(numbers)


def days_as_dates(days: Array) -> Array:
    return np.round(days * MILLISECONDS_PER_DAY).astype("datetime64[ms]")


def one_per_row(role: str, given: Any, rows: int) -> Array:
    if (values := as_flat_array(role, given)).shape != (rows,):
        raise ValueError(
            f"{role} has shape {values.shape}. It must name a column, or have a value for each of "
            f"the {counted(rows, 'row')} of X."
        )
    return values


@with_filters_lock
def as_flat_array(role: str, given: Any) -> Array:
    """Refuses cells that hold several values, except tuples, which can name a class or a group."""
    if role == "y" and isinstance(given, np.ma.MaskedArray):
        _refuse_missing(np.ma.getmaskarray(given))
    values = np.asarray(as_given(given))
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    # NumPy spreads a polars series of structs or arrays over several columns.
    is_nested = values.ndim > len(getattr(given, "shape", values.shape))
    if values.dtype == object:
        try:
            hash(tuple(values.flat))
        except TypeError:
            is_nested = True
    if is_nested:
        raise ValueError(
            f"{role} has cells that hold several values, such as lists. Give one value in each "
            "cell. Several targets or labels take a column each."
        )
    return values


def _factorize_objects(cells: list[Any]) -> tuple[Array, Array]:
    if None in (found := dict.fromkeys(cells)):
        _refuse_missing(np.array([cell is None for cell in cells]))
    distinct = list(found)
    try:
        distinct.sort()
    except TypeError:
        distinct.sort(key=lambda label: (type(label).__name__, str(label)))
    position = {label: code for code, label in enumerate(distinct)}
    codes = np.fromiter(map(position.__getitem__, cells), np.int64, len(cells))
    return np.fromiter(distinct, object, len(distinct)), codes


def _refuse_missing(missing: Array) -> None:
    if missing.any():
        rows = missing.reshape(len(missing), -1).any(axis=1)
        raise ValueError(
            f"The target y is missing, NaN or infinity in {counted(int(rows.sum()), 'row')}, "
            f"from row {rows.argmax() + 1}. Leave such rows out."
        )
