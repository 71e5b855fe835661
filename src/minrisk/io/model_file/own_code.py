"""A user's own activations, layers and hypotheses, as the traced graphs that a file can hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from minrisk import autodiff as ad
from minrisk.hypotheses import Hypothesis, Network
from minrisk.io.model_file.schema import PIECES, RECORDS
from minrisk.io.traced.graph import TracedGraph
from minrisk.io.traced.pieces import TracedHypothesis, TracedLayer
from minrisk.io.traced.tracing import NotTraceableError, Recording, require_same, trace
from minrisk.layers import Activation, Layer, Residual, Scope
from minrisk.layers.base import InitialScope, Request
from minrisk.layers.mode import Mode
from minrisk.model import Model
from minrisk.piece import Omitted
from minrisk.runtime.arrays import Array, Shape

LISTED = {*PIECES.values(), *(record.kind for record in RECORDS.values())}
# An activation suits every shape if its graph is the same for these as for its own.
OTHER_SHAPES = (2,), (3, 4, 5)


def without_code(model: Model) -> Model:
    """The model with a traced graph for each piece of code that its predictions need."""
    original = model.hypothesis
    stated: Any = model.spec.hypothesis
    # The stated one is what a further fit starts from.
    if isinstance(stated, Hypothesis) and _has_code(stated):
        is_network = _is_stack(stated) and _is_stack(original)
        stated = _network(stated, model) if is_network else Omitted(type(stated).__name__)
    model = replace(model, spec=replace(model.spec, hypothesis=stated))
    # A linear model's rows are encoded in another way, so the codec refuses a subclass of it.
    if not _has_code(original) or original.is_linear:
        return model
    traced = _network(original, model) if _is_stack(original) else _hypothesis(model)
    with _naming(f"the hypothesis {type(original).__name__}"):
        require_same(
            lambda X: original.scores(X, *model.members),
            lambda X: traced.scores(X, *model.members),
            _width(model),
        )
    return replace(model, hypothesis=traced)


def require_complete(model: Model) -> None:
    """Build a loaded model's graph, which fails if its steps and parameters do not fit together."""
    if type(model.hypothesis) in (Network, TracedHypothesis):
        x = ad.variable(np.zeros((2, _width(model))))
        for member in model.members:
            shape = model.hypothesis.graph_at(member, x).shape
            if shape != (2, model.target.outputs):
                raise ValueError(f"its graph gives scores of shape {shape} for 2 rows")


def _width(model: Model) -> int:
    return len(model.encoding.features.sources)


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except NotTraceableError as error:
        raise ValueError(f"Cannot save {subject}: {error}.") from None


def _has_code(piece: Any) -> bool:
    if type(piece) is Activation:
        return not isinstance(piece.function, TracedGraph)
    if type(piece) in (Network, Residual):
        return any(map(_has_code, (*piece.layers, *getattr(piece, "shortcut", ()))))
    return type(piece) not in LISTED


def _is_stack(hypothesis: Hypothesis) -> bool:
    """Whether it is a network that its layers describe, as a subclass that only lists them is."""
    kind, methods = type(hypothesis), ("graph", "initial_parameters")
    inherits = all(getattr(kind, name) is getattr(Network, name) for name in methods)
    return inherits and hypothesis.training_dtype is Network.training_dtype


def _network(network: Any, model: Model) -> Network:
    shape = network.image_shape or getattr(model.hypothesis, "image_shape", None)
    layers = _layers(network.stack, shape or (_width(model),))
    return Network(layers, init=network.init, input_shape=network.input_shape)


def _layers(layers: Sequence[Layer], shape: Shape) -> list[Layer]:
    """Each is traced for the shape that reaches it, so one layer may give several graphs."""
    stored = []
    for layer in layers:
        stored.append(_layer(layer, shape) if _has_code(layer) else layer)
        x = ad.variable(np.zeros((2, *shape)))
        shape = InitialScope("auto").apply([stored[-1]], x).shape[1:]
    return stored


