"""Rows in memory, with their targets and what else is known about each."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.dataset import columns, follow_up
from minrisk.tables.dataset.pairing import check_indexes
from minrisk.tables.dataset.sampling import Sampling
from minrisk.tables.encoding import Table, as_table
from minrisk.tables.frames.matching import find_columns
from minrisk.tables.frames.values import factorize

READERS: dict[str, Callable[[Any, int], Any]] = {
    "sample_weight": columns.read_weights,
    "groups": columns.read_groups,
    "exposure": columns.read_exposure,
    "offset": columns.read_offset,
    "time": columns.read_time,
    "event": follow_up.read_events,
    "entry": follow_up.read_entry,
    "strata": follow_up.read_strata,
}
PER_ROW_FIELDS = ("X", "y", *READERS, "rows", "keys", "subsamples")


@dataclass(frozen=True)
class Partition:
    """A whole table, or one partition of one. `X` is None where only the targets are kept."""

    X: Any
    y: Any
    sample_weight: Array | None = None
    # Numbered from 0.
    groups: Array | None = None
    exposure: Array | None = None
    offset: Array | None = None
    time: Array | None = None
    # If they were taken from a table in memory: their positions in it.
    rows: Array | None = None
    # If they are streamed: keys that are uniform between 0 and 1, and alike within a group, so
    # that a range of them is a fold; and the partition's place among all.
    keys: Array | None = None
    position: int = 0
    # Of a whole table: what the user calls each group.
    group_labels: Sequence[Any] = ()
    # The names of the columns that any further arguments of the fit came from.
    roles: Mapping[str, str] = field(default_factory=dict)
    sampling: Sampling = field(default_factory=Sampling)
    # If counts were split: which random subsample of all the copies each row belongs to.
    subsamples: Array | None = None
    # If `y` is the time to an event: whether that was observed, any late entry, and any stratum.
    event: Array | None = None
    entry: Array | None = None
    strata: Array | None = None

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        inputs: Collection[str] = (),
        date_order: str | None = None,
        **extras: Any,
    ) -> Partition:
        """`y` and each extra may be a column's name, and an extra may be None.

        A `time` of False says that the rows are no series.
        A named column leaves X, unless it holds the time or is among the `inputs`.
        """
        if _names_targets(y, X):
            X, y = resolve_columns({"X": X, "y": y}, inputs).values()
        y, events = follow_up.split_records(y)
        extras = extras if events is None else extras | {"event": events}
        event, value = follow_up.split_event(extras.get("event"))
        extras = extras if value is None else extras | {"event": event}
        roles = _roles(extras) | ({} if value is None else {"event_value": value})
        table, known, taken = as_table(X), dict[str, Any](roles=roles), set()
        count, X = table.shape[0], X if columns.is_frame(X) else table.native
        check_indexes(X=X, y=y, **extras)
        time: Any = "independent" if extras.get("time") is False else None
        extras = extras | {"time": None} if time else extras
        readers = READERS | {"time": lambda time, rows: columns.read_time(time, rows, date_order)}
        readers["event"] = partial(follow_up.read_events, name=roles.get("event"), value=value)
        for role, given in extras.items():
            if isinstance(given, str):
                j, given = columns.read_column(table, given)
                stays = role == "time" or table.label(j) in inputs
                taken |= set() if stays else {j}
            known[role] = None if given is None else readers[role](given, count)
        if known.get("groups") is not None:
            known["group_labels"], known["groups"] = known["groups"]
        y = columns.checked_targets(y, count)
        if taken:
            table = as_table(X := _drop_columns(X, taken))
        sampling = replace(
            Sampling.of_weights(known.get("sample_weight"), table, y),
            has_groups=known.get("groups") is not None,
            time=time if known.get("time") is None else "stated",
        )
        part = cls(X, y, **known, sampling=sampling)
        part.__dict__["table"] = table
        return part

    @classmethod
    def of_partition(
        cls, given: dict[str, Any], position: int, seed: int, inputs: Collection[str]
    ) -> Partition | None:
        """`given` has `X`, and others as values or as names of its columns. None if it is empty."""
        if not (count := given["X"].shape[0]):
            return None
        known = resolve_columns(given, inputs)
        X, y, groups = known.pop("X"), known.pop("y", None), known.pop("groups", None)
        y = None if y is None else columns.checked_targets(y, count)
        weights = columns.read_per_row("sample_weight", known.get("sample_weight", 1), count)
        if not weights.any():
            return None
        known = {role: READERS[role](values, count) for role, values in known.items()}
        has_weights = "sample_weight" in known
        sampling = Sampling.of_weights(weights, as_table(X), y) if has_weights else Sampling()
        known["sampling"] = replace(sampling, has_groups=groups is not None)
        keys = _keys(groups, count, position, seed)
        part = cls(X, y, **known, keys=keys, position=position, roles=_roles(given))
        return part if weights.all() else part.where(weights > 0)

    @classmethod
    def concatenate(cls, parts: Sequence[Partition], *, has_groups: bool) -> Partition:
        """Partitions as one table."""
        names = ("X", "y", "sample_weight", "exposure", "offset", "keys")
        known = {name: columns.concatenate([getattr(p, name) for p in parts]) for name in names}
        keys, sampling = known.pop("keys"), reduce(add, (part.sampling for part in parts))
        groups = np.unique(keys, return_inverse=True)[1] if has_groups else None
        return cls(**known, groups=groups, roles=parts[0].roles, sampling=sampling)

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, tuple(_picklable(getattr(self, one.name)) for one in fields(self))

    @property
    def count(self) -> int:
        return int((self.y if self.X is None else self.X).shape[0])

    @property
    def positions(self) -> Array:
        """In the user's table, or in its partition."""
        return np.arange(self.count) if self.rows is None else self.rows

    @property
    def is_streamed(self) -> bool:
        return self.keys is not None

    @property
    def weights(self) -> Array:
        return np.ones(self.count) if self.sample_weight is None else self.sample_weight

    @property
    def copies(self) -> Array:
        """How many rows each stands for."""
        return self.weights if self.sampling.weights == "counts" else 1.0 * (self.weights > 0)

    @property
    def blocks(self) -> Array | None:
        """Numbers the sets of rows that a split keeps together."""
        if self.matched_sets is not None:
            return self.matched_sets
        return self.subsamples if self.groups is None else self.groups

    @cached_property
    def matched_sets(self) -> Array | None:
        """Numbers the strata, if they are many and small, and no group lies in several."""
        return None if self.strata is None else follow_up.matched_sets(self.strata, self.groups)

    @cached_property
    def table(self) -> Table:
        return as_table(self.X)

    @cached_property
    def labels(self) -> tuple[Array, Array]:
        """The distinct targets in order, and each row's position among them."""
        return columns.read_labels(self.y)

    def take(self, rows: Array) -> Partition:
        """A copy of the rows at these positions."""
        taken = {name: columns.take_rows(getattr(self, name), rows) for name in PER_ROW_FIELDS}
        is_first_subset = self.rows is None and not self.is_streamed
        return replace(self, **taken | {"rows": rows} if is_first_subset else taken)

    def with_columns(self, places: Sequence[int]) -> Partition:
        """With just these columns of X, in this order."""
        is_same = list(places) == list(range(self.table.shape[1]))
        return self if is_same else replace(self, X=columns.select_columns(self.X, list(places)))

    def where(self, mask: Array) -> Partition | None:
        return self.take(np.flatnonzero(mask)) if mask.any() else None

    def subsample(self, share: float) -> Partition | None:
        return self.where(np.random.default_rng(self.position).random(self.count) < share)

    def between(self, low: float, high: float, *, inside: bool = True) -> Partition | None:
        """The rows with keys in a range, or outside it. Those are stretched, to be split again."""
        assert self.keys is not None
        mask = ((low <= self.keys) & (self.keys < high)) == inside
        if (part := self.where(mask)) is None:
            return None
        keys, width = self.keys[mask], high - low
        keys = (keys - low) / width if inside else (keys - width * (keys >= high)) / (1 - width)
        return replace(part, keys=keys)

    def sorted_by_time(self) -> Partition:
        if self.time is None or (self.time[1:] >= self.time[:-1]).all():
            return self
        return self.take(np.argsort(self.time, kind="stable"))


