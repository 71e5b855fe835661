"""Dual coordinate ascent, a row at a time, for problems too large for a linear system.

    uᵢ ← clip(uᵢ + (zᵢ − yᵢ)·l2 / (wᵢ·‖xᵢ‖²), lower, upper),    with θ = −XᵀWu / l2

The dual is smooth only under L2. Weights without it, such as the intercept, get a proximal term,
whose centre follows them. Shalev-Shwartz and Zhang (2013), Stochastic dual coordinate ascent
methods for regularized loss minimization.
"""

import numpy as np

from minrisk.linalg import DenseBlock
from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.costs import OVERHEAD, Costs
from minrisk.solvers.convex.outcome import Outcome, Trace
from minrisk.solvers.convex.piecewise_linear.dual_feasibility import certify_dual

NAME = "dual_ascent"
MAX_ITERATIONS = 300
FEW_ITERATIONS, PER_CONDITION, USUAL_ITERATIONS = 6, 16, 30
# An iteration visits all rows, and then those near the kink, for up to this much work again.
REVISITS = 3.0


def dual_ascent(
    problem: Problem,
    controls: Controls,
    start: Array,
    budget: float = np.inf,
    until_stalled: bool = False,
) -> Outcome:
    """Gives up at its `budget`, or once its progress shows that it would cost twice that.

    `until_stalled` lets it run for as long as it is set to finish within `MAX_ITERATIONS` more.
    """
    trace, ascent = Trace(controls), _Ascent(problem, start)
    rng, best = np.random.default_rng(0), None
    target = controls.tol * problem.null
    gaps, affordable = [], budget / iteration_cost(problem)
    horizon = MAX_ITERATIONS if until_stalled else 2 * affordable
    max_iter = controls.max_iter or MAX_ITERATIONS * (4 if until_stalled else 1)
    while True:
        gaps.append(gap := ascent.iterate(rng, target))
        last = len(gaps) >= min(max_iter, max(affordable, 6))
        if len(gaps) >= max(horizon / (6 if until_stalled else 32), 6):
            last |= not _would_close(gaps, target, horizon)
        theta = ascent.theta()
        if last or gap <= target:
            outcome = certify_dual(NAME, problem, theta, ascent.dual.copy(), trace)
            trace.add(outcome.certificate.loss, outcome.certificate.objective)
            best = outcome.better_of(best)
            if last or best.is_final(problem, controls.tol):
                return best
        else:
            trace.add(ascent.loss, ascent.loss + problem.penalty.value([theta[:-1]]))


def _would_close(gaps: list[float], target: float, n_iterations: float) -> bool:
    """Whether the gap, falling as it lately has, gets down to `target` in so many iterations."""
    if min(gaps) <= 0:  # by rounding
        return gaps[-1] <= target
    half = len(gaps) // 2
    fall = min(gaps) / min(gaps[:-half])
    return bool(gaps[-1] * fall ** (n_iterations / half) <= target)


def iteration_cost(problem: Problem) -> float:
    costs = Costs.of(problem)
    return (1 + REVISITS) * (costs.product + 20 * costs.rows) + 10 * OVERHEAD


def expected_cost(problem: Problem) -> float:
    """The iterations grow with `mean‖x‖² / (rows · l2)` (Shalev-Shwartz and Zhang, 2013)."""
    rows = problem.rows
    condition = np.square(rows.design.scales[:-1]).sum() / (rows.count * problem.norms.l2)
    iterations = min(FEW_ITERATIONS + PER_CONDITION * condition, USUAL_ITERATIONS)
    if not condition:  # With no column to move, the sweeps have nothing to work with.
        return np.inf
    return float(iterations * iteration_cost(problem))


