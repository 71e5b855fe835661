"""What the encoder learnt about each input column."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, cast, get_args

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.encoding.holidays import Holidays
from minrisk.tables.encoding.splines import Spline
from minrisk.tables.parsing.dates import years_of
from minrisk.tables.parsing.inference import Role, Want
from minrisk.tables.text.vocabulary import Vocabulary

LeftOut: TypeAlias = Literal["dropped", "identifier", "free text", "empty"]
Kind: TypeAlias = (
    Literal["real", "indicator", "date", "nominal", "ordinal", "text", "sequence"] | LeftOut
)
NUMERIC: tuple[Kind, ...] = ("real", "indicator", "date")
CATEGORICAL: tuple[Kind, ...] = ("nominal", "ordinal")
LEFT_OUT: tuple[Kind, ...] = get_args(LeftOut)
# A constant column may differ by this share at prediction, as it does in float32.
ROUNDING = 1e-6
STATISTICS = ("center", "scale", "fill", "low", "high")


@dataclass(frozen=True)
class Column:
    """How one input column is encoded.

    A numeric column becomes `(value − center) / scale`, with `fill` for a missing value. In
    training it ran from `low` to `high`. A nominal or ordinal one becomes an indicator for each of
    its `levels`, less the first if it is the `reference`. The
    `rare` levels share one indicator, with those of one row, of which just the number is kept as
    `unlisted`. Another marks missing values, if training had any. Last come the terms of a
    `spline`, and for a date the sines and cosines of so many yearly `harmonics`, the terms of any
    `holidays`, and the `calendar` columns, which are nominal.

    A text has the terms of its `vocabulary`. A nominal column may have those too, after all else.
    A sequence has an indicator for each letter of each of its `positions`.

    Dates are in the local time of a named `zone`. Without one each keeps its own, and `offsets` has
    the pairs of a month and minutes ahead of UTC that training saw.
    """

    name: str
    kind: Kind
    center: float = 0.0
    scale: float = 1.0
    fill: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    levels: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    reference: bool = False
    has_missing: bool = False
    calendar: tuple[Column, ...] = ()
    spline: Spline | None = None
    zone: str = ""
    offsets: tuple[tuple[int, int], ...] = ()
    # Whether the numbers were durations or times of day.
    in_seconds: bool = False
    # An ordinal column's whole order, if some of its levels had no rows.
    order: tuple[str, ...] = ()
    # Whether the levels were values such as numbers or dates, whose spelling does not matter.
    by_value: bool = False
    # If the dates were quarters, the month with which their year ends.
    year_end: int | None = None
    harmonics: int = 0
    holidays: Holidays | None = None
    unlisted: int = 0
    # How to read text: its decimal mark or date order, and its unit.
    convention: str = ""
    unit: str = ""
    # Whether times with and without a zone, or durations and numbers, are taken alike in silence.
    is_lenient: bool = False
    vocabulary: Vocabulary | None = None
    positions: tuple[str, ...] = ()

    @property
    def role(self) -> Role:
        """How the parser is to read the column's text."""
        if self.kind in CATEGORICAL:
            return Role("text", self.name, self.levels + self.rare)
        if self.kind == "sequence":
            return Role("text", self.name)
        first_year = None
        if self.kind == "date":
            # Years of two digits are those nearest to training's, whose first is rounded down.
            first, last = years_of(np.floor([self.low, self.high]).astype("M8[D]")).tolist()
            first_year = last - 99 + max(99 - last + first, 0) // 2 if last - first < 110 else None
        is_fiscal, want = self.year_end not in (None, 12), cast(Want, self.kind)
        return Role(want, self.name, None, is_fiscal, self.convention, self.unit, first_year)

    @property
    def pooled(self) -> int:
        """How many levels share one indicator."""
        return len(self.rare) + self.unlisted

    @property
    def known(self) -> tuple[str, ...]:
        """All the labels that have a place."""
        return self.order or self.levels + self.rare

    @property
    def outputs(self) -> list[str]:
        """The names of the encoded columns."""
        terms = self.vocabulary.terms if self.vocabulary else ()
        return self._before_terms + list(map(self.term_name, terms))

    def term_name(self, term: str) -> str:
        return f"{self.name} has {term}"

    @cached_property
    def first_term(self) -> int:
        """How many encoded columns are no terms of the `vocabulary`."""
        if self.kind in CATEGORICAL:
            return len(self.levels[self.reference :]) + bool(self.pooled) + self.has_missing
        return len(self._before_terms)

    @property
    def width(self) -> int:
        """The number of `outputs`."""
        return self.first_term + (len(self.vocabulary.terms) if self.vocabulary else 0)

    @property
    def _before_terms(self) -> list[str]:
        if self.kind in NUMERIC:
            names = [self.name]
        elif self.kind == "sequence":
            encoded = enumerate((letters[self.reference :] for letters in self.positions), 1)
            names = [f"{self.name}[{k}]={letter}" for k, letters in encoded for letter in letters]
        else:
            prefix = self.name + (">=" if self.kind == "ordinal" else "=")
            names = [prefix + level for level in self.levels[self.reference :]]
        if self.pooled:
            names.append(f"{self.name} is rare")
        if self.has_missing:
            names.append(f"{self.name} is missing")
        if self.spline:
            names += [f"{self.name} spline {term + 1}" for term in range(self.spline.terms)]
        return names + self.seasonal

    @property
    def seasonal(self) -> list[str]:
        """The last of a date's `outputs`, which are periodic."""
        turns = range(1, self.harmonics + 1)
        terms = [f"yearly {wave} {turn}" for turn in turns for wave in ("sine", "cosine")]
        terms += self.holidays.terms if self.holidays else ()
        parts = (name for part in self.calendar for name in part.outputs)
        return [*(f"{self.name} {term}" for term in terms), *parts]


