"""Tells a run that has gone wrong from one that is merely noisy."""

import math
from typing import NoReturn

import numpy as np

from minrisk.errors import DivergenceError
from minrisk.problem import Problem
from minrisk.solvers.descent.plan import Plan

# Multiples of the objective at the start, both measured from the loss's floor.
HOPELESS, DIVERGED, RELAPSED = 1e6, 10.0, 0.1

REMEDY = (
    "Lower learning_rate (try {rate:.2g}), or bring the columns to a common scale "
    "(encoder='auto' does), and the target too if it is large."
)


class Watch:
    def __init__(self, problem: Problem, plan: Plan, start: float) -> None:
        self.problem, self.plan = problem, plan
        if not math.isfinite(start):
            raise DivergenceError(
                f"Training cannot start: the objective is {start} before the first step. Bring the "
                "columns (encoder='auto' does) and the target to a moderate scale, and check that "
                "the loss is defined for every score."
            )
        self.start = max(start, problem.constant_loss(np.zeros(problem.rows.outputs)))
        self.scale = abs(self.start - problem.floor)
        self.lowest = self.highest = self.start

    def check_epoch(self, epoch: int, objective: float) -> None:
        if not self._within(objective, HOPELESS):
            self._fail(objective, f"in epoch {epoch + 1}")
        self.lowest, self.highest = min(self.lowest, objective), max(self.highest, objective)

    def check_end(self, objective: float) -> str | None:
        """Raise if the run diverged, or return a warning if it ended well above its best."""
        if not self._within(objective, DIVERGED):
            self._fail(objective, "by the end")
        # A network can survive an explosion with all its units dead, predicting a constant.
        exploded = not self._within(self.highest, DIVERGED)
        if exploded and objective - self.problem.floor > 0.99 * self.problem.null > 0:
            self._fail(self.highest, "on the way, and the model ended no better than a constant")
        if objective - self.lowest > RELAPSED * self.scale:
            return (
                f"Training ended at an objective of {objective:.4g}, having been at "
                f"{self.lowest:.4g}. It is noisy, or beginning to diverge. {self._remedy()}"
            )
        return None

    def _within(self, objective: float, multiple: float) -> bool:
        rise = objective - self.start
        return math.isfinite(objective) and (rise <= (multiple - 1) * self.scale or not self.scale)

    def _remedy(self) -> str:
        return REMEDY.format(rate=self.plan.learning_rate / 10)

    def _fail(self, objective: float, when: str) -> NoReturn:
        raise DivergenceError(
            f"Training diverged: the objective went from {self.start:.4g} to {objective:.4g} "
            f"{when}. {self._remedy()}"
        )
