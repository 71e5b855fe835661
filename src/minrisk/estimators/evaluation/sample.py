"""Rows with their targets, and what else is known about each."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, indexable

from minrisk.arrays import Array
from minrisk.encoding import as_table
from minrisk.encoding.matching import find_columns
from minrisk.encoding.matrix import read_numeric
from minrisk.encoding.weights import check_weights
from minrisk.errors import counted
from minrisk.estimators.pairing import has_an_index, mention_other_orders
from minrisk.estimators.targets import read_groups
from minrisk.estimators.tuning.folds import LaterRows


@dataclass(frozen=True)
class Sample:
    X: Any
    y: Any
    sample_weight: Array | None = None
    groups: Array | None = None
    exposure: Array | None = None
    # As numbers, or as NumPy's dates.
    time: Array | None = None

    @classmethod
    def of(cls, X: Any, y: Any, **extras: Any) -> Sample:
        """Each extra is None, values, or a column's name. Only the time's column stays in X."""
        table, taken = as_table(X), set()
        count, known = table.shape[0], {}
        if (targets := np.shape(y)[:1]) != (count,):
            raise ValueError(f"X has {counted(count, 'row')}, but y has shape {np.shape(y)}.")
        mention_other_orders(X=X, y=y, **extras)
        # Once is enough: each fit on a part of the rows would say it again.
        y = y.set_axis(X.index) if has_an_index(X) and has_an_index(y) else y
        for role, given in extras.items():
            if isinstance(given, str):
                (j,) = find_columns(given, [table.label(j) for j in range(table.shape[1])])
                taken |= set() if role == "time" else {j}
                given = np.fromiter(table.cells(j), object, *targets)
            if given is not None and np.shape(given) != targets:
                raise ValueError(
                    f"{role} must name a column, or have a value for each of the "
                    f"{counted(count, 'row')}. It has shape {np.shape(given)}."
                )
            known[role] = None if given is None else _READERS[role](given, count)
        X, y = indexable(X, y)
        kept = [j for j in range(table.shape[1]) if j not in taken]
        return cls(_only(X, kept) if taken else X, y, **known)

    @property
    def count(self) -> int:
        return len(self.y)

    @property
    def weights(self) -> Array:
        return np.ones(self.count) if self.sample_weight is None else self.sample_weight

    @property
    def extras(self) -> dict[str, Any]:
        """The further arguments of `fit`."""
        names = ("sample_weight", "groups", "exposure")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def take(self, rows: Array) -> Sample:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(
            self, **{name: _safe_indexing(at, rows) for name, at in parts.items() if at is not None}
        )

    def in_order(self) -> Sample:
        return self if self.time is None else self.take(np.argsort(self.time, kind="stable"))

    def fit(self, model: Any) -> Any:
        """A fitted copy. If the rows have a time, it is validated on later rows only."""
        model, ordered = clone(model), self.in_order()
        if ordered.time is not None and (model.cv is None or isinstance(model.cv, LaterRows)):
            model.set_params(cv=LaterRows.by(ordered.time))
        if self.exposure is not None and is_classifier(model):
            raise ValueError("An exposure is for the poisson loss, not for a classifier.")
        return model.fit(ordered.X, ordered.y, **ordered.extras)


def _read_time(values: Any, count: int) -> Array:
    table = as_table(np.asarray(values)[:, None])
    is_number = table.storage(0) == "number" or table.holds_seconds(0)
    try:
        numbers = read_numeric(table, [(0, "real" if is_number else "date")])[:, 0]
    except ValueError as error:
        raise ValueError(str(error).replace("Column 'x0'", "The time")) from None
    if missing := int((~np.isfinite(numbers)).sum()):
        raise ValueError(f"The time is missing in {counted(missing, 'row')}.")
    return numbers if is_number else np.round(numbers * 86_400_000).astype("datetime64[ms]")


def _only(X: Any, columns: list[int]) -> Any:
    if not columns:
        raise ValueError("No column is left to learn from.")
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X, eager_only=True)[:, columns].to_native()
    return as_table(X).native[:, columns]


_READERS: dict[str, Any] = {
    "sample_weight": lambda values, count: check_weights(np.asarray(values, float), count),
    "groups": read_groups,
    "exposure": lambda values, count: np.asarray(values, float),
    "time": _read_time,
}
