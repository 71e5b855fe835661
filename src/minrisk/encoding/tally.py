"""All that the encoder needs to know about some rows. The tallies of a table's parts add up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding import guessing
from minrisk.encoding.calendar import telling_days
from minrisk.encoding.columns import NUMERIC, Kind
from minrisk.encoding.disguises import holds_iso_dates
from minrisk.encoding.labels import Labels
from minrisk.encoding.matrix import read_numeric
from minrisk.encoding.moments import Moments
from minrisk.encoding.numeric import refuse_infinite
from minrisk.encoding.table import Storage, Table
from minrisk.encoding.values import factorize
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
                if storage == "text" and holds_iso_dates(found.keys):
                    storages[j] = numeric[j] = "date"
                else:
                    labels[j] = count_words(found) if kind == "text" else found
            if storage == "ordered":
                orders[j] = table.order(j)

        values = read_numeric(table, list(numeric.items())) if numeric else np.empty((1, 0))
        lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
        refuse_infinite([names[j] for j in numeric], values, np.isinf(lowest) | np.isinf(highest))
        moments, days = Moments.of(values, weights[: len(values)], lowest, highest), {}
        for (j, kind), cells, is_empty in zip(
            numeric.items(), values.T, np.isnan(lowest), strict=True
        ):
            if is_empty:
                storages[j] = None
            elif kind == "date":
                days[j] = telling_days(cells)
            elif table.names and j not in stated and guessing.may_be_a_code(names[j]):
                keys, codes = np.unique(cells, return_inverse=True)
                codes[np.isnan(cells)] = -1
                labels[j] = Labels.of(keys[~np.isnan(keys)].tolist(), codes, weights)
        moments = moments.spread_over(list(numeric), len(names))
        return cls(names, stated, storages, len(weights), moments, labels, days, orders)

    def labels_of(self, column: int) -> Labels:
        """Counting the rows of parts in which the column has no value at all."""
        found = self.labels.get(column) or Labels.of([], np.empty(0, np.int64))
        return replace(found, count=self.count)

    def bounded(self) -> Tally:
        """In a size that does not grow with the rows."""
        return replace(self, labels={j: self._few(j, found) for j, found in self.labels.items()})

    def __add__(self, later: Tally) -> Tally:
        for name, own, other in zip(self.names, self.storages, later.storages, strict=True):
            held = [CONTENTS.get(storage, "text") for storage in (own, other) if storage]
            if len(set(held)) > 1:
                raise ValueError(
                    f"Column {name!r} holds {held[0]} in some partitions and {held[1]} in others."
                )
        columns, dated = {*self.labels, *later.labels}, {*self.days, *later.days}
        return replace(
            self,
            storages=[a or b for a, b in zip(self.storages, later.storages, strict=True)],
            count=self.count + later.count,
            moments=self.moments + later.moments,
            labels={j: self.labels_of(j) + later.labels_of(j) for j in columns},
            days={
                j: telling_days(np.append(self.days.get(j, []), later.days.get(j, [])))
                for j in dated
            },
            orders=later.orders | self.orders,
        ).bounded()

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
