"""Strings of one length, such as DNA, as a one-hot code of the letter at each position."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import counted, option
from minrisk.tables.encoding.columns import Column
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.label_counts import LabelCounts
from minrisk.tables.parsing.categories import missing_labels

# A key is a position followed by these many bits for a code point.
BITS = 21


def count_letters(labels: LabelCounts) -> tuple[LabelCounts, frozenset[int]]:
    """The counts of the strings' lengths, and the keys of the letters that each position has."""
    strings, kept = _strings(labels.keys, None)
    lengths = labels.grouped(list(map(len, strings)), np.flatnonzero(kept).tolist())
    # Several lengths are refused once those of all parts are known.
    keys = _keys(strings, lengths.keys[0]) if len(lengths.keys) == 1 else np.empty(0)
    return lengths, frozenset(np.unique(keys).tolist())


def learn_sequence(
    name: str, lengths: LabelCounts, keys: frozenset[int], *, reference: bool
) -> Column:
    """Each position gets all letters, or with a `reference` its own but for the first."""
    seen = [""] * (length := _common_length(name, lengths))
    for key in sorted(keys):
        seen[key >> BITS] += chr(key % 2**BITS)
    alphabet = "".join(sorted(set("".join(seen))))
    positions = tuple(seen) if reference else (alphabet,) * length
    gaps = lengths.has_missing
    return Column(name, "sequence", positions=positions, reference=reference, has_missing=gaps)


def one_hot(
    column: Column, labels: list[str], codes: Array, input_warnings: InputWarnings, dtype: DTypeLike
) -> Matrix:
    """A letter that has no indicator at its position marks nothing there."""
    length, (strings, kept) = len(column.positions), _strings(labels, len(column.positions))
    if other := next((string for string in strings if len(string) != length), None):
        raise ValueError(
            f"Column {column.name!r} had sequences of {counted(length, 'letter')} in training, and "
            f"{other[:12] + '...' * (len(other) > 12)!r} has {len(other):,}. Align or pad them."
        )
    keys, sizes = _keys(strings, length), list(map(len, column.positions))
    known = (np.repeat(np.arange(length), sizes) << BITS) + _code_points(column.positions)
    places = np.minimum(known.searchsorted(keys), len(known) - 1)
    is_new, is_encoded = known[places] != keys, np.ones(len(known), bool)
    is_encoded[np.cumsum(sizes) - sizes] = not column.reference
    is_marked = ~is_new & is_encoded[places]
    # A last row stands for the missing cells.
    indices = (np.cumsum(is_encoded) - 1)[places[is_marked]]
    indices = np.append(indices, np.full(int(column.has_missing), column.width - 1))
    starts = np.r_[0, np.cumsum(is_marked.sum(axis=1)), len(indices)]
    entries = np.ones(len(indices), dtype), indices, starts
    codes = np.append(np.where(kept, np.cumsum(kept) - 1, len(strings)), len(strings))[codes]
    *rows, gaps = np.bincount(codes, minlength=len(strings) + 1).tolist()
    if gaps and not column.has_missing:
        input_warnings.gaps[column] += gaps
    for k in np.flatnonzero(is_new.any(axis=1)).tolist():
        letters = dict.fromkeys(compress(strings[k], is_new[k]), rows[k])
        input_warnings.unseen[column] += Counter(letters)
    return sparse.csr_array(entries, (len(strings) + 1, column.width))[codes]


def _strings(labels: list[str], length: int | None) -> tuple[list[str], Array]:
    """In capitals, and marks of the labels that are no word for a gap, such as NA.

    Among strings of its own length, such a word is a sequence.
    """
    missing = missing_labels(labels, ())
    if length is None:
        length = next((len(label.strip()) for label in labels if label not in missing), 0)
    missing = {label for label in missing if len(label.strip()) != length}
    kept = np.array([label not in missing for label in labels], bool)
    return [label.strip().upper() for label in compress(labels, kept)], kept


def _common_length(name: str, lengths: LabelCounts) -> int:
    if not lengths.keys:
        raise ValueError(f"Column {name!r} has no values, so it is no sequence.")
    usual, *others = lengths.by_frequency()
    if others:
        other = min(others, key=lengths.firsts.item)
        raise ValueError(
            f"The sequences in column {name!r} must have one length, but "
            f"{lengths.rows[usual]:,.0f} have {counted(lengths.keys[usual], 'letter')} and row "
            f"{lengths.firsts[other] + 1:,} has {lengths.keys[other]:,}. Align them or pad them "
            f"with '-', or use their pieces with {option('text', [name])}."
        )
    return int(lengths.keys[usual])


def _keys(strings: list[str], length: int) -> Array:
    letters = _code_points(strings).reshape(len(strings), length)
    return np.asarray((np.arange(length) << BITS) + letters)


def _code_points(strings: Sequence[str]) -> Array:
    return np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<u4")
