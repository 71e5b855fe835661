"""The options of `minrisk fit`, in groups."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from minrisk.cli.jobs import limit_threads
from minrisk.cli.options import Group, repeated


class Task(StrEnum):
    auto = "auto"
    regression = "regression"
    classification = "classification"


def _spec(text: str) -> Any:
    return Option(metavar="SPEC", help=text)


def _columns(text: str) -> Any:
    return repeated("COLUMN", text)


def _number(text: str) -> Any:
    return Option(metavar="NUMBER", help=text)


def _limit(text: str) -> Any:
    return Option(min=1, metavar="N", help=text)


def _file(text: str) -> Any:
    return Option(metavar="FILE", help=text)


@dataclass(frozen=True)
class Pieces:
    hypothesis: Annotated[
        str, _spec("auto tries linear and mlp. Or one network: mlp:64,64,activation=tanh.")
    ] = "auto"
    loss: Annotated[
        str | None,
        _spec(
            "squared (the default), absolute, quantile:0.9, huber:1.5, poisson or gamma. "
            "For classes, "
            "logistic (the default), hinge, squared_hinge, exponential or squared."
        ),
    ] = None
    regularizer: Annotated[
        list[str] | None,
        Option(
            metavar="PIECE",
            help="auto, none, l2, l1, elastic_net, group_lasso, bounds, dropout, max_norm, "
            "input_noise or label_smoothing, as in l2:0.01, l1:radius=5, bounds:lower=0 or "
            "'bounds:age>=0,0<=dose<=2'. A norm with no number is tuned. "
            "Repeat it to combine them.",
        ),
    ] = None
    max_columns: Annotated[
        int | None, Option(min=1, metavar="N", help="A linear model on at most this many columns.")
    ] = None
    refit: Annotated[
        bool, Option("--refit", help="Fit the selected columns again, without their penalty.")
    ] = False
    solver: Annotated[
        str, _spec("auto, normal, gd, sgd or adam, as in adam:learning_rate=0.01,epochs=50.")
    ] = "auto"
    task: Annotated[Task, Option(help="auto goes by the target's type.")] = Task.auto
    balanced: Annotated[
        bool, Option("--balanced", help="Give each class the same total weight.")
    ] = False
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Fixes the result.")] = 0
    jobs: Annotated[
        int | None,
        Option(min=1, metavar="N", callback=limit_threads, help="Threads. By default, all cores."),
    ] = None


@dataclass(frozen=True)
class Roles:
    drop: Annotated[list[str] | None, _columns("Leave a column out.")] = None
    nominal: Annotated[list[str] | None, _columns("Read a column as categories.")] = None
    real: Annotated[list[str] | None, _columns("Read a column as numbers.")] = None
    date: Annotated[list[str] | None, _columns("Read a column as dates.")] = None
    text: Annotated[list[str] | None, _columns("Read a column as a bag of words.")] = None
    ordinal: Annotated[
        list[str] | None, _columns("Order a column's levels, as in size=small,medium,large.")
    ] = None
    spline: Annotated[list[str] | None, _columns("Let a column's linear effect curve.")] = None
    max_levels: Annotated[
        int | None,
        _limit("A column's rarest categories beyond this many are pooled. 500 by default."),
    ] = None
    max_words: Annotated[
        int | None, _limit("A bag of words keeps this many. 10,000 by default.")
    ] = None


@dataclass(frozen=True)
class Scoring:
    holdout: Annotated[
        float | None,
        Option(
            min=0,
            metavar="SIZE",
            help="The share or number of rows to score on. The default is 0.2, and 0 skips it.",
        ),
    ] = None
    folds: Annotated[
        int | None, Option(min=2, metavar="N", help="Score on all rows, by cross-validation.")
    ] = None
    test: Annotated[Path | None, _file("Score on this table, which is never trained on.")] = None
    group: Group = None
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Score and validate on the latest rows.")
    ] = None
    interval: Annotated[
        float,
        Option(
            metavar="COVERAGE", help="The prediction intervals to measure. 0 saves none at all."
        ),
    ] = 0.9

    def __post_init__(self) -> None:
        if sum(way is not None for way in (self.holdout, self.folds, self.test)) > 1:
            raise BadParameter("Give only one of --holdout, --folds and --test.")
        if self.group is not None and self.time is not None:
            raise BadParameter("Give only one of --group and --time.")
        if not 0 <= self.interval < 1:
            raise BadParameter("A coverage lies below 1, as 0.9 does.", param_hint="--interval")


@dataclass(frozen=True)
class Deciding:
    threshold: Annotated[
        float | None, _number("The probability above which the positive class is predicted.")
    ] = None
    false_positive_rate: Annotated[
        float | None, _number("Set the threshold to meet this rate, such as 0.01.")
    ] = None
    false_positive_cost: Annotated[
        float | None, _number("Set the threshold by costs. Each is 1 by default.")
    ] = None
    false_negative_cost: Annotated[float | None, _number("The other cost.")] = None
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The default is the later of two in order.")
    ] = None


@dataclass(frozen=True)
class Outputs:
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="MODEL", help="The default is FILE's name + .minrisk."),
    ] = None
    report: Annotated[Path | None, _file("Write an HTML page about the model.")] = None
    predictions: Annotated[Path | None, _file("Write the predictions for the scored rows.")] = None
    coefficients: Annotated[
        Path | None, _file("Write a linear model's weights with their intervals.")
    ] = None
