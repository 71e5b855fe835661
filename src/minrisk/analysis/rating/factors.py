"""Rating factors: an input column's rows by level, or by band, and the base level among those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse

from minrisk.analysis.evaluation.external import Scored
from minrisk.analysis.rating.bands import band_names, round_edges
from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import listing
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding import Table, as_table
from minrisk.tables.encoding.categorical import MISSING, UNSEEN, match
from minrisk.tables.encoding.columns import CATEGORICAL, NUMERIC, Column
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.matrix import read_as_trained
from minrisk.tables.frames.table import is_sparse
from minrisk.tables.frames.values import factorize
from minrisk.tables.parsing.categories import label_of

BANDS = 10
RARE, NEW, GAP = "(rare)", "(unseen)", "(missing)"


@dataclass(frozen=True)
class Factor:
    """The input column at a `position`, with each row's place among the `levels` as its code.

    The first `plain` levels stand for values, and the others for rare, unseen or missing ones.
    """

    position: int
    name: str
    levels: list[str]
    codes: Array
    plain: int
    is_ordered: bool
    base: int = 0

    @property
    def is_base(self) -> Array:
        return np.asarray(np.arange(len(self.levels)) == self.base)

    def shares(self, exposure: Array) -> Matrix:
        """A sparse row for each level, with each of its rows' share of its exposure."""
        shares = exposure / np.bincount(self.codes, exposure)[self.codes]
        return sparse.csr_array((shares, (self.codes, np.arange(len(shares)))))

    def with_usual_base(self, exposure: Array, actual: Array) -> Self:
        """The level with most exposure, if possible among the plain ones with some claim."""
        has_claims, places = np.bincount(self.codes, actual) > 0, np.arange(len(self.levels))
        keys = -np.bincount(self.codes, exposure), places >= self.plain, ~has_claims
        return replace(self, base=int(np.lexsort(keys)[0]))


def rated_positions(model: Scored, part: Partition) -> list[int]:
    """Those of the input columns that have levels or bands."""
    return (
        list(model.encoding.of_kinds(*NUMERIC, *CATEGORICAL)) if _has_columns(model, part) else []
    )


def _has_columns(model: Scored, part: Partition) -> bool:
    return not (model.encoding.pixels or is_sparse(part.table))


def factor_of(
    model: Scored,
    part: Partition,
    exposure: Array,
    j: int,
    bands: int | Sequence[Any] | None = None,
    base: Any = None,
) -> Factor:
    """Of input column `j`, with the levels that have exposure. Rows with none join the first."""
    encoding = model.encoding
    column = encoding.column(j)
    if column.kind not in (*NUMERIC, *CATEGORICAL) or not _has_columns(model, part):
        raise ValueError(f"Column {column.name!r} ({column.kind}) has no levels or bands.")
    table = model.with_unused_columns(part.X) if isinstance(model, Model) else part.table
    place = encoding.locate(table)[j]
    if column.kind in NUMERIC:
        names, codes, chosen = _by_band(column, table, place, exposure, bands, base)
    elif bands is None:
        names, codes, chosen = _by_level(column, table, place, base)
    else:
        raise ValueError(f"Column {column.name!r} is {column.kind}, so it has levels and no bands.")
    plain, names = len(names), [*names, RARE, NEW, GAP]
    codes = np.where(codes < 0, codes + len(names), codes)
    used = np.flatnonzero(np.bincount(codes, exposure))
    levels = [names[k] for k in used.tolist()]
    if isinstance(base, str) and base in levels:
        chosen = used[levels.index(base)]
    if base is not None and chosen not in used:
        raise ValueError(
            f"The base {base!r} of column {column.name!r} has no exposure in these rows, which "
            f"have {listing(levels, 10)}."
        )
    codes = np.where(exposure > 0, np.searchsorted(used, codes), 0)
    found = Factor(
        j, column.name, levels, codes, int(np.sum(used < plain)), column.kind != "nominal"
    )
    return found if base is None else replace(found, base=int(np.searchsorted(used, chosen)))


def _by_level(column: Column, table: Table, place: int, base: Any) -> tuple[list[str], Array, int]:
    """The names of the levels, each row's place or else MISSING or UNSEEN, and that of the base."""
    (labels, codes), names = factorize(table, place), list(column.order or column.levels)
    found = match([*labels, label_of(base)], column.known, by_value=column.by_value)
    chosen = int(found[-2]) if found[-2] < len(names) else UNSEEN
    if column.unlisted:
        found[found == UNSEEN] = len(names)
    return names, np.minimum(found, len(names))[codes], chosen


def _by_band(
    column: Column, table: Table, place: int, exposure: Array, bands: Any, base: Any
) -> tuple[list[str], Array, int]:
    """As `_by_level`. `bands` is their number, or their edges."""
    values, are_days = read_as_trained(table, column, place, InputWarnings()), column.kind == "date"
    is_counted = ~np.isnan(values) & (exposure > 0)
    distinct, places = np.unique(values[is_counted], return_inverse=True)
    if bands is None or isinstance(bands, Integral):
        if bands is not None and int(bands) < 1:
            raise ValueError(f"Column {column.name!r} needs 1 band or more, not {bands}.")
        totals = np.bincount(places, exposure[is_counted])
        edges = round_edges(distinct, totals, int(bands or BANDS), are_days=are_days)
    else:
        edges = _values_like(column, bands)
        if not (len(edges) and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise ValueError(
                f"The bands of column {column.name!r} must be a whole number, or a list of rising "
                f"edges, not {bands!r}."
            )
    names, chosen = band_names(distinct, edges, are_days=are_days), MISSING
    for value in _values_like(column, [] if base is None else [base]):
        chosen = MISSING if np.isnan(value) else int(np.searchsorted(edges, value, "right"))
    codes = np.where(np.isnan(values), MISSING, np.searchsorted(edges, values, "right"))
    return names, codes, chosen


def _values_like(column: Column, given: Any) -> Array:
    """Read as the column's own are. Empty if they cannot be."""
    if isinstance(given, str) or not np.iterable(given) or not len(given := list(given)):
        return np.empty(0)
    try:
        table = as_table(np.array(given, object)[:, None])
        return read_as_trained(table, replace(column, is_lenient=True), 0, InputWarnings())
    except (TypeError, ValueError):
        return np.empty(0)
