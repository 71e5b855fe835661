"""The regularization paths of several folds, which only weigh the same rows differently."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minrisk.linalg import Design
from minrisk.losses.estimable import Estimable
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.dispatch import is_worth_threads, separate_outputs
from minrisk.solvers.convex.inexact_continuation import (
    InexactContinuation,
    has_many_support_vectors,
)
from minrisk.solvers.convex.smooth.proximal_newton import fold_takes_all_columns
from minrisk.solvers.convex.smooth.softmax_steps import SoftmaxSteps


class FoldFit(NamedTuple):
    theta: Array
    # If parameters of the loss are estimated: the loss that has them.
    estimate: Estimable | None


class BatchedPaths:
    """`trainings` has the rows of each fold."""

    def __init__(self, problem: Problem, trainings: Sequence[Array], controls: Controls) -> None:
        rows, weights = problem.rows, problem.rows.normalised_weights
        self.folds, self.pool = len(trainings), rows.pool
        factors = np.array([np.bincount(one, minlength=rows.count) for one in trainings], float)
        factors *= rows.design.total / (factors @ weights)[:, None]
        parts = [problem] if problem.estimate else separate_outputs(problem)
        # Whether the folds are solved as further outputs of one problem.
        self.is_stacked = problem.has_kernels and not problem.penalty.is_sparse
        self.is_stacked &= not (SoftmaxSteps.accepts(problem) or problem.loss.ties_rows)
        self.is_stacked &= not has_many_support_vectors(problem)
        tasks = len(parts) * (1 if self.is_stacked else self.folds)
        self.in_threads = is_worth_threads(parts[0], tasks)
        pool = rows.pool.share(tasks) if self.in_threads else rows.pool
        if self.is_stacked:
            design = Design(rows.design.stored, weights, parts[0].rows.outputs * self.folds, pool)
            self.paths = [InexactContinuation(part.on(design), controls, factors) for part in parts]
            return
        designs = [rows.design.reweighted(own * weights, pool) for own in factors]
        problems = (part.on(design) for part in parts for design in designs)
        self.paths = [InexactContinuation(one, controls) for one in problems]
        if problem.loss.quadratic and fold_takes_all_columns(parts[0]):
            for design, own in zip(designs, factors, strict=True):
                _downdate_gram(design, rows.design, own)

    def solve(self, strength: float) -> list[FoldFit]:
        mapping = self.pool.map if self.in_threads else map
        points, fits = list(mapping(lambda path: path.solve(strength), self.paths)), []
        for k in range(self.folds):
            own = points if self.is_stacked else points[k :: self.folds]
            columns = slice(k, None, self.folds) if self.is_stacked else slice(None)
            theta = np.hstack([point.theta[:, columns] for point in own])
            fits.append(FoldFit(theta, own[0].problem.estimate))
        return fits

    def forget_above(self, strength: float) -> None:
        for path in self.paths:
            path.forget_above(strength)


def _downdate_gram(design: Design, whole: Design, factors: Array) -> None:
    """A fold's Gram matrix is that of all rows, less that of the few that it leaves out."""
    absent = np.flatnonzero(factors < factors.max())
    if 0 < 2 * len(absent) < len(factors):
        weights = ((1 - factors / factors.max()) * whole.normalised_weights)[absent]
        gram = whole.gram - Design(whole.stored[absent], weights, 1, whole.pool).gram
        gram *= factors.max()
        # If the absent rows hold nearly all of a column, the difference is mostly rounding.
        left = gram.diagonal() / np.maximum(whole.gram.diagonal(), 1e-300)
        if not ((left > 1e-14) & (left < 1e-4)).any():
            design.gram = gram * np.outer(left > 1e-14, left > 1e-14)
