"""The native loop that runs a tape's tasks, on one thread or several.

The main thread announces each stage with a rising ticket. Any thread may claim a task, and the
main one waits only for claimed tasks, so a worker that the system has paused holds nothing up.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from minrisk.autodiff.replay.call import PROTOTYPE, Pointer, advanced, kernel_address, unpack
from minrisk.autodiff.replay.workspace import ORIGINS
from minrisk.runtime.native import intrinsic

# The slots of the threads' shared counters are a cache line apart, to avoid false sharing.
SLOT = 8
TICKET, FINISHED, CLAIMS = 0, SLOT, 2 * SLOT
ENDED = -1
SPINS_BEFORE_YIELDING = 2**11

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
YIELD_ADDRESS = ctypes.cast(_yield, ctypes.c_void_p).value or 0


@intrinsic
def _call(typing_context: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        operands = cgutils.unpack_tuple(builder, values[1])
        function = ir.FunctionType(ir.VoidType(), [word.type for word in operands])
        builder.call(builder.inttoptr(values[0], function.as_pointer()), operands)

    return types.void(address, arguments), generate


@intrinsic
def _atomic(typing_context: Any, action: Any, counters: Any, slot: Any, value: Any) -> Any:
    """Apply "load", "xchg", "add" or "max" to a slot, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.gep(values[1], [values[2]])
        if action.literal_value == "load":
            return builder.load_atomic(address, "acquire", align=8)
        return builder.atomic_rmw(action.literal_value, address, values[3], "acq_rel")

    return types.int64(action, counters, types.int64, types.int64), generate


def _run(buffers: Pointer, sizes: Pointer, first_step: int, last_step: int, thread: int) -> None:
    """Run as the main thread if `thread` is 0, and otherwise as a worker.

    A row of `calls` is (kernel, first argument, number of buffers, whether any may move). One of
    `tasks` is (first call, last call, first row, last row, rows at a time), and `stages` holds the
    boundaries between the stages' tasks. An argument has an entry in `origins`, `values` and
    `row_bytes`. It is a size, or a buffer as `MemoryPlan.locate` gives it. A thread's row of
    `rooms` has its origins of addresses, and then room for a call's buffers.
    """
    calls, tasks, stages, origins, values, row_bytes, counters, rooms = unpack(buffers, 0, 8)
    stage_count, threads, room_size, yield_address = unpack(sizes, 0, 4)
    own, ticket = advanced(rooms, thread * room_size), first_step * stage_count
    while True:
        if thread == 0:
            ticket += 1
            if ticket > last_step * stage_count:
                _atomic("xchg", counters, TICKET, ENDED)
                return
        else:
            seen, spins = ticket, 0
            while (ticket != ENDED) & (ticket <= seen):
                ticket = _atomic("load", counters, TICKET, 0)
                spins += 1
                if spins & (SPINS_BEFORE_YIELDING - 1) == 0:
                    _call(yield_address, ())
            if ticket == ENDED:
                return

        step = (ticket - 1) // stage_count
        first, end = unpack(stages, ticket - 1 - step * stage_count, 2)
        count = end - first
        is_shared = (threads > 1) & (count > 1)
        if is_shared & (thread == 0):
            _atomic("xchg", counters, FINISHED, 0)
            _atomic("xchg", counters, TICKET, ticket)
        # Work stealing: a thread starts with its own share, which is likely still in its cache.
        share = thread * count // threads
        for turn in range(share, share + count):
            task = turn - count * (turn >= count)
            if is_shared and _atomic("max", counters, CLAIMS + task * SLOT, ticket) >= ticket:
                continue
            first_call, last_call, start, last_row, block = unpack(tasks, 5 * (first + task), 5)
            while start < last_row:
                stop = start + block if start + block < last_row else last_row
                for call in range(first_call, last_call):
                    kernel, at, length, moves = unpack(calls, 4 * call, 4)
                    own_buffers = advanced(own, ORIGINS) if moves else advanced(values, at)
                    for k in range(at, at + length * moves):
                        # A local buffer holds only this block, so its row 0 lies before it.
                        own_buffers[k - at] = own[origins[k]] + values[k] - start * row_bytes[k]
                    _call(kernel, (own_buffers, advanced(values, at + length), start, stop, step))
                start = stop
            if is_shared:
                _atomic("add", counters, FINISHED, 1)
        spins = 0
        while is_shared & (thread == 0) and _atomic("load", counters, FINISHED, 0) < count:
            spins += 1
            if spins & (SPINS_BEFORE_YIELDING - 1) == 0:
                _call(yield_address, ())


@cache
def native_loop() -> Callable[[int, int, int, int, int], None]:
    """It takes pointers, as a kernel does: with arrays, it would take thrice as long to compile."""
    return PROTOTYPE(kernel_address(_run, np.int64))
