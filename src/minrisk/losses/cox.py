"""Cox's partial likelihood, with Efron's approximation for ties, strata and late entry.

    −log L = Σ over event times [ (W/d)·Σ_g log(R + g·T) − Σ over the d failing rows of w·z ]

`T` and `R` add up `w·exp(z)` over the rows at risk that fail and that do not, `W` is the weight of
the first, and `g = 1, 1 − 1/d, … 1/d`. The loss is measured from its least possible value.

It ties rows together, but only through the baseline hazard. With that held fixed, each row has a
Poisson loss of its own, whose sum lies above the partial likelihood and touches it. `Cox` is that
formula, and `PartialLikelihood` finds the baseline for the scores of some rows.
Cox (1972); Efron (1977); Therneau and Grambsch (2000), Modeling Survival Data, 3.3 and 4.1.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from minrisk import autodiff as ad
from minrisk.losses.base import Curvature, Loss, register
from minrisk.losses.convex import ConvexLoss, Wrapped
from minrisk.runtime.arrays import Array

# The columns of the targets. The first counts the events that a row stands for.
EVENTS, ENTRY, TIME, STRATUM, OFFSET = range(5)
# Scores are shifted so that the highest is at most this, and squares of their sums stay in range.
HIGHEST_SCORE = 300.0
# The true loss grows only linearly in a score, so the exponential is followed just this far.
MAX_RISE = 1.0
# A difference below this share of the range of a direction's scores counts as none.
LEVEL = 1e-8


@register
class Cox(ConvexLoss):
    """For the time to an event. The score is the log of the relative hazard."""

    name = "cox"
    formula = "event·(log Σ exp(z of the rows at risk) − z)"
    tasks = ("survival",)
    smooth = asymptotic = is_likelihood = ties_rows = True
    link_name = "log"

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        """Here `y` has what `separable_targets` gives."""
        logs = z + y[:, 1:2]
        capped = ad.minimum(logs, y[:, 3:4])
        return ad.exp(capped) * (1 + (logs - capped)) - y[:, 0:1] * z + y[:, 2:3]

    def derivatives(self, y: Array, z: Array, order: int, *, often: bool = True) -> list[Array]:
        raise ValueError("The cox loss has no value for a row alone, since it compares rows.")

    def floor(self, y: Array) -> Array:
        return np.zeros((len(y), 1))

    def best_constant(self, y: Array, weights: Array) -> Array:
        return np.zeros(1)

    def for_rows(self, y: Array, weights: Array, parts: Array | None = None) -> PartialLikelihood:
        return PartialLikelihood(self, y, weights, parts)


class PartialLikelihood(Wrapped):
    """Of certain rows, whose scores it takes all at once. A row of weight 0 is in no risk set."""

    def __init__(self, loss: Cox, y: Array, weights: Array, parts: Array | None = None) -> None:
        from minrisk.losses.risk_sets import RiskSets  # imports Numba

        super().__init__(loss)
        self.y, self.weights, self.offsets = y, weights, y[:, OFFSET].copy()
        fails, strata = (y[:, EVENTS] > 0) & (weights > 0), y[:, STRATUM]
        strata = strata if parts is None else strata * (parts.max() + 1) + parts
        self.sets = sets = RiskSets(y[:, ENTRY], y[:, TIME], strata, fails)
        self.events, self.failed = 1.0 * fails, np.bincount(sets.place, weights[fails])
        self.ties = np.bincount(sets.place, y[fails, EVENTS]).round().astype(np.int64)
        # The size of the terms that cancel in the weighted sum, which sets its rounding.
        self.cancelled = float(weights[fails] @ (2 + np.log(len(y)) + np.abs(self.offsets[fails])))

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        return self.loss(y, z)

    @property
    def is_built_in(self) -> bool:
        return self.loss.is_built_in

    def for_rows(self, y: Array, weights: Array, parts: Array | None = None) -> Loss:
        is_same = y is self.y and weights is self.weights and parts is None
        return self if is_same else self.loss.for_rows(y, weights, parts)

    @property
    def compares_rows(self) -> bool:
        """Whether another row is at risk at any event."""
        return bool((np.bincount(self.sets.components[self.weights > 0])[1:] > 1).any())

    def with_terms_times(self, factors: Array) -> PartialLikelihood:
        """For its curvature, with a positive factor on the term of each event time."""
        scaled = copy(self)
        scaled.failed = self.failed * factors
        return scaled

    def at(self, z: Array) -> Hazards:
        if len(z) != len(self.y):
            raise ValueError("The cox loss takes the scores of all its rows at once.")
        return Hazards(self, z[:, 0] + self.offsets)

    def separable_targets(self, z: Array) -> Array:
        """For each row: its event, its log baseline with any offset, what no score changes, and
        the log of the expected events from which its loss goes on as a straight line."""
        hazards = self.at(z)
        logs = np.log(np.maximum(hazards.expected, 1e-300))
        constants = hazards.losses - hazards.expected + self.events * z[:, 0]
        return np.column_stack([self.events, logs - z[:, 0], constants, logs.clip(0) + MAX_RISE])

    def derivatives(self, y: Array, z: Array, order: int, *, often: bool = True) -> list[Array]:
        """The curvature is that at a fixed baseline."""
        hazards = self.at(z)
        found = hazards.losses, hazards.expected - self.events, hazards.expected
        return [column[:, None] for column in found[: order + 1]]

    def quadratic_expansion(self, y: Array, z: Array) -> tuple[Array, Array, Curvature]:
        hazards = self.at(z)
        expected = hazards.expected[:, None]
        curvature = RiskSetCurvature(expected, hazards=hazards)
        return hazards.losses[:, None], expected - self.events[:, None], curvature

    def affine_minorant(self, y: Array, u: Array, z: Array) -> Array:
        """Only the tangent at `z` is known, whose scores may have been rounded otherwise."""
        values, slopes = self.slopes(y, z)
        return values if np.allclose(u, slopes, 1e-9, 1e-9) else np.full_like(values, -np.inf)

    def floor(self, y: Array) -> Array:
        return self.loss.floor(y)

    def cancellation(self, y: Array) -> Array:
        return np.full((len(y), 1), self.cancelled / self.weights.sum())

    def conjugate_scale(self, y: Array) -> Array:
        return np.zeros((len(y), 1))

    def best_constant(self, y: Array, weights: Array) -> Array:
        return self.loss.best_constant(y, weights)

    def recession_gain(self, y: Array, change: Array) -> Array:
        """No failing row may lie below another of its risk set, and some row must lie below one."""
        sets, counts = self.sets, self.weights[:, None] > 0
        highest = np.maximum(*sets.sums(np.where(counts, change, -np.inf), largest=True))
        gains = np.maximum(sets.spread(highest, highest, largest=True) - change, 0.0) * counts
        behind = highest[sets.place] - change[sets.failing]
        gains[sets.failing] = np.where(behind > LEVEL * gains.max(), -behind, gains[sets.failing])
        return np.asarray(gains)


class Hazards:
    """The baseline that suits some scores, and each row's `expected` number of events under it.

    `risks` are `exp(score − shift)`, and the baseline's `steps` are for a risk of 1. Each event
    time has its `shift`.
    """

    def __init__(self, likelihood: PartialLikelihood, scores: Array) -> None:
        from minrisk.losses.risk_sets import efron_means  # imports Numba

        self.likelihood, self.sets, self.scores = likelihood, likelihood.sets, scores
        self.risks, self.shift = self._shifted_risks()
        self.weighted = (likelihood.weights * self.risks)[:, None]
        surviving, failing = self.sets.sums(self.weighted)
        means = np.empty((6, self.sets.count))
        efron_means(surviving[:, 0], failing[:, 0], likelihood.ties, means)
        self._at_risk = means[0] / likelihood.failed
        means[1:] *= likelihood.failed
        # A failing row is at risk for only a part of its own tied events.
        self.steps, self.own_steps, *self._squares = means[1:, :, None]
        self.expected = self.risks * self.sets.spread(self.steps, self.own_steps)[:, 0]

    def _shifted_risks(self) -> tuple[Array, Array | float]:
        """If one shift cannot serve all rows, each connected set of them has its own."""
        scores, sets = self.scores, self.sets
        highest, lowest = scores.max(), scores.min()
        if highest - lowest <= HIGHEST_SCORE:
            return np.exp(scores - (highest + lowest) / 2), (highest + lowest) / 2
        components = sets.components * (self.likelihood.weights > 0)
        highest, lowest = (np.full(components.max() + 1, end) for end in (lowest, highest))
        np.maximum.at(highest, components, scores)
        np.minimum.at(lowest, components, scores)
        shifts = highest - np.minimum((highest - lowest) / 2, HIGHEST_SCORE)
        of_times = np.empty(sets.count)
        of_times[sets.place] = shifts[components[sets.failing]]
        return np.exp(np.minimum(scores - shifts[sets.components], HIGHEST_SCORE)), of_times

    @cached_property
    def losses(self) -> Array:
        """Each row's Poisson loss. Its martingale residual adds nothing to their weighted sum."""
        losses, failing = self.expected - self.likelihood.events, self.sets.failing
        logs = np.log(self._at_risk) + self.shift
        losses[failing] += logs[self.sets.place] - self.scores[failing]
        return np.asarray(losses)

    def curvature_product(self, change: Array) -> Array:
        """The Hessian by the scores times some columns, with each row over its weight."""
        change = self.sets.centred(change, self.likelihood.weights * self.expected)
        (surviving, failing), (both, mixed, own) = (
            self.sets.sums(self.weighted * change),
            self._squares,
        )
        means = both * surviving + mixed * failing, mixed * surviving + own * failing
        product = self.sets.spread(*means)
        product *= -self.risks[:, None]
        change *= self.expected[:, None]
        product += change
        return product


@dataclass
class RiskSetCurvature(Curvature):
    """The Hessian by all scores. `diagonal` is that at a fixed baseline, which lies above it.

    A shift of all scores has no curvature, and is given that of the diagonal. The intercept then
    takes it up, so the step of the weights stays Newton's.
    """

    ties_rows = True
    hazards: Hazards | None = None

    def matvec(self, change: Array) -> Array:
        assert self.hazards is not None
        weights = self.hazards.likelihood.weights * self.hazards.expected
        product = self.hazards.curvature_product(change)
        product += self.diagonal * (weights @ change / max(weights.sum(), 1e-300))
        return product

    def spread_of(self, change: Array) -> float:
        """A bound on how much the scores of any one risk set differ."""
        assert self.hazards is not None
        weights = self.hazards.likelihood.weights * self.hazards.expected
        return float(np.ptp(self.hazards.sets.centred(change, weights)[weights > 0]))
