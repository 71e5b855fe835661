"""A problem that is ready to solve, and the way from its solution back to the user's units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from minrisk.fitting.nuisance_parameters import solve_with_estimate
from minrisk.fitting.nystroem import Nystroem
from minrisk.fitting.target_scaling import solve_standardised
from minrisk.fitting.task import Task
from minrisk.hypotheses import Parameters
from minrisk.losses.shifted import Shifted
from minrisk.model import Spec
from minrisk.problem import Controls, Problem, Solution
from minrisk.regularizers import Columns, FitContext, Norm, Regularizer
from minrisk.runtime.arrays import Array
from minrisk.solvers import Adam, Solver
from minrisk.solvers.choice import choose_solver
from minrisk.solvers.convex.exact import Exact
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding import Encoding, Features

Outcome = TypeVar("Outcome")
# With fewer rows and columns than these, no single call keeps Ctrl-C waiting.
QUICK_ROWS, QUICK_COLUMNS = 10_000, 200


@dataclass(frozen=True)
class Setup:
    """`problem` has all the `regularizers` but the leading norm, which is `regularizer`."""

    spec: Spec
    task: Task
    problem: Problem
    regularizers: list[Regularizer]
    encoding: Encoding
    # With an entry for each input of the hypothesis's graph.
    features: Features
    # Only of the default network: what solver="auto" stands for, and the size of its ensemble.
    default_solver: Solver | None
    members: int
    # Some of the rows, if they are streamed.
    sample: Partition | None
    # Augmentations to add if the targets prove invariant to them.
    trial_augmentations: Sequence[Regularizer] = ()
    # Of a kernel: its features, of which `problem` is a linear model.
    nystroem: Nystroem | None = None

    @property
    def regularizer(self) -> Norm | None:
        """The norm that a fit tunes and reports on: the one with no number, or the only one."""
        norms = [piece for piece in self.regularizers if isinstance(piece, Norm)]
        if len(tuned := [norm for norm in norms if norm.is_tuned]) > 1:
            raise ValueError(f"Only one strength can be tuned, but {tuned} have no number.")
        return tuned[0] if tuned else norms[0] if len(norms) == 1 else None

    @property
    def is_linear(self) -> bool:
        return self.problem.hypothesis.is_linear

    @cached_property
    def is_exact(self) -> bool:
        return self.spec.allows_exact and not Exact().unmet_requirement(self.problem)

    @property
    def context(self) -> FitContext:
        """For a regularizer of the weights, with an entry for each row of the first layer."""
        hypothesis, context = self.problem.hypothesis, self.input_context
        if hypothesis.has_column_weights:
            return context
        return context.for_units(hypothesis.weight_groups(len(context.sources)))

    @property
    def input_context(self) -> FitContext:
        """It may go to other processes, so it must not refer to the setup and its rows."""
        features, encoding, target = self.features, self.encoding, self.task.target

        def select(columns: Columns) -> Array:
            return np.isin(features.sources, encoding.find(columns))

        sources = self.selectable if self.spec.max_columns else features.groups
        arrays = sources, features.centers, features.scales, features.is_real
        size, loss = self.task.sample_size, target.loss
        is_dispersed = loss.is_likelihood and loss.family.has_dispersion
        is_own_residual = not loss.is_built_in and target.has_residual_loss
        noise_power = loss.degree or (2 if is_dispersed or is_own_residual else None)
        has_ordered_scores = not target.is_single_label or target.outputs == 1
        order = self.is_linear, has_ordered_scores, encoding.monotone_terms
        shape = encoding.inputs.image_shape or self.problem.hypothesis.image_shape
        return FitContext(select, *arrays, size, noise_power, features.is_gap, *order, shape)

    @property
    def selectable(self) -> Array:
        """Numbers what `max_columns` counts: inputs, positions of sequences, and terms of texts."""
        sources, is_term = self.features.groups, self.features.is_term
        return np.where(is_term, sources.max(initial=0) + np.cumsum(is_term), sources)

    def select_columns(self, columns: Array) -> Setup:
        problem, features = self.problem.select_columns(columns), self.features.subset(columns)
        return replace(self, problem=problem, features=features)

    def interruptibly(self, work: Callable[[], Outcome]) -> Outcome:
        rows = self.problem.rows
        is_quick = rows.count < QUICK_ROWS and rows.columns * rows.outputs < QUICK_COLUMNS
        is_long = self.default_solver or (self.is_exact and not is_quick)
        return rows.pool.run_interruptibly(work) if is_long else work()

    def solve(self, problem: Problem, controls: Controls) -> Solution:
        """Run the stated solver on this problem, or on one that is derived from it."""
        if problem.estimate and not self.is_exact:
            return solve_with_estimate(problem, self.solve, controls, self.spec.has_callback)
        choice, is_automatic = self.spec.solver, self.spec.names("solver", "auto")
        if is_automatic:
            choice = self.default_solver or (Adam() if controls.one_epoch else choice)
        solver = choose_solver(choice, problem, controls.max_iter)
        is_default = is_automatic or self.default_solver is not None
        is_default = is_default and problem.hypothesis.has_output_layer
        if is_default and not self.is_linear:
            controls = replace(controls, from_best_constant=True)
        if is_default and not self.is_exact and self.task.target.has_residual_loss:
            return solve_standardised(problem, solver, controls)
        if trend := problem.hypothesis.trend:
            loss = problem.loss if problem.rows.has_offsets else Shifted(problem.loss)
            problem = replace(problem, loss=loss, rows=problem.rows.plus_offset(trend))
        return solver.solve(problem, controls)

    def in_original_units(self, solution: Solution) -> Solution:
        """With the exposure's constant, and weights on unscaled columns or a kernel's centres."""
        result, constant, features = solution.result, self._exposure_constant, self.features
        if self.is_linear:
            weights, bias = solution.parameters.input_weights, solution.parameters.output_biases
            (weights,) = self._clipped([weights / features.scales[:, None]])
            intercept = bias - features.centers @ weights
            if self.nystroem:
                weights = self.nystroem.on_centers(weights)
            else:
                # Its transpose is `coef_`.
                weights = np.asfortranarray(self.encoding.uncentred(weights, features.centers))
            if solution.estimate:
                estimate, intercept = solution.estimate.without_intercept(intercept)
                solution = replace(solution, estimate=estimate)
            parameters = Parameters([weights], [intercept])
            if result.gap is not None and self.problem.loss.piecewise_linear:
                # A far centre rounds the intercept, and at a kink that changes the loss as much.
                shifts = np.abs(features.centers) @ np.abs(weights)
                result = replace(result, gap=result.gap + float(np.spacing(shifts.sum())))
        else:
            parameters = solution.parameters
            parameters = replace(parameters, weights=self._clipped(parameters.weights))
        history = {name: values + constant for name, values in result.history.items()}
        result = replace(result, objective=result.objective + constant, history=history)
        return replace(solution, parameters=parameters, result=result)

    def in_solver_units(self, parameters: Parameters) -> Parameters | None:
        """A fitted model's weights as a solver holds them, or None if they do not fit."""
        if self.nystroem:
            is_alike = (
                self.nystroem.earlier and len(parameters.output_biases) == self.problem.rows.outputs
            )
            return self.nystroem.on_features(parameters) if is_alike else None
        features, outputs = self.features, self.problem.rows.outputs
        rng = np.random.default_rng(0)
        hypothesis = self.problem.hypothesis.of_member(parameters)
        fresh = hypothesis.initialize(len(features.sources), outputs, rng)
        if fresh.shapes != parameters.shapes:
            return None
        if not self.is_linear:
            return parameters
        weights, bias = parameters.input_weights, parameters.output_biases
        weights = self.encoding.uncentred(weights, -features.centers)
        return Parameters([weights * features.scales[:, None]], [bias + features.centers @ weights])

    def _clipped(self, weights: list[Array]) -> list[Array]:
        for piece in self.regularizers:
            weights = piece.clip_weights(weights, self.context)
        return weights

    @cached_property
    def _exposure_constant(self) -> float:
        return self.task.exposure_constant(self.problem.rows.pool)
