"""Trigonometric and special functions, each beside its vector-Jacobian product."""

import math

import numpy as np
from scipy import special

from minrisk.autodiff.functions import documented, exp
from minrisk.autodiff.graph import Elementwise, Node, Operand, as_node


@documented
def sin(x: Operand) -> Node:
    """The sine of an angle in radians.

    {unary}
    >>> sin([0, np.pi / 2]).value
    array([0., 1.])
    """
    return Elementwise("sin", np.sin, lambda g, out, x: g * cos(x))(x)


@documented
def cos(x: Operand) -> Node:
    """The cosine of an angle in radians.

    {unary}
    >>> cos([0, np.pi]).value
    array([ 1., -1.])
    """
    return Elementwise("cos", np.cos, lambda g, out, x: -(g * sin(x)))(x)


@documented
def log1p(x: Operand) -> Node:
    """`log(1 + x)`, accurate near 0.

    {unary}
    >>> log1p([1e-20]).value
    array([1.e-20])
    """
    return Elementwise("log1p", np.log1p, lambda g, out, x: g / (1 + x))(x)


@documented
def expm1(x: Operand) -> Node:
    """`eˣ − 1`, accurate near 0.

    {unary}
    >>> expm1([1e-20]).value
    array([1.e-20])
    """
    return Elementwise("expm1", np.expm1, lambda g, out, x: g * exp(x))(x)


@documented
def erf(x: Operand) -> Node:
    """The error function, `2/√π` times the integral of `exp(−t²)` from 0 to `x`.

    {unary}
    >>> erf([0, 1]).value.round(3)
    array([0.   , 0.843])
    """
    at_zero = 2 / math.sqrt(math.pi)
    return Elementwise("erf", special.erf, lambda g, out, x: g * (at_zero * exp(-(x * x))))(x)


@documented
def gelu(x: Operand) -> Node:
    """`x · Φ(x)`, where Φ is the standard normal distribution function.

    {unary}
    >>> gelu([0, 1]).value.round(3)
    array([0.   , 0.841])
    """
    node = as_node(x)
    return node * (0.5 + 0.5 * erf(node * math.sqrt(0.5)))
