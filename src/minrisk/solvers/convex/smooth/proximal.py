"""Proximal Newton steps, for penalties that set weights to 0.

A step minimises the quadratic model plus the penalty over a working set of columns: those in use,
and those of the largest gradient. A small set is solved from its Hessian, a large one from its
columns.
"""

from dataclasses import replace

import numpy as np

from minrisk.arrays import Array
from minrisk.design.rows import Chunk
from minrisk.problem import Controls, Problem
from minrisk.solvers.convex.factor import MAX_UNKNOWNS
from minrisk.solvers.convex.hessian import hessian
from minrisk.solvers.convex.outcome import Outcome, widen
from minrisk.solvers.convex.smooth.model import Model, RowwiseSteps
from minrisk.solvers.convex.smooth.newton import newton
from minrisk.solvers.convex.working_set import WorkingSet

# Up to this many weights, all are in the working set, and a step needs no pass of its own.
ALL_AT_ONCE = 200
# The size of working set up to which the Hessian is the faster way.
BY_HESSIAN = 300
# The careful steps start near the optimum. If this many do not reach it, rounding is in the way.
CAREFUL_ITERATIONS = 20


def proximal_newton(problem: Problem, controls: Controls, start: Array) -> Outcome:
    return newton(_Steps(problem, controls.tol), controls, start)


def careful_proximal_newton(problem: Problem, controls: Controls, start: Array) -> Outcome:
    """Slower, but undisturbed by nearly dependent columns."""
    limit = min(controls.max_iter or CAREFUL_ITERATIONS, CAREFUL_ITERATIONS)
    return newton(_CarefulSteps(problem), replace(controls, max_iter=limit), start)


class _CarefulSteps(RowwiseSteps):
    name = "proximal_newton"

    def step(self, model: Model, accuracy: float) -> Array:
        from minrisk.solvers.convex.smooth.by_root import Root, step_by_root  # imports Numba

        problem = self.problem
        chosen = WorkingSet.of(problem, np.ones(problem.rows.columns, dtype=bool))
        places = np.append(chosen.columns, problem.rows.columns)
        (root,) = problem.rows.reduce(
            lambda chunk: (Root.of(chunk.select(chosen.columns), model.second.at(chunk)),)
        )
        theta = model.theta[places]
        gradient = model.gradient[places] - self.ridge[places, None] * theta
        step = step_by_root(problem, chosen, theta, gradient, root.matrix)
        return widen(step, chosen.columns, problem)


class _Steps(RowwiseSteps):
    name = "proximal_newton"

    def __init__(self, problem: Problem, tol: float) -> None:
        super().__init__(problem)
        rows, self.tol = problem.rows, tol
        self.all_at_once = rows.columns * rows.outputs <= ALL_AT_ONCE
        self.hessian_limit = MAX_UNKNOWNS if rows.is_streamed else BY_HESSIAN

    def model_at(self, theta: Array, damping: float) -> Model:
        if not self.all_at_once:
            return super().model_at(theta, damping)
        if not self.problem.loss.quadratic:
            return self._expand(theta, damping, hessian)
        constant = np.kron(self.problem.rows.design.gram, np.eye(theta.shape[1]))
        return replace(self._expand(theta, damping, None), second=constant)

    def step(self, model: Model, accuracy: float) -> Array:
        # These import Numba.
        from minrisk.solvers.convex.smooth.by_columns import minimise_by_columns
        from minrisk.solvers.convex.smooth.by_hessian import minimise_by_hessian

        problem, outputs = self.problem, model.theta.shape[1]
        if self.all_at_once:
            chosen = WorkingSet.of(problem, np.ones(problem.rows.columns, dtype=bool))
        else:
            chosen = WorkingSet.around(problem, model.theta, model.gradient)
        places = np.append(chosen.columns, problem.rows.columns)
        theta = model.theta[places]
        gradient = model.gradient[places] - self.ridge[places, None] * theta

        if self.all_at_once:
            entries = (places[:, None] * outputs + np.arange(outputs)).ravel()
            matrix = model.second[np.ix_(entries, entries)]
        elif theta.size <= self.hessian_limit:
            (matrix,) = problem.rows.reduce(lambda chunk: (_hessian_of(chunk, chosen, model),))
        elif problem.rows.is_streamed:
            raise ValueError(
                f"A streamed fit with a sparse penalty takes up to {MAX_UNKNOWNS:,} weights in "
                "play. Raise the strength, or use L2."
            )
        else:
            moved, converged = minimise_by_columns(
                problem, chosen, theta, gradient, model.second, accuracy, self.tol
            )
            if not converged:
                self.hessian_limit = MAX_UNKNOWNS
            return self.settle_free_rows(model, widen(moved - theta, chosen.columns, problem))
        moved = minimise_by_hessian(problem, chosen, theta, gradient, matrix)
        return widen(moved - theta, chosen.columns, problem)


def _hessian_of(chunk: Chunk, chosen: WorkingSet, model: Model) -> Array:
    return hessian(chunk.select(chosen.columns), model.second.at(chunk))
