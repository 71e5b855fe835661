"""Decides each column's kind and its encoding, from the user's options and the rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.piece import require_choice, require_number
from minrisk.regularizers import Columns
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing, option
from minrisk.runtime.warning import warn
from minrisk.tables.encoding import categorical, guessing, numeric, sequences, terms
from minrisk.tables.encoding.calendar import harmonics_for, learn_calendar
from minrisk.tables.encoding.columns import LEFT_OUT, NUMERIC, Column, ColumnArrays, Kind
from minrisk.tables.encoding.holidays import Holidays
from minrisk.tables.encoding.interactions import find_pairs
from minrisk.tables.encoding.label_counts import LabelCounts, as_counts
from minrisk.tables.encoding.summary import ColumnSummary, TableSummary, mixed_parts_error
from minrisk.tables.encoding.time_zones import with_zones
from minrisk.tables.frames.matching import Inputs, find_columns
from minrisk.tables.frames.table import Table, is_sparse
from minrisk.tables.parsing.categories import ValueLabel, label_of, labels_of, warn_of_variants
from minrisk.tables.parsing.dates import ORDERS
from minrisk.tables.parsing.numbers import MARKS
from minrisk.tables.parsing.parser import Parser

MAX_LEVELS = 500
KINDS: dict[Any, Kind] = {"dates": "date", "ordered": "ordinal", "category": "nominal"}


@dataclass(frozen=True)
class ColumnOptions:
    """The arguments of `TableEncoder`, which describes each."""

    real: Columns | None = None
    nominal: Columns | None = None
    ordinal: Mapping[Any, Sequence[Any]] | None = None
    text: Columns | None = None
    drop: Columns | None = None
    splines: Columns | bool | None = None
    knots: int = 5
    scale: bool | str = True
    center: bool = True
    drop_reference: bool = False
    max_levels: int | None = None
    max_words: int | None = None
    calendar: bool = True
    interactions: Sequence[tuple[Any, Any]] | None = None
    reference: Mapping[Any, Any] | None = None
    yearly: bool | None = None
    holidays: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    auto_text: bool | None = None
    tfidf: bool | None = None
    sequence: Columns | None = None

    def _stated_kinds(self, labels: Sequence[str]) -> tuple[dict[int, Kind], dict[int, list[Any]]]:
        ordinal = self.ordinal or {}
        is_mapping = isinstance(ordinal, Mapping)
        if not is_mapping or any(isinstance(levels, str | Set) for levels in ordinal.values()):
            raise ValueError("ordinal must map each column to a list of its levels, lowest first.")
        roles: dict[Kind, Any] = {
            "real": self.real,
            "nominal": self.nominal,
            "ordinal": list(ordinal),
            "text": self.text,
            "sequence": self.sequence,
            "dropped": self.drop,
        }
        kinds: dict[int, Kind] = {}
        for kind, wanted in roles.items():
            for j in find_columns(wanted, labels):
                is_both = (kinds.get(j), kind) == ("nominal", "text")
                if kinds.setdefault(j, kind) != kind and not is_both:
                    raise ValueError(f"Column {labels[j]!r} cannot be {kinds[j]} and {kind}.")
        for j in self._references(labels):
            if (kind := kinds.setdefault(j, "nominal")) != "nominal":
                raise ValueError(f"Column {labels[j]!r} is {kind}, so it has no reference level.")
        positions = find_columns(list(ordinal), labels)
        return kinds, dict(zip(positions, map(list, ordinal.values()), strict=True))

    def _references(self, labels: Sequence[str]) -> dict[int, str]:
        if not isinstance(reference := self.reference or {}, Mapping):
            raise ValueError("reference must map each column to the level to compare others with.")
        levels = map(label_of, reference.values())
        return dict(zip(find_columns(list(reference), labels), levels, strict=True))

    def validate(self) -> None:
        for name in ("max_levels", "max_words"):
            if getattr(self, name) is not None:
                require_number(self, name, at_least=1, whole=True, owner_name="TableEncoder")
        require_number(self, "knots", at_least=3, at_most=20, whole=True, owner_name="TableEncoder")
        require_choice(self, "calendar", (True, False), "TableEncoder")
        for name in ("yearly", "auto_text", "tfidf"):
            require_choice(self, name, (None, True, False), "TableEncoder")
        require_choice(self, "scale", (True, False, "shared"), "TableEncoder")
        require_choice(self, "decimal", (None, *MARKS), "TableEncoder")
        require_choice(self, "date_order", (None, *ORDERS), "TableEncoder")

    def summarize(
        self, table: Table, weights: Array, given: Array | None = None
    ) -> TableSummary | None:
        """None for a sparse matrix, about which there is nothing to learn."""
        self.validate()
        if not is_sparse(table):
            names, counts = Inputs.of(table).labels, as_counts(weights if given is None else given)
            parser = Parser({"decimal": self.decimal, "date_order": self.date_order})
            stated, _ = self._stated_kinds(names)
            return TableSummary.of(table, names, weights, counts, stated, parser)
        if self.has_roles or (self.real is not None and np.size(self.real)):
            raise ValueError("A sparse matrix is used as it is: its columns cannot take roles.")
        return None

    @property
    def has_roles(self) -> bool:
        """Whether some column is to be more or less than a plain number."""
        roles = self.nominal, list(self.ordinal or ()), self.text, self.sequence, self.drop
        has_terms = self.wants_splines or self.interactions or self.reference or self.holidays
        return any(role is not None and np.size(role) for role in roles) or bool(has_terms)

    @property
    def wants_splines(self) -> bool:
        return self.splines is not False and self.splines is not None and np.size(self.splines) > 0

    def learn_columns(self, summary: TableSummary) -> ColumnArrays:
        names, others = summary.names, dict[int, Column]()
        orders, references = self._stated_kinds(names)[1], self._references(names)
        # Without its first level, what a column has in common with an interaction is identified.
        reduced = {*references, *(j for pair in find_pairs(self.interactions, names) for j in pair)}
        options = {j: replace(self, drop_reference=True) for j in reduced}
        is_real, texts = np.zeros(len(names), bool), set(find_columns(self.text, names))
        for j in sorted(summary.others):
            name, own, kind = names[j], summary.column(j), summary.stated.get(j)
            kind, labels, is_text = (
                (kind, own.labels, False) if kind else self._guess_kind(name, own)
            )
            texts |= {j} if is_text else set()
            if kind is None or kind in NUMERIC:
                is_real[j] = kind is not None
            elif kind == "text" or kind in LEFT_OUT:
                others[j] = Column(name, kind)
            elif kind == "sequence":
                reference = options.get(j, self).drop_reference
                others[j] = sequences.learn_sequence(name, labels, own.letters, reference=reference)
            else:
                order, is_stated = orders.get(j, own.order), j in summary.stated
                if j in references:
                    order = _reference_first(references[j], order, name, labels.keys)
                others[j] = options.get(j, self)._learn_labels(
                    name, labels, kind, order, is_stated, is_text=j in texts
                )
        with_text = {j: others[j] for j in sorted(texts)}
        others |= terms.with_terms(
            with_text, summary, self.max_words, tfidf=self.tfidf is not False
        )
        places = np.delete(np.arange(len(names)), list(others))
        known = names, places, is_real[places], summary.moments.only(places)
        columns = numeric.learn_numeric(*known, center=self.center, scale=self.scale)
        # A column whose own cells needed no decimal mark has that of the others, for later rows.
        marks = {own.convention for own in summary.others.values()} & MARKS.keys()
        mark = self.decimal or (marks.pop() if len(marks) == 1 else "")
        for j in summary.others.keys() - others.keys():
            if (own := summary.others[j]).content == "dates":
                # The latest date is kept as it is, since it tells which rows are forecasts.
                column = replace(columns[j], kind="date", high=summary.moments.highest.item(j))
                others[j] = options.get(j, self)._learn_dates(column, own)
            elif own.content == "times":
                others[j] = replace(columns[j], kind="real", in_seconds=True)
            elif own.is_text:
                others[j] = replace(columns[j], convention=own.convention or mark, unit=own.unit)
        if self.holidays is not None:
            _require_known_years(self.holidays, others.values())
        return replace(columns, others=others)

    def _guess_kind(
        self, name: str, summary: ColumnSummary
    ) -> tuple[Kind | None, LabelCounts, bool]:
        """The kind, the labels to learn levels from, and whether it gets terms.

        None stands for a number or an indicator.
        """
        content, labels = summary.content, summary.labels
        if content == "text" or (
            content == "category" and ValueLabel not in map(type, labels.keys)
        ):
            return self._guess_strings(name, summary)
        kind = guessing.kind_of_numbers(name, labels) if content == "numbers" else None
        # Whoever states the convention that some cells need means them to be parsed.
        is_open = summary.is_text and summary.convention not in (self.decimal, self.date_order)
        if not kind and is_open and guessing.are_codes(name, labels, content):
            kind = "nominal"
        if kind and summary.is_text:
            labels, variants = labels.as_categories()
            warn_of_variants(name, variants)
        kind = kind or (KINDS.get(content) if content else "empty")
        if kind and kind in LEFT_OUT:
            warn(guessing.left_out_notice(name, kind, is_number=content == "numbers"))
        return kind, labels, False

    def _guess_strings(self, name: str, summary: ColumnSummary) -> tuple[Kind, LabelCounts, bool]:
        labels, is_category = summary.labels, summary.content == "category"
        if not is_category and labels.is_whole and (content := guessing.content_of(name, labels)):
            raise mixed_parts_error(name, content, "text")
        labels, variants = (labels, {}) if is_category else labels.as_categories()
        # Streamed strings that were too many to keep can be text only if their terms were counted.
        may_be_text = self.auto_text is not False and (labels.is_whole or bool(summary.terms))
        kind, is_text = guessing.kind_of_strings(
            name, labels, variants, is_category=is_category, may_be_text=may_be_text
        )
        return kind, labels, is_text

    def _learn_dates(self, column: Column, summary: ColumnSummary) -> Column:
        days, order = summary.days, self.date_order or summary.convention
        column = replace(column, convention=order, year_end=summary.year_end)
        if self.calendar:
            parts = learn_calendar(column.name, days, reference=self.drop_reference)
            column = replace(column, calendar=parts)
        if self.yearly or (self.yearly is None and self.calendar and self.holidays):
            column = replace(column, harmonics=harmonics_for(days))
        if self.holidays is not None:
            found = Holidays.learn(self.holidays, days, general=not self.drop_reference)
            column = replace(column, holidays=found)
        return with_zones(column, summary.zones)

    def _learn_labels(
        self,
        name: str,
        labels: LabelCounts,
        kind: Kind,
        order: list[Any],
        is_stated: bool,
        *,
        is_text: bool,
    ) -> Column:
        reference = self.drop_reference
        if not labels.is_whole:
            raise ValueError(
                f"Column {name!r} has too many categories to stream. Group them, or leave it out "
                f"with {option('drop', [name])}."
            )
        levels = labels_of(order)
        if kind == "ordinal":
            # An order that is given fixes the layout, unless the columns must be independent.
            keep_unused = is_stated and not reference
            return categorical.learn_ordinal(
                name, labels, levels, reference=reference, keep_unused=keep_unused
            )
        column = categorical.learn_nominal(
            name,
            labels,
            levels,
            limit=self.max_levels or MAX_LEVELS,
            reference=reference,
            is_text=is_text,
        )
        if not is_text:
            categorical.warn_of_pooled_levels(column, labels)
        return column


def _require_known_years(region: str, columns: Iterable[Column]) -> None:
    given = option("holidays", region)
    if not (dated := [(one, one.holidays) for one in columns if one.holidays]):
        raise ValueError(f"{given} needs a column of dates, and there is none.")
    if not any(max(one.low, known.first) < min(one.high, known.last) + 1 for one, known in dated):
        raise ValueError(
            f"The holidays package has no holidays of {region} for the years of "
            f"{listing(one.name for one, _ in dated)}. Upgrade it, or leave out {given}."
        )


def _reference_first(level: str, order: list[Any], name: str, keys: list[Any]) -> list[Any]:
    known = list(map(label_of, keys))
    if (place := categorical.match([level], known)[0]) < 0:
        found = f"column {name!r}, which has {listing(known, 10)}"
        raise ValueError(f"The reference level {level!r} is not in {found}.")
    return [known[place], *(one for one in order if label_of(one) != known[place])]
