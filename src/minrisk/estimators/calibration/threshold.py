"""Where a classifier of two classes draws the line."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from minrisk.arrays import Array
from minrisk.encoding.categorical import match
from minrisk.encoding.values import label_of
from minrisk.errors import listing, option
from minrisk.estimators.calibration.out_of_fold import Rehearsal
from minrisk.estimators.task import Task
from minrisk.piece import Piece, require_number
from minrisk.warning import silenced

ENOUGH_ROWS, ENOUGH_FALSE_POSITIVES = 20_000, 400
# The best cut on held-out rows replaces the one that theory gives if it gains this many errors.
CLEAR_GAIN = 2.5


class Threshold(Piece):
    """When a classifier of two classes predicts the `positive` one, by default `classes_[1]`.

    Give a value, a rate, or costs. The last two are met on scores from fits that left the rows out.

    Parameters
    ----------
    value
        The probability to exceed or, for a loss that gives none, the score.
    false_positive_rate
        The share of the other class's rows that may be taken for positive.
    false_positive_cost, false_negative_cost
        What each kind of error costs. If only one is given, the other is 1.

    Examples
    --------
    >>> Threshold(false_positive_rate=0.01, positive="spam")
    Threshold(false_positive_rate=0.01, positive='spam')
    """

    def __init__(
        self,
        value: float | None = None,
        *,
        false_positive_rate: float | None = None,
        false_positive_cost: float | None = None,
        false_negative_cost: float | None = None,
        positive: Any = None,
    ) -> None:
        self.value = value
        self.false_positive_rate = false_positive_rate
        self.false_positive_cost = false_positive_cost
        self.false_negative_cost = false_negative_cost
        self.positive = positive

    def validate(self) -> None:
        if sum(way is not None for way in (self.value, self.false_positive_rate, self.costs)) != 1:
            raise ValueError(
                f"A threshold takes one of: a value, as in {option('threshold', 0.5)}, a "
                "false-positive rate, or costs."
            )
        bounds: dict[str, dict[str, Any]] = {
            "value": {},
            "false_positive_rate": {"above": 0, "below": 1},
            "false_positive_cost": {"above": 0},
            "false_negative_cost": {"above": 0},
        }
        for name, within in bounds.items():
            if getattr(self, name) is not None:
                require_number(self, name, **within)

    @property
    def costs(self) -> tuple[float, float] | None:
        """Of a false positive, and of a false negative."""
        given = self.false_positive_cost, self.false_negative_cost
        return None if given == (None, None) else (given[0] or 1.0, given[1] or 1.0)


@dataclass(frozen=True)
class Cutoff:
    """The class at the place `positive` is predicted where the score for it exceeds `score`."""

    positive: int
    score: float

    def positions(self, scores: Array) -> Array:
        """`scores` are those of the second class."""
        return np.where(self.oriented(scores) > self.score, self.positive, 1 - self.positive)

    def oriented(self, scores: Array) -> Array:
        return scores if self.positive else -scores

    def shown(self, *, as_probability: bool) -> float:
        return float(expit(self.score)) if as_probability else self.score


def resolve_threshold(choice: Any, labels: Array, *, probabilities: bool) -> Threshold | None:
    """Refuses, before the fit, what could not be met after it."""
    if choice is None:
        return None
    threshold = choice if isinstance(choice, Threshold) else Threshold(choice)
    threshold.validate()
    if len(labels) != 2:
        raise ValueError(f"A threshold needs two classes, and there are {len(labels)}.")
    if probabilities and threshold.value is not None:
        require_number(threshold, "value", above=0, below=1)
    _place_of(threshold.positive, labels)
    return threshold


def find_cutoff(threshold: Threshold, fitted: Any, task: Task, weights: Array) -> Cutoff:
    """`weights` are those of the rows before any class weights."""
    positive, probabilities = _place_of(threshold.positive, fitted.classes_), _has_odds(fitted)
    if (value := threshold.value) is not None:
        return Cutoff(positive, float(logit(value) if probabilities else value))

    def oriented(scores: Array) -> Array:
        return Cutoff(positive, 0.0).oriented(fitted._decisions(scores))

    is_positive, rate = (task.y[:, -1] > 0) == positive, threshold.false_positive_rate
    negatives = np.mean(~is_positive[task.counted])
    enough = max(ENOUGH_ROWS, ENOUGH_FALSE_POSITIVES / (rate or 1) / negatives)
    unseen = Rehearsal.of(fitted, task).run(enough)
    rows, scores = unseen.rows, oriented(unseen.scores)
    if rate is not None:
        rows, scores = rows[~is_positive[rows]], scores[~is_positive[rows]]
        with silenced():
            own = oriented(fitted._scores(task.table.take(rows)))
        # Rows that tie under the final model do not across folds, and would all be let through.
        cuts = (_exceeded_by(rate, some, weights[rows]) for some in (scores, own))
        return Cutoff(positive, max(cuts))

    assert threshold.costs is not None
    costs = np.where(is_positive, *threshold.costs[::-1]) * weights
    best = _cheapest(scores, is_positive[rows], costs[rows])
    if not probabilities:
        return Cutoff(positive, best)
    tilts = [task.weights[side].sum() / weights[side].sum() for side in (is_positive, ~is_positive)]
    bayes = math.log(threshold.costs[0] / threshold.costs[1] * tilts[0] / tilts[1])
    gains = costs[rows] * (
        1.0 * ((scores > bayes) != is_positive[rows]) - ((scores > best) != is_positive[rows])
    )
    return Cutoff(positive, best if gains.sum() > CLEAR_GAIN * np.linalg.norm(gains) else bayes)


def _has_odds(fitted: Any) -> bool:
    return hasattr(fitted, "predict_proba")


def _place_of(label: Any, labels: Array) -> int:
    if label is None:
        return 1
    place = int(match([label_of(label)], list(map(label_of, labels.tolist())))[0])
    if place < 0:
        raise ValueError(f"The positive class must be {listing(labels.tolist())}, not {label!r}.")
    return place


def _exceeded_by(rate: float, scores: Array, weights: Array) -> float:
    """The least of the scores that a new row exceeds with a chance of `rate` at most."""
    order = np.argsort(-scores)
    chances = np.cumsum(weights[order]) / (weights.sum() + weights.mean())
    if (len(scores) + 1) * rate < 1 - 1e-9:
        raise ValueError(
            f"A false-positive rate of {rate:g} needs {math.ceil(1 / rate - 1):,} rows of the "
            f"negative class or more to validate on, and there are {len(scores):,}."
        )
    score = float(scores[order][max(int(np.sum(chances <= rate + 1e-12)) - 1, 0)])
    # Rounding differs from one batch to the next, and must not decide a tie.
    return score + 1e-9 * (1 + abs(score))


def _cheapest(scores: Array, is_positive: Array, costs: Array) -> float:
    values, places = np.unique(scores, return_inverse=True)
    totals = np.cumsum(np.append(0.0, np.bincount(places, np.where(is_positive, costs, -costs))))
    cuts = np.concatenate([[-np.inf], (values[1:] + values[:-1]) / 2, [np.inf]])
    return float(cuts[totals.argmin()])