def _layer(layer: Layer, shape: Shape) -> Layer:
    if type(layer) is Residual:
        block = copy(layer)
        block.layers = _layers(layer.layers, shape)
        block.shortcut = _layers(layer.shortcut, shape) or layer.shortcut
        return block
    name, kind = type(layer).__name__, "layer"
    if type(layer) is Activation:
        name, kind = getattr(layer.function, "__name__", name), "activation"
        if function := _for_any_shape(name, layer.function, shape):
            return Activation(function)
    starts = _Starts()

    def graph(training: bool) -> TracedGraph:
        return trace(name, lambda x, run: layer.forward(x, _Scope(run, starts, training)), shape)

    with _naming(f"the {kind} {name}"):
        prediction = graph(training=False)
    is_trainable = False
    with suppress(NotTraceableError):
        is_trainable = graph(training=True) == prediction and not starts.are_random
    return TracedLayer(prediction, tuple(map(int, shape)), is_trainable)


def _for_any_shape(
    name: str, function: Callable[[ad.Node], ad.Node], shape: Shape
) -> TracedGraph | None:
    with suppress(ValueError, IndexError):
        graphs = [trace(name, lambda x, _: function(x), one) for one in (shape, *OTHER_SHAPES)]
        if len(set(graphs)) == 1:
            return graphs[0]
    return None


def _hypothesis(model: Model) -> TracedHypothesis:
    hypothesis, member = model.hypothesis, model.members[0]

    def graph(x: ad.Node, recording: Recording) -> ad.Node:
        blocks = {name: recording.argument(shape) for name, shape in member.shapes.items()}
        return hypothesis.graph(x, blocks, _Mode(recording))

    with _naming(f"the hypothesis {(name := type(hypothesis).__name__)}"):
        return TracedHypothesis(trace(name, graph, (_width(model),)), member)


class _Mode(Mode):
    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    def activate(self, function: Callable[[ad.Node], ad.Node], inputs: ad.Node) -> ad.Node:
        return self.recording.activate(function, inputs, is_rectifier=False)


class _Starts:
    """The first start of each parameter. A later run may draw others, which the graph ignores."""

    def __init__(self) -> None:
        self.first: dict[tuple[str, int], Array] = {}
        self.are_random = False

    def steady(self, request: tuple[str, int], start: ArrayLike) -> Array:
        block = np.array(start, np.float32, ndmin=1)
        first = self.first.setdefault(request, block)
        self.are_random |= not np.array_equal(first, block)
        return first if first.shape == block.shape else block


class _Scope(Scope):
    """Records each request as a step, which asks the network's scope for the same."""

    def __init__(self, recording: Recording, starts: _Starts, training: bool) -> None:
        super().__init__({})
        self.recording, self.starts, self.training = recording, starts, training

    def _first_use(self, request: Request) -> ad.Node:
        kind, name, shape, start, init, window = request
        if kind == "weights":
            if callable(init):
                init = Omitted(getattr(init, "__name__", type(init).__name__))
            return self._step(kind, shape, *map(int, shape), init, int(window))
        if kind == "biases":
            return self._step(kind, shape, int(shape[0]))
        block = self.starts.steady((name, len(self.recording.calls)), start)
        return self._step(kind, block.shape, name, block)

    def update(self, statistic: ad.Node, value: ad.Node) -> None:
        if self.training:
            raise NotTraceableError("it updates a statistic")

    def average(self, statistic: ad.Node, value: ad.Node, weight: ad.Node | float = 0.1) -> None:
        self.update(statistic, value)

    def dropout(self, x: ad.Node, rate: float) -> ad.Node:
        return self.recording.call("dropout", x, [x], float(rate))

    def normal(self, shape: Shape) -> ad.Node:
        return self._step("normal", shape := np.broadcast_shapes(shape), shape)

    def uniform(self, shape: Shape) -> ad.Node:
        return self._step("uniform", shape := np.broadcast_shapes(shape), shape)

    def activate(
        self, function: Callable[[ad.Node], ad.Node], x: ad.Node, is_rectifier: bool = False
    ) -> ad.Node:
        return self.recording.activate(function, x, is_rectifier)

    def _step(self, request: str, shape: Shape, *settings: Any) -> ad.Node:
        return self.recording.call(request, self.recording.filled(shape), (), *settings)
