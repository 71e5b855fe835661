"""Splits text into words, in any script, and words into character n-grams.

A word is a run of letters and digits with their combining marks. A Chinese character, an emoji and
a sign such as $ or ! are each a word. Letter case and Unicode form do not count.
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count, pairwise

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix
from minrisk.tables.parsing.categories import MISSING_WORDS

# Stands between two texts, so that many are split in one call.
BREAK = "\0"
# This much text is split at a time, which bounds the memory for its strings.
BATCH_CHARACTERS = 2**24
# Soft hyphens, direction marks, variation selectors and Arabic's tatweel change only the look.
INVISIBLE = re.compile("[\xad\u0640\u200c\u200e\u200f\u2060\ufe00-\ufe0f\ufeff]")
# Hiragana and Chinese characters, which are written without spaces.
UNSPACED = re.compile("[\u3041-\u3096\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
# A pattern over the classes of `_class_of`, since `re` knows no Unicode categories.
WORD = re.compile(r"l[lmj]*(?:'l[lmj]*)*|ff|[ef]m*(?:jem*)*|sm*|\0")
# Knows no emoji, and only Latin and Indic marks.
_CJK, _MARKS = r"\u3040-\u30ff\u3400-\u9fff", r"\u0300-\u036f\u0900-\u0963\u0970-\u0dff"
BASIC_WORD = re.compile(rf"(?:[^\W{_CJK}]|[{_MARKS}])+|[{_CJK}$€£!%\0]")
_MISSING = frozenset(MISSING_WORDS)


@cache
def _class_of(code: int) -> str:
    """A letter, mark, joiner, emoji, half of a flag, or sign that stands alone. Or else a space."""
    character = chr(code)
    category = unicodedata.category(character)
    if character in (BREAK, "'"):
        return character
    if character == "\u200d":
        return "j"
    # Skin tones, and the tags that spell the flag of a region.
    if category[0] == "M" or 0x1F3FB <= code <= 0x1F3FF or 0xE0020 <= code <= 0xE007F:
        return "m"
    if 0x1F1E6 <= code <= 0x1F1FF:
        return "f"
    # The range includes emoji that are newer than Python's tables.
    if (category == "So" and character != "\ufffd") or 0x1F000 <= code <= 0x1FAFF:
        return "e"
    if category == "Sc" or character in "!?%" or UNSPACED.match(character):
        return "s"
    return "l" if category[0] in "LN" else " "


ASCII_CLASSES = {code: _class_of(code) for code in range(128)}


def prepared(text: str, *, basic: bool = False) -> str:
    """Without a `BREAK`. A cell such as "N/A" is missing, in a frame as it is in a file."""
    is_missing = len(text) < 20 and not basic and text.strip().lower() in _MISSING
    return "" if is_missing else text.replace(BREAK, " ")


def split_words(text: str, *, basic: bool = False) -> list[str]:
    """In their order. Each `BREAK` is among them."""
    text = unicodedata.normalize("NFKC", text).casefold()
    if basic:
        return BASIC_WORD.findall(text)
    classes = ASCII_CLASSES
    if not text.isascii():
        text = INVISIBLE.sub("", text).replace("\u2019", "'")
        classes = {code: _class_of(code) for code in map(ord, set(text))}
    return [text[found.start() : found.end()] for found in WORD.finditer(text.translate(classes))]


def ngrams(word: str) -> list[str]:
    """Its runs of 3 and 4 characters, in which each end of the word counts as one.

    They are written as patterns: "te*" starts a word, "*le" ends one, and "*rri*" is anywhere. An
    emoji has its pictures in their place, so that it is the same in any skin tone.
    """
    if _class_of(ord(word[0])) == "e":
        return [f"*{part}*" for part in word if _class_of(ord(part)) == "e"]
    if (size := len(word)) < 3:
        return [f"{word}*", f"*{word}"] if size == 2 else []
    found = [f"{word[:2]}*", f"{word[:3]}*", f"*{word[-3:]}", f"*{word[-2:]}"]
    found += [f"*{word[i : i + 3]}*" for i in range(size - 2)]
    found += [f"*{word[i : i + 4]}*" for i in range(size - 3)]
    return found


def numbered(items: Iterable[str], first: Sequence[str] = ()) -> tuple[list[str], Array]:
    """The distinct items, after those that come `first`, and the position of each among them."""
    positions = defaultdict(count(len(first)).__next__, zip(first, count()))
    codes = np.fromiter(map(positions.__getitem__, items), np.int32)
    return list(positions), codes


def count_matrix(rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    """How often each pair of a row and a column occurs. A column of -1 stands for none."""
    known = columns >= 0
    ones = np.ones(np.count_nonzero(known), np.float32)
    return sparse.csr_array((ones, (rows[known], columns[known])), shape)


@dataclass(frozen=True)
class Tokens:
    """The words of so many texts, in order: each one's text, and its code among the `words`."""

    words: list[str]
    rows: Array
    codes: Array
    count: int

    @classmethod
    def of(cls, texts: Sequence[str], *, basic: bool = False) -> Tokens:
        """Splitting at spaces is quick, so it comes first. Each distinct chunk is split further."""
        joined = f" {BREAK} ".join([prepared(text, basic=basic) for text in texts])
        chunks, codes = numbered(joined.split(), [BREAK])
        words, inner = numbered(split_words(BREAK.join(chunks[1:]), basic=basic), [BREAK])
        # Each chunk is replaced by its words, and a break has none.
        sizes = np.bincount(np.cumsum(inner == 0)[inner > 0] + 1, minlength=len(chunks))
        firsts, sizes = (np.cumsum(sizes) - sizes)[codes], sizes[codes]
        places = np.repeat(firsts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        rows = np.repeat(np.cumsum(codes == 0, dtype=np.int32), sizes)
        return cls(words[1:], rows, inner[inner > 0][places] - 1, len(texts))

    def neighbours(self, among: Array) -> Array:
        """The places of the words that start a pair, of which both are `among` those marked."""
        marked = among[self.codes]
        return np.flatnonzero((self.rows[1:] == self.rows[:-1]) & marked[1:] & marked[:-1])

    @cached_property
    def ngrams(self) -> tuple[list[str], Array, Array]:
        """The distinct n-grams, and for each one of each of the `words`, that word and n-gram."""
        sizes = []

        def each() -> Iterable[str]:
            for found in map(ngrams, self.words):
                sizes.append(len(found))
                yield from found

        distinct, codes = numbered(each())
        return distinct, np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), codes


@dataclass(frozen=True, eq=False)
class Texts:
    """A column's distinct strings. They are split just once, for both learning and encoding."""

    strings: list[str]
    is_basic: bool = False

    @cached_property
    def batches(self) -> list[tuple[slice, Tokens]]:
        """Runs of the strings, with their tokens."""
        runs = runs_of(np.fromiter(map(len, self.strings), np.int64), BATCH_CHARACTERS)
        return [(run, Tokens.of(self.strings[run], basic=self.is_basic)) for run in runs]


def runs_of(sizes: Array, total: int) -> list[slice]:
    """Cuts items of these sizes into runs of about this total. There is at least one."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // total)) + 1
    return [slice(*run) for run in pairwise([0, *cuts.tolist(), len(sizes)])]
