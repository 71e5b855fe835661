"""The losses of generalized linear models for counts, amounts and shares.

Each is a negative log-likelihood in the score `z`, which is the log or the log-odds of the mean
(McCullagh and Nelder, 1989, Generalized Linear Models).
"""

import numpy as np
from scipy.special import logit, xlogy

from minrisk import autodiff as ad
from minrisk.losses import families
from minrisk.losses.base import register, weighted_mean
from minrisk.losses.convex import ConvexLoss, entropy
from minrisk.losses.families import NONNEGATIVE, POSITIVE, UNIT_INTERVAL, Family, Support
from minrisk.losses.numerical_conjugate import numerical_minorant
from minrisk.piece import require_number, stores_arguments
from minrisk.runtime.arrays import Array

# Within this distance of a score, a parabola bounds the Tweedie loss closely enough.
PARABOLA_RADIUS = 0.05


@register
class Poisson(ConvexLoss):
    """`exp(z) − y·z`, for counts. The prediction is the mean, `exp(z)`."""

    name = "poisson"
    formula = "exp(z) − y·z"
    tasks = ("regression",)
    smooth = asymptotic = is_likelihood = True
    link_name, variance_power = "log", 1.0
    family, support = families.PoissonFamily(variance_power), NONNEGATIVE

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        return ad.exp(z) - y * z

    def best_constant(self, y: Array, weights: Array) -> Array:
        mean = weighted_mean(y, weights)
        return np.log(np.where(mean > 0, mean, 1e-12))

    def floor(self, y: Array) -> Array:
        return np.asarray(y - xlogy(y, y))

    def cancellation(self, y: Array) -> Array:
        return np.asarray(y + np.abs(xlogy(y, y)))

    def dual_bounds(self, y: Array) -> tuple[Array, float]:
        return -y, np.inf

    def conjugate(self, y: Array, u: Array) -> Array:
        return -self.floor(y + u)


@register
class Gamma(ConvexLoss):
    """`y·exp(−z) + z`, for positive amounts whose spread grows with their mean, `exp(z)`."""

    name = "gamma"
    formula = "y·exp(−z) + z"
    tasks = ("regression",)
    smooth = is_likelihood = True
    link_name, variance_power = "log", 2.0
    family, support = families.TweedieFamily(variance_power), POSITIVE

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        return y * ad.exp(-z) + z

    def best_constant(self, y: Array, weights: Array) -> Array:
        return np.log(weighted_mean(y, weights))

    def floor(self, y: Array) -> Array:
        return np.asarray(1 + np.log(y))

    def cancellation(self, y: Array) -> Array:
        return np.asarray(1 + np.abs(np.log(y)))

    def dual_bounds(self, y: Array) -> tuple[float, float]:
        return -np.inf, 1.0

    def conjugate(self, y: Array, u: Array) -> Array:
        rest = 1 - u
        # Several times faster than `xlogy`, and also 0 at 0.
        return np.asarray(rest * (np.log(rest + (rest == 0)) - self.floor(y)))


@register
@stores_arguments
class Tweedie(ConvexLoss):
    """For amounts that may be exactly 0, such as a policy's claims. The mean is `μ = exp(z)`.

    The loss is `μ^(2 − p)/(2 − p) + y·μ^(1 − p)/(p − 1)`, and the variance goes with `μ^p`
    (Jørgensen, 1987).

    Parameters
    ----------
    power : float, default=1.5
        `p`, from 1, which is the Poisson loss, to 2, which is the Gamma loss.

    Examples
    --------
    >>> import minrisk as mr
    >>> model = mr.Regressor(loss=Tweedie(1.6), regularizer=None)
    >>> model.fit([[0], [0], [1], [1]], [0, 200, 0, 800]).predict([[0], [1]]).round()
    array([100., 400.])
    """

    name = "tweedie"
    formula = "exp((2 − p)·z)/(2 − p) + y·exp((1 − p)·z)/(p − 1)"
    tasks = ("regression",)
    smooth = is_likelihood = True
    link_name = "log"

    power: float = 1.5

    def validate(self) -> None:
        require_number(self, "power", at_least=1, at_most=2)

    @property
    def variance_power(self) -> float:  # type: ignore[override]
        return float(self.power)

    @property
    def asymptotic(self) -> bool:  # type: ignore[override]
        return self._nearest.asymptotic

    @property
    def support(self) -> Support | None:  # type: ignore[override]
        return self._nearest.support

    @property
    def family(self) -> Family:
        return families.TweedieFamily(self.variance_power)

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        if self._is_at_an_end:
            return self._nearest(y, z)
        rising, falling = self._rates
        return ad.exp(rising * z) * (1 / rising) + y * ad.exp(-falling * z) * (1 / falling)

    def best_constant(self, y: Array, weights: Array) -> Array:
        return self._nearest.best_constant(y, weights)

    def floor(self, y: Array) -> Array:
        if self._is_at_an_end:
            return self._nearest.floor(y)
        rising, falling = self._rates
        return np.asarray(y**rising / (rising * falling))

    def cancellation(self, y: Array) -> Array:
        return self._nearest.cancellation(y) if self._is_at_an_end else super().cancellation(y)

    def dual_bounds(self, y: Array) -> tuple[Array | float, Array | float]:
        if self._is_at_an_end:
            return self._nearest.dual_bounds(y)
        # Where zeros come at random, this is several times faster than `where`.
        return np.array([0.0, -np.inf]).take(y > 0), np.inf

    def affine_minorant(self, y: Array, u: Array, z: Array) -> Array:
        """The curvature changes by at most its own size per unit of z. So where `u` is near the
        slope, the line lies hardly lower than under a parabola (Bach, 2010)."""
        if self._is_at_an_end:
            return self._nearest.affine_minorant(y, u, z)
        values, slopes, curvature = self.derivatives(y, z, 2)
        with np.errstate(all="ignore"):
            distances = np.abs(slopes - u) / curvature
            bounds = values - curvature * np.square(distances) * (0.5 / (1 - PARABOLA_RADIUS))
        if len(far := np.flatnonzero(~(distances < PARABOLA_RADIUS).all(axis=1))):
            bounds[far] = numerical_minorant(self.derivatives, y[far], u[far], z[far])
        return np.asarray(bounds)

    @property
    def _is_at_an_end(self) -> bool:
        return self.power in (1, 2)

    @property
    def _nearest(self) -> ConvexLoss:
        """The loss that takes the same targets."""
        return Gamma() if self.power == 2 else Poisson()

    @property
    def _rates(self) -> tuple[float, float]:
        return 2 - float(self.power), float(self.power) - 1


@register
class Shares(ConvexLoss):
    """The logistic loss of a share between 0 and 1. The prediction is `1 / (1 + exp(−z))`."""

    name = "shares"
    formula = "log(1 + exp(z)) − y·z"
    tasks = ("regression",)
    smooth = asymptotic = is_likelihood = True
    link_name = "logit"
    family, support = families.BinomialFamily(), UNIT_INTERVAL

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        return y * ad.softplus(-z) + (1 - y) * ad.softplus(z)

    def best_constant(self, y: Array, weights: Array) -> Array:
        return np.asarray(logit(np.clip(weighted_mean(y, weights), 1e-12, 1 - 1e-12)))

    def floor(self, y: Array) -> Array:
        return np.asarray(entropy(y) + entropy(1 - y))

    def dual_bounds(self, y: Array) -> tuple[Array, Array]:
        return -y, 1 - y

    def conjugate(self, y: Array, u: Array) -> Array:
        return np.asarray(-entropy(y + u) - entropy((1 - y) - u))
