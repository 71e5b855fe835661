"""Steps that every method for smooth losses takes."""

import numpy as np

from minrisk.arrays import Array
from minrisk.losses import Curvature, Loss
from minrisk.problem import Problem
from minrisk.rows import Chunk

# A full step is kept if it gains this share of what its slope promised.
SUFFICIENT = 0.1
TRIALS_PER_PASS = 6


def expand(loss: Loss, y: Array, z: Array, damping: float) -> tuple[Array, Array, Curvature]:
    """The loss's values, slopes and curvature, with some curvature lent to its straight parts.

    Where a row has a slope but no curvature, Newton's step would be infinite. At a `damping` of
    1, such a row gets about the curvature of a parabola that bounds its loss from above.
    """
    values, slopes, curvature = loss.expand(y, z)
    if curvature.coupling is None:
        straight = (curvature.diagonal == 0) & (slopes != 0)
        if straight.any():
            lent = max(damping, 1e-14) * slopes**2 / (values - loss.floor(y))
            curvature = Curvature(np.where(straight, lent, curvature.diagonal))
    return values, slopes, curvature


def backtrack(problem: Problem, theta: Array, step: Array, objective: float) -> float:
    """The best of the lengths 1/2, 1/4, ... along a step, or 0 if none lowers the objective."""
    best_length = 0.0
    for first in range(1, 60, TRIALS_PER_PASS):
        lengths = 0.5 ** np.arange(first, first + TRIALS_PER_PASS)
        trials = _objectives_along(problem, theta, step, lengths)
        best = int(np.argmin(trials))
        if trials[best] < objective:
            best_length, objective = float(lengths[best]), trials[best]
        if best_length > lengths[-1]:
            break
    return best_length


def _objectives_along(problem: Problem, theta: Array, step: Array, lengths: Array) -> Array:
    def losses(chunk: Chunk) -> tuple[float, ...]:
        scores, change = chunk.times(theta), chunk.times(step)
        return tuple(chunk.mean(problem.loss.values(chunk.y, scores + t * change)) for t in lengths)

    penalties = [problem.penalty.value([(theta + t * step)[:-1]]) for t in lengths]
    objectives = np.add(problem.rows.reduce(losses), penalties)
    return np.where(np.isnan(objectives), np.inf, objectives)
