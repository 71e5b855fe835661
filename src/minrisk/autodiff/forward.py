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
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            order.append(node)
        elif node not in visited:
            visited.add(node)
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.inputs))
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
    uses = count_uses(order, outputs)
    constants: dict[N, Array] = {node: cast(Any, node).data for node in order if not node.operation}
    for leaf, data in constants.items():
        if sparse.issparse(data) and not can_be_sparse(leaf, order):
            constants[leaf] = as_dense(data)
    steps = []
    for node in order:
        if node.operation is not None:
            for source in node.inputs:
                uses[source] -= 1
            last_used = {source for source in node.inputs if not uses[source]}
            forward = (kernels or {}).get(node.operation.name, node.operation.forward)
            steps.append((node, forward, last_used))

    def function(*arrays: Array) -> list[Array]:
        values = constants | dict(zip(leaves, arrays, strict=True))
        for node, forward, last_used in steps:
            values[node] = forward(*map(values.__getitem__, node.inputs))
            for source in last_used:
                del values[source]
        # NumPy gives a scalar in place of an array of shape ().
        return [values[node] if node.shape else np.asarray(values[node]) for node in outputs]

    return function
