"""95% confidence intervals for scores, by the jackknife over independent units of rows.

    value ± t(df) · sqrt((n − 1)/n · Σ (change without unit i)²)

The degrees of freedom are Satterthwaite's (1946), and skewness is allowed for as in Johnson (1978).
Errors are taken on the scale of logarithms, and proportions get Wilson's (1927) interval.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy.special import stdtrit

from minrisk.linalg.statistics import MAX_TIME_BLOCKS, MIN_TIME_BLOCKS, effective_rows
from minrisk.runtime.arrays import Array

UPPER_LEVEL = 0.975
# These were set on simulated tables, for intervals that hold 95% and are little wider than need be.
SKEWNESS_FACTOR, ALLOWANCE, MIN_DF = 1.2, 1.5, 3
# Squared errors, and the losses of shuffled rows, have a longer tail and need this much more.
HEAVY_TAIL_FACTOR = 1.8


@dataclass(frozen=True)
class Score:
    """A value with its 95% confidence interval, which is None if the rows are too few."""

    value: float
    low: float | None = None
    high: float | None = None

    def __float__(self) -> float:
        return self.value

    def complement(self, total: float = 1) -> Score:
        """`total − score`, as the error rate is of the accuracy."""
        if self.low is None or self.high is None:
            return Score(total - self.value)
        return Score(total - self.value, total - self.high, total - self.low)


Scores: TypeAlias = dict[str, Score]


@dataclass(frozen=True, kw_only=True)
class _WithInfluence(Score):
    """With each row's `influence` on it, and a `min_variance` for when no row has any."""

    influence: Array
    min_variance: float = 0.0

    def complement(self, total: float = 1) -> Score:
        return _WithInfluence(total - self.value, influence=-self.influence)


@dataclass(frozen=True)
class Mean:
    """A weighted mean. `influence` is each row's part in its error."""

    value: float
    influence: Array
    weights: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> Mean:
        value = float(weights @ values / weights.sum())
        return cls(value, weights * (values - value) / weights.sum(), weights)

    @classmethod
    def over(cls, means: list[Mean], weights: Array) -> Mean:
        """The mean of several means of the same rows."""
        influence = np.mean([mean.influence for mean in means], axis=0)
        return cls(float(np.mean([mean.value for mean in means])), influence, weights)


@dataclass(frozen=True)
class _Jackknife:
    """A score's jackknife `error`, and the `skew`: its third cumulant over its second.

    `df` is Satterthwaite's. It is `max_df` if all `units` have a like influence.
    """

    error: float
    skew: float
    units: float
    df: float
    max_df: float

    @property
    def margin(self) -> float:
        return float(stdtrit(self.df, UPPER_LEVEL)) * self.error

    def skewness_margins(self, value: float, factor: float) -> tuple[float, float]:
        """Below and above Student's margin: Johnson's (1978) term for skewness, on the long side.

        A sample that lacks the rare large losses also lacks the skewness that would tell of them.
        So there is an allowance away from 0, which shrinks as fast as that term does.
        """
        allowance, skew = ALLOWANCE * self.error / self.units**0.5, SKEWNESS_FACTOR * self.skew
        below = max(-skew, 0) + allowance * (value < 0)
        above = max(skew, 0) + allowance * (value > 0)
        return factor * below, factor * above


