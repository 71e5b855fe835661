"""The objective's quadratic model at θ, `P(θ) + gᵀΔ + ΔᵀHΔ/2`, and the interface of its solvers.

`g` and `H` are the gradient and the Hessian. Newton's step minimises the model (Nocedal and
Wright, 2006, Numerical Optimization, chapter 2).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from minrisk.linalg.rows import Chunk
from minrisk.losses import Curvature, Loss
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.cholesky import MAX_UNKNOWNS, inverse_root
from minrisk.solvers.convex.duality_gap import free_rows
from minrisk.solvers.convex.hessian import hessian
from minrisk.solvers.convex.smooth.free_rows import complete_by_products

# A step that has its Hessian keeps up to this many scores, to spare the proof their recomputation.
MAX_CACHED_SCORES = 2**18
# The Hessian of free columns takes a Gram matrix for each pair of classes, up to this many.
MAX_PAIRED_CLASSES = 20
# Gives a chunk's scores before a step, their change, and its part of the dual point.
Proposal = Callable[[Chunk], tuple[Array, Array, Array]]
# Gives a chunk's part of the Hessian.
HessianOf = Callable[[Chunk, Curvature], Any]


class CachedDerivatives:
    """Filled in chunk by chunk. A column is contiguous, so that sums over a row's few are quick."""

    def __init__(self, shape: tuple[int, int], coupled: bool) -> None:
        self.scores, self.slopes, self.diagonal = (np.empty(shape, order="F") for _ in range(3))
        self.curvature = Curvature(self.diagonal, self.diagonal if coupled else None)

    def store(self, chunk: Chunk, scores: Array, slopes: Array, curvature: Curvature) -> None:
        span = chunk.span
        self.scores[span], self.slopes[span] = scores, slopes
        self.diagonal[span] = curvature.diagonal
        self.curvature = curvature if curvature.ties_rows else self.curvature

    def curvature_only(self) -> CachedDerivatives:
        """For a Hessian to keep, so that the scores and slopes can be freed."""
        kept = copy(self)
        del kept.scores, kept.slopes
        return kept

    def at(self, chunk: Chunk) -> Curvature:
        if self.curvature.ties_rows:
            return self.curvature
        diagonal = self.diagonal[chunk.span]
        return Curvature(diagonal, None if self.curvature.coupling is None else diagonal)

    def of(self, chunk: Chunk) -> tuple[Array, Array, Curvature]:
        return self.scores[chunk.span], self.slopes[chunk.span], self.at(chunk)


@dataclass(frozen=True)
class LazyDerivatives:
    """Stands for `CachedDerivatives` where nothing may be kept for each row."""

    loss: Loss
    theta: Array
    damping: float

    def store(self, chunk: Chunk, scores: Array, slopes: Array, curvature: Curvature) -> None:
        pass

    def curvature_only(self) -> LazyDerivatives:
        return self

    def at(self, chunk: Chunk) -> Curvature:
        return self.of(chunk)[2]

    def of(self, chunk: Chunk) -> tuple[Array, Array, Curvature]:
        scores = chunk.matvec(self.theta)
        return scores, *expand(self.loss, chunk.y, scores, self.damping)[1:]


def expand(loss: Loss, y: Array, z: Array, damping: float) -> tuple[Array, Array, Curvature]:
    """The loss's values, slopes and curvature, with some curvature added where it is linear.

    Where a row has a slope but no curvature, Newton's step would be infinite. At a `damping` of
    1, such a row gets about the curvature of a parabola that bounds its loss from above.
    """
    if loss.quadratic:
        values, slopes = loss.slopes(y, z)
        return values, slopes, Curvature(np.ones_like(slopes))
    values, slopes, curvature = loss.quadratic_expansion(y, z)
    if curvature.coupling is None and not curvature.diagonal.all():
        is_linear = (curvature.diagonal == 0) & (slopes != 0)
        if is_linear.any():
            bound = max(damping, 1e-14) * slopes**2 / (values - loss.floor(y))
            curvature = Curvature(np.where(is_linear, bound, curvature.diagonal))
    return values, slopes, curvature


Derivatives = CachedDerivatives | LazyDerivatives


@dataclass(frozen=True)
class QuadraticModel:
    theta: Array
    loss: float
    objective: float
    # Of the loss and the L2 term.
    gradient: Array
    derivatives: Derivatives
    # The Hessian, for steps that take it in the same pass.
    hessian: Any
    # The root mean square of the rows' curvature.
    curvature_rms: float
    damping: float


