"""Convolution smoothing: the mean of a piecewise linear loss over `z ± h`, for a bandwidth `h`.

Within `h` of the kink the slope then rises evenly, and elsewhere the loss is as it was.
He, Pan, Tan and Zhou (2023), Smoothed quantile regression with large-scale inference.
"""

import numpy as np

from minrisk import autodiff as ad
from minrisk.losses.base import Loss
from minrisk.losses.convex import Wrapped
from minrisk.runtime.arrays import Array


class Smoothed(Wrapped):
    """For fits that need no proof, so it has no conjugate. Its floor of 0 is only a lower bound."""

    def __init__(self, loss: Loss, bandwidth: float) -> None:
        super().__init__(loss)
        self.smooth, self.piecewise_linear, self.degree = True, False, None
        self.bandwidth = bandwidth

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        h, graph = self.bandwidth, self.loss.graph
        jump = (graph(y, y + h) + graph(y, y - h)) / h
        return graph(y, z) + jump * ad.relu(h - ad.abs(z - y)) ** 2 / (4 * h)

    def derivatives(self, y: Array, z: Array, order: int, *, often: bool = True) -> list[Array]:
        """The formula's, in a third of the time. A graph would be rebuilt for each bandwidth."""
        (lower, upper), h, residual = self.loss.dual_bounds(y), self.bandwidth, z - y
        jump, inside = upper - lower, np.clip(residual, -h, h)
        # A product with 1/h would leave a flat side a slope of rounding.
        share = inside / (2 * h) + 0.5
        slopes = lower + jump * share
        values = slopes * residual + (jump * h) * share * (1 - share)
        return [values, slopes, (inside == residual) * (jump * (0.5 / h))][: order + 1]
