"""All rows of X, cut into blocks, with the sums that do not depend on the targets."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.arrays import Array, Matrix
from minrisk.design.blocks import Block, DenseBlock
from minrisk.design.coded import CodedMatrix
from minrisk.partitions.base import added
from minrisk.threads import Team

# A chunk stays in cache while a pass works on it, yet is large enough to hide Python's overhead.
CHUNK_ENTRIES = 400_000
MIN_CHUNK_ROWS = 256
# A large dense matrix with a smaller share of nonzero entries is faster without its zeros.
COMPRESSED_DENSITY, COMPRESSED_ENTRIES = 0.2, 1_000_000


class Design:
    """`X` with each row's share in the objective. `outputs` only helps to size the blocks."""

    # The `gram` of some of the rows, where that of all would take a dear pass.
    sampled_gram: Array | None = None

    def __init__(self, X: Matrix, normalised_weights: Array, outputs: int, team: Team) -> None:
        self.is_coded = isinstance(X, CodedMatrix)
        self.is_sparse: bool = self.is_coded or sparse.issparse(X)
        if sparse.issparse(X):
            from minrisk.design.sparse import without_repeats

            X = without_repeats(X)
        self.stored, self.normalised_weights = X, normalised_weights
        self.outputs, self.team = outputs, team

    @cached_property
    def X(self) -> Matrix:
        """With any codes written out as a sparse matrix."""
        return self.stored.tocsr() if self.is_coded else self.stored

    def reduce(self, function: Callable[[slice, Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Apply a function to every block, and add up its results item by item, in order."""
        results = self.team.map(lambda part: function(*part), self.parts)
        return added(results)

    def sum(self, function: Callable[[Block, Array], Array]) -> Array:
        """Add up a function of each block and its rows' normalised weights."""
        return np.asarray(
            self.reduce(lambda span, block: (function(block, self.normalised_weights[span]),))[0]
        )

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
        picked = np.linspace(0, len(self.X) - 1, max(8, 2**15 // self.X.shape[1])).astype(int)
        density = np.count_nonzero(self.X[picked]) / self.X[picked].size
        return float(density) if density < COMPRESSED_DENSITY else 1.0

    @cached_property
    def parts(self) -> list[tuple[slice, Block]]:
        count, width = self.stored.shape
        stored = self.density * width
        # Adding up the blocks' Gram matrices must not cost more than computing them.
        least = max(MIN_CHUNK_ROWS, min(width, 2048) if count > 2 * width else 0)
        size = max(least, int(CHUNK_ENTRIES / (stored + 8 * self.outputs)))
        spans = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        if self.density == 1 and not self.is_sparse:
            return [(span, DenseBlock(self.X[span])) for span in spans]

        if self.is_coded:
            from minrisk.design.coded_block import CodedBlock

            return [(span, CodedBlock(self.stored[span])) for span in spans]

        from minrisk.design.sparse import SparseBlock, compress

        def block(span: slice) -> Block:
            if self.is_sparse:
                return SparseBlock.of(self.X, span)
            return compress(self.X[span], int((2 * stored + 1) * (span.stop - span.start)))

        return list(zip(spans, self.team.map(block, spans), strict=True))

    @cached_property
    def gram(self) -> Array:
        """`AᵀWA` for `A = [X, 1]`."""
        return _finite(self.sum(lambda block, normalised_weights: block.gram(normalised_weights)))

    @cached_property
    def sizes(self) -> Array:
        """The root mean square of each column of `[X, 1]`."""
        if "gram" in vars(self):
            return np.sqrt(self.gram.diagonal())
        squares = self.sum(
            lambda block, normalised_weights: block.gather_squares(normalised_weights[:, None])
        )
        return np.asarray(np.sqrt(np.append(_finite(squares), self.total)))

    @cached_property
    def means(self) -> Array:
        return (
            self.sum(lambda block, normalised_weights: block.gather(normalised_weights[:, None]))[
                :, 0
            ]
            / self.total
        )

    @cached_property
    def by_columns(self) -> Matrix:
        """A sparse X in CSC form."""
        return self.X.tocsc()


def _finite(squares: Array) -> Array:
    if not np.isfinite(squares).all():
        raise ValueError("X has values so large that their squares overflow. Rescale it.")
    return squares
