"""Checks what a user gives as X and as its weights, and wraps X as a table."""

from math import isnan
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import listing
from minrisk.runtime.warning import with_filters_lock
from minrisk.tables.frames.frames import FrameTable, PandasTable, PolarsTable
from minrisk.tables.frames.images import image_table
from minrisk.tables.frames.records import RecordTable, are_records
from minrisk.tables.frames.table import MatrixTable, Table

# Sparse rows in a polars frame are one column of this type, which lists each row's entries.
ENTRIES = nw.List(nw.Struct({"index": nw.Int32, "value": nw.Float64}))


def as_table(X: Any, width: int | None = None) -> Table:
    """Wrap a frame, array, list of rows or of strings, row as a dict, sparse matrix, or images.

    Lists of sparse entries do not say how many columns there are, so they take a model's `width`.
    """
    if isinstance(X, Table):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return MatrixTable(X)
    return RecordTable.of(X) if are_records(X) else _checked_table(X, width)


@with_filters_lock
def _checked_table(X: Any, width: int | None) -> Table:
    X = _as_column(X) if _are_strings(X) else X
    if nw.dependencies.is_into_dataframe(X):
        return _checked_frame(X, width)
    if hasattr(X, "collect") or hasattr(X, "__dask_graph__"):
        raise TypeError(
            "X is lazy, and this needs its rows in memory. Only fit, the predictions, evaluate "
            "and score_model stream a polars LazyFrame or a Dask collection."
        )
    if not sparse.issparse(X) and (images := image_table(X)):
        return images
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "SU":
        X = np.array(X, dtype=object)
    from sklearn.utils.validation import check_array  # slow to import

    matrix = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    return MatrixTable(sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix)


def _are_strings(X: Any) -> bool:
    """Whether X is just one column of them. NaN is a gap among them, but alone it is a number."""
    if nw.dependencies.is_into_series(X):
        series = nw.from_native(X, series_only=True)
        if series.dtype == nw.String:
            return True
        X = series.drop_nulls()
    elif not (isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1):
        return False
    is_text, pandas_gap = False, getattr(nw.dependencies.get_pandas(), "NA", None)
    for cell in X:
        if isinstance(cell, str) or cell is None or cell is pandas_gap:
            is_text = True
        elif not (isinstance(cell, float) and isnan(cell)):
            return False
    return is_text


def _as_column(strings: Any) -> Any:
    """A series keeps its name."""
    if nw.dependencies.is_into_series(strings):
        series = nw.from_native(strings, series_only=True)
        if series.name:
            return series.to_frame().to_native()
        strings = series.to_list()
    return np.array(strings, dtype=object)[:, None]


def _checked_frame(X: Any, width: int | None) -> Table:
    kind = PolarsTable if nw.dependencies.is_polars_dataframe(X) else FrameTable
    table = (PandasTable if nw.dependencies.is_pandas_dataframe(X) else kind)(X)
    if len(set(keys := table.keys)) < len(keys):
        repeated = dict.fromkeys(key for key in keys if keys.count(key) > 1)
        raise ValueError(f"More than one column is named {listing(repeated)}. Rename them.")
    if not table.is_plain.all() and (listed := entry_columns(X)):
        if X.width > 1:
            raise ValueError(f"{listed[0]!r} holds sparse rows, so it must be X's only column.")
        return MatrixTable(to_matrix(X.to_series(), width))
    if 0 in table.shape:
        raise ValueError(f"X has {table.shape[0]} rows and {table.shape[1]} columns.")
    return table


def entry_columns(X: Any) -> list[str]:
    if not nw.dependencies.is_polars_dataframe(X):
        return []
    nested = [j for j, dtype in enumerate(X.dtypes) if dtype.is_nested()]
    schema: Any = nw.from_native(X[:, nested]).schema if nested else {}
    return [name for name, dtype in schema.items() if dtype == ENTRIES]


def to_matrix(rows: Any, width: int | None) -> Matrix:
    """`rows` is the column. Entries past `width` were never trained on, and so weigh nothing."""
    lengths = rows.list.len().fill_null(0).to_numpy()
    entries = rows.filter(lengths > 0).list.explode().struct
    indices, values = (entries.field(name).to_numpy(writable=True) for name in ("index", "value"))
    needed = int(indices.max(initial=0)) + 1
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    matrix = sparse.csr_array((values, indices, starts), (len(rows), needed))
    matrix.resize((len(rows), width or needed))
    return matrix


def check_weights(sample_weight: ArrayLike | None, rows: int) -> Array:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.shape not in ((), (rows,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative in every row.")
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    return np.full(rows, weights)
