"""Two-dimensional convolution, and its gradients by the images and by the kernel.

    y[n, i, j, o] = Σ x[n, s·i + a, s·j + b, c] · w[a, b, c, o]    over a, b and c

As in all of deep learning, the kernel is not flipped. `y` is linear in each of `x` and `w`, so the
three operations here are each other's derivatives, to any order. NumPy computes them as products
with the matrix of patches (im2col). Goodfellow and others (2016), Deep Learning, section 9.5.
"""

import math
from collections.abc import Iterator

import numpy as np

from minrisk.autodiff.graph import Node, Operand, as_node
from minrisk.autodiff.windows import Sides, Window, Windowed, as_images
from minrisk.runtime.arrays import Array, Shape

# The patches of this many entries are copied at a time, so that they stay in cache.
PATCH_ENTRIES = 2**16


def conv2d(x: Operand, kernel: Operand, stride: Sides = 1, padding: Sides | str = "same") -> Node:
    """Slide a kernel over images, and take its dot product with each patch.

    Parameters
    ----------
    x : Node or array-like of shape (n_rows, height, width, channels)
        The images.
    kernel : Node or array-like of shape (kernel_height, kernel_width, channels, n_outputs)
        The weights.
    stride : int or pair of int, default=1
        The distance between patches.
    padding : "same", "valid", int or pair of int, default="same"
        The zeros to put on each side. "same" keeps the size at a stride of 1, and "valid" is 0.

    Returns
    -------
    Node of shape (n_rows, new_height, new_width, n_outputs)
        A feature map for each output.

    Examples
    --------
    >>> conv2d(np.ones((1, 2, 3, 1)), np.ones((3, 3, 1, 1))).value[0, :, :, 0]
    array([[4., 6., 4.],
           [4., 6., 4.]])
    """
    images, weights = as_images(x, "conv2d"), as_node(kernel)
    if weights.ndim != 4 or weights.shape[2] != images.shape[3]:
        raise ValueError(
            f"For images of {images.shape[3]} channels, conv2d needs a kernel of shape (height, "
            f"width, {images.shape[3]}, n_outputs), not {weights.shape}."
        )
    return _convolve(Window.of(weights.shape[:2], stride, padding, "conv2d"), images, weights)


def _convolve(window: Window, x: Node, w: Node) -> Node:
    def forward(x: Array, w: Array) -> Array:
        out = np.empty((len(x), *window.positions(x.shape), w.shape[3]), np.result_type(x, w))
        for rows, patches in _im2col(window, x):
            np.matmul(patches, w.reshape(-1, w.shape[3]), out=out[rows].reshape(-1, w.shape[3]))
        return out

    operation = Windowed(
        "conv2d",
        window,
        forward,
        lambda g, out, x, w: _input_gradient(window, g, w, x.shape),
        lambda g, out, x, w: _kernel_gradient(window, x, g),
    )
    return Node(operation, (x, w), (x.shape[0], *window.positions(x.shape), w.shape[3]))


def _input_gradient(window: Window, g: Node, w: Node, images: Shape) -> Node:
    """The transposed convolution."""

    def forward(g: Array, w: Array) -> Array:
        pixels, shape = g.reshape(-1, g.shape[3]), (*g.shape[:3], images[3])
        taps = ((pixels @ w[tap].T).reshape(shape) for tap in np.ndindex(window.size))
        return window.overlap_add(taps, images, np.result_type(g, w))

    operation = Windowed(
        "conv2d_input_gradient",
        window,
        forward,
        lambda h, out, g, w: _convolve(window, h, w),
        lambda h, out, g, w: _kernel_gradient(window, h, g),
    )
    return Node(operation, (g, w), images)


def _kernel_gradient(window: Window, x: Node, g: Node) -> Node:
    shape = (*window.size, x.shape[3], g.shape[3])

    def forward(x: Array, g: Array) -> Array:
        total = np.zeros((math.prod(shape[:3]), shape[3]), np.result_type(x, g))
        for rows, patches in _im2col(window, x):
            total += patches.T @ g[rows].reshape(-1, shape[3])
        return total.reshape(shape)

    operation = Windowed(
        "conv2d_kernel_gradient",
        window,
        forward,
        lambda h, out, x, g: _input_gradient(window, g, h, x.shape),
        lambda h, out, x, g: _convolve(window, x, h),
    )
    return Node(operation, (x, g), shape)


def _im2col(window: Window, x: Array) -> Iterator[tuple[slice, Array]]:
    """For a few images at a time: a matrix with a row for each of their patches."""
    patches = window.patches(x)
    count = max(1, PATCH_ENTRIES // math.prod(patches.shape[1:]))
    for start in range(0, len(x), count):
        rows = slice(start, start + count)
        yield rows, patches[rows].reshape(-1, math.prod(patches.shape[3:]))
