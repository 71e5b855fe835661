"""Fits under a regularizer, and chooses its strength λ by cross-validation if that is left open.

CV(λ) is the mean loss of the held-out rows under the fits that lack them. Its minimum is chosen.
The one-standard-error rule takes the strongest λ with CV(λ) ≤ min CV + SE instead (Hastie,
Tibshirani and Friedman, 2009, The Elements of Statistical Learning, 7.10).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from minrisk.fitting.setup import Setup
from minrisk.fitting.tuning import few_folds
from minrisk.fitting.tuning.batched_paths import FoldFit
from minrisk.fitting.tuning.fold_paths import (
    FoldBatch,
    Folds,
    InMemorySplit,
    SolverFold,
    StreamedFold,
    TiedSplit,
)
from minrisk.fitting.tuning.folds import OutOfFold, fold_assigner, make_splits
from minrisk.fitting.tuning.grid_search import (
    DESCENT_GRID,
    MIN_GAIN,
    RIDGE_GRID,
    SPARSE_GRID,
    GridSearch,
)
from minrisk.fitting.tuning.leave_one_out import LeaveOneOut, is_affordable
from minrisk.hypotheses import Parameters
from minrisk.linalg.streamed_rows import StreamedRows
from minrisk.model.validation import Validation
from minrisk.problem import Controls, Problem, Solution, WarmStart
from minrisk.regularizers import ConvexPenalty, Norm, Penalty
from minrisk.runtime import progress
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import ConstantWarning
from minrisk.runtime.warning import warn
from minrisk.solvers.choice import choose_solver
from minrisk.solvers.convex.dispatch import is_wide
from minrisk.solvers.convex.outcome import embed
from minrisk.solvers.convex.presolve import without_empty_columns
from minrisk.solvers.convex.row_space import RowSpace
from minrisk.solvers.convex.smooth.softmax_steps import has_many_classes
from minrisk.solvers.convex.strength_range import StrengthRange, strength_range
from minrisk.tables.dataset.splits import DEFAULT_FOLDS

FOLD_TOL, FOLDS_PER_BATCH = 1e-4, 10
# By default, networks use no further fold once about this many rows have been held out.
ENOUGH_FOR_NETWORKS = 500
# Of streamed rows: the size of the sample, and by default the share of it that is held out.
SAMPLE_ENTRIES, HELD_OUT_SHARE = 2**22, 0.25
# With fewer rows for each column, a sample could not show effects that all rows do.
ROWS_PER_COLUMN = 50
# A kernel's features fade into rounding, so its range of strengths is cut off at this ratio.
KERNEL_RANGE = 1e-9


@dataclass(frozen=True)
class Fit:
    solution: Solution
    # With its strength, radius and prior filled in.
    regularizer: Norm | None = None
    validation: Validation | None = None
    out_of_fold: OutOfFold | None = None


@dataclass(frozen=True)
class _Tuning:
    validation: Validation
    # At the chosen strength, if they are at hand: held-out scores, and a start for all rows.
    out_of_fold: OutOfFold | None = None
    start: FoldFit | None = None


def fit_regularized(setup: Setup, regularizer: Norm | None, controls: Controls) -> Fit:
    """As a constraint, as a penalty of a stated strength, or as one of a tuned strength."""
    if regularizer is None:
        return Fit(setup.solve(setup.problem, controls))
    context = setup.context
    strength = regularizer.given_strength(context)
    if constraint := regularizer.constraint(context):
        solution = setup.solve(replace(setup.problem, constraint=constraint), controls)
        weights = solution.parameters.weights
        penalty = (solution.strength or 0.0) * constraint.shape.value(weights)
        excess = _excess(setup.problem, solution.result.objective + penalty)
        return Fit(solution, regularizer.as_fitted(context, solution.strength, weights, excess))
    if strength is not None:
        return fit_at(setup, regularizer, strength, controls)
    with progress.stage("tuning"):
        tuning = _Search(setup, controls, regularizer.rule == "1se").run(regularizer.shape(context))
    if tuning is None:
        return fit_at(setup, regularizer, 1 / context.total_weight, controls)
    if tuning.start:
        theta, estimate = tuning.start
        controls = replace(controls, warm_start=WarmStart((Parameters([theta[:-1]], [theta[-1]]),)))
        setup = replace(setup, problem=setup.problem.with_estimate(estimate)) if estimate else setup
    fit = fit_at(setup, regularizer, tuning.validation.chosen, controls)
    return replace(fit, validation=tuning.validation, out_of_fold=tuning.out_of_fold)


def fit_at(setup: Setup, regularizer: Norm, strength: float, controls: Controls) -> Fit:
    context = setup.context
    penalty = regularizer.shape(context).scaled(float(strength))
    solution = setup.solve(setup.problem.penalized(penalty), controls)
    weights, excess = solution.parameters.weights, _excess(setup.problem, solution.result.objective)
    return Fit(solution, regularizer.as_fitted(context, strength, weights, excess))


def _excess(problem: Problem, objective: float) -> float:
    """How far a penalized objective is above the loss's floor, for each output."""
    return (objective - problem.floor) / problem.rows.outputs