class _Ascent:
    """`unshrunk` is `prox_centre − XᵀWu / convexity`. Its soft threshold is theta."""

    def __init__(self, problem: Problem, start: Array) -> None:
        from minrisk.linalg.sparse import SparseBlock  # imports Numba

        self.problem, rows, penalty = problem, problem.rows, problem.norms
        if rows.design.is_sparse:
            self.stored = SparseBlock.of(rows.X, slice(0, rows.count)).csr_arrays()
        else:
            self.stored = DenseBlock(rows.X).csr_arrays()
        ones = np.ones((rows.columns, 1))
        squares = rows.concatenate(lambda chunk: chunk.X.squared().matvec(ones))[:, 0]
        typical = float(rows.normalised_weights @ squares) or 1.0
        lower, upper = problem.convex_loss.dual_bounds(rows.y)
        # The kernel needs these of one type, and the targets of a frame may be read-only.
        self.y = np.array(rows.y, order="C")
        self.bounds = lower + np.zeros_like(self.y), upper + np.zeros_like(self.y)

        # At this strong convexity, one row's dual can move its score by about a residual.
        natural = typical / rows.count / max(problem.null / rows.outputs, 1e-300)
        self.convexity = penalty.l2 or natural
        self.intercept_step = 0.03 * typical * problem.hypothesis.intercept
        self.steps = rows.normalised_weights / self.convexity
        self.curvatures = self.steps * (squares + self.intercept_step)
        self.has_prox_term = np.append(penalty.free | (not penalty.l2), True)
        self.prox_centre = np.where(self.has_prox_term[:, None], start, 0.0)
        self.unshrunk, self.dual = self.prox_centre.copy(), np.zeros_like(self.y)
        self.loss = 0.0

        entries = np.arange(rows.columns * rows.outputs).reshape(rows.columns, -1)
        groups = entries if penalty.groups is None else penalty.groups[:, None] + 0 * entries
        # Free columns form one more group, which is never shrunk.
        self.groups = np.where(penalty.free[:, None], entries.size, groups)
        self.thresholds = np.append(np.full(entries.size, penalty.l1 / self.convexity), 0.0)
        if not penalty.l1:
            self.thresholds = np.empty(0)

    def theta(self) -> Array:
        theta, penalty = self.unshrunk.copy(), self.problem.norms
        if penalty.l1:
            threshold = penalty.l1 / self.convexity
            kept = 1 - threshold / np.maximum(penalty.group_norms(theta[:-1]), threshold)
            theta[:-1] *= np.where(penalty.free[:, None], 1.0, kept)
        return theta

    def iterate(self, rng: np.random.Generator, target: float) -> float:
        """Returns an estimate of the gap."""
        from minrisk.solvers.convex.piecewise_linear.dual_coordinate_kernel import sweep_rows

        rows = self.problem.rows
        squares: Array = np.empty(0)
        if len(self.thresholds):
            entries = np.square(self.unshrunk[:-1]).ravel()
            squares = np.bincount(self.groups.ravel(), entries, len(self.thresholds))
        active, work, slack = np.arange(rows.count), 0.0, np.empty(rows.count)
        while True:
            rows.pool.raise_if_cancelled()
            rng.shuffle(active)
            loss, gap, largest = sweep_rows(
                self.stored,
                active,
                self.y,
                *self.bounds,
                rows.normalised_weights,
                self.steps,
                self.curvatures,
                self.intercept_step,
                self.groups,
                self.thresholds,
                squares,
                self.dual,
                self.unshrunk,
                slack,
            )
            if not work:
                self.loss, first_gap = loss, gap
            work += len(active) / rows.count
            if self.problem.norms.l2:
                self._move_prox_centre()
            active = active[slack[active] <= largest]
            if work > 1 + REVISITS or gap <= max(0.3 * target, 1e-3 * first_gap) or not len(active):
                # Without L2, moving the centre after each sweep would be unstable.
                self._move_prox_centre()
                return gap if first_gap <= 100 * target else first_gap

    def _move_prox_centre(self) -> None:
        moved = np.where(self.has_prox_term[:, None], self.theta(), 0.0)
        self.unshrunk += moved - self.prox_centre
        self.prox_centre = moved
