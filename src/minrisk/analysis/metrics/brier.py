"""The Brier score of survival curves, with inverse probability of censoring weights.

    mean of  [event by t]·S(t)² / G(T−)  +  [still there at t]·(1 − S(t))² / G(t−)

`G` is the Kaplan-Meier curve of the censoring, which is taken to be independent of the inputs. A
row's influence includes that through `G`. Graf, Schmoor, Sauerbrei and Schumacher (1999).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from minrisk.analysis.metrics.kaplan_meier import KaplanMeier
from minrisk.analysis.metrics.uncertainty import Mean
from minrisk.losses.cox import EVENTS, TIME
from minrisk.runtime.arrays import Array
from minrisk.tables.dataset import Partition
from minrisk.targets import Outcomes

# Scores end when this share of the rows is left, since the weights of the last few grow large.
LEFT_AT_HORIZON = 0.1
# Up to this share of the rows may be of strata that a model has no baseline for.
MAX_UNKNOWN_SHARE = 0.1


@dataclass(frozen=True)
class Curves:
    """The predicted survival of some rows at some times, from the models of their folds.

    `table` has a cumulative hazard for each time, and each of the `baselines` that rows have.
    """

    table: Array
    baselines: Array
    hazards: Array

    @classmethod
    def of(cls, outcomes: Outcomes, part: Partition, times: Array) -> Self:
        assert outcomes.sources is not None
        folds = np.zeros(part.count) if outcomes.folds is None else outcomes.folds
        tables, baselines = list[Array](), np.empty(part.count, np.int64)
        for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            strata = None if part.strata is None else part.strata[rows]
            table, places = outcomes.sources[rows[0]].cumulative_hazards(times, strata, len(rows))
            baselines[rows] = places + sum(map(len, tables))
            tables.append(table)
        return cls(np.vstack(tables).T, baselines, outcomes.predicted[:, 0].clip(1e-150, 1e150))

    def cumulative_hazards(self, place: int) -> Array:
        """At one of the times. It is NaN for a row that has no curve then."""
        return np.asarray(self.table[place][self.baselines] * self.hazards)


@dataclass(frozen=True)
class Brier:
    """For rows without late entry."""

    y: Array
    part: Partition

    @cached_property
    def horizon(self) -> float:
        """A round time, up to which enough rows are followed, and events go on."""
        times, weights = self.y[:, TIME], self.part.weights
        late = np.quantile(times, 1 - LEFT_AT_HORIZON, weights=weights, method="inverted_cdf")
        last = times[(self.y[:, EVENTS] > 0) & (weights > 0)].max(initial=0)
        return _rounded_down(min(late, last))

    @property
    def times(self) -> list[float]:
        """Round times near the quartiles of the events up to the horizon."""
        times = self.y[:, TIME]
        weights = self.part.weights * (self.y[:, EVENTS] > 0) * (times <= self.horizon)
        if not weights.any():
            return []
        quartiles = np.quantile(times, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf")
        return sorted({float(f"{time:.2g}") for time in quartiles})

    @cached_property
    def _censoring(self) -> tuple[KaplanMeier, Array]:
        """Its curve, and the number of its steps before each row's time."""
        curve = KaplanMeier.of(self.y, self.part.weights, of_censoring=True)
        return curve, np.searchsorted(curve.times, self.y[:, TIME])

    def mean_over(self, times: Array, outcomes: Outcomes) -> Mean | None:
        """None if too many rows have no curve. For a few, that of Kaplan and Meier stands in."""
        (censoring, own), weights = self._censoring, self.part.weights
        curves, followed = Curves.of(outcomes, self.part, times), censoring.survival
        fails, ends = self.y[:, EVENTS] > 0, self.y[:, TIME]
        losses, by_steps = np.zeros(len(weights)), np.zeros(len(followed))
        for k, time in enumerate(times):
            survival = np.exp(-curves.cumulative_hazards(k))
            if (is_unknown := np.isnan(survival)).any():
                if weights @ is_unknown > MAX_UNKNOWN_SHARE * weights.sum():
                    return None
                survival[is_unknown] = self._pooled.at(time)
            has_failed = fails & (ends <= time)
            steps = np.minimum(own, np.searchsorted(censoring.times, time))
            errors = np.square(survival - ~has_failed) * (has_failed | (ends >= time))
            errors /= len(times) * np.maximum(followed[steps], 1e-300)
            losses += errors
            by_steps += np.bincount(steps, weights * errors, len(followed))
        # A censoring raises the weights of all later losses, and a row at risk of it lowers them.
        later = by_steps[::-1].cumsum()[::-1][1:]
        left = censoring.at_risk - censoring.failing
        rises = np.divide(later, left, out=np.zeros(len(left)), where=left > 0)
        falls = np.append(0, np.cumsum(rises * censoring.failing / censoring.at_risk))
        passed = np.where(fails, own, np.searchsorted(censoring.times, ends, "right"))
        return Mean.of(losses + np.append(0, rises)[passed] * ~fails - falls[passed], weights)

    @cached_property
    def _pooled(self) -> KaplanMeier:
        return KaplanMeier.of(self.y, self.part.weights)


def _rounded_down(time: float) -> float:
    """To two digits. Times are kept to 12 digits, so one may lie just below its round value."""
    unit = 10.0 ** (math.floor(math.log10(time)) - 1) if time > 0 else 1.0
    return float(f"{math.floor(time / unit + 1e-9) * unit:.2g}")
