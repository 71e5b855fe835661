"""Intervals take several more fits, so they wait until they are asked for."""

from typing import Any

import numpy as np

from minrisk.estimators.calibration.intervals import MOST_ROWS, Intervals
from minrisk.estimators.calibration.out_of_fold import OutOfFold, Rehearsal
from minrisk.estimators.task import Task
from minrisk.warning import silenced

PROBED_ROWS = 32


class PendingIntervals:
    """Refers to the user's X, and keeps a copy of a few rows to notice if that is overwritten."""

    def __init__(self, fitted: Any, task: Task) -> None:
        self.rehearsal = Rehearsal.of(fitted, task.detached())
        self.probed = np.linspace(0, len(task.y) - 1, PROBED_ROWS).astype(np.int64)
        self.probe = task.table.take(self.probed)

    def settle(self, fitted: Any) -> Intervals:
        table = self.rehearsal.task.table
        with silenced():
            then, now = map(fitted._scores, (self.probe, table.take(self.probed)))
        if not np.allclose(then, now, rtol=1e-9, atol=0):
            raise ValueError(
                "X has been changed in place since the fit. Fit with intervals=True, or call "
                "calibrate with rows that the model has not seen."
            )
        return intervals_from(fitted, self.rehearsal.task, self.rehearsal.run())


def intervals_from(fitted: Any, task: Task, unseen: OutOfFold) -> Intervals:
    kept = np.sort(np.random.default_rng(0).permutation(len(unseen.rows))[:MOST_ROWS])
    part = task.take(unseen.rows[kept])
    with silenced():
        return Intervals.of(part, fitted._encoded(part.table), unseen.scores[kept])
