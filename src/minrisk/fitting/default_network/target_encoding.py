"""Target encoding: each level becomes the shrunken mean target of its rows, and their count.

    statistic = Σ weight·target / (Σ weight + prior weight), for centred targets

See Micci-Barreca (2001), "A Preprocessing Scheme for High-Cardinality Categorical Attributes in
Classification and Prediction Problems". Cross-fitting keeps a row from seeing its own target. Rows
in time see only earlier ones, like the ordered statistics of Prokhorenkova and others (2018).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from minrisk.fitting.default_network.least_squares import negative_gradients
from minrisk.fitting.task import Task
from minrisk.hypotheses.expansion import Binning, LookupTable, TargetStatistics, pair_key
from minrisk.problem import Problem, Split
from minrisk.runtime.arrays import Array, Matrix, as_dense

# A mean is shrunk as if by this many more rows with the overall mean.
PRIOR_ROWS = 5.0
# A cell with fewer rows counts as empty, so that no statistic is one row's target.
MIN_CELL_ROWS = 2
# A training row's statistics leave out its own fold, or in time also all later ones.
FOLDS, TIME_FOLDS = 10, 32
MODEL_FOLDS, MODEL_TIME_FOLDS = 5, 8
# Pairs are drawn from this many columns, those with the most levels.
PAIRED_COLUMNS = 9
# The inputs that statistics may add, and their entries, of which each member has a copy.
MAX_INPUTS, MAX_ENTRIES = 128, 2**25
# Targets are winsorised at this many deviations, and statistics are smoothly clipped to this many.
MAX_DEVIATIONS, SOFT_LIMIT = 6.0, 3.0
# The spread of a statistic as an input, which is about that of the other inputs.
SPREAD = 0.5


@dataclass(frozen=True)
class CrossFitting:
    """Which rows must not see each other's targets. `groups` and `time` have a number per row."""

    groups: Array | None = None
    # In ascending order.
    time: Array | None = None

    @classmethod
    def of(cls, task: Task, splits: list[Split]) -> CrossFitting:
        """Cross-fitting that keeps apart the rows that these splits do."""
        coded, time = task.coded, task.part.time
        groups = None if coded.groups is None else coded.groups[coded.counted]
        strata = None if coded.strata is None else coded.strata[coded.counted]
        if not all(_is_forward_split(*split, strata) for split in splits):
            return cls(groups=groups)
        if time is None or not (time[1:] >= time[:-1]).all():
            time = np.arange(len(coded.counted))
        time = time[coded.counted]
        # If the splits keep groups whole, future rows are of new groups as well as later.
        if groups is not None and not any(np.isin(groups[a], groups[b]).any() for a, b in splits):
            time = _merge_times_by_group(time, groups)
        return cls(time=time)

    def folds(self, rows: Array, rng: np.random.Generator) -> Array:
        """The fold of each of these rows, which are in order."""
        if self.time is not None:
            return self.time[rows].searchsorted(self.time[rows]) * TIME_FOLDS // len(rows)
        if self.groups is None:
            return rng.permutation(len(rows)) % FOLDS
        _, group_codes = np.unique(self.groups[rows], return_inverse=True)
        return np.asarray((rng.permutation(group_codes.max() + 1) % FOLDS)[group_codes])

    def splits(self, count: int, seed: int) -> list[Split]:
        """Fewer and larger folds of all rows, for models that cost more than a mean does."""
        folds = self.folds(np.arange(count), np.random.default_rng(seed))
        if self.time is None:
            folds %= MODEL_FOLDS
            masks = [(folds != k, folds == k) for k in np.unique(folds)]
        else:
            folds = folds * MODEL_TIME_FOLDS // TIME_FOLDS
            masks = [(folds < k, folds == k) for k in np.unique(folds)]
        return [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in masks if a.any()]

    def has_several_folds(self, rows: Array) -> bool:
        return bool(self.folds(np.sort(rows), np.random.default_rng(0)).any())


def _is_forward_split(training: Array, held_out: Array, strata: Array | None) -> bool:
    """Whether the split trains only on earlier rows, apart from those of a class that is new."""
    is_late = training >= held_out.min()
    if strata is None or is_late.all():
        return not is_late.any()
    earlier = strata[np.append(training[~is_late], held_out)]
    return not np.isin(strata[training[is_late]], earlier).any()


def _merge_times_by_group(time: Array, groups: Array) -> Array:
    """Numbers the distinct times, and merges those that one group spans."""
    _, from_end, group_codes = np.unique(groups[::-1], return_index=True, return_inverse=True)
    last_row = np.maximum.accumulate((len(groups) - 1 - from_end)[group_codes[::-1]])
    is_new = (last_row[:-1] < np.arange(1, len(groups))) & (time[1:] != time[:-1])
    return np.append(0, is_new.cumsum())


