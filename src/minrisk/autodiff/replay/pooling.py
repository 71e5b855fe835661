"""Float32 max pooling, average pooling and their gradients, on a vector of channels at a time."""

import math

import numpy as np

from minrisk.autodiff.replay.call import Call, Pointer, image_call, integers, kernel_address, unpack
from minrisk.autodiff.replay.microkernel import GATE, Epilogue
from minrisk.autodiff.replay.simd import SIMD_WIDTH, load, splat, store, where_greater
from minrisk.autodiff.windows import Window
from minrisk.runtime.arrays import Array, Shape


def _tables(window: Window, images: Shape) -> tuple[Array, Array]:
    """The offset of each window in an image, and of each pixel in a window."""
    _, _, width, channels = images
    (ys, xs), (down, across) = map(np.arange, window.positions(images)), window.stride
    corners = np.add.outer(ys * down * width, xs * across)
    taps = np.add.outer(np.arange(window.size[0]) * width, np.arange(window.size[1]))
    return corners.ravel() * channels, taps.ravel() * channels


def _sizes(window: Window, images: Shape) -> tuple[int, ...]:
    return *map(math.prod, (images[1:], window.positions(images), window.size)), images[3]


def pool(result: Array, images: Array, window: Window, *, is_max: bool) -> Call:
    def kernel(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        out, x, corners, offsets = (
            buffers[0],
            buffers[1],
            integers(buffers[2]),
            integers(buffers[3]),
        )
        size, positions, taps, channels = unpack(sizes, 0, 4)
        share = splat(1 / taps)
        for row in range(start, stop):
            for position in range(positions):
                corner = row * size + corners[position]
                for c in range(0, channels, SIMD_WIDTH):
                    count = channels - c
                    pooled = load(x, corner + c, count)
                    for tap in range(1, taps):
                        value = load(x, corner + offsets[tap] + c, count)
                        if is_max:
                            pooled = where_greater(pooled, value, pooled, value)
                        else:
                            pooled = pooled + value
                    place = (row * positions + position) * channels + c
                    store(out, place, count, pooled if is_max else pooled * share)

    address, tables = (
        kernel_address(kernel, np.float32, f"{is_max}_"),
        _tables(window, images.shape),
    )
    sizes = _sizes(window, images.shape)
    return image_call(address, images.size / 4, (result,), (images,), tables, sizes)


def _is_tiling(window: Window, images: Shape) -> bool:
    """Whether each pixel is in exactly one window."""
    return window.size == window.stride and not np.any(np.mod(images[1:3], window.size))


def works_in_place(window: Window, images: Shape) -> bool:
    """Partial vectors could too, but each load would wait for the store beside it."""
    return _is_tiling(window, images) and images[3] % SIMD_WIDTH == 0


def unpool(
    result: Array, gradient: Array, images: Array | None, window: Window, epilogue: Epilogue
) -> Call:
    """The gradient of max pooling of these `images`, or else of average pooling."""
    is_max = images is not None

    def kernel(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        out, g, x, key = unpack(buffers, 0, 4)
        corners, offsets = integers(buffers[4]), integers(buffers[5])
        size, positions, taps, channels, accumulates, is_gated = unpack(sizes, 0, 6)
        zero, share = splat(0), splat(1 / taps)
        for row in range(start, stop):
            for k in range(row * size, (row + accumulates) * size):
                out[k] = 0
            for position in range(positions):
                for c in range(0, channels, SIMD_WIDTH):
                    corner, count = row * size + corners[position] + c, channels - c
                    left = load(g, (row * positions + position) * channels + c, count)
                    largest = load(x, corner, count) if is_max else zero
                    for tap in range(1, taps if is_max else 0):
                        value = load(x, corner + offsets[tap], count)
                        largest = where_greater(largest, value, largest, value)
                    for tap in range(taps):
                        place = corner + offsets[tap]
                        if is_max:
                            # The first maximum takes all of the gradient, and leaves none.
                            value = load(x, place, count)
                            part = where_greater(largest, value, zero, left)
                            left = where_greater(largest, value, left, zero)
                        else:
                            part = left * share
                        if is_gated:
                            part = where_greater(load(key, place, count), zero, part, zero)
                        if accumulates:
                            part = part + load(out, place, count)
                        store(out, place, count, part)

    flags = not _is_tiling(window, result.shape), epilogue.kind == GATE
    return image_call(
        kernel_address(kernel, np.float32, f"{is_max}_"),
        result.size / 2,
        (result,),
        (gradient, result if images is None else images, epilogue.key),
        _tables(window, result.shape),
        (*_sizes(window, result.shape), *flags),
    )
