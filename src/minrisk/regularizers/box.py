"""A lower and an upper bound on each weight, together with any mix of norms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from minrisk.arrays import Array, Matrix
from minrisk.regularizers.convex import ConvexPenalty, Sides
from minrisk.regularizers.penalty import Penalty

# A weight this close to a bound, as a share of it, is taken to lie on it.
TOUCHING = 1e-11


@dataclass(frozen=True)
class Box(ConvexPenalty):
    """`norms`, where `lower ≤ θ ≤ upper`. Both have one column, and a row per encoded column.

    `deeper` holds the two bounds for a network's later layers.
    """

    lower: Array
    upper: Array
    norms: Penalty
    deeper: tuple[float, float] = (-np.inf, np.inf)

    def __post_init__(self) -> None:
        unbounded = (np.isinf(self.lower) & np.isinf(self.upper))[:, 0]
        allows_zero = bool(((self.lower <= 0) & (self.upper >= 0)).all())
        vars(self).update(excluded=self.norms.free & unbounded, allows_zero=allows_zero)

    @property
    def outline(self) -> Penalty:
        return self.norms

    @property
    def free(self) -> Array:
        return self.excluded

    @property
    def is_cone(self) -> bool:
        bounds = np.hstack([self.lower, self.upper])
        return self.norms.is_cone and not bounds[np.isfinite(bounds)].any()

    def recession(self) -> tuple[Array, ConvexPenalty]:
        lower, upper = (np.where(np.isinf(side), side, 0.0) for side in (self.lower, self.upper))
        return self.norms.free & (lower < upper)[:, 0], Box(lower, upper, self.norms.scaled(0.0))

    def value(self, weights: Sequence[Array]) -> float:
        return self.norms.value(weights)

    def scaled(self, factor: float) -> Self:
        return replace(self, norms=self.norms.scaled(factor))

    def plus(self, other: ConvexPenalty) -> ConvexPenalty | None:
        if isinstance(other, Box) and self.is_flat and other.is_flat:
            lower, upper = np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper)
            deeper = max(self.deeper[0], other.deeper[0]), min(self.deeper[1], other.deeper[1])
            if (lower > upper).any():
                raise ValueError("The Bounds in the list contradict each other. Give only one.")
            return Box(lower, upper, self.norms, deeper)
        return replace(self, norms=other) if self.is_flat and isinstance(other, Penalty) else None

    def select_columns(self, columns: Array) -> Self:
        lower, upper = self.lower[columns], self.upper[columns]
        return replace(self, lower=lower, upper=upper, norms=self.norms.select_columns(columns))

    def scale_columns(self, factors: Array) -> Self:
        factors = factors[:, None]
        return replace(self, lower=self.lower / factors, upper=self.upper / factors)

    def limits(self, depth: int = 0) -> Sides:
        return self.deeper if depth else (self.lower, self.upper)

    def proximal(self, layer: Array, steps: Array, depth: int = 0) -> Array:
        return self.norms.proximal(layer, steps, depth, self.limits(depth))

    def envelope_curvature(self, layer: Array, steps: Array) -> tuple[Array, Matrix | None]:
        norms, moved = self.norms, self.proximal(layer, steps)
        penalized, lengths = ~norms.free[:, None], norms.group_norms(moved)
        at_kink = penalized & (lengths == 0) & norms.is_sparse
        moving = (self.lower < moved) & (moved < self.upper) & ~at_kink
        lengths = np.where(lengths > 0, lengths, np.inf)
        curvature = penalized * (norms.l2 + norms.is_grouped * norms.l1 / lengths)
        damped = 1 / (1 + curvature * steps)
        diagonal = np.where(moving, curvature * damped, 1 / steps)
        if not norms.is_grouped:
            return diagonal, None
        # A group's norm has no curvature along the group itself.
        assert norms.groups is not None
        groups, unit = np.repeat(norms.groups, layer.shape[1]), moved / lengths
        left = unit**2 * np.where(moving, (1 + norms.l2 * steps) * damped, 1.0)
        left = np.maximum(np.bincount(groups, left.ravel()), 1e-300)[groups]
        ties = (moving * unit * damped * np.sqrt(norms.l1 / lengths)).ravel() / np.sqrt(left)
        shape = len(ties), groups.max(initial=0) + 1
        return diagonal, sparse.csr_array((ties, groups, np.arange(len(ties) + 1)), shape)

    def dual_bounds(
        self, slopes: Array, layer: Array, doubt: Array | float = 0.0
    ) -> Iterator[tuple[float, float]]:
        """However the slopes are split between the box and the norms, their conjugates add up to a
        bound. The box takes what presses against it, and all that the norms cannot take."""
        norms, alone = self.norms, (self.norms.free & ~self.free)[:, None]
        gradient = norms.gradient(layer)
        excess = slopes - gradient
        bound = np.where(excess > 0, self.upper, self.lower)
        pressing = np.isclose(layer, bound, TOUCHING, 0.0) & (np.abs(excess) > doubt)
        boxed = alone | (pressing & ~norms.free[:, None])
        taken = boxed * excess
        support = np.maximum(*(self._support(taken + side * boxed * doubt) for side in (-1, 1)))
        rest = np.where(boxed, gradient, slopes)
        for cost, divisor in norms.dual_bounds(rest, layer, ~boxed * doubt):
            yield cost + float(support.sum()), divisor

    def _support(self, slopes: Array) -> Array:
        """The greatest `slope · weight` within the box."""
        return slopes * np.where(slopes > 0, self.upper, np.where(slopes < 0, self.lower, 0.0))
