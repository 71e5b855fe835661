"""The rows of a coefficient table that have no standard error: penalized weights of a text model.

Thousands of terms overlap, share a penalty, and are listed because their weights are large. No Wald
interval holds its level after that, so none is given.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from minrisk.analysis.explanation.leading_terms import TermEffects
from minrisk.analysis.inference.terms import INTERCEPT
from minrisk.model import Model
from minrisk.tables.dataset import Partition

# So many terms are listed for each output. A model with no more has all its own listed.
MAX_TERMS = 100
NO_ERRORS = ("std_error", "robust_std_error", "lower", "upper", "p_value")
METHOD = "no interval"


def term_weights(model: Model, part: Partition, columns: Sequence[int]) -> pl.DataFrame:
    """The terms of these input columns that matter most, for each output in turn."""
    features, theta = model.encoding.features, model.members[0].input_weights
    used = np.flatnonzero(features.is_term & np.isin(features.sources, columns) & theta.any(axis=1))
    is_short = len(used) <= MAX_TERMS
    found = (
        TermEffects.of_weights(model, part, used) if is_short else TermEffects.of_words(model, part)
    )
    place = {name: j for j, name in enumerate(model.encoding.feature_names)}
    is_listed = np.isin(found.columns, columns) & np.array([n in place for n in found.names], bool)
    frames = []
    for k in range(model.target.outputs):
        ranked = found.ranked(k)
        if is_short:  # A term that the sampled rows lack comes last.
            ranked = np.append(ranked, np.setdiff1d(np.flatnonzero(theta[used, k]), ranked))
        chosen = ranked[is_listed[ranked]][:MAX_TERMS]
        names = [found.names[at] for at in chosen]
        frame = _frame(model, k, names, theta[[place[name] for name in names], k])
        frames.append(
            frame.with_columns(share=found.shares[chosen], effect=found.effects[chosen, k])
        )
    return pl.concat(frames)


def other_weights(model: Model) -> pl.DataFrame:
    """The intercept, and the weights in use that belong to no term of a text."""
    member, names = model.members[0], model.encoding.feature_names
    used = np.flatnonzero(~model.encoding.features.is_term & member.input_weights.any(axis=1))
    # The ordinal loss has cut points in its place.
    first = int(not model.hypothesis.intercept or model.loss.is_ordinal)
    names = [INTERCEPT, *(names[j] for j in used)][first:]
    theta = np.vstack([member.output_biases, member.input_weights[used]])[first:]
    return pl.concat(_frame(model, k, names, own) for k, own in enumerate(theta.T))


def _frame(model: Model, output: int, names: list[str], estimates: Any) -> pl.DataFrame:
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
