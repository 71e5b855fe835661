"""The dense layer `x·W + b`, and the layers that arrange or thin out units.

A residual block gives `x + f(x)`, so a gradient passes it unchanged, however deep the network is.
He, Zhang, Ren and Sun (2016), Deep residual learning for image recognition.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY

from minrisk import autodiff as ad
from minrisk.layers.base import Layer, Scope, require_layers
from minrisk.layers.initialization import Init, require_init
from minrisk.piece import require_choice, require_number, stores_arguments


def flatten(x: ad.Node) -> ad.Node:
    return x if x.ndim == 2 else ad.reshape(x, (x.shape[0], math.prod(x.shape[1:])))


@stores_arguments
class Dense(Layer):
    """`x·W + b`: each unit is a weighted sum of all inputs. Images are flattened first.

    Parameters
    ----------
    units : int
        The number of outputs.
    bias : bool, default=True
        Whether there is a `b`.
    init : str, float or callable, optional
        How `W` starts, if not as the network's `init` says.

    Examples
    --------
    >>> Dense(64, init="glorot")
    Dense(init='glorot', units=64)
    """

    name = "dense"

    units: int
    _: KW_ONLY
    bias: bool = True
    init: Init | None = None

    def validate(self) -> None:
        require_number(self, "units", at_least=1, whole=True)
        require_choice(self, "bias", (True, False))
        if self.init is not None:
            require_init(self, self.init)

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        x = flatten(x)
        product = x @ scope.weights(x.shape[1], self.units, self.init)
        return product + scope.biases(self.units) if self.bias else product


class Flatten(Layer):
    """Puts each image's values in one row, in the order height, width, channel.

    Examples
    --------
    >>> Flatten()
    Flatten()
    """

    name = "flatten"

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        return flatten(x)


@stores_arguments
class Dropout(Layer):
    """Dropout at one place. The regularizer `minrisk.Dropout` acts after every activation.

    Parameters
    ----------
    rate : float, default=0.5
        The probability that a unit is set to 0 in training, from 0 to below 1.

    Examples
    --------
    >>> Dropout(0.25)
    Dropout(rate=0.25)
    """

    name = "dropout"

    rate: float = 0.5

    def validate(self) -> None:
        require_number(self, "rate", at_least=0, below=1)

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        return scope.dropout(x, self.rate)


@stores_arguments
class Residual(Layer):
    """`x + f(x)`, where `f` is some layers in turn.

    Parameters
    ----------
    layers : list of Layer
        The layers of `f`.
    shortcut : list of Layer, default=()
        Applied to the `x` that is added. It is needed if `f` changes the shape.

    Examples
    --------
    >>> from minrisk.layers import ReLU
    >>> Residual([Dense(8), ReLU(), Dense(4)])
    Residual(layers=[Dense(units=8), ReLU(), Dense(units=4)])
    """

    name = "residual"

    layers: Sequence[Layer]
    shortcut: Sequence[Layer] = ()

    def validate(self) -> None:
        require_layers(self, self.layers)
        require_layers(self, self.shortcut)

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        # Copies, so that a layer in both lists has its own parameters in each.
        shortcut = list(map(copy, self.shortcut))
        branch, kept = scope.apply(self.layers, x), scope.apply(shortcut, x)
        if branch.shape != kept.shape:
            raise ValueError(
                f"A Residual adds its input, of shape {kept.shape[1:]}, to its layers' output, of "
                f"shape {branch.shape[1:]}. Make them agree, or give a shortcut that does, such as "
                "shortcut=[Dense(units)] or [Conv2D(channels, 1)]."
            )
        return branch + kept
