"""Products with rows of numbers and category codes. Importing this imports Numba.

A one-hot column needs no multiplication, and a pair of categories has a table of counts as its
Gram block. Arrays by column have one more entry, for the code that stands for no level.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from minrisk.linalg.blocks import Block, DenseBlock
from minrisk.linalg.coded import CodedMatrix
from minrisk.linalg.simd import SIMD_WIDTH, fma, load, store, zeros
from minrisk.linalg.sparse import SparseBlock
from minrisk.runtime.arrays import Array
from minrisk.runtime.native import compiled

# So many rows stay in cache while each category has its turn. A loop over a row's few is slower.
TILE = 256


class CodedBlock(Block):
    def __init__(self, matrix: CodedMatrix) -> None:
        self.matrix, self.shape, self.numbers = matrix, matrix.shape, DenseBlock(matrix.numbers)
        starts = _row_starts(*matrix.codes.shape)
        self.indicators = SparseBlock(None, matrix.codes.ravel(), starts, matrix.width + 1)

    def matvec(self, weights: Array) -> Array:
        scores = self.indicators.matvec(np.vstack([weights, np.zeros(weights.shape[1])]))
        scores += self.numbers.matvec(weights[self.matrix.places])
        return scores

    def rmatvec(self, values: Array) -> Array:
        sums = self.indicators.rmatvec(values)[:-1]
        sums[self.matrix.places] = self.numbers.rmatvec(values)
        return sums

    def squared(self) -> Block:
        return CodedBlock(replace(self.matrix, numbers=np.square(self.matrix.numbers)))

    def gram(self, weights: Array) -> Array:
        matrix, width = self.matrix, self.shape[1]
        pairs, sums = np.zeros((width + 1,) * 2), zeros(width + 1, len(matrix.places) + 1)
        _count_pairs(matrix.numbers, matrix.codes, np.ascontiguousarray(weights), pairs, sums)
        mixed = sums[:, : len(matrix.places) + 1]
        places = np.append(matrix.places, width)
        np.fill_diagonal(pairs, mixed[:, -1])
        pairs[:, places], pairs[places] = mixed, mixed.T
        pairs[np.ix_(places, places)] = self.numbers.gram(weights)
        return pairs

    def select(self, columns: Array) -> Block:
        if not len(columns):
            return DenseBlock(np.empty((self.shape[0], 0)))
        return CodedBlock(self.matrix.select(columns))

    def csr_arrays(self) -> tuple[Array, Array, Array]:
        return SparseBlock.of(self.matrix.tocsr(), slice(0, self.shape[0])).csr_arrays()


def affine_rows(matrix: CodedMatrix, theta: Array) -> Array:
    """`[X, 1] @ theta`, in row order, which suits a theta of many columns."""
    out = matrix.numbers @ theta[matrix.places]
    _add_rows(matrix.codes, np.ascontiguousarray(theta), out)
    return np.asarray(out)


@compiled
def _add_rows(codes: Array, theta: Array, out: Array) -> None:
    last = len(theta) - 1
    for i in range(len(out)):
        for k in range(out.shape[1]):
            out[i, k] += theta[last, k]
        for c in range(codes.shape[1]):
            code = codes[i, c]
            if code < last:
                for k in range(out.shape[1]):
                    out[i, k] += theta[code, k]


@lru_cache(maxsize=8)
def _row_starts(rows: int, categories: int) -> Array:
    """Blocks of one shape share these."""
    return np.arange(rows + 1, dtype=np.uint64) * np.uint64(categories)


@compiled
def _count_pairs(numbers: Array, codes: Array, weights: Array, pairs: Array, mixed: Array) -> None:
    """`pairs` is for two levels, and `mixed` for a level with each number and with the intercept.

    A pair is counted in the row of its later category, and then copied across the diagonal.
    """
    ones, width = numbers.shape[1], mixed.shape[1]
    tile = np.zeros((TILE, width))
    tile[:, ones] = 1.0
    for first in range(0, len(codes), TILE):
        values, own, shares = numbers[first:][:TILE], codes[first:][:TILE], weights[first:][:TILE]
        for k in range(ones):
            for i in range(len(shares)):
                tile[i, k] = values[i, k]
        for category in range(own.shape[1]):
            for earlier in range(category):
                for i in range(len(shares)):
                    pairs[own[i, category], own[i, earlier]] += shares[i]
            for k in range(0, width, SIMD_WIDTH):
                for i in range(len(shares)):
                    at = own[i, category] * width + k
                    store(mixed, at, fma(load(mixed, at), shares[i], load(tile, i * width + k)))
    for level in range(len(pairs) - 1):
        for other in range(len(pairs) - 1):
            if pairs[level, other] != 0:
                pairs[other, level] = pairs[level, other]
