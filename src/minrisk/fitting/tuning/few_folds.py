"""Tunes softmax with many classes on no more of the default folds than it needs.

A strength is one parameter, so fitting it to some rows costs about 1/2 in their total log loss
(Akaike, 1974). That is little beside the loss of some hundred rows, unless they are all but
separated.
"""

from collections.abc import Sequence

import numpy as np

from minrisk.fitting.tuning.batched_paths import FoldFit
from minrisk.fitting.tuning.fold_paths import FoldBatch, Folds, InMemorySplit
from minrisk.model.validation import Validation
from minrisk.problem import Controls, Problem
from minrisk.solvers.convex.inexact_continuation import InexactContinuation
from minrisk.solvers.convex.smooth.softmax_steps import SoftmaxSteps

# The held-out rows must be so many, have so many scores, and have this log loss in all.
MIN_ROWS, MIN_SCORES, MIN_LOSS = 600, 100_000, 100
# A fit nearly interpolates if held-out rows have this many times the loss of the others.
INTERPOLATION = 20


def folds_to_try(problem: Problem, splits: Sequence[InMemorySplit]) -> int:
    return _holding_out(max(MIN_ROWS, MIN_SCORES / problem.rows.outputs), splits)


def folds_needed(curve: Validation, splits: Sequence[InMemorySplit], tried: int) -> int:
    """If the `tried` ones gave too little loss, enough for twice that, so that one retry does."""
    rows = MIN_LOSS / max(curve.losses.min(), 1e-100)
    return tried if _holding_out(rows, splits) <= tried else _holding_out(2 * rows, splits)


def _holding_out(rows: float, splits: Sequence[InMemorySplit]) -> int:
    counts = np.cumsum([len(split.held_out) for split in splits])
    return min(int(np.searchsorted(counts, rows)) + 1, len(splits))


def interpolates(folds: Folds, curve: Validation) -> bool:
    """If so, few folds are a poor start: on the rows that they lack, Newton's steps overshoot."""
    if not (isinstance(folds, FoldBatch) and SoftmaxSteps.accepts(folds.problem)):
        return False
    return bool(INTERPOLATION * folds.training_loss(curve.chosen) < curve.losses.min())


def start_along_path(problem: Problem, curve: Validation, controls: Controls) -> FoldFit:
    """The fit to all rows, reached from the greatest strength a decade at a time."""
    path = InexactContinuation(problem, controls)
    for decade in range(int(np.log10(curve.strengths[0] / curve.chosen)), 0, -1):
        path.solve(curve.chosen * 10.0**decade)
        path.forget_above(0.0)
    return FoldFit(path.solve(curve.chosen).theta, None)
