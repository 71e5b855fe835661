"""The exact solvers: which problems each takes, and what is common to their runs."""

from dataclasses import replace

import numpy as np

from minrisk.arrays import Array
from minrisk.hypotheses import Linear, Parameters
from minrisk.problem import Controls, Problem, Result, Solution, Status
from minrisk.regularizers import Penalty
from minrisk.solvers.base import Solver
from minrisk.solvers.convex.newton import newton
from minrisk.solvers.convex.outcome import Outcome, constant_model

# The Hessian has the square of this many entries, and factoring it takes the cube.
MAX_UNKNOWNS = 4000


class Newton(Solver):
    name = "newton"

    def obstacle(self, problem: Problem) -> str | None:
        if not isinstance(problem.hypothesis, Linear):
            return "a linear hypothesis"
        if not problem.loss.smooth:
            return "a smooth loss"
        if problem.penalty.l1:
            return "no regularizer or L2"
        outputs = problem.rows.outputs if problem.loss.coupled else 1
        if problem.rows.columns * outputs > MAX_UNKNOWNS:
            return f"at most {MAX_UNKNOWNS:,} weights"
        return None

    @np.errstate(all="ignore")  # A trial step may overflow. It is then rejected.
    def solve(self, problem: Problem, controls: Controls) -> Solution:
        parts = [problem]
        if not (problem.loss.coupled or problem.loss.quadratic):
            outputs = range(problem.rows.outputs)
            parts = [replace(problem, rows=problem.rows.select_output(k)) for k in outputs]
        return _assemble(problem, controls, [_solve_part(part, controls) for part in parts])


class ClosedForm(Newton):
    name = "normal"

    def obstacle(self, problem: Problem) -> str | None:
        return super().obstacle(problem) if problem.loss.quadratic else "the squared loss"


def _solve_part(problem: Problem, controls: Controls) -> Outcome:
    outcome = newton(problem, controls, constant_model(problem))
    if problem.loss.asymptotic and not problem.penalty.free.all():
        return replace(outcome, runaway=_runaway_of_free_columns(problem))
    return outcome


def _runaway_of_free_columns(problem: Problem) -> Array | None:
    """Only unpenalized columns can run away, and whether they do is independent of the others."""
    free = problem.penalty.free
    if not free.any() and problem.rows.y.any(axis=0).all():
        return None
    rows = problem.rows.select_columns(np.flatnonzero(free))
    reduced = Problem(problem.hypothesis, problem.loss, Penalty.none(rows.columns), rows)
    found = newton(reduced, Controls(), constant_model(reduced)).runaway
    if found is None:
        return None
    runaway = np.zeros(len(free) + 1)
    runaway[np.append(free, True)] = found
    return runaway


def _assemble(problem: Problem, controls: Controls, outcomes: list[Outcome]) -> Solution:
    """Join the solutions for separate outputs: their objectives and gaps add up."""
    theta = np.hstack([outcome.theta for outcome in outcomes])
    certificates = [outcome.certificate for outcome in outcomes]
    total = replace(
        certificates[0],
        **{
            name: float(sum(getattr(certificate, name) for certificate in certificates))
            for name in ("objective", "loss", "gap", "rounding")
        },
    )
    status: Status = "optimal" if total.proves_optimal(problem, controls.tol) else "max_iter"
    columns: tuple[int, ...] = ()
    if runaways := [o.runaway / o.runaway.max() for o in outcomes if o.runaway is not None]:
        status, parts = "no_minimizer", np.max(runaways, axis=0)[:-1]
        columns = tuple(int(j) for j in np.argsort(-parts, kind="stable") if parts[j] > 1e-4)

    length = max(len(outcome.trace.objectives) for outcome in outcomes)

    def added(series: list[list[float]]) -> Array:
        return np.asarray(np.sum([one + one[-1:] * (length - len(one)) for one in series], axis=0))

    history = {
        "objective": added([outcome.trace.objectives for outcome in outcomes]),
        "training_loss": added([outcome.trace.losses for outcome in outcomes]),
    }
    result = Result(total.objective, total.gap, status, outcomes[0].method, history)
    return Solution(Parameters([theta[:-1]], [theta[-1]]), result, columns)
