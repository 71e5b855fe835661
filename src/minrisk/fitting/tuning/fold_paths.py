"""The regularization path of each cross-validation fold, and its losses on the held-out rows.

Each fit is warm-started from the one at the strength before it (Friedman, Hastie and Tibshirani,
2010, Regularization paths for generalized linear models via coordinate descent).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from minrisk.fitting.setup import Setup
from minrisk.fitting.tuning.batched_paths import BatchedPaths
from minrisk.fitting.tuning.folds import OutOfFold, member_splits
from minrisk.hypotheses import Parameters
from minrisk.linalg.rows import Chunk, Rows
from minrisk.problem import Controls, Problem, Split
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import DivergenceError
from minrisk.solvers.convex.dispatch import minimise
from minrisk.solvers.convex.profile_likelihood import minimise_jointly
from minrisk.tables.dataset.splits import DEFAULT_FOLDS

# Gives the held-out rows' part of the mean loss, and their scores if those are to be kept.
Scorer = Callable[[Problem, Parameters], tuple[float, Array | None]]


class Fold(ABC):
    """Keeps its last solution, to start the next from. `weight` is that of its held-out rows."""

    weight: float

    def __init__(self, setup: Setup, problem: Problem, targets: Array) -> None:
        """`targets` are those of the training rows."""
        self.setup, self.problem = setup, problem
        self.theta: Array | None = None
        self.estimate = problem.estimate
        self.scores: dict[float, Array | None] = {}
        # A class that training lacks has the same loss at every strength, so it is left out.
        target, targets = setup.task.target, targets[:, : problem.rows.outputs]
        self.outputs = np.flatnonzero((not target.has_labels) | (np.ptp(targets, axis=0) > 0))
        is_multiclass = target.is_single_label and targets.shape[1] > 1
        self.all_known = bool(len(self.outputs)) and not is_multiclass

    @abstractmethod
    def prepare(self, controls: Controls) -> tuple[Rows, Scorer, Controls]:
        """The training rows, the scorer of a fit to them, and its controls."""

    def losses(self, strengths: Array, controls: Controls) -> Array:
        rows, scorer, controls = self.prepare(controls)
        part, losses = replace(self.problem, rows=rows), np.full(len(strengths), np.inf)
        for position, strength in enumerate(strengths):
            penalized = part.penalized(self.problem.penalty.scaled(strength))
            if self.estimate:
                penalized = penalized.with_estimate(self.estimate)
            if (parameters := self._solve(penalized, controls)) is not None:
                solved = penalized.with_estimate(self.estimate) if self.estimate else penalized
                losses[position], self.scores[strength] = scorer(solved, parameters)
        return np.where(np.isnan(losses), np.inf, losses)

    def keep_only(self, best: float) -> None:
        """Forget the held-out scores at all other strengths."""
        self.scores = {best: self.scores.get(best)}

    def _solve(self, problem: Problem, controls: Controls) -> Parameters | None:
        if not self.setup.is_exact:
            try:
                solution = self.setup.solve(problem, controls)
            except DivergenceError:
                return None
            self.estimate = solution.estimate
            return solution.parameters
        if problem.estimate:
            joint = minimise_jointly(problem, controls, self.theta, minimise)
            self.theta, self.estimate = joint.outcome.theta, joint.problem.estimate
        elif self.theta is None or not self._interpolates(problem, self.theta, controls.tol):
            self.theta = minimise(problem, controls, self.theta).theta
        return Parameters([self.theta[:-1]], [self.theta[-1]])

    def _interpolates(self, problem: Problem, theta: Array, tol: float) -> bool:
        """Whether the fit at a higher strength leaves no loss, as a kernel's soon does.

        The objective at a lower strength is a weighted mean of that fit's objective and the loss.
        The fit minimises both to within the tolerance, and so it minimises their mean.
        """
        if not (self.setup.nystroem and problem.loss.piecewise_linear):
            return False
        return problem.mean_loss(theta) - problem.floor <= tol * problem.null


class InMemoryFold(Fold):
    """Its rows are copied only while they are in use."""

    def __init__(self, setup: Setup, problem: Problem, split: Split) -> None:
        (self.training, held_out), y = split, problem.rows.y
        super().__init__(setup, problem, y[self.training])
        self.held_out = held_out[self.all_known | (y[held_out][:, self.outputs] > 0).any(axis=1)]
        self.weight = float(problem.rows.normalised_weights[self.held_out].sum())

    def prepare(self, controls: Controls) -> tuple[Rows, Scorer, Controls]:
        problem, rows = self.problem, self.problem.rows.select_outputs(self.outputs)
        X, y = rows.X[self.held_out], rows.y[self.held_out]
        weights = rows.normalised_weights[self.held_out]

        def scorer(solved: Problem, parameters: Parameters) -> tuple[float, Array | None]:
            scores = problem.hypothesis.scores(X, parameters)
            loss = float((weights @ _losses(solved, y, scores)).sum())
            return loss, scores if self.setup.task.target.has_intervals else None

        return rows.select_rows(self.training), scorer, replace(controls, splits=self._inner_splits)

    def losses_of(self, strengths: Array, thetas: Array) -> Array:
        """Of linear models that were fitted elsewhere, by row of theta, strength and output."""
        rows, loss, losses = self._held_out_rows, self.problem.loss, np.empty(len(strengths))
        scores = np.hsplit(rows.matvec(thetas.reshape(len(thetas), -1)), len(strengths))
        for position, (strength, own) in enumerate(zip(strengths, scores, strict=True)):
            losses[position] = (rows.normalised_weights @ loss.values(rows.y, own)).sum()
            self.scores[strength] = own.copy() if self.setup.task.target.has_intervals else None
        return np.where(np.isnan(losses), np.inf, losses)

    @cached_property
    def _held_out_rows(self) -> Rows:
        rows, held_out = self.problem.rows, self.held_out
        y, weights = np.asfortranarray(rows.y[held_out]), rows.normalised_weights[held_out]
        return Rows.of(rows.design.stored[held_out], y, weights, rows.pool, rows.has_offsets)

    def scores_at_best(self) -> OutOfFold | None:
        (scores,) = self.scores.values()
        return None if scores is None else OutOfFold(self.held_out, scores)

    def _inner_splits(self, members: int, seed: int) -> list[Split]:
        """A descent that stops early does so on some of this fold's training rows."""
        coded, rows = self.setup.task.coded, self.training
        if not self.setup.spec.has_own_splits:
            inner = coded.take(np.flatnonzero(coded.counted)[rows])
            return member_splits(None, inner, members, seed, None)
        cut, order = len(rows) - len(rows) // DEFAULT_FOLDS, np.arange(len(rows))
        return [(order[:cut], order[cut:])] * (cut < len(rows))