@dataclass(frozen=True)
class Units:
    """Each row's unit. Units are independent of each other, and the rows within one need not be.

    A row that is a unit of its own may stand for several independent `copies`.
    """

    numbers: Array
    copies: Array

    @classmethod
    def of(cls, copies: Array, groups: Array | None = None, time: Array | None = None) -> Self:
        if time is not None:
            moments, places = np.unique(time, return_inverse=True)
            blocks = min(max(round(len(moments) ** 0.5), MIN_TIME_BLOCKS), MAX_TIME_BLOCKS)
            groups = places * blocks // len(moments)
        if groups is None:
            return cls(np.arange(len(copies)), np.maximum(copies, 1))
        return cls(groups, np.ones(len(groups)))

    def take(self, rows: Array) -> Self:
        return type(self)(self.numbers[rows], self.copies[rows])

    def count(self, weights: Array) -> int:
        return int(self._copies_of_units[np.bincount(self.numbers, weights) > 0].sum())

    def sums(self, values: Array) -> Array:
        """For each unit, scaled so that their squares add up to the variance of the total."""
        return np.bincount(self.numbers, values / np.sqrt(self.copies))

    @cached_property
    def _copies_of_units(self) -> Array:
        copies = np.ones(self.numbers.max() + 1)
        copies[self.numbers] = self.copies
        return copies

    def t_interval(
        self, mean: Mean, min_variance: float = 0.0, *, is_long_tailed: bool = False
    ) -> Score:
        """Student's interval. `min_variance` is for when no row has any influence."""
        if self.count(mean.weights) < 2:
            return Score(mean.value)
        found = self._jackknife(mean.influence, mean.weights, min_variance)
        factor = HEAVY_TAIL_FACTOR if is_long_tailed else 1.0
        below, above = (found.margin + more for more in found.skewness_margins(mean.value, factor))
        return Score(mean.value, mean.value - below, mean.value + above)

    def bounded_interval(self, mean: Mean, low: float, high: float) -> Score:
        """Student's interval, within the range that the score can have."""
        found = self.t_interval(mean)
        if found.low is None or found.high is None:
            return found
        return Score(found.value, max(found.low, low), min(found.high, high))

    def log_interval(self, mean: Mean, power: float = 1.0, over: Mean | None = None) -> Score:
        """For `(mean / over) ** power`, on the scale of logarithms, since errors are skewed."""
        value = mean.value / (over.value if over else 1.0)
        if self.count(mean.weights) < 2 or not np.isfinite(value):
            return Score(value**power)
        if value <= 0:
            return Score(0.0, 0.0, 0.0)
        influence = mean.influence / mean.value - (over.influence / over.value if over else 0.0)
        found = self._jackknife(influence, mean.weights)
        below, above = found.skewness_margins(value, HEAVY_TAIL_FACTOR if power < 1 else 1.0)
        logs = np.clip([0, -found.margin - below, found.margin + above], -300, 300)
        return Score(*map(float, (value * np.exp(logs)) ** power))

    def gain(self, residual: Mean, total: Mean, *, of_squares: bool) -> Score:
        """The share of the `total` loss that is removed.

        A few confident errors would stretch the logarithm of a small log loss far past the total.
        """
        if of_squares:
            return self.log_interval(residual, over=total).complement()
        share = residual.value / total.value
        influence = (residual.influence - share * total.influence) / total.value
        found = self.t_interval(Mean(share, influence, residual.weights))
        return replace(found, low=found.low and max(found.low, 0.0)).complement()

    def wilson_interval(self, mean: Mean, *, of_rows: bool = True) -> Score:
        """Wilson's interval, for the number of independent rows that would be as precise."""
        if self.count(mean.weights) < 2:
            return Score(mean.value)
        share, found = min(max(mean.value, 0.0), 1.0), self._jackknife(mean.influence, mean.weights)
        spread = share * (1 - share)
        rows = spread / max(found.error**2, 1e-300) if spread > 1e-12 else found.units
        if of_rows:
            rows = min(rows, effective_rows(mean.weights, self.copies))
        # Wilson's interval has allowed for a share's skewness and kurtosis.
        pseudo = stdtrit(found.max_df, UPPER_LEVEL) ** 2 / rows  # Pseudo-counts, per row.
        margin = np.sqrt(pseudo * spread + pseudo**2 / 4)
        low, high = (share + pseudo / 2 + np.array([-margin, margin])) / (1 + pseudo)
        return Score(share, float(np.clip(low, 0, share)), float(np.clip(high, share, 1)))

    def _jackknife(self, influence: Array, weights: Array, min_variance: float = 0.0) -> _Jackknife:
        count, copies = self.count(weights), self._copies_of_units
        shares = np.bincount(self.numbers, weights) / copies / weights.sum()
        # How far the score moves without each unit.
        deletions = np.bincount(self.numbers, influence) / copies / np.maximum(1 - shares, 0.1)
        size = np.abs(deletions).max() or 1.0
        second, third, fourth = (float(copies @ (deletions / size) ** k) for k in (2, 3, 4))
        units, second = 1 / float(copies @ shares**2), second or 1e-100
        max_df = max(units - 1, min(count - 1, MIN_DF))
        df = 2 / max(fourth / second**2 - 1 / count, 2 / max_df)
        variance = second * size**2 * (count - 1) / count + min_variance
        error = np.sqrt(variance) if fourth or min_variance else 0.0
        df = max(df, min(max_df, MIN_DF))
        return _Jackknife(float(error), float(size * third / second), units, df, max_df)


@dataclass(frozen=True)
class PairedUnits(Units):
    """Gives scores without intervals, which `difference` can compare row by row."""

    def log_interval(self, mean: Mean, power: float = 1.0, over: Mean | None = None) -> Score:
        value = mean.value / (over.value if over else 1.0)
        if not 0 < value < np.inf:
            return _WithInfluence(max(value, 0.0) ** power, influence=np.zeros(len(self.numbers)))
        influence = mean.influence / mean.value - (over.influence / over.value if over else 0.0)
        return _WithInfluence(value**power, influence=power * value**power * influence)

    def bounded_interval(self, mean: Mean, low: float, high: float) -> Score:
        return _WithInfluence(mean.value, influence=mean.influence)

    def wilson_interval(self, mean: Mean, *, of_rows: bool = True) -> Score:
        # As if half a row had gone each way (Agresti and Min, 2005).
        min_variance = 0.5 / effective_rows(mean.weights, self.copies) ** 2
        return _WithInfluence(mean.value, influence=mean.influence, min_variance=min_variance)

    def difference(self, first: Score, second: Score, weights: Array) -> Score:
        """The first less the second. What both owe to the same rows cancels."""
        assert isinstance(first, _WithInfluence)
        assert isinstance(second, _WithInfluence)
        mean = Mean(first.value - second.value, first.influence - second.influence, weights)
        return self.t_interval(mean, first.min_variance + second.min_variance)
