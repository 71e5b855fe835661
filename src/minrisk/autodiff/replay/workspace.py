"""Shares the buffers of feature maps, which are most of a convolutional network's memory.

A buffer is free again once its last reader has run (liveness analysis). Only maps of one shape
share it, so each image keeps its place, and tasks on different images never meet.
"""

import math
from collections import defaultdict

import numpy as np

from minrisk.autodiff.replay.call import allocate
from minrisk.runtime.arrays import Array, Shape

# A load waits for a store whose address agrees with its own modulo 4 KB, as those of large arrays
# do. So buffers of one shape start this many entries apart.
STAGGER = 304


class Workspace:
    """Tapes that never run at the same time can share one."""

    def __init__(self) -> None:
        self._buffers = defaultdict[tuple[Shape, str], list[Array]](list)
        self._free: dict[tuple[Shape, str], list[Array]] = {}
        self._taken: dict[int, Array] = {}

    def start_tape(self) -> None:
        self._free = defaultdict(list, {key: own[::-1] for key, own in self._buffers.items()})

    def take(self, shape: Shape, dtype: np.dtype[np.generic]) -> Array:
        """The buffer that was freed last, which is the likeliest to be in cache."""
        free = self._free[shape[1:], dtype.char]
        if large_enough := [at for at, buffer in enumerate(free) if len(buffer) >= shape[0]]:
            buffer = free.pop(large_enough[-1])
        else:
            own = self._buffers[shape[1:], dtype.char]
            skipped = len(own) * STAGGER
            buffer = allocate((skipped + math.prod(shape),), dtype)[skipped:].reshape(shape)
            own.append(buffer)
        self._taken[buffer.ctypes.data] = buffer
        return buffer[: shape[0]]

    def release(self, rows: Array) -> None:
        buffer = self._taken[rows.ctypes.data]
        self._free[buffer.shape[1:], buffer.dtype.char].append(buffer)
