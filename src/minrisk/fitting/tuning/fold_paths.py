"""The fits of cross-validation's folds at a strength, and their losses on the held-out rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from minrisk.fitting.setup import Setup
from minrisk.fitting.tuning.batched_paths import BatchedPaths, FoldFit
from minrisk.fitting.tuning.folds import OutOfFold, member_splits
from minrisk.linalg.rows import Chunk, Rows
from minrisk.losses.cox import EVENTS
from minrisk.problem import Controls, Problem, Split
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import DivergenceError
from minrisk.solvers.convex.dispatch import minimise
from minrisk.solvers.convex.profile_likelihood import minimise_jointly
from minrisk.solvers.convex.smooth.softmax_steps import has_many_classes
from minrisk.tables.dataset.splits import DEFAULT_FOLDS
from minrisk.targets import Target

SAMPLED_ROWS = 500


class Folds(ABC):
    """One fold, or several that are fitted together. `weights` are those of their held-out rows."""

    weights: list[float]

    @abstractmethod
    def losses(self, strength: float) -> list[float]:
        """Each fold's part of the mean held-out loss."""

    def held_out_scores(self, strength: float) -> list[OutOfFold | None]:
        """At a strength that was tried."""
        return [None]

    def fits(self, strength: float) -> list[FoldFit]:
        """At a strength that was tried, if they can start the fit to all rows."""
        return []

    def forget_above(self, strength: float) -> None:  # noqa: B027
        """Free what is kept of higher strengths, since those will hardly be chosen."""


class KnownClasses:
    """A class that training lacks has the same loss at every strength, so it is left out."""

    def __init__(self, target: Target, targets: Array) -> None:
        """`targets` are those of the training rows, without offsets."""
        self.outputs = np.flatnonzero((not target.has_labels) | (np.ptp(targets, axis=0) > 0))
        is_multiclass = target.is_single_label and targets.shape[1] > 1
        self.is_whole = len(self.outputs) == targets.shape[1]
        self.has_all_rows = self.is_whole or (bool(len(self.outputs)) and not is_multiclass)


class InMemorySplit(KnownClasses):
    """`weight` is that of the held-out rows that can be scored, from the scores of `scored`."""

    def __init__(self, setup: Setup, rows: Rows, split: Split) -> None:
        (self.training, held_out), y = split, rows.y[:, : rows.outputs]
        super().__init__(setup.task.target, y[self.training])
        is_known = self.has_all_rows | (y[held_out][:, self.outputs] > 0).any(axis=1)
        self.held_out = held_out[is_known]
        self.scored, self.weight = (
            self.held_out,
            float(rows.normalised_weights[self.held_out].sum()),
        )

    def loss(self, solved: Problem, scores: Array) -> float:
        """From the scores for the known outputs."""
        rows = solved.rows
        y = rows.y[self.held_out]
        if not self.is_whole:
            y = y.reshape(len(y), -1, rows.outputs)[..., self.outputs].reshape(len(y), -1)
        return float((rows.normalised_weights[self.held_out] @ _losses(solved, y, scores)).sum())


class TiedSplit(InMemorySplit):
    """Its loss is what the held-out rows add to that of the training rows.

    Among themselves, they may be too few to compare (Verweij and van Houwelingen, 1993).
    """

    def __init__(self, setup: Setup, rows: Rows, split: Split) -> None:
        super().__init__(setup, rows, split)
        self.scored, weights = np.append(self.training, self.held_out), rows.normalised_weights
        sides = ((rows.y[own], weights[own]) for own in (self.scored, self.training))
        self.sides = [(setup.problem.loss.for_rows(*side), *side) for side in sides]
        # Censored rows alone teach nothing, and held out they would reward any overfitting.
        has_event = rows.y[:, EVENTS] * weights > 0
        self.weight *= bool(has_event[self.training].any() and has_event[self.held_out].any())

    def loss(self, solved: Problem, scores: Array) -> float:
        both, training = (w @ loss.values(y, scores[: len(y)])[:, 0] for loss, y, w in self.sides)
        return float(both - training)