@dataclass(frozen=True, eq=False)
class SparseColumns(Sequence[Column]):
    """Those of a sparse matrix, which are used as they are. Each is made when it is asked for."""

    width: int

    def __len__(self) -> int:
        return self.width

    def __getitem__(self, index: Any) -> Any:
        found = range(self.width)[index]
        return [self[j] for j in found] if isinstance(found, range) else Column(f"x{found}", "real")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SparseColumns):
            return self.width == other.width
        return isinstance(other, list) and list(self) == other


@dataclass(frozen=True, eq=False)
class ColumnArrays(Sequence[Column]):
    """The columns as arrays, so that one of plain numbers takes no Python work.

    The other arrays have an entry for each of the `numeric` columns, as `Column` describes.
    `others` has the columns that the arrays do not describe in full, by position.
    """

    names: Sequence[str]
    others: dict[int, Column]
    numeric: Array
    center: Array
    scale: Array
    fill: Array
    low: Array
    high: Array
    has_missing: Array
    is_indicator: Array

    @classmethod
    def of(cls, columns: Sequence[Column]) -> ColumnArrays:
        if isinstance(columns, ColumnArrays):
            return columns
        numeric = {j: one for j, one in enumerate(columns) if one.kind in NUMERIC}
        others = {
            j: one
            for j, one in enumerate(columns)
            if one.kind not in ("real", "indicator")
            or any((one.in_seconds, one.spline, one.convention, one.unit, one.is_lenient))
        }
        own = numeric.values()
        arrays = {name: np.array([getattr(one, name) for one in own], float) for name in STATISTICS}
        arrays["has_missing"] = np.array([one.has_missing for one in own], bool)
        arrays["is_indicator"] = np.array([one.kind == "indicator" for one in own], bool)
        return cls([one.name for one in columns], others, np.array(list(numeric), int), **arrays)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        if (j := range(len(self))[index]) in self.others:
            return self.others[j]
        k = self.numeric.searchsorted(j)
        numbers: dict[str, Any] = {name: getattr(self, name).item(k) for name in STATISTICS}
        kind: Any = "indicator" if self.is_indicator[k] else "real"
        return Column(self.names[j], kind, **numbers, has_missing=bool(self.has_missing[k]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self.to_list() == list(other)

    def to_list(self) -> list[Column]:
        return list(self)

    def of_kinds(self, *kinds: str) -> list[int]:
        """Their positions."""
        found = [j for j, column in self.others.items() if column.kind in kinds]
        if "real" in kinds or "indicator" in kinds:
            plain = self.numeric[np.where(self.is_indicator, "indicator" in kinds, "real" in kinds)]
            found += [j for j in plain.tolist() if j not in self.others]
        return sorted(found)

    @cached_property
    def with_terms(self) -> list[int]:
        """The positions of those that have a vocabulary."""
        return sorted(j for j, column in self.others.items() if column.vocabulary)

    @cached_property
    def widths(self) -> Array:
        """How many encoded columns each has."""
        widths = np.ones(len(self), np.int64)
        widths[self.numeric] += self.has_missing
        for j, column in self.others.items():
            widths[j] = column.width
        return widths

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """A value is far if it lies beyond the training range by more than the range's width."""
        margin = np.maximum(self.high - self.low, ROUNDING * np.abs(self.high))
        margin[self.is_indicator] = 0
        largest = sys.float_info.max
        return np.fmax(self.low - margin, -largest), np.fmin(self.high + margin, largest)
