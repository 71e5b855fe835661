"""The training rows, and the one way in which smooth solvers reach them: a reduction by chunks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.arrays import Array, Matrix
from minrisk.threads import Team

# A chunk stays in cache while a pass works on it, yet is large enough to hide Python's overhead.
CHUNK_ENTRIES = 400_000
MIN_CHUNK_ROWS = 256


class Largest(float):
    """An item of a reduction that combines by taking the larger value."""

    def __add__(self, other: float) -> Largest:
        return Largest(np.maximum(self, other))


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, in float64. The weights of all chunks together sum to 1."""

    X: Matrix
    y: Array
    weights: Array

    def times(self, theta: Array) -> Array:
        """`[X, 1] @ theta`: the last row of `theta` is the intercept."""
        return np.asarray(self.X @ theta[:-1] + theta[-1])

    def gather(self, slopes: Array) -> Array:
        """`[X, 1].T @ (weights · slopes)`, the adjoint of `times`."""
        weighted = self.weights[:, None] * slopes
        return np.vstack([self.X.T @ weighted, weighted.sum(axis=0)])

    def mean(self, values: Array) -> float:
        """This chunk's part of the weighted mean over rows, summed over outputs."""
        return float((self.weights @ values).sum())


@dataclass(frozen=True)
class Rows:
    """Encoded columns `X`, targets `y` with a column per output, and positive weights."""

    X: Matrix
    y: Array
    weights: Array
    team: Team = field(default_factory=Team)

    @property
    def count(self) -> int:
        return len(self.y)

    @property
    def columns(self) -> int:
        return int(self.X.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.y.shape[1])

    @functools.cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        return np.asarray(self.weights / self.weights.sum())

    def reduce(self, function: Callable[[Chunk], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Apply a function to every chunk, and add up its results item by item, in order."""

        def visit(rows: slice) -> tuple[Any, ...]:
            X = self.X[rows].astype(np.float64, copy=False)
            return function(Chunk(X, self.y[rows], self.shares[rows]))

        stored = self.X.nnz if sparse.issparse(self.X) else self.X.size
        size = max(MIN_CHUNK_ROWS, CHUNK_ENTRIES * self.count // (stored + 8 * self.y.size))
        slices = [slice(start, start + size) for start in range(0, self.count, size)]
        results = self.team.map(visit, slices)
        return functools.reduce(lambda a, b: tuple(map(operator.add, a, b)), results)

    def mean_over_targets(self, function: Callable[[Array], Array]) -> float:
        """The weighted mean of a function of `y` alone, summed over outputs."""
        size = max(MIN_CHUNK_ROWS, CHUNK_ENTRIES // (16 * self.outputs))
        slices = (slice(start, start + size) for start in range(0, self.count, size))
        return float(sum((self.shares[rows] @ function(self.y[rows])).sum() for rows in slices))

    def select_output(self, output: int) -> Rows:
        return replace(self, y=self.y[:, [output]])

    def select_columns(self, columns: Array) -> Rows:
        return replace(self, X=self.X[:, columns])
