"""Max pooling and average pooling: the largest or the mean value in each window of a channel.

The gradient of a maximum goes to the first pixel that attains it, and that of a mean is spread
evenly. Goodfellow, Bengio and Courville (2016), Deep Learning, section 9.3.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from minrisk.autodiff.graph import Node, Operand
from minrisk.autodiff.windows import Sides, Window, Windowed, as_images
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.docstrings import shared_docs

_documented = shared_docs(
    pooling="""
    Parameters
    ----------
    x : Node or array-like of shape (n_rows, height, width, channels)
        The images.
    size : int or pair of int, default=2
        The window's height and width. Pixels beyond the last whole window are left out.
    stride : int or pair of int, optional
        The distance between windows. By default it is `size`.

    Returns
    -------
    Node of shape (n_rows, new_height, new_width, channels)
        A value for each window.

    Examples
    --------"""
)


def pooling_window(size: Sides, stride: Sides | None, owner: str) -> Window:
    return Window.of(size, size if stride is None else stride, "valid", owner)


@_documented
def max_pool(x: Operand, size: Sides = 2, stride: Sides | None = None) -> Node:
    """The largest value in each window. At a tie the gradient goes to the first.

    {pooling}
    >>> max_pool(np.arange(8).reshape(1, 2, 4, 1)).value.ravel()
    array([5., 7.])
    """
    images, window = as_images(x, "max_pool"), pooling_window(size, stride, "max_pool")
    operation = Windowed(
        "max_pool",
        window,
        lambda x: np.array(reduce(np.maximum, window.taps(x))),
        lambda g, out, x: _max_unpool(window, g, x),
    )
    return Node(operation, (images,), _pooled_shape(window, images.shape))


def _max_unpool(window: Window, g: Node, x: Node) -> Node:
    """Put each value of `g` where `x` has its window's maximum."""

    def forward(g: Array, x: Array) -> Array:
        taps = (np.where(is_first, g, 0) for is_first in _first_maxima(window, x))
        return window.overlap_add(taps, x.shape, g.dtype)

    operation = Windowed(
        "max_unpool", window, forward, lambda h, out, g, x: _at_maxima(window, h, x), None
    )
    return Node(operation, (g, x), x.shape)


def _at_maxima(window: Window, h: Node, x: Node) -> Node:
    """The values of `h` where `x` has each window's maximum."""

    def forward(h: Array, x: Array) -> Array:
        return np.select(list(_first_maxima(window, x)), list(window.taps(h)))

    operation = Windowed(
        "at_maxima", window, forward, lambda g, out, h, x: _max_unpool(window, g, x), None
    )
    return Node(operation, (h, x), _pooled_shape(window, x.shape))


def _first_maxima(window: Window, x: Array) -> Iterator[Array]:
    largest = reduce(np.maximum, window.taps(x))
    is_open = np.ones(largest.shape, bool)
    for values in window.taps(x):
        is_first = is_open & (values == largest)
        is_open &= ~is_first
        yield is_first


@_documented
def average_pool(x: Operand, size: Sides = 2, stride: Sides | None = None) -> Node:
    """The mean of each window.

    {pooling}
    >>> average_pool(np.arange(8).reshape(1, 2, 4, 1)).value.ravel()
    array([2.5, 4.5])
    """
    return _average_pool(pooling_window(size, stride, "average_pool"), as_images(x, "average_pool"))


def _average_pool(window: Window, x: Node) -> Node:
    operation = Windowed(
        "average_pool",
        window,
        lambda x: reduce(np.add, window.taps(x)) / math.prod(window.size),
        lambda g, out, x: _average_unpool(window, g, x.shape),
    )
    return Node(operation, (x,), _pooled_shape(window, x.shape))


def _average_unpool(window: Window, g: Node, images: Shape) -> Node:
    def forward(g: Array) -> Array:
        count = math.prod(window.size)
        return window.overlap_add(iter([g / count] * count), images, g.dtype)

    operation = Windowed(
        "average_unpool", window, forward, lambda h, out, g: _average_pool(window, h)
    )
    return Node(operation, (g,), images)


def _pooled_shape(window: Window, images: Shape) -> Shape:
    return images[0], *window.positions(images), images[3]
