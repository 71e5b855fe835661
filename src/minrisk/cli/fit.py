"""`minrisk fit`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter

from minrisk.cli.fit_options import Deciding, Outputs, Pieces, Roles, Scoring
from minrisk.cli.messages import check_outputs, plain_errors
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
    from minrisk.cli.candidates import Choices
    from minrisk.cli.large_files import streaming
    from minrisk.cli.summary import fit_summary, format_fit
    from minrisk.cli.training import train
    from minrisk.cli.training_file import TrainingFile
    from minrisk.encoding.truncation import TruncationWarning
    from minrisk.io.writing import check_suffix, write_table
    from minrisk.warning import silenced

    stem = "model" if str(file) == "-" else Path(re.sub(r"\.(gz|bz2|xz)$", "", file.name)).stem
    output = outputs.output or Path(f"{stem}.minrisk")
    tables = [path for path in (outputs.predictions, outputs.coefficients) if path]
    others, warnings = [*filter(None, [outputs.report]), *tables], list[str]()
    with plain_errors(shown=warnings):
        check_outputs([output, *others], [file, *filter(None, [scoring.test])])
        for path in tables:
            check_suffix(path)
        choices = Choices.parse(pieces, deciding, linear=bool(roles.spline or outputs.coefficients))
    with streaming(capacity) as streamer:
        with plain_errors(file, warnings):
            if is_large := streamer.is_needed(file):
                _refuse_what_needs_memory(roles, scoring, deciding, outputs)
        arguments = file, reading, target, roles, scoring, choices
        data = TrainingFile.read(*arguments, streamer if is_large else None, warnings)
        # Reading told of it for all rows, and each fit on some of them would give other counts.
        with plain_errors(file, warnings), silenced(TruncationWarning):
            name, model, result = train(choices, data, scoring)
    with plain_errors(file, warnings):
        model.reading_ = data.spelling
        summary = fit_summary(model, name, result)
        written = {}
        if outputs.predictions and result:
            written[outputs.predictions] = data.numbered(result.predictions)
        if outputs.coefficients:
            rows = data.sample(scoring)
            weights = mr.coefficient_table(model, rows.X, rows.y, **rows.extras)
            written[outputs.coefficients] = weights
        if outputs.report and result:
            source = None if str(file) == "-" else file.name
            mr.write_report(result, outputs.report, model=model, source=source, notes=warnings)
        for path, table in written.items():
            write_table([table], path)
        mr.save(model, output)

    summary |= {"task": data.task, "rows": data.survey.rows, "skipped_rows": data.skipped_rows}
    summary |= {"columns": data.described, "model": str(output), "warnings": warnings}
    print(json.dumps(summary, indent=2) if as_json else format_fit(summary, model, result, others))


def _refuse_what_needs_memory(
    roles: Roles, scoring: Scoring, deciding: Deciding, outputs: Outputs
) -> None:
    given = vars(roles) | vars(scoring) | vars(deciding) | vars(outputs)
    names = ["spline", "time", "folds", "report", "predictions", "coefficients"]
    names += ["false_positive_rate", "false_positive_cost", "false_negative_cost"]
    if flags := [f"--{name.replace('_', '-')}" for name in names if given[name]]:
        raise ValueError(
            f"This table is streamed, and {' and '.join(flags)} would need all its rows in memory. "
            "Leave that out, or raise --memory."
        )
