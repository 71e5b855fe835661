"""Operations that join, pad and rearrange arrays. Each VJP moves the gradient's entries back."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from minrisk.autodiff.graph import VJP, Broadcast, Node, Operand, Operation, as_node
from minrisk.runtime.arrays import Array, Shape


class Concatenate(Operation):
    """Joins inputs that have these `lengths` along an axis."""

    def __init__(self, axis: int, lengths: Sequence[int]) -> None:
        def vjp(start: int, stop: int) -> VJP:
            return lambda g, *_: g[(*[slice(None)] * axis, slice(start, stop))]

        vjps = (vjp(*ends) for ends in pairwise(accumulate(lengths, initial=0)))
        super().__init__("concatenate", lambda *parts: np.concatenate(parts, axis), *vjps)
        self.axis, self.lengths = axis, tuple(lengths)


class Pad(Operation):
    """`widths` has a pair (before, after) for each axis."""

    def __init__(self, widths: Sequence[tuple[int, int]], value: float) -> None:
        inside = tuple(slice(before, -after or None) for before, after in widths)

        def forward(x: Array) -> Array:
            result = np.full(np.add(x.shape, np.sum(widths, axis=1)), value, x.dtype)
            result[inside] = x
            return result

        super().__init__("pad", forward, lambda g, out, x: g[inside])
        self.widths, self.value = tuple(widths), value


def concatenate(arrays: Iterable[Operand], axis: int = 0) -> Node:
    """Join arrays along an axis that they have.

    Parameters
    ----------
    arrays : sequence of Node or array-like
        Their shapes may differ only along `axis`.
    axis : int, default=0
        The first, as in NumPy. To join the units of each row, give -1.

    Returns
    -------
    Node
        The arrays, one after the other.

    Examples
    --------
    >>> concatenate([[[1, 2]], [[3]]], axis=-1).value
    array([[1., 2., 3.]])
    """
    nodes = _some_nodes(arrays, "concatenate")
    axis = normalize_axis_index(axis, nodes[0].ndim)
    if len({(node.ndim, node.shape[:axis], node.shape[axis + 1 :]) for node in nodes}) > 1:
        shapes = [node.shape for node in nodes]
        raise ValueError(f"To concatenate, shapes may differ only on axis {axis}, not as {shapes}.")
    lengths, shape = [node.shape[axis] for node in nodes], list(nodes[0].shape)
    shape[axis] = sum(lengths)
    return Node(Concatenate(axis, lengths), nodes, tuple(shape)) if len(nodes) > 1 else nodes[0]


def stack(arrays: Iterable[Operand], axis: int = 0) -> Node:
    """Join arrays along a new axis.

    Parameters
    ----------
    arrays : sequence of Node or array-like
        All of one shape.
    axis : int, default=0
        The new axis's place in the result.

    Returns
    -------
    Node
        With one more axis than each array.

    Examples
    --------
    >>> stack([[1, 2], [3, 4]], axis=1).value
    array([[1., 3.],
           [2., 4.]])
    """
    nodes = _some_nodes(arrays, "stack")
    shape, axis = nodes[0].shape, normalize_axis_index(axis, nodes[0].ndim + 1)
    if any(node.shape != shape for node in nodes):
        raise ValueError(f"stack needs arrays of one shape, not {[node.shape for node in nodes]}.")
    return concatenate([node.reshape(*shape[:axis], 1, *shape[axis:]) for node in nodes], axis)


def _some_nodes(arrays: Iterable[Operand], name: str) -> tuple[Node, ...]:
    if isinstance(arrays, Node) or not (nodes := tuple(map(as_node, arrays))):
        raise ValueError(f"{name} takes a list of one or more arrays, as in {name}([a, b], axis).")
    return nodes


def pad(x: Operand, widths: ArrayLike, value: float = 0.0) -> Node:
    """Surround an array with a constant.

    Parameters
    ----------
    x : Node or array-like
        The input, of any shape.
    widths : int, pair of int, or a pair for each axis
        How many entries to add before and after, as in NumPy. An int or a single pair holds for
        every axis, the rows' too.
    value : float, default=0.0
        What the new entries hold.

    Returns
    -------
    Node
        The larger array.

    Examples
    --------
    >>> pad([[1, 2]], [(0, 0), (2, 1)]).value
    array([[0., 0., 1., 2., 0.]])
    """
    node, given = as_node(x), np.asarray(widths)
    shapes = (), (1,), (2,), (1, 2), (node.ndim, 1), (node.ndim, 2)
    if given.shape not in shapes or given.dtype.kind not in "iu" or (given < 0).any():
        raise ValueError(
            f"pad needs a pair (before, after) of whole numbers from 0 for each axis of the shape "
            f"{node.shape}, not {widths!r}."
        )
    pairs = [(int(before), int(after)) for before, after in np.broadcast_to(given, (node.ndim, 2))]
    shape = tuple(length + sum(pair) for length, pair in zip(node.shape, pairs, strict=True))
    return node if shape == node.shape else Node(Pad(pairs, float(value)), (node,), shape)


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Node:
    """Put the axes in another order.

    Parameters
    ----------
    x : Node or array-like
        The input, of any shape.
    axes : sequence of int, optional
        For each axis of the result, the axis of `x` that it is. By default they are reversed.

    Returns
    -------
    Node
        The same entries.

    Examples
    --------
    >>> transpose(np.ones((2, 3, 4)), (0, 2, 1)).shape
    (2, 4, 3)
    """
    return as_node(x).transpose(() if axes is None else axes)


def broadcast_to(x: Operand, shape: Shape) -> Node:
    """Repeat an array along new leading axes, and along its axes of length 1.

    Parameters
    ----------
    x : Node or array-like
        The input.
    shape : tuple of int
        A shape that `x` broadcasts to.

    Returns
    -------
    Node of that shape
        The repeated entries.

    Examples
    --------
    >>> broadcast_to([1, 2], (2, 2)).value
    array([[1., 2.],
           [1., 2.]])
    """
    node = as_node(x)
    shape = np.broadcast_to(np.broadcast_to(False, node.shape), shape).shape
    return node if shape == node.shape else Node(Broadcast(shape), (node,), shape)
