"""Vectors of float32 numbers in one SIMD register, which Numba has no syntax for.

A loop over a pixel's channels is too short for the compiler to vectorise, so kernels say how.
`SimdBuilder` writes LLVM instructions. The functions below it are for kernels in plain Numba,
where vectors take `+`, `-` and `*`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import lower_builtin, models, register_model, type_callable

from minrisk.runtime.native import intrinsic

# The same features that Numba compiles for, and keys its cache by.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
SIMD_WIDTH = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

INDEX = ir.IntType(64)
VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
ZEROS = ir.Constant(VECTOR, None)


class SimdBuilder:
    """Writes LLVM instructions on vectors."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        indices = ir.Constant(ir.VectorType(ir.IntType(32), SIMD_WIDTH), lanes)
        return self.builder.shuffle_vector(first, second, indices)

    def splat(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, SIMD_WIDTH), None)
        single = self.builder.insert_element(empty, scalar, INDEX(0))
        return self.shuffle(single, empty, [0] * SIMD_WIDTH)

    def mask_below(self, count: Any, first: int = 0) -> Any:
        lanes = ir.Constant(
            ir.VectorType(INDEX, SIMD_WIDTH), list(range(first, first + SIMD_WIDTH))
        )
        return self.builder.icmp_signed("<", lanes, self.splat(count))

    def at(self, pointer: Any, vectors: int) -> Any:
        start = self.builder.bitcast(pointer, VECTOR.as_pointer())
        return self.builder.gep(start, [INDEX(vectors)])

    def load(self, pointer: Any, vectors: int, mask: Any = None) -> Any:
        address = self.at(pointer, vectors)
        if mask is None:
            return self.builder.load(address, align=4)
        name = f"masked.load.v{SIMD_WIDTH}f32.p0"
        return self.call(name, VECTOR, address, ir.IntType(32)(4), mask, ZEROS)

    def store(self, value: Any, pointer: Any, vectors: int, mask: Any = None) -> None:
        address = self.at(pointer, vectors)
        if mask is None:
            self.builder.store(value, address, align=4)
        else:
            name = f"masked.store.v{SIMD_WIDTH}f32.p0"
            self.call(name, ir.VoidType(), value, address, ir.IntType(32)(4), mask)

    def masked_if_short(self, count: Any, first: int, emit: Callable[[Any], None]) -> None:
        """Without AVX-512, a masked store can cost as much as twenty plain ones."""
        is_full = self.builder.icmp_signed(">=", count, INDEX(first + SIMD_WIDTH))
        with self.builder.if_else(is_full, likely=True) as (full, short):
            with full:
                emit(None)
            with short:
                emit(self.mask_below(count, first))


class _Vector(types.Type):  # type: ignore[misc]
    pass


_NUMBA_VECTOR = _Vector("float32_vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    def result_type(a: Any, b: Any) -> Any:
        return a if a == b == _NUMBA_VECTOR else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=["contract"])

    type_callable(operation)(lambda context: result_type)
    lower_builtin(operation, _Vector, _Vector)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def splat(typing_context: Any, number: Any) -> Any:
    """A number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return SimdBuilder(builder).splat(values[0])

    return _NUMBA_VECTOR(types.float32), generate


@intrinsic
def load(typing_context: Any, pointer: Any, offset: Any, count: Any) -> Any:
    """Up to `count` numbers. Any other lanes are 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        simd, address = SimdBuilder(builder), builder.gep(values[0], [values[1]])
        vector = cgutils.alloca_once(builder, VECTOR)
        simd.masked_if_short(
            values[2], 0, lambda mask: builder.store(simd.load(address, 0, mask), vector)
        )
        return builder.load(vector)

    return _NUMBA_VECTOR(pointer, types.int64, types.int64), generate


@intrinsic
def store(typing_context: Any, pointer: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Up to `count` numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        simd, address = SimdBuilder(builder), builder.gep(values[0], [values[1]])
        simd.masked_if_short(values[2], 0, lambda mask: simd.store(values[3], address, 0, mask))

    return types.void(pointer, types.int64, types.int64, _NUMBA_VECTOR), generate


@intrinsic
def where_greater(typing_context: Any, a: Any, b: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes where `a > b`, and `other` in the rest, which includes NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return _NUMBA_VECTOR(a, b, chosen, other), generate


@intrinsic
def maximum(typing_context: Any, a: Any, b: Any) -> Any:
    """As in NumPy, it is NaN wherever either is."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_nan = builder.fcmp_unordered("!=", values[0], values[0])
        return builder.select(builder.or_(builder.fcmp_ordered(">", *values), is_nan), *values)

    return _NUMBA_VECTOR(a, b), generate


@intrinsic
def first_lanes(typing_context: Any, vector: Any, count: Any) -> Any:
    """With 0 in all lanes from `count` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(SimdBuilder(builder).mask_below(values[1]), values[0], ZEROS)

    return _NUMBA_VECTOR(vector, types.int64), generate


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        simd, (total,), distance = SimdBuilder(builder), values, SIMD_WIDTH
        while distance := distance // 2:
            partners = [lane ^ distance for lane in range(SIMD_WIDTH)]
            total = builder.fadd(total, simd.shuffle(total, total, partners))
        return builder.extract_element(total, INDEX(0))

    return types.float32(vector), generate
