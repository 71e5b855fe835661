"""Proximal Newton for Cox's lasso, with the curvature that rows have at a fixed baseline.

That curvature is diagonal, so coordinate descent takes it, and its Gram matrix costs a fraction of
the Hessian (Simon, Friedman, Hastie and Tibshirani, 2011, Regularization paths for Cox's
proportional hazards model via coordinate descent). It is too high mostly along the present scores,
since rows of high risk leave early. Nyström's approximation of rank one takes that excess off.
Where steps still converge slowly, as with strata that differ, the Hessian itself takes over.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from minrisk.losses import Curvature
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.outcome import Outcome
from minrisk.solvers.convex.smooth.newton import newton
from minrisk.solvers.convex.smooth.proximal_newton import DENSE_UNKNOWNS, ProximalSteps
from minrisk.solvers.convex.smooth.quadratic_model import CachedDerivatives, QuadraticModel
from minrisk.solvers.convex.working_set import WorkingSet

# Convergence is slow if so many steps in a row are each this share of the shortest, or more.
SLOW_STEPS, SLOW_RATE = 2, 0.25


def fixed_baseline_newton(problem: Problem, controls: Controls, start: Array) -> Outcome:
    return newton(FixedBaselineSteps(problem, controls.tol), controls, start)


class FixedBaselineSteps(ProximalSteps):
    def __init__(self, problem: Problem, tol: float | None, on_path: bool = False) -> None:
        super().__init__(problem, tol, on_path)
        self.latest: QuadraticModel | None = None
        self.slow_steps = 0

    def set_problem(self, problem: Problem) -> None:
        super().set_problem(problem)
        self.least_size = np.inf

    def model_at(self, theta: Array, damping: float) -> QuadraticModel:
        self.latest = super().model_at(theta, damping)
        return self.latest

    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        step = super().step(model, accuracy)
        size = float(np.linalg.norm(self.problem.rows.design.scales[:-1] * step[:-1, 0]))
        self.slow_steps = (self.slow_steps + 1) * (size > SLOW_RATE * self.least_size)
        self.least_size = min(size, self.least_size)
        if self.slow_steps >= SLOW_STEPS and self.can_sweep:
            self.can_sweep = len(self._working_set(model).columns) > DENSE_UNKNOWNS
            self.cached = self.cached if self.can_sweep else None
        return step

    def predicted(self, theta: Array, gradient: Array) -> Array | None:
        """A start, from a theta and the loss's gradient there that are both extrapolated."""
        if self.latest is None:
            return None
        model = replace(self.latest, theta=theta, gradient=gradient + self.ridge[:, None] * theta)
        return np.asarray(theta + super().step(model, 0.01))

    def _hessian(self, model: QuadraticModel, chosen: WorkingSet) -> Array:
        if not self.can_sweep:
            return super()._hessian(model, chosen)
        assert isinstance(model.derivatives, CachedDerivatives)
        rows, fixed, scores = self.problem.rows, copy(model.derivatives), model.derivatives.scores
        excess = fixed.diagonal * scores - fixed.curvature.matvec(scores)
        fixed.curvature = Curvature(fixed.diagonal)
        matrix = super()._hessian(replace(model, derivatives=fixed), chosen)
        if (size := rows.normalised_weights @ (excess * scores)[:, 0]) > 1e-9 * self.problem.null:
            along = rows.sum(lambda chunk: chunk.select(chosen.columns).rmatvec(excess))
            matrix -= along @ along.T / size
        return matrix
