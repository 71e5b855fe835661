"""Decides whether a file is streamed, and opens it in parts: here, or on a cluster."""

from contextlib import ExitStack

import polars as pl

from minrisk.io.tables import TableReader, parquet
from minrisk.io.tables.parts import estimate_cells, iter_frames
from minrisk.io.tables.source import Source
from minrisk.runtime.errors import named
from minrisk.runtime.partitions import LocalPartitions, Partitions
from minrisk.runtime.threads import ThreadPool, thread_pool
from minrisk.tables.dataset import budget

MAX_COPIED_CELLS = 10**8


class Streamer(ExitStack):
    """Temporary files and the connection to a cluster last until it is closed."""

    def __init__(self, memory: float | str | None, scheduler: str | None) -> None:
        super().__init__()
        self.memory, self.scheduler = memory, scheduler

    def is_needed(self, source: Source) -> bool:
        kind, cells = estimate_cells(source)
        fits = budget.fits(cells, self.memory)
        return bool(self.scheduler) or not (kind is None or fits)

    def table(self, reader: TableReader) -> Partitions | pl.DataFrame:
        return self.frames(reader) if self.is_needed(reader.source) else reader.read()

    def frames(self, reader: TableReader) -> Partitions:
        kind, size = estimate_cells(reader.source)
        cells = budget.cells_per_part(self.memory)
        if self.scheduler:
            return self._on_the_cluster(reader, is_parquet=kind == "parquet")
        frames = LocalPartitions.of(lambda: iter_frames(reader, kind or "text", cells))
        # Text is slow to parse, so it is parsed once. So is Parquet, unless a copy would be large.
        return (
            frames
            if kind == "parquet" and size > MAX_COPIED_CELLS
            else frames.materialize(self.pool())
        )

    def pool(self) -> ThreadPool:
        return self.enter_context(thread_pool(None))

    def _on_the_cluster(self, reader: TableReader, *, is_parquet: bool) -> Partitions:
        options = reader.options
        if not is_parquet:
            next(reader.batches())  # If it cannot be read at all, this says why.
            raise ValueError(f"{named('scheduler')} needs Parquet, which workers read in parts.")
        if reader.missing or options.date or options.drop_rows:
            refused = f"{named('missing')}, {named('date')} or {named('drop_rows')}"
            raise ValueError(f"On a cluster, Parquet is read as it is: no {refused}.")
        try:
            import dask
            import distributed
        except ImportError:
            raise ImportError(
                f"{named('scheduler')} needs the dask extra: pip install 'minrisk[dask]'."
            ) from None
        from minrisk.runtime.partitions.cluster import ClusterPartitions

        try:
            client = self.enter_context(distributed.Client(self.scheduler))
        except OSError as error:
            raise ValueError(f"No Dask scheduler answers: {error}.") from None
        table = parquet.ParquetTable(reader.source)
        table.prepare(options, is_trained=reader.model is not None)
        height, width = table.shape
        size = parquet.BLOCKS_PER_READ * budget.rows_per_part(width, self.memory)
        read = dask.delayed(table.slice)
        return ClusterPartitions(client, [read(start, size) for start in range(0, height, size)])
