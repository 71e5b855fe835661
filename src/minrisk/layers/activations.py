"""Activation functions, which act on each unit alone.

Goodfellow, Bengio and Courville (2016), Deep Learning, section 6.3.
"""

from collections.abc import Callable
from typing import ClassVar

from minrisk import autodiff as ad
from minrisk.layers.base import Layer, Scope
from minrisk.piece import stores_arguments


class Nonlinearity(Layer):
    # Whether it zeroes about half of its inputs, and passes the others.
    is_rectifier: ClassVar[bool] = False
    # Whether it never falls.
    is_monotone: ClassVar[bool] = False

    function: Callable[[ad.Node], ad.Node]

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        return scope.activate(self.function, x, self.is_rectifier)


class ReLU(Nonlinearity):
    """`max(x, 0)`.

    Examples
    --------
    >>> ReLU()
    ReLU()
    """

    name, function, is_rectifier, is_monotone = "relu", staticmethod(ad.relu), True, True


class SiLU(Nonlinearity):
    """`x · sigmoid(x)`, a smooth relative of ReLU.

    Examples
    --------
    >>> SiLU()
    SiLU()
    """

    name, function, is_rectifier = "silu", staticmethod(ad.silu), True


class Tanh(Nonlinearity):
    """The hyperbolic tangent.

    Examples
    --------
    >>> Tanh()
    Tanh()
    """

    name, function, is_monotone = "tanh", staticmethod(ad.tanh), True


class Sigmoid(Nonlinearity):
    """`1 / (1 + e⁻ˣ)`.

    Examples
    --------
    >>> Sigmoid()
    Sigmoid()
    """

    name, function, is_monotone = "sigmoid", staticmethod(ad.sigmoid), True


class Identity(Nonlinearity):
    name, function, is_monotone = "identity", staticmethod(lambda x: x), True


@stores_arguments
class Activation(Nonlinearity):
    """An activation of your own.

    Parameters
    ----------
    function : callable
        Takes a node, and returns one of the same shape. Write it with `minrisk.autodiff`.

    Examples
    --------
    >>> from minrisk import autodiff as ad
    >>> leaky = Activation(lambda x: ad.maximum(x, 0.1 * x))
    """

    name = "activation"

    function: Callable[[ad.Node], ad.Node]

    def validate(self) -> None:
        if not callable(self.function):
            raise ValueError(f"Activation needs a function of a node, not {self.function!r}.")

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        return scope.activate(self._checked, x, self.is_rectifier)

    def _checked(self, x: ad.Node) -> ad.Node:
        result = self.function(x)
        if not (isinstance(result, ad.Node) and result.shape == x.shape):
            raise ValueError(
                "Activation's function must return a node of the shape that it is given, but for "
                f"the shape {x.shape} it returns {result!r}. Write it with minrisk.autodiff."
            )
        return result


ACTIVATIONS: dict[str, Nonlinearity] = {
    layer.name: layer for layer in (ReLU(), SiLU(), Tanh(), Sigmoid(), Identity())
}
