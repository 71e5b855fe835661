"""Reductions beyond the sum and the mean: extremes, the variance and log-sum-exp."""

import math

from minrisk.autodiff.functions import Max, documented, exp, log, stop_gradient, where
from minrisk.autodiff.graph import Node, Operand, as_node, reduce
from minrisk.runtime.arrays import Shape


@documented
def max(x: Operand, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
    """The largest entry along some axes, or all. Entries that tie share the gradient equally.

    {reduction}
    >>> max([[1, 4], [3, 2]], axis=1).value
    array([4., 3.])
    """
    return reduce(Max, as_node(x), axis, keepdims)


@documented
def min(x: Operand, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
    """The smallest entry along some axes, or all. Entries that tie share the gradient equally.

    {reduction}
    >>> min([[1, 4], [3, 2]], axis=1).value
    array([1., 2.])
    """
    return -max(-as_node(x), axis, keepdims)


@documented
def var(x: Operand, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
    """The mean squared distance from the mean. As in NumPy, it divides by `n` and not `n − 1`.

    {reduction}
    >>> var([[1, 3], [0, 4]], axis=1).value
    array([1., 4.])
    """
    node = as_node(x)
    return ((node - node.mean(axis, keepdims=True)) ** 2).mean(axis, keepdims)


@documented
def logsumexp(x: Operand, axis: int | Shape | None = None, keepdims: bool = False) -> Node:
    """`log Σ eˣ` over some axes or all, without overflow.

    {reduction}
    >>> logsumexp([1000, 1000]).value.round(3)
    np.float64(1000.693)
    """
    node = as_node(x)
    largest = stop_gradient(max(node, axis, keepdims=True))
    shift = where(abs(largest) < math.inf, largest, 0)
    total = exp(node - shift).sum(axis, keepdims)
    return log(total) + shift.reshape(total.shape)
