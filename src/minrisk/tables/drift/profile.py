"""Each column's marginal distribution in training, as a histogram of a sample of the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.drift.clustering import Clustering
from minrisk.tables.drift.text import unfamiliar_texts
from minrisk.tables.encoding.categorical import MISSING, UNSEEN, match
from minrisk.tables.encoding.columns import CATEGORICAL, NUMERIC
from minrisk.tables.encoding.disclosure import masked_order_statistics
from minrisk.tables.encoding.encoding import Encoding
from minrisk.tables.encoding.moments import tiles
from minrisk.tables.frames.table import Table
from minrisk.tables.frames.values import factorize

QUANTILES = 12
LEVELS = 2 * QUANTILES
# The places among a column's counts. After the first two, numbers are counted below, at and
# between their quantiles, and categories as any level without a place and then level by level.
GAPS, SPECIAL_BIN, FIRST_BIN, WIDTH = 0, 1, 2, LEVELS + 3
# A number that this share of the rows have would hide what the others do, so it is set apart.
MODE_SHARE = 0.3
# Numbers count as equal within this share, since they may have passed through float32.
ROUNDING = 1e-6
# A level has a place of its own with this many rows. NO_LEVEL fills the places that are left.
MIN_LEVEL_ROWS, NO_LEVEL = 5, -3
MIN_ROWS, MAX_ROWS, MAX_CELLS = 100, 4000, 2**18


def sample_rows(count: int, width: int, cells: int = MAX_CELLS) -> Array:
    """The positions of enough rows to show how the columns are spread."""
    if count <= (most := min(max(cells // width, MIN_ROWS), MAX_ROWS)):
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


@dataclass(frozen=True)
class Profile:
    """`counts` has a row for each input column, from a sample of the training rows.

    Each numeric column has a row of `quantiles`, which leave out its `modes` value if it has one.
    Each category has a row of its commonest `levels`, as positions among those that it knows. It
    sets apart the levels that occur once, whose share is what new levels can be expected to have
    (the Good-Turing estimate), or twice where those of one row are unlisted.
    A text sets apart the rows with many unknown words.
    For a linear model or images, `means` are those of the encoded columns.
    """

    counts: Array
    modes: Array
    quantiles: Array
    levels: Array
    means: Array | None = None
    clustering: Clustering | None = None
    # If the rows had weights, which this goes by: the same without them.
    unweighted: Profile | None = None

    @classmethod
    def of(cls, encoding: Encoding, table: Table, groups: Array | None = None) -> Profile:
        modes, quantiles = _mode_and_quantiles(values := encoding.numbers(table))
        positions = _positions(encoding, table)
        levels = np.array(list(map(_commonest, positions.values())), np.int32).reshape(-1, LEVELS)
        for j, found in positions.items():
            # Without this row, would the encoder have known its level?
            others = np.bincount(found - UNSEEN)[found - UNSEEN] - 1
            found[(others <= bool(encoding.column(j).unlisted)) & (found >= 0)] = UNSEEN
        profile = cls(np.empty(0), modes, quantiles, levels)
        counts = profile._histograms(encoding, table, values, positions, groups, is_training=True)
        return replace(profile, counts=counts.astype(np.uint16))

    def count(self, encoding: Encoding, table: Table) -> tuple[Array, dict[int, Array]]:
        """The `counts` of other rows, and for each category those of its levels without a place.

        Of a category, it is the new levels that are set apart.
        """
        positions, others = _positions(encoding, table), {}
        for (j, found), levels in zip(positions.items(), self.levels, strict=True):
            others[j] = np.bincount(found[found >= 0], minlength=len(encoding.column(j).known))
            others[j][levels[levels >= 0]] = 0
        return self._histograms(encoding, table, encoding.numbers(table), positions), others

    def max_unlisted_rows(self, j: int) -> int:
        """A level of a category that has no place had at most this many of the rows."""
        return max(int(self.counts[j, -1]), MIN_LEVEL_ROWS - 1)

    def _histograms(
        self,
        encoding: Encoding,
        table: Table,
        values: Array,
        positions: dict[int, Array],
        groups: Array | None = None,
        *,
        is_training: bool = False,
    ) -> Array:
        counts = np.zeros((encoding.inputs.count, WIDTH), np.int64)
        numeric = np.array(encoding.of_kinds(*NUMERIC), np.int64)
        margins = ROUNDING * np.abs(self.quantiles)
        lows, highs = self.quantiles - margins, self.quantiles + margins
        for _, at, tile in tiles(values) if values.size else ():
            bins = np.full(tile.shape, FIRST_BIN, np.int8)
            for low, high in zip(lows[at].T, highs[at].T, strict=True):
                bins += tile >= low
                bins += tile > high
            bins[_are_equal(tile, self.modes[at])], bins[np.isnan(tile)] = SPECIAL_BIN, GAPS
            cells = (bins + WIDTH * np.arange(tile.shape[1])).ravel()
            tally = np.bincount(cells, minlength=WIDTH * tile.shape[1])
            counts[numeric[at]] += tally.reshape(-1, WIDTH)
        for (j, found), levels in zip(positions.items(), self.levels, strict=True):
            places = FIRST_BIN + (found[:, None] == levels) @ np.arange(1, LEVELS + 1)
            places[found == UNSEEN], places[found == MISSING] = SPECIAL_BIN, GAPS
            counts[j] = np.bincount(places, minlength=WIDTH)
        for j in encoding.of_kinds("text", "sequence"):
            found = unfamiliar_texts(encoding, table, j, is_training=is_training, groups=groups)
            counts[j, [GAPS, FIRST_BIN, SPECIAL_BIN]] = np.bincount(found + 1, minlength=3)
        return counts


def _are_equal(values: Array, others: Array) -> Array:
    return np.asarray(np.abs(values - others) <= ROUNDING * np.abs(others))


def _mode_and_quantiles(values: Array) -> tuple[Array, Array]:
    """Each column's mode, or NaN, and the quantiles of its others."""
    ordered = np.sort(np.asarray(values.T, np.float64, order="C"))
    present = np.sum(~np.isnan(ordered), axis=1, keepdims=True)
    medians = np.take_along_axis(ordered, np.maximum(present - 1, 0) // 2, axis=1)
    is_mode = _are_equal(ordered, medians)
    is_mode &= is_mode.sum(axis=1, keepdims=True) >= np.maximum(MODE_SHARE * present, 2)
    first, tied = is_mode.argmax(axis=1, keepdims=True), is_mode.sum(axis=1, keepdims=True)
    places = ((present - tied) * (np.arange(QUANTILES) + 0.5) / QUANTILES).astype(np.int64)
    places = np.minimum(places + tied * (places >= first), np.maximum(present - 1, 0))
    return np.where(tied, medians, np.nan)[:, 0], masked_order_statistics(ordered, places)


def _positions(encoding: Encoding, table: Table) -> dict[int, Array]:
    """For each category, where each row's level is among those that it knows."""
    places, found = encoding.locate(table), {}
    for j in encoding.of_kinds(*CATEGORICAL):
        (labels, codes), column = factorize(table, places[j]), encoding.column(j)
        found[j] = match(labels, column.known, by_value=column.by_value)[codes]
    return found


def _commonest(positions: Array) -> Array:
    levels, counts = np.unique(positions[positions >= 0], return_counts=True)
    common = np.argsort(-counts, kind="stable")[: min(np.sum(counts >= MIN_LEVEL_ROWS), LEVELS)]
    return np.pad(levels[common], (0, LEVELS - len(common)), constant_values=NO_LEVEL)


def encoded_means(encoding: Encoding, table: Table, *, scaled: bool) -> Array:
    """A number's is that of all training rows, since the encoding knows it."""
    means = np.array(encoding.matrix(table, scaled=scaled, compact=True).mean(axis=0), np.float64)
    if encoding.options is not None and not encoding.pixels:
        numeric = encoding.of_kinds(*NUMERIC)
        firsts = encoding.features.sources.searchsorted(numeric)
        means[firsts] = encoding.fills
    return means
