"""The exact fits of several folds on the same rows, which each fold only weighs differently."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from minrisk.arrays import Array
from minrisk.design.rows import Rows
from minrisk.fitting.tuning.trials import ListedFold
from minrisk.problem import Controls, Problem
from minrisk.solvers.convex.costs import Costs
from minrisk.solvers.convex.routes import separate_outputs
from minrisk.solvers.convex.series import Series

# Below this cost of a pass, threads would mostly wait for Python's lock.
THREADED = 1e6


class Together:
    """Stands for its folds in the search for a strength."""

    def __init__(self, problem: Problem, folds: Sequence[ListedFold], controls: Controls) -> None:
        self.problem, self.folds, rows = problem, folds, problem.rows
        self.weight = sum(fold.weight for fold in folds)
        factors = np.array(
            [np.bincount(fold.training, minlength=rows.count) for fold in folds], float
        )
        factors *= rows.design.total / (factors @ rows.normalised_weights)[:, None]
        parts = separate_outputs(problem)
        self.is_side_by_side = not problem.penalty.is_sparse
        tasks = len(parts) * (1 if self.is_side_by_side else len(folds))
        self.in_threads = tasks > 1 and Costs.of(parts[0]).gradient > THREADED
        if self.is_side_by_side:
            self.in_threads = False
            self.series = [Series(part, controls, factors) for part in parts]
            return
        team = rows.team.part(tasks) if self.in_threads else rows.team
        designs = [rows.design.reweighted(own * rows.normalised_weights, team) for own in factors]
        self.series = [
            Series(replace(part, rows=Rows(design, part.rows.y)), controls)
            for part in parts
            for design in designs
        ]

    def losses(self, strengths: Array, controls: Controls) -> Array:
        def follow(series: Series) -> Array:
            """By row of theta, strength, output and fold."""
            thetas = np.stack([series.approach(strength) for strength in strengths], axis=1)
            return thetas.reshape(*thetas.shape[:2], -1, series.folds)

        team, count = self.problem.rows.team, len(self.folds)
        found = list((team.map if self.in_threads else map)(follow, self.series))
        total = np.zeros(len(strengths))
        for k, fold in enumerate(self.folds):
            own = (
                [one[..., k] for one in found]
                if self.is_side_by_side
                else [one[..., 0] for one in found[k::count]]
            )
            total += fold.losses_of(strengths, np.concatenate(own, axis=2))
        return total

    def keep_only(self, best: float) -> None:
        for fold in self.folds:
            fold.keep_only(best)
