"""Holdout validation and nested cross-validation of the candidates.

With folds, each makes its own choice among the candidates, and the held-out predictions of all
folds are pooled and scored as one (Varma and Simon, 2006).
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.analysis.evaluation.external import Scored, with_positive
from minrisk.analysis.evaluation.model_selection import Announcer, Candidates, Selection, choose
from minrisk.analysis.evaluation.predictions import max_scored_rows, measurable_coverage, observe
from minrisk.analysis.evaluation.scorecard import HoldoutFit, ModelOutcomes, Scorecard
from minrisk.analysis.metrics import scorer_of
from minrisk.runtime import progress
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import InputWarning
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.splits import DataSplit
from minrisk.targets import Outcomes

Evaluated = tuple[Scorecard, Selection, HoldoutFit | None]


@dataclass(frozen=True)
class Resampling:
    specs: Candidates
    coverage: float | None
    positive: Any
    announce: Announcer

    def on(self, split: DataSplit, *, is_test: bool) -> Evaluated:
        training, held_out = split
        selection = self._choose(training, held_out)
        if held_out.is_streamed:
            self.announce("Scoring")
        models, rows = self._to_score(selection), held_out.by_whole_rows()
        tests = {name: (models[name], rows) for name in (selection.best, *models)}
        # What only the held-out rows have is part of the test, and a refit will know it.
        with nullcontext() if is_test else silenced(InputWarning):
            card = scorecard_of(tests, training.whole, self.coverage)
        return card, selection, HoldoutFit.of(selection.model, split)

    def in_folds(self, data: Dataset, fold: Callable[[int], DataSplit], count: int) -> Evaluated:
        selection = choose(self.specs, data, self.announce, intervals=self.coverage is not None)
        if selection.is_partial:
            fitted = selection.fitted | {selection.best: selection.refit(data)}
            selection = replace(selection, fitted=fitted, is_partial=False)
        out_of_fold = OutOfFold(self._to_score(selection), selection.best, count, self.coverage)
        holdout_fit = None
        for k in progress.counted(range(count), "fold"):
            with silenced():
                own = self._choose(*(split := fold(k)))
                out_of_fold.add(own, split[1])
            holdout_fit = holdout_fit or HoldoutFit.of(own.model, split)
        return out_of_fold.card(data.by_whole_rows()), selection, holdout_fit

    def _to_score(self, selection: Selection) -> dict[str, Scored]:
        return {name: with_positive(one, self.positive) for name, one in selection.fitted.items()}

    def _choose(self, training: Dataset, held_out: Dataset) -> Selection:
        if held_out.whole and not held_out.whole.weights.any():
            raise ValueError("No held-out row has any weight.")
        selection = choose(self.specs, training, self.announce, intervals=self.coverage is not None)
        if self.coverage is not None and selection.model.is_pending:
            self.announce("Calibrating intervals")
        return selection


def scorecard_of(
    tests: Mapping[str, tuple[Scored, Dataset]], known: Partition | None, coverage: float | None
) -> Scorecard:
    """Of the first model, beside the others. Each comes with the same rows, as it reads them.

    The constant is the best for the `known` rows, or else for those that are scored.
    """
    (name, (model, data)), *others = tests.items()
    max_rows = max_scored_rows(one for one, _ in tests.values())
    sample, outcomes = observe(model, data, measurable_coverage(model, coverage), max_rows)
    model.target.truth(sample)  # names any doubts about the targets
    card = Scorecard.of(model, sample, outcomes, known or sample, coverage)
    with silenced():
        rivals = {
            other: ModelOutcomes(rival.target, observe(rival, rows, None, max_rows)[1])
            for other, (rival, rows) in others
        }
    return card.beside(name, rivals)


class OutOfFold:
    """The `models` were fitted to all rows, and outcomes are restated in their targets."""

    def __init__(
        self, models: dict[str, Scored], best: str, folds: int, coverage: float | None
    ) -> None:
        self.models, self.best, self.folds, self.coverage = models, best, folds, coverage
        self.parts: list[Partition] = []
        self.of_selected: list[Outcomes] = []
        self.of_candidates: dict[str, list[Outcomes]] = {name: [] for name in models}

    def add(self, own: Selection, held_out: Dataset) -> None:
        """Take the next fold, with the choice that was made without its rows."""
        k, selected = len(self.parts), _model_to_pool(own, self.best)
        max_rows = max_scored_rows([*self.models.values(), *own.fitted.values()], self.folds)
        for name in self.models.keys() & own.fitted.keys() | {selected}:
            one = own.fitted[name]
            coverage = measurable_coverage(one, self.coverage) if name == selected else None
            rows, observed = observe(one, held_out, coverage, max_rows)
            observed = replace(observed, folds=np.full(rows.count, k))
            if name == selected:
                scorer = scorer_of(self.models[self.best].target)
                self.of_selected.append(scorer.aligned(observed, one.target))
            if name in self.models:
                observed = scorer_of(self.models[name].target).aligned(observed, one.target)
                self.of_candidates[name].append(replace(observed, lower=None, upper=None))
        # Each fold of streamed rows has numbered its groups from 0.
        keys = None if rows.groups is None else rows.groups * self.folds + k
        self.parts.append(replace(rows, keys=keys))

    def card(self, data: Dataset) -> Scorecard:
        """The constant is one for all rows: each fold's own would lean against those it lacks."""
        (sample, order), model = _scored_rows(data, self.parts), self.models[self.best]

        def pooled(one: Scored, outcomes: list[Outcomes], *, quiet: bool = True) -> Outcomes:
            truth = one.target.truth(sample, quiet=quiet)
            return replace(Outcomes.joined(outcomes, order), truth=truth)

        outcomes = pooled(model, self.of_selected, quiet=False)
        card = Scorecard.of(model, sample, outcomes, sample, self.coverage)
        if len(self.models) == 1:
            return card.beside(self.best, {})
        # One that diverged in some fold cannot be compared.
        rivals = {
            name: ModelOutcomes(one.target, pooled(one, self.of_candidates[name]))
            for name, one in self.models.items()
            if len(self.of_candidates[name]) == self.folds
        }
        return card.beside(self.best if self.best in rivals else "model", rivals)


def _model_to_pool(own: Selection, overall: str) -> str:
    """A fold's winner, unless it differs from the overall one in giving probabilities."""
    usual = own.fitted.get(overall, own.model).target
    is_alike = usual.loss.gives_probabilities == own.model.target.loss.gives_probabilities
    return own.best if is_alike or not usual.has_labels else overall


def _scored_rows(data: Dataset, parts: list[Partition]) -> tuple[Partition, Array | slice]:
    """The rows of all folds, and the order that puts the folds' outcomes in theirs."""
    if (whole := data.whole) is None:
        return Partition.concatenate(parts, has_groups=data.has_groups), slice(None)
    positions = np.concatenate([part.positions for part in parts])
    sample = whole if len(positions) == whole.count else whole.take(np.sort(positions))
    if whole.subsamples is None:
        return sample, np.argsort(positions)
    subsamples = np.concatenate([np.asarray(part.subsamples) for part in parts])
    return sample, np.lexsort([subsamples, positions])
