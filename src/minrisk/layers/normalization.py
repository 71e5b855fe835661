"""Batch normalisation with running statistics, and layer normalisation.

Training standardises by a batch's own mean and variance. Prediction must not depend on other rows,
so it uses their running averages, `r ← r + w·(batch − r)`. Ioffe and Szegedy (2015), algorithm 2.
The variance has no Bessel's correction, so that a model predicts just as a full batch trained it.
"""

import math

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.normalization import channel_moments, normalize
from minrisk.layers.base import Layer, Scope
from minrisk.piece import require_number, stores_arguments


def _scale_and_shift(x: ad.Node, scope: Scope) -> tuple[ad.Node, ad.Node]:
    ones = np.ones(x.shape[-1])
    return scope.parameter("scale", ones), scope.parameter("shift", 0 * ones)


@stores_arguments
class BatchNorm(Layer):
    """Standardises each unit or channel over a batch, then scales and shifts it.

    Prediction uses running averages of the batches' means and variances, so a row's prediction
    never depends on other rows. They are recomputed for the weights that training ends with.

    Parameters
    ----------
    momentum : float, default=0.1
        The newest batch's weight in the running averages, above 0 and at most 1. Step `t` has at
        least `1 / t`, so that nothing of their start remains.
    epsilon : float, default=1e-5
        Added to the variance, to keep it above 0.

    Examples
    --------
    >>> BatchNorm(momentum=0.01)
    BatchNorm(momentum=0.01)
    """

    name = "batch_norm"

    momentum: float = 0.1
    epsilon: float = 1e-5

    def validate(self) -> None:
        require_number(self, "momentum", above=0, at_most=1)
        require_number(self, "epsilon", above=0)

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        scale, shift = _scale_and_shift(x, scope)
        running_mean = scope.statistic("running_mean", np.zeros(x.shape[-1]))
        running_variance = scope.statistic("running_variance", np.ones(x.shape[-1]))
        batches, count = scope.statistic("batches", [0.0]), math.prod(x.shape[:-1])
        # One value has no variance, and `partial_fit` may well be given one row.
        if not scope.training or count == 1:
            return normalize(x, running_mean, running_variance, scale, shift, self.epsilon)
        mean, variance = channel_moments(x)
        weight = ad.maximum(1 / (batches + 1), self.momentum)
        scope.update(batches, batches + 1)
        scope.average(running_mean, mean, weight)
        scope.average(running_variance, variance, weight)
        return normalize(x, mean, variance, scale, shift, self.epsilon)


@stores_arguments
class LayerNorm(Layer):
    """Standardises the units of each row, or the channels of each pixel, then scales and shifts.

    Parameters
    ----------
    epsilon : float, default=1e-5
        Added to the variance, to keep it above 0.

    Examples
    --------
    >>> LayerNorm()
    LayerNorm()
    """

    name = "layer_norm"

    epsilon: float = 1e-5

    def validate(self) -> None:
        require_number(self, "epsilon", above=0)

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        if x.shape[-1] == 1:
            raise ValueError(
                "LayerNorm needs two or more units or channels, since it makes a single one 0."
            )
        return ad.layer_norm(x, *_scale_and_shift(x, scope), self.epsilon)
