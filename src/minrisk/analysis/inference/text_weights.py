"""The rows of a coefficient table that have no standard error: penalized weights of a text model.

Thousands of terms overlap, share a penalty, and are listed because their weights are large. No Wald
interval holds its level after that, so none is given.

A word shares its weight with its n-grams, so its own says little. The table gives the one weight on
the word's column that would add as much to the rows' scores as they all do.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from minrisk.analysis.explanation.leading_terms import Sample, TermEffects
from minrisk.analysis.inference.terms import INTERCEPT
from minrisk.model import Model
from minrisk.model.summary import lists_its_terms
from minrisk.runtime.arrays import Array
from minrisk.tables.dataset import Partition

# So many terms are listed for each output, unless `max_columns` has bounded them.
MAX_TERMS = 100
NO_ERRORS = ("std_error", "robust_std_error", "lower", "upper", "p_value")
METHOD = "no interval"


def term_weights(model: Model, part: Partition, columns: Sequence[int]) -> pl.DataFrame:
    """The terms of these input columns that matter most, for each output in turn."""
    rows, is_literal = Sample.of(model, part), lists_its_terms(model)
    found, weights = (_own_weights if is_literal else _word_weights)(model, rows)
    limit, frames = model.spec.max_columns or MAX_TERMS, []
    for k, own in enumerate(weights.T):
        order = np.argsort(-found.sizes(k), kind="stable")
        chosen = order[np.isin(found.columns[order], columns) & (own[order] != 0)][:limit]
        frame = _frame(model, k, [found.names[at] for at in chosen], own[chosen])
        frames.append(
            frame.with_columns(share=found.shares[chosen], effect=found.effects[chosen, k])
        )
    return pl.concat(frames)


def _own_weights(model: Model, rows: Sample) -> tuple[TermEffects, Array]:
    theta = model.members[0].input_weights
    used = np.flatnonzero(model.encoding.features.is_term & theta.any(axis=1))
    return TermEffects.of_weights(model, rows, used), theta[used]


def _word_weights(model: Model, rows: Sample) -> tuple[TermEffects, Array]:
    """A word that has no column of its own has no weight either."""
    found, totals = (TermEffects.of_words(model, rows, centred=flag) for flag in (True, False))
    means = dict(zip(model.encoding.feature_names, (rows.weights @ rows.X).tolist(), strict=True))
    sums = dict(zip(totals.names, totals.shares[:, None] * totals.effects, strict=True))
    weights = np.zeros_like(found.effects)
    for k, name in enumerate(found.names):
        if name in sums and means.get(name):
            weights[k] = sums[name] / means[name]
    return found, weights


def other_weights(model: Model) -> pl.DataFrame:
    """The intercept, and the weights in use that belong to no term of a text."""
    member, names = model.members[0], model.encoding.feature_names
    used = np.flatnonzero(~model.encoding.features.is_term & member.input_weights.any(axis=1))
    # The ordinal loss has cut points in its place.
    first = int(not model.hypothesis.intercept or model.loss.is_ordinal)
    names = [INTERCEPT, *(names[j] for j in used)][first:]
    theta = np.vstack([member.output_biases, member.input_weights[used]])[first:]
    return pl.concat(_frame(model, k, names, own) for k, own in enumerate(theta.T))


def _frame(model: Model, output: int, names: list[str], estimates: Array) -> pl.DataFrame:
    """With the columns of a Wald table, in their order."""
    frame = pl.DataFrame({"term": names, "estimate": estimates}, {"term": str, "estimate": float})
    frame = frame.with_columns(
        **dict.fromkeys(NO_ERRORS, pl.lit(None, pl.Float64)),
        method=pl.lit(METHOD),
        against=pl.lit(None, pl.String),
    )
    target, (kind, labels) = model.target, model.target.output_labels()
    if target.outputs > 1 or (target.has_labels and not model.loss.is_ordinal):
        label = pl.Series(kind, labels, strict=False).gather([output] * len(names))
        frame.insert_column(0 if target.outputs > 1 else frame.width, label)
    return frame.with_columns(fit=pl.lit("model"))
