"""A fitted model's scores on some rows, beside those of a constant."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from minrisk.errors import counted
from minrisk.estimators.evaluation.metrics import HEADINGS, Scores, measure, positive_place
from minrisk.estimators.evaluation.outcomes import Outcomes, with_class_weights
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.evaluation.uncertainty import Mean, Score, Units


@dataclass(frozen=True, repr=False)
class Scorecard:
    """`scores` and `baseline` map names such as "rmse" to a `value` with its `low` and `high`.

    `gain` is the share of the baseline's loss that the model removes, or None if it has none.
    `coverage` is what the intervals were asked for, if they were measured.
    """

    model: Any
    scores: Scores
    baseline: Scores
    gain: Score | None
    coverage: float | None
    sample: Sample
    outcomes: Outcomes

    @classmethod
    def of(
        cls, model: Any, sample: Sample, outcomes: tuple[Outcomes, ...], coverage: float | None
    ) -> Scorecard:
        """`outcomes` are those of a `Trial`."""
        (own, constant, tilted), weights = outcomes, sample.weights
        units = Units.of(sample.count, sample.groups, sample.time)
        favoured = with_class_weights(model, own.truth, weights)
        left, total = (Mean.of(some.losses, favoured) for some in (own, tilted))
        gain = units.size(left, over=total).one_less() if total.value > 0 else None
        scores, baseline = (measure(model, some, weights, units) for some in (own, constant))
        coverage = None if own.lower is None else coverage
        return cls(model, scores, baseline, gain, coverage, sample, own)

    @property
    def predictions(self) -> Any:
        """A polars frame of each row's `actual` target and `prediction`, and any bounds or odds."""
        from minrisk.estimators.evaluation.frames import scored_rows

        return scored_rows(self.model, self.sample, self.outcomes)

    def columns(self) -> dict[str, Scores]:
        return {"model": self.scores, "constant": self.baseline}

    def title(self) -> str:
        return f"Scores on {counted(self.sample.count, 'row')}"

    def heading(self, metric: str) -> str:
        if metric == "coverage":
            return f"coverage of {100 * (self.coverage or 0):g}% intervals"
        if metric == "true_positive_rate":
            label = self.model.classes_.tolist()[positive_place(self.model)]
            return f"{HEADINGS[metric]} ({label!r})"
        return HEADINGS[metric]

    def __repr__(self) -> str:
        columns = self.columns()
        rows = [["", *columns]] + [
            [self.heading(metric), *(shown(scores.get(metric)) for scores in columns.values())]
            for metric in self.scores
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([f"{self.title()}, with 95% confidence intervals:", *lines])


def shown(score: Score | None) -> str:
    if score is None:
        return ""
    value, low, high = rounded(score)
    return value if low == high else f"{value} ({low} to {high})"


def rounded(score: Score) -> tuple[str, str, str]:
    """The value and its bounds, to three digits, or to as many as tell the bounds apart."""
    low, high = score.low, score.high
    if low is None or high is None or not 1e-9 * abs(score.value) < high - low < math.inf:
        return f"{score.value:.4g}", "", ""
    size = max(abs(score.value), high - low)
    digits = max(1 - math.floor(math.log10(high - low)), 2 - math.floor(math.log10(size)), 0)
    spec = f"z,.{digits}f" if digits < 8 and size < 1e12 else ".3g"
    return format(score.value, spec), format(low, spec), format(high, spec)
