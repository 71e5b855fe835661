"""The unit of a replay: one kernel applied to fixed buffers.

Every kernel has the signature `(buffers, sizes, start, stop, step)`. It computes rows `start` to
`stop` of its result, and `step` counts the replays of the tape.
"""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import has_a_cache, intrinsic
from minrisk.runtime.warning import FILTERS_LOCK

# A raw pointer inside compiled code: indexed like an array, with no bounds.
Pointer: TypeAlias = Any
Kernel: TypeAlias = Callable[[Pointer, Pointer, int, int, int], None]

CACHE_LINE = 64
# Fewer images would not fill a dense layer's tile. Each block keeps a copy of some gradients.
IMAGE_BLOCK, MAX_IMAGE_BLOCKS = 8, 16


@dataclass
class Call:
    """`buffers` lists `writes`, `reads` and `reads_whole`, in that order.

    Row i of the result depends on row i of `reads` only, but on any part of `reads_whole`.
    `cycles` estimates the cost, for dividing the work among threads. With a `block`, a task's rows
    start at a multiple of it.
    """

    address: int
    rows: int
    cycles: float
    writes: tuple[Array, ...]
    reads: tuple[Array, ...] = ()
    reads_whole: tuple[Array, ...] = ()
    sizes: tuple[int, ...] = ()
    callback: "Callback | None" = None
    block: int = 0

    @property
    def buffers(self) -> tuple[Array, ...]:
        return self.writes + self.reads + self.reads_whole


class Callback:
    """A Python function as a kernel. Native code cannot raise, so an error waits in `error`."""

    _PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3)

    def __init__(self, function: Callable[[], None]) -> None:
        self.error: BaseException | None = None

        def kernel(*_: object) -> None:
            try:
                with np.errstate(all="ignore"):
                    function()
            except BaseException as error:
                self.error = error

        self._kernel = self._PROTOTYPE(kernel)
        self.address = ctypes.cast(self._kernel, ctypes.c_void_p).value or 0


_compiled: dict[str, Any] = {}


def kernel_address(
    kernel: Kernel, dtype: DTypeLike, variant: str = "", *, any_sum_order: bool = False
) -> int:
    """Compile a kernel for one float type, or load it from the cache on disk.

    Closures over the same code need a `variant` each.
    """
    name = f"{kernel.__qualname__.partition('.')[0]}_{variant}{np.dtype(dtype).itemsize * 8}"
    with FILTERS_LOCK:
        if name not in _compiled:
            # Numba names symbols and cache files after the function. With a name of its own, no
            # variant can be mistaken for another, even when two processes compile at once.
            named = FunctionType(kernel.__code__, kernel.__globals__, closure=kernel.__closure__)
            named.__qualname__ = name
            pointer, integer = numba.types.CPointer, numba.int64
            buffers = pointer(pointer(numba.from_dtype(np.dtype(dtype))))
            _compiled[name] = numba.cfunc(
                numba.void(buffers, pointer(integer), integer, integer, integer),
                cache=has_a_cache(named),
                error_model="numpy",
                fastmath={"contract", "reassoc"} if any_sum_order else {"contract"},
            )(named)
        return int(_compiled[name].address)


@intrinsic
def integers(typing_context: Any, pointer: Any) -> Any:
    """In a kernel, read a buffer as int64."""
    result = numba.types.CPointer(numba.int64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(pointer), generate


@intrinsic
def unpack(typing_context: Any, pointer: Any, start: Any, count: Any) -> Any:
    """In a kernel, `pointer[start : start + count]` as a tuple. `count` must be a constant."""
    result = numba.types.UniTuple(pointer.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(values[0], [values[1]])
        return builder.load(builder.bitcast(first, context.get_value_type(result).as_pointer()))

    return result(pointer, numba.int64, count), generate


@intrinsic
def pointer_to(typing_context: Any, array: Any) -> Any:
    """In a kernel, an array's first whole cache line. The array lives only until its last use."""
    result = numba.types.CPointer(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, word = context.make_array(array)(context, builder, values[0]).data, ir.IntType(64)
        end_of_line = builder.add(builder.ptrtoint(data, word), word(CACHE_LINE - 1))
        return builder.inttoptr(builder.and_(end_of_line, word(-CACHE_LINE)), data.type)

    return result(array), generate


def image_block(rows: int) -> int:
    """How many images of a batch a task takes: few, so that their feature maps stay in cache."""
    if rows < 4 * IMAGE_BLOCK:
        return -(-rows // 4)
    return -(-rows // (MAX_IMAGE_BLOCKS * IMAGE_BLOCK)) * IMAGE_BLOCK


def image_call(
    address: int,
    cycles: float,
    writes: tuple[Array, ...],
    reads: tuple[Array, ...],
    reads_whole: tuple[Array, ...] = (),
    sizes: tuple[int, ...] = (),
) -> Call:
    """A call whose rows are the images of `reads`."""
    rows = len(reads[0])
    return Call(address, rows, cycles, writes, reads, reads_whole, sizes, block=image_block(rows))


def allocate(shape: Shape, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, dtype=np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def strides_of(matrix: Array) -> tuple[int, int]:
    """The distances between rows and between columns, in entries."""
    return matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize
