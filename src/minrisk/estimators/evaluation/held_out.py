"""Fits on some rows, and scores on the others."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from minrisk.arrays import Array
from minrisk.encoding import as_table
from minrisk.encoding.matching import find_columns
from minrisk.encoding.values import factorize
from minrisk.errors import SurpriseWarning
from minrisk.estimators.base import Estimator
from minrisk.estimators.calibration.intervals import rows_needed
from minrisk.estimators.evaluation.choosing import Announcer, Choice, choose
from minrisk.estimators.evaluation.evaluation import Evaluation, EvaluationInMemory
from minrisk.estimators.evaluation.metrics import Scores
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.evaluation.scorecard import Scorecard
from minrisk.estimators.evaluation.splits import (
    fold_of_each_row,
    held_out_rows,
    warn_of_shared_groups,
)
from minrisk.estimators.evaluation.streamed import evaluate_streamed, score_streamed
from minrisk.estimators.evaluation.trial import Trial, pooled
from minrisk.estimators.streaming.part import is_name, with_columns_taken
from minrisk.estimators.streaming.source import Source, collected, is_lazy
from minrisk.partitions import LocalPartitions
from minrisk.warning import silenced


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

    X may be a polars LazyFrame or a Dask collection, as in `fit`.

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
    first = next(iter(candidates.values()))
    announce = verbose if callable(verbose) else _print if verbose else lambda stage: None
    if test is not None:
        _check_test(test, extras)
        if is_lazy(X) and not is_lazy(test[0]) and is_name(y) and is_name(test[1]):
            named = with_columns_taken({"X": test[0], "y": test[1]})
            test = named["X"], named["y"]
        test = _in_memory_if_it_fits(first, *test, {})[:2]
    X, y, extras = _in_memory_if_it_fits(first, X, y, extras)
    if is_lazy(X) or (test and is_lazy(test[0])):
        if folds is not None:
            raise ValueError("Folds need all rows in memory. On this many, one split is enough.")
        source = _source(first, X, y, extras, random_state)
        tested = _source(first, *test, _named(extras), random_state) if test else None
        return evaluate_streamed(candidates, source, tested, holdout, coverage, announce)
    whole, by_class = Sample.of(X, y, **extras), is_classifier(first)
    split = "time" if time is not None else "random" if groups is None else "groups"

    def attempt(training: Sample, held_out: Sample) -> tuple[Choice, Trial]:
        if not held_out.weights.any():
            raise ValueError("No held-out row has any weight.")
        choice = choose(candidates, training, announce)
        if coverage is not None and getattr(choice.model, "_pending", None):
            announce("Calibrating intervals")
        # What only the held-out rows have is part of the test, and a refit will know it.
        with silenced(SurpriseWarning) if test is None else nullcontext():
            return choice, Trial.of(choice.model, training, held_out, coverage)

    def parted(held: Array) -> tuple[Sample, Sample]:
        return whole.take(np.flatnonzero(~held)), whole.take(np.flatnonzero(held))

    others = {}
    if folds is not None:
        if test is not None:
            raise ValueError("Score in folds or on a test set, not both.")
        numbers = fold_of_each_row(whole, folds, by_class=by_class, seed=random_state)
        choice, rows = choose(candidates, whole, announce), np.arange(whole.count)
        with silenced():
            trial, *rest = (attempt(*parted(numbers == k))[1] for k in range(folds))
        outcomes = pooled([trial, *rest], choice.model, whole, numbers)
        card = Scorecard.of(choice.model, whole, outcomes, coverage)
    else:
        if test is None:
            held = held_out_rows(whole, holdout, by_class=by_class, seed=random_state)
            (choice, trial), rows = attempt(*parted(held)), np.flatnonzero(held)
        else:
            choice, trial = attempt(whole, Sample.of(*test, **_named(extras)))
            if isinstance(groups, str):
                warn_of_shared_groups(len(_values(X, groups) & _values(test[0], groups)))
            rows, split = np.arange(trial.held_out.count), "test"
        card, others = _card(trial, coverage), _scores_of_the_others(choice, trial)
    return EvaluationInMemory(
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


def score_model(
    model: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    exposure: Any = None,
    coverage: float | None = 0.9,
) -> Scorecard:
    """Score a fitted model on rows with known targets, beside the best constant for them.

    The other arguments are those of `evaluate`. `groups` and `time` only say which rows are not
    independent, and so widen the confidence intervals.

    >>> from minrisk import Classifier
    >>> model = Classifier().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> card = score_model(model, [[0], [2], [2], [5]], ["low", "low", "high", "high"])
    >>> card.scores["accuracy"].value, card.baseline["accuracy"].value
    (0.75, 0.5)
    """
    check_is_fitted(model)
    extras = {"groups": groups, "time": time, "sample_weight": sample_weight, "exposure": exposure}
    X, y, extras = _in_memory_if_it_fits(model, X, y, extras)
    if is_lazy(X):
        return score_streamed(
            model, Source.for_model(model, X, y=y, **_without_time(extras)), coverage
        )
    sample = replace(Sample.of(X, y, **extras), X=X)
    return Scorecard.of(model, sample, Trial.of(model, sample, sample, coverage).outcomes, coverage)


def _card(trial: Trial, coverage: float | None) -> Scorecard:
    return Scorecard.of(trial.model, trial.held_out, trial.outcomes, coverage)


def _scores_of_the_others(choice: Choice, trial: Trial) -> dict[str, Scores]:
    with silenced():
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
    if len({repr(one.cv) for one in candidates.values()}) > 1:
        raise ValueError("The models to choose among must share their cv, which compares them.")


def _check_test(test: tuple[Any, Any], extras: dict[str, Any]) -> None:
    if not (isinstance(test, tuple | list) and len(test) == 2):
        raise ValueError("test must be a pair (X, y).")
    if extras["exposure"] is not None and "exposure" not in _named(extras):
        raise ValueError("With a test set, the exposure must be the name of a column in both.")


def _named(extras: dict[str, Any]) -> dict[str, Any]:
    return {role: given for role, given in extras.items() if isinstance(given, str)}


def _in_memory_if_it_fits(
    model: Any, X: Any, y: Any, extras: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    values = {role: given for role, given in extras.items() if not isinstance(given, str)}
    if (found := collected(X, model.memory, y=y, **values)) is None:
        return X, y, extras
    return found.pop("X"), found.pop("y"), extras | found


def _source(model: Any, X: Any, y: Any, extras: dict[str, Any], seed: int | None) -> Source:
    lazy = X if is_lazy(X) else LocalPartitions.of(lambda: [X])
    return Source.of(lazy, model.memory, seed or 0, y=y, **_without_time(extras))


def _without_time(extras: dict[str, Any]) -> dict[str, Any]:
    if extras.get("time") is not None:
        raise ValueError(
            "A split by time needs all rows in memory. Give the later rows as a test set instead."
        )
    return {role: given for role, given in extras.items() if role != "time"}


def _values(X: Any, column: str) -> set[str]:
    table = as_table(X)
    (j,) = find_columns(column, [table.label(j) for j in range(table.shape[1])])
    return set(factorize(table, j)[0])


def _print(stage: str) -> None:
    print(stage, file=sys.stderr)
