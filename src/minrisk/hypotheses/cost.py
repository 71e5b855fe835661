"""What a graph costs for each row, counted from its shapes."""

import math
from dataclasses import dataclass
from typing import Self

from minrisk import autodiff as ad

# Writing an entry and reading it back takes about as long as this many multiplications.
ENTRY_COST = 20
# Rows are evaluated in chunks, with at most so many rows, and so many entries in any one node.
SCORING_ROWS, SCORING_ENTRIES = 2048, 2**21


@dataclass(frozen=True)
class RowCost:
    """The entries that a row has in the widest node, and the multiplications that it takes."""

    widest: int
    operations: int

    @classmethod
    def of(cls, x: ad.Node, scores: ad.Node) -> Self:
        by_row, widest, operations = {x}, 1, 1
        for node in ad.topological_order([scores]):
            if node.operation is None or by_row.isdisjoint(node.inputs):
                continue
            by_row.add(node)
            entries = math.prod(node.shape) // x.shape[0]
            is_product = node.operation.name in ("matmul", "conv2d")
            fan_in = math.prod(node.inputs[1].shape[:-1]) if is_product else 0
            widest, operations = max(widest, entries), operations + entries * (ENTRY_COST + fan_in)
        return cls(widest, operations)

    @property
    def chunk_rows(self) -> int:
        """How many rows can be evaluated at a time, in bounded memory."""
        return max(1, min(SCORING_ROWS, SCORING_ENTRIES // self.widest))
