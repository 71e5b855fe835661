"""Kernels for elementwise operations, sums and maxima. They mirror the graph's NumPy functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike

from minrisk.autodiff.replay.call import Call, Pointer, image_block, kernel_address, unpack
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import helper, intrinsic

# Python's own literals are float64, and would drag float32 arithmetic up with them.
f32 = np.float32
ZERO, ONE, TWO = f32(0), f32(1), f32(2)
SHORT_ROW, SMALL_SIZE = 16, 256


@intrinsic
def _power_of_two(typing_context: Any, exponent: Any) -> Any:
    """As a float32, written bit by bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        bits = builder.shl(builder.add(builder.fptosi(values[0], word), word(127)), word(23))
        return builder.bitcast(bits, ir.FloatType())

    return types.float32(types.float32), generate


@helper
def _exp(x: Any) -> Any:
    """Range reduction to `2ⁿ · eʳ`, then Taylor's series. Unlike the C library's, it vectorises."""
    if not isinstance(x, np.float32):
        return math.exp(x)
    clipped = x if x > f32(-87.0) else f32(-87.0)
    clipped = clipped if clipped < f32(88.0) else f32(88.0)
    n = np.rint(clipped * f32(1 / math.log(2)))
    # ln 2 in two parts, of which the first multiplies n without rounding.
    r = clipped - n * f32(0.6875) - n * f32(math.log(2) - 0.6875)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = ONE + r * (ONE + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    result = series * _power_of_two(n)
    result = ZERO if x < f32(-87.0) else result
    return result if x <= f32(88.0) else x * f32(np.inf)


@helper
def _tanh(x: Any) -> Any:
    if not isinstance(x, np.float32):
        return math.tanh(x)
    square = x * x
    near_zero = x + x * square * (f32(-1 / 3) + square * (f32(2 / 15) + square * f32(-17 / 315)))
    elsewhere = ONE - TWO / (_exp(TWO * x) + ONE)
    return near_zero if square < f32(0.04) else elsewhere


def _silu_vjp(g: Any, x: Any) -> Any:
    sigmoid = ONE / (ONE + _exp(-x))
    return g * sigmoid * (ONE + x * (ONE - sigmoid))


# Each takes two numbers, so that one loop serves all. Those of one input ignore the second.
FORMULAS: dict[str, Callable[[Any, Any], Any]] = {
    "copy": lambda x, _: x,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "negative": lambda x, _: -x,
    "power": lambda x, exponent: x**exponent,
    "sqrt": lambda x, _: math.sqrt(x),
    "exp": lambda x, _: _exp(x),
    "log": lambda x, _: math.log(x),
    "log1p": lambda x, _: math.log1p(x),
    "expm1": lambda x, _: math.expm1(x),
    "sin": lambda x, _: math.sin(x),
    "cos": lambda x, _: math.cos(x),
    "erf": lambda x, _: math.erf(x),
    "sign": lambda x, _: ONE if x > ZERO else (-ONE if x < ZERO else x),
    "greater": lambda a, b: ONE if a > b else ZERO,
    "greater_equal": lambda a, b: ONE if a >= b else ZERO,
    "gate": lambda x, key: x if key > ZERO else ZERO,
    "abs": lambda x, _: abs(x),
    "maximum": lambda a, b: a if (a > b) | (a != a) else b,
    "relu": lambda x, _: ZERO if x < ZERO else x,
    "sigmoid": lambda x, _: ONE / (ONE + _exp(-x)),
    "silu": lambda x, _: x / (ONE + _exp(-x)),
    "silu_vjp": _silu_vjp,
    "tanh": lambda x, _: _tanh(x),
    "softplus": lambda x, _: max(x, ZERO) + math.log1p(_exp(-abs(x))),
}
for _name, _formula in FORMULAS.items():
    # Numba names its symbols after a function, so each needs a name of its own. Its cache key holds
    # the pickled formula, which is the same in every process only if that name can be imported.
    _formula.__qualname__ = f"formula_{_name}"
    globals()[_formula.__qualname__] = helper(_formula)


# On a few short rows these share a kernel, since one for each would take long to compile.
ARITHMETIC = "add", "subtract", "multiply", "divide"


@helper
def _arithmetic(position: int, a: Any, b: Any) -> Any:
    """The formula at a position in `ARITHMETIC`."""
    if position < 2:
        return a + b if position == 0 else a - b
    return a * b if position == 2 else a / b


def merged_axes(result: Shape, *operands: Array) -> list[tuple[int, ...]]:
    """The axes after the first, joined wherever all operands run on evenly from one to the next.

    Each is (length, the stride of each operand). `map_call` takes up to two.
    """
    axes: list[tuple[int, ...]] = []
    if result[1:] == (1,):
        return axes
    for length, *steps in zip(result[1:], *[_strides(one)[1:] for one in operands], strict=True):
        if axes and axes[-1][1:] == tuple(step * length for step in steps):
            axes[-1] = (axes[-1][0] * length, *steps)
        elif length > 1:
            axes.append((length, *steps))
    return axes


def _strides(operand: Array) -> list[int]:
    """In entries, and 0 along an axis that is broadcast."""
    axes, size = zip(operand.strides, operand.shape, strict=True), operand.itemsize
    return [stride // size if length > 1 else 0 for stride, length in axes]


def map_call(name: str, result: Array, first: Array, second: Array) -> Call:
    """Apply a formula to two arrays of any strides, which have the result's number of axes."""
    axes = merged_axes(result.shape, first, second)
    row_strides = _strides(first)[0], _strides(second)[0]
    middle, inner = [(1, 0, 0), (1, 0, 0), *(axes or [(1, *row_strides)])][-2:]
    width, *strides = inner
    is_flat = middle[0] == 1 and row_strides == (width * strides[0], width * strides[1])
    # A few short rows, as in a loss, are not worth compiling a kernel for each pair of strides.
    is_small = (width == 1 if is_flat else width < SHORT_ROW) and result.size < SMALL_SIZE
    is_shared = is_small and name in ARITHMETIC
    is_strided = is_shared or (is_small and not is_flat) or not set(strides) <= {0, 1}
    known = None if is_strided else strides
    address = _map_address(None if is_shared else name, result.dtype, is_flat, known)
    position = ARITHMETIC.index(name) if is_shared else -1
    rows, sizes = len(result), (*inner, *row_strides, *middle, position)
    block = image_block(result) if result.ndim > 2 else 0
    return Call(address, rows, result.size / 2, (result,), (first, second), (), sizes, block=block)


def _map_address(
    name: str | None, dtype: DTypeLike, is_flat: bool, strides: list[int] | None
) -> int:
    """Without a `name`, the kernel does any `ARITHMETIC`, and without `strides` it takes any.

    Those that are given are constants to Numba, so that the loop vectorises.
    """
    formula, is_shared, is_strided = FORMULAS[name or "copy"], name is None, strides is None
    a_stride, b_stride = strides or (2, 2)

    def flat(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        (out, a, b), width = unpack(buffers, 0, 3), sizes[0]
        a_column, b_column = unpack(sizes, 1, 2) if is_strided else (a_stride, b_stride)
        for k in range(start * width, stop * width):
            x, y = a[k * a_column], b[k * b_column]
            # Were the position read outside the loop, LLVM would copy the loop for each.
            out[k] = _arithmetic(sizes[8], x, y) if is_shared else formula(x, y)

    def nested(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
        (out, a, b), width = unpack(buffers, 0, 3), sizes[0]
        a_column, b_column = unpack(sizes, 1, 2) if is_strided else (a_stride, b_stride)
        a_row, b_row, height, a_middle, b_middle = unpack(sizes, 3, 5)
        for m in range(height):
            for row in range(start, stop):
                o = (row * height + m) * width
                i, j = row * a_row + m * a_middle, row * b_row + m * b_middle
                for k in range(width):
                    x, y = a[i + k * a_column], b[j + k * b_column]
                    out[o + k] = _arithmetic(sizes[8], x, y) if is_shared else formula(x, y)

    kernel = flat if is_flat else nested
    variant = f"{kernel.__name__}_{name or 'arithmetic'}_{a_stride}{b_stride}_"
    return kernel_address(kernel, dtype, variant)


def _sum_rows(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, x, width = buffers[0], buffers[1], sizes[0]
    for row in range(start, stop):
        total = 0.0
        for k in range(width):
            total += x[row * width + k]
        out[row] = total


def _max_rows(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, x, width = buffers[0], buffers[1], sizes[0]
    for row in range(start, stop):
        largest = x[row * width]
        for k in range(1, width):
            value = x[row * width + k]
            largest = value if (value > largest) | (value != value) else largest
        out[row] = largest


def _sum_columns(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, x, height, width, length = buffers[0], buffers[1], sizes[0], sizes[1], sizes[2]
    for k in range(start * length, stop * length):
        out[k] = ZERO
    for row in range(height):
        for k in range(start * length, stop * length):
            out[k] += x[row * width + k]


def reduce_rows(name: str, result: Array, matrix: Array) -> Call:
    """The "sum" or "max" of each row of a contiguous matrix."""
    kernel = {"sum": _sum_rows, "max": _max_rows}[name]
    address = kernel_address(kernel, result.dtype, any_sum_order=True)
    rows, width = matrix.shape
    return Call(address, rows, matrix.size, (result,), (matrix,), sizes=(width,))


def sum_columns(result: Array, matrix: Array, rows: int = 1) -> Call:
    """The result is shared among tasks as this many `rows`."""
    address = kernel_address(_sum_columns, result.dtype)
    sizes = *matrix.shape, result.size // rows
    return Call(address, rows, matrix.size / 4, (result.reshape(rows, -1),), (), (matrix,), sizes)
