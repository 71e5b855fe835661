"""Float32 convolution and its two gradients, as implicit matrix products.

The matrix of patches is never built. A few images are copied into a border of zeros, and the
`microkernel` reads the patches there through a table of offsets. The gradient by the images is a
convolution too, with the kernel flipped. At a stride `s` it is `s²` of them, each for the pixels of
one phase. Chetlur and others (2014), cuDNN: efficient primitives for deep learning.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from minrisk.autodiff.replay import dense
from minrisk.autodiff.replay.call import (
    CACHE_LINE,
    Call,
    Pointer,
    allocate,
    image_block,
    image_call,
    integers,
    kernel_address,
    pointer_to,
    unpack,
)
from minrisk.autodiff.replay.elementwise import sum_columns
from minrisk.autodiff.replay.microkernel import (
    IDENTITY,
    PANEL,
    TILE_ROWS,
    Epilogue,
    copy_panel_row,
    multiply_tile,
)
from minrisk.autodiff.replay.simd import SIMD_WIDTH, load, store
from minrisk.autodiff.windows import Pair, Window
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import helper

# About this many positions are taken at a time, so that a panel of them stays in the L1 cache.
GROUP_POSITIONS = 200


@dataclass(frozen=True)
class _Padded:
    """The layout of images inside their border, in entries."""

    images: Shape
    before: Pair
    after: Pair

    @property
    def line(self) -> int:
        return (self.before[1] + self.images[2] + self.after[1]) * self.images[3]

    @property
    def size(self) -> int:
        return (self.before[0] + self.images[1] + self.after[0]) * self.line

    @property
    def sizes(self) -> tuple[int, ...]:
        """For `_pad`."""
        _, height, width, channels = self.images
        corner = self.before[0] * self.line + self.before[1] * channels
        return self.size, self.line, corner, height, width * channels

    def offsets(self, count: int, ys: Array, xs: Array) -> Array:
        """Of some pixels, in each of the first `count` images."""
        images, ys, xs = np.ix_(np.arange(count), ys, xs)
        return np.ravel(images * self.size + ys * self.line + xs * self.images[3])


@helper
def _pad(padded: Pointer, images: Pointer, first: int, count: int, sizes: Pointer) -> None:
    size, line, corner, height, length = unpack(sizes, 0, 5)
    for image in range(count):
        for y in range(height):
            source, target = ((first + image) * height + y) * length, image * size + y * line
            for k in range(0, length, SIMD_WIDTH):
                store(padded, target + corner + k, length - k, load(images, source + k, length - k))


def _correlate(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, images, key, panels, bias = unpack(buffers, 0, 5)
    out_offsets, patch_offsets = integers(buffers[5]), integers(buffers[6])
    group, positions, out_size, width, lines, length, epilogue = unpack(sizes, 5, 7)
    memory = np.zeros(group * sizes[0] + CACHE_LINE, np.float32)
    padded, loops = pointer_to(memory), ((lines, sizes[1]), (length, np.int64(1)))
    for first in range(start, stop, group):
        count = min(group, stop - first)
        _pad(padded, images, first, count, sizes)
        for column in range(0, width, PANEL):
            corner, panel = first * out_size + column, column * lines * length
            addresses = (out, corner), (padded, 0), (panels, panel), (key, corner)
            for row in range(0, count * positions, TILE_ROWS):
                tables = (out_offsets, row), (patch_offsets, row)
                tile = count * positions - row, width - column, epilogue
                multiply_tile(addresses, (bias, column), tables, loops, tile)
    memory[0] = 0  # This keeps the array alive until here.


def _correlation(
    result: Array,
    images: Array,
    panels: Array,
    epilogue: Epilogue,
    padded: _Padded,
    size: Pair,
    corners: list[Array],
    pixels: list[Array],
) -> Call:
    """The patches of a `size` at the grid of `corners` give the result's grid of `pixels`."""
    positions = len(pixels[0]) * len(pixels[1])
    group = _group(len(result), positions)
    unpadded = _Padded(result.shape, (0, 0), (0, 0))
    tables = unpadded.offsets(group, *pixels), padded.offsets(group, *corners)
    length, width = size[1] * images.shape[3], result.shape[3]
    return image_call(
        kernel_address(_correlate, np.float32),
        len(result) * positions * (panels.size + width) / SIMD_WIDTH,
        (result,),
        (images, epilogue.key),
        (panels, epilogue.bias, *tables),
        (*padded.sizes, group, positions, unpadded.size, width, size[0], length, epilogue.kind),
    )


def _group(rows: int, positions: int) -> int:
    """How many images are padded together. Small ones share tiles."""
    return min(image_block(rows), 2 ** max(0, int(math.log2(GROUP_POSITIONS / positions))))


def convolve(
    result: Array, images: Array, kernel: Array, window: Window, epilogue: Epilogue
) -> list[Call]:
    packing = dense.pack(kernel.reshape(-1, kernel.shape[3]))
    padded = _Padded(images.shape, window.before, window.after)
    pixels = [np.arange(side) for side in result.shape[1:3]]
    corners = [at * stride for at, stride in zip(pixels, window.stride, strict=True)]
    geometry = padded, window.size, corners, pixels
    return [packing, _correlation(result, images, packing.writes[0], epilogue, *geometry)]


