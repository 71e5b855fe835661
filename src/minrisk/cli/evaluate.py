"""`minrisk evaluate`."""

import json
from typing import Annotated, Any

from typer import Option

from minrisk.cli.messages import plain_errors
from minrisk.cli.options import Json, ModelFile, TableFile, reads_a_table


@reads_a_table
def evaluate(
    model_file: ModelFile,
    file: TableFile,
    reading: dict[str, Any],
    target: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The true values, if not named as in training."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a saved model on a table with known targets, beside the best constant for them."""
    import minrisk as mr
    from minrisk.cli import data
    from minrisk.cli.scores import format_scores, score_constant, score_model
    from minrisk.errors import counted

    warnings: list[str] = []
    with plain_errors(shown=warnings):
        model = mr.load(model_file)
        model.target_names_ = data.targets_to_score(model, target)
        table = mr.read_table(file, like=model, **reading)
    with plain_errors(file, warnings):
        X, y = data.split_off_target(table, model.target_names_)
        if isinstance(model, mr.Regressor):
            data.check_target(y, "regression")
        scores = {"constant": score_constant(model, y, y), "model": score_model(model, X, y)}
    if as_json:
        print(json.dumps({"rows": y.height, "scores": scores, "warnings": warnings}, indent=2))
    else:
        print(f"Scores on {counted(y.height, 'row')}:\n{format_scores(scores)}")
