"""The functions that graphs are written with. Each takes nodes, arrays or numbers."""

import math

from minrisk.arrays import Shape
from minrisk.autodiff import elementwise, structure
from minrisk.autodiff.graph import Node, Operand, as_node


def exp(x: Operand) -> Node:
    """`eˣ`.

    >>> exp([0, 1]).value.round(3)
    array([1.   , 2.718])
    """
    return elementwise.EXP(x)


def log(x: Operand) -> Node:
    """The natural logarithm.

    >>> log([1, 10]).value.round(3)
    array([0.   , 2.303])
    """
    return elementwise.LOG(x)


def sqrt(x: Operand) -> Node:
    """The square root.

    >>> sqrt([4, 9]).value
    array([2., 3.])
    """
    return elementwise.SQRT(x)


def abs(x: Operand) -> Node:
    """The absolute value. Its slope at 0 is 0.

    >>> abs([-2, 3]).value
    array([2., 3.])
    """
    return elementwise.ABS(x)


def relu(x: Operand) -> Node:
    """`max(x, 0)`. Its slope at 0 is 0.

    >>> relu([-2, 3]).value
    array([0., 3.])
    """
    return elementwise.RELU(x)


def sigmoid(x: Operand) -> Node:
    """`1 / (1 + e⁻ˣ)`.

    >>> sigmoid([0, 1000]).value
    array([0.5, 1. ])
    """
    return elementwise.SIGMOID(x)


def tanh(x: Operand) -> Node:
    """The hyperbolic tangent.

    >>> tanh([0, -1000]).value
    array([ 0., -1.])
    """
    return elementwise.TANH(x)


def softplus(x: Operand) -> Node:
    """`log(1 + eˣ)`, without overflow.

    >>> softplus([-1000, 1000]).value
    array([   0., 1000.])
    """
    return elementwise.SOFTPLUS(x)


def silu(x: Operand) -> Node:
    """`x · sigmoid(x)`, a smooth relative of ReLU.

    >>> silu([0, 1]).value.round(3)
    array([0.   , 0.731])
    """
    return elementwise.SILU(x)


def maximum(a: Operand, b: Operand) -> Node:
    """The larger of each pair of entries. At a tie the gradient goes to `b`.

    >>> maximum([1, 5], 3).value
    array([3., 5.])
    """
    return elementwise.MAXIMUM(a, b)


def minimum(a: Operand, b: Operand) -> Node:
    """The smaller of each pair of entries. At a tie the gradient goes to `b`.

    >>> minimum([1, 5], 3).value
    array([1., 3.])
    """
    return -maximum(-as_node(a), -as_node(b))


def clip(x: Operand, lower: Operand, upper: Operand) -> Node:
    """`x` held between two bounds.

    >>> clip([-4, 1, 4], 0, 2).value
    array([0., 1., 2.])
    """
    return minimum(maximum(x, lower), upper)


def where(condition: Operand, a: Operand, b: Operand) -> Node:
    """`a` where a comparison holds, and `b` elsewhere.

    Both branches are differentiated everywhere, so each must have a finite slope even where it is
    not chosen: write `sqrt(maximum(x, 1e-12))` in a branch, not `sqrt(x)`.

    >>> where([True, False], [1, 2], 0).value
    array([1., 0.])
    """
    holds = abs(condition) > 0
    return elementwise.GATE(a, holds) + elementwise.GATE(b, 1 - holds)


def stop_gradient(x: Operand) -> Node:
    """`x` as a constant: no gradient flows back through it.

    >>> from minrisk import autodiff as ad
    >>> x = ad.variable([3.0])
    >>> ad.gradients(ad.sum(x * stop_gradient(x)), [x])[0].value
    array([3.])
    """
    return elementwise.STOP_GRADIENT(x)


def mean(x: Operand, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
    """The mean over some axes, or all.

    >>> mean([[1, 2], [3, 4]], axis=1).value
    array([1.5, 3.5])
    """
    node = as_node(x)
    total = structure.sum(node, axis, keepdims)
    return total * (math.prod(total.shape) / math.prod(node.shape))


def log_softmax(x: Operand, axis: int = -1) -> Node:
    """The logarithm of `softmax`, finite for scores of any size.

    >>> log_softmax([1e4, -1e4]).value
    array([     0., -20000.])
    """
    shifted, log_total = _normalise(x, axis)
    return shifted - log_total


def softmax(x: Operand, axis: int = -1) -> Node:
    """Probabilities in proportion to `eˣ` along an axis.

    >>> softmax(log([1, 3])).value
    array([0.25, 0.75])
    """
    return exp(log_softmax(x, axis))


def cross_entropy(probabilities: Operand, scores: Operand) -> Node:
    """`−Σ probabilities · log_softmax(scores)` per row, as a column. Each row must sum to 1.

    >>> cross_entropy([[0, 1]], [[0, 0]]).value.round(3)
    array([[0.693]])
    """
    shifted, log_total = _normalise(scores, -1)
    return log_total - structure.sum(shifted * probabilities, -1, keepdims=True)


def _normalise(x: Operand, axis: int) -> tuple[Node, Node]:
    """Scores shifted so that the largest is 0, and the log of the sum of their exponentials."""
    node = as_node(x)
    shifted = node - structure.reduce(structure.Peak, node, axis, keepdims=True)
    return shifted, log(structure.sum(exp(shifted), axis, keepdims=True))
