"""Rows whose losses depend on each other's scores, so that a reduction cannot cut them up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from minrisk.linalg import Block, Design
from minrisk.linalg.rows import Chunk, Rows
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.threads import ThreadPool


class TiedRows(Rows):
    """They have one score each, and `y` has whatever columns the loss reads."""

    def __init__(self, design: Design, y: Array, has_offsets: bool = False) -> None:
        super().__init__(design, y)
        self.outputs = 1

    @classmethod
    def of(
        cls, X: Matrix, y: Array, weights: Array, pool: ThreadPool, has_offsets: bool = False
    ) -> Rows:
        return cls(Design(X, weights, 1, pool), y)

    @cached_property
    def _chunks(self) -> list[Chunk]:
        parts, y = self.design.parts, np.asfortranarray(self.y)
        block = parts[0][1] if len(parts) == 1 else StackedBlock(parts, self.pool)
        return [Chunk(block, y, self.normalised_weights, slice(0, self.count))]

    def mean_over_targets(self, function: Callable[[Array], Array]) -> float:
        return float((self.normalised_weights @ function(self.y)).sum())

    def select_outputs(self, outputs: Array | list[int]) -> Rows:
        return self


class StackedBlock(Block):
    """Blocks one below another, whose products still share the threads."""

    def __init__(self, parts: Sequence[tuple[slice, Block]], pool: ThreadPool) -> None:
        self.parts, self.pool = parts, pool
        self.shape = parts[-1][0].stop, parts[0][1].shape[1]

    def matvec(self, weights: Array) -> Array:
        return np.vstack(list(self.pool.map(lambda part: part[1].matvec(weights), self.parts)))

    def rmatvec(self, values: Array) -> Array:
        return self._sum(lambda span, block: block.rmatvec(values[span]))

    def squared_rmatvec(self, values: Array) -> Array:
        return self._sum(lambda span, block: block.squared_rmatvec(values[span]))

    def gram(self, weights: Array) -> Array:
        return self._sum(lambda span, block: block.gram(weights[span]))

    def squared(self) -> Block:
        return StackedBlock([(span, block.squared()) for span, block in self.parts], self.pool)

    def select(self, columns: Array) -> Block:
        parts = self.pool.map(lambda part: (part[0], part[1].select(columns)), self.parts)
        return StackedBlock(list(parts), self.pool)

    def csr_arrays(self) -> tuple[Array, Array, Array]:
        raise TypeError("Methods that go row by row do not take rows that are tied together.")

    def _sum(self, function: Callable[[slice, Block], Array]) -> Array:
        return np.asarray(sum(self.pool.map(lambda part: function(*part), self.parts)))
