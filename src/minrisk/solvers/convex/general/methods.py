"""Proximal Newton and a proximal interior point method, for any convex penalty `R`.

Each step minimises `gᵀΔ + ΔᵀHΔ/2 + R(θ + Δ)` by the augmented Lagrangian method.
Lee, Sun and Saunders (2014), Proximal Newton-type methods for minimizing composite functions.
Tran-Dinh, Kyrillidis and Cevher (2014), An inexact proximal path-following algorithm for
constrained convex minimization.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from minrisk.linalg.rows import Chunk
from minrisk.losses import Curvature
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.duality_gap import certify, free_rows
from minrisk.solvers.convex.general import augmented_lagrangian as inner
from minrisk.solvers.convex.general.augmented_lagrangian import Hessian, is_factored
from minrisk.solvers.convex.hessian import hessian
from minrisk.solvers.convex.outcome import Outcome, Trace, by_chunk
from minrisk.solvers.convex.piecewise_linear.cones import Move
from minrisk.solvers.convex.piecewise_linear.interior_point import (
    NAME,
    CentralPath,
)
from minrisk.solvers.convex.smooth.newton import newton
from minrisk.solvers.convex.smooth.proximal_newton import with_few_iterations
from minrisk.solvers.convex.smooth.quadratic_model import QuadraticModel, StepSolver
from minrisk.solvers.convex.verification import verify_gap


def general_newton(
    problem: Problem, controls: Controls, start: Array, *, stable: bool = False
) -> Outcome:
    """Proximal Newton, with the penalty kept whole in each step's subproblem."""
    controls = with_few_iterations(controls) if stable else controls
    return newton(GeneralSteps(problem, stable), controls, start)


def general_interior_point(
    problem: Problem, controls: Controls, start: Array, *, stable: bool = False
) -> Outcome:
    """Proximal path following: only the loss gets a barrier."""
    return _ProximalPath(problem, controls.tol, stable).follow(controls)


class GeneralSteps(StepSolver):
    name = "proximal_newton"

    def __init__(self, problem: Problem, stable: bool = False) -> None:
        self.stable = stable
        super().__init__(problem)

    def set_problem(self, problem: Problem) -> None:
        super().set_problem(problem)
        self.subproblem = (inner.StableSubproblem if self.stable else inner.Subproblem)(problem)

    def model_at(self, theta: Array, damping: float) -> QuadraticModel:
        problem, matrix = self.problem, None
        if is_factored(problem) and not problem.loss.quadratic:
            matrix = (model := self._expand(theta, damping, hessian)).hessian
        else:
            model = self._expand(theta, damping)
            if is_factored(problem):
                matrix = np.kron(problem.rows.design.gram, np.eye(theta.shape[1]))
        hess = Hessian(model.derivatives.at, model.curvature_rms, matrix)
        return replace(model, hessian=hess)

    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        share = accuracy**2 * (1e-6 if is_factored(self.problem) else 1.0)
        _, end = self.subproblem.minimise(model.theta, model.gradient, model.hessian, share)
        if self.problem.loss.coupled:
            free = free_rows(self.problem)
            end[free] -= end[free].mean(axis=1, keepdims=True)
        return np.asarray(end - model.theta)

    def flat_directions(self, model: QuadraticModel, step: Array) -> Iterator[Array]:
        """Theta's part along them, among the weights that have left the tip of their cone."""
        if model.hessian.matrix is None:
            return
        used = np.flatnonzero(model.theta)
        sizes = np.sqrt(self.subproblem.squares.ravel()[used])
        matrix = model.hessian.matrix[np.ix_(used, used)] / np.outer(sizes, sizes)
        curvatures, axes = np.linalg.eigh(np.nan_to_num(matrix))
        flat, direction = axes[:, curvatures < 1e-7 * self.problem.null], 0 * model.theta
        direction.flat[used] = flat @ (flat.T @ (sizes * model.theta.ravel()[used])) / sizes
        yield direction


class _ProximalPath(CentralPath):
    def __init__(self, problem: Problem, tol: float, stable: bool) -> None:
        super().__init__(problem)
        self.subproblem = (inner.StableSubproblem if stable else inner.Subproblem)(problem)
        # Where the last step would have ended, had it not stopped short of the boundary.
        self.tol, self.end, self.dual = tol, self.theta, self.loss_cone.dual

    def objectives(self) -> tuple[float, float]:
        loss = self.problem.mean_loss(self.end)
        return loss, loss + self.problem.penalty.value([self.end[:-1]])

    def linearise(self) -> None:
        self.loss_cone.linearise(self.residual)
        curvature, matrix = self.loss_cone.curvature, None

        def curvature_at(chunk: Chunk) -> Curvature:
            return Curvature(curvature[chunk.span])

        if is_factored(self.problem):
            matrix = self.problem.rows.sum(lambda chunk: hessian(chunk, curvature_at(chunk)))
        self.hess = Hessian(curvature_at, 1 / self.margin, matrix)

    def direction(self, mu: float, predicted: list[Any]) -> tuple[Array, Array, list[Move]]:
        rows, cone = self.problem.rows, self.loss_cone
        accuracy = 1e-3 if predicted[0] is None else 1e-4 * min(1.0, self.gap / self.margin)
        offset = cone.offset(mu, predicted[0])
        slope = rows.rmatvec(cone.dual + offset)
        step, end = self.subproblem.minimise(self.theta, slope, self.hess, accuracy)
        move = cone.move(change := rows.matvec(step), offset)
        self.full_step = end, cone.dual + move[0]
        return step, change, [move]

    def advance(self) -> bool:
        if has_advanced := super().advance():
            self.end, self.dual = self.full_step
        return has_advanced

    def outcome(self, trace: Trace) -> Outcome:
        problem, end, dual = self.problem, self.end, by_chunk(self.dual)
        certificate = certify(problem, end, dual)
        return verify_gap(problem, Outcome(NAME, end, certificate, trace, dual), self.tol)
