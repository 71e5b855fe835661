"""Small-sample corrections of the sandwich estimator, by a one-step jackknife over its units.

Residuals are too small where a unit has pulled the fit towards itself. Multiplying them by
`(I − H)⁻¹`, for the unit's block `H` of the hat matrix, undoes that. This gives HC3 for rows
and CR3 for groups. A few units may carry most of a term's variance, so its degrees of freedom are
Satterthwaite's, `(Σ v)² / Σ v²` for each unit's part `v` of it. See Bell and McCaffrey (2002),
"Bias reduction in standard errors for linear regression with multi-stage samples".
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from minrisk.analysis.inference.absorption import Absorption
from minrisk.analysis.inference.coordinates import Coordinates
from minrisk.analysis.inference.factored import FEW_COMBINATIONS
from minrisk.analysis.inference.level_leverage import MAX_LEVERAGE, LevelLeverage
from minrisk.runtime.arrays import Array, Matrix, as_dense

BLOCK_ENTRIES = 2**21
# The leverages of a group that sum to less than this are taken to act along its own residuals.
SMALL_LEVERAGE = 0.01
# Below this sum a group's `I − H` is well conditioned, and needs no decomposition.
MODERATE_LEVERAGE = 0.9


@dataclass(frozen=True)
class Moments:
    """Of each term's jackknife variance, if the model's assumptions hold.

    Its mean is `bias` times the true variance, less an `unestimable` share that single units
    determine. It is as noisy as a mean of as many squares as there are effective `units`.
    """

    bias: Array
    unestimable: Array
    units: Array


@dataclass(frozen=True)
class JointMoments:
    """Of terms whose `rotation` gives uncorrelated ones of variance 1, with `each` one's moments.

    Each unit has a matrix as its expected part of their jackknife covariance. The other fields are
    sums over the units, of those matrices.
    """

    rotation: Array
    each: Moments
    trace: float
    squared_traces: float
    traces_of_squares: float


@dataclass(frozen=True)
class _Batch:
    """Groups of one size. Each has the `rows` and the `columns` whose products are its `H`.

    Its `(I − H)⁻¹` is `I + inflated @ columnsᵀ`, but for the `lost` directions, which it alone
    determines.
    """

    rows: Array
    columns: Array
    inflated: Array
    lost: Array | None = None

    def keep(self, values: Array) -> Array:
        if self.lost is None:
            return values
        return np.asarray(values - self.lost @ (self.lost.swapaxes(1, 2) @ values))

    def inflate(self, values: Array) -> Array:
        change = self.inflated @ (self.columns.swapaxes(1, 2) @ values)
        return np.asarray(self.keep(values) + change)


@dataclass(frozen=True)
class Jackknife:
    """The `coordinates` are orthonormal under `curvatures`, each row's weight in the Hessian.

    A row's slope has a variance of its curvature times its `sampling` weight. The row stands for as
    many independent ones as its entry of `frequencies`, or lies in one of the `groups`. The
    coordinates are orthogonal to the levels of any `absorption`.
    """

    coordinates: Coordinates
    curvatures: Array
    sampling: Array
    frequencies: Array
    groups: Array | None
    absorption: Absorption | None = None

    def left_out_slopes(self, slopes: Array, weights: Array) -> Array:
        """The rows' slopes under a fit without their unit. `weights` are the objective's."""
        scale = weights[:, None] / np.sqrt(self.curvatures)[:, None]
        residuals, levels, every = slopes * scale, self._levels, slice(None)
        residuals = levels.inflate(residuals, every) if levels else residuals
        residuals *= self._inflation[:, None]
        for batch in self._influential:
            residuals[batch.rows] = batch.inflate(residuals[batch.rows])
        return (levels.inflate(residuals, every, transposed=True) if levels else residuals) / scale

    def logistic_bias(self, scores: Array) -> Array:
        """The first-order bias of a logistic model's theta (Cordeiro and McCullagh, 1991)."""
        leverages, whitening = np.empty(len(scores)), self.coordinates.basis
        for rows in self._blocks():
            leverages[rows] = self.curvatures[rows] * _squared_norms(self.coordinates.at(rows))
        if self._levels:
            leverages += self._levels.of_rows() * self.frequencies
        # The loss's third derivative over its second is `-tanh(score / 2)`.
        slopes = leverages * np.tanh(scores / 2) / 2 / self.frequencies.sum()
        if self.absorption:
            slopes *= self.absorption.system.weights > 0
        all_rows = self.coordinates.rows
        gradient = all_rows.rmatvec((slopes / all_rows.normalised_weights)[:, None])
        if self.absorption:
            return self.absorption.elimination.solve(gradient, 1e-6)[:, 0]
        return np.asarray(whitening @ (whitening.T @ gradient[:, 0]))

    def moments(self, contrasts: Matrix) -> Moments:
        """`contrasts` is sparse, with a row that makes each term from the rows of theta."""
        projection = contrasts @ self.coordinates.basis
        if self.absorption is None:
            sums = self._sums(projection.T)
        else:
            sums = self._sums_with_levels(
                projection, contrasts @ self.absorption.elimination.blocks.lift
            )
        variance, estimable, expected, squares = np.maximum(sums, 1e-300)
        unestimable = np.maximum(1 - estimable / variance, 0)
        return Moments(expected / estimable, unestimable, expected**2 / squares)

    def joint_moments(self, contrasts: Matrix) -> JointMoments:
        """As `moments`, for independent terms that have no absorbed levels."""
        projection = (contrasts @ self.coordinates.basis).T
        variance = (
            projection.T @ self.coordinates.gram(self.curvatures * self.sampling) @ projection
        )
        whitening = np.linalg.inv(np.linalg.cholesky(variance))
        projection, sums = projection @ whitening.T, np.zeros(3)
        estimable = np.zeros_like(variance)
        for rows, kept, inflated in self._unit_loadings(projection):
            weighted = kept * self.sampling[rows][..., None]
            estimable += np.tensordot(weighted, kept, ([0, 1], [0, 1]))
            # Both products have the same eigenvalues, so the smaller is taken.
            if rows.shape[1] <= len(variance):
                parts = weighted @ inflated.swapaxes(1, 2)
            else:
                parts = weighted.swapaxes(1, 2) @ inflated
            traces, squares = np.einsum("gii->g", parts), np.einsum("gij,gji->g", parts, parts)
            copies = self.frequencies[rows[:, 0]] if self.groups is None else 1.0
            sums += traces.sum(), np.sum(traces**2 / copies), np.sum(squares / copies)
        rotation = np.linalg.eigh(estimable)[1].T @ whitening
        return JointMoments(rotation, self.moments(sparse.csr_array(rotation) @ contrasts), *sums)

    def _unit_loadings(self, projection: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Units of one size: their rows, those rows' estimable loadings, and the inflated ones."""

        def loadings(rows: Array) -> Array:
            return np.asarray(self._columns(rows.ravel()) @ projection).reshape(*rows.shape, -1)

        stacks: Iterable[Array] = [np.arange(len(self.curvatures))[:, None]]
        if self.groups is not None:
            stacks = _by_size(self.groups, self._unit_leverages < SMALL_LEVERAGE)
        for stack in stacks:
            step = max(BLOCK_ENTRIES // (stack.shape[1] * len(projection)), 1)
            for rows in np.split(stack, range(step, len(stack), step)):
                own, factors = loadings(rows), self._inflation[rows][..., None]
                yield rows, own * (factors > 0), own * factors
        for batch in self._influential:
            own = loadings(batch.rows)
            yield batch.rows, batch.keep(own), batch.inflate(own)

    def _sums_with_levels(self, projection: Array, by_level: Matrix) -> Array:
        """A level's term has the sums of its own mean, and of a part along the coordinates.

        That part is mostly the reference's mean, so it is taken to be spread over the units as the
        mean of those parts is. Exact sums would take time in the rows times the levels. A mean
        over many levels has a part of its own.
        """
        levels, counts = self._levels, np.diff(by_level.indptr)
        assert levels is not None
        is_level = (counts > 0) & (counts <= FEW_COMBINATIONS)
        typical = projection[is_level].sum(axis=0) / max(is_level.sum(), 1)
        chosen = np.vstack([projection[~is_level], typical])
        found, sums = self._sums(chosen.T), np.full((4, len(projection)), np.nan)
        if not levels.is_identity:
            # The true variance is that of the coordinates before the levels' inflation.
            variances = _squared_norms(chosen)
            if np.ptp(self.sampling):
                gram = self.coordinates.gram(self.curvatures * self.sampling)
                variances = np.einsum("ij,ij->i", chosen @ gram, chosen)
            found[:2] *= variances / np.maximum(found[0], 1e-300)
        sums[:, ~is_level] = found[:, :-1]
        if len(levels.categories) == 1:
            ratios = _squared_norms(projection) / max(typical @ typical, 1e-100)
            own, squares = levels.sums(self.sampling, by_level.shape[1]), by_level.power(2)
            parts = np.vstack([(squares @ own[:3].T).T, squares.power(2) @ own[3]])
            sums = parts + np.where(is_level, found[:, -1:] * ratios ** np.c_[[1, 1, 1, 2]], sums)
        return sums

    def _sums(self, projection: Array) -> Array:
        """Each column's variance, the estimable part, its jackknife's mean, and units' squares."""
        sums, factors, groups = np.zeros((4, projection.shape[1])), self._inflation, self.groups
        weights = self.sampling * np.array([np.ones(len(factors)), factors > 0, factors])
        if groups is not None:
            weights *= self._unit_leverages < SMALL_LEVERAGE
        for rows in self._blocks():
            if not (is_used := weights[0, rows] > 0).all():
                rows = np.arange(len(factors))[rows][is_used]
            if not is_used.any():
                continue
            squares, own = self._columns(rows) @ projection, weights[:, rows]
            squares *= squares
            sums[:3] += own @ squares
            if groups is None:
                sums[3] += own[2] ** 2 / self.frequencies[rows] @ np.square(squares, out=squares)
            else:
                stored = own[2], groups[rows] - groups[rows].min(), np.arange(len(squares) + 1)
                sums[3] += _squared_norms(as_dense(sparse.csr_array(stored).T @ squares).T)
        for batch in self._influential:
            own = self.sampling[batch.rows]
            if batch.lost is None:
                kept, inflated = (
                    (one.reshape(own.size, -1) @ projection).reshape(*own.shape, -1)
                    for one in (batch.columns, batch.inflated)
                )
                sums[:2] += own.ravel() @ np.square(kept).reshape(own.size, -1)
            else:
                loadings = (self._columns(batch.rows[0]) @ projection)[None]
                kept, inflated = batch.keep(loadings), batch.inflate(loadings)
                sums[:2] += [own[0] @ np.square(one[0]) for one in (loadings, kept)]
            inflated *= kept
            parts = (own[:, None] @ inflated)[:, 0]
            sums[2:] += parts.sum(axis=0), _squared_norms(parts.T)
        return sums

    @cached_property
    def leverages(self) -> Array:
        """Of each row, where those are the units."""
        if self._levels is None:
            return self._unit_leverages
        return np.asarray(1 - (1 - self._unit_leverages) * (1 - self._levels.of_rows()))

    @cached_property
    def _levels(self) -> LevelLeverage | None:
        if self.absorption is None:
            return None
        return LevelLeverage(
            self.absorption.system.table, self.curvatures, self.frequencies, self.groups
        )

    @cached_property
    def _unit_leverages(self) -> Array:
        """Of each row's unit, apart from the levels' own."""
        leverages = np.empty(len(self.curvatures))
        for rows in self._blocks():
            leverages[rows] = _squared_norms(self._columns(rows))
        if self.groups is None:
            return np.asarray(leverages / self.frequencies)
        return np.asarray(np.bincount(self.groups, leverages)[self.groups])

    @cached_property
    def _inflation(self) -> Array:
        """`1 / (1 − leverage)` for each row, unless its group is influential."""
        is_scalar = (self._unit_leverages < SMALL_LEVERAGE) | (self.groups is None)
        return np.where(is_scalar, _inflation(self._unit_leverages), 1.0)

    @cached_property
    def _influential(self) -> list[_Batch]:
        if self.groups is None:
            return []
        leverages, batches = self._unit_leverages, []
        for rows in _by_size(self.groups, leverages >= MODERATE_LEVERAGE):
            for own in rows:
                vectors, values, _ = np.linalg.svd(self._columns(own), full_matrices=False)
                inflation = _inflation(values**2)
                inflated, lost = vectors * np.maximum(inflation - 1, 0), vectors[:, inflation == 0]
                batches.append(_Batch(own[None], vectors[None], inflated[None], lost[None]))
        is_moderate = (leverages >= SMALL_LEVERAGE) & (leverages < MODERATE_LEVERAGE)
        for rows in _by_size(self.groups, is_moderate):
            Z = self._columns(rows.ravel()).reshape(*rows.shape, -1)
            size, width = Z.shape[1:]
            if size <= width:
                inflated = np.linalg.inv(np.eye(size) - Z @ Z.swapaxes(1, 2)) @ Z
            else:
                inflated = Z @ np.linalg.inv(np.eye(width) - Z.swapaxes(1, 2) @ Z)
            batches.append(_Batch(rows, Z, inflated))
        return batches

    def _columns(self, rows: Array | slice) -> Array:
        """These rows, of whole units, of `√curvatures · coordinates`, inflated for the levels."""
        return self._whole[rows] if self._whole is not None else self._compute(rows)

    @cached_property
    def _whole(self) -> Array | None:
        return self._compute(slice(None)) if self.coordinates.is_kept else None

    def _compute(self, rows: Array | slice) -> Array:
        columns = self.coordinates.at(rows) * np.sqrt(self.curvatures[rows, None])
        return self._levels.inflate(columns, rows) if self._levels else columns

    def _blocks(self) -> Iterator[Array | slice]:
        """Of whole units."""
        size = max(BLOCK_ENTRIES // max(self.coordinates.basis.shape[1], 1), 1)
        if self.groups is None or self.coordinates.is_kept:
            size = size if self.groups is None else len(self.groups)
            return (slice(start, start + size) for start in range(0, len(self.curvatures), size))
        order = np.argsort(self.groups, kind="stable")
        groups = self.groups[order]
        return filter(len, np.split(order, np.unique(np.searchsorted(groups, groups[::size]))))


def _by_size(groups: Array, mask: Array) -> Iterator[Array]:
    """For each size of the masked groups: a row for each such group, with its rows."""
    rows = np.flatnonzero(mask)
    sizes = np.bincount(own := groups[rows])[own]
    order = np.argsort(sizes * (int(own.max(initial=0)) + 1) + own, kind="stable")
    sizes, starts = np.unique(sizes[order], return_index=True)
    for size, part in zip(sizes, np.split(rows[order], starts[1:]), strict=False):
        yield part.reshape(-1, size)


def _inflation(leverages: Array) -> Array:
    return np.asarray((leverages < MAX_LEVERAGE) / (1 - np.minimum(leverages, MAX_LEVERAGE)))


def _squared_norms(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
