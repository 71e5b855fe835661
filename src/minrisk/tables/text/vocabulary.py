"""Text as TF-IDF weights of its terms: words, pairs of words, and character n-grams.

A term that a text has c times weighs (1 + ln c) · idf, where idf = 1 + ln((1 + n) / (1 + d)) if d
of n training texts have it. Each text's weights are then scaled to a fixed Euclidean length
(Manning, Raghavan and Schütze, 2008, Introduction to Information Retrieval, chapter 6).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix
from minrisk.tables.text.tokens import (
    Texts,
    Tokens,
    count_matrix,
    ngrams,
    prepared,
    runs_of,
    split_words,
)

# So little text is encoded sooner row by row. Of more, this many words are weighed at a time.
FEW_TEXTS, FEW_CHARACTERS, BLOCK_WORDS = 8, 2000, 2**15


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The `terms` are words ("good"), then pairs ("not good"), then n-grams ("goo*", "*ood*").

    In each text the words and pairs together get the first of the `lengths`, and the n-grams the
    second. Without `idf` it is a bag of words: a term is 1 if the text has it. `is_basic` says how
    words are split.
    """

    terms: tuple[str, ...]
    idf: Array | None = None
    lengths: tuple[float, float] = (1.0, 1.0)
    is_basic: bool = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self._key() == other._key()

    def __hash__(self) -> int:
        return len(self.terms)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.terms):,} terms)"

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def is_ngram(self) -> Array:
        return np.array(["*" in term for term in self.terms], bool)

    @cached_property
    def is_pair(self) -> Array:
        return np.array([" " in term for term in self.terms], bool)

    def words(self, text: str) -> list[str]:
        """All those of a text, in order, whether they are terms or not."""
        return split_words(prepared(text, basic=self.is_basic), basic=self.is_basic)

    def by_word(self, texts: Sequence[str]) -> tuple[list[str], Matrix, Matrix]:
        """The words of some texts, whether they are terms or not, and their pairs that are.

        With them come their counts in each text, and the counts of the terms that each brings.
        """
        tokens = Tokens.of(texts, basic=self.is_basic)
        counts, brought, pairs = self._factors(tokens)
        return tokens.words + [self.terms[k] for k in pairs.tolist()], counts, brought

    @property
    def shares(self) -> Array:
        """About what share of the training texts had each term. A bag of words keeps none."""
        return np.zeros(len(self.terms)) if self.idf is None else np.exp(1 - self.idf)

    def weighted(self, counts: Matrix, dtype: DTypeLike = np.float64) -> Matrix:
        """The rows of texts that have these counts of the terms."""
        weights = self._weights(counts.data, counts.indices, np.diff(counts.indptr))
        entries = weights.astype(dtype, copy=False), counts.indices, counts.indptr
        return sparse.csr_array(entries, counts.shape)

    def row(self, text: str) -> tuple[Array, Array]:
        """The positions and weights of one text's terms. `matrix` is quicker for many."""
        words = self.words(text)
        terms = chain(words, map(" ".join, pairwise(words)), *map(ngrams, words))
        counts = Counter(map(self._positions.get, terms, repeat(-1)))
        del counts[-1]
        places = np.fromiter(ordered := sorted(counts), np.int32)
        values = np.fromiter(map(counts.__getitem__, ordered), float)
        return places, self._weights(values, places, np.array([len(counts)]))

    def matrix(self, texts: Texts, dtype: DTypeLike = np.float64) -> Matrix:
        """A sparse row for each text, and a last one without terms, for the code -1."""
        strings, width = texts.strings, len(self.terms)
        if len(strings) <= FEW_TEXTS and sum(map(len, strings)) <= FEW_CHARACTERS:
            places, values = zip(*map(self.row, [*strings, ""]), strict=True)
            starts = np.cumsum([0, *map(len, places)], dtype=np.int32)
            entries = np.concatenate(values, dtype=dtype), np.concatenate(places), starts
            return sparse.csr_array(entries, (len(places), width))
        blocks = []
        for _, tokens in (Texts(strings, True) if self.is_basic else texts).batches:
            counts, brought, _ = self._factors(tokens)
            for run in runs_of(np.diff(counts.indptr), BLOCK_WORDS):
                # Transposing sorts each row's terms in linear time.
                blocks.append(self.weighted((counts[run] @ brought).tocsc().tocsr(), dtype))
        return sparse.vstack([*blocks, sparse.csr_array((1, width), dtype=dtype)], format="csr")

    def _factors(self, tokens: Tokens) -> tuple[Matrix, Matrix, Array]:
        """The matrices of `by_word`, and the positions among the terms of their pairs."""
        words, (keys, places) = self.find(tokens.words), self._pairs
        # A pair is a term only if its words are.
        at = tokens.neighbours((words >= 0) & bool(len(keys)))
        wanted = self._pair_keys(words[tokens.codes[at]], words[tokens.codes[at + 1]])
        found = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        at, found = at[is_term := keys[found] == wanted], found[is_term]
        occurs = np.bincount(found, minlength=len(keys)) > 0
        codes = (len(words) - 1 + np.cumsum(occurs, dtype=np.int32))[found]
        held = np.append(tokens.rows, tokens.rows[at]), np.append(tokens.codes, codes)
        own = np.append(words, places[occurs])
        counts = count_matrix(*held, (tokens.count, len(own)))
        units = np.arange(len(own), dtype=np.int32)
        if self.is_ngram.any():
            names, holders, codes = tokens.ngrams
            units, own = np.append(units, holders), np.append(own, self.find(names)[codes])
        return counts, count_matrix(units, own, (counts.shape[1], len(self.terms))), places[occurs]

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """Their keys in order, and their positions among the terms."""
        places = np.flatnonzero(self.is_pair).astype(np.int32)
        words = self.find([word for k in places.tolist() for word in self.terms[k].split(" ")])
        order = np.argsort(keys := self._pair_keys(words[::2], words[1::2]))
        return keys[order], places[order]

    def _pair_keys(self, firsts: Array, seconds: Array) -> Array:
        return np.asarray(firsts.astype(np.int64) * len(self.terms) + seconds)

    def _weights(self, counts: Array, places: Array, sizes: Array) -> Array:
        """From the counts of the terms at these places, of which each text has so many."""
        if self.idf is None:
            return np.ones(len(counts))
        weights = np.log(counts, dtype=np.float64)
        weights += 1
        weights *= self.idf[places]
        parts = np.repeat(2 * np.arange(len(sizes)), sizes) + self.is_ngram[places]
        norms = np.sqrt(np.bincount(parts, weights * weights, 2 * len(sizes)))
        # No weight is below 1, so only the norm of a part without terms is.
        weights *= (self.lengths / np.maximum(norms, 1).reshape(-1, 2)).ravel()[parts]
        return weights

    def find(self, terms: list[str]) -> Array:
        """The position of each, or -1."""
        return np.fromiter(map(self._positions.get, terms, repeat(-1)), np.int32, len(terms))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {term: position for position, term in enumerate(self.terms)}

    def _key(self) -> tuple[object, ...]:
        idf = None if self.idf is None else self.idf.tobytes()
        return self.terms, idf, self.lengths, self.is_basic
