"""Recognises a direction along which the loss falls for ever, so that no minimiser exists."""

from collections.abc import Iterable

import numpy as np

from minrisk.arrays import Array
from minrisk.design.rows import Chunk, Largest
from minrisk.problem import Problem

# A row counts as unaffected if it loses less than this share of what the best row gains.
SLACK = 1e-8


def find_runaway(problem: Problem, directions: Iterable[Array]) -> Array | None:
    """For the first direction that no row resists: each row of theta's part in it."""
    for direction in directions:
        if _unresisted(problem, direction):
            return np.asarray(problem.rows.design.sizes * np.abs(direction).max(axis=1))
    return None


def _unresisted(problem: Problem, direction: Array) -> bool:
    def extremes(chunk: Chunk) -> tuple[float, float]:
        gains = problem.loss.gain_along(chunk.y, chunk.times(direction))
        return Largest(gains.max()), Largest(-gains.min())

    best_gain, worst_loss = problem.rows.reduce(extremes)
    return bool(best_gain > 0 and worst_loss <= SLACK * best_gain)
