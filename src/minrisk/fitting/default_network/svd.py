"""The leading right singular vectors of a matrix, by randomized subspace iteration.

Halko, Martinsson and Tropp (2011), "Finding Structure with Randomness", algorithm 4.4.

A model keeps these vectors, and those of few rows span the rows themselves, as one vector may an
outlier. So rows with a high leverage count only in sums of several.
"""

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix

ITERATIONS, MIN_RELATIVE_VARIANCE = 2, 1e-6
# A row in the vectors' span has the leverage 1, or at most 1/2 if another row is the same.
MAX_LEVERAGE, POOLED_ROWS = 0.75, 3


def singular_vectors(X: Matrix, count: int, pool_size: int = POOLED_ROWS) -> Array:
    """As columns, in single precision. They are fewer if the rows are few, or of a low rank."""
    rng, rows = np.random.default_rng(0), X
    single, pooled = np.arange(X.shape[0]), np.empty(0, np.int64)
    while True:
        vectors, leverages = _subspace_iteration(rows, count)
        if not (is_exposed := leverages[: len(single)] > MAX_LEVERAGE).any():
            return vectors
        pooled = np.append(pooled, rng.permutation(single[is_exposed]))
        single = single[~is_exposed]
        rows = _pooling(single, pooled, pool_size, X.shape[0]) @ X


def _pooling(single: Array, pooled: Array, size: int, count: int) -> Matrix:
    """Selects the `single` rows, and then sums the `pooled` ones. Any left over are dropped."""
    sums = len(pooled) // size
    sizes = np.repeat([1, size], [len(single), sums])
    columns = np.append(single, pooled[: sums * size])
    weights = np.repeat(sizes**-0.5, sizes).astype(np.float32)
    return sparse.csr_array((weights, columns, np.append(0, sizes.cumsum())), (len(sizes), count))


def _subspace_iteration(X: Matrix, count: int) -> tuple[Array, Array]:
    """The vectors, and each row's leverage among its coordinates along them."""
    basis = np.random.default_rng(0).standard_normal((X.shape[0], count), np.float32)
    for iteration in range(ITERATIONS):
        basis = _orthonormal(X.T @ basis)
        image = np.asarray(X @ basis, np.float32)
        if iteration < ITERATIONS - 1:
            basis = _orthonormal(image)
    values, vectors = _eigenpairs(image)
    return basis @ vectors, np.square(image @ vectors) @ (1 / values)


def _orthonormal(columns: Array) -> Array:
    values, vectors = _eigenpairs(columns)
    return np.asarray(columns @ (vectors / np.sqrt(values)), np.float32)


def _eigenpairs(columns: Array) -> tuple[Array, Array]:
    """Of the Gram matrix, largest first."""
    values, vectors = np.linalg.eigh(columns.T @ columns)
    kept = np.flatnonzero(values > MIN_RELATIVE_VARIANCE * values.max(initial=0.0))[::-1]
    return values[kept], vectors[:, kept]
