"""One-hot (dummy) codes for nominal columns, and thermometer codes for ordinal ones.

Level k of a one-hot code is 1 where x = k, and of a thermometer code where x ≥ k.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import DataWarning, listing
from minrisk.runtime.warning import warn
from minrisk.tables.encoding.columns import Column, Kind
from minrisk.tables.encoding.description import encoder_option, share
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.label_counts import LabelCounts
from minrisk.tables.parsing.categories import (
    GAP_WORDS,
    ValueLabel,
    is_plain_number,
    label_of,
    labels_of,
    normalize_label,
)
from minrisk.tables.parsing.equivalence import level_key, value_key

MISSING, UNSEEN = -1, -2
MAX_CACHED = 20_000


class TruncationWarning(DataWarning):
    """A column has more levels or words than the encoder keeps."""


class PooledWarning(TruncationWarning):
    """A column's rarest levels share one indicator."""


def learn_nominal(
    name: str,
    labels: LabelCounts,
    order: list[str],
    *,
    limit: int,
    reference: bool,
    is_text: bool = False,
) -> Column:
    """The levels follow the `order` that the column declares, if it has one.

    If some must be pooled, so are all that one row has. Those may be people, and are not listed.
    Nor are they in a column that also serves as text.
    """
    places = dict(zip(order, range(len(order)), strict=True))
    column = _column_of(name, "nominal", labels, reference)

    def key(label: str) -> tuple[object, ...]:
        return (places[label],) if label in places else (len(order), *_natural_order(label))

    if len(labels.keys) <= limit and not is_text:
        kept = labels_of(labels.keys)
        kept.sort(key=places.__getitem__ if places.keys() >= set(kept) else key)
        return replace(column, levels=tuple(kept))
    ranked = [label_of(labels.keys[i]) for i in labels.by_frequency()]
    if order and ranked:
        # The reference is never pooled, however rare it is.
        ranked.insert(0, ranked.pop(ranked.index(min(ranked, key=key))))
    singletons: set[str] = set()
    if len(ranked) > limit or is_text:
        singletons = {label_of(labels.keys[i]) for i in np.flatnonzero(labels.frequencies == 1)}
        # Unlisted, a word such as "none" would be read as a gap.
        singletons = {label for label in singletons if normalize_label(label) not in GAP_WORDS}
        # An alphabetical order is pandas's default, and no choice of a first level.
        is_chosen = reference or (order != sorted(order) and not is_text)
        singletons -= {ranked[0]} if order and is_chosen else set()
        ranked = [label for label in ranked if label not in singletons]
    common, rare = (tuple(sorted(part, key=key)) for part in (ranked[:limit], ranked[limit:]))
    return replace(column, levels=common, rare=rare, unlisted=len(singletons))


def warn_of_pooled_levels(column: Column, labels: LabelCounts | None = None) -> None:
    """With the `labels` that it was learnt from, it says how many rows that concerns."""
    # One rare level has the shared indicator to itself, and terms tell any number apart.
    if column.pooled > 1 and not column.vocabulary:
        count, where, own = len(column.levels) + column.pooled, "", set(column.levels)
        if labels:
            rows = labels.rows[[label_of(key) not in own for key in labels.keys]].sum()
            where = f", in {share(rows, labels.count)} of the rows,"
        warn(
            f"Column {column.name!r} has {count:,} levels. The rarest {column.pooled:,}{where} are "
            f"pooled into one. To keep them apart, give {encoder_option('max_levels', count)}.",
            PooledWarning,
        )


def learn_ordinal(
    name: str, labels: LabelCounts, order: list[str], *, reference: bool, keep_unused: bool
) -> Column:
    """A level with no rows would repeat the next one's indicator, or have one that is constant."""
    if len(set(order)) < len(order):
        raise ValueError(f"The order given for column {name!r} repeats a level.")
    ranks = match(labels.keys, order)[:-1]
    if unknown := [labels.keys[i] for i in np.flatnonzero(ranks == UNSEEN)]:
        raise ValueError(
            f"Column {name!r} has {listing(unknown)}, which its order ({listing(order, 10)}) lacks."
        )
    used = [order[rank] for rank in np.unique(ranks[ranks >= 0])]
    column = replace(_column_of(name, "ordinal", labels, reference), levels=tuple(order))
    if 0 < len(used) < len(order) and not keep_unused:
        column = replace(column, levels=tuple(used), order=tuple(order))
    return replace(column, has_missing=column.has_missing or MISSING in ranks)


def write_levels(column: Column, positions: Array, out: Array) -> None:
    """Write the column's indicators into `out`, which holds zeros."""
    rows, levels = np.flatnonzero(positions >= 0), len(column.levels) - column.reference
    out[rows, positions[rows]] = 1
    if column.kind == "ordinal":
        out[:, :levels] = np.where(positions < levels, positions, -1)[:, None] >= np.arange(levels)


