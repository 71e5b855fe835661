"""Continuation: solves a problem at falling strengths, with proofs, for a regularization path.

Each fit has a warm start, extrapolated from the last ones, and inherits their Hessian or
preconditioner. Under a sparse penalty, a screening rule keeps the columns with `|xⱼᵀu|` near the
strength. Several strengths are solved on those, and one pass then checks the KKT conditions of all.
Tibshirani and others (2012), Strong rules for discarding predictors in lasso-type problems.
"""

from dataclasses import dataclass, replace

import numpy as np

from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.costs import Costs
from minrisk.solvers.convex.general.methods import GeneralSteps
from minrisk.solvers.convex.outcome import Outcome, by_chunk, constant_model, embed
from minrisk.solvers.convex.smooth.conjugate_gradient import NewtonCGSteps
from minrisk.solvers.convex.smooth.fixed_baseline import FixedBaselineSteps
from minrisk.solvers.convex.smooth.newton import newton
from minrisk.solvers.convex.smooth.proximal_newton import (
    ProximalSteps,
    proximal_steps,
    suits_box,
    takes_all_columns,
)
from minrisk.solvers.convex.smooth.quadratic_model import StepSolver
from minrisk.solvers.convex.smooth.softmax_steps import SoftmaxSteps
from minrisk.solvers.convex.verification import verify_gap

# Screening pays if a pass over all columns costs this much.
MIN_SCREENING_COST = 2e6
# An extrapolation may magnify errors so many times. It is 7 for evenly spaced strengths.
MAX_MAGNIFICATION = 12
# The share of the strength down to which a screening serves, if it keeps at most such a share of X.
SCREENS = (0.5, 0.02), (0.75, 0.5)
# A column is kept if its gradient is expected to reach this share of l1. A miss lowers it.
SCREENING_THRESHOLD, THRESHOLD_STEP = 0.88, 0.04


@dataclass(frozen=True)
class Point:
    """A fit on a path, and the `problem` that it solves."""

    strength: float
    theta: Array
    problem: Problem
    # The loss's, if it is known.
    gradient: Array | None = None

    def at(self, places: Array) -> "Point":
        gradient = None if self.gradient is None else self.gradient[places]
        return replace(self, theta=self.theta[places], gradient=gradient)


