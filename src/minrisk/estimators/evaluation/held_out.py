"""Fits on some rows, and scores on the others."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from minrisk.arrays import Array
from minrisk.encoding import as_table
from minrisk.encoding.matching import find_columns
from minrisk.encoding.values import factorize
from minrisk.errors import DataWarning, SurpriseWarning, counted
from minrisk.estimators.base import Estimator
from minrisk.estimators.calibration.intervals import rows_needed
from minrisk.estimators.calibration.out_of_fold import quietly
from minrisk.estimators.evaluation.checks import Check, run_checks
from minrisk.estimators.evaluation.choosing import Announcer, Choice, choose
from minrisk.estimators.evaluation.metrics import Scores
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.evaluation.scorecard import Scorecard
from minrisk.estimators.evaluation.splits import fold_of_each_row, held_out_rows
from minrisk.estimators.evaluation.trial import Trial, pooled


@dataclass(frozen=True, repr=False)
class Evaluation(Scorecard):
    """The scorecard of the `chosen` candidate on the held-out `rows`, by their positions in X.

    `model` is that candidate as fitted on the training rows, or with folds on all rows.
    `validation` has the out-of-fold losses that decided among the candidates, and `others` the
    held-out scores of those that lost.
    """

    chosen: str
    validation: dict[str, float]
    others: dict[str, Scores]
    # "random", "groups", "time" or "test".
    split: str
    folds: int | None
    rows: Array
    # With folds, the first.
    trial: Trial
    whole: Sample

    @cached_property
    def checks(self) -> list[Check]:
        """Reasons to trust or doubt the scores: each has `passed`, and a `text`."""
        return run_checks(self)

    @property
    def predictions(self) -> Any:
        """As a scorecard's, after each `row`'s position in X."""
        import polars as pl

        return super().predictions.insert_column(0, pl.Series("row", self.rows))

    def refit(self) -> Any:
        """The chosen model, fitted on all of X. A separate test set stays out of it."""
        return self.model if self.split == "test" or self.folds else self.whole.fit(self.model)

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


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    holdout: float = 0.2,
    folds: int | None = None,
    groups: Any = None,
    time: Any = None,
    test: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    exposure: Any = None,
    coverage: float | None = 0.9,
    random_state: int | None = 0,
    verbose: bool | Announcer = False,
) -> Evaluation:
    """Fit a copy of a model on some rows, and score it on the others, which it learns nothing from.

    Parameters
    ----------
    model
        An estimator, or a dict of named ones to choose among by validation on the training rows.
    holdout
        The share of the rows to hold out, or their number. By default they are taken at random.
    folds
        Hold out every row once, in this many folds. On a small table, the scores are then surer.
    groups, time
        A column's name, or a value for each row. Whole groups are held out, or the latest rows,
        and all validation within the fit does the same. The groups' column is not an input.
    test
        `(X, y)` to score on, in place of a part of the rows. It has weights, groups or a time only
        if those are given as the names of columns.
    sample_weight, exposure
        Those of `fit`, or the names of columns that hold them.
    coverage
        That of the prediction intervals to measure, for a regressor. None skips them.
    verbose
        True prints each stage. A function is called with its description.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[day] for day in range(50)], [2 * day + day % 2 for day in range(50)]
    >>> result = evaluate(Regressor(), X, y, time=range(50), holdout=10)
    >>> result.rows.tolist()[:3], round(result.scores["mae"].value, 1)
    ([40, 41, 42], 0.5)
    """
    candidates = dict(model) if isinstance(model, Mapping) else {"model": model}
    _check_candidates(candidates)
    if groups is not None and time is not None:
        raise ValueError("Hold out whole groups or the latest rows, not both.")
    if coverage is not None:
        rows_needed(coverage)
    extras = {"groups": groups, "time": time, "sample_weight": sample_weight, "exposure": exposure}
    whole, by_class = Sample.of(X, y, **extras), is_classifier(next(iter(candidates.values())))
    announce = verbose if callable(verbose) else _print if verbose else lambda stage: None
    split = "time" if time is not None else "random" if groups is None else "groups"

    def attempt(training: Sample, held_out: Sample) -> tuple[Choice, Trial]:
        if not held_out.weights.any():
            raise ValueError("No held-out row has any weight.")
        choice = choose(candidates, training, announce)
        if coverage is not None and getattr(choice.model, "_pending", None):
            announce("Calibrating intervals")
        with warnings.catch_warnings():
            if test is None:
                # What only the held-out rows have is part of the test, and a refit will know it.
                warnings.simplefilter("ignore", SurpriseWarning)
            return choice, Trial.of(choice.model, training, held_out, coverage)

    def parted(held: Array) -> tuple[Sample, Sample]:
        return whole.take(np.flatnonzero(~held)), whole.take(np.flatnonzero(held))

    others = {}
    if folds is not None:
        if test is not None:
            raise ValueError("Score in folds or on a test set, not both.")
        numbers = fold_of_each_row(whole, folds, by_class=by_class, seed=random_state)
        choice, rows = choose(candidates, whole, announce), np.arange(whole.count)
        with quietly():
            trial, *rest = (attempt(*parted(numbers == k))[1] for k in range(folds))
        outcomes = pooled([trial, *rest], choice.model, whole, numbers)
        card = Scorecard.of(choice.model, whole, outcomes, coverage)
    else:
        if test is None:
            held = held_out_rows(whole, holdout, by_class=by_class, seed=random_state)
            (choice, trial), rows = attempt(*parted(held)), np.flatnonzero(held)
        else:
            choice, trial = attempt(whole, _test_sample(test, extras, whole))
            if isinstance(groups, str) and (
                shared := _values(X, groups) & _values(test[0], groups)
            ):
                warnings.warn(
                    f"The test rows share {counted(len(shared), 'group')} with the training rows, "
                    "so the scores are not those of new groups.",
                    DataWarning,
                    stacklevel=2,
                )
            rows, split = np.arange(trial.held_out.count), "test"
        card, others = _card(trial, coverage), _scores_of_the_others(choice, trial)
    return Evaluation(
        **vars(card),
        chosen=choice.best,
        validation=choice.losses,
        others=others,
        split=split,
        folds=folds,
        rows=rows,
        trial=trial,
        whole=whole,
    )


def _card(trial: Trial, coverage: float | None) -> Scorecard:
    return Scorecard.of(trial.model, trial.held_out, trial.outcomes, coverage)


def _scores_of_the_others(choice: Choice, trial: Trial) -> dict[str, Scores]:
    with quietly():
        return {
            name: _card(Trial.of(other, trial.training, trial.held_out, None), None).scores
            for name, other in choice.fitted.items()
            if name != choice.best
        }


def _check_candidates(candidates: dict[str, Any]) -> None:
    if not candidates or not all(isinstance(one, Estimator) for one in candidates.values()):
        raise TypeError("evaluate takes a Regressor or a Classifier, or a dict of them.")
    if "constant" in candidates:
        raise ValueError("'constant' names the baseline. Give the model another name.")
    for one in candidates.values():
        if not (one.cv is None or isinstance(one.cv, Integral) or hasattr(one.cv, "split")):
            raise ValueError("A list of splits cannot apply to a part of the rows. Use a splitter.")


def _test_sample(test: tuple[Any, Any], extras: dict[str, Any], whole: Sample) -> Sample:
    if not (isinstance(test, tuple | list) and len(test) == 2):
        raise ValueError("test must be a pair (X, y).")
    named = {role: given for role, given in extras.items() if isinstance(given, str)}
    if whole.exposure is not None and "exposure" not in named:
        raise ValueError("With a test set, the exposure must be the name of a column in both.")
    return Sample.of(*test, **named)


def _values(X: Any, column: str) -> set[str]:
    table = as_table(X)
    (j,) = find_columns(column, [table.label(j) for j in range(table.shape[1])])
    return set(factorize(table, j)[0])


def _print(stage: str) -> None:
    print(stage, file=sys.stderr)
