"""Chooses a regularizer's strength by the loss on held-out rows."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from minrisk.arrays import Array
from minrisk.errors import DivergenceError
from minrisk.estimators.setup import Setup
from minrisk.estimators.tuning.folds import FOLDS, make_splits, member_splits
from minrisk.estimators.tuning.leave_one_out import leave_one_out
from minrisk.hypotheses import Parameters
from minrisk.problem import Controls, Problem, Split
from minrisk.regularizers import Penalty
from minrisk.solvers.convex.routes import is_wide, minimise
from minrisk.solvers.convex.row_space import RowSpace
from minrisk.solvers.convex.strengths import StrengthRange, strength_range

MAX_DECADES = 24
# The search goes down a decade at a time, with this many strengths in each.
PER_DECADE_L2, PER_DECADE_SPARSE, PER_DECADE_DESCENT = 3, 6, 2
# Shares of the null objective: a rise that ends the search, and a gain too small to go on for.
CLEAR_RISE, SLIGHT_GAIN = 2e-3, 1e-4
LOOSE_TOL = 1e-4
LEAVE_ONE_OUT_COLUMNS = 2000
# By default, networks use no further fold once about this many rows have been held out.
ENOUGH_FOR_NETWORKS = 500


@dataclass(frozen=True)
class Validation:
    """The mean held-out loss at each strength that was tried, from the strongest down."""

    strengths: Array
    losses: Array

    @property
    def best(self) -> float:
        """Of strengths that differ only by rounding, the strongest."""
        losses = np.nan_to_num(self.losses, nan=np.inf)
        return float(self.strengths[np.argmax(losses <= losses.min() + 1e-9 * abs(losses.min()))])


@np.errstate(all="ignore")  # A held-out loss may overflow. That strength is then not chosen.
def validate_strengths(setup: Setup, shape: Penalty, controls: Controls) -> Validation | None:
    """None if the rows are too few to hold any out."""
    problem, cv = setup.problem.penalized(shape), setup.estimator.cv
    span = strength_range(problem, _on_columns(problem, shape))
    if setup.is_exact and is_wide(problem) and not problem.rows.design.is_sparse:
        problem = RowSpace(problem).reduced

    by_rows = cv is None and setup.task.groups is None and problem.rows.count > 2
    ridge = setup.is_exact and problem.loss.quadratic and not shape.l1
    # One factorization cannot resolve columns whose units lie too far apart.
    resolved = problem.rows.columns <= LEAVE_ONE_OUT_COLUMNS and span.largest < 1e10 * span.slight
    if by_rows and ridge and resolved:
        return Validation(*leave_one_out(problem, span.largest))

    seed = 0 if setup.estimator.random_state is None else controls.seed
    splits = make_splits(cv, setup.task, seed)
    if cv is None and not setup.is_linear:
        splits = splits[: -(-ENOUGH_FOR_NETWORKS * len(splits) // problem.rows.count)]
    folds = [_Fold(setup, problem, split) for split in splits]
    if folds := [fold for fold in folds if len(fold.held_out)]:
        return _descend(setup, problem, folds, span, controls)
    if cv is not None:
        raise ValueError("cv has no split with rows to learn from and rows to hold out.")
    return None


def _on_columns(problem: Problem, shape: Penalty) -> Penalty:
    """The range of strengths is that of a linear model of the encoded columns."""
    if problem.hypothesis.expansion is None:
        return shape
    return Penalty(np.zeros(problem.rows.columns, dtype=bool), shape.l1, shape.l2)


def _descend(
    setup: Setup, problem: Problem, folds: list["_Fold"], span: StrengthRange, controls: Controls
) -> Validation:
    count = PER_DECADE_SPARSE if problem.penalty.l1 else PER_DECADE_L2
    count = count if setup.is_exact else PER_DECADE_DESCENT
    quiet = Controls(max(controls.tol, LOOSE_TOL), controls.max_iter, controls.seed)
    held_out = sum(problem.rows.shares[fold.held_out].sum() for fold in folds)
    strengths, losses = np.empty(0), np.empty(0)
    for decade in range(MAX_DECADES):
        batch = span.largest * 0.1 ** (decade + np.arange(count) / count)
        scores = sum(fold.losses(batch, quiet) for fold in folds) / held_out
        before = losses.min(initial=np.inf)
        strengths, losses = np.append(strengths, batch), np.append(losses, scores)
        controls.report(len(strengths), None, float(losses.min()))
        scale = min(problem.null, losses.min() * problem.rows.shares.sum() - problem.floor)
        scale = max(scale, 1e-4 * problem.null) / problem.rows.shares.sum()
        rising = losses[-2:].min() > losses.min() + CLEAR_RISE * scale and losses[-1] > losses[-2]
        level = batch[-1] < span.slight and not before - losses.min() > SLIGHT_GAIN * scale
        # Columns in far smaller units than others have their effect only much further down.
        if level or (rising and batch[-1] < 1e4 * span.slight):
            break
    if not np.isfinite(losses).any():
        raise DivergenceError("Training diverged at every strength. Lower the learning rate.")
    return Validation(strengths, losses)


class _Fold:
    """One split, with the last solution on it. Its rows are copied only while they are in use."""

    def __init__(self, setup: Setup, problem: Problem, split: Split) -> None:
        self.setup, self.problem = setup, problem
        self.training, self.held_out = split
        self.theta: Array | None = None
        # A class that training lacks has the same loss at every strength, so it is left out.
        y = problem.rows.y
        self.outputs = np.arange(y.shape[1])
        if setup.task.classes is not None:
            self.outputs = np.flatnonzero(np.ptp(y[self.training], axis=0))
            known = (y[self.held_out][:, self.outputs] > 0).any(axis=1) | (y.shape[1] == 1)
            self.held_out = self.held_out[known & bool(len(self.outputs))]

    def losses(self, strengths: Array, controls: Controls) -> Array:
        """The held-out rows' part of the mean loss, at each strength."""
        problem, rows = self.problem, self.problem.rows
        rows = replace(rows, y=rows.y[:, self.outputs])
        part = replace(problem, rows=rows.select_rows(self.training))
        controls = replace(controls, splits=self._inner_splits)
        X, y, shares = rows.X[self.held_out], rows.y[self.held_out], rows.shares[self.held_out]
        losses = np.full(len(strengths), np.inf)
        for position, strength in enumerate(strengths):
            penalized = part.penalized(problem.penalty.scaled(strength))
            if (parameters := self._solve(penalized, controls)) is not None:
                scores = problem.hypothesis.scores(X, parameters)
                losses[position] = (shares @ problem.loss.values(y, scores)).sum()
        return np.where(np.isnan(losses), np.inf, losses)

    def _inner_splits(self, members: int, seed: int) -> list[Split]:
        """A descent that stops early does so on some of this fold's training rows."""
        task, rows = self.setup.task, self.training
        inner = task.select(np.flatnonzero(task.counted)[rows])
        if self.setup.estimator.cv is None or isinstance(self.setup.estimator.cv, Integral):
            return member_splits(None, inner, members, seed)
        cut, order = len(rows) - len(rows) // FOLDS, np.arange(len(rows))
        return [(order[:cut], order[cut:])] * (cut < len(rows))

    def _solve(self, problem: Problem, controls: Controls) -> Parameters | None:
        if self.setup.is_exact:
            self.theta = minimise(problem, controls, self.theta).theta
            return Parameters([self.theta[:-1]], [self.theta[-1]])
        try:
            return self.setup.solve(problem, controls).parameters
        except DivergenceError:
            return None
