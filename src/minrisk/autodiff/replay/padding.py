"""Copies images into a border of zeros, so that a convolution needs no test for an edge."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from minrisk.autodiff.replay.call import Pointer, unpack
from minrisk.autodiff.replay.simd import SIMD_WIDTH, load, splat, store
from minrisk.autodiff.windows import Pair
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import helper


@dataclass(frozen=True)
class Padded:
    """The layout of images inside their border, in entries. Pixels keep their own coordinates."""

    images: Shape
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @classmethod
    def around(cls, images: Shape, corners: list[Array], size: Pair) -> Self:
        """With room for a window of a `size` at each point of the grid of `corners`."""
        (ys, xs), (_, height, width, _) = corners, images
        before = max(0, -ys[0]), max(0, -xs[0])
        return cls(
            images, before, (max(0, ys[-1] + size[0] - height), max(0, xs[-1] + size[1] - width))
        )

    @property
    def line(self) -> int:
        return (self.before[1] + self.images[2] + self.after[1]) * self.images[3]

    @property
    def size(self) -> int:
        return (self.before[0] + self.images[1] + self.after[0]) * self.line

    @property
    def corner(self) -> int:
        return self.before[0] * self.line + self.before[1] * self.images[3]

    @property
    def sizes(self) -> tuple[int, ...]:
        """For `pad`."""
        return self.size, self.line, self.corner, self.images[1], math.prod(self.images[2:])

    def entries(self, count: int) -> int:
        """For some images, and two vectors that a kernel may run over into."""
        return count * self.size + 2 * SIMD_WIDTH

    def offsets(self, count: int, ys: Array, xs: Array) -> Array:
        """Of a grid of pixels, in each of the first `count` images."""
        images, ys, xs = np.ix_(np.arange(count), ys, xs)
        return np.ravel(images * self.size + self.corner + ys * self.line + xs * self.images[3])


@helper
def pad(padded: Pointer, images: Pointer, first: int, count: int, sizes: Pointer) -> None:
    """Whole vectors are written in order, so that each covers what the last one ran over into."""
    size, line, corner, height, length = unpack(sizes, 0, 5)
    done = 0
    for image in range(count):
        for y in range(height):
            source, target = ((first + image) * height + y) * length, image * size + y * line
            for k in range(done, target + corner, SIMD_WIDTH):
                store(padded, k, SIMD_WIDTH, splat(0))
            for k in range(0, length, SIMD_WIDTH):
                store(padded, target + corner + k, SIMD_WIDTH, load(images, source + k, length - k))
            done = target + corner + length
    for k in range(done, count * size + SIMD_WIDTH, SIMD_WIDTH):
        store(padded, k, SIMD_WIDTH, splat(0))
