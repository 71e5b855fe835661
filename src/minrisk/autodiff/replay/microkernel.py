"""The microkernel of dense layers and convolutions: one tile of a float32 matrix product.

    C[r, :] = epilogue(start + Σₖ A[r, k] · B[k, :])

`B` is packed into narrow panels. The tile is summed in SIMD registers, and ReLU or its derivative
is applied there. Goto and van de Geijn (2008), Anatomy of high-performance matrix multiplication.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from minrisk.autodiff.replay.call import allocate
from minrisk.autodiff.replay.simd import INDEX, SIMD_WIDTH, VECTOR, ZEROS, SimdBuilder
from minrisk.runtime.arrays import Array
from minrisk.runtime.native import intrinsic

# A tile of TILE_ROWS x 2 vectors fills about half of the 32 or 16 vector registers.
TILE_ROWS = 8 if SIMD_WIDTH == 16 else 6
PANEL = 2 * SIMD_WIDTH
# The epilogues. GATE keeps a result only where its key is positive.
IDENTITY, RELU, GATE = range(3)


class Epilogue(NamedTuple):
    """What a kernel does to its result: add the `bias`, then apply the `kind`, with its `key`."""

    kind: int
    bias: Array
    key: Array


def allocate_panels(depth: int, width: int) -> Array:
    return allocate((-(-width // PANEL) * PANEL * depth,), np.float32)


def address_of(builder: Any, pair: Any) -> Any:
    """The address that a `(pointer, offset)` pair stands for."""
    return builder.gep(builder.extract_value(pair, 0), [builder.extract_value(pair, 1)])


@intrinsic
def multiply_tile(
    typing_context: Any, addresses: Any, bias: Any, row_steps: Any, loops: Any, sizes: Any
) -> Any:
    """Compute up to TILE_ROWS x PANEL entries.

    `addresses` has the pairs of C, A, the panel and the key, and `sizes` is (rows, columns,
    epilogue). The `bias` is a pair, or 0, or None to add to C. `row_steps` says where the rows of
    C and of A are: each by a stride, or by the pair of a table of offsets. The index `k` runs
    through nested `loops`, each a (count, stride in A).
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def unpacked(value: Any) -> Any:
            return cgutils.unpack_tuple(builder, value)

        pointers = [address_of(builder, pair) for pair in unpacked(values[0])]
        is_pair = isinstance(bias, types.BaseTuple)
        start = address_of(builder, values[1]) if is_pair else None if bias == types.none else ZEROS
        rows, columns, epilogue = unpacked(values[4])
        offsets = [_row_offsets(builder, rows, step) for step in unpacked(values[2])]
        nest = list(map(unpacked, unpacked(values[3])))
        with builder.if_else(builder.icmp_signed("<=", columns, INDEX(SIMD_WIDTH))) as branches:
            for vectors, branch in enumerate(branches, start=1):
                with branch:
                    tile = _Tile(builder, pointers, offsets, columns, vectors)
                    tile.store(tile.accumulate(start, nest), epilogue)

    return types.void(addresses, bias, row_steps, loops, sizes), generate


def _row_offsets(builder: Any, rows: Any, step: Any) -> list[Any]:
    # A short tile repeats its last row, which costs less than a branch.
    last = builder.sub(rows, INDEX(1))
    indices = [
        builder.select(builder.icmp_signed("<", INDEX(row), last), INDEX(row), last)
        for row in range(TILE_ROWS)
    ]
    if step.type == INDEX:
        return [builder.mul(index, step) for index in indices]
    return [builder.load(builder.gep(address_of(builder, step), [index])) for index in indices]


class _Tile:
    """Writes the instructions for a tile that is one or two vectors wide."""

    def __init__(
        self, builder: Any, pointers: list[Any], offsets: list[Any], columns: Any, vectors: int
    ) -> None:
        self.builder, self.simd, self.columns = builder, SimdBuilder(builder), columns
        self.out, self.a, self.panel, self.key = pointers
        self.out_offsets, self.a_offsets = offsets
        self.masks = [self.simd.mask_below(columns, at * SIMD_WIDTH) for at in range(vectors)]

    def accumulate(self, bias: Any, loops: list[Any]) -> list[list[Any]]:
        builder, simd = self.builder, self.simd

        def load(pointer: Any) -> list[Any]:
            return [simd.load(pointer, at, mask) for at, mask in enumerate(self.masks)]

        if bias is None:
            starts = [load(builder.gep(self.out, [offset])) for offset in self.out_offsets]
        else:
            starts = [[ZEROS] * len(self.masks) if bias is ZEROS else load(bias)] * TILE_ROWS
        sums = [[cgutils.alloca_once_value(builder, start) for start in row] for row in starts]
        a_rows = [builder.gep(self.a, [offset]) for offset in self.a_offsets]
        with ExitStack() as nest:
            k = along = INDEX(0)
            for count, stride in loops:
                index = nest.enter_context(cgutils.for_range(builder, count)).index
                k = builder.add(builder.mul(k, count), index)
                along = builder.add(along, builder.mul(index, stride))
            panel_row = builder.gep(self.panel, [builder.mul(k, INDEX(PANEL))])
            factors = [simd.load(panel_row, at) for at in range(len(self.masks))]
            for row, row_sums in zip(a_rows, sums, strict=True):
                entry = simd.splat(builder.load(builder.gep(row, [along])))
                for factor, total in zip(factors, row_sums, strict=True):
                    terms = entry, factor, builder.load(total)
                    builder.store(simd.call(f"fmuladd.v{SIMD_WIDTH}f32", VECTOR, *terms), total)
        return sums

    def store(self, sums: list[list[Any]], epilogue: Any) -> None:
        builder, simd = self.builder, self.simd

        def store_column(at: int, mask: Any) -> None:
            for kind in (IDENTITY, RELU, GATE):
                with builder.if_then(builder.icmp_signed("==", epilogue, INDEX(kind))):
                    for offset, row_sums in zip(self.out_offsets, sums, strict=True):
                        total = builder.load(row_sums[at])
                        if kind == RELU:
                            is_negative = builder.fcmp_ordered("<", total, ZEROS)
                            total = builder.select(is_negative, ZEROS, total)
                        elif kind == GATE:
                            keys = simd.load(builder.gep(self.key, [offset]), at, mask)
                            is_open = builder.fcmp_ordered(">", keys, ZEROS)
                            total = builder.select(is_open, total, ZEROS)
                        simd.store(total, builder.gep(self.out, [offset]), at, mask)

        for at in range(len(self.masks)):
            simd.masked_if_short(self.columns, at * SIMD_WIDTH, partial(store_column, at))


@intrinsic
def copy_panel_row(typing_context: Any, target: Any, source: Any, columns: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        simd = SimdBuilder(builder)
        target, source = address_of(builder, values[0]), address_of(builder, values[1])
        with builder.if_else(builder.icmp_signed(">=", values[2], INDEX(PANEL))) as branches:
            for is_partial, branch in enumerate(branches):
                with branch:
                    for half in (0, 1):
                        mask = simd.mask_below(values[2], half * SIMD_WIDTH) if is_partial else None
                        simd.store(simd.load(source, half, mask), target, half)

    return types.void(target, source, columns), generate
