"""Proximal Newton, for the lasso, the elastic net, the group lasso and bounds.

    Δ = argmin  gᵀΔ + ΔᵀHΔ/2 + R(θ + Δ),    over a working set of columns

Coordinate descent solves this while it converges for less than the Hessian would cost. Otherwise
the Hessian is formed, and serves later steps too while the curvature stays close.
Lee, Sun and Saunders (2014), Proximal Newton-type methods for minimizing composite functions.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from minrisk.linalg.rows import Chunk
from minrisk.problem import Controls, Problem
from minrisk.regularizers import Box
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.cholesky import MAX_UNKNOWNS
from minrisk.solvers.convex.costs import NEGLIGIBLE, OVERHEAD, Costs, factor_cost, solve_cost
from minrisk.solvers.convex.duality_gap import project_dual
from minrisk.solvers.convex.hessian import hessian
from minrisk.solvers.convex.outcome import Outcome, constant_model, embed
from minrisk.solvers.convex.smooth.newton import newton, newton_gap
from minrisk.solvers.convex.smooth.quadratic_model import (
    CachedDerivatives,
    Derivatives,
    Proposal,
    QuadraticModel,
    StepSolver,
)
from minrisk.solvers.convex.working_set import MIN_GROWTH, WorkingSet

if TYPE_CHECKING:
    from minrisk.solvers.convex.smooth.hessian_subproblem import HessianSubproblem

# Of streamed rows, up to this many weights are all in the working set, so a step needs no pass.
MAX_STREAMED_WHOLE = 200
# The Hessian of all columns is taken if it costs no more than this many gradients.
WHOLE_HESSIAN = 4.0
# What a step is expected to need: sweeps, until one has shown its need, or solves with a factor.
SWEEPS, SOLVES = 8.0, 8
# A Hessian serves until the rows' curvature has changed by this share, or less if it is cheap.
MAX_DRIFT = 0.25
# The stable steps start near the optimum. If this many do not reach it, rounding is in the way.
STABLE_STEPS = 20
# Where no weight stays at 0, all are in the working set. Beyond so many, products beat a factor.
DENSE_UNKNOWNS = 1500
# A sweep's slopes understate what is left, so a fold asks more of them than of other steps.
FOLD_ACCURACY = 0.03
# Each fold keeps its Hessian, so that may have only this share of a dense X's entries: if it is of
# all columns, and if sweeps need a copy of X too. So many entries are always allowed.
WHOLE_SHARE, WORKING_SHARE, FEW_ENTRIES = 1 / 10, 1 / 20, 2**15


def proximal_newton(problem: Problem, controls: Controls, start: Array) -> Outcome:
    return newton(proximal_steps(problem, controls.tol), controls, start)


def proximal_steps(problem: Problem, tol: float | None, on_path: bool = False) -> ProximalSteps:
    return (ProximalSteps if problem.has_kernels else BoxSteps)(problem, tol, on_path)


def stable_proximal_newton(problem: Problem, controls: Controls, start: Array) -> Outcome:
    """Slower, but undisturbed by nearly dependent columns."""
    return newton(_QRSteps(problem), with_few_iterations(controls), start)


def with_few_iterations(controls: Controls) -> Controls:
    return replace(controls, max_iter=min(controls.max_iter or STABLE_STEPS, STABLE_STEPS))


def takes_all_columns(problem: Problem, on_path: bool) -> bool:
    """Whether the Hessian of all columns costs less than a search among them would."""
    rows, costs = problem.rows, Costs.of(problem)
    if rows.is_streamed:
        return rows.columns * rows.outputs <= MAX_STREAMED_WHOLE
    if costs.unknowns > MAX_UNKNOWNS:
        return False
    if rows.design.is_coded and factor_cost(costs.unknowns) < 2 * costs.hessian:
        return True  # A pass over codes costs as much for some of the levels as for all.
    is_quadratic = problem.loss.quadratic
    # A Hessian is worth more if other strengths follow, and more again if it never changes.
    uses = (24 if is_quadratic else 4) if on_path else (2 if is_quadratic else 1)
    gradients = WHOLE_HESSIAN * uses
    cost = costs.hessian + factor_cost(costs.unknowns / 2)
    if on_path and not is_quadratic:
        cost += 4 * gradients * solve_cost(costs.unknowns, 1)
    return cost <= gradients * costs.gradient


def fold_takes_all_columns(problem: Problem) -> bool:
    """Folds stride through the strengths, so only a Hessian that never changes serves several."""
    fits = _fits_in_fold(costs := Costs.of(problem), costs.unknowns, WHOLE_SHARE)
    return fits and takes_all_columns(problem, problem.loss.quadratic)


def _fits_in_fold(costs: Costs, unknowns: int, share: float) -> bool:
    return unknowns**2 <= max(share * costs.entries, FEW_ENTRIES) or not costs.is_dense


class _QRSteps(StepSolver):
    name = "proximal_newton"

    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        from minrisk.solvers.convex.smooth import hessian_subproblem as qr  # imports Numba

        problem = self.problem
        chosen = WorkingSet.whole(problem)
        (root,) = problem.rows.reduce(
            lambda c: (qr.QRFactor.of(c.select(chosen.columns), model.derivatives.at(c)),)
        )
        step = qr.qr_step(problem, chosen, *_restricted(self, model, chosen), root.matrix)
        return embed(step, chosen.columns, problem)


@dataclass
class _CachedHessian:
    """With the rows' curvature that it was taken at, and the steps that a new one is worth."""

    model: HessianSubproblem
    derivatives: Derivatives
    cost_in_steps: float
    # Steps beyond the first at a strength, which a new one might have spared.
    repeats: int = 0


