"""Splits delimited text into blocks of cells."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import polars as pl

from minrisk.errors import DataWarning, counted, option, rows_named
from minrisk.io.reading.cells import PADDING, Cells, oversized
from minrisk.io.reading.header import HEAD_CELLS, HEAD_ROWS, find_header, usual_width
from minrisk.io.reading.options import Options
from minrisk.limits import MAX_CELL_CHARACTERS, MAX_LINE_CHARACTERS

# Where two fit equally well, the other one is less likely to stand within cells.
SEPARATORS = "\t;|,"
BLOCK_CHARACTERS = 2**22
# Excel's way to name the separator, on a line of its own.
STATED_SEPARATOR = re.compile(r'"?sep=(.)"?\1*\n', re.IGNORECASE)


class Delimited:
    def __init__(self, text: TextIO, options: Options) -> None:
        # The csv module's limit holds for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        self.text, self.options = text, options
        block = self._next_block().removeprefix("\ufeff")
        if stated := STATED_SEPARATOR.match(block):
            block = block[stated.end() - 1 :]
        self.separator = options.separator or (stated[1] if stated else _likely_separator(block))
        head = _head(block, self.separator)
        self.row, self.names = find_header(head, options)
        body = [row for row in head[self.row :] if any(row)] or [self.names]
        self.widths = _Widths.of(self.names, usual_width(body))
        above = _records(_lines(block), self.separator)
        list(islice(above, self.row))
        self.first_block = "".join(block.split("\n", above.line_num)[above.line_num :])

    def blocks(self) -> Iterator[Cells]:
        block = self.first_block or self._next_block()
        while block:
            frame, rows = self._split_quickly(block) or self._split_carefully(block)
            frame = frame.select(pl.all().str.strip_chars(PADDING))
            yield Cells(self.names, frame.get_columns(), rows)
            block = self._next_block()

    def _next_block(self) -> str:
        """Whole lines. Those of a wide table are taken many at a time."""
        size = max(BLOCK_CHARACTERS, 2000 * len(getattr(self, "names", ())))
        block = self.text.read(size)
        block += "" if block.endswith("\n") else self._next_line()
        # Fixed-width exports pad cells with NUL, but no text has it before a letter.
        if "\0" in block and re.search(r"\0\w", block):
            raise ValueError(
                "This is not a plain text file, or its encoding is another, as in "
                f"{option('encoding', 'utf-16-le')}."
            )
        return block.replace("\0", "")

    def _next_line(self) -> str:
        if len(line := self.text.readline(MAX_LINE_CHARACTERS)) == MAX_LINE_CHARACTERS:
            raise ValueError(f"A line has over {MAX_LINE_CHARACTERS:,} characters, the limit.")
        return line

    def _split_quickly(self, block: str) -> tuple[pl.DataFrame, Any] | None:
        """By polars, if that is sure to be right: it would pad a short row in silence."""
        separator, width, content = self.separator, self.widths.usual, block.encode()
        is_quoted = b'"' in content
        padded_quotes = is_quoted and (' "' in block or block.count('"') % 2)
        if padded_quotes or not separator.isascii() or separator == " " or width != len(self.names):
            return None
        try:
            frame = pl.read_csv(
                content,
                has_header=False,
                separator=separator,
                schema=dict.fromkeys(map(str, range(width)), pl.String),
            ).fill_null("")
        except pl.exceptions.PolarsError:
            return None
        lines = content.count(b"\n") + (not block.endswith("\n"))
        separators = content.count(separator.encode())
        if is_quoted:
            # Whatever quotation marks are left may be ones that polars has misread.
            if frame.select(pl.all().str.starts_with('"').any()).to_numpy().any():
                return None
            within = pl.all().str.count_matches(separator, literal=True).sum()
            separators -= int(frame.select(within).to_numpy().sum())
        longest = frame.select(pl.all().str.len_bytes().max()).to_numpy().max()
        if frame.height != lines or separators != lines * (width - 1):
            return None
        if longest > MAX_CELL_CHARACTERS:
            return None
        self.row += lines
        return frame, np.arange(self.row - lines, self.row) + 1

    def _split_carefully(self, block: str) -> tuple[pl.DataFrame, Any]:
        """By the csv module, which reads on if the block ends within a quoted cell."""
        lines, width = list(_lines(block)), len(self.names)
        records = _records(chain(lines, iter(self._next_line, "")), self.separator)
        rows, numbers, ragged = [], [], {}
        while records.line_num < len(lines):
            self.row += 1
            row = _next_record(records, self.row)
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
        return pl.DataFrame(series), np.array(numbers, dtype=np.int64)

    def _deal_with_ragged(self, widths: dict[int, int]) -> None:
        if self.options.ragged == "drop":
            warnings.warn(
                f"Left out, for their lengths: {rows_named(widths)}.", DataWarning, stacklevel=2
            )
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


def _lines(block: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", block))


def _records(lines: Iterable[str], separator: str) -> Any:
    # Spaces after a closing quotation mark, which the csv module would refuse.
    padding = re.compile(f'(?<!")((?:"")*") +(?={re.escape(separator)}|$)')
    trimmed = (padding.sub(r"\1", line) if '" ' in line else line for line in lines)
    return csv.reader(
        lines if separator == " " else trimmed,
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )


def _next_record(records: Any, row: int) -> list[str]:
    try:
        return next(records)  # type: ignore[no-any-return]
    except csv.Error as error:
        if "field limit" in str(error):
            raise oversized(row) from None
        raise ValueError(
            f"Row {row} has a quotation mark out of place. A quoted cell must end with one, and "
            "any within it must be doubled."
        ) from None


def _head(block: str, separator: str) -> list[list[str]]:
    """The first rows, as far as they can be read. Blank ones do not count towards their number."""
    head: list[list[str]] = []
    records, rows, cells = _records(_lines(block), separator), 0, 0
    with suppress(StopIteration):
        while rows < HEAD_ROWS and (cells < HEAD_CELLS or rows < 5) and len(head) < HEAD_CELLS:
            try:
                row = [cell.strip(PADDING) for cell in _next_record(records, len(head) + 1)]
            except ValueError:
                if rows:
                    break
                raise
            head.append(row)
            rows, cells = rows + any(row), cells + len(row)
    return head


def _likely_separator(block: str) -> str:
    """The one that gives the most rows the same width."""

    def merit(separator: str) -> int:
        try:
            rows = [row for row in _head(block, separator) if any(row)]
        except ValueError:
            return 0
        counts = Counter(len(row) for row in rows if len(row) > 1)
        alike = max(counts.values(), default=0)
        return alike if 2 * alike >= len(rows) or len(rows[0]) > 1 else 0

    merits = {separator: merit(separator) for separator in SEPARATORS if separator in block}
    return max(merits, key=merits.__getitem__) if any(merits.values()) else ","
