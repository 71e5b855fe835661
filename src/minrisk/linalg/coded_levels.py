"""Normal equations in the levels of some categories alone: `(DᵀWD + Λ)·a = r`, for one-hot `D`.

A row has one level of each category, so a category's own block is diagonal. The largest is
eliminated. What it leaves of the others, the Schur complement, is factored if it is small, and is
otherwise solved by conjugate gradients. For two categories that is a graph's Laplacian.
Abowd, Creecy and Kramarz (2002), Computing person and firm effects using linked longitudinal
employer-employee data. Importing this imports Numba.
"""

from functools import cached_property
from itertools import combinations, pairwise

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from minrisk.linalg.simd import SIMD_WIDTH, fma, load, padded, store, zeros
from minrisk.runtime.arrays import Array
from minrisk.runtime.native import compiled

# A level depends on the others if they leave less than this share of its weight.
PIVOT_TOLERANCE = 1e-12
# Conjugate gradients end at this share of the right side, or after so many products.
RESIDUAL, MAX_PRODUCTS = 1e-13, 20_000
# They cost about this many nanoseconds for each cell. A factor that costs less is taken.
COST_PER_CELL, NEGLIGIBLE = 150, 2e6


class CrossTable:
    """The cells, which are the pairs of levels that share a row, as an upper triangle in CSR form.

    `levels` has a row for each category, the largest first. Category k has the numbers from
    `edges[k]` up to `edges[k + 1]`. The `pinned` levels have no weight of their own, and stay at 0.
    """

    def __init__(self, levels: Array, edges: Array, pinned: Array) -> None:
        self.levels, self.edges, self.pinned = levels, edges, pinned
        self.first, self.rest = int(edges[1]), int(edges[-1] - edges[1])
        counts, columns, self.slots = [], [np.empty(0, np.uint32)], []
        for k, (start, stop) in enumerate(pairwise(edges[:-1].tolist())):
            own, later = levels[k] - np.uint32(start), levels[k + 1 :] - np.uint32(self.first)
            found = find_cells(own, later, stop - start, self.rest)
            counts.append(found[0])
            columns.append(found[1])
            self.slots.append(found[2])
        sizes = np.concatenate([*counts, np.zeros(edges[-1] - edges[-2], np.int64)])
        self.starts, self.columns = np.append(0, np.cumsum(sizes)), np.concatenate(columns)
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        pairs = float(np.square(sizes[: self.first], dtype=float).sum())
        cost = pairs / 2 + self.rest**3 / 40 + 10 * self.rest**2
        self.is_factored = cost <= COST_PER_CELL * len(self.columns) + NEGLIGIBLE

    def level_sums(self, values: Array) -> Array:
        """`Dᵀ·values`, for a number in each row."""
        sums = np.zeros(self.edges[-1])
        add_at(sums, self.levels, values)
        sums[self.pinned] = 0.0
        return sums

    def cell_sums(self, values: Array) -> Array:
        sums = np.zeros(len(self.columns))
        for start, slots in zip(self.starts[self.edges], self.slots, strict=False):
            add_at(sums[start:], slots, values)
        if self.pinned.any():
            sums[self.pinned[self.owners] | self.pinned[self.first :][self.columns]] = 0.0
        return sums


