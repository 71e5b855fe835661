"""Float32 convolution and its two gradients, as implicit matrix products.

The matrix of patches is never built. A few images are copied into a border of zeros, and the
`microkernel` reads the patches there through a table of offsets. The gradient by the images is a
convolution too, with the kernel flipped. At a stride `s` it is `s²` of them, each for the pixels of
one phase. Where `winograd` needs less work, it takes over.
Chetlur and others (2014), cuDNN: efficient primitives for deep learning.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from minrisk.autodiff.replay import dense, winograd
from minrisk.autodiff.replay.call import (
    Call,
    Pointer,
    advanced,
    allocate,
    image_block,
    image_call,
    integers,
    kernel_address,
    task_rows,
    unpack,
)
from minrisk.autodiff.replay.elementwise import sum_columns
from minrisk.autodiff.replay.microkernel import (
    IDENTITY,
    PANEL,
    TILE_ROWS,
    Epilogue,
    allocate_panels,
    copy_panel_row,
    multiply_tile,
)
from minrisk.autodiff.replay.padding import Padded, pad
from minrisk.autodiff.replay.simd import SIMD_WIDTH
from minrisk.autodiff.windows import Pair, Window
from minrisk.runtime.arrays import Array, Shape

# About this many positions are taken at a time, so that a panel of them stays in the L1 cache.
GROUP_POSITIONS = 200


def _correlate(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, images, key, panels, bias = unpack(buffers, 0, 5)
    out_offsets, patch_offsets = integers(buffers[5]), integers(buffers[6])
    group, positions, out_size, width, lines, length, epilogue = unpack(sizes, 5, 7)
    padded, loops = buffers[7], ((lines, sizes[1]), (length, np.int64(1)))
    for first in range(start, stop, group):
        count = min(group, stop - first)
        pad(padded, images, first, count, sizes)
        for column in range(0, width, PANEL):
            corner, panel = first * out_size + column, column * lines * length
            addresses = (out, corner), (padded, 0), (panels, panel), (key, corner)
            for row in range(0, count * positions, TILE_ROWS):
                tables = (out_offsets, row), (patch_offsets, row)
                tile = count * positions - row, width - column, epilogue
                multiply_tile(addresses, (bias, column), tables, loops, tile)


def _correlation(
    result: Array,
    images: Array,
    panels: Array,
    epilogue: Epilogue,
    size: Pair,
    corners: list[Array],
    pixels: list[Array],
) -> list[Call]:
    """The patches of a `size` at the grid of `corners` give the result's grid of `pixels`."""
    inputs, width = images.shape[3], result.shape[3]
    if winograd.is_faster(corners, size, inputs, width):
        return winograd.correlate(result, images, panels, epilogue, size[0], corners, pixels)
    padded, positions = Padded.around(images.shape, corners, size), len(pixels[0]) * len(pixels[1])
    group = min(image_block(images, result), max(1, GROUP_POSITIONS // positions))
    tables = Padded(result.shape).offsets(group, *pixels), padded.offsets(group, *corners)
    sizes = group, positions, result[0].size, width, size[0], size[1] * inputs, epilogue.kind
    call = image_call(
        kernel_address(_correlate, np.float32),
        len(result) * positions * (panels.size + width) / SIMD_WIDTH,
        (result,),
        (images, epilogue.key),
        (panels, epilogue.bias, *tables),
        (*padded.sizes, *sizes),
        scratch=(padded.entries(group),),
    )
    return [call]


def _corners(window: Window, outputs: Shape) -> list[Array]:
    """The coordinates of the patches, along each axis."""
    axes = zip(outputs[1:3], window.stride, window.before, strict=True)
    return [np.arange(side) * stride - before for side, stride, before in axes]


def convolve(
    result: Array, images: Array, kernel: Array, window: Window, epilogue: Epilogue
) -> list[Call]:
    packing = dense.pack(kernel.reshape(-1, kernel.shape[3]))
    pixels = [np.arange(side) for side in result.shape[1:3]]
    geometry = window.size, _corners(window, result.shape), pixels
    return [packing, *_correlation(result, images, packing.writes[0], epilogue, *geometry)]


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
    _, across, inputs, outputs = kernel.shape
    vertical, horizontal = map(
        _phases, result.shape[1:3], window.size, window.stride, window.before
    )
    for (ys, tops, y_taps), (xs, lefts, x_taps) in product(vertical, horizontal):
        taps = np.add.outer(y_taps * across, x_taps) * inputs * outputs
        offsets = np.add.outer(taps, np.arange(outputs)).ravel()
        panels = allocate_panels(len(offsets), inputs)
        if len(offsets):
            address, sizes = kernel_address(_pack_rows, np.float32), (len(offsets), inputs, outputs)
            yield Call(address, len(offsets), panels.size, (panels,), (), (kernel, offsets), sizes)
        size = len(y_taps), len(x_taps)
        yield from _correlation(result, gradient, panels, epilogue, size, [tops, lefts], [ys, xs])


def _kernel_gradient(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    sums, images, gradient, tap_offsets = buffers[0], buffers[1], buffers[2], integers(buffers[3])
    task, group, band, height, across, width, taps, down_step, across_step = unpack(sizes, 5, 9)
    padded, panel = buffers[4], buffers[5]
    own = advanced(sums, start // task * taps * width)
    for k in range(0 if start % task else taps * width):
        own[k] = 0
    for first in range(start, stop, group):
        count = min(group, stop - first)
        pad(padded, images, first, count, sizes)
        for y in range(0, height, band):
            lines, position = min(band, height - y), (first * height + y) * across
            loops = (count, sizes[0]), (lines, down_step), (across, across_step)
            for column in range(0, width, PANEL):
                for k in range(count * lines * across):
                    source = gradient, (position + k) * width + column
                    copy_panel_row((panel, k * PANEL), source, width - column)
                for tap in range(0, taps, TILE_ROWS):
                    out = own, tap * width + column
                    addresses = out, (padded, y * down_step), (panel, 0), out
                    tile = taps - tap, width - column, np.int64(IDENTITY)
                    multiply_tile(addresses, None, (width, (tap_offsets, tap)), loops, tile)


def kernel_gradient(result: Array, images: Array, gradient: Array, window: Window) -> list[Call]:
    """Each task has a sum of its own, so that it is added to while the images are in cache."""
    (rows, height, across, width), inputs = gradient.shape, images.shape[3]
    corners, block = _corners(window, gradient.shape), image_block(images, gradient)
    task, taps = task_rows(rows, block), result.size // width
    sums = allocate((-(-rows // task), result.size), np.float32)
    total = sum_columns(result, sums, taps)
    if winograd.is_faster(corners, window.size, inputs, width):
        return [winograd.kernel_gradient(sums, images, gradient, window.size[0], corners), total]
    padded = Padded.around(images.shape, corners, window.size)
    patch = (along[0] + np.arange(side) for along, side in zip(corners, window.size, strict=True))
    tap_offsets = np.add.outer(padded.offsets(1, *patch), np.arange(inputs)).ravel()
    # Only whole images are grouped, and only single ones are cut into bands of lines.
    group = min(block, max(1, GROUP_POSITIONS // (height * across)))
    band = min(height, max(1, GROUP_POSITIONS // across))
    steps = window.stride[0] * padded.line, window.stride[1] * inputs
    products = image_call(
        kernel_address(_kernel_gradient, np.float32),
        gradient.size * taps / SIMD_WIDTH,
        (sums,),
        (images, gradient),
        (tap_offsets,),
        (*padded.sizes, task, group, band, height, across, width, taps, *steps),
        scratch=(padded.entries(group), group * band * across * PANEL),
    )
    return [products, total]
