"""Picks the methods for a penalized problem by their expected cost, and tries them in turn.

The first with a small duality gap ends the fit. If verification rejects that gap, slower methods
that are numerically stable on nearly dependent columns take over.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import TypeVar

import numpy as np

from minrisk.linalg.rows import Chunk
from minrisk.problem import Controls, Problem
from minrisk.regularizers import Penalty
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.cholesky import MAX_STABLE_UNKNOWNS, MAX_UNKNOWNS
from minrisk.solvers.convex.costs import GEMM_FLOP, NEGLIGIBLE, THREADING_COST, Costs, factor_cost
from minrisk.solvers.convex.duality_gap import certify
from minrisk.solvers.convex.general.methods import general_interior_point, general_newton
from minrisk.solvers.convex.levels import has_large_categories
from minrisk.solvers.convex.outcome import Method, Outcome, Trace, by_chunk, constant_model
from minrisk.solvers.convex.piecewise_linear.column_generation import column_generation
from minrisk.solvers.convex.piecewise_linear.dual_coordinate_ascent import (
    dual_ascent,
    expected_cost,
)
from minrisk.solvers.convex.piecewise_linear.dual_feasibility import certify_dual
from minrisk.solvers.convex.piecewise_linear.interior_point import interior_point
from minrisk.solvers.convex.piecewise_linear.kkt_systems import cholesky_cost, woodbury_cost
from minrisk.solvers.convex.piecewise_linear.multipliers import multipliers
from minrisk.solvers.convex.piecewise_linear.row_aggregation import row_aggregation
from minrisk.solvers.convex.row_space import RowSpace
from minrisk.solvers.convex.smooth import proximal_newton as proximal
from minrisk.solvers.convex.smooth.conjugate_gradient import conjugate_gradient
from minrisk.solvers.convex.smooth.fixed_baseline import fixed_baseline_newton
from minrisk.solvers.convex.smooth.newton_cholesky import newton_cholesky
from minrisk.solvers.convex.smooth.newton_schur import newton_schur
from minrisk.solvers.convex.smooth.normal_equations import least_squares
from minrisk.solvers.convex.smooth.softmax_steps import (
    SoftmaxSteps,
    has_many_classes,
    softmax_newton,
)
from minrisk.solvers.convex.verification import verify_gap

Found = TypeVar("Found")
# With no more columns than these, a way around them is not worth its own overhead.
FEW_COLUMNS = 300
# The iterations that each method is expected to take.
NEWTON_STEPS, PRODUCTS, INTERIOR_STEPS, MULTIPLIER_PASSES = 6, 40, 20, 150
# Outputs stay batched for the cost of this many products of each.
BATCHED_PRODUCTS = 50


def minimise(
    problem: Problem, controls: Controls, start: Array | None = None, *, verified: bool = False
) -> Outcome:
    """Solve a problem that has no constraint, from a given theta or from the best constant.

    Unless it is `verified`, the gap is an estimate.
    """
    problem = problem.with_one_penalty()
    start = constant_model(problem) if start is None else start
    parts, solve = separate_outputs(problem), _solve_and_verify if verified else _try_methods
    trace = Trace(controls)
    if len(parts) > 2 and _can_batch_outputs(problem) and not controls.max_iter:
        budget = BATCHED_PRODUCTS * len(parts) * Costs.of(parts[0]).product
        outcome = conjugate_gradient(problem, controls, start, budget)
        outcome = verify_gap(problem, outcome, controls.tol) if verified else outcome
        if outcome.is_final(problem, controls.tol):
            return outcome
        start, trace = outcome.theta, outcome.trace
    starts = np.hsplit(start, len(parts))
    outcome = join_outputs(in_parallel(lambda part, k: solve(part, controls, starts[k]), parts))
    return replace(outcome, trace=trace + outcome.trace) if trace else outcome


def _can_batch_outputs(problem: Problem) -> bool:
    """Whether separate outputs are first tried as one batch, by conjugate gradients."""
    is_plain = problem.loss.smooth and problem.is_ridge and not problem.penalty.free.any()
    if not is_plain or problem.rows.is_streamed:
        return False
    return NEWTON_STEPS * Costs.of(problem).hessian > NEGLIGIBLE


def is_worth_threads(problem: Problem, tasks: int) -> bool:
    """Whether so many tasks of this size are better run in threads."""
    is_costly = Costs.of(problem).gradient > THREADING_COST
    return tasks > 1 and is_costly and not problem.rows.is_streamed


def in_parallel(solve: Callable[[Problem, int], Found], parts: list[Problem]) -> list[Found]:
    """Solve problems on the same rows, each with its share of the threads."""
    rows = parts[0].rows
    if not is_worth_threads(parts[0], len(parts)):
        return [solve(part, k) for k, part in enumerate(parts)]
    _ = rows.design.scales
    design = rows.design.reweighted(rows.normalised_weights, rows.pool.share(len(parts)))
    return list(rows.pool.map(lambda k: solve(parts[k].on(design), k), range(len(parts))))


def separate_outputs(problem: Problem) -> list[Problem]:
    """A problem per output, if nothing ties them and they could share no factorization."""
    shared, tied = problem.loss.quadratic and problem.is_ridge, problem.penalty.outline.is_grouped
    if problem.rows.outputs == 1 or problem.loss.coupled or tied or shared:
        return [problem]
    loss, rows = problem.convex_loss, problem.rows
    return [
        replace(problem, loss=loss.of_output(k), rows=rows.select_outputs([k]))
        for k in range(rows.outputs)
    ]


def is_wide(problem: Problem) -> bool:
    """Whether the problem is better stated in the space of its rows."""
    rows = problem.rows
    wide = rows.columns > max(FEW_COLUMNS, 1.2 * rows.count) and rows.count <= MAX_UNKNOWNS
    wide &= not rows.is_streamed
    return wide and problem.is_ridge and problem.penalty.excluded.sum() < rows.count


def is_iterative(problem: Problem) -> bool:
    """Whether a smooth problem's first method gains much from the solutions of others like it."""
    return _smooth_methods(problem)[0] not in (least_squares, newton_cholesky)


