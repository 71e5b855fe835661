"""Coordinate descent on a quadratic plus `l1·Σ‖x_g‖ + l2/2·‖x‖²`. Importing this imports Numba.

    xⱼ ← S(Hⱼⱼ·xⱼ − gⱼ, l1) / (Hⱼⱼ + l2),  with the soft threshold S(t, λ) = sign(t)·max(|t| − λ, 0)

A group moves as a block, under a diagonal bound on its Hessian. The order is random while that
converges quickly, and then fixed, so that Anderson acceleration can combine the iterates.
Friedman, Hastie and Tibshirani (2010), Regularization paths for generalized linear models via
coordinate descent. Bertrand and Massias (2021), Anderson acceleration of coordinate descent.
"""

import numpy as np

from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.runtime.native import compiled, helper
from minrisk.solvers.convex.cholesky import cholesky
from minrisk.solvers.convex.working_set import WorkingSet

SHUFFLED_SWEEPS, MAX_SWEEPS, SWEEPS_PER_ROUND = 6, 200, 5
# The order stays random while so many sweeps leave at most this share of the slope.
SLOW_RATE = 0.15
NO_ROWS = np.empty(0, np.uint32)
# The columns' values, their rows (none if dense), and where each column starts and ends.
Columns = tuple[Array, Array, Array, Array]


class CoordinateDescent:
    """The `model` is theta and the gradient of the chosen columns without L2, and the curvature.

    `x` is the present point. `state` is the change of the scores times their weighted curvature.
    """

    def __init__(
        self, problem: Problem, chosen: WorkingSet, stored: Columns, model: tuple[Array, ...]
    ) -> None:
        theta, gradient, diagonal = model
        rows, outputs, is_coupled = problem.rows, theta.shape[1], problem.loss.coupled
        self.problem, self.chosen = problem, chosen
        self.start, self.gradient = theta.ravel(), gradient.ravel()
        self.x, self.state = self.start.copy(), np.zeros((outputs + is_coupled, rows.count))
        self.curvatures = np.ascontiguousarray(diagonal.T * rows.normalised_weights)
        self.coupling = np.ascontiguousarray(diagonal.T if is_coupled else np.empty((0, 0)))
        self.stored = stored
        singles = np.arange(chosen.penalized, theta[:-1].size + 1)
        self.starts = np.append(chosen.starts[:-1], singles)
        self.rng = np.random.default_rng(0)
        # The largest slope that each sweep has met.
        self.slopes: list[float] = []
        self.order = self.rng.permutation(len(chosen.starts) - 1)

        # With single weights the intercept follows each move exactly, as if it were centred.
        self.is_centred = outputs == 1 and not problem.norms.is_grouped
        self.solves_free_rows = self.is_centred and not problem.penalty.free.any()
        own = self.curvatures * (1 - self.coupling) if is_coupled else self.curvatures
        total = own.sum() * problem.hypothesis.intercept * self.is_centred
        self.inverse_total = 1 / total if total else 0.0
        sums, bounds = column_moments(self.stored, own, self.starts)
        # Across outputs, the Hessian of softmax is at most twice its diagonal.
        bounds *= 2 if is_coupled and problem.norms.is_grouped else 1
        bounds = np.maximum(bounds - self.inverse_total * sums**2, 1e-14 * bounds)
        self.sums, self.lipschitz = sums, np.append(bounds, own.sum(axis=1))

    @property
    def theta(self) -> Array:
        x = self.x.copy()
        x[-1] -= self.inverse_total * self._intercept_slope(x)
        return x.reshape(-1, len(self.curvatures))

    def descend(self, target: float, max_sweeps: float) -> bool:
        """Until no slope exceeds the target. Returns whether `max_sweeps` were enough."""
        max_sweeps, slopes = min(max_sweeps, MAX_SWEEPS), self.slopes
        while slopes[-1] > target and self.sweeps < max_sweeps:
            if len(slopes) > SHUFFLED_SWEEPS and slopes[-1] > SLOW_RATE * slopes[-SHUFFLED_SWEEPS]:
                break
            self.rng.shuffle(self.order)
            self.sweep(everything=True)
        if not slopes[-1] > target:
            return True
        while self.sweeps + SWEEPS_PER_ROUND <= max_sweeps:
            points, states = [self.x.copy()], []
            for sweep in range(SWEEPS_PER_ROUND):
                if not self.sweep(everything=sweep == 0) > target:
                    if sweep == 0:
                        return True
                    break
                points.append(self.x.copy())
                states.append(self.state.copy())
            else:
                self._anderson_extrapolate(np.array(points), np.array(states))
        # This restores the zeros that the extrapolation has blurred.
        return not self.sweep(everything=True) > target

    @property
    def sweeps(self) -> int:
        return len(self.slopes)

    def sweep(self, *, everything: bool) -> float:
        """Returns the largest slope that it met."""
        self.problem.rows.pool.raise_if_cancelled()
        penalty, groups, x, visited = self.problem.norms, len(self.order), self.x, self.order
        if not everything:
            visited = visited[np.logical_or.reduceat(x != 0, self.starts)[visited]]
        passes = [(visited, float(penalty.l1), float(penalty.l2))]
        if len(free := np.arange(groups, len(self.starts) - 1)):
            passes.append((free, 0.0, 0.0))
        by_row = self.curvatures, self.coupling, self.state
        vectors, centring = (x, self.gradient, self.lipschitz), (self.sums, self.inverse_total)
        shared = self.stored, by_row, vectors, centring
        slopes = [sweep_columns(*shared, self._intercept_slope(x), self.starts, *p) for p in passes]
        if self.problem.hypothesis.intercept and not self.is_centred:
            starts, count = np.arange(len(self.curvatures) + 1), self.problem.rows.count
            ends = np.array([0, count], dtype=np.uint64)
            ones = np.ones(count, self.stored[0].dtype), NO_ROWS, ends[:1], ends[1:]
            x, gradient, lipschitz = (vector[self.starts[-1] :] for vector in vectors)
            intercept = ones, by_row, (x, gradient, lipschitz), (np.zeros_like(x), 0.0)
            slopes.append(sweep_columns(*intercept, 0.0, starts, starts[:-1], 0.0, 0.0))
        self.slopes.append(max(slopes))
        return self.slopes[-1]

    def model_change(self) -> float:
        """How much the model has changed so far."""
        return self._value(self.x, self.state) - self._value(self.start, None)

    def _intercept_slope(self, x: Array) -> float:
        """If the columns are centred, the slope that moving them alone would leave it."""
        change = (x - self.start)[:-1]
        return float(self.gradient[-1] + self.sums @ change) if self.is_centred else 0.0

    def _anderson_extrapolate(self, points: Array, states: Array) -> None:
        steps = np.diff(points, axis=0) * np.sqrt(self.lipschitz)
        products = steps @ steps.T
        coefficients = cholesky(products, 1e-12 * products.diagonal())(np.ones(len(steps)))
        coefficients /= coefficients.sum()
        mixed = coefficients @ points[1:], np.tensordot(coefficients, states, 1)
        if self._value(*mixed) < self._value(self.x, self.state):
            self.x, self.state = mixed

    def _value(self, x: Array, state: Array | None) -> float:
        penalty, weights = self.problem.norms, x[: self.chosen.penalized]
        squares = np.add.reduceat(np.append(np.square(weights), 0.0), self.chosen.starts)
        regularization = penalty.l1 * np.sqrt(squares).sum() + penalty.l2 / 2 * squares.sum()
        if state is None:
            return float(regularization)
        own = state[: len(self.curvatures)]
        curvature = np.vdot(own, own / np.maximum(self.curvatures, 1e-300))
        if self.problem.loss.coupled:
            weights = np.maximum(self.problem.rows.normalised_weights, 1e-300)
            curvature -= state[-1] @ (state[-1] / weights)
        curvature -= self.inverse_total * self._intercept_slope(x) ** 2
        return float(self.gradient @ (x - self.start) + curvature / 2 + regularization)


