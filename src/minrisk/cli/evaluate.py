"""`minrisk evaluate`."""

import json
from typing import Annotated, Any

from typer import Option

from minrisk.cli.messages import plain_errors
from minrisk.cli.options import (
    Capacity,
    Group,
    Json,
    ModelFile,
    TableFile,
    reading_options,
    with_options,
)


@with_options(capacity=Capacity, reading=reading_options)
def evaluate(
    model_file: ModelFile,
    file: TableFile,
    capacity: Capacity,
    reading: dict[str, Any],
    target: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The true values, if not named as in training."),
    ] = None,
    group: Group = None,
    interval: Annotated[
        float, Option(metavar="COVERAGE", help="The prediction intervals to measure, or 0.")
    ] = 0.9,
    as_json: Json = False,
) -> None:
    """Score a saved model on a table with known targets, beside the best constant for them."""
    import minrisk as mr

    with plain_errors() as warnings:
        options: dict[str, Any] = {"target": target, "group": group, "interval": interval}
        card = mr.evaluate_file(model_file, file, **options, **vars(capacity), **reading)
    print(json.dumps(card.summary() | {"warnings": warnings}, indent=2) if as_json else card)
