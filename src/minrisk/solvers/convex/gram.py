"""Weighted products of the design `[X, 1]` with itself."""

import numpy as np
from scipy import sparse

from minrisk.arrays import Array, Matrix


def with_ones(X: Matrix) -> Array:
    dense = X.toarray() if sparse.issparse(X) else X
    return np.column_stack([dense, np.ones(X.shape[0])])


def gram(X: Matrix, weights: Array, transform: Array | None = None) -> Array:
    """`AᵀWA` for `A = [X, 1]`, or for `A = [X, 1] @ transform`. Weights must not be negative.

    Transforming the rows first keeps digits that the product would lose to collinear columns.
    """
    roots = np.sqrt(weights)
    if transform is not None:
        scaled = (X @ transform[:-1] + transform[-1]) * roots[:, None]
        return np.asarray(scaled.T @ scaled)
    result = np.empty((X.shape[1] + 1,) * 2)
    if sparse.issparse(X):
        result[:-1, :-1] = (X.T @ (sparse.diags_array(weights) @ X)).toarray()
    else:
        scaled = X * roots[:, None]
        result[:-1, :-1] = scaled.T @ scaled
    result[-1, :-1] = result[:-1, -1] = weights @ X
    result[-1, -1] = weights.sum()
    return result


def coupled_gram(design: Array, weights: Array, diagonal: Array, coupling: Array) -> Array:
    """The Hessian for a loss that ties outputs together, indexed by (column, output) pairs."""
    (rows, columns), outputs = design.shape, diagonal.shape[1]
    scaled = design * np.sqrt(weights)[:, None]
    result = np.zeros((columns, outputs, columns, outputs))
    square = result.reshape(columns * outputs, -1)
    block_rows = max(64, 2**18 // len(square))
    for start in range(0, rows, block_rows):
        block = slice(start, start + block_rows)
        spread = (scaled[block, :, None] * coupling[block, None, :]).reshape(-1, len(square))
        square -= spread.T @ spread
    for output in range(outputs):
        # Replacing the diagonal blocks, not adding to them, avoids cancellation in p − p².
        own = diagonal[:, output] - coupling[:, output] ** 2
        result[:, output, :, output] = scaled.T @ (scaled * own[:, None])
    return square
