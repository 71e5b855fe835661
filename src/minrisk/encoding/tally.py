"""All that the encoder needs to know about some rows. The tallies of a table's parts add up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array, as_dense
from minrisk.encoding import guessing
from minrisk.encoding.calendar import telling_days
from minrisk.encoding.clocks import Clock
from minrisk.encoding.columns import NUMERIC, Kind
from minrisk.encoding.disguises import holds_iso_dates
from minrisk.encoding.labels import Labels
from minrisk.encoding.moments import Moments
from minrisk.encoding.numeric import refuse_infinite
from minrisk.encoding.orders import merged_order
from minrisk.encoding.spellings import GAP_WORDS, loosely
from minrisk.encoding.table import Storage, Table
from minrisk.encoding.times import are_seasons, is_in_seconds
from minrisk.encoding.values import factorize, read_numbers, read_times
from minrisk.encoding.words import count_words

# Of a streamed column, only a sample is kept if it has this many labels in all, or this many in a
# part in which they hardly repeat.
MOST_LABELS, MOST_UNIQUE, SAMPLED_LABELS = 200_000, 10_000, 1000
CONTENTS = {"number": "numbers", "date": "dates"}


@dataclass(frozen=True)
class Tally:
    """`storages` has None for a column with a stated kind, or with no value yet."""

    names: list[str]
    stated: Mapping[int, Kind]
    storages: list[Storage | None]
    count: int
    moments: Moments
    labels: dict[int, Labels]
    days: dict[int, Array]
    orders: dict[int, list[Any]]
    clocks: dict[int, Clock]
    # The columns of durations or times of day.
    in_seconds: frozenset[int]

    @classmethod
    def of(cls, table: Table, weights: Array, stated: Mapping[int, Kind]) -> Tally:
        """Of the rows of positive weight."""
        if not weights.all():
            table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
        names = [table.label(j) for j in range(table.shape[1])]
        storages: list[Storage | None] = [None] * len(names)
        labels, orders, numeric = {}, {}, {}
        for j in range(len(names)):
            kind = stated.get(j)
            storage = storages[j] = None if kind else table.storage(j)
            if kind in NUMERIC or storage in ("number", "date"):
                numeric[j] = "date" if storage == "date" else kind
            elif kind != "dropped":
                found = Labels.of(*factorize(table, j), weights)
                if storage == "text" and (spelt := _spelt_in(found.keys)):
                    storages[j], numeric[j] = spelt, "date" if spelt == "date" else None
                labels[j] = count_words(found) if kind == "text" else found
                if order := table.order(j):
                    orders[j] = order

        times = {j: read_times(table, j) for j, kind in numeric.items() if kind == "date"}
        if times:
            values = np.column_stack(
                [
                    times[j].clock / 1e6 / 86_400 if j in times else read_numbers(table, [j])
                    for j in numeric
                ]
            )
        else:
            values = as_dense(read_numbers(table, list(numeric))) if numeric else np.empty((1, 0))
        lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
        refuse_infinite([names[j] for j in numeric], values, np.isinf(lowest) | np.isinf(highest))
        moments = Moments.of(values, weights[: len(values)], lowest, highest)
        days, clocks, in_seconds = {}, {}, set()
        for (j, kind), cells, is_empty in zip(
            numeric.items(), values.T, np.isnan(lowest), strict=True
        ):
            if is_empty:
                storages[j] = None
            elif kind == "date":
                days[j], clocks[j] = telling_days(cells), Clock.of(times[j])
            elif table.holds_seconds(j):
                in_seconds.add(j)
            elif table.names and j not in stated and guessing.may_be_a_code(names[j]):
                keys, codes = np.unique(cells, return_inverse=True)
                codes[np.isnan(cells)] = -1
                labels[j] = Labels.of(keys[~np.isnan(keys)].tolist(), codes, weights)
        moments = moments.spread_over(list(numeric), len(names))
        learnt = moments, labels, days, orders, clocks, frozenset(in_seconds)
        return cls(names, stated, storages, len(weights), *learnt)

    def labels_of(self, column: int) -> Labels:
        """Counting the rows of parts in which the column has no value at all."""
        found = self.labels.get(column) or Labels.of([], np.empty(0, np.int64))
        return replace(found, count=self.count)

    def bounded(self) -> Tally:
        """In a size that does not grow with the rows."""
        return replace(self, labels={j: self._few(j, found) for j, found in self.labels.items()})

    def __add__(self, later: Tally) -> Tally:
        labels = {j: self.labels_of(j) + later.labels_of(j) for j in {*self.labels, *later.labels}}
        storages = [self._joint_storage(later, j, labels.get(j)) for j in range(len(self.names))]
        orders = dict(self.orders)
        for j, order in later.orders.items():
            is_ordinal = later.storages[j] == "ordered"
            orders[j] = merged_order(self.names[j], orders.get(j, []), order, strict=is_ordinal)
        dated = {*self.days, *later.days}
        return replace(
            self,
            storages=storages,
            count=self.count + later.count,
            moments=self.moments + later.moments,
            labels=labels,
            days={
                j: telling_days(np.append(self.days.get(j, []), later.days.get(j, [])))
                for j in dated
            },
            orders=orders,
            clocks={j: self.clocks.get(j, Clock()) + later.clocks.get(j, Clock()) for j in dated},
            in_seconds=self.in_seconds | later.in_seconds,
        ).bounded()

    def _joint_storage(self, later: Tally, j: int, labels: Labels | None) -> Storage | None:
        both = [tally for tally in (self, later) if tally.storages[j]]
        held = [tally._contents(j) for tally in both]
        # Text may spell dates or times in one part, and not as a whole.
        if (
            labels
            and labels.is_whole
            and all(j in t.labels for t in both)
            and "numbers" not in held
        ):
            if len(set(held)) > 1 or ("dates" in held and are_seasons(labels.keys)):
                return "text"
        elif len(set(held)) > 1:
            raise ValueError(
                f"Column {self.names[j]!r} holds {held[0]} in some partitions and {held[1]} in "
                "others."
            )
        return self.storages[j] or later.storages[j]

    def _contents(self, column: int) -> str:
        if column in self.in_seconds and self.storages[column] == "number":
            return "durations or times of day"
        return CONTENTS.get(self.storages[column] or "", "text")

    def _few(self, column: int, labels: Labels) -> Labels:
        distinct, kind = len(labels.keys), self.stated.get(column)
        if kind == "text":
            return (
                labels.only(labels.by_frequency()[:MOST_LABELS])
                if distinct > MOST_LABELS
                else labels
            )
        unique = not kind and distinct >= max(MOST_UNIQUE, guessing.UNIQUE * labels.rows.sum())
        if unique or distinct > MOST_LABELS:
            sample = np.linspace(0, distinct - 1, SAMPLED_LABELS).astype(np.int64)
            return replace(labels.only(sample.tolist()), is_whole=False)
        return labels


def _spelt_in(labels: list[str]) -> Storage | None:
    """What text is to be read as, if it all spells dates, or all times of day or durations."""
    if holds_iso_dates(labels):
        return None if are_seasons(labels) else "date"
    others = (label for label in labels if not is_in_seconds(label))
    are_gaps = all(loosely(label) in GAP_WORDS for label in others)
    return "number" if are_gaps and any(map(is_in_seconds, labels)) else None
