"""Plans the memory of feature maps, which are most of what a convolutional network needs.

Maps that are never alive together share a place (liveness analysis, then first fit). A map that
only one chain of calls uses needs room for just one block of images on each thread, and so it
stays in cache from one block to the next.
"""

import math
import mmap
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

from minrisk.autodiff.replay.call import CACHE_LINE, Call, allocate, has_rows
from minrisk.runtime.arrays import Array, Shape

# What an address is measured from: nothing, the memory that all threads share, or a thread's own.
ABSOLUTE, SHARED, LOCAL, ORIGINS = range(4)
# A load waits for a store whose address agrees with its own modulo 4 KB. So maps have gaps between
# them, as they are often a multiple of that in size.
GAP = 19 * CACHE_LINE


class Workspace:
    """Tapes that never run at the same time can share one."""

    def __init__(self) -> None:
        self.temporaries: dict[int, Array] = {}
        self._memory = allocate((0,), np.uint8)

    def temporary(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An array that a tape may move. Its own pages take no memory unless they are used."""
        pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
        array = np.frombuffer(pages, dtype).reshape(shape)
        self.temporaries[array.ctypes.data] = array
        return array

    def memory(self, size: int) -> Array:
        if len(self._memory) < size:
            self._memory = allocate((size,), np.uint8)
        return self._memory


@dataclass
class _Lifetime:
    """Of a temporary: its first and last use, each as (stage, chain, call)."""

    array: Array
    first: tuple[int, int, int]
    last: tuple[int, int, int]
    block: int
    by_rows: bool = True
    can_move: bool = True
    offset: int = 0

    @property
    def is_local(self) -> bool:
        return self.by_rows and self.block > 0 and self.first[:2] == self.last[:2]

    @property
    def size(self) -> int:
        return _lines(self.array[: self.block if self.is_local else None].nbytes) + GAP

    def overlaps(self, other: "_Lifetime") -> bool:
        """A thread runs one chain at a time, but the chains of a stage may run together."""
        keys = 3 if self.is_local else 1
        return self.first[:keys] <= other.last[:keys] and other.first[:keys] <= self.last[:keys]


class MemoryPlan:
    """`stages` has the chains of each stage. A thread's own memory starts with kernels' scratch."""

    def __init__(self, workspace: Workspace, stages: Sequence[Sequence[Sequence[Call]]]) -> None:
        self._temporaries, self._starts = workspace.temporaries, sorted(workspace.temporaries)
        self._lifetimes: dict[int, _Lifetime] = {}
        scratch = 0
        for stage, chains in enumerate(stages):
            for chain, calls in enumerate(chains):
                for position, call in enumerate(calls):
                    self._note(call, (stage, chain, position))
                    scratch = max(scratch, scratch_offsets(call)[-1] if call.scratch else 0)
        movable = defaultdict[bool, list[_Lifetime]](list)
        for lifetime in self._lifetimes.values():
            if lifetime.can_move:
                movable[lifetime.is_local].append(lifetime)
        self.shared_bytes = _first_fit(movable[False], 0)
        self.local_bytes = _first_fit(movable[True], scratch)

    def locate(self, address: int) -> tuple[int, int, int]:
        """A buffer's origin, its offset from that, and the bytes in a row if it is local."""
        start = self._temporary_at(address)
        if start is None or not (lifetime := self._lifetimes[start]).can_move:
            return ABSOLUTE, address, 0
        if lifetime.is_local:
            return LOCAL, lifetime.offset, lifetime.array[0].nbytes
        return SHARED, lifetime.offset + address - start, 0

    def _temporary_at(self, address: int) -> int | None:
        if not (position := bisect_right(self._starts, address)):
            return None
        start = self._starts[position - 1]
        return start if address < start + self._temporaries[start].nbytes else None

    def _note(self, call: Call, use: tuple[int, int, int]) -> None:
        for address, *_, rows in call.accesses if self._starts else ():
            if (start := self._temporary_at(address)) is not None:
                array = self._temporaries[start]
                lifetime = self._lifetimes.setdefault(start, _Lifetime(array, use, use, call.block))
                lifetime.last = use
                lifetime.by_rows &= rows > 0 and has_rows(array, call.rows)
                # NumPy reads the array itself.
                lifetime.can_move &= call.callback is None


def scratch_offsets(call: Call) -> list[int]:
    """Where each of a call's scratch buffers starts in a thread's memory, and the last one ends."""
    return list(accumulate((_lines(4 * entries) for entries in call.scratch), initial=0))


def _lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _first_fit(lifetimes: list[_Lifetime], start: int) -> int:
    """Give each the lowest offset that is free while it lives, largest first. Returns the end."""
    placed: list[_Lifetime] = []
    for lifetime in sorted(lifetimes, key=lambda one: -one.size):
        lifetime.offset = start
        for other in sorted(filter(lifetime.overlaps, placed), key=lambda one: one.offset):
            if lifetime.offset + lifetime.size > other.offset:
                lifetime.offset = max(lifetime.offset, other.offset + other.size)
        placed.append(lifetime)
    return max((one.offset + one.size for one in placed), default=start)
