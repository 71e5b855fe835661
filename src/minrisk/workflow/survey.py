"""What is found out about a table before any fit, whole or from its parts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from minrisk.arrays import Array
from minrisk.data.part import naming
from minrisk.encoding import EncoderOptions, Encoding, as_table
from minrisk.limits import MAX_CLASSES
from minrisk.partitions import Partitions
from minrisk.partitions.base import Sums, added
from minrisk.threads import Team
from minrisk.workflow.targets import mention_skipped, with_targets, without

# Of a streamed table, this many rows are searched for a column that gives the target away.
LEAKAGE_ROWS = 5000


@dataclass(frozen=True)
class FileSurvey:
    """`encoding` is None for sparse rows. `y` has all targets, or enough to tell their kind."""

    rows: int
    y: pl.DataFrame
    encoding: Encoding | None
    gaps: Array

    @classmethod
    def of_parts(
        cls,
        frames: Partitions,
        targets: list[str],
        groups: list[str],
        options: EncoderOptions,
        team: Team,
    ) -> tuple[FileSurvey, int]:
        """With the number of rows that have no target."""

        def count(frame: pl.DataFrame, position: int) -> tuple[Any, ...]:
            with naming(position):
                X, y, kept = with_targets(frame, targets)
                if not len(kept):
                    return frame.height, ()
                table = as_table(X := without(X, groups))
                tally = options.tally(table, np.ones(X.height))
            assert tally is not None
            gaps = np.array(X.null_count().row(0))
            return frame.height, (X.height, _Examples.of(y), tally.bounded(), gaps, [X.clear()])

        total = 0
        sums: Sums = ()
        for height, own in frames.map(count).each(lambda found: found, team):
            total, sums = total + height, added([sums, own])
        mention_skipped(targets, sums[0] if sums else 0, total)
        rows, examples, tally, gaps, (heading, *_) = sums
        encoding = options.conclude(as_table(heading.clear(1)), tally)
        return cls(rows, examples.y, encoding, gaps), total - rows


@dataclass(frozen=True)
class _Examples:
    """Each distinct target up to three times, which shows if it is rare."""

    y: pl.DataFrame

    @classmethod
    def of(cls, y: pl.DataFrame) -> _Examples:
        ranks = y.to_series().rank("dense").to_numpy()
        order = np.argsort(ranks, kind="stable")
        repeats = np.arange(len(order)) - np.searchsorted(ranks[order], ranks[order])
        return cls(y[order[(repeats < 3) & (ranks[order] <= 2 * MAX_CLASSES)]])

    def __add__(self, later: _Examples) -> _Examples:
        return _Examples.of(pl.concat([self.y, later.y], how="vertical_relaxed"))


def few_rows(frames: Partitions, rows: int, team: Team) -> pl.DataFrame:
    step = -(-rows // LEAKAGE_ROWS)
    parts: list[pl.DataFrame] = [*frames.each(lambda frame: frame.gather_every(step), team)]
    return pl.concat(parts, how="vertical_relaxed")
