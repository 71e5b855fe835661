"""Repeats a fit without some rows, to see how it scores rows that it does not know."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from minrisk.estimators import pieces
from minrisk.estimators.task import Task
from minrisk.estimators.tuning.folds import (
    FOLDS,
    LaterRows,
    OutOfFold,
    assign_folds,
    count_units,
    make_splits,
    with_every_class,
)
from minrisk.problem import Split
from minrisk.regularizers import Norm
from minrisk.warning import silenced

# Exact fits are quick, so they take more folds, each of which is more like the whole fit.
EXACT_FOLDS, MOST_FOLDS, FEW_ROWS = 10, 50, 2000
# With this many rows or groups held out, a 90% interval's coverage is known to half a point.
ENOUGH = 4000


@dataclass(frozen=True)
class Rehearsal:
    """An unfitted `blueprint` of a model, with the rows that the model was fitted on."""

    blueprint: Any
    task: Task
    cv: Any
    folds: int

    @classmethod
    def of(cls, fitted: Any, task: Task) -> Rehearsal:
        arguments = fitted.get_params(deep=False) | {"cv": None, "verbose": False}
        if "intervals" in arguments:
            arguments["intervals"] = False
        if not isinstance(fitted.random_state, Integral):
            arguments["random_state"] = 0
        if fitted.validation_ is not None:
            arguments["regularizer"] = _at_the_tuned_strength(fitted, task)
        folds = EXACT_FOLDS * (2 if len(task.y) < FEW_ROWS else 1)
        folds = FOLDS if fitted.result_.gap is None else folds
        return cls(clone(type(fitted)(**arguments)), task, fitted.cv, folds)

    def run(self, enough: float = ENOUGH) -> OutOfFold:
        splits, task = self._splits(enough), self.task
        if not splits:
            raise ValueError("No split has both rows to learn from and rows to hold out.")
        in_order = all(training.max() < held_out.min() for training, held_out in splits)
        numbers, folds = np.flatnonzero(task.counted), []
        for training, held_out in splits:
            model = clone(self.blueprint).set_params(cv=LaterRows() if in_order else None)
            with silenced():
                model._fit(task.take(numbers[training]))
                rows = numbers[held_out]
                folds.append(OutOfFold(rows, model._scores(task.table.take(rows))))
        unseen = OutOfFold.pooled(folds)
        assert unseen is not None
        return unseen

    def _splits(self, enough: float) -> list[Split]:
        task = self.task
        if self.cv is None:
            units = count_units(task)
            number = min(max(self.folds, int(units // enough)), MOST_FOLDS, max(units, 2))
            folds = assign_folds(task, number, 0)
            needed = range(min(number, int(np.ceil(enough * number / units))))
            splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in needed]
        else:
            splits = make_splits(self.cv, task, 0)
        if task.classes is not None:
            splits = [with_every_class(task.classes[task.counted], *split) for split in splits]
            present = len(np.unique(task.classes[task.counted]))
            splits = [s for s in splits if len(set(task.classes[task.counted][s[0]])) == present]
        return [split for split in splits if len(split[1])]


def _at_the_tuned_strength(fitted: Any, task: Task) -> list[Any]:
    """Tuning again would take many times longer, and put each fold's scores on its own scale."""
    hypothesis = pieces.resolve_hypothesis(fitted.hypothesis)
    regularizers = pieces.resolve_regularizers(fitted, hypothesis, task)
    for piece in regularizers:
        if isinstance(piece, Norm) and piece.is_tuned:
            piece.strength = fitted.validation_.best
    return regularizers
