"""Stores an array that is mostly one value, such as the weights of empty columns, by the others."""

import math
from typing import NamedTuple, Self

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.runtime.limits import MAX_SPARSE_COLUMNS

# A smaller array is not worth it.
MIN_ENTRIES = 4096


class Filled(NamedTuple):
    """Each entry is the one `fill`, but for the `values` at some `places` of the flat array."""

    fill: Array
    places: Array
    values: Array

    @classmethod
    def of(cls, array: Array) -> Self | None:
        """None unless it takes at most half the space."""
        if array.size < MIN_ENTRIES or array.itemsize > 8:
            return None
        # Bits tell -0.0 from 0.0, and make NaN equal to itself.
        bits = np.ravel(array).view(f"u{array.itemsize}")
        # What most entries hold is their median.
        fill = np.partition(bits, len(bits) // 2)[[len(bits) // 2]]
        differs, index = bits != fill, np.min_scalar_type(len(bits))
        size = np.count_nonzero(differs) * (index.itemsize + array.itemsize)
        if 2 * size > array.nbytes or not _is_affordable(fill, array.size):
            return None
        places = np.flatnonzero(differs).astype(index)
        return cls(fill.view(array.dtype), places, bits[places].view(array.dtype))

    def to_array(self, shape: list[int]) -> Array:
        if not _is_affordable(self.fill, size := math.prod(shape)):
            raise ValueError(f"an array of {size:,} entries is too large")
        flat = np.zeros(size, self.fill.dtype)
        if any(self.fill.tobytes()):
            flat[:] = self.fill
        flat[self.places] = self.values
        return flat.reshape(shape)


def _is_affordable(fill: Array, size: int) -> bool:
    """A few bytes must not claim all memory. Zeros take none until they are written."""
    return size <= (MAX_SPARSE_COLUMNS if any(fill.tobytes()) else 2**31)
