"""The dual points of a loss that ties rows together, whose conjugate has no formula.

The tangent at any scores lies below the loss, so the slopes `u` there are a dual point. To meet the
dual's equalities, `u` is changed by `H·c`, for some change `c` of the scores. That multiplies each
row's probability in a risk set by `1 − (c − mean c)`, which leaves a distribution if `c` varies by
at most 1. The bound then falls by their Kullback-Leibler divergence, which is at most `cᵀHc`.
Boyd and Vandenberghe (2004), Convex Optimization, 3.3.1, have the conjugate of log-sum-exp.
"""

import numpy as np

from minrisk.linalg.rows import Chunk
from minrisk.losses.cox import PartialLikelihood, RiskSetCurvature
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.basis import orthonormalise
from minrisk.solvers.convex.duality_gap import Certificate, gap_from_sums
from minrisk.solvers.convex.hessian import hessian


def tangent(problem: Problem, theta: Array, loss: float, gradient: Array, u: Array) -> Certificate:
    """The estimate of the gap from the loss's slopes `u` at theta, which takes no further pass."""
    weights, sizes = problem.rows.normalised_weights, np.abs(u[:, 0])
    assert isinstance(problem.loss, PartialLikelihood)
    moments = weights @ sizes, (weights * sizes) @ sizes, problem.loss.cancelled
    return gap_from_sums(problem, theta, (loss, loss, 1.0, gradient, *moments))


class Curvatures:
    """The loss's curvature at theta, by some of the columns and the intercept."""

    def __init__(self, problem: Problem, theta: Array, columns: Array | None = None) -> None:
        self.whole: Chunk = problem.rows.reduce(lambda chunk: (chunk,))[0]
        self.chunk = self.whole if columns is None else self.whole.select(columns)
        curvature = problem.loss.quadratic_expansion(self.whole.y, self.whole.matvec(theta))[2]
        assert isinstance(curvature, RiskSetCurvature)
        self.curvature = curvature

    def hessian(self, transform: Array | None) -> Array:
        return hessian(self.chunk, self.curvature, transform)

    def correction(self, violation: Array) -> tuple[Array, float, float]:
        """Takes this off the dual gradient: the change of all of it, the cost, and a condition."""
        count = len(violation)
        basis = orthonormalise(self.hessian, np.zeros(count), np.ones(count, bool))
        moves = self.chunk.matvec(basis.vectors @ (basis.vectors.T @ violation))
        product = self.curvature.matvec(moves)
        cost = abs(self.whole.mean(moves * product))
        is_valid = self.curvature.spread_of(moves) <= 1
        return self.whole.rmatvec(product), cost if is_valid else np.inf, basis.condition
