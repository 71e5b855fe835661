"""Turns a function that is written with the autodiff into a `TracedGraph`.

The function is run for three numbers of rows. Two of them show how each length grows with the rows,
and the third must agree. Everything else must be the same each time, although the inputs' values
differ, which exposes a function that reads them or draws random numbers.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.custom import Custom
from minrisk.autodiff.graph import Leaf, Operation
from minrisk.io.traced.graph import Rows, Step, TracedGraph, comparable
from minrisk.io.traced.operations import constant_settings, settings_of
from minrisk.runtime.arrays import Array, Shape, as_dense

# The third run has about this many entries, or else a little more than a batch of predictions.
LARGE_RUN_ENTRIES, LARGE_RUN_ROWS = 2**20, 2053
# A single row is where code most often takes another path.
CHECKED_ROWS = 1, 2, 5
UNSTEADY = (
    "its graph is not the same for all rows. It must not read a node's value, draw random numbers, "
    "or use the number of rows other than in a shape"
)


class NotTraceableError(ValueError):
    """Says why, as the end of a sentence."""


class Call(Operation):
    """Marks a call to a layer's scope in a graph. It passes its last input on."""

    def __init__(self, name: str, settings: tuple[Any, ...], inputs: int) -> None:
        super().__init__(name, lambda *arrays: arrays[-1], *[None] * inputs)
        self.settings = settings


class Recording:
    """One run of a function. With `fold`, whatever does not depend on its inputs is a constant."""

    def __init__(self, level: float, fold: bool) -> None:
        self.level, self.fold = level, fold
        self.arguments: list[ad.Node] = []
        # Each call in order, with the nodes that it was given.
        self.calls: dict[ad.Node, Sequence[ad.Node]] = {}

    def argument(self, shape: Shape) -> ad.Node:
        self.arguments.append(self.filled(shape))
        return self.arguments[-1]

    def filled(self, shape: Shape) -> ad.Node:
        return ad.variable(np.broadcast_to(self.level, shape))

    def call(
        self, name: str, result: ad.Node, inputs: Sequence[ad.Node], *settings: Any
    ) -> ad.Node:
        marked = ad.Node(Call(name, settings, 1), (result,), result.shape)
        self.calls[marked] = inputs
        return marked

    def activate(
        self, function: Callable[[ad.Node], ad.Node], x: ad.Node, is_rectifier: bool
    ) -> ad.Node:
        """An activation stays a function, since a mode decides what to apply it to."""
        result = function(inner := self.filled(x.shape))
        known = dict.fromkeys([*self.arguments, *self.calls])
        used = set(_walk([result], known))
        closure = [node for node in known if node in used]
        graph = self.graph("activation", result, [inner, *closure], ())
        return self.call("activate", result, [x, *closure], graph, bool(is_rectifier))

    def graph(
        self, name: str, result: ad.Node, arguments: Sequence[ad.Node], calls: Iterable[ad.Node]
    ) -> TracedGraph:
        places = {node: place for place, node in enumerate(arguments)}
        steps: list[Step] = []

        def add(node: ad.Node, name: str, inputs: Sequence[ad.Node], settings: Any) -> None:
            sources = tuple(map(place_of, inputs))
            places[node] = len(arguments) + len(steps)
            steps.append(Step(name, sources, settings, tuple(map(int, node.shape))))

        def place_of(node: ad.Node) -> int:
            if node not in places:
                value = node.data if isinstance(node, Leaf) else node.value
                add(node, "constant", (), constant_settings(as_dense(value)))
                constants.add(node)
            return places[node]

        def reach(outputs: Sequence[ad.Node]) -> None:
            for node in _walk(outputs, places):
                varies = any(one in places and one not in constants for one in node.inputs)
                if node.operation and node not in places and (varies or not self.fold):
                    if (settings := settings_of(node)) is None:
                        raise NotTraceableError(_no_form(node.operation))
                    add(node, node.operation.name, node.inputs, settings)

        constants: set[ad.Node] = set()
        # Calls keep their order, since it names the parameters and seeds the dropout.
        for call in calls:
            assert isinstance(call.operation, Call)
            reach(self.calls[call])
            add(call, call.operation.name, self.calls[call], call.operation.settings)
        reach([result])
        last = place_of(result)
        return TracedGraph(name, len(arguments), tuple(steps), last)


