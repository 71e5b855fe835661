"""The training rows, and the one way in which smooth solvers reach them: a reduction by chunks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.linalg import CHUNK_ENTRIES, MIN_CHUNK_ROWS, Block, Design
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.partitions.base import sum_results
from minrisk.runtime.threads import ThreadPool


class Maximum(float):
    """An item of a reduction that combines by taking the larger value."""

    def __add__(self, other: float) -> Maximum:
        return Maximum(np.maximum(self, other))


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, with their weights in the objective. `span` is their place among all."""

    X: Block
    y: Array
    weights: Array
    span: slice

    def matvec(self, theta: Array) -> Array:
        """`[X, 1] @ theta`: the last row of `theta` is the intercept."""
        scores = self.X.matvec(theta[:-1])
        scores += theta[-1]
        return scores

    def rmatvec(self, slopes: Array) -> Array:
        """`[X, 1].T @ (weights · slopes)`, the adjoint of `matvec`."""
        product = np.empty((self.X.shape[1] + 1, slopes.shape[1]))
        product[:-1] = self.X.rmatvec(self.weights[:, None] * slopes)
        product[-1] = self.weights.dot(slopes[:, 0] if slopes.shape[1] == 1 else slopes)
        return product

    def mean(self, values: Array) -> float:
        """This chunk's part of the weighted mean over rows, summed over outputs."""
        if values.shape[1] == 1:
            return float(self.weights.dot(values[:, 0]))
        return float((self.weights @ values).sum())

    def select(self, columns: Array) -> Chunk:
        return replace(self, X=self.X.select(columns))


class Rows:
    """Encoded columns, and targets `y` with a column per output.

    With `has_offsets`, `y` has as many columns again, with what is added to each score.
    """

    # If so, there is no `X`, `y` or weights, and nothing that takes or gives a value per row.
    is_streamed = False

    def __init__(self, design: Design, y: Array, has_offsets: bool = False) -> None:
        self.design, self.y, self.has_offsets = design, y, has_offsets
        self.count, self.columns = len(y), int(design.stored.shape[1])
        self.outputs = int(y.shape[1]) // (1 + has_offsets)

    @classmethod
    def of(
        cls, X: Matrix, y: Array, weights: Array, pool: ThreadPool, has_offsets: bool = False
    ) -> Rows:
        """The weights are positive, and multiply the losses. Without exposure they sum to 1."""
        outputs = y.shape[1] // (1 + has_offsets)
        return cls(Design(X, weights, outputs, pool), y, has_offsets)

    @property
    def X(self) -> Matrix:
        return self.design.X

    @property
    def normalised_weights(self) -> Array:
        return self.design.normalised_weights

    @property
    def pool(self) -> ThreadPool:
        return self.design.pool

    def on(self, design: Design) -> Rows:
        return type(self)(design, self.y, self.has_offsets)

    def reduce(self, function: Callable[[Chunk], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Apply a function to every chunk, and add up its results item by item, in order."""
        return sum_results(self.pool.map(function, self._chunks))

    def sum(self, function: Callable[[Chunk], Array]) -> Array:
        """`reduce`, for a function with one result."""
        return np.asarray(self.reduce(lambda chunk: (function(chunk),))[0])

    def accumulate(self, function: Callable[[Chunk], Array]) -> Array:
        """`sum`, with no further memory, for a function that returns large new arrays."""
        if self.is_streamed:
            return self.sum(function)
        return np.asarray(reduce(iadd, self.pool.map(function, self._chunks)))

    @cached_property
    def _chunks(self) -> list[Chunk]:
        # Like the scores, each output is contiguous: NumPy is slow along a short last axis.
        y, weights = np.asfortranarray(self.y), self.normalised_weights
        return [Chunk(block, y[span], weights[span], span) for span, block in self.design.parts]

    @property
    def coarse(self) -> Rows:
        """In fewer chunks, for a reduction whose result is a Hessian."""
        is_same = self.is_streamed or self.design.coarse is self.design
        return self if is_same else self.on(self.design.coarse)

    def concatenate(self, function: Callable[[Chunk], Array]) -> Array:
        """Join a function's results for each chunk's rows."""
        return np.concatenate(self.reduce(lambda chunk: ([function(chunk)],))[0])

    def matvec(self, theta: Array) -> Array:
        return self.concatenate(lambda chunk: chunk.matvec(theta))

    def rmatvec(self, slopes: Array) -> Array:
        return self.sum(lambda chunk: chunk.rmatvec(slopes[chunk.span]))

    def mean_over_targets(self, function: Callable[[Array], Array]) -> float:
        """The weighted mean of a function of `y` alone, summed over outputs."""
        size = max(MIN_CHUNK_ROWS, CHUNK_ENTRIES // (16 * self.outputs))
        weights = self.normalised_weights
        spans = (slice(start, start + size) for start in range(0, self.count, size))
        return float(sum((weights[span] @ function(self.y[span])).sum() for span in spans))

    @property
    def targets(self) -> tuple[Array, Array]:
        """Targets and weights that have the same best constant as these rows."""
        return self.y, self.normalised_weights

    def sample(self, size: int) -> Rows:
        """In memory, for statistics: all rows if they are there, and otherwise about this many."""
        return self

    def with_targets(self, function: Callable[[Array], Array]) -> Rows:
        """With a function of each row's targets in their place."""
        return Rows(self.design, function(self.y), self.has_offsets)

    def minus(self, offset: Callable[[Matrix], Array]) -> Rows:
        """With a function of each row's columns taken off its targets."""
        return Rows(self.design, self.y - offset(self.X))

    def plus_offset(self, offset: Callable[[Matrix], Array]) -> Rows:
        """With a function of each row's columns added to its offsets."""
        y, own = np.hsplit(self.y, [self.outputs])
        offsets = offset(self.X) + (own if self.has_offsets else 0.0)
        return Rows(self.design, np.hstack([y, offsets]), True)

    def extremes(self) -> Array:
        """Each column's least value, and in a second row its greatest."""
        bounds = self.X.min(axis=0), self.X.max(axis=0)
        return np.array([as_dense(bound, np.float64).ravel() for bound in bounds])

    def select_outputs(self, outputs: Array | list[int]) -> Rows:
        places = np.add.outer([0, self.outputs][: 1 + self.has_offsets], outputs).ravel()
        return self.with_targets(lambda y: y[:, places])

    def scale_columns(self, factors: Array) -> Rows:
        scaled = self.X * factors
        return self.with_columns(scaled.tocsr() if self.design.is_sparse else scaled)

    def centre_columns(self, centres: Array) -> Rows:
        """A sparse column with a centre must have no zeros."""
        if not sparse.issparse(self.X):
            return self.with_columns(self.X - centres)
        X = sparse.csr_array(self.X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        X.data -= centres[X.indices]
        return self.with_columns(X)

    def select_columns(self, columns: Array) -> Rows:
        return self.on(self.design.select_columns(columns))

    def with_columns(self, X: Matrix) -> Rows:
        return self.of(X, self.y, self.normalised_weights, self.pool, self.has_offsets)

    def select_rows(self, rows: Array) -> Rows:
        """Their weights grow, to sum to what those of all rows do."""
        weights = self.normalised_weights[rows]
        weights = weights * (self.design.total / weights.sum())
        return self.of(self.design.stored[rows], self.y[rows], weights, self.pool, self.has_offsets)
