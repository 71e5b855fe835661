"""Observed against predicted survival, in groups of rows from the lowest predicted hazard up.

In each short span, the predicted curve falls by the mean of what the model gives the rows that are
then at risk. So it compares with that of Kaplan and Meier under late entry too (Ederer's second
method of expected survival).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from minrisk.analysis.metrics.brier import MAX_UNKNOWN_SHARE, Curves
from minrisk.analysis.metrics.kaplan_meier import KaplanMeier
from minrisk.losses.cox import ENTRY, EVENTS, TIME
from minrisk.runtime.arrays import Array
from minrisk.tables.dataset import Partition
from minrisk.targets import Outcomes

MAX_SPANS = 100
# A curve ends when fewer rows are left, or this share of a large group.
MIN_ROWS, MIN_SHARE = 3, 0.02


@dataclass(frozen=True)
class RiskGroup:
    """Survival at the `times`. `predicted` is None if the model has no baseline for the rows."""

    rows: int
    times: Array
    observed: Array
    predicted: Array | None


def risk_groups(part: Partition, outcomes: Outcomes, count: int) -> Iterator[RiskGroup]:
    """They have equal weight, as far as equal hazards can stay together."""
    y, weights = outcomes.truth, part.weights
    events = y[(y[:, EVENTS] > 0) & (weights > 0), TIME]
    steps = np.quantile(events, np.linspace(0, 1, MAX_SPANS), method="inverted_cdf")
    times = np.union1d(np.append(0, steps), np.linspace(0, y[:, TIME].max(), MAX_SPANS // 4))
    curves, groups = Curves.of(outcomes, part, times), _groups(outcomes, weights, count)
    has_none = np.isnan(curves.cumulative_hazards(0))
    has_curves = weights @ has_none <= MAX_UNKNOWN_SHARE * weights.sum()
    sums, before = np.zeros((2, len(times), count)), np.zeros(len(y))
    for k, time in enumerate(times):
        hazards = curves.cumulative_hazards(k)
        at_risk = weights * (y[:, ENTRY] < time) * (y[:, TIME] > (times[k - 1] if k else -1))
        at_risk, chances = at_risk * ~np.isnan(hazards), np.nan_to_num(np.exp(before - hazards))
        sums[:, k] = [np.bincount(groups, at_risk * some, count) for some in (chances, 1)]
        before = hazards
    predicted = np.where(sums[1] > 0, sums[0] / sums[1].clip(1e-300), 1).cumprod(axis=0)
    predicted[np.isnan(curves.table).all(axis=1)] = np.nan
    for group in np.unique(groups[weights > 0]):
        rows = (groups == group) & (weights > 0)
        ends = np.sort(y[rows, TIME])[::-1]
        shown = times <= ends[min(max(MIN_ROWS, int(MIN_SHARE * len(ends))), len(ends)) - 1]
        observed = KaplanMeier.of(y[rows], weights[rows]).at(times[shown])
        own = predicted[shown, group] if has_curves else None
        yield RiskGroup(int(part.copies @ rows), times[shown], observed, own)


def _groups(outcomes: Outcomes, weights: Array, count: int) -> Array:
    """Each fold's model ranks only its own rows."""
    folds = np.zeros(len(weights)) if outcomes.folds is None else outcomes.folds
    groups = np.zeros(len(weights), np.int64)
    for rows in (folds == fold for fold in np.unique(folds)):
        ranks = np.unique(outcomes.predicted[rows, 0].astype(np.float32), return_inverse=True)[1]
        totals = np.bincount(ranks, weights[rows])
        middles = (totals.cumsum() - totals / 2) / totals.sum()
        groups[rows] = np.minimum(middles * count, count - 1).astype(np.int64)[ranks]
    return groups
