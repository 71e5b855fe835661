"""A window that slides over images, which convolution and pooling share.

Images have the axes (row, height, width, channel). With `p` pixels of padding in all, a window of
size `k` and stride `s` has `⌊(n + p − k) / s⌋ + 1` positions along a side of `n` pixels.
Dumoulin and Visin (2016), A guide to convolution arithmetic for deep learning.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from minrisk.autodiff.graph import VJP, Node, Operand, Operation, as_node
from minrisk.runtime.arrays import Array, Shape

Pair: TypeAlias = tuple[int, int]
# One number for both sides, or (height, width).
Sides: TypeAlias = int | Sequence[int]


def as_pair(value: Any, name: str, at_least: int = 1) -> Pair:
    sides = list(value) if isinstance(value, Sequence | np.ndarray) else [value, value]
    are_whole = all(isinstance(side, Integral) and not isinstance(side, bool) for side in sides)
    if not (len(sides) == 2 and are_whole and min(sides) >= at_least):
        raise ValueError(
            f"{name} must be a whole number of at least {at_least}, or a pair of them, "
            f"not {value!r}."
        )
    return int(sides[0]), int(sides[1])


def as_images(x: Operand, name: str) -> Node:
    if (node := as_node(x)).ndim != 4:
        raise ValueError(
            f"{name} needs images of shape (n_rows, height, width, channels), not {node.shape}."
        )
    return node


@dataclass(frozen=True)
class Window:
    """`before` is the padding above and to the left, and `after` that below and to the right."""

    size: Pair
    stride: Pair
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @classmethod
    def of(cls, size: Sides, stride: Sides, padding: Sides | str, owner: str) -> Window:
        """The padding may be "same", which keeps the image's size at stride 1, or "valid"."""
        height, width = as_pair(size, f"{owner}'s size")
        strides = as_pair(stride, f"{owner}'s stride")
        if not isinstance(padding, str):
            margins = as_pair(padding, f"{owner}'s padding", at_least=0)
            return cls((height, width), strides, margins, margins)
        if padding not in ("same", "valid"):
            raise ValueError(
                f"{owner}'s padding must be 'same', 'valid' or a number of pixels, not {padding!r}."
            )
        margins_of_same = ((height - 1) // 2, (width - 1) // 2), (height // 2, width // 2)
        return cls((height, width), strides, *(margins_of_same if padding == "same" else ()))

    def padded_size(self, images: Shape) -> Pair:
        height, width = map(sum, zip(images[1:3], self.before, self.after, strict=True))
        return height, width

    def positions(self, images: Shape) -> Pair:
        """The height and width of the result."""
        sides = zip(self.padded_size(images), self.size, self.stride, strict=True)
        height, width = ((side - size) // stride + 1 for side, size, stride in sides)
        if min(height, width) < 1:
            raise ValueError(
                f"A window of {self.size[0]} x {self.size[1]} does not fit in an image of "
                f"{images[1]} x {images[2]} pixels. Use fewer pooling layers or strides, or "
                "larger images."
            )
        return height, width

    def patches(self, images: Array) -> Array:
        """A view of shape (n_rows, *positions, *size, channels)."""
        if any(self.before + self.after):
            images = np.pad(images, [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)])
        views = sliding_window_view(images, self.size, axis=(1, 2))
        return np.moveaxis(views[:, :: self.stride[0], :: self.stride[1]], 3, 5)

    def taps(self, images: Array) -> Iterator[Array]:
        """For each pixel of the window, in C order: what it sees at every position."""
        patches = self.patches(images)
        return (patches[:, :, :, i, j] for i, j in np.ndindex(self.size))

    def overlap_add(self, taps: Iterator[Array], images: Shape, dtype: np.dtype[Any]) -> Array:
        """The transpose of `taps`: each value is added to the pixel that it stands for."""
        total = np.zeros((images[0], *self.padded_size(images), images[3]), dtype)
        (down, across), (top, left) = self.stride, self.before
        for (i, j), values in zip(np.ndindex(self.size), taps, strict=True):
            total[:, i::down, j::across][:, : values.shape[1], : values.shape[2]] += values
        return total[:, top : top + images[1], left : left + images[2]]


class Windowed(Operation):
    """An operation with a sliding window, which its kernels and its ONNX export need to know."""

    def __init__(
        self, name: str, window: Window, forward: Callable[..., Array], *vjps: VJP
    ) -> None:
        super().__init__(name, forward, *vjps)
        self.window = window
