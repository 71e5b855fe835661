"""A fitted model's scores on some rows, beside those of a constant."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from minrisk.analysis.evaluation.deciles import decile_table, describe_lift
from minrisk.analysis.evaluation.external import Estimator, ExternalModel, Scored
from minrisk.analysis.metrics import label_scorer_of, scorer_of
from minrisk.analysis.metrics.base import Scorer, units_of
from minrisk.analysis.metrics.classification import POSITIVE_CLASS_METRICS
from minrisk.analysis.metrics.experience import NEEDS_RATES, Experience, has_rates
from minrisk.analysis.metrics.survival import SurvivalScorer
from minrisk.analysis.metrics.uncertainty import PairedUnits, Score, Scores, Units
from minrisk.model import Fitted
from minrisk.runtime.errors import aligned, counted, option
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.splits import DataSplit
from minrisk.tables.parsing.categories import label_of
from minrisk.targets import Outcomes, Target, as_binary, as_labels
from minrisk.targets.threshold import COMMON_SHARE

if TYPE_CHECKING:
    import polars as pl

BY_CLASS = ("precision", "recall", "f1", "average_precision")
# Two models are summed up by the first of these scores that both have.
HEADLINE_METRICS = ("log_loss", "accuracy", "deviance", "loss", "rmse", "concordance")
HIGHER_IS_BETTER = ("accuracy", "concordance")


@dataclass(frozen=True)
class ModelOutcomes:
    """A model's predictions for the rows, and the target that they are expressed in."""

    target: Target
    outcomes: Outcomes


