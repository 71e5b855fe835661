"""Translates a graph of the autodiff, so that any hypothesis or link written with it exports."""

import math
from collections.abc import Callable

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.graph import Index, Reshape, Sum
from minrisk.io.onnx.graph import Graph

TRACED_ROWS = 7
# Operations that are one operator of ONNX. Most have the same name there.
SAME_NAME = ["abs", "add", "exp", "log", "relu", "sigmoid", "sign", "sqrt", "tanh", "transpose"]
OPERATORS = {name: name.capitalize() for name in SAME_NAME} | {
    "copy": "Identity",
    "divide": "Div",
    "matmul": "MatMul",
    "maximum": "Max",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "subtract": "Sub",
}


def softplus(graph: Graph, x: str) -> str:
    """`max(x, 0) + log(1 + exp(−|x|))`, which is finite for any score."""
    rest = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", x))), 1.0))
    return graph("Add", graph("Max", x, 0.0), rest)


COMPOSED: dict[str, Callable[..., str]] = {
    "silu": lambda graph, x: graph("Div", x, graph("Add", graph("Exp", graph("Neg", x)), 1.0)),
    "softplus": softplus,
    "greater": lambda graph, a, b: graph.float64(graph("Greater", a, b)),
    "greater_equal": lambda graph, a, b: graph.float64(graph("GreaterOrEqual", a, b)),
    "gate": lambda graph, x, key: graph("Where", graph("Greater", key, 0.0), x, 0.0),
}


def trace(graph: Graph, function: Callable[[ad.Node], ad.Node], rows: str, width: int) -> str:
    """Add a function of some `rows`, which have `width` columns, and return its result."""
    x = ad.variable(np.zeros((TRACED_ROWS, width)))
    names: dict[ad.Node, str] = {x: rows}

    def name_of(node: ad.Node) -> str:
        return names.get(node) or graph.constant(np.asarray(node.value))

    for node in ad.topological_order([output := function(x)]):
        if node is x or not any(source in names for source in node.inputs):
            continue
        assert node.operation is not None
        name, inputs = node.operation.name, list(map(name_of, node.inputs))
        if name in OPERATORS:
            names[node] = graph(OPERATORS[name], *inputs)
        elif name in COMPOSED:
            names[node] = COMPOSED[name](graph, *inputs)
        else:
            names[node] = _rowwise(graph, node, inputs[0])
    return name_of(output)


def _rowwise(graph: Graph, node: ad.Node, source: str) -> str:
    """A sum, index or reshape that treats each row alike, and so suits any number of them."""
    operation, shape = node.operation, node.inputs[0].shape
    assert operation is not None
    if node.shape[:1] == shape[:1] == (TRACED_ROWS,):
        if isinstance(operation, Sum):
            return graph("ReduceSum", source, np.array(operation.axes, dtype=np.int64))
        places = np.arange(math.prod(shape)).reshape(shape)
        if isinstance(operation, Index | Reshape):
            row_starts = np.arange(TRACED_ROWS) * math.prod(shape[1:])
            places = operation.forward(places) - row_starts.reshape(-1, *[1] * len(node.shape[1:]))
            if (places == places[0]).all():
                return graph.columns(graph("Flatten", source), places[0])
    raise ValueError(f"Cannot export the operation {operation.name!r} in the model's graph.")
