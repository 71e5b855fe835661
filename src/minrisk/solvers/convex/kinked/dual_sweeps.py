"""The inner loop of dual coordinate ascent. Importing this imports Numba."""

import numpy as np

from minrisk.arrays import Array
from minrisk.native import compiled


@compiled
def sweep_rows(
    stored: tuple[Array, Array, Array],
    listed: Array,
    y: Array,
    lower: Array,
    upper: Array,
    shares: Array,
    steps: Array,
    bends: Array,
    intercept_step: float,
    groups: Array,
    thresholds: Array,
    squares: Array,
    dual: Array,
    push: Array,
    slack: Array,
) -> tuple[float, float, float]:
    """Improve the listed rows' duals in turn, keeping `push` and its groups' `squares` up to date.

    `slack` receives how far a row is from the kink if its duals rest on the bounds, and 0 if not.
    Returns the rows' loss, their gap and the largest residual that moved a dual, as they were met.
    """
    values, columns, starts = stored
    plain = not len(thresholds) and y.shape[1] == 1 and len(columns) > 0
    flat = push.ravel()
    loss, gap, largest = 0.0, 0.0, 0.0
    for i in listed:
        first, last = starts[i], starts[i + 1]
        slack[i] = np.inf
        for k in range(y.shape[1]):
            residual = push[-1, k] - y[i, k]
            if plain:
                for at in range(first, last):
                    residual += values[at] * flat[columns[at]]
            else:
                for at in range(first, last):
                    j = columns[at] if len(columns) else at - first
                    weight = push[j, k]
                    if len(thresholds) and thresholds[groups[j, k]] > 0:
                        threshold = thresholds[groups[j, k]]
                        square = max(squares[groups[j, k]], threshold**2)
                        weight *= 1 - threshold / np.sqrt(square)
                    residual += values[at] * weight

            own = max(lower[i, k] * residual, upper[i, k] * residual)
            loss += shares[i] * own
            gap += shares[i] * (own - dual[i, k] * residual)
            wanted = dual[i, k] + residual / max(bends[i], 1e-300)
            moved = min(max(wanted, lower[i, k]), upper[i, k])
            if moved == dual[i, k]:
                slack[i] = min(slack[i], abs(residual))
                continue
            change = (dual[i, k] - moved) * steps[i]
            dual[i, k], slack[i], largest = moved, 0.0, max(largest, abs(residual))
            push[-1, k] += change * intercept_step
            if plain:
                for at in range(first, last):
                    flat[columns[at]] += change * values[at]
                continue
            for at in range(first, last):
                j = columns[at] if len(columns) else at - first
                before = push[j, k]
                push[j, k] += change * values[at]
                if len(thresholds):
                    squares[groups[j, k]] += push[j, k] ** 2 - before**2
    return loss, gap, largest
