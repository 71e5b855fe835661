"""Translates a graph of the autodiff, so that any hypothesis or link written with it exports."""

from collections.abc import Callable

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.graph import Leaf
from minrisk.io.export.graph import Graph

# Operations that are one operator of ONNX.
OPERATORS = {
    "abs": "Abs",
    "add": "Add",
    "divide": "Div",
    "exp": "Exp",
    "log": "Log",
    "matmul": "MatMul",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "subtract": "Sub",
    "tanh": "Tanh",
}


def softplus(graph: Graph, x: str) -> str:
    """In a form that is finite for any score."""
    rest = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", x))), 1.0))
    return graph("Add", graph("Max", x, 0.0), rest)


COMPOSED: dict[str, Callable[..., str]] = {
    "silu": lambda graph, x: graph("Div", x, graph("Add", graph("Exp", graph("Neg", x)), 1.0)),
    "softplus": softplus,
    "greater": lambda graph, a, b: graph.double(graph("Greater", a, b)),
    "transpose": lambda graph, x: graph("Transpose", x),
}


def translated(graph: Graph, function: Callable[[ad.Node], ad.Node], rows: str, width: int) -> str:
    """Add a function of some `rows`, which have `width` columns, and return its result."""
    x = ad.variable(np.zeros((2, width)))
    names: dict[ad.Node, str] = {x: rows}
    for node in ad.topological_order([output := function(x)]):
        if isinstance(node, Leaf):
            names[node] = names.get(node) or graph.constant(node.data)
            continue
        assert node.operation is not None
        name, inputs = node.operation.name, [names[source] for source in node.inputs]
        if name in OPERATORS:
            names[node] = graph(OPERATORS[name], *inputs)
        elif name in COMPOSED:
            names[node] = COMPOSED[name](graph, *inputs)
        else:
            raise ValueError(f"Cannot export the operation {name!r}, which the model's graph has.")
    return names[output]
