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
    from minrisk.cli import data
    from minrisk.cli.large_files import streaming
    from minrisk.cli.summary import score_summary
    from minrisk.io.reading import Options, TableReader

    warnings: list[str] = []
    with streaming(capacity) as streamer:
        with plain_errors(shown=warnings):
            model = mr.load(model_file)
            model.target_names_ = targets = data.targets_to_score(model, target)
            reader = TableReader(file, Options(**reading), model)
            is_large = streamer.is_needed(file)
            table: Any = streamer.frames(file, reader) if is_large else reader.read()
        with plain_errors(file, warnings):
            if is_large:
                rows: tuple[Any, Any] = data.split_off_streamed_target(table, targets)
            else:
                X, y, _ = data.split_off_target(table, targets)
                if isinstance(model, mr.Regressor):
                    data.check_target(y, "regression")
                rows = X, data.as_target(y)
            card = mr.score_model(model, *rows, groups=group, coverage=interval or None)
    scores, ranges = score_summary(card)
    summary = {
        "rows": card.sample.count,
        "scores": scores,
        "confidence": ranges,
        "warnings": warnings,
    }
    print(json.dumps(summary, indent=2) if as_json else card)
