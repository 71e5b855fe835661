"""The unit of a replay: one kernel applied to fixed buffers.

Every kernel has the signature `(buffers, sizes, start, stop, step)`. It computes rows `start` to
`stop` of its result, and `step` counts the replays of the tape.
"""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any, TypeAlias

import numba
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import has_a_cache, intrinsic
from minrisk.runtime.warning import FILTERS_LOCK

# A raw pointer inside compiled code: indexed like an array, with no bounds.
Pointer: TypeAlias = Any
Kernel: TypeAlias = Callable[[Pointer, Pointer, int, int, int], None]
PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3)

CACHE_LINE = 64
# A block of images has at least this many entries, and this many pixels for each channel, which
# repays loading a convolution's weights. A batch is still cut into this range of tasks.
BLOCK_ENTRIES, PIXELS_PER_CHANNEL, MIN_TASKS, MAX_TASKS = 2**15, 8, 4, 16


@dataclass
class Call:
    """`buffers` lists `writes`, `reads` and `reads_whole`, in that order.

    Row i of the result depends on row i of `reads` only, but on any part of `reads_whole`.
    `cycles` estimates the cost, for dividing the work among threads. A call on images is given a
    `block` of rows at a time. After its `buffers`, the kernel finds `scratch` buffers with so many
    float32 entries.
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
    scratch: tuple[int, ...] = ()

    @property
    def buffers(self) -> tuple[Array, ...]:
        return self.writes + self.reads + self.reads_whole

    @cached_property
    def accesses(self) -> list[tuple[int, int, int, bool, int]]:
        """For each buffer: its address, its bytes' bounds, whether it is written, and its rows.

        The rows are 0 unless a task keeps to its own. Plain tuples spare the garbage collector.
        """
        accesses, writes, by_rows = [], len(self.writes), len(self.writes) + len(self.reads)
        for position, buffer in enumerate(self.buffers):
            address = buffer.ctypes.data
            low, high = (
                (address, address + buffer.nbytes) if buffer.flags.forc else byte_bounds(buffer)
            )
            is_by_rows = position < by_rows and has_rows(buffer, self.rows)
            accesses.append((address, low, high, position < writes, self.rows * is_by_rows))
        return accesses


def has_rows(buffer: Array, rows: int) -> bool:
    if 0 in buffer.strides[1:]:
        buffer = buffer[:, *(slice(None if stride else 1) for stride in buffer.strides[1:])]
    return buffer.shape[:1] == (rows,) and buffer.flags.c_contiguous


class Callback:
    """A Python function as a kernel. Native code cannot raise, so an error waits in `error`."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.error: BaseException | None = None

        def kernel(*_: object) -> None:
            try:
                with np.errstate(all="ignore"):
                    function()
            except BaseException as error:
                self.error = error

        self._kernel = PROTOTYPE(kernel)
        self.address = ctypes.cast(self._kernel, ctypes.c_void_p).value or 0


_compiled: dict[str, Any] = {}


def kernel_address(
    kernel: Kernel, dtype: DTypeLike, variant: str = "", *, any_sum_order: bool = False
) -> int:
    """Compile a kernel for one type of number, or load it from the cache on disk.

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


def _reinterpretation(kind: Any) -> Callable[[Pointer], Pointer]:
    """For a kernel to read a buffer as numbers of another kind."""
    result = numba.types.CPointer(kind)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return intrinsic(lambda typing_context, pointer: (result(pointer), generate))


integers, unsigned_bytes = map(_reinterpretation, (numba.int64, numba.uint8))


@intrinsic
def unpack(typing_context: Any, pointer: Any, start: Any, count: Any) -> Any:
    """In a kernel, `pointer[start : start + count]` as a tuple. `count` must be a constant."""
    result = numba.types.UniTuple(pointer.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(values[0], [values[1]])
        return builder.load(builder.bitcast(first, context.get_value_type(result).as_pointer()))

    return result(pointer, numba.int64, count), generate


@intrinsic
def advanced(typing_context: Any, pointer: Any, offset: Any) -> Any:
    """In a kernel, `pointer[offset:]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, numba.int64), generate


def image_block(*maps: Array) -> int:
    """How many images a kernel takes at a time: few, so that their maps stay in cache.

    Calls are chained only if their blocks agree, so it goes by the largest map alone.
    """
    largest = max(maps, key=lambda one: one.size)
    rows, size, channels = len(largest), largest[0].size, largest.shape[-1]
    wanted = max(BLOCK_ENTRIES, PIXELS_PER_CHANNEL * channels**2) / size
    return min(1 << max(0, math.ceil(math.log2(wanted))), -(-rows // MIN_TASKS))


def task_rows(rows: int, block: int) -> int:
    """How many images a task takes, one block after another."""
    return -(-rows // (MAX_TASKS * block)) * block


def image_call(
    address: int,
    cycles: float,
    writes: tuple[Array, ...],
    reads: tuple[Array, ...],
    reads_whole: tuple[Array, ...] = (),
    sizes: tuple[int, ...] = (),
    scratch: tuple[int, ...] = (),
) -> Call:
    """A call whose rows are those of `reads`."""
    maps = [buffer for buffer in (*writes, *reads) if buffer.ndim > 2]
    block, rows = image_block(*maps) if maps else 0, len(reads[0])
    return Call(address, rows, cycles, writes, reads, reads_whole, sizes, None, block, scratch)


def allocate(shape: Shape, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, dtype=np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def strides_of(matrix: Array) -> tuple[int, int]:
    """The distances between rows and between columns, in entries."""
    return matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize
