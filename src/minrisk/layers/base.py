"""What a layer is, and how it gets its parameters.

A layer asks its `Scope` for parameters while it writes its graph, so their sizes can follow from
its input. A first pass creates them, and later passes find them again in the same order.
A layer that one `forward` applies again gets those of its first use, which shares its weights.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from minrisk import autodiff as ad
from minrisk.autodiff.graph import Leaf
from minrisk.layers.initialization import Init, WeightRequest
from minrisk.layers.mode import PREDICTION, Blocks, Mode, OwnDropout
from minrisk.piece import Piece
from minrisk.runtime.arrays import Array, Shape


class Layer(Piece, ABC):
    """A base for your own layer: define `forward`.

    Examples
    --------
    >>> from minrisk import autodiff as ad
    >>> class PReLU(Layer):
    ...     def forward(self, x, scope):
    ...         slope = scope.parameter("slope", np.full(x.shape[-1], 0.25))
    ...         return scope.activate(lambda x: ad.relu(x) - slope * ad.relu(-x), x)
    """

    name: ClassVar[str] = "custom"

    @abstractmethod
    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        """Write the layer's output with `minrisk.autodiff`.

        Parameters
        ----------
        x : Node of shape (n_rows, n_units) or (n_rows, height, width, channels)
            The output of the layer before.
        scope : Scope
            Gives the layer's parameters. Ask for the same ones, in the same order, in every call.

        Returns
        -------
        Node of shape (n_rows, ...)
        """

    def __sklearn_clone__(self) -> Self:
        """A layer holds nothing fitted, so its constructor need not store its arguments."""
        return deepcopy(self)


class Request(NamedTuple):
    """A block that a layer asks for. `kind` is the scope's method."""

    kind: Literal["weights", "biases", "parameter", "statistic"]
    name: str
    shape: Shape
    start: ArrayLike = 0.0
    init: Init | None = None
    window: int = 1


def require_layers(owner: object, layers: object) -> None:
    name = type(owner).__name__
    if not isinstance(layers, list | tuple):
        raise ValueError(f"{name} takes a list of layers, such as [Dense(64), ReLU()].")
    for layer in layers:
        if isinstance(layer, type) and issubclass(layer, Layer):
            raise ValueError(f"{name} takes layers, not classes: write {layer.__name__}(...).")
        if not isinstance(layer, Layer):
            hint = " Wrap a function as Activation(function)." * callable(layer)
            raise ValueError(f"{name} takes the layers of minrisk.layers, not {layer!r}.{hint}")
        layer.validate()


