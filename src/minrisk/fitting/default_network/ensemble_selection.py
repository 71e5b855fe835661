"""Ensemble selection: stacking with weights on the simplex.

The weights `w` minimise `out-of-fold loss of Σ w_k·scores_k + c·Σ w_k·log(w_k / prior_k)`, by
greedy forward selection with replacement (Caruana and others, 2004, "Ensemble Selection from
Libraries of Models").
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from minrisk.runtime.arrays import Array
from minrisk.solvers.descent.validation import ValidationSet

SELECTION_ROUNDS = 32
# The `c` above, in nats. With it, a small table needs clear evidence to prefer one model.
ENTROPY_PENALTY = 2.0
WINSOR_QUANTILE = 0.75


def ensemble_selection(
    held_out: ValidationSet, scores: Sequence[Array], is_in_nats: bool, prior: Array | float = 1.0
) -> Array:
    """The weight of each model. A loss that is not in nats is read as a Gaussian likelihood."""
    weights = held_out.weights / held_out.weights.sum()
    to_nats = 1 / (weights @ weights) / (1.0 if is_in_nats else 2 * _noise(held_out, scores))
    counts, total = np.zeros(len(scores)), np.zeros_like(scores[0], np.float64)
    for size in range(1, SELECTION_ROUNDS + 1):
        losses = np.array([held_out.loss_of((total + added) / size) for added in scores])
        options = (counts + np.eye(len(scores))) / size
        penalties = ENTROPY_PENALTY * xlogy(options, options / prior).sum(axis=1)
        objectives = to_nats * (losses - np.nanmin(losses)) + penalties
        best = int(np.argmin(np.nan_to_num(objectives, nan=np.inf)))
        counts[best] += 1
        total += scores[best]
    return counts / SELECTION_ROUNDS


def _noise(held_out: ValidationSet, scores: Sequence[Array]) -> float:
    """The best model's loss. Outliers that a robust loss discounts must not drown the evidence."""
    loss, y = held_out.loss, held_out.y
    excess = loss.values(y, min(scores, key=held_out.loss_of)) - loss.floor(y)
    if not loss.quadratic:
        limit = np.quantile(excess, WINSOR_QUANTILE, axis=0)
        excess = np.minimum(excess, np.where(limit > 0, limit, np.inf))
    return max(float(np.sum(held_out.weights @ excess)), 1e-300)
