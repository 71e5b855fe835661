"""Some consecutive rows of X. Whatever their storage, products are taken in float64."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from minrisk.runtime.arrays import Array

CACHED_ENTRIES = 2**16
# Picking out a column of a dense block costs about as much as multiplying by this many.
COLUMN_SELECTION_COST = 16
# With so few columns and so many rows, BLAS's symmetric product is slower than its general one.
NARROW_COLUMNS, NARROW_ROWS = 12, 4096


class Block(ABC):
    shape: tuple[int, int]

    @abstractmethod
    def matvec(self, weights: Array) -> Array:
        """`X @ weights`, for a matrix with a column per output. Each column is contiguous."""

    @abstractmethod
    def rmatvec(self, values: Array) -> Array:
        """`X.T @ values`."""

    @abstractmethod
    def squared(self) -> Block:
        """`X * X`."""

    def squared_rmatvec(self, values: Array) -> Array:
        """`(X * X).T @ values`."""
        return self.squared().rmatvec(values)

    @abstractmethod
    def gram(self, weights: Array) -> Array:
        """`AᵀWA` for `A = [X, 1]`. No weight may be negative."""

    @abstractmethod
    def select(self, columns: Array) -> Block:
        """Some distinct columns, in the given order."""

    @abstractmethod
    def csr_arrays(self) -> tuple[Array, Array, Array]:
        """The values, their columns, and where each row starts. A dense block has no columns."""


class DenseBlock(Block):
    def __init__(self, values: Array) -> None:
        self.values, self.shape = values, (values.shape[0], values.shape[1])

    def matvec(self, weights: Array) -> Array:
        if COLUMN_SELECTION_COST * np.count_nonzero(weights) < weights.size:
            used = np.flatnonzero(weights.any(axis=1))
            return np.asarray(weights[used].T @ self.values[:, used].T).T
        return np.asarray(weights.T @ self.values.T).T

    def rmatvec(self, values: Array) -> Array:
        return np.asarray((values.T @ self.values).T)

    def squared(self) -> Block:
        return DenseBlock(np.square(self.values, dtype=np.float64))

    def squared_rmatvec(self, values: Array) -> Array:
        if values.shape[1] == 1 and self._needs_no_copy(values):
            return np.asarray(values[0] * np.einsum("ij,ij->j", self.values, self.values)[:, None])
        # In pieces that fit in cache, cut so that they read memory in order.
        axis = int(self.values.strides[1] > self.values.strides[0])
        size = max(4, CACHED_ENTRIES // max(self.shape[1 - axis], 1))
        total = np.zeros((self.shape[1], values.shape[1]))
        for start in range(0, self.shape[axis], size):
            piece, whole = slice(start, start + size), slice(None)
            rows, columns = (whole, piece) if axis else (piece, whole)
            total[columns] += DenseBlock(self.values[rows, columns]).squared().rmatvec(values[rows])
        return total

    def gram(self, weights: Array) -> Array:
        width, total = self.shape[1], np.zeros((self.shape[1] + 1,) * 2)
        if self._needs_no_copy(weights):
            np.multiply(self.values.T @ self.values, weights[0], out=total[:-1, :-1])
            total[-1, :-1] = total[:-1, -1] = weights @ self.values
            total[-1, -1] = weights.sum()
            return total
        if 0 < width <= NARROW_COLUMNS and self.shape[0] >= NARROW_ROWS:
            return self._narrow_gram(weights)
        size, roots = max(CACHED_ENTRIES // (width + 1), min(8 * width, 2048)), np.sqrt(weights)
        order: Literal["C", "F"] = "F" if self.values.strides[0] < self.values.strides[1] else "C"
        for start in range(0, self.shape[0], size):
            values, factors = self.values[start : start + size], roots[start : start + size]
            if 4 * np.count_nonzero(factors) < 3 * len(factors):
                values, factors = values[factors != 0], factors[factors != 0]
            scaled = _workspace(len(values) * (width + 1)).reshape(-1, width + 1, order=order)
            scaled[:, -1] = factors
            np.einsum("ij,i->ij", values, factors, out=scaled[:, :-1])
            total += scaled.T @ scaled
        return total

    def _narrow_gram(self, weights: Array) -> Array:
        width, total = self.shape[1], np.zeros((self.shape[1] + 1,) * 2)
        for start in range(0, self.shape[0], size := CACHED_ENTRIES // (width + 1)):
            values = self.values[start : start + size]
            weighted = _workspace(len(values) * (width + 1)).reshape(width + 1, -1)
            weighted[-1] = weights[start : start + size]
            np.multiply(values.T, weighted[-1], out=weighted[:-1])
            total[:, :-1] += weighted @ values
        total[-1, -1] = weights.sum()
        return np.tril(total) + np.tril(total, -1).T

    def _needs_no_copy(self, weights: Array) -> bool:
        """Whether products need no copy, for the weights or for their precision."""
        is_uniform = weights.size > 0 and (weights == weights[0]).all()
        return bool(is_uniform and self.values.dtype == np.float64)

    def select(self, columns: Array) -> Block:
        # Indexing would transpose rows that are contiguous, at three times the cost.
        is_row_major = self.values.flags.c_contiguous
        return DenseBlock(self.values.take(columns, 1) if is_row_major else self.values[:, columns])

    def csr_arrays(self) -> tuple[Array, Array, Array]:
        starts = np.arange(self.shape[0] + 1, dtype=np.uint64) * np.uint64(self.shape[1])
        return np.ascontiguousarray(self.values).ravel(), np.empty(0, np.uint32), starts


_per_thread = threading.local()


def _workspace(entries: int) -> Array:
    """Dask's workers hand freed memory straight back, so a new array would fault in every page."""
    if entries > CACHED_ENTRIES:
        return np.empty(entries)
    if not hasattr(_per_thread, "space"):
        _per_thread.space = np.empty(CACHED_ENTRIES)
    return np.asarray(_per_thread.space[:entries])
