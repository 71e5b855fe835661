"""The computation graph: nodes, and the operations behind their operators.

Each operation stands beside its derivative, which is a vector-Jacobian product (VJP): it turns the
gradient `g` at the operation's result into the gradient at one input. VJPs are written with nodes,
so gradients are graphs too. Goodfellow, Bengio and Courville (2016), Deep Learning, section 6.5.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from minrisk.autodiff.forward import as_function
from minrisk.runtime.arrays import Array, Shape

Operand: TypeAlias = "Node | ArrayLike"
# `(g, result, *inputs) -> gradient`, or None for an input that no gradient flows to.
VJP: TypeAlias = "Callable[..., Node] | None"


class Operation:
    """A function of arrays, with a VJP for each input.

    Its `name`, and any settings that a subclass keeps as attributes, determine the function.
    """

    def __init__(self, name: str, forward: Callable[..., Array], *vjps: VJP) -> None:
        self.name, self.forward, self.vjps = name, forward, vjps


class Elementwise(Operation):
    """An operation on each entry, with NumPy's broadcasting. Calling it adds a node."""

    def __call__(self, *operands: Operand) -> Node:
        inputs = tuple(map(as_node, operands))
        shape = inputs[0].shape
        for node in inputs[1:]:
            # NumPy's rule is slow, and most operands match the last axes of the first.
            if node.shape and node.shape != shape[-len(node.shape) :]:
                shape = np.broadcast_shapes(shape, node.shape) if shape else node.shape
        return Node(self, inputs, shape)


class Node:
    """An array in a computation graph: a leaf, or an operation applied to `inputs`.

    Nodes take NumPy's arithmetic operators, `@`, `.T`, `.mT` and indexing, and have the methods
    `reshape`, `transpose`, `sum` and `mean`. Nothing is computed until `value` is read.

    Parameters
    ----------
    operation : Operation or None
        What computes the node from its inputs. A leaf, such as `variable` makes, has None.
    inputs : tuple of Node
        The operation's operands.
    shape : tuple of int
        The shape of the node's value.

    Examples
    --------
    >>> from minrisk import autodiff as ad
    >>> (3 * ad.variable([1.0, 2.0]) + 1).value
    array([4., 7.])
    """

    # Makes `array * node` call our reflected operator instead of looping over the array.
    __array_priority__ = 1000

    def __init__(self, operation: Operation | None, inputs: tuple[Node, ...], shape: Shape) -> None:
        self.operation = operation
        self.inputs = inputs
        self.shape = shape

    @property
    def value(self) -> Array:
        """The array that this node holds, given the leaves' present values."""
        (found,) = as_function([self], ())()
        # Writing into the result must not change a leaf.
        return np.array(found) if self.operation and self.operation.name in VIEWS else found

    @value.setter
    def value(self, new: ArrayLike) -> None:
        if not (isinstance(self, Leaf) and self.is_variable):
            raise AttributeError("Only a variable can be given a value. Other nodes are computed.")
        self.data[...] = new

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Node:
        return self.transpose()

    @property
    def mT(self) -> Node:
        """Each matrix of a stack transposed."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def transpose(self, *axes: Any) -> Node:
        order = normalize_axis_tuple(_unpack(axes) or range(self.ndim)[::-1], self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"To transpose shape {self.shape}, list all its axes, not {order}.")
        if order == tuple(range(self.ndim)):
            return self
        operation = TRANSPOSE if self.ndim == 2 else Transpose(order)
        return Node(operation, (self,), tuple(self.shape[axis] for axis in order))

    def reshape(self, *shape: Any) -> Node:
        return reshape(self, _unpack(shape))

    def sum(self, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
        return reduce(Sum, self, axis, keepdims)

    def mean(self, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
        total = self.sum(axis, keepdims)
        return total * (math.prod(total.shape) / math.prod(self.shape))

    def __repr__(self) -> str:
        name = self.operation.name if self.operation else "leaf"
        return f"Node({name}, shape={self.shape})"

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value. Choose between values with autodiff.where.")

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError(
            "A node is not an array or a number, so the functions of NumPy and of math cannot take "
            "it. Use those of minrisk.autodiff, or add your own with autodiff.operation."
        )

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        is_about_shape = function in (np.shape, np.ndim)
        return getattr(self, function.__name__) if is_about_shape else self.__array__()

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __getitem__(self, key: Any) -> Node:
        return Node(Index(key), (self,), np.broadcast_to(False, self.shape)[key].shape)

    def __neg__(self) -> Node:
        return NEGATIVE(self)

    def __abs__(self) -> Node:
        return ABS(self)

    def __add__(self, other: Operand) -> Node:
        return ADD(self, other)

    def __sub__(self, other: Operand) -> Node:
        return SUBTRACT(self, other)

    def __rsub__(self, other: Operand) -> Node:
        return SUBTRACT(other, self)

    def __mul__(self, other: Operand) -> Node:
        return MULTIPLY(self, other)

    def __truediv__(self, other: Operand) -> Node:
        return DIVIDE(self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return DIVIDE(other, self)

    def __pow__(self, exponent: float) -> Node:
        if isinstance(exponent, Node) or np.ndim(exponent):
            raise TypeError("An exponent must be one number. Otherwise write exp(n * log(x)).")
        if exponent in (0, 1):
            return self if exponent else as_node(np.ones(self.shape))
        return self * self if exponent == 2 else POWER(self, float(exponent))

    def __rpow__(self, base: float) -> Node:
        if not np.all(np.greater(base, 0)):
            raise ValueError(f"Only a positive number can be raised to a node, not {base}.")
        return EXP(self * np.log(base))

    def __gt__(self, other: Operand) -> Node:
        return GREATER(self, other)

    def __lt__(self, other: Operand) -> Node:
        return GREATER(other, self)

    def __ge__(self, other: Operand) -> Node:
        return GREATER_EQUAL(self, other)

    def __le__(self, other: Operand) -> Node:
        return GREATER_EQUAL(other, self)

    def __ne__(self, other: Operand) -> Node:  # type: ignore[override]
        return 1 - (self == other)

    def __eq__(self, other: Operand) -> Node:  # type: ignore[override]
        return (self >= other) * (self <= other)

    def __invert__(self) -> Node:
        return self == 0

    def __and__(self, other: Operand) -> Node:
        return (self != 0) * (as_node(other) != 0)

    def __or__(self, other: Operand) -> Node:
        return ~(~self * ~as_node(other))

    def __matmul__(self, other: Operand) -> Node:
        return matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Node:
        return matmul(other, self)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__
    __float__ = __array__
    __hash__ = object.__hash__


class Leaf(Node):
    """A node that holds data. A replay reads a variable's array afresh on every run."""

    def __init__(self, data: Array, *, is_variable: bool) -> None:
        super().__init__(None, (), data.shape)
        self.data = data
        self.is_variable = is_variable


