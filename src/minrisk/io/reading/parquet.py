"""Reads a Parquet file, whose columns have their types."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from minrisk.io.reading.cells import Cells, check_width
from minrisk.limits import MAX_PARQUET_CELLS

BLOCK_CELLS = 2**21
# pandas stores an unnamed index as a column of this name.
PANDAS_INDEX = r"^__index_level_\d+__$"


def read_blocks(stream: IO[bytes], *, whole: bool) -> Iterator[Cells]:
    table = pl.scan_parquet(stream).drop(PANDAS_INDEX)
    names, height = table.collect_schema().names(), table.select(pl.len()).collect().item()
    check_width(len(names))
    if whole and height * len(names) > MAX_PARQUET_CELLS:
        raise ValueError(
            f"It unpacks to {height * len(names):,} cells, and the limit is {MAX_PARQUET_CELLS:,}."
        )
    size = max(1, height if whole else BLOCK_CELLS // max(len(names), 1))
    for start in range(0, height, size):
        frame = table.slice(start, size).collect()
        yield Cells(names, frame.get_columns(), np.arange(frame.height) + start + 1)
