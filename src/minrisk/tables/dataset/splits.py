"""The one assigner of rows to folds, for tuning, early stopping, calibration and evaluation.

It does stratified and grouped k-fold cross-validation (Hastie, Tibshirani and Friedman, 2009, The
Elements of Statistical Learning, 7.10), the hold-out method, and for a time series a rolling origin
(Tashman, 2000). Rows in memory are counted out exactly. Streamed rows go by their random keys.
"""

import heapq
from collections.abc import Callable, Iterable
from itertools import pairwise
from numbers import Integral

import numpy as np

from minrisk.piece import is_number
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted, option
from minrisk.tables.dataset.dataset import MANY_GROUPS, Dataset
from minrisk.tables.dataset.partition import Partition

# Gives a number for each row, such that the rows of each number are to be split alike.
Strata = Callable[[Partition], Array | None]
# The rows to learn from, and the rows to hold out: as data, or as positions.
DataSplit = tuple[Dataset, Dataset]
Split = tuple[Array, Array]
DEFAULT_FOLDS = 5
# More streamed rows than this are better used for training.
MAX_HELD_OUT = 1_000_000


class FoldAssigner:
    """Goes forward in any `time`, or keeps `blocks` together, or else spreads `strata` evenly.

    The blocks are the groups if it `has_groups`, and otherwise subsamples of split counts. Only
    the `rows` in the mask take part, such as those with weight, and are numbered among themselves.
    """

    def __init__(
        self,
        rows: Array,
        time: Array | None,
        blocks: Array | None,
        strata: Array | None,
        has_groups: bool,
    ) -> None:
        self.time, self.strata = (None if one is None else one[rows] for one in (time, strata))
        self.blocks = None if blocks is None else np.unique(blocks[rows], return_inverse=True)[1]
        self.groups, self.n_rows = self.blocks if has_groups else None, int(rows.sum())
        # How many groups, or else rows, can be held out independently.
        self.n_units = self.n_rows if self.groups is None else int(self.groups.max(initial=-1)) + 1

    @classmethod
    def of(cls, part: Partition, strata: Strata) -> "FoldAssigner":
        numbers = strata(part) if part.time is None and part.blocks is None else None
        rows = np.ones(part.count, bool)
        return cls(rows, part.time, part.blocks, numbers, part.groups is not None)

    def assign(self, n_folds: int, seed: int | None, *, shuffle_blocks: bool = False) -> Array:
        """Each row's fold, whatever its time. Unless shuffled, groups fill the folds evenly."""
        if self.n_units < n_folds:
            noun, count = "rows" if self.groups is None else "groups", self.n_units
            raise ValueError(f"Validation needs {n_folds} {noun} or more, but there are {count}.")
        folds = np.empty(self.n_rows, np.int64)
        if self.blocks is None:
            folds[self._shuffled_by_stratum(seed)] = np.arange(self.n_rows) % n_folds
        elif shuffle_blocks:
            order = np.random.default_rng(seed).permutation(self.blocks.max() + 1)
            folds = np.argsort(order)[self.blocks] % n_folds
        elif self.groups is None:
            folds = self.blocks % n_folds
        else:
            folds = _balanced_folds(np.bincount(self.groups), n_folds)[self.groups]
        return folds

    def k_fold(self, n_folds: int, seed: int, n_used: int | None = None) -> list[Split]:
        """The splits of the first `n_used` folds, by default all, whatever the rows' time."""
        folds = self.assign(n_folds, seed)
        masks = (folds == k for k in range(min(n_used or n_folds, folds.max() + 1)))
        return [(np.flatnonzero(~held_out), np.flatnonzero(held_out)) for held_out in masks]

    def hold_out(self, size: int, seed: int | None) -> Array:
        """Marks about so many rows."""
        if self.time is not None:
            # Rows of one moment stay together.
            first = np.sort(self.time)[-size]
            held_out: Array = self.time >= first if first > self.time.min() else self.time > first
            if not held_out.any():
                raise ValueError("All rows have the same time, so none are later than others.")
            return held_out
        if self.blocks is not None:
            return _hold_out_blocks(self.blocks, size, seed)
        # Each stratum gives its share, and keeps at least one row for training.
        sizes = np.array([self.n_rows]) if self.strata is None else np.bincount(self.strata)
        quotas = np.diff(np.round(np.cumsum([0, *sizes]) * size / self.n_rows)).astype(np.int64)
        ranks = np.arange(self.n_rows) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        held_out, limits = np.zeros(self.n_rows, bool), np.minimum(quotas, sizes - 1)
        held_out[self._shuffled_by_stratum(seed)] = ranks < np.repeat(limits, sizes)
        if not held_out.any():
            raise ValueError("No row can be held out without losing a class.")
        return held_out

    def train_on_all_strata(self, splits: Iterable[Split]) -> list[Split]:
        """A class that would only be held out is learnt from instead."""
        repaired = []
        for training, held_out in splits:
            if self.strata is not None:
                is_known = np.isin(self.strata[held_out], self.strata[training])
                training, held_out = np.append(training, held_out[~is_known]), held_out[is_known]
            repaired.append((training, held_out))
        return [split for split in repaired if len(split[1])]

    def _shuffled_by_stratum(self, seed: int | None) -> Array:
        order = np.random.default_rng(seed).permutation(self.n_rows)
        if self.strata is None:
            return order
        return order[np.argsort(self.strata[order], kind="stable")]


