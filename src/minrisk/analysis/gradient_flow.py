"""How gradients flow through a network: their size by layer, and where its activations are flat.

Backpropagation multiplies by each activation's slope, so a flat one passes next to no gradient.
A sigmoid saturates in both tails. A rectifier is flat only where it is off, and passes the whole
gradient elsewhere. Glorot and Bengio (2010), Understanding the difficulty of training deep
feedforward neural networks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from minrisk import autodiff as ad
from minrisk.analysis.loss_surface import LossSurface
from minrisk.analysis.objective import row_docs
from minrisk.layers.mode import Mode
from minrisk.model import Fitted
from minrisk.runtime.arrays import Array

Function: TypeAlias = Callable[[ad.Node], ad.Node]
# An activation is flat where its slope is below this share of its steepest at these points.
FLAT_SLOPE, CENTRE = 0.05, (-1.0, -1e-9, 1e-9, 1.0)
# From 0 to this far below, a rectifier changes by less than this share of its change above.
REACH, RECTIFIER_SHARE = 4.0, 0.125


@dataclass(frozen=True)
class LayerStatistics:
    """How well gradients flow through each layer. See `layer_statistics`."""

    gradients: Array
    saturated: Array
    dead: Array
    inactive: Array


@row_docs
def layer_statistics(model: Fitted, X: Any, y: Any, **fit_arguments: Any) -> LayerStatistics:
    """How well gradients flow through a fitted network on these rows.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted `Network` or `MLP` that is not an ensemble.
    {X_y}
    {fit_arguments}

    Returns
    -------
    LayerStatistics
        `gradients` is the root mean square of the gradient in each matrix of weights, the output
        layer's last. The others have a share for each activation layer. An activation is flat
        where its slope is under 5% of its slope near 0. It is then `inactive` if it is a rectifier
        that is off, as ReLU is below 0, and otherwise `saturated`. A unit, or a channel of an
        image, is `dead` if it is flat everywhere in these rows.

    Examples
    --------
    >>> from minrisk import MLP, Classifier
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> layer_statistics(Classifier(MLP((8, 8))).fit(X, y), X, y).dead.shape
    (2,)
    """
    surface, mode = LossSurface(model, X, y, fit_arguments), _Recorder()
    hypothesis, weights = surface.hypothesis, surface.leaves[: len(surface.start.weights)]
    gradients, counters = [np.zeros(layer.shape) for layer in weights], list[_FlatCounter]()
    for loss in surface.chunks(mode):
        is_seen = hypothesis.has_output_layer or (mode.activations and not mode.has_others)
        if hypothesis.is_linear or not is_seen:
            raise ValueError(
                "layer_statistics needs a network whose activations it can see. Build it with "
                "Network, and give an activation of your own as layers.Activation(function)."
            )
        counters = counters or [_FlatCounter(*pair) for pair in mode.activations]
        values = ad.evaluate([*ad.gradients(loss, weights), *(x for _, x in mode.activations)])
        for total, part in zip(gradients, values, strict=False):
            total += part
        seen = zip(counters, mode.activations, values[len(weights) :], strict=True)
        for counter, (function, _), inputs in seen:
            counter.add(function, inputs)
        mode.activations.clear()
    return LayerStatistics(
        np.array([np.sqrt(np.mean(np.square(gradient))) for gradient in gradients]),
        np.array([(one.flat - one.inactive).mean() / one.count for one in counters]),
        np.array([np.mean(one.flat == one.count) for one in counters]),
        np.array([one.inactive.mean() / one.count for one in counters]),
    )


class _Recorder(Mode):
    """Notes each activation with its input, and whether hidden units came about in other ways."""

    def __init__(self) -> None:
        self.activations: list[tuple[Function, ad.Node]] = []
        self.has_others = False

    def __call__(self, units: ad.Node) -> ad.Node:
        self.has_others = True
        return units

    def activate(self, function: Function, inputs: ad.Node) -> ad.Node:
        self.activations.append((function, inputs))
        return function(inputs)


class _FlatCounter:
    """For each unit or channel, counts its values, and those that are flat or inactive."""

    def __init__(self, function: Function, x: ad.Node) -> None:
        # The function may have parameters for each unit, so it is probed in its own shape.
        slopes = [_slopes(function, np.full(x.shape, point))[0] for point in CENTRE]
        self.threshold = FLAT_SLOPE * np.max(slopes, axis=0)
        points = (ad.variable(np.full(x.shape, point)) for point in (-REACH, 0.0, REACH))
        low, middle, high = (function(point).value[0] for point in points)
        self.is_rectifier = np.abs(low - middle) < RECTIFIER_SHARE * np.abs(high - middle)
        self.count, (self.flat, self.inactive) = 0, np.zeros((2, x.shape[-1]))

    def add(self, function: Function, inputs: Array) -> None:
        is_flat, axes = _slopes(function, inputs) <= self.threshold, tuple(range(inputs.ndim - 1))
        self.count += math.prod(inputs.shape[:-1])
        self.flat += is_flat.sum(axes)
        self.inactive += (is_flat & self.is_rectifier & (inputs <= 0)).sum(axes)


def _slopes(function: Function, inputs: Array) -> Array:
    leaf = ad.variable(inputs)
    return np.abs(ad.gradients(ad.sum(function(leaf)), [leaf])[0].value)
