"""The dual points of a loss that ties rows together, whose conjugate has no formula.

The tangent at any scores lies below the loss, so the slopes `u` there are a dual point. To meet the
dual's equalities, `u` is changed by `H·c`, for some change `c` of the scores. That multiplies each
row's probability in a risk set by `1 − (c − mean c)`, which leaves a distribution if `c` varies by
at most 1. The bound then falls by their Kullback-Leibler divergence, which is at most `cᵀHc`.
Boyd and Vandenberghe (2004), Convex Optimization, 3.3.1, have the conjugate of log-sum-exp.
"""

import numpy as np

from minrisk.linalg.rows import Chunk
from minrisk.losses.cox import RiskSetCurvature
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.basis import orthonormalise
from minrisk.solvers.convex.duality_gap import ByChunk, Certificate, duality_gap
from minrisk.solvers.convex.hessian import hessian
from minrisk.solvers.convex.outcome import by_chunk


def tangent(problem: Problem, theta: Array) -> tuple[Certificate, ByChunk]:
    """The slopes at theta, with the estimate of the gap that they give."""
    scores = problem.rows.matvec(theta)
    slopes = problem.loss.slopes(problem.rows.y, scores)[1]
    return duality_gap(problem, theta, lambda chunk: (scores, slopes)), by_chunk(slopes)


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
