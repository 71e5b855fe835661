"""Newton-CG, or truncated Newton: `H·Δ = −g` by preconditioned conjugate gradients.

It needs only products with `H`, so it serves L2 or no penalty where the Hessian would cost too
much. Several outputs or folds can share each pass over the rows.
Nocedal and Wright (2006), Numerical Optimization, 5.1 and 7.1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from minrisk.linalg.rows import Chunk
from minrisk.losses import Curvature
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.hessian import CurvatureAt, hessian_product
from minrisk.solvers.convex.outcome import Outcome
from minrisk.solvers.convex.smooth.newton import newton, newton_gap
from minrisk.solvers.convex.smooth.preconditioners import AdaptivePreconditioner
from minrisk.solvers.convex.smooth.quadratic_model import (
    CachedDerivatives,
    QuadraticModel,
    StepSolver,
    expand,
)

MAX_PRODUCTS_PER_STEP = 500
# The share of the allowed gap that the last step's residual may take.
RESIDUAL_SHARE = 0.1
# Without a penalty, the proof needs the last step to be this exact.
FINAL_RESIDUAL = 1e-10
# Without a proof: the share of the objective that the residual may be worth, or else its own share.
INEXACT_SHARE, INEXACT_RESIDUAL = 1e-5, 1e-6


def conjugate_gradient(
    problem: Problem, controls: Controls, start: Array, budget: float = np.inf
) -> Outcome:
    """Gives up once it has cost its `budget`."""
    # Least squares is expected to have more digits than the proof asks for.
    tol = controls.tol * (1e-6 if problem.loss.quadratic else 1.0)
    return newton(NewtonCGSteps(problem, tol, budget), controls, start)


class NewtonCGSteps(StepSolver):
    """With a `tol`, a step that may be the last is solved as exactly as the proof needs."""

    name = "newton_cg"
    # Of the vectors within a step.
    precision: type = np.float64

    def __init__(
        self, problem: Problem, tol: float | None, budget: float = np.inf, folds: int = 1
    ) -> None:
        super().__init__(problem)
        self.tol, self.budget, self.folds = tol, budget, folds
        self.preconditioner = AdaptivePreconditioner(problem, folds)

    def expected_gap(self, decrease: float) -> float:
        if self.problem.penalty.free.all():
            return decrease
        return 0.0 if self.problem.loss.quadratic else newton_gap(self.problem, decrease)

    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        preconditioner, ridge, inner = self.preconditioner, self.ridge, self._inner
        preconditioner.begin(self._preconditioned_curvature(model), ridge)
        gradient: Array = model.gradient.astype(self.precision, copy=False)
        step, residual = np.zeros_like(gradient), -gradient
        direction = preconditioner.apply(residual)
        rho, is_last = inner(residual, direction), False
        rho_first = rho.sum()
        for _ in range(MAX_PRODUCTS_PER_STEP):
            product = self._product(model, direction)
            if not (is_curved := (curvature := inner(direction, product)) > 0).any():
                break
            alpha = np.where(is_curved, rho / curvature, 0.0)
            step += alpha * direction
            residual -= alpha * product
            is_last = self._may_be_last(decrease := -float(np.vdot(gradient, step)))
            is_close = (is_last or self.tol is None) and self._is_close(model, residual, decrease)
            if is_last and is_close:
                break
            if restarts := preconditioner.upgrades(ridge):
                rho_first = inner(gradient, preconditioner.apply(gradient)).sum()
            preconditioned = preconditioner.apply(residual)
            rho_before, rho = rho, inner(residual, preconditioned)
            self.over_budget = preconditioner.spent > self.budget
            share = FINAL_RESIDUAL if is_last else max(accuracy, 1e-2)
            share = INEXACT_RESIDUAL if self.tol is None and not is_close else share
            if rho.sum() <= share**2 * rho_first or self.over_budget:
                break
            beta = np.where(restarts | (rho_before <= 0), 0, rho / rho_before)
            direction = preconditioned + beta * direction
        step = step.astype(np.float64, copy=False)
        is_final = self.tol is None or self.problem.penalty.free.all() or not is_last
        return step if is_final else self.solve_free_rows(model, step)

    def solve(self, gradient: Array, accuracy: float) -> Array:
        """The step of least squares against any gradient."""
        rows = self.problem.rows
        derivatives = CachedDerivatives((rows.count, rows.outputs), coupled=False)
        derivatives.diagonal[:] = 1.0
        model = QuadraticModel(0 * gradient, np.inf, np.inf, gradient, derivatives, None, 1.0, 1.0)
        return self.step(model, accuracy)

    def flat_directions(self, model: QuadraticModel, step: Array) -> Iterator[Array]:
        """The step's largest entries: the others are what is left of solving inexactly."""
        for share in (1e-4, 0.1, 0.999):
            yield np.where(np.abs(step) >= share * np.abs(step).max(), step, 0.0)

    def _product(self, model: QuadraticModel, direction: Array) -> Array:
        product = hessian_product(self.problem.rows, model.derivatives.at, direction)
        product += self.ridge[:, None] * direction
        return product

    def _may_be_last(self, decrease: float) -> bool:
        return self.tol is not None and self.expected_gap(decrease) <= self.tol * self.problem.null

    def _is_close(self, model: QuadraticModel, residual: Array, decrease: float) -> bool:
        """What the step leaves of the model's slope enters the gap squared, over twice l2.

        A small residual can thus hide a long way along directions that only the penalty curves.
        """
        problem = self.problem
        if self.tol is None:
            allowed = INEXACT_SHARE * (model.objective - self.folds * problem.floor)
            # A step that gains much has another after it, unless the model is exact.
            allowed = max(allowed, RESIDUAL_SHARE * decrease * (not problem.loss.quadratic))
        else:
            allowed = RESIDUAL_SHARE * self.tol * problem.null
        residual = residual if problem.hypothesis.intercept else residual[:-1]
        return bool(np.vdot(residual, residual) <= 2 * problem.norms.l2 * allowed)

    def _inner(self, one: Array, other: Array) -> Array:
        """For each column of theta, within the fold or output that is a problem of its own."""
        if one.shape[1] == 1:
            return np.asarray(np.vdot(one, other))
        sums = np.einsum("jk,jk->k", one, other)
        if not self.problem.loss.coupled:
            return np.asarray(sums)
        outputs = self.problem.rows.outputs
        return np.tile(sums.reshape(outputs, -1).sum(axis=0), outputs)

    def _preconditioned_curvature(self, model: QuadraticModel) -> CurvatureAt:
        return model.derivatives.at


