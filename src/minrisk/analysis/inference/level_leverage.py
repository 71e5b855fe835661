"""The absorbed levels' part `P` of a unit's hat matrix, for the jackknife.

A cell is the rows that a level has in a unit. `P` has each cell's share `s` of its level's weight,
along that cell's mean. So `T = (I − P)^(−1/2)` scales cell means by `1 / √(1 − s)`, and with the
residual columns `Z`, the unit's `(I − H)⁻¹` is `T (I − T Z Zᵀ T)⁻¹ T`. A level that lies in one
unit leaves with it (MacKinnon, Nielsen and Webb, 2023, Leverage, influence, and the jackknife in
clustered regression models). Several categories are taken in turn, as if each were the only one.
That is exact for the rows of a balanced panel, and otherwise an approximation.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from minrisk.analysis.inference.absorption import lie_in_groups
from minrisk.runtime.arrays import Array

if TYPE_CHECKING:
    from minrisk.linalg.coded_levels import CrossTable

# A unit with this leverage alone determines a weight, so its residuals say nothing about it.
MAX_LEVERAGE = 1 - 1e-7


@dataclass(frozen=True)
class _Cells:
    """Of one category. Each row has a `level`, a `cell`, and its share of that level's weight."""

    level: Array
    cell: Array
    row_shares: Array
    # For each cell. A row that stands for several units is that many cells.
    shares: Array
    copies: Array | float

    @cached_property
    def factors(self) -> Array:
        return np.asarray(np.where(self.shares < MAX_LEVERAGE, 1 - self.shares, 1.0) ** -0.5)


class LevelLeverage:
    """The `table` has the rows' levels. The other arguments are as for a `Jackknife`."""

    def __init__(
        self, table: CrossTable, curvatures: Array, frequencies: Array, groups: Array | None
    ) -> None:
        from minrisk.linalg.coded_levels import find_cells  # imports Numba

        self.curvatures, self.frequencies, self.categories = curvatures, frequencies, []
        for level in table.levels:
            totals = np.bincount(level, curvatures, len(table.pinned))
            shares = curvatures / np.where(table.pinned, np.inf, totals)[level]
            if groups is None:
                cells = _Cells(
                    level, np.arange(len(level)), shares, shares / frequencies, frequencies
                )
            elif lie_in_groups(level, groups):
                cells = _Cells(level, level, shares, np.bincount(level, shares), 1.0)
            else:
                units = groups.astype(np.uint32)[None]
                cell = find_cells(level, units, len(totals), int(groups.max()) + 1)[2][0]
                cells = _Cells(level, cell, shares, np.bincount(cell, shares), 1.0)
            self.categories.append(cells)
        self._crossed = [one for one in self.categories if (one.factors > 1).any()]

    @property
    def is_identity(self) -> bool:
        """Whether every level lies in one unit."""
        return not self._crossed

    def inflate(self, values: Array, rows: Array | slice, *, transposed: bool = False) -> Array:
        """`T @ values`, for the rows of whole units."""
        for one in self._crossed[:: -1 if transposed else 1]:
            cell = one.cell[rows]
            if len(one.shares) == len(one.cell):
                values = values * one.factors[cell, None]
                continue
            entries, factors = (
                np.sqrt(one.row_shares[rows] / (one.shares[cell] + 1e-300)),
                one.factors,
            )
            if len(cell) < len(one.cell):
                used, cell = np.unique(cell, return_inverse=True)
                factors = factors[used]
            stored, shape = (
                (cell.astype(np.intp), np.arange(len(cell) + 1)),
                (len(cell), len(factors)),
            )
            means = sparse.csr_array((entries, *stored), shape).T @ values
            change = sparse.csr_array((entries * (factors - 1)[cell], *stored), shape) @ means
            values = np.add(change, values, out=change)
        return values

    def of_rows(self) -> Array:
        """The diagonal of `P`, for one of a row's copies."""
        left = np.prod([1 - one.row_shares / self.frequencies for one in self.categories], axis=0)
        return np.asarray(1 - left)

    def sums(self, sampling: Array, count: int) -> Array:
        """For the mean of each of `count` levels of one category, the sums behind its `Moments`."""
        (one,) = self.categories
        variances = np.bincount(one.cell, sampling * one.row_shares**2 / self.curvatures)
        estimable = variances * (one.shares < MAX_LEVERAGE)
        expected, level = estimable * one.factors**2, np.zeros(len(variances), np.intp)
        level[one.cell] = one.level
        parts = variances, estimable, expected, expected**2 / one.copies
        return np.array([np.bincount(level, part, count) for part in parts])
