"""Which rows are held out: at random, whole groups, or the latest."""

from numbers import Integral, Real

import numpy as np

from minrisk.arrays import Array
from minrisk.errors import counted, option
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.targets import read_labels
from minrisk.warning import warn


def held_out_rows(sample: Sample, holdout: float, *, by_class: bool, seed: int | None) -> Array:
    """A mask. `holdout` is a share below 1, or else a number of rows."""
    wanted = rows_to_hold_out(holdout, sample.count)
    rng = np.random.default_rng(seed)
    if sample.time is not None:
        return _latest(sample.time, wanted)
    if sample.groups is not None:
        return _whole_groups(sample.groups, wanted, rng)
    strata = read_labels(sample.y, sample.count)[1] if by_class else np.zeros(sample.count, int)
    return _from_each_stratum(strata, wanted, rng)


def rows_to_hold_out(holdout: float, count: int) -> int:
    is_valid = isinstance(holdout, Real) and not isinstance(holdout, bool) and holdout > 0
    if not is_valid or (holdout >= 1 and holdout % 1):
        raise ValueError(f"holdout must be a share below 1 or a number of rows, not {holdout!r}.")
    wanted = max(1, round(holdout * count) if holdout < 1 else int(holdout))
    if wanted >= count:
        raise ValueError(
            f"{option('holdout', holdout if holdout < 1 else wanted)} leaves none of the "
            f"{counted(count, 'row')} to learn from."
        )
    return wanted


def fold_of_each_row(sample: Sample, folds: int, *, by_class: bool, seed: int | None) -> Array:
    if sample.time is not None:
        raise ValueError("Folds would learn from later rows. With a time, hold out the latest.")
    rng, groups = np.random.default_rng(seed), sample.groups
    units = sample.count if groups is None else int(groups.max()) + 1
    if not (isinstance(folds, Integral) and 2 <= folds <= units):
        noun = "rows" if groups is None else "groups"
        raise ValueError(f"folds must be a number from 2 to the {units:,} {noun}, not {folds!r}.")
    order = rng.permutation(units)
    if by_class and groups is None:
        order = order[np.argsort(read_labels(sample.y, units)[1][order], kind="stable")]
    numbers = np.argsort(order) % folds
    return numbers if groups is None else numbers[groups]


def _latest(time: Array, wanted: int) -> Array:
    """Rows of one moment stay together."""
    first = np.sort(time)[-wanted]
    held: Array = time >= first if first > time.min() else time > first
    if not held.any():
        raise ValueError("All rows have the same time, so none are later than others.")
    return held


def _whole_groups(groups: Array, wanted: int, rng: np.random.Generator) -> Array:
    sizes = np.bincount(groups)
    if len(sizes) < 3:
        raise ValueError(f"A split by groups needs 3 of them or more, and there are {len(sizes)}.")
    order = rng.permutation(len(sizes))
    # Two are left, so that the fit can validate on one of them.
    taken = 1 + np.abs(np.cumsum(sizes[order][:-2]) - wanted).argmin()
    return np.isin(groups, order[:taken])


def _from_each_stratum(strata: Array, wanted: int, rng: np.random.Generator) -> Array:
    """Each gives its share, and keeps at least one row for training."""
    sizes = np.bincount(strata)
    quotas = np.diff(np.round(np.cumsum([0, *sizes]) * wanted / len(strata))).astype(np.int64)
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    places = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = np.zeros(len(strata), dtype=bool)
    held[order] = places < np.repeat(np.minimum(quotas, sizes - 1), sizes)
    if not held.any():
        raise ValueError("No row can be held out without losing a class.")
    return held


def warn_of_shared_groups(count: int) -> None:
    if count:
        warn(
            f"The test rows share {counted(count, 'group')} with the training rows, "
            "so the scores are not those of new groups."
        )
