"""Lazy tables as partitions: a polars LazyFrame, a Dask collection, or the parts of a file.

A join, a grouping or a shuffle may give its rows in another order on each run. So the targets,
weights and so on of a lazy query are its named columns, and are never paired with it by position.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from minrisk.runtime.partitions import LocalPartitions, Partitions
from minrisk.tables.dataset import budget
from minrisk.tables.dataset.partition import is_per_row


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_lazy_frame(X: Any) -> bool:
    return "polars" in sys.modules and isinstance(X, sys.modules["polars"].LazyFrame)


def is_lazy(X: Any) -> bool:
    return isinstance(X, Partitions) or is_dask(X) or is_lazy_frame(X)


def require_names(X: Any, given: dict[str, Any]) -> None:
    """Besides names and single numbers, Dask takes its own series, and an array any array."""
    is_array = hasattr(type(X), "chunks")
    if is_array and X.ndim > 2:
        raise ValueError("Images are not streamed. Bring them into memory with X.compute().")
    for role, values in given.items():
        is_aligned = (is_dask(X) and is_dask(values)) or (is_array and not is_lazy_frame(values))
        if is_per_row(values) and not is_aligned:
            raise ValueError(
                f"The rows of a lazy query may come in any order, so {role} cannot be paired with "
                f"X by position. Make it a column of X and give that column's name, as in "
                f"{role}={role!r}, or bring both into memory first."
            )


def fits_in_memory(query: Any, memory: Any) -> bool:
    import polars as pl

    height = query.select(pl.len()).collect().item()
    return budget.fits(height * len(query.collect_schema()), memory)


def partition(X: Any, given: dict[str, Any], memory: Any, *, in_order: bool) -> Partitions:
    """For each partition, a dict of its `X` and of what was `given` with it."""
    if is_dask(X):
        from minrisk.tables.dataset.from_dask import partition_collection

        return partition_collection(X, given)
    if is_lazy_frame(X):
        size = budget.rows_per_part(len(X.collect_schema()), memory)
        run = partial(_in_repeatable_order, X, memory) if in_order else X.collect_batches
        X = LocalPartitions.of(partial(run, chunk_size=size))
    frames: Partitions = X
    return frames.map(lambda frame, _: given | {"X": frame})


def _in_repeatable_order(query: Any, memory: Any, chunk_size: int) -> Iterator[Any]:
    """The batches of one run. Predictions can only go by position, so other runs must agree."""
    totals = []
    for is_first_run in (True, False):
        start, checksum = 0, 0
        for batch in query.collect_batches(chunk_size=chunk_size):
            start, checksum = start + batch.height, checksum + _checksum(batch, start)
            if is_first_run:
                yield batch
        totals.append(checksum % 2**64)
    # Two runs of a small join often agree by chance, but polars' two engines seldom do.
    if budget.fits(start * len(query.collect_schema()), memory):
        totals.append(_checksum(query.collect(engine="in-memory"), 0))
    if len(set(totals)) > 1:
        raise ValueError(
            "The query gives other rows, or another order, each time, so the predictions may not "
            "be in line with X. End it with a sort by a unique key, or collect it first."
        )


def _checksum(batch: Any, start: int) -> int:
    import polars as pl
    import polars.selectors as cs

    # The last digits of a sum vary between runs, and so do the codes of categories.
    stable = batch.select(
        pl.int_range(start, start + batch.height).alias("(minrisk) position"),
        cs.float().cast(pl.Float32),
        cs.categorical().cast(pl.String),
        ~(cs.float() | cs.categorical() | cs.by_dtype(pl.Object)),
    )
    return int(stable.hash_rows().to_numpy().sum(dtype=np.uint64))
