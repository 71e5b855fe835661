"""From an estimator's arguments and a task to a problem, and from its solution back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from minrisk.arrays import Array, Matrix
from minrisk.encoding import Table, TableEncoder
from minrisk.encoding.matching import locate_columns
from minrisk.encoding.matrix import encode
from minrisk.encoding.values import finite_numbers
from minrisk.errors import counted
from minrisk.estimators import pieces
from minrisk.estimators.combination import leading_norm, restrained
from minrisk.estimators.features import Features
from minrisk.estimators.recipe import Recipe
from minrisk.estimators.standardised import is_of_the_residual, solve_standardised
from minrisk.estimators.task import Task
from minrisk.estimators.tuning.folds import member_splits
from minrisk.hypotheses import Linear, Parameters
from minrisk.losses.checks import check_formula
from minrisk.problem import Controls, Problem, Solution, Split
from minrisk.regularizers import Norm, Penalty, Regularizer, Setting
from minrisk.regularizers.augmentation import ImageAugmentation
from minrisk.solvers import Adam, choose_solver
from minrisk.solvers.convex.solvers import Exact
from minrisk.threads import Team
from minrisk.warning import warn

Outcome = TypeVar("Outcome")
# With fewer rows and columns than these, no single call keeps Ctrl-C waiting.
QUICK_ROWS, QUICK_COLUMNS = 10_000, 200
# A prior of scale 1 shrinks a standardised weight by about one part in the rows' total weight.
AMPLE_WEIGHT, LIGHT_ROW = 100, 0.25


@dataclass(frozen=True)
class Setup:
    """`problem` has all the `regularizers` but the leading norm, which is `regularizer`."""

    estimator: Any
    task: Task
    problem: Problem
    regularizers: list[Regularizer]
    encoder: TableEncoder | None
    # With an entry for each row of the first layer.
    features: Features
    recipe: Recipe | None
    resumed: bool
    matrix_of: Callable[[Table], Matrix]

    @classmethod
    def of(cls, estimator: Any, task: Task, team: Team, *, resumed: bool = False) -> Setup:
        """A `resumed` fit keeps what the estimator has learnt about the columns."""
        hypothesis = pieces.resolve_hypothesis(estimator.hypothesis)
        regularizers = pieces.resolve_regularizers(estimator, hypothesis, task)
        is_linear = isinstance(hypothesis, Linear)
        if (
            task.is_streamed
            and task.loss.kinked
            and is_linear
            and isinstance(estimator.solver, str)
        ):
            raise ValueError(
                f"The exact solver for the {task.loss.name} loss needs all rows in memory. Allow "
                "more memory, or stream with SGD or Adam, or with huber or squared_hinge."
            )
        regularized = bool(regularizers) or estimator.max_columns is not None
        images = any(isinstance(piece, ImageAugmentation) for piece in regularizers)
        if resumed:
            encoder = estimator.encoder_
        elif encoder := pieces.resolve_encoder(estimator.encoder, hypothesis, regularized, images):
            task.teach(encoder, team)
        features = Features.of(task.table, encoder, estimator if resumed else None)

        # Least squares does not depend on units, and standardising would round its data.
        exact = isinstance(estimator.solver, str) and Exact.takes(hypothesis, task.loss)
        unscaled = exact and task.loss.quadratic and not (regularized or resumed)
        places: Sequence[int] = range(task.table.shape[1])
        if encoder is None and resumed:
            places = locate_columns(estimator, task.table)
        dtype = hypothesis.training_dtype

        def matrix_of(table: Table) -> Matrix:
            if encoder is None:
                return finite_numbers(table, places)
            X, surprises = encode(encoder, table, scaled=not unscaled, dtype=dtype, compact=True)
            if resumed:
                surprises.report()
            return X

        rows, units = task.rows(matrix_of, team), features.scales if unscaled else None
        check_formula(task.loss, rows.targets[0])
        _mention_a_heavy_prior(estimator, task, regularizers, rows.count)
        features = features.unscaled() if unscaled else features

        recipe = None
        if pieces.is_named(estimator.hypothesis, "mlp"):
            kept = estimator.hypothesis_ if resumed else None
            recipe = Recipe.of(estimator, task, rows, features, regularizers, kept)
            hypothesis, regularizers = recipe.network, recipe.regularizers
        inputs = features.subset(hypothesis.sources(rows.columns))
        problem = Problem(hypothesis, task.loss, Penalty.none(len(inputs.sources)), rows, units)
        problem = restrained(problem, regularizers, features.setting(task), inputs.setting(task))
        return cls(
            estimator, task, problem, regularizers, encoder, inputs, recipe, resumed, matrix_of
        )

    @property
    def regularizer(self) -> Norm | None:
        return leading_norm(self.regularizers)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.problem.hypothesis, Linear)

    @property
    def is_exact(self) -> bool:
        return isinstance(self.estimator.solver, str) and not Exact().obstacle(self.problem)

    @property
    def setting(self) -> Setting:
        return self.features.setting(self.task)

    def as_fitted(self, leader: Norm | None) -> Any:
        """The regularizers in the form that the user gave them, with the leading norm filled in."""
        fitted = [leader if piece is self.regularizer else piece for piece in self.regularizers]
        as_list = isinstance(self.estimator.regularizer, list | tuple) or len(fitted) > 1
        return fitted if as_list else fitted[0] if fitted else None

    def select_columns(self, columns: Array) -> Setup:
        problem, features = self.problem.select_columns(columns), self.features.subset(columns)
        return replace(self, problem=problem, features=features)

    def interruptibly(self, work: Callable[[], Outcome]) -> Outcome:
        rows = self.problem.rows
        quick = rows.count < QUICK_ROWS and rows.columns * rows.outputs < QUICK_COLUMNS
        return rows.team.lead(work) if self.recipe or (self.is_exact and not quick) else work()

    def controls(self, controls: Controls) -> Controls:
        """Add how many members there are, and which rows they hold out."""

        def splits(members: int, seed: int) -> list[Split]:
            found = member_splits(self.estimator.cv, self.task, members, seed)
            if not (found or isinstance(self.estimator.solver, str)):
                raise ValueError(
                    "Early stopping needs rows to hold out, and there are too few. Give more "
                    "rows, or stop='training'."
                )
            return found

        return replace(controls, splits=splits, members=self.recipe.members if self.recipe else 1)

    def solve(self, problem: Problem, controls: Controls) -> Solution:
        """Run the estimator's solver on this problem, or on one that is derived from it."""
        choice = self.estimator.solver
        is_automatic = pieces.is_named(choice, "auto")
        if is_automatic and self.recipe:
            choice = self.recipe.optimiser
        elif is_automatic and controls.one_epoch:
            choice = Adam()
        solver = choose_solver(choice, problem, controls.max_iter)
        if self.recipe or (is_automatic and not self.is_linear):
            controls = replace(controls, from_best_constant=True)
        tuned = self.task.classes is None and (self.recipe or is_automatic) and not self.is_exact
        if tuned and is_of_the_residual(problem.loss, self.task.y[self.task.counted]):
            return solve_standardised(problem, solver, controls)
        return solver.solve(problem, controls)

    def for_users(self, solution: Solution) -> Solution:
        """With a linear model's weights in the columns' own units, and the exposure's constant."""
        task, result = self.task, solution.result
        if self.is_linear:
            parameters = self.features.in_user_units(solution.parameters)
            if result.gap is not None and task.loss.kinked:
                # A far centre rounds the intercept, and at a kink that changes the loss as much.
                shifts = np.abs(self.features.centers) @ np.abs(parameters.weights[0])
                result = replace(result, gap=result.gap + float(np.spacing(shifts.sum())))
            solution = replace(solution, parameters=parameters, result=result)
        if task.exposure is None:
            return solution
        constant = task.exposure_terms() / task.weights.sum()
        history = {name: values + constant for name, values in result.history.items()}
        return replace(
            solution, result=replace(result, objective=result.objective + constant, history=history)
        )

    def as_start(self, parameters: Parameters) -> Parameters | None:
        """A fitted model's weights as a solver holds them, or None if they do not fit."""
        rows = self.problem.rows
        rng = np.random.default_rng(0)
        fresh = self.problem.hypothesis.initial_parameters(
            len(self.features.sources), rows.outputs, rng
        )
        if [layer.shape for layer in fresh.weights] != [
            layer.shape for layer in parameters.weights
        ]:
            return None
        return self.features.in_encoded_units(parameters) if self.is_linear else parameters


def _mention_a_heavy_prior(
    estimator: Any, task: Task, regularizers: list[Regularizer], count: int
) -> None:
    """A prior counts a weight as that many rows, so weights that sum to 1 stand for one row."""
    is_automatic = pieces.is_named(estimator.regularizer, "auto")
    has_prior = any(
        isinstance(piece, Norm)
        and not piece.is_tuned
        and (is_automatic or getattr(piece, "prior_scale", None) is not None)
        for piece in regularizers
    )
    if has_prior and (total := float(task.weights.sum())) < min(AMPLE_WEIGHT, LIGHT_ROW * count):
        warn(
            f"The weights of the {counted(count, 'row')} sum to {total:.3g}, so the regularizer's "
            "prior is as strong as it would be on that many rows. Scale the weights to a mean of "
            "1, or state a strength, as in L2(0.001)."
        )
