"""The functions that graphs are written with, each beside its vector-Jacobian product.

In `lambda g, out, x`, `g` is the gradient at the result `out`, and `x` is the input.
"""

from functools import partial

import numpy as np
from scipy.special import expit

from minrisk.autodiff.graph import ABS, EXP, Elementwise, Node, Operand, Operation, as_node, reduce
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.docstrings import shared_docs

# The numpydoc sections that functions share, up to their examples.
documented = shared_docs(
    unary="""
    Parameters
    ----------
    x : Node or array-like
        The input, of any shape.

    Returns
    -------
    Node of the shape of x
        The function's value at each entry.

    Examples
    --------""",
    binary="""
    Parameters
    ----------
    a, b : Node or array-like
        Their shapes must broadcast together.

    Returns
    -------
    Node of the broadcast shape
        The chosen entries.

    Examples
    --------""",
    reduction="""
    Parameters
    ----------
    x : Node or array-like
        The input, of any shape.
    axis : int or tuple of int, optional
        The axes to reduce. By default all are.
    keepdims : bool, default=False
        Keep the reduced axes, with a length of 1.

    Returns
    -------
    Node
        In the shape that NumPy's function of the same name gives.

    Examples
    --------""",
    scores="""
    Parameters
    ----------
    x : Node or array-like
        The scores.
    axis : int, default=-1
        The axis along which the probabilities sum to 1.

    Returns
    -------
    Node of the shape of x
        A value for each score.

    Examples
    --------""",
)

# Lets x through where the key is positive. Unlike a product with 0, it also blocks NaN.
GATE: Elementwise = Elementwise(
    "gate", lambda x, key: np.where(key > 0, x, 0.0), lambda g, out, x, key: GATE(g, key), None
)


@documented
def exp(x: Operand) -> Node:
    """`eˣ`.

    {unary}
    >>> exp([0, 1]).value.round(3)
    array([1.   , 2.718])
    """
    return EXP(x)


@documented
def log(x: Operand) -> Node:
    """The natural logarithm.

    {unary}
    >>> log([1, 10]).value.round(3)
    array([0.   , 2.303])
    """
    return Elementwise("log", np.log, lambda g, out, x: g / x)(x)


@documented
def sqrt(x: Operand) -> Node:
    """The square root.

    {unary}
    >>> sqrt([4, 9]).value
    array([2., 3.])
    """
    return Elementwise("sqrt", np.sqrt, lambda g, out, x: g / (2 * out))(x)


@documented
def abs(x: Operand) -> Node:
    """The absolute value. Its derivative at 0 is 0.

    {unary}
    >>> abs([-2, 3]).value
    array([2., 3.])
    """
    return ABS(x)


@documented
def relu(x: Operand) -> Node:
    """`max(x, 0)`. Its derivative at 0 is 0.

    {unary}
    >>> relu([-2, 3]).value
    array([0., 3.])
    """
    return Elementwise("relu", lambda x: np.maximum(x, 0.0), lambda g, out, x: GATE(g, out))(x)


@documented
def sigmoid(x: Operand) -> Node:
    """`1 / (1 + e⁻ˣ)`.

    {unary}
    >>> sigmoid([0, 1000]).value
    array([0.5, 1. ])
    """
    return Elementwise("sigmoid", expit, lambda g, out, x: g * (out * (1 - out)))(x)


@documented
def tanh(x: Operand) -> Node:
    """The hyperbolic tangent.

    {unary}
    >>> tanh([0, -1000]).value
    array([ 0., -1.])
    """
    return Elementwise("tanh", np.tanh, lambda g, out, x: g * (1 - out * out))(x)


@documented
def softplus(x: Operand) -> Node:
    """`log(1 + eˣ)`, without overflow.

    {unary}
    >>> softplus([-1000, 1000]).value
    array([   0., 1000.])
    """
    return Elementwise("softplus", _softplus, lambda g, out, x: g * sigmoid(x))(x)


def _softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))))


@documented
def silu(x: Operand) -> Node:
    """`x · sigmoid(x)`, a smooth relative of ReLU.

    {unary}
    >>> silu([0, 1]).value.round(3)
    array([0.   , 0.731])
    """
    return Elementwise("silu", _silu, lambda g, out, x: SILU_VJP(g, x))(x)


def _silu(x: Array) -> Array:
    """NumPy's exponential is several times faster than SciPy's sigmoid."""
    with np.errstate(over="ignore"):
        divisor = np.exp(-x)
    divisor += 1
    return np.asarray(x / divisor)


# As one operation, this takes one pass over memory.
SILU_VJP: Elementwise = Elementwise(
    "silu_vjp",
    lambda g, x: g * expit(x) * (1 + x * expit(-x)),
    lambda h, out, g, x: SILU_VJP(h, x),
    lambda h, out, g, x: h * g * sigmoid(x) * sigmoid(-x) * (2 - x * tanh(x / 2)),
)


