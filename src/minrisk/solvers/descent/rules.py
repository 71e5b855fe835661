"""Update rules: what each keeps between steps, and the numbers that its kernel needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from minrisk.arrays import Array


class Rule(Protocol):
    # The name of the kernel in `updates`, and of the numbers that it keeps per parameter.
    kernel: ClassVar[str]
    slots: ClassVar[tuple[str, ...]]

    def coefficients(self, rates: Array, steps: Array) -> list[Array | float]:
        """The kernel's arguments for these steps, counted from 0."""

    def reach(self, coefficients: Array, slots: Mapping[str, Array]) -> Array:
        """How far a step with these arguments moves each parameter for a steady unit gradient."""


@dataclass(frozen=True)
class Momentum:
    """`v ← μ·v + g`, then `θ ← θ − η·v`. With μ = 0 this is the plain gradient step."""

    momentum: float
    kernel: ClassVar[str] = "momentum"
    slots: ClassVar[tuple[str, ...]] = ("velocity",)

    def coefficients(self, rates: Array, steps: Array) -> list[Array | float]:
        # A steady gradient moves θ by η/(1 − μ) per step, and L1's step must match that.
        return [rates, self.momentum, rates / (1 - self.momentum)]

    def reach(self, coefficients: Array, slots: Mapping[str, Array]) -> Array:
        return np.asarray(coefficients[2])


@dataclass(frozen=True)
class AdaptiveMoments:
    """Adam (Kingma and Ba, 2015), with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    kernel: ClassVar[str] = "adam"
    slots: ClassVar[tuple[str, ...]] = ("mean", "square")

    def coefficients(self, rates: Array, steps: Array) -> list[Array | float]:
        first, second = 1 - self.beta1 ** (steps + 1), np.sqrt(1 - self.beta2 ** (steps + 1))
        return [
            rates * second / first,
            1 - self.beta1,
            1 - self.beta2,
            self.epsilon * second,
            rates * second,
            rates * self.weight_decay,
        ]

    def reach(self, coefficients: Array, slots: Mapping[str, Array]) -> Array:
        return np.asarray(coefficients[4] / (np.sqrt(slots["square"]) + coefficients[3]))
