"""`minrisk predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from minrisk.cli.messages import check_outputs, plain_errors
from minrisk.cli.options import (
    Capacity,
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
    from minrisk.cli.large_files import streaming
    from minrisk.cli.predictions import on_the_cluster, prediction_table
    from minrisk.encoding.surprises import gathered
    from minrisk.io.reading import Options, TableReader
    from minrisk.io.writing import write_table

    with plain_errors():
        if output is not None:
            check_outputs([output], [file, model_file])
        model = mr.load(model_file)
        if interval is not None and not isinstance(model, mr.Regressor):
            raise ValueError("--interval is for regression. A classifier gives probabilities.")
        # The true values are not needed, so nothing in their column may stop a prediction.
        reader = TableReader(file, Options(**reading), model, with_targets=False)
    with streaming(Capacity(scheduler=scheduler)) as streamer, plain_errors(file), gathered():
        tables = (prediction_table(model, batch, ids or [], interval) for batch in reader.batches())
        if scheduler:
            tables = on_the_cluster(model, streamer.frames(file, reader), ids or [], interval)
        write_table(tables, output)