class StepSolver(ABC):
    """A step must leave the model no slope along the free rows of theta, or nothing is proved."""

    name: str
    # Whether it has spent what another method would have cost.
    over_budget = False

    def __init__(self, problem: Problem) -> None:
        self.set_problem(problem)

    def set_problem(self, problem: Problem) -> None:
        """For the same rows and loss under another strength. What is known of them is kept."""
        self.problem = problem
        # Kernels count the L2 term with the loss. The general method leaves the penalty whole.
        l2 = problem.norms.l2 if problem.has_kernels else 0.0
        self.ridge = np.append(l2 * ~problem.penalty.free, 0.0)

    @abstractmethod
    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        """Minimise the model, until at most this share of its slope is left."""

    def model_at(self, theta: Array, damping: float) -> QuadraticModel:
        """One pass over the rows."""
        return self._expand(theta, damping)

    def expected_gap(self, decrease: float) -> float:
        """The duality gap that a step with this predicted decrease may leave."""
        return decrease

    def proposal(self, model: QuadraticModel, step: Array) -> Proposal:
        """The dual point is the slope that the quadratic model predicts after the step.

        It meets the dual's equalities, because the step zeroes the model's gradient there.
        """

        def propose(chunk: Chunk) -> tuple[Array, Array, Array]:
            (scores, slopes, curvature), change = model.derivatives.of(chunk), chunk.matvec(step)
            return scores, change, slopes + curvature.matvec(change)

        return propose

    def flat_directions(self, model: QuadraticModel, step: Array) -> Iterator[Array]:
        """Directions with almost no curvature, which might separate the rows."""
        return iter(())

    def condition(self, model: QuadraticModel) -> float:
        """Of the columns as the model's curvature weighs them, or NaN if it is not at hand."""
        return np.nan

    def solve_free_rows(self, model: QuadraticModel, step: Array) -> Array:
        """Complete an inexact step by the exact one along the free rows of theta."""
        free = free_rows(self.problem)
        columns, outputs = np.flatnonzero(free[:-1]), step.shape[1]
        most_classes = MAX_PAIRED_CLASSES if len(columns) else MAX_UNKNOWNS // 2
        is_iterative = self.problem.loss.coupled and outputs > most_classes
        if not 0 < free.sum() * (1 if is_iterative else outputs) <= MAX_UNKNOWNS // 2:
            return step
        if is_iterative:
            return complete_by_products(self.problem, model.derivatives.at, model.gradient, step)

        def sums(chunk: Chunk) -> tuple[Array, Array]:
            curvature, narrow = model.derivatives.at(chunk), chunk.select(columns)
            return narrow.rmatvec(curvature.matvec(chunk.matvec(step))), hessian(narrow, curvature)

        change, curvatures = self.problem.rows.reduce(sums)
        slope = model.gradient[free] + change[: free.sum()]
        root = inverse_root(curvatures[: slope.size, : slope.size])
        completed = step.copy()
        completed[free] -= (root @ (root.T @ slope.ravel())).reshape(slope.shape)
        return completed

    def _expand(
        self, theta: Array, damping: float, hessian_of: HessianOf | None = None
    ) -> QuadraticModel:
        loss, rows = self.problem.loss, self.problem.rows
        derivatives: Derivatives = LazyDerivatives(loss, theta, damping)
        if not (rows.is_streamed or (hessian_of and rows.y.size > MAX_CACHED_SCORES)):
            derivatives = CachedDerivatives((rows.count, rows.outputs), loss.coupled)

        def sums(chunk: Chunk) -> tuple[Any, ...]:
            scores = chunk.matvec(theta)
            values, slopes, curvature = expand(loss, chunk.y, scores, damping)
            derivatives.store(chunk, scores, slopes, curvature)
            matrix = hessian_of(chunk, curvature) if hessian_of else 0
            square = chunk.mean(np.square(curvature.diagonal))
            return chunk.mean(values), chunk.rmatvec(slopes), matrix, square

        mean, gradient, matrix, square = (rows.coarse if hessian_of else rows).reduce(sums)
        objective = mean + self.problem.penalty.value([theta[:-1]])
        gradient = gradient + self.ridge[:, None] * theta
        rms = np.sqrt(square)
        return QuadraticModel(theta, mean, objective, gradient, derivatives, matrix, rms, damping)
