"""Fits under a regularizer, and chooses its strength λ by cross-validation if that is left open.

CV(λ) is the mean loss of the held-out rows under the fits that lack them. The search follows a
geometric grid down from the strongest λ until CV(λ) rises or levels off, and takes its minimum. The
one-standard-error rule takes the strongest λ with CV(λ) ≤ min CV + SE instead (Hastie, Tibshirani
and Friedman, 2009, The Elements of Statistical Learning, 7.10).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from minrisk.fitting.setup import Setup
from minrisk.fitting.tuning.fold_paths import Fold, FoldBatch, InMemoryFold, StreamedFold
from minrisk.fitting.tuning.folds import OutOfFold, fold_assigner, make_splits
from minrisk.fitting.tuning.leave_one_out import LeaveOneOut, is_affordable
from minrisk.linalg.streamed_rows import StreamedRows
from minrisk.model.validation import Validation
from minrisk.problem import Controls, Problem, Solution
from minrisk.regularizers import ConvexPenalty, Norm, Penalty
from minrisk.runtime import progress
from minrisk.runtime.errors import ConstantWarning, DivergenceError
from minrisk.runtime.warning import warn
from minrisk.solvers.choice import choose_solver
from minrisk.solvers.convex.continuation import Continuation
from minrisk.solvers.convex.dispatch import is_wide
from minrisk.solvers.convex.presolve import without_empty_columns
from minrisk.solvers.convex.row_space import RowSpace
from minrisk.solvers.convex.strength_range import StrengthRange, strength_range
from minrisk.tables.dataset.splits import DEFAULT_FOLDS

# The losses by strength, and the held-out rows' scores at the chosen one if those are at hand.
Tuning = tuple[Validation, OutOfFold | None]
# The search goes down a decade at a time, with this many strengths in each.
PER_DECADE_L2, PER_DECADE_SPARSE, PER_DECADE_DESCENT, MAX_DECADES = 3, 6, 2, 24
# Shares of the null objective: a rise that ends the search, and a gain too small to go on for.
MIN_RISE, MIN_GAIN = 2e-3, 1e-4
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
    validation, out_of_fold = tuning or (None, None)
    strength = validation.chosen if validation else 1 / context.total_weight
    fit = fit_at(setup, regularizer, strength, controls)
    return replace(fit, validation=validation, out_of_fold=out_of_fold)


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
    def run(self, shape: ConvexPenalty) -> Tuning | None:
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
            losses = tuning[0].losses * problem.rows.design.total
            if losses[0] - np.nanmin(losses) <= MIN_GAIN * problem.null:
                columns = "The penalized columns" if shape.excluded.any() else "The columns"
                outcome = "" if shape.excluded.any() else ", and the model is nearly a constant"
                warn(
                    f"{columns} did not help to predict held-out rows at any strength, so they "
                    f"have little or no weight{outcome}.",
                    ConstantWarning,
                )
        return tuning

    def _on_all_rows(self, problem: Problem) -> Tuning | None:
        setup, task, cv = self.setup, self.setup.task, self.setup.spec.cv
        problem = without_empty_columns(problem)[0] if setup.is_exact else problem
        span = self._range(problem)
        if setup.is_exact and is_wide(problem) and not problem.rows.design.is_sparse:
            problem = RowSpace(problem).reduced
        by_rows = cv is None and task.coded.are_exchangeable and problem.rows.count > 2
        is_ridge = setup.is_exact and problem.loss.quadratic and problem.is_ridge
        # A kernel's features are so ill-conditioned that folds would take far longer than usual.
        is_quick = by_rows and is_ridge and (setup.nystroem or is_affordable(problem))
        # One factorization cannot resolve columns whose units lie too far apart.
        if is_quick and span.largest < 1e10 * span.smallest:
            formula = LeaveOneOut(problem)
            curve = Validation(*formula.losses(span.largest), self.one_se)
            return curve, formula.scores(curve.chosen) if task.target.has_intervals else None
        seed = 0 if setup.spec.random_state is None else self.controls.seed
        splits = make_splits(cv, task.coded, seed, task.part.X, every=self.one_se)
        if problem.estimate:
            splits = fold_assigner(task.coded).train_on_all_strata(splits)
        if cv is None and not (setup.is_linear or self.one_se):
            splits = splits[: -(-ENOUGH_FOR_NETWORKS * len(splits) // problem.rows.count)]
        folds = [InMemoryFold(setup, problem, split) for split in splits]
        if folds := [fold for fold in folds if fold.weight]:
            curve = self._follow_path(problem, self._in_batches(problem, folds), span)
            return curve, OutOfFold.concatenate([fold.scores_at_best() for fold in folds])
        if cv is not None:
            raise ValueError(
                "No split of cv holds out a class that its training rows have, beside another. If "
                "the rows are sorted by class, give cv as a number, or shuffle them."
            )
        return None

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

    def _in_batches(self, problem: Problem, folds: list[InMemoryFold]) -> list[Fold | FoldBatch]:
        """Folds that know every class are solved together, a few at a time."""
        if problem.estimate or not (self.setup.is_exact and Continuation.accepts(problem)):
            return list(folds)
        full = [fold for fold in folds if len(fold.outputs) == problem.rows.outputs]
        controls, size = Controls(self.controls.tol, self.controls.max_iter), FOLDS_PER_BATCH
        batches = (FoldBatch(full[at : at + size], controls) for at in range(0, len(full), size))
        return [*batches, *(fold for fold in folds if fold not in full)]

    def _on_sample(self, whole: Problem, rows: StreamedRows) -> Tuning | None:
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
        folds = [StreamedFold(self.setup, problem, a, b) for a, b in sides if a and b]
        if not (folds := [fold for fold in folds if fold.weight]):
            return None
        # The sample may lack a rare class, and then has no best constant.
        problem = problem if np.isfinite(problem.best_intercept).all() else whole
        curve = self._follow_path(problem, folds, self._range(problem))
        factor = (sample.count / rows.count) ** (0.5 if problem.penalty.is_sparse else 1.0)
        return replace(curve, strengths=curve.strengths * factor), None

    def _follow_path(
        self, problem: Problem, folds: Sequence[Fold | FoldBatch], span: StrengthRange
    ) -> Validation:
        count = PER_DECADE_SPARSE if problem.penalty.is_sparse else PER_DECADE_L2
        count, stated = count if self.setup.is_exact else PER_DECADE_DESCENT, self.controls
        controls = Controls(max(stated.tol, FOLD_TOL), stated.max_iter, stated.seed)
        weights = np.hstack([fold.weight for fold in folds])[:, None]
        if self.one_se and len(weights) < 2:
            raise ValueError("rule='1se' needs two splits or more, whose spread gives the error.")
        strengths, losses, by_fold = np.empty(0), np.empty(0), np.empty((len(weights), 0))
        total, largest = problem.rows.design.total, min(span.largest, span.ridge_largest)
        min_scale = (1 if problem.estimate else 1e-4) * problem.null
        for decade in range(MAX_DECADES):
            grid = largest * 0.1 ** (decade + np.arange(count) / count)
            by_fold = np.hstack([by_fold, np.vstack([one.losses(grid, controls) for one in folds])])
            previous_best = losses.min(initial=np.inf)
            strengths, losses = np.append(strengths, grid), by_fold.sum(axis=0) / weights.sum()
            variance = (weights * np.square(by_fold / weights - losses)).sum(axis=0) / weights.sum()
            errors = np.sqrt(variance / (len(weights) - 1)) if len(weights) > 1 else None
            curve, best = Validation(strengths, losses, errors, self.one_se), losses.min()
            for fold in folds:
                fold.keep_only(curve.chosen)
            stated.report(len(strengths), None, float(best))
            scale = max(min(problem.null, best * total - problem.floor), min_scale) / total
            is_rising = losses[-2:].min() > best + MIN_RISE * scale and losses[-1] > losses[-2]
            is_level = grid[-1] < span.smallest and not previous_best - best > MIN_GAIN * scale
            # Columns in far smaller units than others have their effect only much further down.
            if is_level or (is_rising and grid[-1] < 1e4 * span.smallest):
                break
        if not np.isfinite(losses).any():
            raise DivergenceError("Training diverged at every strength. Lower the learning rate.")
        return curve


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
