"""The term R(θ) of the objective, as solvers see it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minrisk.arrays import Array


@dataclass(frozen=True)
class Penalty:
    """`l1·‖θ‖₁ + l2/2·‖θ‖₂²` over all weights, but for those of the `excluded` input columns."""

    excluded: Array
    l1: float = 0.0
    l2: float = 0.0

    @classmethod
    def none(cls, columns: int) -> Penalty:
        return cls(np.zeros(columns, dtype=bool))

    @property
    def free(self) -> Array:
        """Which input columns nothing restrains."""
        return self.excluded if self.l1 or self.l2 else np.ones_like(self.excluded)

    def scaled(self, factor: float) -> Penalty:
        return Penalty(self.excluded, self.l1 * factor, self.l2 * factor)

    def conjugate(self, pull: Array) -> float:
        """`max over θ of (pull·θ − R(θ))`, for the rows of one layer that are not free."""
        if not self.l2:
            return 0.0
        return float(np.square(np.maximum(np.abs(pull) - self.l1, 0)).sum() / (2 * self.l2))

    def value(self, weights: Sequence[Array]) -> float:
        if not (self.l1 or self.l2):
            return 0.0
        total: Any = 0.0
        for layer in (weights[0][~self.excluded], *weights[1:]):
            if self.l1:
                total += self.l1 * np.abs(layer).sum(dtype=np.float64)
            if self.l2:
                total += self.l2 / 2 * np.square(layer).sum(dtype=np.float64)
        return float(total)
