"""The proximal step of a sum of groups' norms, within bounds. Importing this imports Numba."""

import math

import numpy as np

from minrisk.arrays import Array
from minrisk.native import compiled, helper

TINY = 1e-100


@helper
def _group_norm(point: Array, thresholds: Array, lower: Array, upper: Array) -> float:
    """The root of `Σ (weight(t) / t)² = 1`, by Newton's method with bisection as its guard."""
    low, high, norm = 0.0, np.inf, TINY
    for _ in range(100):
        total = fall = 0.0
        for i in range(len(point)):
            moved = point[i] * (norm / (norm + thresholds[i]))
            clipped = min(max(moved, lower[i]), upper[i])
            square = (clipped / norm) ** 2
            total, fall = (
                total + square,
                fall + square * (norm / (norm + thresholds[i] * (clipped == moved))),
            )
        if norm == TINY and not total > 1:
            return 0.0
        low, high = (norm, high) if total > 1 else (low, norm)
        change = norm * (math.sqrt(total) - 1) * (total / fall)
        if not (abs(total - 1) > 1e-15 and high - low > 1e-15 * low):
            break
        norm = norm + change if low < norm + change < high else min((low + high) / 2, 2 * norm)
    return norm


@compiled
def shrink_groups(
    point: Array, thresholds: Array, lower: Array, upper: Array, starts: Array
) -> None:
    """In place, on flat arrays that `starts` cuts into groups. A group that ends with the norm `t`
    keeps `t / (t + threshold)` of each weight, which is then still to be clipped."""
    for group in range(len(starts) - 1):
        at = slice(starts[group], starts[group + 1])
        norm = _group_norm(point[at], thresholds[at], lower[at], upper[at])
        for i in range(at.start, at.stop):
            point[i] *= norm / (norm + thresholds[i] + TINY)
