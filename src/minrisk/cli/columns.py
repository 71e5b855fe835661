"""What `minrisk fit` took each column to be, and which ones it doubts."""

from collections import defaultdict
from typing import Any

import polars as pl

import minrisk as mr
from minrisk.cli.messages import warn
from minrisk.encoding import as_table
from minrisk.encoding.calendar import cycle_of
from minrisk.encoding.columns import CATEGORICAL, LEFT_OUT, Column
from minrisk.encoding.surprises import shown_value
from minrisk.errors import counted, listing, option
from minrisk.estimators.leakage import telltale_columns

# A wider table is summed up by kind.
MOST_LINES = 40
LEAKAGE_CELLS = 2**21


def survey(X: pl.DataFrame, roles: dict[str, Any]) -> tuple[list[Column], dict[str, Any]]:
    """The columns, and roles that make a fit on any part of the rows take them the same way."""
    columns = mr.TableEncoder(**roles).fit(X).columns_
    stated = {
        role: [column.name for column in columns if column.kind in kinds]
        for role, kinds in {"drop": LEFT_OUT, "nominal": ("nominal",), "real": ("real",)}.items()
    }
    return columns, roles | stated


def describe(columns: list[Column], X: pl.DataFrame) -> list[dict[str, Any]]:
    gaps = X.null_count().row(0)
    return [
        {"name": column.name, "kind": column.kind, "missing": missing, "detail": _detail(column)}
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


def warn_of_leakage(
    columns: list[Column], X: pl.DataFrame, y: pl.DataFrame, *, by_class: bool
) -> None:
    rows = min(X.height, max(1000, LEAKAGE_CELLS // X.width), 50_000)
    sample = pl.int_range(X.height, eager=True).sample(rows, seed=0)
    table = as_table(X[sample])
    for target in y[sample]:
        values = target.rank("dense") if by_class else target.cast(pl.Float64)
        if names := telltale_columns(
            table, columns, values.cast(pl.Float64).to_numpy(), by_class=by_class
        ):
            warn(
                f"The target {target.name!r} can be read off {listing(names)} alone. If such a "
                "column gives it away, and is not known when you predict, the scores mean nothing: "
                f"leave it out with {option('drop', names[:5])}."
            )


def _detail(column: Column) -> str:
    if column.kind in LEFT_OUT:
        return "left out"
    if column.kind == "text":
        return counted(len(column.levels), "word")
    if column.kind in CATEGORICAL:
        return listing(column.levels + column.rare, 4)
    span = f"{shown_value(column, column.low)} to {shown_value(column, column.high)}"
    cycles = map(cycle_of, column.calendar)
    return f"{span}, as {', '.join(['trend', *cycles])}" if column.kind == "date" else span
