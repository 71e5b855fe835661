"""Finds the categories in a sparse matrix: runs of columns of 0 and 1, with one 1 in a row at most.

Importing this imports Numba.
"""

import numpy as np

from minrisk.linalg.coded import CodedMatrix
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.native import compiled

# A shorter run is kept as numbers.
MIN_RUN = 4
# The numbers and codes may take this many times the entries that the matrix stores.
MAX_GROWTH = 8


def find_codes(X: Matrix) -> CodedMatrix | None:
    """The same CSR matrix with its categories as codes, unless that would take far more memory."""
    X = X if X.has_sorted_indices else X.sorted_indices()
    runs = _number_runs(X.data, X.indices, X.indptr, X.shape[1])
    is_long = np.bincount(runs) >= MIN_RUN
    (count, width), places = X.shape, np.flatnonzero(~is_long[runs])
    if not is_long.any() or count * (len(places) + is_long.sum()) > MAX_GROWTH * X.nnz:
        return None
    codes = np.full((count, is_long.sum()), width, np.uint32)
    is_code = is_long[runs][X.indices]
    rows, columns = np.repeat(np.arange(count), np.diff(X.indptr))[is_code], X.indices[is_code]
    codes[rows, (np.cumsum(is_long) - 1)[runs[columns]]] = columns
    return CodedMatrix(np.ascontiguousarray(X[:, places].toarray(), float), places, codes, width)


@compiled
def _number_runs(values: Array, columns: Array, starts: Array, width: int) -> Array:
    """A run ends before a column that shares a row with it. One with other values stands alone."""
    shares_with, is_number = np.full(width, -1), np.zeros(width, np.bool_)
    for i in range(len(starts) - 1):
        for at in range(starts[i], starts[i + 1]):
            is_number[columns[at]] |= values[at] != 1
            if at > starts[i]:
                shares_with[columns[at]] = max(shares_with[columns[at]], columns[at - 1])
    runs, first = np.zeros(width, np.int64), 0
    for j in range(1, width):
        if is_number[j] or is_number[j - 1] or shares_with[j] >= first:
            first = j
        runs[j] = runs[j - 1] + (first == j)
    return runs
