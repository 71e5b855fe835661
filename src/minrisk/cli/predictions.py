"""Lays out predictions as a table."""

from collections.abc import Generator
from typing import Any

import polars as pl

from minrisk.cli.data import inputs_for
from minrisk.encoding.matching import find_columns
from minrisk.encoding.surprises import Surprises, withheld
from minrisk.errors import listing
from minrisk.estimators.evaluation.frames import predicted_rows
from minrisk.io.reading.labels import without
from minrisk.io.reading.reader import Batch
from minrisk.partitions import Partitions
from minrisk.threads import Team

# Rows are predicted this many at a time, since a column may be encoded as hundreds.
ROWS = 20_000


def prediction_table(
    model: Any, batch: Batch, ids: list[str], coverage: float | None
) -> pl.DataFrame:
    """The `ids` come first, as the file has them."""
    places = dict.fromkeys(find_columns(ids, batch.table.columns))
    carried = [batch.verbatim.to_series(j) for j in places]
    X = inputs_for(model, batch.table, [column.name for column in carried])
    predicted = pl.concat(predicted_rows(model, rows, coverage) for rows in X.iter_slices(ROWS))
    if clashes := [column.name for column in carried if column.name in predicted.columns]:
        raise ValueError(
            f"The output has its own column {listing(clashes)}. Rename the --id column."
        )
    carried = [without(column, [""]) if column.dtype == pl.String else column for column in carried]
    return pl.DataFrame([*carried, *predicted])


def on_the_cluster(
    model: Any, frames: Partitions, ids: list[str], coverage: float | None
) -> Generator[pl.DataFrame]:
    def predict(frame: pl.DataFrame) -> tuple[pl.DataFrame, Surprises]:
        with withheld() as surprises:
            return prediction_table(model, Batch(frame, frame), ids, coverage), surprises

    for table, surprises in frames.each(predict, Team()):
        surprises.report()
        yield table
