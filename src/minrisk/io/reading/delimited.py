"""Splits delimited text into blocks of cells."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import polars as pl

from minrisk.errors import counted, option, rows_named
from minrisk.io.reading.cells import PADDING, Cells, rest_of_line
from minrisk.io.reading.header import find_header, usual_width
from minrisk.io.reading.options import Options
from minrisk.io.reading.records import Dialect, likely_separator, lines_of
from minrisk.limits import MAX_CELL_CHARACTERS
from minrisk.warning import warn

BLOCK_CHARACTERS = 2**22
# Excel's way to name the separator, on a line of its own.
STATED_SEPARATOR = re.compile(r'"?sep=(.)"?\1*\n', re.IGNORECASE)


class Delimited:
    def __init__(self, text: TextIO, options: Options) -> None:
        self.text, self.options = text, options
        block = self._next_block().removeprefix("\ufeff")
        if stated := STATED_SEPARATOR.match(block):
            block = block[stated.end() - 1 :]
        self.separator = options.separator or (
            stated[1] if stated else likely_separator(block, options.quotes)
        )
        self.dialect = Dialect(self.separator, options.quotes)
        head = self.dialect.head(block)
        self.row, self.names = find_header(head, options)
        body = [row for row in head[self.row :] if any(row)] or [self.names]
        self.widths = _Widths.of(self.names, usual_width(body))
        above = self.dialect.records(lines_of(block))
        list(islice(above, self.row))
        self.first_block = "".join(block.split("\n", above.line_num)[above.line_num :])

    def blocks(self) -> Iterator[Cells]:
        block = self.first_block or self._next_block()
        while block:
            frame, rows = self._split_quickly(block) or self._split_carefully(block)
            yield Cells(self.names, frame.get_columns(), rows)
            block = self._next_block()

    def _next_block(self) -> str:
        """Whole lines. Those of a wide table are taken many at a time."""
        size = max(BLOCK_CHARACTERS, 2000 * len(getattr(self, "names", ())))
        block = self.text.read(size)
        block += "" if block.endswith("\n") else rest_of_line(self.text)
        # Fixed-width exports pad cells with NUL, but no text has it before a letter.
        if "\0" in block and re.search(r"\0\w", block):
            raise ValueError(
                "This is not a plain text file, or its encoding is another, as in "
                f"{option('encoding', 'utf-16-le')}."
            )
        return block.replace("\0", "").removesuffix("\x1a")  # how DOS ends a file

    def _split_quickly(self, block: str) -> tuple[pl.DataFrame, Any] | None:
        """By polars, if that is sure to be right: it would pad a short row in silence."""
        separator, width, content = self.separator, self.widths.usual, block.encode()
        is_quoted = '"' in block and self.options.quotes is not False
        if not separator.isascii() or separator == " " or width != len(self.names):
            return None
        octets = np.frombuffer(content, np.uint8)
        if is_quoted and (f'{separator} "' in block or np.count_nonzero(octets == ord('"')) % 2):
            return None
        try:
            frame = pl.read_csv(
                content,
                has_header=False,
                separator=separator,
                quote_char='"' if is_quoted else None,
                schema=dict.fromkeys(map(str, range(width)), pl.String),
            ).fill_null("")
        except pl.exceptions.PolarsError:
            return None
        ends = np.flatnonzero(octets == ord("\n"))
        lines = len(ends) + (not block.endswith("\n"))
        separators = np.count_nonzero(octets == ord(separator))
        if is_quoted:
            # Whatever quotation marks are left in front may be ones that polars has misread.
            if frame.select(pl.all().str.contains(r'^\s*"').any()).to_numpy().any():
                return None
            within = pl.all().str.count_matches(separator, literal=True).sum()
            separators -= int(frame.select(within).to_numpy().sum())
        if frame.height != lines or separators != lines * (width - 1):
            return None
        is_long = np.diff(ends, prepend=0, append=len(content)).max() > MAX_CELL_CHARACTERS
        if (
            is_long
            and frame.select(pl.all().str.len_chars().max()).to_numpy().max() > MAX_CELL_CHARACTERS
        ):
            return None
        if any(mark in block for mark in PADDING if mark not in (separator, "\n")):
            frame = _unpadded(frame)
        self.row += lines
        return frame, np.arange(self.row - lines, self.row) + 1

    def _split_carefully(self, block: str) -> tuple[pl.DataFrame, Any]:
        """By the csv module, which reads on if the block ends within a quoted cell."""
        lines, width = list(lines_of(block)), len(self.names)
        further = iter(lambda: rest_of_line(self.text), "")
        records = self.dialect.records(chain(lines, further))
        rows, numbers, ragged = [], [], {}
        while records.line_num < len(lines):
            self.row += 1
            row = self.dialect.next_record(records, self.row)
            if not self.widths.allow(row):
                if self.row in self.options.drop_rows or not any(map(str.strip, row)):
                    continue
                if not (self.options.ragged == "fill" and len(row) < width):
                    ragged[self.row] = len(row)
                    continue
            rows.append(row if len(row) == width else [*row, *[""] * width][:width])
            numbers.append(self.row)
        if ragged:
            self._deal_with_ragged(ragged)
        columns = zip(*rows, strict=True) if rows else [()] * width
        series = [pl.Series(str(j), cells, dtype=pl.String) for j, cells in enumerate(columns)]
        return _unpadded(pl.DataFrame(series)), np.array(numbers, dtype=np.int64)

    def _deal_with_ragged(self, widths: dict[int, int]) -> None:
        if self.options.ragged == "drop":
            warn(f"Left out, for their lengths: {rows_named(widths)}.")
            return
        row, width = next(iter(widths.items()))
        others = f", here {rows_named(widths)}" if len(widths) > 1 else ""
        remedy = "A cell that holds the separator must be quoted."
        if width < len(self.names):
            lacking = self.names[width]
            remedy = (
                f"It ends before {lacking!r}. {option('ragged', 'fill')} takes the rest as missing."
            )
        raise ValueError(
            f"Row {row} has {counted(width, 'cell')}, but the header has {len(self.names)}. "
            f"{remedy} {option('ragged', 'drop')} leaves out such rows{others}."
        )


@dataclass(frozen=True)
class _Widths:
    """The lengths that a row may have, given that it or the header may end in separators."""

    named: int
    header: int
    usual: int

    @classmethod
    def of(cls, names: list[str], usual: int) -> "_Widths":
        return cls(max(j + 1 for j, name in enumerate(names) if name), len(names), usual)

    def allow(self, row: list[str]) -> bool:
        length = max(len(row), 1)
        if length > self.header:
            return length == self.usual and not any(map(str.strip, row[self.header :]))
        return length >= self.named


def _unpadded(frame: pl.DataFrame) -> pl.DataFrame:
    """Looking at the ends of the cells is much quicker than stripping them."""
    ends = (
        pl.all().str.contains(f"^[{PADDING}]").any() | pl.all().str.contains(f"[{PADDING}]$").any()
    )
    padded = [name for name, found in frame.select(ends).row(0, named=True).items() if found]
    return frame.with_columns(pl.col(padded).str.strip_chars(PADDING))
