"""A feasible dual point for softmax, at a cost that is linear in the number of classes.

The dual point is `q − e`, where each row's `q` must be probabilities, and the intercepts require
each class's total under `q` to be its true one. So the probabilities that Newton's step predicts
are kept positive, and then take a step along the intercepts alone, by conjugate gradients.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from minrisk.linalg.rows import Chunk, Rows
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.duality_gap import FEASIBILITY, ByChunk
from minrisk.solvers.convex.outcome import by_chunk
from minrisk.solvers.convex.smooth.softmax_curvature import SoftmaxRows

# The step leaves each probability at least this share of itself.
MIN_SHARE = 0.05
MAX_PRODUCTS = 500


def softmax_dual(problem: Problem, labels: Array, theta: Array, step: Array) -> ByChunk:
    """For the quadratic model at `theta`, after this `step`."""
    rows = problem.rows
    dual = np.empty((rows.count, rows.outputs), order="F")

    def at(chunk: Chunk) -> SoftmaxRows:
        return SoftmaxRows(dual[chunk.span], labels[chunk.span], np.ones(len(chunk.y)))

    def predict(chunk: Chunk) -> tuple[()]:
        before = SoftmaxRows.at(chunk.matvec(theta), labels[chunk.span], np.ones(len(chunk.y)))[0]
        own, slopes, moves = before.at_labels, before.slopes, before.matvec(chunk.matvec(step))
        at_label = np.maximum(1 + slopes[own] + moves[own], MIN_SHARE * (1 + slopes[own]))
        slopes += np.maximum(moves, (MIN_SHARE - 1) * slopes, out=moves)
        slopes[own] = 0.0
        slopes[own] = -(others := slopes.sum(axis=1))
        dual[chunk.span] = slopes / (others + at_label)[:, None]
        return ()

    def move(chunk: Chunk) -> tuple[()]:
        dual[chunk.span] += at(chunk).matvec(np.full_like(dual[chunk.span], shift))
        return ()

    rows.reduce(predict)
    if problem.hypothesis.intercept:
        shift = _intercept_step(rows, at)
        rows.reduce(move)
    return by_chunk(dual)


def _intercept_step(rows: Rows, at: Callable[[Chunk], SoftmaxRows]) -> Array:
    """Newton's step, under Jacobi's preconditioner."""
    classes = rows.outputs

    def sums(chunk: Chunk) -> tuple[Array, Array, Array]:
        own, weights = at(chunk), chunk.weights
        square = weights @ np.square(own.slopes[own.at_labels])
        return weights @ own.slopes, weights @ own.hessian_diagonal(), square

    def product(shift: Array) -> Array:
        def part(chunk: Chunk) -> Array:
            """With `u = q − e`, a row's product is `u·(shift − qᵀshift) − e·uᵀshift`."""
            own = at(chunk)
            excess = own.slopes @ shift
            means = (chunk.weights * (shift[own.labels] + excess)) @ own.slopes
            return np.asarray(means + np.bincount(own.labels, chunk.weights * excess, classes))

        # The last term fixes the common shift of all classes, which has no effect.
        fixed = diagonal * (diagonal @ shift / diagonal.sum())
        return np.asarray(gradient * shift - rows.sum(part) + fixed)

    gradient, diagonal, square = rows.reduce(sums)
    hessian = LinearOperator((classes, classes), product, dtype=float)
    jacobi = LinearOperator((classes, classes), lambda residual: residual / diagonal, dtype=float)
    allowed = FEASIBILITY / 10 * np.sqrt(square * rows.design.total)
    return np.asarray(
        cg(hessian, -gradient, rtol=0, atol=allowed, maxiter=MAX_PRODUCTS, M=jacobi)[0]
    )
