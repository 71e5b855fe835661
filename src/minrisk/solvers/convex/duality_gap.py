"""The duality gap: the objective less a lower bound on it, from a feasible dual point.

By the Fenchel-Young inequality, `loss(y, z) ≥ u·z − loss*(y, u)`. So for every θ and u,

    P(θ) ≥ D(u) = −mean(loss*(y, u)) − R*(−Xᵀu),    if Xᵀu = 0 on the free rows of theta.

Solvers propose `u`, and this module evaluates `P(θ) − D(u)` in float64 on all rows. It overlooks
rounding in `Xᵀu`, so its gap only tells a solver when to stop. `verification` makes it a bound.
Boyd and Vandenberghe (2004), Convex Optimization, chapter 5.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minrisk.linalg.rows import Chunk, Maximum
from minrisk.losses import ConvexLoss
from minrisk.problem import Problem
from minrisk.regularizers import ConvexPenalty
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.basis import EPSILON

ROUNDING = 16 * EPSILON
# A violation is overlooked if changing a column by this share of its size would remove it.
FEASIBILITY = 1e-13
# Slopes that are read off a proximal step have more rounding.
GENERAL_FEASIBILITY = 1e-11
ILL_CONDITIONED = 1e7
# Gives a chunk's part of an array with an entry for each row and output.
ByChunk = Callable[[Chunk], Array]


@dataclass(frozen=True)
class DualSums:
    """What the bound needs of a dual point `u`, and of the scores `z` that it was proposed for."""

    # The mean of `u·z − conjugate(y, u)`, less the floor.
    value: float
    # `Xᵀu`, and what `u` must be divided by for its conjugate to be finite.
    dual_gradient: Array
    rescaling: float
    # The mean of `|u|`, and its root mean square.
    mean_abs: float
    rms: float
    # The rounding in sums of the loss and the targets, and that in the scores.
    sum_rounding: float
    score_rounding: float


@dataclass(frozen=True)
class Certificate:
    objective: float
    loss: float
    gap: float
    # What float64 cannot resolve in the objective.
    rounding: float
    sums: DualSums | None = field(default=None, repr=False)
    # How much the columns magnify rounding, if that is known.
    condition: float = np.nan

    @property
    def bound(self) -> float:
        """The optimum is no lower than this."""
        return self.objective - self.gap

    @property
    def is_ill_conditioned(self) -> bool:
        return self.condition > ILL_CONDITIONED

    def proves_optimal(self, problem: Problem, tol: float) -> bool:
        return self.gap <= tol * problem.null + self.rounding < np.inf

    def __add__(self, other: "Certificate") -> "Certificate":
        """For problems with separate parameters, taken together."""
        return Certificate(
            self.objective + other.objective,
            self.loss + other.loss,
            self.gap + other.gap,
            self.rounding + other.rounding,
            condition=np.fmax(self.condition, other.condition),
        )


def free_rows(problem: Problem) -> Array:
    """The rows of theta that can move at no cost."""
    return np.append(problem.penalty.free, problem.hypothesis.intercept)


def active_rows(problem: Problem) -> Array:
    """The rows of theta that can move at all."""
    return np.append(np.ones(problem.rows.columns, dtype=bool), problem.hypothesis.intercept)


def certify(problem: Problem, theta: Array, dual: ByChunk, noise: float = 0.0) -> Certificate:
    """`duality_gap`, where the scores at `theta` are not at hand."""
    return duality_gap(problem, theta, lambda chunk: (chunk.matvec(theta), dual(chunk)), noise)


def duality_gap(
    problem: Problem,
    theta: Array,
    propose: Callable[[Chunk], tuple[Array, Array]],
    noise: float = 0.0,
) -> Certificate:
    """Estimate the primal objective at `theta` less the dual objective at a dual point.

    `propose` gives a chunk's scores at `theta` and its dual point. `noise` is the root mean square
    of any terms that cancelled in the dual point.
    """
    loss = problem.convex_loss

    def partial_sums(chunk: Chunk) -> tuple[Any, ...]:
        scores, proposal = propose(chunk)
        u, rescaling = project_dual(loss, chunk.y, proposal)
        magnitudes = np.abs(u)
        return (
            chunk.mean(loss.derivatives(chunk.y, scores, 0, often=loss.asymptotic)[0]),
            chunk.mean(loss.affine_minorant(chunk.y, u, scores)),
            Maximum(rescaling),
            chunk.rmatvec(u),
            chunk.mean(magnitudes),
            chunk.mean(u * u),
            chunk.mean(magnitudes * loss.conjugate_scale(chunk.y) + loss.cancellation(chunk.y)),
        )

    return gap_from_sums(problem, theta, problem.rows.reduce(partial_sums), noise)


def gap_from_sums(
    problem: Problem, theta: Array, totals: tuple[Any, ...], noise: float = 0.0
) -> Certificate:
    """`totals` are those that `duality_gap` takes over the rows."""
    sizes = problem.rows.design.scales
    mean_loss, value, rescaling, dual_gradient, mean_abs, square, cancelled = totals
    objective, rms = mean_loss + problem.penalty.value([theta[:-1]]), float(np.sqrt(square))
    score_bound = rms * float(sizes @ np.linalg.norm(theta, axis=1))
    roundings = ROUNDING * (abs(objective) + cancelled), EPSILON / 2 * score_bound
    sums = DualSums(value - problem.floor, dual_gradient, rescaling, mean_abs, rms, *roundings)

    # u = 0 is always feasible, and gives the floor.
    dual_value, penalty, weights = 0.0, problem.penalty, theta[:-1]
    tolerance = FEASIBILITY if penalty.has_kernels else GENERAL_FEASIBILITY
    free, slack = free_rows(problem), tolerance * sizes[:, None] * (rms + noise)
    if (np.abs(dual_gradient[free]) <= slack[free]).all():
        # As on free columns, an excess that is rounding is charged at the present weights.
        slopes = np.where(free[:-1, None], 0.0, -dual_gradient[:-1])
        if penalty.has_kernels:
            subgradient = problem.norms.project_dual_ball(slopes)
        else:
            subgradient = nearest_subgradient(problem, theta, sums)
        slopes = np.clip(subgradient, slopes - slack[:-1], slopes + slack[:-1])
        value = sums.value + np.vdot(slopes, weights)
        dual_value = dual_objective(penalty, value, slopes, weights, rescaling)
    gap = max(objective - problem.floor - dual_value, 0.0)
    rounding = roundings[0] + ROUNDING * score_bound
    return Certificate(objective, mean_loss, float(gap), rounding, sums)


def dual_objective(
    penalty: ConvexPenalty,
    value: float,
    slopes: Array,
    weights: Array,
    rescaling: float,
    uncertainty: Array | float = 0.0,
) -> float:
    """How far the dual is above the floor, from its `value` without the penalty's conjugate."""
    dual_value = 0.0
    for cost, divisor in penalty.dual_bounds(slopes, weights, uncertainty):
        # The dual is concave, so this much of its value survives dividing u.
        dual_value = np.fmax(dual_value, (value - cost) / np.maximum(rescaling, divisor))
    return float(dual_value)


def nearest_subgradient(problem: Problem, theta: Array, sums: DualSums) -> Array:
    """The penalty's slopes at theta that come closest to balancing the dual gradient."""
    squares = np.square(sums.rms * problem.rows.design.scales[:-1, None])
    steps = (problem.null or 1.0) / np.where(squares > 0, squares, 1.0) * np.ones_like(theta[:-1])
    return problem.penalty.subgradient(theta[:-1], -sums.dual_gradient[:-1], steps)


def project_dual(loss: ConvexLoss, y: Array, proposal: Array) -> tuple[Array, float]:
    """A dual point, and what it must be divided by for its conjugate to be finite."""
    lower, upper = loss.dual_bounds(y)
    if isinstance(lower, float) and isinstance(upper, float):
        # Bounds on both sides of 0 can be met by scaling, which keeps the equalities.
        return proposal, float(np.max([1.0, proposal.min() / lower, proposal.max() / upper]))
    u = np.minimum(np.maximum(proposal, lower), upper)
    # Clipping would break a coupled loss's other condition, that each row sums to 0.
    return u, np.inf if loss.coupled and np.abs(u - proposal).max() > ROUNDING else 1.0
