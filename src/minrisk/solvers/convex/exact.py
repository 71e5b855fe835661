"""The exact solvers: which problems they take, and how their outcome becomes a result."""

from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from minrisk.hypotheses import Hypothesis, Parameters
from minrisk.linalg.streamed_rows import StreamedRows
from minrisk.losses import Loss
from minrisk.problem import Controls, Problem, Result, Solution, Status
from minrisk.runtime.arrays import Array
from minrisk.solvers.base import Solver
from minrisk.solvers.convex import dispatch
from minrisk.solvers.convex.constrained import MAX_TRIALS, minimise_within
from minrisk.solvers.convex.continuation import Continuation
from minrisk.solvers.convex.outcome import Outcome, embed
from minrisk.solvers.convex.presolve import Presolve
from minrisk.solvers.convex.profile_likelihood import minimise_jointly

SAMPLE_ENTRIES, SAMPLE_PER_UNKNOWN, SAMPLE_TOL, SAMPLE_ITERATIONS = 2**23, 200, 1e-4, 10
STALLED = (
    "Rounding prevents a closer proof, so a higher max_iter will not help. Leave out or correct "
    "columns that are nearly dependent, nearly constant or hold a few huge values, or regularize "
    "more, or raise tol."
)
NOT_CONVERGED = (
    "The weights are optimal for the loss as it stands in loss_, but the search for its own "
    "parameters stopped short. Raise max_iter, or state them."
)


class Exact(Solver):
    name = "exact"

    @staticmethod
    def accepts(hypothesis: Hypothesis, loss: Loss) -> bool:
        return hypothesis.is_linear and (loss.smooth or loss.piecewise_linear)

    def unmet_requirement(self, problem: Problem) -> str | None:
        if problem.graph_penalties:
            return "a penalty that is known to be convex, which that of Penalize is not"
        if problem.regularization:
            return "one norm as its regularizer, with or without Bounds"
        takes = self.accepts(problem.hypothesis, problem.loss)
        return None if takes else "a linear hypothesis, and a loss that is built in or smooth"

    @np.errstate(all="ignore")  # A trial step may overflow. It is then rejected.
    def solve(self, problem: Problem, controls: Controls) -> Solution:
        presolve, start = Presolve(problem), controls.warm_start.first
        if start and presolve.centres.any():
            bias = start.output_biases + presolve.centres @ start.input_weights
            start = Parameters(start.weights, [bias])
        theta = _usable_start(presolve.centred, start)
        if presolve.columns is not None and theta is not None:
            theta = theta[np.append(presolve.columns, -1)]
        return presolve.restore(self._solve(presolve.reduced, controls, theta))

    @np.errstate(all="ignore")
    def solve_path(self, problem: Problem, strengths: Array, controls: Controls) -> list[Solution]:
        """Under the problem's penalty times each of the strengths, which must not rise."""
        reduced = (presolve := Presolve(problem)).reduced
        series = _path_outcomes(reduced, strengths[strengths > 0], controls)
        recession = None
        if series and problem.loss.asymptotic:
            recession = _recession_of_free_columns(reduced.with_one_penalty())
        solutions, start = [], None
        for strength, outcome in zip_longest(strengths, series):
            penalized = reduced.penalized(reduced.penalty.scaled(float(strength)))
            at_limit = outcome and outcome.trace.has_reached(controls.max_iter)
            if outcome and (outcome.is_final(penalized, controls.tol) or at_limit):
                solution = _solution(penalized, controls, outcome, recession)
            else:
                solution = self._solve(penalized, controls, _usable_start(penalized, start))
            start = solution.parameters
            reduced = reduced.with_estimate(solution.estimate) if solution.estimate else reduced
            solutions.append(presolve.restore(solution))
        return solutions

    def _solve(self, problem: Problem, controls: Controls, start: Array | None) -> Solution:
        start = _start_from_a_sample(problem) if start is None else start
        solve = minimise_within if problem.constraint else partial(dispatch.minimise, verified=True)
        if problem.estimate is None:
            outcome, has_converged = solve(problem, controls, start), True
        else:
            problem, outcome, has_converged = minimise_jointly(problem, controls, start, solve)
        recession = outcome.recession
        if problem.loss.asymptotic:
            penalty = problem.constraint.shape if problem.constraint else problem.penalty
            whole = problem.penalized(penalty).with_one_penalty()
            recession = recession if whole.penalty.is_cone else _recession_of_free_columns(whole)
        solution = _solution(problem, controls, outcome, recession)
        if has_converged or solution.result.status != "optimal":
            return solution
        return replace(solution, warning=NOT_CONVERGED)


