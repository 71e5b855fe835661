"""A table with its targets, in partitions. In memory it has one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.runtime.partitions import LocalPartitions, Partitions
from minrisk.runtime.partitions.base import Sums
from minrisk.runtime.threads import ThreadPool
from minrisk.tables.dataset import follow_up, lazy
from minrisk.tables.dataset.partition import Partition, group_keys, in_partition, resolve_columns
from minrisk.tables.dataset.resampling import split_counts
from minrisk.tables.parsing.categories import label_of

Outcome = TypeVar("Outcome")
# Past this many groups, a range of the keys holds very nearly its share of them.
MANY_GROUPS = 1000


@dataclass(frozen=True)
class Dataset:
    """Each of the `parts` is a `Partition`. A table in memory has just one, the `whole`."""

    parts: Partitions
    whole: Partition | None = None
    has_groups: bool = False
    # Whether each pass runs a user's query again, which may give other rows, or another order.
    is_query: bool = False
    # The number of streamed rows, or about that, where it is known without a pass.
    size: int | None = None
    # Seeds the rows' keys.
    seed: int = 0
    has_weights: bool = False

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        *,
        memory: float | str | None = None,
        seed: int = 0,
        inputs: Collection[str] = (),
        date_order: str | None = None,
        **extras: Any,
    ) -> Dataset:
        """A LazyFrame that fits in `memory` is collected. The `inputs` always stay in X."""
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        if lazy.is_lazy_frame(X) and lazy.fits_in_memory(X, memory):
            lazy.require_names(X, {"y": y} | extras)
            X, y = resolve_columns({"X": X.collect(), "y": y}).values()
        if lazy.is_lazy(X):
            return cls.streamed(X, {"y": y} | extras, memory, seed, inputs)
        return cls.in_memory(Partition.of(X, y, inputs, date_order, **extras), seed)

    @classmethod
    def in_memory(cls, part: Partition, seed: int = 0) -> Dataset:
        return cls(LocalPartitions.single(part), part, part.groups is not None, seed=seed)

    @classmethod
    def streamed(
        cls,
        X: Any,
        given: dict[str, Any],
        memory: float | str | None,
        seed: int,
        inputs: Collection[str],
        in_order: bool = False,
    ) -> Dataset:
        """`given` has `y` and the further arguments of `fit`."""
        given = {role: at for role, at in given.items() if at is not None}
        if given.pop("time", False) is not False:
            raise ValueError(
                "A split by time needs all rows in memory. Give the later rows as a test set "
                "instead."
            )
        if given.keys() & set(follow_up.ROLES):
            raise ValueError(
                "A survival model compares all rows, so it needs them in memory. Allow more "
                "memory, or collect them first."
            )
        lazy.require_names(X, given)
        source = lazy.partition(X, given, memory, in_order=in_order)

        def read(arguments: dict[str, Any], position: int) -> Partition | None:
            with in_partition(position):
                return Partition.of_partition(arguments, position, seed, inputs)

        is_query = source.keeps_on_disk and not isinstance(X, Partitions)
        has_groups, has_weights = "groups" in given, "sample_weight" in given
        return cls(source.map(read), None, has_groups, is_query, None, seed, has_weights)

    @property
    def is_streamed(self) -> bool:
        return self.whole is None

    def each(self, function: Callable[[Partition], Outcome], pool: ThreadPool) -> Iterator[Outcome]:
        """The outcome for each part, in order. The function goes to where the part lies."""
        return self.parts.each(_naming_errors(function), ThreadPool() if self.whole else pool)

    def reduce(self, function: Callable[[Partition], Sums], pool: ThreadPool) -> Sums:
        """Add up the parts' results item by item. Empty if there are no rows."""
        return self.parts.reduce(_naming_errors(function), ThreadPool() if self.whole else pool)

    def count(self) -> int:
        return self.size or sum(self.each(lambda part: part.count, ThreadPool()))

    def with_size(self) -> Dataset:
        return replace(self, size=self.count())

    def persist(self) -> Dataset:
        """For rows that are about to be read a few times."""
        return replace(self, parts=self.parts.persist())

    def materialize(self, pool: ThreadPool) -> Dataset:
        """Run a query once and keep its rows, so that each pass finds the same in each place."""
        parts = self.parts.materialize(pool) if self.is_query else self.parts
        return replace(self, parts=parts, is_query=False)

    def for_folds(self) -> Dataset:
        """With the rows in the order of any time, and any contingency table's counts divided."""
        if self.whole is None:
            return self._map(lambda part, _: split_counts(part)) if self.has_weights else self
        part = split_counts(self.whole).sorted_by_time()
        return self if part is self.whole else Dataset.in_memory(part, self.seed)

    def for_splitter(self, cv: object) -> Dataset:
        """A user's splitter must find the rows in the order of any time. A list has its own."""
        if self.whole is None or self.whole.time is None or not hasattr(cv, "split"):
            return self
        return Dataset.in_memory(self.whole.sorted_by_time())

    def described(self, describe: Callable[[Partition], Partition]) -> Dataset:
        """The same rows, with another `sampling` if they have weights."""
        if self.whole is None:
            parts = self.parts.map(lambda part, _: describe(part)) if self.has_weights else None
            return replace(self, parts=parts or self.parts)
        part = describe(self.whole)
        return self if part is self.whole else Dataset.in_memory(part, self.seed)

    def by_whole_rows(self) -> Dataset:
        """For scoring a split that kept each row's copies together, so that they are one case."""
        part = self.whole
        if not part or part.sampling.weights != "counts" or part.sampling.is_tabulated:
            return self
        return Dataset.in_memory(replace(part, sampling=replace(part.sampling, weights="sampling")))

    def take(self, rows: Array) -> Dataset:
        """Of rows in memory."""
        assert self.whole is not None
        return Dataset.in_memory(self.whole.take(rows))

    def between(self, low: float, high: float, *, inside: bool = True) -> Dataset:
        """Of streamed rows: those with keys in a range, or outside it."""
        if (share := high - low if inside else 1 - (high - low)) == 1:
            return self
        chosen = self._map(lambda part, _: part.between(low, high, inside=inside))
        # Groups differ in size, so their share says little about that of the rows.
        size = round(share * self.size) if self.size and not self.has_groups else None
        return replace(chosen, size=size)

    def subsample(self, share: float) -> Dataset:
        """Of streamed rows, about this share from all groups alike. Of rows in memory, all."""
        if self.whole or share >= 1:
            return self
        if not self.has_groups:
            return self.between(0, share)
        return self._map(lambda part, _: part.subsample(share))

    def collect(self) -> Partition | None:
        """All the rows in memory, or None if there are none."""
        if self.whole or not (parts := list(self.each(lambda part: part, ThreadPool()))):
            return self.whole
        return Partition.concatenate(parts, has_groups=self.has_groups)

    def lowest_group_keys(self) -> Array:
        """The distinct keys of the groups: of streamed ones, the lowest."""
        if self.whole:
            return group_keys(list(map(label_of, self.whole.group_labels)), self.seed)
        keys = np.empty(0)
        lowest = self.parts.map(lambda part, _: np.unique(part.keys)[:MANY_GROUPS])
        for found in lowest.each(np.asarray, ThreadPool()):
            keys = np.union1d(keys, found)[:MANY_GROUPS]
        return keys

    def _map(self, step: Callable[[Partition, int], Partition | None]) -> Dataset:
        return replace(self, parts=self.parts.map(step), size=None)


def _naming_errors(function: Callable[[Partition], Outcome]) -> Callable[[Partition], Outcome]:
    def run(part: Partition) -> Outcome:
        with in_partition(part.position if part.is_streamed else None):
            return function(part)

    return run
