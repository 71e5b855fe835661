"""Reads a table from a file."""

import math
import os
import re
from collections.abc import Collection
from pathlib import Path

import polars as pl

from minrisk.encoding.values import loosely
from minrisk.io.cell_types import typed
from minrisk.io.delimited import read_cells

TOTAL = re.compile(r"(grand )?(total|sum)", re.IGNORECASE)


def read_table(
    path: str | os.PathLike[str], *, text: Collection[str] = (), encoding: str = "utf-8"
) -> pl.DataFrame:
    """Read a CSV, TSV or Parquet file into a polars frame.

    Each column of a text file is typed from all its rows, as numbers, true and false, ISO dates or
    text. The columns named in `text` stay text.

    >>> read_table("examples/penguins.csv").shape  # doctest: +SKIP
    (344, 8)
    """
    content = Path(path).read_bytes()
    try:
        if Path(path).suffix.lower() == ".parquet":
            return pl.read_parquet(content)
        cells = read_cells(content.decode(encoding))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: This is not {encoding} text (see byte {error.start:,}). Save it as a UTF-8 "
            "CSV file, or name its encoding, such as cp1252 or utf-16."
        ) from None
    except (LookupError, ValueError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{path}: {str(error).splitlines()[0]}") from None
    kept = {loosely(name) for name in text}
    table = pl.DataFrame(
        [typed(column, keep_text=loosely(column.name) in kept) for column in cells]
    )
    if name := _summed_in_last_row(table):
        raise ValueError(f"{path}: The last row is a total: it sums column {name!r}. Remove it.")
    return table


def _summed_in_last_row(table: pl.DataFrame) -> str | None:
    """A row of totals has a gap or a word such as "Total", and a sum of the cells above."""
    if table.height < 4 or not any(
        cell is None or TOTAL.match(str(cell)) for cell in table.row(-1)
    ):
        return None
    for column in table:
        if column.dtype.is_numeric() and column[-1]:
            above = column[:-1].cast(pl.Float64)
            if (above != 0).sum() > 2 and math.isclose(above.sum(), column[-1], rel_tol=1e-6):
                return column.name
    return None
