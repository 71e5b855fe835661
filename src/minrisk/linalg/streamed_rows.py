"""Training rows that lie in partitions. Solvers reach them by the same reduction as any others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from minrisk.linalg import Block, Design
from minrisk.linalg.rows import Chunk, Rows
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.partitions import Partitions
from minrisk.runtime.threads import ThreadPool

# A shard's targets are summed up as the means of this many ranges of equal weight.
TARGET_BINS, MAX_CLASSES = 64, 1000
# The numbers of rows, columns and outputs.
Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Shard:
    """A partition's encoded rows, with their weights in the objective.

    `keys` are uniform between 0 and 1, and alike within a group. A range of them is a fold.
    """

    X: Matrix
    y: Array
    weights: Array
    keys: Array
    has_offsets: bool = False
    # If so, consecutive rows are a random sample, which on disk is far quicker to read.
    is_shuffled: bool = False

    @classmethod
    def joined(cls, shards: list[Shard]) -> Shard:
        X, y, weights, keys = zip(*(shard._arrays for shard in shards), strict=True)
        is_sparse = any(map(sparse.issparse, X))
        rows = sparse.vstack(list(map(sparse.csr_array, X)), "csr") if is_sparse else np.vstack(X)
        others = np.vstack(y), np.concatenate(weights), np.concatenate(keys)
        return cls(rows, *others, shards[0].has_offsets)

    def take(self, rows: Array) -> Shard | None:
        X, y, weights, keys = (values[rows] for values in self._arrays)
        return Shard(X, y, weights, keys, self.has_offsets) if len(y) else None

    def scaled(self, factor: float) -> Shard:
        return replace(self, weights=self.weights * factor)

    def shuffled(self) -> Shard | None:
        taken = self.take(self._order())
        return taken and replace(taken, is_shuffled=True)

    def random_slice(self, start: int, stop: int) -> Shard | None:
        """The rows at these places in a fixed random order."""
        if not self.is_shuffled:
            return self.take(self._order()[start:stop])
        # A view would keep the whole shard's file open.
        X, y, weights, keys = (values[start:stop].copy() for values in self._arrays)
        return Shard(X, y, weights, keys, self.has_offsets) if len(y) else None

    def piece(self, number: int, count: int) -> Shard | None:
        rows = len(self.y)
        return self.random_slice(number * rows // count, (number + 1) * rows // count)

    @property
    def _arrays(self) -> tuple[Matrix, Array, Array, Array]:
        return self.X, self.y, self.weights, self.keys

    def _order(self) -> Array:
        return np.random.default_rng(len(self.y)).permutation(len(self.y))

    def summary(self) -> _TargetSummary:
        y, weights = np.asarray(self.y), np.asarray(self.weights)
        if not self.has_offsets:
            return _TargetSummary.of(y, weights)
        y, offsets = np.hsplit(y, 2)
        return replace(_TargetSummary.of(y, weights), offsets=weights @ offsets / weights.sum())

    def rows(self, pool: ThreadPool | None = None) -> Rows:
        # A plain view spares each operation the overhead of a mapped array.
        X = self.X if sparse.issparse(self.X) else np.asarray(self.X)
        y, weights = np.asarray(self.y), np.asarray(self.weights)
        return Rows.of(X, y, weights, pool or ThreadPool(), self.has_offsets)


class StreamedDesign(Design):
    is_sparse, is_coded, density = False, False, 1.0

    def __init__(self, shards: Partitions, total: float, pool: ThreadPool) -> None:
        self.shards, self.total, self.pool, self._coarser = shards, total, pool, None

    def sum(self, function: Callable[[Block, Array], Array]) -> Array:
        (total,) = self.shards.reduce(lambda s: (s.rows().design.sum(function),), self.pool)
        return np.asarray(total)


class StreamedRows(Rows):
    is_streamed = True
    design: StreamedDesign

    def __init__(self, design: StreamedDesign, shape: Shape, has_offsets: bool) -> None:
        self.design, self.has_offsets = design, has_offsets
        self.count, self.columns, self.outputs = shape

    @classmethod
    def over(
        cls, shards: Partitions, pool: ThreadPool, total: float | None = None
    ) -> StreamedRows | None:
        """None if there are no rows. With a `total`, their weights grow to sum to it."""
        sums = shards.reduce(
            lambda s: (len(s.y), s.weights.sum(), s.X.shape[1:], s.summary()), pool
        )
        if not sums:
            return None
        count, own, (columns, *_), summary = sums
        growth = 1.0 if total is None else total / own
        shards = shards if total is None else shards.map(lambda shard, _: shard.scaled(growth))
        design = StreamedDesign(shards, total or own, pool)
        shape = count, columns, summary.y.shape[1]
        rows = cls(design, shape, summary.offsets is not None)
        rows._summary = replace(summary, weights=summary.weights * growth)
        return rows

    def __getstate__(self) -> dict[str, Any]:
        """A function that goes to the workers may refer to its problem, but takes no rows along."""
        return {name: vars(self)[name] for name in ("count", "columns", "outputs", "has_offsets")}

    @property
    def shards(self) -> Partitions:
        return self.design.shards

    def reduce(self, function: Callable[[Chunk], tuple[Any, ...]]) -> tuple[Any, ...]:
        return self.shards.reduce(lambda shard: shard.rows().reduce(function), self.pool)

    def mean_over_targets(self, function: Callable[[Array], Array]) -> float:
        if self._summary.is_exact and not self.has_offsets:
            return float((self._summary.weights @ function(self._summary.y)).sum())
        (mean,) = self.shards.reduce(lambda s: (s.rows().mean_over_targets(function),), self.pool)
        return float(mean)

    @property
    def targets(self) -> tuple[Array, Array]:
        """Exact for classes, for labels and for means. A robust centre comes out close.

        So does a constant beside offsets, for which their mean stands.
        """
        y, offsets = self._summary.y, self._summary.offsets
        return y if offsets is None else np.hstack([y, offsets + 0 * y]), self._summary.weights

    @cached_property
    def _summary(self) -> _TargetSummary:
        (summary,) = self.shards.reduce(lambda s: (s.summary(),), self.pool)
        return cast(_TargetSummary, summary)

    def sample(self, size: int) -> Rows:
        return self.subsample(size).collect().rows(self.pool)

    def collect(self) -> Shard:
        """All the rows, in memory."""
        return Shard.joined(list(self.shards.each(lambda shard: shard, self.pool)))

    def subsample(self, size: int) -> StreamedRows:
        """About this many rows, which stay where they are."""
        share = min(1.0, size / self.count)
        sample = self._subset(lambda s: s.random_slice(0, int(np.ceil(share * len(s.y)))))
        assert sample is not None
        return sample

    def split_by_key(
        self, low: float, high: float
    ) -> tuple[StreamedRows | None, StreamedRows | None]:
        """The rows with keys outside a range, and those within. Each has the whole weight."""
        outside = self._subset(lambda shard: shard.take((shard.keys < low) | (high <= shard.keys)))
        return outside, self._subset(lambda s: s.take((low <= s.keys) & (s.keys < high)))

    def with_targets(self, function: Callable[[Array], Array]) -> Rows:
        each = 1 + self.has_offsets
        outputs = function(np.zeros((1, each * self.outputs))).shape[1] // each
        changed = self._mapped(lambda shard: replace(shard, y=function(shard.y)))
        changed.outputs = outputs
        known = vars(self.design).keys() & {"gram", "scales", "means"}
        vars(changed.design).update({name: vars(self.design)[name] for name in known})
        return changed

    def minus(self, offset: Callable[[Matrix], Array]) -> Rows:
        return self._mapped(lambda s: replace(s, y=s.rows().minus(offset).y))

    def extremes(self) -> Array:
        (bounds,) = self.shards.reduce(lambda shard: ([shard.rows().extremes()],), self.pool)
        return np.array([np.min(bounds, axis=(0, 1)), np.max(bounds, axis=(0, 1))])

    def select_columns(self, columns: Array) -> Rows:
        narrow = self._mapped(lambda s: replace(s, X=s.X[:, columns]))
        narrow.columns = len(columns)
        return narrow

    def scale_columns(self, factors: Array) -> Rows:
        return self._mapped(lambda s: replace(s, X=s.rows().scale_columns(factors).X))

    def centre_columns(self, centres: Array) -> Rows:
        return self._mapped(lambda s: replace(s, X=s.rows().centre_columns(centres).X))

    def _subset(self, choose: Callable[[Shard], Shard | None]) -> StreamedRows | None:
        """Some rows of each shard, with the weight of all."""
        chosen = self.shards.map(lambda shard, _: choose(shard)).coalesce(Shard.joined, self.pool)
        return StreamedRows.over(chosen, self.pool, self.design.total)

    def _mapped(self, change: Callable[[Shard], Shard]) -> StreamedRows:
        shards = self.shards.map(lambda shard, _: change(shard))
        design = StreamedDesign(shards, self.design.total, self.pool)
        return StreamedRows(design, (self.count, self.columns, self.outputs), self.has_offsets)


@dataclass(frozen=True)
class _TargetSummary:
    """A few weighted targets that stand for all, in each column. Classes they give exactly."""

    y: Array
    weights: Array
    is_exact: bool = False
    # Their mean, for each output.
    offsets: Array | None = None

    @classmethod
    def of(cls, y: Array, weights: Array) -> _TargetSummary:
        if not _is_plus_or_minus_one(y):
            if _is_class_index(y):
                totals = np.bincount(y[:, 0].astype(int), weights)
                return cls(np.flatnonzero(totals)[:, None] + 0.0, totals[totals > 0], True)
            edges = np.linspace(0, weights.sum(), TARGET_BINS + 1)
            means = np.column_stack([_binned_means(edges, column, weights) for column in y.T])
            return cls(means, np.full(TARGET_BINS, edges[1]))
        if ((y > 0).sum(axis=1) <= 1).all():
            numbers = (y > 0) @ np.arange(1, y.shape[1] + 1)
            present, examples = np.flatnonzero(np.bincount(numbers)), np.zeros(y.shape[1] + 1, int)
            examples[numbers] = np.arange(len(y))
            return cls(y[examples[present]], np.bincount(numbers, weights)[present], True)
        # Several labels in a row: each column is +1 for as much weight as its label has, then -1.
        positive = weights @ (y > 0)
        rates = positive / (positive + weights @ (y < 0))
        edges = np.unique([0.0, *rates, 1.0])
        return cls(np.where(edges[:-1, None] < rates, 1.0, -1.0), np.diff(edges) * weights.sum())

    def __add__(self, other: _TargetSummary) -> _TargetSummary:
        y, weights = np.vstack([self.y, other.y]), np.append(self.weights, other.weights)
        is_exact = self.is_exact and other.is_exact
        is_short = _is_plus_or_minus_one(y) or (is_exact and _is_class_index(y))
        summary = _TargetSummary.of(y, weights) if is_short else _TargetSummary(y, weights)
        summary = replace(summary, is_exact=is_exact and summary.is_exact)
        if self.offsets is None or other.offsets is None:
            return summary
        totals = self.weights.sum(), other.weights.sum()
        return replace(summary, offsets=np.average([self.offsets, other.offsets], 0, totals))


def _is_class_index(y: Array) -> bool:
    """Whether the targets are like the numbers of ordered classes."""
    return y.shape[1] == 1 and 0 <= y.min() <= y.max() < MAX_CLASSES and not (y % 1).any()


def _is_plus_or_minus_one(y: Array) -> bool:
    return bool((np.abs(y) == 1).all())


def _binned_means(edges: Array, values: Array, weights: Array) -> Array:
    """Of the sorted values, cut where their weight reaches the evenly spaced `edges`."""
    # Measured from the lowest, so that a constant stays exact.
    order, lowest = np.argsort(values), values.min()
    cumulative = np.append(0.0, np.cumsum(weights[order] * (values[order] - lowest)))
    sums = np.interp(edges, np.append(0.0, np.cumsum(weights[order])), cumulative)
    return np.asarray(lowest + np.diff(sums) / edges[1])
