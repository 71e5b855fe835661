"""Reads a Parquet file, or a folder of them, whose columns have their types."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from minrisk.io.reading import folders
from minrisk.io.reading.cells import Cells, check_width
from minrisk.limits import MAX_PARQUET_CELLS

BLOCK_CELLS = 2**21
# Each read unpacks whole groups of rows, so it fetches several blocks.
BLOCKS_PER_READ = 4
# pandas stores an unnamed index as a column of this name, and Dask as that.
INDEXES = r"^__index_level_\d+__$|^__null_dask_index__$"


def scan(source: IO[bytes] | Path) -> pl.LazyFrame:
    if not isinstance(source, Path):
        return pl.scan_parquet(source).drop(INDEXES)
    if not source.is_dir():
        return pl.scan_parquet(source.resolve(), glob=False).drop(INDEXES)
    return folders.scan(source).drop(INDEXES)


def shape_of(table: pl.LazyFrame) -> tuple[int, int]:
    return table.select(pl.len()).collect().item(), len(table.collect_schema())


def read_blocks(source: IO[bytes] | Path, *, whole: bool) -> Iterator[Cells]:
    table = scan(source)
    names, (height, width) = table.collect_schema().names(), shape_of(table)
    check_width(width)
    if whole and height * width > MAX_PARQUET_CELLS:
        raise ValueError(
            f"It unpacks to {height * width:,} cells, and the limit is {MAX_PARQUET_CELLS:,}."
        )
    size = max(1, height if whole else BLOCK_CELLS // max(width, 1))
    for start in range(0, height, size * BLOCKS_PER_READ):
        frames = table.slice(start, size * BLOCKS_PER_READ).collect().iter_slices(size)
        for number, frame in enumerate(frames):
            first = start + number * size + 1
            yield Cells(names, frame.get_columns(), np.arange(frame.height) + first)