def quantile_binning(X: Matrix, column: int, bins: int) -> Binning | None:
    """Quantile bins, with edges midway between values, so that rounding moves none.

    None if few values repeat, and there are too few rows to fill the pairs of so many bins.
    """
    values = np.sort(as_dense(X[:, [column]], np.float64)[:, 0])
    distinct = np.unique(values)
    if len(distinct) <= 2 or (len(distinct) > len(values) / 2 and bins**2 > len(values)):
        return None
    above = np.arange(1, len(distinct))
    if len(distinct) > bins:
        quantiles = values[np.arange(1, bins) * len(values) // bins]
        above = np.unique(np.maximum(distinct.searchsorted(quantiles), 1))
    return Binning(column, (distinct[above - 1] + distinct[above]) / 2)


class TargetEncoder:
    """Encodes columns with more than `min_levels` levels, alone and paired with each other column.

    `codes` has each row's code under each binning. A cell is the rows with one code or one pair.
    """

    def __init__(
        self,
        problem: Problem,
        binnings: Sequence[Binning],
        codes: Sequence[Array],
        min_levels: int,
        cross_fitting: CrossFitting,
    ) -> None:
        rows, self.cross_fitting, self.binnings = problem.rows, cross_fitting, tuple(binnings)
        levels = [np.count_nonzero(np.bincount(column)) for column in codes]
        ranked = sorted(range(len(levels)), key=lambda place: -levels[place])
        wanted = [(place,) for place in ranked], combinations(ranked[:PAIRED_COLUMNS], 2)
        max_tables = min(MAX_INPUTS, MAX_ENTRIES // rows.count) // (rows.outputs + 1)
        self.places: list[tuple[int, ...]] = []
        self.keys: list[Array] = []
        self.cells: list[Array] = []
        for candidates, limit in zip(wanted, (-(-max_tables // 2), max_tables), strict=True):
            for places in candidates:
                if levels[places[0]] > min_levels and len(self.places) < limit:
                    self._add(places, pair_key([codes[place] for place in places]))
        weights = rows.normalised_weights / rows.normalised_weights.mean()
        # What a cell sums over its rows: each weighted residual, the weight, and 1.
        residuals = _pseudo_residuals(problem).T
        self.terms = np.array([*(residuals * weights), weights, np.ones(rows.count)])
        self.centers, self.scales = np.ones((2, self.width), np.float32)
        if self.places:
            unscaled = self._unscaled(np.arange(rows.count), np.random.default_rng(0))
            self.centers, spreads = unscaled.mean(axis=0), unscaled.std(axis=0)
            self.scales = np.where(spreads > 1e-6, spreads, np.inf)

    @property
    def width(self) -> int:
        return len(self.places) * (len(self.terms) - 1)

    def cross_fit(self, training: Array, rng: np.random.Generator) -> Array:
        """The statistics of every row, from the `training` rows that it may see."""
        return self._scaled(self._unscaled(np.sort(training), rng), slice(None))

    def fit(self) -> TargetStatistics:
        """The lookup tables for new rows, from all rows."""
        lookups, size = [], len(self.terms) - 1
        for k, (keys, cells) in enumerate(zip(self.keys, self.cells, strict=True)):
            sums = np.array([np.bincount(cells, term, len(keys) + 1) for term in self.terms])
            values = _shrunken_means(sums, 1.0).T
            values[-1] = 0.0
            scaled = self._scaled(values, slice(k * size, (k + 1) * size))
            lookups.append(LookupTable(self.places[k], keys, scaled))
        return TargetStatistics(self.binnings, tuple(lookups))

    def _add(self, places: tuple[int, ...], keys: Array) -> None:
        """Rows that are too few for a cell of their own go to a last one, which is never read."""
        keys, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
        if (kept := counts >= MIN_CELL_ROWS).any():
            self.places.append(places)
            self.keys.append(keys[kept])
            self.cells.append(np.where(kept, kept.cumsum() - 1, kept.sum())[cells].astype(np.int32))

    def _unscaled(self, training: Array, rng: np.random.Generator) -> Array:
        """Held-out rows form a last fold, which adds nothing and sees all the others."""
        count, assigned = self.terms.shape[1], self.cross_fitting.folds(training, rng)
        folds, terms = np.full(count, last := assigned.max() + 1), self.terms[:, training]
        folds[training] = assigned
        visible_rows = self._visible(np.bincount(assigned, minlength=last + 1))
        upweighting = count / np.maximum(visible_rows, 1)[folds]
        out = np.empty((len(self.places), len(terms) - 1, count), np.float32)
        for keys, cells, values in zip(self.keys, self.cells, out, strict=True):
            shape = last + 1, len(keys) + 1
            slots = np.ravel_multi_index((folds, cells), shape)
            sums = (np.bincount(slots[training], term, shape[0] * shape[1]) for term in terms)
            seen = np.array([self._visible(term.reshape(shape)).take(slots) for term in sums])
            values[:] = _shrunken_means(seen, upweighting) * (cells < len(keys))
        return out.reshape(-1, count).T

    def _visible(self, sums: Array) -> Array:
        """From the sums within each fold, the sums over the folds that it may see."""
        totals = sums.sum(axis=0) if self.cross_fitting.time is None else sums.cumsum(axis=0)
        return np.asarray(totals - sums)

    def _scaled(self, values: Array, columns: slice) -> Array:
        z = (values - self.centers[columns]) / self.scales[columns]
        return np.ascontiguousarray(SPREAD * SOFT_LIMIT * np.tanh(z / SOFT_LIMIT), np.float32)


def _pseudo_residuals(problem: Problem) -> Array:
    """Standardised negative gradients at the best constant, which stand for any kind of target."""
    rows = problem.rows
    slopes = negative_gradients(problem)
    weights = rows.normalised_weights / rows.normalised_weights.sum()
    spreads = np.sqrt(weights @ np.square(slopes))
    standardised = slopes / np.where(spreads > 0, spreads, 1.0)
    winsorised = np.clip(standardised, -MAX_DEVIATIONS, MAX_DEVIATIONS)
    return np.asarray(winsorised - weights @ winsorised)


def _shrunken_means(sums: Array, upweighting: Array | float) -> Array:
    """The shrunken means, and the logarithm of the weight that all rows would have given."""
    *totals, weights, rows = sums
    weights = np.maximum(weights, 0.0)
    values = np.vstack([totals / (weights + PRIOR_ROWS), np.log1p(upweighting * weights)])
    return np.asarray(values * (rows >= MIN_CELL_ROWS))