class FoldBatch(Folds):
    """The folds of a convex problem, which share their rows and their work."""

    def __init__(
        self, problem: Problem, splits: Sequence[InMemorySplit], controls: Controls
    ) -> None:
        self.problem, self.splits, self.weights = problem, splits, [one.weight for one in splits]
        self.paths = BatchedPaths(problem, [split.training for split in splits], controls)

    def losses(self, strength: float) -> list[float]:
        problem, fits = self.problem, self.fits(strength)
        solved = (problem.with_estimate(fit.estimate) if fit.estimate else problem for fit in fits)
        each = zip(self.splits, solved, self._scores(fits), strict=True)
        return [split.loss(own, scores) for split, own, scores in each]

    def held_out_scores(self, strength: float) -> list[OutOfFold | None]:
        held_out = (split.held_out for split in self.splits)
        return list(map(OutOfFold, held_out, self._scores(self.fits(strength))))

    def fits(self, strength: float) -> list[FoldFit]:
        return self.paths.solve(strength)

    def forget_above(self, strength: float) -> None:
        self.paths.forget_above(strength)

    def training_loss(self, strength: float) -> float:
        """The first fold's mean loss on a sample of the rows that it learns from."""
        problem, training = self.problem, self.splits[0].training
        sample = problem.rows.select_rows(training[:: len(training) // SAMPLED_ROWS + 1])
        total = replace(problem, rows=sample).mean_loss(self.fits(strength)[0].theta)
        return total / problem.rows.design.total

    def _scores(self, fits: list[FoldFit]) -> list[Array]:
        """One pass scores all rows for all folds, unless a copy of the held-out ones costs less."""
        thetas = [fit.theta[:, split.outputs] for fit, split in zip(fits, self.splits, strict=True)]
        if has_many_classes(self.problem):
            held_out = (self.problem.rows.select_rows(split.held_out) for split in self.splits)
            return list(map(Rows.matvec, held_out, thetas))
        ends = np.cumsum([theta.shape[1] for theta in thetas[:-1]], dtype=int)
        scores = np.hsplit(self.problem.rows.matvec(np.hstack(thetas)), ends)
        return [own[split.scored] for own, split in zip(scores, self.splits, strict=True)]


class SolverFold(Folds):
    """Is fitted by the stated solver, such as a descent, on a copy of its rows."""

    def __init__(
        self, setup: Setup, problem: Problem, split: InMemorySplit, controls: Controls
    ) -> None:
        self.setup, self.problem, self.split, self.weights = setup, problem, split, [split.weight]
        self.controls = replace(controls, splits=self._inner_splits)
        self.scores: dict[float, OutOfFold] = {}

    def losses(self, strength: float) -> list[float]:
        problem, split = self.problem, self.split
        rows = problem.rows.select_outputs(split.outputs).select_rows(split.training)
        penalized = replace(problem, rows=rows).penalized(problem.penalty.scaled(strength))
        try:
            solution = self.setup.solve(penalized, self.controls)
        except DivergenceError:
            return [np.inf]
        if solution.estimate:
            self.problem = problem.with_estimate(solution.estimate)
        scores = problem.hypothesis.scores(problem.rows.X[split.scored], solution.parameters)
        if self.setup.task.target.has_intervals:
            self.scores[strength] = OutOfFold(split.held_out, scores)
        return [split.loss(self.problem, scores)]

    def held_out_scores(self, strength: float) -> list[OutOfFold | None]:
        return [self.scores.get(strength)]

    def _inner_splits(self, members: int, seed: int) -> list[Split]:
        """A descent that stops early does so on some of this fold's training rows."""
        coded, rows = self.setup.task.coded, self.split.training
        if not self.setup.spec.has_own_splits:
            inner = coded.take(np.flatnonzero(coded.counted)[rows])
            return member_splits(None, inner, members, seed, None)
        cut, order = len(rows) - len(rows) // DEFAULT_FOLDS, np.arange(len(rows))
        return [(order[:cut], order[cut:])] * (cut < len(rows))


class StreamedFold(Folds):
    """Its rows stay where they are. A pass is costly, so it takes the methods that need fewest."""

    def __init__(
        self, setup: Setup, problem: Problem, sides: Sequence[Rows], controls: Controls
    ) -> None:
        self.known = KnownClasses(setup.task.target, sides[0].targets[0][:, : problem.rows.outputs])
        self.weights = [sides[1].design.total * bool(len(self.known.outputs))]
        training, self.held_out = (rows.select_outputs(self.known.outputs) for rows in sides)
        self.shape, self.problem = problem.penalty, replace(problem, rows=training)
        self.controls = controls
        self.theta: Array | None = None

    def losses(self, strength: float) -> list[float]:
        solved = self.problem.penalized(self.shape.scaled(strength))
        if solved.estimate:
            solved, outcome, _ = minimise_jointly(solved, self.controls, self.theta, minimise)
        else:
            outcome = minimise(solved, self.controls, self.theta)
        self.problem, self.theta = solved, outcome.theta
        theta, has_all_rows = outcome.theta, self.known.has_all_rows

        def part(chunk: Chunk) -> tuple[float]:
            known = has_all_rows | (chunk.y[:, : theta.shape[1]] > 0).any(axis=1, keepdims=True)
            return (chunk.mean(known * _losses(solved, chunk.y, chunk.matvec(theta))),)

        return [float(self.held_out.reduce(part)[0])]


def _losses(problem: Problem, y: Array, scores: Array) -> Array:
    """Those under different estimates compare only with the likelihood's normaliser."""
    values, estimate = problem.loss.values(y, scores), problem.estimate
    return values + estimate.normaliser(y[:, : scores.shape[1]]) if estimate else values
