"""Nyström's features, in which a kernel machine is a linear model.

With the Cholesky factorization `K(C, C) = LLᵀ` of the centres' Gram matrix, a row has the features
`φ(x) = L⁻¹ K(C, x)`. Then `φ(x)·θ = K(x, C)·α` for `α = L⁻ᵀθ`, and `‖θ‖² = αᵀK(C, C)α` is the
function's squared norm in the kernel's Hilbert space (Williams and Seeger, 2001). If all rows are
centres, that loses nothing, by the representer theorem. Pivoting leaves out each centre that the
others span, as they do a duplicate (Fine and Scheinberg, 2001).

A sparse penalty is to drop centres, so it must act on α. Its features are `K(C, x)` themselves
(Roth, 2004, The generalized LASSO).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from minrisk.hypotheses import KernelExpansion, Parameters
from minrisk.linalg.rows import Maximum, Rows
from minrisk.linalg.streamed_rows import Shard, StreamedRows
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.threads import ThreadPool
from minrisk.tables.encoding import Features


@dataclass(frozen=True)
class Nystroem:
    kernel: KernelExpansion
    # L, or None where the features are the kernel's own values.
    factor: Array | None = None
    # The kernel of a fit that this one goes on from.
    earlier: KernelExpansion | None = None

    @classmethod
    def of(cls, kernel: KernelExpansion, tolerance: float) -> Self:
        """`tolerance` is the squared distance from the others' span that a centre must exceed."""
        blocks = kernel.distances.blocks(kernel.centers.shape[0])
        gram = np.vstack([kernel.matrix(kernel.centers[at]) for at in blocks])
        factor, pivots, rank, _ = lapack.dpstrf(gram.T, tolerance, lower=True, overwrite_a=True)
        kept = replace(kernel, centers=kernel.centers[pivots[:rank] - 1])
        return cls(kept, np.tril(factor[:rank, :rank]))

    @property
    def count(self) -> int:
        return int(self.kernel.centers.shape[0])

    @property
    def features(self) -> Features:
        """Each is its own source, and is not standardised."""
        zeros, none = np.zeros(self.count), np.zeros(self.count, bool)
        marks = ~none, none, none, zeros.astype(np.int32)
        return Features(-1 - np.arange(self.count), zeros, zeros + 1, *marks)

    def transform(self, X: Matrix, pool: ThreadPool) -> Array:
        features = np.empty((X.shape[0], self.count))

        def fill(at: slice) -> None:
            features[at] = self._solve(self.kernel.matrix(X[at]).T, "N").T

        list(pool.map(fill, self.kernel.distances.blocks(len(features))))
        return features

    def rows(self, encoded: Rows, cells_per_part: int) -> Rows:
        """With the features as their columns. Streamed parts are cut, since they grow wider."""
        pool = encoded.pool
        if not isinstance(encoded, StreamedRows):
            return encoded.with_columns(self.transform(encoded.X, pool))
        (longest,) = encoded.shards.reduce(lambda shard: (Maximum(len(shard.y)),), pool)
        pieces = int(np.ceil(longest / max(self.count, cells_per_part // self.count)))
        shards = encoded.shards.divide(Shard.piece, pieces)
        shards = shards.map(lambda one, _: replace(one, X=self.transform(one.X, ThreadPool())))
        rows = StreamedRows.over(shards.materialize(pool), pool)
        assert rows is not None
        return rows

    def on_centers(self, theta: Array) -> Array:
        """α, from the weights of the features."""
        return np.ascontiguousarray(self._solve(theta, "T"))

    def on_features(self, fitted: Parameters) -> Parameters | None:
        """θ, from the α of the `earlier` kernel if there is one."""
        if self.earlier is None:
            return None
        features = self.transform(self.earlier.centers, ThreadPool())
        return fitted.with_input_layer(features.T @ fitted.input_weights)

    def _solve(self, right: Array, trans: str) -> Array:
        if self.factor is None:
            return right
        return np.asarray(solve_triangular(self.factor, right, trans, True, check_finite=False))
