"""Float32 max pooling, average pooling and their gradients, on a vector of channels at a time."""

import math

import numpy as np

from minrisk.autodiff.replay.call import Call, Pointer, image_call, integers, kernel_address, unpack
from minrisk.autodiff.replay.microkernel import GATE, Epilogue
from minrisk.autodiff.replay.simd import SIMD_WIDTH, load, maximum, splat, store, where_greater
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


def pool(name: str, result: Array, window: Window, images: Array, *maxima: Array) -> Call:
    """The `name` is "max_pool", "average_pool", or "argmax_pool", which needs the `maxima`."""
    is_max, is_argmax = name == "max_pool", name == "argmax_pool"

    def kernel(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        out, x, maxima = unpack(buffers, 0, 3)
        corners, offsets = integers(buffers[3]), integers(buffers[4])
        size, positions, taps, channels = unpack(sizes, 0, 4)
        share, one = splat(1 / taps), splat(1)
        for row in range(start, stop):
            for position in range(positions):
                for c in range(0, channels, SIMD_WIDTH):
                    corner, count = row * size + corners[position] + c, channels - c
                    place = (row * positions + position) * channels + c
                    if is_argmax:
                        largest, index = load(maxima, place, count), splat(taps - 1)
                        pooled = index
                        for tap in range(taps - 2, -1, -1):
                            value, index = load(x, corner + offsets[tap], count), index - one
                            pooled = where_greater(largest, value, pooled, index)
                    else:
                        pooled = load(x, corner, count)
                        for tap in range(1, taps):
                            value = load(x, corner + offsets[tap], count)
                            pooled = maximum(pooled, value) if is_max else pooled + value
                    store(out, place, count, pooled if is_max or is_argmax else pooled * share)

    address, reads = kernel_address(kernel, np.float32, f"{name}_"), (images, *(maxima or [result]))
    tables, sizes = _tables(window, images.shape), _sizes(window, images.shape)
    return image_call(address, images.size / 4, (result,), reads, tables, sizes)


def unpool(
    result: Array, window: Window, epilogue: Epilogue, gradient: Array, argmax: Array | None = None
) -> Call:
    """The gradient of max pooling, whose key is the maxima, or without `argmax` of averaging."""
    is_max = argmax is not None

    def kernel(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        out, g, argmax, key = unpack(buffers, 0, 4)
        corners, offsets = integers(buffers[4]), integers(buffers[5])
        size, positions, taps, channels, has_gaps, overlaps, is_gated = unpack(sizes, 0, 7)
        zero, one, share = splat(0), splat(1), splat(1 if is_max else 1 / taps)
        for row in range(start, stop):
            if has_gaps | overlaps:
                for k in range(row * size, (row + 1) * size):
                    out[k] = 0
            for position in range(positions):
                for c in range(0, channels, SIMD_WIDTH):
                    corner, count = row * size + corners[position] + c, channels - c
                    source = (row * positions + position) * channels + c
                    value, distance = load(g, source, count) * share, load(argmax, source, count)
                    if is_max and is_gated:
                        value = where_greater(load(key, source, count), zero, value, zero)
                    for tap in range(taps):
                        place, part = corner + offsets[tap], value
                        if is_max:  # The distance from the argmax is 0 at just one tap.
                            part = where_greater(distance * distance, zero, zero, value)
                            distance = distance - one
                        elif is_gated:
                            part = where_greater(load(key, place, count), zero, value, zero)
                        if overlaps:
                            part = part + load(out, place, count)
                        store(out, place, count, part)

    has_gaps = window.size != window.stride or np.mod(result.shape[1:3], window.size).any()
    overlaps = np.greater(window.size, window.stride).any()
    flags = bool(has_gaps), bool(overlaps), epilogue.kind == GATE
    return image_call(
        kernel_address(kernel, np.float32, f"{is_max}_"),
        result.size / 4,
        (result,),
        (gradient, gradient if argmax is None else argmax, epilogue.key),
        _tables(window, result.shape),
        (*_sizes(window, result.shape), *flags),
    )