def _try_methods(problem: Problem, controls: Controls, start: Array) -> Outcome:
    methods = _smooth_methods(problem) if problem.loss.smooth else _nonsmooth_methods(problem)
    if controls.closed_form:
        methods.sort(key=lambda method: method not in (newton_schur, least_squares, _in_row_space))
    first, *others = methods
    outcome = first(problem, controls, start)
    for method in others:
        if outcome.is_final(problem, controls.tol) or outcome.trace.has_reached(controls.max_iter):
            break
        later = method(problem, controls, outcome.theta)
        best = later if later.recession is not None else later.better_of(outcome)
        outcome = replace(best, trace=outcome.trace + later.trace)
    return outcome


def _solve_and_verify(problem: Problem, controls: Controls, start: Array) -> Outcome:
    outcome = verify_gap(problem, _try_methods(problem, controls, start), controls.tol)
    for method in _stable_methods(problem):
        if outcome.is_final(problem, controls.tol) or outcome.trace.has_reached(controls.max_iter):
            break
        left = controls.max_iter and controls.max_iter - len(outcome.trace)
        tighter = replace(controls, tol=controls.tol / 100, max_iter=left)
        later = method(problem, tighter, outcome.theta)
        later, trace = verify_gap(problem, later, controls.tol), outcome.trace + later.trace
        if not later.is_final(problem, controls.tol):
            later = _best_of(later, outcome)
        outcome = replace(later, trace=trace)
    return outcome


