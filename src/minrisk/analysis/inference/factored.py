"""A covariance matrix of theta that is never formed, and the covariance of combinations under it.

It is held as a factor `F` of `F Fᵀ`. Absorbed levels add a sparse part: each level's effect is a
weighted mean of its own rows, less what the other weights explain of that mean.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from minrisk.analysis.inference.absorption import Absorption
from minrisk.runtime.arrays import Array, Matrix, as_dense

# A level that more combinations than this have, such as a reference, is multiplied out once.
FEW_COMBINATIONS = 8


@dataclass(frozen=True)
class LevelPart:
    """The covariance of the levels' own means, with an entry for each level and output.

    A classical one is the inverse of their information times the `dispersions`, one for each
    output. For a robust one, `scores` gives the sums of the slopes by level and unit, and the
    covariance of those sums with the factor's columns.
    """

    absorption: Absorption
    dispersions: Array | None = None
    scores: Callable[[], tuple[Matrix, Array]] | None = None

    @property
    def scales(self) -> Array:
        """The dispersion for each level and output."""
        assert self.dispersions is not None
        return np.tile(self.dispersions, len(self.absorption.system.ridge))


@dataclass(frozen=True)
class FactoredCovariance:
    """Each row of some `combinations`, dense or sparse, multiplies theta's entries, row by row."""

    factor: Array
    levels: LevelPart | None = None

    def matrix(self, combinations: Matrix) -> Array:
        """The covariance of a few combinations, which must be identified."""
        loadings = np.asarray(combinations @ self.factor)
        if (part := self.levels) is None:
            return np.asarray(loadings @ loadings.T)
        by_level = as_dense(combinations @ part.absorption.lift).T
        effects = part.absorption.solve(by_level)
        if part.scores is None:
            own = by_level.T @ (part.scales[:, None] * effects)
            return np.asarray(loadings @ loadings.T + own)
        sums, cross = part.scores()
        if len(effects) <= 2 * effects.shape[1]:  # The units may be far more than the levels.
            own = effects.T @ ((sums @ sums.T) @ effects)
        else:
            own = (by_unit := sums.T @ effects).T @ by_unit
        shared = effects.T @ cross @ loadings.T
        return np.asarray(loadings @ loadings.T + own + shared + shared.T)

    def errors(self, combinations: Matrix) -> Array:
        """The standard deviation of each row of a sparse matrix, in time linear in their number.

        It is NaN for those that have levels, if more than one category is absorbed.
        """
        loadings = combinations @ self.factor
        variances = np.einsum("ij,ij->i", loadings, loadings)
        if (part := self.levels) is None:
            return np.asarray(np.sqrt(variances))
        by_level = combinations @ part.absorption.lift
        if not part.absorption.is_diagonal:
            return np.where(np.diff(by_level.indptr) > 0, np.nan, np.sqrt(variances))
        inverse = np.repeat(part.absorption.system.inverse, part.absorption.outputs)
        if part.scores is None:
            by_level.data **= 2
            variances += by_level @ (inverse * part.scales)
        else:
            sums, cross = part.scores()
            by_level.data *= inverse[by_level.indices]
            variances += 2 * np.einsum("ij,ij->i", by_level @ cross, loadings)
            variances += _squared_norms(by_level, sums)
        return np.asarray(np.sqrt(np.maximum(variances, 0.0)))


def _squared_norms(left: Matrix, right: Matrix) -> Array:
    """Of the rows of `left @ right`, without a copy of a shared row of `right` in each."""
    total = np.zeros(left.shape[0])
    if (is_dense := np.diff(left.indptr) > FEW_COMBINATIONS).any():
        for k in np.flatnonzero(is_dense):
            total[k] = np.square(right.T @ left[[k]].toarray()[0]).sum()
        total[~is_dense] = _squared_norms(left[~is_dense], right) if not is_dense.all() else 0.0
        return total
    shared = np.flatnonzero(np.bincount(left.indices) > FEW_COMBINATIONS)
    if len(shared):
        right = right.tocsr()
        factors, products = left[:, shared].toarray(), as_dense(right @ right[shared].T)
        left = left.copy()
        left.data[np.isin(left.indices, shared)] = 0.0
        left.eliminate_zeros()
        total += np.einsum("ij,ij->i", factors, 2 * (left @ products) + factors @ products[shared])
    if np.diff(left.indptr).max(initial=0) <= 1:
        return np.asarray(total + left.power(2) @ (right.power(2) @ np.ones(right.shape[1])))
    product = left @ right
    product.data **= 2
    return np.asarray(total + product @ np.ones(product.shape[1]))
