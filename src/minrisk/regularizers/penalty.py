"""Convex penalties `R(θ)` as solvers see them: by value, proximal operator and convex conjugate.

    prox(v) = argmin_x R(x) + ‖x − v‖² / (2·step)        R*(s) = sup_x s·x − R(x)

Proximal gradient methods need the first, and the duality gap needs the second. The proximal
operator of L1 is soft thresholding, and that of a constraint is the projection onto it. See
Parikh and Boyd (2014), "Proximal Algorithms", chapters 2 and 6.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from minrisk.runtime.arrays import Array, Matrix

Interval: TypeAlias = tuple[Array | float, Array | float]


class ConvexPenalty(ABC):
    """A convex function `R(θ) ≥ 0` of the weights. A constraint is one that is infinite outside.

    A `layer` has a row per encoded column and a column per output, as do the `slopes`, which
    are the dual variables. Descent needs `value` and `proximal`, and the gap `dual_bounds`.
    """

    # The columns that are unpenalized at every strength.
    excluded: Array
    # Whether it is a mix of L1, L2 and group norms, for which solvers have faster methods.
    has_kernels = False
    # Without one, it is a `GraphPenalty`, which only descent takes.
    has_proximal = True
    # Whether all weights may be 0.
    allows_zero = True
    # Each column's penalty factor, and the minimiser of the `outline`. Each is a number, or has one
    # column and a row per encoded column.
    factors: Array | float = 1.0
    center: Array | float = 0.0

    @abstractmethod
    def value(self, weights: Sequence[Array]) -> float:
        """`R(θ)` over all layers, at feasible weights."""

    @abstractmethod
    def proximal(self, layer: Array, steps: Array, depth: int = 0) -> Array:
        """The proximal operator, with a step per weight, for the layer at this `depth`."""

    @abstractmethod
    def dual_bounds(
        self, slopes: Array, layer: Array, error: Array | float = 0.0
    ) -> Iterator[tuple[float, float]]:
        """Pairs `(cost, divisor)` that bound the conjugate: `R*(s / divisor) ≤ cost / divisor`.

        That must hold for every `s` within `error` of the `slopes`, on all but the `free` columns.
        It should be tight where the slopes are a subgradient at `layer`.
        """

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """`factor · R`."""

    @abstractmethod
    def select_columns(self, columns: Array) -> Self:
        """For a model that has only these columns."""

    @property
    @abstractmethod
    def outline(self) -> Penalty:
        """The mix of norms that it resembles, which sets the range of strengths to try."""

    @property
    def free(self) -> Array:
        """Which columns are neither penalized nor bounded."""
        return self.outline.free

    @property
    def is_sparse(self) -> bool:
        """Whether it is not differentiable at 0, so that it sets weights to exactly 0."""
        return bool(self.outline.l1)

    @property
    def is_ridge(self) -> bool:
        """Whether it is a multiple of ‖θ‖₂², which may be 0."""
        return False

    @property
    def is_flat(self) -> bool:
        """Whether it is 0 at all feasible weights, as the indicator function of a set is."""
        return not (self.outline.l1 or self.outline.l2)

    @property
    def is_cone(self) -> bool:
        """Whether it is the indicator function of a cone: feasible weights scale at no cost."""
        return bool(self.free.all())

    def recession(self) -> tuple[Array, ConvexPenalty]:
        """The columns whose weights can grow for ever at no cost, and the recession cone."""
        return self.free, self.outline.scaled(0.0)

    def limits(self, depth: int = 0) -> Interval:
        """The least and the greatest value that it allows each weight of a layer."""
        return -np.inf, np.inf

    def project(self, layer: Array) -> Array:
        """The Euclidean projection onto the feasible weights."""
        return np.asarray(np.clip(layer, *self.limits()))

    def plus(self, other: ConvexPenalty) -> ConvexPenalty | None:
        """The sum, if that has a proximal operator too."""
        return self if other.free.all() else None

    def scale_columns(self, factors: Array) -> Self:
        """For columns that are multiplied by these. A constraint keeps its meaning."""
        return self

    def subgradient(self, layer: Array, near: Array, steps: Array) -> Array:
        """A subgradient at or beside `layer`, by Moreau's decomposition: that closest to `near`."""
        point = layer + steps * near
        return np.asarray((point - self.proximal(point, steps)) / steps)

    def envelope_curvature(self, layer: Array, steps: Array) -> tuple[Array, Matrix | None]:
        """The generalised Hessian of the Moreau envelope, as `diag(d) − F·Fᵀ`.

        It only speeds up the exact solver. Finite differences find it if `R` is separable.
        """
        delta = 1e-6 * np.abs(layer) + 1e-100
        jacobian = (self.proximal(layer + delta, steps) - self.proximal(layer, steps)) / delta
        return np.where(1 - jacobian > 1e-9, np.minimum(1 - jacobian, 1), 0.0) / steps, None