class ProximalSteps(StepSolver):
    """Without a `tol`, no proof will follow. `on_path` says that other strengths will."""

    name = "proximal_newton"
    can_sweep = True

    def __init__(self, problem: Problem, tol: float | None, on_path: bool = False) -> None:
        super().__init__(problem)
        loss, rows = problem.loss, problem.rows
        self.tol, self.on_path, self.costs = tol, on_path, Costs.of(problem)
        self.cached: _CachedHessian | None = None
        self.first: QuadraticModel | None = None
        self.sweeps, self.drift, self.uses_sweeps, self.trust = SWEEPS, 0.0, False, 1.0
        # With another curvature, the dual point would leave the bounds of a loss with flat parts.
        is_curved = (loss.is_likelihood or loss.asymptotic) and not loss.coupled
        self.may_drift = tol is None or (is_curved and not problem.penalty.outline.free.any())
        self.may_drift &= not rows.is_streamed
        # The steps that one Hessian is expected to serve.
        self.uses = (3 if loss.quadratic else 1 + self.may_drift) * (3 if on_path else 1)
        self.takes_all = takes_all_columns(problem, on_path)
        if tol is None:
            self.uses = self.uses if loss.quadratic else 2
            self.takes_all = fold_takes_all_columns(problem)

    def set_problem(self, problem: Problem) -> None:
        super().set_problem(problem)
        self.has_stepped = self.has_proposed = False

    def model_at(self, theta: Array, damping: float) -> QuadraticModel:
        if self.tol is None and self.takes_all and self.problem.loss.quadratic:
            return self._model_from_gram(theta)
        at_once = self.takes_all and self.problem.rows.is_streamed
        needs_hessian = at_once and not self.problem.loss.quadratic
        return self._expand(theta, damping, hessian if needs_hessian else None)

    def expected_gap(self, decrease: float) -> float:
        # Another step gives digits that the proof does not ask for, and is taken if it is cheap.
        if not (self.uses_sweeps or (self.on_path and self.costs.gradient > 6 * OVERHEAD)):
            is_costly = self.costs.gradient > NEGLIGIBLE and not self.problem.loss.quadratic
            # A proof that fails costs a new Hessian, so the drift counts in full.
            cautious = newton_gap(self.problem, decrease) + self.drift * decrease
            return min(decrease, cautious) if is_costly and self.may_drift else decrease
        if self.problem.loss.quadratic and not self.uses_sweeps:
            return 0.0
        return min(decrease, newton_gap(self.problem, decrease) + self.drift**2 * decrease)

    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        problem, cached = self.problem, self.cached
        is_reusable = cached is not None and self._is_reusable(cached, model)
        self.has_stepped, self.has_proposed = True, False
        if cached is None or not is_reusable:
            # Its memory is free for the next one.
            self.cached, cached, self.drift = None, None, 0.0
            chosen = self._working_set(model)
            costs = self._costs_of(chosen)
            cost = costs.hessian + factor_cost(costs.unknowns * 2 / 3)
            fits = costs.unknowns <= MAX_UNKNOWNS + costs.outputs
            if self.tol is None and self.can_sweep and not self.takes_all:
                fits &= _fits_in_fold(self.costs, costs.unknowns, WORKING_SHARE)
            per_step = cost / self.uses + SOLVES * solve_cost(costs.unknowns, 1)
            affordable = per_step / costs.sweep if fits else np.inf
            may_sweep = self.can_sweep and not (self.takes_all or problem.rows.is_streamed)
            self.uses_sweeps = may_sweep and affordable > self.sweeps
            if self.uses_sweeps:
                return self._sweep(model, chosen, accuracy, affordable)
            if not fits:
                return self._step_if_too_large(model)
            from minrisk.solvers.convex.smooth import hessian_subproblem as by  # imports Numba

            subproblem = by.HessianSubproblem(problem, chosen, self._hessian(model, chosen))
            steps = cost / self.costs.gradient
            curvature = model.derivatives.curvature_only()
            self.cached = cached = _CachedHessian(subproblem, curvature, steps)
        chosen = cached.model.chosen
        theta, gradient = _restricted(self, model, chosen)
        step = cached.model.minimise(problem, theta, gradient) - theta
        return embed(step, chosen.columns, problem)

    def proposal(self, model: QuadraticModel, step: Array) -> Proposal:
        """With the curvature that the step was solved for, so that its equalities hold."""
        rows, now, self.has_proposed = self.problem.rows, model.derivatives, True
        if not isinstance(now, CachedDerivatives):
            return super().proposal(model, step)
        before = self.cached.derivatives if self.cached else now
        assert isinstance(before, CachedDerivatives)
        change, dual = np.empty_like(now.slopes), np.empty_like(now.slopes)

        def fill(chunk: Chunk) -> tuple[Array, Array]:
            change[span := chunk.span] = own = chunk.matvec(step)
            own = now.slopes[span] + before.at(chunk).matvec(own)
            if self.drift:
                own = project_dual(self.problem.convex_loss, chunk.y, own)[0]
            dual[span] = own
            return chunk.weights @ own, chunk.weights @ now.diagonal[span]

        total, room = rows.reduce(fill)
        if self.drift and self.problem.hypothesis.intercept:
            dual -= total / room * now.diagonal
        return lambda chunk: (now.scores[chunk.span], change[chunk.span], dual[chunk.span])

    def _model_from_gram(self, theta: Array) -> QuadraticModel:
        """With no pass over the rows, but with too few digits for a proof."""
        problem, first = self.problem, self.first or self._expand(constant_model(self.problem), 1.0)
        self.first, change = first, theta - first.theta
        gradient_change = problem.rows.design.gram @ change
        loss = first.loss + float(np.vdot(first.gradient + gradient_change / 2, change))
        objective = loss + problem.penalty.value([theta[:-1]])
        gradient = first.gradient + gradient_change + self.ridge[:, None] * theta
        return replace(first, theta=theta, loss=loss, objective=objective, gradient=gradient)

    def _is_reusable(self, cached: _CachedHessian, model: QuadraticModel) -> bool:
        if not self.problem.loss.quadratic:
            new, old = model.derivatives, cached.derivatives
            is_known = isinstance(new, CachedDerivatives) and isinstance(old, CachedDerivatives)
            if not (self.may_drift and is_known):
                return False
            if self.has_proposed:
                # The proof has failed. A few rows that matter may have drifted far more.
                self.trust *= 0.7 if self.drift else 1.0
                return False
            cached.repeats += self.has_stepped

            def change(chunk: Chunk) -> tuple[float, float]:
                now, before = new.at(chunk).diagonal, old.at(chunk).diagonal
                return chunk.mean(np.abs(now - before)), chunk.mean(now)

            self.drift = float(np.divide(*self.problem.rows.reduce(change)))
            limit = self.trust * min(MAX_DRIFT, 0.05 * cached.cost_in_steps)
            if not self.drift <= limit or cached.repeats > cached.cost_in_steps + 1:
                return False
        return self.takes_all or self._covers(cached.model.chosen, model)

    def _covers(self, chosen: WorkingSet, model: QuadraticModel) -> bool:
        return chosen.covers(self.problem, model.theta, model.gradient)

    def _step_if_too_large(self, model: QuadraticModel) -> Array:
        raise ValueError(
            f"A streamed fit with a sparse penalty takes up to {MAX_UNKNOWNS:,} weights in play. "
            "Raise the strength, or use L2."
        )

    def _working_set(self, model: QuadraticModel) -> WorkingSet:
        if self.takes_all:
            return WorkingSet.whole(self.problem)
        threshold = 0.7 if self.on_path and not self.uses_sweeps else 0.9
        return WorkingSet.around(self.problem, model.theta, model.gradient, threshold)

    def _costs_of(self, chosen: WorkingSet) -> Costs:
        design, columns = self.problem.rows.design, chosen.columns
        if self.takes_all or not design.is_sparse:
            return self.costs.narrowed(len(columns))
        return self.costs.narrowed(len(columns), design.column_nnz[columns].sum())

    def _hessian(self, model: QuadraticModel, chosen: WorkingSet) -> Array:
        problem, rows, at = self.problem, self.problem.rows, model.derivatives.at
        is_whole = len(chosen.columns) == rows.columns

        def part(chunk: Chunk) -> Array:
            return hessian(chunk if is_whole else chunk.select(chosen.columns), at(chunk))

        if is_whole and problem.loss.quadratic:
            gram = rows.design.gram
            matrix = gram if rows.outputs == 1 else np.kron(gram, np.eye(rows.outputs))
        elif np.ndim(model.hessian):
            matrix = model.hessian
        else:
            matrix = rows.coarse.accumulate(part)
        if is_whole and (np.diff(chosen.columns) < 0).any():
            places = np.append(chosen.columns, rows.columns)
            entries = (places[:, None] * rows.outputs + np.arange(rows.outputs)).ravel()
            matrix = matrix[np.ix_(entries, entries)]
        return np.asarray(matrix)

    def _sweep(
        self, model: QuadraticModel, chosen: WorkingSet, accuracy: float, limit: float
    ) -> Array:
        from minrisk.solvers.convex.smooth import coordinate_descent  # imports Numba

        problem, (theta, gradient) = self.problem, _restricted(self, model, chosen)
        assert isinstance(model.derivatives, CachedDerivatives)
        curvatures = model.derivatives.diagonal
        stored = coordinate_descent.stored_columns(problem, chosen.columns, self.tol is None)
        columns = coordinate_descent.CoordinateDescent(
            problem, chosen, stored, (theta, gradient, curvatures)
        )
        largest = columns.sweep(everything=True)
        accuracy = accuracy if self.tol else FOLD_ACCURACY
        target, allowed = 2 * max(accuracy, 1e-2) * largest, (self.tol or 0) * problem.null
        # One sweep gains most of what the step will.
        if self.tol and self.expected_gap(-2 * columns.model_change()) <= allowed:
            # The gap is about the objective, times the slope that is left as a share of l1.
            share = allowed / (max(model.objective - problem.floor, 0.01 * problem.null) or 1.0)
            target = min(share * problem.norms.l1, 0.3 * largest)
        has_converged = columns.descend(target, 2 * limit)
        self.sweeps = columns.sweeps * (1 if has_converged else 10)
        step = embed(columns.theta - theta, chosen.columns, problem)
        return step if columns.solves_free_rows else self.solve_free_rows(model, step)


