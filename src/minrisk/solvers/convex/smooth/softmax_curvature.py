"""Softmax's derivatives at some rows, `p − e` and `diag(p) − ppᵀ`, where `e` marks the label.

The label's probability is held as its distance from 1, so that no digits cancel where it is
nearly 1. That is what lets float32 serve on classes that are almost separable.
Bishop (2006), Pattern Recognition and Machine Learning, section 4.3.4.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from minrisk.runtime.arrays import Array

# Lower odds against the likeliest class have no effect, and would lead to slow subnormal numbers.
MIN_LOG_ODDS = -40.0


@dataclass(frozen=True)
class SoftmaxRows:
    """`slopes` is `w·(p − e)`, for the rows' weights `w`."""

    slopes: Array
    labels: Array
    weights: Array

    @classmethod
    def at(cls, scores: Array, labels: Array, weights: Array) -> tuple[SoftmaxRows, float]:
        """Overwrites the scores. Also returns the weighted sum of the losses."""
        own = np.arange(len(labels)), labels
        scores -= scores.max(axis=1, keepdims=True)
        margins = scores[own]
        np.maximum(scores, MIN_LOG_ODDS, out=scores)
        slopes = np.exp(scores, out=scores)
        at_label, slopes[own] = slopes[own], 0.0
        others = _row_sums(slopes).astype(np.float64)
        slopes[own] = -others
        slopes *= (weights / (others + at_label)).astype(slopes.dtype)[:, None]
        loss = float(weights @ (np.log1p(others + (at_label - 1.0)) - margins))
        return cls(slopes, labels, weights.astype(slopes.dtype)), loss

    def subset(self, rows: Array) -> SoftmaxRows:
        return SoftmaxRows(self.slopes[rows], self.labels[rows], self.weights[rows])

    def matvec(self, change: Array) -> Array:
        """`w·(diag(p) − ppᵀ)·change`, which overwrites the change."""
        own = self.at_labels
        # The mean change under p, less that of the label.
        excess = np.einsum("ik,ik->i", self.slopes, change) / self.weights
        change -= (change[own] + excess)[:, None]
        change *= self.slopes
        change[own] = -excess * (self.weights + self.slopes[own])
        return change

    def hessian_diagonal(self) -> Array:
        """`w·p·(1 − p)`."""
        sizes = np.abs(self.slopes)
        diagonal = sizes * (-1 / self.weights)[:, None]
        diagonal += 1
        diagonal *= sizes
        return np.asarray(np.abs(diagonal, out=diagonal))

    @property
    def at_labels(self) -> tuple[Array, Array]:
        return np.arange(len(self.labels)), self.labels


def _row_sums(matrix: Array) -> Array:
    """BLAS is several times faster than `sum`."""
    return np.asarray(matrix @ np.ones(matrix.shape[1], matrix.dtype))