def stored_columns(problem: Problem, columns: Array, for_folds: bool) -> Columns:
    design = problem.rows.design
    if design.is_sparse:
        matrix = design.csc
        rows = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        firsts, lasts = (matrix.indptr[at].astype(np.uint64) for at in (columns, columns + 1))
        return matrix.data, rows, firsts, lasts
    values = (design.by_columns if for_folds else design.X).T
    if not values.flags.c_contiguous:
        values, columns = design.take_columns(columns).T, np.arange(len(columns))
    firsts = (columns * problem.rows.count).astype(np.uint64)
    return values.ravel(), NO_ROWS, firsts, firsts + np.uint64(problem.rows.count)


@helper
def _group_soft_threshold(
    targets: Array, lipschitz: Array, first: int, last: int, l1: float, l2: float
) -> None:
    """Replace a group's `targets` by `argmin lipschitz/2·x² − targets·x + penalty(x)`."""
    if last - first == 1:
        target, curvature = targets[first], lipschitz[first] + l2
        soft_threshold = np.sign(target) * max(abs(target) - l1, 0.0)
        targets[first] = soft_threshold / curvature if curvature > 0 else 0.0
        return
    square, largest_curvature = 0.0, 0.0
    for m in range(first, last):
        square += targets[m] ** 2
        largest_curvature = max(largest_curvature, lipschitz[m] + l2)
    if square <= l1 * l1 or largest_curvature == 0:
        targets[first:last] = 0.0
        return
    # The group's norm solves an equation that Newton's method approaches from below.
    norm = (np.sqrt(square) - l1) / largest_curvature
    for _ in range(50):
        total, slope = 0.0, 0.0
        for m in range(first, last):
            divisor = (lipschitz[m] + l2) * norm + l1
            total += (targets[m] / divisor) ** 2
            slope += (targets[m] / divisor) ** 2 * (lipschitz[m] + l2) / divisor
        growth = total * (np.sqrt(total) - 1) / slope
        if not 1e-15 * norm < growth < np.inf:
            break
        norm += growth
    for m in range(first, last):
        targets[m] *= norm / ((lipschitz[m] + l2) * norm + l1)


