"""Reads the cells of one sheet of a workbook."""

import io
import logging
import re
import zipfile
from functools import cache
from itertools import islice
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from minrisk.errors import listing, option
from minrisk.io.reading import dates
from minrisk.io.reading.cells import PADDING, Cells
from minrisk.io.reading.header import HEAD_ROWS, find_header
from minrisk.io.reading.numbers import TWOFOLD
from minrisk.io.reading.options import Options
from minrisk.io.reading.source import check_unpacked_size
from minrisk.limits import MAX_SHEET_CELLS
from minrisk.warning import warn

# The place of a cell that has content, and not just a format.
FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)><[vfi]')
STATED_CORNER = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
# A time of day is stored as a moment on one of these days.
DAY_OF_TIMES = "^(1899-12-3[01]|1904-01-01) "
# fastexcel logs each empty column, which Python would print if nothing handled it.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


def read_sheet(content: bytes, options: Options) -> Cells:
    try:
        if content.startswith(b"PK"):
            _check_size(content)
        book = fastexcel.read_excel(content)
        sheet, grid = _choose_sheet(book, options.sheet)
        texts = grid.select(pl.all().fill_null("").str.strip_chars(PADDING))
        header, names = find_header(_head(texts), options)
        rows = np.arange(header, grid.height) + 1
        columns = _with_types(book, sheet, texts[header:], header) if len(rows) else list(texts[:0])
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise ValueError(
            "This is no workbook that can be read. It may be damaged, protected by a password, "
            "or another kind of archive."
        ) from None
    return Cells(names, columns, rows)


def _load(book: Any, sheet: str, start: int, dtypes: str | None) -> Any:
    # By default fastexcel would judge a column's type from its first 1,000 rows.
    return book.load_sheet(
        sheet, header_row=None, skip_rows=start, schema_sample_rows=None, dtypes=dtypes
    )


def _choose_sheet(book: Any, wanted: str | int | None) -> tuple[str, pl.DataFrame]:
    """With its cells as text. Unless one is wanted, only one visible sheet may hold a table."""
    names = book.sheet_names
    if wanted is not None:
        known = {str(number): name for number, name in enumerate(names, 1)}
        known |= {name.strip().casefold(): name for name in names}
        if (name := known.get(str(wanted).strip().casefold())) is None:
            raise ValueError(f"There is no sheet {wanted!r}. There are {listing(names, 20)}.")
        return name, _load(book, name, 0, "string").to_polars()
    sheets = {name: _load(book, name, 0, "string") for name in names}
    grids = {
        name: s.to_polars() for name, s in sheets.items() if s.visible == "visible" and s.height
    }
    tables = [name for name, grid in grids.items() if _is_table(grid)] or list(grids)
    if not tables:
        raise ValueError("The file is empty.")
    if len(tables) > 1:
        raise ValueError(
            f"Several sheets hold a table: {listing(tables, 20)}. Choose one, as in "
            f"{option('sheet', tables[0])}."
        )
    if len(grids) > 1:
        warn(f"Of the sheets {listing(grids, 20)}, only {tables[0]!r} holds a table, and is read.")
    return tables[0], grids[tables[0]]


def _is_table(grid: pl.DataFrame) -> bool:
    """Notes have one cell in a row, where a table has several."""
    return int((grid.select(pl.sum_horizontal(pl.all().is_not_null())).to_series() > 1).sum()) > 1


def _head(texts: pl.DataFrame) -> list[list[str]]:
    if texts.is_empty():
        return []
    filled = texts.select(pl.any_horizontal(pl.all() != "")).to_series().arg_true()[:HEAD_ROWS]
    return list(map(list, islice(texts.iter_rows(), filled[-1] + 1 if len(filled) else 0)))


def _with_types(book: Any, sheet: str, texts: pl.DataFrame, start: int) -> list[pl.Series]:
    """A column whose cells have one type takes it. A mixed one stays text, to be typed later."""
    loaded = cache(lambda dtypes: _load(book, sheet, start, dtypes).to_polars())
    columns = []
    for j, (text, column) in enumerate(zip(texts, loaded(None), strict=True)):
        if column.dtype not in (pl.String, pl.Null):
            columns.append(_simplest(column))
            continue
        # fastexcel's own choice of text has gaps for words such as "NA".
        column, rounded = text.str.replace(DAY_OF_TIMES, ""), text.cast(pl.Float64, strict=False)
        if rounded.count():
            # As text, numbers have only nine decimals.
            exact = loaded("float").to_series(j)
            column = exact.cast(pl.String).zip_with((exact != rounded).fill_null(False), column)
        if (twofold := column.str.contains(TWOFOLD)).any() and column.str.contains(",").any():
            # Only a true number can be read as a date. A last 0 keeps its point from grouping.
            is_number = loaded("datetime").to_series(j).is_not_null()
            column = (column + "0").zip_with(twofold & is_number, column)
        columns.append(column)
    return columns


def _simplest(column: pl.Series) -> pl.Series:
    """A sheet has one type for all numbers, and one for dates and times."""
    if column.dtype == pl.Float64 and ((column % 1 == 0) & (column.abs() < 2.0**63)).all():
        return column.cast(pl.Int64)
    if column.dtype != pl.Datetime:
        return column
    if column.cast(pl.String).str.contains(DAY_OF_TIMES).all():
        return column.dt.time()
    return dates.simplest(column.dt.cast_time_unit("us"))


def _check_size(content: bytes) -> None:
    """A sheet is held as a full grid, so one stray cell far out would take all the memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked_size(sum(part.file_size for part in archive.infolist()), len(content))
        for part in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", part):
                continue
            with archive.open(part) as file:
                start = file.read(4096)
                stated = STATED_CORNER.search(start)
                if stated and _column_number(stated[1]) * int(stated[2]) <= MAX_SHEET_CELLS:
                    continue
                letters, rows = set(), 0
                for cell in FILLED_CELL.finditer(start + file.read()):
                    letters.add(cell[1])
                    rows = max(rows, int(cell[2]))
            last = max(letters, key=_column_number, default=b"A")
            if _column_number(last) * rows > MAX_SHEET_CELLS:
                raise ValueError(
                    f"A sheet reaches to column {last.decode()} and row {rows}, and the limit is "
                    f"{MAX_SHEET_CELLS:,} cells. Clear any stray cells there, or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**k for k, letter in enumerate(reversed(letters)))
