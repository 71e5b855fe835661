"""Refuses rows that sum up other rows, which a fit would take for huge observations."""

from collections.abc import Collection

import numpy as np
import polars as pl

from minrisk.arrays import Array
from minrisk.errors import option, rows_named

TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt):?$"
# These mark a summary only if its figures bear that out.
SUMMARY = r"(?i)^(sub-?)?totals?\b|\btotals?:?$|^(sum|average|mean|all|overall):?$"
FEWEST_ROWS, MOST_COLUMNS = 4, 100


def refuse_labelled_total(columns: list[pl.Series], rows: Array, kept: Collection[int]) -> None:
    """For the cells of a table's last rows, before they have types."""
    if len(rows) < FEWEST_ROWS or rows[-1] in kept:
        return
    for cells in columns[:MOST_COLUMNS]:
        is_labelled = cells.dtype == pl.String and cells.tail(1).str.contains(TOTAL).any()
        if is_labelled and (cells == cells[-1]).sum() == 1:
            raise _total(rows[-1:], f"it has {cells[-1]!r} in column {cells.name!r}")


def refuse_sums(columns: list[pl.Series], rows: Array, kept: Collection[int]) -> None:
    """For typed columns. A row with a label, or a last one with a gap, must not sum others."""
    if len(rows) < FEWEST_ROWS:
        return
    numeric = [column for column in columns if column.dtype.is_numeric()][:MOST_COLUMNS]
    for cells in (column for column in columns[:MOST_COLUMNS] if column.dtype == pl.String):
        marked = cells.str.contains(SUMMARY).arg_true().to_numpy()
        marked = marked[~np.isin(rows[marked], list(kept))]
        if not 0 < len(marked) <= len(rows) / 2:
            continue
        first, following = int(marked[0]), int(marked[1]) if len(marked) > 1 else len(rows)
        others = slice(0, first) if first else slice(1, following)
        if summed := _summarised(numeric, first, others, means=len(marked) == 1):
            raise _total(rows[marked], f"{cells[first]!r} sums up column {summed[0]!r}")
    has_gap = any(column[-1] is None and column.null_count() == 1 for column in columns)
    if has_gap and rows[-1] not in kept:
        summed = _summarised(numeric, len(rows) - 1, slice(0, len(rows) - 1), means=False)
        # In a short table, one sum beside a gap may be chance.
        if len(summed) > 1 or (summed and len(rows) > 20):
            raise _total(rows[-1:], f"it sums column {summed[0]!r}")


def _summarised(columns: list[pl.Series], row: int, others: slice, *, means: bool) -> list[str]:
    """The columns whose cell in this row is the sum of the others, or their mean."""
    found = []
    for column in columns:
        values = column[others].cast(pl.Float64).drop_nulls().to_numpy()
        if column[row] and np.count_nonzero(values) > 1:
            targets = [values.sum()]
            if means and column[row] not in values:
                targets.append(values.mean())
            if np.isclose(targets, float(column[row]), rtol=1e-4, atol=0).any():
                found.append(column.name)
    return found


def _total(rows: Array, reason: str) -> ValueError:
    return ValueError(
        f"There seem to be totals in {rows_named(rows)}: {reason}. Leave them out with "
        f"{option('drop_rows', rows[:50].tolist())}, or keep them with "
        f"{option('keep_rows', rows[:50].tolist())}."
    )