@dataclass(frozen=True)
class _ObjectColumns:
    """Is unpickled as a polars frame or series of Python objects, which polars cannot pickle."""

    native: Any

    def __reduce__(self) -> tuple[Any, ...]:
        native = self.native
        if nw.dependencies.is_polars_series(native):
            return type(native), (native.name, native.to_list(), native.dtype)
        return type(native), (list(map(_picklable, native)),)


def _picklable(values: Any) -> Any:
    kinds = values.dtypes if nw.dependencies.is_polars_dataframe(values) else []
    kinds = [values.dtype] if nw.dependencies.is_polars_series(values) else kinds
    return _ObjectColumns(values) if any(kind.is_object() for kind in kinds) else values


@contextmanager
def in_partition(position: int | None) -> Iterator[None]:
    """A message's row numbers count within a partition, so it says which."""
    try:
        yield
    except ValueError as error:
        if position is None:
            raise
        raise ValueError(f"In partition {position + 1}: {error}") from None


def resolve_columns(given: dict[str, Any], inputs: Collection[str] = ()) -> dict[str, Any]:
    """A copy with each name replaced by its column, which leaves X unless it is in `inputs`."""
    if not (named := {role: at for role, at in given.items() if is_name(at)}):
        return dict(given)
    if not columns.is_frame(given["X"]):
        raise ValueError(f"{next(iter(named))} names a column, but those of X have no names.")
    frame, known, taken = nw.from_native(given["X"], eager_only=True), dict(given), set[int]()
    for role, names in named.items():
        places = find_columns(names, list(map(str, frame.columns)))
        column = frame[:, places[0]] if isinstance(names, str) else frame[:, places]
        known[role] = column.to_native()
        taken.update(j for j in places if frame.columns[j] not in inputs)
    return known | {"X": _drop_columns(given["X"], taken)}


