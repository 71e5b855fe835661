"""Levels whose rows all gain as the level's weight runs off, such as a firm with only zero counts.

Those rows say nothing about the other weights. Without them further levels may be of that kind, so
they are found in rounds. Correia, Guimarães and Zylkin (2019), Verifying the existence of maximum
likelihood estimates for generalized linear models.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from minrisk.problem import Problem
from minrisk.runtime.arrays import Array

if TYPE_CHECKING:
    from minrisk.linalg.coded_elimination import LevelBlocks

# A level moves in steps of this length, doubled if need be, until its rows' slopes are this small.
FIRST_SHIFT, MAX_DOUBLINGS, NEGLIGIBLE_SLOPE = 8.0, 12, 1e-13


class SeparatedLevels:
    """Each of the `rounds` has a category, the sign in which each level moves, and their rows."""

    def __init__(self, problem: Problem, blocks: LevelBlocks) -> None:
        self.problem, self.blocks = problem, blocks
        y, table = problem.rows.y, blocks.table
        ones, gain = np.ones((len(y), 1)), problem.convex_loss.recession_gain
        signs = 1.0 * (gain(y, ones) > 0).all(axis=1) - (gain(y, -ones) > 0).all(axis=1)
        self.is_left, self.rounds = np.ones(len(y), bool), list[tuple[int, Array, Array]]()
        # With an intercept, a level that has no column can move too.
        can_move = ~table.pinned | problem.hypothesis.intercept
        unchanged = category = 0
        while unchanged < len(table.levels):
            levels = table.levels[category]
            counts = np.bincount(levels, self.is_left, len(can_move))
            sums = np.bincount(levels, signs * self.is_left, len(can_move))
            moves = np.sign(sums) * ((np.abs(sums) == counts) & can_move)
            if moves.any():
                rows = np.flatnonzero((moves != 0)[levels] & self.is_left)
                self.rounds.append((category, moves, rows))
                self.is_left[rows], unchanged = False, 0
            unchanged, category = unchanged + 1, (category + 1) % len(table.levels)

    def recede(self, theta: Array) -> tuple[Array, Array]:
        """Theta with those levels far enough out, and a mark on the rows of theta that moved."""
        rows, table = self.problem.rows, self.blocks.table
        scores, effects = rows.matvec(theta), np.zeros(len(table.pinned))
        # A later round's levels also move rows of earlier rounds, which must then outrun them.
        for category, moves, own in reversed(self.rounds):
            levels, y = table.levels[category, own], rows.y[own]
            start = scores[own] + effects[table.levels[:, own]].sum(axis=0)[:, None]
            shifts = FIRST_SHIFT * moves
            for _ in range(MAX_DOUBLINGS):
                slopes = self.problem.loss.slopes(y, start + shifts[levels, None])[1]
                if not len(short := levels[~(np.abs(slopes[:, 0]) < NEGLIGIBLE_SLOPE)]):
                    break
                shifts[short] *= 2
            effects += shifts
        change = np.zeros(len(theta))
        for start, stop in zip(table.edges, table.edges[1:], strict=False):
            places, own = self.blocks.places[start:stop], effects[start:stop].copy()
            if places[-1] == self.blocks.width:
                own[:-1] -= own[-1]
            change[places] += own
        # Levels that only make up for a separated reference come after those that are separated.
        marks = 0.5 * (change != 0)
        marks[self.blocks.places[effects != 0]] = 1.0
        return theta + change[:, None], marks
