"""Training rows that lie in partitions. Solvers reach them by the same reduction as any others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.arrays import Array, Matrix
from minrisk.design import Block, Design
from minrisk.design.rows import Chunk, Rows
from minrisk.partitions import Partitions
from minrisk.threads import Team

# A slab's targets are summed up as the means of this many ranges of equal weight.
TARGET_BINS = 64


@dataclass(frozen=True)
class Slab:
    """A partition's encoded rows.

    `keys` are uniform between 0 and 1, and alike within a group. A range of them is a fold.
    """

    X: Matrix
    y: Array
    normalised_weights: Array
    keys: Array
    # If so, consecutive rows are a random sample, which on disk is far quicker to read.
    is_shuffled: bool = False

    @classmethod
    def joined(cls, slabs: list[Slab]) -> Slab:
        X, y, normalised_weights, keys = zip(*(slab._arrays for slab in slabs), strict=True)
        is_sparse = any(map(sparse.issparse, X))
        rows = sparse.vstack(list(map(sparse.csr_array, X)), "csr") if is_sparse else np.vstack(X)
        return cls(rows, np.vstack(y), np.concatenate(normalised_weights), np.concatenate(keys))

    def take(self, rows: Array | slice) -> Slab | None:
        X, y, normalised_weights, keys = (values[rows] for values in self._arrays)
        return Slab(X, y, normalised_weights, keys) if len(y) else None

    def shuffled(self) -> Slab | None:
        taken = self.take(self._order())
        return taken and replace(taken, is_shuffled=True)

    def drawn(self, start: int, stop: int) -> Slab | None:
        """The rows at these places in a fixed random order."""
        return self.take(slice(start, stop) if self.is_shuffled else self._order()[start:stop])

    def piece(self, number: int, count: int) -> Slab | None:
        return self.drawn(number * len(self.y) // count, (number + 1) * len(self.y) // count)

    @property
    def _arrays(self) -> tuple[Matrix, Array, Array, Array]:
        return self.X, self.y, self.normalised_weights, self.keys

    def _order(self) -> Array:
        return np.random.default_rng(len(self.y)).permutation(len(self.y))

    def rows(self, team: Team | None = None) -> Rows:
        # A plain view spares each operation the overhead of a mapped array.
        X = self.X if sparse.issparse(self.X) else np.asarray(self.X)
        return Rows.of(X, np.asarray(self.y), np.asarray(self.normalised_weights), team or Team())


class StreamedDesign(Design):
    is_sparse, density = False, 1.0

    def __init__(self, slabs: Partitions, total: float, team: Team) -> None:
        self.slabs, self.total, self.team, self.coarse = slabs, total, team, self

    def sum(self, function: Callable[[Block, Array], Array]) -> Array:
        return np.asarray(
            self.slabs.reduce(lambda s: (s.rows().design.sum(function),), self.team)[0]
        )


class StreamedRows(Rows):
    is_streamed = True
    design: StreamedDesign

    def __init__(self, design: StreamedDesign, shape: tuple[int, int, int]) -> None:
        """`shape` counts the rows, columns and outputs."""
        self.design, self.shape = design, shape

    @classmethod
    def over(cls, slabs: Partitions, team: Team, total: float | None = None) -> StreamedRows | None:
        """None if there are no rows. With a `total`, their weights grow to sum to it."""
        sums = slabs.reduce(
            lambda s: (len(s.y), float(s.normalised_weights.sum()), [s.X.shape[1]], _Digest.of(s)),
            team,
        )
        if not sums:
            return None
        count, own, (columns, *_), digest = sums
        growth = 1.0 if total is None else total / own
        if total is not None:
            slabs = slabs.map(
                lambda slab, _: replace(slab, normalised_weights=slab.normalised_weights * growth)
            )
        rows = cls(StreamedDesign(slabs, total or own, team), (count, columns, digest.y.shape[1]))
        rows._digest = replace(digest, normalised_weights=digest.normalised_weights * growth)
        return rows

    def __getstate__(self) -> dict[str, Any]:
        """A function that goes to the workers may refer to its problem, but takes no rows along."""
        return {"shape": self.shape}

    @property
    def slabs(self) -> Partitions:
        return self.design.slabs

    @property
    def count(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> int:
        return self.shape[1]

    @property
    def outputs(self) -> int:
        return self.shape[2]

    def reduce(self, function: Callable[[Chunk], tuple[Any, ...]]) -> tuple[Any, ...]:
        return self.slabs.reduce(lambda slab: slab.rows().reduce(function), self.team)

    def mean_over_targets(self, function: Callable[[Array], Array]) -> float:
        if self._digest.is_exact:
            return float((self._digest.normalised_weights @ function(self._digest.y)).sum())
        (mean,) = self.slabs.reduce(lambda s: (s.rows().mean_over_targets(function),), self.team)
        return float(mean)

    @property
    def targets(self) -> tuple[Array, Array]:
        """Exact for classes and for means. A robust centre comes out close."""
        return self._digest.y, self._digest.normalised_weights

    @cached_property
    def _digest(self) -> _Digest:
        digest: _Digest = self.slabs.reduce(lambda slab: (_Digest.of(slab),), self.team)[0]
        return digest

    def sample(self, size: int) -> Rows:
        thinned = self.thinned(size)
        return Slab.joined(list(thinned.slabs.each(lambda slab: slab, self.team))).rows(self.team)

    def thinned(self, size: int) -> StreamedRows:
        """About this many rows, which stay where they are."""
        share = min(1.0, size / self.count)
        heads = self.slabs.map(lambda slab, _: slab.drawn(0, int(np.ceil(share * len(slab.y)))))
        thinned = StreamedRows.over(
            heads.compacted(Slab.joined, self.team), self.team, self.design.total
        )
        assert thinned is not None
        return thinned

    def parted(self, low: float, high: float) -> tuple[StreamedRows | None, StreamedRows | None]:
        """The rows with keys outside a range, and those within. Each has the whole weight."""

        def side(inside: bool) -> StreamedRows | None:
            chosen = self.slabs.map(
                lambda s, _: s.take(((low <= s.keys) & (s.keys < high)) == inside)
            )
            return StreamedRows.over(
                chosen.compacted(Slab.joined, self.team), self.team, self.design.total
            )

        return side(False), side(True)

    def with_targets(self, function: Callable[[Array], Array]) -> Rows:
        outputs = function(np.zeros((1, self.outputs))).shape[1]
        changed = self._mapped(
            lambda slab: replace(slab, y=function(slab.y)), self.columns, outputs
        )
        known = vars(self.design).keys() & {"gram", "sizes", "means"}
        vars(changed.design).update({name: vars(self.design)[name] for name in known})
        return changed

    def less(self, offset: Callable[[Matrix], Array]) -> Rows:
        return self._mapped(lambda s: replace(s, y=s.rows().less(offset).y), *self.shape[1:])

    def extremes(self) -> Array:
        (bounds,) = self.slabs.reduce(lambda slab: ([slab.rows().extremes()],), self.team)
        return np.array([np.min(bounds, axis=(0, 1)), np.max(bounds, axis=(0, 1))])

    def select_columns(self, columns: Array) -> Rows:
        return self._mapped(lambda s: replace(s, X=s.X[:, columns]), len(columns), self.outputs)

    def scale_columns(self, factors: Array) -> Rows:
        return self._mapped(
            lambda slab: replace(slab, X=slab.rows().scale_columns(factors).X), *self.shape[1:]
        )

    def _mapped(self, change: Callable[[Slab], Slab], columns: int, outputs: int) -> StreamedRows:
        slabs = self.slabs.map(lambda slab, _: change(slab))
        design = StreamedDesign(slabs, self.design.total, self.team)
        return StreamedRows(design, (self.count, columns, outputs))


@dataclass(frozen=True)
class _Digest:
    """A few weighted targets that stand for all: exactly, if they are classes."""

    y: Array
    normalised_weights: Array
    is_exact: bool

    @classmethod
    def of(cls, slab: Slab) -> _Digest:
        y, normalised_weights = np.asarray(slab.y), np.asarray(slab.normalised_weights)
        if (np.abs(y) == 1).all() and ((y > 0).sum(axis=1) <= 1).all():
            return cls._of_classes(y, normalised_weights)
        edges, means = np.linspace(0, normalised_weights.sum(), TARGET_BINS + 1), []
        for column in y.T:
            order = np.argsort(column)
            # Measured from the lowest, so that a constant stays exact.
            rises = np.append(
                0.0, np.cumsum(normalised_weights[order] * (column[order] - column.min()))
            )
            sums = np.interp(edges, np.append(0.0, np.cumsum(normalised_weights[order])), rises)
            means.append(column.min() + np.diff(sums) / edges[1])
        return cls(np.column_stack(means), np.full(TARGET_BINS, edges[1]), False)

    @classmethod
    def _of_classes(cls, y: Array, normalised_weights: Array) -> _Digest:
        numbers = (y > 0) @ np.arange(1, y.shape[1] + 1)
        present, examples = np.flatnonzero(np.bincount(numbers)), np.zeros(y.shape[1] + 1, int)
        examples[numbers] = np.arange(len(y))
        return cls(y[examples[present]], np.bincount(numbers, normalised_weights)[present], True)

    def __add__(self, other: _Digest) -> _Digest:
        y, normalised_weights = (
            np.vstack([self.y, other.y]),
            np.append(self.normalised_weights, other.normalised_weights),
        )
        both = self.is_exact and other.is_exact
        return (
            self._of_classes(y, normalised_weights)
            if both
            else _Digest(y, normalised_weights, False)
        )
