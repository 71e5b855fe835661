"""Reads a Parquet file, or a folder of them, whose columns have their types."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from minrisk.errors import listing
from minrisk.io.reading.cells import Cells, check_width
from minrisk.limits import MAX_PARQUET_CELLS

BLOCK_CELLS = 2**21
# Each read unpacks whole groups of rows, so it fetches several blocks.
BLOCKS_PER_READ = 4
# pandas stores an unnamed index as a column of this name, and Dask as that.
INDEXES = r"^__index_level_\d+__$|^__null_dask_index__$"


def scan(source: IO[bytes] | Path) -> pl.LazyFrame:
    """In a folder, names such as `year=2024` on the way to a file give it columns."""
    if not isinstance(source, Path):
        return pl.scan_parquet(source).drop(INDEXES)
    if not source.is_dir():
        return pl.scan_parquet(source.resolve(), glob=False).drop(INDEXES)
    # Writers leave files such as _SUCCESS and .crc, and unfinished ones under _temporary.
    found = (path.relative_to(source) for path in source.rglob("*") if path.is_file())
    files = sorted(path for path in found if not any(part[0] in "._" for part in path.parts))
    if others := [
        path for path in files if path.suffix.lower() not in (".parquet", ".parq", ".pq")
    ]:
        raise ValueError(
            f"A folder is read as Parquet files, but it holds {listing(map(str, others))}."
        )
    if not files:
        raise ValueError("This folder has no Parquet file.")
    paths, is_hive = [source.resolve() / path for path in files], "=" in str(files[0].parent)
    return pl.scan_parquet(paths, glob=False, hive_partitioning=is_hive).drop(INDEXES)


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
