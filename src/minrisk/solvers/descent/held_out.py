"""The loss on the rows that the members of a run hold out."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from minrisk.arrays import Array
from minrisk.problem import Problem

# Bounds on the factor that calibrates scores.
WEAKEST, SHARPEST = 0.2, 5.0


class HeldOut:
    """If `calibrated`, scores are multiplied by the best `inverse_temperature` for these rows.

    A network grows overconfident long before it ranks worse, and so would be stopped too soon.
    """

    def __init__(self, problem: Problem, parts: Sequence[Array], *, calibrated: bool) -> None:
        rows, self.loss, self.calibrated = np.concatenate(parts), problem.loss, calibrated
        self.y, normalised_weights = problem.rows.y[rows], problem.rows.normalised_weights
        self.normalised_weights = normalised_weights[rows] * (
            normalised_weights.sum() / normalised_weights[rows].sum()
        )
        self.floor = self._mean(self.loss.floor(self.y))
        self.inverse_temperature = 1.0

    def measure(self, parts: Sequence[Array]) -> float:
        scores = np.vstack(parts)
        if self.calibrated:
            for _ in range(8):
                before, self.inverse_temperature = (
                    self.inverse_temperature,
                    self._newton_step(scores),
                )
                if abs(self.inverse_temperature - before) < 0.03 * before:
                    break
        return self._mean(self.loss.values(self.y, self.inverse_temperature * scores))

    def _newton_step(self, scores: Array) -> float:
        """For the logistic and softmax losses. One imagined row keeps the factor near 1."""
        if self.loss.coupled:
            shifted = scores - scores.max(axis=1, keepdims=True)
            chances = np.exp(self.inverse_temperature * shifted)
            chances /= chances.sum(axis=1, keepdims=True)
            mean = np.einsum("ik,ik->i", chances, shifted)
            slope = mean - shifted[self.y > 0]
            curvature = np.einsum("ik,ik,ik->i", chances, shifted, shifted) - mean**2
        else:
            chances = expit(self.inverse_temperature * scores)
            slope, curvature = (
                (chances - (self.y > 0)) * scores,
                chances * (1 - chances) * scores**2,
            )
        prior = 1 / len(scores)
        change = (self._mean(slope) + prior * (self.inverse_temperature - 1)) / (
            self._mean(curvature) + prior
        )
        stepped = np.clip(
            self.inverse_temperature - change,
            self.inverse_temperature / 2,
            2 * self.inverse_temperature,
        )
        return float(np.clip(np.nan_to_num(stepped, nan=1.0), WEAKEST, SHARPEST))

    def _mean(self, values: Array) -> float:
        return float(np.sum(self.normalised_weights @ values))
