"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

Command = Callable[..., None]
Ragged = StrEnum("Ragged", "fill drop")
Decimal = StrEnum("Decimal", "point comma")
DateOrder = StrEnum("DateOrder", "dmy mdy ymd")


def taking(metavar: str, text: str, *flags: str, **limits: Any) -> Any:
    """An option with a value. Without `flags`, it has the name of its parameter."""
    return Option(*flags, metavar=metavar, help=text, **limits)


def repeated(text: str, *flags: str, metavar: str = "COLUMN") -> Any:
    return taking(metavar, f"{text} May be repeated.", *flags)


FORMATS = "Text, ARFF, svmlight, xlsx, Parquet or a folder of it; - for standard input."
TableFile = Annotated[Path, Argument(metavar="FILE", help=FORMATS)]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that fit saved.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Memory = Annotated[str, taking("SIZE", "A table that would need more is streamed in parts.")]
Scheduler = Annotated[
    str | None, taking("ADDRESS", "A Dask cluster to work on, whose workers can read the Parquet.")
]
Group = Annotated[
    str | None, taking("COLUMN", "Rows that share this column's value belong together.")
]
Weight = Annotated[str | None, taking("COLUMN", "A weight of 2 counts a row twice.")]
Exposure = Annotated[
    str | None, taking("COLUMN", "Multiplies the predicted rate, as a policy's years do.")
]
Offset = Annotated[str | None, taking("COLUMN", "Is added to the score.")]


def _row_numbers(texts: list[str] | None) -> list[int]:
    try:
        return [int(number) for text in texts or () for number in text.split(",")]
    except ValueError:
        raise BadParameter(f"Rows are given by number, as in 2,367, not {texts}.") from None


def reading_options(
    sheet: Annotated[str | None, taking("NAME", "A workbook's sheet, or its number.")] = None,
    encoding: Annotated[str | None, taking("NAME", "The encoding of a text file.")] = None,
    separator: Annotated[
        str | None, taking("MARK", "The mark between cells, tab or space.")
    ] = None,
    quotes: Annotated[bool | None, Option(help="Whether quotation marks enclose cells.")] = None,
    header_row: Annotated[
        int | None, taking("N", "The header's row, or 0 for none.", min=0)
    ] = None,
    drop_rows: Annotated[list[str] | None, taking("N,N", "Rows to leave out.")] = None,
    keep_rows: Annotated[
        list[str] | None, taking("N,N", "Rows to keep that look like totals or units.")
    ] = None,
    ragged: Annotated[
        Ragged | None, Option(help="Fill short rows, or drop short and long ones.")
    ] = None,
    rename_duplicates: Annotated[
        bool, Option("--rename-duplicates", help="Number the columns that share a name.")
    ] = False,
    decimal: Annotated[Decimal | None, Option(help="The decimal mark, for 1.234.")] = None,
    date_order: Annotated[DateOrder | None, Option(help="The order in 01/02/2024.")] = None,
    missing: Annotated[list[str] | None, repeated("Marks a missing value.", metavar="WORD")] = None,
    real: Annotated[list[str] | None, repeated("Read a column as numbers.")] = None,
    first_index: Annotated[
        int | None, taking("0|1", "An svmlight file's first index.", min=0, max=1)
    ] = None,
) -> dict[str, Any]:
    given = {
        name: str(value) if isinstance(value, StrEnum) else value
        for name, value in dict(locals()).items()
    }
    return given | {"drop_rows": _row_numbers(drop_rows), "keep_rows": _row_numbers(keep_rows)}


def with_reading_options(command: Command) -> Command:
    """Give a command the parameters of `reading_options`, whose result it gets as `reading`."""
    shared = inspect.signature(reading_options).parameters

    @functools.wraps(command)
    def extended(**options: Any) -> None:
        reading = reading_options(**{name: options.pop(name) for name in shared})
        command(**options, reading=reading)

    own = inspect.signature(command).parameters
    parameters = [one for name, one in {**own, **shared}.items() if name != "reading"]
    extended.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    extended.__annotations__ = {one.name: one.annotation for one in parameters}
    return extended
