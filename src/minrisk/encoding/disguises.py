"""Notices text that is not really a set of categories, before it is one-hot encoded in silence."""

import re
from collections import defaultdict

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding.labels import Labels
from minrisk.encoding.spellings import GAP_WORDS, loosely
from minrisk.encoding.values import is_iso_date, is_plain_number
from minrisk.errors import counted, listing

# Digits with any separators, units or signs of currency.
NUMBER_LIKE = re.compile(r"[-+\u2212(]?[$€£]? ?(0|[1-9][\d.,' ]*|0?[.,]\d+)(e[-+]?\d+)? ?[%$€£)]?")
DATE_LIKE = re.compile(
    r"(\d{1,4}([-/.])\d{1,2}\2\d{2,4}|\d{4}/\d\d?/\d|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}"
    r"|[a-z]{3,9}\.? \d\d?, \d{4})([ t].*)?"
)
# With more distinct numbers or dates than this, text is taken to be a measurement gone wrong.
MAX_LEVELS_IN_DISGUISE = 10
# With more distinct words than this among them, in more than this share of the rows, it is codes.
MAX_STRAY_WORDS, MAX_STRAY_SHARE = 20, 0.1
# This marks a code, such as a postcode, whose zeros must be kept.
LEADING_ZERO = r"^[-+]?0[0-9]"


def are_strays(alike: Array, others: Array) -> bool:
    """Whether the others spoil a column of measurements. Each array has a count per label."""
    few = len(others) <= MAX_STRAY_WORDS or others.sum() <= MAX_STRAY_SHARE * alike.sum()
    return bool(few and len(alike) > MAX_LEVELS_IN_DISGUISE and alike.sum() >= others.sum())


def holds_iso_dates(labels: list[str]) -> bool:
    present = [label for label in labels if loosely(label) not in GAP_WORDS]
    return bool(present) and all(map(is_iso_date, present))


def disguise(found: Labels) -> str | None:
    """Describe numbers or dates held as text, which one stray word is enough to cause."""
    forms = [
        (DATE_LIKE, is_iso_date, "dates", "Write them all as YYYY-MM-DD"),
        (NUMBER_LIKE, is_plain_number, "numbers", "Make them all plain numbers"),
    ]
    labels, counts = found.keys, found.rows
    spellings = [loosely(label) for label in labels]
    if any(label.isdigit() and re.match(LEADING_ZERO, label) for label in spellings):
        return None
    for pattern, is_clean, what, remedy in forms:
        alike = np.array([pattern.fullmatch(text) is not None for text in spellings], dtype=bool)
        if not are_strays(counts[alike], counts[~alike]):
            continue
        odd = [i for i, label in enumerate(labels) if not is_clean(label)]
        if not odd:
            return f"{what} stored as text. {remedy}"
        return (
            f"{what}, but cannot be read as such because of {listing((labels[i] for i in odd), 3)} "
            f"({counted(int(counts[odd].sum()), 'row')}, from row {found.firsts[odd].min() + 1}). "
            f"{remedy}"
        )
    return None


def near_twins(name: str, labels: list[str]) -> str | None:
    """Describe labels that are probably one label, typed in several ways."""
    groups = defaultdict(list)
    for label in labels:
        groups[loosely(label).rstrip(".")].append(label)
    twins = [label for group in groups.values() if len(group) > 1 for label in group]
    if not twins:
        return None
    return f"Column {name!r} has values that look alike, and are kept apart: {listing(twins, 6)}."
