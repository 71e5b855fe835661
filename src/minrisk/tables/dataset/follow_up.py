"""Reads what a time to an event comes with: whether it was observed, late entry, and strata."""

from typing import Any

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing
from minrisk.tables.dataset.columns import (
    as_flat_array,
    one_per_row,
    read_groups,
    refuse,
)
from minrisk.tables.frames.table import with_none
from minrisk.tables.parsing.categories import TRUTH, label_of

ROLES = "event", "entry", "strata"
# Times that agree in so many bits are tied, so that 0.1 + 0.2 is 0.3.
BITS = 40


def read_events(event: Any, rows: int) -> Array:
    """True where the event was observed, and False where the time is censored."""
    if isinstance(event, bool | np.bool_):
        return np.full(rows, event)
    values = one_per_row("event", event, rows)
    if values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all():
        return np.asarray(values == 1)
    cells = with_none(values.tolist())
    refuse("event is missing", [cell is None for cell in cells])
    meanings = {cell: TRUTH.get(label_of(cell).strip().lower()) for cell in dict.fromkeys(cells)}
    if None in meanings.values():
        raise ValueError(
            "event must be yes or no, true or false, or 1 or 0, but it holds "
            f"{listing(sorted(map(label_of, meanings)))}. Compare it with the value that stands "
            "for an observed event, so that the others count as censored."
        )
    return np.array([meanings[cell] for cell in cells], bool)


def read_durations(role: str, given: Any) -> Array:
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
    refuse(f"{role} is missing or infinite", ~np.isfinite(values))
    refuse(f"{role} is negative", values < 0)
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
