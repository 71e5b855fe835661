"""Reads a table from a file."""

import gzip
import math
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl

from minrisk.encoding.values import loosely
from minrisk.io.cell_types import as_levels, typed
from minrisk.io.delimited import read_cells

TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
GZIP_ERRORS = gzip.BadGzipFile, EOFError, zlib.error
# pandas stores an unnamed index as a column of this name.
PANDAS_INDEX = r"^__index_level_\d+__$"


def read_table(
    path: str | os.PathLike[str],
    *,
    text: Collection[str] = (),
    like: Any = None,
    encoding: str = "utf-8",
) -> pl.DataFrame:
    """Read a CSV, TSV or Parquet file into a polars frame.

    Each column of a text file is typed from all its rows, as numbers, true and false, ISO dates or
    text. The columns named in `text` stay text. To read rows to predict for, pass the fitted model
    as `like`: its categories stay text, and no row is left out.

    >>> read_table("examples/penguins.csv").shape  # doctest: +SKIP
    (344, 8)
    """
    content, suffix = Path(path).read_bytes(), Path(path).suffix.lower()
    try:
        if suffix == ".parquet":
            return pl.read_parquet(content).drop(PANDAS_INDEX)
        content = gzip.decompress(content) if suffix == ".gz" else content
        cells = read_cells(content.decode(encoding), keep_blank_rows=like is not None)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: This is not {encoding} text (see byte {error.start:,}). Save it as a UTF-8 "
            "CSV file, or name its encoding, such as cp1252 or utf-16."
        ) from None
    except (*GZIP_ERRORS, LookupError, ValueError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{path}: {str(error).splitlines()[0]}") from None
    kept, known = set(map(loosely, text)), {} if like is None else _levels_by_column(like)
    table = pl.DataFrame(
        [
            as_levels(column, known[name])
            if name in known
            else typed(column, keep_text=name in kept)
            for column, name in zip(cells, map(loosely, cells.columns), strict=True)
        ]
    )
    if like is None and (name := _summed_in_last_row(table)):
        raise ValueError(f"{path}: The last row is a total: it sums column {name!r}. Remove it.")
    return table


def _levels_by_column(model: Any) -> dict[str, list[str]]:
    levels: dict[str, list[str]] = defaultdict(list)
    for column in [] if model.encoder_ is None else model.encoder_.columns_:
        if column.kind in ("nominal", "ordinal"):
            levels[loosely(column.name)] += [*column.levels, *column.rare]
    if hasattr(model, "classes_") and isinstance(model.classes_[0], str):
        for name in model.target_names_ or []:
            levels[loosely(name)] += map(str, model.classes_)
    return dict(levels)


def _summed_in_last_row(table: pl.DataFrame) -> str | None:
    """A row of totals sums the cells above, and has a label or a gap. In a short table, one
    sum beside a gap may be chance.
    """
    if table.height < 4:
        return None
    summed = []
    for column in table:
        if column.dtype.is_numeric() and column[-1]:
            above = column[:-1].cast(pl.Float64)
            if (above != 0).sum() > 2 and math.isclose(above.sum(), column[-1], rel_tol=1e-6):
                summed.append(column.name)
    labelled = any(TOTAL.fullmatch(str(cell)) for cell in table.row(-1))
    gap = any(column[-1] is None and column.null_count() == 1 for column in table)
    return (
        summed[0]
        if summed and (labelled or (gap and (len(summed) > 1 or table.height > 20)))
        else None
    )
