"""Turns an estimate of the duality gap into a bound, by adding the cost of dual infeasibility.

In float64, `Xᵀu` never meets its conditions exactly. The violation multiplies the optimum's
weights, which are unknown, and vast if columns are nearly dependent. So what is measured is the
change in `u` that would remove it, found by weighted least squares. If no entry need change by
more than a share η, the changed point is feasible after dividing by 1 + η. The dual is concave,
so that costs at most `2η·(P(θ) − floor)`.
It rests on weak duality (Boyd and Vandenberghe, 2004, Convex Optimization, section 5.2).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from minrisk.linalg.rows import Chunk, Maximum
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.basis import EPSILON, Basis, orthonormalise
from minrisk.solvers.convex.cholesky import MAX_STABLE_UNKNOWNS, MAX_UNKNOWNS
from minrisk.solvers.convex.duality_gap import (
    FEASIBILITY,
    ByChunk,
    Certificate,
    active_rows,
    certify,
    dual_objective,
    free_rows,
    nearest_subgradient,
    project_dual,
)
from minrisk.solvers.convex.hessian import gram
from minrisk.solvers.convex.levels import LARGE, eliminate, has_large_categories
from minrisk.solvers.convex.outcome import Outcome, by_chunk
from minrisk.solvers.convex.tied_rows import Curvatures

# Large weights excuse a gap only up to this share of the null objective.
MAX_ALLOWANCE = 1e-4
# A penalty this small, beside the dual gradient that a column could have, is close to its rounding.
WEAK_PENALTY = 1e-8
# Entries of `u` below these shares of their mean may stand for 0.
NEGLIGIBLE_SLOPES = 1e-7, 1e-4


def verify_gap(problem: Problem, outcome: Outcome, tol: float) -> Outcome:
    """The outcome with a true gap."""
    best = _verify_dual(problem, outcome, tol)
    for share in NEGLIGIBLE_SLOPES:
        if best.certificate.proves_optimal(problem, tol) or problem.loss.ties_rows:
            break
        if thresholded := _thresholded(problem, outcome, share):
            best = best.better_of(_verify_dual(problem, thresholded, tol))
    return best


def _thresholded(problem: Problem, outcome: Outcome, share: float) -> Outcome | None:
    """With 0 for the entries of `u` that are below this share of their mean, if there are any.

    On rows that a free direction separates, such as a level with one class, only 0 is feasible.
    Solvers merely approach that, and no change by a small share of each entry reaches it.
    """
    theta, sums = outcome.theta, outcome.certificate.sums
    assert sums is not None

    def dual(chunk: Chunk) -> Array:
        u = outcome.dual(chunk)
        u = np.where(np.abs(u) < share * sums.mean_abs, 0.0, u)
        if problem.loss.coupled:
            u[np.arange(len(u)), u.argmin(axis=1)] -= u.sum(axis=1)
        return u

    def changed(chunk: Chunk) -> tuple[int]:
        sizes = np.abs(outcome.dual(chunk))
        return (int(np.sum((sizes > 0) & (sizes < share * sums.mean_abs))),)

    if not problem.rows.reduce(changed)[0]:
        return None
    certificate = certify(problem, theta, dual)
    return replace(outcome, certificate=certificate, dual=dual)


def _verify_dual(problem: Problem, outcome: Outcome, tol: float) -> Outcome:
    """Ways to bound the gap are tried from the cheapest on."""
    verifier = _Verifier(problem, outcome)
    best = verifier.certificate(0.0, np.nan)
    for found in verifier.certificates(measured=not best.proves_optimal(problem, tol)):
        condition = np.fmax(best.condition, found.condition)
        proven = found.proves_optimal(problem, tol)
        best = replace(found if proven or found.gap < best.gap else best, condition=condition)
        if best.proves_optimal(problem, tol):
            break
    return replace(outcome, certificate=best)


@dataclass(frozen=True)
class _Correction:
    """The change in `u` that gives some rows of theta the dual gradient that is wanted."""

    share: float
    # Of the dual gradient on each of the other rows.
    change: Array | float = 0.0
    condition: float = 1.0
    # What it takes off the bound, beside what its share does.
    cost: float = 0.0


class _Verifier:
    def __init__(self, problem: Problem, outcome: Outcome) -> None:
        assert outcome.certificate.sums is not None
        self.problem, self.theta, self.dual = problem, outcome.theta, outcome.dual
        self.estimate, self.sums = outcome.certificate, outcome.certificate.sums
        self.excess = max(self.estimate.objective - problem.floor, 0.0)
        self.free, self.scales = free_rows(problem), problem.rows.design.scales[:, None]
        # The optimum's penalty is at most the excess. So a gradient off by some share of this
        # costs at most that share of the excess.
        outline = problem.penalty.outline
        self.leeway = outline.l1 + np.sqrt(outline.l2 * self.excess)

    def certificates(self, *, measured: bool) -> Iterator[Certificate]:
        sums, free, zeros = self.sums, self.free, np.zeros_like(self.theta)
        if not (0 < sums.mean_abs < np.inf and self.excess < np.inf):
            return
        # The correction needs no pass if its size is known. Past the limit, it cannot be measured.
        known = self.estimate.condition if free[:-1].all() else np.nan
        levels = self._free_levels()
        if not free[:-1].any() or (free.sum() > MAX_UNKNOWNS + 1 and not levels):
            known = 1.0
        if self.problem.loss.ties_rows and free[:-1].any():
            known = np.nan
        if not np.isnan(known):
            yield self._estimated(free, zeros, known)
        if not measured:
            return
        if not self.problem.penalty.has_kernels:
            yield from self._general_certificates()
            return

        active = active_rows(self.problem)
        weak = free | (active & (self.leeway < WEAK_PENALTY * sums.rms * self.scales[:, 0]))
        delta = self._correction_by_elimination(levels) if levels else _Correction(np.inf)
        if np.isfinite(delta.share):
            yield self._corrected(free, zeros, delta)
        elif 0 < free[:-1].sum() <= MAX_UNKNOWNS:
            yield self._corrected(free, zeros, self._correction(free, zeros))
        if (weak != free).any() and weak.sum() <= MAX_UNKNOWNS:
            yield self._corrected(weak, zeros, self._correction(weak, zeros))
        is_small = len(active) <= MAX_STABLE_UNKNOWNS and not self.problem.loss.ties_rows
        if (active != free).any() and is_small:
            slopes = self._penalty_slopes()
            delta = self._correction(active, slopes, self.leeway * ~free)
            yield self._corrected(active, slopes, delta)

    def _estimated(self, chosen: Array, slopes: Array, condition: float) -> Certificate:
        """Takes the correction to be the violation, magnified by the `condition`."""
        sums = self.sums
        used = chosen & (self.scales[:, 0] > 0)
        residual = (sums.dual_gradient[used] + slopes[used]) / self.scales[used]
        violation = np.linalg.norm(residual) / sums.mean_abs
        delta = _Correction(float(condition * (violation + EPSILON)), condition=condition)
        return self._corrected(chosen, slopes, delta, violation * sums.rms * self.scales)

    def _general_certificates(self) -> Iterator[Certificate]:
        """Corrects the weights at which the penalty is flat, and then those where it nearly is."""
        sums, magnitudes = self.sums, self.sums.rms * self.scales
        subgradient = nearest_subgradient(self.problem, self.theta, sums)
        wanted = np.abs(np.vstack([subgradient, sums.dual_gradient[-1]]))
        tried: Array = np.empty(0)
        for weak in (-1.0, 1e3 * EPSILON, WEAK_PENALTY):
            is_flat = (wanted <= weak * magnitudes) & (self.scales > 0) | self.free[:, None]
            is_flat[-1] = self.free[-1]
            chosen = is_flat.any(axis=1)
            if np.array_equal(is_flat, tried):
                continue
            tried, slopes = is_flat, np.where(is_flat, 0.0, -sums.dual_gradient)
            if self.problem.loss.coupled:
                # Each column's slopes must still sum to 0.
                excess = slopes.sum(axis=1) / np.maximum((~is_flat).sum(axis=1), 1)
                slopes -= ~is_flat * excess[:, None]
            if chosen.sum() > MAX_UNKNOWNS + 1 and not self.problem.loss.ties_rows:
                yield self._estimated(chosen, slopes, 1.0)
                continue
            delta = self._correction(chosen, slopes)
            # Dependent columns can all be given the slope 0, but not any slopes at all.
            missed = np.abs(sums.dual_gradient - delta.change + slopes) > FEASIBILITY * magnitudes
            if not (slopes[chosen].any() and missed[chosen].any()):
                yield self._corrected(chosen, slopes, delta)

    def certificate(self, bound: float, condition: float, allowance: float = 0.0) -> Certificate:
        """For a dual objective that is `bound` above the floor."""
        sums, null = self.sums, self.problem.null
        bound = np.fmax(min(bound, self.excess) - sums.score_rounding, 0.0)
        limit = sums.sum_rounding + MAX_ALLOWANCE * null
        rounding = 2 * sums.sum_rounding + min(allowance + 2 * sums.score_rounding, limit)
        gap = self.excess - bound + sums.sum_rounding
        return replace(self.estimate, gap=float(gap), rounding=rounding, condition=condition)

    def _corrected(
        self, chosen: Array, slopes: Array, delta: _Correction, error: Array | float = 0.0
    ) -> Certificate:
        """The chosen rows' dual gradient is `−slopes`. The others' is known within `error`."""
        penalty, sums, theta = self.problem.penalty, self.sums, self.theta
        dual_gradient = np.where(chosen[:, None], -slopes, sums.dual_gradient - delta.change)[:-1]
        value = sums.value - np.vdot(dual_gradient, theta[:-1])
        # A row whose `u` is far from its slope counts for more than its loss.
        slack = abs(self.estimate.loss - self.problem.floor - sums.value)
        cost = 2 * delta.share * (self.excess + slack) + delta.cost
        if self.problem.loss.quadratic and self.free[:-1].all():
            # No bounds call for a division, and near its top the dual is flat.
            moved = delta.share * sums.rms
            cost = moved * (np.sqrt(2 * slack) + moved / 2)
        value -= cost
        error = (error + EPSILON * sums.rms * self.scales) * ~chosen[:, None]
        bound = dual_objective(
            penalty, value, -dual_gradient, theta[:-1], sums.rescaling, error[:-1]
        )
        allowance = 8 * EPSILON * delta.condition * self.excess
        return self.certificate(bound, delta.condition, allowance)

    def _penalty_slopes(self) -> Array:
        """A subgradient at theta, or nearly. Where there is a choice, it balances the gradient."""
        penalty, weights = self.problem.norms, self.theta[:-1]
        slopes = penalty.l2 * weights
        if penalty.l1:
            norms = penalty.group_norms(weights)
            balancing = penalty.project_dual_ball(-self.sums.dual_gradient[:-1] - slopes)
            in_use = penalty.l1 * norms > WEAK_PENALTY * self.excess
            slopes = slopes + np.where(in_use, penalty.l1 * weights / norms, balancing)
        return np.vstack([np.where(penalty.free[:, None], 0.0, slopes), np.zeros(weights.shape[1])])

    def _correction(
        self, chosen: Array, slopes: Array, leeways: Array | None = None
    ) -> _Correction:
        """By least squares. With `leeways`, each slope may change by the same share of its own."""
        rows, mean_abs = self.problem.rows, self.sums.mean_abs
        columns = np.flatnonzero(chosen[:-1])
        places, is_whole = np.append(columns, -1), len(columns) == rows.columns
        if self.problem.loss.ties_rows:
            curvatures = Curvatures(self.problem, self.theta, None if is_whole else columns)
            violation = (self.sums.dual_gradient + slopes)[places]
            change, cost, condition = curvatures.correction(violation)
            return _Correction(EPSILON * condition, change, condition, cost)
        leeways = np.zeros(len(places)) if leeways is None else leeways[places]
        is_uniform, slack_at = self._slack

        def basis_for(output: int) -> Basis:
            def part(chunk: Chunk, transform: Array | None) -> Array:
                narrow = chunk if is_whole else chunk.select(columns)
                return gram(narrow, chunk.weights * slack_at(chunk)[:, output], transform)

            def products(transform: Array | None) -> Array:
                if is_uniform and is_whole and transform is None:
                    return rows.design.gram
                return rows.sum(lambda chunk: part(chunk, transform))

            return orthonormalise(products, np.square(leeways / mean_abs), chosen[places])

        violation = (self.sums.dual_gradient + slopes)[places] / mean_abs
        beta = np.zeros_like(self.theta)
        bases = [basis_for(output) for output in range(1 if is_uniform else rows.outputs)]
        for output in range(rows.outputs):
            vectors = bases[0 if is_uniform else output].vectors
            beta[places, output] = vectors @ (vectors.T @ violation[:, output])

        share, change = self._measure(beta)
        share = np.maximum(share, np.linalg.norm(leeways[:, None] / mean_abs * beta[places]))
        condition = max(basis.condition for basis in bases)
        return _Correction(float(share) + EPSILON * condition, change, condition)

    def _free_levels(self) -> Problem | None:
        """The problem on the free columns, if most of those are the levels of large categories."""
        problem, columns = self.problem, np.flatnonzero(self.free[:-1])
        if len(columns) <= LARGE or not (problem.has_kernels and has_large_categories(problem)):
            return None
        if len(columns) < problem.rows.columns:
            problem = problem.select_columns(columns)
        return problem if has_large_categories(problem) else None

    def _correction_by_elimination(self, levels: Problem) -> _Correction:
        """For the free columns, which `levels` has. It is infinite if some slope is left over."""
        rows, sums, (is_uniform, slack_at) = self.problem.rows, self.sums, self._slack
        gradient, slacks = sums.dual_gradient * self.free[:, None], rows.concatenate(slack_at)
        beta, condition = np.zeros_like(self.theta), 1.0
        places = np.append(np.flatnonzero(self.free[:-1]), -1)
        for k in range(rows.outputs):
            weights = rows.normalised_weights * slacks[:, 0 if is_uniform else k]
            found = eliminate(levels, weights, np.zeros(len(places)))
            violation = gradient[places, k, None] / sums.mean_abs
            beta[places, k] = found.solve(violation, 1e-6, 10 * EPSILON)[:, 0]
            condition = max(condition, found.condition)
        share, change = self._measure(beta)
        is_left = np.abs(gradient - change) > FEASIBILITY * sums.rms * self.scales
        share = np.inf if is_left[self.free].any() else share + EPSILON * condition
        return _Correction(share, change, condition)

    def _measure(self, beta: Array) -> tuple[float, Array]:
        """The largest share by which `beta` changes a `u`, and its change of the dual gradient."""
        slack_at, mean_abs = self._slack[1], self.sums.mean_abs

        def measure(chunk: Chunk) -> tuple[float, Array]:
            shares, slacks = chunk.matvec(beta), slack_at(chunk)
            largest = Maximum(np.abs(shares * (slacks > 0)).max())
            return largest, chunk.rmatvec(mean_abs * slacks * shares)

        share, change = self.problem.rows.reduce(measure)
        return float(share), change

    @cached_property
    def _slack(self) -> tuple[bool, ByChunk]:
        """Whether it is the same for all rows, and how far each `u` can change beside the mean."""
        rows, loss = self.problem.rows, self.problem.convex_loss
        dual, mean_abs = self.dual, self.sums.mean_abs
        any_target = np.ones((1, 1 + rows.has_offsets))
        # Where 0 is inside the dual bounds, all rows can change alike.
        is_uniform = all(isinstance(bound, float) for bound in loss.dual_bounds(any_target))

        def slack_of(chunk: Chunk) -> Array:
            if is_uniform:
                return np.ones((len(chunk.y), 1))
            lower, upper = loss.dual_bounds(chunk.y)
            around_zero = np.minimum(np.minimum(-lower, upper), mean_abs)
            sizes = np.abs(project_dual(loss, chunk.y, dual(chunk))[0])
            return np.asarray(np.maximum(sizes, around_zero) / mean_abs)

        slack_at = slack_of if rows.is_streamed else by_chunk(rows.concatenate(slack_of))
        return is_uniform, slack_at
