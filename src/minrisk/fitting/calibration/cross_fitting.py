"""Out-of-fold scores: repeats a fit without each fold of a cross-validation, and scores that.

Row i gets the score `f₋ₖ(xᵢ)` of the fit that lacked its fold k (Stone, 1974).
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np

from minrisk.fitting import pieces
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import OutOfFold, fold_assigner, make_splits
from minrisk.model import Model, Spec
from minrisk.problem import Split
from minrisk.regularizers import Norm
from minrisk.runtime import progress
from minrisk.runtime.arrays import Array
from minrisk.runtime.warning import silenced
from minrisk.solvers import Descent, Step
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.splits import DEFAULT_FOLDS, split_by_keys

Fitter = Callable[[Spec, Dataset], Model]
# Exact fits are quick, so they take more folds, each of which is more like the whole fit.
EXACT_FOLDS, MAX_FOLDS, FEW_ROWS = 10, 50, 2000
# With this many rows or groups held out, a 90% interval's coverage is known to half a point.
ENOUGH_UNITS = 4000
# Of streamed rows, one fit leaves out at most this share.
STREAMED_SHARE = 0.2


@dataclass(frozen=True)
class HeldOut:
    """Rows, each with its `scores` from a fit that left it out. They lack any offsets."""

    part: Partition
    scores: Array
    folds: Array | None = None


def _unwatched(solver: Descent, model: Model) -> Descent:
    """The user's callback does not see the folds. If it ended the fit, they end at that step."""
    solver = copy(solver)
    solver.callback = None
    if model.result.status == "early_stopped" and solver.stop is None and model.progress:
        solver.callback = partial(_is_after, model.progress.steps[0])
    return solver


def _is_after(last: int, step: Step) -> bool:
    return step.number > last


@dataclass(frozen=True)
class CrossValidation:
    """Fits `spec` to parts of the task. `cv` is the user's, and else there are so many `folds`."""

    spec: Spec
    task: Task
    fit: Fitter
    cv: object
    folds: int
    # That of the scores of the model of all rows.
    origin: float
    # That of the model, whose folds report to no function.
    verbose: object = False

    @classmethod
    def of(cls, model: Model, task: Task, fit: Fitter) -> CrossValidation:
        spec = replace(model.spec, cv=None, verbose=False, intervals=False, threshold=None)
        if not isinstance(spec.random_state, Integral):
            spec = replace(spec, random_state=0)
        if isinstance(spec.solver, Descent) and spec.has_callback:
            spec = replace(spec, solver=_unwatched(spec.solver, model))
        if spec.names("hypothesis", "cnn") and spec.names("regularizer", "auto"):
            # Each fold would train a pilot, and might choose other augmentations than the model's.
            spec = replace(spec, regularizer=list(model.regularizers))
        # Each fold chooses its own length scale, for which the model's strength would not hold.
        if model.validation is not None and not spec.names("hypothesis", "kernel"):
            # Tuning again would take many times longer, and give each fold its own scale.
            stated = pieces.resolve_regularizers(spec, model.hypothesis, task)
            for piece in stated:
                if isinstance(piece, Norm) and piece.is_tuned:
                    piece.strength = model.validation.chosen
            spec = replace(spec, regularizer=stated)
        folds = EXACT_FOLDS * (2 if task.summary.count < FEW_ROWS else 1)
        folds = DEFAULT_FOLDS if model.result.has_epochs or model.hypothesis.is_kernel else folds
        return cls(spec, task, fit, model.spec.cv, folds, model.target.origin, model.spec.verbose)

    def run(self, enough: float = ENOUGH_UNITS) -> HeldOut:
        """Hold out `enough` rows or groups, or all if there are fewer."""
        data = self.task.data
        data = data.for_folds() if self.cv is None or isinstance(self.cv, Integral) else data
        with progress.shown(self.verbose), silenced():
            if data.is_streamed:
                return self._on_stream(data, enough)
            return replace(self, task=self.task.with_data(data))._in_folds(enough)

    def _on_stream(self, data: Dataset, enough: float) -> HeldOut:
        count = self.task.summary.count if data is self.task.data else data.count()
        share = STREAMED_SHARE if data.has_groups else min(STREAMED_SHARE, enough / count)
        held_out, training = split_by_keys(data, share, min_groups=2)
        if (part := held_out.subsample(enough / (share * count)).collect()) is None:
            raise ValueError("There are too few rows to hold some out.")
        return HeldOut(part, self.fit(self.spec, training).scores(part.X))

    def _in_folds(self, enough: float) -> HeldOut:
        if not (splits := self.splits(enough)):
            raise ValueError("No split has both rows to learn from and rows to hold out.")
        part = self.task.part
        if part.time is None and all(known.max() < held_out.min() for known, held_out in splits):
            # Each fit validates on later rows too.
            sampling = replace(part.sampling, time="stated")
            part = replace(part, time=np.arange(part.count), sampling=sampling)
        numbers, folds = np.flatnonzero(self.task.coded.counted), []
        for training, held_out in progress.counted(splits, "fold"):
            known = part.take(numbers[training])
            if known.groups is not None and (known.groups == known.groups[0]).all():
                # A fit that validates can split a single group only by its rows.
                known = replace(known, groups=None)
            model = self.fit(self.spec, Dataset.in_memory(known))
            scores = model.scores(part.take(numbers[held_out]).X)
            folds.append(OutOfFold(numbers[held_out], scores + self.origin - model.target.origin))
        pooled = OutOfFold.concatenate(folds)
        assert pooled is not None
        first_folds = np.zeros(part.count, np.int64)
        for k in reversed(range(len(folds))):
            first_folds[folds[k].rows] = k
        return HeldOut(part.take(pooled.rows), pooled.scores, first_folds[pooled.rows])

    def splits(self, enough: float = ENOUGH_UNITS) -> list[Split]:
        """Numbered among the rows that enter the objective. Each learns from every class."""
        assigner = fold_assigner(self.task.coded)
        if self.cv is None and assigner.time is None:
            units = assigner.n_units
            n_folds = min(max(self.folds, int(units // enough)), MAX_FOLDS, max(units, 2))
            splits = assigner.k_fold(n_folds, 0, int(np.ceil(enough * n_folds / units)))
        else:
            splits = make_splits(self.cv, self.task.coded, 0, self.task.part.X)
        splits, strata = assigner.train_on_all_strata(splits), assigner.strata
        return [one for one in splits if strata is None or set(strata[one[0]]) == set(strata)]
