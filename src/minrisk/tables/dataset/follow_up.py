"""Reads what a time to an event comes with: whether it was observed, late entry, and strata."""

import re
from typing import Any

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import ON_COMMAND_LINE, listing, rows_named
from minrisk.tables.dataset.columns import (
    as_flat_array,
    one_per_row,
    read_groups,
    refuse,
)
from minrisk.tables.frames.table import with_none
from minrisk.tables.parsing.categories import TRUTH, is_plain_number, label_of

ROLES = "event", "entry", "strata"
# Times that agree in so many bits are tied, so that 0.1 + 0.2 is 0.3.
BITS = 40
# So many strata with fewer rows than this on average, such as matched pairs, are held out whole.
MANY_STRATA, SMALL_STRATA = 10, 20
# Under such a name, some data sets mark the censored rows with 1, and others the events.
ABOUT_CENSORING = re.compile(r"(?i)censor|cnsr|(?<![a-z])(cens|alive|survived|living)(?![a-z])")


def split_event(event: Any) -> tuple[Any, str | None]:
    """Of `{column: value}`: the column's name, and the label of the value that marks an event."""
    if not isinstance(event, dict):
        return event, None
    name, value = next(iter(event.items()), (None, None))
    if len(event) != 1 or not isinstance(name, str) or not np.isscalar(value):
        raise ValueError(f"event must be one column and one value, as in {{'status': 2}}: {event}.")
    return name, label_of(value)


def read_events(
    event: Any,
    rows: int,
    name: str | None = None,
    value: str | None = None,
    positions: Array | None = None,
) -> Array:
    """True where the event was observed, which a `value` may mark in the column of this `name`."""
    if isinstance(event, bool | np.bool_):
        return np.full(rows, event)
    values, role = one_per_row("event", event, rows), "event" + f" {name!r}" * bool(name)
    if value is None and name and ABOUT_CENSORING.search(name):
        raise ValueError(
            f"In {name!r}, 1 or yes may mark an event or a censored time. Give "
            f"{_stating(name, 1)} if it is an event, or else {_stating(name, 0)}."
        )
    if value is None and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all():
        return np.asarray(values == 1)
    cells = with_none(values.tolist())
    refuse_rows(f"{role} is missing", [cell is None for cell in cells], positions)
    codes = {cell: _code(cell) for cell in dict.fromkeys(cells)}
    labels, wanted = sorted(map(label_of, codes)), _code(1 if value is None else value)
    if value is None and not {*codes.values()} <= {0, 1}:
        remedy = "Compare it with the value that stands for an observed event"
        remedy = f"Say which value is the event with {_stating(name, 'VALUE')}" if name else remedy
        others = np.flatnonzero([codes[cell] not in (0, 1) for cell in cells])
        raise ValueError(
            f"{role} must be yes or no, true or false, or 1 or 0, but it holds {listing(labels)} "
            f"(see {rows_named((others if positions is None else positions[others]) + 1)}). "
            f"{remedy}, so that the others count as censored."
        )
    if value is not None and wanted not in codes.values() and len(codes) > 1:
        raise ValueError(f"{role} is never {value!r}. It holds {listing(labels)}.")
    return np.array([codes[cell] == wanted for cell in cells], bool)


def _code(cell: Any) -> float | str:
    """The same for yes, true, 1 and 1.0, and for a word in any letter case."""
    word = label_of(cell).strip().lower()
    number = word.replace(",", ".")
    return (
        float(TRUTH[word]) if word in TRUTH else float(number) if is_plain_number(number) else word
    )


def _stating(name: str, value: object) -> str:
    return f"--event-value {value}" if ON_COMMAND_LINE.get() else f"event={{{name!r}: {value}}}"


def refuse_rows(problem: str, mask: Any, positions: Array | None) -> None:
    """The rows may have other `positions` in their file."""
    refuse(problem, mask if positions is None else np.bincount(positions, mask))


def matched_sets(strata: Array, groups: Array | None) -> Array | None:
    labels, codes = np.unique(strata, return_inverse=True)
    if len(labels) < MANY_STRATA or len(strata) >= SMALL_STRATA * len(labels):
        return None
    if groups is not None:
        of_groups = np.zeros(groups.max() + 1, np.int64)
        of_groups[groups] = codes
        return codes if (of_groups[groups] == codes).all() else None
    return codes


def read_durations(role: str, given: Any, positions: Array | None = None) -> Array:
    """As numbers. Differences of dates are counted in days."""
    values = as_flat_array(role, given)
    if values.dtype == object and any(hasattr(cell, "total_seconds") for cell in values.flat):
        values = np.array(with_none(values.tolist()), "m8[us]")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    try:
        if values.dtype.kind in "Mb":
            raise TypeError(f"it holds {'dates' if values.dtype.kind == 'M' else 'true and false'}")
        cells = (
            with_none(values.tolist()) if values.dtype == object and values.ndim == 1 else values
        )
        values = np.array(cells, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{role} must hold lengths of time, such as days, but {error}.") from None
    refuse_rows(f"{role} is missing or infinite", ~np.isfinite(values), positions)
    refuse_rows(f"{role} is negative", values < 0, positions)
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(fractions * 2.0**BITS), exponents - BITS))


def read_entry(entry: Any, rows: int) -> Array:
    values = read_durations("entry", entry)
    return one_per_row("entry", values, rows) if values.ndim else np.full(rows, values)


def read_strata(strata: Any, rows: int) -> Array:
    """The label of each row's stratum."""
    distinct, codes = read_groups(strata, rows, "strata")
    return np.array(list(map(label_of, distinct)), str)[codes]


def split_records(y: Any) -> tuple[Any, Array | None]:
    """The times and the events of an array of records, as scikit-survival has them."""
    names = list(getattr(getattr(y, "dtype", None), "names", None) or ())
    marks = [name for name in names if y.dtype[name].kind == "b"]
    if (len(names), len(marks)) != (2, 1):
        return y, None
    return y[names[names[0] in marks]], y[marks[0]]
