"""Harrell's concordance: the share that scores get right, of the pairs whose order is known.

A pair is a row with an event, and a row of its set that was at risk then and outlasted it. Equal
scores count half. A Fenwick tree over the ranks of the scores adds up all pairs in n log n steps.
Harrell, Califf, Pryor, Lee and Rosati (1982). Importing this imports Numba.
"""

import numpy as np

from minrisk.losses.cox import ENTRY, EVENTS, TIME
from minrisk.runtime.arrays import Array
from minrisk.runtime.native import compiled_exactly

# Scores that differ by less than this are equal but for rounding.
TIE = 1e-10


def pair_sums(y: Array, scores: Array, weights: Array, sets: Array) -> tuple[Array, Array]:
    """For each row: the weight of its pairs, and that of the right ones less that of the wrong."""
    fails = y[:, EVENTS] > 0
    times = np.unique(y[fails, TIME])
    # A row outlasts the events from `first` to before `last`, and its own event is at `last`.
    base = sets * (len(times) + 1)
    first, last = (base + np.searchsorted(times, y[:, end], "right") for end in (ENTRY, TIME))
    last -= fails
    distinct, places = np.unique(scores, return_inverse=True)
    ranks = np.append(0, np.cumsum(np.diff(distinct) > TIE))[places]
    # Along that axis a row opens, closes, and then has its event.
    events = np.flatnonzero(fails)
    rows = np.concatenate([np.arange(len(y)), np.arange(len(y)), events])
    steps = np.repeat([1, -1, 0], [len(y), len(y), len(events)])
    order = np.argsort(np.concatenate([2 * first, 2 * last, 2 * last[events] + 1]), kind="stable")
    pairs, margins = np.zeros((2, len(y)))
    _sweep(rows[order], steps[order], ranks, np.array(weights, np.float64), pairs, margins)
    return weights * pairs, weights * margins * ranks.any()


@compiled_exactly
def _sweep(
    rows: Array, steps: Array, ranks: Array, weights: Array, pairs: Array, margins: Array
) -> None:
    """One tree holds the open rows, and the other the events so far."""
    trees, totals, counts = np.zeros((2, ranks.max() + 2)), np.zeros(2), np.zeros(2, np.int64)
    for m in range(len(rows)):
        row, step = rows[m], steps[m]
        own, other = (1, 0) if step == 0 else (0, 1)
        lower_less_higher = -totals[other]
        for node in (ranks[row], ranks[row] + 1):
            while node > 0:
                lower_less_higher += trees[other, node]
                node &= node - 1
        # What rounding leaves in an empty tree is no pair.
        if counts[other]:
            pairs[row] += totals[other] * (-step if step else 1)
            margins[row] += lower_less_higher * (step if step else 1)
        change, node = weights[row] * (step if step else 1), ranks[row] + 1
        totals[own] += change
        counts[own] += (step if step else 1) * (weights[row] > 0)
        while node < trees.shape[1]:
            trees[own, node] += change
            node += node & -node
