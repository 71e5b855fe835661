"""The forward pass: it computes each node after its inputs, and frees a value after its last use.

Goodfellow, Bengio and Courville (2016), Deep Learning, algorithm 6.1.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Shape, as_dense


class Vertex(Protocol):
    """What the pass needs of a `Node`. One with no operation is a leaf, and has `data`."""

    operation: Any
    shape: Shape

    @property
    def inputs(self) -> Sequence[Self]: ...


N = TypeVar("N", bound=Vertex)


def topological_order(outputs: Sequence[N]) -> list[N]:
    """List the outputs and all that they depend on, each node after its inputs.

    Parameters
    ----------
    outputs : sequence of Node
        The nodes to start from.

    Returns
    -------
    list of Node
        Each node once.

    Examples
    --------
    >>> from minrisk import autodiff as ad
    >>> topological_order([-ad.variable(1.0)])
    [Node(leaf, shape=()), Node(negative, shape=())]
    """
    order: list[N] = []
    visited: set[N] = set()
    # A depth-first search. Each node on the path has an iterator over its inputs.
    path: list[N] = []
    pending = [iter(outputs)]
    while pending:
        for node in pending[-1]:
            if node not in visited:
                visited.add(node)
                if node.inputs:
                    path.append(node)
                    pending.append(iter(node.inputs))
                    break
                order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def count_uses(order: Sequence[N], outputs: Sequence[N]) -> Counter[N]:
    """How often each node's value is needed, by other nodes or as an output."""
    return Counter([*outputs, *(source for node in order for source in node.inputs)])


def can_be_sparse(source: N, nodes: list[N]) -> bool:
    """Whether a node is used only as the left factor of products, transposed or not."""
    return all(
        can_be_sparse(user, nodes)
        if user.operation.name == "transpose"
        else user.operation.name == "matmul" and user.inputs[1] is not source
        for user in nodes
        if source in set(user.inputs)
    )


def as_function(
    outputs: Sequence[N], leaves: Sequence[N], kernels: dict[str, Any] | None = None
) -> Callable[..., list[Array]]:
    """The forward pass, as a thread-safe function of arrays that stand in for the `leaves`.

    `kernels` replace the operations that they are named for.
    """
    order = topological_order(outputs)
    constants: dict[N, Array] = {}
    steps, needed, kernels = [], set(outputs), kernels or {}
    for node in reversed(order):
        if operation := node.operation:
            last_used = set(node.inputs) - needed
            needed |= last_used
            steps.append((node, kernels.get(operation.name, operation.forward), last_used))
        else:
            data = cast(Any, node).data
            is_kept = isinstance(data, np.ndarray) or can_be_sparse(node, order)
            constants[node] = data if is_kept or not sparse.issparse(data) else as_dense(data)
    steps.reverse()

    def function(*arrays: Array) -> list[Array]:
        values = constants | dict(zip(leaves, arrays, strict=True))
        for node, forward, last_used in steps:
            values[node] = forward(*map(values.__getitem__, node.inputs))
            for source in last_used:
                del values[source]
        # NumPy gives a scalar in place of an array of shape ().
        return [values[node] if node.shape else np.asarray(values[node]) for node in outputs]

    return function