def hold_out(data: Dataset, holdout: float, strata: Strata, seed: int | None) -> DataSplit:
    """`holdout` is a share below 1, or else a number of rows."""
    size = _holdout_size(holdout, count := data.count())
    if data.whole is None:
        return split_by_keys(data, min(size, MAX_HELD_OUT) / count)[::-1]
    held_out = FoldAssigner.of(data.whole, strata).hold_out(size, seed)
    return data.take(np.flatnonzero(~held_out)), data.take(np.flatnonzero(held_out))


def k_fold_splits(
    data: Dataset, folds: int, strata: Strata, seed: int | None
) -> Callable[[int], DataSplit]:
    """Gives each fold by its number. Every row is held out in one."""
    part, noun = data.whole, "groups" if data.has_groups else "rows"
    noun = "strata" if part and part.matched_sets is not None else noun
    keys = data.lowest_group_keys() if data.has_groups and not part else None
    blocks = part.blocks if part else keys
    units = data.count() if blocks is None else len(np.unique(blocks))
    if not (isinstance(folds, Integral) and 2 <= folds <= units):
        raise ValueError(f"folds must be a number from 2 to the {units:,} {noun}, not {folds!r}.")
    if part is None:
        edges = np.linspace(0, 1, folds + 1)
        if keys is not None and units < MANY_GROUPS:
            edges[1:-1] = keys[np.arange(1, folds) * units // folds]
        ranges = list(pairwise(edges))
        return lambda k: (data.between(*ranges[k], inside=False), data.between(*ranges[k]))
    own = FoldAssigner.of(part, strata).assign(folds, seed, shuffle_blocks=True)
    return lambda k: (data.take(np.flatnonzero(own != k)), data.take(np.flatnonzero(own == k)))


def time_series_splits(time: Array, n_folds: int = DEFAULT_FOLDS) -> list[Split]:
    """For rows in time order: each of so many windows of the later half, after the rows before it.

    The rows of each moment stay together, unless all are of one.
    """
    even = np.linspace(len(time) // 2, len(time), n_folds, endpoint=False).astype(np.int64)
    starts, second = np.searchsorted(time, time[even]), np.searchsorted(time, time[:1], "right")
    choices = starts[starts > 0], second[second < len(time)], even[even > 0]
    edges = [*np.unique(next(filter(len, choices), even)), len(time)]
    return [(np.arange(start), np.arange(start, stop)) for start, stop in pairwise(edges) if start]


def rolling_origin_splits(data: Dataset, folds: int, holdout: float) -> Callable[[int], DataSplit]:
    """A back-test: each of the last windows of `holdout` rows, after all the rows before it.

    A share is lowered until the windows lie in the later half. Rows of one moment stay together.
    """
    assert data.whole is not None
    time, count = data.whole.time, data.count()
    assert time is not None
    if not (isinstance(folds, Integral) and folds >= 2):
        raise ValueError(f"folds must be a number from 2 on, not {folds!r}.")
    size: float = _holdout_size(holdout, count)
    size = min(size, count / 2 / folds) if holdout < 1 else size
    firsts, ordered = count - np.round(size * np.arange(folds, 0, -1)).astype(int), np.sort(time)
    starts = ordered[np.clip(firsts, 0, count - 1)]
    if len(np.unique([ordered[0], *starts])) <= folds:
        raise ValueError(
            f"{counted(count, 'row')} at {counted(len(np.unique(time)), 'time')} cannot give "
            f"{folds} windows of {counted(max(round(size), 1), 'row')}, each later than the last, "
            "after some rows to learn from."
        )
    own = starts.searchsorted(time, "right") - 1
    return lambda k: (data.take(np.flatnonzero(own < k)), data.take(np.flatnonzero(own == k)))


def split_by_keys(data: Dataset, share: float, min_groups: int = 1) -> tuple[Dataset, Dataset]:
    """Of streamed rows: about this share of them, or of their groups, and the rest."""
    if data.has_groups and share:
        keys = data.lowest_group_keys()
        if len(keys) <= min_groups:
            raise ValueError(
                f"There are too few groups to hold some out: {counted(len(keys), 'group')} "
                f"would have to be split, and that takes {min_groups + 1}."
            )
        if len(keys) < MANY_GROUPS:
            share = keys[np.clip(round(share * len(keys)), min_groups, len(keys) - 1)]
        share = max(share, keys[min_groups])
    return data.between(0, share), data.between(share, 1)


def sample_rows(count: int, limit: int) -> Array:
    """The positions, in order, of a simple random sample that is the same each time."""
    if count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, limit, replace=False))


