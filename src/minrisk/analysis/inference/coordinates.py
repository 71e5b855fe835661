"""The rows in the coordinates of a basis, `[X, 1] @ basis`, which robust errors read many times."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from minrisk.linalg import DenseBlock
from minrisk.linalg.rows import Rows
from minrisk.runtime.arrays import Array

# Up to this many entries are computed once and kept.
MAX_KEPT = 2**24


@dataclass(frozen=True)
class Coordinates:
    rows: Rows
    basis: Array

    @property
    def is_kept(self) -> bool:
        return bool(self.rows.count * self.basis.shape[1] <= MAX_KEPT)

    def at(self, rows: Array | slice) -> Array:
        """The result must not be changed."""
        return self._whole[rows] if self.is_kept else self._compute(rows)

    def gram(self, weights: Array) -> Array:
        return self.rows.sum(
            lambda chunk: DenseBlock(self.at(chunk.span)).gram(weights[chunk.span])
        )[:-1, :-1]

    @cached_property
    def _whole(self) -> Array:
        return self._compute(slice(None))

    def _compute(self, rows: Array | slice) -> Array:
        design = self.rows.design
        if design.is_coded:
            from minrisk.linalg.coded_block import affine_rows  # imports Numba

            return affine_rows(design.stored[rows], self.basis)
        return np.asarray(design.X[rows] @ self.basis[:-1] + self.basis[-1])
