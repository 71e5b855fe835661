"""Whether probabilities come true as often as they say."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from minrisk.arrays import Array
from minrisk.estimators.evaluation.metrics import positive_place
from minrisk.estimators.evaluation.scorecard import Scorecard
from minrisk.estimators.evaluation.uncertainty import Mean, Score, Units

MOST_BINS, ROWS_PER_BIN = 10, 25


@dataclass(frozen=True)
class Reliability:
    """Rows in bins by the probability of the positive class or, of more classes, the likeliest.

    `error` is the mean distance between what was `stated` and `observed`, and `chance` how often
    true probabilities would stray as far.
    """

    stated: Array
    observed: list[Score]
    error: float
    chance: float

    @classmethod
    def of(cls, card: Scorecard) -> Reliability:
        probabilities, sample = card.outcomes.probabilities, card.sample
        if probabilities is None:
            raise ValueError("Calibration needs probabilities, which the logistic loss gives.")
        places = probabilities.argmax(axis=1)
        if probabilities.shape[1] == 2:
            places[:] = positive_place(card.model)
        said, came_true = (
            probabilities[np.arange(len(places)), places],
            card.outcomes.truth == places,
        )
        count = int(np.clip(len(said) // ROWS_PER_BIN, 2, MOST_BINS))
        bins = np.searchsorted(np.quantile(said, np.arange(1, count) / count), said)
        parts = [part for k in range(count) if (part := sample.weights * (bins == k)).any()]
        units = Units.of(sample.count, sample.groups, sample.time)
        stated = np.array([np.average(said, weights=part) for part in parts])
        observed = [units.share(Mean.of(came_true, part)) for part in parts]

        distances, totals = np.array(list(map(float, observed))) - stated, np.sum(parts, axis=1)
        # One surprise among near certainties proves nothing, so each bin has some leeway.
        expected = np.square(parts) @ (said * (1 - said)) + np.max(parts, axis=1) ** 2 / 2
        seen = [
            np.sum(np.bincount(units.numbers, part * (came_true - said)) ** 2) for part in parts
        ]
        statistic = np.sum(np.square(distances * totals) / np.maximum(expected, seen))
        error = float(np.average(np.abs(distances), weights=totals))
        return cls(stated, observed, error, float(chdtrc(len(parts), statistic)))
