"""Schedules calls as stages of parallel tasks, and runs them in the native loop.

Calls that only hand each other rows are chained, and a task takes one block of rows through a
whole chain while it is in cache. So a network's forward and backward pass need no synchronisation.
The blocks depend on shapes alone, which is why the number of threads cannot change a result.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.lib.array_utils import byte_bounds

from minrisk.autodiff.replay import runner
from minrisk.autodiff.replay.call import Call
from minrisk.autodiff.replay.microkernel import TILE_ROWS
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import ThreadPool

# With less work in a task, or for each thread in a step, handing it over costs more than it saves.
MIN_TASK_CYCLES, MIN_THREAD_CYCLES = 50_000, 300_000
BLOCK_ROWS, MAX_BLOCKS = 4 * TILE_ROWS, 32
# Python regains control this often, so that Ctrl-C works.
MAX_NATIVE_CYCLES = 5e8


class Tape:
    """Runs calls as if in the given order. It keeps their buffers alive."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = list(calls)
        self.cycles = sum(call.cycles for call in calls)
        self._arguments: list[Array] = []
        table: list[tuple[int, int, int]] = []
        tasks: list[tuple[int, ...]] = []
        stages = [0]
        for stage in _schedule(calls):
            for chain in stage.values():
                first = len(table)
                table += map(self._addresses, chain)
                tasks += [(first, len(table), *block) for block in _row_blocks(chain)]
            stages.append(len(tasks))
        self._tables = [np.array(rows, dtype=np.int64) for rows in (table, tasks, stages)]
        self._max_tasks = int(np.diff(stages).max())

    def _addresses(self, call: Call) -> tuple[int, int, int]:
        """Those of a call's kernel, its buffers and its sizes."""
        addresses = [buffer.ctypes.data for buffer in call.buffers]
        arguments = np.array([*addresses, *call.sizes], dtype=np.int64)
        self._arguments.append(arguments)
        start = arguments.ctypes.data
        return call.address, start, start + len(addresses) * arguments.itemsize

    def run(self, pool: ThreadPool, first_step: int = 0, last_step: int = 1) -> None:
        """Replay once for each step in the range."""
        max_steps = max(1, int(MAX_NATIVE_CYCLES / (self.cycles + 100 * len(self.calls))))
        for step in range(first_step, last_step, max_steps):
            pool.raise_if_cancelled()
            self._run_natively(step, min(step + max_steps, last_step), pool)
            for call in self.calls:
                if call.callback and call.callback.error:
                    raise call.callback.error

    def _run_natively(self, first_step: int, last_step: int, pool: ThreadPool) -> None:
        counters = np.zeros(runner.CLAIMS + self._max_tasks * runner.SLOT, dtype=np.int64)
        calls, tasks, stages = self._tables
        run = partial(runner.run, calls, tasks, stages, first_step, last_step, counters)
        threads = max(1, min(pool.size, self._max_tasks, int(self.cycles // MIN_THREAD_CYCLES)))
        try:
            for thread in range(1, threads):
                pool.executor.submit(run, thread, threads, runner.YIELD_ADDRESS)
            run(0, threads, runner.YIELD_ADDRESS)
        finally:
            counters[runner.TICKET] = runner.ENDED


def _row_blocks(chain: list[Call]) -> list[tuple[int, int]]:
    rows, cycles = chain[0].rows, sum(call.cycles for call in chain)
    count = max(1, min(int(cycles // MIN_TASK_CYCLES), MAX_BLOCKS))
    block = max(call.block for call in chain) or BLOCK_ROWS
    size = -(-rows // (count * block)) * block
    return [(start, min(start + size, rows)) for start in range(0, rows, size)]


def _schedule(calls: Sequence[Call]) -> list[dict[int, list[Call]]]:
    """Put each call in the earliest stage that its data dependencies allow, chained by its rows."""
    accesses = [(i, *access) for i, call in enumerate(calls) for access in _accesses(call)]
    call_of, low, high, writes, own_rows = np.array(accesses, dtype=np.int64).T
    overlaps = (call_of < call_of[:, None]) & (low < high[:, None]) & (low[:, None] < high)
    current, earlier = np.nonzero(overlaps & ((writes | writes[:, None]) > 0))
    chained = own_rows[current] > 0
    for column in (low, high, own_rows):
        chained &= column[current] == column[earlier]
    stage_of = [0] * len(calls)
    dependencies = np.column_stack([call_of[current], call_of[earlier], ~chained])
    for later, before, gap in dependencies.tolist():
        stage_of[later] = max(stage_of[later], stage_of[before] + gap)

    stages: list[dict[int, list[Call]]] = [defaultdict(list) for _ in range(max(stage_of) + 1)]
    for call, stage in zip(calls, stage_of, strict=True):
        stages[stage][call.rows].append(call)
    return stages


def _accesses(call: Call) -> Iterator[tuple[int, int, bool, int]]:
    """Per buffer: its bytes, whether it is written, and its rows if a task keeps to its own."""
    for position, buffer in enumerate(call.buffers):
        by_row = position < len(call.writes) + len(call.reads) and _has_rows(buffer, call.rows)
        yield *byte_bounds(buffer), position < len(call.writes), call.rows if by_row else 0


def _has_rows(buffer: Array, rows: int) -> bool:
    if 0 in buffer.strides[1:]:
        buffer = buffer[:, *(slice(None if stride else 1) for stride in buffer.strides[1:])]
    return buffer.shape[:1] == (rows,) and buffer.flags.c_contiguous