def _stable_methods(problem: Problem) -> list[Method]:
    """For where verification has rejected a proof, or the first methods have found none."""
    if (problem.rows.columns + 1) * problem.rows.outputs > MAX_STABLE_UNKNOWNS or not problem.null:
        return []
    if not problem.has_kernels:
        general = general_interior_point if problem.loss.piecewise_linear else general_newton
        is_small = problem.rows.columns * problem.rows.outputs <= FEW_COLUMNS
        return [partial(general, stable=True)] if is_small else []
    smooth = _direct_method(problem) if problem.is_ridge else proximal.stable_proximal_newton
    if problem.penalty.free.all():
        return [] if problem.loss.piecewise_linear else [smooth]
    method = partial(interior_point, stable=True) if problem.loss.piecewise_linear else smooth
    return [method, _without_penalty]


def _without_penalty(problem: Problem, controls: Controls, start: Array) -> Outcome:
    """A penalty may be too weak to steer a solver, and then it hardly changes the optimum."""
    plain = problem.penalized(Penalty.none(problem.rows.columns))
    outcome = minimise(plain, controls)
    certificate = certify(problem, outcome.theta, outcome.dual)
    return replace(outcome, certificate=certificate, recession=None)


def _best_of(*outcomes: Outcome) -> Outcome:
    """The lowest point, with the highest bound."""
    best = min(outcomes, key=lambda one: np.nan_to_num(one.certificate.objective, nan=np.inf))
    bound = np.fmax.reduce([one.certificate.bound for one in outcomes])
    condition = np.fmax.reduce([one.certificate.condition for one in outcomes])
    gap = max(best.certificate.objective - bound, 0.0)
    return replace(best, certificate=replace(best.certificate, gap=gap, condition=condition))


def _direct_method(problem: Problem) -> Method:
    return least_squares if problem.loss.quadratic else newton_cholesky


def _smooth_methods(problem: Problem) -> list[Method]:
    if not problem.has_kernels:
        first: list[Method] = [proximal.proximal_newton] if proximal.suits_box(problem) else []
        return [*first, general_newton]
    if problem.norms.l1:
        return [fixed_baseline_newton if problem.loss.ties_rows else proximal.proximal_newton]
    loss, costs, unpenalized = problem.loss, Costs.of(problem), problem.penalty.free.all()
    unknowns = costs.unknowns if loss.coupled else costs.columns + 1
    exact = [_direct_method(problem)] if unknowns <= MAX_UNKNOWNS + costs.outputs else []
    if has_large_categories(problem):
        methods = [newton_schur, *(exact or [conjugate_gradient])]
        if problem.penalty.free.any():
            return methods
        # A penalty on all levels conditions the problem, and then products usually cost far less.
        return [partial(conjugate_gradient, budget=3 * PRODUCTS * costs.product), *methods]
    if SoftmaxSteps.accepts(problem) and not (is_wide(problem) and costs.is_dense):
        return [softmax_newton, *exact]
    if exact and problem.rows.is_streamed and not has_many_classes(problem):
        return exact
    # A basis, and then for each step a Hessian, its change into that basis, and its factor.
    cost = costs.gram + 3 * factor_cost(costs.columns)
    if not loss.quadratic:
        change = 2 * GEMM_FLOP * costs.columns * unknowns**2
        cost += NEWTON_STEPS * (costs.hessian + change + factor_cost(unknowns))
    if is_wide(problem):
        exact, cost = [_in_row_space, *exact], costs.row_space
    products = PRODUCTS * (5 if unpenalized else 1)
    # Only a factorization finds the least weights of least squares, or of more columns than rows.
    is_needed = unpenalized and (loss.quadratic or is_wide(problem))
    if exact and (is_needed or cost <= max(products * costs.product, NEGLIGIBLE)):
        return [*exact, conjugate_gradient] if is_wide(problem) else exact
    # With as many rows as columns, the preconditioner becomes the Hessian by itself.
    budget = np.inf if not exact else cost if unpenalized or is_wide(problem) else 5 * cost
    return [partial(conjugate_gradient, budget=budget), *exact]


