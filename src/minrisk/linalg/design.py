"""The design matrix: all rows of X, cut into blocks, with its Gram matrix and column moments."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np
from scipy import sparse

from minrisk.linalg.blocks import CACHED_ENTRIES, Block, DenseBlock
from minrisk.linalg.coded import CodedMatrix
from minrisk.runtime.arrays import Array, Matrix, Standardised
from minrisk.runtime.partitions.base import sum_results
from minrisk.runtime.threads import ThreadPool

# A chunk stays in cache while a pass works on it, yet is large enough to hide Python's overhead.
CHUNK_ENTRIES = 400_000
MIN_CHUNK_ROWS = 256
# A large dense matrix with a smaller share of nonzero entries is faster without its zeros.
COMPRESSED_DENSITY, COMPRESSED_ENTRIES = 0.2, 1_000_000


class Design:
    """`X` with each row's share in the objective. `outputs` only helps to size the blocks."""

    # The `gram` of some of the rows, where that of all would take a costly pass.
    sampled_gram: Array | None = None
    # The design that this one differs from only by its weights or its thread pool.
    source: Design | None = None

    def __init__(
        self, X: Matrix, normalised_weights: Array, outputs: int, pool: ThreadPool
    ) -> None:
        self.is_coded = isinstance(X, CodedMatrix)
        self.is_sparse: bool = self.is_coded or sparse.issparse(X)
        if sparse.issparse(X):
            from minrisk.linalg.sparse import canonical_csr

            X = canonical_csr(X)
        self.stored, self.normalised_weights = X, normalised_weights
        self.outputs, self.pool = outputs, pool

    @cached_property
    def X(self) -> Matrix:
        """With any codes written out as a sparse matrix, and any standardisation carried out."""
        if isinstance(self.stored, Standardised):
            return np.asarray(self.stored)
        return self.stored.tocsr() if self.is_coded else self.stored

    def sum(self, function: Callable[[Block, Array], Array]) -> Array:
        """Add up a function of each block and its rows' normalised weights, in order."""
        weights = self.normalised_weights
        sums = self.pool.map(lambda part: (function(part[1], weights[part[0]]),), self.parts)
        return np.asarray(sum_results(sums)[0])

    @cached_property
    def total(self) -> float:
        """Of the normalised weights."""
        return float(self.normalised_weights.sum())

    @cached_property
    def density(self) -> float:
        """The share of the cells that a product has to visit."""
        cells = self.stored.shape[0] * self.stored.shape[1]
        if self.is_sparse:
            return float(self.stored.nnz / max(cells, 1))
        if cells < COMPRESSED_ENTRIES:
            return 1.0
        sample = np.linspace(0, len(self.X) - 1, max(8, 2**15 // self.X.shape[1])).astype(int)
        density = np.count_nonzero(self.X[sample]) / self.X[sample].size
        return float(density) if density < COMPRESSED_DENSITY else 1.0

    @cached_property
    def parts(self) -> list[tuple[slice, Block]]:
        count, width = self.stored.shape
        stored = self.density * width
        size = max(MIN_CHUNK_ROWS, int(CHUNK_ENTRIES / (stored + 8 * self.outputs)))
        # Each block has a sum for every column, which must not outweigh its own work.
        least = width / (stored + 1)
        size = max(size, int(4 * least), int(min(32 * least, count / 2 + 1)))
        return self._split_rows(-(-count // size))

    @property
    def coarse(self) -> Design:
        """In blocks so large that adding up their Gram matrices costs less than computing them."""
        return self._coarser or self

    @cached_property
    def _coarser(self) -> Design | None:
        """Never itself: that cycle would keep X alive until the next collection of garbage."""
        count, width = self.stored.shape
        # A sparse product takes as long as some 25 dense ones.
        pairs = (self.density * width) ** 2 * (1 if self.is_dense else 25)
        pieces = max(2, int(count * pairs / (2000 * (width + 1) ** 2)))
        if pieces >= len(self.parts):
            return None
        coarse = copy(self)
        coarse.parts = self._split_rows(pieces)
        return coarse

    @property
    def is_dense(self) -> bool:
        return self.density == 1 and not self.is_sparse

    def reweighted(self, weights: Array, pool: ThreadPool) -> Design:
        """The same blocks, with weights that may be 0."""
        other = copy(self)
        other.parts, other.pool, other.source = self.parts, pool, self
        vars(other).pop("_coarser", None)
        for name in ("total", "gram", "scales", "means") * (weights is not self.normalised_weights):
            vars(other).pop(name, None)
        other.normalised_weights = weights
        return other

    def row_gram(self, weights: Array) -> Array:
        """`X·W·Xᵀ`, with a weight for each column."""
        return self._transposed.reweighted(weights, self.pool).gram[:-1, :-1]

    def rmatvec_by_columns(self, values: Array) -> Array:
        """`[X, 1]ᵀ·W·values`. For many columns and values, it beats a sum over blocks of rows."""
        weighted, parts = values * self.normalised_weights[:, None], self._transposed.parts
        blocks = self.pool.map(lambda part: part[1].matvec(weighted).T, parts)
        return np.hstack([*blocks, weighted.sum(axis=0)[:, None]]).T

    @cached_property
    def _transposed(self) -> Design:
        X = (self.csc if self.is_sparse else self.X).T
        transposed = Design(X, np.empty(0), 1, self.pool)
        if not self.is_sparse:
            transposed.density = 1.0
        return transposed

    def select_columns(self, columns: Array) -> Design:
        weights = self.normalised_weights
        if not (len(columns) and "csc" in vars(self)):
            return Design(self.take_columns(columns), weights, self.outputs, self.pool)
        taken = self.csc[:, columns]
        narrow = Design(taken.tocsr(), weights, self.outputs, self.pool)
        narrow.csc = taken
        return narrow

    def take_columns(self, columns: Array) -> Matrix:
        """If dense, with each column contiguous."""
        if not len(columns):
            return np.empty((self.stored.shape[0], 0))
        if self.is_sparse:
            return self.X[:, columns]
        if self.X.flags.f_contiguous:
            return self.X.T[columns].T
        taken = np.empty((len(self.X), len(columns)), self.X.dtype, order="F")
        for start in range(0, len(taken), size := 64 + CACHED_ENTRIES // len(columns)):
            taken[start : start + size] = self.X[start : start + size].take(columns, axis=1)
        return taken

    def _split_rows(self, pieces: int) -> list[tuple[slice, Block]]:
        count, width = self.stored.shape
        # An even number keeps two threads busy to the end.
        pieces += pieces % 2 * (pieces > 1)
        edges = sorted({count * piece // pieces for piece in range(pieces + 1)}) if count else []
        spans, stored = list(starmap(slice, pairwise(edges))), self.density * width
        if self.is_dense:
            return [(span, DenseBlock(self.X[span])) for span in spans]

        if self.is_coded:
            from minrisk.linalg.coded_block import CodedBlock

            return [(span, CodedBlock(self.stored[span])) for span in spans]

        from minrisk.linalg.sparse import SparseBlock, compress

        def block(span: slice) -> Block:
            if self.is_sparse:
                return SparseBlock.of(self.X, span)
            return compress(self.X[span], int((2 * stored + 1) * (span.stop - span.start)))

        return list(zip(spans, self.pool.map(block, spans), strict=True))

    @cached_property
    def gram(self) -> Array:
        """`AᵀWA` for `A = [X, 1]`."""
        return _require_finite(self.coarse.sum(lambda block, weights: block.gram(weights)))

    @cached_property
    def scales(self) -> Array:
        """The root mean square of each column of `[X, 1]`."""
        if "gram" in vars(self):
            return np.sqrt(self.gram.diagonal())
        squares = self.sum(lambda block, weights: block.squared_rmatvec(weights[:, None]))
        return np.asarray(np.sqrt(np.append(_require_finite(squares), self.total)))

    @cached_property
    def means(self) -> Array:
        return self.sum(lambda block, weights: block.rmatvec(weights[:, None]))[:, 0] / self.total

    @cached_property
    def csc(self) -> Matrix:
        """A sparse X in CSC form."""
        return self.source.csc if self.source else self.X.tocsc()

    @cached_property
    def by_columns(self) -> Array:
        """A dense X with each column contiguous, which folds share. A large one is rounded."""
        if self.source or self.X.flags.f_contiguous:
            return self.source.by_columns if self.source else self.X
        in_range = (np.abs(np.log10(self.scales[self.scales > 0])) < 15).all()
        is_rounded = in_range and self.X.size > CHUNK_ENTRIES
        return np.asfortranarray(self.X, np.float32 if is_rounded else self.X.dtype)

    @cached_property
    def column_nnz(self) -> Array:
        """Of the entries that each column of a sparse X stores."""
        if self.is_coded:
            return np.asarray(self.stored.column_nnz())
        return np.asarray(np.diff(self.csc.indptr))


def _require_finite(squares: Array) -> Array:
    if not np.isfinite(squares).all():
        raise ValueError("X has values so large that their squares overflow. Rescale it.")
    return squares
