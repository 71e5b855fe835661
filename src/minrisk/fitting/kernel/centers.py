"""The centres of a kernel: training rows, or points among them that are not rows.

The latter start from the means of disjoint sets of three or more near rows (microaggregation;
Domingo-Ferrer and Mateo-Sanz, 2002). Means alone are too few and too central to fit as well as rows
do. So the centres are drawn around them, from a normal distribution with the pooled covariance
within the sets.
"""

import numpy as np
from scipy import sparse

from minrisk.hypotheses.distances import Distances
from minrisk.runtime.arrays import Array, Matrix, as_dense

SET_SIZE = 3
# The centres' spread around their means, as a share of the rows'.
SPREAD = 0.7
# Sparse rows are made dense if they have no more columns than this.
DENSE_COLUMNS = 2048
# Wide rows get fewer drawn centres, with about this many entries in all.
MAX_DRAWN_ENTRIES = 2**22


def dense_if_narrow(X: Matrix) -> Matrix:
    return as_dense(X, np.float64) if X.shape[1] <= DENSE_COLUMNS else X.astype(np.float64)


def distinct_rows(X: Matrix, limit: int, rng: np.random.Generator) -> Matrix:
    """A copy of all the distinct rows, or of a random sample of `limit` if there are more."""

    def key(i: int) -> bytes:
        if not sparse.issparse(X):
            return bytes(X[i].tobytes())
        at = slice(X.indptr[i], X.indptr[i + 1])
        return bytes(X.indices[at].tobytes() + X.data[at].tobytes())

    found: dict[bytes, int] = {}
    for i in rng.permutation(X.shape[0]):
        found.setdefault(key(i), i)
        if len(found) == limit:
            break
    # In an order of their own, so that they do not tell the rows' order.
    return dense_if_narrow(X[[found[one] for one in sorted(found)]])


def synthetic_centers(
    rows: Matrix, count: int, scales: Array | None, rng: np.random.Generator
) -> Matrix:
    """At most `count`, from distinct rows. Wide sparse ones give the means, which stay sparse."""
    if rows.shape[0] == 1:
        return np.zeros(rows.shape)
    sets = _near_sets(Distances(rows, scales))
    shares = 1 / np.bincount(sets)[sets]
    means = sparse.csr_array((shares, (sets, np.arange(len(sets))))) @ rows
    if not sparse.issparse(rows):
        return _drawn_around(means, rows - means[sets], count, rng)
    if len(used := np.unique(rows.indices)) > DENSE_COLUMNS:
        return means
    means, dense = as_dense(means[:, used]), as_dense(rows[:, used])
    drawn = sparse.csr_array(_drawn_around(means, dense - means[sets], count, rng))
    shape = drawn.shape[0], rows.shape[1]
    return sparse.csr_array((drawn.data, used[drawn.indices], drawn.indptr), shape)


def _near_sets(distances: Distances) -> Array:
    """Each row's set. Rows are taken from the outside in, each with its nearest free neighbours."""
    order = np.argsort(-distances.norms, kind="stable")
    sets, count = np.full(len(order), -1), len(order) // SET_SIZE
    number = 0
    for block in distances.blocks(len(order)):
        if not len(rows := order[block][sets[order[block]] < 0]):
            continue
        for row, squares in zip(rows, distances.squared(distances.centers[rows]), strict=True):
            if sets[row] < 0 and number < count - 1:
                free = np.flatnonzero(sets < 0)
                sets[free[np.argpartition(squares[free], SET_SIZE)[:SET_SIZE]]] = number
                number += 1
    return np.where(sets < 0, number, sets)


def _drawn_around(means: Array, residuals: Array, count: int, rng: np.random.Generator) -> Array:
    count = max(len(means), min(count, MAX_DRAWN_ENTRIES // means.shape[1]))
    noise = rng.standard_normal((count, len(residuals))) @ residuals
    return np.asarray(
        means[np.arange(count) % len(means)] + SPREAD / np.sqrt(len(residuals)) * noise
    )
