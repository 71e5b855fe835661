"""A fitted model's scores on some rows, beside those of a constant."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from minrisk.data import Part
from minrisk.errors import counted
from minrisk.model import Fitted, Model, as_model
from minrisk.targets import Outcomes
from minrisk.targets.uncertainty import Mean, Score, Scores, Units


@dataclass(frozen=True, repr=False)
class Scorecard:
    """What `score_model` gives: a model's scores beside a constant's. Printing shows them.

    Attributes
    ----------
    model : Regressor, Classifier or Model
        The one that was scored.
    scores, baseline : dict of str to Score
        The model's and the best constant's, by names such as "rmse". Each has a `value`, and the
        `low` and `high` end of its 95% confidence interval.
    gain : Score or None
        The share of the constant's loss that the model removes, if the constant has any.
    coverage : float or None
        That which the prediction intervals were asked for, if they were measured.
    predictions : polars.DataFrame of shape (n_rows, n_columns)
        Each row's `actual` target, its `prediction`, and any bounds or probabilities.
    """

    model: Fitted
    scores: Scores
    baseline: Scores
    gain: Score | None
    coverage: float | None
    sample: Part
    outcomes: Outcomes

    @classmethod
    def of(
        cls, model: Model, sample: Part, own: Outcomes, known: Part, coverage: float | None
    ) -> Scorecard:
        """The constant is the best for the `known` rows."""
        target, weights = model.target, sample.weights
        constant, weighted = (
            target.baseline(known, sample, own.truth, weighted=way) for way in (False, True)
        )
        units = Units.of(sample.count, sample.groups, sample.time)
        favoured = target.with_class_weights(own.truth, weights)
        left, total = (Mean.of(some.losses, favoured) for some in (own, weighted))
        gain = units.size(left, over=total).one_less() if total.value > 0 else None
        scores, baseline = (target.metrics(some, weights, units) for some in (own, constant))
        coverage = None if own.lower is None else coverage
        return cls(model, scores, baseline, gain, coverage, sample, own)

    @property
    def fitted(self) -> Model:
        return as_model(self.model)

    @property
    def predictions(self) -> pl.DataFrame:
        """A polars frame of each row's `actual` target and `prediction`, and any bounds or odds."""
        columns = {}
        if (time := self.sample.time) is not None:
            whole_days = time.dtype.kind == "M" and (time == time.astype("datetime64[D]")).all()
            columns["time"] = time.astype("datetime64[D]") if whole_days else time
        return pl.DataFrame(columns | self.fitted.target.columns(self.outcomes, self.sample.y))

    def summary(self) -> dict[str, Any]:
        """For JSON: the number of `rows`, the `scores`, and their `confidence` intervals."""
        columns = self.columns().items()
        return {
            "rows": self.sample.count,
            "scores": {
                name: {k: _finite(s.value) for k, s in own.items()} for name, own in columns
            },
            "confidence": {
                name: {k: [_finite(s.low), _finite(s.high)] for k, s in own.items()}
                for name, own in columns
            },
        }

    def columns(self) -> dict[str, Scores]:
        return {"model": self.scores, "constant": self.baseline}

    def describe_rows(self) -> str:
        return counted(self.sample.count, "row")

    def heading(self, metric: str) -> str:
        if metric == "coverage":
            return f"coverage of {100 * (self.coverage or 0):g}% intervals"
        return self.fitted.target.heading(metric)

    def cells(self) -> list[list[str]]:
        """The table of scores as text, with the headings first."""
        columns = self.columns()
        return [["", *columns]] + [
            [self.heading(metric), *(_shown(scores.get(metric)) for scores in columns.values())]
            for metric in self.scores
        ]

    def __repr__(self) -> str:
        rows = self.cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("\n  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return f"Scores on {self.describe_rows()}, with 95% confidence intervals:{''.join(lines)}"


def _shown(score: Score | None) -> str:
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


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
