"""The objective's quadratic model at a point, and what a way to minimise it must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array
from minrisk.design.rows import Chunk
from minrisk.losses import Curvature, Loss
from minrisk.problem import Problem
from minrisk.solvers.convex.certificate import free_rows
from minrisk.solvers.convex.factor import MAX_UNKNOWNS, inverse_root
from minrisk.solvers.convex.hessian import hessian


@dataclass(frozen=True)
class Model:
    theta: Array
    loss: float
    objective: float
    # Of the loss and the L2 term.
    gradient: Array
    # What the steps keep of the loss's second derivatives.
    second: Any
    # The root mean square of the rows' curvature.
    curving: float
    damping: float


class Steps(ABC):
    """A step must leave the model no slope along the free rows of theta, or nothing is proved."""

    name: str

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        # Kernels count the L2 term with the loss. The general method leaves the penalty whole.
        l2 = problem.norms.l2 if problem.has_kernels else 0.0
        self.ridge = np.append(np.where(problem.penalty.free, 0.0, l2), 0.0)

    @abstractmethod
    def model_at(self, theta: Array, damping: float) -> Model:
        """One pass over the rows."""

    @abstractmethod
    def step(self, model: Model, accuracy: float) -> Array:
        """Minimise the model, until at most this share of its slope is left."""

    def flat_directions(self, model: Model, step: Array) -> Iterator[Array]:
        """Directions with almost no curvature, which might separate the rows."""
        return iter(())

    def condition(self, model: Model) -> float:
        """Of the columns as the model's curvature weighs them, or NaN if it is not at hand."""
        return np.nan

    def _expand(
        self, theta: Array, damping: float, keep: Callable[[Chunk, Curvature], Any] | None
    ) -> Model:
        """`keep` gives a chunk's part of `second`. It is None if the curvature is always 1."""
        loss = self.problem.loss

        def sums(chunk: Chunk) -> tuple[Any, ...]:
            if keep is None:
                values, slopes = loss.slopes(chunk.y, chunk.times(theta))
                return chunk.mean(values), chunk.gather(slopes), 0, chunk.weights.sum()
            values, slopes, curvature = expand(loss, chunk.y, chunk.times(theta), damping)
            square = chunk.mean(np.square(curvature.diagonal))
            return chunk.mean(values), chunk.gather(slopes), keep(chunk, curvature), square

        mean_loss, gradient, second, square = self.problem.rows.reduce(sums)
        objective = mean_loss + self.problem.penalty.value([theta[:-1]])
        gradient = gradient + self.ridge[:, None] * theta
        return Model(theta, mean_loss, objective, gradient, second, np.sqrt(square), damping)


class RowwiseSteps(Steps):
    """Keeps each chunk's curvature, in place of a Hessian."""

    def model_at(self, theta: Array, damping: float) -> Model:
        if self.problem.rows.is_streamed:
            model = self._expand(theta, damping, lambda chunk, curvature: 0)
            return replace(model, second=Recomputed(self.problem.loss, theta, damping))
        return self._expand(theta, damping, lambda chunk, curvature: ByChunk.of(chunk, curvature))

    def settle_free_rows(self, model: Model, step: Array) -> Array:
        """Complete an inexact step by the exact one along the free rows of theta."""
        free = free_rows(self.problem)
        if not 0 < free.sum() * step.shape[1] <= MAX_UNKNOWNS // 2:
            return step
        columns = np.flatnonzero(free[:-1])

        def sums(chunk: Chunk) -> tuple[Array, Array]:
            curvature, narrow = model.second.at(chunk), chunk.select(columns)
            return narrow.gather(curvature.times(chunk.times(step))), hessian(narrow, curvature)

        change, curvatures = self.problem.rows.reduce(sums)
        slope = model.gradient[free] + change[: free.sum()]
        root = inverse_root(curvatures[: slope.size, : slope.size])
        settled = step.copy()
        settled[free] -= (root @ (root.T @ slope.ravel())).reshape(slope.shape)
        return settled


class ByChunk(dict[int, Curvature]):
    """An item of a reduction that keeps each chunk's curvature."""

    @classmethod
    def of(cls, chunk: Chunk, curvature: Curvature) -> "ByChunk":
        return cls({chunk.span.start: curvature})

    def at(self, chunk: Chunk) -> Curvature:
        return self[chunk.span.start]

    def __add__(self, other: "ByChunk") -> "ByChunk":
        self.update(other)
        return self


@dataclass(frozen=True)
class Recomputed:
    """Stands for `ByChunk` where nothing may be kept for each row."""

    loss: Loss
    theta: Array
    damping: float

    def at(self, chunk: Chunk) -> Curvature:
        return expand(self.loss, chunk.y, chunk.times(self.theta), self.damping)[2]


def expand(loss: Loss, y: Array, z: Array, damping: float) -> tuple[Array, Array, Curvature]:
    """The loss's values, slopes and curvature, with some curvature lent to its straight parts.

    Where a row has a slope but no curvature, Newton's step would be infinite. At a `damping` of
    1, such a row gets about the curvature of a parabola that bounds its loss from above.
    """
    values, slopes, curvature = loss.expand(y, z)
    if curvature.coupling is None and not curvature.diagonal.all():
        straight = (curvature.diagonal == 0) & (slopes != 0)
        lent = max(damping, 1e-14) * slopes**2 / (values - loss.floor(y))
        curvature = Curvature(np.where(straight, lent, curvature.diagonal))
    return values, slopes, curvature
