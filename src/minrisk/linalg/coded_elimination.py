"""Solves `(AᵀWA + Λ)·θ = r` where most columns of `A = [X, 1]` are levels of large categories.

Each other column is regressed on the levels. The residuals have a small Gram matrix, which gives
those columns' weights, and the levels' weights follow. So time and memory grow only in line with
the levels. Frisch and Waugh (1933); Lovell (1963), Seasonal adjustment of economic time series and
multiple regression analysis. Importing this imports Numba.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from minrisk.linalg.blocks import DenseBlock
from minrisk.linalg.coded import CodedMatrix
from minrisk.linalg.coded_block import CodedBlock
from minrisk.linalg.coded_levels import RESIDUAL, CrossTable, LevelSystem
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.native import compiled

# Subtracting what the levels explain from a Gram matrix keeps enough digits up to this condition.
MAX_GRAM_CONDITION = 3e3
# A column depends on the levels and the other columns if they leave less than this share of it.
RANK_TOLERANCE = 1e-10
BLOCK_ENTRIES = 2**20


class LevelBlocks:
    """Splits the columns into the levels of some `categories`, largest first, and the `others`.

    Rows that have no level in a category, such as those of its reference, get a further one. With
    several unpenalized categories, that one takes the intercept's place, which is far better
    conditioned. Otherwise it is pinned at 0. `free` marks the rows of theta that have no penalty,
    and ends with whether there is an intercept.
    """

    def __init__(self, matrix: CodedMatrix, categories: Sequence[int], free: Array) -> None:
        width, spans = matrix.width, [matrix.spans[k] for k in categories]
        is_other = np.ones(width + 1, bool)
        for span in spans:
            is_other[span] = False
        self.holds_intercept = bool(len(spans) > 1 and free[-1] and free[~is_other].all())
        levels, places, edges = np.empty((len(spans), len(matrix.codes)), np.uint32), [], [0]
        for own, k, span in zip(levels, categories, spans, strict=True):
            np.minimum(matrix.codes[:, k], span.stop, out=own)
            places.append(np.append(np.r_[span], [width] * int(own.max() == span.stop)))
            own -= np.uint32(span.start)
            own += np.uint32(edges[-1])
            edges.append(edges[-1] + len(places[-1]))
        # The row of theta for each level. A further level has the intercept's.
        self.places = np.concatenate(places).astype(np.intp)
        pinned = (self.places == width) & (not self.holds_intercept)
        self.table, self.width = CrossTable(levels, np.array(edges), pinned), width
        self.lift = self._lift()

        columns = np.flatnonzero(is_other[:-1])
        has_intercept = free[-1] and not self.holds_intercept
        self.others = np.append(columns, [width] * int(has_intercept)).astype(np.intp)
        narrow = replace(matrix, codes=np.delete(matrix.codes, categories, axis=1)).select(columns)
        # Centring keeps the digits of a column that lies far from 0.
        self.centres = np.zeros(len(self.others))
        if free[-1]:
            self.centres[narrow.places] = np.einsum("ij->j", narrow.numbers) / len(narrow.numbers)
        centred = narrow.numbers - self.centres[narrow.places]
        self.narrow = replace(narrow, numbers=centred)

    def _lift(self) -> Matrix:
        """Maps the levels' effects to theta. A further level is the intercept less the others."""
        count, edges = len(self.places), self.table.edges
        entries = [(1.0 - self.table.pinned, self.places, np.arange(count))]
        for start, last in zip(edges, edges[1:] - 1, strict=False):
            if self.holds_intercept and self.places[last] == self.width:
                own = self.places[start:last]
                entries.append((-np.ones(len(own)), own, np.full(len(own), last)))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        starts = np.append(0, np.cumsum(np.bincount(columns)))
        order = np.argsort(columns, kind="stable")
        return sparse.csc_array((values[order], rows[order], starts), (self.width + 1, count))

    def to_theta(self, effects: Array, weights: Array) -> Array:
        """From the effects of the levels and the weights of the other columns, centred."""
        theta = self.lift @ effects
        theta[self.others] += weights
        theta[-1] -= self.centres @ weights
        return np.asarray(theta)

    def shifts(self) -> Array:
        """Directions of theta that move a whole category's levels against the intercept."""
        edges, found = self.table.edges, [np.zeros((self.width + 1, 0))]
        for start, stop in zip(edges, edges[1:] if self.holds_intercept else (), strict=False):
            if self.places[stop - 1] < self.width:
                found.append(shift := np.zeros((self.width + 1, 1)))
                shift[self.places[start:stop]], shift[-1] = 1.0, -1.0
        return np.hstack(found)


