"""Explains a row's score by Shapley values: chooses the background, the output and the method."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse

from minrisk.analysis.drift import NO_PROFILE
from minrisk.analysis.explanation import shapley
from minrisk.analysis.explanation.background import synthetic_background
from minrisk.analysis.explanation.players import Players, has_null_players
from minrisk.analysis.explanation.words import WordParts
from minrisk.model import Fitted, Model, as_model
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import listing, named
from minrisk.runtime.limits import MAX_COLUMNS
from minrisk.tables.encoding import Encoding
from minrisk.tables.encoding.columns import LEFT_OUT
from minrisk.tables.frames.table import is_sparse
from minrisk.targets import as_binary, as_labels

# A network is compared with at most this many background rows, since each takes a pass.
MAX_BACKGROUND = 200
# Rows are explained so many at a time that they have about this many encoded cells.
BLOCK_CELLS, BLOCK_ROWS = 2**22, 2048
# A sampled permutation walks through all of a block's players, so wide rows bring about this many.
SAMPLED_PLAYERS = 256
DEFAULT_TERMS = 30


def contributions(
    model: Fitted, X: Any, background: Any = None, *, output: Any = None, terms: int | None = None
) -> pl.DataFrame:
    """Split each row's score among the input columns, and with `terms` among the words of a text.

    A linear model gets the exact Shapley values. A network's are estimated from sampled orders of
    the columns (Štrumbelj and Kononenko, 2014), and a large convolutional one gets integrated
    gradients. They say what the model does with a column, not what the column causes.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted model.
    X : frame, array, sparse matrix or dicts, of shape (n_rows, n_columns)
        The rows to explain.
    background : frame, array or sparse matrix, optional
        The rows to compare with, of which a network takes up to 200, and a large convolutional one
        as few as 8. By default, a summary of the training columns stands in for them, or for sparse
        rows one of zeros.
    output : label, optional
        The class, target or quantile whose score is split. Of two classes, the default is the
        higher in a declared order, or else `classes_[1]`. Of more, it is the one predicted for
        each row.
    terms : int, optional
        How many words and pairs of words get a column of their own, such as "review has terrible":
        those with the largest parts in these rows. A text's own column keeps the rest of its part.
        The default is 0, or 30 if the model has nothing but text that it recognised by itself.

    Returns
    -------
    polars.DataFrame of shape (n_rows, 1 + n_columns + n_terms)
        `baseline`, the background's mean score, then each input column, and then any terms, largest
        first. A row sums to its score before any link, offset or exposure, such as its log-odds.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = pl.DataFrame({"rooms": [2, 4, 3, 3], "floor": [0, 2, 4, 2]}), [20, 42, 34, 32]
    >>> model = Regressor(regularizer=None).fit(X, y)
    >>> contributions(model, X[:1]).select(pl.all().round(6)).to_dicts()
    [{'baseline': 32.0, 'rooms': -10.0, 'floor': -2.0}]
    """
    fitted = as_model(model)
    terms = _default_terms(fitted.encoding) if terms is None else terms
    if isinstance(terms, bool) or not (isinstance(terms, Integral) and int(terms) >= 0):
        raise ValueError(f"terms must be a whole number from 0 on, such as 20, not {terms!r}.")
    if fitted.encoding.inputs.count + terms > MAX_COLUMNS:
        raise ValueError(f"A frame of contributions can have up to {MAX_COLUMNS:,} columns.")
    encoded, names = fitted.encode(X), list(fitted.encoding.inputs.labels)
    explainer = Explainer.of(fitted, background, is_sparse=is_sparse(fitted.encoding.table(X)))
    directions = _directions(fitted, fitted.scores_of(encoded), output)
    baseline, parts = explainer.explain(encoded, directions)
    if terms and fitted.encoding.with_terms:
        words = explainer.words(X, encoded)
        named_terms, parts = _with_terms(parts, words, words.along(directions), terms)
        names += [_unused_name(name, names) for name in named_terms]
    names.insert(0, _unused_name("baseline", names))
    return pl.DataFrame(np.column_stack([baseline, parts]), names, orient="row")


def _default_terms(encoding: Encoding) -> int:
    """Programs count on a column for each input. But of text alone, that would explain nothing."""
    options, texts = encoding.options, encoding.of_kinds("text")
    is_all = len(texts) + len(encoding.of_kinds(*LEFT_OUT)) == encoding.inputs.count
    return DEFAULT_TERMS if is_all and options and not encoding.inputs.find(options.text) else 0


def _with_terms(
    parts: Array, words: WordParts, values: Array, count: int
) -> tuple[list[str], Array]:
    """Moves the parts of the leading words out of their texts' columns, into further ones."""
    sizes = np.bincount(words.codes, np.square(values), len(words.names))
    leading = np.argsort(-sizes, kind="stable")[: min(count, np.count_nonzero(sizes))]
    places = np.full(len(sizes), -1)
    places[leading] = parts.shape[1] + np.arange(len(leading))
    parts, moved = np.pad(parts, [(0, 0), (0, len(leading))]), places[words.codes] >= 0
    parts[words.rows[moved], places[words.codes[moved]]] = values[moved]
    np.subtract.at(parts, (words.rows[moved], words.columns[moved]), values[moved])
    return [words.names[k] for k in leading], parts


def _unused_name(name: str, others: list[str]) -> str:
    while name in others:
        name += "_"
    return name