class Scope:
    """Gives a layer its parameters. A network makes one, and passes it to `Layer.forward`.

    Parameters
    ----------
    blocks : mapping of str to Node
        The network's parameters, by name.
    mode : Mode
        Whether the graph is for training.

    Attributes
    ----------
    training : bool
        False when the graph is for prediction, where a row must not depend on other rows.

    Examples
    --------
    >>> from minrisk import autodiff as ad
    >>> Scope({"weights_0": ad.variable(np.ones((3, 2)))}).weights(3, 2)
    Node(leaf, shape=(3, 2))
    """

    def __init__(self, blocks: Blocks, mode: Mode = PREDICTION) -> None:
        # A subclass of a network may pass its parent any function in place of the dropout.
        self._blocks, self._mode = blocks, mode if isinstance(mode, Mode) else OwnDropout(mode)
        self.training = self._mode.training
        self._counts: dict[str, int] = {}
        # The blocks in the order of their first requests, and the place of the next request.
        self._given: list[ad.Node] = []
        self._place = 0
        # The layers that the present `forward` has applied, each with its places in `_given`.
        self._applied: dict[tuple[int, int], tuple[Layer, int, int]] = {}

    def weights(
        self, inputs: int, units: int, init: Init | None = None, window: int = 1
    ) -> ad.Node:
        """A matrix that starts at random, and that regularizers act on.

        Parameters
        ----------
        inputs, units : int
            Its shape.
        init : str, float or callable, optional
            How it starts, if not as the network's `init` says.
        window : int, default=1
            The number of pixels in a convolution's kernel, for its fan-out.

        Returns
        -------
        Node of shape (inputs, units)
        """
        return self._block(Request("weights", "weights", (inputs, units), 0.0, init, window))

    def biases(self, units: int) -> ad.Node:
        """A vector that starts at 0, and is not regularized.

        Parameters
        ----------
        units : int
            Its length.

        Returns
        -------
        Node of shape (units,)
        """
        return self._block(Request("biases", "biases", (units,)))

    def parameter(self, name: str, start: ArrayLike) -> ad.Node:
        """Any other array to train. It is not regularized.

        Parameters
        ----------
        name : str
            The model's `parameters_` have it as `name_0`, or `name_1` the second time, and so on.
        start : array-like
            Its value before training.

        Returns
        -------
        Node of the shape of start
        """
        return self._block(Request("parameter", name, np.shape(start) or (1,), start))

    def statistic(self, name: str, start: ArrayLike) -> ad.Node:
        """An array that `update` or `average` changes, and not gradients, such as a running mean.

        Parameters
        ----------
        name : str
            As for `parameter`.
        start : array-like
            Its value before training.

        Returns
        -------
        Node of the shape of start
        """
        return self._block(Request("statistic", name, np.shape(start) or (1,), start))

    def update(self, statistic: ad.Node, value: ad.Node) -> None:
        """In training, give a statistic a new value after each step.

        Parameters
        ----------
        statistic : Node
            What `statistic` returned.
        value : Node of the same shape
            Its next value.
        """
        self._mode.update(statistic, _checked(statistic, value))

    def average(self, statistic: ad.Node, value: ad.Node, weight: ad.Node | float = 0.1) -> None:
        """In training, keep a statistic as the running average of a value of each batch.

        Such an average lags behind the weights, so training ends by replacing it with the value's
        mean over new passes at the final weights.

        Parameters
        ----------
        statistic : Node
            What `statistic` returned.
        value : Node of the same shape
            Its value for this batch, such as the batch's mean.
        weight : float or Node, default=0.1
            The batch's weight in the average.
        """
        self._mode.average(statistic, _checked(statistic, value), weight)

    def dropout(self, x: ad.Node, rate: float) -> ad.Node:
        """In training, set entries to 0 at random, and scale the others up.

        Parameters
        ----------
        x : Node of shape (n_rows, ...)
            The units.
        rate : float
            The probability for each, from 0 to below 1.

        Returns
        -------
        Node of the shape of x
        """
        return self._mode.drop(x, rate)

    def normal(self, shape: Shape) -> ad.Node:
        """Standard normal noise, new at each step of training. In prediction it is 0.

        Parameters
        ----------
        shape : tuple of int
            Any shape, such as `x.shape`.

        Returns
        -------
        Node of that shape
        """
        return self._mode.normal(shape)

    def uniform(self, shape: Shape) -> ad.Node:
        """Uniform noise between 0 and 1, new at each step of training. In prediction it is 0.5.

        Parameters
        ----------
        shape : tuple of int
            Any shape, such as `x.shape`.

        Returns
        -------
        Node of that shape
        """
        return self._mode.uniform(shape)

    def activate(
        self, function: Callable[[ad.Node], ad.Node], x: ad.Node, is_rectifier: bool = False
    ) -> ad.Node:
        """Apply an activation, so that the `Dropout` regularizer and `layer_statistics` see it.

        Parameters
        ----------
        function : callable
            The activation, as a function of a node.
        x : Node of shape (n_rows, ...)
            The weighted sums.
        is_rectifier : bool, default=False
            Whether it is like ReLU, so that the weights before it should start larger.

        Returns
        -------
        Node of the shape of x
        """
        return self._mode.activate(function, x)

    def apply(self, layers: Sequence[Layer], x: ad.Node) -> ad.Node:
        """Pass rows through some layers in turn.

        Each place in the list has its own parameters. Applying a layer again within one `forward`
        uses the same parameters again, as the cell of a recurrent network needs.

        Parameters
        ----------
        layers : sequence of Layer
            The layers.
        x : Node of shape (n_rows, ...)
            The input of the first.

        Returns
        -------
        Node of shape (n_rows, ...)
        """
        repeats: dict[int, int] = {}
        for layer in layers:
            repeat = repeats[id(layer)] = repeats.get(id(layer), -1) + 1
            rows, x = x.shape[0], self._forward(layer, (id(layer), repeat), x)
            if not (isinstance(x, ad.Node) and x.ndim > 1 and x.shape[0] == rows):
                raise ValueError(
                    f"{type(layer).__name__}.forward must return a node of shape (n_rows, ...), "
                    f"but for {rows} rows it returns {x!r}."
                )
        return x

    def _forward(self, layer: Layer, key: tuple[int, int], x: ad.Node) -> ad.Node:
        applied, place = self._applied, self._place
        _, start, end = applied.get(key) or (layer, place, None)
        self._applied, self._place = {}, start
        x, self._applied = layer.forward(x, self), applied
        if end is None:
            applied[key] = layer, start, self._place
        elif self._place == end:
            self._place = place
        else:
            raise ValueError(f"{type(layer).__name__} asks for other parameters in its second use.")
        return x

    def _block(self, request: Request) -> ad.Node:
        if self._place == len(self._given):
            self._given.append(self._first_use(request))
        elif (shape := self._given[self._place].shape) != request.shape:
            raise ValueError(
                f"A layer that one forward applies again shares its parameters, but its "
                f"{request.name} would have the shapes {shape} and {request.shape}. Keep its "
                "input's shape the same, or make a new layer for each use."
            )
        self._place += 1
        return self._given[self._place - 1]

    def _first_use(self, request: Request) -> ad.Node:
        block = self._blocks.get(name := self._next(request.name))
        if block is None or block.shape != request.shape:
            found = "none" if block is None else f"one of shape {block.shape}"
            raise ValueError(
                f"A layer asks for {name} of shape {request.shape}, but the network has {found}. "
                "Each forward must ask for the same parameters in the same order in every call: "
                "in training and in prediction, for any number of rows, and without keeping them "
                "in self."
            )
        return block

    def _next(self, name: str) -> str:
        number = self._counts[name] = self._counts.get(name, -1) + 1
        return f"{name}_{number}"