@dataclass
class _FoldCurvature(Curvature):
    """`diagonal` holds the probabilities, by output, fold and row."""

    factors: Array | float = 1.0

    def matvec(self, change: Array) -> Array:
        by_fold = change.T.reshape(self.diagonal.shape)
        product = by_fold - np.einsum("kfi,kfi->fi", self.diagonal, by_fold)
        product *= self.diagonal
        product *= self.factors
        return np.asarray(product.reshape(-1, len(change)).T)


class _FoldDerivatives(CachedDerivatives):
    """Its arrays are by output, fold and row."""

    def __init__(self, outputs: int, factors: Array, coupled: bool) -> None:
        self.factors, self.is_coupled = factors, coupled
        self.diagonal = np.empty((outputs, *factors.shape))

    def at(self, chunk: Chunk) -> Curvature:
        diagonal = self.diagonal[..., chunk.span]
        if self.is_coupled:
            return _FoldCurvature(diagonal, factors=self.factors[:, chunk.span])
        return Curvature(diagonal.reshape(-1, diagonal.shape[2]).T)

    def mean_curvature(self, chunk: Chunk) -> Curvature:
        """Each row's mean over the folds."""
        diagonal, factors = self.diagonal[..., chunk.span], self.factors[:, chunk.span]
        if not self.is_coupled:
            return Curvature(diagonal.mean(axis=1).T)
        mean = np.einsum("kfi,fi->ki", diagonal, factors).T / len(factors)
        return Curvature(mean, mean / np.sqrt(np.maximum(factors.mean(axis=0), 1e-300))[:, None])


class BatchedFoldSteps(NewtonCGSteps):
    """`factors` multiply the rows' weights, by fold and row."""

    def __init__(self, problem: Problem, factors: Array) -> None:
        super().__init__(problem, None, folds=len(factors))
        self.factors = factors

    def model_at(self, theta: Array, damping: float) -> QuadraticModel:
        loss, rows, folds = self.problem.loss, self.problem.rows, len(self.factors)
        derivatives = _FoldDerivatives(rows.outputs, self.factors, loss.coupled)

        def sums(chunk: Chunk) -> tuple[Any, ...]:
            # To the loss, the folds are further rows.
            scores = chunk.matvec(theta).T.reshape(rows.outputs, -1)
            factors = self.factors[:, chunk.span]
            values, slopes, curvature = expand(loss, np.tile(chunk.y.T, folds).T, scores.T, damping)
            values, slopes, diagonal = (
                array.T.reshape(-1, *factors.shape)
                for array in (values, slopes, curvature.diagonal)
            )
            derivatives.diagonal[..., chunk.span] = diagonal if loss.coupled else diagonal * factors
            gradient = chunk.rmatvec((slopes * factors).reshape(-1, len(chunk.y)).T)
            return float(((values * factors) @ chunk.weights).sum()), gradient

        total, gradient = rows.reduce(sums)
        objective = total + self.problem.penalty.value([theta[:-1]])
        gradient = gradient + self.ridge[:, None] * theta
        return QuadraticModel(theta, total, objective, gradient, derivatives, None, np.nan, damping)

    def _preconditioned_curvature(self, model: QuadraticModel) -> CurvatureAt:
        assert isinstance(model.derivatives, _FoldDerivatives)
        return model.derivatives.mean_curvature
