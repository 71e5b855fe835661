"""From a file to a model: choose and score one, then refit it on all rows."""

from __future__ import annotations

import os
import sys
import time as clock
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from minrisk.data import Dataset
from minrisk.encoding.truncation import TruncationWarning
from minrisk.errors import counted, named
from minrisk.estimators import Classifier, Regressor
from minrisk.evaluation import Evaluation, evaluate
from minrisk.evaluation.choosing import Announcer, choose
from minrisk.hypotheses import Hypothesis
from minrisk.inspection.coefficients import table_of
from minrisk.io.model_file import save
from minrisk.io.writing import check_outputs, check_suffix, write_table
from minrisk.model import Model, as_model
from minrisk.model.spec import Reporter
from minrisk.targets import Threshold
from minrisk.warning import overheard, silenced
from minrisk.workflow.candidates import Candidates
from minrisk.workflow.large_files import Streamer
from minrisk.workflow.naming import about
from minrisk.workflow.targets import listed
from minrisk.workflow.training_file import Roles, TrainingFile

File = str | os.PathLike[str]
Names = Sequence[str] | str | None


@dataclass(frozen=True, repr=False)
class Training:
    """What `fit_file` gives. Printing it shows the scores, and any doubts about them.

    Attributes
    ----------
    model : Regressor or Classifier
        Fitted on all rows. It remembers how the file was spelt, and is ready for `save`.
    hypothesis : str
        The name of the one that was chosen.
    evaluation : Evaluation or None
        The scores on held-out rows, as `evaluate` gives them.
    """

    model: Regressor | Classifier
    hypothesis: str
    evaluation: Evaluation | None
    file: TrainingFile
    # The files that were written, and the warnings that were given.
    paths: dict[str, Path]
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        """What `minrisk fit --json` prints, but for the model's path and the warnings."""
        model, result, file = self.model.model_, self.evaluation, self.file
        scores = result.summary() if result else {"rows": 0, "scores": None, "confidence": None}
        threshold = model.target.threshold_in_use
        return {
            "target": model.target.names,
            "split": result and result.split,
            "held_out_rows": scores["rows"],
            "held_out": scores["scores"],
            "confidence": scores["confidence"],
            "checks": [vars(check) for check in result.checks] if result else [],
            "hypothesis": self.hypothesis,
            "loss": model.loss.name,
            **{
                name: getattr(model.result, name)
                for name in ("solver", "status", "objective", "gap")
            },
            "threshold": None if abs(threshold or 0) == float("inf") else threshold,
            "task": file.task,
            "rows": file.survey.rows,
            "skipped_rows": file.skipped_rows,
            "columns": file.described,
        }

    def predictions(self) -> pl.DataFrame:
        """The scored rows, each with its `row` counted from 1 among all those of its file."""
        if self.evaluation is None or self.evaluation.trial is None:
            raise ValueError("Predictions need rows in memory that were held out.")
        rows = self.file.positions[self.evaluation.rows] + 1
        return pl.DataFrame(self.evaluation.predictions.with_columns(row=rows))

    def coefficients(self) -> pl.DataFrame:
        """A linear model's `coefficient_table`, for rows that fit in memory."""
        if (part := self.file.rows().whole) is None:
            raise ValueError("The coefficient table needs all rows in memory.")
        return table_of(self.model.model_, part)

    def __repr__(self) -> str:
        model, result = self.model.model_, self.evaluation
        lines = [repr(result)] if result else []
        doubts = [check.text for check in result.checks if not check.passed] if result else []
        lines += [f"Caution: {text}" for text in doubts if text not in self.notes]
        if threshold := model.target.facts().get("Threshold"):
            lines.append(f"Threshold: {threshold}.")
        saved = f"Saved {self.paths['output']}: " if "output" in self.paths else "Model: "
        gap, rows = model.result.gap, counted(self.file.survey.rows, "row")
        proof = "" if gap is None else f", within {gap:.1g} of the optimum"
        lines.append(
            f"{saved}{self.hypothesis}, fitted on all {rows} ({model.result.status}{proof})."
        )
        lines += [f"Saved {path}." for name, path in self.paths.items() if name != "output"]
        return "\n".join(lines)


