"""Actual against expected totals under a log link, and how well the predicted rates rank the rows.

The ordered Lorenz curve is the share of the actual total against that of the exposure, from the
lowest predicted rate up. Its Gini index is twice the area between it and the diagonal (Frees,
Meyers and Cummings, 2011, "Summarizing insurance scores using a Gini index"). A total gets the
gamma interval of Fay and Feuer (1997), which for a Poisson count is nearly the exact one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import gammaincinv, ndtri, stdtrit

from minrisk.analysis.metrics.uncertainty import MIN_DF, UPPER_LEVEL, Mean, Units
from minrisk.runtime.arrays import Array
from minrisk.tables.dataset import Partition
from minrisk.targets import Outcomes, RegressionTarget, Target

DECILES = 10
# Rates that differ by less than this share are equal but for rounding.
TIE = 1e-10
NEEDS_RATES = (
    "Rates need one target, and a loss with a log link, such as poisson, gamma or tweedie."
)
SURVIVAL_HAS_NO_RATES = (
    "A survival model has no base rate, since its baseline hazard changes with time. Its "
    "relativities are the hazard ratios in the coefficient table. For a tariff, fit the events "
    "with the poisson loss, and the time at risk as the exposure."
)


def has_rates(target: Target) -> bool:
    """Whether it is one number, on which the columns' effects multiply."""
    is_regression = isinstance(target, RegressionTarget)
    return is_regression and target.loss.link_name == "log" and target.outputs == 1


@dataclass(frozen=True)
class Experience:
    """Each row's `exposure`, and its `actual` and `expected` target, all times its weight.

    Without an exposure, each row has 1. An offset multiplies it by its exponential, so that a rate
    is what the model itself adds. Rows were predicted by one model for each of any `folds`.
    """

    exposure: Array
    actual: Array
    expected: Array
    folds: Array | None = None

    @classmethod
    def of(cls, part: Partition, outcomes: Outcomes) -> Self:
        weights = exposure = part.weights
        if part.exposure is not None:
            exposure = exposure * part.exposure
        if part.offset is not None:
            exposure = exposure * np.exp(part.offset[:, 0])
        actual, expected = weights * outcomes.truth[:, 0], weights * outcomes.predicted[:, 0]
        return cls(exposure, actual, expected, outcomes.folds)

    def totals(self, bins: Array) -> dict[str, Array]:
        names = "exposure", "actual", "expected"
        return {name: np.bincount(bins, getattr(self, name)) for name in names}

    @cached_property
    def ranks(self) -> Array:
        """Numbers the distinct rates from 0 up. A row with no exposure counts with the lowest.

        A fold's model leans against the rows that it lacks, so rates are ranked within folds.
        """
        ranks, is_exposed = np.zeros(len(self.exposure), np.int64), self.exposure > 0
        exposure = self.exposure[is_exposed]
        keys = self.expected[is_exposed] / exposure
        if self.folds is not None:
            folds = self.folds[is_exposed]
            for rows in (folds == fold for fold in np.unique(folds)):
                keys[rows] = _mid_shares(_dense_ranks(keys[rows]), exposure[rows])
        ranks[is_exposed] = _dense_ranks(keys)
        return ranks

    @cached_property
    def deciles(self) -> Array:
        """Each row's, from 0. They hold equal exposure, as far as equal rates can stay together."""
        cumulative = in_equal_parts(np.bincount(self.ranks, self.exposure), DECILES)
        return np.asarray(np.searchsorted(nearest_cuts(cumulative), self.ranks, "right"))

    def lorenz(self) -> tuple[Array, Array]:
        """Cumulative shares of the exposure and of the actual total, from 0 to 1."""
        x, y = (
            np.append(0, np.bincount(self.ranks, one).cumsum())
            for one in (self.exposure, self.actual)
        )
        return x / x[-1], y / y[-1]

    def gini(self, weights: Array) -> Mean:
        """From the chance that a random claim has a higher rate than a random unit of exposure."""
        if not self.ranks.any():
            return Mean(0.0, np.zeros(len(weights)), weights)
        actual, exposure = self.actual / self.actual.sum(), self.exposure / self.exposure.sum()
        above, below = _mid_shares(self.ranks, exposure), 1 - _mid_shares(self.ranks, actual)
        chance = float(actual @ above)
        influence = actual * (above - chance) + exposure * (below - chance)
        return Mean(2 * chance - 1, 2 * influence, weights)

    def actual_intervals(self, bins: Array, units: Units) -> tuple[Array, Array]:
        """The 95% confidence interval for the mean of each bin's actual total."""
        totals, excess = np.bincount(bins, self.actual), self.actual - self.expected
        by_unit = sparse.csr_array((excess / np.sqrt(units.copies), (bins, units.numbers)))
        df = max(units.count(self.exposure) - 1, MIN_DF)
        allowance = (stdtrit(df, UPPER_LEVEL) / ndtri(UPPER_LEVEL)) ** 2
        variances = np.maximum(by_unit.power(2).sum(axis=1) * allowance, 1e-100)
        # The upper end allows for one more claim, which also gives one to a bin that has none.
        claim = variances.sum() / (totals.sum() or self.expected.sum())
        low = _gamma_quantile(np.maximum(totals, 1e-100), variances, 1 - UPPER_LEVEL)
        high = _gamma_quantile(totals + claim, variances + claim**2, UPPER_LEVEL)
        return np.minimum(low, totals), np.maximum(high, totals)


def in_equal_parts(amounts: Array, parts: int) -> Array:
    """The running total of some ordered amounts, in parts, of which no amount fills over one.

    So a large amount counts as just one part, and the others share the rest equally.
    """
    parts = min(parts, int(np.count_nonzero(amounts)))
    largest = np.sort(amounts)[::-1]
    # The size of a part, if so many of the largest amounts each have one.
    sizes = largest[::-1].cumsum()[::-1][:parts] / np.arange(parts, 0, -1)
    size = sizes[np.argmax(largest[:parts] <= sizes)]
    return np.asarray(np.minimum(amounts, size).cumsum() / size)


def nearest_cuts(cumulative: Array) -> Array:
    """The position of the first amount of each part but the first, from `in_equal_parts`."""
    middles = (cumulative + np.append(0, cumulative[:-1])) / 2
    return np.unique(np.searchsorted(middles, np.arange(1, round(cumulative[-1]))))


def _dense_ranks(values: Array) -> Array:
    distinct, places = np.unique(values, return_inverse=True)
    return np.asarray(
        np.append(0, np.cumsum(np.diff(distinct) > TIE * np.abs(distinct[1:])))[places]
    )


def _mid_shares(ranks: Array, amounts: Array) -> Array:
    """For each row: the share of the amounts at lower ranks, and half of that at its own."""
    totals = np.bincount(ranks, amounts)
    return np.asarray(((totals.cumsum() - totals / 2) / totals.sum())[ranks])


def _gamma_quantile(mean: Array, variance: Array, level: float) -> Array:
    return np.asarray(gammaincinv(mean**2 / variance, level) * variance / mean)
