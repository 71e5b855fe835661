"""A run of descent, whichever method stated it."""

from dataclasses import dataclass

import numpy as np

from minrisk.arrays import Array
from minrisk.solvers.descent.rules import Rule
from minrisk.solvers.descent.schedules import SCHEDULES


@dataclass(frozen=True)
class Plan:
    name: str
    rule: Rule
    learning_rate: float
    batch_size: int
    epochs: int
    schedule: str | None
    proximal: bool

    def coefficients(self, epoch: int, steps_per_epoch: int) -> list[Array | float]:
        """The update kernel's arguments for each step of an epoch."""
        steps = np.arange(epoch * steps_per_epoch, (epoch + 1) * steps_per_epoch, dtype=np.float64)
        factors = SCHEDULES[self.schedule](steps, self.epochs * steps_per_epoch)
        return self.rule.coefficients(self.learning_rate * factors, steps)
