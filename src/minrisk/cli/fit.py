"""`minrisk fit`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter

from minrisk.cli.fit_options import Deciding, Outputs, Pieces, Roles, Scoring
from minrisk.cli.messages import plain_errors
from minrisk.cli.options import Capacity, Json, TableFile, reading_options, repeated, with_options


@with_options(
    pieces=Pieces,
    roles=Roles,
    scoring=Scoring,
    deciding=Deciding,
    outputs=Outputs,
    capacity=Capacity,
    reading=reading_options,
)
def fit(
    file: TableFile,
    pieces: Pieces,
    roles: Roles,
    scoring: Scoring,
    deciding: Deciding,
    outputs: Outputs,
    capacity: Capacity,
    reading: dict[str, Any],
    target: Annotated[
        list[str] | None,
        repeated("COLUMN", "The column to predict. Only an svmlight file needs none."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a model on held-out rows, refit it on all rows, and save it."""
    if scoring.holdout == 0 and (outputs.report or outputs.predictions):
        raise BadParameter("--report and --predictions need rows to score on, not --holdout 0.")

    import minrisk as mr
    from minrisk.cli import specs
    from minrisk.cli.progress import progress

    stem = "model" if str(file) == "-" else Path(re.sub(r"\.(gz|bz2|xz)$", "", file.name)).stem
    output = outputs.output or Path(f"{stem}.minrisk")
    others = {name: path for name, path in vars(outputs).items() if path and name != "output"}
    with plain_errors() as warnings, progress() as (say, report):
        arguments = specs.parse_pieces(pieces) | specs.parse_roles(roles) | vars(scoring)
        arguments |= {"holdout": 0.2 if scoring.holdout is None else scoring.holdout}
        arguments |= {"threshold": specs.parse_threshold(deciding), "output": output, **others}
        training = mr.fit_file(
            file, target, **arguments, **vars(capacity), verbose=say, progress=report, **reading
        )
        summary, text = training.summary() | {"model": str(output)}, repr(training)
    print(json.dumps(summary | {"warnings": warnings}, indent=2) if as_json else text)
