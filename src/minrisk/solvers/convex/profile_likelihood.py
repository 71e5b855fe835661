"""Estimates the parameters φ of a loss, such as cut points, by their profile likelihood.

Newton's method minimises `min over θ of P(θ, φ)`, and θ is solved anew for each φ. The profile's
Hessian is the Schur complement `H_φφ − H_φθ·H_θθ⁻¹·H_θφ`, here taken along two directions of θ.
Pawitan (2001), In All Likelihood, 3.4.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from minrisk.linalg.rows import Chunk
from minrisk.losses.estimable import Estimable
from minrisk.losses.shifted import unshifted
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.outcome import Outcome, Trace

# Finds the weights for a fixed loss, from a start.
Inner = Callable[[Problem, Controls, Array | None], Outcome]

MAX_ROUNDS, MAX_STEP, HALVINGS = 60, 1.5, 4
# The weights are solved this much more closely, since their errors enter the parameters' slopes.
INNER_TOL = 0.01


class JointOutcome(NamedTuple):
    """`problem` has the estimate, and the outcome's gap allows for it as far as that is proven."""

    problem: Problem
    outcome: Outcome
    has_converged: bool


def minimise_jointly(
    problem: Problem, controls: Controls, start: Array | None, inner: Inner
) -> JointOutcome:
    tighter = replace(controls, tol=INNER_TOL * controls.tol)
    tolerance = controls.tol * problem.null
    point = _Point.at(problem, tighter, start, inner)
    trace, recession = Trace(controls) + point.outcome.trace, point.outcome.recession
    for _ in range(min(MAX_ROUNDS, controls.max_iter or MAX_ROUNDS)):
        if recession is not None or point.has_converged(tolerance):
            break
        for length in 0.5 ** np.arange(HALVINGS):
            start = problem.feasible(point.newton.theta_after(point.outcome.theta, length))
            trial = _Point.at(
                point.newton.problem_after(point.problem, length), tighter, start, inner
            )
            slack = trial.outcome.certificate.rounding + INNER_TOL * tolerance
            if trial.objective <= point.objective + slack:
                break
        else:
            break
        if (recession := trial.outcome.recession) is None:
            recession = _recession(point, trial)
        point, trace = trial, trace + trial.outcome.trace
    has_converged = recession is not None or point.has_converged(tolerance)
    # Near a parameter of 0, each step in its logarithm is about −1.
    if has_converged and (point.newton.step < -0.5).all() and (limit := point.estimate.at_zero()):
        point = _Point.at(problem.with_estimate(limit), tighter, point.outcome.theta, inner)
        trace += point.outcome.trace
    outcome = replace(point.outcome, trace=trace, recession=recession)
    if point.shortfall:
        # With no dual point at all, the floor is still a bound.
        found = outcome.certificate
        gap = min(found.gap + point.shortfall, found.objective - point.problem.floor)
        outcome = replace(outcome, certificate=replace(found, gap=gap))
    return JointOutcome(point.problem, outcome, has_converged)


@dataclass(frozen=True)
class ProfileStep:
    """Newton's `step` of the log parameters, from the best weights for them, and its `decrease`.

    The weights respond mostly by a `shift` of the intercept, and a common relative `growth`.
    """

    step: Array
    decrease: float
    shift: float
    growth: float

    @classmethod
    def at(cls, problem: Problem, theta: Array) -> Self:
        estimate, loss = problem.estimate, problem.loss
        assert estimate is not None
        is_open, ridge = _open_directions(problem, theta)

        def sums(chunk: Chunk) -> tuple[Any, ...]:
            scores, weights = chunk.matvec(theta), chunk.weights
            y, z = unshifted(chunk.y, scores)
            changes = np.array([np.ones(len(z)), scores[:, 0] - theta[-1, 0]])[is_open]
            weighted = changes * weights
            curvature = loss.quadratic_expansion(chunk.y, scores)[2].diagonal[:, 0]
            return (
                *estimate.parameter_derivatives(y, z, weights),
                weighted @ estimate.mixed_derivatives(y, z),
                weighted @ (curvature * changes).T,
            )

        gradient, hessian, cross, own = problem.rows.reduce(sums)
        own = np.nan_to_num(own + np.diag(ridge[is_open]))
        response = -np.linalg.pinv(own) @ cross if is_open.any() else cross
        values, axes = np.linalg.eigh(np.nan_to_num(hessian + cross.T @ response))
        step = -axes @ (axes.T @ gradient / np.maximum(np.abs(values), 1e-300))
        decrease = -float(step @ gradient) / 2
        step *= min(1.0, MAX_STEP / max(np.abs(step).max(initial=0.0), 1e-300))
        moves = np.zeros(2)
        moves[is_open] = response @ step
        return cls(step, decrease, *moves)

    def problem_after(self, problem: Problem, length: float = 1.0) -> Problem:
        assert problem.estimate is not None
        moved = problem.estimate.log_parameters + length * self.step
        return problem.with_estimate(problem.estimate.with_log_parameters(moved))

    def theta_after(self, theta: Array, length: float = 1.0) -> Array:
        return np.vstack([(1 + length * self.growth) * theta[:-1], theta[-1] + length * self.shift])


