"""The Hessian of the mean loss, `AᵀWDA`, with `D` the second derivatives of each row's loss.

Theta's entries are taken row by row. For softmax, a row's `D` is `diag(p) − ppᵀ`.
Bishop (2006), Pattern Recognition and Machine Learning, sections 4.3.3 and 4.3.4.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations

import numpy as np

from minrisk.linalg import Block, DenseBlock
from minrisk.linalg.blocks import CACHED_ENTRIES
from minrisk.linalg.rows import Chunk, Rows
from minrisk.losses import Curvature
from minrisk.runtime.arrays import Array

MIN_COLUMNS, ROUNDING_ONLY = 16, 1e-26
CurvatureAt = Callable[[Chunk], Curvature]
_triangle = lru_cache(maxsize=8)(np.triu_indices)


def gram(chunk: Chunk, weights: Array, transform: Array | None = None) -> Array:
    """`AᵀWA` for `A = [X, 1]`, or for `A = [X, 1] @ transform`.

    Transforming the rows first keeps digits that the product would lose to collinear columns.
    """
    if transform is None:
        return chunk.X.gram(weights)
    return DenseBlock(chunk.matvec(transform)).gram(weights)[:-1, :-1]


def hessian(chunk: Chunk, curvature: Curvature, transform: Array | None = None) -> Array:
    """A chunk's part of the Hessian, by theta or by the coordinates that `transform` maps to it."""
    if curvature.ties_rows:
        return _by_products(chunk, curvature, transform)
    outputs = curvature.diagonal.shape[1]
    block = chunk.X if transform is None else DenseBlock(chunk.matvec(transform))
    if curvature.coupling is not None:
        result = _coupled(block, chunk.weights, curvature.coupling)
    elif outputs == 1:
        result = block.gram(chunk.weights * curvature.diagonal[:, 0])[:, None, :, None]
    else:
        result = np.zeros((block.shape[1] + 1, outputs) * 2)
        for k in range(outputs):
            result[:, k, :, k] = block.gram(chunk.weights * curvature.diagonal[:, k])
    if transform is not None:
        result = result[:-1, :, :-1]
    return result.reshape((len(result) * outputs,) * 2)


def hessian_product(rows: Rows, curvature_at: CurvatureAt, direction: Array) -> Array:
    """`Aᵀ·W·D·A·direction`, by one pass over the rows."""
    return rows.sum(
        lambda chunk: chunk.rmatvec(curvature_at(chunk).matvec(chunk.matvec(direction)))
    )


def in_coordinates(matrix: Array, transform: Array) -> Array:
    """Restate a Hessian by theta as one by the coordinates that `transform` maps to theta."""
    rows, coordinates = transform.shape
    size = len(matrix) // rows * coordinates
    half = (transform.T @ matrix.reshape(rows, -1)).reshape(size, len(matrix))
    return np.asarray(transform.T @ half.T.reshape(rows, -1)).reshape(size, size)


def _by_products(chunk: Chunk, curvature: Curvature, transform: Array | None) -> Array:
    """From the curvature's products with a few columns at a time."""
    width, size = chunk.X.shape[1], max(MIN_COLUMNS, CACHED_ENTRIES // len(chunk.weights))
    count = width + 1 if transform is None else transform.shape[1]
    parts, squares = [np.empty((width + 1, 0))], [np.empty(0)]
    for start in range(0, count, size):
        places = np.arange(start, min(start + size, count))
        if transform is None:
            own = chunk.select(places[places < width])
            columns = own.matvec(np.eye(own.X.shape[1] + 1, len(places)))
        else:
            columns = chunk.matvec(transform[:, places])
        columns = np.ascontiguousarray(columns)
        parts.append(chunk.rmatvec(curvature.matvec(columns)))
        squares.append(np.einsum("i,ij,ij->j", chunk.weights, columns, columns))
    matrix = np.hstack(parts) if transform is None else transform.T @ np.hstack(parts)
    # A column that is constant in every risk set has no curvature but rounding.
    is_real = matrix.diagonal() > ROUNDING_ONLY * curvature.diagonal.mean() * np.hstack(squares)
    return np.asarray((matrix + matrix.T) / 2 * np.outer(is_real, is_real))


def _coupled(block: Block, weights: Array, probabilities: Array) -> Array:
    """Each pair of outputs has one Gram matrix. An output's own block is minus the sum of those
    with the others, which avoids the cancellation in `p − p²`."""
    width, outputs = block.shape[1] + 1, probabilities.shape[1]
    result = np.zeros((width, outputs, width, outputs))
    first, second = _triangle(outputs, 1)
    if width == 1:
        grams = ((probabilities.T * weights) @ probabilities)[first, second, None, None]
    else:
        pairs = combinations(probabilities.T, 2)
        grams = np.array([block.gram(weights * one * other) for one, other in pairs])
    result[:, first, :, second] = result[:, second, :, first] = -grams
    own = np.arange(outputs)
    result[:, own, :, own] = -result.sum(axis=3).transpose(1, 0, 2)
    return result