@compiled
def sweep_hessian(
    matrix: Array, x: Array, slope: Array, lipschitz: Array, starts: Array, l1: float, l2: float
) -> float:
    """`slope` is the quadratic's gradient at `x`. Both are updated."""
    targets, largest = np.empty_like(x), 0.0
    for group in range(len(starts) - 1):
        first, last = starts[group], starts[group + 1]
        for m in range(first, last):
            targets[m] = lipschitz[m] * x[m] - slope[m]
        _group_soft_threshold(targets, lipschitz, first, last, l1, l2)
        for m in range(first, last):
            change = targets[m] - x[m]
            if change != 0:
                largest = max(largest, abs(change) * (lipschitz[m] + l2))
                x[m] = targets[m]
                for other in range(len(x)):
                    slope[other] += change * matrix[m, other]
    return largest


@compiled
def sweep_columns(
    stored: Columns,
    by_row: tuple[Array, Array, Array],
    vectors: tuple[Array, Array, Array],
    centring: tuple[Array, float],
    intercept_slope: float,
    starts: Array,
    visited: Array,
    l1: float,
    l2: float,
) -> float:
    """One pass over the `visited` groups.

    `curvatures` are weighted, by output and row, and `state` is those times the change of the
    scores. With a coupled loss's `probabilities`, its last row is the sum of the others.
    With an `inverse_total` above 0, the intercept is always at its best.
    """
    (curvatures, probabilities, state), (x, gradient, lipschitz) = by_row, vectors
    sums, inverse_total = centring
    values, rows, firsts, lasts = stored
    outputs, targets, largest = len(curvatures), np.empty_like(x), 0.0
    for group in visited:
        first, last = starts[group], starts[group + 1]
        for m in range(first, last):
            j, k = (m, 0) if outputs == 1 else divmod(m, outputs)
            start, slope = firsts[j], gradient[m] - sums[m] * inverse_total * intercept_slope
            if len(probabilities):
                for at in range(start, lasts[j]):
                    i = rows[at] if len(rows) else at - start
                    slope += values[at] * (state[k, i] - probabilities[k, i] * state[-1, i])
            elif len(rows):
                for at in range(start, lasts[j]):
                    slope += values[at] * state[k, rows[at]]
            else:
                for i in range(lasts[j] - start):
                    slope += values[start + i] * state[k, i]
            targets[m] = lipschitz[m] * x[m] - slope
        _group_soft_threshold(targets, lipschitz, first, last, l1, l2)
        for m in range(first, last):
            change = targets[m] - x[m]
            if change == 0:
                continue
            largest = max(largest, abs(change) * (lipschitz[m] + l2))
            x[m], intercept_slope = targets[m], intercept_slope + change * sums[m]
            j, k = (m, 0) if outputs == 1 else divmod(m, outputs)
            start = firsts[j]
            if len(probabilities):
                for at in range(start, lasts[j]):
                    i = rows[at] if len(rows) else at - start
                    state[k, i] += change * values[at] * curvatures[k, i]
                    state[-1, i] += change * values[at] * curvatures[k, i]
            elif len(rows):
                for at in range(start, lasts[j]):
                    state[k, rows[at]] += change * values[at] * curvatures[k, rows[at]]
            else:
                for i in range(lasts[j] - start):
                    state[k, i] += change * values[start + i] * curvatures[k, i]
    return largest


@compiled
def column_moments(stored: Columns, curvatures: Array, starts: Array) -> tuple[Array, Array]:
    """The columns' weighted sums, and Gershgorin's diagonal bound on each group's Hessian.

    The bound is exact for single weights, and for one-hot columns.
    """
    values, rows, firsts, lasts = stored
    outputs = len(curvatures)
    sums, bounds = np.empty(starts[-1]), np.empty(starts[-1])
    overlap = np.zeros(curvatures.shape[1])
    for group in range(len(starts) - 1):
        first, last = starts[group], starts[group + 1]
        columns = range(first // outputs, (last - 1) // outputs + 1)
        several = len(columns) > 1
        for j in range(columns.start, columns.stop if several else 0):
            for at in range(firsts[j], lasts[j]):
                overlap[rows[at] if len(rows) else at - firsts[j]] += abs(values[at])
        for m in range(first, last):
            j, k = divmod(m, outputs)
            start, total, bound = firsts[j], 0.0, 0.0
            if len(rows) or several:
                for at in range(start, lasts[j]):
                    i, size = rows[at] if len(rows) else at - start, abs(values[at])
                    total += values[at] * curvatures[k, i]
                    bound += size * (overlap[i] if several else size) * curvatures[k, i]
            else:
                for i in range(lasts[j] - start):
                    weighted = values[start + i] * curvatures[k, i]
                    total, bound = total + weighted, bound + weighted * values[start + i]
            sums[m], bounds[m] = total, bound
        for j in range(columns.start, columns.stop if several else 0):
            for at in range(firsts[j], lasts[j]):
                overlap[rows[at] if len(rows) else at - firsts[j]] = 0.0
    return sums, bounds
