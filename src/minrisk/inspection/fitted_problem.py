"""The problem that a fitted model solved, set up again from its rows."""

from dataclasses import replace
from typing import Any

from minrisk.data import Dataset, Part
from minrisk.data.part import READERS, REMEMBERED
from minrisk.fitting.resuming import mention_missing_extras
from minrisk.fitting.setup import Setup
from minrisk.fitting.task import Task
from minrisk.hypotheses import Parameters
from minrisk.model import Model
from minrisk.threads import Team


def rows_of(model: Model, X: Any, y: Any, fit_arguments: dict[str, Any]) -> Part:
    if unknown := fit_arguments.keys() - READERS.keys():
        raise TypeError(f"{unknown.pop()!r} is no argument of fit.")
    extras = model.with_remembered(X, fit_arguments, REMEMBERED)
    return Part.of(X, y, model.encoding.inputs.names or (), **extras)


def restate(model: Model, part: Part, team: Team) -> tuple[Setup, Parameters]:
    """With the columns encoded as in training, and the weights as the solver held them."""
    task = Task.under(model.target, Dataset.in_memory(part), team)
    mention_missing_extras(model, task)
    # What is looked at is the loss, and a loaded model may lack the code of the rest.
    spec = replace(model.spec, hypothesis=model.hypothesis, regularizer=None, solver="auto")
    setup = Setup.of(spec, task, team, model)
    parameters = setup.as_start(model.members[0])
    if parameters is None:
        raise ValueError("The model's weights no longer have the shape that they were fitted in.")
    return setup, parameters
