"""Notices lazy rows that may come in another order each time their query runs."""

import re
from typing import Any

from minrisk.warning import warn

# The steps of a polars plan that set the order of the rows, or give it up. The latest comes first.
POLARS_STEPS = re.compile(
    r"^ *(SORT BY.*|(?:AGGREGATE|UNIQUE)\[maintain_order: false|(?!ASOF)\w+ JOIN:)", re.M
)
SORT_KEYS = re.compile(r' \[(col\("[^"]*"\)(?:, )?)+\]$')
# Dask's classes for the same, which it does not export.
DASK_STEPS = {
    "BaseSetIndexSortValues",
    "GroupByApply",
    "GroupByApplyConcatApply",
    "GroupByReduction",
    "Merge",
    "ShuffleBase",
    "Unique",
}


def warn_if_unordered(X: Any, paired: str) -> None:
    """For lazy rows that are about to be paired with something by their position."""
    if hasattr(X, "collect_schema") and _is_open_in_polars(X):
        cause = "a join, group_by, unique or a sort with ties, polars"
        remedy = "End the query with a sort by a unique key, and keep that column."
    elif hasattr(X, "npartitions") and _is_open_in_dask(X):
        cause, remedy = "a merge, groupby, shuffle or sort, Dask", "Persist the frame first."
    else:
        return
    warn(
        f"After {cause} gives rows in no fixed order, so {paired} may not be in line with X. "
        f"{remedy}"
    )


def _is_open_in_polars(frame: Any) -> bool:
    for step in POLARS_STEPS.findall(frame.explain(optimized=False)):
        if not step.startswith("SORT BY"):
            return True
        listed = SORT_KEYS.search(step)
        keys = re.findall(r'col\("([^"]*)"\)', listed[0]) if listed else []
        if not keys or not set(keys) <= set(frame.collect_schema()):
            continue
        if not _has_ties(frame, keys):
            return False
        if "maintain_order: true" not in step:
            return True
    return False


def _has_ties(frame: Any, keys: list[str]) -> bool:
    import polars as pl

    tied = pl.all_horizontal(pl.col(key).eq_missing(pl.col(key).shift()) for key in keys)
    return bool(frame.select(tied.slice(1).any()).collect().item())


def _is_open_in_dask(collection: Any) -> bool:
    # An array has the order of its chunks.
    steps = collection.expr.walk() if hasattr(collection, "divisions") else ()
    return any(kind.__name__ in DASK_STEPS for step in steps for kind in type(step).__mro__)
