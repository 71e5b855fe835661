"""Gives the columns of text their vocabularies, within one bound for the whole table."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from minrisk.runtime.warning import warn
from minrisk.tables.encoding.categorical import TruncationWarning
from minrisk.tables.encoding.columns import Column
from minrisk.tables.encoding.description import encoder_option, share
from minrisk.tables.encoding.guessing import RARE_ROWS, left_out_notice
from minrisk.tables.encoding.summary import TableSummary
from minrisk.tables.text.frequencies import Frequencies, TermCounts

# By default, the most terms of each kind in a column, and the most of all kinds in a table.
MAX_WORDS, MAX_TERMS = 10_000, 100_000


def with_terms(
    columns: Mapping[int, Column], summary: TableSummary, max_words: int | None, *, tfidf: bool
) -> dict[int, Column]:
    """The columns at these positions, with their vocabularies."""
    if not columns:
        return {}
    totals = {j: summary.column(j).count_terms(is_whole=True) for j in columns}
    counts = dict[int, TermCounts]()
    for j, own in totals.items():
        # A category keeps its repeated levels by name, so their terms tell nothing more.
        is_stated, has_levels = j in summary.stated, columns[j].kind == "nominal"
        min_copies = 2 if is_stated or has_levels else RARE_ROWS
        counts[j] = own.shared(digits=is_stated, min_copies=min_copies)
    limit, found = max_words or (_default_limit(counts) if tfidf else MAX_WORDS), {}
    for j, column in columns.items():
        if max_words or not tfidf:
            _warn_of_lost_words(column.name, counts[j].words, totals[j].words.rows.sum(), limit)
        vocabulary = counts[j].vocabulary(limit, tfidf=tfidf)
        if vocabulary.terms or column.kind == "nominal":
            found[j] = replace(column, vocabulary=vocabulary if vocabulary.terms else None)
        elif j in summary.stated:
            raise ValueError(
                f"Column {column.name!r} has no word that occurs in two rows. Drop it."
            )
        else:
            warn(left_out_notice(column.name, "identifier", is_number=False))
            found[j] = Column(column.name, "identifier")
    return found


def _default_limit(counts: Mapping[int, TermCounts]) -> int:
    """The most terms of each kind that a column may keep. What one does not need goes to others."""
    sizes = np.sort([len(kind.terms) for own in counts.values() for kind in own.kinds])
    even_shares = (MAX_TERMS - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    return int(even_shares[even_shares < sizes][:1].min(initial=MAX_WORDS))


def _warn_of_lost_words(name: str, words: Frequencies, uses: int, limit: int) -> None:
    if (count := len(words.terms)) > limit:
        lost = share(np.sort(words.rows)[:-limit].sum(), uses)
        warn(
            f"Column {name!r} has {count:,} words that two rows share. The rarest "
            f"{count - limit:,}, with {lost} of all uses, are left out. To keep them, give "
            f"{encoder_option('max_words', count)}.",
            TruncationWarning,
        )
