"""One part of a table, with its targets and what else is known about each row."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import _safe_indexing

from minrisk.arrays import Array
from minrisk.encoding import as_table
from minrisk.encoding.matching import find_columns
from minrisk.encoding.values import factorize


@dataclass(frozen=True)
class Part:
    """`keys` are uniform between 0 and 1, and alike within a group. A range of them is a fold."""

    X: Any
    y: Any
    keys: Array
    position: int
    sample_weight: Array | None = None
    exposure: Array | None = None

    @classmethod
    def of(
        cls, given: dict[str, Any], position: int, seed: int, inputs: Collection[str]
    ) -> Part | None:
        """`given` has `X`, and others as values or as names of its columns. None if it is empty."""
        if not (count := given["X"].shape[0]):
            return None
        known = with_columns_taken(given, inputs)
        for role, values in known.items():
            if values is not None and len(np.shape(values)) and np.shape(values)[0] != count:
                raise ValueError(
                    f"X has {count:,} rows, but {role} has {np.shape(values)[0]:,}. They must be "
                    "partitioned alike."
                )
        weights, exposure = (
            None
            if known.get(role) is None
            else np.ravel(np.asarray(known[role], float)) * np.ones(count)
            for role in ("sample_weight", "exposure")
        )
        keys = _keys(known.get("groups"), count, position, seed)
        part = cls(known["X"], known.get("y"), keys, position, weights, exposure)
        return part if weights is None or weights.all() else part.take(weights != 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, tuple(_Objects(at) if _has_objects(at) else at for at in vars(self).values())

    @property
    def count(self) -> int:
        return len(self.keys)

    @property
    def extras(self) -> dict[str, Any]:
        given = {"sample_weight": self.sample_weight, "exposure": self.exposure}
        return {name: values for name, values in given.items() if values is not None}

    def take(self, marked: Array) -> Part | None:
        if not len(rows := np.flatnonzero(marked)):
            return None
        names = ("X", "y", "keys", *self.extras)
        return replace(self, **{name: _safe_indexing(getattr(self, name), rows) for name in names})

    def between(self, low: float, high: float) -> Part | None:
        """The rows with keys in a range, which is stretched so that they can be split again."""
        part = self.take((low <= self.keys) & (self.keys < high))
        return part and replace(part, keys=(part.keys - low) / (high - low))


@dataclass(frozen=True)
class _Objects:
    """Is unpickled as a polars frame or series of Python objects, which polars cannot pickle."""

    native: Any

    def __reduce__(self) -> tuple[Any, ...]:
        native = self.native
        if nw.dependencies.is_polars_series(native):
            return type(native), (native.name, native.to_list(), native.dtype)
        return type(native), ([_Objects(one) if _has_objects(one) else one for one in native],)


def _has_objects(values: Any) -> bool:
    if nw.dependencies.is_polars_dataframe(values):
        return any(dtype.is_object() for dtype in values.dtypes)
    return nw.dependencies.is_polars_series(values) and values.dtype.is_object()


def with_columns_taken(given: dict[str, Any], inputs: Collection[str] = ()) -> dict[str, Any]:
    """Names give way to their columns, which leave X unless they are among a model's `inputs`."""
    if not (named := {role: at for role, at in given.items() if is_name(at)}):
        return given
    if not nw.dependencies.is_into_dataframe(given["X"]):
        raise ValueError(f"{next(iter(named))} names a column, but those of X have no names.")
    frame, known, taken = nw.from_native(given["X"], eager_only=True), dict(given), set[int]()
    for role, names in named.items():
        columns = find_columns(names, list(map(str, frame.columns)))
        known[role] = (
            frame[:, columns[0]] if isinstance(names, str) else frame[:, columns]
        ).to_native()
        taken.update(j for j in columns if frame.columns[j] not in inputs)
    return known | {"X": frame[:, [j for j in range(frame.shape[1]) if j not in taken]].to_native()}


def is_name(given: Any) -> bool:
    """A list of labels repeats itself, and a list of names does not."""
    names = given if isinstance(given, list | tuple) and given else [given]
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


@contextmanager
def naming(position: int) -> Iterator[None]:
    """A message's row numbers count within the part."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In partition {position + 1}: {error}") from None


def _keys(groups: Any, count: int, position: int, seed: int) -> Array:
    if groups is None:
        return np.random.default_rng([seed, position]).random(count)
    labels, codes = factorize(as_table(np.asarray(groups).reshape(count, 1)), 0)
    if (codes < 0).any():
        raise ValueError("groups has missing values.")
    digests = (hashlib.blake2b(f"{seed} {label}".encode(), digest_size=6) for label in labels)
    return np.asarray(np.array([int(d.hexdigest(), 16) / 2**48 for d in digests])[codes])
