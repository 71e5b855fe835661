"""Decides the kind of a column that the user gave no role."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from minrisk.runtime.errors import option
from minrisk.runtime.warning import warn
from minrisk.tables.encoding.columns import Kind
from minrisk.tables.encoding.description import encoder_option
from minrisk.tables.encoding.label_counts import LabelCounts
from minrisk.tables.frames.values import as_text
from minrisk.tables.parsing.categories import (
    GAP_WORDS,
    MIN_DISTINCT,
    NEW_VALUE_SHARE,
    describe_near_duplicates,
    is_plain_number,
    normalize_label,
    warn_of_variants,
)
from minrisk.tables.parsing.dates import parse_dates
from minrisk.tables.parsing.inference import SAMPLE_SIZE, Role, infer
from minrisk.tables.parsing.numbers import MAX_NUMERIC_LEVELS
from minrisk.tables.parsing.shapes import Shapes
from minrisk.tables.text import detection

# An identifier is new in at least this share of the rows.
UNIQUE = 0.9
# A category with more levels than this may serve as text too. This few sentences are free text.
MANY_LEVELS, MIN_SENTENCES = 30, 4
# Up to this many levels, this share of the rows must also be in levels with fewer than so many.
VERY_MANY_LEVELS, RARE_SHARE, RARE_ROWS = 100, 0.1, 30
# So many strings of one row show that new ones will come, if they are sentences, or are in this
# share of the rows.
MIN_SINGLETONS, SINGLETON_SHARE = 10, 0.25
# Independent draws repeat too often for an identifier if they fill more than a fifth of their
# range, so numbers that fill this share are serial. So are those that all have these many digits.
SERIAL_DENSITY, SERIAL_DIGITS = 0.25, 8
# Names, as lower-case words, under which whole numbers may be codes. Their values must bear it out.
NAMES = {
    "key": r"(.* )?(id|uuid|guid)|id .*|(user|customer|row)id",
    "row": r"index|row|rownames|unnamed \d+",
    "serial": r".* (no|nr|number|key)",
    "postal": r"(.* )?(zip ?(code|5)?|post(al)? ?code|pin ?code|postal|plz|cep|fips)",
    "code": r".* code",
}
# Each of those starts or ends so, which is far quicker to test than to split a name into words.
NAME_HINT = re.compile(
    r"(?s)[\W_]*(id|unnamed)|.*(id|no|nr|number|key|index|row|names|zip5?|code|al|plz|cep|fips)[\W_]*$"
)


def possible_codes(names: Sequence[str]) -> list[int]:
    """The positions of the columns whose names suggest codes. Values alone cannot show those."""
    return [j for j, name in enumerate(names) if NAME_HINT.match(name.lower()) and _hint(name)]


def _hint(name: str) -> str | None:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return next((hint for hint, pattern in NAMES.items() if re.fullmatch(pattern, words)), None)


def kind_of_numbers(name: str, labels: LabelCounts) -> Kind | None:
    """For a column that may be a code. None leaves it a number."""
    if not (hint := _hint(name)):
        return None
    numbers = [key for key in labels.keys if not isinstance(key, str) or is_plain_number(key)]
    values = np.array(numbers, float)
    if not len(values) or (values % 1).any():
        return None
    digits = {len(f"{end:.0f}") for end in (values.min(), values.max())}
    if hint == "serial":
        is_dense = labels.count >= SERIAL_DENSITY * np.ptp(values)
        is_code = is_dense or (len(digits) == 1 and min(digits) >= SERIAL_DIGITS)
    else:
        # A postal code may have lost its leading zeros.
        is_code = {"postal": min(digits) >= 3, "code": len(digits) == 1}.get(hint, True)
    distinct, rows = len(values), labels.frequencies.sum()
    if is_code and distinct >= max(MIN_DISTINCT, UNIQUE * rows):
        return "identifier"
    return "nominal" if is_code and hint not in ("row", "serial") and 2 < distinct < rows else None


def are_codes(name: str, labels: LabelCounts, content: str | None) -> bool:
    """For a frame's text that spells numbers or dates. Warns if it could be categories."""
    cells = [key for key in labels.keys[:SAMPLE_SIZE] if normalize_label(key) not in GAP_WORDS]
    if content not in ("numbers", "dates") or len(labels.keys) >= UNIQUE * labels.frequencies.sum():
        return False
    are_few = len(cells) <= MAX_NUMERIC_LEVELS
    if content == "dates":
        is_doubtful = are_few and not cells[0][:4].isdigit()
    elif are_few and all(map(is_plain_number, cells)):
        # Any reader of files would have made these numbers, so they are text on purpose.
        return True
    elif all(re.fullmatch(r"\d+[A-Z]", cell) for cell in cells):
        # Seats, flats and school classes are far commoner in this form than amperes.
        return True
    else:
        is_doubtful = are_few or all(map(str.isalnum, cells))
    if is_doubtful:
        warn(
            f"Column {name!r} has text such as {cells[0]!r}, which is read as {content}. If its "
            f"values are categories, give {option('nominal', [name])}."
        )
    return False


