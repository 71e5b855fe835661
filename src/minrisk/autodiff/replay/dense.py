"""A float32 matrix product (GEMM) fused with a layer's bias and ReLU, or with ReLU's derivative.

At minibatch sizes BLAS spends much of its time copying both factors, and leaves the bias and the
activation to further passes. Here only the right factor is packed, once, and the `microkernel`
does the rest in one pass.
"""

from typing import Any

import numpy as np
from numba import types

from minrisk.autodiff.replay.call import Call, Pointer, kernel_address, strides_of, unpack
from minrisk.autodiff.replay.microkernel import (
    PANEL,
    TILE_ROWS,
    Epilogue,
    address_of,
    allocate_panels,
    copy_panel_row,
    multiply_tile,
)
from minrisk.autodiff.replay.simd import INDEX, SIMD_WIDTH, SimdBuilder
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import intrinsic


@intrinsic
def _transpose_square(typing_context: Any, target: Any, source: Any, stride: Any) -> Any:
    """Copy SIMD_WIDTH x SIMD_WIDTH entries, transposed, into a panel."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        simd = SimdBuilder(builder)
        first = address_of(builder, values[1])
        rows = [
            simd.load(builder.gep(first, [builder.mul(INDEX(row), values[2])]), 0)
            for row in range(SIMD_WIDTH)
        ]
        # A perfect shuffle, repeated log2(SIMD_WIDTH) times, is a transposition.
        middle = SIMD_WIDTH // 2
        zipped = [lane // 2 + lane % 2 * SIMD_WIDTH for lane in range(2 * SIMD_WIDTH)]
        for _ in range(middle.bit_length()):
            rows = [
                simd.shuffle(rows[row], rows[row + middle], lanes)
                for row in range(middle)
                for lanes in (zipped[:SIMD_WIDTH], zipped[SIMD_WIDTH:])
            ]
        for row, entries in enumerate(rows):
            simd.store(entries, address_of(builder, values[0]), 2 * row)

    return types.void(target, source, stride), generate


def _pack(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    panels, b, depth, width = buffers[0], buffers[1], sizes[0], sizes[1]
    for column in range(0, width, PANEL):
        for k in range(start, stop):
            target = (panels, column * depth + k * PANEL)
            copy_panel_row(target, (b, k * width + column), width - column)


def _pack_transposed(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    panels, b, depth, width = buffers[0], buffers[1], sizes[0], sizes[1]
    for column in range(0, width, SIMD_WIDTH):
        first = column // PANEL * PANEL * depth + column % PANEL
        for k in range(start, stop, SIMD_WIDTH):
            if column + SIMD_WIDTH <= width and k + SIMD_WIDTH <= stop:
                _transpose_square((panels, first + k * PANEL), (b, column * depth + k), depth)
                continue
            for j in range(min(SIMD_WIDTH, width - column)):
                for i in range(k, min(k + SIMD_WIDTH, stop)):
                    panels[first + i * PANEL + j] = b[(column + j) * depth + i]


def _product(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, a, key, panels, bias = unpack(buffers, 0, 5)
    width, depth, a_row, a_column, epilogue = unpack(sizes, 0, 5)
    for column in range(0, width, PANEL):
        for row in range(start, stop, TILE_ROWS):
            corner = row * width + column
            addresses = (out, corner), (a, row * a_row), (panels, column * depth), (key, corner)
            tile = stop - row, width - column, epilogue
            multiply_tile(addresses, (bias, column), (width, a_row), ((depth, a_column),), tile)


def is_worth_packing(left_shape: Shape) -> bool:
    """Whether a product fills enough of a tile to repay the packing."""
    return min(left_shape) >= 4


def pack(matrix: Array) -> Call:
    """Writes the panels of a matrix that is contiguous by rows or by columns."""
    panels = allocate_panels(*matrix.shape)
    address = kernel_address(_pack if matrix.flags.c_contiguous else _pack_transposed, np.float32)
    return Call(address, len(matrix), panels.size / 4, (panels,), (matrix,), sizes=matrix.shape)


def multiply(result: Array, left: Array, right: Array, epilogue: Epilogue) -> list[Call]:
    packing, (rows, width) = pack(right), result.shape
    (panels,) = packing.writes
    product = Call(
        kernel_address(_product, np.float32),
        rows,
        rows * panels.size / SIMD_WIDTH,
        writes=(result,),
        reads=(left, epilogue.key),
        reads_whole=(panels, epilogue.bias),
        sizes=(width, left.shape[1], *strides_of(left), epilogue.kind),
    )
    return [packing, product]
