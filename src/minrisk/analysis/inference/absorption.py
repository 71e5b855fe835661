"""Absorbs large categories, as fixed effects: the other columns are taken less their levels' means.

By the Frisch-Waugh-Lovell theorem, those residuals give the other weights the same covariance as
the whole design does, classical or robust (Ding, 2021, The Frisch-Waugh-Lovell theorem for standard
errors). So nothing is quadratic in the levels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from minrisk.fitting.setup import Setup
from minrisk.runtime.arrays import Array, Matrix
from minrisk.solvers.convex.cholesky import MAX_UNKNOWNS
from minrisk.solvers.convex.levels import LARGE, codes_of

if TYPE_CHECKING:
    from minrisk.linalg.coded_elimination import Elimination, LevelBlocks
    from minrisk.linalg.coded_levels import LevelSystem

# Levels lose their errors if several categories are absorbed, so that takes more weights than this.
MANY_WEIGHTS = 500
# So many random vectors estimate a trace, and so many stand for the null space among the levels.
PROBES, NULL_VECTORS = 16, 2


def absorbed_categories(sizes: Array, width: int, *, is_posterior: bool = False) -> Array:
    """Which of some categories, with these numbers of columns, are absorbed. The largest first."""
    order = np.argsort(-sizes, kind="stable")
    large = order[sizes[order] > LARGE]
    return large if width > (MAX_UNKNOWNS if is_posterior else MANY_WEIGHTS) else large[:1]


def find_blocks(setup: Setup, ridge: Array) -> LevelBlocks | None:
    """None unless there are large categories, and all outputs have the same curvature."""
    problem, encoding = setup.problem, setup.encoding
    design, width = problem.rows.design, problem.rows.columns
    is_large = (len(encoding.column(j).levels) > LARGE for j in encoding.of_kinds("nominal"))
    if not (any(is_large) or (design.is_sparse and not encoding.with_terms and width > LARGE)):
        return None
    if problem.rows.outputs > 1 and not problem.loss.quadratic:
        return None
    from minrisk.linalg.coded_detection import find_codes  # imports Numba
    from minrisk.linalg.coded_elimination import LevelBlocks

    matrix = codes_of(design) if design.is_sparse else find_codes(sparse.csr_array(design.X))
    if matrix is None:
        return None
    chosen = absorbed_categories(matrix.sizes, width, is_posterior=bool(ridge.any())).tolist()
    free = np.append(ridge[:-1] == 0, problem.hypothesis.intercept)
    return LevelBlocks(matrix, chosen, free) if chosen else None


def lie_in_groups(levels: Array, groups: Array) -> bool:
    """Whether all rows of each level are in one group."""
    group_of = np.empty(int(levels.max(initial=0)) + 1, groups.dtype)
    group_of[levels] = groups
    return bool((group_of.take(levels) == groups).all())


@dataclass(frozen=True)
class Absorption:
    """Under some weights of the rows. `lift` maps an effect for each level and output to theta."""

    elimination: Elimination
    lift: Matrix
    outputs: int

    @property
    def system(self) -> LevelSystem:
        return self.elimination.levels

    @property
    def levels(self) -> Array:
        """Each row's level, for each category."""
        return self.system.table.levels

    @property
    def is_diagonal(self) -> bool:
        return len(self.levels) == 1

    @cached_property
    def basis(self) -> Array:
        return self.elimination.basis()

    def under(self, weights: Array) -> Absorption:
        own = self.elimination
        if np.allclose(weights, own.weights, rtol=1e-9, atol=0):
            return self
        return Absorption(type(own)(own.blocks, weights, own.ridge, own), self.lift, self.outputs)

    def solve(self, right: Array) -> Array:
        """By the levels' information, for columns with an entry for each level and output."""
        return self.system.solve(right.reshape(len(self.system.ridge), -1)).reshape(right.shape)

    def unit_sums(self, slopes: Array, groups: Array | None) -> Matrix:
        """Of the rows' slopes: a row for each level and output, and a column for each unit."""
        places = self.levels.T.astype(np.intp)[..., None] * self.outputs + np.arange(self.outputs)
        values = np.broadcast_to(slopes[:, None], places.shape).ravel()
        starts, shape = np.arange(0, places.size + 1, places[0].size), self.lift.shape[1]
        by_row = sparse.csc_array((values, places.ravel(), starts), (shape, len(slopes)))
        if groups is None:
            return by_row
        members = np.ones(len(groups)), groups, np.arange(len(groups) + 1)
        return (by_row.tocsr() @ sparse.csr_array(members)).tocsr()

    def model_df(self) -> float:
        """The levels' effective number of weights, for one output."""
        system = self.system
        if self.is_diagonal:
            return float((system.diagonal - system.ridge) @ system.inverse)
        rank = np.count_nonzero(system.diagonal) - system.nullity
        if not system.ridge.any():
            return float(rank)
        # Hutchinson's estimate of the trace of what the prior takes.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(system.ridge), PROBES))
        signs *= np.sqrt(system.ridge * (system.diagonal > 0))[:, None]
        return float(rank - np.vdot(signs, system.solve(signs, share=1e-6)) / PROBES)

    def null_vectors(self, sizes: Array) -> Array:
        """Enough directions of theta that change no score to show any contrast that one changes.

        Each has entries of up to the `sizes`.
        """
        own, system = self.elimination, self.system
        is_counted = system.table.is_factored or len(self.levels) < 3
        vectors = own.null_vectors(0 if is_counted and not own.dependent_levels else NULL_VECTORS)
        unused = np.random.default_rng(0).uniform(1, 2, (len(system.ridge), NULL_VECTORS))
        vectors = np.hstack([vectors, own.blocks.lift @ (unused * (system.diagonal == 0)[:, None])])
        lengths = np.abs(vectors / sizes[:, None]).max(axis=0)
        return np.asarray(vectors[:, lengths > 1e-7] / lengths[lengths > 1e-7])

    def compared_counts(
        self, frequencies: Array, groups: Array | None, model_df: float
    ) -> tuple[float, float, float]:
        """The rows, weights and units that the small-sample factor of fixest counts.

        It leaves out rows that are alone in a level or separated, and levels that lie in one group.
        """
        counts = frequencies.copy()
        while len(alone := np.flatnonzero(self._is_alone(counts))):
            counts[alone] = 0.0
        is_curved = self.system.weights > 0
        model_df -= float(np.count_nonzero(is_curved & (counts < frequencies)))
        counts *= is_curved
        if groups is None:
            return float(counts.sum()), model_df, float(counts.sum())
        is_counted = counts > 0
        for levels in self.levels:
            if lie_in_groups(levels[is_counted], groups[is_counted]):
                model_df -= float(np.count_nonzero(np.bincount(levels, counts)) - 1)
        units = float(np.count_nonzero(np.bincount(groups, counts)))
        return float(counts.sum()), max(model_df, 1.0), units

    def _is_alone(self, counts: Array) -> Array:
        is_alone = np.zeros(len(counts), bool)
        for levels in self.levels:
            if (is_single := np.bincount(levels, counts) == 1).any():
                is_alone |= is_single[levels] & (counts == 1)
        return is_alone
