"""The regularization paths of several folds, which only weigh the same rows differently."""

from collections.abc import Sequence

import numpy as np

from minrisk.linalg import Design
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.continuation import Continuation
from minrisk.solvers.convex.dispatch import is_worth_threads, separate_outputs
from minrisk.solvers.convex.smooth.proximal_newton import takes_all_columns


class BatchedPaths:
    """`trainings` has the rows of each fold."""

    def __init__(self, problem: Problem, trainings: Sequence[Array], controls: Controls) -> None:
        rows, weights = problem.rows, problem.rows.normalised_weights
        self.folds, self.pool = len(trainings), rows.pool
        factors = np.array([np.bincount(one, minlength=rows.count) for one in trainings], float)
        factors *= rows.design.total / (factors @ weights)[:, None]
        parts = separate_outputs(problem)
        # Whether the folds are solved as further outputs of one problem.
        self.is_stacked = problem.has_kernels and not problem.penalty.is_sparse
        tasks = len(parts) * (1 if self.is_stacked else self.folds)
        self.in_threads = is_worth_threads(parts[0], tasks)
        pool = rows.pool.share(tasks) if self.in_threads else rows.pool
        if self.is_stacked:
            design = Design(rows.design.stored, weights, parts[0].rows.outputs * self.folds, pool)
            self.paths = [Continuation(part.on(design), controls, factors) for part in parts]
            return
        designs = [rows.design.reweighted(own * weights, pool) for own in factors]
        problems = (part.on(design) for part in parts for design in designs)
        self.paths = [Continuation(one, controls, None) for one in problems]
        if problem.loss.quadratic and takes_all_columns(parts[0], True):
            for design, own in zip(designs, factors, strict=True):
                _downdate_gram(design, rows.design, own)

    def solve(self, strengths: Array) -> list[Array]:
        """Each fold's thetas, by row of theta, strength and output."""

        def follow(path: Continuation) -> Array:
            thetas = np.stack([path.solve_inexactly(strength) for strength in strengths], axis=1)
            return thetas.reshape(*thetas.shape[:2], -1, path.folds)

        solved, found = list((self.pool.map if self.in_threads else map)(follow, self.paths)), []
        for k in range(self.folds):
            own, place = (solved, k) if self.is_stacked else (solved[k :: self.folds], 0)
            found.append(np.concatenate([one[..., place] for one in own], axis=2))
        return found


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