class Continuation:
    """The penalty of `problem` is that of strength 1."""

    def __init__(self, problem: Problem, controls: Controls) -> None:
        self.problem, self.controls = problem.with_one_penalty(), controls
        self.first = problem.feasible(constant_model(problem))
        self.points: list[Point] = []
        self.sweeps: float | None = None
        self.can_sweep = True
        self.steps: StepSolver | None = None

    @staticmethod
    def accepts(problem: Problem) -> bool:
        is_penalized = not problem.penalty.outline.free.all()
        if not (problem.loss.smooth and is_penalized) or problem.rows.is_streamed:
            return False
        return problem.null > 0 and (problem.has_kernels or suits_box(problem))

    def solve(self, strength: float) -> Outcome:
        """With an estimate of its gap."""
        problem = self._at(strength)
        self.steps = self.steps or path_steps(problem, self.controls.tol)
        self.steps.set_problem(problem)
        outcome = newton(self.steps, self.controls, self._start(strength))
        self._record(strength, outcome)
        return outcome

    def solve_path(self, strengths: Array) -> list[Outcome]:
        """The outcome at each strength, with a verified gap."""
        outcomes: list[Outcome] = []
        problem, costs, threshold = self.problem, Costs.of(self.problem), SCREENING_THRESHOLD
        may_screen = problem.has_kernels and problem.penalty.is_sparse
        # A tangent is a proof only after a few more steps, each of which takes a pass.
        may_screen &= costs.product * (8 if problem.loss.ties_rows else 1) > MIN_SCREENING_COST
        may_screen &= not (problem.rows.design.is_coded and takes_all_columns(problem, True))
        # The dual points of a batch must take less memory than X does.
        max_batch = int(costs.entries / costs.rows / costs.outputs / 4)
        while len(left := strengths[len(outcomes) :]):
            columns = None
            for ratio, share in SCREENS if may_screen and len(outcomes) > 1 else ():
                batch = left[left >= ratio * self.points[-1].strength][:max_batch]
                if len(batch) > 1:
                    columns = self._screen(outcomes[-2:], batch[-1], threshold, share)
                if columns is not None:
                    break
            found = [] if columns is None else self._solve_on(columns, batch)
            threshold -= THRESHOLD_STEP * (columns is not None and len(found) < len(batch))
            outcomes += found or [self._verified(left[0], self.solve(left[0]))]
        return outcomes

    def _start(self, strength: float) -> Array:
        """A tangent proves only a very close point. So the gradient is extrapolated as well, and a
        step on it lets weights enter and leave, without a pass over the rows."""
        points, steps, start = self.points, self.steps, None
        known = np.array([point.strength for point in points])
        if isinstance(steps, FixedBaselineSteps) and len(np.unique(known)) == len(known) > 1:
            # Lagrange's polynomial in the logarithm of the strength.
            shares = np.linalg.solve(np.vander(np.log(known / strength)).T, known == known[-1])
            if np.abs(shares).sum() < MAX_MAGNIFICATION:
                pairs = np.array([[point.theta, point.gradient] for point in points])
                start = steps.predicted(*np.tensordot(shares, pairs, 1))
        if start is None:
            return extrapolate(points, strength) if points else self.first
        return start

    def _verified(self, strength: float, outcome: Outcome) -> Outcome:
        """Without its dual point, which has a number for each row."""
        verified = verify_gap(self._at(strength), outcome, self.controls.tol)
        return replace(verified, dual=by_chunk(np.empty(0)))

    def _screen(
        self, latest: list[Outcome], strength: float, threshold: float, max_share: float
    ) -> Array | None:
        """The columns that may be in use down to a strength, if at most `max_share` of X."""
        shape, design = self.problem.norms, self.problem.rows.design
        sums = (outcome.certificate.sums for outcome in latest)
        before, now = (one.dual_gradient[:-1] for one in sums if one)
        expected = now + _relative_step(self.points, strength) * (now - before)
        last = self.points[-1]
        ratios = shape.group_norms(expected) / strength, shape.group_norms(now) / last.strength
        sizes = np.maximum(*ratios)
        kept = (sizes.max(axis=1) > threshold * shape.l1) | shape.free | last.theta[:-1].any(axis=1)
        share = np.average(kept, weights=design.column_nnz if design.is_sparse else None)
        return np.flatnonzero(kept) if share <= max_share else None

    def _solve_on(self, columns: Array, strengths: Array) -> list[Outcome]:
        """The outcomes on these columns, as long as all others meet their KKT conditions."""
        whole, places = self.problem, np.append(columns, -1)
        narrow = Continuation(whole.select_columns(columns), self.controls)
        narrow.points = [point.at(places) for point in self.points]
        narrow.steps = steps = path_steps(narrow.problem, self.controls.tol)
        assert isinstance(steps, ProximalSteps)
        steps.sweeps, steps.can_sweep = self.sweeps or steps.sweeps, self.can_sweep
        duals = np.empty((whole.rows.count, whole.rows.outputs * len(strengths)), order="F")
        found = []
        for strength, dual in zip(strengths, np.hsplit(duals, len(strengths)), strict=True):
            outcome = narrow.solve(strength)
            dual[:] = narrow.problem.rows.concatenate(outcome.dual)
            found.append(replace(outcome, dual=by_chunk(dual)))
        self.sweeps, self.can_sweep = steps.sweeps, steps.can_sweep
        gradients = np.hsplit(whole.rows.design.rmatvec_by_columns(duals), len(found))
        outcomes = []
        for strength, outcome, gradient in zip(strengths, found, gradients, strict=True):
            theta, estimate = embed(outcome.theta, columns, whole), outcome.certificate
            outside = whole.norms.group_norms(gradient[:-1])
            outside[columns] = 0.0
            if estimate.sums is None or outside.max() > strength * whole.norms.l1:
                break
            estimate = replace(estimate, sums=replace(estimate.sums, dual_gradient=gradient))
            outcome = replace(outcome, theta=theta, certificate=estimate)
            outcomes.append(self._verified(strength, outcome))
            self._record(strength, outcome)
        return outcomes

    def _at(self, strength: float) -> Problem:
        return self.problem.penalized(self.problem.penalty.scaled(float(strength)))

    def _record(self, strength: float, outcome: Outcome) -> None:
        gradient = sums.dual_gradient if (sums := outcome.certificate.sums) else None
        self.points = [*self.points[-2:], Point(strength, outcome.theta, self.problem, gradient)]


def path_steps(problem: Problem, tol: float | None) -> StepSolver:
    """Steps for a smooth loss, which keep what they can from one strength to the next."""
    if problem.is_ridge:
        return (SoftmaxSteps if SoftmaxSteps.accepts(problem) else NewtonCGSteps)(problem, tol)
    if problem.has_kernels and problem.loss.ties_rows:
        return FixedBaselineSteps(problem, tol, on_path=True)
    if problem.has_kernels or suits_box(problem):
        return proximal_steps(problem, tol, on_path=True)
    return GeneralSteps(problem)


def extrapolate(points: list[Point], strength: float) -> Array:
    """A start for a strength below all of the points. It may lie outside the bounds."""
    if len(points) < 2:
        return points[-1].theta
    *earlier, before, last = (point.theta for point in points[-3:])
    move = last - before
    if not points[-1].problem.is_ridge:
        # The lasso's path is straight, until a weight reaches 0 or a bound.
        guess = last + min(_relative_step(points, strength), 2.0) * move
        guess[:-1] *= guess[:-1] * last[:-1] > 0
        return np.asarray(guess)
    if not earlier:
        return last
    # Under L2 the moves first grow and later shrink, each time by about the same factor.
    first, second, third = (point.strength for point in points[-3:])
    growth = np.vdot(move, before - earlier[0]) / np.vdot(*[before - earlier[0]] * 2)
    spacing = np.log(third / strength) * np.log(first / second) / np.log(second / third) ** 2
    return np.asarray(last + np.clip(np.nan_to_num(growth * spacing), 0.0, 2.0) * move)


def _relative_step(points: list[Point], strength: float) -> float:
    """How far a strength lies beyond the last, in units of the last move."""
    before, last = (point.strength for point in points[-2:])
    return float((last - strength) / (before - last)) if before > last else 0.0
