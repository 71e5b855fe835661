"""`minrisk predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from minrisk.cli.messages import plain_errors
from minrisk.cli.options import (
    ModelFile,
    Scheduler,
    TableFile,
    reading_options,
    with_options,
)


@with_options(reading=reading_options)
def predict(
    model_file: ModelFile,
    file: TableFile,
    reading: dict[str, Any],
    ids: Annotated[
        list[str] | None,
        Option("--id", metavar="COLUMN", help="A column to copy to the output. May be repeated."),
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="COVERAGE", help="Add bounds that hold this share of targets, such as 0.9."),
    ] = None,
    scheduler: Scheduler = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="CSV, or FILE.parquet. The default is standard output.",
        ),
    ] = None,
) -> None:
    """Write a row of predictions for each row of a table, in order."""
    import minrisk as mr

    with plain_errors():
        options: dict[str, Any] = {"ids": ids or (), "interval": interval, "scheduler": scheduler}
        mr.predict_file(model_file, file, output or "-", **options, **reading)
