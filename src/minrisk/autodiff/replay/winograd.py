"""Winograd's minimal filtering, for 3 x 3 and 5 x 5 convolutions at a stride of 1.

    Y = Aᵀ[(G·w·Gᵀ) ⊙ (Bᵀ·d·B)]A            ∂w = Gᵀ[(A·∂Y·Aᵀ) ⊙ (Bᵀ·d·B)]G

A patch `d` of 6 x 6 pixels gives a tile `Y` of 4 x 4 or 2 x 2 from 36 products, in place of 144 or
100. Summed over the channels, each of the 36 is a matrix product. Errors are some ten times those
of direct sums. Lavin and Gray (2016), Fast algorithms for convolutional neural networks.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from minrisk.autodiff.replay.call import (
    Call,
    Kernel,
    Pointer,
    advanced,
    image_block,
    image_call,
    integers,
    kernel_address,
    task_rows,
    unpack,
)
from minrisk.autodiff.replay.microkernel import (
    GATE,
    IDENTITY,
    PANEL,
    RELU,
    TILE_ROWS,
    Epilogue,
    address_of,
    allocate_panels,
    multiply_tile,
)
from minrisk.autodiff.replay.padding import Padded, pad
from minrisk.autodiff.replay.simd import (
    INDEX,
    SIMD_WIDTH,
    VECTOR,
    SimdBuilder,
    load,
    splat,
    store,
    where_greater,
)
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import helper, intrinsic

# The polynomials are evaluated at these points, and at infinity.
POINTS = (0, 1, -1, 2, -2)
SIDE = len(POINTS) + 1
PRODUCTS = SIDE**2
PANEL_ROW = PRODUCTS * PANEL + SIMD_WIDTH
# The most tiles that are transformed at a time. More would spill from the L2 cache.
MAX_TILES = 64
# A patch's transform costs as much as this many vector multiplications.
TRANSFORM_COST = 400


@cache
def _matrices(size: int) -> dict[str, Array]:
    """The Toom-Cook construction: evaluate polynomials at the points, multiply, and interpolate."""

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(SIDE)).T
    # With these factors moved to G, the entries of B are small integers.
    factors = np.append(interpolation[:-1, -2], 1)[:, None]
    A, G = evaluation(SIDE + 1 - size), evaluation(size) * factors
    return {"A": A, "A.T": A.T, "G": G, "G.T": G.T, "B.T": np.rint(interpolation / factors)}


@intrinsic
def _transform(typing_context: Any, name: Any, size: Any, target: Any, source: Any) -> Any:
    """`M·X·Mᵀ` for a square of vectors. Each square is (pointer, offset, row step, column step)."""
    matrix = _matrices(size.literal_value)[name.literal_value]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        simd = SimdBuilder(builder)

        def entry(square: Any, i: int, j: int) -> Any:
            down, across = cgutils.unpack_tuple(builder, square)[2:]
            offset = builder.add(builder.mul(down, INDEX(i)), builder.mul(across, INDEX(j)))
            return builder.gep(address_of(builder, square), [offset])

        def combine(factors: Array, vectors: list[Any]) -> Any:
            total = None
            for at in sorted(np.flatnonzero(factors), key=lambda at: factors[at] != 1):
                term = builder.fmul(vectors[at], VECTOR(float(factors[at])), flags=["contract"])
                total = term if total is None else builder.fadd(total, term, flags=["contract"])
            return total

        columns, inputs = [], range(matrix.shape[1])
        for j in inputs:
            column = [simd.load(entry(values[3], i, j), 0) for i in inputs]
            columns.append([combine(factors, column) for factors in matrix])
        for i, row in enumerate(zip(*columns, strict=True)):
            for j, factors in enumerate(matrix):
                simd.store(combine(factors, list(row)), entry(values[2], i, j), 0)

    return types.void(name, size, target, source), generate


def is_faster(corners: list[Array], size: Shape, inputs: int, outputs: int) -> bool:
    """Whether it applies to patches at a grid of `corners`, and costs less than direct sums."""
    if size not in ((3, 3), (5, 5)) or any((np.diff(along) != 1).any() for along in corners):
        return False
    (height, width), step = map(len, corners), SIDE + 1 - size[0]
    tiles, vectors = -(-height // step) * -(-width // step), -(-outputs // SIMD_WIDTH)
    transforms = TRANSFORM_COST * (vectors + -(-inputs // SIMD_WIDTH))
    cost = tiles * (PRODUCTS * inputs * vectors + transforms)
    return cost < height * width * size[0] * size[1] * inputs * vectors


class _Tiling:
    """Covers a grid with tiles. `corners` has the coordinates of each result's patch."""

    def __init__(self, images: Shape, corners: list[Array], size: int, block: int) -> None:
        self.step = SIDE + 1 - size
        starts = [along[:: self.step] for along in corners]
        self.padded = Padded.around(images, starts, (SIDE, SIDE))
        self.per_image = len(starts[0]) * len(starts[1])
        self.group = min(block, max(1, MAX_TILES // self.per_image))
        self.offsets = self.padded.offsets(self.group, *starts)
        parts = -(-len(self.offsets) // MAX_TILES)
        self.chunk = -(-len(self.offsets) // (parts * TILE_ROWS)) * TILE_ROWS

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.group, self.per_image, self.chunk


@helper
def _whole_vectors(length: int) -> int:
    return -(-length // SIMD_WIDTH) * SIMD_WIDTH


def _transform_kernel(panels: Array, size: int, inputs: int) -> Call:
    def kernel(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        count, plane = sizes[0], sizes[1]
        for panel in range(count):
            for k in range(start * PANEL, stop * PANEL, SIMD_WIDTH):
                target = buffers[0], panel * PRODUCTS * plane + k, SIDE * plane, plane
                source = buffers[1], panel * size * size * plane + k, size * plane, plane
                _transform("G", size, target, source)

    count = panels.size // (size * size * inputs * PANEL)
    result = allocate_panels(PRODUCTS * inputs, count * PANEL)
    address = kernel_address(kernel, np.float32, f"{size}_")
    return Call(address, inputs, result.size / 4, (result,), (), (panels,), (count, inputs * PANEL))


@helper
def _store_tile(y: Pointer, count: int, targets: Any, lanes: int, shift: Any, kind: int) -> None:
    """`targets` has the pointers of the result, the key, and the offsets of the tile's pixels."""
    (out, key, offsets), zero = targets, splat(0)
    for k in range(count):
        if offsets[k] >= 0:
            total = load(y, k * SIMD_WIDTH, SIMD_WIDTH) + shift
            if kind == RELU:
                total = where_greater(zero, total, zero, total)
            elif kind == GATE:
                total = where_greater(load(key, offsets[k], lanes), zero, total, zero)
            store(out, offsets[k], lanes, total)


def _tile_kernel(size: int) -> Kernel:
    """In scratch, `v` holds the patches' transforms `Bᵀ·d·B`, `m` the products, and `y` a tile."""
    side = SIDE + 1 - size

    def kernel(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        out, images, key, weights, bias, _, _, padded, v, m, y = unpack(buffers, 0, 11)
        patch_offsets, out_offsets = integers(buffers[5]), integers(buffers[6])
        group, per_image, chunk, out_size, inputs, width, epilogue = unpack(sizes, 5, 7)
        v_row, v_stride = unpack(sizes, 12, 2)
        steps, loops = (np.int64(PANEL_ROW), v_row), ((inputs, np.int64(1)),)
        for first in range(start, stop, group):
            count = min(group, stop - first)
            pad(padded, images, first, count, sizes)
            for done in range(0, count * per_image, chunk):
                tiles = min(chunk, count * per_image - done)
                for tile in range(tiles):
                    for c in range(0, inputs, SIMD_WIDTH):
                        patch = padded, patch_offsets[done + tile] + c, sizes[1], inputs
                        square = v, tile * v_row + c, SIDE * v_stride, v_stride
                        _transform("B.T", size, square, patch)
                for column in range(0, width, PANEL):
                    columns = min(PANEL, width - column)
                    for top in range(0, tiles, TILE_ROWS):
                        shape = tiles - top, _whole_vectors(columns), np.int64(IDENTITY)
                        for k in range(PRODUCTS):
                            sums, left = (m, k * PANEL), (v, top * v_row + k * v_stride)
                            panel = weights, (column * PRODUCTS + k * PANEL) * inputs
                            multiply_tile((sums, left, panel, sums), 0, steps, loops, shape)
                        for tile in range(min(TILE_ROWS, tiles - top)):
                            offsets = advanced(out_offsets, (done + top + tile) * side * side)
                            for c in range(0, columns, SIMD_WIDTH):
                                square = m, tile * PANEL_ROW + c, SIDE * PANEL, PANEL
                                pixels = y, 0, side * SIMD_WIDTH, SIMD_WIDTH
                                _transform("A.T", size, pixels, square)
                                corner = first * out_size + column + c
                                targets = advanced(out, corner), advanced(key, corner), offsets
                                shift = load(bias, column + c, columns - c)
                                _store_tile(y, side * side, targets, columns - c, shift, epilogue)

    return kernel


def correlate(
    result: Array,
    images: Array,
    panels: Array,
    epilogue: Epilogue,
    size: int,
    corners: list[Array],
    pixels: list[Array],
) -> list[Call]:
    """The patches at the grid of `corners` give the result's grid of `pixels`."""
    inputs, width = images.shape[3], result.shape[3]
    tiling = _Tiling(images.shape, corners, size, image_block(images, result))
    weights, v_stride = _transform_kernel(panels, size, inputs), _whole_vectors(inputs)
    strides = PRODUCTS * v_stride + SIMD_WIDTH, v_stride
    matrices = tiling.chunk * strides[0], TILE_ROWS * PANEL_ROW
    sizes = result[0].size, inputs, width, epilogue.kind, *strides
    tiles = image_call(
        kernel_address(_tile_kernel(size), np.float32, f"{size}_"),
        len(result) * tiling.per_image * weights.writes[0].size / SIMD_WIDTH,
        (result,),
        (images, epilogue.key),
        (*weights.writes, epilogue.bias, tiling.offsets, _tile_pixels(result, pixels, tiling)),
        (*tiling.padded.sizes, *tiling.sizes, *sizes),
        scratch=(tiling.padded.entries(tiling.group), *matrices, PRODUCTS * SIMD_WIDTH),
    )
    return [weights, tiles]


def _tile_pixels(result: Array, pixels: list[Array], tiling: _Tiling) -> Array:
    """The offset of each pixel of each tile, or -1 where a tile sticks out."""
    step, (height, width) = tiling.step, map(len, pixels)
    grid = Padded(result.shape).offsets(tiling.group, *pixels).reshape(-1, height, width)
    grid = np.pad(grid, [(0, 0), (0, -height % step), (0, -width % step)], constant_values=-1)
    return grid.reshape(-1, step, grid.shape[2] // step, step).swapaxes(1, 2).ravel()


def _gradient_kernel(size: int) -> Kernel:
    """In scratch, `v` holds `Bᵀ·d·B`, `z` holds `A·∂Y·Aᵀ`, `u` their products, and `w` the taps.

    The padded images are in `x`, and their gradients in `g`.
    """

    def kernel(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        sums, images, gradient, _, _, _, x, g, v, z, u, w = unpack(buffers, 0, 12)
        x_offsets, g_offsets = integers(buffers[3]), integers(buffers[4])
        group, per_image, chunk, task, inputs, width = unpack(sizes, 10, 6)
        (v_stride, z_stride, u_stride), v_rows = unpack(sizes, 16, 3), integers(buffers[5])
        own = advanced(sums, start // task * size * size * inputs * width)
        for k in range(0 if start % task else size * size * inputs * width):
            own[k] = 0
        for first in range(start, stop, group):
            count = min(group, stop - first)
            pad(x, images, first, count, sizes)
            pad(g, gradient, first, count, advanced(sizes, 5))
            for done in range(0, count * per_image, chunk):
                tiles = min(chunk, count * per_image - done)
                loops = ((tiles, np.int64(SIMD_WIDTH)),)
                for tile in range(tiles):
                    for c in range(0, inputs, SIMD_WIDTH):
                        square = v, v_rows[c] + tile * SIMD_WIDTH, SIDE * v_stride, v_stride
                        patch = x, x_offsets[done + tile] + c, sizes[1], inputs
                        _transform("B.T", size, square, patch)
                for column in range(0, width, PANEL):
                    columns = min(PANEL, width - column)
                    for tile in range(tiles):
                        for c in range(0, columns, SIMD_WIDTH):
                            square = z, tile * PANEL + c, SIDE * z_stride, z_stride
                            patch = g, g_offsets[done + tile] + column + c, sizes[6], width
                            _transform("A", size, square, patch)
                    for row in range(0, inputs, TILE_ROWS):
                        steps = np.int64(PANEL), (v_rows, row)
                        shape = inputs - row, _whole_vectors(columns), np.int64(IDENTITY)
                        for k in range(PRODUCTS):
                            out = u, k * u_stride
                            addresses = out, (v, k * v_stride), (z, k * z_stride), out
                            multiply_tile(addresses, 0, steps, loops, shape)
                        for r in range(min(TILE_ROWS, inputs - row)):
                            for c in range(0, columns, SIMD_WIDTH):
                                square = u, r * PANEL + c, SIDE * u_stride, u_stride
                                taps = w, 0, size * SIMD_WIDTH, SIMD_WIDTH
                                _transform("G.T", size, taps, square)
                                target = advanced(own, (row + r) * width + column + c)
                                _add_taps(target, inputs * width, columns - c, w, size * size)

    return kernel


@helper
def _add_taps(target: Pointer, stride: int, lanes: int, w: Pointer, taps: int) -> None:
    for tap in range(taps):
        total = load(target, tap * stride, lanes) + load(w, tap * SIMD_WIDTH, SIMD_WIDTH)
        store(target, tap * stride, lanes, total)


def kernel_gradient(
    sums: Array, images: Array, gradient: Array, size: int, corners: list[Array]
) -> Call:
    """Each task adds to its own row of `sums`."""
    inputs, width, block = images.shape[3], gradient.shape[3], image_block(images, gradient)
    tiling, task = _Tiling(images.shape, corners, size, block), task_rows(len(images), block)
    starts = [np.arange(0, side, tiling.step) for side in gradient.shape[1:3]]
    outputs = Padded.around(gradient.shape, starts, (tiling.step, tiling.step))
    # Each vector of channels has its own 36 matrices, so that a product reads them in order.
    # An odd number of vectors between them keeps them out of each other's cache sets.
    strides = np.add(
        [tiling.chunk * SIMD_WIDTH, tiling.chunk * PANEL, TILE_ROWS * PANEL], SIMD_WIDTH
    )
    vectors, lanes = np.divmod(np.arange(inputs), SIMD_WIDTH)
    v_rows = vectors * PRODUCTS * strides[0] + lanes
    matrices = PRODUCTS * strides * [vectors[-1] + 1, 1, 1]
    entries = tiling.padded.entries(tiling.group), outputs.entries(tiling.group)
    return image_call(
        kernel_address(_gradient_kernel(size), np.float32, f"{size}_"),
        len(images) * tiling.per_image * PRODUCTS * inputs * width / SIMD_WIDTH,
        (sums,),
        (images, gradient),
        (tiling.offsets, outputs.offsets(tiling.group, *starts), v_rows),
        (*tiling.padded.sizes, *outputs.sizes, *tiling.sizes, task, inputs, width, *strides),
        scratch=(*entries, *matrices, PRODUCTS * SIMD_WIDTH),
    )
