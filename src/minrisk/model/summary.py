"""A fitted model in a few lines, for a notebook and for the report."""

from html import escape
from typing import Any

import numpy as np

from minrisk.model.model import Model
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted
from minrisk.tables.dataset.sampling import INDEX
from minrisk.tables.frames.images import describe_images
from minrisk.tables.text.vocabulary import Vocabulary

STATUSES = {
    "optimal": "is optimal: the objective is proven to be within {gap:.1g} of its minimum",
    "local_minimum": "is at a local minimum of Firth's objective, with no proof that none is lower",
    "no_minimizer": "has no minimiser: some weights grow without bound",
    "max_iter": "stopped short, up to {gap:.3g} above the minimum",
    "completed": "ran all its steps; descent has no proof of optimality",
    "early_stopped": "met its stopping rule; descent has no proof of optimality",
}
NOUNS = {"regression": "regression", "classification": "classifier", "survival": "survival model"}
# A list of up to so many terms is given whole. Of a longer one, the leading few are.
MAX_TERMS, LEADING_TERMS = 30, 10
HEADING = '<th style="text-align:left;padding-right:1em">{}</th>'
CELL = '<td style="text-align:left">{}</td>'


def facts(model: Model) -> dict[str, str]:
    result, spec, loss = model.result, model.spec, model.loss
    steps = counted(result.iterations, "epoch" if result.has_epochs else "iteration")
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
    if model.encoding.with_terms and model.hypothesis.is_linear:
        found["Terms"] = _terms(model)
    if model.validation is not None and spec.max_columns is None and not spec.refit:
        found["Regularizer"] += "; chosen by validation"
    return found | _rows(model) | model.target.facts()


def lists_its_terms(model: Model) -> bool:
    """Whether a linear model's own terms read well, or its n-grams had better count for words."""
    encoding, theta = model.encoding, model.members[0].input_weights
    vocabularies = (
        (encoding.column(j).vocabulary, encoding.terms_of(j)) for j in encoding.with_terms
    )
    has_ngrams = any(one and theta[own][one.is_ngram].any() for one, own in vocabularies)
    return bool(model.spec.max_columns) or not has_ngrams


def _terms(model: Model) -> str:
    """How many a linear model uses, and which. Of many, the words that matter most are named."""
    encoding, theta = model.encoding, model.members[0].input_weights
    used = np.count_nonzero(encoding.features.is_term & theta.any(axis=1))
    is_literal = lists_its_terms(model)
    is_short, sizes = is_literal and used <= MAX_TERMS, dict[str, float]()
    for j in encoding.with_terms:
        column = encoding.column(j)
        assert column.vocabulary is not None
        name = column.term_name if len(encoding.with_terms) > 1 else str
        own = _variances(column.vocabulary, theta[encoding.terms_of(j)], by_word=not is_literal)
        leading = np.argsort(-own, kind="stable")[: min(MAX_TERMS, np.count_nonzero(own))]
        sizes |= {name(column.vocabulary.terms[k]): own[k] for k in leading}
    names = sorted(sizes, key=lambda name: -sizes[name])[: used if is_short else LEADING_TERMS]
    count = f"{used:,} of {np.count_nonzero(encoding.features.is_term):,} in use"
    lead = ": " if is_short else ", led by "
    return count + (lead + ", ".join(map(repr, names)) if names else "")


def _variances(vocabulary: Vocabulary, theta: Array, *, by_word: bool) -> Array:
    """About what each term adds to the variance of the scores, from its frequency in training."""
    if (idf := vocabulary.idf) is None:
        return np.asarray(np.square(theta).sum(axis=1))
    shares, is_ngram = vocabulary.shares, vocabulary.is_ngram
    norms = np.sqrt(np.bincount(is_ngram, shares * idf**2))[is_ngram.astype(int)]
    effects = theta * (idf / norms)[:, None]
    if by_word:
        words = np.flatnonzero(~(is_ngram | vocabulary.is_pair))
        _, counts, brought = vocabulary.by_word([vocabulary.terms[k] for k in words])
        effects[words], effects[is_ngram] = counts @ (brought @ effects), 0
    # A term that all rows have still varies a little, with the length of the text.
    return np.asarray(shares * (1.01 - shares) * np.square(effects).sum(axis=1))


def _rows(model: Model) -> dict[str, str]:
    """What the rows were taken to be, and the columns that said so."""
    sampling, target = model.sampling, model.target
    weights = "counts of rows" if sampling.weights == "counts" else "sampling weights"
    series, labels = sampling.series, model.encoding.inputs.labels
    date = "the index" if series is None or series == INDEX else repr(labels[series])
    time = {"stated": "validated on later rows", "series": f"a series along {date}"}
    value = model.roles.get("event_value")
    meanings = {
        ("sample_weight", "Weight"): sampling.weights and weights,
        ("groups", "Groups"): sampling.has_groups and "held out whole",
        ("time", "Time"): time.get(sampling.time or ""),
        ("exposure", "Exposure"): target.has_exposure and "multiplies the rate",
        ("offset", "Offset"): target.has_offset and "added to the score",
        ("event", "Event"): value and f"where it is {value!r}",
        ("entry", "Entry"): False,
        ("strata", "Strata"): False,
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
    if model.result.status == "max_iter" and model.result.gap is None:
        return "stopped short of a minimum"
    return STATUSES[model.result.status].format(gap=model.result.gap)
