"""Checks a file's times to an event, while the rows still have their positions in the file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minrisk.runtime.errors import counted, named
from minrisk.tables.dataset.columns import read_column
from minrisk.tables.dataset.follow_up import read_durations, read_events, refuse_rows, split_event
from minrisk.tables.encoding import as_table
from minrisk.workflow.targets import LabelledRows

# These roles are read as categories, and the others of a row as numbers.
LABELS = ("event", "strata")


def check_follow_up(rows: LabelledRows, roles: Mapping[str, Any]) -> str:
    """`roles` has the names of the columns. Returns what the rows hold, for the log."""
    if rows.y.width > 1:
        raise ValueError(
            f"A survival model has one target, the time. Give the other as {named('event')}."
        )
    event, value = split_event(roles.get("event"))
    if event is None:
        raise ValueError(
            f"Give {named('event')}: the column that tells events from censored times."
        )
    table, positions, target = as_table(rows.X), rows.positions, rows.y.columns[0]
    times = read_durations(f"The time {target!r}", rows.y.to_series(), positions)
    events = read_events(read_column(table, event)[1], len(times), event, value, positions)
    if not events.any():
        raise ValueError(f"There are no events: {event!r} marks every time as censored.")
    if name := roles.get("entry"):
        entries = read_durations(f"The entry {name!r}", read_column(table, name)[1], positions)
        is_late = (entries >= times) & (entries > 0)
        refuse_rows(f"The entry {name!r} is not before {target!r}", is_late, positions)
    if name := roles.get("strata"):
        gaps = [cell is None for cell in read_column(table, name)[1]]
        refuse_rows(f"The stratum {name!r} is missing", gaps, positions)
    count = int(np.count_nonzero(events))
    return f"  {counted(count, 'event')}, and {counted(len(events) - count, 'censored time')}"
