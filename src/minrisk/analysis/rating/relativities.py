"""The logarithms of a tariff: its base rate, and then the relativity of each level of each factor.

A level stands for the mean of the model's score over its rows, weighted by exposure. In a linear
model that is the score of their mean encoded columns, so each logarithm is a contrast of the
weights. In any other it is a partial dependence of the score (Friedman, 2001, "Greedy function
approximation").
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from minrisk.analysis.explanation.effects import EncodedRows
from minrisk.analysis.rating.factors import Factor
from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Partition

# A factor's levels share about so many rows to score, within these limits for each.
ROWS_PER_FACTOR, MIN_ROWS, MAX_ROWS = 20_000, 50, 2000
# Means that differ by less than this share are equal but for rounding.
ROUNDING = 1e-11


@dataclass(frozen=True)
class Cells:
    """Of two factors that interact: the pairs of levels that occur, and each row's among them."""

    first: Factor
    second: Factor
    first_levels: Array
    second_levels: Array
    codes: Array

    @classmethod
    def of(cls, first: Factor, second: Factor, exposure: Array) -> Self:
        keys = first.codes * len(second.levels) + second.codes
        used = np.unique(keys[exposure > 0])
        codes = np.where(exposure > 0, np.searchsorted(used, keys), 0)
        return cls(first, second, *np.divmod(used, len(second.levels)), codes)

    @property
    def name(self) -> str:
        return f"{self.first.name}:{self.second.name}"

    @property
    def levels(self) -> list[str]:
        pairs = zip(self.first_levels.tolist(), self.second_levels.tolist(), strict=True)
        return [f"{self.first.levels[a]} & {self.second.levels[b]}" for a, b in pairs]

    @property
    def is_base(self) -> Array:
        return self.first.is_base[self.first_levels] | self.second.is_base[self.second_levels]


def linear_contrasts(
    model: Model, part: Partition, exposure: Array, factors: list[Factor], cells: list[Cells]
) -> Matrix:
    """Sparse rows that multiply the weights and then the intercept. The `cells` come last.

    A level is compared with its base at the other factors' bases, and a cell has what its two
    levels then leave. What is no factor, such as text, is at its mean.
    """
    encoding = model.encoding
    with silenced():
        X = model.encode(part.X)
    products, sources = encoding.products, encoding.features.sources
    width = products.width if products else X.shape[1]
    base, changes = np.asarray(exposure @ X)[:width] / exposure.sum(), {}
    for factor in factors:
        own = slice(*np.searchsorted(sources, [factor.position, factor.position + 1]))
        means = sparse.csr_array(factor.shares(exposure) @ X[:, own])
        base[own] = as_dense(means[[factor.base]])[0]
        at_base = means[np.full(means.shape[0], factor.base)]
        change = means - at_base
        change = sparse.csr_array(change * (abs(change) > ROUNDING * abs(at_base)))
        stored = change.data, change.indices + own.start, change.indptr
        changes[factor.position] = sparse.csr_array(stored, (means.shape[0], width))
    main = sparse.vstack(list(changes.values()), "csr")
    blocks = [[base[None]], [main]]
    if products:
        a, b = products.factors
        blocks[0].append((base[a] * base[b])[None])
        blocks[1].append(main[:, a] * base[b] + main[:, b] * base[a])
        for one in cells:
            both = changes[one.first.position][one.first_levels]
            both += changes[one.second.position][one.second_levels]
            blocks.append([sparse.csr_array(both.shape), both[:, a] * both[:, b]])
    weights = sparse.block_array([list(map(sparse.csr_array, row)) for row in blocks])
    intercept = sparse.eye_array(weights.shape[0], 1) * bool(model.hypothesis.intercept)
    contrasts = sparse.hstack([weights, intercept], "csr")
    contrasts.eliminate_zeros()
    return contrasts


def sampled_logs(model: Model, part: Partition, exposure: Array, factors: list[Factor]) -> Array:
    """For any hypothesis. The base rate gives the tariff the same mean score as the model."""
    with silenced():
        rows = EncodedRows(model, model.encode(part.X))
    base, logs = np.average(rows.scores()[:, 0], weights=exposure), []
    for factor in factors:
        means = np.concatenate(list(_partial_dependence(rows, exposure, factor)))
        logs.append(means - means[factor.base])
        base -= np.average(logs[-1][factor.codes], weights=exposure)
    return np.concatenate([[base], *logs])


def _partial_dependence(rows: EncodedRows, exposure: Array, factor: Factor) -> Iterator[Array]:
    """Of a few levels at a time. Each gives its own values to the same sample of the rows."""
    levels = len(factor.levels)
    size = int(np.clip(ROWS_PER_FACTOR // levels, MIN_ROWS, MAX_ROWS))
    # Systematic samples, in proportion to exposure.
    steps, order = (np.arange(size) + 0.5) / size, np.argsort(factor.codes, kind="stable")
    background = np.searchsorted(exposure.cumsum(), steps * exposure.sum())
    background = np.random.default_rng(0).permutation(background)
    shares = (exposure / np.bincount(factor.codes, exposure)[factor.codes])[order].cumsum()
    for some in np.array_split(np.arange(levels), -(-levels * size // MAX_ROWS)):
        donors = rows.take(order[np.searchsorted(shares, np.ravel(some[:, None] + steps))])
        scores = rows.take(np.tile(background, len(some))).scores_with(donors, factor.position)
        yield scores.reshape(len(some), size).mean(axis=1, dtype=np.float64)
