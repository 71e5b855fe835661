"""Newton's method: minimise the quadratic model, search along that step, and repeat.

    θ ← θ + t·Δ,    with H·Δ = −∇P(θ), and t by Armijo's rule

A `StepSolver` finds Δ, exactly or not. The loop ends when the duality gap is small.
Nocedal and Wright (2006), Numerical Optimization, 3.1, 3.3 and 7.1.
"""

from dataclasses import replace
from itertools import chain

import numpy as np

from minrisk.linalg.rows import Chunk, Maximum
from minrisk.losses.smoothed import Smoothed
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.duality_gap import duality_gap
from minrisk.solvers.convex.outcome import Outcome, Trace, by_chunk
from minrisk.solvers.convex.smooth.quadratic_model import QuadraticModel, StepSolver
from minrisk.solvers.convex.smooth.separation import find_recession_direction
from minrisk.solvers.convex.tied_rows import tangent
from minrisk.solvers.convex.verification import verify_gap

MAX_ITERATIONS = 200
# The constant c of Armijo's rule, and the length t below which a line search gives up.
ARMIJO_CONSTANT, MIN_LENGTH = 0.1, 1e-18
# A change of less than this share of an objective is lost in its rounding.
UNMEASURABLE = 1e-15
# Near a minimiser the steps shrink. Under separation each moves some score by about 1.
MAX_FINAL_SCORE_CHANGE = 0.25
# A step that is predicted to gain less than this share of the null objective hints at separation.
SEPARATION_DECREASE = 1e-9
# Steps too small for the objective to show can still improve the dual point.
MAX_UNMEASURABLE_STEPS = 3
# The constant of quadratic convergence: a step leaves this times the square of the error.
CONVERGENCE_CONSTANT = 100.0
# Without a proof: the share of its slope that a step leaves, and the shares of the objective that
# the last step may gain, or is expected to leave.
INEXACT_ACCURACY, INEXACT_DECREASE, INEXACT_GAP = 0.15, 1e-3, 1e-6


def newton(steps: StepSolver, controls: Controls, start: Array) -> Outcome:
    problem, trace = steps.problem, Trace(controls)
    may_be_unbounded = problem.loss.asymptotic and problem.penalty.is_cone
    model = steps.model_at(problem.feasible(start), damping=1.0)
    accuracy, unmeasurable = 0.1, 0
    certified = _certified_by_tangent if problem.loss.ties_rows else _certified
    is_own_proof = has_tangent_proof(problem)
    # A step squares the error. Where a pass is costly, the proof is tried once on that expectation.
    early_threshold = np.sqrt(controls.tol) * problem.null if problem.rows.is_streamed else 0.0
    while True:
        trace.add(model.loss, model.objective)
        if is_own_proof and (own := _at_tangent(steps, model, trace)).is_final(
            problem, controls.tol
        ):
            return own
        step = steps.step(model, accuracy)
        decrease = _predicted_decrease(problem, model, step)
        unmeasurable += not decrease > UNMEASURABLE * problem.null
        last = trace.has_reached(controls.max_iter or MAX_ITERATIONS)
        last |= unmeasurable >= MAX_UNMEASURABLE_STEPS or steps.over_budget
        is_close = steps.expected_gap(decrease) <= controls.tol * problem.null
        if last or (not is_own_proof and (is_close or decrease <= early_threshold)):
            outcome, early_threshold = certified(steps, model, step, trace), 0.0
            has_converged = not may_be_unbounded or _is_small(problem, step)
            if not has_converged and (last or decrease <= SEPARATION_DECREASE * problem.null):
                recession = _recession(steps, model, step)
                if recession is not None:
                    return replace(outcome, recession=recession)
            if has_converged and outcome.is_final(problem, controls.tol):
                return _with_condition(steps, model, outcome)
            if last:
                return outcome
        moved = line_search(steps, model, step, decrease)
        if moved is None:
            outcome = certified(steps, model, step, trace)
            recession = _recession(steps, model, step) if may_be_unbounded else None
            return replace(outcome, recession=recession)
        model = moved
        # Solving ever more exactly keeps the convergence faster than linear.
        accuracy = float(np.fmin(np.sqrt(np.divide(abs(decrease), problem.null)), 0.1))


def inexact_newton(
    steps: StepSolver, start: Array, max_iter: int | None, folds: int = 1
) -> tuple[Array, float]:
    """Without the proof, until theta predicts as the optimum does. Also gives about its loss."""
    problem, model = steps.problem, steps.model_at(start, damping=0.1)
    for _ in range(max_iter or MAX_ITERATIONS):
        step = steps.step(model, INEXACT_ACCURACY)
        decrease = _predicted_decrease(problem, model, step)
        excess = model.objective - folds * problem.floor + SEPARATION_DECREASE * problem.null
        # A loss that is made of pieces may have a new one after any step.
        gap = decrease if isinstance(problem.loss, Smoothed) else steps.expected_gap(decrease)
        if min(decrease / INEXACT_DECREASE, gap / INEXACT_GAP) <= excess:
            return model.theta + step, model.loss
        # Any decrease will do. On separated classes, Armijo's rule leads to hundreds of steps.
        for t in 0.25 ** np.arange(12):
            moved = steps.model_at(model.theta + t * step, min(model.damping / 4 / t, 1))
            if moved.objective < model.objective:
                break
        else:
            break
        model = moved
    return model.theta, model.loss