def as_node(value: Operand) -> Node:
    if isinstance(value, Node):
        return value
    return Leaf(np.asarray(value, dtype=np.float64), is_variable=False)


def _unpack(arguments: tuple[Any, ...]) -> Shape:
    """As in NumPy, `x.reshape(2, 3)` means `x.reshape((2, 3))`."""
    return tuple(arguments[0] if len(arguments) == 1 and np.ndim(arguments[0]) else arguments)


ADD = Elementwise("add", np.add, lambda g, out, a, b: g, lambda g, out, a, b: g)
SUBTRACT = Elementwise("subtract", np.subtract, lambda g, out, a, b: g, lambda g, out, a, b: -g)
MULTIPLY = Elementwise(
    "multiply", np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a
)
DIVIDE = Elementwise(
    "divide", np.divide, lambda g, out, a, b: g / b, lambda g, out, a, b: -(g * out) / b
)
NEGATIVE = Elementwise("negative", np.negative, lambda g, out, x: -g)
POWER = Elementwise("power", np.power, lambda g, out, x, n: g * n * x ** (float(n.value) - 1), None)
EXP = Elementwise("exp", np.exp, lambda g, out, x: g * out)
SIGN = Elementwise("sign", np.sign, None)
ABS = Elementwise("abs", np.abs, lambda g, out, x: g * SIGN(x))
GREATER = Elementwise("greater", lambda a, b: (a > b).astype(np.float64), None, None)
GREATER_EQUAL = Elementwise("greater_equal", lambda a, b: (a >= b).astype(np.float64), None, None)
MATMUL = Operation(
    "matmul", operator.matmul, lambda g, out, a, b: g @ b.T, lambda g, out, a, b: a.T @ g
)
BATCHED_MATMUL = Operation(
    "batched_matmul", np.matmul, lambda g, out, a, b: g @ b.mT, lambda g, out, a, b: a.mT @ g
)
# Their results may share memory with their inputs.
VIEWS = {"broadcast", "copy", "index", "reshape", "transpose"}


