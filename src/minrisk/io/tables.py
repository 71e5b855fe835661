"""Reads a table from a file."""

import os
from collections.abc import Collection
from pathlib import Path

import polars as pl

from minrisk.io.cell_types import typed
from minrisk.io.delimited import read_cells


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
    return pl.DataFrame([typed(column, keep_text=column.name in text) for column in cells])
