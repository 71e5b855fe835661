"""The loss on the rows that the members of a run hold out."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from minrisk.arrays import Array
from minrisk.problem import Problem

# Bounds on the factor that calibrates scores.
WEAKEST, SHARPEST = 0.2, 5.0


class HeldOut:
    """If `calibrated`, scores are multiplied by the `sharpness` that suits these rows best.

    A network grows overconfident long before it ranks worse, and so would be stopped too soon.
    """

    def __init__(self, problem: Problem, parts: Sequence[Array], *, calibrated: bool) -> None:
        rows, self.loss, self.calibrated = np.concatenate(parts), problem.loss, calibrated
        self.y, shares = problem.rows.y[rows], problem.rows.shares
        self.shares = shares[rows] * (shares.sum() / shares[rows].sum())
        self.floor = self._mean(self.loss.floor(self.y))
        self.sharpness = 1.0

    def measure(self, parts: Sequence[Array]) -> float:
        scores = np.vstack(parts)
        if self.calibrated:
            for _ in range(8):
                before, self.sharpness = self.sharpness, self._newton_step(scores)
                if abs(self.sharpness - before) < 0.03 * before:
                    break
        return self._mean(self.loss.values(self.y, self.sharpness * scores))

    def _newton_step(self, scores: Array) -> float:
        """For the logistic and softmax losses. One imagined row keeps the factor near 1."""
        if self.loss.coupled:
            shifted = scores - scores.max(axis=1, keepdims=True)
            chances = np.exp(self.sharpness * shifted)
            chances /= chances.sum(axis=1, keepdims=True)
            mean = np.einsum("ik,ik->i", chances, shifted)
            slope = mean - shifted[self.y > 0]
            curvature = np.einsum("ik,ik,ik->i", chances, shifted, shifted) - mean**2
        else:
            chances = expit(self.sharpness * scores)
            slope, curvature = (
                (chances - (self.y > 0)) * scores,
                chances * (1 - chances) * scores**2,
            )
        prior = 1 / len(scores)
        change = (self._mean(slope) + prior * (self.sharpness - 1)) / (
            self._mean(curvature) + prior
        )
        stepped = np.clip(self.sharpness - change, self.sharpness / 2, 2 * self.sharpness)
        return float(np.clip(np.nan_to_num(stepped, nan=1.0), WEAKEST, SHARPEST))

    def _mean(self, values: Array) -> float:
        return float(np.sum(self.shares @ values))