def fit_file(
    file: File,
    target: Names = None,
    *,
    hypothesis: Hypothesis | str = "auto",
    loss: Any = None,
    regularizer: Any = "auto",
    solver: Any = "auto",
    max_columns: int | None = None,
    refit: bool = False,
    task: str = "auto",
    balanced: bool = False,
    threshold: Threshold | float | None = None,
    drop: Names = None,
    nominal: Names = None,
    real: Names = None,
    date: Names = None,
    text: Names = None,
    ordinal: Mapping[str, Sequence[Any]] | None = None,
    splines: Names = None,
    max_levels: int | None = None,
    max_words: int | None = None,
    holdout: float = 0.2,
    folds: int | None = None,
    test: File | None = None,
    group: str | None = None,
    time: str | None = None,
    interval: float = 0.9,
    memory: float | str | None = None,
    scheduler: str | None = None,
    n_jobs: int | None = None,
    random_state: int = 0,
    output: File | None = None,
    report: File | None = None,
    predictions: File | None = None,
    coefficients: File | None = None,
    verbose: bool | Announcer = False,
    progress: Reporter | None = None,
    **reading: Any,
) -> Training:
    """Read a file, score a model on held-out rows and refit it on all, as `minrisk fit` does.

    Parameters
    ----------
    file : str or path
        Anything that `read_table` reads. Rows with no target are skipped, with a warning.
    target : str or list of str
        The columns to predict. Only an svmlight file needs none.
    hypothesis : "auto", "linear", "mlp" or a hypothesis, default="auto"
        "auto" tries the other two, and keeps the one that validates better on the training rows.
    loss, regularizer, solver, max_columns, refit : optional
        As in `Regressor` and `Classifier`.
    task : "auto", "regression" or "classification", default="auto"
        "auto" goes by the loss, and otherwise takes numbers with over two values as a quantity.
    balanced : bool, default=False
        Give each class the same total weight.
    threshold : float or Threshold, optional
        As in `Classifier`.
    drop, nominal, real, date, text : str or list of str, optional
        Columns to leave out, or to read as categories, numbers, dates or bags of words.
    ordinal, splines, max_levels, max_words : optional
        As in `TableEncoder`.
    holdout : float or int, default=0.2
        The share or number of rows to score on. 0 skips the scoring.
    folds : int, optional
        Score on all rows instead, by cross-validation.
    test : str or path, optional
        Score on this table instead, which is never trained on.
    group, time : str, optional
        A column by which whole groups, or the latest rows, are held out.
    interval : float, default=0.9
        The coverage of the prediction intervals to measure. 0 gives a model without any.
    memory : str or int, optional
        A table that would need more bytes, by default "4GB", is streamed.
    scheduler : str, optional
        The address of a Dask cluster to work on, whose workers can read the Parquet.
    n_jobs : int, optional
        The number of threads for fitting.
    random_state : int, default=0
        Fixes the result.
    output : str or path, optional
        Where to save the model.
    report, predictions, coefficients : str or path, optional
        Where to write an HTML page, a table of the scored rows, and a table of the weights.
    verbose : bool or callable, default=False
        True prints what each column was taken to be, and each stage. A function gets those lines.
    progress : callable, optional
        Is called with (done, planned or None, objective) as each solver runs.
    **reading
        The options of `read_table`, such as `decimal` or `missing`.

    Returns
    -------
    Training
        With the `model`, its `evaluation`, and a `summary()`.

    Examples
    --------
    >>> training = fit_file("examples/penguins.csv", "species", hypothesis="linear")
    >>> training.evaluation.scores["accuracy"].value > 0.95, training.summary()["task"]
    (True, 'classification')
    """
    say = verbose if callable(verbose) else _print if verbose else lambda line: None
    arguments = {"loss": loss, "regularizer": regularizer, "solver": solver, "refit": refit}
    arguments |= {"max_columns": max_columns, "n_jobs": n_jobs, "random_state": random_state}
    arguments |= {"class_weight": "balanced" if balanced else None, "threshold": threshold}
    candidates = Candidates.of(hypothesis, task, arguments, linear=bool(splines or coefficients))
    columns: list[Any] = [*map(listed, (drop, nominal, real, date, text, splines))]
    columns += [dict(ordinal or {}), max_levels, max_words, group, time]
    roles = Roles(*columns)
    wanted = {"report": report, "predictions": predictions, "coefficients": coefficients}
    paths = {name: Path(path) for name, path in ({"output": output} | wanted).items() if path}
    check_outputs(list(paths.values()), [Path(path) for path in (file, test) if path])
    for table in paths.keys() & {"predictions", "coefficients"}:
        check_suffix(paths[table])
    if (report or predictions) and not (holdout or folds or test):
        raise ValueError("A report and predictions need rows to score on, and holdout is 0.")
    with ExitStack() as stack, about(file := Path(file)), overheard() as notes:
        streamer = Streamer(memory, scheduler, stack)
        if is_large := streamer.is_needed(file):
            _refuse_what_needs_memory({"time": time} | wanted)
        source = file, reading, listed(target), roles, candidates
        data = TrainingFile.read(*source, streamer if is_large else None, say)
        if test is not None:
            with about(test):
                data = data.with_test(Path(test), reading, streamer if is_large else None)
        options: dict[str, Any] = {"verbose": progress or False}
        if data.task == Regressor.task and not interval:
            options["intervals"] = False
        models = candidates.build(data.task, data.encoder_roles, **options)
        # Reading told of it for all rows, and each fit on some of them would give other counts.
        with silenced(TruncationWarning):
            name, model, result = _train(models, data, holdout, folds, interval, say)
        fitted = models[name].with_model(replace(model, conventions=data.conventions))
        training = Training(fitted.set_params(verbose=False), name, result, data, paths, notes)
        _write(training, file)
    return training


