"""`A = [X, 1]` for products with many outputs, which lie side by side in each row.

Columns with few zeros form a dense matrix, which BLAS multiplies, and the others a sparse one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from minrisk.linalg.design import Design
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.partitions.base import sum_results

# A stored entry costs as much as so many dense ones.
SPARSE_ENTRY_COST = 12
# A block has about so many scores, which stay in cache, and a number of rows in this range.
BLOCK_SCORES, BLOCK_ROWS = 2**17, (64, 512)
# A thread's task has a sum for each column, so it should have this many entries for each.
TASK_ENTRIES, MAX_TASKS = 100, 16


@dataclass(frozen=True, eq=False)
class HybridBlock:
    """Some `rows` of the design. `rest` has the CSR arrays of any columns that are not `dense`."""

    rows: Array
    dense: Array
    rest: tuple[Array, Array, Array] | None

    @classmethod
    def of(cls, X: Matrix, rows: Array, is_dense: Array, precision: type) -> HybridBlock:
        dense, rest, X = np.ones((len(rows), is_dense.sum() + 1), precision), None, X[rows]
        dense[:, :-1] = X[:, is_dense].toarray() if sparse.issparse(X) else X
        if not is_dense.all():
            kept = ~is_dense[X.indices]
            starts = np.append(0, np.cumsum(kept))[X.indptr].astype(np.uint64)
            rest = X.data[kept].astype(precision), X.indices[kept].astype(np.uint32), starts
        return cls(rows, dense, rest)

    def squared(self) -> HybridBlock:
        rest = self.rest and (np.square(self.rest[0]), *self.rest[1:])
        return replace(self, dense=np.square(self.dense), rest=rest)


class HybridMatrix:
    """A copy of the rows that have weight. `places` are its dense columns, with the ones last."""

    def __init__(self, design: Design, outputs: int, precision: type) -> None:
        X, rows = design.X, np.flatnonzero(design.normalised_weights)
        self.pool, self.precision, self.shape = design.pool, precision, (X.shape[1] + 1, outputs)
        is_dense = np.ones(X.shape[1], dtype=bool)
        if not design.is_dense:
            X = sparse.csr_array(X)
            is_dense = (
                SPARSE_ENTRY_COST * np.bincount(X.indices, minlength=X.shape[1]) >= X.shape[0]
            )
        self.places = np.flatnonzero(np.append(is_dense, True))
        size = max(BLOCK_SCORES // outputs, np.clip(2 * len(self.places), *BLOCK_ROWS))
        pieces = np.array_split(rows, -(-len(rows) // size))
        self.blocks = [HybridBlock.of(X, piece, is_dense, precision) for piece in pieces]
        # An even number keeps two threads busy to the end.
        pairs = len(rows) * (design.density + 10 / self.shape[0]) // (2 * TASK_ENTRIES)
        tasks = min(len(pieces), int(np.clip(2 * pairs, 2, MAX_TASKS)))
        edges = (len(pieces) * task // tasks for task in range(tasks + 1))
        self._tasks = [self.blocks[start:stop] for start, stop in pairwise(edges)]

    def through(self, theta: Array, function: Callable[[HybridBlock, Array], Array]) -> Array:
        """`Aᵀ·function(A·theta)`, by blocks. The function may overwrite a block's scores."""
        theta = np.ascontiguousarray(theta, self.precision)
        dense_theta = theta[self.places]

        def values(block: HybridBlock) -> Array:
            scores = block.dense @ dense_theta
            if block.rest:
                from minrisk.linalg.sparse import add_matmat  # imports Numba

                add_matmat(*block.rest, theta, scores)
            return function(block, scores)

        return self.rmatvec(values)

    def rmatvec(self, values: Callable[[HybridBlock], Array], *, squared: bool = False) -> Array:
        """`Aᵀ·values`, or `(A * A)ᵀ·values`."""

        def sums(blocks: list[HybridBlock]) -> tuple[Array]:
            total = np.zeros(self.shape, self.precision)
            dense: Array = np.zeros((len(self.places), self.shape[1]), self.precision)
            for block in blocks:
                own, columns = values(block), block.squared() if squared else block
                dense += columns.dense.T @ own
                if columns.rest:
                    from minrisk.linalg.sparse import add_rmatmat  # imports Numba

                    add_rmatmat(*columns.rest, own, total)
            total[self.places] = dense
            return (total,)

        return np.asarray(sum_results(self.pool.map(sums, self._tasks))[0])

    def dense_gram(self, weights: Callable[[HybridBlock], Array]) -> Array:
        """`AᵀWA` for the dense columns."""

        def gram(block: HybridBlock) -> tuple[Array]:
            scaled = block.dense * np.sqrt(weights(block))[:, None]
            return (scaled.T @ scaled,)

        return np.asarray(sum_results(self.pool.map(gram, self.blocks))[0], np.float64)
