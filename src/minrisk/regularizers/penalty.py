"""The term R(θ) of the objective, and the constraint on θ, as solvers see them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from minrisk.arrays import Array


@dataclass(frozen=True)
class Penalty:
    """`l1·Σ‖θ_g‖₂ + l2/2·‖θ‖₂²` over all weights, but for those of the `excluded` columns.

    `groups` numbers each encoded column's group, which spans all outputs of the first layer.
    Without it, each weight is a group of its own, and the first term is `l1·‖θ‖₁`.
    """

    excluded: Array
    l1: float = 0.0
    l2: float = 0.0
    groups: Array | None = None

    @classmethod
    def none(cls, columns: int) -> Penalty:
        return cls(np.zeros(columns, dtype=bool))

    @property
    def free(self) -> Array:
        """Which columns nothing restrains."""
        return self.excluded if self.l1 or self.l2 else np.ones_like(self.excluded)

    @property
    def is_grouped(self) -> bool:
        return bool(self.l1) and self.groups is not None

    def scaled(self, factor: float) -> Penalty:
        return replace(self, l1=self.l1 * factor, l2=self.l2 * factor)

    def plus(self, other: Penalty) -> Penalty | None:
        """The sum, if that is one penalty too."""
        if (self.l1 and other.l1) or not np.array_equal(self.excluded, other.excluded):
            return None
        groups = self.groups if self.l1 else other.groups
        return Penalty(self.excluded, self.l1 + other.l1, self.l2 + other.l2, groups)

    def select_columns(self, columns: Array) -> Penalty:
        groups = None if self.groups is None else self.groups[columns]
        return replace(self, excluded=self.excluded[columns], groups=groups)

    def norms(self, layer: Array) -> Array:
        """The norm of each group, for a matrix with a row per column. Excluded rows count as 0."""
        penalized = np.where(self.excluded[:, None], 0.0, layer)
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
            deeper = [np.abs(layer) for layer in weights[1:] if self.groups is None]
            total += self.l1 * sum(map(_total, [self.norms(weights[0]), *deeper]))
        if self.l2:
            layers = weights[0][~self.excluded], *weights[1:]
            total += self.l2 / 2 * sum(_total(np.square(layer)) for layer in layers)
        return total

    def conjugate(self, pull: Array) -> float:
        """`max over θ of (pull·θ − R(θ))` on the penalized columns of one layer, if `l2 > 0`."""
        return _total(np.square(np.maximum(self.norms(pull) - self.l1, 0))) / (2 * self.l2)


@dataclass(frozen=True)
class Constraint:
    """`‖θ‖ ≤ radius`, in the norm of a penalty of strength 1 that has either `l1` or `l2`."""

    shape: Penalty
    radius: float

    def norm(self, weights: Sequence[Array]) -> float:
        value = self.shape.value(weights)
        return float(np.sqrt(2 * value)) if self.shape.l2 else value

    @property
    def allowance(self) -> float:
        """The value of `shape` on the boundary."""
        return self.radius**2 / 2 if self.shape.l2 else self.radius


def _total(values: Array) -> float:
    return float(values.sum(dtype=np.float64))
