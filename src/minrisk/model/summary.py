"""A fitted model in a few lines, for a notebook and for the report."""

from html import escape
from typing import Any

import numpy as np

from minrisk.model.model import Model
from minrisk.runtime.errors import counted
from minrisk.tables.dataset.sampling import INDEX
from minrisk.tables.frames.images import describe_images

STATUSES = {
    "optimal": "is optimal: the objective is proven to be within {gap:.1g} of its minimum",
    "no_minimizer": "has no minimiser: some weights grow without bound",
    "max_iter": "stopped short, up to {gap:.3g} above the minimum",
    "completed": "ran all its steps; descent has no proof of optimality",
    "early_stopped": "met its stopping rule; descent has no proof of optimality",
}
HEADING = '<th style="text-align:left;padding-right:1em">{}</th>'
CELL = '<td style="text-align:left">{}</td>'


def facts(model: Model) -> dict[str, str]:
    result, spec, loss = model.result, model.spec, model.loss
    steps = counted(result.iterations, "epoch" if result.gap is None else "iteration")
    loss_arguments = loss.get_params() if loss.is_built_in else {}
    loss_arguments.pop("order", None)  # The classes show it.
    settings = [f"{name} = {_numbers(value)}" for name, value in loss_arguments.items()]
    found = {
        "Hypothesis": model.hypothesis.describe(model.members),
        "Loss": ", ".join([loss.name, *settings]),
        "Regularizer": "; ".join(piece.describe() for piece in model.regularizers) or "none",
        "Solver": f"{result.solver.replace('_', ' ')}, {steps}",
        "Objective": f"{result.objective:.8g}",
        "Status": describe_status(model).removeprefix("is "),
        "Columns": f"{int(model.support.sum()):,} of {len(model.support):,} in use",
    }
    if shape := model.encoding.inputs.image_shape:
        found["Images"] = describe_images(shape)
        del found["Columns"]
    if model.validation is not None and spec.max_columns is None and not spec.refit:
        found["Regularizer"] += "; chosen by validation"
    return found | _rows(model) | model.target.facts()


def _rows(model: Model) -> dict[str, str]:
    """What the rows were taken to be, and the columns that said so."""
    sampling, target = model.sampling, model.target
    weights = "counts of rows" if sampling.weights == "counts" else "sampling weights"
    series, labels = sampling.series, model.encoding.inputs.labels
    date = "the index" if series is None or series == INDEX else repr(labels[series])
    time = {"stated": "validated on later rows", "series": f"a series along {date}"}
    meanings = {
        ("sample_weight", "Weight"): sampling.weights and weights,
        ("groups", "Groups"): sampling.has_groups and "held out whole",
        ("time", "Time"): time.get(sampling.time or ""),
        ("exposure", "Exposure"): target.has_exposure and "multiplies the rate",
        ("offset", "Offset"): target.has_offset and "added to the score",
    }
    names = {role: repr(name) for role, name in model.roles.items()}
    return {
        title: ", ".join(filter(None, [names.get(role), meaning or None]))
        for (role, title), meaning in meanings.items()
        if meaning or role in names
    }


def _numbers(values: Any) -> str:
    return " ".join(f"{value:g}" for value in np.ravel(values))


def as_html(model: Model, title: str) -> str:
    rows = (
        f"<tr>{HEADING.format(name)}{CELL.format(escape(text))}</tr>"
        for name, text in facts(model).items()
    )
    # The class keeps a notebook from reading a label's dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>'
        f"<table>{''.join(rows)}</table></div>"
    )


def describe_status(model: Model) -> str:
    return STATUSES[model.result.status].format(gap=model.result.gap)
