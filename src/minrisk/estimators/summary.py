"""A fitted model in a few lines, for a notebook and for the report."""

from html import escape
from typing import Any

import numpy as np

from minrisk.errors import counted, listing
from minrisk.hypotheses import Linear, TableNetwork
from minrisk.regularizers import Norm
from minrisk.regularizers.views import VIEWS

STATUSES = {
    "optimal": "is optimal: the objective is proven to be within {gap:.1g} of its minimum",
    "no_minimizer": "has no minimiser: some weights grow without bound",
    "max_iter": "stopped short, up to {gap:.3g} above the minimum",
    "completed": "ran all its steps; descent has no proof of optimality",
    "early_stopped": "met its stopping rule; descent has no proof of optimality",
}
HEADING = '<th style="text-align:left;padding-right:1em">{}</th>'
CELL = '<td style="text-align:left">{}</td>'


def facts(model: Any) -> dict[str, str]:
    result, regularizers = model.result_, regularizers_of(model)
    steps = counted(result.iterations, "epoch" if result.gap is None else "iteration")
    loss_arguments = {} if model.loss_.name == "custom" else model.loss_.get_params()
    found = {
        "Hypothesis": describe_hypothesis(model),
        "Loss": ", ".join([model.loss_.name, *(f"{k} = {v:g}" for k, v in loss_arguments.items())]),
        "Regularizer": "; ".join(map(_describe_regularizer, regularizers)) or "none",
        "Solver": f"{result.solver.replace('_', ' ')}, {steps}",
        "Objective": f"{result.objective:.8g}",
        "Status": describe_status(model).removeprefix("is "),
        "Columns": f"{int(model.support_.sum()):,} of {model.n_features_in_:,} in use",
    }
    if model.validation_ is not None and model.max_columns is None and not model.refit:
        found["Regularizer"] += "; chosen by validation"
    if hasattr(model, "classes_"):
        found["Classes"] = listing(model.classes_.tolist(), 10)
        if model.cutoff_:
            found["Threshold"] = describe_threshold(model)
    return found


def as_html(model: Any) -> str:
    rows = (
        f"<tr>{HEADING.format(name)}{CELL.format(escape(text))}</tr>"
        for name, text in facts(model).items()
    )
    # The class keeps a notebook from reading a label's dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(type(model).__name__)}</b>'
        f"<table>{''.join(rows)}</table></div>"
    )


def regularizers_of(model: Any) -> list[Any]:
    fitted = model.regularizer_
    return [piece for piece in (fitted if isinstance(fitted, list) else [fitted]) if piece]


def describe_status(model: Any) -> str:
    return STATUSES[model.result_.status].format(gap=model.result_.gap)


def describe_hypothesis(model: Any) -> str:
    hypothesis, members = model.hypothesis_, model._parameters()
    weights = counted(sum(np.size(layer) for layer in members[0].weights), "weight")
    if isinstance(hypothesis, Linear):
        return f"linear, with {weights}" + ("" if hypothesis.intercept else " and no intercept")
    if not hasattr(hypothesis, "widths"):
        return f"{type(hypothesis).__name__}, with {weights}"
    layers = f"{hypothesis.activation} layers of {', '.join(map(str, hypothesis.widths))}"
    if isinstance(hypothesis, TableNetwork) and len(members) > 1:
        return f"{len(members)} networks, each with {layers} units and {weights}"
    return f"a network with {layers} units and {weights}"


def describe_threshold(model: Any) -> str:
    label = model.classes_.tolist()[model.cutoff_.positive]
    measure = "probability" if hasattr(model, "predict_proba") else "score"
    return f"{label!r} is predicted where its {measure} exceeds {model.threshold_:.4g}"


def _describe_regularizer(piece: Any) -> str:
    if not isinstance(piece, Norm):
        return repr(piece)
    numbers = {name: getattr(piece, name, None) for name in (*VIEWS, "l1_ratio")}
    stated = (
        f"{name.replace('_', ' ')} {at:.4g}" for name, at in numbers.items() if at is not None
    )
    return f"{type(piece).__name__} with {', '.join(stated)}"
