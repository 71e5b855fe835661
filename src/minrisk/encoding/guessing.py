"""Decides the kind of a column that the user gave no role."""

import re
import warnings

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding import disguises
from minrisk.encoding.columns import Kind
from minrisk.encoding.table import Table
from minrisk.errors import ON_COMMAND_LINE, DataWarning, option

# Fewer distinct values than this are categories, whatever else they look like.
FEWEST_VALUES = 20
# An identifier is new in at least this share of the rows.
UNIQUE = 0.9
# Free text has this many words in a cell, and is new in this share of the rows.
SENTENCE_WORDS, FRESH = 4, 0.5
# Names, as lower-case words, that mark whole numbers as codes, or as codes if they never repeat.
CODE_NAME = re.compile(r"(.* )?(id|uuid|guid)|id .*|(user|customer|row)id")
ROW_NAME = re.compile(r".* (no|nr|number|key)|index|row|rownames|unnamed \d+")


def kind_of_numbers(table: Table, column: int, used: Array | slice) -> Kind | None:
    """Only its name can tell a count from a code. None leaves the column a number."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", table.label(column))
    name = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
    is_code = CODE_NAME.fullmatch(name)
    if not (is_code or ROW_NAME.fullmatch(name)):
        return None
    values = table.numbers([column])[used, 0]
    values = values[np.isfinite(values)]
    if (values % 1).any():
        return None
    distinct = len(np.unique(values))
    if distinct >= max(FEWEST_VALUES, UNIQUE * len(values)):
        return "identifier"
    return "nominal" if is_code and 2 < distinct < len(values) else None


def kind_of_text(name: str, labels: list[str], codes: Array) -> Kind:
    if disguises.holds_iso_dates(labels):
        return "date"
    if found := disguises.disguise(labels, codes):
        role = "date" if found.startswith("dates") else "real"
        # The command line reads any spelling once it has the role. The encoder reads plain ones.
        stated = f", give {option(role, [name])}" if ON_COMMAND_LINE.get() else ""
        raise ValueError(
            f"Column {name!r} holds {found}{stated}, or declare it nominal: "
            f"{option('nominal', [name])}."
        )
    counts = np.bincount(codes + 1)[1:]
    if (distinct := np.count_nonzero(counts)) >= FEWEST_VALUES:
        words = np.mean([len(label.split()) for label in labels[:: 1 + len(labels) // 1000]])
        if words >= SENTENCE_WORDS and distinct >= FRESH * counts.sum():
            return "free text"
        if distinct >= UNIQUE * counts.sum():
            return "identifier"
    if twins := disguises.near_twins(name, labels):
        warnings.warn(twins, DataWarning, stacklevel=5)
    return "nominal"


def left_out_notice(name: str, kind: Kind, *, is_number: bool) -> str:
    if kind == "empty":
        return f"Column {name!r} has no values, and is left out."
    if kind == "free text":
        found, role = "holds free text", "text"
    else:
        found, role = "looks like an identifier", "real" if is_number else "nominal"
    return f"Column {name!r} {found}, and is left out. To use it, give {option(role, [name])}."