def one_hot(column: Column, positions: Array, dtype: DTypeLike) -> Matrix:
    rows, shape = np.flatnonzero(positions >= 0), (len(positions), column.first_term)
    # With indices of 32 bits, so has any matrix that this becomes a part of.
    places = rows.astype(np.int32), positions[rows].astype(np.int32)
    return sparse.csr_array((np.ones(len(rows), dtype), places), shape)


def locate_levels(
    column: Column, labels: list[str], codes: Array, input_warnings: InputWarnings
) -> Array:
    """Each row's place among the column's outputs, or below 0 for none."""
    return np.asarray(locate_labels(column, labels, codes, input_warnings)[codes])


def locate_labels(
    column: Column, labels: list[str], codes: Array, input_warnings: InputWarnings
) -> Array:
    """As `locate_levels`, for each label and then for a gap. The warnings count rows."""
    found = match(labels, column.known, by_value=column.by_value)
    if column.unlisted:
        found[found == UNSEEN] = len(column.levels)
    is_new, is_gap = found == UNSEEN, found == MISSING
    if column.order:
        ranks, is_used = np.flatnonzero(found >= 0), np.isin(column.order, column.levels)
        is_new[ranks] = ~is_used[found[ranks]]
        found[ranks] = np.maximum(np.cumsum(is_used) - 1, 0)[found[ranks]]
    positions = np.minimum(found, len(column.levels)) - column.reference
    if column.has_missing:
        positions[is_gap] = column.first_term - 1
    # A new level is usual where its terms speak for it.
    is_unexpected = (is_new & (column.vocabulary is None)) | (is_gap & (not column.has_missing))
    # The last entry is for gaps, and is nearly always unexpected.
    has_unexpected = is_unexpected[:-1].any() or (is_unexpected[-1] and codes.min(initial=0) < 0)
    unexpected = codes[is_unexpected[codes]].tolist() if has_unexpected else []
    for code, rows in Counter(unexpected).items():
        if is_gap[code]:
            input_warnings.gaps[column] += rows
        else:
            input_warnings.unseen[column][labels[code]] += rows
    return np.asarray(positions)


def places_of(column: Column, labels: list[str]) -> Array:
    """As `locate_levels`, for each label and with no warnings."""
    return locate_levels(column, labels, np.arange(len(labels)), InputWarnings())


def number_levels(column: Column, labels: list[str]) -> Array:
    """As `match`, but from 2 on, with 1 for a gap and 0 for a new level. No level is pooled."""
    return match(labels, column.known, by_value=column.by_value) - UNSEEN


def outgrows_float32(column: Column) -> bool:
    """Whether float32 would round some level, a long whole number, to another one."""
    codes = {int(level) for level in column.known if 8 <= len(level) <= 20 and level.isdecimal()}
    return any((near := int(np.float32(code))) != code and near in codes for code in codes)


def match(labels: Sequence[str], known: Sequence[str], *, by_value: bool = False) -> Array:
    """Each label's position among the known ones, with a last entry for the code -1.

    Differences of spelling, such as letter case, are ignored unless they tell known levels apart.
    As text, "1.10" is not "1.1". They are one if either was a number: a `ValueLabel`, or a known
    one that goes `by_value`.
    """
    exact = dict(zip(known, range(len(known)), strict=True))
    positions = np.array([*map(exact.get, labels, repeat(UNSEEN)), MISSING], dtype=np.int64)
    for key in (normalize_label, level_key, value_key):
        open_ones = np.flatnonzero(positions == UNSEEN).tolist()
        if key is value_key and not by_value:
            open_ones = [i for i in open_ones if isinstance(labels[i], ValueLabel)]
        if not open_ones:
            break
        loose = (_loose_places if len(known) > MAX_CACHED else _cached_places)(tuple(known), key)
        positions[open_ones] = [loose.get(key(labels[i]), UNSEEN) for i in open_ones]
    return positions


def _loose_places(known: tuple[str, ...], key: Callable[[str], str]) -> dict[str, int]:
    """A key that several of the known labels have matches none."""
    places: dict[str, int] = {}
    for position, spelling in enumerate(map(key, known)):
        places[spelling] = UNSEEN if spelling in places else position
    return dict.fromkeys(GAP_WORDS, MISSING) | places


# In a column of typed text most rows to predict for have a new level, so this would be most work.
_cached_places = lru_cache(maxsize=32)(_loose_places)


def _column_of(name: str, kind: Kind, labels: LabelCounts, reference: bool) -> Column:
    by_value = all(issubclass(kind, ValueLabel | float) for kind in set(map(type, labels.keys)))
    return Column(
        name, kind, reference=reference, has_missing=labels.has_missing, by_value=by_value
    )


def _natural_order(label: str) -> tuple[bool, float, str, str]:
    is_number = is_plain_number(label)
    return not is_number, float(label) if is_number else 0.0, label.casefold(), label
