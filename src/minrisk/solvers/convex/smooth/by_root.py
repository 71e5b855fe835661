"""As `by_hessian`, from a square root of the Hessian. That keeps nearly dependent columns apart,
where the Hessian itself, with the square of their condition number, has lost them."""

import numpy as np
from scipy import linalg

from minrisk.arrays import Array
from minrisk.losses import Curvature
from minrisk.problem import Problem
from minrisk.rows import Chunk
from minrisk.solvers.convex.basis import RANK_TOLERANCE
from minrisk.solvers.convex.smooth.by_hessian import Subproblem
from minrisk.solvers.convex.working_set import WorkingSet


class Root:
    """An item of a reduction: `R`, with `RᵀR` the Hessian of some rows."""

    def __init__(self, rows: Array) -> None:
        self.matrix = np.linalg.qr(rows, mode="r")

    @classmethod
    def of(cls, chunk: Chunk, curvature: Curvature) -> "Root":
        columns = chunk.times(np.eye(chunk.X.shape[1] + 1)) * np.sqrt(chunk.weights)[:, None]
        roots, shares = np.sqrt(curvature.diagonal), curvature.coupling

        def part(output: int, own: Array) -> Root:
            factors = roots[:, [output]] * (own if shares is None else own - shares)
            return cls((columns[:, :, None] * factors[:, None]).reshape(len(columns), -1))

        first, *others = map(part, range(roots.shape[1]), np.eye(roots.shape[1]))
        return sum(others, first)

    def __add__(self, other: "Root") -> "Root":
        return Root(np.vstack([self.matrix, other.matrix]))


def step_by_root(
    problem: Problem, chosen: WorkingSet, theta: Array, gradient: Array, root: Array
) -> Array:
    """The step, which has digits that the sum with a large theta would lose."""
    start, slope = theta.ravel(), gradient.ravel()
    penalized = slice(chosen.penalized)
    free = slice(chosen.penalized, None if problem.hypothesis.intercept else -theta.shape[1])

    sizes = np.linalg.norm(root, axis=0)
    sizes[sizes == 0] = 1.0
    span, values, axes = np.linalg.svd(root[:, free] / sizes[free], full_matrices=False)
    kept = values > RANK_TOLERANCE
    span, inverse = span[:, kept], (axes[kept] / sizes[free]).T / values[kept]
    ties, free_slope = span.T @ root[:, penalized], inverse.T @ slope[free]

    step = np.zeros_like(start)
    if chosen.penalized:
        padding = np.diag(RANK_TOLERANCE * sizes[penalized])
        reduced = np.vstack([root[:, penalized] - span @ ties, padding])
        subproblem = _ByRoot(problem, reduced, slope[penalized] - ties.T @ free_slope, chosen.starts)
        step[penalized] = subproblem.step_from(start[penalized])
    step[free] = -inverse @ (free_slope + ties @ step[penalized])
    return step.reshape(theta.shape)


class _ByRoot(Subproblem):
    rounds = 20

    def __init__(self, problem: Problem, root: Array, slope: Array, starts: Array) -> None:
        super().__init__(problem, root.T @ root, slope, starts)
        self.root = root

    def step_from(self, start: Array) -> Array:
        x, slope = start.copy(), self.slope.copy()
        self.minimise(x)
        step = x - start
        self.slope = slope + self.root.T @ (self.root @ step)
        used, *_, last = self.direction(x)
        if (np.abs(last) < np.abs(x[used])).all():
            step[used] += last
        return np.asarray(step)

    def solve(self, used: Array, across: Array, slope: Array) -> Array:
        # Within a group, `across` is a multiple of a projection.
        scales = np.sqrt(np.bincount(self.group_of[used], across.diagonal()))[self.group_of[used]]
        ranks = np.bincount(self.group_of[used])[self.group_of[used]] - 1
        turning = across * np.where(scales > 0, np.sqrt(ranks) / scales, 0.0)
        ridge = np.sqrt(self.l2) * np.eye(len(used))
        factor = np.linalg.qr(np.vstack([self.root[:, used], ridge, turning]), mode="r")
        return np.asarray(linalg.cho_solve((factor, False), slope, check_finite=False))

    def bend(self, used: Array, changes: Array) -> tuple[Array, Array]:
        moves = self.root[:, used] @ changes
        return np.square(moves).sum(axis=0), self.root.T @ moves
