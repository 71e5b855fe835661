"""`minrisk predict`."""

import re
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
    exposure: Annotated[
        str | None, taking("COLUMN", "If not named as in training. The number 1 gives rates.")
    ] = None,
    offset: Annotated[
        str | None, taking("COLUMN", "If not named as in training, or a number.")
    ] = None,
    weight: Annotated[
        str | None, taking("COLUMN", "Is no input, and changes no prediction.")
    ] = None,
    reasons: Annotated[
        int | None, taking("N", "Name the columns that speak most for each prediction.", min=1)
    ] = None,
    background: Annotated[
        Path | None, taking("FILE", "Rows for the reasons to compare with, if not training's.")
    ] = None,
    scheduler: options.Scheduler = None,
    output: Annotated[
        Path | None,
        taking("FILE", "CSV, .xlsx or .parquet. The default is standard output.", "--output", "-o"),
    ] = None,
) -> None:
    """Write a row of predictions for each row of a table, in order."""
    given: dict[str, Any] = {"ids": ids or (), "interval": interval, "scheduler": scheduler}
    given |= {"exposure": _or_number(exposure), "offset": _or_number(offset), "weight": weight}
    given |= {"reasons": reasons, "background": background}
    with plain_errors():
        mr.predict_file(model_file, file, output or "-", **given, **reading)


def _or_number(text: str | None) -> str | float | None:
    return float(text) if text and re.fullmatch(r"-?\d+\.?\d*", text) else text
