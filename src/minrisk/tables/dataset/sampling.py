"""What the rows of a table are: how they were drawn, and what their weights mean."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.dataset.columns import as_flat_array
from minrisk.tables.encoding import Table
from minrisk.tables.frames.table import distinct_cells, is_sparse

# Measurements do not repeat this often on average, so such whole numbers are a survey's weights.
MAX_MEAN_COUNT = 100
# A column with more distinct values than this, and new ones in most rows, is a measurement.
FEW_VALUES = 30
# Rows are the cells of a contingency table if this share of them have the inputs of another row,
# or if they fill this share of all the combinations of their columns' values.
MIN_FILLED_SHARE = 0.1
# Rows that recur with their target are still cells if their frequencies have an index of dispersion
# (variance over mean) below this, or if the table has this few rows and copies.
MAX_DISPERSION, FEW_ROWS, FEW_COPIES = 0.15, 2000, 10
# One whole number for each cell is a rounded mean if it has more values than this.
FEW_LABELS = 10
# Stands for a pandas frame's index among the input columns.
INDEX = -1


@dataclass(frozen=True)
class Sampling:
    """The one description of the rows, which every fit, interval and score goes by.

    Attributes
    ----------
    weights : {None, "counts", "sampling"}
        Frequency weights, which each stand for that many rows, or weights of which only the
        ratios matter.
    is_tabulated : bool
        Whether the rows are the cells of a contingency table, so that new rows fall into the same
        cells. Validation then divides each count, and otherwise holds out whole rows.
    has_groups : bool
        Whether groups are independent of each other, and not the rows.
    time : {None, "stated", "series", "independent"}
        Whether the user gave a time, or the errors were found to persist along a date, or neither
        is so. None if that is still open.
    series : int or None
        The position of that date among the inputs, or -1 for a frame's index.
    rows : int or None
        Of a fitted model: how many rows it had, with any counts.
    """

    weights: Literal["counts", "sampling"] | None = None
    is_tabulated: bool = False
    has_groups: bool = False
    time: Literal["stated", "series", "independent"] | None = None
    series: int | None = None
    rows: int | None = None

    @classmethod
    def of_weights(cls, weights: Array | None, table: Table, y: Any) -> Sampling:
        if weights is None or (weights == 1).all():
            return cls()
        if (weights % 1).any():
            return cls("sampling")
        if weights.max() == 1:
            return cls("counts")
        targets = as_flat_array("y", y).reshape(len(weights), -1)
        mean = float(weights[weights > 0].mean())
        are_rates, is_tabulated = _are_rates(targets, weights), _is_tabulated(table, targets, mean)
        may_repeat = mean <= MAX_MEAN_COUNT or (are_rates and _are_shares(targets))
        may_repeat = may_repeat or (is_tabulated and not _is_continuous(targets, 0))
        # The copies of a mean would give each other away, so it is held out whole. That takes
        # other cells to learn its levels from.
        if is_tabulated and len(weights) >= FEW_VALUES and table.shape[1] > 1:
            is_tabulated = not (are_rates or _are_means_of_cells(table, targets))
        return cls("counts" if may_repeat else "sampling", is_tabulated)

    def __add__(self, other: Sampling) -> Sampling:
        """That of two partitions together."""
        weights = "sampling" if other.weights == "sampling" else self.weights or other.weights
        return replace(self, weights=weights, is_tabulated=self.is_tabulated and other.is_tabulated)


def _is_tabulated(table: Table, targets: Array, mean_count: float) -> bool:
    if (cells := _cells(table)) is None:
        return False
    if (shared := _share_of_duplicates(cells)) < MIN_FILLED_SHARE:
        # A table lists a cell once, where a sample meets some twice.
        return not shared or mean_count <= FEW_COPIES
    if _is_continuous(targets):
        return False
    for column in targets.T:
        cells = _cross(cells, distinct_cells(column.tolist(), "y")[1])
    if (repeats := np.bincount(cells)).max() == 1:
        # Large counts leave few cells with a single target.
        return mean_count <= MAX_MEAN_COUNT or shared >= 0.5
    # A table that has lost a column lists each cell about equally often, and a survey by chance.
    is_even = repeats.mean() >= 2 and repeats.var() < MAX_DISPERSION * repeats.mean()
    return bool(is_even or (mean_count <= FEW_COPIES and len(cells) <= FEW_ROWS))


def _cells(table: Table) -> Array | None:
    """Numbers the distinct inputs. None if they seldom repeat, and fill few of the combinations."""
    count, width = table.shape
    if is_sparse(table):
        sums = table.native @ np.random.default_rng(0).normal(size=width)
        cells = np.unique(sums, return_inverse=True)[1]
        return cells if _share_of_duplicates(cells) >= MIN_FILLED_SHARE else None
    cells, combinations = np.zeros(count, np.int64), 1.0
    for j in range(width):
        try:
            values, codes = table.distinct(j)
        except TypeError:  # No model takes cells that cannot be compared.
            continue
        cells = _cross(cells, codes + np.int64(1))
        is_continuous = len(values) > max(FEW_VALUES, count / 2) and _has_fractions(values)
        combinations *= np.inf if is_continuous else len(values)
        is_sparsely_filled = MIN_FILLED_SHARE * combinations > count
        if is_sparsely_filled and _share_of_duplicates(cells) < MIN_FILLED_SHARE:
            return None
    return cells


def _cross(cells: Array, codes: Array) -> Array:
    return np.asarray(np.unique(cells * (codes.max() + 1) + codes, return_inverse=True)[1])


def _share_of_duplicates(cells: Array) -> float:
    """The share of the rows whose cell has another."""
    return float(np.mean(np.bincount(cells)[cells] > 1))


def _has_fractions(values: list[Any]) -> bool:
    return any(isinstance(value, float) and value % 1 > 0 for value in values)


def _is_continuous(targets: Array, min_distinct: int = FEW_VALUES) -> bool:
    if targets.dtype.kind != "f":
        return False
    values = np.unique(targets[:, 0])
    return len(values) > max(min_distinct, len(targets) / 2) and _has_fractions(values.tolist())


def _are_means_of_cells(table: Table, targets: Array) -> bool:
    """Whether each cell has one measurement, on which its rows would not all have agreed."""
    if targets.dtype.kind not in "fiu" or (cells := _cells(table)) is None:
        return False
    values = np.unique(targets[:, 0])
    is_measured = len(values) > FEW_LABELS or _has_fractions(values.tolist())
    return is_measured and _share_of_duplicates(cells) < MIN_FILLED_SHARE


def _are_shares(targets: Array) -> bool:
    return bool(((targets >= 0) & (targets <= 1)).all())


def _are_rates(targets: Array, trials: Array) -> bool:
    """Whether each is some number of successes over its trials, and not just a label."""
    if targets.dtype.kind != "f":
        return False
    successes = targets * trials[:, None]
    return bool((targets % 1).any() and np.abs(successes - successes.round()).max() < 0.1)
