"""Intervals take more work than many a fit, so they wait until they are asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array, Matrix
from minrisk.encoding import Table
from minrisk.estimators.calibration.intervals import MOST_ROWS, Intervals
from minrisk.estimators.calibration.out_of_fold import ENOUGH, Rehearsal
from minrisk.estimators.setup import Setup
from minrisk.estimators.task import Task
from minrisk.estimators.tuning.folds import OutOfFold, count_units
from minrisk.rows import Rows
from minrisk.threads import teamwork
from minrisk.warning import silenced

# Of a wide table, fewer rows are copied.
COPIED_CELLS = 2**22


@dataclass(frozen=True)
class HeldOutRows:
    """A copy of some rows, with their `scores` from fits that left them out."""

    task: Task
    scores: Array

    @classmethod
    def of(cls, task: Task, unseen: OutOfFold) -> "HeldOutRows":
        most = int(np.clip(COPIED_CELLS // task.table.shape[1], ENOUGH, MOST_ROWS))
        kept = np.sort(np.random.default_rng(0).permutation(len(unseen.rows))[:most])
        return cls(task.take(unseen.rows[kept]), unseen.scores[kept])

    def settle(self, fitted: Any) -> Intervals:
        with silenced():
            return Intervals.of(self.task, fitted._encoded(self.task.table), self.scores)


@dataclass(frozen=True)
class FurtherFits:
    """Refers to the user's X, and keeps a `checksum` of it to notice if that is overwritten."""

    rehearsal: Rehearsal
    matrix_of: Callable[[Table], Matrix]
    checksum: Array

    def settle(self, fitted: Any) -> Intervals:
        task = self.rehearsal.task
        with silenced(), teamwork(fitted.n_jobs) as team:
            try:
                now = _checksum(task.rows(self.matrix_of, team))
            except ValueError:
                now = np.array(np.nan)
        if not np.allclose(now, self.checksum, rtol=1e-9, atol=0):
            raise ValueError(
                "X has been changed in place since the fit. Fit with intervals=True, or call "
                "calibrate with rows that the model has not seen."
            )
        return HeldOutRows.of(task, self.rehearsal.run()).settle(fitted)


def pending_intervals(
    fitted: Any, setup: Setup, unseen: OutOfFold | None
) -> HeldOutRows | FurtherFits:
    """`unseen` is from tuning, and serves if it has as many rows as further fits would give."""
    task = setup.task
    if unseen:
        rows = np.flatnonzero(task.counted)[unseen.rows]
        wanted = min(ENOUGH, count_units(task)) if fitted.cv is None else 1
        if count_units(task.select(rows)) >= wanted:
            return HeldOutRows.of(task, replace(unseen, rows=rows))
    rehearsal = Rehearsal.of(fitted, task.detached())
    return FurtherFits(rehearsal, setup.matrix_of, _checksum(setup.problem.rows))


def _checksum(rows: Rows) -> Array:
    """A random sum of each encoded column, in which every cell has a part."""
    factors = np.random.default_rng(0).uniform(-1, 1, rows.count) / rows.shares
    return rows.gather(factors[:, None])[:-1]
