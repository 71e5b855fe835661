"""Refuses rows that sum up other rows, which a fit would take for huge observations."""

import math
from collections.abc import Collection

import numpy as np
import polars as pl

from minrisk.arrays import Array
from minrisk.errors import option, rows_named

TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt):?$"
# These mark a summary only if its figures bear that out.
SUMMARY = r"(?i)^(sub-?)?totals?\b|\btotals?:?$|^(sum|average|mean|all|overall):?$"
FEWEST_ROWS, LAST_ROWS, MOST_COLUMNS = 4, 4, 100
# How close a sum must come: with a label to point it out, and without.
ROUNDED, EXACT = 5e-3, 1e-4


def refuse_labelled_total(columns: list[pl.Series], rows: Array, kept: Collection[int]) -> None:
    """For the cells of a table's last rows, before they have types."""
    if len(rows) < FEWEST_ROWS or rows[-1] in kept:
        return
    for cells in columns[:MOST_COLUMNS]:
        is_labelled = cells.dtype == pl.String and cells.tail(1).str.contains(TOTAL).any()
        if is_labelled and (cells == cells[-1]).sum() == 1:
            raise _total(rows[-1:], f"it has {cells[-1]!r} in column {cells.name!r}")


def refuse_sums(columns: list[pl.Series], rows: Array, kept: Collection[int]) -> None:
    """For typed columns. A row with a label, or one near the end, must not sum others."""
    if len(rows) < FEWEST_ROWS:
        return
    numeric = [column for column in columns if column.dtype.is_numeric()][:MOST_COLUMNS]
    for cells in (column for column in columns[:MOST_COLUMNS] if column.dtype == pl.String):
        labels = cells.unique()
        marked = (
            cells.is_in(labels.filter(labels.str.contains(SUMMARY)).to_list()).arg_true().to_numpy()
        )
        marked = marked[~np.isin(rows[marked], list(kept))]
        if not 0 < len(marked) <= len(rows) / 2:
            continue
        first, following = int(marked[0]), int(marked[1]) if len(marked) > 1 else len(rows)
        for column in numeric:
            others = column[:first] if first else column[1:following]
            is_sum = _is_sum(column[first], others, ROUNDED)
            if is_sum or (len(marked) == 1 and _is_mean(column[first], others)):
                raise _total(rows[marked], f"{cells[first]!r} sums up column {column.name!r}")
    # Notes may follow the totals.
    for row in range(max(FEWEST_ROWS - 1, len(rows) - LAST_ROWS), len(rows)):
        summed = [column for column in numeric if _is_sum(column[row], column[:row], EXACT)]
        # Among many columns, a few add up by chance.
        if rows[row] in kept or 10 * len(summed) < len(numeric):
            continue
        # Few terms, or terms of either sign, may add up to the next by chance.
        terms = [(column[:row] != 0).sum() for column in summed if (column[:row] >= 0).all()]
        has_gap = any(column[row] is None for column in columns)
        if sum(terms) > 20 or (len(summed) > 1 and has_gap):
            raise _total(rows[row : row + 1], f"it sums column {summed[0].name!r}")


def _is_sum(value: float | None, others: pl.Series, tolerance: float) -> bool:
    if not (value and math.isfinite(value)):
        return False
    if not math.isclose(others.cast(pl.Float64).sum(), value, rel_tol=tolerance):
        return False
    return bool((others != 0).sum() > 1)


def _is_mean(value: float | None, others: pl.Series) -> bool:
    """To the decimals that it is shown with."""
    if not value or not others.count() or value in others:
        return False
    decimals = len(f"{value:.12f}".rstrip("0").partition(".")[2])
    return math.isclose(others.to_frame().mean().item(), value, abs_tol=0.5 * 10.0**-decimals)


def _total(rows: Array, reason: str) -> ValueError:
    return ValueError(
        f"There seem to be totals in {rows_named(rows)}: {reason}. Leave them out with "
        f"{option('drop_rows', rows[:50].tolist())}, or keep them with "
        f"{option('keep_rows', rows[:50].tolist())}."
    )
