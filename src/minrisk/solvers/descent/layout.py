"""Flattens a model's parameters into one vector, with each block on a cache line of its own."""

import math

import numpy as np

from minrisk.autodiff.replay.call import CACHE_LINE, allocate
from minrisk.hypotheses import Parameters
from minrisk.runtime.arrays import Array


class Layout:
    """The blocks in their order, then perhaps a gain for each input.

    A gain multiplies its row of the first layer. That adds nothing to what the model can be, but
    lets descent rescale a whole input at once.
    """

    def __init__(self, template: Parameters, dtype: type[np.floating], *, gains: bool) -> None:
        self.dtype, self.layers, self.has_gains = dtype, len(template.weights), gains
        self.names, self.shapes = list(template.blocks), list(template.shapes.values())
        # The positions of the blocks that gradients do not train.
        self.statistics = range(len(self.names) - len(template.statistics), len(self.names))
        self.shapes += [(len(template.input_weights), 1)] if gains else []
        self._template = template.with_blocks(np.empty(0) for _ in self.names)
        line = CACHE_LINE // np.dtype(dtype).itemsize
        self.sizes = list(map(math.prod, self.shapes))
        self.starts = np.cumsum([0, *(-(-size // line) * line for size in self.sizes)]).tolist()

    def zeros(self) -> Array:
        return allocate((self.starts[-1],), self.dtype)

    def split(self, flat: Array) -> list[Array]:
        blocks = zip(self.starts, self.sizes, self.shapes, strict=False)
        return [flat[start : start + size].reshape(shape) for start, size, shape in blocks]

    def weights(self, flat: Array) -> list[Array]:
        return self.split(flat)[: self.layers]

    def trained(self, flat: Array) -> dict[str, Array]:
        """The blocks by name, without the statistics."""
        return dict(zip(self.names[: self.statistics.start], self.split(flat), strict=False))

    def statistics_of(self, flat: Array) -> Array:
        """The part of a flat vector that holds the statistics."""
        return flat[self.starts[self.statistics.start] : self.starts[self.statistics.stop]]

    def pack(self, parameters: Parameters, flat: Array) -> None:
        values = (*parameters.blocks.values(), 1.0)
        for array, value in zip(self.split(flat), values, strict=False):
            array[...] = value

    def unpack(self, flat: Array) -> Parameters:
        """A copy, with any gains folded in."""
        arrays = [array.copy() for array in self.split(flat)]
        if self.has_gains:
            arrays[0] *= arrays.pop()
        return self._template.with_blocks(arrays)
