"""Translates a graph of the autodiff, so that any hypothesis or link written with it exports."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.windows import Pair, Sides, Window
from minrisk.io.onnx.graph import Graph
from minrisk.io.traced import tracing
from minrisk.io.traced.graph import Rows, Step, TracedGraph, for_rows
from minrisk.io.traced.operations import as_key

# Operations that are one operator of ONNX. Most have the same name there.
SAME_NAME = ["abs", "add", "exp", "log", "relu", "sigmoid", "sign", "sin", "sqrt", "tanh"]
OPERATORS = {name: name.capitalize() for name in SAME_NAME} | {
    "batched_matmul": "MatMul",
    "copy": "Identity",
    "divide": "Div",
    "matmul": "MatMul",
    "maximum": "Max",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "subtract": "Sub",
}
WINDOWED = "conv2d", "max_pool", "average_pool"
# An index is tried on this many rows, to find the entries that it takes from each.
SAMPLE_ROWS = 7


def softplus(graph: Graph, x: str) -> str:
    """`max(x, 0) + log(1 + exp(−|x|))`, which is finite for any score."""
    rest = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", x))), 1.0))
    return graph("Add", graph("Max", x, 0.0), rest)


# onnxruntime has no Erf for float64, and only its recent versions have a Cos.
COMPOSED: dict[str, Callable[..., str]] = {
    "cos": lambda graph, x: graph("Sin", graph("Add", x, math.pi / 2)),
    "erf": lambda graph, x: graph.real(graph("Erf", graph.float32(x))),
    "expm1": lambda graph, x: graph("Sub", graph("Exp", x), 1.0),
    "gate": lambda graph, x, key: graph("Where", graph("Greater", key, 0.0), x, 0.0),
    "greater": lambda graph, a, b: graph.real(graph("Greater", a, b)),
    "greater_equal": lambda graph, a, b: graph.real(graph("GreaterOrEqual", a, b)),
    "log1p": lambda graph, x: graph("Log", graph("Add", x, 1.0)),
    "silu": lambda graph, x: graph("Div", x, graph("Add", graph("Exp", graph("Neg", x)), 1.0)),
    "softplus": softplus,
}


def translate(
    graph: Graph,
    function: Callable[[ad.Node], ad.Node],
    rows: str,
    width: int,
    trained_in: type[np.floating] = np.float64,
) -> str:
    """Add a function of some `rows`, which have `width` columns, and return its result."""
    try:
        traced = tracing.trace("model", lambda x, _: function(x), (width,), fold=True)
        tracing.require_same(
            lambda X: function(ad.variable(X)).value, lambda X: traced(ad.variable(X)).value, width
        )
    except tracing.NotTraceableError as error:
        raise ValueError(f"Cannot export the model: {error}.") from None
    # onnxruntime convolves only in float32, and casts around each layer would slow it down.
    if trained_in is np.float64 or not any(step.operation in WINDOWED for step in traced.steps):
        return Translation(graph, rows, width).run(traced)
    with graph.in_float32():
        scores = Translation(graph, graph.float32(rows), width).run(traced)
    return graph.float64(scores)


@dataclass(frozen=True, eq=False)
class Value:
    """A constant has no name, since what uses it may first rearrange its `array`."""

    shape: tuple[int | Rows, ...]
    name: str = ""
    array: Any = None

    @property
    def row_axes(self) -> list[int]:
        return [axis for axis, length in enumerate(self.shape) if isinstance(length, Rows)]


class Translation:
    """Each public method but `run` adds the operation of its name, from its inputs and settings."""

    def __init__(self, graph: Graph, rows: str, width: int) -> None:
        self.graph, self.rows = graph, Value((Rows(1, 0), width), rows)
        # Weights that several steps use, as a recurrent layer's do, are written once.
        self._name = cache(self._named)

    def run(self, traced: TracedGraph) -> str:
        values = [self.rows]
        for step in traced.steps:
            if step.operation == "constant":
                values.append(Value(step.shape, array=step.settings[0]))
            else:
                values.append(Value(step.shape, self._add(step, [values[i] for i in step.inputs])))
        return self._name(values[traced.result])

    def _add(self, step: Step, inputs: list[Value]) -> str:
        if step.operation in OPERATORS:
            return self.graph(OPERATORS[step.operation], *map(self._name, inputs))
        if step.operation in COMPOSED:
            return COMPOSED[step.operation](self.graph, *map(self._name, inputs))
        if name := getattr(self, step.operation)(*inputs, *step.settings):
            return str(name)
        raise ValueError(
            f"Cannot export the operation {step.operation!r} in the model's graph: it does not "
            "treat each row alike."
        )

    def _named(self, value: Value) -> str:
        if value.name:
            return value.name
        if value.row_axes:
            return self.graph("Expand", value.array, self._lengths(value.shape))
        return self.graph.constant(np.broadcast_to(value.array, for_rows(value.shape, 0)))

    def _lengths(self, shape: tuple[int | Rows, ...]) -> str:
        """A shape, computed from the number of rows that the graph is run on."""
        plus = np.array(for_rows(shape, 0), np.int64)
        times = np.array(for_rows(shape, 1), np.int64) - plus
        count = self.graph("Shape", self.rows.name, end=1)
        return self.graph("Add", self.graph("Mul", count, times), plus)

    def reshape(self, x: Value, shape: tuple[int | Rows, ...]) -> str:
        # A runtime can plan ahead for a constant shape, in which one length may be left open.
        known = [-1 if isinstance(length, Rows) else length for length in shape]
        lengths = self._lengths(shape) if known.count(-1) > 1 else np.array(known, np.int64)
        return self.graph("Reshape", x.name, lengths)

    def broadcast(self, x: Value, shape: tuple[int | Rows, ...]) -> str:
        return self.graph("Expand", x.name, self._lengths(shape))

    def transpose(self, x: Value, axes: tuple[int, ...]) -> str:
        return self.graph("Transpose", x.name, perm=axes)

    def concatenate(self, *parts: Any) -> str:
        return self.graph("Concat", *map(self._name, parts[:-1]), axis=parts[-1])

    def pad(self, x: Value, widths: tuple[Pair, ...], value: float) -> str:
        befores, afters = zip(*widths, strict=True)
        return self.graph("Pad", x.name, self._lengths(befores + afters), value)

    def sum(self, x: Value, axes: tuple[int, ...]) -> str | None:
        if set(axes) & set(x.row_axes):
            return None
        return self.graph("ReduceSum", x.name, np.array(axes, np.int64))

    def max(self, x: Value, axes: tuple[int, ...], is_constant: bool) -> str | None:
        if set(axes) & set(x.row_axes):
            return None
        # Since opset 18, the axes are an input.
        if self.graph.opsets[""] >= 18:
            return self.graph("ReduceMax", x.name, np.array(axes, np.int64))
        return self.graph("ReduceMax", x.name, axes=axes)

    def standardize(self, x: Value, epsilon: Value) -> str:
        """ONNX's own operator would compute in float32."""
        graph, count = self.graph, float(for_rows(x.shape[-1], 0))

        def mean(values: str) -> str:
            return graph("Div", graph("ReduceSum", values, np.array([-1], np.int64)), count)

        centred = graph("Sub", x.name, mean(x.name))
        variance = graph("Add", mean(graph("Mul", centred, centred)), self._name(epsilon))
        return graph("Div", centred, graph("Sqrt", variance))

    def index(self, x: Value, key: tuple[Any, ...]) -> str | None:
        """Any key that takes the same entries from each row, as a `Gather` of those."""
        if len(x.row_axes) != 1:
            return None
        (axis,), shape = x.row_axes, for_rows(x.shape, SAMPLE_ROWS)
        count, rest = shape[axis], shape[:axis] + shape[axis + 1 :]
        numbers = np.moveaxis(np.arange(math.prod(shape)).reshape(count, *rest), 0, axis)
        rows, places = np.divmod(numbers[as_key(for_rows(key, SAMPLE_ROWS))], math.prod(rest))
        for new_axis in np.flatnonzero(np.array(rows.shape) == count).tolist():
            taken = np.moveaxis(places, new_axis, 0)
            are_in_order = (np.moveaxis(rows, new_axis, -1) == np.arange(count)).all()
            if are_in_order and (taken == taken[0]).all():
                flat = self.graph("Flatten", self._moved(x.name, len(shape), axis, 0))
                return self._moved(self.graph.columns(flat, taken[0]), rows.ndim, 0, new_axis)
        return None

    def _moved(self, x: str, ndim: int, source: int, destination: int) -> str:
        order = [axis for axis in range(ndim) if axis != source]
        order.insert(destination, source)
        return x if source == destination else self.graph("Transpose", x, perm=order)

    def conv2d(self, x: Value, kernel: Value, stride: Pair, padding: Sides | str) -> str:
        window = Window.of(for_rows(kernel.shape[:2], 0), stride, padding, "conv2d")
        weights = self.graph("Transpose", self.graph.float32(self._name(kernel)), perm=(3, 2, 0, 1))
        return self._windowed("Conv", x, window, weights)

    def max_pool(self, x: Value, size: Pair, stride: Pair) -> str:
        return self._windowed("MaxPool", x, Window(size, stride))

    def average_pool(self, x: Value, size: Pair, stride: Pair) -> str:
        return self._windowed("AveragePool", x, Window(size, stride))

    def _windowed(self, operator: str, x: Value, window: Window, *weights: str) -> str:
        """ONNX has the channels first. A runtime cancels the transposes between two layers."""
        images = self.graph("Transpose", self.graph.float32(self._name(x)), perm=(0, 3, 1, 2))
        sizes = {"kernel_shape": window.size, "strides": window.stride}
        maps = self.graph(operator, images, *weights, **sizes, pads=window.before + window.after)
        return self.graph.real(self.graph("Transpose", maps, perm=(0, 2, 3, 1)))
