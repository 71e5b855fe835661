"""Reverse-mode automatic differentiation on a computation graph.

>>> from minrisk import autodiff as ad
>>> w = ad.variable([1.0, -2.0])
>>> (gradient,) = ad.gradients(ad.sum(ad.relu(w) ** 2), [w])
>>> gradient.value
array([2., 0.])
"""

from minrisk.autodiff.check import check_gradients, value_and_gradients
from minrisk.autodiff.functions import (
    abs,
    clip,
    cross_entropy,
    exp,
    log,
    log_softmax,
    maximum,
    mean,
    minimum,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    sqrt,
    stop_gradient,
    tanh,
    where,
)
from minrisk.autodiff.graph import Node, evaluate, gradients, topological_order, variable
from minrisk.autodiff.structure import reshape, sum

__all__ = [
    "Node",
    "abs",
    "check_gradients",
    "clip",
    "cross_entropy",
    "evaluate",
    "exp",
    "gradients",
    "log",
    "log_softmax",
    "maximum",
    "mean",
    "minimum",
    "relu",
    "reshape",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sqrt",
    "stop_gradient",
    "sum",
    "tanh",
    "topological_order",
    "value_and_gradients",
    "variable",
    "where",
]
