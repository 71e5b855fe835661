"""Minimises a quadratic plus `l1·‖x‖₁ + l2/2·‖x‖²`. Importing this imports Numba.

Given the signs, that is a linear system on the entries in use. Its Cholesky factor is updated as
entries come and go (Golub and Van Loan, Matrix Computations, 6.5), and kept for the next call.
"""

import numpy as np
from scipy import linalg

from minrisk.arrays import Array
from minrisk.native import compiled, helper

MAX_ROUNDS = 200
# The share of l1 below which a slope counts as 0.
PRECISION = 1e-11
# This share of its diagonal keeps dependent columns from making the system singular.
JITTER = 1e-13
# So many entries are appended in less time than a new factor takes.
FEW = 100


class ActiveSet:
    """The factor's upper triangle is that of the first `size` of the `members`."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.factor = matrix, np.empty_like(matrix)
        self.members, self.size, self.l2 = np.empty(len(matrix), np.int64), 0, 0.0
        self.jitter = JITTER

    def minimise(self, x: Array, slope: Array, l1: float, l2: float) -> None:
        """`slope` is the quadratic's gradient at `x`. Both are updated."""
        if l2 != self.l2:
            self.size, self.l2 = 0, l2
        refinements = 0
        for _ in range(MAX_ROUNDS):
            refinements = 0 if _enter(self.matrix, x, slope, l1, l2) else refinements + 1
            if refinements > 2 or not _violation(x, slope, l1, l2) > PRECISION * l1:
                return
            if (missing := int(np.count_nonzero(x)) - self.size) > 10 + self.size // 4:
                # Far from the last solution, sweeps find the signs, for about a factor's price.
                if _descend(self.matrix, x, slope, l1, l2, 3 + missing // 30):
                    return
                if missing > max(FEW, self.size):
                    self._factor(np.flatnonzero(x))
            before, state = (x.copy(), slope.copy()), (self.factor, self.members, self.size)
            self.size = _solve_on_support(self.matrix, x, slope, l1, l2, self.jitter, *state)
            if not _has_gained(*before, x, slope, l1, l2):
                # Among many dependent columns, each tiny pivot magnifies the rounding of the next.
                x[:], slope[:] = before
                self.size, self.jitter, refinements = 0, 100 * self.jitter, 0
                if self.jitter > 1:
                    self.jitter = JITTER
                    return

    def _factor(self, used: Array) -> None:
        system = self.matrix[np.ix_(used, used)]
        np.fill_diagonal(system, (system.diagonal() + self.l2) * (1 + self.jitter))
        lower, failed = linalg.lapack.dpotrf(system.T, lower=True, clean=False, overwrite_a=True)
        # Whatever it could not factor is appended later, with a floor on each pivot.
        self.size = size = 0 if failed else len(used)
        self.factor[:size, :size], self.members[:size] = lower.T[:size, :size], used[:size]


@helper
def _update(matrix: Array, x: Array, slope: Array, l1: float, l2: float, j: int) -> float:
    """Minimise along one entry. Returns the slope that it had."""
    steep = matrix[j, j] + l2
    target = matrix[j, j] * x[j] - slope[j]
    moved = np.sign(target) * max(abs(target) - l1, 0.0) / steep if steep > 0 else 0.0
    change, x[j], row = moved - x[j], moved, matrix[j]
    if change != 0:
        for other in range(len(x)):
            slope[other] += change * row[other]
    return float(abs(change) * steep)


@compiled
def _descend(matrix: Array, x: Array, slope: Array, l1: float, l2: float, sweeps: int) -> bool:
    """Coordinate descent. Returns whether it converged."""
    for _ in range(sweeps):
        largest = 0.0
        for j in range(len(x)):
            largest = max(largest, _update(matrix, x, slope, l1, l2, j))
        if not largest > PRECISION * l1:
            return True
    return False


@compiled
def _enter(matrix: Array, x: Array, slope: Array, l1: float, l2: float) -> bool:
    """Moves the entries at 0 that have cause to. Returns whether there were any.

    An entry without curvature goes to 0, since it would make the factor singular.
    """
    entered = False
    for j in range(len(x)):
        if (x[j] == 0 and abs(slope[j]) > (1 + PRECISION) * l1) or matrix[j, j] + l2 == 0:
            entered |= _update(matrix, x, slope, l1, l2, j) > 0
    return entered


@compiled
def _has_gained(start: Array, first: Array, x: Array, slope: Array, l1: float, l2: float) -> bool:
    """Whether the objective is no higher than at the `start`, where the slope was `first`."""
    rise, size = 0.0, 0.0
    for j in range(len(x)):
        mean = (first[j] + slope[j] + l2 * (x[j] + start[j])) / 2
        rise += (x[j] - start[j]) * mean + l1 * (abs(x[j]) - abs(start[j]))
        size += abs(start[j]) * (abs(first[j]) + l1)
    return bool(-np.inf < rise <= 1e-12 * size)


@compiled
def _violation(x: Array, slope: Array, l1: float, l2: float) -> float:
    largest = 0.0
    for j in range(len(x)):
        own = abs(slope[j] + l2 * x[j] + l1 * np.sign(x[j])) - l1 * (x[j] == 0)
        largest = max(largest, own)
    return largest


@compiled
def _solve_on_support(
    matrix: Array,
    x: Array,
    slope: Array,
    l1: float,
    l2: float,
    jitter: float,
    factor: Array,
    members: Array,
    size: int,
) -> int:
    """Newton steps on the entries in use. One that reaches 0 leaves. Returns how many stay."""
    start, absent, step = x.copy(), x != 0, np.empty(len(x))
    for place in range(size - 1, -1, -1):
        absent[members[place]] = False
        if x[members[place]] == 0:
            size = _delete(factor, members, size, place)
    for j in range(len(x)):
        if absent[j]:
            size = _append(matrix, l2, jitter, factor, members, size, j)

    left = 1.0
    while size:
        for place in range(size):
            j = members[place]
            step[place] = -left * (slope[j] + l2 * start[j] + l1 * np.sign(start[j]))
        _forward(factor, step, size)
        _backward(factor, step, size)
        length, first = 1.0, -1
        for place in range(size):
            j = members[place]
            if step[place] * start[j] < 0 and abs(x[j]) < length * abs(step[place]):
                length, first = abs(x[j] / step[place]), place
        for place in range(size):
            x[members[place]] += length * step[place]
        if first < 0:
            break
        x[members[first]], left = 0.0, left * (1 - length)
        size = _delete(factor, members, size, first)

    for j in range(len(x)):
        change = x[j] - start[j]
        if change != 0:
            row = matrix[j]
            for other in range(len(x)):
                slope[other] += change * row[other]
    return size


@compiled
def _append(
    matrix: Array, l2: float, jitter: float, factor: Array, members: Array, size: int, j: int
) -> int:
    column = np.empty(size)
    for place in range(size):
        column[place] = matrix[j, members[place]]
    _forward(factor, column, size)
    pivot = matrix[j, j] + l2
    floor = jitter * pivot
    for place in range(size):
        factor[place, size] = column[place]
        pivot -= column[place] ** 2
    factor[size, size], members[size] = np.sqrt(max(pivot, 0.0) + floor), j
    return size + 1


@compiled
def _forward(factor: Array, right: Array, size: int) -> None:
    for i in range(size):
        right[i] = solved = right[i] / factor[i, i]
        row, rest = factor[i, i + 1 : size], right[i + 1 : size]
        for j in range(len(row)):
            rest[j] -= solved * row[j]


@compiled
def _backward(factor: Array, right: Array, size: int) -> None:
    for i in range(size - 1, -1, -1):
        total, row, rest = 0.0, factor[i, i + 1 : size], right[i + 1 : size]
        for j in range(len(row)):
            total += row[j] * rest[j]
        right[i] = (right[i] - total) / factor[i, i]


@compiled
def _delete(factor: Array, members: Array, size: int, place: int) -> int:
    """Without its column the factor has entries below the diagonal, which rotations remove."""
    for i in range(place):
        row = factor[i, place:size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    carried = np.empty(size)
    for j in range(place + 1, size):
        carried[j] = factor[place, j]
    for i in range(place, size - 1):
        members[i] = members[i + 1]
        upper, lower, rotated = carried[i + 1 :], factor[i + 1, i + 1 : size], factor[i, i:size]
        length = np.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cosine, sine = upper[0] / length, lower[0] / length
        for j in range(len(lower)):
            rotated[j] = cosine * upper[j] + sine * lower[j]
            upper[j] = cosine * lower[j] - sine * upper[j]
    return size - 1