def _checked(statistic: ad.Node, value: ad.Node) -> ad.Node:
    if not isinstance(value, ad.Node) or value.shape != statistic.shape:
        raise ValueError(f"A statistic of shape {statistic.shape} cannot take the value {value!r}.")
    return value


class InitialScope(Scope):
    """Notes what the layers ask for. Weights are drawn later, when their activations are known."""

    def __init__(self, init: Init) -> None:
        super().__init__({})
        self.init = init
        self.requests: list[WeightRequest] = []
        self.bias_lengths: list[int] = []
        self.free: dict[str, Array] = {}
        self.statistics: dict[str, Array] = {}
        self.has_activation = False

    def activate(
        self, function: Callable[[ad.Node], ad.Node], x: ad.Node, is_rectifier: bool = False
    ) -> ad.Node:
        self.has_activation = True
        if self.requests and self.requests[-1].is_rectified is None:
            self.requests[-1].is_rectified = is_rectifier
        return function(x)

    def _first_use(self, request: Request) -> ad.Node:
        if request.kind == "weights":
            inputs, units = map(int, request.shape)
            init = self.init if request.init is None else request.init
            self.requests.append(WeightRequest((inputs, units), init, request.window))
        elif request.kind == "biases":
            self.bias_lengths.extend(request.shape)
        elif (name := request.name) in ("weights", "biases"):
            raise ValueError(f"The name {name!r} is taken. Call scope.{name}, or choose another.")
        else:
            blocks = self.free if request.kind == "parameter" else self.statistics
            blocks[self._next(name)] = block = np.array(request.start, np.float32, ndmin=1)
            return ad.variable(block)
        return Leaf(np.broadcast_to(0.0, request.shape), is_variable=True)
