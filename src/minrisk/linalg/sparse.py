"""Products with rows in compressed sparse row (CSR) form. Importing this imports Numba.

Indices are unsigned, which spares every access Numba's check for a negative one. They need not be
sorted within a row, but must be distinct.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minrisk.linalg.blocks import Block, DenseBlock
from minrisk.linalg.simd import SIMD_WIDTH, fma, load, padded, store, zeros
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.native import compiled

TILE = 32


class SparseBlock(Block):
    """With None for its `values`, every stored entry is 1. Such a block only multiplies."""

    def __init__(self, values: Any, columns: Array, starts: Array, width: int) -> None:
        self.parts, self.shape = (values, columns, starts), (len(starts) - 1, width)

    @classmethod
    def of(cls, matrix: Matrix, rows: slice) -> SparseBlock:
        """A view of some rows of a CSR matrix."""
        starts = matrix.indptr[rows.start : rows.stop + 1]
        stored = slice(starts[0], starts[-1])
        columns = matrix.indices[stored].astype(np.int32, copy=False).view(np.uint32)
        offsets = (starts - starts[0]).astype(np.uint64)
        return cls(np.ascontiguousarray(matrix.data[stored]), columns, offsets, matrix.shape[1])

    def matvec(self, weights: Array) -> Array:
        if weights.shape[1] == 1:
            _matvec(*self.parts, weights.ravel(), out := np.empty(self.shape[0]))
            return out[:, None]
        wide = padded(weights)
        _matmat(*self.parts, wide, out := zeros(self.shape[0], wide.shape[1]))
        return np.asfortranarray(out[:, : weights.shape[1]])

    def rmatvec(self, values: Array) -> Array:
        if values.shape[1] == 1:
            _rmatvec(*self.parts, values.ravel(), out := np.zeros(self.shape[1]))
            return out[:, None]
        wide = padded(values)
        _rmatmat(*self.parts, wide, out := zeros(self.shape[1], wide.shape[1]))
        return out[:, : values.shape[1]]

    def squared(self) -> Block:
        values, columns, starts = self.parts
        return SparseBlock(np.square(values, dtype=np.float64), columns, starts, self.shape[1])

    def gram(self, weights: Array) -> Array:
        half = np.zeros((self.shape[1] + 1,) * 2)
        _half_gram(*self.parts, np.ascontiguousarray(weights), half)
        half[-1, -1] = weights.sum() / 2
        return symmetrise(half)

    def select(self, columns: Array) -> Block:
        if not len(columns):
            return DenseBlock(np.empty((self.shape[0], 0)))
        places = np.full(self.shape[1], len(columns), dtype=np.uint32)
        places[columns] = np.arange(len(columns))
        return SparseBlock(*_select(*self.parts, places, len(columns)), len(columns))

    def csr_arrays(self) -> tuple[Array, Array, Array]:
        return self.parts


def compress(dense: Array, limit: int) -> Block:
    """Drop the zeros, unless more than `limit` entries would be left."""
    capacity = limit + dense.shape[1]
    values, columns = np.empty(capacity), np.empty(capacity, np.uint32)
    starts = np.zeros(len(dense) + 1, np.uint64)
    if not _compress(dense, values, columns, starts, limit):
        return DenseBlock(dense)
    return SparseBlock(values[: starts[-1]], columns[: starts[-1]], starts, dense.shape[1])


def canonical_csr(matrix: Matrix) -> Matrix:
    """A CSR matrix with each cell stored once. Most unsorted ones are, and sorting them is slow."""
    stored = matrix.indices, matrix.indptr, matrix.shape[1]
    if matrix.has_canonical_format or not _has_duplicates(*stored):
        return matrix
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix


@compiled
def _matvec(values: Any, columns: Array, starts: Array, weights: Array, out: Array) -> None:
    for i in range(len(out)):
        total = 0.0
        for at in range(starts[i], starts[i + 1]):
            total += (1.0 if values is None else values[at]) * weights[columns[at]]
        out[i] = total


@compiled
def _rmatvec(values: Any, columns: Array, starts: Array, factors: Array, out: Array) -> None:
    for i in range(len(factors)):
        factor = factors[i]
        if factor != 0:
            for at in range(starts[i], starts[i + 1]):
                out[columns[at]] += (1.0 if values is None else values[at]) * factor


@compiled
def _matmat(values: Any, columns: Array, starts: Array, weights: Array, out: Array) -> None:
    """Two SIMD vectors at a time. If they are odd in number, the last is done twice."""
    width = out.shape[1]
    for i in range(len(out)):
        for k in range(0, width, 2 * SIMD_WIDTH):
            other = min(k + SIMD_WIDTH, width - SIMD_WIDTH)
            first = second = load(out, i * width + k)
            for at in range(starts[i], starts[i + 1]):
                row, value = columns[at] * width, 1.0 if values is None else values[at]
                first = fma(first, value, load(weights, row + k))
                second = fma(second, value, load(weights, row + other))
            store(out, i * width + k, first)
            store(out, i * width + other, second)


@compiled
def _rmatmat(values: Any, columns: Array, starts: Array, factors: Array, out: Array) -> None:
    width = out.shape[1]
    for i in range(len(factors)):
        for k in range(0, width, 2 * SIMD_WIDTH):
            other = min(k + SIMD_WIDTH, width - SIMD_WIDTH)
            first, second = load(factors, i * width + k), load(factors, i * width + other)
            for at in range(starts[i], starts[i + 1]):
                row, value = columns[at] * width, 1.0 if values is None else values[at]
                store(out, row + k, fma(load(out, row + k), value, first))
                if other > k:
                    store(out, row + other, fma(load(out, row + other), value, second))


@compiled
def add_matmat(values: Array, columns: Array, starts: Array, weights: Array, out: Array) -> None:
    """`out += X @ weights`, for so many outputs that the compiler vectorises the loop over them."""
    for i in range(len(out)):
        for at in range(starts[i], starts[i + 1]):
            value, j = values[at], columns[at]
            for k in range(out.shape[1]):
                out[i, k] += value * weights[j, k]


@compiled
def add_rmatmat(values: Array, columns: Array, starts: Array, factors: Array, out: Array) -> None:
    """`out += X.T @ factors`, likewise."""
    for i in range(len(factors)):
        for at in range(starts[i], starts[i + 1]):
            value, j = values[at], columns[at]
            for k in range(out.shape[1]):
                out[j, k] += value * factors[i, k]


@compiled
def _half_gram(values: Array, columns: Array, starts: Array, weights: Array, out: Array) -> None:
    """Each pair of a row's entries is added once, on either side of the diagonal."""
    ones = len(out) - 1
    for i in range(len(weights)):
        if weights[i] != 0:
            for at in range(starts[i], starts[i + 1]):
                weighted, j = weights[i] * values[at], columns[at]
                for other in range(starts[i], at):
                    out[j, columns[other]] += weighted * values[other]
                out[j, j] += weighted * values[at] / 2
                out[j, ones] += weighted