@dataclass(frozen=True)
class _Search:
    setup: Setup
    controls: Controls
    # Whether to apply the one-standard-error rule.
    one_se: bool

    @np.errstate(all="ignore")  # A held-out loss may overflow. That strength is then not chosen.
    def run(self, shape: ConvexPenalty) -> _Tuning | None:
        """None if the rows are too few to hold any out."""
        problem = self.setup.problem.penalized(shape)
        if self.setup.is_exact:
            # The folds are solved without it, so it would be refused only after all of them.
            choose_solver(self.setup.spec.solver, problem)
        if isinstance(problem.rows, StreamedRows):
            tuning = self._on_sample(problem, problem.rows)
        else:
            tuning = self._on_all_rows(problem)
        if tuning and problem.null > 0 and shape.allows_zero:
            losses = tuning.validation.losses * problem.rows.design.total
            if losses[0] - np.nanmin(losses) <= MIN_GAIN * problem.null:
                columns = "The penalized columns" if shape.excluded.any() else "The columns"
                outcome = "" if shape.excluded.any() else ", and the model is nearly a constant"
                warn(
                    f"{columns} did not help to predict held-out rows at any strength, so they "
                    f"have little or no weight{outcome}.",
                    ConstantWarning,
                )
        return tuning

    def _on_all_rows(self, whole: Problem) -> _Tuning | None:
        setup, task, cv = self.setup, self.setup.task, self.setup.spec.cv
        problem, columns = without_empty_columns(whole) if setup.is_exact else (whole, None)
        span = self._range(problem)
        is_dense_and_wide = (
            setup.is_exact and is_wide(problem) and not problem.rows.design.is_sparse
        )
        problem = RowSpace(problem).reduced if is_dense_and_wide else problem
        by_rows = cv is None and task.coded.are_exchangeable and problem.rows.count > 2
        is_ridge = setup.is_exact and problem.loss.quadratic and problem.is_ridge
        # A kernel's features are so ill-conditioned that folds would take far longer than usual.
        is_quick = by_rows and is_ridge and (setup.nystroem or is_affordable(problem))
        # One factorization cannot resolve columns whose units lie too far apart.
        if is_quick and span.largest < 1e10 * span.smallest:
            formula = LeaveOneOut(problem)
            curve = Validation(*formula.losses(span.largest), self.one_se)
            return _Tuning(
                curve, formula.scores(curve.chosen) if task.target.has_intervals else None
            )
        seed = 0 if setup.spec.random_state is None else self.controls.seed
        splits = make_splits(cv, task.coded, seed, task.part.X, every=self.one_se)
        if problem.estimate:
            splits = fold_assigner(task.coded).train_on_all_strata(splits)
        if cv is None and not (setup.is_linear or self.one_se):
            splits = splits[: -(-ENOUGH_FOR_NETWORKS * len(splits) // problem.rows.count)]
        kind = TiedSplit if problem.loss.ties_rows else InMemorySplit
        scored = [kind(setup, problem.rows, split) for split in splits]
        if not (scored := [split for split in scored if split.weight]):
            if cv is None:
                return None
            if problem.loss.ties_rows:
                raise ValueError(
                    "No split of cv has events in both its training and held-out rows."
                )
            raise ValueError(
                "No split of cv holds out a class that its training rows have, beside another. If "
                "the rows are sorted by class, give cv as a number, or shuffle them."
            )
        may_be_few = by_rows and setup.is_exact and has_many_classes(problem) and not self.one_se
        count, tried = few_folds.folds_to_try(problem, scored) if may_be_few else len(scored), 0
        while count > tried:
            folds, tried = self._folds(problem, scored[:count]), count
            curve = self._search(problem, folds, span)
            count = few_folds.folds_needed(curve, scored, tried) if may_be_few else tried
        scored, out_of_fold, start = scored[:count], None, None
        if task.target.has_intervals:
            scores = [own for one in folds for own in one.held_out_scores(curve.chosen)]
            out_of_fold = OutOfFold.concatenate(scores)
        if not is_dense_and_wide and (fits := folds[-1].fits(curve.chosen)):
            start = _mean_fit(fits, scored[-len(fits) :], whole, columns)
            if count < DEFAULT_FOLDS - 1 and few_folds.interpolates(folds[0], curve):
                start = few_folds.start_along_path(whole, curve, self._fold_controls)
        return _Tuning(curve, out_of_fold, start)

    def _range(self, problem: Problem) -> StrengthRange:
        setup, shape, stated = self.setup, problem.penalty, self.controls
        if setup.nystroem:
            span = strength_range(problem, shape)
            return replace(span, smallest=max(span.smallest, KERNEL_RANGE * span.largest))
        if shape.has_proximal:
            return strength_range(problem, shape) if setup.is_linear else _mlp_range(problem)
        # A user's function has any scale. So a fit without it shows at what strength the penalty
        # on those weights would outweigh all that they can gain.
        controls = Controls(stated.tol, stated.max_iter, stated.seed)
        weights = setup.solve(problem.penalized(shape.scaled(0.0)), controls).parameters.weights
        rise = abs(shape.value(weights) - shape.value([0 * layer for layer in weights]))
        balance = problem.null / rise if 0 < rise < np.inf and problem.null else 1.0
        return StrengthRange(100 * balance, 0.01 * balance)

    def _folds(self, problem: Problem, splits: list[InMemorySplit]) -> list[Folds]:
        setup, controls, size = self.setup, self._fold_controls, FOLDS_PER_BATCH
        # With nothing to gain or nothing to penalize there is no path to follow.
        if not (setup.is_exact and problem.null > 0) or problem.penalty.outline.free.all():
            return [SolverFold(setup, problem, split, controls) for split in splits]
        starts = range(0, len(splits), size)
        return [FoldBatch(problem, splits[at : at + size], controls) for at in starts]

    def _on_sample(self, whole: Problem, rows: StreamedRows) -> _Tuning | None:
        """A path takes a hundred passes, so it is run on few rows, and its strengths scaled to all.

        The best L2 strength falls as 1/rows, as a fixed prior's does, and the best L1 as 1/√rows.
        """
        if not self.setup.is_exact:
            raise ValueError(
                "A streamed fit tunes a strength only with an exact solver. Give the regularizer a "
                "number, or allow more memory."
            )
        size = SAMPLE_ENTRIES // (rows.columns + rows.outputs)
        sample = rows.subsample(max(size, ROWS_PER_COLUMN * rows.columns))
        problem, cv = replace(whole, rows=sample), self.setup.spec.cv or DEFAULT_FOLDS * self.one_se
        edges = np.linspace(0, 1, cv + 1) if cv else [0, HELD_OUT_SHARE]
        sides = (sample.split_by_key(*pair) for pair in pairwise(edges))
        folds = [
            StreamedFold(self.setup, problem, (a, b), self._fold_controls)
            for a, b in sides
            if a and b
        ]
        if not (folds := [fold for fold in folds if fold.weights[0]]):
            return None
        # The sample may lack a rare class, and then has no best constant.
        problem = problem if np.isfinite(problem.best_intercept).all() else whole
        curve = self._search(problem, folds, self._range(problem))
        factor = (sample.count / rows.count) ** (0.5 if problem.penalty.is_sparse else 1.0)
        return _Tuning(replace(curve, strengths=curve.strengths * factor))

    def _search(self, problem: Problem, folds: Sequence[Folds], span: StrengthRange) -> Validation:
        grid = SPARSE_GRID if problem.penalty.is_sparse else RIDGE_GRID
        grid = grid if self.setup.is_exact else DESCENT_GRID
        return GridSearch(problem, folds, grid, span, self.controls.report).run(self.one_se)

    @property
    def _fold_controls(self) -> Controls:
        stated = self.controls
        return Controls(max(stated.tol, FOLD_TOL), stated.max_iter, stated.seed)


def _mean_fit(
    fits: list[FoldFit], splits: list[InMemorySplit], whole: Problem, columns: Array | None
) -> FoldFit:
    """The mean of the folds that know each output. A weight stays 0 if it is so in most of them."""
    known = np.array([np.isin(range(whole.rows.outputs), split.outputs) for split in splits])
    thetas, counts = np.array([fit.theta for fit in fits]) * known[:, None], known.sum(axis=0)
    theta = thetas.sum(axis=0) / np.maximum(counts, 1)
    theta *= 2 * np.count_nonzero(thetas, axis=0) > counts
    theta = theta if columns is None else embed(theta, columns, whole)
    return FoldFit(whole.feasible(theta), fits[-1].estimate)


def _mlp_range(problem: Problem) -> StrengthRange:
    """That of a linear model of the encoded columns, as far as it holds for hidden layers."""
    shape, rows = problem.penalty.outline, problem.rows
    if problem.hypothesis.expansion is not None or not problem.hypothesis.has_column_weights:
        shape = Penalty(np.zeros(rows.columns, dtype=bool), shape.l1, shape.l2)
    span = strength_range(problem, shape)
    if (degree := problem.loss.degree) is None or not problem.null:
        return span
    # A linear model's weights shrink with the target's unit, but a hidden layer's do not.
    unit = min(1.0, 2 * (problem.null / rows.design.total) ** (1 / degree))
    ridge_largest = span.ridge_largest * unit**2 if shape.l2 else np.inf
    largest = span.largest * unit ** (1 if shape.l1 else 2)
    return StrengthRange(largest, span.smallest * unit ** (2 if shape.l2 else 1), ridge_largest)