def _refuse_what_needs_memory(given: dict[str, Any]) -> None:
    if names := [named(name) for name, value in given.items() if value]:
        raise ValueError(
            f"This table is streamed, and {' and '.join(names)} would need all its rows in memory. "
            f"Leave that out, or raise {named('memory')}."
        )


def _write(training: Training, file: Path) -> None:
    """All that can be refused comes before the first file is replaced."""
    paths, makers = (
        training.paths,
        {"predictions": training.predictions, "coefficients": training.coefficients},
    )
    tables = {paths[name]: make() for name, make in makers.items() if name in paths}
    if "report" in paths and training.evaluation:
        from minrisk.report import write_report

        about_it: dict[str, Any] = {
            "source": None if str(file) == "-" else file.name,
            "notes": training.notes,
        }
        write_report(training.evaluation, paths["report"], model=training.model, **about_it)
    for path, table in tables.items():
        write_table([table], path)
    if "output" in paths:
        save(training.model, paths["output"])


def _train(
    models: Mapping[str, Regressor | Classifier],
    data: TrainingFile,
    holdout: float,
    folds: int | None,
    interval: float,
    say: Announcer,
) -> tuple[str, Model, Evaluation | None]:
    start, result, rows = clock.perf_counter(), None, counted(data.survey.rows, "row")
    announce, seed = _each_once(say), next(iter(models.values())).random_state
    if holdout or folds or data.test:
        result = evaluate(
            models,
            data.X,
            data.y,
            holdout=holdout,
            folds=folds,
            groups=data.roles.group,
            time=data.roles.time,
            test=data.test,
            coverage=interval or None,
            random_state=seed,
            verbose=announce,
        )
        announce(f"Fitting {result.chosen} on {rows}")
        name, model = result.chosen, as_model(result.refit())
    else:
        whole: Dataset = replace(data.rows(seed), size=data.survey.rows)
        choice = choose({name: one.to_spec() for name, one in models.items()}, whole, announce)
        name, model = choice.best, choice.model
        if choice.is_partial:
            announce(f"Fitting {name} on all rows")
            model = choice.refit(whole)
    if model.is_pending:
        announce("Calibrating its intervals")
    model = replace(model, spec=replace(model.spec, verbose=False), calibration=model.intervals)
    seconds = clock.perf_counter() - start
    say(f"Fitted {name} on {rows}: {model.result.status}, after {seconds:.1f} s.")
    return name, model, result


def _each_once(say: Callable[[str], None]) -> Announcer:
    """Each fold goes through the same stages."""
    said: set[str] = set()

    def announce(stage: str) -> None:
        if stage not in said:
            said.add(stage)
            say(f"{stage}.")

    return announce


def _print(line: str) -> None:
    print(line, file=sys.stderr)
