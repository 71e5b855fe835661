"""Finds columns: those that a user names, and at prediction those that training saw."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, cached_property
from numbers import Integral
from typing import Any

from minrisk.runtime.arrays import Shape
from minrisk.runtime.errors import listing
from minrisk.runtime.warning import warn
from minrisk.tables.frames.images import require_shape
from minrisk.tables.frames.table import MatrixTable, Table
from minrisk.tables.parsing.categories import name_key, normalize_label


def find_columns(
    wanted: Any, labels: Sequence[str], position_of: Callable[[str], int] | None = None
) -> list[int]:
    """The positions of columns given by name or position, alone or in a list."""
    if wanted is None or (isinstance(wanted, tuple | list) and not wanted):
        return []
    position_of = position_of or by_name(labels)
    found = []
    for key in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]:
        is_position = isinstance(key, Integral) and not isinstance(key, bool)
        # A column that is named 2020 goes before the column at that position.
        if position_of(str(key)) >= 0:
            found.append(position_of(str(key)))
        elif is_position and -len(labels) <= key < len(labels):
            found.append(int(key) % len(labels))
        else:
            close = get_close_matches(str(key), labels, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"There are {listing(labels, 10)}."
            raise ValueError(f"There is no column {key!r}. {hint}")
    return found


@dataclass(frozen=True)
class _DefaultNames(Sequence[str]):
    """x0, x1 and so on. There may be millions, so each is made when it is asked for."""

    width: int

    def __len__(self) -> int:
        return self.width

    def __getitem__(self, index: Any) -> Any:
        found = range(self.width)[index]
        return [f"x{j}" for j in found] if isinstance(found, range) else f"x{found}"

    def __iter__(self) -> Iterator[str]:
        return (f"x{j}" for j in range(self.width))

    def position_of(self, name: str) -> int:
        found = re.fullmatch(r"x(0|[1-9][0-9]{0,17})", name_key(name))
        return int(found[1]) if found and int(found[1]) < self.width else -1


@dataclass(frozen=True)
class Inputs:
    """The columns that a model was trained on. A frame's may be just `numbered` 0, 1, 2.

    `is_double` says of columns without names that they were not all float32. If they are the
    pixels of an image, its `image_shape` is (height, width) or (height, width, channels).
    """

    count: int
    names: tuple[str, ...] | None = None
    is_numbered: bool = False
    is_double: bool = field(default=False, compare=False)
    image_shape: Shape | None = None
    # Whether training gave those images as flat rows.
    is_flat: bool = False

    @classmethod
    def of(cls, table: Table) -> "Inputs":
        names = None if table.names is None else tuple(table.names)
        # A matrix has one type, and may have millions of columns.
        typed = range(1 if isinstance(table, MatrixTable) else table.shape[1])
        is_double = names is None and not all(map(table.is_float32, typed))
        return cls(table.shape[1], names, table.is_numbered, is_double, table.image_shape)

    @property
    def labels(self) -> Sequence[str]:
        return self.names or _DefaultNames(self.count)

    def find(self, wanted: Any) -> list[int]:
        """As `find_columns`, and quick when it is called again."""
        return find_columns(wanted, self.labels, self._position_of)

    def locate(self, table: Table, unused: Collection[int] = ()) -> Sequence[int]:
        """Where each is in a new table: by name if both have names, else by position.

        Columns that are `unused` may be absent, and are then given as -1.
        """
        if self.image_shape and not (self.names and table.names):
            require_shape(table, self.image_shape)
        if (found := self._by_number(table, unused)) is not None:
            return found
        if (names := self.names) is not None and table.names is not None:
            if names == tuple(table.names):
                return range(self.count)
            found = list(map(by_name(table.names, distinct=names), names))
            if absent := [names[j] for j, at in enumerate(found) if at < 0 and j not in unused]:
                listed = listing(absent, 10)
                raise ValueError(f"The model needs columns that are not here: {listed}.")
            return found
        if table.shape[1] != self.count:
            raise ValueError(
                f"X has {table.shape[1]} features, but minrisk is expecting {self.count} features "
                "as input."
            )
        if names is not None:
            if self.count > 1:
                warn(
                    "X has no column names, though training had. Its columns are taken to be in "
                    "the same order."
                )
        elif any(one.isdecimal() and one != str(j) for j, one in enumerate(_numbers(table))):
            fault = (
                f"X has the columns {listing(table.names or [])}, and the model knows its columns "
                "only by position."
            )
            if _are_shuffled(_numbers(table)):
                remedy = "Sort them by number, or give X as an array to keep their order."
                raise ValueError(f"{fault} {remedy}")
            warn(f"{fault} They are taken in the order in which they stand.")
        return range(table.shape[1])

    def _by_number(self, table: Table, unused: Collection[int]) -> list[int] | None:
        """If one of two frames has just the labels 0, 1, 2, they count where the other's match."""
        if table.is_numbered and self.names is not None:
            wanted, labels = list(self.names), list(map(str, range(table.shape[1])))
        elif table.names is not None and self.is_numbered:
            wanted, labels = list(map(str, range(self.count))), _numbers(table)
        else:
            return None
        place_of = {label: place for place, label in enumerate(labels)}
        found = [place_of.get(label, -1) for label in wanted]
        # With as many columns as before and other labels, they may just have been renumbered.
        spare = unused if len(labels) != len(wanted) else ()
        return found if all(at >= 0 or j in spare for j, at in enumerate(found)) else None

    @cached_property
    def _position_of(self) -> Callable[[str], int]:
        return by_name(self.labels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_position_of"}


def _numbers(table: Table) -> list[str]:
    return [name.removesuffix(".0").removeprefix("column_") for name in table.names or ()]


def _are_shuffled(labels: list[str]) -> bool:
    """Whether they count the columns from 0 or from 1, but in another order."""
    counts = ([str(start + j) for j in range(len(labels))] for start in (0, 1))
    return any(labels != count and set(labels) == set(count) for count in counts)


def by_name(names: Sequence[str], distinct: Collection[str] = ()) -> Callable[[str], int]:
    """Look up a position, or -1. Case and spacing are ignored, unless they tell names apart."""
    if isinstance(names, _DefaultNames):
        return names.position_of
    exact = {name: position for position, name in enumerate(names)}

    @cache
    def loose(key: Callable[[str], str]) -> dict[str, int]:
        spellings = Counter(map(key, names)) | Counter(map(key, distinct))
        return {key(name): at for name, at in exact.items() if spellings[key(name)] == 1}

    def position_of(name: str) -> int:
        if name in exact:
            return exact[name]
        found = (loose(key).get(key(name), -1) for key in (normalize_label, name_key))
        return next((position for position in found if position >= 0), -1)

    return position_of
