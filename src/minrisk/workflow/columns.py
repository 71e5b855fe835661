"""What a fit to a file took each column to be, and which ones it doubts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import polars as pl

from minrisk.encoding import as_table
from minrisk.encoding.columns import LEFT_OUT, Column
from minrisk.encoding.description import detail
from minrisk.errors import listing
from minrisk.evaluation.leakage import leakage_notices

# A wider table is summed up by kind.
MOST_LINES = 40


def fixed_roles(columns: Sequence[Column]) -> dict[str, Any]:
    """Roles that make a fit on any part of the rows take the columns in the same way."""
    kinds = {"drop": LEFT_OUT, "nominal": ("nominal",), "real": ("real",)}
    return {role: [c.name for c in columns if c.kind in kinds[role]] for role in kinds}


def describe(columns: Sequence[Column], gaps: Sequence[int]) -> list[dict[str, Any]]:
    return [
        {
            "name": column.name,
            "kind": column.kind,
            "missing": int(missing),
            "detail": detail(column),
        }
        for column, missing in zip(columns, gaps, strict=True)
    ]


def format_columns(described: list[dict[str, Any]]) -> str:
    if len(described) > MOST_LINES:
        by_kind = defaultdict(list)
        for column in described:
            by_kind[column["kind"]].append(column["name"])
        return "\n".join(
            f"  {len(names):,} {kind}: {listing(names, 10)}" for kind, names in by_kind.items()
        )
    names = [repr(column["name"])[1:-1] for column in described]
    width = min(30, max(map(len, names)))
    return "\n".join(
        f"  {name:{width}}  {column['kind']:10}  {column['detail']}"
        + (f"; {column['missing']:,} missing" if column["missing"] else "")
        for name, column in zip(names, described, strict=True)
    )


def leakage(columns: Sequence[Column], X: pl.DataFrame, y: pl.DataFrame, task: str) -> list[str]:
    by_class = task != "regression"
    targets = {
        target.name: (target.rank("dense") if by_class else target).cast(pl.Float64).to_numpy()
        for target in y
    }
    return leakage_notices(as_table(X), columns, targets, by_class=by_class)
