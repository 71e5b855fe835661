"""The range of strengths over which a penalty matters.

The lasso leaves no weight from `λ_max = max |xⱼᵀu|` on, with `u` the slopes of the null model.
Friedman, Hastie and Tibshirani (2010), Regularization paths for generalized linear models via
coordinate descent, 2.5.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from minrisk.linalg.rows import Chunk
from minrisk.losses.cox import PartialLikelihood
from minrisk.problem import Controls, Problem
from minrisk.regularizers import ConvexPenalty
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.basis import EPSILON
from minrisk.solvers.convex.dispatch import minimise
from minrisk.solvers.convex.smooth.softmax_steps import has_many_classes

PROBES = 8


@dataclass(frozen=True)
class StrengthRange:
    # A sparse penalty leaves no weight at this strength, and L2 almost none.
    largest: float
    # Below this, even the column with the smallest unit is hardly held back.
    smallest: float
    # Down to this, the L2 part of a penalty leaves almost no weight, whatever its L1 part does.
    ridge_largest: float = np.inf


def strength_range(problem: Problem, penalty: ConvexPenalty) -> StrengthRange:
    """Read off the slopes of the model that has only the unpenalized columns."""
    shape = penalty.outline
    design, loss, columns = problem.rows.design, problem.loss, np.flatnonzero(shape.excluded)
    null_problem = problem.penalized(shape).select_columns(columns)
    # The best constant of many classes is known, and a Hessian of their intercepts is large.
    is_known = has_many_classes(problem) and not len(columns)
    is_solved = (loss.smooth or loss.piecewise_linear) and not is_known
    dual = minimise(null_problem, Controls()).dual if is_solved else None
    constant = problem.best_intercept if is_known else np.zeros(problem.rows.outputs)

    def sums(chunk: Chunk) -> tuple[float, Array | float]:
        scores = np.broadcast_to(constant, (len(chunk.y), len(constant)))
        slopes = dual(chunk.select(columns)) if dual else loss.slopes(chunk.y, scores)[1]
        return chunk.mean(np.square(slopes)), chunk.rmatvec(slopes) if shape.l1 else 0.0

    square, gradient = problem.rows.reduce(sums)
    squares = np.square(design.scales[:-1]) / design.total
    variances = squares - np.square(design.means) * problem.hypothesis.intercept
    if isinstance(loss, PartialLikelihood) and np.ptp(loss.sets.components):
        variances = _variances_within_sets(problem, loss)
    squares, variances = (values / np.ravel(penalty.factors) for values in (squares, variances))
    # Sparse sums are taken a row at a time, so their rounding grows with the rows.
    rounding = 1e-14 + EPSILON * problem.rows.count * design.is_sparse
    variances = variances[~shape.excluded & (variances > rounding * squares)]
    if not (len(variances) and square > 0 and problem.null > 0):
        return StrengthRange(1.0, 1.0)
    curvature = square / problem.null / (shape.l2 or 1.0)
    ridge = StrengthRange(10 * curvature * variances.sum(), 0.01 * curvature * variances.min())
    if is_known and problem.hypothesis.intercept:
        # A class's curvature is about its share of the rows.
        shares = softmax(constant) * problem.null / square * design.total
        ridge = StrengthRange(ridge.largest * shares.max(), ridge.smallest * shares.mean())
    if not shape.l1:
        return ridge
    # At the very strength where the first weight would enter, a piecewise linear loss has a tie.
    dual_gradient = 1.001 * shape.norms(gradient[:-1] / penalty.factors).max()
    noise = np.sqrt(square * variances.min() / problem.rows.count)
    largest = dual_gradient if dual_gradient > 1e-6 * noise else noise
    lasso = StrengthRange(largest / shape.l1, min(0.1 * noise, 0.1 * largest) / shape.l1)
    if not shape.l2:
        return lasso
    # The L1 part's range follows the target's unit and the L2 part's need not, so the two can lie
    # many decades apart.
    return StrengthRange(lasso.largest, min(lasso.smallest, ridge.smallest), ridge.largest)


def _variances_within_sets(problem: Problem, loss: PartialLikelihood) -> Array:
    """Differences between strata tell Cox's model nothing. Random probes give the rough size."""
    weights, sets = loss.weights, loss.sets
    counts = (weights > 0) & (sets.components > 0)
    probes = np.random.default_rng(0).standard_normal((len(weights), PROBES))
    probes = sets.centred(probes / np.sqrt(np.where(counts, weights, 1.0))[:, None], weights)
    sums = problem.rows.sum(lambda chunk: chunk.rmatvec(probes * counts[:, None]))
    return np.asarray(np.square(sums[:-1]).mean(axis=1) / problem.rows.design.total)