class Transpose(Operation):
    def __init__(self, axes: Shape) -> None:
        forward = operator.methodcaller("transpose", axes)
        super().__init__("transpose", forward, lambda g, out, x: g.transpose(np.argsort(axes)))
        self.axes = axes


TRANSPOSE = Transpose((1, 0))


class Reshape(Operation):
    def __init__(self, shape: Shape) -> None:
        super().__init__(
            "reshape", lambda x: np.reshape(x, shape), lambda g, out, x: reshape(g, x.shape)
        )
        self.shape = shape


class Sum(Operation):
    """Keeps the summed axes, with length 1."""

    def __init__(self, axes: Shape) -> None:
        forward = partial(np.sum, axis=axes, keepdims=True)
        super().__init__("sum", forward, lambda g, out, x: Node(Broadcast(x.shape), (g,), x.shape))
        self.axes = axes


class Broadcast(Operation):
    """Its VJP needs no sum, since backpropagation undoes all broadcasting."""

    def __init__(self, shape: Shape) -> None:
        super().__init__("broadcast", partial(np.broadcast_to, shape=shape), lambda g, out, x: g)
        self.shape = shape


class Index(Operation):
    def __init__(self, key: Any) -> None:
        super().__init__(
            "index", lambda x: x[key], lambda g, out, x: Node(Scatter(key, x.shape), (g,), x.shape)
        )
        self.key = key


class Scatter(Operation):
    """Adds entries into an array of zeros, at the places that `Index` took them from."""

    def __init__(self, key: Any, shape: Shape) -> None:
        parts = key if isinstance(key, tuple) else (key,)
        may_repeat = any(isinstance(part, Sequence | np.ndarray) for part in parts)

        def forward(values: Array) -> Array:
            result = np.zeros(shape, dtype=values.dtype)
            if may_repeat:
                np.add.at(result, key, values)
            else:
                result[key] = values
            return result

        super().__init__("scatter", forward, lambda g, out, x: g[key])
        self.key, self.shape = key, shape


def reduce(
    reduction: Callable[[Shape], Operation], x: Node, axis: int | Shape | None, keepdims: bool
) -> Node:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    kept = tuple(1 if i in axes else length for i, length in enumerate(x.shape))
    if kept != x.shape:
        x = Node(reduction(tuple(i for i in axes if x.shape[i] != 1)), (x,), kept)
    return x if keepdims else reshape(x, tuple(n for i, n in enumerate(kept) if i not in axes))


def matmul(left: Operand, right: Operand) -> Node:
    """As NumPy's. With one matrix on the right, a whole stack takes a single product."""
    a, b = as_node(left), as_node(right)
    if len(a.shape) == len(b.shape) == 2 and a.shape[1] == b.shape[0]:
        return Node(MATMUL, (a, b), (a.shape[0], b.shape[1]))
    stacks = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    do_stacks_differ = any(m != n and 1 not in (m, n) for m, n in stacks)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-2:][0] or do_stacks_differ:
        raise ValueError(f"Cannot multiply matrices of shapes {a.shape} and {b.shape}.")
    if b.ndim > 2:
        if a.ndim == 1:
            return b.mT @ a
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return Node(BATCHED_MATMUL, (a, b), (*stack, a.shape[-2], b.shape[-1]))
    rows, depth, columns = math.prod(a.shape[:-1]), b.shape[0], math.prod(b.shape[1:])
    factors = reshape(a, (rows, depth)), reshape(b, (depth, columns))
    return reshape(Node(MATMUL, factors, (rows, columns)), a.shape[:-1] + b.shape[1:])


def reshape(x: Operand, shape: Shape | int) -> Node:
    """The same entries in another shape.

    Parameters
    ----------
    x : Node or array-like
        The input, of any shape.
    shape : int or tuple of int
        The new shape. One length may be -1.

    Returns
    -------
    Node
        The entries in that shape.

    Examples
    --------
    >>> reshape([1, 2, 3, 4], (2, -1)).shape
    (2, 2)
    """
    node, shape = as_node(x), (shape,) if isinstance(shape, int) else tuple(shape)
    if -1 in shape or math.prod(shape) != math.prod(node.shape):
        shape = np.broadcast_to(False, node.shape).reshape(shape).shape
    return node if shape == node.shape else Node(Reshape(shape), (node,), shape)