@dataclass(frozen=True)
class Penalty(ConvexPenalty):
    """`l1·Σ‖θ_g‖₂ + l2/2·‖θ‖₂²` over all weights, but for those of the `excluded` columns.

    `groups` numbers each encoded column's group, which spans all outputs of the first layer.
    Without it, each weight is a group of its own, and the first term is `l1·‖θ‖₁`.
    """

    excluded: Array
    l1: float = 0.0
    l2: float = 0.0
    groups: Array | None = None
    has_kernels = True

    @classmethod
    def none(cls, columns: int) -> Penalty:
        return cls(np.zeros(columns, dtype=bool))

    @property
    def outline(self) -> Penalty:
        return self

    @property
    def is_ridge(self) -> bool:
        return not self.l1

    @property
    def free(self) -> Array:
        return self.excluded if self.l1 or self.l2 else np.ones_like(self.excluded)

    @property
    def is_grouped(self) -> bool:
        return bool(self.l1) and self.groups is not None

    def scaled(self, factor: float) -> Penalty:
        return Penalty(self.excluded, self.l1 * factor, self.l2 * factor, self.groups)

    def plus(self, other: ConvexPenalty) -> ConvexPenalty | None:
        if not isinstance(other, Penalty):
            return other.plus(self)
        if (self.l1 and other.l1) or not np.array_equal(self.excluded, other.excluded):
            return None
        groups = self.groups if self.l1 else other.groups
        return Penalty(self.excluded, self.l1 + other.l1, self.l2 + other.l2, groups)

    def select_columns(self, columns: Array) -> Penalty:
        groups = None if self.groups is None else self.groups[columns]
        return replace(self, excluded=self.excluded[columns], groups=groups)

    def norms(self, layer: Array) -> Array:
        """The norm of each group, for a matrix with a row per column. Excluded rows count as 0."""
        penalized = np.where(self.excluded[:, None], 0.0, layer) if self.excluded.any() else layer
        if self.groups is None:
            return np.abs(penalized)
        return np.sqrt(np.bincount(self.groups, np.square(penalized).sum(axis=1)))

    def group_norms(self, layer: Array) -> Array:
        """The norm of each entry's group, in a shape that broadcasts against the matrix."""
        norms = self.norms(layer)
        if self.groups is None:
            return norms
        return np.where(self.excluded, 0.0, norms[self.groups])[:, None]

    def value(self, weights: Sequence[Array]) -> float:
        total = 0.0
        if self.l1:
            later = [np.abs(layer) for layer in weights[1:] if self.groups is None]
            total += self.l1 * sum(map(_total, [self.norms(weights[0]), *later]))
        if self.l2:
            layers = weights[0][~self.excluded], *weights[1:]
            total += self.l2 / 2 * sum(_total(np.square(layer)) for layer in layers)
        return total

    def gradient(self, layer: Array) -> Array:
        """The gradient, with the subgradient 0 for a group that is 0."""
        norms = self.group_norms(layer)
        slopes = self.l2 * layer + self.l1 * layer / np.where(norms > 0, norms, np.inf)
        return np.where(self.excluded[:, None], 0.0, slopes)

    def project_dual_ball(self, slopes: Array) -> Array:
        """The projection onto the dual norm's ball: no group stays longer than `l1`."""
        if not self.l1:
            return slopes
        return np.asarray(slopes * (self.l1 / np.maximum(self.group_norms(slopes), self.l1)))

    def dual_bounds(
        self, slopes: Array, layer: Array, error: Array | float = 0.0, factors: Array | float = 1.0
    ) -> Iterator[tuple[float, float]]:
        """With L2, the conjugate is `Σ max(‖s_g‖ − l1, 0)² / (2·l2)`. With L1 it is 0 wherever the
        dual norm `max ‖s_g‖` is at most `l1`. `factors` multiply each column's penalty."""
        norms = self.norms((np.abs(slopes) + error) / factors)
        if self.l2:
            yield _total(factors * np.square(np.maximum(norms - self.l1, 0))) / (2 * self.l2), 1.0
        if self.l1 or not self.l2:
            yield 0.0, float(norms.max(initial=0.0) / self.l1) if self.l1 else 1.0

    def proximal(
        self, layer: Array, steps: Array, depth: int = 0, bounds: Interval = (-np.inf, np.inf)
    ) -> Array:
        """Soft thresholding, `sign(v)·max(|v| − l1·step, 0)`, by blocks if there are groups.

        L2 then divides by `1 + l2·step`. `bounds` are box constraints on the result.
        """
        steps = steps if depth else steps * ~self.excluded[:, None]
        ridge = 1 + self.l2 * steps
        point, thresholds = layer / ridge, self.l1 * steps / ridge
        if not self.is_grouped:
            point = point - np.clip(point, -thresholds, thresholds)
        elif not depth:
            from minrisk.regularizers.block_threshold import block_soft_threshold  # imports Numba

            thresholds, *box = (np.full(point.shape, a, float) for a in (thresholds, *bounds))
            block_soft_threshold(point, point, thresholds, tuple(box), self.group_index, 1.0)
        return np.asarray(np.clip(point, *bounds))

    @cached_property
    def group_index(self) -> tuple[Array, Array]:
        """The penalized columns, group by group, and the index at which each group starts."""
        assert self.groups is not None
        rows = np.flatnonzero(~self.excluded)
        rows = rows[np.argsort(self.groups[rows], kind="stable")]
        return rows, np.flatnonzero(np.diff(self.groups[rows], prepend=-1, append=-1))


@dataclass(frozen=True)
class Constraint:
    """The norm ball `‖θ‖ ≤ radius`. `shape` is a penalty of strength 1 with either `l1` or `l2`."""

    shape: ConvexPenalty
    radius: float

    def norm(self, weights: Sequence[Array]) -> float:
        value = self.shape.value(weights)
        return float(np.sqrt(2 * value)) if self.shape.outline.l2 else value

    def require_feasible(self, min_norm: float) -> None:
        """Raise a ValueError if the ball excludes the least norm that other constraints allow."""
        if min_norm > self.radius:
            raise ValueError(
                f"No weights within the Bounds have a norm below {min_norm:.6g}, but the radius "
                f"is {self.radius:g}."
            )

    @property
    def boundary_value(self) -> float:
        """The value of `shape` on the boundary."""
        return self.radius**2 / 2 if self.shape.outline.l2 else self.radius


def _total(values: Array) -> float:
    return float(values.sum(dtype=np.float64))
