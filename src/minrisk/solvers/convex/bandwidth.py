"""The bandwidth by which the folds of a piecewise linear loss are smoothed.

It is a share of the typical held-out residual, and falls with the rows for each column at the rate
`((p + log n)/n)^(2/5)` of He, Pan, Tan and Zhou (2023). A wider one is quicker to solve, but the
fit then differs from the exact one, which may need another strength.
"""

import numpy as np

from minrisk.problem import Problem
from minrisk.runtime.arrays import Array

# The bandwidth is at most this share of a typical residual, of which so many are looked at.
MAX_SHARE, SAMPLED_RESIDUALS = 0.2, 2000
# A side of the kink has a typical residual of its own if it has this many.
MIN_RESIDUALS = 5


class Bandwidth:
    """`weights` are by fold and row, and 0 where a row is held out. `theta` is a constant model."""

    def __init__(self, problem: Problem, weights: Array, theta: Array) -> None:
        rows, held_out = problem.rows, np.argwhere(weights == 0)
        held_out = held_out if len(held_out) else np.argwhere(weights)
        self.rows, self.loss, self.weights = rows, problem.convex_loss, weights
        self.fold, self.row = held_out[:: -(-len(held_out) // SAMPLED_RESIDUALS)].T
        rate = ((rows.columns + np.log(rows.count)) / rows.count) ** 0.4
        self.share = min(1.5 * rate, MAX_SHARE)
        sizes = np.abs(rows.y - theta[-1].reshape(rows.outputs, -1)[:, 0])
        self.largest = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
        self.has_intercept = problem.hypothesis.intercept
        self.first = self.at(theta)[0]

    def at(self, theta: Array) -> tuple[float, float]:
        """The bandwidth that suits a fit, and its training loss without smoothing."""
        rows, y = self.rows, self.rows.y[..., None]
        residuals = rows.matvec(theta).reshape(rows.count, rows.outputs, -1) - y
        lower, upper = (np.broadcast_to(end, rows.y.shape) for end in self.loss.dual_bounds(rows.y))
        losses = np.maximum(lower[..., None] * residuals, upper[..., None] * residuals)
        residuals = residuals[self.row, :, self.fold]
        sizes = np.minimum(np.abs(residuals), self.largest)
        # Beyond an extreme quantile the rows are few, and far closer to it than the others are.
        steep = sizes[residuals * (lower + upper)[self.row] > 0]
        typical = min(_typical(sizes), _typical(steep) if len(steep) >= MIN_RESIDUALS else np.inf)
        bandwidth = self.share * max(typical, 1e-6 * self.largest)
        return bandwidth, float(np.einsum("ikf,fi->", losses, self.weights))

    def without_bias(self, theta: Array, bandwidth: float) -> Array:
        """Moves the training rows that lie within the bandwidth onto the kink, on average.

        The exact fit has them there. Where they are most of the rows, smoothing would otherwise
        widen a hinge's margin, or shift a quantile, by up to the bandwidth.
        """
        rows, y = self.rows, self.rows.y[..., None]
        residuals = rows.matvec(theta).reshape(rows.count, rows.outputs, -1) - y
        inside = (np.abs(residuals) < 1.01 * bandwidth) * self.weights.T[:, None]
        totals = np.maximum(inside.sum(axis=0), 1e-300)
        if self.loss.degree is None:
            return np.asarray(theta / (1 + (inside * residuals * y).sum(axis=0) / totals).ravel())
        shifts = (inside * residuals).sum(axis=0) / totals * self.has_intercept
        return np.vstack([theta[:-1], theta[-1] - shifts.ravel()])


def _typical(sizes: Array) -> float:
    """Where most rows are fitted exactly, as ties can be, the others keep it from vanishing."""
    return float(max(np.median(sizes), 0.3 * sizes.mean()))
