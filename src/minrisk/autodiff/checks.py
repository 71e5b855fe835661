"""Tries out the code that writes a user's graph, and refuses what would not run as written.

A graph is built once for a batch size, and then run on many batches and parameters. So its code
must not look at values, and must write the same graph each time. Batches are arbitrary, so a row's
result must come from that row alone.
"""

import gc
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from types import CellType, FunctionType, ModuleType
from typing import NoReturn

import numpy as np

from minrisk.autodiff.custom import Custom, trial_values
from minrisk.autodiff.forward import as_function, topological_order
from minrisk.autodiff.graph import Leaf, Node, Operation
from minrisk.runtime.arrays import Array, Shape

ROWS = 8
# Each keeps half of the rows in their places, and repeats them in the other places.
HALVES = np.array(
    [
        [0, 1, 2, 3, 0, 1, 2, 3],
        [4, 5, 6, 7, 4, 5, 6, 7],
        [0, 0, 2, 2, 4, 4, 6, 6],
        [1, 1, 3, 3, 5, 5, 7, 7],
    ]
)
# A large batch is tried with at most this many rows, and entries in all its nodes.
MAX_ROWS, MAX_ENTRIES = 1100, 200_000
# Code that has a state is called until it has written this many nodes.
MAX_NODES = 30_000


class Placeholder(Node):
    """An argument that has no value while the graph is written."""

    def __init__(self, shape: Shape, refusal: str) -> None:
        self.refusal, leaf = refusal, Leaf(np.broadcast_to(0.0, shape), is_variable=True)
        super().__init__(Operation("placeholder", self._refuse, lambda g, *_: g), (leaf,), shape)

    def _refuse(self, *arrays: Array) -> NoReturn:
        raise ValueError(self.refusal)

    data = property(_refuse)


