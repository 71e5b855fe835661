"""What a user hands over lazily, as parts."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding.table import with_none
from minrisk.errors import counted
from minrisk.estimators.streaming import budget
from minrisk.estimators.streaming.part import Part, is_name, naming, with_columns_taken
from minrisk.estimators.targets import as_given, target_names
from minrisk.partitions import LocalPartitions, Partitions
from minrisk.threads import Team

# Past this many groups, a range of the keys holds very nearly its share of them.
MANY_GROUPS = 1000


@dataclass(frozen=True)
class Source:
    parts: Partitions
    has_groups: bool = False
    # Whether each pass runs a user's query again, which may give other rows, or another order.
    is_query: bool = False

    @classmethod
    def of(
        cls,
        X: Any,
        memory: Any,
        seed: int = 0,
        inputs: Collection[str] = (),
        to_predict: bool = False,
        **others: Any,
    ) -> Source:
        """`others` are `y` and the further arguments of `fit`. The `inputs` always stay in X."""
        if isinstance(X, Source):
            return X
        given = {"X": X} | {role: at for role, at in others.items() if at is not None}
        if isinstance(X, Partitions):
            bundles = X.map(lambda frame, _: others | {"X": frame})
        elif is_dask(X):
            from minrisk.estimators.streaming.from_dask import bundles_of

            bundles = bundles_of(given)
        else:
            bundles = _LazyBundle(given, to_predict).in_parts(memory)

        def as_part(bundle: dict[str, Any], position: int) -> Part | None:
            with naming(position):
                return Part.of(bundle, position, seed, inputs)

        is_query = bundles.keeps_on_disk and not isinstance(X, Partitions)
        return cls(bundles.map(as_part), "groups" in given, is_query)

    @classmethod
    def for_model(cls, model: Any, X: Any, **others: Any) -> Source:
        return cls.of(X, model.memory, 0, list(getattr(model, "feature_names_in_", ())), **others)

    def count(self) -> int:
        return int(sum(self.parts.each(lambda part: part.count, Team())))

    def held(self) -> Source:
        return replace(self, parts=self.parts.held())

    def in_fixed_order(self, team: Team) -> Source:
        """Run a query once and keep its rows, so that each pass finds the same in each place."""
        return Source(self.parts.kept(team), self.has_groups) if self.is_query else self

    def split(self, share: float, fewest_groups: int = 1) -> tuple[Source, Source]:
        """About this share of the rows, or of the groups, and the rest."""
        if self.has_groups and share:
            keys = self.first_groups()
            if len(keys) <= fewest_groups:
                raise ValueError(
                    f"There are too few groups to hold some out: {counted(len(keys), 'group')} "
                    f"would have to be split, and that takes {fewest_groups + 1}."
                )
            if len(keys) < MANY_GROUPS:
                share = keys[np.clip(round(share * len(keys)), fewest_groups, len(keys) - 1)]
            share = max(share, keys[fewest_groups])
        return self._between(0, share), self._between(share, 1)

    def first_groups(self) -> Array:
        """The lowest distinct keys."""
        keys = np.empty(0)
        for found in self.parts.each(lambda part: np.unique(part.keys)[:MANY_GROUPS], Team()):
            keys = np.union1d(keys, found)[:MANY_GROUPS]
        return keys

    def thinned(self, share: float) -> Source:
        """About this share of the rows, from all groups alike."""
        if share >= 1 or not self.has_groups:
            return self._between(0, min(share, 1))

        def thin(part: Part, position: int) -> Part | None:
            return part.take(np.random.default_rng(position).random(part.count) < share)

        return replace(self, parts=self.parts.map(thin))

    def _between(self, low: float, high: float) -> Source:
        if (low, high) == (0, 1):
            return self
        return replace(self, parts=self.parts.map(lambda part, _: part.between(low, high)))


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_lazy_frame(X: Any) -> bool:
    return "polars" in sys.modules and isinstance(X, sys.modules["polars"].LazyFrame)


def is_lazy(X: Any) -> bool:
    return isinstance(X, Source | Partitions) or is_dask(X) or is_lazy_frame(X)


def collected(X: Any, memory: Any, **others: Any) -> dict[str, Any] | None:
    """The arguments of an ordinary fit, if X is a LazyFrame that fits in memory."""
    if not is_lazy_frame(X):
        return None
    bundle = _LazyBundle({"X": X} | {role: at for role, at in others.items() if at is not None})
    return bundle.collected(memory)


class _LazyBundle:
    """One query for X and all that comes with it, so that their rows stay in line."""

    def __init__(self, given: dict[str, Any], to_predict: bool = False) -> None:
        import polars as pl

        from minrisk.estimators.streaming.order import Pairing

        self.given, self.names, frames = given, {}, {}
        self.single = set()
        for role, values in given.items():
            if not (is_name(values) or np.isscalar(values)):
                frames[role] = frame = values if is_lazy_frame(values) else _as_frame(values).lazy()
                self.names[role] = names = frame.collect_schema().names()
                is_matrix = role == "y" and not is_lazy_frame(values) and np.ndim(values) == 2
                if len(names) == 1 and not is_matrix:
                    self.single.add(role)
        heights = {role: frame.select(pl.len()).collect().item() for role, frame in frames.items()}
        self.height = heights["X"]
        for role, height in heights.items():
            if height != self.height:
                raise ValueError(f"X has {self.height:,} rows, but {role} has {height:,}.")
        partners = ["the predictions"] * to_predict
        partners += [f"the values of {role}" for role in frames if role != "X"]
        self.pairings = [
            Pairing(frame, role, partners[0] if role == "X" else "X")
            for role, frame in frames.items()
            if partners and self.height > 1 and is_lazy_frame(given[role])
        ]
        apart = [
            frame.rename(
                {name: f"(minrisk {role}) {name}" for name in self.names[role] if role != "X"}
            )
            for role, frame in frames.items()
        ]
        self.query = pl.concat(apart, how="horizontal") if len(apart) > 1 else apart[0]
        self.width = sum(map(len, self.names.values()))

    def in_parts(self, memory: Any) -> Partitions:
        size = budget.rows_per_part(self.width, memory)
        return LocalPartitions.of(
            lambda: self._bundles(self.query.collect_batches(chunk_size=size), memory)
        )

    def collected(self, memory: Any) -> dict[str, Any] | None:
        if not budget.fits(self.height * self.width, memory):
            return None
        (whole,) = self._bundles([self.query.collect()], memory)
        return with_columns_taken(whole)

    def _bundles(self, batches: Iterable[Any], memory: Any) -> Iterable[dict[str, Any]]:
        bundles: Iterable[dict[str, Any]] = map(self._split, batches)
        for pairing in self.pairings:
            bundles = pairing.watch(bundles, budget.rows_per_part(self.width, memory))
        return bundles

    def _split(self, batch: Any) -> dict[str, Any]:
        bundle, start = dict(self.given), 0
        for role, names in self.names.items():
            bundle[role] = frame = batch[:, start : (start := start + len(names))]
            if role != "X":
                frame.columns = names
                bundle[role] = frame.to_series() if role in self.single else frame
        return bundle


def _as_frame(values: Any) -> Any:
    import polars as pl

    if isinstance(values, pl.DataFrame | pl.Series):
        return values if isinstance(values, pl.DataFrame) else values.to_frame()
    array = as_given(values)
    columns = array.reshape(len(array), -1).T
    names = target_names(values) or [" " * j for j in range(len(columns))]
    return pl.DataFrame(dict(zip(names, map(_as_series, columns), strict=True)))


def _as_series(column: Array) -> Any:
    import polars as pl

    if column.dtype != object and not np.ma.is_masked(column):
        return pl.Series(np.asarray(column))
    cells = with_none(column.tolist())
    if len({isinstance(cell, str) for cell in cells if cell is not None}) > 1:
        raise ValueError("Values that come with a LazyFrame cannot mix numbers and text.")
    return pl.Series(cells, strict=False)
