"""The players of the Shapley game: the input columns among which some rows' scores are split.

A column that is 0 in a row and in all the background is a null player, whose value is 0. Wide
sparse rows have few others, so without those the work follows their entries and not their width.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix, Shape

# Of more input columns than this, sparse rows leave out the null players.
WIDE = 512


@dataclass(frozen=True)
class Players:
    """The `columns`, in order, out of `count` input columns."""

    columns: Array
    count: int

    @classmethod
    def of(cls, model: Model, X: Matrix, background: Matrix) -> Self:
        encoding, expansion = model.encoding, model.hypothesis.expansion
        if not has_null_players(model, X):
            return cls(np.arange(encoding.inputs.count), encoding.inputs.count)
        found = [X.indices, background.nonzero()[1]]
        # An input of a pair needs both of its columns in each permutation.
        if expansion and expansion.contrasts:
            found.append(expansion.contrasts.columns.ravel())
        if expansion and expansion.statistics:
            found.append([binning.column for binning in expansion.statistics.binnings])
        columns = np.unique(encoding.features.sources[np.concatenate(found)])
        return cls(columns, encoding.inputs.count)

    def __len__(self) -> int:
        return len(self.columns)

    def places(self, columns: Array) -> Array:
        """The position of each input column among the players, or -1."""
        places = np.full(self.count, -1)
        places[self.columns] = np.arange(len(self))
        return places[columns]

    def membership(self, columns: Array) -> Matrix:
        """Sums some terms by player, for the input column that each term belongs to."""
        terms = np.flatnonzero((places := self.places(columns)) >= 0)
        shape = len(columns), len(self)
        return sparse.csr_array((np.ones(len(terms)), (terms, places[terms])), shape)

    def permutations(self, shape: Shape) -> Array:
        """Of their positions, along a further axis.

        Two columns keep their order whoever else plays, so a row's values do not depend on others.
        """
        if self.count <= WIDE:
            return np.random.default_rng(0).random((*shape, self.count)).argsort()
        keys = [np.random.default_rng([0, j]).random(shape) for j in self.columns.tolist()]
        return np.stack(keys, axis=-1).argsort()


def has_null_players(model: Model, X: Matrix) -> bool:
    encoding = model.encoding
    return sparse.issparse(X) and encoding.inputs.count > WIDE and not encoding.products