@dataclass
class Trial:
    """`write` takes nodes of these shapes: some that have rows, and then the parameters.

    `subject` names the code in a refusal, and the two pieces of advice end one.
    """

    write: Callable[..., Node]
    row_shapes: Sequence[Shape]
    parameter_shapes: Sequence[Shape]
    subject: str
    on_randomness: str
    on_mixing: str

    def require_one_graph(self, code: object) -> None:
        """`code` holds whatever state the graph may depend on."""
        first, before = self._describe(), list(_state(code))
        is_same = self._describe() == first
        # A rare draw, or a count that has far to go, takes many calls to show in the graph.
        if is_same and list(_state(code)) != before:
            is_same = all(self._describe() == first for _ in range(MAX_NODES // len(first)))
        if not is_same:
            raise ValueError(
                f"{self.subject} changes from call to call, as it does if it draws random numbers "
                "or counts steps. A graph is built once and then replayed, so every step would get "
                f"the same draw or count. {self.on_randomness}"
            )

    @np.errstate(all="ignore")
    def require_separate_rows(self, points: Iterable[Sequence[Array]]) -> None:
        """Each point has an array for each argument, with `ROWS` rows where it has rows."""
        functions = {ROWS: self._function(ROWS)}
        entries = sum(np.prod(node.shape) for node in topological_order([self.build(ROWS)[0]]))
        many = int(np.clip(MAX_ENTRIES * ROWS / entries, ROWS + 3, MAX_ROWS))
        for point in points:
            if cause := self._dependence(point, functions, many):
                raise ValueError(f"{self.subject} gives a row a result that depends on {cause}")

    def _dependence(
        self, point: Sequence[Array], functions: dict[int, Callable[..., Array]], many: int
    ) -> str | None:
        count, places = len(self.row_shapes), np.arange(ROWS)
        together = functions[ROWS](*point)
        # Rounding differs with the batch, and a graph may amplify it. A nudge shows by how much.
        # Whole numbers stay, since a graph may compare them for equality.
        nudged = [np.where(one == np.rint(one), one, one * (1 + 1e-12)) for one in point]
        errors = np.abs(functions[ROWS](*nudged) - together) + 1e-11 * np.abs(together)
        tolerance = np.max(errors, axis=0, where=np.isfinite(errors), initial=0)

        def differs(rows: Array, compared: Array | slice = np.s_[:]) -> bool:
            if len(rows) not in functions:
                functions[len(rows)] = self._function(len(rows))
            found = functions[len(rows)](*(array[rows] for array in point[:count]), *point[count:])
            gaps = np.abs(found - together[rows])[compared]
            return bool((np.isfinite(gaps) & (gaps > tolerance)).any())

        if any(differs(rows, rows == places) for rows in HALVES):
            return (
                "the other rows, as it does after a sum, mean, maximum or softmax over axis 0, "
                f"x.T @ x or x[0]. Which rows share a batch is arbitrary. {self.on_mixing}"
            )
        if differs(np.roll(places, 1)):
            return (
                "its place in the batch, as it does with a constant that has a value for each row. "
                "Rows come in any order, so what belongs to a row must be among its columns."
            )
        if differs(places[:1]) or differs(np.arange(many) % ROWS):
            return (
                "the number of rows, as it does after a division by shape[0]. Rows come in batches "
                "of any size, and minrisk takes the mean of their losses itself."
            )
        return None

    def build(self, rows: int) -> tuple[Node, list[Node]]:
        """The graph for this many rows, and the leaf behind each of its arguments."""
        refusal = (
            f"{self.subject} reads a value that depends on the rows or the parameters, as x.value, "
            "y.value or evaluate does. A graph is built once and then replayed, so that value "
            "would be the same at every step. Use the nodes: comparisons such as x > 0, "
            "autodiff.where, autodiff.stop_gradient, or autodiff.operation for NumPy code."
        )
        shapes = [*((rows, *shape) for shape in self.row_shapes), *self.parameter_shapes]
        arguments = [Placeholder(shape, refusal) for shape in shapes]
        try:
            return self.write(*arguments), [argument.inputs[0] for argument in arguments]
        except (ValueError, IndexError) as error:
            if not any(words in str(error) for words in ("broadcast", "out of bounds", "reshape")):
                raise
            raise ValueError(
                f"{self.subject} fails on a batch of {rows}: {error}\nIt must take any number of "
                "rows, so it cannot fix the batch's size, or hold a constant with a value per row."
            ) from error

    def _function(self, rows: int) -> Callable[..., Array]:
        output, leaves = self.build(rows)
        function = as_function([output], leaves, {"placeholder": np.asarray})

        def evaluate(*arrays: Array) -> Array:
            # A user's operation may not take these numbers, which then show nothing.
            with suppress(Exception):
                return function(*arrays)[0]
            return np.full(output.shape, np.nan)

        return evaluate

    def _describe(self) -> list[object]:
        """The graph's operations, their settings and its constants, in a form that compares."""
        output, leaves = self.build(ROWS)
        arguments = set(leaves)
        places = {node: i for i, node in enumerate([*leaves, *topological_order([output])])}
        return [
            (node.shape, node in arguments or np.asarray(node.data).tobytes())
            if isinstance(node, Leaf)
            else (node.shape, [places[source] for source in node.inputs], _settings(node))
            for node in places
        ]


@np.errstate(all="ignore")
def _settings(node: Node) -> object:
    if isinstance(node.operation, Custom):  # Its code may hold settings that only a result shows.
        with suppress(Exception):
            return node.operation.forward(*trial_values(node.inputs, 0)).tobytes()
    settings = (value for name, value in vars(node.operation).items() if name != "vjps")
    return [repr(value) for value in settings if not callable(value)]


def _state(code: object) -> Iterator[object]:
    """The numbers and the generators that some code can reach in a few steps."""
    yield random.getstate(), np.random.get_state(legacy=False)["state"]["pos"]  # noqa: NPY002
    items, seen = [code], set[int]()
    for _ in range(6):
        parts = {id(part): part for item in items for part in _parts(item)}
        items = [part for key, part in parts.items() if key not in seen]
        seen.update(parts)
        for item in items:
            if isinstance(item, np.random.Generator):
                yield repr(item.bit_generator.state)
            elif isinstance(item, np.random.RandomState):
                yield item.get_state(legacy=False)["state"]["pos"]
            elif isinstance(item, random.Random):
                yield item.getstate()
            elif isinstance(item, Number):
                yield item


def _parts(item: object) -> Iterable[object]:
    if isinstance(item, list | tuple | dict):
        return list(item.values() if isinstance(item, dict) else item)[:100]
    if isinstance(item, FunctionType):
        named = [item.__globals__.get(name) for name in item.__code__.co_names]
        return [*named, *(item.__closure__ or ()), item.__defaults__]
    if isinstance(item, CellType):
        return gc.get_referents(item)
    if isinstance(item, ModuleType | Node) or (isinstance(item, type) and is_minrisks(item)):
        return []
    return [*getattr(item, "__dict__", {}).values(), type(item)]


def is_minrisks(kind: type) -> bool:
    return kind.__module__.startswith("minrisk.")
