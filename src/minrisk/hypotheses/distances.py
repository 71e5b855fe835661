"""Squared Euclidean distances from rows to fixed centres, dense or sparse.

`‖x − c‖² = ‖x‖² − 2 x·c + ‖c‖²` takes one matrix product, but cancels where x is far closer to c
than to the origin. So the origin is put among the centres, and such pairs are subtracted directly.
"""

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix, as_dense

# Below this share of the squared norms, cancellation has cost a distance three digits.
CLOSE = 1e-3
# Larger values would overflow when they are squared and summed.
HUGE = 1e140
BLOCK_ENTRIES = 2**20


class Distances:
    """Each column's differences are multiplied by its entry of any `scales`."""

    def __init__(self, centers: Matrix, scales: Array | None = None) -> None:
        self.is_sparse, (count, columns) = sparse.issparse(centers), centers.shape
        self.scales = np.ones(columns) if scales is None else scales
        self.centers = self._like_centers(centers)
        self.origin = np.zeros(columns) if self.is_sparse else np.median(self.centers, axis=0)
        self.moved = self.move(self.centers)
        self.norms = squared_norms(self.moved)
        self._factor = -2 * (self.moved.T.tocsr() if self.is_sparse else self.moved.T)
        # So many rows can be measured at a time, in bounded memory.
        self.block_rows = max(16, BLOCK_ENTRIES // max(count, 0 if self.is_sparse else columns))

    def blocks(self, count: int) -> list[slice]:
        return [slice(at, at + self.block_rows) for at in range(0, count, self.block_rows)]

    def move(self, X: Matrix) -> Matrix:
        """Rows in the coordinates of `moved`."""
        return self._scaled(X if self.is_sparse else X - self.origin)

    def squared(self, X: Matrix) -> Array:
        """Of shape (n_rows, n_centers)."""
        moved = self.move(X := self._like_centers(X))
        sums = squared_norms(moved)[:, None] + self.norms
        squares = as_dense(moved @ self._factor)
        squares += sums
        sums *= CLOSE
        rows, centers = np.nonzero(squares < sums)
        size = self.block_rows if self.is_sparse else max(1, BLOCK_ENTRIES // X.shape[1])
        for start in range(0, len(rows), size):
            i, j = rows[start : start + size], centers[start : start + size]
            squares[i, j] = squared_norms(self._scaled(X[i] - self.centers[j]))
        return squares

    def _scaled(self, X: Matrix) -> Matrix:
        return sparse.csr_array(X * self.scales) if self.is_sparse else X * self.scales

    def _like_centers(self, X: Matrix) -> Matrix:
        if not self.is_sparse:
            return np.clip(as_dense(X, np.float64), -HUGE, HUGE)
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        np.clip(X.data, -HUGE, HUGE, out=X.data)
        return X


def median_distance(squares: Array) -> float:
    """Between rows that differ."""
    apart = (some := squares[:: -(-len(squares) // 200)])[some > 0]
    return float(np.sqrt(np.median(apart))) if len(apart) else 1.0


def squared_norms(X: Matrix) -> Array:
    return np.asarray((X * X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X))