def _names_targets(y: Any, X: Any) -> bool:
    """A list with an entry for each row holds labels, whatever they spell."""
    if isinstance(y, list | tuple) and columns.is_frame(X) and len(y) != X.shape[0]:
        return is_name(y) and all(columns.has_column(X, name) for name in y)
    return isinstance(y, str)


def _roles(given: Mapping[str, Any]) -> dict[str, str]:
    return {role: at for role, at in given.items() if role in READERS and isinstance(at, str)}


def is_per_row(given: Any) -> bool:
    """Whether an argument has a value for each row, and is no name or single number."""
    return not (given is None or is_name(given) or isinstance(given, dict) or np.isscalar(given))


def is_name(given: Any) -> bool:
    """A list of labels repeats itself, and a list of names does not."""
    names = given if isinstance(given, list | tuple) and given else [given]
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _drop_columns(X: Any, places: Collection[int]) -> Any:
    if not (kept := [j for j in range(X.shape[1]) if j not in places]):
        raise ValueError("No column is left to learn from.")
    return columns.select_columns(X, kept)


def _keys(groups: Any, count: int, position: int, seed: int) -> Array:
    if groups is None:
        return np.random.default_rng([seed, position]).random(count)
    labels, codes = factorize(as_table(columns.one_per_row("groups", groups, count)[:, None]), 0)
    if (codes < 0).any():
        raise ValueError("groups has missing values.")
    return np.asarray(group_keys(labels, seed)[codes])


def group_keys(labels: Sequence[str], seed: int) -> Array:
    """Hashes each label to a number between 0 and 1, so that all partitions agree on it."""
    digests = (hashlib.blake2b(f"{seed} {label}".encode(), digest_size=6) for label in labels)
    return np.array([int(digest.hexdigest(), 16) / 2**48 for digest in digests])
