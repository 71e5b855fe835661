"""Scores on streamed rows. Each part is predicted where it lies, and only its outcomes travel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier

from minrisk.encoding.surprises import gathered, withheld
from minrisk.estimators.evaluation.choosing import Announcer, Choice, fit_each, loss_among
from minrisk.estimators.evaluation.evaluation import Evaluation
from minrisk.estimators.evaluation.outcomes import Outcomes, truth_of
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.evaluation.scorecard import Scorecard
from minrisk.estimators.evaluation.splits import rows_to_hold_out, warn_of_shared_groups
from minrisk.estimators.evaluation.trial import constants, joined, measurable, observe
from minrisk.estimators.streaming.part import Part, naming
from minrisk.estimators.streaming.predicting import for_travel
from minrisk.estimators.streaming.source import Source
from minrisk.estimators.tuning.folds import OutOfFold
from minrisk.threads import Team, teamwork
from minrisk.warning import in_turn, silenced

# With this many rows a share is known to a tenth of a point, so more are better used for training.
MOST_SCORED, MOST_OUTCOMES = 1_000_000, 10_000_000
# Of the training rows, so many choose among models, and the first of those calibrate intervals.
VALIDATING_SHARE, MOST_VALIDATING, MOST_CALIBRATING = 0.15, 50_000, 5000


@dataclass(frozen=True, repr=False)
class StreamedEvaluation(Evaluation):
    is_streamed: ClassVar[bool] = True

    selection: Selection

    def refit(self) -> Any:
        has_seen_all = self.split == "test" and not self.selection.validates
        return self.model if has_seen_all else self.selection.refit()


@dataclass(frozen=True)
class Selection:
    """A `choice` among models that were fitted to a part of the `whole`."""

    choice: Choice
    whole: Source
    # Rows that those fits did not see, if intervals are wanted.
    unseen: Sample | None
    # Whether some of the training rows were set aside.
    validates: bool

    @classmethod
    def of(
        cls,
        candidates: Mapping[str, Any],
        whole: Source,
        training: Source,
        count: int,
        intervals: bool,
        announce: Announcer,
    ) -> Selection:
        """`count` is the number of `training` rows."""
        first = next(iter(candidates.values()))
        intervals = intervals and not is_classifier(first) and bool(first.intervals)
        validates = intervals or len(candidates) > 1
        share = min(VALIDATING_SHARE, MOST_VALIDATING / count) * validates
        validation, learning = training.split(share, fewest_groups=1 + intervals)
        aside = validation.count() if share and training.has_groups else share * count
        rows = f"about {round(count - aside):,} rows"
        fitted = fit_each(candidates, lambda model: _fit(model, learning), rows, announce)
        losses = {}
        for name, model in fitted.items() if len(fitted) > 1 else ():
            announce(f"Validating {name}")
            with withheld():
                sample, outcomes = _observe_all(
                    model, validation.thinned(MOST_VALIDATING / aside), None
                )
            losses[name] = loss_among(fitted, model, outcomes, sample.weights)
        choice = Choice(fitted, losses, min(fitted, key=lambda name: losses.get(name, 0.0)))
        unseen = None
        if intervals:
            announce("Calibrating intervals")
            unseen = _fetch(validation.thinned(MOST_CALIBRATING / aside))
        selection = cls(choice, whole, unseen, validates)
        selection._calibrate(choice.model)
        return selection

    def refit(self) -> Any:
        return self._calibrate(_fit(self.choice.model, self.whole))

    def _calibrate(self, model: Any) -> Any:
        """By the errors of the chosen model, which has not seen these rows."""
        if (rows := self.unseen) is not None:
            with silenced():
                scores = self.choice.model._scores(rows.X)
            task = model._task(rows.X, rows.y, **rows.extras)
            counted = np.flatnonzero(task.counted)
            model._calibrate_on(task, OutOfFold(counted, scores[counted]))
        return model


def evaluate_streamed(
    candidates: Mapping[str, Any],
    source: Source,
    test: Source | None,
    holdout: float,
    coverage: float | None,
    announce: Announcer,
) -> Evaluation:
    whole = source.held()
    with teamwork(next(iter(candidates.values())).n_jobs) as team:
        source, test = whole.in_fixed_order(team), test and test.in_fixed_order(team)
        return _evaluate(candidates, whole, source, test, holdout, coverage, announce)


def _evaluate(
    candidates: Mapping[str, Any],
    whole: Source,
    source: Source,
    test: Source | None,
    holdout: float,
    coverage: float | None,
    announce: Announcer,
) -> Evaluation:
    """`source` has the rows of the `whole` in a fixed order, but only until this returns."""
    count, split = source.count(), "test" if test else "groups" if source.has_groups else "random"
    held = 0 if test else min(rows_to_hold_out(holdout, count), MOST_SCORED)
    scored, training = (test, source) if test else source.split(held / count)
    if source.has_groups and not test:
        held = scored.count()
    elif test and test.has_groups:
        warn_of_shared_groups(len(np.intersect1d(source.first_groups(), test.first_groups())))
    selection = Selection.of(
        candidates, whole, training, count - held, coverage is not None, announce
    )
    choice, known = selection.choice, None if test else held
    announce("Scoring")
    with gathered() if test else withheld():
        card = score_streamed(choice.model, scored, coverage, known)
    with silenced(), withheld():
        others = {
            name: score_streamed(other, scored, None, known).scores
            for name, other in choice.fitted.items()
            if name != choice.best
        }
    decision: dict[str, Any] = {
        "chosen": choice.best,
        "validation": choice.losses,
        "others": others,
    }
    return StreamedEvaluation(
        **vars(card), **decision, split=split, folds=None, selection=selection
    )


def score_streamed(
    model: Any, source: Source, coverage: float | None, count: int | None = None
) -> Scorecard:
    """Of very many rows, a random part is scored. The constant is the best for those."""
    most = min(MOST_SCORED, MOST_OUTCOMES // len(model._parameters()[0].biases[-1]))
    share = most / max(source.count() if count is None else count, 1)
    sample, own = _observe_all(model, source.thinned(share), measurable(model, coverage))
    truth_of(model, sample)  # names any unknown classes
    outcomes = own, *constants(model, sample, own.truth, sample.exposure)
    return Scorecard.of(model, sample, outcomes, coverage)


def _fit(model: Any, source: Source) -> Any:
    return clone(model).fit(source, None)


def _observe_all(model: Any, source: Source, coverage: float | None) -> tuple[Sample, Outcomes]:
    """The sample has no X."""
    light = for_travel(model)

    def of_part(part: Part) -> tuple[Any, ...]:
        rows = Sample(part.X, part.y, **part.extras)
        with naming(part.position), withheld() as surprises:
            outcomes = observe(light, rows, truth_of(light, rows, quiet=True), coverage)
        y = np.asarray(part.y) if is_classifier(light) else outcomes.truth
        return replace(part, X=None, y=y), outcomes, surprises

    found = list(source.parts.each(of_part, Team()))
    if not found:
        raise ValueError("There are no rows to score on.")
    parts, outcomes, surprises = zip(*found, strict=True)
    with gathered():
        for some in surprises:
            some.report()
    return _as_sample(list(parts), source.has_groups), joined(outcomes)


def _fetch(source: Source) -> Sample | None:
    parts = list(source.parts.each(lambda part: part, Team()))
    return _as_sample(parts, source.has_groups) if sum(part.count for part in parts) > 1 else None


def _as_sample(parts: list[Part], has_groups: bool) -> Sample:
    X, y, keys, weights, exposure = (
        _stacked([getattr(part, name) for part in parts])
        for name in ("X", "y", "keys", "sample_weight", "exposure")
    )
    groups = np.unique(keys, return_inverse=True)[1] if has_groups else None
    return Sample(X, y, weights, groups, exposure)


@in_turn
def _stacked(pieces: list[Any]) -> Any:
    if (first := pieces[0]) is None:
        return None
    if sparse.issparse(first):
        return sparse.vstack(pieces, "csr")
    if nw.dependencies.is_polars_dataframe(first):
        import polars

        return polars.concat(pieces, how="vertical_relaxed")
    if nw.dependencies.is_into_dataframe(first):
        return nw.concat(nw.from_native(piece, eager_only=True) for piece in pieces).to_native()
    return np.concatenate(list(map(np.asarray, pieces)))