def _restricted(
    steps: StepSolver, model: QuadraticModel, chosen: WorkingSet
) -> tuple[Array, Array]:
    """Theta and the gradient without the L2 term, for the chosen columns and the intercept."""
    theta = model.theta[chosen.places]
    return theta, model.gradient[chosen.places] - steps.ridge[chosen.places, None] * theta


def suits_box(problem: Problem) -> bool:
    """Whether `BoxSteps` suit a smooth problem."""
    box, rows = problem.with_one_penalty().penalty, problem.rows
    if not isinstance(box, Box) or box.norms.is_grouped or rows.is_streamed or not problem.null:
        return False
    may_be_zero = (box.strengths[0] > 0) | (box.lower == 0) | (box.upper == 0)
    return bool((~may_be_zero).sum() * rows.outputs <= DENSE_UNKNOWNS)


class BoxSteps(ProximalSteps):
    can_sweep = False

    def _working_set(self, model: QuadraticModel) -> WorkingSet:
        free = self.problem.penalty.free
        marked = np.asarray(model.theta[:-1].any(axis=1) | self.takes_all)
        violations = self._kkt_violations(model) * ~marked
        ranked = np.argsort(-violations, kind="stable")[: max(MIN_GROWTH, int(marked.sum()))]
        marked[ranked[violations[ranked] > 0]] = True
        columns = np.flatnonzero(marked & ~free)
        starts = np.arange(len(columns) * self.problem.rows.outputs + 1)
        return WorkingSet(np.append(columns, np.flatnonzero(free)), starts)

    def _covers(self, chosen: WorkingSet, model: QuadraticModel) -> bool:
        outside = (self._kkt_violations(model) > 0) | model.theta[:-1].any(axis=1)
        outside[chosen.columns] = False
        return not outside.any()

    def _kkt_violations(self, model: QuadraticModel) -> Array:
        """How far each column's weights would move from 0, for their gradient and in its units."""
        slopes, sizes = model.gradient[:-1], self.problem.rows.design.scales[:-1]
        moved = self.problem.penalty.proximal(-slopes, np.ones_like(slopes))
        return np.asarray(np.abs(moved).max(axis=1) / np.where(sizes > 0, sizes, 1.0))

    def _step_if_too_large(self, model: QuadraticModel) -> Array:
        self.over_budget = True
        return np.zeros_like(model.theta)
