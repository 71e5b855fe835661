"""The result of scoring a model on rows that it has not seen."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from minrisk.arrays import Array
from minrisk.errors import counted
from minrisk.estimators.evaluation.checks import Check, check_rows, check_scores
from minrisk.estimators.evaluation.metrics import Scores
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.evaluation.scorecard import Scorecard
from minrisk.estimators.evaluation.trial import Trial


@dataclass(frozen=True, repr=False)
class Evaluation(Scorecard, ABC):
    """The scorecard of the `chosen` candidate on held-out rows.

    `model` is that candidate as fitted on the training rows, or with folds on all rows.
    `validation` has the out-of-fold losses that decided among the candidates, and `others` the
    held-out scores of those that lost.
    """

    is_streamed: ClassVar[bool] = False

    chosen: str
    validation: dict[str, float]
    others: dict[str, Scores]
    # "random", "groups", "time" or "test".
    split: str
    folds: int | None

    @abstractmethod
    def refit(self) -> Any:
        """The chosen model, fitted on all of X. A separate test set stays out of it."""

    @cached_property
    def checks(self) -> list[Check]:
        """Reasons to trust or doubt the scores: each has `passed`, and a `text`."""
        return check_scores(self)

    def columns(self) -> dict[str, Scores]:
        # Each fold has made its own choice.
        name = "model" if self.folds and self.validation else self.chosen
        return {name: self.scores, **self.others, "constant": self.baseline}

    def title(self) -> str:
        return f"Scores on {self.describe_rows()}"

    def describe_rows(self) -> str:
        count, groups = int(np.count_nonzero(self.sample.weights)), self.sample.groups
        folds = f", in {self.folds} folds" if self.folds else ""
        if self.split == "groups" and groups is not None:
            return (
                f"{counted(count, 'row')} of {counted(len(set(groups)), 'held-out group')}{folds}"
            )
        if self.split == "time":
            return f"the last {counted(count, 'row')}"
        return counted(count, "test row" if self.split == "test" else "held-out row") + folds


@dataclass(frozen=True, repr=False)
class EvaluationInMemory(Evaluation):
    """`rows` are the positions in X of those that were scored. With folds, `trial` is the first."""

    rows: Array
    trial: Trial
    whole: Sample

    def refit(self) -> Any:
        return self.model if self.split == "test" or self.folds else self.whole.fit(self.model)

    @cached_property
    def checks(self) -> list[Check]:
        return [*check_scores(self), *check_rows(self)]

    @property
    def predictions(self) -> Any:
        """As a scorecard's, after each `row`'s position in X."""
        import polars as pl

        return super().predictions.insert_column(0, pl.Series("row", self.rows))
