"""Sufficient statistics: all that the encoder needs of some rows. Those of parts add up."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.encoding import guessing
from minrisk.tables.encoding.calendar import calendar_sample
from minrisk.tables.encoding.columns import Kind
from minrisk.tables.encoding.label_counts import LabelCounts
from minrisk.tables.encoding.moments import Moments
from minrisk.tables.encoding.numeric import refuse_infinite
from minrisk.tables.encoding.sequences import count_letters
from minrisk.tables.encoding.time_zones import zones_of
from minrisk.tables.frames.levels import merged_order
from minrisk.tables.frames.table import Table, Times
from minrisk.tables.frames.values import (
    as_text,
    factorize_compactly,
    read_times,
    stored_numbers,
    times_of,
)
from minrisk.tables.parsing.categories import GAP_WORDS, normalize_label
from minrisk.tables.parsing.dates import require_one_century
from minrisk.tables.parsing.inference import SAMPLE_SIZE, Parsed, Role
from minrisk.tables.parsing.numbers import CURRENCY
from minrisk.tables.parsing.parser import Parser
from minrisk.tables.text.frequencies import TermCounts
from minrisk.tables.text.tokens import Texts

# Of a streamed column, only a sample is kept if it has this many labels in all, or this many in a
# part in which they hardly repeat.
MAX_LABELS, MAX_UNIQUE, SAMPLED_LABELS = 200_000, 10_000, 1000
Counting: TypeAlias = Callable[[list[Any], Array], LabelCounts]
DESCRIPTIONS = {"times": "durations or times of day", "category": "text", "ordered": "text"}


@dataclass(frozen=True)
class ColumnSummary:
    """What the moments do not say of a column.

    Its `content` is the parser's, or "text", "category" or "ordered", or None if it has no value.
    Text whose `labels` were too many to keep has the counts of its `terms`. A sequence has its
    lengths as labels, and its `letters`.
    """

    content: str | None = None
    labels: LabelCounts = field(default_factory=lambda: LabelCounts.of([], np.empty(0, np.int64)))
    order: list[Any] = field(default_factory=list)
    days: Array = field(default_factory=lambda: np.empty(0))
    zones: frozenset[tuple[str, int, int]] = frozenset()
    year_end: int | None = None
    # Whether it is stored as text, and then the decimal mark or date order and the unit of that.
    is_text: bool = False
    convention: str = ""
    unit: str = ""
    short_years: frozenset[int] = frozenset()
    terms: TermCounts | None = None
    letters: frozenset[int] = frozenset()
    # The labels as texts, whose words the encoding of the same table can use again.
    texts: Texts | None = None

    def count_terms(self, *, is_whole: bool = False) -> TermCounts:
        texts = self.texts or Texts(self.labels.keys)
        return self.terms or TermCounts.of(texts, self.labels.frequencies, is_whole=is_whole)

    def bounded(self, kind: Kind | None) -> ColumnSummary:
        """In a size that does not grow with the rows."""
        labels, distinct = self.labels, len(self.labels.keys)
        are_unique = distinct >= max(MAX_UNIQUE, guessing.UNIQUE * labels.frequencies.sum())
        if distinct <= MAX_LABELS and (kind not in (None, "text") or not are_unique):
            return replace(self, texts=None)
        is_guessed = (
            not kind and self.content in ("text", "category") and guessing.are_words(labels)
        )
        kept = np.linspace(0, distinct - 1, SAMPLED_LABELS).astype(np.int64).tolist()
        sample = replace(labels.grouped([labels.keys[k] for k in kept], kept), is_whole=False)
        terms = self.count_terms() if kind == "text" or is_guessed else None
        return replace(self, labels=sample, terms=terms, texts=None)

    def joined(self, later: ColumnSummary, name: str, *, is_stated: bool) -> ColumnSummary:
        labels, content = self.labels + later.labels, self.content or later.content
        parts = [part for part in (self, later) if part.content]
        held = list(dict.fromkeys(DESCRIPTIONS.get(str(p.content), p.content) for p in parts))
        is_text = all(part.is_text for part in parts)
        if is_stated:
            content = "times" if later.content == "times" else content
        elif is_text and labels.is_whole:
            # Text may spell numbers or dates in one part, and not as a whole.
            is_doubtful = content == "dates" and len(labels.keys) < SAMPLE_SIZE
            if len(held) > 1 or (is_doubtful and not guessing.content_of(name, labels)):
                content = "text"
        elif len(held) > 1:
            raise mixed_parts_error(name, *held)
        if content != "text":
            self._require_same_style(later, name)
        return ColumnSummary(
            content,
            labels,
            merged_order(name, self.order, later.order, strict=later.content == "ordered"),
            calendar_sample(np.append(self.days, later.days)),
            self.zones | later.zones,
            self.year_end or later.year_end,
            is_text,
            self.convention or later.convention,
            self.unit or later.unit,
            self.short_years | later.short_years,
            self.count_terms() + later.count_terms() if self.terms or later.terms else None,
            self.letters | later.letters,
        )

    def _require_same_style(self, later: ColumnSummary, name: str) -> None:
        """Each part was parsed by itself, and may have settled on what the whole would refuse."""
        require_one_century(name, self.short_years | later.short_years)
        for pair in ((self.convention, later.convention), (self.unit, later.unit)):
            if all(pair) and pair[0] != pair[1]:
                raise mixed_parts_error(name, *(f"values written with {one!r}" for one in pair))
        # Beside a unit, a bare number must be 0 or money.
        unit, bare = self.unit or later.unit, later if self.unit else self
        is_exempt = bare.unit or not (unit and bare.content) or CURRENCY.fullmatch(unit)
        if not is_exempt and (not bare.is_text or re.search("[1-9]", "".join(bare.labels.keys))):
            raise mixed_parts_error(name, f"values written with {unit!r}", "bare numbers")


def mixed_parts_error(name: str, *held: str | None) -> ValueError:
    found = f"{held[0]} in some partitions and {held[1]} in others"
    return ValueError(f"Column {name!r} holds {found}.")


@dataclass(frozen=True)
class TableSummary:
    """Columns of plain numbers have only their `moments`, so that wide arrays stay fast."""

    names: Sequence[str]
    stated: Mapping[int, Kind]
    count: int
    moments: Moments
    others: dict[int, ColumnSummary]

    @classmethod
    def of(
        cls,
        table: Table,
        names: Sequence[str],
        weights: Array,
        counts: Array | None,
        stated: Mapping[int, Kind],
        parser: Parser,
    ) -> TableSummary:
        """Of the rows of positive weight. Each may stand for several, as `counts` says."""
        if not weights.all():
            counts = None if counts is None else counts[weights > 0]
            table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
        count_labels = partial(LabelCounts.of, weights=weights, counts=counts)
        places = sorted({*table.other_than_numbers(range(len(names))), *stated})
        # Every column is parsed before any is settled, since each may be evidence for the others.
        parsed = {j: _parse(table, j, stated.get(j), parser, count_labels) for j in places}
        found = {j: _settle(*own, parser) for j, own in parsed.items()}
        others = {j: summary for j, (summary, _) in found.items()}
        numeric = np.delete(np.arange(len(names)), [j for j in places if found[j][1] is None])
        known = {int(numeric.searchsorted(j)): v for j, (_, v) in found.items() if v is not None}
        values = stored_numbers(table, numeric, known)
        moments = Moments.of(values, weights, counts).spread_over(numeric, len(names))
        for j in np.flatnonzero(np.isinf(moments.lowest) | np.isinf(moments.highest)).tolist():
            refuse_infinite(names[j], values[:, numeric.searchsorted(j)])
        for j in numeric[np.isnan(moments.lowest[numeric])].tolist():
            others[j] = replace(others.get(j, NUMBERS), content=None)
        for j in guessing.possible_codes(table.names or ()):
            if (own := others.get(j, NUMBERS)).content == "numbers" and not own.is_text:
                cells = values[:, numeric.searchsorted(j)].astype(np.float64)
                distinct, codes = np.unique(cells, return_inverse=True)
                codes[np.isnan(cells)] = -1
                labels = count_labels(distinct[~np.isnan(distinct)].tolist(), codes)
                others[j] = replace(own, labels=labels)
        return cls(names, stated, len(weights), moments, others)

    def column(self, j: int) -> ColumnSummary:
        """Its labels count the rows of parts in which it has none, too."""
        own = self.others.get(j, NUMBERS)
        return replace(own, labels=replace(own.labels, count=self.count))

    def __add__(self, later: TableSummary) -> TableSummary:
        others = {
            j: self.column(j).joined(later.column(j), self.names[j], is_stated=j in self.stated)
            for j in sorted({*self.others, *later.others})
        }
        count, moments = self.count + later.count, self.moments + later.moments
        return TableSummary(self.names, self.stated, count, moments, others).bounded()

    def bounded(self) -> TableSummary:
        """In a size that does not grow with the rows."""
        others = {j: own.bounded(self.stated.get(j)) for j, own in self.others.items()}
        return replace(self, others=others)


NUMBERS = ColumnSummary("numbers")


def _parse(
    table: Table, j: int, kind: Kind | None, parser: Parser, count_labels: Counting
) -> tuple[ColumnSummary, Array | Times | Parsed | None]:
    """A column's summary so far, and its values unless they are labels."""
    storage = table.storage(j) if kind in (None, "real") else None
    if kind == "dropped":
        return ColumnSummary(), None
    if storage == "number":
        return ColumnSummary("times") if table.holds_seconds(j) else NUMBERS, table.as_numbers(j)
    if storage == "date" and not kind:
        return ColumnSummary(), read_times(table, j)
    keys, codes = factorize_compactly(table, j)
    labels, is_text = count_labels(keys, codes), storage == "text" or kind == "real"
    if kind == "sequence":
        lengths, letters = count_letters(labels)
        return ColumnSummary(None, lengths, letters=letters), None
    summary = ColumnSummary(storage, labels, table.order(j), is_text=is_text, texts=Texts(keys))
    if not is_text:
        return summary, None
    if all(normalize_label(key) in GAP_WORDS for key in keys):
        return summary, np.full(len(codes), np.nan)
    text = replace(
        as_text(table.label(j), keys, codes.astype(np.int64)), frequencies=labels.frequencies
    )
    parsed = parser.parse(text, Role("real" if kind else "guess"))
    # A frame has a type for truth values, so its yes and no are categories.
    return summary, parsed if parsed and (kind or parsed.content != "truth") else None


def _settle(
    summary: ColumnSummary, values: Array | Times | Parsed | None, parser: Parser
) -> tuple[ColumnSummary, Array | None]:
    """The whole summary, and the values as numbers."""
    if isinstance(values, Parsed):
        own = parser.choose(values)
        summary = replace(summary, content=own.content, convention=own.convention, unit=own.unit)
        summary = replace(summary, short_years=parser.short_years[own.text.name])
        values = times_of(own) if own.content == "dates" else own.text.by_row(own.values)
    if not isinstance(values, Times):
        return summary, values
    days = values.local / 1e6 / 86_400
    summary = replace(summary, content="dates", days=calendar_sample(days))
    return replace(summary, zones=zones_of(values), year_end=values.year_end), days