def _no_form(operation: Operation) -> str:
    if isinstance(operation, Call):
        return "it uses a node that another layer made"
    if isinstance(operation, Custom):
        return (
            f"it uses your own operation {operation.label!r}, whose NumPy code is no graph. Write "
            "it with the functions of minrisk.autodiff, or pickle the model"
        )
    return f"it uses the operation {operation.name!r}, which is only for training"


def _walk(outputs: Sequence[ad.Node], known: Iterable[ad.Node]) -> list[ad.Node]:
    """A topological order that does not look behind the `known` nodes."""
    ends, order = set(known), ad.topological_order(outputs)
    needed = set(outputs)
    for node in reversed(order):
        if node in needed and node not in ends:
            needed.update(node.inputs)
    return [node for node in order if node in needed]


def trace(
    name: str,
    function: Callable[[ad.Node, Recording], ad.Node],
    row_shape: Shape,
    *,
    fold: bool = False,
) -> TracedGraph:
    """The graph of a function of any number of rows, which each have this shape."""
    many = min(LARGE_RUN_ROWS, max(17, LARGE_RUN_ENTRIES // max(1, math.prod(row_shape))))
    counts, graphs = (7, 11, many), []
    for rows, level in zip(counts, (0.3, -0.8, 1.7), strict=True):
        recording = Recording(level, fold)
        with np.errstate(all="ignore"):
            result = function(recording.argument((rows, *row_shape)), recording)
            graphs.append(recording.graph(name, result, recording.arguments, recording.calls))
    merged: TracedGraph = _for_any_rows(graphs, counts)
    return merged


def _for_any_rows(versions: Sequence[Any], counts: Sequence[int]) -> Any:
    """One part of a graph, from its version for each of the `counts` of rows."""

    def merged(attribute: str) -> Any:
        return _for_any_rows([getattr(one, attribute) for one in versions], counts)

    def agreed(*attributes: str) -> bool:
        return all(len({getattr(one, name) for one in versions}) == 1 for name in attributes)

    if len(set(map(type, versions))) > 1:
        raise NotTraceableError(UNSTEADY)
    match first := versions[0]:
        case TracedGraph() if agreed("arguments", "result"):
            return replace(first, steps=merged("steps"))
        case Step() if agreed("operation", "inputs"):
            return replace(first, settings=merged("settings"), shape=merged("shape"))
        case tuple() if len(set(map(len, versions))) == 1:
            return tuple(_for_any_rows(items, counts) for items in zip(*versions, strict=True))
        case int() if len(set(versions)) > 1:
            times = (versions[1] - first) // (counts[1] - counts[0])
            plus = first - times * counts[0]
            if list(versions) == [times * rows + plus for rows in counts]:
                return Rows(times, plus)
        case TracedGraph() | Step() | tuple():
            pass
        case _ if all(comparable(one) == comparable(first) for one in versions[1:]):
            return first
    raise NotTraceableError(UNSTEADY)


def require_same(
    original: Callable[[Array], Array], traced: Callable[[Array], Array], width: int
) -> None:
    """Compare them on random rows, in numbers that were not traced."""
    rng = np.random.default_rng(0)
    for rows in CHECKED_ROWS:
        X = rng.normal(size=(rows, width))
        # Such as a logarithm needs positive rows.
        X[1::2] = np.abs(X[1::2])
        with np.errstate(all="ignore"):
            expected, found = original(X), traced(X)
        if expected.shape != found.shape or not np.allclose(found, expected, 1e-9, 1e-12, True):
            raise NotTraceableError(
                f"its traced graph gives other results than its code for a batch of {rows}"
            )
