"""Minimises a quadratic model plus a sparse penalty, on too many weights for a Hessian.

Coordinate descent runs on the columns themselves. A random order is best where it converges
quickly. After that the order is fixed, so that Anderson's extrapolation can combine the iterates.
"""

import numpy as np

from minrisk.arrays import Array
from minrisk.problem import Problem
from minrisk.solvers.convex.factor import cholesky
from minrisk.solvers.convex.smooth.model import ByChunk
from minrisk.solvers.convex.smooth.sweeps import steepness, sweep_columns
from minrisk.solvers.convex.working_set import WorkingSet

SHUFFLED_SWEEPS, MAX_ROUNDS, SWEEPS_PER_ROUND = 12, 40, 5
NO_ROWS = np.empty(0, np.uint32)


def minimise_by_columns(
    problem: Problem,
    chosen: WorkingSet,
    theta: Array,
    gradient: Array,
    curvatures: ByChunk,
    accuracy: float,
    tol: float,
) -> tuple[Array, bool]:
    """The arguments are as for `minimise_by_hessian`. Also returns whether it converged."""
    model = _Model(problem, chosen, theta, gradient, curvatures)
    x, state = theta.ravel().copy(), np.zeros((theta.shape[1] + 1, problem.rows.count))
    largest = model.sweep(x, state, everything=True)
    # The gap is about the null objective times the slope that is left, as a share of l1.
    target = max(accuracy * largest, min(0.3 * tol * problem.norms.l1, 0.1 * largest))
    rng = np.random.default_rng(0)
    for _ in range(SHUFFLED_SWEEPS):
        model.order = rng.permutation(model.order)
        if not model.sweep(x, state, everything=False) > target:
            return x.reshape(theta.shape), True
    for _ in range(MAX_ROUNDS):
        points, states = [x.copy()], []
        for sweep in range(SWEEPS_PER_ROUND):
            if not model.sweep(x, state, everything=sweep == 0) > target:
                if sweep == 0:
                    return x.reshape(theta.shape), True
                break
            points.append(x.copy())
            states.append(state.copy())
        else:
            steps = np.diff(points, axis=0) * np.sqrt(model.steep)
            products = steps @ steps.T
            mix = cholesky(products, 1e-12 * products.diagonal())(np.ones(len(steps)))
            mix /= mix.sum()
            mixed = mix @ np.array(points[1:]), np.tensordot(mix, states, 1)
            if model.value(*mixed) < model.value(x, state):
                x, state = mixed
    model.sweep(x, state, everything=True)
    return x.reshape(theta.shape), False


class _Model:
    def __init__(
        self,
        problem: Problem,
        chosen: WorkingSet,
        theta: Array,
        gradient: Array,
        second_derivatives: ByChunk,
    ) -> None:
        rows, outputs = problem.rows, theta.shape[1]
        self.problem, self.chosen = problem, chosen
        self.start, self.gradient = theta.ravel(), gradient.ravel()
        diagonal = np.concatenate([part.diagonal for part in second_derivatives.values()])
        self.second_derivatives = np.ascontiguousarray(diagonal.T * rows.normalised_weights)
        self.coupling = np.ascontiguousarray(
            diagonal.T if problem.loss.coupled else np.empty((0, 0))
        )

        own = (
            self.second_derivatives * (1 - self.coupling)
            if problem.loss.coupled
            else self.second_derivatives
        )
        # Across outputs, the Hessian of softmax is at most twice its diagonal.
        factor = 2 if problem.loss.coupled and problem.norms.is_grouped else 1
        self.stored = _stored_columns(problem, chosen.columns)
        self.starts = np.append(
            chosen.starts[:-1], np.arange(chosen.penalized, theta[:-1].size + 1)
        )
        self.steep = np.append(factor * steepness(self.stored, own, self.starts), own.sum(axis=1))
        ends = np.array([0, rows.count], dtype=np.uint64)
        self.ones = np.ones(rows.count, self.stored[0].dtype), NO_ROWS, ends[:1], ends[1:]
        self.intercept_starts = np.arange(outputs + 1)
        self.order = np.random.default_rng(1).permutation(len(chosen.starts) - 1)

    def sweep(self, x: Array, state: Array, *, everything: bool) -> float:
        self.problem.rows.team.check()
        penalty, groups = self.problem.norms, len(self.order)
        shared = self.second_derivatives, self.coupling, state
        vectors = x, self.gradient, self.steep
        in_use = np.logical_or.reduceat(x != 0, self.starts)[:groups]
        visited = self.order if everything else self.order[in_use[self.order]]
        strengths = float(penalty.l1), float(penalty.l2)
        slopes = [sweep_columns(self.stored, *shared, *vectors, self.starts, visited, *strengths)]
        if len(free := np.arange(groups, len(self.starts) - 1)):
            slopes.append(
                sweep_columns(self.stored, *shared, *vectors, self.starts, free, 0.0, 0.0)
            )
        if self.problem.hypothesis.intercept:
            starts = self.intercept_starts
            x, gradient, steep = (vector[self.starts[-1] :] for vector in vectors)
            slopes.append(
                sweep_columns(self.ones, *shared, x, gradient, steep, starts, starts[:-1], 0.0, 0.0)
            )
        return max(slopes)

    def value(self, x: Array, state: Array) -> float:
        penalty, weights = self.problem.norms, x[: self.chosen.penalized]
        curvature = np.sum(
            np.square(state[:-1]) / self.second_derivatives, where=self.second_derivatives > 0
        )
        curvature -= np.sum(np.square(state[-1]) / self.problem.rows.normalised_weights)
        squares = np.add.reduceat(np.append(np.square(weights), 0.0), self.chosen.starts)
        restraint = penalty.l1 * np.sqrt(squares).sum() + penalty.l2 / 2 * squares.sum()
        return float(self.gradient @ (x - self.start) + curvature / 2 + restraint)


def _stored_columns(problem: Problem, columns: Array) -> tuple[Array, Array, Array, Array]:
    design = problem.rows.design
    if design.is_sparse:
        matrix = design.by_columns
        rows = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        firsts, lasts = (matrix.indptr[at].astype(np.uint64) for at in (columns, columns + 1))
        return matrix.data, rows, firsts, lasts
    starts = (np.arange(len(columns) + 1) * problem.rows.count).astype(np.uint64)
    return design.X.T[columns].ravel(), NO_ROWS, starts[:-1], starts[1:]
