"""The splits of all internal validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from minrisk.arrays import Array
from minrisk.estimators.task import Task
from minrisk.problem import Split

FOLDS = 5
# By default, no further fold is used once this many rows have been held out.
ENOUGH_HELD_OUT = 10_000
# By default, the members of a descent hold out this many rows in all, or this share if it is more.
STOPPING_ROWS, STOPPING_SHARE = 3200, 0.03
FEWEST_ROWS = 10


@dataclass(frozen=True, repr=False)
class LaterRows:
    """A splitter for rows in time order: each tenth of the later half, after the rows before it."""

    # Where the parts start, if not evenly.
    starts: tuple[int, ...] = ()

    @classmethod
    def by(cls, time: Array) -> "LaterRows":
        """Keeps the rows of each moment together, unless all are of one."""
        starts = np.unique(np.searchsorted(time, time[_tenths(len(time))]))
        later = np.searchsorted(time, time[:1], "right")
        return cls(tuple((starts[starts > 0].tolist()) or later[later < len(time)].tolist()))

    def split(self, X: Any, y: Any, groups: Any = None) -> Iterator[Split]:
        edges = [*(self.starts or _tenths(len(y))), len(y)]
        return ((np.arange(start), np.arange(start, stop)) for start, stop in pairwise(edges))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self.starts) or FOLDS

    def __repr__(self) -> str:
        return "LaterRows()"


def _tenths(count: int) -> Array:
    return np.linspace(count // 2, count, FOLDS, endpoint=False).astype(np.int64)


def count_units(task: Task) -> int:
    """How many groups, or else rows, can be held out independently."""
    counted = task.counted
    return int(counted.sum()) if task.groups is None else len(np.unique(task.groups[counted]))


def check_cv_argument(cv: Any) -> None:
    is_count = isinstance(cv, Integral) and int(cv) >= 2
    is_splits = not isinstance(cv, str) and (hasattr(cv, "split") or hasattr(cv, "__iter__"))
    if not (cv is None or is_count or is_splits):
        raise ValueError(
            "cv must be None, a number of folds from 2 on, a splitter such as TimeSeriesSplit(), "
            f"or a list of (training rows, held-out rows), not {cv!r}."
        )


def make_splits(cv: Any, task: Task, seed: int) -> list[Split]:
    """Training and held-out rows, numbered among the rows that count."""
    counted = task.counted
    if cv is None or isinstance(cv, Integral):
        folds = assign_folds(task, None if cv is None else int(cv), seed)
        splits = [
            (np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)
        ]
        if cv is None:
            held = np.cumsum([len(held_out) for _, held_out in splits])
            splits = splits[: np.searchsorted(held, ENOUGH_HELD_OUT) + 1]
    else:
        target = (
            (task.y[:, 0] if task.y.shape[1] == 1 else task.y)
            if task.classes is None
            else task.classes
        )
        numbers = np.where(counted, np.cumsum(counted) - 1, -1)
        try:
            pairs = check_cv(cv).split(task.X, target, task.groups)
            chosen = [
                (numbers[np.asarray(one)], numbers[np.asarray(other)]) for one, other in pairs
            ]
        except IndexError as error:
            raise ValueError(f"cv must list rows of X, but: {error}.") from None
        splits = [(one[one >= 0], other[other >= 0]) for one, other in chosen]
    return [split for split in splits if all(map(len, split))]


def member_splits(cv: Any, task: Task, members: int, seed: int) -> list[Split]:
    """A split for each member of a descent, or none at all if the rows are too few.

    Of a splitter's, the last are taken: in time order they have the most rows to learn from.
    """
    count = int(task.counted.sum())
    if cv is not None:
        splits = make_splits(cv, task, seed)[-members:]
    elif count < FEWEST_ROWS:
        return []
    else:
        wanted = max(members, FOLDS, members * count / max(STOPPING_ROWS, STOPPING_SHARE * count))
        folds = assign_folds(task, max(2, min(count_units(task), round(wanted))), seed)
        chosen = range(min(members, folds.max() + 1))
        splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in chosen]
    if task.classes is not None:
        splits = [with_every_class(task.classes[task.counted], *split) for split in splits]
    splits = [split for split in splits if len(split[1])]
    if cv is not None and not splits:
        raise ValueError("cv has no split with rows to learn from and rows to hold out.")
    return [splits[member % len(splits)] for member in range(members)] if splits else []


def with_every_class(classes: Array, training: Array, held_out: Array) -> Split:
    """A class that would only be held out is learnt from instead."""
    known = np.isin(classes[held_out], classes[training])
    return np.concatenate([training, held_out[~known]]), held_out[known]


def assign_folds(task: Task, wanted: int | None, seed: int) -> Array:
    """At random, but with each group in one fold, or else each class spread over all."""
    counted = task.counted
    count, units = int(counted.sum()), count_units(task)
    if units < (wanted or 0) or (task.groups is not None and units < 2):
        noun = "rows" if task.groups is None else "groups"
        raise ValueError(f"Validation needs {wanted or 2} {noun} or more, but there are {units}.")
    folds, number = np.empty(count, dtype=np.int64), wanted or min(FOLDS, units)
    if task.groups is not None:
        for k, (_, held_out) in enumerate(
            GroupKFold(number).split(folds, None, task.groups[counted])
        ):
            folds[held_out] = k
        return folds
    order = np.random.default_rng(seed).permutation(count)
    if task.classes is not None:
        order = order[np.argsort(task.classes[counted][order], kind="stable")]
    folds[order] = np.arange(count) % number
    return folds