def _holdout_size(holdout: float, count: int) -> int:
    if not (is_number(holdout) and holdout > 0) or (holdout >= 1 and holdout % 1):
        raise ValueError(f"holdout must be a share below 1 or a number of rows, not {holdout!r}.")
    size = max(1, round(holdout * count) if holdout < 1 else int(holdout))
    if size >= count:
        raise ValueError(
            f"{option('holdout', holdout if holdout < 1 else size)} leaves none of the "
            f"{counted(count, 'row')} to learn from."
        )
    return size


def _balanced_folds(sizes: Array, n_folds: int) -> Array:
    """Greedy number partitioning: from the largest down, each group joins the smallest fold."""
    folds, heap = np.empty(len(sizes), np.int64), [(0, k) for k in range(n_folds)]
    for group in np.argsort(sizes, kind="stable")[::-1]:
        total, folds[group] = heap[0]
        heapq.heapreplace(heap, (total + int(sizes[group]), heap[0][1]))
    return folds


def _hold_out_blocks(blocks: Array, size: int, seed: int | None) -> Array:
    sizes = np.bincount(blocks)
    if len(sizes) < 3:
        raise ValueError(f"A split by groups needs 3 of them or more, and there are {len(sizes)}.")
    order = np.random.default_rng(seed).permutation(len(sizes))
    # Two are left, so that the fit can validate on one of them.
    taken = 1 + np.abs(np.cumsum(sizes[order][:-2]) - size).argmin()
    # The scores of a single group have no interval.
    return np.isin(blocks, order[: max(taken, min(2, len(sizes) // 3))])