def line_search(
    steps: StepSolver, model: QuadraticModel, step: Array, decrease: float
) -> QuadraticModel | None:
    """Backtrack to the first `t` that meets Armijo's rule, `P(θ + t·Δ) ≤ P(θ) − c·t·decrease`.

    Returns the model at that point, or None if there is none.
    """
    t, damping, rounding = 1.0, model.damping / 4, UNMEASURABLE * abs(model.objective)
    while True:
        moved = steps.model_at(model.theta + t * step, damping)
        if moved.objective <= model.objective - ARMIJO_CONSTANT * t * decrease + rounding:
            return moved
        # The next trial is the minimum of the parabola that fits what is known, within limits.
        excess = moved.objective - (model.objective - t * decrease)
        t *= float(np.fmin(np.fmax(np.divide(t * decrease, 2 * excess), 0.1), 0.5))
        damping = min(model.damping / t, 1.0)
        if not (t * decrease > rounding and t > MIN_LENGTH):
            return None


def newton_gap(problem: Problem, decrease: float) -> float:
    """What an exact step is expected to leave, since it squares the error."""
    return min(decrease, CONVERGENCE_CONSTANT * decrease**2 / (problem.null or 1.0))


def _predicted_decrease(problem: Problem, model: QuadraticModel, step: Array) -> float:
    """How much the step would lower the objective if the loss were linear."""
    decrease, penalty = -float(np.vdot(model.gradient, step)), problem.penalty
    before, after = model.theta[:-1], (model.theta + step)[:-1]
    if not penalty.has_kernels:
        decrease += penalty.value([before]) - penalty.value([after])
    elif (norms := problem.norms).l1:
        decrease += norms.l1 * (norms.norms(before) - norms.norms(after)).sum()
    return float(decrease)


def _certified(steps: StepSolver, model: QuadraticModel, step: Array, trace: Trace) -> Outcome:
    """Certify the point after the step, or before it if that is better."""
    problem, step = steps.problem, np.where(np.isfinite(step), step, 0.0)
    noise = model.curvature_rms * float(problem.rows.design.scales @ np.linalg.norm(step, axis=1))
    proposal = steps.proposal(model, step)

    def at(length: float) -> Outcome:
        def propose(chunk: Chunk) -> tuple[Array, Array]:
            before, change, dual = proposal(chunk)
            return before + length * change, dual

        theta = problem.feasible(model.theta + length * step)
        certificate = duality_gap(problem, theta, propose, noise)
        return Outcome(steps.name, theta, certificate, trace, lambda chunk: proposal(chunk)[2])

    after = at(1.0)
    improved = after.certificate.objective - after.certificate.rounding <= model.objective
    return after if improved else at(0.0)


def _certified_by_tangent(
    steps: StepSolver, model: QuadraticModel, step: Array, trace: Trace
) -> Outcome:
    """For rows that are tied together. Only verification can meet the dual's equalities."""
    problem = steps.problem
    after = StepSolver.model_at(steps, problem.feasible(model.theta + step), 1.0)
    outcome = _at_tangent(steps, after, trace)
    if not outcome.certificate.objective - outcome.certificate.rounding <= model.objective:
        outcome = _at_tangent(steps, model, trace)
    has_equalities = problem.penalty.free.any() or not problem.has_kernels
    return verify_gap(problem, outcome, trace.controls.tol) if has_equalities else outcome


def has_tangent_proof(problem: Problem) -> bool:
    """Whether each model is tried as a proof. Under L2 alone, one would pass with few digits."""
    is_lasso = problem.has_kernels and problem.penalty.is_sparse
    return problem.loss.ties_rows and is_lasso and not problem.penalty.free.any()


def _at_tangent(steps: StepSolver, model: QuadraticModel, trace: Trace) -> Outcome:
    problem, theta = steps.problem, model.theta
    (slopes,) = problem.rows.reduce(lambda chunk: (model.derivatives.of(chunk)[1],))
    gradient = model.gradient - steps.ridge[:, None] * theta
    certificate = tangent(problem, theta, model.loss, gradient, slopes)
    return Outcome(steps.name, theta, certificate, trace, by_chunk(slopes))


def _recession(steps: StepSolver, model: QuadraticModel, step: Array) -> Array | None:
    """A column that orders all events overflows long before the steps point along it."""
    problem, theta = steps.problem, model.theta
    sizes = problem.rows.design.scales[:-1, None] * np.abs(theta[:-1])
    largest = np.vstack([theta[:-1] * (sizes == sizes.max(initial=0)), 0 * theta[-1]])
    directions = chain([step, theta, largest], steps.flat_directions(model, step))
    return find_recession_direction(problem, map(problem.feasible, directions))


def _with_condition(steps: StepSolver, model: QuadraticModel, outcome: Outcome) -> Outcome:
    """Spares the verification its passes, where each `u` has slack in proportion to curvature."""
    problem = steps.problem
    has_slack = problem.loss.asymptotic or problem.loss.degree is not None
    if not (has_slack and problem.penalty.free.all()) or problem.loss.ties_rows:
        return outcome
    certificate = replace(outcome.certificate, condition=steps.condition(model))
    return replace(outcome, certificate=certificate)


def _is_small(problem: Problem, step: Array) -> bool:
    (change,) = problem.rows.reduce(lambda chunk: (Maximum(np.abs(chunk.matvec(step)).max()),))
    return bool(change < MAX_FINAL_SCORE_CHANGE)
