"""Parses words: missing values, truth values, and the spellings of one category."""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing, option
from minrisk.runtime.warning import warn

_MISSING = (
    r"na n/a n.a. nan null <na> \n ? "
    "#n/a #div/0! #value! #ref! #name? #num! #null! #spill! #calc! #getting_data #field! #blocked! "
    "#connect! #busy! #unknown! #python! #external! #timeout! #error!"
)
MISSING_WORDS = ("", *_MISSING.split())
# Among numbers or dates these mark a gap too, but among words they may be a category.
_DASHES = ("-", "--", "\u2013", "\u2014", ".", "..")
GAP_WORDS = (*MISSING_WORDS, "nat", "none", "nil", "missing", *_DASHES)
TRUTH = dict.fromkeys(("true", "yes", "t", "y", "1"), True)
TRUTH |= dict.fromkeys(("false", "no", "f", "n", "0"), False)
# The spellings of truth that may meet in one column. T, F and N together are three categories.
TRUTH_SETS = (
    {"true", "false", "yes", "no", "1", "0"},
    {"true", "false", "t", "f"},
    {"yes", "no", "y", "n"},
)
# NA is Namibia among two-letter codes. Beside these it is North America, and Na is sodium.
CODES = {"NA": {"EMEA", "APAC", "LATAM", "EU"}, "Na": {"K", "Cl", "Ca", "Mg"}}
# Fewer distinct values than this are categories, whatever else they look like. More are not, if
# this share of the rows have a new one.
MIN_DISTINCT, NEW_VALUE_SHARE = 20, 0.5
# Pairs of alleles, such as Aa or AaBb, in which a capital marks the dominant one.
_GENOTYPE = re.compile(r"(?i)(?:([a-z])/?\1[ ;]?)+")
# After a number, a capital M is mega or molar, and a small one is milli or metres.
_MEGA = re.compile(r"\d ?M")
_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)


class ValueLabel(str):
    """The label of a value that is no text. How it is spelt was not the user's choice."""

    __slots__ = ()


def label_of(value: Any) -> str:
    """The text that identifies a category. Stored as 1, 1.0 or "1", it is the same one."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer()):
        return str(int(value))  # type: ignore[call-overload]
    return str(value)


def labels_of(values: list[Any]) -> list[str]:
    """`label_of` for each, which is faster for text and whole numbers."""
    is_plain = set(map(type, values)) <= {str, ValueLabel, int}
    return list(map(str if is_plain else label_of, values))


def is_plain_number(label: str) -> bool:
    return _PLAIN_NUMBER.fullmatch(label) is not None


def normalize_label(label: str) -> str:
    """The same for labels that differ only in letter case, padding or Unicode form."""
    return unicodedata.normalize("NFKC", label).strip().casefold()


def spelling_key(label: str, *, genotypes: bool = True) -> str:
    """As `normalize_label`, but 10M is not 10m, and among `genotypes` AA is not aa."""
    if genotypes and _GENOTYPE.fullmatch(label):
        return label
    return normalize_label(label) + "M" * bool(_MEGA.search(label))


def name_key(name: str) -> str:
    """The same for column names that differ only as labels may, or in spaces and underscores."""
    return "".join(normalize_label(name).replace("_", " ").split())


def missing_labels(labels: Sequence[str], levels: Collection[str] | None = None) -> set[str]:
    """A word such as "NA" is missing, unless it is one of the `levels` or stands among its like."""
    words = set(MISSING_WORDS) - set(map(normalize_label, levels or ()))
    missing = {label for label in labels if label.strip().lower() in words}
    if levels is None and missing & CODES.keys():
        others = set(labels) - missing
        missing -= {code for code, peers in CODES.items() if peers & others}
        if others and all(re.fullmatch("[A-Z]{2}", label) for label in others):
            missing.discard("NA")
    return missing


def parse_truth(
    labels: Sequence[str], *, sure: bool = False, literal: bool = False
) -> Array | None:
    """1, 0 or NaN for each label, if they are truth values.

    Unless that is `sure`, F alone or NO alone is not. If `literal`, only true and false count.
    """
    words = set()
    for word in map(normalize_label, labels):
        if word in TRUTH:
            words.add(word)
        elif word not in GAP_WORDS or word == "none":
            return None
    has_both = len({TRUTH[word] for word in words}) == 2 and not literal
    is_truth = has_both and any(words <= spellings for spellings in TRUTH_SETS)
    if not (words - {"0", "1"} and (sure or is_truth or words <= {"true", "false"})):
        return None
    return np.array([TRUTH.get(normalize_label(label), np.nan) for label in labels], float)


def spelling_variants(
    labels: Sequence[str], counts: Array, missing: Collection[str]
) -> dict[str, str]:
    """Maps labels that differ only in letter case or Unicode form to their commonest spelling."""
    # In identifiers a letter's case counts.
    rows = counts.sum() - sum(counts[labels.index(label)] for label in missing)
    if len(labels) - len(missing) > max(MIN_DISTINCT, NEW_VALUE_SHARE * rows):
        return {}
    genotypes = any(_GENOTYPE.fullmatch(g) for g in labels if g not in (g.lower(), g.upper()))
    groups = defaultdict(list)
    for _, label in sorted(zip((-counts).tolist(), labels, strict=True)):
        if label not in missing:
            groups[spelling_key(label, genotypes=genotypes)].append(label)
    variants = {label: group[0] for group in groups.values() for label in group[1:]}
    # So it does where nothing else varies.
    return variants if len(groups) > 1 else {}


def warn_of_variants(name: str, variants: dict[str, str]) -> None:
    if variants:
        warn(
            f"Column {name!r} has {listing(variants, 3)}, taken as "
            f"{listing(variants.values(), 3)}. To keep such spellings apart, give "
            f"{option('nominal', [name])}."
        )


def describe_near_duplicates(name: str, labels: list[str]) -> str | None:
    """Describe labels that are probably one label, typed in several ways."""
    groups = defaultdict(list)
    for label in labels:
        groups[normalize_label(label).rstrip(".")].append(label)
    alike = [label for group in groups.values() if len(group) > 1 for label in group]
    if not alike:
        return None
    return f"Column {name!r} has values that look alike, and are kept apart: {listing(alike, 6)}."
