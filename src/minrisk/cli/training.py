"""The work of `minrisk fit`: choose and score a model, then refit it on all rows."""

import time
from typing import Any

import minrisk as mr
from minrisk.cli.candidates import Choices
from minrisk.cli.fit_options import Scoring, Task
from minrisk.cli.messages import notice
from minrisk.cli.progress import progress
from minrisk.cli.training_file import TrainingFile
from minrisk.errors import counted
from minrisk.estimators.evaluation import Evaluation
from minrisk.estimators.evaluation.choosing import Announcer, choose
from minrisk.estimators.evaluation.streamed import Selection
from minrisk.estimators.streaming.source import Source


def train(
    choices: Choices, data: TrainingFile, scoring: Scoring
) -> tuple[str, Any, Evaluation | None]:
    """The chosen hypothesis's name, its model, and its scores if any were asked for."""
    start, result, rows = time.perf_counter(), None, counted(data.survey.rows, "row")
    with progress() as (announce, report):
        settings = (
            {"intervals": False} if data.task == Task.regression and not scoring.interval else {}
        )
        candidates = choices.build(data.task, data.roles, verbose=report, **settings)
        if scoring.holdout == 0 and data.is_streamed:
            name, model = _fit_streamed(candidates, data, scoring, announce)
        elif scoring.holdout == 0:
            choice = choose(candidates, data.sample(scoring), announce)
            name, model = choice.best, choice.model
        else:
            result = mr.evaluate(
                candidates,
                data.X,
                data.y,
                holdout=scoring.holdout or 0.2,
                folds=scoring.folds,
                groups=scoring.group,
                time=scoring.time,
                test=data.test,
                coverage=scoring.interval or None,
                random_state=choices.settings["random_state"],
                verbose=announce,
            )
            announce(f"Fitting {result.chosen} on {rows}")
            name, model = result.chosen, result.refit()
        if getattr(model, "_pending", None):
            announce("Calibrating its intervals")
            model._settle()
    seconds = time.perf_counter() - start
    notice(f"Fitted {name} on {rows}: {model.result_.status}, after {seconds:.1f} s.")
    return name, model, result


def _fit_streamed(
    candidates: dict[str, Any], data: TrainingFile, scoring: Scoring, announce: Announcer
) -> tuple[str, Any]:
    first = next(iter(candidates.values()))
    source = Source.of(data.X, None, first.random_state, y=data.y, groups=scoring.group)
    selection = Selection.of(candidates, source, source, data.survey.rows, True, announce)
    choice = selection.choice
    if not selection.validates:
        return choice.best, choice.model
    announce(f"Fitting {choice.best} on all rows")
    return choice.best, selection.refit()
