"""`minrisk evaluate`."""

import json
from typing import Annotated

from typer import Option

from minrisk.cli.messages import plain_errors
from minrisk.cli.options import Encoding, Json, ModelFile, TableFile


def evaluate(
    model_file: ModelFile,
    file: TableFile,
    target: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The true values, if not named as in training."),
    ] = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Score a saved model on a table with known targets, beside the best constant for them."""
    import minrisk as mr
    from minrisk.cli import data
    from minrisk.cli.scores import format_scores, score_constant, score_model
    from minrisk.errors import counted

    with plain_errors():
        model = mr.load(model_file)
        model.target_names_ = data.targets_to_score(model, target)
        table = mr.read_table(file, like=model, encoding=encoding)
    with plain_errors(file):
        X, y = data.split_off_target(table, model.target_names_)
        if isinstance(model, mr.Regressor):
            data.check_target(y, "regression")
        scores = {"constant": score_constant(model, y, y), "model": score_model(model, X, y)}
    if as_json:
        print(json.dumps({"rows": y.height, "scores": scores}, indent=2))
    else:
        print(f"Scores on {counted(y.height, 'row')}:\n{format_scores(scores)}")