class LevelSystem:
    """The equations under some `weights` of the rows, and a `ridge` for each level."""

    def __init__(self, table: CrossTable, weights: Array, ridge: Array) -> None:
        self.table, self.weights, self.ridge, first = table, weights, ridge, table.first
        self.diagonal, self.cells = table.level_sums(weights) + ridge, table.cell_sums(weights)
        self.inverse = np.divide(1, self.diagonal, np.zeros(len(ridge)), where=self.diagonal > 0)
        if table.rest:
            count = table.starts[first]
            stored = self.cells[:count], table.columns[:count].view(np.int32)
            starts = table.starts[: first + 1].astype(np.int32)
            self.cross = sparse.csr_array((*stored, starts), (first, table.rest))

    def solve(
        self, right: Array, start: Array | None = None, share: float = RESIDUAL, floor: float = 0.0
    ) -> Array:
        """Some solution for each column of `right`, which must have one.

        Iterations go from a `start`, until the residual is that `share` of the right side or is
        down to the `floor`. Both are measured with the diagonal scaled to 1.
        """
        first, solution = self.table.first, right * self.inverse[:, None]
        if not self.table.rest:
            return np.asarray(solution)
        reduced = right[first:] - self.cross.T @ solution[:first]
        if self.table.is_factored:
            factor, kept, scales = self._factor
            solution[first:] = 0.0
            if len(kept):
                found = linalg.lapack.dpotrs(factor, reduced[kept] * scales, lower=True)[0]
                solution[first + kept] = found * scales
        else:
            target = np.maximum(share**2 * _dots(right, solution), floor**2)
            solution[first:] = self._iterate(reduced, start, target)
        solution[:first] -= self.inverse[:first, None] * (self.cross @ solution[first:])
        return np.asarray(solution)

    @cached_property
    def nullity(self) -> int:
        """How many of the levels that have weight depend on the others.

        Without a factor it counts the sets that no row connects. That is exact for two categories,
        and can be too few for more.
        """
        table, is_used = self.table, self.diagonal > 0
        if not table.rest:
            return 0
        if table.is_factored:
            return int(is_used[table.first :].sum()) - len(self._factor[1])
        category = np.repeat(np.arange(len(table.levels)), np.diff(table.edges))
        partners, sets = table.columns + table.first, np.zeros(len(table.levels), int)
        for one, other in combinations(range(len(sets)), 2):
            kept = (category[table.owners] == one) & (category[partners] == other)
            kept &= self.cells > 0
            stored = self.cells[kept], (table.owners[kept], partners[kept])
            labels = connected_components(sparse.coo_array(stored, (len(category),) * 2), False)[1]
            anchored = labels[self.ridge > 0]
            found = np.setdiff1d(labels[is_used & (category == other)], anchored)
            sets[other] = max(sets[other], len(found))
        return int(sets.sum())

    def null_vectors(self, count: int) -> Array:
        """Random ones: what the equations cannot recover of random effects. Unused levels get 0."""
        effects = np.random.default_rng(0).normal(size=(count, len(self.ridge)))
        effects *= self.diagonal > 0
        scores = (self.weights * one[self.table.levels].sum(axis=0) for one in effects)
        right = np.array(list(map(self.table.level_sums, scores))) + self.ridge * effects
        return np.asarray(effects.T - self.solve(right.T))

    @property
    def _triangle(self) -> tuple[Array, Array, Array, Array]:
        table = self.table
        return table.starts.view(np.uint64), table.columns, self.cells, self.inverse[: table.first]

    @cached_property
    def _factor(self) -> tuple[Array, Array, Array]:
        """A pivoted Cholesky factor, the independent levels that it has, and their scales."""
        first = self.table.first
        half, scales = np.zeros((self.table.rest,) * 2), np.sqrt(self.inverse[first:])
        _add_half_complement(*self._triangle, half)
        matrix = (half + half.T + np.diag(self.diagonal[first:])) * scales * scales[:, None]
        factor, pivots, rank, _ = linalg.lapack.dpstrf(matrix.T, PIVOT_TOLERANCE, lower=True)
        # LAPACK takes the first pivot whatever its size.
        rank *= bool(matrix.diagonal().max() > PIVOT_TOLERANCE)
        kept = pivots[:rank] - 1
        return np.asfortranarray(factor[:rank, :rank]), kept, scales[kept, None]

    @cached_property
    def _complement_diagonals(self) -> tuple[Array, Array]:
        """The diagonal less what levels with a single cell take of it, and the preconditioner."""
        table, cross = self.table, self.cross
        owners, own = table.owners[: cross.nnz], self.diagonal[table.first :]
        taken = cross.data**2 * self.inverse[owners]
        is_single = (np.diff(cross.indptr) == 1)[owners]
        whole = own - np.bincount(cross.indices, taken, table.rest)
        inverse = np.divide(1, whole, np.zeros(table.rest), where=whole > PIVOT_TOLERANCE * own)
        partial = own - np.bincount(cross.indices, taken * is_single, table.rest)
        return partial[:, None], inverse[:, None]

    def _iterate(self, right: Array, start: Array | None, target: Array) -> Array:
        """Conjugate gradients for each column, with the complement's diagonal to precondition."""
        (diagonal, inverse), (count, width) = self._complement_diagonals, right.shape
        scales = self.inverse[self.table.first :, None] * (inverse > 0)

        def product(direction: Array) -> Array:
            wide = padded(direction)
            _add_complement_product(*self._triangle, wide, out := zeros(count, wide.shape[1]))
            return np.asarray(out[:, :width] + diagonal * direction)

        solution = np.zeros(right.shape) if start is None else start[-count:] * (inverse > 0)
        residual = right.copy() if start is None else right - product(solution)
        direction, rho = np.zeros(right.shape), np.ones(width)
        is_open = np.ones(width, bool)
        for _ in range(MAX_PRODUCTS):
            is_open &= _dots(residual, scales * residual) > target
            if not is_open.any():
                break
            preconditioned = inverse * residual
            before, rho = rho, np.where(is_open, _dots(residual, preconditioned), 1.0)
            direction = preconditioned + is_open * rho / before * direction
            curvature = _dots(direction, change := product(direction))
            # A direction that is flat to within rounding cannot lower the residual.
            is_open &= curvature > 1e-15 * _dots(direction, diagonal * direction)
            alpha = np.divide(rho, curvature, np.zeros(width), where=is_open)
            solution += alpha * direction
            residual -= alpha * change
        return solution


