"""Splits the part of a text in a row's score among its words and pairs of words.

People read words, so each character n-gram counts for the words of that row which contain it, even
for one that training never saw. Let `δ` be what a word adds to the encoded row: for each term that
it brings, its share of `xₜ − mean xₜ`. In a linear model the word's part is `θᵀδ`, which is the sum
of those Shapley values. In any other it is the mean of two marginal contributions: that of `δ` as
the text's first word, and as its last. That is the Shapley value if words interact only in twos.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix
from minrisk.tables.encoding import Table
from minrisk.tables.frames.values import factorize
from minrisk.tables.text.tokens import numbered, runs_of
from minrisk.tables.text.vocabulary import Vocabulary

BATCH_CHARACTERS = 2**17
# Scoring a text without a word costs its whole length, so only its leading words are tried last.
MAX_REMOVED = 8


@dataclass(frozen=True)
class WordParts:
    """An entry for each word or pair in each row: its row, its input column, its place among the
    `names`, and its `parts` in the scores, of shape (n_entries, n_outputs).
    """

    names: list[str]
    rows: Array
    columns: Array
    codes: Array
    parts: Array

    @classmethod
    def of(cls, model: Model, table: Table, X: Matrix, means: Array) -> WordParts:
        """`X` is the encoded table, and `means` are those of the encoded background."""
        names, none = list[str](), np.empty(0, np.int64)
        found = [(none, none, np.empty((0, model.target.outputs)))]
        for j, run, texts in _texts(model, table):
            column, is_own = model.encoding.column(j), model.encoding.terms_of(j)
            assert column.vocabulary is not None
            block = sparse.csr_array(X[run])
            words, rows, changes = _changes(column.vocabulary, texts, block, is_own, means)
            if not words:
                continue
            if model.hypothesis.is_linear and not model.encoding.products:
                parts = changes @ model.members[0].input_weights
            else:
                parts = _marginal_contributions(model, block, is_own, rows, changes)
            kept = np.flatnonzero(parts.any(axis=1))
            names += [column.term_name(words[k]) for k in kept.tolist()]
            found.append((run.start + rows[kept], np.full(len(kept), j), parts[kept]))
        rows, columns, parts = map(np.concatenate, zip(*found, strict=True))
        distinct, codes = numbered(names)
        return cls(distinct, rows, columns, codes, parts)

    def along(self, directions: Array) -> Array:
        """Each entry's part in one score, for the weights of the outputs in each row's."""
        return np.asarray(np.sum(self.parts * directions[self.rows], axis=1))


def ranks_in_rows(rows: Array, sizes: Array) -> Array:
    """Each entry's rank among those of its row, from 0 for the largest. Ties keep their order."""
    order, ranks = np.lexsort((-sizes, rows)), np.empty(len(rows), np.int64)
    ranks[order] = np.arange(len(rows)) - rows[order].searchsorted(rows[order])
    return ranks


def _texts(model: Model, table: Table) -> Iterator[tuple[int, slice, list[str]]]:
    """Each column that has terms and is in use, in runs of rows with their texts."""
    places = model.encoding.locate(table)
    for j in model.encoding.with_terms:
        if model.support[j]:
            labels, codes = factorize(table, places[j])
            texts = np.array([*labels, ""], object)[codes].tolist()
            runs = runs_of(np.fromiter(map(len, texts), np.int64), BATCH_CHARACTERS)
            yield from ((j, run, texts[run]) for run in runs)


def _changes(
    vocabulary: Vocabulary, texts: list[str], X: Matrix, is_own: Array, means: Array
) -> tuple[list[str], Array, Matrix]:
    """Each word of each text that brings a term, with its row and its `δ`."""
    words, counts, brought = vocabulary.by_word(texts)
    held = sparse.coo_array(counts)
    is_known = np.diff(brought.indptr)[held.col] > 0
    rows, codes, repeats = held.row[is_known], held.col[is_known], held.data[is_known]
    if not len(rows):
        return [], rows, None
    own, totals = brought[codes], counts @ brought
    entries = np.repeat(np.arange(len(rows)), np.diff(own.indptr))
    for matrix in (totals, X):
        matrix.sum_duplicates()  # Sorted rows are searched by bisection.
    at, places = rows[entries], np.flatnonzero(is_own)[own.indices]
    shares = own.data.astype(np.float64) * repeats[entries] / totals[at, own.indices]
    values = shares * (X[at, places] - means[places])
    changes = sparse.csr_array((values, places, own.indptr), (len(rows), X.shape[1]))
    return [words[code] for code in codes.tolist()], rows, changes


def _marginal_contributions(
    model: Model, X: Matrix, is_own: Array, rows: Array, changes: Matrix
) -> Array:
    """The row's other columns stay as they are."""
    products, count = model.encoding.products, len(rows)

    def scores(encoded: Matrix) -> Array:
        return model.scores_of(products.recompute(encoded) if products else encoded)

    empty, whole = sparse.csr_array(X * ~is_own), model.scores_of(X)
    empty.eliminate_zeros()
    parts = scores(empty[rows] + changes) - scores(empty)[rows]
    leading = np.flatnonzero(ranks_in_rows(rows, np.abs(parts).sum(axis=1)) < MAX_REMOVED)
    as_last = whole[rows[leading]] - scores(X[rows[leading]] - changes[leading])
    parts[leading] = (parts[leading] + as_last) / 2
    # Together they must come to the effect of all words. What is left over goes by their sizes.
    sums = sparse.csr_array((np.ones(count), (rows, np.arange(count))), (X.shape[0], count))
    excess = whole - scores(X - sums @ changes) - sums @ parts
    return np.asarray(
        parts + abs(parts) / np.maximum(sums @ abs(parts), 1e-300)[rows] * excess[rows]
    )
