"""Losses of the residual `r = y − z`.

Least squares estimates the mean, and the pinball loss a quantile (Koenker and Bassett, 1978).
Huber's loss (1964) bounds the influence of an outlier.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minrisk import autodiff as ad
from minrisk.losses.base import Loss, register, weighted_mean
from minrisk.losses.convex import ConvexLoss
from minrisk.losses.families import GaussianFamily
from minrisk.piece import is_number, require_number, stores_arguments
from minrisk.runtime.arrays import Array


@register
class Squared(ConvexLoss):
    """`r²/2`. As a classifier it fits ±1."""

    name = "squared"
    formula = "(y − z)² / 2"
    smooth = quadratic = is_likelihood = True
    family = GaussianFamily()
    degree = 2

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        return 0.5 * (z - y) ** 2

    def best_constant(self, y: Array, weights: Array) -> Array:
        return weighted_mean(y, weights)

    def conjugate(self, y: Array, u: Array) -> Array:
        return np.asarray(u * (y + u / 2))


@register
class Absolute(ConvexLoss):
    """`|r|`, which estimates the median."""

    name = "absolute"
    formula = "|y − z|"
    tasks = ("regression",)
    piecewise_linear = True
    degree = 1

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        return ad.abs(z - y)

    def best_constant(self, y: Array, weights: Array) -> Array:
        return _weighted_quantile(y, weights, 0.5)

    def dual_bounds(self, y: Array) -> tuple[float, float]:
        return -1.0, 1.0

    def conjugate(self, y: Array, u: Array) -> Array:
        return np.asarray(u * y)


@register
@stores_arguments
class Quantile(ConvexLoss):
    """The loss `max(q·r, (q − 1)·r)` of `r = y − prediction`, which estimates the `q` quantile.

    Parameters
    ----------
    q : float or list of float, default=0.5
        The quantile to estimate, strictly between 0 and 1. A rising list gives a column of
        predictions for each, and they never cross.

    Examples
    --------
    >>> Quantile(0.9)
    Quantile(q=0.9)
    """

    name = "quantile"
    formula = "max(q·(y − z), (q − 1)·(y − z))"
    tasks = ("regression",)
    piecewise_linear = True
    degree = 1

    q: float | Sequence[float] = 0.5

    def validate(self) -> None:
        if np.ndim(self.q) != 1:
            require_number(self, "q", above=0, below=1)
            return
        q = np.asarray(self.q, object)
        if not (len(q) and all(map(is_number, q)) and (np.diff([0, *q, 1]) > 0).all()):
            raise ValueError(
                f"Quantile's q must be rising numbers between 0 and 1, not {self.q!r}."
            )

    @property
    def levels(self) -> list[float]:
        return list(map(float, np.ravel(self.q))) if np.ndim(self.q) else []

    def of_output(self, output: int) -> ConvexLoss:
        return Quantile(self.levels[output]) if self.levels else self

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        residual = y - z
        return ad.relu(residual) * self._q + ad.relu(-residual) * (1 - self._q)

    def best_constant(self, y: Array, weights: Array) -> Array:
        pairs = zip(y.T, np.broadcast_to(self._q, y.shape[1]), strict=True)
        return np.array([_weighted_quantile(column, weights, q) for column, q in pairs])

    def dual_bounds(self, y: Array) -> tuple[Array | float, Array | float]:
        return -self._q, 1 - self._q

    def conjugate(self, y: Array, u: Array) -> Array:
        return np.asarray(u * y)

    @property
    def _q(self) -> Array | float:
        return np.array(self.levels) if len(self.levels) > 1 else float(np.ravel(self.q)[0])


@register
@stores_arguments
class Huber(ConvexLoss):
    """The loss `r²/2` of a residual `r` up to `|r| = delta`, and linear beyond.

    Parameters
    ----------
    delta : float, default=1.0
        Where the loss turns linear, in the target's units.

    Examples
    --------
    >>> Huber(delta=2.5)
    Huber(delta=2.5)
    """

    name = "huber"
    formula = "huber(y − z)"
    tasks = ("regression",)
    smooth = True
    degree = 2

    delta: float = 1.0

    def validate(self) -> None:
        require_number(self, "delta", above=0)

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        size = ad.abs(z - y)
        return ad.where(size > self.delta, self.delta * (size - self.delta / 2), 0.5 * (z - y) ** 2)

    def best_constant(self, y: Array, weights: Array) -> Array:
        def centre(column: Array, delta: float) -> float:
            def slope(z: float) -> float:
                return float(weights @ np.clip(z - column, -delta, delta))

            precision = 1e-13 * min(delta, np.ptp(column)) + 1e-300
            from scipy.optimize import brentq  # slow to import

            return float(brentq(slope, column.min(), column.max(), xtol=precision, disp=False))

        return np.array(list(map(centre, y.T, np.broadcast_to(self.delta, y.shape[1]))))

    def dual_bounds(self, y: Array) -> tuple[Array | float, Array | float]:
        return -self.delta, self.delta

    def conjugate(self, y: Array, u: Array) -> Array:
        return np.asarray(u * (y + u / 2))

    def in_units(self, unit: Any) -> Loss:
        return Huber(self.delta / unit)


def _weighted_quantile(y: Array, weights: Array, q: float) -> Array:
    return np.asarray(np.quantile(y, q, axis=0, weights=weights, method="inverted_cdf"))
