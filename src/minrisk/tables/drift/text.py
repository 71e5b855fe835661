"""Drift in text shows as a rise in the share of texts with many out-of-vocabulary words."""

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.encoding.encoding import Encoding
from minrisk.tables.frames.table import Table
from minrisk.tables.frames.values import factorize
from minrisk.tables.text.detection import SAMPLE_CHARACTERS
from minrisk.tables.text.tokens import Tokens, count_matrix

# A text is unfamiliar if over this share of its first words are unknown.
UNKNOWN_SHARE = 0.4


def unfamiliar_texts(
    encoding: Encoding, table: Table, j: int, *, is_training: bool, groups: Array | None = None
) -> Array:
    """For each row: 1 if its text is unfamiliar, 0 if not, and -1 if it is missing.

    The vocabulary was chosen to suit the training rows. So in those, a word also counts as unknown
    if it might be without that text, or without its group.
    """
    texts, codes = factorize(table, encoding.locate(table)[j])
    vocabulary = encoding.column(j).vocabulary
    # A bag of words may be from an earlier format, whose profile has no such counts.
    if vocabulary is None or vocabulary.idf is None:
        return np.minimum(codes, 0)
    tokens = Tokens.of([text[:SAMPLE_CHARACTERS] for text in texts])
    counts = count_matrix(tokens.rows, tokens.codes, (tokens.count, len(tokens.words)))
    is_unknown = vocabulary.find(tokens.words) < 0
    if is_training:
        frequencies = np.bincount(counts.indices, minlength=len(is_unknown))
        if groups is not None:
            owners = np.unique(groups, return_inverse=True)[1]
            by_group = count_matrix(owners, codes, (len(owners), len(texts))) @ counts
            frequencies = np.fmin(frequencies, np.bincount(by_group.indices, None, len(is_unknown)))
        known = frequencies[~is_unknown]
        is_unknown |= frequencies <= (known.min() if len(known) else 0) + 1
    return np.append(counts @ is_unknown > UNKNOWN_SHARE * counts.sum(axis=1), -1)[codes]