def content_of(name: str, labels: LabelCounts) -> str | None:
    """What the parser takes a whole column of text for, or None for categories."""
    text = as_text(name, labels.keys, np.arange(len(labels.keys)))
    text = replace(text, rows=labels.firsts + 1, frequencies=labels.frequencies)
    parsed = infer(text, Role("guess"), {})
    return parsed.content if parsed and parsed.content != "truth" else None


def mistyped_text(name: str, labels: LabelCounts) -> str | None:
    """For a file's target. Describes many numbers or dates that are stored as text."""
    content = content_of(name, labels) if len(labels.keys) > MAX_NUMERIC_LEVELS else None
    if content == "numbers":
        return f"numbers stored as text. Give {option('real', [name])}"
    return "dates. Turn them into numbers" if content == "dates" else None


def kind_of_strings(
    name: str,
    labels: LabelCounts,
    variants: dict[str, str],
    *,
    is_category: bool,
    may_be_text: bool,
) -> tuple[Kind, bool]:
    """Also whether the column gets terms. `is_category` says that it is stored as one.

    A column that is left out gets its notice here, and so do any `variants` of its spellings.
    """
    kind = _by_repeats(labels)
    if may_be_text and are_words(labels):
        return "nominal" if _are_levels(labels) else "text", True
    warn_of_variants(name, variants)
    if not is_category:
        _refuse_dates_with_text(name, labels.keys)
    sample = detection.sample_of(labels.keys) if len(labels.keys) >= MIN_DISTINCT else []
    kind = "nominal" if is_category else kind
    if sample and detection.are_sequences(sample):
        now = "read as categories" if kind == "nominal" else "left out"
        warn(
            f"Column {name!r} looks like sequences of one length, and is {now}. "
            f"To use the letter at each position, give {encoder_option('sequence', [name])}."
        )
    elif kind != "nominal":
        warn(left_out_notice(name, kind, is_number=False))
    elif not is_category and (notice := describe_near_duplicates(name, labels.keys)):
        warn(notice)
    return kind, False


def are_words(texts: LabelCounts) -> bool:
    """Whether a column's strings are many, and have enough in common to serve as text."""
    count, rows = len(texts.keys), texts.frequencies.sum()
    if len(singletons := list(compress(texts.keys, texts.frequencies == 1))) >= MIN_SINGLETONS:
        if len(singletons) >= SINGLETON_SHARE * rows:
            return detection.share_terms(detection.sample_of(texts.keys))
        # Remarks may stand in just a few rows, among many of "no comment".
        sample = detection.sample_of(singletons)
        if detection.are_sentences(sample) and detection.share_terms(sample):
            return True
    if count < (MIN_SENTENCES if _are_unique(texts) else MIN_DISTINCT):
        return False
    # Where every level has many rows, it speaks for itself, and new ones are not to be expected.
    rare_rows = texts.frequencies[texts.frequencies < RARE_ROWS].sum()
    if count <= VERY_MANY_LEVELS and rare_rows < RARE_SHARE * rows:
        return False
    sample = detection.sample_of(texts.keys)
    is_many = count > MANY_LEVELS or _by_repeats(texts) != "nominal"
    return (is_many or detection.are_sentences(sample)) and detection.share_terms(sample)


def _are_levels(texts: LabelCounts) -> bool:
    """Whether strings that serve as text are categories too, which a model keeps by name.

    Sentences need more rows than they have words, so that a few copies or small weights do not put
    every review in the model.
    """
    if _are_unique(texts):
        return False
    words = detection.mean_words(detection.sample_of(texts.keys))
    return bool(words < detection.SENTENCE_WORDS or texts.frequencies.mean() > words)


def _are_unique(texts: LabelCounts) -> bool:
    return not texts.is_whole or len(texts.keys) >= UNIQUE * texts.frequencies.sum()


def _by_repeats(texts: LabelCounts) -> Kind:
    """Free text, an identifier or nominal, by the strings' length and how often they repeat."""
    distinct, rows = np.count_nonzero(texts.frequencies), texts.frequencies.sum()
    if distinct < max(MIN_DISTINCT, NEW_VALUE_SHARE * rows) and texts.is_whole:
        return "nominal"
    if detection.are_sentences(detection.sample_of(texts.keys)):
        return "free text"
    return "identifier" if distinct >= UNIQUE * rows else "nominal"


def _refuse_dates_with_text(name: str, labels: list[str]) -> None:
    sample = labels[:: 1 + len(labels) // 1000]
    # Dates in an unknown form would pass for identifiers or categories.
    starts = [label.split()[0] for label in sample if label[:1].isdigit() and " " in label]
    if 2 * len(starts) > len(sample) and len(set(starts)) > MAX_NUMERIC_LEVELS:
        readings = list(parse_dates(Shapes(starts)).readings.values())
        if not np.isnat(readings).all(axis=0).any():
            raise ValueError(
                f"Column {name!r} holds dates with other text after them. Remove that, or declare "
                f"it nominal: {option('nominal', [name])}."
            )


def left_out_notice(name: str, kind: Kind, *, is_number: bool) -> str:
    if kind == "empty":
        return f"Column {name!r} has no values, and is left out."
    if kind == "free text":
        found, role = "holds free text", "text"
    else:
        found, role = "looks like an identifier", "real" if is_number else "nominal"
    return f"Column {name!r} {found}, and is left out. To use it, give {option(role, [name])}."
