"""Float32 kernels on arrays of shape (rows, ..., channels), which normalisation is made of.

Sums over a batch are taken for each row first, so a task needs only its own rows. The rows'
variances are then pooled by the formula of Chan, Golub and LeVeque (1983), which does not cancel.
"""

import math
from collections.abc import Sequence

import numpy as np

from minrisk.autodiff.replay.call import (
    Call,
    Pointer,
    allocate,
    image_call,
    kernel_address,
    unpack,
)
from minrisk.autodiff.replay.microkernel import GATE, RELU, Epilogue
from minrisk.autodiff.replay.simd import (
    SIMD_WIDTH,
    first_lanes,
    load,
    splat,
    store,
    sum_lanes,
    where_greater,
)
from minrisk.runtime.arrays import Array


def _pixels_and_channels(x: Array) -> tuple[int, int]:
    return x[0].size // x.shape[-1], x.shape[-1]


def _period(channels: int) -> int:
    """After this many entries, both the channels and the lanes of a vector repeat."""
    return math.lcm(channels, SIMD_WIDTH)


def _affine(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, x, y, key = unpack(buffers, 0, 4)
    size, channels, period, terms, epilogue = unpack(sizes, 0, 5)
    # With `a`, `b` and the bias repeated for a period, every vector is full.
    repeated, zero, at, end = buffers[7], splat(0), 0, stop * size
    for vector in range(3):
        for first in range(vector * period, (vector + 1) * period, channels):
            for c in range(channels):
                repeated[first + c] = buffers[4 + vector][c]
    for k in range(start * size, end, SIMD_WIDTH):
        total = load(x, k, end - k) * load(repeated, at, SIMD_WIDTH)
        total = total + load(repeated, 2 * period + at, SIMD_WIDTH)
        if terms == 2:
            total = total + load(y, k, end - k) * load(repeated, period + at, SIMD_WIDTH)
        if epilogue == RELU:
            total = where_greater(zero, total, zero, total)
        elif epilogue == GATE:
            total = where_greater(load(key, k, end - k), zero, total, zero)
        store(out, k, end - k, total)
        at = at + SIMD_WIDTH if at + SIMD_WIDTH < period else 0


def affine(
    result: Array, terms: Sequence[Array], factors: Sequence[Array], epilogue: Epilogue
) -> Call:
    """The sum of one or two terms, each times a factor for each channel."""
    channels = result.shape[-1]
    return image_call(
        kernel_address(_affine, np.float32),
        result.size / 4,
        (result,),
        (terms[0], terms[-1], epilogue.key),
        (factors[0], factors[-1], epilogue.bias),
        (result[0].size, channels, _period(channels), len(terms), epilogue.kind),
        scratch=(3 * _period(channels),),
    )


def _sum_pixels(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    (out, x, y), (size, channels, period, factors) = unpack(buffers, 0, 3), unpack(sizes, 0, 4)
    sums = buffers[3]
    for row in range(start, stop):
        end = (row + 1) * size
        for k in range(period):
            sums[k] = 0
        for first in range(row * size, end, period):
            for k in range(first, min(first + period, end), SIMD_WIDTH):
                term = load(x, k, end - k)
                if factors == 2:
                    term = term * load(y, k, end - k)
                store(sums, k - first, SIMD_WIDTH, load(sums, k - first, SIMD_WIDTH) + term)
        for c in range(0, channels, SIMD_WIDTH):
            total = splat(0)
            for k in range(c, period, channels):
                total = total + load(sums, k, channels - c)
            store(out, row * channels + c, channels - c, total)


def sum_pixels(result: Array, factors: Sequence[Array]) -> Call:
    """For each row and channel: the sum over the pixels of one factor, or of the product of two."""
    address, (x, y) = kernel_address(_sum_pixels, np.float32), (factors[0], factors[-1])
    # With a longer period, a sum need not wait for the one before it.
    period = _period(x.shape[-1]) * max(1, 8 * SIMD_WIDTH // _period(x.shape[-1]))
    sizes = (x[0].size, x.shape[-1], period, len(factors))
    return image_call(address, x.size / 4, (result,), (x, y), (), sizes, scratch=(period,))


def _row_moments(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    (means, variances, x), (pixels, channels) = unpack(buffers, 0, 3), unpack(sizes, 0, 2)
    share = splat(1 / pixels)
    for row in range(start, stop):
        for c in range(0, channels, SIMD_WIDTH):
            first, count = row * pixels * channels + c, channels - c
            # Measured from one of the values, the sums stay small.
            origin, total, squares = load(x, first, count), splat(0), splat(0)
            for pixel in range(pixels):
                deviation = load(x, first + pixel * channels, count) - origin
                total, squares = total + deviation, squares + deviation * deviation
            mean = total * share
            store(means, row * channels + c, count, origin + mean)
            store(variances, row * channels + c, count, squares * share - mean * mean)


def _pool_variances(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    (out, means, variances, mean), (rows, channels) = unpack(buffers, 0, 4), unpack(sizes, 0, 2)
    for c in range(0, channels, SIMD_WIDTH):
        total, count = splat(0), channels - c
        for row in range(rows):
            between = load(means, row * channels + c, count) - load(mean, c, count)
            total = total + (load(variances, row * channels + c, count) + between * between)
        store(out, c, count, total * splat(1 / rows))


def variance(result: Array, x: Array, mean: Array) -> list[Call]:
    """Each channel's variance over all rows and pixels, about its `mean`."""
    shape = len(x), x.shape[-1]
    moments = allocate(shape, np.float32), allocate(shape, np.float32)
    by_row, pooled = (kernel_address(one, np.float32) for one in (_row_moments, _pool_variances))
    return [
        image_call(by_row, x.size / 4, moments, (x,), (), _pixels_and_channels(x)),
        Call(pooled, 1, moments[0].size / 4, (result,), (), (*moments, mean), shape),
    ]


def standardize(result: Array, x: Array, epsilon: Array, gradient: Array | None = None) -> Call:
    """Standardise each pixel over its channels, or take a `gradient` back through that."""
    is_backward = gradient is not None

    def kernel(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        (out, x, g, epsilon), (pixels, channels) = unpack(buffers, 0, 4), unpack(sizes, 0, 2)
        share = np.float32(1 / channels)
        for pixel in range(start * pixels, stop * pixels):
            first, end = pixel * channels, (pixel + 1) * channels
            total = g_total = squares = products = splat(0)
            for k in range(first, end, SIMD_WIDTH):
                total = total + load(x, k, end - k)
            mean = splat(sum_lanes(total) * share)
            for k in range(first, end, SIMD_WIDTH):
                centred = first_lanes(load(x, k, end - k) - mean, end - k)
                squares = squares + centred * centred
                if is_backward:
                    g_total = g_total + load(g, k, end - k)
                    products = products + load(g, k, end - k) * centred
            precision = np.float32(1) / (sum_lanes(squares) * share + epsilon[0])
            factor, g_mean = splat(np.sqrt(precision)), splat(sum_lanes(g_total) * share)
            slope = splat(sum_lanes(products) * share * precision)
            for k in range(first, end, SIMD_WIDTH):
                centred = load(x, k, end - k) - mean
                if is_backward:
                    centred = load(g, k, end - k) - g_mean - centred * slope
                store(out, k, end - k, centred * factor)

    address = kernel_address(kernel, np.float32, f"{is_backward}_")
    reads = x, x if gradient is None else gradient
    return image_call(address, x.size, (result,), reads, (epsilon,), _pixels_and_channels(x))
