"""What evaluation asks about a kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from minrisk.analysis.metrics.ranking import OneClass
from minrisk.analysis.metrics.uncertainty import Mean, Score, Scores, Units
from minrisk.losses.nonconvex import for_scoring
from minrisk.losses.shifted import Shifted
from minrisk.runtime.arrays import Array
from minrisk.tables.dataset import Partition
from minrisk.tables.dataset.columns import read_numbers
from minrisk.targets import Outcomes, Target

Kind = TypeVar("Kind", bound=Target)
HEADINGS = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "AUC",
    "true_positive_rate": "true positives",
    "false_positive_rate": "false positives",
    "precision": "precision",
    "recall": "recall",
    "average_precision": "average precision",
    "balanced_accuracy": "mean recall",
    "cost": "cost per row",
    "exact_match": "all labels right",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "loss": "loss",
    "deviance": "mean deviance",
    "gini": "Gini index",
    "actual_to_expected": "actual / expected",
    "concordance": "concordance",
    "integrated_brier": "mean Brier score",
    "likelihood_gain": "log likelihood gained per event",
    "below": "share below",
    "steps": "classes off",
    "coverage": "coverage",
    "width": "interval width",
}


def independent_outcomes(target: Target, part: Partition) -> Array:
    """How many each row stands for. A share or a rate is one mean of its trials."""
    loss = target.loss
    is_of_trials = not target.has_labels and loss.is_likelihood and not loss.family.has_dispersion
    is_of_trials &= not loss.ties_rows
    is_mean = is_of_trials and part.sampling.weights and (read_numbers(part.y) % 1).any()
    return 1.0 * (part.weights > 0) if is_mean else part.copies


def units_of(target: Target, part: Partition) -> Units:
    groups = part.groups if part.matched_sets is None else part.matched_sets
    return Units.of(independent_outcomes(target, part), groups, part.time)


@dataclass(frozen=True)
class Scorer(ABC, Generic[Kind]):
    gain_wording: ClassVar[str] = "removing {} of its loss"

    target: Kind
    # The rows that are scored, for the metrics that need more of them than their outcomes.
    sample: Partition | None = None

    @abstractmethod
    def metrics(self, outcomes: Outcomes, weights: Array, units: Units) -> Scores:
        """A score that these rows do not define is left out."""

    @abstractmethod
    def baseline(
        self, known: Partition, scored: Partition, truth: Array, *, weighted: bool
    ) -> Outcomes:
        """Of the best constant for the `known` rows, with any class weights if `weighted`."""

    @property
    @abstractmethod
    def criterion(self) -> str:
        """The losses of two models compare if this is the same."""

    def with_class_weights(self, truth: Array, weights: Array) -> Array:
        """A model that was fitted with class weights is judged with them."""
        return weights

    def losses(self, outcomes: Outcomes, weights: Array) -> Array:
        """Of all the scored rows at once, since a loss may tie them together."""
        return outcomes.losses

    def gain(self, own: Outcomes, constant: Outcomes, weights: Array, units: Units) -> Score | None:
        """The share of the constant's loss that the model removes, if that has any."""
        weights = self.with_class_weights(own.truth, weights)
        residual, total = (Mean.of(some.losses, weights) for some in (own, constant))
        of_squares = self.target.loss.quadratic and not self.target.has_labels
        return units.gain(residual, total, of_squares=of_squares) if total.value > 0 else None

    def known_afterwards(self, truth: Array) -> Iterator[tuple[dict[str, Array], bool]]:
        """What no column should give away: values by their names, and whether they are classes."""
        truth = truth.reshape(len(truth), -1)
        names = self.target.names or [f"y{k}" for k in range(truth.shape[1])]
        yield dict(zip(names, 1 * truth.T, strict=True)), self.target.has_labels

    def remarks(self, outcomes: Outcomes, scores: Scores) -> list[str]:
        """What it takes to read these scores."""
        return []

    def aligned(self, outcomes: Outcomes, own: Kind) -> Outcomes:
        """The outcomes of a fold's model, which has its `own` target, in this one's classes."""
        return outcomes

    def heading(self, metric: str) -> str:
        name, colon, label = metric.partition(":")
        return HEADINGS[name] + f" ({label!r})" * bool(colon)

    def _best_constant(self, y: Array, weights: Array, offset: Array | None) -> Array:
        """For targets as the loss takes them."""
        loss = for_scoring(self.target.loss)
        if offset is None:
            return loss.best_constant(y, weights)
        offsets = self.target.offsets(offset)
        if self.target.has_residual_loss:
            return loss.best_constant(y - offsets, weights)
        return Shifted(loss).best_constant(np.hstack([y, offsets]), weights)

    def _of_constant(self, constant: Array, scored: Partition, truth: Array) -> Outcomes:
        scores = self.target.shifted(np.tile(constant, (len(truth), 1)), scored.offset)
        return self.target.outcomes(scores, truth, scored.exposure)


class LabelScorer(Scorer[Kind]):
    @abstractmethod
    def one_class(self, outcomes: Outcomes, place: int) -> OneClass:
        """A class or label against the rest."""

    @abstractmethod
    def rare(self, truth: Array, min_rows: int) -> list[Any]:
        """The classes or labels that fewer rows have."""

    @abstractmethod
    def events(self, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        """For a reliability diagram: probabilities, whether each event occurred, and its row."""
