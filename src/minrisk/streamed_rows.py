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
from minrisk.partitions import Partitions
from minrisk.rows import Chunk, Rows
from minrisk.threads import Team

# A slab's targets are summed up as the means of this many ranges of equal weight.
TARGET_BINS = 64


@dataclass(frozen=True)
class Slab:
    """A partition's encoded rows, in random order.

    `keys` are uniform between 0 and 1, and alike within a group. A range of them is a fold.
    """

    X: Matrix
    y: Array
    shares: Array
    keys: Array

    @classmethod
    def joined(cls, slabs: list[Slab]) -> Slab:
        X, *others = zip(*(vars(slab).values() for slab in slabs), strict=True)
        if any(map(sparse.issparse, X)):
            return cls(
                sparse.vstack(list(map(sparse.csr_array, X)), "csr"), *map(np.concatenate, others)
            )
        return cls(*map(np.concatenate, (X, *others)))

    def take(self, rows: Array | slice) -> Slab | None:
        taken = Slab(*(values[rows] for values in vars(self).values()))
        return taken if len(taken.y) else None

    def piece(self, number: int, count: int) -> Slab | None:
        return self.take(slice(number * len(self.y) // count, (number + 1) * len(self.y) // count))

    def rows(self, team: Team | None = None) -> Rows:
        # A plain view spares each operation the overhead of a mapped array.
        X = self.X if sparse.issparse(self.X) else np.asarray(self.X)
        return Rows.of(X, np.asarray(self.y), np.asarray(self.shares), team or Team())


class StreamedDesign(Design):
    is_sparse, density = False, 1.0

    def __init__(self, slabs: Partitions, total: float, team: Team) -> None:
        self.slabs, self.total, self.team = slabs, total, team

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
        """None if there are no rows. With a `total`, their shares grow to sum to it."""
        sums = slabs.reduce(
            lambda s: (len(s.y), float(s.shares.sum()), _First([s.X.shape[1], s.y.shape[1]])), team
        )
        if not sums:
            return None
        count, own, (columns, outputs) = sums
        if total is not None:
            slabs = slabs.map(lambda slab, _: replace(slab, shares=slab.shares * (total / own)))
        return cls(StreamedDesign(slabs, total or own, team), (count, columns, outputs))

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
        return float(
            self.slabs.reduce(lambda s: (s.rows().mean_over_targets(function),), self.team)[0]
        )

    @cached_property
    def targets(self) -> tuple[Array, Array]:
        """Exact for classes and for means. A robust centre comes out close."""
        (digests,) = self.slabs.reduce(lambda slab: ([_digest(slab.y, slab.shares)],), self.team)
        y, shares = map(np.concatenate, zip(*digests, strict=True))
        return y, shares

    def sample(self, size: int) -> Rows:
        thinned = self.thinned(size)
        return Slab.joined(list(thinned.slabs.each(lambda slab: slab, self.team))).rows(self.team)

    def thinned(self, size: int) -> StreamedRows:
        """About this many rows, which stay where they are."""
        share = min(1.0, size / self.count)
        heads = self.slabs.map(lambda slab, _: slab.take(slice(int(np.ceil(share * len(slab.y))))))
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


class _First(list[Any]):
    """An item of a reduction that is the same for all parts."""

    def __add__(self, other: Any) -> _First:
        return self


def _digest(y: Array, shares: Array) -> tuple[Array, Array]:
    y, shares = np.asarray(y), np.asarray(shares)
    are_classes = (np.abs(y) == 1).all() and ((y > 0).sum(axis=1) <= 1).all()
    if are_classes:
        numbers = (y > 0) @ np.arange(1, y.shape[1] + 1)
        _, examples, codes = np.unique(numbers, return_index=True, return_inverse=True)
        return y[examples], np.bincount(codes, shares)
    edges, means = np.linspace(0, shares.sum(), TARGET_BINS + 1), []
    for column in y.T:
        order = np.argsort(column)
        # Measured from the lowest, so that a constant stays exact.
        rises = np.append(0.0, np.cumsum(shares[order] * (column[order] - column.min())))
        sums = np.interp(edges, np.append(0.0, np.cumsum(shares[order])), rises)
        means.append(column.min() + np.diff(sums) / edges[1])
    return np.column_stack(means), np.full(TARGET_BINS, edges[1])
