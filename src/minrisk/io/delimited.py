"""Splits delimited text into named columns of text."""

import csv
import io
from collections import Counter
from itertools import islice

import polars as pl

from minrisk.errors import counted, listing

SEPARATORS = ",;\t|"
BLOCK_ROWS = 50_000


def read_cells(text: str, *, keep_blank_rows: bool = False) -> pl.DataFrame:
    """Cells lose their padding. Empty lines and empty unnamed columns are left out.

    A blank row is one that has its cells, with nothing in them.
    """
    if "\0" in text:
        raise ValueError(
            "This is not a plain text file, or its encoding is another, such as utf-16."
        )
    text = text.removeprefix("\ufeff").rstrip("\r\n")
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=_separator(text),
        skipinitialspace=True,
        strict=True,
    )
    header: list[str] = []
    blocks, rows = [], []
    try:
        for row in reader:
            if len(header) == 1 and not row:
                row = [""]
            whole = keep_blank_rows and header and len(row) >= len(header)
            if not (whole or any(map(str.strip, row))):
                continue
            if not header:
                header = [name.strip() for name in row]
                continue
            if len(row) != len(header):
                row = _fitted_to(header, row, reader.line_num)
            rows.append(row)
            if len(rows) == BLOCK_ROWS:
                blocks.append(_frame(rows))
                rows = []
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} cannot be read: {error}.") from None
    if rows:
        blocks.append(_frame(rows))
    if not blocks:
        raise ValueError("There are no rows below the header." if header else "The file is empty.")
    return _named(pl.concat(blocks), header)


def _separator(text: str) -> str:
    """The one that gives the first line the most fields, and the next lines as many."""

    def merit(separator: str) -> tuple[bool, int]:
        lines = csv.reader(text[:100_000].splitlines(keepends=True), delimiter=separator)
        widths = [len(row) for row in islice(filter(None, lines), 10)] or [0]
        return widths[0] > 1 and len(set(widths)) == 1, widths[0]

    return max(SEPARATORS, key=merit)


def _fitted_to(header: list[str], row: list[str], line: int) -> list[str]:
    """Drop or add the empty cells of a trailing separator. Any other difference is an error."""
    if any(map(str.strip, row[len(header) :])) or any(header[len(row) :]):
        raise ValueError(
            f"Line {line} has {counted(len(row), 'field')}, but the header has {len(header)}. The "
            "header must be the first line, and a cell that holds the separator must be quoted."
        )
    return (row + [""] * len(header))[: len(header)]


def _frame(rows: list[list[str]]) -> pl.DataFrame:
    columns = zip(*rows, strict=True)
    series = [pl.Series(str(j), cells, dtype=pl.String) for j, cells in enumerate(columns)]
    return pl.DataFrame(series).select(pl.all().str.strip_chars())


def _named(cells: pl.DataFrame, header: list[str]) -> pl.DataFrame:
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise ValueError(f"More than one column is named {listing(repeated)}. Rename them.")
    columns = []
    for position, (name, column) in enumerate(zip(header, cells, strict=True), start=1):
        if name:
            columns.append(column.alias(name))
        elif (column != "").any():
            raise ValueError(
                f"Column {position} has values but no name. Name it in the header, or remove it "
                "if it only numbers the rows."
            )
    return pl.DataFrame(columns)