@dataclass(frozen=True, repr=False)
class Scorecard:
    """What `score_model` gives: a model's scores beside a constant's. Printing shows them.

    Attributes
    ----------
    model : Regressor, Classifier, Model or scikit-learn estimator
        The one that was scored.
    scores, baseline : dict of str to Score
        The model's and the best constant's, by names such as "rmse". Each has a `value`, and the
        `low` and `high` end of its 95% confidence interval.
    gain : Score or None
        The share of the constant's loss that the model removes, if the constant has any. Of a
        survival model, a pseudo-R².
    coverage : float or None
        That which the prediction intervals were asked for, if they were measured.
    predictions : polars.DataFrame of shape (n_rows, n_columns)
        Each row's `actual` target, its `prediction`, and any bounds or probabilities.
    positive : class label or None
        Of two classes, the one that scores such as the precision are about.
    per_class : polars.DataFrame with a row per class or label
        Its `rows`, `precision`, `recall`, `f1` and `average_precision`, and their intervals.
    deciles : polars.DataFrame with a row per decile of the predicted rate
        Under a log link: its `exposure`, the `actual` and `expected` totals and rates, and `lift`.
    others, differences : dict of str to dict of str to Score
        For each further model: its scores, and this one's less those, with a paired interval.
    """

    model: Fitted | Estimator
    scores: Scores
    baseline: Scores
    gain: Score | None
    coverage: float | None
    sample: Partition
    outcomes: Outcomes
    fitted: Scored
    _: KW_ONLY
    # What the model is called beside its rivals.
    name: str = "model"
    rivals: Mapping[str, ModelOutcomes] = field(default_factory=dict)
    others: dict[str, Scores] = field(default_factory=dict)
    differences: dict[str, Scores] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: Scored,
        sample: Partition,
        own: Outcomes,
        known: Partition,
        coverage: float | None,
    ) -> Scorecard:
        """The constant is the best for the `known` rows."""
        target, weights, scorer = model.target, sample.weights, scorer_of(model.target, sample)
        constant = scorer.baseline(known, sample, own.truth, weighted=False)
        weighted = scorer.baseline(known, sample, own.truth, weighted=True)
        units = units_of(target, sample)
        constant = replace(constant, folds=own.folds) if target.loss.ties_rows else constant
        scores, baseline = (scorer.metrics(some, weights, units) for some in (own, constant))
        gain = scorer.gain(own, weighted, weights, units)
        coverage = None if own.lower is None else coverage
        given = model.estimator if isinstance(model, ExternalModel) else model
        return cls(given, scores, baseline, gain, coverage, sample, own, model)

    def beside(self, name: str, rivals: Mapping[str, ModelOutcomes]) -> Scorecard:
        """With others' scores on the same rows. If one has this `name`, the differences are its."""
        own = rivals.get(name, ModelOutcomes(self.fitted.target, self.outcomes))
        weights, units = self.sample.weights, self._units
        others = {
            k: scorer_of(v.target, self.sample).metrics(v.outcomes, weights, units)
            for k, v in rivals.items()
        }
        paired = {k: self._differences(own, v, units) for k, v in rivals.items() if k != name}
        return replace(self, name=name, rivals=rivals, others=others, differences=paired)

    def _differences(self, first: ModelOutcomes, second: ModelOutcomes, units: Units) -> Scores:
        """The first's scores less the second's, for those that mean the same for both."""
        weights, paired = self.sample.weights, PairedUnits(units.numbers, units.copies)
        one, other = scorer_of(first.target, self.sample), scorer_of(second.target, self.sample)
        own = one.metrics(first.outcomes, weights, paired)
        theirs = other.metrics(second.outcomes, weights, paired)
        unlike = ["loss", "deviance"] * (one.criterion != other.criterion)
        if first.target.is_single_label and one.heading("recall") != other.heading("recall"):
            unlike += [*POSITIVE_CLASS_METRICS, "false_positive_rate", "cost"]
        shared = (name for name in own if name in theirs and name not in unlike)
        return {name: paired.difference(own[name], theirs[name], weights) for name in shared}

    @property
    def positive(self) -> Any:
        """Of two classes, the one that scores such as the precision are about."""
        binary = as_binary(self.fitted.target)
        return binary.classes.tolist()[binary.positive] if binary else None

    @property
    def per_class(self) -> pl.DataFrame:
        """Each class's or label's `rows`, `precision`, `recall`, `f1` and `average_precision`."""
        import polars as pl  # slow to import

        cells = [(name, name, "value") for name in BY_CLASS]
        cells += [(f"{name}_{end}", name, end) for name in BY_CLASS for end in ("low", "high")]
        rows = [
            {"class": label, "rows": count}
            | {column: getattr(scores.get(name), part, None) for column, name, part in cells}
            for label, count, scores in self.by_class()
        ]
        numbers = dict.fromkeys(list(rows[0])[2:], pl.Float64)
        return pl.DataFrame(rows, schema_overrides=numbers, strict=False, infer_schema_length=None)

    def by_class(self) -> Iterator[tuple[Any, int, Scores]]:
        """Each label, with its number of rows and its scores."""
        target, weights, units = self.fitted.target, self.sample.weights, self._units
        if not target.has_labels:
            raise AttributeError("Only a classifier has scores per class.")
        for place in range(len(as_labels(target).classes)):
            one = label_scorer_of(target).one_class(self.outcomes, place)
            yield one.label, int(self.sample.copies @ one.is_actual), one.metrics(weights, units)

    @cached_property
    def experience(self) -> Experience:
        if not has_rates(self.fitted.target):
            raise AttributeError(f"This model has no deciles. {NEEDS_RATES}")
        return Experience.of(self.sample, self.outcomes)

    @property
    def deciles(self) -> pl.DataFrame:
        """Actual against expected in tenths of the exposure, from the lowest predicted rate up."""
        return decile_table(self.experience, self._units)

    def brier_score(self, time: float) -> Score:
        """A survival model's Brier score at a time of your choice, such as five years."""
        if not isinstance(scorer := self._scorer, SurvivalScorer):
            raise ValueError("This needs a survival model.")
        return self._units.log_interval(scorer.brier_at(time, self.outcomes))

    @property
    def _units(self) -> Units:
        return units_of(self.fitted.target, self.sample)

    @property
    def predictions(self) -> pl.DataFrame:
        """A polars frame of each row's `actual` target and `prediction`, and any bounds or odds."""
        import polars as pl  # slow to import

        columns = {}
        if (time := self.sample.time) is not None:
            whole_days = time.dtype.kind == "M" and (time == time.astype("datetime64[D]")).all()
            columns["time"] = time.astype("datetime64[D]") if whole_days else time
        return pl.DataFrame(columns | self.fitted.target.columns(self.outcomes, self.sample.y))

    def summary(self) -> dict[str, Any]:
        """For JSON: the number of `rows`, the `scores`, and their `confidence` intervals."""
        found: dict[str, Any] = {"rows": self.sample.count, "scores": {}, "confidence": {}}
        for name, own in self.columns().items():
            found["scores"][name] = {k: _finite(s.value) for k, s in own.items()}
            ends = {k: [_finite(s.low), _finite(s.high)] for k, s in own.items()}
            found["confidence"][name] = ends
        if self.differences:
            found["differences"] = {
                name: {k: {end: _finite(at) for end, at in vars(s).items()} for k, s in own.items()}
                for name, own in self.differences.items()
            }
        if self.fitted.target.has_labels:
            found["positive"] = None if self.positive is None else label_of(self.positive)
            rows = self.per_class.to_dicts()
            found["per_class"] = [row | {"class": label_of(row["class"])} for row in rows]
        if has_rates(self.fitted.target):
            found["deciles"] = self.deciles.to_dicts()
        if isinstance(scorer := self._scorer, SurvivalScorer):
            found["horizon"] = scorer.brier and scorer.brier.horizon
        return found

    def columns(self) -> dict[str, Scores]:
        # With folds, each has made its own choice, and every candidate is among the others.
        name = self.name if self.name not in self.others else "model"
        name = "best of each fold" if name in self.others else name
        return {name: self.scores, **self.others, "constant": self.baseline}

    def describe_rows(self) -> str:
        return counted(self.sample.count, "row")

    def heading(self, metric: str) -> str:
        if metric == "coverage":
            return f"coverage of {100 * (self.coverage or 0):g}% intervals"
        return self._scorer.heading(metric)

    @cached_property
    def _scorer(self) -> Scorer[Any]:
        return scorer_of(self.fitted.target, self.sample)

    def cells(self) -> list[list[str]]:
        """The table of scores as text, with the headings first."""
        columns = self.columns()
        return [["", *columns]] + [
            [self.heading(metric), *(format_score(own.get(metric)) for own in columns.values())]
            for metric in self.scores
        ]

    def remarks(self) -> list[str]:
        """The lift, or which class is positive, and how the model compares with each rival."""
        remarks = describe_lift(self.deciles) if has_rates(self.fitted.target) else []
        remarks += self._scorer.remarks(self.outcomes, self.scores)
        if target := as_binary(self.fitted.target):
            label, weights = self.positive, self.sample.weights
            share = np.average(self.outcomes.truth == target.positive, weights=weights)
            remarks.append(f"The positive class is {label!r}, in {share:.0%} of these rows.")
            if share > COMMON_SHARE and target.threshold_in_use is None:
                rarer = option("positive", target.classes.tolist()[1 - target.positive])
                remarks[-1] += f" To score the rarer one, give {rarer}."
        if self.name in self.others:
            first = next(iter(self.columns()))
            remarks.append(f"Under {first!r}, each fold has used the model that it chose itself.")
        for rival, paired in self.differences.items():
            metric = next(metric for metric in HEADLINE_METRICS if metric in paired)
            found, names = paired[metric], (self.name, rival)
            lower, higher = names if found.value <= 0 else names[::-1]
            lead = found if found.value > 0 else found.complement(total=0)
            first, way = (higher, "higher") if metric in HIGHER_IS_BETTER else (lower, "lower")
            second = rival if first == self.name else self.name
            doubt = "" if lead.low is not None and lead.low > 0 else ", which could be chance"
            remarks.append(
                f"On the same rows, the {self.heading(metric)} of {first} is {way} than that of "
                f"{second} by {format_score(lead)}{doubt}."
            )
        return remarks

    def __repr__(self) -> str:
        table = aligned(self.cells())
        heading = f"Scores on {self.describe_rows()}, with 95% confidence intervals:"
        return "\n".join([heading + table, *self.remarks()])


@dataclass(frozen=True)
class HoldoutFit:
    """A model, with the rows in memory that it was fitted to and those that it was scored on."""

    model: Scored
    training: Partition
    held_out: Partition

    @classmethod
    def of(cls, model: Scored, split: DataSplit) -> HoldoutFit | None:
        training, held_out = (rows.whole for rows in split)
        return cls(model, training, held_out) if training and held_out else None


@dataclass(frozen=True, repr=False)
class HeldOutScorecard(Scorecard):
    """With how the rows were `split`, and the `whole` table that they came from."""

    split: str
    # With folds, that of the first.
    holdout_fit: HoldoutFit | None
    whole: Dataset


def format_score(score: Score | None) -> str:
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
