"""What a user may say about a file. `read_table` describes each option."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from minrisk.piece import require_choice, require_number
from minrisk.runtime.errors import named

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

IMAGE_OPTIONS = ("skip_unreadable", "label_depth")


@dataclass
class Options:
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    quotes: bool | None = None
    header_row: int | None = None
    drop_rows: Collection[int] = ()
    keep_rows: Collection[int] = ()
    ragged: str | None = None
    rename_duplicates: bool = False
    decimal: str | None = None
    date_order: str | None = None
    missing: Collection[str] = ()
    first_index: int | None = None
    real: Collection[str] = ()
    date: Collection[str] = ()
    nominal: Collection[str] = ()
    text: Collection[str] = ()
    # Columns that may hold classes, whose labels are to come back as the file has them.
    targets: Collection[str] = ()
    skip_unreadable: bool = False
    label_depth: int | None = None

    def __post_init__(self) -> None:
        if given := [name for name in IMAGE_OPTIONS if getattr(self, name)]:
            raise ValueError(f"{named(given[0])} is for images, and this is a table.")
        require_choice(self, "quotes", (None, True, False))
        require_choice(self, "ragged", (None, "fill", "drop"))
        require_choice(self, "decimal", (None, "point", "comma"))
        require_choice(self, "date_order", (None, "dmy", "mdy", "ymd"))
        require_choice(self, "first_index", (None, 0, 1))
        if self.header_row is not None:
            require_number(self, "header_row", at_least=0, whole=True)
        if self.separator is not None:
            self.separator = SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(self.separator) != 1 or self.separator in '"\r\n':
                raise ValueError(f"The separator must be one character, not {self.separator!r}.")
        for name in ("missing", "real", "date", "nominal", "text", "targets"):
            setattr(self, name, list(map(str, as_list(getattr(self, name)))))
        for name in ("drop_rows", "keep_rows"):
            rows = as_list(getattr(self, name))
            if not all(isinstance(row, Integral) and int(row) > 0 for row in rows):
                raise ValueError(f"{name} takes row numbers from 1 up, not {rows}.")
            setattr(self, name, set(rows))


def as_list(given: Any) -> list[Any]:
    """One item, several, or None."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]
