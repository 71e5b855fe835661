"""`minrisk fit`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from typer import BadParameter, Option

import minrisk as mr
from minrisk.cli import options
from minrisk.cli.console import notice, plain_errors, print_result, progress_bar
from minrisk.cli.options import Names, arguments, option, repeated, switch

Task = StrEnum("Task", "auto regression classification")
HYPOTHESIS = (
    "auto tries linear and mlp, and takes cnn for images. "
    "kernel is a tuned kernel machine. Or one model: mlp:64,64,activation=tanh or kernel:rbf,1.5."
)
LOSS = (
    "squared (the default), absolute, quantile:0.9, quantile:0.1,0.5,0.9, huber:1.5, poisson, "
    "negative_binomial, gamma, tweedie:1.5 or shares. For classes, logistic (the default), "
    "ordinal, ordinal:low,medium,high, hinge, squared_hinge, exponential or squared. In any list, "
    "a name that holds a comma goes in double quotes."
)
REGULARIZER = (
    "auto, none, l2, l1, elastic_net, group_lasso, firth, bounds, monotone, dropout, max_norm, "
    "input_noise, label_smoothing, image_shift or image_flip, as in image_shift:pixels=2, "
    "l2:0.01, l1:radius=5, l1:rule=1se, "
    "l2:factors.age=0.5,center.age=2, bounds:lower=0, 'bounds:age>=0,0<=dose<=2' or "
    "monotone:increasing=age,decreasing=dose. A norm with no number is tuned. Repeat it to combine "
    "them."
)
SOLVER = "auto, normal, gd, sgd or adam, as in adam:learning_rate=0.01,epochs=50."
# OpenMP's limit is also minrisk's default.
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")


class Columns(NamedTuple):
    target: Names = repeated("The column to predict. Images and svmlight files need none.")
    drop: Names = repeated("Leave a column out.")
    nominal: Names = repeated("Read a column as categories.")
    date: Names = repeated("Read a column as dates.")
    text: Names = repeated("Use a column's words, and their pairs and pieces.")
    no_auto_text: bool = switch("--no-auto-text", "Use no column as text but those of --text.")
    sequence: Names = repeated("Read a column as strings of one length, such as DNA.")
    ordinal: Names = repeated("Order a column's levels, as in size=small,medium,large.")
    splines: Names = repeated("Let a column's linear effect curve.", "--spline")
    interactions: Names = repeated("Add two columns' product.", "--interaction", metavar="A:B")
    reference: Names = repeated("The level that others are compared with, as in arm=placebo.")
    holidays: str | None = option("COUNTRY", "Mark public holidays among dates, as in US or DE-BY.")
    max_levels: int | None = option("N", "Pool rarer levels. 500 if there is a regularizer.", min=1)
    max_words: int | None = option("N", "A text keeps this many. Up to 10,000 by default.", min=1)
    image_size: str | None = option(
        "SIZE", "Resize images, as in 32, or 48x64 with the height first."
    )


class Pieces(NamedTuple):
    hypothesis: str = option("SPEC", HYPOTHESIS, default="auto")
    loss: str | None = option("SPEC", LOSS)
    regularizer: Names = option("PIECE", REGULARIZER)
    solver: str = option("SPEC", SOLVER, default="auto")
    effort: float = option("NUMBER", "The work that mlp or cnn may spend.", default=1)
    max_columns: int | None = option("N", "A linear model on at most this many columns.", min=1)
    refit: bool = switch("--refit", "Fit the selected columns again, without their penalty.")
    task: Task = Option(Task.auto, help="auto goes by the target's type.")
    balanced: bool = switch("--balanced", "Give each class the same total weight.")
    random_state: int = option("N", "Fixes the result.", "--seed", default=0, min=0, max=2**32 - 1)
    n_jobs: int | None = option("N", "Threads. By default, all cores.", "--jobs", min=1)


class Scoring(NamedTuple):
    holdout: float | None = option("SIZE", "Rows to score on: a share (0.2), a count or 0.", min=0)
    folds: int | None = option("N", "Cross-validate or, with --time, back-test N windows.", min=2)
    test: Path | None = option("FILE", "Score on these rows, which are never trained on.")
    time: str | None = option("COLUMN", "Score and validate on the latest rows.")
    no_time: bool = switch("--no-time", "Never take the rows for a series.")
    interval: float = option("COVERAGE", "Of the intervals to measure. 0 saves none.", default=0.9)


class Decision(NamedTuple):
    threshold: float | None = option("NUMBER", "Predict the positive class above this probability.")
    false_positive_rate: float | None = option("NUMBER", "Set the threshold to meet this rate.")
    false_positive_cost: float | None = option("NUMBER", "Set the threshold by costs (default 1).")
    false_negative_cost: float | None = option("NUMBER", "The other cost.")
    positive: str | None = option("CLASS", "The one of two to detect. By default, the later one.")


class Outputs(NamedTuple):
    output: Path | None = option("MODEL", "By default, FILE's name + .minrisk.", "--output", "-o")
    report: Path | None = option("FILE", "Write an HTML page about the model.")
    predictions: Path | None = option("FILE", "Write the predictions for the scored rows.")
    coefficients: Path | None = option("FILE", "Write a linear model's weights and intervals.")
    rating_table: Path | None = option("FILE", "Write each level's experience and relativity.")
    bands: Names = repeated("The edges of a column's bands in that table, as in age=25,40,65.")
    covariance: Path | None = option("FILE", "Write the covariance matrix of those weights.")
    marginal_effects: Path | None = option("FILE", "Write each column's average effect.")
    joint_test: Names = repeated("Test that columns have no effect.", metavar="A,B")
    robust: bool | None = Option(
        None, help="Whether all those errors are robust. By default, as needed."
    )


@options.with_option_groups
def fit(
    file: options.TableFiles,
    columns: Columns,
    pieces: Pieces,
    roles: options.RowRoles,
    scoring: Scoring,
    decision: Decision,
    outputs: Outputs,
    resources: options.Resources,
    reading: options.Reading,
    as_json: options.Json = False,
) -> None:
    """Score a model on held-out rows, refit it on all rows, and save it."""
    _check_conflicts(scoring, roles, outputs)
    given = arguments(columns, pieces, roles, scoring, outputs, resources, reading)
    if given.pop("no_auto_text"):
        given["auto_text"] = False
    if given.pop("no_time"):
        given["time"] = False
    output = given.setdefault("output", _default_output(file))
    with _thread_limit(pieces.n_jobs), plain_errors() as warnings:
        from minrisk.cli import specs
        from minrisk.workflow.files import with_backup

        # Nobody asked for a model under the default name to be replaced.
        backup = nullcontext() if outputs.output else with_backup(output, notice)
        with backup, progress_bar(), specs.advice_on_commas(given):
            parsed = specs.parse_options(given, arguments(decision))
            training = mr.fit_file(file, **parsed, verbose=notice)
            summary, text = training.summary() | {"model": str(output)}, repr(training)
    print_result(summary | {"warnings": warnings} if as_json else text)


def _check_conflicts(scoring: Scoring, roles: options.RowRoles, outputs: Outputs) -> None:
    holdout, folds, test, time, no_time, interval = scoring
    is_back_test = time is not None and folds is not None and holdout != 0
    if sum(way is not None for way in (None if is_back_test else holdout, folds, test)) > 1:
        raise BadParameter("Give only one of --holdout, --folds and --test.")
    if roles.group is not None and time is not None:
        raise BadParameter("Give only one of --group and --time.")
    if no_time and time is not None:
        raise BadParameter("Give only one of --time and --no-time.")
    if not 0 <= interval < 1:
        raise BadParameter("A coverage lies below 1, as 0.9 does.", param_hint="--interval")
    if holdout == 0 and (outputs.report or outputs.predictions):
        raise BadParameter("--report and --predictions need rows to score on, not --holdout 0.")


def _default_output(files: list[Path]) -> Path:
    """Standard input, several files and a pattern have no one name to lend."""
    is_named = len(files) == 1 and str(files[0]) != "-" and files[0].exists()
    name = files[0].resolve().name if files[0].name in ("", "..") else files[0].name
    stem = Path(re.sub(r"\.(gz|bz2|xz|zst|zip)$", "", name)).stem if is_named else "model"
    return Path(f"{stem}.minrisk")


@contextmanager
def _thread_limit(jobs: int | None) -> Iterator[None]:
    """This must come before the libraries are imported, which is when they read their limits."""
    before = {name: os.environ[name] for name in THREAD_LIMITS if name in os.environ}
    os.environ.update(dict.fromkeys(THREAD_LIMITS, str(jobs)) if jobs else {})
    try:
        yield
    finally:
        for name in THREAD_LIMITS:
            os.environ.pop(name, None)
        os.environ.update(before)
