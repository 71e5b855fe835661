"""The validation loss of a run, and the calibration of its scores by temperature scaling.

Temperature scaling multiplies all scores by the one factor that minimises the validation loss.
Guo and others (2017), On calibration of modern neural networks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from minrisk.hypotheses import Parameters
from minrisk.losses.shifted import unshifted
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array

INVERSE_TEMPERATURE_BOUNDS, MAX_NEWTON_STEPS = (0.2, 5.0), 8
# A class is rare below this share of the rows. Its base rate is a prior that counts as much as
# this many of its held-out rows.
RARE_SHARE, PRIOR_ROWS = 0.1, 5.0


@dataclass(frozen=True)
class Calibration:
    """Scores are multiplied by the `factor`, and then each output's `shift` is added."""

    factor: float = 1.0
    shift: Array | float = 0.0

    def __call__(self, scores: Array) -> Array:
        return np.asarray(self.factor * scores + self.shift, scores.dtype)

    def folded(self, member: Parameters) -> Parameters:
        """The network that gives the calibrated scores."""
        weights, biases = self.factor * member.output_weights, self(member.output_biases)
        return member.with_output_layer(weights, biases)


UNCALIBRATED = Calibration()


class ValidationSet:
    """The rows that the members hold out. If `calibrated`, their loss is taken after scaling.

    A network grows overconfident long before it ranks worse, and would otherwise stop too soon.
    """

    def __init__(self, problem: Problem, parts: Sequence[Array], calibrated: bool) -> None:
        rows, weights = np.concatenate(parts), problem.rows.normalised_weights
        self.calibrated, self.inverse_temperature = calibrated, 1.0
        self.y, self.weights = problem.rows.y[rows], weights[rows] * weights.sum()
        self.weights /= weights[rows].sum()
        members = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        self.loss = problem.loss.for_rows(self.y, self.weights, members)
        self.floor = self._mean(self.loss.floor(self.y))
        labels = problem.rows.y[:, : problem.rows.outputs]
        self.has_classes = calibrated and bool((np.abs(labels) == 1).all())
        self.base_rates = np.average(labels > 0, axis=0, weights=weights)

    def calibrated_loss(self, parts: Sequence[Array]) -> float:
        """Refit the temperature to each member's scores, and return the loss at it."""
        scores = np.vstack(parts)
        for _ in range(MAX_NEWTON_STEPS if self.calibrated else 0):
            previous = self.inverse_temperature
            self.inverse_temperature = self._newton_step(scores, previous)
            if abs(self.inverse_temperature - previous) < 0.03 * previous:
                break
        return self.loss_of(self.inverse_temperature * scores)

    def loss_of(self, scores: Array) -> float:
        return self._mean(self.loss.values(self.y, scores))

    def calibration(self, parts: Sequence[Array]) -> Calibration:
        """For the scores that were last measured. It also gives each rare class its base rate.

        A factor alone cannot: it is set by the common classes, and drives a rare one's odds down.
        """
        factor, rates = self.inverse_temperature, self.base_rates
        rarity = rates if self.loss.coupled else np.minimum(rates, 1 - rates)
        if not (self.has_classes and (rarity < RARE_SHARE).any()):
            return Calibration(factor)
        y, scores = unshifted(self.y, factor * np.vstack(parts).astype(np.float64))
        weights = self.weights / self.weights.sum()
        predicted = weights @ (softmax(scores, axis=1) if self.loss.coupled else expit(scores))
        credibility = rarity / (rarity + PRIOR_ROWS * (weights @ weights))
        target_rates = rates + credibility * (weights @ (y > 0) - rates)
        # One step of iterative scaling, which hardly moves a class that is well predicted.
        link = np.log if self.loss.coupled else logit
        shift = link(target_rates) - link(predicted)
        return Calibration(factor, np.where((rarity < RARE_SHARE) & np.isfinite(shift), shift, 0.0))

    def _newton_step(self, scores: Array, factor: float) -> float:
        """Newton's method, with a prior worth one row that keeps the factor near 1."""
        _, gradients, curvature = self.loss.quadratic_expansion(self.y, factor * scores)
        prior = 1 / len(scores)
        gradient = self._mean(gradients * scores) + prior * (factor - 1)
        change = gradient / (self._mean(curvature.matvec(scores) * scores) + prior)
        updated = np.clip(factor - change, factor / 2, 2 * factor)
        return float(np.clip(np.nan_to_num(updated, nan=1.0), *INVERSE_TEMPERATURE_BOUNDS))

    def _mean(self, values: Array) -> float:
        return float(np.sum(self.weights @ values))
