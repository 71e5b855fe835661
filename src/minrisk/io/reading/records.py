"""Splits lines of text into rows of cells with the csv module, and finds their separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from minrisk.errors import option
from minrisk.io.reading.cells import PADDING, oversized
from minrisk.io.reading.header import HEAD_CELLS, HEAD_ROWS
from minrisk.limits import MAX_CELL_CHARACTERS

# Where two fit equally well, the earlier one is less likely to stand within cells.
SEPARATORS = "\t;|,"
DECIMAL_COMMA = re.compile(r"(-?[0-9][0-9.]*(,[0-9]+)?|NA)?\s*")


@dataclass(frozen=True)
class Dialect:
    """`quotes` says whether quotation marks enclose cells. None takes them to, unless in doubt."""

    separator: str
    quotes: bool | None

    def records(self, lines: Iterable[str]) -> Any:
        # The csv module's limit holds for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        if self.quotes is not False and self.separator != " ":
            # Spaces after a closing quotation mark, which the csv module would refuse.
            padding = re.compile(f'(?<!")((?:"")*") +(?={re.escape(self.separator)}|$)')
            lines = (padding.sub(r"\1", line) if '" ' in line else line for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if self.quotes is False else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )

    def next_record(self, records: Any, row: int) -> list[str]:
        try:
            cells: list[str] = next(records)
        except csv.Error as error:
            if "field limit" in str(error):
                raise oversized(row) from None
            raise ValueError(
                f"Row {row} has a quotation mark out of place. A quoted cell must end with one, "
                "and any within it must be doubled. If they are just text, give "
                f"{option('quotes', False)}."
            ) from None
        if self.quotes is None and self.separator == "\t" and _hides_rows(cells):
            raise ValueError(
                f"Row {row} has a quoted cell that seems to run over other rows. If its quotation "
                f"marks are just text, give {option('quotes', False)}, "
                f"or else {option('quotes', True)}."
            )
        return cells

    def head(self, block: str) -> list[list[str]]:
        """The first rows, as far as they can be read. Blank ones do not count as such."""
        head: list[list[str]] = []
        records, rows, cells = self.records(lines_of(block)), 0, 0
        with suppress(StopIteration):
            while rows < HEAD_ROWS and (cells < HEAD_CELLS or rows < 5) and len(head) < HEAD_CELLS:
                try:
                    row = [cell.strip(PADDING) for cell in self.next_record(records, len(head) + 1)]
                except ValueError:
                    if rows:
                        break
                    raise
                head.append(row)
                rows, cells = rows + any(row), cells + len(row)
        return head


def lines_of(block: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", block))


def likely_separator(block: str, quotes: bool | None) -> str:
    """The one that gives the most rows the same width."""
    first, *others = [*islice(lines_of(block), HEAD_ROWS), ""]
    # One column of numbers with decimal commas has no separator at all.
    if (
        "," not in first
        and any("," in line for line in others)
        and all(map(DECIMAL_COMMA.fullmatch, others))
    ):
        return ";"

    def merit(separator: str) -> int:
        try:
            rows = [row for row in Dialect(separator, quotes is not False).head(block) if any(row)]
        except ValueError:
            return 0
        counts = Counter(len(row) for row in rows if len(row) > 1)
        alike = max(counts.values(), default=0)
        return alike if 2 * alike >= len(rows) or len(rows[0]) > 1 else 0

    merits = {separator: merit(separator) for separator in SEPARATORS if separator in block}
    return max(merits, key=merits.__getitem__) if any(merits.values()) else ","


def _hides_rows(cells: list[str]) -> bool:
    """Many programs write tabs with no quoting, and few cells hold both a tab and a line break."""
    return any("\n" in cell and "\t" in cell for cell in cells)
