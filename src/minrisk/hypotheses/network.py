"""A feedforward network: some layers in turn, then a linear output layer, `z = h·W + b`.

Goodfellow, Bengio and Courville (2016), Deep Learning, chapters 6 and 9.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import copy

import numpy as np

from minrisk import autodiff as ad
from minrisk.hypotheses.base import Hypothesis, Parameters
from minrisk.layers import (
    Activation,
    AveragePool,
    BatchNorm,
    Conv2D,
    Dense,
    Dropout,
    Flatten,
    Layer,
    MaxPool,
    Scope,
)
from minrisk.layers.activations import ACTIVATIONS, Nonlinearity
from minrisk.layers.base import InitialScope, require_layers
from minrisk.layers.initialization import Init, require_init
from minrisk.layers.mode import PREDICTION, Blocks, Mode
from minrisk.piece import is_number
from minrisk.runtime.arrays import Array, Matrix, Shape
from minrisk.runtime.errors import counted

# Kinds of layers, by their exact types, since a subclass may do anything.
NONLINEARITIES = tuple(map(type, ACTIVATIONS.values()))
# Each output of these depends on the input in its place alone, or on that input's channel.
UNITWISE = (*NONLINEARITIES, Flatten, Dropout, BatchNorm)
CHANNELWISE = (*NONLINEARITIES, Dropout, BatchNorm, MaxPool, AveragePool)
MONOTONE = (
    *(type(one) for one in ACTIVATIONS.values() if one.is_monotone),
    Dense,
    Flatten,
    Dropout,
)


class Network(Hypothesis):
    """A network of the given layers. A dense output layer is added, with the size that `y` needs.

    Parameters
    ----------
    layers : list of Layer
        The hidden layers, from `minrisk.layers`. Each takes its input's size from the one before.
    init : str, float or callable, default="auto"
        How weights start: "he", "lecun", "glorot" or "orthogonal". "auto" is "he" before a ReLU or
        SiLU, and "lecun" elsewhere. A number is the deviation of a normal distribution. A function
        `(shape, rng)` returns the matrix itself. Biases start at 0.
    input_shape : tuple of int, optional
        (height, width) or (height, width, channels), if X is a table with an image in each row, in
        C order. An array of images has its own shape.

    Examples
    --------
    >>> from minrisk.layers import BatchNorm, Dense, ReLU
    >>> Network([Dense(64), BatchNorm(), ReLU()], init="glorot")
    Network(init='glorot', layers=[Dense(units=64), BatchNorm(), ReLU()])
    """

    name, training_dtype, has_output_layer, is_neural = "network", np.float32, True, True
    input_shape: Sequence[int] | None = None

    def __init__(
        self,
        layers: Sequence[Layer],
        *,
        init: Init = "auto",
        input_shape: Sequence[int] | None = None,
    ) -> None:
        self.layers, self.init, self.input_shape = layers, init, input_shape

    def validate(self) -> None:
        require_layers(self, self.layers)
        require_init(self, self.init)
        sides = [1, 1] if self.input_shape is None else np.ravel(self.input_shape).tolist()
        if len(sides) not in (2, 3) or not all(is_number(n, whole=True) and n > 0 for n in sides):
            raise ValueError(
                "Network's input_shape must be (height, width) or (height, width, channels), not "
                f"{self.input_shape!r}."
            )

    @property
    def stack(self) -> Sequence[Layer]:
        """The hidden layers. A subclass of `MLP` may have another use for the name `layers`."""
        return self.layers

    @property
    def image_shape(self) -> Shape | None:
        """(height, width, channels), if the rows are images."""
        return None if self.input_shape is None else (*map(int, self.input_shape), 1)[:3]

    def for_images(self, shape: Shape) -> Network:
        if self.image_shape not in (None, (*shape, 1)[:3]):
            raise ValueError(
                f"The Network has input_shape={self.input_shape}, but the images have the shape "
                f"{shape}."
            )
        network = copy(self)
        network.input_shape = shape
        return network

    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        scope = self._requests(inputs, outputs)
        weights = [request.draw(rng) for request in scope.requests]
        biases = [np.zeros(length, np.float32) for length in scope.bias_lengths]
        return Parameters(weights, biases, scope.free, scope.statistics)

    def graph(self, x: ad.Node, blocks: Blocks, dropout: Mode) -> ad.Node:
        widths: list[int] = []
        while (weights := blocks.get(f"weights_{len(widths)}")) is not None:
            widths.append(weights.shape[1])
        return self._forward(x, Scope(blocks, dropout), self._layers_for(widths[:-1]), widths[-1])

    def graph_scores(self, X: Matrix, *members: Parameters) -> Array:
        if self.image_shape is None or self.has_column_weights:
            return super().graph_scores(X, *members)
        from minrisk.hypotheses.native_scores import native_scores  # imports Numba

        def graph(x: ad.Node, blocks: Blocks) -> ad.Node:
            return self.graph(x, blocks, PREDICTION)

        def scores_of(member: Parameters) -> Array:
            centred, biases = self.without_intercepts(member)
            return np.asarray(native_scores(graph, X, centred.blocks) + biases)

        return np.asarray(np.mean(list(map(scores_of, members)), axis=0))

    def _requests(self, inputs: int, outputs: int) -> InitialScope:
        """What the layers ask for in a first pass."""
        if self.image_shape and math.prod(self.image_shape) != inputs:
            raise ValueError(
                f"Images of shape {self.input_shape} have {math.prod(self.image_shape):,} values, "
                f"but a row has {inputs:,} encoded columns."
            )
        scope = InitialScope(self.init)
        self._forward(ad.variable(np.zeros((2, inputs))), scope, self.stack, outputs)
        return scope

    def _layers_for(self, widths: Sequence[int]) -> Sequence[Layer]:
        """The layers of a member whose hidden weights have these widths."""
        return self.stack

    def _forward(self, x: ad.Node, scope: Scope, layers: Sequence[Layer], outputs: int) -> ad.Node:
        x = ad.reshape(x, (x.shape[0], *self.image_shape)) if self.image_shape else x
        return scope.apply([*layers, Dense(outputs)], x)

    def _first_layer(self, skipped: Sequence[type[Layer]]) -> Layer:
        return next((layer for layer in self.stack if type(layer) not in skipped), Dense(1))

    @property
    def has_input_layer(self) -> bool:
        first = self._first_layer([Flatten])
        return self.has_output_layer and type(first) is Dense and first.bias

    @property
    def has_column_weights(self) -> bool:
        return type(self._first_layer(UNITWISE)) is Dense

    def weight_groups(self, inputs: int) -> Array:
        first = self._requests(inputs, 1).requests[0]
        return np.arange(first.shape[0]) % (first.shape[0] // first.window)

    def used_inputs(self, member: Parameters, inputs: int) -> Array:
        starts_with_kernels = type(self._first_layer(CHANNELWISE)) is Conv2D
        if not (self.has_output_layer and (self.has_column_weights or starts_with_kernels)):
            return np.ones(inputs, bool)
        used = np.asarray(member.input_weights.any(axis=1))
        if starts_with_kernels and self.image_shape:
            return np.resize(used.reshape(-1, self.image_shape[2]).any(axis=0), inputs)
        return used

    def ignores_dropout(self, inputs: int) -> bool:
        has_layers = self.has_output_layer and bool(self.stack)
        return has_layers and not self._requests(inputs, 1).has_activation

    def hidden_layers(self) -> tuple[list[int], Callable[[ad.Node], ad.Node]] | None:
        layers = [layer for layer in self.stack if type(layer) not in (Flatten, Dropout)]
        widths = [one.units for one in layers[::2] if type(one) is Dense and one.bias]
        plain = (one for one in layers[1::2] if type(one) in (*NONLINEARITIES, Activation))
        functions = [one.function for one in plain if isinstance(one, Nonlinearity)]
        is_stack = self.has_output_layer and len(widths) == len(functions) == len(layers) / 2
        if not is_stack or len(set(functions)) > 1:
            return None
        return widths, functions[0] if functions else lambda x: x

    @property
    def can_be_monotone(self) -> bool:
        return self.has_output_layer and all(type(layer) in MONOTONE for layer in self.stack)

    def describe(self, members: Sequence[Parameters]) -> str:
        subject = f"{len(members)} networks, each" if len(members) > 1 else "a network"
        return f"{subject} with {counted(len(self.stack), 'layer')} and {members[0].describe()}"
