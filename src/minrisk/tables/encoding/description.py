"""Words for messages: what a column was taken to be, and how to change that."""

import datetime

from minrisk.runtime.errors import ON_COMMAND_LINE, counted, listing, option
from minrisk.tables.encoding.calendar import cycle_of
from minrisk.tables.encoding.columns import CATEGORICAL, LEFT_OUT, Column


def describe_column(column: Column) -> str:
    if column.kind in LEFT_OUT:
        return "left out"
    if vocabulary := column.vocabulary:
        terms = counted(len(vocabulary.terms), "word" if vocabulary.idf is None else "term")
        levels = counted(len(column.levels) + column.pooled, "level")
        return terms if column.kind == "text" else f"{levels}, and as text {terms}"
    if column.kind == "sequence":
        letters = sorted(set("".join(column.positions)))
        return f"{counted(len(column.positions), 'position')} of {listing(letters, 6)}"
    if column.kind == "indicator":
        return "1 for yes or true, else 0"
    if column.kind in CATEGORICAL:
        pooled = f"; the rarest {column.pooled:,} pooled" if column.pooled > 1 else ""
        return (listing(column.levels + column.rare, 4) or "levels of one row") + pooled
    span = f"{format_value(column, column.low)} to {format_value(column, column.high)}"
    shape = ["a spline"] if column.spline else ["trend"] * (column.kind == "date")
    parts = [*shape, *map(cycle_of, column.calendar)]
    parts += ["yearly cycle"] * bool(column.harmonics) + ["holidays"] * bool(column.holidays)
    return f"{span}, as {', '.join(parts)}" if parts else span


def format_value(column: Column, number: float) -> str:
    if column.kind == "date":
        return str(datetime.date(1970, 1, 1) + datetime.timedelta(days=number))
    return f"{number:.6g}"


def share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if part >= whole / 100 else "under 1%"


def encoder_option(name: str, value: object) -> str:
    given = option(name, value)
    return given if ON_COMMAND_LINE.get() else f"encoder=TableEncoder({given})"
