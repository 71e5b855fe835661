"""The leading right singular vectors of a matrix, by randomized subspace iteration.

Halko, Martinsson and Tropp (2011), "Finding Structure with Randomness", algorithm 4.4.
"""

import numpy as np

from minrisk.runtime.arrays import Array, Matrix

ITERATIONS, MIN_RELATIVE_VARIANCE = 2, 1e-6


def singular_vectors(X: Matrix, count: int) -> Array:
    """As columns, in single precision. They are fewer if the matrix has a lower rank."""
    basis = np.random.default_rng(0).standard_normal((X.shape[0], count), np.float32)
    for iteration in range(ITERATIONS):
        basis = _orthonormal(X.T @ basis)
        image = np.asarray(X @ basis, np.float32)
        if iteration < ITERATIONS - 1:
            basis = _orthonormal(image)
    return np.asarray(basis @ _eigenpairs(image)[1])


def _orthonormal(columns: Array) -> Array:
    values, vectors = _eigenpairs(columns)
    return np.asarray(columns @ (vectors / np.sqrt(values)), np.float32)


def _eigenpairs(columns: Array) -> tuple[Array, Array]:
    """Of the Gram matrix, largest first."""
    values, vectors = np.linalg.eigh(columns.T @ columns)
    kept = np.flatnonzero(values > MIN_RELATIVE_VARIANCE * values.max(initial=0.0))[::-1]
    return values[kept], vectors[:, kept]