class Elimination:
    """The equations under some `weights` of the rows, and a `ridge` for each row of theta.

    `fitted` has the levels' effects in the regression of each other column. `root @ root.T` inverts
    what they leave. An `earlier` one, under similar weights, shortens any iterations.
    """

    def __init__(
        self, blocks: LevelBlocks, weights: Array, ridge: Array, earlier: Elimination | None = None
    ) -> None:
        self.blocks, self.weights, self.ridge = blocks, weights, ridge
        table, narrow, count = blocks.table, blocks.narrow, len(blocks.others)
        self.levels = LevelSystem(table, weights, ridge[blocks.places])
        cross = np.zeros((len(blocks.places), narrow.width + 2))
        places = narrow.places.astype(np.uint32)
        _add_cross_products(table.levels, narrow.numbers, places, narrow.codes, weights, cross)
        cross[table.pinned], cross[:, -2] = 0.0, cross[:, -1]
        cross = np.ascontiguousarray(cross[:, :count])
        self.fitted: Array = self.levels.solve(cross, earlier.fitted if earlier else None)
        gram = CodedBlock(narrow).gram(weights)[:count, :count] + np.diag(ridge[blocks.others])
        self.root, self._dependent, self.condition = self._factor(gram, cross.T @ self.fitted)

    def solve(self, right: Array, share: float = RESIDUAL, floor: float = 0.0) -> Array:
        """Some solution. `share` and `floor` are those of `LevelSystem.solve`."""
        blocks = self.blocks
        by_level = blocks.lift.T @ right
        left = right[blocks.others] - blocks.centres[:, None] * right[-1] - self.fitted.T @ by_level
        weights = self.root @ (self.root.T @ left)
        effects = self.levels.solve(by_level, None, share, floor) - self.fitted @ weights
        return blocks.to_theta(effects, weights)

    def basis(self) -> Array:
        """Orthonormal directions of theta that, with the levels, span all that is identified."""
        return self.blocks.to_theta(-self.fitted @ self.root, self.root)

    def null_vectors(self, count: int) -> Array:
        """Directions of theta that change no score. Those among the levels are `count` random ones.

        They leave out levels that have no weight, and some may be 0 but for rounding.
        """
        blocks, levels = self.blocks, self.levels
        dependent = self._dependent * np.sqrt(self.weights.sum())
        found = [blocks.to_theta(-self.fitted @ dependent, dependent), blocks.shifts()]
        if count:
            found.append(blocks.lift @ levels.null_vectors(count))
        return np.hstack(found)

    @property
    def dependent_levels(self) -> int:
        """Those beyond the one in each further category that `shifts` accounts for."""
        blocks = self.blocks
        return self.levels.nullity - blocks.holds_intercept * (len(blocks.table.levels) - 1)

    def _factor(self, gram: Array, explained: Array) -> tuple[Array, Array, float]:
        """The root, the combinations of the other columns that leave nothing, and the condition."""
        is_used, identity = gram.diagonal() > 0, np.eye(len(gram))
        unit = identity[:, is_used] / np.sqrt(gram.diagonal()[is_used])
        if not is_used.any():
            return unit, identity, 1.0
        left = unit.T @ (gram - explained) @ unit
        factor, failed = linalg.lapack.dpotrf(left)
        vectors = factor if failed else linalg.lapack.dtrtri(factor)[0]
        if not failed and (condition := float(np.linalg.norm(vectors))) < MAX_GRAM_CONDITION:
            return unit @ vectors, identity[:, ~is_used], condition
        # A second round, on the residuals themselves, sees the digits that the difference lost.
        values, vectors = np.linalg.eigh(np.nan_to_num(left))
        vectors /= np.sqrt(np.maximum(values, 1e-12))
        values, rotation = np.linalg.eigh(np.nan_to_num(self._residual_gram(unit @ vectors)))
        lengths = np.linalg.norm(vectors := vectors @ rotation, axis=0)
        kept = values > np.maximum(np.square(RANK_TOLERANCE * lengths), 1e-14)
        root = vectors[:, kept] / np.sqrt(values[kept])
        null_space = np.linalg.qr(vectors[:, ~kept] / lengths[~kept])[0]
        root -= null_space @ (null_space.T @ root)
        null_space[np.abs(null_space).max(axis=1, initial=0.0) < 1e-9] = 0.0
        dependent = np.hstack([identity[:, ~is_used], unit @ null_space])
        return unit @ root, dependent, max(float(np.linalg.norm(root)), 1.0)

    def _residual_gram(self, transform: Array) -> Array:
        blocks, effects = self.blocks, self.fitted @ transform
        narrow, size = blocks.narrow, BLOCK_ENTRIES // len(transform) + 1
        total = effects.T @ (self.levels.ridge[:, None] * effects)
        total += transform.T @ (self.ridge[blocks.others, None] * transform)
        for start in range(0, len(self.weights), size):
            rows = slice(start, start + size)
            residuals = CodedBlock(narrow[rows]).matvec(transform[: narrow.width])
            residuals += transform[narrow.width :].sum(axis=0)
            for levels in blocks.table.levels:
                residuals -= effects.take(levels[rows], axis=0)
            total += DenseBlock(residuals).gram(self.weights[rows])[:-1, :-1]
        return np.asarray(total)


@compiled
def _add_cross_products(
    levels: Array, numbers: Array, places: Array, codes: Array, weights: Array, out: Array
) -> None:
    """`DᵀW·[X, 1]`, with a column before the last for the code that stands for no level."""
    for own in levels:
        for i in range(len(weights)):
            sums, weight = out[own[i]], weights[i]
            for k in range(len(places)):
                sums[places[k]] += weight * numbers[i, k]
            for k in range(codes.shape[1]):
                sums[codes[i, k]] += weight
            sums[-1] += weight
