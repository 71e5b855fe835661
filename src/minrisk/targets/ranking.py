"""How well scores rank the rows of two classes."""

import numpy as np

from minrisk.arrays import Array
from minrisk.targets.uncertainty import Mean


def area_under_curve(leads: Array, folds: Array | None, first: Array, second: Array) -> Mean | None:
    """The chance that a row of the second class leads one of the first, with its influence.

    That is after DeLong and others (1988). Only the scores of one fold compare.
    """
    placements = np.zeros((2, len(leads)))
    weights = np.array([first, second])
    for rows in [slice(None)] if folds is None else (folds == k for k in np.unique(folds)):
        if not weights[:, rows].any(axis=1).all():
            weights[:, rows] = 0
            continue
        places = np.unique(leads[rows], return_inverse=True)[1]
        for below, side in zip(placements, weights[:, rows], strict=True):
            totals = np.bincount(places, side)
            below[rows] = (np.cumsum(totals) - totals / 2)[places] / side.sum()
    if not weights.any():
        return None
    ahead, behind = Mean.of(placements[0], weights[1]), Mean.of(1 - placements[1], weights[0])
    return Mean(ahead.value, ahead.influence + behind.influence, min(weights, key=np.count_nonzero))
