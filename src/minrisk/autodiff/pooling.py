"""Max pooling and average pooling: the largest or the mean value in each window of a channel.

The gradient of a maximum goes to the first pixel that attains it, and that of a mean is spread
evenly. Goodfellow, Bengio and Courville (2016), Deep Learning, section 9.3.
"""

import math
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
        lambda g, out, x: _max_unpool(window, g, _argmax_pool(window, x, out), x.shape),
    )
    return Node(operation, (images,), _pooled_shape(window, images.shape))


def _argmax_pool(window: Window, x: Node, maxima: Node) -> Node:
    """The first tap of each window that has its maximum. Backpropagation then needs no `x`."""

    def forward(x: Array, maxima: Array) -> Array:
        return np.asarray(np.argmax([tap >= maxima for tap in window.taps(x)], axis=0), x.dtype)

    return Node(Windowed("argmax_pool", window, forward, None, None), (x, maxima), maxima.shape)


def _max_unpool(window: Window, g: Node, argmax: Node, images: Shape) -> Node:
    """Put each value of `g` at its window's maximum."""

    def forward(g: Array, argmax: Array) -> Array:
        taps = (np.where(argmax == tap, g, 0) for tap in range(math.prod(window.size)))
        return window.overlap_add(taps, images, g.dtype)

    operation = Windowed(
        "max_unpool", window, forward, lambda h, out, g, at: _at_maxima(window, h, at), None
    )
    return Node(operation, (g, argmax), images)


def _at_maxima(window: Window, h: Node, argmax: Node) -> Node:
    """The values of `h` at each window's maximum."""

    def forward(h: Array, argmax: Array) -> Array:
        taps = list(window.taps(h))
        return np.select([argmax == tap for tap in range(len(taps))], taps)

    operation = Windowed(
        "at_maxima",
        window,
        forward,
        lambda g, out, h, at: _max_unpool(window, g, at, h.shape),
        None,
    )
    return Node(operation, (h, argmax), argmax.shape)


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