class StreamedFold(Fold):
    """For a linear model. Its rows stay where they are."""

    def __init__(self, setup: Setup, problem: Problem, training: Rows, held_out: Rows) -> None:
        super().__init__(setup, problem, training.targets[0])
        outputs, self.weight = self.outputs, held_out.design.total * bool(len(self.outputs))
        self.training, self.held_out = (r.select_outputs(outputs) for r in (training, held_out))

    def prepare(self, controls: Controls) -> tuple[Rows, Scorer, Controls]:
        all_known = self.all_known

        def scorer(solved: Problem, parameters: Parameters) -> tuple[float, None]:
            theta = np.vstack([*parameters.weights, *parameters.biases])

            def part(chunk: Chunk) -> tuple[float]:
                known = all_known | (chunk.y[:, : theta.shape[1]] > 0).any(axis=1, keepdims=True)
                return (chunk.mean(known * _losses(solved, chunk.y, chunk.matvec(theta))),)

            return float(self.held_out.reduce(part)[0]), None

        return self.training, scorer, controls


class FoldBatch:
    """The exact fits of several folds on the same rows, which each fold only weighs differently.

    It stands for its folds in the search for a strength, with a weight and losses for each.
    """

    def __init__(self, folds: Sequence[InMemoryFold], controls: Controls) -> None:
        self.folds, self.weight = folds, [fold.weight for fold in folds]
        self.paths = BatchedPaths(folds[0].problem, [fold.training for fold in folds], controls)

    def losses(self, strengths: Array, controls: Controls) -> Array:
        pairs = zip(self.folds, self.paths.solve(strengths), strict=True)
        return np.array([fold.losses_of(strengths, thetas) for fold, thetas in pairs])

    def keep_only(self, best: float) -> None:
        for fold in self.folds:
            fold.keep_only(best)


def _losses(problem: Problem, y: Array, scores: Array) -> Array:
    """Those under different estimates compare only with the likelihood's normaliser."""
    values, estimate = problem.loss.values(y, scores), problem.estimate
    return values + estimate.normaliser(y[:, : scores.shape[1]]) if estimate else values
