"""Newton-CG for softmax with many classes and L2, at a cost that is linear in their number.

A step needs only a few digits, so its products are taken in float32, and so is all of a fit that
needs no proof. The gradient and the proof of any other fit are in float64: mixed precision.
Higham and Mary (2022), Mixed precision algorithms in numerical linear algebra.
"""

from typing import Any

import numpy as np

from minrisk.linalg.hybrid import HybridBlock, HybridMatrix
from minrisk.linalg.rows import Chunk
from minrisk.losses import Softmax
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.outcome import Outcome
from minrisk.solvers.convex.smooth.conjugate_gradient import NewtonCGSteps
from minrisk.solvers.convex.smooth.newton import CONVERGENCE_CONSTANT, newton
from minrisk.solvers.convex.smooth.preconditioners import AdaptivePreconditioner, Kronecker
from minrisk.solvers.convex.smooth.quadratic_model import LazyDerivatives, Proposal, QuadraticModel
from minrisk.solvers.convex.smooth.softmax_curvature import SoftmaxRows
from minrisk.solvers.convex.smooth.softmax_dual import softmax_dual

# With fewer, NumPy is slow along a row's classes.
MANY_CLASSES = 32
# Float32 serves up to this condition number, and for a strength and weights so close to 1.
FLOAT32_CONDITION, FLOAT32_RANGE = 1e10, 1e14
# Any step but the last may leave this share of its slope, since a new model costs few products.
MIN_ACCURACY = 0.25


def has_many_classes(problem: Problem) -> bool:
    is_softmax = problem.loss.name == Softmax.name and problem.loss.is_built_in
    return is_softmax and problem.rows.outputs >= MANY_CLASSES


def softmax_newton(problem: Problem, controls: Controls, start: Array) -> Outcome:
    return newton(SoftmaxSteps(problem, controls.tol), controls, start)


class SoftmaxSteps(NewtonCGSteps):
    """A model's `hessian` has the `SoftmaxRows` of each block of the `matrix`."""

    matrix: HybridMatrix

    def __init__(self, problem: Problem, tol: float | None) -> None:
        self.tol, self.budget, self.folds, self.objective = tol, np.inf, 1, problem.null
        self.labels = problem.rows.y.argmax(axis=1)
        self.set_problem(problem)

    @staticmethod
    def accepts(problem: Problem) -> bool:
        is_ridge = problem.is_ridge and not problem.penalty.free.any() and problem.rows.columns > 0
        return is_ridge and has_many_classes(problem) and not problem.rows.is_streamed

    def set_problem(self, problem: Problem) -> None:
        super().set_problem(problem)
        rows, l2 = problem.rows, problem.norms.l2
        # A row's curvature is at most about its loss.
        curvature = np.square(rows.design.scales).sum() * min(self.objective, 1.0)
        is_in_range = max(curvature / FLOAT32_CONDITION, 1 / FLOAT32_RANGE) < l2 < FLOAT32_RANGE
        weights = rows.normalised_weights
        is_in_range &= weights[weights > 0].min() > 1 / FLOAT32_RANGE
        precision = np.float32 if is_in_range else np.float64
        if not hasattr(self, "matrix") or precision != self.precision:
            self.precision = precision
            self.matrix = HybridMatrix(rows.design, rows.outputs, precision)
            self.preconditioner = AdaptivePreconditioner(
                problem, only=Kronecker(problem, self.matrix)
            )

    def model_at(self, theta: Array, damping: float) -> QuadraticModel:
        problem = self.problem
        mean, gradient, at = self._roughly(theta) if self.tol is None else self._exactly(theta)
        self.objective = objective = mean + problem.penalty.value([theta[:-1]])
        gradient = gradient + self.ridge[:, None] * theta
        derivatives = LazyDerivatives(problem.loss, theta, damping)
        return QuadraticModel(theta, mean, objective, gradient, derivatives, at, 0.0, damping)

    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        return super().step(model, max(accuracy, MIN_ACCURACY))

    def expected_gap(self, decrease: float) -> float:
        """Nearly separable classes leave an objective far below the null one, and set the scale."""
        return min(decrease, CONVERGENCE_CONSTANT * decrease**2 / self.objective)

    def solve_free_rows(self, model: QuadraticModel, step: Array) -> Array:
        """The proposal does that for the dual point alone."""
        return step

    def proposal(self, model: QuadraticModel, step: Array) -> Proposal:
        dual = softmax_dual(self.problem, self.labels, model.theta, step)
        return lambda chunk: (chunk.matvec(model.theta), chunk.matvec(step), dual(chunk))

    def _roughly(self, theta: Array) -> tuple[float, Array, dict[HybridBlock, SoftmaxRows]]:
        weights, at, losses = self.problem.rows.normalised_weights, {}, {}

        def slopes(block: HybridBlock, scores: Array) -> Array:
            at[block], losses[block] = SoftmaxRows.at(
                scores, self.labels[block.rows], weights[block.rows]
            )
            return at[block].slopes

        gradient = self.matrix.through(theta, slopes)
        return sum(losses[block] for block in self.matrix.blocks), gradient, at

    def _exactly(self, theta: Array) -> tuple[float, Array, dict[HybridBlock, SoftmaxRows]]:
        rows, weights = self.problem.rows, self.problem.rows.normalised_weights
        slopes: Array = np.empty((rows.count, rows.outputs), self.precision)

        def sums(chunk: Chunk) -> tuple[float, Array]:
            own, loss = SoftmaxRows.at(chunk.matvec(theta), self.labels[chunk.span], chunk.weights)
            slopes[chunk.span] = own.slopes
            return loss, np.vstack([chunk.X.rmatvec(own.slopes), own.slopes.sum(axis=0)])

        mean, gradient = rows.reduce(sums)
        whole = SoftmaxRows(slopes, self.labels, weights.astype(self.precision))
        return mean, gradient, {block: whole.subset(block.rows) for block in self.matrix.blocks}

    def _product(self, model: QuadraticModel, direction: Array) -> Array:
        at = model.hessian
        product = self.matrix.through(direction, lambda block, change: at[block].matvec(change))
        product[:-1] += self.problem.norms.l2 * direction[:-1]
        return product

    def _is_close(self, model: QuadraticModel, residual: Array, decrease: float) -> bool:
        """Without a proof, another step costs less than solving this one more exactly."""
        return self.tol is None or super()._is_close(model, residual, decrease)

    def _inner(self, one: Array, other: Array) -> Array:
        return np.asarray(np.vdot(one, other))

    def _preconditioned_curvature(self, model: QuadraticModel) -> Any:
        at = model.hessian
        return lambda block: at[block].hessian_diagonal()
