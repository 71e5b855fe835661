"""Gives a column of text its type, judged from every row."""

import datetime
from collections.abc import Callable, Collection

import polars as pl

from minrisk.encoding.values import MISSING_WORDS, as_utc, loosely

# A leading zero marks a code, such as a postcode, whose zeros must be kept.
WHOLE = r"^[-+]?(0|[1-9][0-9]*)$"
DECIMAL = r"(?i)^[-+]?(((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"
DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"


def as_levels(cells: pl.Series, levels: Collection[str]) -> pl.Series:
    """Text in which a word such as "NA" is missing unless it is one of the known levels."""
    words = set(MISSING_WORDS) - set(map(loosely, levels))
    return cells.set(cells.str.to_lowercase().is_in(list(words)), None)


def typed(cells: pl.Series, *, keep_text: bool) -> pl.Series:
    missing = cells.str.to_lowercase().is_in(MISSING_WORDS)
    present = cells.filter(~missing)
    if present.len() > 1 and present.str.contains("^[A-Z]{2}$").all():
        missing &= cells != "NA"  # among other two-letter codes, this is Namibia or North America
    cells = cells.set(missing, None)
    if keep_text:
        return cells
    for pattern, convert in _CONVERSIONS:
        if present.str.contains(pattern).all():
            converted = convert(cells)
            if converted.null_count() == cells.null_count():
                return converted
    return cells


def _moments(cells: pl.Series) -> pl.Series:
    """Times with a zone are converted to UTC, and those without are taken as UTC."""

    def parse(text: str | None) -> datetime.datetime | None:
        try:
            return as_utc(datetime.datetime.fromisoformat(text or ""))
        except ValueError:
            return None

    return pl.Series(cells.name, map(parse, cells), dtype=pl.Datetime("us", "UTC"))


_CONVERSIONS: list[tuple[str, Callable[[pl.Series], pl.Series]]] = [
    (WHOLE, lambda cells: cells.cast(pl.Int64, strict=False)),
    (DECIMAL, lambda cells: cells.cast(pl.Float64, strict=False)),
    ("(?i)^(true|false)$", lambda cells: cells.str.to_lowercase() == "true"),
    (f"{DATE}$", lambda cells: cells.str.to_date("%Y-%m-%d", strict=False)),
    (DATE, _moments),
]
