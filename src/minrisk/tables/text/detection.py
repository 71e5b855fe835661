"""Tells strings of words from codes, by what a sample of different strings have in common."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.text.tokens import BREAK, UNSPACED, split_words

# Free text has this many words in a cell.
SENTENCE_WORDS = 4
# So many strings are looked at, and so much of each.
SAMPLE_SIZE, SAMPLE_CHARACTERS = 1000, 300
# A word that this share of the strings have is a fixed part, such as "customer" before a number.
FIXED_SHARE = 0.9
# ASCII without a space but with a digit or an @, such as a serial, a hash or an e-mail address.
CODE = re.compile(r"(?=.*[\d@])[!-~]+|[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
# Thai, Lao, Tibetan, Burmese and Khmer put no space between words, which have about this length.
RUN_TOGETHER, WORD_LETTERS = re.compile("[\u0e00-\u109f\u1780-\u17ff]"), 5


def sample_of(strings: Sequence[str]) -> list[str]:
    chosen = sorted(strings[:: 1 + len(strings) // SAMPLE_SIZE])
    return [string[:SAMPLE_CHARACTERS].replace(BREAK, " ").strip() for string in chosen]


def mean_words(sample: list[str]) -> float:
    text = " ".join(sample)
    unspaced = len(UNSPACED.findall(text)) / 2 + len(RUN_TOGETHER.findall(text)) / WORD_LETTERS
    return (len(text.split()) + unspaced) / max(len(sample), 1)


def are_sentences(sample: list[str]) -> bool:
    return mean_words(sample) >= SENTENCE_WORDS


def are_codes(sample: list[str]) -> bool:
    """Most have the form of one, or they are mostly numbers, as accounts and "INV 00123" are."""
    if 2 * sum(bool(CODE.fullmatch(string)) for string in sample) > len(sample):
        return True
    runs = re.findall(r"[^\W_]+", " ".join(sample))
    return 2 * sum(len(run) for run in runs if run.isdigit()) > sum(map(len, runs))


def share_terms(sample: list[str]) -> bool:
    """Whether the strings have words or pieces of words in common, and are no codes."""
    if are_codes(sample) or are_sequences(sample):
        return False
    is_long, words = are_sentences(sample), list(map(split_words, sample))
    words = [[w for w in own if (not w.isdigit() if is_long else _is_word(w))] for own in words]
    if np.mean(_shared_parts(list(map(set, words))) > 0) >= (0.25 if is_long else 0.5):
        return True
    # Strings of a few letters, such as DNA, share pieces by chance. So they do when shuffled.
    text = BREAK.join(map(" ".join, words))
    letters = np.array(list(text), object)
    at = np.flatnonzero([letter not in (" ", BREAK) for letter in text])
    letters[at] = np.random.default_rng(0).permutation(letters[at])
    found, by_chance = (_shared_pieces(one.split(BREAK)) for one in (text, "".join(letters)))
    return found >= max(0.4, by_chance + 0.2)


def are_sequences(sample: list[str]) -> bool:
    """Whether they are of one length, and spell DNA, RNA or a protein."""
    if len(set(map(len, sample))) > 1:
        return False
    letters, length = set("".join(sample).upper()) - set("-.*"), len(sample[0])
    is_protein = length >= 8 and letters <= set("ACDEFGHIKLMNPQRSTVWYX")
    return is_protein or (length >= 4 and letters <= set("ACGTUNRYSWKM"))


def _is_word(word: str) -> bool:
    return not any(map(str.isdigit, word)) and (len(word) >= 3 or not word.isascii())


def _shared_pieces(strings: list[str]) -> float:
    """The share of a string's runs of four characters that another one has, on average."""
    padded = (f" {string} " for string in strings)
    return float(_shared_parts([{s[i : i + 4] for i in range(len(s) - 3)} for s in padded]).mean())


def _shared_parts(sets: list[set[str]]) -> Array:
    """For each set, the share of its members that another has too. Fixed ones do not count."""
    counts = Counter(chain.from_iterable(sets))
    fixed = {member for member, count in counts.items() if count >= FIXED_SHARE * len(sets)}
    shared = {member for member, count in counts.items() if count > 1} - fixed
    return np.array([len(own & shared) / max(len(own - fixed), 1) for own in sets])
