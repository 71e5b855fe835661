"""`minrisk predict`."""

from pathlib import Path
from typing import Annotated, Any

import minrisk as mr
from minrisk.cli import options
from minrisk.cli.messages import plain_errors
from minrisk.cli.options import repeated, taking


@options.with_reading_options
def predict(
    model_file: options.ModelFile,
    file: options.TableFile,
    reading: dict[str, Any],
    ids: Annotated[list[str] | None, repeated("A column to copy to the output.", "--id")] = None,
    interval: Annotated[
        float | None, taking("COVERAGE", "Add bounds that hold this share of targets, such as 0.9.")
    ] = None,
    scheduler: options.Scheduler = None,
    output: Annotated[
        Path | None,
        taking("FILE", "CSV, or FILE.parquet. The default is standard output.", "--output", "-o"),
    ] = None,
) -> None:
    """Write a row of predictions for each row of a table, in order."""
    given: dict[str, Any] = {"ids": ids or (), "interval": interval, "scheduler": scheduler}
    with plain_errors():
        mr.predict_file(model_file, file, output or "-", **given, **reading)