@compiled
def symmetrise(half: Array) -> Array:
    """Adds its transpose to a matrix in place, in tiles that fit in cache."""
    for top in range(0, len(half), TILE):
        for left in range(0, top + 1, TILE):
            for i in range(top, min(top + TILE, len(half))):
                for j in range(left, min(left + TILE, i + 1)):
                    half[i, j] = half[j, i] = half[i, j] + half[j, i]
    return half


@compiled
def _select(
    values: Array, columns: Array, starts: Array, places: Array, width: int
) -> tuple[Array, Array, Array]:
    kept, renumbered = np.empty(len(values) + 1), np.empty(len(values) + 1, np.uint32)
    new_starts, count = np.zeros_like(starts), np.uint64(0)
    for i in range(len(starts) - 1):
        for at in range(starts[i], starts[i + 1]):
            # Every entry is written, and most are overwritten: a branch would be mispredicted.
            place = places[columns[at]]
            kept[count], renumbered[count] = values[at], place
            count += np.uint64(place < width)
        new_starts[i + 1] = count
    return kept[:count], renumbered[:count], new_starts


@compiled
def _compress(dense: Array, values: Array, columns: Array, starts: Array, limit: int) -> bool:
    count = np.uint64(0)
    for i in range(len(dense)):
        first = count
        for j in range(dense.shape[1]):
            columns[count] = j
            count += np.uint64(dense[i, j] != 0)
        if count > limit:
            return False
        for at in range(first, count):
            values[at] = dense[i, columns[at]]
        starts[i + 1] = count
    return True


@compiled
def _has_duplicates(columns: Array, starts: Array, width: int) -> bool:
    last_row = np.full(width, -1)
    for i in range(len(starts) - 1):
        for j in columns[starts[i] : starts[i + 1]]:
            if last_row[j] == i:
                return True
            last_row[j] = i
    return False
