"""The native loop that runs a tape's tasks, on one thread or several.

The main thread announces each stage with a rising ticket. Any thread may claim a task, and the
main one waits only for claimed tasks, so a worker that the system has paused holds nothing up.
"""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from minrisk.autodiff.replay.workspace import LOCAL, ORIGINS, SHARED
from minrisk.runtime.arrays import Array
from minrisk.runtime.native import compiled, helper, intrinsic

# The slots of the threads' shared counters are a cache line apart, to avoid false sharing.
SLOT = 8
TICKET, FINISHED, CLAIMS = 0, SLOT, 2 * SLOT
ENDED = -1
SPINS_BEFORE_YIELDING = 2000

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
        array = context.make_array(counters)(context, builder, values[1])
        address = builder.gep(array.data, [values[2]])
        if action.literal_value == "load":
            return builder.load_atomic(address, "acquire", align=8)
        return builder.atomic_rmw(action.literal_value, address, values[3], "acq_rel")

    return types.int64(action, counters, types.int64, types.int64), generate


@helper
def _run_task(calls: Array, task: Array, arguments: Array, own: Array, step: int) -> None:
    for start in range(task[2], task[3], task[4]):
        for call in range(task[0], task[1]):
            kernel, first, count = calls[call, 0], calls[call, 1], calls[call, 2]
            buffers = np.int64(arguments.ctypes.data) + 8 * (arguments.shape[1] + first)
            sizes = buffers + 8 * count
            if calls[call, 3]:
                buffers = np.int64(own.ctypes.data) + 8 * ORIGINS
                for at in range(first, first + count):
                    # A local buffer holds only this block, so its row 0 lies before it.
                    address = own[arguments[0, at]] + arguments[1, at] - start * arguments[2, at]
                    own[ORIGINS + at - first] = address
            _call(kernel, (buffers, sizes, start, min(start + task[4], task[3]), step))


@compiled
def run(
    calls: Array,
    tasks: Array,
    stages: Array,
    arguments: Array,
    memory: Array,
    first_step: int,
    last_step: int,
    counters: Array,
    yield_address: int,
    thread: int,
    threads: int,
    local_start: int,
    own: Array,
) -> None:
    """Run as the main thread if `thread` is 0, and otherwise as a worker.

    A row of `calls` is (kernel, first argument, number of buffers, whether any may be in `memory`).
    One of `tasks` is (first call, last call, first row, last row, rows at a time), and `stages`
    holds the boundaries between the stages' tasks. A column of `arguments` is a size, or a buffer
    as `MemoryPlan.locate` gives it. `own` is room for the thread's origins of addresses, and then
    for a call's buffers. Allocating it here would double the time to compile.
    """
    own[SHARED] = memory.ctypes.data
    own[LOCAL] = own[SHARED] + local_start
    stage_count = len(stages) - 1
    ticket = first_step * stage_count
    while True:
        if thread == 0:
            ticket += 1
            if ticket > last_step * stage_count:
                _atomic("xchg", counters, TICKET, ENDED)
                return
        else:
            seen, spins = ticket, 0
            while ticket != ENDED and ticket <= seen:
                ticket = _atomic("load", counters, TICKET, 0)
                spins += 1
                if spins % SPINS_BEFORE_YIELDING == 0:
                    _call(yield_address, ())
            if ticket == ENDED:
                return

        step, stage = divmod(ticket - 1, stage_count)
        first, count = stages[stage], stages[stage + 1] - stages[stage]
        if threads == 1 or count == 1:
            for task in range(first, first + count):
                _run_task(calls, tasks[task], arguments, own, step)
            continue

        if thread == 0:
            _atomic("xchg", counters, FINISHED, 0)
            _atomic("xchg", counters, TICKET, ticket)
        # Work stealing: a thread starts with its own share, which is likely still in its cache.
        for turn in range(count):
            task = (turn + thread * count // threads) % count
            if _atomic("max", counters, CLAIMS + task * SLOT, ticket) < ticket:
                _run_task(calls, tasks[first + task], arguments, own, step)
                _atomic("add", counters, FINISHED, 1)
        spins = 0
        while thread == 0 and _atomic("load", counters, FINISHED, 0) < count:
            spins += 1
            if spins % SPINS_BEFORE_YIELDING == 0:
                _call(yield_address, ())
