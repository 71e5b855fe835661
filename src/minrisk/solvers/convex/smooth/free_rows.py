"""Newton's step along the free rows of theta, for too many classes to form its Hessian.

Conjugate gradients find it, with one Gram matrix for all classes as their preconditioner.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from minrisk.linalg.rows import Chunk
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.cholesky import inverse_root
from minrisk.solvers.convex.duality_gap import free_rows
from minrisk.solvers.convex.hessian import CurvatureAt

MAX_PRODUCTS = 500
# The share of the slope that may be left. That slope is itself what a nearly exact step has left.
RESIDUAL = 1e-11


def complete_by_products(
    problem: Problem, curvature_at: CurvatureAt, gradient: Array, step: Array
) -> Array:
    """The step, changed so that it leaves the quadratic model no slope along the free rows."""
    rows, free = problem.rows, free_rows(problem)
    columns, count = np.flatnonzero(free[:-1]), int(free.sum())

    def sums(chunk: Chunk) -> tuple[Array, Array, Array]:
        curvature, narrow = curvature_at(chunk), chunk.select(columns)
        own, change = curvature.hessian_diagonal(), curvature.matvec(chunk.matvec(step))
        gram = narrow.X.gram(chunk.weights * own.sum(axis=1))
        return narrow.rmatvec(change), gram, chunk.weights @ own

    change, gram, totals = rows.reduce(sums)
    # Takes coordinates in which the Hessian is about the identity to the rows of theta.
    basis = np.zeros((len(columns) + 1, (root := inverse_root(gram[:count, :count])).shape[1]))
    basis[:count], scales = root, 1 / np.sqrt(np.maximum(totals / totals.sum(), 1e-12))
    roots = 1 / scales / np.linalg.norm(1 / scales)

    def product(flat: Array) -> Array:
        direction = basis @ (point := flat.reshape(-1, rows.outputs)) * scales

        def part(chunk: Chunk) -> Array:
            narrow = chunk.select(columns)
            return narrow.rmatvec(curvature_at(chunk).matvec(narrow.matvec(direction)))

        # The last term fixes the common shift of all classes, which has no effect.
        return np.ravel(basis.T @ rows.sum(part) * scales + np.outer(point @ roots, roots))

    slope = np.ravel(root.T @ (gradient[free] + change[:count]) * scales)
    hessian = LinearOperator((slope.size,) * 2, product, dtype=float)
    solved = cg(hessian, slope, rtol=RESIDUAL, maxiter=MAX_PRODUCTS)[0]
    completed = step.copy()
    completed[free] -= root @ solved.reshape(-1, rows.outputs) * scales
    return completed