def _open_directions(problem: Problem, theta: Array) -> tuple[Array, Array]:
    """Whether theta can shift and can grow, and the penalty's curvature along those two."""
    if problem.rows.outputs > 1:
        return np.zeros(2, bool), np.zeros(2)
    can_grow = theta[:-1].any() and problem.constraint is None
    can_grow = can_grow and (problem.feasible(1.01 * theta) == 1.01 * theta).all()
    curvature = 0.0
    if can_grow:
        less, here, more = (problem.penalty_at([k * theta[:-1]]) for k in (0.99, 1.0, 1.01))
        curvature = max(less - 2 * here + more, 0.0) / 0.01**2
    return np.array([problem.hypothesis.intercept, can_grow], bool), np.array([0.0, curvature])


@dataclass(frozen=True)
class _Point:
    """The best weights for some parameters, and the step from there."""

    problem: Problem
    outcome: Outcome
    objective: float
    shortfall: float
    newton: ProfileStep

    @classmethod
    def at(cls, problem: Problem, controls: Controls, start: Array | None, inner: Inner) -> Self:
        outcome, estimate = inner(problem, controls, start), problem.estimate
        assert estimate is not None

        def sums(chunk: Chunk) -> tuple[Any, ...]:
            y = chunk.y[:, : problem.rows.outputs]
            dual_sums = estimate.dual_sums(y, outcome.dual(chunk), chunk.weights)
            return chunk.mean(estimate.normaliser(y)), dual_sums

        normaliser, dual_sums = problem.rows.reduce(sums)
        objective = outcome.certificate.objective + normaliser
        shortfall = estimate.dual_correction(dual_sums)
        return cls(problem, outcome, objective, shortfall, ProfileStep.at(problem, outcome.theta))

    @property
    def estimate(self) -> Estimable:
        assert self.problem.estimate is not None
        return self.problem.estimate

    def has_converged(self, tolerance: float) -> bool:
        tolerance += self.outcome.certificate.rounding
        return self.newton.decrease <= INNER_TOL * tolerance and self.shortfall <= tolerance / 2


def _recession(before: _Point, after: _Point) -> Array | None:
    """If the last change of theta ranks the classes without fault, and nothing holds it back."""
    problem, direction = after.problem, after.outcome.theta - before.outcome.theta
    growth = np.exp(after.estimate.log_parameters) - np.exp(before.estimate.log_parameters)
    is_free = problem.constraint is None and problem.with_one_penalty().penalty.is_cone
    if not (is_free and after.estimate.is_ordinal and growth.max(initial=0.0) > 0.5):
        return None
    count = len(growth) + 2

    def ranges(chunk: Chunk) -> tuple[list[Array]]:
        lows, scores = np.full((2, count), np.inf), chunk.matvec(direction)[:, 0]
        for side, own in zip(lows, (scores, -scores), strict=True):
            np.minimum.at(side, chunk.y[:, 0].astype(int), own)
        return ([lows],)

    lows, highs = np.min(problem.rows.reduce(ranges)[0], axis=0)
    if not after.estimate.is_separated(lows, -highs):
        return None
    return np.asarray(problem.rows.design.scales * np.abs(direction).max(axis=1))
