"""Decides whether a file is streamed, and opens it in parts: here, or on a cluster."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from minrisk.data import budget
from minrisk.errors import named
from minrisk.io.reading import TableReader, parquet
from minrisk.io.reading.parts import frames_of, size_up
from minrisk.partitions import LocalPartitions, Partitions
from minrisk.threads import Team, teamwork


@dataclass(frozen=True)
class Streamer:
    """Temporary files and the connection to a cluster last as long as its `stack`."""

    memory: float | str | None
    scheduler: str | None
    stack: ExitStack

    def is_needed(self, file: Path) -> bool:
        kind, cells = size_up(file)
        fits = budget.fits(cells, self.memory)
        return bool(self.scheduler) or not (kind is None or fits)

    def frames(self, file: Path, reader: TableReader) -> Partitions:
        kind, memory = size_up(file)[0], self.memory
        if self.scheduler:
            return self._on_the_cluster(file, reader)
        frames = LocalPartitions.of(
            lambda: frames_of(reader, kind or "text", budget.cells_per_part(memory))
        )
        # Text is slow to read, so it is read once.
        return frames if kind == "parquet" else frames.kept(self.team())

    def team(self) -> Team:
        return self.stack.enter_context(teamwork(None))

    def _on_the_cluster(self, file: Path, reader: TableReader) -> Partitions:
        options = reader.options
        if size_up(file)[0] != "parquet":
            next(reader.batches())  # If it cannot be read at all, this says why.
            raise ValueError(
                f"{named('scheduler')} needs Parquet, which workers can read in parts, and {file} "
                "is not."
            )
        if options.missing or options.date or options.drop_rows or reader.missing:
            raise ValueError(
                "On a cluster, Parquet is read as it is: no --missing, --date or --drop-rows."
            )
        try:
            import dask
            import distributed
        except ImportError:
            raise ImportError(
                f"{named('scheduler')} needs the dask extra: pip install 'minrisk[dask]'."
            ) from None
        from minrisk.partitions.cluster import ClusterPartitions

        try:
            client = self.stack.enter_context(distributed.Client(self.scheduler))
        except OSError as error:
            raise ValueError(f"No Dask scheduler answers: {error}.") from None
        table = parquet.ParquetTable(file)
        table.prepare(options, is_trained=reader.model is not None)
        height, width = table.shape
        size = parquet.BLOCKS_PER_READ * budget.rows_per_part(width, self.memory)
        read = dask.delayed(_Slices(table, size), traverse=False)
        return ClusterPartitions(client, [read(start) for start in range(0, height, size)])


@dataclass(frozen=True, eq=False)
class _Slices:
    table: parquet.ParquetTable
    size: int

    def __call__(self, start: int) -> pl.DataFrame:
        return self.table.slice(start, self.size)
