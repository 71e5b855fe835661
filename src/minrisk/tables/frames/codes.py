"""Passes over a column of codes, in which -1 stands for the last of the labels.

NumPy widens indices to 64 bits. Done a piece at a time, that copy stays in cache.
"""

import numpy as np

from minrisk.runtime.arrays import Array

PIECE = 2**15


def look_up(values: Array, codes: Array, out: Array | None = None) -> Array:
    """`values[codes]`."""
    out = np.empty(len(codes), values.dtype) if out is None else out
    for start in range(0, len(codes), PIECE):
        out[start : start + PIECE] = values.take(codes[start : start + PIECE])
    return out


def count_codes(codes: Array, size: int) -> Array:
    """How many rows have each of so many labels."""
    counts, piece = np.zeros(size, np.int64), max(PIECE, 4 * size)
    for start in range(0, len(codes), piece):
        counts += np.bincount(np.add(codes[start : start + piece], 1, dtype=np.intp), None, size)
    return np.roll(counts, -1)


def first_rows(codes: Array, size: int, expected: int) -> Array:
    """The first row of each label, or else the number of rows. It stops at the `expected` many."""
    firsts, start, piece = np.full(size, len(codes)), 0, max(PIECE // 8, size)
    while start < len(codes) and np.count_nonzero(unseen := firsts == len(codes)) > size - expected:
        rows = start + np.flatnonzero(unseen.take(codes[start : start + piece]))[::-1]
        firsts[codes[rows]] = rows
        start, piece = start + piece, max(PIECE, size)
    return firsts
