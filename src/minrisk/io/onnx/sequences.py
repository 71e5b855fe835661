"""The one-hot code of a sequence, as ONNX nodes.

No operator takes a string apart, so a regular expression tests for each letter at each position.
"""

import re

import numpy as np

from minrisk.io.onnx.graph import Graph
from minrisk.tables.encoding.columns import Column
from minrisk.tables.parsing.categories import MISSING_WORDS

# RE2 repeats a pattern at most this often.
MAX_LENGTH = 1000


def letter_indicators(graph: Graph, cells: str, column: Column) -> str:
    """A graph cannot refuse a sequence of another length, so that gives NaN."""
    length = len(column.positions)
    if length > MAX_LENGTH or not re.fullmatch("[!-~]+", "".join(column.positions)):
        raise ValueError(
            f"Cannot export {column.name!r}: a sequence in ONNX has at most {MAX_LENGTH:,} "
            "letters, which are ASCII and no spaces."
        )

    def matches(pattern: str) -> str:
        return graph.matches(cells, rf"(?is)\s*(?:{pattern})\s*")

    found = [
        matches(rf"\S{{{k}}}\x{ord(letter):02x}\S{{{length - k - 1}}}")
        for k, letters in enumerate(column.positions)
        for letter in letters[column.reference :]
    ]
    is_gap = matches("|".join(re.escape(word) for word in MISSING_WORDS if len(word) != length))
    marks = graph.float64(graph("Concat", *found, *[is_gap] * column.has_missing, axis=1))
    return graph("Where", graph("Or", matches(rf"\S{{{length}}}"), is_gap), marks, np.nan)