class ClosedForm(Exact):
    name = "normal"

    def unmet_requirement(self, problem: Problem) -> str | None:
        if not problem.loss.quadratic:
            return "the squared loss"
        if not problem.is_ridge or (problem.constraint and not problem.constraint.shape.is_ridge):
            return "no regularizer or L2"
        return super().unmet_requirement(problem)

    def solve(self, problem: Problem, controls: Controls) -> Solution:
        return super().solve(problem, replace(controls, closed_form=True))

    def solve_path(self, problem: Problem, strengths: Array, controls: Controls) -> list[Solution]:
        return super().solve_path(problem, strengths, replace(controls, closed_form=True))


def _path_outcomes(problem: Problem, strengths: Array, controls: Controls) -> list[Outcome]:
    """With verified gaps, or none if they are better solved one by one."""
    if controls.closed_form or problem.estimate or not len(strengths):
        return []
    if not (Continuation.accepts(problem) and dispatch.is_iterative(problem)):
        return []

    def follow(part: Problem, _: int) -> list[Outcome]:
        return Continuation(part, controls).solve_path(strengths)

    by_output = zip(*dispatch.in_parallel(follow, dispatch.separate_outputs(problem)), strict=True)
    return [dispatch.join_outputs(list(outcomes)) for outcomes in by_output]


def _usable_start(problem: Problem, start: Parameters | None) -> Array | None:
    """Without a penalty, a start would change which of several solutions is found."""
    if start is None or (problem.penalty.free.all() and problem.constraint is None):
        return None
    theta = np.vstack([start.input_weights, start.output_biases * problem.hypothesis.intercept])
    if problem.loss.coupled and problem.is_ridge and problem.constraint is None:
        # The optimum's rows sum to 0. Newton's steps hardly change those sums, and L1 leaves some.
        theta = theta - theta.mean(axis=1, keepdims=True)
    return theta if problem.mean_loss(theta) <= problem.floor + problem.null else None


def _start_from_a_sample(problem: Problem) -> Array | None:
    """Newton's first steps need few rows, and a pass over streamed ones is costly."""
    rows, one_step = problem.rows, problem.loss.quadratic and problem.penalty.is_ridge
    size = int(np.clip(SAMPLE_ENTRIES // (rows.columns + rows.outputs), 1, rows.count // 5 + 1))
    enough = size > SAMPLE_PER_UNKNOWN * (rows.columns + 1) * rows.outputs
    if not (isinstance(rows, StreamedRows) and enough) or one_step or problem.constraint:
        return None
    sampled = replace(problem, rows=rows.subsample(size))
    if not np.isfinite(sampled.best_intercept).all():
        return None
    outcome = dispatch.minimise(sampled, Controls(SAMPLE_TOL, SAMPLE_ITERATIONS))
    rows.design.sampled_gram = vars(sampled.rows.design).get("gram")
    has_converged = outcome.recession is None and len(outcome.trace) < SAMPLE_ITERATIONS
    return outcome.theta if has_converged else None


def _recession_of_free_columns(problem: Problem) -> Array | None:
    """Only unpenalized columns can diverge, and whether they do is independent of the others."""
    free, cone = problem.penalty.recession()
    if not (free.any() or problem.unbounded_outputs.any()):
        return None
    columns = np.flatnonzero(free)
    reduced = problem.penalized(cone).select_columns(columns)
    found = dispatch.minimise(reduced, Controls()).recession
    return None if found is None else embed(found[:, None], columns, problem)[:, 0]


def _solution(
    problem: Problem, controls: Controls, outcome: Outcome, recession: Array | None
) -> Solution:
    certificate, theta = outcome.certificate, outcome.theta
    status: Status = "optimal" if certificate.proves_optimal(problem, controls.tol) else "max_iter"
    columns: tuple[int, ...] = ()
    if recession is not None:
        status, parts = "no_minimizer", recession[:-1] / recession.max()
        columns = tuple(int(j) for j in np.argsort(-parts, kind="stable") if parts[j] > 1e-4)
    trace = outcome.trace
    history = {"objective": np.array(trace.objectives), "training_loss": np.array(trace.losses)}
    result = Result(certificate.objective, float(certificate.gap), status, outcome.method, history)
    # Without a limit from the user, no method gives up sooner than the search for a strength.
    limit = np.inf if certificate.is_ill_conditioned else MAX_TRIALS
    stalled = status == "max_iter" and len(trace) < (controls.max_iter or limit)
    parameters = Parameters([theta[:-1]], [theta[-1]])
    warning = STALLED if stalled else None
    strength, estimate = outcome.strength, problem.estimate
    return Solution(parameters, result, columns, warning, strength, estimate=estimate)
