"""`minrisk evaluate`."""

import json
from typing import Annotated, Any

from typer import Option

from minrisk.cli.messages import plain_errors
from minrisk.cli.options import Group, Json, ModelFile, TableFile, reading_options, with_options


@with_options(reading=reading_options)
def evaluate(
    model_file: ModelFile,
    file: TableFile,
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
    from minrisk.cli.summary import score_summary

    warnings: list[str] = []
    with plain_errors(shown=warnings):
        model = mr.load(model_file)
        model.target_names_ = data.targets_to_score(model, target)
        table = mr.read_table(file, like=model, **reading)
    with plain_errors(file, warnings):
        X, y, _ = data.split_off_target(table, model.target_names_)
        if isinstance(model, mr.Regressor):
            data.check_target(y, "regression")
        card = mr.score_model(model, X, data.as_target(y), groups=group, coverage=interval or None)
    scores, ranges = score_summary(card)
    summary = {"rows": y.height, "scores": scores, "confidence": ranges, "warnings": warnings}
    print(json.dumps(summary, indent=2) if as_json else card)
