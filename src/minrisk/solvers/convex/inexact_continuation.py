"""Fits that only have to predict, at strengths in any order, under any loss and convex penalty.

They need no proof, so Newton's method serves them all and stops early. A piecewise linear loss is
smoothed, by a bandwidth that follows the held-out residuals. A loss's own parameters are kept
along the path, and take Newton steps on their profile likelihood.
"""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from minrisk.losses.smoothed import Smoothed
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.bandwidth import Bandwidth
from minrisk.solvers.convex.continuation import Point, extrapolate, path_steps
from minrisk.solvers.convex.dispatch import FEW_COLUMNS, minimise
from minrisk.solvers.convex.general.methods import GeneralSteps
from minrisk.solvers.convex.outcome import constant_model
from minrisk.solvers.convex.profile_likelihood import ProfileStep
from minrisk.solvers.convex.smooth.conjugate_gradient import BatchedFoldSteps
from minrisk.solvers.convex.smooth.newton import inexact_newton
from minrisk.solvers.convex.smooth.quadratic_model import StepSolver

MAX_ROUNDS = 12
# The last step of a loss's parameters may gain this share of the null objective.
LAST_DECREASE = 3e-4
# A fit is repeated if its bandwidth was more than this many times too wide.
BANDWIDTH_SLACK = 2.5
# A smaller share of the null objective counts as no loss.
NO_LOSS = 1e-7
ROWS_PER_COLUMN = 4
# A class that a fold lacks starts with an intercept this much lower, where it has no effect.
ABSENT_CLASS = 20.0


def has_many_support_vectors(problem: Problem) -> bool:
    """Whether most rows may lie at a kink. Smoothing then gains nothing, and dual methods excel."""
    rows = problem.rows
    is_wide = ROWS_PER_COLUMN * rows.columns > rows.count
    is_wide |= rows.columns > FEW_COLUMNS and not rows.design.is_dense
    return problem.loss.piecewise_linear and problem.is_ridge and is_wide


