"""A traced graph: a list of named operations that suits any number of rows, and holds no code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minrisk import autodiff as ad
from minrisk.io.traced.operations import OPERATIONS
from minrisk.layers import Scope

# Steps that call the method of a layer's `Scope` that has their name.
SCOPE_CALLS = ("weights", "biases", "parameter", "statistic", "dropout", "normal", "uniform")


@dataclass(frozen=True)
class Rows:
    """A length or a position that is `times · n + plus` for `n` rows."""

    times: int
    plus: int


def for_rows(setting: Any, rows: int) -> Any:
    if isinstance(setting, tuple):
        return tuple(for_rows(item, rows) for item in setting)
    return setting.times * rows + setting.plus if isinstance(setting, Rows) else setting


@dataclass(frozen=True, eq=False)
class Step:
    """`inputs` are positions among the graph's values: its arguments, then each step's result."""

    operation: str
    inputs: tuple[int, ...] = ()
    settings: tuple[Any, ...] = ()
    # Of the result. It follows from the rest, so a model file leaves it out.
    shape: tuple[int | Rows, ...] = ()


@dataclass(frozen=True, eq=False)
class TracedGraph:
    """A function of nodes. The first axis of its first argument counts the rows."""

    is_traced: ClassVar[bool] = True

    name: str
    arguments: int
    steps: tuple[Step, ...]
    result: int

    def __post_init__(self) -> None:
        for place, step in enumerate(self.steps, self.arguments):
            if step.operation not in (*OPERATIONS, *SCOPE_CALLS, "activate"):
                raise ValueError(f"{self.name} has the unknown operation {step.operation!r}")
            if not all(0 <= source < place for source in step.inputs):
                raise ValueError(f"a step of {self.name} reads a value that is not before it")
        if not 0 <= self.result < self.arguments + len(self.steps):
            raise ValueError(f"{self.name} has no result")

    def __repr__(self) -> str:
        return f"<traced {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedGraph) and comparable(self) == comparable(other)

    def __hash__(self) -> int:
        return hash(comparable(self))

    def __call__(self, *arguments: ad.Node, scope: Scope | None = None) -> ad.Node:
        if len(arguments) != self.arguments:
            raise ValueError(f"{self.name} takes {self.arguments} nodes, not {len(arguments)}")
        values, rows = list(arguments), (*arguments[0].shape, 1)[0]
        for step in self.steps:
            inputs, settings = [values[i] for i in step.inputs], for_rows(step.settings, rows)
            if step.operation == "activate":
                values.append(_activate(scope or Scope({}), inputs, *settings))
            elif step.operation in SCOPE_CALLS:
                values.append(getattr(scope, step.operation)(*inputs, *settings))
            else:
                values.append(node := OPERATIONS[step.operation].build(*inputs, *settings))
                if node.operation and len(node.inputs) != len(node.operation.vjps):
                    raise ValueError(f"{step.operation!r} cannot take {len(node.inputs)} inputs")
        return values[self.result]


def _activate(
    scope: Scope, inputs: list[ad.Node], function: TracedGraph, is_rectifier: bool
) -> ad.Node:
    """The function's further arguments are what it closed over, such as a learnt slope."""
    return scope.activate(lambda x: function(x, *inputs[1:]), inputs[0], is_rectifier)


def comparable(value: Any) -> Any:
    """A hashable form, in which NaN equals itself."""
    match value:
        case TracedGraph():
            steps = ((one.operation, one.inputs, comparable(one.settings)) for one in value.steps)
            return value.arguments, value.result, *steps
        case tuple():
            return tuple(map(comparable, value))
        case np.ndarray():
            return value.shape, value.dtype.str, value.tobytes()
    return repr(value)
