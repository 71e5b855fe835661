"""Fits the candidates and scores them, on one split or in folds."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array
from minrisk.data import Dataset, Part
from minrisk.data.splits import Parted
from minrisk.errors import SurpriseWarning
from minrisk.evaluation.choosing import Announcer, Candidates, Choice, choose
from minrisk.evaluation.comparing import Verdicts
from minrisk.evaluation.evaluation import Trial
from minrisk.evaluation.observing import MOST_OUTCOMES, MOST_SCORED, measurable, observe
from minrisk.evaluation.peers import Scored, with_positive
from minrisk.evaluation.scorecard import Scorecard
from minrisk.targets import Outcomes
from minrisk.warning import silenced

Found = tuple[Scorecard, Choice, Trial | None]


@dataclass(frozen=True)
class Run:
    specs: Candidates
    coverage: float | None
    positive: Any
    announce: Announcer

    def on(self, parted: Parted, *, is_test: bool) -> Found:
        training, held_out = parted
        choice = self._choose(training, held_out)
        if held_out.is_streamed:
            self.announce("Scoring")
        models = self._to_score(choice)
        # What only the held-out rows have is part of the test, and a refit will know it.
        with nullcontext() if is_test else silenced(SurpriseWarning):
            card = card_of(models.pop(choice.best), held_out, training.whole, self.coverage)
        rivals = {name: verdicts_of(other, held_out, card) for name, other in models.items()}
        return card.beside(choice.best, rivals), choice, Trial.of(choice.model, parted)

    def in_folds(self, data: Dataset, fold: Callable[[int], Parted], count: int) -> Found:
        """The constant is one for all rows: each fold's own would lean against those it lacks."""
        choice = choose(self.specs, data, self.announce, intervals=self.coverage is not None)
        if choice.is_partial:
            fitted = choice.fitted | {choice.best: choice.refit(data)}
            choice = replace(choice, fitted=fitted, is_partial=False)
        models, parts, chosen, trial = self._to_score(choice), list[Part](), [], None
        model, said = models[choice.best], {name: list[Outcomes]() for name in models}
        for k in range(count):
            with silenced():
                own = self._choose(*(parted := fold(k)))
                best = _poolable(own, choice.best)
                for name in said.keys() & own.fitted.keys() | {best}:
                    one, is_best = own.fitted[name], name == best
                    coverage = measurable(one, self.coverage) if is_best else None
                    rows, seen = observe(one, parted[1], coverage, MOST_SCORED / count)
                    seen = replace(seen, folds=np.full(rows.count, k))
                    if is_best:
                        chosen.append(model.target.restated(seen, one.target))
                    if name in said:
                        seen = replace(seen, lower=None, upper=None)
                        said[name].append(models[name].target.restated(seen, one.target))
            # Each fold of streamed rows has numbered its groups from 0.
            parts.append(
                replace(rows, keys=None if rows.groups is None else rows.groups * count + k)
            )
            trial = trial or Trial.of(own.model, parted)
        sample, order = _scored_rows(data, parts)

        def pooled(one: Scored, outcomes: list[Outcomes]) -> Outcomes:
            truth = one.target.truth(sample, quiet=outcomes is not chosen)
            return replace(Outcomes.joined(outcomes, order), truth=truth)

        card = Scorecard.of(model, sample, pooled(model, chosen), sample, self.coverage)
        # One that diverged in some fold cannot be compared.
        rivals = {
            name: Verdicts(models[name].target, pooled(models[name], outcomes))
            for name, outcomes in said.items()
            if len(outcomes) == count and len(models) > 1
        }
        name = choice.best if choice.best in rivals or len(models) == 1 else "model"
        return card.beside(name, rivals), choice, trial

    def _to_score(self, choice: Choice) -> dict[str, Scored]:
        return {name: with_positive(one, self.positive) for name, one in choice.fitted.items()}

    def _choose(self, training: Dataset, held_out: Dataset) -> Choice:
        if held_out.whole and not held_out.whole.weights.any():
            raise ValueError("No held-out row has any weight.")
        choice = choose(self.specs, training, self.announce, intervals=self.coverage is not None)
        if self.coverage is not None and choice.model.is_pending:
            self.announce("Calibrating intervals")
        return choice


def card_of(model: Scored, data: Dataset, known: Part | None, coverage: float | None) -> Scorecard:
    """The constant is the best for the `known` rows, or else for those that are scored."""
    sample, outcomes = observe(model, data, measurable(model, coverage))
    model.target.truth(sample)  # names any doubts about the targets
    return Scorecard.of(model, sample, outcomes, known or sample, coverage)


def verdicts_of(rival: Scored, data: Dataset, card: Scorecard) -> Verdicts:
    """On the rows of the card, which are the same sample of streamed ones."""
    with silenced():
        most = min(MOST_SCORED, MOST_OUTCOMES // card.fitted.target.outputs)
        return Verdicts(rival.target, observe(rival, data, None, most)[1])


def _poolable(own: Choice, overall: str) -> str:
    """A fold's winner, unless it differs from the overall one in giving probabilities."""
    usual = own.fitted.get(overall, own.model).target
    is_alike = usual.loss.gives_probabilities == own.model.target.loss.gives_probabilities
    return own.best if is_alike or not usual.has_labels else overall


def _scored_rows(data: Dataset, parts: list[Part]) -> tuple[Part, Array | slice]:
    """The rows of all folds, and the order that puts the folds' outcomes in theirs."""
    if (whole := data.whole) is None:
        return Part.joined(parts, has_groups=data.has_groups), slice(None)
    positions = np.concatenate([part.positions for part in parts])
    sample = whole if len(positions) == whole.count else whole.take(np.sort(positions))
    return sample, np.argsort(positions)
