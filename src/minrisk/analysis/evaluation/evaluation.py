"""The result of scoring a model on rows that it has not seen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from minrisk.analysis.evaluation.checks import Check, run_checks
from minrisk.analysis.evaluation.external import Estimator, ExternalModel
from minrisk.analysis.evaluation.model_selection import Selection
from minrisk.analysis.evaluation.scorecard import HeldOutScorecard
from minrisk.model import Learner, as_model
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted, option

if TYPE_CHECKING:
    import polars as pl


def series_notice() -> str:
    return (
        "The errors persist in time, so the rows are taken for a series, and the latest are held "
        f"out. For a random split, give {option('time', False)}."
    )


@dataclass(frozen=True, repr=False)
class Evaluation(HeldOutScorecard):
    """What `evaluate` gives: the chosen model's scores on held-out rows. Printing shows them.

    Attributes
    ----------
    model : Regressor, Classifier or scikit-learn estimator
        As fitted on the training rows, or with folds on all rows. `refit()` gives that of all.
    scores, baseline, gain, coverage, positive, per_class, deciles
        As in `Scorecard`.
    checks : list of Check
        Reasons to trust or doubt the scores: each has `passed`, and a `text`.
    rows : ndarray of shape (n_scored,)
        The positions in X of the rows that were scored, unless they were streamed.
    predictions : polars.DataFrame of shape (n_scored, n_columns)
        Each `row`, with its `actual` target, its `prediction`, and any bounds or probabilities.
    chosen : str
        The name of the model that won, if several were given.
    validation : dict of str to float
        The losses, on training rows that were left out, that decided among them.
    others : dict of str to dict of str to Score
        The held-out scores of those that lost. With folds, each of which makes its own choice,
        those of every model.
    differences : dict of str to dict of str to Score
        For each that lost: the chosen one's scores less its own, with a paired interval.
    split : {"random", "groups", "time", "test"}
        How the rows were held out.
    folds : int or None
        The number of folds, if every row was held out once, or of the windows of a back-test.
    """

    model: Learner | Estimator
    folds: int | None
    selection: Selection

    @property
    def chosen(self) -> str:
        return self.selection.best

    @property
    def validation(self) -> dict[str, float]:
        return self.selection.losses

    @property
    def is_streamed(self) -> bool:
        """If so, there are no `rows`."""
        return self.holdout_fit is None

    @property
    def rows(self) -> Array:
        if self.holdout_fit is None:
            raise AttributeError("Streamed rows have no positions.")
        return np.arange(self.sample.count) if self.sample.rows is None else self.sample.rows

    def refit(self) -> Any:
        """The chosen model, fitted on all of X. A separate test set stays out of it."""
        if (self.split == "test" or self.folds) and not self.selection.is_partial:
            return self.model
        if isinstance(model := self.selection.refit(self.whole), ExternalModel):
            return model.estimator
        assert isinstance(self.model, Learner)
        return self.model.with_model(replace(model, conventions=as_model(self.model).conventions))

    @cached_property
    def checks(self) -> list[Check]:
        return run_checks(self)

    @property
    def predictions(self) -> "pl.DataFrame":
        """As a scorecard's, after each `row`'s position in X, if the rows are in memory."""
        import polars as pl  # slow to import

        frame = super().predictions
        return frame.insert_column(0, pl.Series("row", self.rows)) if self.holdout_fit else frame

    def remarks(self) -> list[str]:
        is_found = self.split == "time" and self.sample.sampling.time == "series"
        return [series_notice()] * is_found + super().remarks()

    def describe_rows(self) -> str:
        count, groups = int(self.sample.copies.sum()), self.sample.groups
        rows, folds = counted(count, "row"), f", in {self.folds} folds" if self.folds else ""
        if self.split == "groups" and groups is not None:
            return f"{rows} of {counted(len(set(groups)), 'held-out group')}{folds}"
        if self.split == "time":
            windows = f", in a back-test of {self.folds} windows" if self.folds else ""
            return f"the last {rows}{windows}"
        return counted(count, "test row" if self.split == "test" else "held-out row") + folds
