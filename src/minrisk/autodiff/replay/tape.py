"""Schedules calls as stages of parallel tasks, and runs them in the native loop.

Calls that only hand each other rows are chained, and a task takes one block of rows through a
whole chain while it is in cache. So a network's forward and backward pass need no synchronisation.
Images go through a chain a few at a time, with their maps in the places that a `MemoryPlan` gives.
The blocks depend on shapes alone, which is why the number of threads cannot change a result.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from minrisk.autodiff.replay import runner
from minrisk.autodiff.replay.call import Call, task_rows
from minrisk.autodiff.replay.microkernel import TILE_ROWS
from minrisk.autodiff.replay.workspace import (
    ABSOLUTE,
    LOCAL,
    ORIGINS,
    SHARED,
    MemoryPlan,
    Workspace,
    scratch_offsets,
)
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.threads import ThreadPool

# With less work in a task, or for each thread in a step, handing it over costs more than it saves.
MIN_TASK_CYCLES, MIN_THREAD_CYCLES = 50_000, 300_000
BLOCK_ROWS, MAX_BLOCKS = 4 * TILE_ROWS, 32
# Python regains control this often, so that Ctrl-C works.
MAX_NATIVE_CYCLES = 5e8


class Tape:
    """Runs calls as if in the given order. It keeps their buffers alive."""

    def __init__(self, calls: Sequence[Call], workspace: Workspace | None = None) -> None:
        self.calls, self.workspace = list(calls), workspace or Workspace()
        self.cycles = sum(call.cycles for call in calls)
        self._callbacks = [call.callback for call in calls if call.callback]
        schedule = _schedule(calls)
        self.plan = MemoryPlan(self.workspace, schedule)
        arguments: list[list[int]] = [[], [], []]
        table: list[tuple[int, int, int, bool]] = []
        tasks: list[tuple[int, ...]] = []
        stages = [0]
        for stage in schedule:
            for chain in stage:
                table += [self._add_arguments(call, arguments) for call in chain]
                tasks += [(len(table) - len(chain), len(table), *rows) for rows in _tasks(chain)]
            stages.append(len(tasks))
        self._tables = [np.array(rows, np.int64) for rows in (table, tasks, stages, *arguments)]
        self._addresses, self._stage_count = (
            [one.ctypes.data for one in self._tables],
            len(schedule),
        )
        self._max_tasks = int(np.diff(stages).max())
        # With a cache line to spare, so that no two threads write to the same one.
        self._room_size = ORIGINS + max(count for _, _, count, _ in table) + runner.SLOT

    def _add_arguments(self, call: Call, arguments: list[list[int]]) -> tuple[int, int, int, bool]:
        """Append a call's buffers and sizes, and return its row in the runner's table of calls."""
        origins, values, row_bytes = arguments
        moves, first = bool(call.scratch or self.workspace.temporaries), len(values)
        if moves:
            buffers = [self.plan.locate(access[0]) for access in call.accesses]
            buffers += [(LOCAL, offset, 0) for offset in scratch_offsets(call)[:-1]]
            for row, entries in zip(arguments, zip(*buffers, strict=True), strict=True):
                row += entries
        else:
            values += [access[0] for access in call.accesses]
        count = len(values) - first
        values += call.sizes
        origins += [ABSOLUTE] * (len(values) - len(origins))
        row_bytes += [0] * (len(values) - len(row_bytes))
        return call.address, first, count, moves

    def run(self, pool: ThreadPool, first_step: int = 0, last_step: int = 1) -> None:
        """Replay once for each step in the range."""
        max_steps = max(1, int(MAX_NATIVE_CYCLES / (self.cycles + 100 * len(self.calls))))
        for step in range(first_step, last_step, max_steps):
            pool.raise_if_cancelled()
            self._run_natively(step, min(step + max_steps, last_step), pool)
            for callback in self._callbacks:
                if callback.error:
                    raise callback.error

    def _run_natively(self, first_step: int, last_step: int, pool: ThreadPool) -> None:
        counters = np.zeros(runner.CLAIMS + self._max_tasks * runner.SLOT, dtype=np.int64)
        threads = max(1, min(pool.size, self._max_tasks, int(self.cycles // MIN_THREAD_CYCLES)))
        shared, local = self.plan.shared_bytes, self.plan.local_bytes
        memory = self.workspace.memory(shared + threads * local)
        rooms, origin = np.zeros((threads, self._room_size), np.int64), memory.ctypes.data
        rooms[:, SHARED] = origin
        rooms[:, LOCAL] = [origin + shared + thread * local for thread in range(threads)]
        buffers = *self._addresses, counters.ctypes.data, rooms.ctypes.data
        sizes = self._stage_count, threads, self._room_size, runner.YIELD_ADDRESS
        words, loop = np.array(buffers + sizes, np.int64), runner.native_loop()

        def run(thread: int, *kept_alive: object) -> None:
            first = words.ctypes.data
            loop(first, first + words.itemsize * len(buffers), first_step, last_step, thread)

        try:
            for thread in range(1, threads):
                # A worker may start late, and then still reads these.
                pool.executor.submit(run, thread, self._tables, counters, rooms)
            run(0)
        finally:
            counters[runner.TICKET] = runner.ENDED


def _tasks(chain: list[Call]) -> list[tuple[int, int, int]]:
    """The first and last row of each, and how many it takes through the chain at a time."""
    rows, block, cycles = chain[0].rows, chain[0].block, sum(call.cycles for call in chain)
    if block:
        size = task_rows(rows, block)
    else:
        count = max(1, min(int(cycles // MIN_TASK_CYCLES), MAX_BLOCKS))
        # One costly block is halved, so that it need not run on one thread.
        unit = BLOCK_ROWS // (2 if rows <= BLOCK_ROWS and cycles > MIN_THREAD_CYCLES else 1)
        size = -(-rows // (count * unit)) * unit
    return [(start, min(start + size, rows), block or size) for start in range(0, rows, size)]


def _schedule(calls: Sequence[Call]) -> list[list[list[Call]]]:
    """Put each call in the earliest stage that its data dependencies allow, chained by its rows."""
    accesses = itertools.chain.from_iterable(access for call in calls for access in call.accesses)
    _, low, high, writes, own_rows = np.fromiter(accesses, np.int64).reshape(-1, 5).T
    call_of = np.repeat(np.arange(len(calls)), [len(call.accesses) for call in calls])
    blocks = np.array([call.block for call in calls])[call_of]
    earlier, current = _overlapping_pairs(low, high)
    conflicts = (call_of[earlier] < call_of[current]) & ((writes[earlier] | writes[current]) > 0)
    earlier, current = earlier[conflicts], current[conflicts]
    chained = own_rows[current] > 0
    for column in (low, high, own_rows, blocks):
        chained &= column[current] == column[earlier]
    stage_of = [0] * len(calls)
    dependencies = call_of[current].tolist(), call_of[earlier].tolist(), (~chained).tolist()
    for later, before, gap in zip(*dependencies, strict=True):
        stage_of[later] = max(stage_of[later], stage_of[before] + gap)

    stages = [defaultdict[Shape, list[Call]](list) for _ in range(max(stage_of) + 1)]
    for call, stage in zip(calls, stage_of, strict=True):
        stages[stage][call.rows, call.block].append(call)
    return [list(chains.values()) for chains in stages]


def _overlapping_pairs(low: Array, high: Array) -> tuple[Array, Array]:
    """The indices `i < j` of the intervals that overlap, in the order of `j`.

    By a sweep, since a deep network has too many for a table of all pairs. Sorted by their starts,
    an interval overlaps those after it that start before its end.
    """
    order, places = np.argsort(low), np.arange(len(low))
    counts = np.maximum(np.searchsorted(low[order], high[order]) - places - 1, 0)
    first = np.repeat(places, counts)
    second = np.arange(len(first)) + np.repeat(places + 1 + counts - np.cumsum(counts), counts)
    i, j = np.sort([order[first], order[second]], axis=0)
    by_later = np.argsort(j)
    return i[by_later], j[by_later]
