"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from minrisk.limits import DEFAULT_MEMORY

Command = Callable[..., None]
TableFile = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="Text, ARFF, svmlight, xlsx, Parquet or a folder of it; - for standard input.",
    ),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that fit saved.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]

Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help="A Dask cluster to work on, whose workers can read the Parquet."
    ),
]
Group = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Rows that share this column's value belong together."),
]


@dataclass(frozen=True)
class Capacity:
    memory: Annotated[
        str, Option(metavar="SIZE", help="A table that would need more is streamed in parts.")
    ] = DEFAULT_MEMORY
    scheduler: Scheduler = None


Ragged = StrEnum("Ragged", "fill drop")
Decimal = StrEnum("Decimal", "point comma")
DateOrder = StrEnum("DateOrder", "dmy mdy ymd")


def repeated(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=f"{text} May be repeated.")


def _row_numbers(texts: list[str] | None) -> list[int]:
    try:
        return [int(number) for text in texts or () for number in text.split(",")]
    except ValueError:
        raise BadParameter(f"Rows are given by number, as in 2,367, not {texts}.") from None


def reading_options(
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="A workbook's sheet, or its number.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The encoding of a text file.")
    ] = None,
    separator: Annotated[
        str | None, Option(metavar="MARK", help="The mark between cells, tab or space.")
    ] = None,
    quotes: Annotated[bool | None, Option(help="Whether quotation marks enclose cells.")] = None,
    header_row: Annotated[
        int | None, Option(min=0, metavar="N", help="The header's row, or 0 for none.")
    ] = None,
    drop_rows: Annotated[list[str] | None, Option(metavar="N,N", help="Rows to leave out.")] = None,
    keep_rows: Annotated[
        list[str] | None, Option(metavar="N,N", help="Rows to keep that look like totals or units.")
    ] = None,
    ragged: Annotated[
        Ragged | None, Option(help="Fill short rows, or drop short and long ones.")
    ] = None,
    rename_duplicates: Annotated[
        bool, Option("--rename-duplicates", help="Number the columns that share a name.")
    ] = False,
    decimal: Annotated[Decimal | None, Option(help="The decimal mark, for 1.234.")] = None,
    date_order: Annotated[DateOrder | None, Option(help="The order in 01/02/2024.")] = None,
    missing: Annotated[list[str] | None, repeated("WORD", "Marks a missing value.")] = None,
    first_index: Annotated[
        int | None, Option(min=0, max=1, metavar="0|1", help="An svmlight file's first index.")
    ] = None,
) -> dict[str, Any]:
    given = {
        name: str(value) if isinstance(value, StrEnum) else value
        for name, value in locals().items()
    }
    return given | {"drop_rows": _row_numbers(drop_rows), "keep_rows": _row_numbers(keep_rows)}


def with_options(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command each group's parameters as options. It receives what the group returns."""
    shared = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_all_options(**arguments: Any) -> None:
            for name, group in groups.items():
                arguments[name] = group(**{key: arguments.pop(key) for key in shared[name]})
            command(**arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name not in groups]
        parameters = [*own, *(p for group in shared.values() for p in group.values())]
        with_all_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_all_options.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_all_options

    return decorate
