"""Lays out the encoded matrix."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from minrisk.arrays import Array, Matrix
from minrisk.encoding import categorical, numeric
from minrisk.encoding.columns import NUMERIC, Column, Kind
from minrisk.encoding.matching import locate_columns
from minrisk.encoding.table import Table, as_table, is_sparse
from minrisk.encoding.values import factorize, finite_numbers, read_days, read_numbers

# A matrix is worth keeping sparse if it has this many entries, and this many for each input cell.
LARGE_ENTRIES, ENTRIES_PER_CELL = 2**22, 12


def encode(
    encoder: Any,
    table: Table,
    *,
    scaled: bool = True,
    dtype: DTypeLike = np.float64,
    compact: bool = False,
) -> tuple[Matrix, list[str]]:
    """The matrix, and notices of values that training did not prepare for.

    If `compact`, a large matrix that is mostly one-hot zeros comes back sparse.
    """
    columns: list[Column] = encoder.columns_
    dropped = {j for j, column in enumerate(columns) if column.kind == "dropped"}
    places = locate_columns(encoder, table, dropped)
    if is_sparse(table):
        if all(column == Column(column.name, "real") for column in columns):
            return finite_numbers(table, places), []
        table = as_table(table.numbers(places).toarray())

    count, widths = table.shape[0], np.array([len(column.outputs) for column in columns])
    compact &= widths.sum() >= max(LARGE_ENTRIES / count, ENTRIES_PER_CELL * len(columns))
    apart = np.array([compact and column.kind == "nominal" for column in columns])
    starts = np.cumsum([0, *np.where(apart, 0, widths)])
    out = np.zeros((count, starts[-1]), dtype=dtype)
    notices: list[str] = []
    if scalars := [j for j, column in enumerate(columns) if column.kind in NUMERIC]:
        values = read_numeric(table, [(places[j], columns[j].kind) for j in scalars])
        chosen = [columns[j] for j in scalars]
        notices += numeric.encode_numeric(chosen, values, out, starts[scalars], scaled=scaled)

    blocks = {}
    for j, column in enumerate(columns):
        if column.kind in ("nominal", "ordinal"):
            positions, surprises = categorical.locate_levels(column, *factorize(table, places[j]))
            notices += surprises
            if apart[j]:
                blocks[j] = categorical.one_hot(column, positions, dtype)
            else:
                categorical.write_levels(column, positions, out[:, starts[j] : starts[j + 1]])
    if not blocks:
        return out, notices
    parts = [
        blocks[j] if apart[j] else sparse.csr_array(out[:, starts[j] : starts[j + 1]])
        for j in range(len(columns))
    ]
    return sparse.hstack(parts, format="csr"), notices


def read_numeric(table: Table, kinds: list[tuple[int, Kind | None]]) -> Array:
    if all(kind != "date" for _, kind in kinds):
        return np.asarray(read_numbers(table, [j for j, _ in kinds]))
    return np.column_stack(
        [read_days(table, j) if kind == "date" else read_numbers(table, [j]) for j, kind in kinds]
    )
