"""Counts the values that training did not prepare a model for, and warns of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import DriftWarning, InputWarning, counted
from minrisk.runtime.warning import warn
from minrisk.tables.encoding.columns import NUMERIC, Column
from minrisk.tables.encoding.description import format_value

MAX_LISTED, MAX_VALUES = 5, 1000
_TOTAL: ContextVar[InputWarnings | None] = ContextVar("total", default=None)
# The ways in which rows can follow another convention than training did.
CHANGES = {
    "zoned": "has a time zone in {rows}, and had none in training. Each is read on its own clock.",
    "naive": "has no time zone in {rows}, and had one in training. They are taken to be on "
    "training's clock.",
    "offset": "has an offset from UTC in {rows} that training did not have at that time of year. "
    "Each is read on its own clock: if that is another place's, convert it first.",
    "dates": "has no time of day in {rows}, and the model uses the hour. They count as midnight.",
    "fiscal": "names a quarter in {rows}, and had fiscal quarters in training. They are taken to "
    "be of the same fiscal year. If they are not, give their first days.",
    "year": "has quarters in {rows} whose year ends in another month than training's was taken "
    "to. Each stands for its own first day.",
    "holidays": "lies beyond the years whose holidays the model knows in {rows}. None of those "
    "counts as a holiday.",
    "numbers": "has plain numbers in {rows}, and had durations or times of day in training. They "
    "are read as seconds.",
}


class Drift(Protocol):
    """How far some rows have moved from the training rows. That of several batches adds up."""

    def __add__(self, later: Any) -> Drift: ...

    def notices(self) -> Iterator[str]: ...


@dataclass
class InputWarnings:
    """Each holds counts of rows. Among unseen values, None stands for those not kept track of."""

    gaps: Counter[Column] = field(default_factory=Counter)
    far: Counter[Column] = field(default_factory=Counter)
    unseen: dict[Column, Counter[str | None]] = field(default_factory=lambda: defaultdict(Counter))
    changes: Counter[tuple[Column, str]] = field(default_factory=Counter)
    shifts: Drift | None = None

    def note(self, column: Column, change: str, marked: Array) -> None:
        """Count the rows that show one of the `CHANGES`."""
        if rows := int(marked.sum()):
            self.changes[column, change] += rows

    def report(self) -> None:
        """Warn, or add to the counts that `deferred_warnings` is collecting."""
        if (total := _TOTAL.get()) is None:
            for notice in self._notices():
                warn(notice, InputWarning)
            for notice in self.shifts.notices() if self.shifts else ():
                warn(notice, DriftWarning)
            return
        total.gaps.update(self.gaps)
        total.far.update(self.far)
        total.changes.update(self.changes)
        if self.shifts:
            total.shifts = total.shifts + self.shifts if total.shifts else self.shifts
        for column, values in self.unseen.items():
            known = total.unseen[column]
            for value, rows in values.most_common():
                known[value if value in known or len(known) < MAX_VALUES else None] += rows

    def _notices(self) -> Iterator[str]:
        for (column, change), rows in self.changes.items():
            yield f"Column {column.name!r} {CHANGES[change].format(rows=counted(rows, 'row'))}"
        for column, rows in self.gaps.items():
            yield (
                f"Column {column.name!r} is missing in {counted(rows, 'row')}, and never was in "
                f"training. {_treatment(column)}"
            )
        for column, values in self.unseen.items():
            named = Counter({value: rows for value, rows in values.items() if value is not None})
            common = named.most_common(MAX_LISTED)
            listed = ", ".join(f"{value!r} ({counted(rows, 'row')})" for value, rows in common)
            if rest := values.total() - sum(rows for _, rows in common):
                listed += f" and others ({counted(rest, 'row')})"
            treatment = _treatment(column)
            if column.order:
                treatment = (
                    "A level of its order counts as the nearest below it that had rows, or else "
                    f"as the lowest. Any other {_level_treatment(column)}."
                )
            yield f"Column {column.name!r} has values not seen in training: {listed}. {treatment}"
        if self.far:
            listed = ", ".join(
                f"{column.name!r} ({counted(rows, 'row')}; training lay within "
                f"{format_value(column, column.low)} to {format_value(column, column.high)})"
                for column, rows in self.far.most_common(MAX_LISTED)
            )
            if len(self.far) > MAX_LISTED:
                listed += f" and {counted(len(self.far) - MAX_LISTED, 'more column')}"
            yield f"Some values lie far outside the training range, in {listed}."


@contextmanager
def combined_warnings() -> Iterator[None]:
    """Give the warnings of many batches once, at the end."""
    with deferred_warnings() as total:
        yield
    total.report()


@contextmanager
def deferred_warnings() -> Iterator[InputWarnings]:
    """Count unexpected values, and leave it to the caller to report them."""
    token = _TOTAL.set(total := InputWarnings())
    try:
        yield total
    finally:
        _TOTAL.reset(token)


def _treatment(column: Column) -> str:
    if column.kind in NUMERIC:
        return f"Its training mean, {format_value(column, column.fill)}, is used there."
    if column.kind == "sequence":
        return "It matches no letter there."
    return f"There it {_level_treatment(column)}."


def _level_treatment(column: Column) -> str:
    has_reference = column.reference and column.levels
    return f"counts as {column.levels[0]!r}" if has_reference else "matches no level"