def _nonsmooth_methods(problem: Problem) -> list[Method]:
    if not problem.null and problem.penalty.allows_zero:
        return [_constant]
    if not problem.has_kernels:
        return [general_interior_point]
    rows, penalty = problem.rows, problem.norms
    unknowns = rows.columns * rows.outputs
    if penalty.l1 and unknowns > FEW_COLUMNS and penalty.free.sum() * rows.outputs < MAX_UNKNOWNS:
        return [column_generation, dual_ascent]
    exact: list[Method] = []
    cost = INTERIOR_STEPS * cholesky_cost(problem)
    if is_wide(problem):
        exact, cost = [_in_row_space], INTERIOR_STEPS * woodbury_cost(problem)
    elif unknowns <= MAX_UNKNOWNS:
        exact = [row_aggregation]
    if not penalty.l2 or (exact and cost < max(expected_cost(problem), 5 * NEGLIGIBLE)):
        return exact or [dual_ascent]
    # Multipliers pay only where dual ascent stalls and an interior point step is costly. On dense
    # columns their steps are nearly as costly, and they end in the interior point method anyway.
    suits_multipliers = problem.is_ridge and not is_wide(problem)
    if not exact:
        ascent = partial(dual_ascent, until_stalled=True)
        return [ascent, multipliers] if suits_multipliers else [dual_ascent]
    multipliers_cost = MULTIPLIER_PASSES * Costs.of(problem).gradient
    if not suits_multipliers or rows.design.is_dense or cost < multipliers_cost:
        return [partial(dual_ascent, budget=cost / 2), *exact]
    ascent = partial(dual_ascent, budget=multipliers_cost / 2)
    return [ascent, partial(multipliers, budget=cost), *exact]


def _constant(problem: Problem, controls: Controls, start: Array) -> Outcome:
    """For targets that the intercept fits exactly."""
    theta, dual, trace = constant_model(problem), np.zeros_like(problem.rows.y), Trace(controls)
    trace.add(0.0, 0.0)
    return certify_dual("interior_point", problem, theta, dual, trace)


def _in_row_space(problem: Problem, controls: Controls, start: Array) -> Outcome:
    space = RowSpace(problem)
    outcome = minimise(space.reduced, controls)
    theta, dual = space.restore(outcome.theta), space.reduced.rows.concatenate(outcome.dual)
    if problem.loss.piecewise_linear:
        return certify_dual(outcome.method, problem, theta, dual, outcome.trace)
    noise = float(np.sqrt(problem.null))
    certificate = certify(problem, theta, by_chunk(dual), noise)
    effects = problem.rows.design.scales * np.abs(theta).max(axis=1)
    recession = None if outcome.recession is None else effects
    return Outcome(outcome.method, theta, certificate, outcome.trace, by_chunk(dual), recession)


def join_outputs(outcomes: list[Outcome]) -> Outcome:
    """The objectives and gaps of separate outputs add up."""
    if (count := len(outcomes)) == 1:
        return outcomes[0]
    length = max(len(outcome.trace) for outcome in outcomes)

    def added(series: Iterable[list[float]]) -> list[float]:
        return list(np.sum([one + one[-1:] * (length - len(one)) for one in series], axis=0))

    def dual(chunk: Chunk) -> Array:
        chunks = (replace(chunk, y=chunk.y[:, k::count]) for k in range(count))
        return np.hstack([one.dual(own) for one, own in zip(outcomes, chunks, strict=True)])

    losses = added(one.trace.losses for one in outcomes)
    objectives = added(one.trace.objectives for one in outcomes)
    trace = Trace(outcomes[0].trace.controls, losses, objectives)
    theta = np.hstack([one.theta for one in outcomes])
    certificate = reduce(add, (one.certificate for one in outcomes))
    recessions = [o.recession / o.recession.max() for o in outcomes if o.recession is not None]
    recession = np.max(recessions, axis=0) if recessions else None
    return Outcome(outcomes[0].method, theta, certificate, trace, dual, recession)