@dataclass(frozen=True)
class Explainer:
    """`background` has encoded rows. For a linear model it is a single one, of their means."""

    model: Model
    background: Matrix

    @classmethod
    def of(cls, model: Model, given: Any, *, is_sparse: bool) -> Self:
        # Each background row takes a pair of permutations, and a costly network affords few.
        affordable = shapley.affordable_permutations(model)
        limit = MAX_BACKGROUND if affordable == shapley.PERMUTATIONS else affordable // 2
        if given is not None:
            rows = model.encode(given)
            if model.hypothesis.is_linear:
                return cls(model, np.asarray(rows.mean(axis=0, dtype=np.float64))[None])
            sample = np.random.default_rng(0).permutation(rows.shape[0])[:limit]
            return cls(model, rows[sample])
        if (profile := model.profile) is not None:
            if profile.means is None:
                return cls(model, synthetic_background(model, profile)[:limit])
            return cls(model, profile.means[None])
        if is_sparse:
            zeros = np.zeros if model.hypothesis.is_linear else sparse.csr_array
            return cls(model, zeros((1, len(model.encoding.features.sources))))
        raise ValueError(f"{NO_PROFILE} Give some rows to compare with, as {named('background')}.")

    def explain(self, X: Matrix, directions: Array) -> tuple[Array, Array]:
        """Each encoded row's baseline, and the Shapley value of each input column."""
        parts = np.zeros((X.shape[0], self.model.encoding.inputs.count))
        for rows, players, values in self.blocks(X, directions):
            parts[rows, players.columns] = values
        return directions @ self.model.scores_of(self.background).mean(axis=0), parts

    def blocks(self, X: Matrix, directions: Array) -> Iterator[tuple[slice, Players, Array]]:
        """Runs of the encoded rows, each with its players and their Shapley values."""
        model, background, hypothesis = self.model, self.background, self.model.hypothesis
        is_stack = hypothesis.has_output_layer and (hypothesis.hidden_layers() or [None])[0]
        method: Callable[[Model, Matrix, Matrix, Array, Players], Array]
        if hypothesis.is_linear:
            method = shapley.linear_shapley
        elif is_stack and not model.encoding.products:
            method = shapley.network_shapley
        elif shapley.has_too_many_pixels(model):
            method = shapley.aumann_shapley
        else:
            method = shapley.sampled_shapley
        size = self._block_rows(X)
        for start in range(0, X.shape[0], size):
            rows = slice(start, min(start + size, X.shape[0]))
            players = Players.of(model, block := X[rows], background)
            if len(players):
                yield rows, players, method(model, block, background, directions[rows], players)
            else:
                yield rows, players, np.zeros((block.shape[0], 0))

    def words(self, X: Any, encoded: Matrix) -> WordParts:
        """The parts of the words in these rows, which their columns' Shapley values include."""
        means = np.asarray(self.background.mean(axis=0, dtype=np.float64))
        return WordParts.of(self.model, self.model.with_unused_columns(X), encoded, means)

    def _block_rows(self, X: Matrix) -> int:
        encoding, hypothesis = self.model.encoding, self.model.hypothesis
        if has_null_players(self.model, X):
            # The background's players are in every block, and each row brings some of its own.
            shared = len(Players.of(self.model, X[:0], self.background))
            each = np.clip(X.nnz / max(X.shape[0], 1), 1, encoding.inputs.count)
            own = math.sqrt(BLOCK_CELLS * each) if hypothesis.is_linear else SAMPLED_PLAYERS
            own = max(own, shared)
            return int(np.clip(min(own / each, BLOCK_CELLS / (own + shared)), 1, BLOCK_ROWS))
        width = int(np.sum(~encoding.features.is_term)) + len(encoding.with_terms)
        if sparse.issparse(X) and (hypothesis.is_linear or encoding.products):
            width = max(encoding.inputs.count, X.nnz // max(X.shape[0], 1))
        # The terms of a text stay sparse, but for those that are inputs of a stack of layers.
        if encoding.with_terms and hypothesis.hidden_layers() and not encoding.products:
            width = max(width, len(hypothesis.sources(self.background.shape[1])))
        return int(np.clip(BLOCK_CELLS // width, 1, BLOCK_ROWS))


def _directions(model: Model, scores: Array, output: Any) -> Array:
    """For each row, the weights of the outputs in the score that is to be split."""
    target, count = model.target, len(scores)
    noun, labels = target.output_labels()
    is_of_classes = target.is_single_label and not model.loss.is_ordinal
    labels = as_labels(target).classes.tolist() if is_of_classes else labels
    if output is not None:
        if not (matches := [k for k, label in enumerate(labels) if str(label) == str(output)]):
            raise ValueError(f"output must be one of {listing(labels, 10)}, not {output!r}.")
        places = np.full(count, matches[0])
        if model.loss.levels:  # A row's quantiles are sorted, so each may come from any output.
            places = scores.argsort(axis=1)[:, matches[0]]
    elif is_of_classes:
        places = scores.argmax(axis=1) if len(labels) > 2 else np.ones(count, np.int64)
    elif len(labels) > 1:
        raise ValueError(
            f"The model has a score for each {noun}. Name one of {listing(labels, 10)} as output."
        )
    else:
        places = np.zeros(count, np.int64)
    return one_hot_directions(model, places)


def one_hot_directions(model: Model, places: Array) -> Array:
    """The directions of the outputs or, of two classes, the classes at these places."""
    target = model.target
    if as_binary(target) and not model.loss.is_ordinal:
        return np.outer(2.0 * places - 1, [-1, 1][-target.outputs :])
    return np.asarray(1.0 * (places[:, None] == np.arange(target.outputs)))
