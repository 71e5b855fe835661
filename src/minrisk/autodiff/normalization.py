"""Batch and layer normalisation: `y = γ·(x − μ) / √(σ² + ε) + β`, with a γ and a β per channel.

Batch normalisation (Ioffe and Szegedy, 2015) takes the mean μ and the variance σ² of each channel
over rows and pixels. Layer normalisation (Ba, Kiros and Hinton, 2016) takes them over the channels.
"""

import math

import numpy as np

from minrisk.autodiff import functions
from minrisk.autodiff.graph import Node, Operand, Operation, as_node
from minrisk.runtime.arrays import Array
from minrisk.runtime.docstrings import shared_docs

_documented = shared_docs(
    normalization="""
    Parameters
    ----------
    x : Node or array-like of shape (n_rows, ..., channels)
        The units, or the images.
    scale, shift : Node or array-like of shape (channels,), default=1.0 and 0.0
        Applied to the standardised values.
    epsilon : float, default=1e-5
        Added to the variance, to keep it above 0.

    Returns
    -------
    Node of the shape of x
        The normalised values.

    Examples
    --------"""
)


@_documented
def batch_norm(
    x: Operand, scale: Operand = 1.0, shift: Operand = 0.0, epsilon: float = 1e-5
) -> Node:
    """Standardise each channel over the rows and pixels of a batch.

    This makes each row depend on the others. In a model use `layers.BatchNorm`, which predicts with
    running statistics.

    {normalization}
    >>> batch_norm([[1, 10], [3, 30]]).value.round(3)
    array([[-1., -1.],
           [ 1.,  1.]])
    """
    node = _with_channels(x, "batch_norm")
    return normalize(node, *channel_moments(node), scale, shift, epsilon)


def channel_moments(x: Node) -> tuple[Node, Node]:
    """The mean and the variance of each channel."""
    axes, count = tuple(range(x.ndim - 1)), math.prod(x.shape[:-1])
    mean = functions.mean(x, axes)

    def vjp(g: Node, out: Node, x: Node, mean: Node) -> Node:
        slope = g * (2 / count)
        return x * slope + -(mean * slope)

    def forward(x: Array, mean: Array) -> Array:
        return np.asarray(np.mean(np.square(x - mean), axes))

    # The variance is least about the mean, so its derivative by the mean is 0.
    return mean, Node(Operation("variance", forward, vjp, None), (x, mean), mean.shape)


def normalize(
    x: Node, mean: Node, variance: Node, scale: Operand, shift: Operand, epsilon: float
) -> Node:
    """As one product and one sum for each entry."""
    factor = scale / functions.sqrt(variance + epsilon)
    return x * factor + (shift - mean * factor)


@_documented
def layer_norm(
    x: Operand, scale: Operand = 1.0, shift: Operand = 0.0, epsilon: float = 1e-5
) -> Node:
    """Standardise each row, or each pixel of an image, over its channels.

    {normalization}
    >>> layer_norm([[1, 10], [30, 3]]).value.round(3)
    array([[-1.,  1.],
           [ 1., -1.]])
    """
    node = _with_channels(x, "layer_norm")
    return Node(STANDARDIZE, (node, as_node(epsilon)), node.shape) * scale + shift


def _with_channels(x: Operand, name: str) -> Node:
    if (node := as_node(x)).ndim < 2:
        raise ValueError(f"{name} needs a shape of (n_rows, ..., channels), not {node.shape}.")
    return node


def _standardize(x: Array, epsilon: Array) -> Array:
    return np.asarray((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon))


def _standardize_vjp(g: Array, x: Array, epsilon: Array) -> Array:
    """`(g − mean(g) − y·mean(g·y)) / σ`, where `y` is the standardised `x`."""
    y = _standardize(x, epsilon)
    projected = g - g.mean(-1, keepdims=True) - y * (g * y).mean(-1, keepdims=True)
    return np.asarray(projected / np.sqrt(x.var(-1, keepdims=True) + epsilon))


def _jacobian_times(g: Node, x: Node, epsilon: Node) -> Node:
    return Node(STANDARDIZE_VJP, (g, x, epsilon), x.shape)


def _second_derivative(h: Node, jg: Node, g: Node, x: Node, epsilon: Node) -> Node:
    """The gradient of `h·Jg` by `x`, where `J` is the Jacobian of standardisation."""

    def mean(values: Node) -> Node:
        return functions.mean(values, -1, keepdims=True)

    y, jh = Node(STANDARDIZE, (x, epsilon), x.shape), _jacobian_times(h, x, epsilon)
    deviation = functions.sqrt(mean((x - mean(x)) ** 2) + epsilon)
    return -(mean(h * jg) * y + mean(g * y) * jh + mean(h * y) * jg) / deviation


STANDARDIZE = Operation(
    "standardize", _standardize, lambda g, out, x, epsilon: _jacobian_times(g, x, epsilon), None
)
# The Jacobian is symmetric, so this operation is its own derivative by `g`.
STANDARDIZE_VJP = Operation(
    "standardize_vjp",
    _standardize_vjp,
    lambda h, out, g, x, epsilon: _jacobian_times(h, x, epsilon),
    _second_derivative,
    None,
)
