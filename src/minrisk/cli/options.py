"""Options in groups, and those that several commands share.

A group is a named tuple whose fields are the workflow's arguments, with Typer options as defaults.
"""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, BadParameter, Option

from minrisk.runtime.limits import DEFAULT_MEMORY

Command = Callable[..., None]
Names = list[str] | None
Ragged = StrEnum("Ragged", "fill drop")
Decimal = StrEnum("Decimal", "point comma")
DateOrder = StrEnum("DateOrder", "dmy mdy ymd")


def option(metavar: str, text: str, *flags: str, default: Any = None, **settings: Any) -> Any:
    """An option with a value. Without `flags`, it has the name of its field."""
    return Option(default, *flags, metavar=metavar, help=text, **settings)


def repeated(text: str, *flags: str, metavar: str = "COLUMN") -> Any:
    return option(metavar, f"{text} May be repeated.", *flags)


def switch(flag: str, text: str) -> Any:
    return Option(False, flag, help=text)


def with_option_groups(command: Command) -> Command:
    """Show Typer the fields of each parameter that is a group, and give the command the groups."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if hasattr(p.annotation, "_fields")}

    @functools.wraps(command)
    def flat(**values: Any) -> None:
        filled = {name: group(*map(values.pop, group._fields)) for name, group in groups.items()}
        command(**values, **filled)

    parameters = [p for name, p in own.items() if name not in groups]
    for group in groups.values():
        parameters.extend(inspect.signature(group).parameters.values())
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {p.name: p.annotation for p in parameters}
    return flat


def arguments(*groups: NamedTuple) -> dict[str, Any]:
    """The options that were given. The others are left to the workflow's defaults."""
    given: dict[str, Any] = {
        name: str(value) if isinstance(value, StrEnum) else value
        for group in groups
        for name, value in group._asdict().items()
        if value not in (None, [])
    }
    if "event_value" in given:
        if "event" not in given:
            raise BadParameter("--event-value needs the column, as --event.")
        given["event"] = {given["event"]: given.pop("event_value")}
    return given


FORMATS = (
    "A table, such as CSV, xlsx, Parquet or JSON; - for standard input. Several files, a "
    "pattern or a folder are read as one table. Or images, in a subfolder for each class."
)
TableFiles = Annotated[list[Path], Argument(metavar="FILE", help=FORMATS)]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that fit saved.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]
SCHEDULER = option("ADDRESS", "A Dask cluster to work on, whose workers can read the Parquet.")


class Resources(NamedTuple):
    memory: str = option("SIZE", "A table that needs more is streamed.", default=DEFAULT_MEMORY)
    scheduler: str | None = SCHEDULER


class RowRoles(NamedTuple):
    group: str | None = option("COLUMN", "Rows that share this column's value belong together.")
    weight: str | None = option("COLUMN", "A weight of 2 counts a row twice.")
    exposure: str | None = option("COLUMN", "Multiplies the predicted rate, as policy years do.")
    offset: str | None = option("COLUMN", "Is added to the score.")
    event: str | None = option("COLUMN", "The target is a time: yes or 1 if it ended in the event.")
    event_value: str | None = option("VALUE", "What marks an event there instead, as 2 or dead.")
    entry: str | None = option("COLUMN", "With --event: the time from which a row is at risk.")
    strata: str | None = option("COLUMN", "With --event: each level has its own baseline hazard.")


def _row_numbers(texts: Names) -> list[int]:
    try:
        return [int(number) for text in texts or () for number in text.split(",")]
    except ValueError:
        raise BadParameter(f"Rows are given by number, as in 2,367, not {texts}.") from None


class Reading(NamedTuple):
    sheet: str | None = option("NAME", "A workbook's sheet, or its number.")
    encoding: str | None = option("NAME", "The encoding of a text file.")
    separator: str | None = option("MARK", "The mark between cells, tab or space.")
    quotes: bool | None = Option(None, help="Whether quotation marks enclose cells.")
    header_row: int | None = option("N", "The header's row, or 0 for none.", min=0)
    drop_rows: Names = option("N,N", "Rows to leave out.", callback=_row_numbers)
    keep_rows: Names = option("N,N", "Keep rows that seem totals or units.", callback=_row_numbers)
    ragged: Ragged | None = Option(None, help="Fill short rows, or drop short and long ones.")
    rename_duplicates: bool = switch("--rename-duplicates", "Number columns that share a name.")
    decimal: Decimal | None = Option(None, help="The decimal mark, for 1.234.")
    date_order: DateOrder | None = Option(None, help="The order in 01/02/2024.")
    missing: Names = repeated("Marks a missing value.", metavar="WORD")
    real: Names = repeated("Read a column as numbers.")
    first_index: int | None = option("0|1", "An svmlight file's first index.", min=0, max=1)
    skip_unreadable: bool = switch("--skip-unreadable", "Leave out damaged and oversized images.")
    label_depth: int | None = option("N", "Which subfolder of images is their label.", min=1)
