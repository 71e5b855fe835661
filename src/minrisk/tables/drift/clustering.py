"""The design effect of grouped rows, by which they tell less of a drift than independent ones.

It is 1 + (m − 1)ρ for groups of size m and the intraclass correlation ρ (Kish, 1965, Survey
Sampling). Here ρ is Fleiss's (1971) kappa of a column's levels or ranges.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.tables.drift.text import unfamiliar_texts
from minrisk.tables.encoding.columns import CATEGORICAL, NUMERIC
from minrisk.tables.encoding.encoding import Encoding
from minrisk.tables.frames.table import Table
from minrisk.tables.frames.values import factorize


@dataclass(frozen=True)
class Clustering:
    """Each input's intraclass `correlations` in training, and the `groups` and their `size`.

    Both of those are Kish's (1965) effective numbers, for groups of unequal size.
    """

    correlations: Array
    groups: float
    size: float

    @classmethod
    def of(cls, encoding: Encoding, table: Table, groups: Array, rows: int) -> Clustering:
        """The table is a sample of so many `rows`."""
        groups, found = np.unique(groups, return_inverse=True)[1], np.zeros(encoding.inputs.count)
        for j, values in zip(encoding.of_kinds(*NUMERIC), encoding.numbers(table).T, strict=True):
            # Any range's share may be what drifts, and gaps come last in the order.
            ranks = np.unique(values, return_inverse=True)[1]
            cuts = np.quantile(ranks, [0.1, 0.3, 0.5, 0.7, 0.9], method="lower")
            sides = np.isnan(values), *(ranks > cut for cut in np.unique(cuts))
            found[j] = max(_kappa(1 * side, groups) for side in sides)
        for j in encoding.of_kinds(*CATEGORICAL, "text", "sequence"):
            found[j] = _kappa(factorize(table, encoding.locate(table)[j])[1] + 1, groups)
        for j in encoding.of_kinds("text"):
            codes = unfamiliar_texts(encoding, table, j, is_training=True, groups=groups)
            found[j] = max(found[j], _kappa(codes + 1, groups))
        count, share = len(groups) ** 2 / pairs_within(groups), len(groups) / rows
        return cls(np.clip(found, 0, 1), count, 1 + (len(groups) / count - 1) / share)

    def design_effects(self, before: Array, now: Array, groups: float) -> Array:
        """For each column, on the difference between so many rows. The new ones form `groups`."""
        of_rows = 1 / np.maximum(before, 1) + 1 / np.maximum(now, 1)
        of_groups = 1 / self.groups + 1 / groups
        return np.asarray(1 + self.correlations * np.maximum(of_groups / of_rows - 1, 0))


def pairs_within(groups: Array) -> float:
    """The number of ordered pairs of rows of one group, with each row and itself among them."""
    return float(np.sum(np.square(np.unique(groups, return_counts=True)[1], dtype=np.float64)))


def _kappa(codes: Array, groups: Array) -> float:
    """Fleiss's: how much more often than by chance two rows of a group have the same code."""
    count, cells = len(codes), groups * (codes.max() + 1) + codes
    by_chance = (pairs_within(codes) - count) / max(count * (count - 1), 1)
    agreeing = (pairs_within(cells) - count) / max(pairs_within(groups) - count, 1)
    return (agreeing - by_chance) / max(1 - by_chance, 1e-12)
