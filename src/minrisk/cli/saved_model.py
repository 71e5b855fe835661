"""The commands that take a saved model: predict, evaluate, drift, describe and export."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, BadParameter

import minrisk as mr
from minrisk.cli import options
from minrisk.cli.console import plain_errors, print_result
from minrisk.cli.options import Json, ModelFile, Names, Reading, TableFiles, arguments, option
from minrisk.runtime.errors import aligned, counted, listing


def _or_number(text: str | None) -> str | float | None:
    return float(text) if text and re.fullmatch(r"-?\d+\.?\d*", text) else text


def _times(texts: Names) -> list[float]:
    try:
        return [float(time) for text in texts or () for time in text.split(",")]
    except ValueError:
        raise BadParameter(f"Times are numbers, as in 12,24.5, not {texts}.") from None


class Prediction(NamedTuple):
    ids: Names = options.repeated("A column to copy to the output.", "--id")
    interval: float | None = option("COVERAGE", "Add bounds that hold this share, such as 0.9.")
    exposure: str | None = option("COLUMN", "If not named as in training. 1 gives rates.")
    offset: str | None = option("COLUMN", "If not named as in training, or a number.")
    weight: str | None = option("COLUMN", "Is no input, and changes no prediction.")
    times: Names = option("T,T", "Add a survival model's curve at these times.", callback=_times)
    strata: str | None = option("COLUMN", "For --times, if not named as in training.")
    reasons: int | None = option(
        "N", "Name the columns and words that add most to each row.", min=1
    )
    no_terms: bool = options.switch(
        "--no-terms", "Let reasons name a text's column, not its words."
    )
    background: Path | None = option("FILE", "Rows for reasons to compare with, if not training's.")
    scheduler: str | None = options.SCHEDULER
    output: Path = option("FILE", "CSV, xlsx or Parquet; - prints.", "--output", "-o", default="-")


@options.with_option_groups
def predict(model_file: ModelFile, file: TableFiles, request: Prediction, reading: Reading) -> None:
    """Write a row of predictions for each row of a table, in order."""
    given = arguments(request, reading)
    given.update(exposure=_or_number(request.exposure), offset=_or_number(request.offset))
    given["terms"] = not given.pop("no_terms")
    with plain_errors():
        mr.predict_file(model_file, file, **given)


class Metrics(NamedTuple):
    target: Names = option("COLUMN", "The true values, if not named as in training.")
    interval: float = option("COVERAGE", "The prediction intervals to measure, or 0.", default=0.9)
    positive: str | None = option("CLASS", "Of two, the one that precision and recall are about.")


@options.with_option_groups
def evaluate(
    model_file: ModelFile,
    file: TableFiles,
    metrics: Metrics,
    roles: options.RowRoles,
    resources: options.Resources,
    reading: Reading,
    as_json: Json = False,
) -> None:
    """Score a saved model on a table with known targets, beside the best constant for them."""
    with plain_errors() as warnings:
        card = mr.evaluate_file(model_file, file, **arguments(metrics, roles, resources, reading))
    print_result(card.summary() | {"warnings": warnings} if as_json else card)


@options.with_option_groups
def drift(model_file: ModelFile, file: TableFiles, reading: Reading, as_json: Json = False) -> None:
    """Say which columns of a table have moved away from those that a model was trained on."""
    with plain_errors() as warnings:
        shifts = mr.drift_file(model_file, file, **arguments(reading))
    measured = shifts.drop_nulls("shift")
    drifted = measured.filter("drifted").sort("shift", descending=True)
    rows = [[repr(name), f"{shift:.2f}", change] for name, shift, _, change in drifted.rows()]
    text = f"Of {counted(measured.height, 'column')}, {len(rows) or 'none'} drifted"
    text += ":" + aligned([["column", "shift", "change"], *rows]) if rows else "."
    print_result({"columns": shifts.to_dicts(), "warnings": warnings} if as_json else text)


def describe(model_file: ModelFile, as_json: Json = False) -> None:
    """Say what a saved model predicts, how it was fitted, and which columns it needs."""
    with plain_errors():
        description = mr.describe(model_file)
    print_result(description.summary() if as_json else description)


def export(
    model_file: ModelFile,
    output: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")],
    as_json: Json = False,
) -> None:
    """Write a saved model, with its encoding of numbers, dates and categories, as ONNX."""
    with plain_errors():
        graph = (exported := mr.export_file(model_file, output)).graph
    defaults = {value.name for value in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in defaults]
    outputs = [value.name for value in graph.output]
    text = f"Saved {output}. Inputs: {listing(inputs, 10)}. Outputs: {listing(outputs)}."
    if any(entry.value == "relative hazard" for entry in exported.metadata_props):
        text += " That is the relative hazard. Survival curves are not exported."
    print_result({"model": str(output), "inputs": inputs, "outputs": outputs} if as_json else text)