@compiled
def _dots(one: Array, other: Array) -> Array:
    sums = np.zeros(one.shape[1])
    for k in range(len(sums)):
        total = 0.0
        for i in range(len(one)):
            total += one[i, k] * other[i, k]
        sums[k] = total
    return sums


@compiled
def add_at(sums: Array, places: Array, values: Array) -> None:
    """Adds the values once for each row of `places`."""
    for own in places:
        for i in range(len(values)):
            sums[own[i]] += values[i]


@compiled
def find_cells(owners: Array, partners: Array, size: int, width: int) -> tuple[Array, Array, Array]:
    """Numbers the distinct pairs of a row's owner, below `size`, with each of its partners.

    Returns how many cells each owner has, each cell's partner, and the cell of each pair.
    """
    ends, order = np.zeros(size + 1, np.int64), np.empty(len(owners), np.uint32)
    for owner in owners:
        ends[owner + 1] += 1
    for j in range(size):
        ends[j + 1] += ends[j]
    for i, owner in enumerate(owners):
        order[ends[owner]] = i
        ends[owner] += 1
    counts, latest = np.zeros(size, np.int64), np.full(width, -1)
    columns, slots = np.empty(partners.size, np.uint32), np.empty(partners.shape, np.uint32)
    count = start = 0
    for j in range(size):
        first = count
        for k in range(len(partners)):
            for i in order[start : ends[j]]:
                partner = partners[k, i]
                if latest[partner] < first:
                    latest[partner], columns[count] = count, partner
                    count += 1
                slots[k, i] = latest[partner]
        counts[j], start = count - first, ends[j]
    return counts, columns[:count], slots


@compiled
def _add_half_complement(
    starts: Array, columns: Array, cells: Array, inverse: Array, out: Array
) -> None:
    """With its transpose and the levels' own diagonal, this is the Schur complement."""
    for j in range(len(inverse)):
        for at in range(starts[j], starts[j + 1]):
            row, share = out[columns[at]], cells[at] * inverse[j]
            row[columns[at]] -= share * cells[at] / 2
            for other in range(starts[j], at):
                row[columns[other]] -= share * cells[other]
    for j in range(len(inverse), len(starts) - 1):
        for at in range(starts[j], starts[j + 1]):
            out[j - len(inverse), columns[at]] += cells[at]


@compiled
def _add_complement_product(
    starts: Array, columns: Array, cells: Array, inverse: Array, vectors: Array, out: Array
) -> None:
    """An eliminated level with one cell, such as a worker who never moves, is in the diagonal."""
    width, nothing = out.shape[1], np.zeros((1, out.shape[1]))
    for k in range(0, width, SIMD_WIDTH):
        for j in range(len(inverse)):
            if starts[j + 1] - starts[j] > 1:
                total = load(nothing, 0)
                for at in range(starts[j], starts[j + 1]):
                    total = fma(total, cells[at], load(vectors, columns[at] * width + k))
                for at in range(starts[j], starts[j + 1]):
                    place = columns[at] * width + k
                    store(out, place, fma(load(out, place), -cells[at] * inverse[j], total))
        for j in range(len(inverse), len(starts) - 1):
            row = (j - len(inverse)) * width + k
            total, own = load(out, row), load(vectors, row)
            for at in range(starts[j], starts[j + 1]):
                place = columns[at] * width + k
                total = fma(total, cells[at], load(vectors, place))
                store(out, place, fma(load(out, place), cells[at], own))
            store(out, row, total)
