"""Reason codes: the columns and words with the largest Shapley values for each row's prediction."""

from typing import Any

import numpy as np
import polars as pl

from minrisk.analysis.explanation.contributions import Explainer, one_hot_directions
from minrisk.analysis.explanation.words import ranks_in_rows
from minrisk.model import Model
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import named
from minrisk.tables.encoding.input_warnings import deferred_warnings


def check_reasons(model: Model, count: Any) -> None:
    if not (isinstance(count, int) and count >= 1):
        raise ValueError(f"{named('reasons')} must be a whole number from 1 on, not {count!r}.")
    if model.target.outputs > 1 and not model.target.is_single_label:
        raise ValueError(
            f"{named('reasons')} needs a model with one prediction for each row. In Python, "
            "contributions explains one output of several."
        )


def reason_codes(
    explainer: Explainer, X: Any, predicted: Array, count: int, *, terms: bool
) -> dict[str, Any]:
    """The columns `reason_1`, `contribution_1` and so on. With `terms`, a text counts word by word.

    A class's reasons are those that raise its score most. A number's are the largest either way.
    """
    model = explainer.model
    with deferred_warnings():  # The predictions have already warned of any.
        encoded = model.encode(X)
    by_class = model.target.is_single_label and not model.loss.is_ordinal
    outputs = predicted if by_class else np.zeros(len(predicted), np.int64)
    directions, used = one_hot_directions(model, outputs), np.flatnonzero(model.support)
    texts = [j for j in model.encoding.with_terms if terms and model.support[j]]
    labels, of_text = (
        model.encoding.inputs.labels,
        set(texts) & set(model.encoding.of_kinds("text")),
    )
    # Every batch must have the same columns, however many words its rows have.
    count = count if texts else min(count, len(used))
    names = np.full((len(predicted), count), None)
    values = np.full(names.shape, np.nan)
    for run, players, values_of_players in explainer.blocks(encoded, directions):
        block = np.arange(run.start, run.stop)
        # Null players have the value 0, which may still be among a row's largest.
        null = np.setdiff1d(used[: count + len(players)], players.columns)[:count]
        inputs = np.union1d(players.columns, np.append(null, np.array(texts, np.int64)))
        parts = np.zeros((len(block), len(inputs)))
        parts[:, inputs.searchsorted(players.columns)] = values_of_players
        words = explainer.words(X[block], encoded[block]) if texts else None
        if words:
            of_words = words.along(directions[block])
            np.subtract.at(parts, (words.rows, inputs.searchsorted(words.columns)), of_words)
        among = np.flatnonzero(model.support[inputs])
        sizes = parts[:, among] if by_class else np.abs(parts[:, among])
        codes = among[np.argsort(-sizes, axis=1, kind="stable")[:, :count]]
        rows, codes = np.repeat(np.arange(len(block)), codes.shape[1]), codes.ravel()
        found = parts[rows, codes]
        known = [labels[j] + " (absent terms)" * (j in of_text) for j in inputs.tolist()]
        if words:
            rows, codes = np.append(rows, words.rows), np.append(codes, len(known) + words.codes)
            found, known = np.append(found, of_words), known + words.names
        ranks = ranks_in_rows(rows, found if by_class else np.abs(found))
        kept = np.flatnonzero(ranks < count)
        cells = block[rows[kept]], ranks[kept]
        names[cells], values[cells] = [known[k] for k in codes[kept].tolist()], found[kept]
    columns = dict[str, Any]()
    for k in range(count):
        columns[f"reason_{k + 1}"] = pl.Series(names[:, k].tolist(), dtype=pl.String)
        columns[f"contribution_{k + 1}"] = pl.Series(values[:, k], nan_to_null=True)
    return columns
