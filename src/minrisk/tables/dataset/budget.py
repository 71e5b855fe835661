"""How much memory a fit may take, and what follows from that."""

import re
from numbers import Real
from typing import Any

from minrisk.runtime.limits import DEFAULT_MEMORY

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
# In memory a cell is held about five times: as read, split, encoded, and in folds.
BYTES_PER_CELL = 40
# A pass has several parts under way, each in a few forms. Larger parts would only miss the cache.
# Each part costs some milliseconds of Python, which would outweigh the work on fewer cells.
PARTS_AT_ONCE, MIN_CELLS, MAX_CELLS = 8, 200_000, 2**21


def in_bytes(memory: Any) -> float:
    memory = DEFAULT_MEMORY if memory is None else memory
    if isinstance(memory, str):
        found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?\s*", memory.lower())
        if found:
            binary = 1.024 ** list(UNITS).index(found[2]) if found[3] else 1
            return float(found[1]) * UNITS[found[2]] * binary
    elif isinstance(memory, Real) and not isinstance(memory, bool) and float(memory) >= 0:
        return float(memory)
    raise ValueError(f"memory must be a number of bytes, or a size such as '2GB', not {memory!r}.")


def fits(cells: float, memory: Any) -> bool:
    return cells * BYTES_PER_CELL <= in_bytes(memory)


def cells_per_part(memory: Any) -> int:
    cells = in_bytes(memory) / (BYTES_PER_CELL * PARTS_AT_ONCE)
    return int(min(max(cells, MIN_CELLS), MAX_CELLS))


def rows_per_part(columns: int, memory: Any) -> int:
    return max(16, cells_per_part(memory) // max(columns, 1))
