"""Products with rows of numbers and category codes. Importing this imports Numba.

A one-hot column needs no multiplication, and a pair of categories has a table of counts as its
Gram block. Arrays by column have one more entry, for the code that stands for no level.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from minrisk.arrays import Array
from minrisk.design.blocks import Block, DenseBlock
from minrisk.design.coded import CodedMatrix
from minrisk.design.sparse import SparseBlock
from minrisk.native import compiled


class CodedBlock(Block):
    def __init__(self, matrix: CodedMatrix) -> None:
        self.matrix, self.shape = matrix, matrix.shape

    def times(self, weights: Array) -> Array:
        return self._times(self.matrix.numbers, weights)

    def gather(self, values: Array) -> Array:
        return self._gather(self.matrix.numbers, values)

    def gather_squares(self, values: Array) -> Array:
        return self._gather(np.square(self.matrix.numbers), values)

    def squares_times(self, weights: Array) -> Array:
        return self._times(np.square(self.matrix.numbers), weights)

    def gram(self, weights: Array) -> Array:
        matrix, width = self.matrix, self.shape[1]
        pairs, mixed = np.zeros((width + 1,) * 2), np.zeros((width + 1, len(matrix.places) + 1))
        _count_pairs(matrix.numbers, matrix.codes, np.ascontiguousarray(weights), pairs, mixed)
        places = np.append(matrix.places, width)
        pairs[:, places] = mixed
        pairs[-1] = 0.0
        result = pairs + pairs.T
        np.fill_diagonal(result, result.diagonal() + mixed[:, -1])
        result[np.ix_(places, places)] = DenseBlock(matrix.numbers).gram(weights)
        return result

    def select(self, columns: Array) -> Block:
        if not len(columns):
            return DenseBlock(np.empty((self.shape[0], 0)))
        matrix, renumbered = self.matrix, np.full(self.shape[1] + 1, len(columns), np.uint32)
        renumbered[columns] = np.arange(len(columns))
        kept = renumbered[matrix.places] < len(columns)
        numbers = np.ascontiguousarray(matrix.numbers[:, kept])
        changed = {"places": renumbered[matrix.places[kept]], "codes": renumbered[matrix.codes]}
        return CodedBlock(replace(matrix, numbers=numbers, width=len(columns), **changed))

    def by_rows(self) -> tuple[Array, Array, Array]:
        return SparseBlock.of(self.matrix.tocsr(), slice(0, self.shape[0])).by_rows()

    def _times(self, numbers: Array, weights: Array) -> Array:
        out = np.ascontiguousarray(numbers @ weights[self.matrix.places])
        padded = np.zeros((len(weights) + 1, weights.shape[1]))
        padded[:-1] = weights
        _add_levels(self.matrix.codes, padded, out)
        return out

    def _gather(self, numbers: Array, values: Array) -> Array:
        out = np.zeros((self.shape[1] + 1, values.shape[1]))
        _sum_by_level(self.matrix.codes, np.ascontiguousarray(values), out)
        out[self.matrix.places] = (values.T @ numbers).T
        return out[:-1]


@compiled
def _add_levels(codes: Array, weights: Array, out: Array) -> None:
    flat, outputs = weights.ravel(), out.shape[1]
    for i in range(len(codes)):
        if outputs == 1:
            total = 0.0
            for category in range(codes.shape[1]):
                total += flat[codes[i, category]]
            out[i, 0] += total
        else:
            for category in range(codes.shape[1]):
                j = codes[i, category]
                for k in range(outputs):
                    out[i, k] += weights[j, k]


@compiled
def _sum_by_level(codes: Array, values: Array, out: Array) -> None:
    flat, outputs = out.ravel(), out.shape[1]
    for i in range(len(codes)):
        if outputs == 1:
            value = values[i, 0]
            for category in range(codes.shape[1]):
                flat[codes[i, category]] += value
        else:
            for category in range(codes.shape[1]):
                j = codes[i, category]
                for k in range(outputs):
                    out[j, k] += values[i, k]


@compiled
def _count_pairs(numbers: Array, codes: Array, weights: Array, pairs: Array, mixed: Array) -> None:
    """Each pair of levels is added on one side of the diagonal. `mixed` ends with the intercept."""
    ones = numbers.shape[1]
    for i in range(len(codes)):
        weight = weights[i]
        for category in range(codes.shape[1]):
            j = codes[i, category]
            for earlier in range(category):
                pairs[codes[i, earlier], j] += weight
            for k in range(ones):
                mixed[j, k] += weight * numbers[i, k]
            mixed[j, ones] += weight
