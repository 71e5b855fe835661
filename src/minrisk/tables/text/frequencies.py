"""Document frequencies: how many rows have each term. Those of parts add up."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from operator import add

import numpy as np

from minrisk.runtime.arrays import Array, Matrix
from minrisk.tables.text.tokens import Texts, Tokens, count_matrix, numbered
from minrisk.tables.text.vocabulary import Vocabulary

# A sum of counts keeps this many terms of each kind, the commonest.
MAX_COUNTED = 200_000
# The Euclidean length of a text's words and pairs, and that of its n-grams. Beside standardised
# numbers and indicators, 2 gave linear models less error than 0.5 or 1, and as little as 3.
LENGTHS = (2.0, 2.0)
DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Frequencies:
    """Terms of one kind, and how many rows and how many different texts have each."""

    terms: list[str]
    rows: Array
    texts: Array

    def only(self, kept: Array) -> Frequencies:
        terms = list(compress(self.terms, kept.tolist()))
        return Frequencies(terms, self.rows[kept], self.texts[kept])

    def commonest(self, limit: int) -> Frequencies:
        """Ties go by the alphabet, so that the order of the rows does not matter."""
        if len(self.terms) <= limit:
            return self
        least = np.partition(self.rows, -limit - 1)[-limit - 1]
        kept, tied = self.rows > least, np.flatnonzero(self.rows == least).tolist()
        kept[sorted(tied, key=self.terms.__getitem__)[: limit - kept.sum()]] = True
        return self.only(kept)

    def __add__(self, other: Frequencies) -> Frequencies:
        terms, codes = numbered(self.terms + other.terms)
        rows = np.bincount(codes, np.append(self.rows, other.rows))
        texts = np.bincount(codes, np.append(self.texts, other.texts))
        return Frequencies(terms, rows, texts).commonest(MAX_COUNTED)


@dataclass(frozen=True)
class TermCounts:
    """The frequencies of words, of pairs and of n-grams, among so many `rows` of text."""

    words: Frequencies
    pairs: Frequencies
    ngrams: Frequencies
    rows: float

    @classmethod
    def of(cls, texts: Texts, rows: Array, *, is_whole: bool = False) -> TermCounts:
        """Each text stands for so many rows. Unless they are the whole, more may be added."""
        least = 2 if is_whole and len(texts.batches) == 1 else 1
        return reduce(add, (cls._of_batch(own, rows[run], least) for run, own in texts.batches))

    @classmethod
    def _of_batch(cls, tokens: Tokens, rows: Array, least: int) -> TermCounts:
        """Pairs are many, so those of fewer rows than the `least` are never spelt out."""

        def frequencies(counts: Matrix) -> tuple[Array, Array]:
            counts.data[:] = 1
            return rows @ counts, np.bincount(counts.indices, minlength=counts.shape[1])

        counts = count_matrix(tokens.rows, tokens.codes, (tokens.count, len(tokens.words)))
        words = Frequencies(tokens.words, *frequencies(counts))
        at, size = tokens.neighbours(words.rows >= least), max(len(tokens.words), 1)
        keys = tokens.codes[at].astype(np.int64) * size + tokens.codes[at + 1]
        keys, codes = np.unique(keys, return_inverse=True)
        found, texts = frequencies(count_matrix(tokens.rows[at], codes, (tokens.count, len(keys))))
        pairs = zip(*np.array(np.divmod(keys[found >= least], size)).tolist(), strict=True)
        names = [f"{tokens.words[first]} {tokens.words[second]}" for first, second in pairs]
        paired = Frequencies(names, found[found >= least], texts[found >= least])
        names, holders, codes = tokens.ngrams
        brought = count_matrix(holders, codes, (len(tokens.words), len(names)))
        return cls(words, paired, Frequencies(names, *frequencies(counts @ brought)), rows.sum())

    @property
    def kinds(self) -> tuple[Frequencies, Frequencies, Frequencies]:
        return self.words, self.pairs, self.ngrams

    def __add__(self, other: TermCounts) -> TermCounts:
        words, pairs, ngrams = map(add, self.kinds, other.kinds)
        return TermCounts(words, pairs, ngrams, self.rows + other.rows)

    def shared(self, *, digits: bool, min_copies: int) -> TermCounts:
        """Without the terms of one text, which teach nothing and may name a person.

        A text keeps those if it has `min_copies` rows. Without `digits` no n-gram has one, since
        the start of a serial number tells the row order.
        """
        words, pairs, ngrams = (k.only((k.texts > 1) | (k.rows >= min_copies)) for k in self.kinds)
        if not digits:
            ngrams = ngrams.only(np.array([not DIGIT.search(one) for one in ngrams.terms], bool))
        return TermCounts(words, pairs, ngrams, self.rows)

    def vocabulary(self, limit: int, *, tfidf: bool) -> Vocabulary:
        """The commonest terms of each kind, or without `tfidf` a bag of the commonest words."""
        words = self.words.commonest(limit)
        if not tfidf:
            return Vocabulary(tuple(sorted(words.terms)))
        known = set(words.terms)
        pairs = self.pairs.only(np.array([known >= {*p.split()} for p in self.pairs.terms], bool))
        kinds = words, pairs.commonest(limit), self.ngrams.commonest(limit)
        found = [one for k in kinds for one in sorted(zip(k.terms, k.rows.tolist(), strict=True))]
        idf = 1 + np.log((1 + self.rows) / (1 + np.array([rows for _, rows in found])))
        return Vocabulary(tuple(term for term, _ in found), idf, LENGTHS)
