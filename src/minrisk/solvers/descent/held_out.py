"""The loss on the rows that the members of a run hold out."""

from collections.abc import Sequence

import numpy as np

from minrisk.arrays import Array
from minrisk.problem import Problem

# Bounds on the inverse temperature, and on the steps that are taken towards it in one epoch.
LOWEST, HIGHEST, NEWTON_STEPS = 0.2, 5.0, 8


class HeldOut:
    """If `calibrated`, scores are multiplied by the best `inverse_temperature` for these rows.

    That is temperature scaling (Guo and others, 2017). A network grows overconfident long before
    it ranks worse, and so would be stopped too soon without it.
    """

    def __init__(self, problem: Problem, parts: Sequence[Array], calibrated: bool) -> None:
        rows, weights = np.concatenate(parts), problem.rows.normalised_weights
        self.loss, self.calibrated, self.inverse_temperature = problem.loss, calibrated, 1.0
        self.y, self.weights = problem.rows.y[rows], weights[rows] * weights.sum()
        self.weights /= weights[rows].sum()
        self.floor = self._mean(self.loss.floor(self.y))

    def measure(self, parts: Sequence[Array]) -> float:
        scores = np.vstack(parts)
        for _ in range(NEWTON_STEPS if self.calibrated else 0):
            before = self.inverse_temperature
            self.inverse_temperature = self._newton_step(scores, before)
            if abs(self.inverse_temperature - before) < 0.03 * before:
                break
        return self.loss_of(self.inverse_temperature * scores)

    def loss_of(self, scores: Array) -> float:
        return self._mean(self.loss.values(self.y, scores))

    def _newton_step(self, scores: Array, factor: float) -> float:
        """One imagined row keeps the factor near 1."""
        (_, slopes, curvature), prior = self.loss.expand(self.y, factor * scores), 1 / len(scores)
        slope = self._mean(slopes * scores) + prior * (factor - 1)
        change = slope / (self._mean(curvature.times(scores) * scores) + prior)
        stepped = np.clip(factor - change, factor / 2, 2 * factor)
        return float(np.clip(np.nan_to_num(stepped, nan=1.0), LOWEST, HIGHEST))

    def _mean(self, values: Array) -> float:
        return float(np.sum(self.weights @ values))
