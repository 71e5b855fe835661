"""The centres of a kernel: training rows, or points among them that are not rows.

The latter start from the means of disjoint sets of three or more near rows (microaggregation;
Domingo-Ferrer and Mateo-Sanz, 2002). Means alone are too few and too central to fit as well as rows
do. So the centres are drawn around them, from a normal distribution with the pooled covariance
within the sets.

A mean of three texts would give them away, since few terms are in two of them, and each text's have
a size of their own. So such rows form larger sets, and their rare entries are randomly resized.
"""

import numpy as np
from scipy import sparse

from minrisk.hypotheses.distances import Distances, median_distance
from minrisk.runtime.arrays import Array, Matrix, as_dense

SET_SIZE, SPARSE_SET_SIZE = 3, 12
# Rows that are closer than this share of the median distance count as one.
DUPLICATE_DISTANCE = 1e-3
# So many centres are drawn for each distinct row.
DRAWN_PER_ROW = 3
# A column is rare if it is 0 in more than this share of the rows.
RARE_ZEROS = 0.75
# Each centre takes this share of its set's rare entries, so that the centres of a set differ.
KEPT_SHARE = 0.3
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
    rows: Matrix, limit: int, scales: Array | None, rng: np.random.Generator, *, has_terms: bool
) -> Matrix:
    """At most `limit`, from distinct rows. Those of wide sparse rows are sparse."""
    rows = rows[_without_near_duplicates(Distances(rows, scales))]
    if rows.shape[0] == 1:
        return np.zeros(rows.shape)
    filled = (rows != 0).sum(axis=0)
    is_bag = has_terms or (sparse.issparse(rows) and np.count_nonzero(filled) > DENSE_COLUMNS)
    sets = _near_sets(Distances(rows, scales), SPARSE_SET_SIZE if is_bag else SET_SIZE)
    average = sparse.csr_array((1 / np.bincount(sets)[sets], (sets, np.arange(len(sets)))))
    is_rare = filled < (1 - RARE_ZEROS) * len(sets) if is_bag else filled == 0
    common, rare = as_dense(rows[:, ~is_rare]), sparse.csr_array(rows[:, is_rare])
    means = average @ common
    entries = max(1, common.shape[1] + rare.nnz // len(means))
    count = max(len(means), min(limit, DRAWN_PER_ROW * len(sets), MAX_DRAWN_ENTRIES // entries))
    drawn = sparse.csr_array(_drawn_around(means, common - means[sets], count, rng))
    centers = sparse.hstack([drawn, _thinned_means(rare, average, count, rng)], format="csr")
    centers = centers[:, np.argsort(np.argsort(is_rare, kind="stable"))].sorted_indices()
    return centers if sparse.issparse(rows) else as_dense(centers)


def _without_near_duplicates(distances: Distances) -> Array:
    """The rows to keep. A set of copies that differ only by noise would have a row as its mean."""
    rows = distances.centers
    is_kept, some = np.zeros(rows.shape[0], bool), rows[:: 1 + rows.shape[0] // 200]
    radius = DUPLICATE_DISTANCE * median_distance(distances.squared(some))
    for block in distances.blocks(len(is_kept)):
        for row, is_near in enumerate(distances.squared(rows[block]) <= radius**2, block.start):
            is_kept[row] = not (is_near & is_kept).any()
    return np.flatnonzero(is_kept)


def _near_sets(distances: Distances, size: int) -> Array:
    """Each row's set. Rows are taken from the outside in, each with its nearest free neighbours."""
    order = np.argsort(-distances.norms, kind="stable")
    sets, count = np.full(len(order), -1), len(order) // size
    number = 0
    for block in distances.blocks(len(order)):
        if not len(rows := order[block][sets[order[block]] < 0]):
            continue
        for row, squares in zip(rows, distances.squared(distances.centers[rows]), strict=True):
            if sets[row] < 0 and number < count - 1:
                free = np.flatnonzero(sets < 0)
                sets[free[np.argpartition(squares[free], size)[:size]]] = number
                number += 1
    return np.where(sets < 0, number, sets)


def _drawn_around(means: Array, residuals: Array, count: int, rng: np.random.Generator) -> Array:
    noise = rng.standard_normal((count, len(residuals))) @ residuals
    return np.asarray(
        means[np.arange(count) % len(means)] + SPREAD / np.sqrt(len(residuals)) * noise
    )


def _thinned_means(rows: Matrix, average: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    """The sets take turns, as in `_drawn_around`. On average, a result is its set's mean."""
    # Once for all centres, or their mean would undo it.
    resized = rows.copy()
    resized.data *= rng.uniform(0.5, 1.5, rows.nnz)
    means = (average @ resized)[np.arange(count) % average.shape[0]]
    means.data *= (rng.random(means.nnz) < KEPT_SHARE) / KEPT_SHARE
    means.eliminate_zeros()
    return means
