"""A synthetic background for Shapley values, from a model's summary of its training columns.

It is a Latin hypercube sample (McKay, Beckman and Conover, 1979): each column is drawn by inverse
transform from evenly spaced probabilities, in an order that has little correlation with the others.
"""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import polars as pl
from scipy import sparse

from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.warning import silenced
from minrisk.tables.drift.profile import FIRST_BIN, GAPS, QUANTILES, SPECIAL_BIN, Profile
from minrisk.tables.encoding.calendar import CYCLES, cycle_of, phases
from minrisk.tables.encoding.columns import CATEGORICAL, NUMERIC, Column
from minrisk.tables.encoding.input_warnings import deferred_warnings
from minrisk.tables.text.vocabulary import Vocabulary

ROWS, CANDIDATES = 2 * QUANTILES, 200
# Stands for a pooled level whose name the model does not keep.
UNLISTED = "(unlisted level)"


def synthetic_background(model: Model, profile: Profile) -> Matrix:
    """Encoded rows in which each column is spread as in training, independently of the others."""
    encoding, rng = model.encoding, np.random.default_rng(0)
    uniforms = _latin_hypercube(rng)
    cells: list[pl.Series] = [pl.Series([None] * ROWS, dtype=pl.Float64)] * encoding.inputs.count
    for k, j in enumerate(encoding.of_kinds(*NUMERIC)):
        counts = profile.counts[j]
        weights = [*counts[:FIRST_BIN], *np.full(QUANTILES, counts[FIRST_BIN:].sum() / QUANTILES)]
        values = np.array([np.nan, profile.modes[k], *profile.quantiles[k]])
        column, draws = encoding.column(j), next(uniforms)
        places = _inverse_cdf(np.array(weights), draws)
        drawn = values[places]
        if column.calendar and (rows := places >= FIRST_BIN).any():
            drawn[rows] = _spread_dates(column, profile.quantiles[k], drawn[rows], draws[rows])
        cells[j] = _as_series(column, drawn)
    for k, j in enumerate(encoding.of_kinds(*CATEGORICAL)):
        column, common = encoding.column(j), profile.levels[k][profile.levels[k] >= 0]
        known = column.known + (UNLISTED,) * column.unlisted
        others = np.setdiff1d(np.arange(len(known)), common)
        places = _inverse_cdf(profile.counts[j], next(uniforms))
        levels: list[str | None] = [None] * ROWS
        for row in np.flatnonzero(places != GAPS):
            is_rare = places[row] in (SPECIAL_BIN, FIRST_BIN)
            code = rng.choice(others) if is_rare else common[places[row] - FIRST_BIN - 1]
            levels[row] = known[code]
        cells[j] = pl.Series(levels, dtype=pl.String)
    table = pl.DataFrame(dict(zip(encoding.inputs.labels, cells, strict=True)))
    with silenced(), deferred_warnings():
        rows = model.encode(table)
    if not encoding.with_terms:
        return as_dense(rows)
    rows = as_dense(rows)
    for j in encoding.with_terms:
        column, is_drawn = encoding.column(j), np.array([cell == UNLISTED for cell in cells[j]])
        if column.kind == "text":
            is_drawn = _inverse_cdf(profile.counts[j], next(uniforms)) != GAPS
        assert column.vocabulary is not None
        rows[np.ix_(is_drawn, encoding.terms_of(j))] = _texts(column.vocabulary, rng)[is_drawn]
    rows = sparse.csr_array(rows)
    return encoding.products.recompute(rows) if encoding.products else rows


def _texts(vocabulary: Vocabulary, rng: np.random.Generator) -> Array:
    """The model keeps no text. So each word and pair is put in as many rows as its frequency calls
    for, and the words bring their n-grams.
    """
    shares, is_word = vocabulary.shares, ~(vocabulary.is_pair | vocabulary.is_ngram)
    uniforms = rng.permuted((np.arange(ROWS)[:, None] + rng.random(len(shares))) / ROWS, axis=0)
    is_drawn = uniforms < shares
    texts = [" ".join(compress(vocabulary.terms, row)) for row in (is_drawn & is_word).tolist()]
    _, counts, brought = vocabulary.by_word(texts)
    drawn = np.where(vocabulary.is_ngram, as_dense(counts @ brought), is_drawn)
    return as_dense(vocabulary.weighted(sparse.csr_array(drawn)))


def _latin_hypercube(rng: np.random.Generator) -> Iterator[Array]:
    """Evenly spaced probabilities, each time in the order least correlated with the last few."""
    centred, last = (np.arange(ROWS) + 0.5) / ROWS - 0.5, np.empty((0, ROWS))
    while True:
        candidates = rng.permuted(np.tile(centred, (CANDIDATES, 1)), axis=1)
        best = candidates[np.square(candidates @ last.T).sum(axis=1).argmin()]
        last = np.vstack([last, best])[-ROWS:]
        yield best + 0.5


def _inverse_cdf(weights: Array, uniforms: Array) -> Array:
    return np.asarray(np.cumsum(weights, dtype=np.float64).searchsorted(uniforms * weights.sum()))


def _spread_dates(column: Column, quantiles: Array, days: Array, uniforms: Array) -> Array:
    """Twelve quantiles miss many months, so each row moves by whole days to a date between them."""
    levels = (np.argsort(np.argsort(uniforms)) + 0.5) / len(uniforms)
    between = np.interp(levels, (np.arange(QUANTILES) + 0.5) / QUANTILES, quantiles)
    days = days + np.round(between - days)
    for part in (part for part in column.calendar if cycle_of(part) == "weekday"):
        is_seen = np.isin(CYCLES["weekday"][1], part.levels)
        while (unseen := ~is_seen[phases("weekday", days)]).any():
            days = days + unseen
    return np.asarray(days)


def _as_series(column: Column, values: Array) -> pl.Series:
    if column.kind != "date":
        return pl.Series(values, nan_to_null=True)
    milliseconds = pl.Series(np.round(values * 86_400_000), nan_to_null=True)
    return milliseconds.cast(pl.Int64).cast(pl.Datetime("ms"))
