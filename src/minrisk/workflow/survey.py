"""What is found out about a table before any fit, whole or from its parts."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from minrisk.data.part import naming
from minrisk.encoding import EncoderOptions, Encoding, as_table
from minrisk.encoding.description import detail
from minrisk.encoding.entries import entry_columns
from minrisk.errors import listing
from minrisk.limits import MAX_CLASSES
from minrisk.partitions import Partitions
from minrisk.partitions.base import Sums, added
from minrisk.threads import Team
from minrisk.workflow.labelled import Labelled, mention_skipped, without

# A wider table is summed up by kind.
MOST_LINES = 40


@dataclass(frozen=True)
class FileSurvey:
    """Of the `rows` that have a target. `encoding` is None if they are sparse."""

    rows: int
    skipped: int
    encoding: Encoding | None
    # The number of missing values in each input column.
    gaps: tuple[int, ...]

    @classmethod
    def of(cls, X: pl.DataFrame, skipped: int, options: EncoderOptions) -> Self:
        encoding = None if entry_columns(X) else options.learn(as_table(X), np.ones(X.height))
        return cls(X.height, skipped, encoding, X.null_count().row(0))

    @classmethod
    def of_parts(
        cls,
        frames: Partitions,
        targets: list[str],
        others: list[str],
        options: EncoderOptions,
        team: Team,
    ) -> tuple[Self, pl.DataFrame]:
        """With enough of the targets to tell their kind."""

        def count(frame: pl.DataFrame, position: int) -> tuple[int, Sums]:
            with naming(position):
                if not (rows := Labelled.of(frame, targets)).y.height:
                    return frame.height, ()
                X = without(rows.X, others)
                tally = options.tally(as_table(X), np.ones(X.height))
            assert tally is not None
            gaps, examples = np.array(X.null_count().row(0)), _Examples.of(rows.y)
            return frame.height, (X.height, examples, tally.bounded(), gaps, [X.clear()])

        total = 0
        sums: Sums = ()
        for height, own in frames.map(count).each(lambda found: found, team):
            total, sums = total + height, added([sums, own])
        mention_skipped(targets, sums[0] if sums else 0, total)
        rows, examples, tally, gaps, (heading, *_) = sums
        encoding = options.conclude(as_table(heading.clear(1)), tally)
        return cls(rows, total - rows, encoding, tuple(gaps.tolist())), examples.y

    def columns(self) -> list[dict[str, Any]]:
        pairs = zip(self.encoding.described, self.gaps, strict=True) if self.encoding else ()
        return [
            {"name": c.name, "kind": c.kind, "missing": n, "detail": detail(c)} for c, n in pairs
        ]

    def __str__(self) -> str:
        if len(columns := self.columns()) > MOST_LINES:
            by_kind = defaultdict(list)
            for column in columns:
                by_kind[column["kind"]].append(column["name"])
            return "\n".join(
                f"  {len(names):,} {kind}: {listing(names, 10)}" for kind, names in by_kind.items()
            )
        names = [repr(column["name"])[1:-1] for column in columns]
        width = min(30, max(map(len, names)))
        return "\n".join(
            f"  {name:{width}}  {column['kind']:10}  {column['detail']}"
            + (f"; {column['missing']:,} missing" if column["missing"] else "")
            for name, column in zip(names, columns, strict=True)
        )


@dataclass(frozen=True)
class _Examples:
    """Each distinct value of each target up to three times, which shows if it is rare."""

    y: pl.DataFrame

    @classmethod
    def of(cls, y: pl.DataFrame) -> Self:
        kept = np.zeros(y.height, dtype=bool)
        for column in y:
            repeat, rank = column.rank("ordinal") - column.rank("min"), column.rank("dense")
            kept |= ((repeat < 3) & (rank <= 2 * MAX_CLASSES)).to_numpy()
        return cls(y.filter(kept))

    def __add__(self, later: Self) -> Self:
        return self.of(pl.concat([self.y, later.y], how="vertical_relaxed"))