def _pack_rows(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    panels, kernel, offsets = buffers[0], buffers[1], integers(buffers[2])
    depth, width, stride = unpack(sizes, 0, 3)
    for column in range(0, width, PANEL):
        for k in range(start, stop):
            target, source = column * depth + k * PANEL, offsets[k] + column * stride
            for j in range(min(PANEL, width - column)):
                panels[target + j] = kernel[source + j * stride]


def _phases(side: int, size: int, stride: int, before: int) -> Iterator[tuple[Array, Array, Array]]:
    """Along one axis: a phase's pixels, the first position that sees each, and the taps used."""
    for phase in range(min(stride, side)):
        pixels = np.arange(phase, side, stride)
        taps = np.arange((phase + before) % stride, size, stride)[::-1]
        yield pixels, (pixels + before) // stride - (len(taps) - 1), taps


def input_gradient(
    result: Array, gradient: Array, kernel: Array, window: Window, epilogue: Epilogue
) -> Iterator[Call]:
    (_, across, inputs, outputs), (_, height, width, _) = kernel.shape, gradient.shape
    vertical, horizontal = map(
        _phases, result.shape[1:3], window.size, window.stride, window.before
    )
    for (ys, tops, y_taps), (xs, lefts, x_taps) in product(vertical, horizontal):
        before = max(0, -tops[0]), max(0, -lefts[0])
        after = max(0, tops[-1] + len(y_taps) - height), max(0, lefts[-1] + len(x_taps) - width)
        taps = np.add.outer(y_taps * across, x_taps) * inputs * outputs
        offsets = np.add.outer(taps, np.arange(outputs)).ravel()
        panels = dense.allocate_panels(len(offsets), inputs)
        if len(offsets):
            address, sizes = kernel_address(_pack_rows, np.float32), (len(offsets), inputs, outputs)
            yield Call(address, len(offsets), panels.size, (panels,), (), (kernel, offsets), sizes)
        padded, size = _Padded(gradient.shape, before, after), (len(y_taps), len(x_taps))
        corners = [tops + before[0], lefts + before[1]]
        yield _correlation(result, gradient, panels, epilogue, padded, size, corners, [ys, xs])


def _kernel_gradient(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    sums, images, gradient, tap_offsets = buffers[0], buffers[1], buffers[2], integers(buffers[3])
    block, group, band, height, across, width, taps, down_step, across_step = unpack(sizes, 5, 9)
    memory = np.zeros(group * sizes[0] + CACHE_LINE, np.float32)
    panel_memory = np.zeros(group * band * across * PANEL + CACHE_LINE, np.float32)
    padded, panel = pointer_to(memory), pointer_to(panel_memory)
    for first in range(start, stop, block):
        own, last = first // block * taps * width, min(first + block, stop)
        for k in range(own, own + taps * width):
            sums[k] = 0
        for image in range(first, last, group):
            count = min(group, last - image)
            _pad(padded, images, image, count, sizes)
            for y in range(0, height, band):
                lines, position = min(band, height - y), (image * height + y) * across
                loops = (count, sizes[0]), (lines, down_step), (across, across_step)
                for column in range(0, width, PANEL):
                    for k in range(count * lines * across):
                        source = gradient, (position + k) * width + column
                        copy_panel_row((panel, k * PANEL), source, width - column)
                    for tap in range(0, taps, TILE_ROWS):
                        out = sums, own + tap * width + column
                        addresses = out, (padded, y * down_step), (panel, 0), out
                        tile = taps - tap, width - column, np.int64(IDENTITY)
                        multiply_tile(addresses, None, (width, (tap_offsets, tap)), loops, tile)
    memory[0] = panel_memory[0] = 0  # This keeps the arrays alive until here.


def kernel_gradient(result: Array, images: Array, gradient: Array, window: Window) -> list[Call]:
    """Each block of images has a sum of its own, so that it is added to while they are in cache."""
    (rows, height, across, width), channels = gradient.shape, images.shape[3]
    padded, block = _Padded(images.shape, window.before, window.after), image_block(rows)
    pixels = padded.offsets(1, *map(np.arange, window.size))
    tap_offsets = np.add.outer(pixels, np.arange(channels)).ravel()
    sums = allocate((-(-rows // block), result.size), np.float32)
    # Only whole images are grouped, and only single ones are cut into bands of lines.
    group, band = _group(rows, height * across), min(height, max(1, GROUP_POSITIONS // across))
    steps = window.stride[0] * padded.line, window.stride[1] * channels
    products = image_call(
        kernel_address(_kernel_gradient, np.float32),
        gradient.size * len(tap_offsets) / SIMD_WIDTH,
        (sums,),
        (images, gradient),
        (tap_offsets,),
        (*padded.sizes, block, group, band, height, across, width, len(tap_offsets), *steps),
    )
    return [products, sum_columns(result, sums, len(tap_offsets))]