class InexactContinuation:
    """The penalty of `problem` is that of strength 1. `factors` weigh the rows of several folds.

    The rows that a fold holds out have the weight 0.
    """

    def __init__(self, problem: Problem, controls: Controls, factors: Array | None = None) -> None:
        self.problem, self.controls = problem.with_one_penalty(), controls
        rows, self.folds = problem.rows, 1 if factors is None else len(factors)
        self.steps: StepSolver | None = None
        self.factors, self.interpolates_from = factors, 0.0
        # From the strongest down.
        self.points: list[Point] = []
        weights = rows.normalised_weights * (np.ones((1, 1)) if factors is None else factors)
        self.first = np.repeat(problem.feasible(constant_model(problem)), self.folds, axis=1)
        if problem.loss.coupled and problem.hypothesis.intercept:
            is_absent = weights @ (rows.y[:, : rows.outputs] > 0) == 0
            self.first[-1] -= ABSENT_CLASS * is_absent.T.ravel()
        if problem.loss.piecewise_linear and not has_many_support_vectors(problem):
            self.bandwidth = Bandwidth(self.problem, weights, self.first)
            self.problem = self.problem.with_loss(Smoothed(problem.loss, self.bandwidth.first))
        if problem.estimate:
            design = rows.design.reweighted(weights[-1], rows.pool)
            self.last_fold = problem.rows.on(design)

    def solve(self, strength: float) -> Point:
        point = self._point_at(strength)
        if not isinstance(loss := point.problem.loss, Smoothed):
            return point
        return replace(point, theta=self.bandwidth.without_bias(point.theta, loss.bandwidth))

    def _point_at(self, strength: float) -> Point:
        place = bisect_left(self.points, -strength, key=lambda point: -point.strength)
        if place < len(self.points) and self.points[place].strength == strength:
            return self.points[place]
        point = self._start(strength, place)
        if has_ended := place > 0 and strength < self.interpolates_from:
            point = replace(point, theta=self.points[place - 1].theta)
        for _ in range(0 if has_ended else MAX_ROUNDS):
            point, is_settled = self._refit_loss(self._fit(point))
            if is_settled:
                break
        self.points.insert(place, point)
        return point

    def forget_above(self, strength: float) -> None:
        """Free the fits at higher strengths, but for those that the next start needs."""
        self.points[:-3] = [point for point in self.points[:-3] if point.strength <= strength]

    def _start(self, strength: float, place: int) -> Point:
        shape = self.problem.penalty.scaled(float(strength))
        if not self.points:
            return Point(strength, self.first, self.problem.penalized(shape))
        stronger, weaker = self.points[max(place - 1, 0)], self.points[place:]
        if not (weaker and place):
            theta = stronger.theta if weaker else extrapolate(self.points, strength)
            return Point(strength, theta, stronger.problem.penalized(shape))
        ends, problem = (stronger, weaker[0]), weaker[0].problem.penalized(shape)
        share = (strength - ends[1].strength) / (ends[0].strength - ends[1].strength)
        if problem.is_ridge:
            share = np.log(strength / ends[1].strength) / np.log(
                ends[0].strength / ends[1].strength
            )
        if problem.estimate and ends[0].problem.estimate:
            near, far = problem.estimate.log_parameters, ends[0].problem.estimate.log_parameters
            estimate = problem.estimate.with_log_parameters(near + share * (far - near))
            problem = problem.with_estimate(estimate)
        return Point(strength, ends[1].theta + share * (ends[0].theta - ends[1].theta), problem)

    def _fit(self, start: Point) -> Point:
        problem, limit = start.problem, self.controls.max_iter
        if not problem.loss.smooth:
            rows = problem.rows.select_rows(np.flatnonzero(problem.rows.normalised_weights))
            outcome = minimise(replace(problem, rows=rows), self.controls, start.theta)
            self._note_loss(start.strength, outcome.certificate.loss, self.controls.tol)
            return replace(start, theta=outcome.theta)
        if self.steps is None and self.factors is not None:
            self.steps = BatchedFoldSteps(problem, self.factors)
        self.steps = steps = self.steps or path_steps(problem, None)
        steps.set_problem(problem)
        theta, loss = inexact_newton(steps, problem.feasible(start.theta), limit, self.folds)
        if steps.over_budget:
            theta, loss = inexact_newton(GeneralSteps(problem), theta, limit)
        if problem.loss.asymptotic and not isinstance(problem.loss, Smoothed):
            self._note_loss(start.strength, loss / self.folds - problem.floor)
        return replace(start, theta=theta)

    def _note_loss(self, strength: float, loss: float, share: float = NO_LOSS) -> None:
        """Once the training loss is about 0, a weaker penalty changes nothing that is proven."""
        if loss <= share * self.problem.null:
            self.interpolates_from = max(self.interpolates_from, strength)

    def _refit_loss(self, point: Point) -> tuple[Point, bool]:
        """With the loss that suits its theta, and whether that theta suits the loss in turn."""
        problem, theta = point.problem, point.theta
        if isinstance(loss := problem.loss, Smoothed):
            wanted, training_loss = self.bandwidth.at(theta)
            self._note_loss(point.strength, training_loss / self.folds)
            if 0.7 < wanted / loss.bandwidth < 1.4:
                return point, True
            point = replace(point, problem=problem.with_loss(Smoothed(loss.loss, wanted)))
            return point, loss.bandwidth <= BANDWIDTH_SLACK * wanted
        if problem.estimate is None:
            return point, True
        # Folds that are solved together share the parameters of the last.
        own = theta[:, self.folds - 1 :: self.folds]
        step = ProfileStep.at(problem.on(self.last_fold.design), own)
        if not np.isfinite(step.decrease):
            return point, True
        moved = Point(point.strength, step.theta_after(theta), step.problem_after(problem))
        return moved, step.decrease <= LAST_DECREASE * problem.null
