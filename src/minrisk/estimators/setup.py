"""From an estimator's arguments and a task to a problem, and from its solution back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.special import xlogy

from minrisk.arrays import Array, Matrix
from minrisk.encoding import TableEncoder
from minrisk.encoding.values import finite_numbers
from minrisk.estimators import pieces, recipe
from minrisk.estimators.features import Features
from minrisk.estimators.task import Task
from minrisk.hypotheses import Linear, Parameters
from minrisk.problem import Controls, Problem, Solution
from minrisk.regularizers import Penalty, Regularizer, Setting
from minrisk.rows import Rows
from minrisk.solvers import choose_solver
from minrisk.solvers.convex.solvers import Exact
from minrisk.threads import Team

Outcome = TypeVar("Outcome")
# With fewer rows and columns than these, no single call keeps Ctrl-C waiting.
QUICK_ROWS, QUICK_COLUMNS = 10_000, 200


@dataclass(frozen=True)
class Setup:
    """`problem` has no regularizer yet."""

    estimator: Any
    task: Task
    problem: Problem
    regularizer: Regularizer | None
    encoder: TableEncoder | None
    features: Features

    @classmethod
    def of(cls, estimator: Any, task: Task, team: Team) -> Setup:
        hypothesis = pieces.resolve_hypothesis(estimator.hypothesis)
        is_exact = _is_exact(estimator, hypothesis, task)
        regularizer = pieces.resolve_regularizer(estimator, hypothesis, task.weights, is_exact)
        restrained = regularizer is not None or estimator.max_columns is not None
        encoder = pieces.resolve_encoder(estimator.encoder, hypothesis, restrained)
        if encoder is not None:
            if encoder.center and encoder.scale and not hypothesis.intercept:
                raise ValueError(
                    "Centring the columns would give the model an intercept. With "
                    "Linear(intercept=False), use TableEncoder(center=False)."
                )
            encoder.fit(task.table, sample_weight=task.weights)
        features = Features.of(task.table, encoder)

        # Least squares does not depend on units, and standardising would round its data.
        unscaled = is_exact and task.loss.quadratic and not restrained
        if encoder is None:
            X = finite_numbers(task.table, range(task.table.shape[1]))
        else:
            X = encoder._encode(task.table, scaled=not unscaled, dtype=hypothesis.training_dtype)[0]
        rows, units = _rows(X, task, team), features.scales if unscaled else None
        problem = Problem(hypothesis, task.loss, Penalty.none(rows.columns), rows, units)
        features = features.unscaled() if unscaled else features
        return cls(estimator, task, problem, regularizer, encoder, features)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.problem.hypothesis, Linear)

    @property
    def is_exact(self) -> bool:
        return _is_exact(self.estimator, self.problem.hypothesis, self.task)

    @property
    def setting(self) -> Setting:
        features, total = self.features, float(self.task.weights.sum())
        return Setting(features.select, features.sources, total, self.task.loss.quadratic)

    def select_columns(self, columns: Array) -> Setup:
        problem, features = self.problem.select_columns(columns), self.features.subset(columns)
        return replace(self, problem=problem, features=features)

    def interruptibly(self, work: Callable[[], Outcome]) -> Outcome:
        rows = self.problem.rows
        quick = rows.count < QUICK_ROWS and rows.columns * rows.outputs < QUICK_COLUMNS
        return rows.team.lead(work) if self.is_exact and not quick else work()

    def solve(self, problem: Problem, controls: Controls) -> Solution:
        """Run the estimator's solver on this problem, or on one that is derived from it."""
        choice = self.estimator.solver
        is_recipe = pieces.is_named(self.estimator.hypothesis, "mlp")
        is_automatic = pieces.is_named(choice, "auto")
        if is_recipe and is_automatic:
            choice = recipe.optimiser(problem.rows.count)
        solver = choose_solver(choice, problem)
        is_regression = self.task.classes is None and problem.loss.degree is not None
        if is_regression and (is_recipe or (is_automatic and not self.is_linear)):
            return recipe.solve_standardised(problem, solver, controls)
        return solver.solve(problem, controls)

    def for_users(self, solution: Solution) -> Solution:
        """With a linear model's weights in the columns' own units, and the exposure's constant."""
        task, result = self.task, solution.result
        if self.is_linear:
            solution = replace(
                solution, parameters=self.features.in_user_units(solution.parameters)
            )
        if task.exposure is None:
            return solution
        terms = xlogy(task.y, task.exposure[:, None]).sum(axis=1)
        constant = -float(np.average(np.where(task.counted, terms, 0.0), weights=task.weights))
        history = {name: values + constant for name, values in result.history.items()}
        return replace(
            solution, result=replace(result, objective=result.objective + constant, history=history)
        )

    def as_start(self, parameters: Parameters) -> Parameters | None:
        """A fitted model's weights as a solver holds them, or None if they do not fit."""
        rows = self.problem.rows
        rng = np.random.default_rng(0)
        fresh = self.problem.hypothesis.initial_parameters(rows.columns, rows.outputs, rng)
        if [layer.shape for layer in fresh.weights] != [
            layer.shape for layer in parameters.weights
        ]:
            return None
        return self.features.in_encoded_units(parameters) if self.is_linear else parameters


def _is_exact(estimator: Any, hypothesis: Any, task: Task) -> bool:
    return isinstance(estimator.solver, str) and Exact.takes(hypothesis, task.loss)


def _rows(X: Matrix, task: Task, team: Team) -> Rows:
    y, shares, counted = task.y, task.weights / task.weights.sum(), task.counted
    if not counted.all():
        X, y, shares = X[counted], y[counted], shares[counted]
    if task.exposure is not None:
        # Up to a constant, a count over an exposure is a rate with that much more weight.
        y, shares = y / task.exposure[counted, None], shares * task.exposure[counted]
    return Rows.of(X, y, shares, team)
