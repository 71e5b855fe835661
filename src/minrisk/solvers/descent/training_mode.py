"""What only a training pass does: dropout, noise, and the update of running statistics.

In inverted dropout each unit is 0 with probability `p`, and otherwise is scaled by `1 / (1 − p)`.
Srivastava and others (2014), Dropout: a simple way to prevent neural networks from overfitting.
"""

from typing import Any

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.graph import Leaf
from minrisk.autodiff.replay.call import Call, Pointer, allocate, integers, kernel_address
from minrisk.autodiff.replay.elementwise import map_call
from minrisk.layers.mode import Mode
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import helper

u32 = np.uint32


@helper
def _hash(number: Any) -> Any:
    """MurmurHash3's finaliser. A hash of each entry's index vectorises, unlike a generator."""
    number = u32(u32(number ^ (number >> u32(16))) * u32(0x85EBCA6B))
    number = u32(u32(number ^ (number >> u32(13))) * u32(0xC2B2AE35))
    return u32(number ^ (number >> u32(16)))


def _draw_mask(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    mask, seed, dropped, kept = buffers[0], integers(buffers[1])[0], buffers[2][0], buffers[2][1]
    width, layer, threshold = sizes[0], sizes[1], u32(sizes[2])
    first = _hash(u32(_hash(u32(seed + step)) + layer))
    for i in range(start * width, stop * width):
        mask[i] = dropped if _hash(u32(first + u32(i))) < threshold else kept


def _draw_uniform(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    noise, seed, width, layer = buffers[0], integers(buffers[1])[0], sizes[0], sizes[1]
    first = _hash(u32(_hash(u32(seed + step)) + layer))
    for i in range(start * width, stop * width):
        # With 23 bits, not even float32 rounds to 0 or 1.
        noise[i] = ((_hash(u32(first + u32(i))) >> u32(9)) + 0.5) / 2**23


class TrainingMode(Mode):
    """Collects the calls that a graph needs before and after it. Masks depend on `seed[0]`."""

    training = True

    def __init__(self, seed: Array, dtype: type[np.floating], rate: float) -> None:
        self.seed, self.dtype, self.rate = seed, dtype, rate
        self.mask_calls: list[Call] = []
        # Each new value goes to a buffer first, since the backward pass may need the old one.
        self.new_statistics: list[tuple[ad.Node, Array]] = []
        self.update_calls: list[Call] = []

    def __call__(self, units: ad.Node) -> ad.Node:
        return self.drop(units, self.rate)

    def drop(self, units: ad.Node, rate: float) -> ad.Node:
        if not rate:
            return units
        mask, levels = allocate(units.shape, self.dtype), np.array([0, 1 / (1 - rate)], self.dtype)
        address, reads = kernel_address(_draw_mask, self.dtype), (self.seed, levels)
        sizes = (mask[0].size, len(self.mask_calls), int(rate * 2**32))
        self.mask_calls.append(Call(address, len(mask), mask.size / 2, (mask,), (), reads, sizes))
        return units * ad.variable(mask)

    def uniform(self, shape: Shape) -> ad.Node:
        noise = allocate(tuple(np.atleast_1d(shape).astype(int).tolist()), self.dtype)
        rows, address = np.atleast_1d(noise), kernel_address(_draw_uniform, self.dtype)
        sizes = (rows[0].size, len(self.mask_calls))
        self.mask_calls.append(
            Call(address, len(rows), rows.size, (rows,), (), (self.seed,), sizes)
        )
        return ad.variable(noise)

    def update(self, statistic: ad.Node, value: ad.Node) -> None:
        if not (isinstance(statistic, Leaf) and statistic.is_variable):
            raise ValueError("Only what scope.statistic has returned can be updated.")
        column = statistic.data.reshape(-1, 1)
        buffer = allocate(column.shape, self.dtype)
        # The copy is a node of its own, even if two statistics take one value.
        self.new_statistics.append((ad.stop_gradient(value), buffer))
        self.update_calls.append(map_call("copy", column, buffer, buffer))