@documented
def maximum(a: Operand, b: Operand) -> Node:
    """The larger of each pair of entries. At a tie the gradient goes to `b`.

    {binary}
    >>> maximum([1, 5], 3).value
    array([3., 5.])
    """
    vjps = lambda g, out, a, b: GATE(g, a > b), lambda g, out, a, b: GATE(g, a <= b)
    return Elementwise("maximum", np.maximum, *vjps)(a, b)


@documented
def minimum(a: Operand, b: Operand) -> Node:
    """The smaller of each pair of entries. At a tie the gradient goes to `b`.

    {binary}
    >>> minimum([1, 5], 3).value
    array([1., 3.])
    """
    return -maximum(-as_node(a), -as_node(b))


def clip(x: Operand, lower: Operand, upper: Operand) -> Node:
    """`x` held between two bounds.

    Parameters
    ----------
    x : Node or array-like
        The input, of any shape.
    lower, upper : Node or array-like
        The bounds, which broadcast against `x`.

    Returns
    -------
    Node of the broadcast shape
        The entries, with the nearer bound for those outside.

    Examples
    --------
    >>> clip([-4, 1, 4], 0, 2).value
    array([0., 1., 2.])
    """
    return minimum(maximum(x, lower), upper)


def where(condition: Operand, a: Operand, b: Operand) -> Node:
    """`a` where a comparison holds, and `b` elsewhere.

    Both branches are differentiated everywhere, so each must have a finite derivative even where
    it is not chosen: write `sqrt(maximum(x, 1e-12))` in a branch, not `sqrt(x)`.

    Parameters
    ----------
    condition : Node or array-like
        A comparison such as `x > 0`. It holds where it is not 0.
    a, b : Node or array-like
        The branches, which broadcast against `condition`.

    Returns
    -------
    Node of the broadcast shape
        The chosen entries.

    Examples
    --------
    >>> where([True, False], [1, 2], 0).value
    array([1., 0.])
    """
    holds = abs(condition) > 0
    return GATE(a, holds) + GATE(b, 1 - holds)


@documented
def stop_gradient(x: Operand) -> Node:
    """`x` as a constant: no gradient flows back through it.

    {unary}
    >>> from minrisk import autodiff as ad
    >>> x = ad.variable([3.0])
    >>> ad.gradients(ad.sum(x * stop_gradient(x)), [x])[0].value
    array([3.])
    """
    return Elementwise("copy", lambda x: x, None)(x)


@documented
def sum(x: Operand, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
    """Sum over some axes, or all.

    {reduction}
    >>> sum([[1, 2], [3, 4]], axis=0).value
    array([4., 6.])
    """
    return as_node(x).sum(axis, keepdims)


@documented
def mean(x: Operand, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
    """The mean over some axes, or all.

    {reduction}
    >>> mean([[1, 2], [3, 4]], axis=1).value
    array([1.5, 3.5])
    """
    return as_node(x).mean(axis, keepdims)


@documented
def log_softmax(x: Operand, axis: int = -1) -> Node:
    """The logarithm of `softmax`, finite for scores of any size.

    {scores}
    >>> log_softmax([1e4, -1e4]).value
    array([     0., -20000.])
    """
    shifted, log_sum = _log_sum_exp(x, axis)
    return shifted - log_sum


@documented
def softmax(x: Operand, axis: int = -1) -> Node:
    """Probabilities in proportion to `eˣ` along an axis.

    {scores}
    >>> softmax(log([1, 3])).value
    array([0.25, 0.75])
    """
    return exp(log_softmax(x, axis))


def cross_entropy(probabilities: Operand, scores: Operand) -> Node:
    """`−Σ probabilities · log_softmax(scores)` per row, as a column.

    Parameters
    ----------
    probabilities : Node or array-like of shape (n_rows, n_classes)
        The targets. Each row must sum to 1.
    scores : Node or array-like of shape (n_rows, n_classes)
        The scores before softmax.

    Returns
    -------
    Node of shape (n_rows, 1)
        Each row's cross-entropy.

    Examples
    --------
    >>> cross_entropy([[0, 1]], [[0, 0]]).value.round(3)
    array([[0.693]])
    """
    shifted, log_sum = _log_sum_exp(scores, -1)
    return log_sum - sum(shifted * probabilities, -1, keepdims=True)


def _log_sum_exp(x: Operand, axis: int) -> tuple[Node, Node]:
    """The log-sum-exp trick: scores shifted so that the largest is 0, and their `log Σ exp`."""
    node = as_node(x)
    # The shift needs no gradient, because it cancels in the result.
    shifted = node - reduce(partial(Max, is_constant=True), node, axis, keepdims=True)
    return shifted, log(sum(exp(shifted), axis, keepdims=True))


class Max(Operation):
    """Keeps the reduced axes, with length 1. Entries that tie share the gradient equally."""

    def __init__(self, axes: Shape, *, is_constant: bool = False) -> None:
        def vjp(g: Node, out: Node, x: Node) -> Node:
            is_largest = x >= out
            return GATE(g / sum(is_largest, axes, keepdims=True), is_largest)

        forward = partial(np.max, axis=axes, keepdims=True)
        super().__init__("max", forward, None if is_constant else vjp)
        self.axes = axes
