"""`minrisk fit`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from minrisk.cli.messages import check_output, notice, plain_errors
from minrisk.cli.options import Json, TableFile, reads_a_table, repeated


class Task(StrEnum):
    auto = "auto"
    regression = "regression"
    classification = "classification"


def _spec(text: str) -> Any:
    return Option(metavar="SPEC", help=text)


def _columns(text: str) -> Any:
    return repeated("COLUMN", text)


@reads_a_table
def fit(
    file: TableFile,
    reading: dict[str, Any],
    target: Annotated[
        list[str] | None, _columns("The column to predict. Only an svmlight file needs none.")
    ] = None,
    hypothesis: Annotated[
        str, _spec("auto tries linear and mlp. Or one network: mlp:64,64,activation=tanh.")
    ] = "auto",
    loss: Annotated[
        str | None,
        _spec(
            "squared (the default), absolute, quantile:0.9, huber:1.5 or poisson. For classes, "
            "logistic (the default), hinge, squared_hinge, exponential or squared."
        ),
    ] = None,
    regularizer: Annotated[
        list[str] | None,
        Option(
            metavar="PIECE",
            help="auto, none, l2, l1, elastic_net, group_lasso, dropout, max_norm, input_noise or "
            "label_smoothing, as in l2:0.01 or l1:radius=5. A norm with no number is tuned. "
            "Repeat it to combine them.",
        ),
    ] = None,
    max_columns: Annotated[
        int | None, Option(min=1, metavar="N", help="A linear model on at most this many columns.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Fit the selected columns again, without their penalty.")
    ] = False,
    solver: Annotated[
        str, _spec("auto, normal, gd, sgd or adam, as in adam:learning_rate=0.01,epochs=50.")
    ] = "auto",
    task: Annotated[Task, Option(help="auto goes by the target's type.")] = Task.auto,
    drop: Annotated[list[str] | None, _columns("Leave a column out.")] = None,
    nominal: Annotated[list[str] | None, _columns("Read a column as categories.")] = None,
    real: Annotated[list[str] | None, _columns("Read a column as numbers.")] = None,
    date: Annotated[list[str] | None, _columns("Read a column as dates.")] = None,
    text: Annotated[list[str] | None, _columns("Read a column as a bag of words.")] = None,
    ordinal: Annotated[
        list[str] | None, _columns("Order a column's levels, as in size=small,medium,large.")
    ] = None,
    balanced: Annotated[
        bool, Option("--balanced", help="Give each class the same total weight.")
    ] = False,
    holdout: Annotated[
        float, Option(min=0, max=0.9, metavar="SHARE", help="The rows to score on. 0 skips that.")
    ] = 0.2,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Fixes the result.")] = 0,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="Threads. The default is all cores.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="MODEL", help="The default is FILE's name + .minrisk."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a model on held-out rows, refit it on all rows, and save it."""
    import minrisk as mr
    from minrisk.cli import columns, data, training
    from minrisk.cli.candidates import Choices, parse_orders
    from minrisk.cli.summary import fit_summary, format_fit
    from minrisk.encoding.entries import entry_columns
    from minrisk.errors import counted
    from minrisk.io.reading import Options, TableReader

    stem = "model" if str(file) == "-" else Path(file.name.removesuffix(".gz")).stem
    output = output or Path(f"{stem}.minrisk")
    warnings: list[str] = []
    with plain_errors(shown=warnings):
        check_output(output, file)
        if (max_columns or refit) and hypothesis.lower() == "auto":
            hypothesis = "linear"
        choices = Choices.parse(hypothesis, loss, regularizer or ["auto"], solver)
        orders = parse_orders(ordinal or [])
        reading |= {"real": real, "date": date, "nominal": nominal, "targets": target}
        reader = TableReader(file, Options(**reading, text=[*(drop or []), *(text or []), *orders]))
        table = reader.read()
    is_sparse = bool(entry_columns(table))
    if not (target or is_sparse):
        raise BadParameter("Name the column to predict.", param_hint="--target")

    with plain_errors(file, warnings):
        X, y = data.split_off_target(table, target or table.columns[:1])
        roles = data.roles_of_inputs(table, y, drop=drop, nominal=nominal, real=real, text=text)
        roles["ordinal"] = orders
        task = Task.classification if balanced and task is Task.auto else task
        kind = data.guess_task(y, choices.loss) if task is Task.auto else task.value
        data.check_target(y, kind)
        settings: dict[str, Any] = {"random_state": seed, "n_jobs": jobs}
        settings |= {"max_columns": max_columns, "refit": refit}
        if balanced:
            if kind != Task.classification:
                raise ValueError("--balanced is for classification.")
            settings["class_weight"] = "balanced"
        notice(f"Read {counted(X.height, 'row')} for {kind}.")
        described = []
        if is_sparse and any(roles.values()):
            raise ValueError("Sparse rows are used as they are: their columns take no roles.")
        if not is_sparse:
            found, roles = columns.survey(X, roles)
            notice(columns.format_columns(described := columns.describe(found, X)))
            columns.warn_of_leakage(found, X, y, by_class=kind == Task.classification)
        candidates = choices.build(kind, None if is_sparse else roles, **settings)

        held = training.held_out_rows(y, holdout, kind == Task.classification, seed)
        trial = training.compare(candidates, X, y, held) if held.any() else None
        if trial is None and len(candidates) > 1:
            raise ValueError(
                "No rows are held out to choose a hypothesis on. Pass --hypothesis linear or mlp."
            )
        name = trial.best if trial else next(iter(candidates))
        model = training.train(candidates[name], name, X, y)
        model.reading_ = reader.to_remember()
        mr.save(model, output)

    summary = fit_summary(model, name, kind, X.height, trial, output)
    summary |= {"skipped_rows": table.height - X.height, "columns": described, "warnings": warnings}
    print(json.dumps(summary, indent=2) if as_json else format_fit(summary))
