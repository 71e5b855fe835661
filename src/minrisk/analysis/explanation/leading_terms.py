"""Which words matter most in a set of rows, and which way they act.

A word's effect is its mean part in the scores of the rows that have it. Words are ranked by
`share of the rows × effect²`, which is about the variance that they add to the score. By its weight
alone, a rare word would hide a common one that moves many more predictions.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from minrisk.analysis.explanation.words import WordParts
from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding import Table
from minrisk.tables.encoding.input_warnings import deferred_warnings

# So many rows are sampled. Any other model than a linear one has to score each of their words.
MAX_ROWS, MAX_NONLINEAR_ROWS, MAX_NONLINEAR_ENTRIES = 20_000, 2000, 2**20


@dataclass(frozen=True)
class Sample:
    """Some rows, also encoded, with weights that sum to 1."""

    table: Table
    X: Matrix
    weights: Array

    @classmethod
    def of(cls, model: Model, part: Partition) -> Sample:
        is_linear = model.hypothesis.is_linear
        rows = np.random.default_rng(0).permutation(np.flatnonzero(part.weights))
        rows = rows[: MAX_ROWS if is_linear else MAX_NONLINEAR_ROWS]
        table = model.with_unused_columns(part.X).take(rows)
        with silenced(), deferred_warnings():
            X = model.encode(table.native)
        if not is_linear and X.size > MAX_NONLINEAR_ENTRIES:
            first = np.arange(1 + len(rows) * MAX_NONLINEAR_ENTRIES // (X.size + 1))
            table, X, rows = table.take(first), X[first], rows[first]
        return cls(table, X, part.weights[rows] / part.weights[rows].sum())


@dataclass(frozen=True)
class TermEffects:
    """For each of the `names`: its input column, the share of the rows that have it, and its
    effect on each output.
    """

    names: list[str]
    columns: Array
    shares: Array
    effects: Array

    @classmethod
    def of_words(cls, model: Model, rows: Sample, *, centred: bool = True) -> TermEffects:
        """Of words, with their n-grams, and of pairs. One that a single row has is left out.

        The background is the rows' mean, or unless `centred` an empty text.
        """
        found = WordParts.of(model, rows.table, rows.X, centred * (rows.weights @ rows.X))
        size, codes, own = len(found.names), found.codes, rows.weights[found.rows]
        shares, columns = np.bincount(codes, own, size), np.zeros(size, np.int64)
        columns[codes] = found.columns
        sums = np.column_stack([np.bincount(codes, own * one, size) for one in found.parts.T])
        kept = np.flatnonzero(np.bincount(codes, minlength=size) > 1)
        names = [found.names[k] for k in kept.tolist()]
        return cls(names, columns[kept], shares[kept], sums[kept] / shares[kept, None])

    @classmethod
    def of_weights(cls, model: Model, rows: Sample, places: Array) -> TermEffects:
        """Of some of a linear model's encoded terms, each by itself."""
        X, encoding = sparse.csr_array(rows.X[:, places]), model.encoding
        shares, means = rows.weights @ (X != 0), rows.weights @ X
        rises, names = means / np.maximum(shares, 1e-300) - means, encoding.feature_names
        effects = rises[:, None] * model.members[0].input_weights[places]
        return cls([names[k] for k in places], encoding.features.sources[places], shares, effects)

    def sizes(self, output: int) -> Array:
        """How much each matters to an output."""
        return np.asarray(self.shares * np.square(self.effects[:, output]))
