"""The table encoder: decides each column's kind, and lays out the encoded matrix."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from minrisk.arrays import Array, Matrix
from minrisk.encoding import categorical, disguises, numeric
from minrisk.encoding.columns import Column, Kind
from minrisk.encoding.matching import find_columns, remember_columns
from minrisk.encoding.matrix import encode, read_numeric
from minrisk.encoding.table import Table, as_table, is_sparse
from minrisk.encoding.values import factorize, label_of
from minrisk.encoding.weights import check_weights
from minrisk.errors import DataWarning
from minrisk.piece import require_choice, require_number
from minrisk.regularizers import Columns


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a pandas or polars frame, or an array, into a matrix of numbers.

    Real columns are standardised, and so are dates, as a count of days. Columns of 0 and 1 and
    sparse matrices keep their scale. Text and categoricals are one-hot encoded, and ordered
    categoricals get a thermometer code. A column with missing values gains an indicator.

    Parameters
    ----------
    real, nominal, drop
        Columns, by name or position, to read as numbers, to read as categories, or to leave out.
    ordinal
        Maps a column to its levels, lowest first.
    scale, center
        Whether to standardise real columns, and whether that includes subtracting the mean. With
        `scale="shared"` all numeric columns get one mean and scale, as the pixels of an image do.
    drop_reference
        Leave out each column's first level, which an intercept makes redundant.
    max_levels
        A nominal column's levels beyond this many, the rarest, share one indicator.

    Attributes
    ----------
    columns_
        What was decided for each input column. `describe()` gives the same as a table.

    Examples
    --------
    >>> encoder = TableEncoder(ordinal={0: ["small", "medium", "large"]})
    >>> encoder.fit_transform([["small", 10], ["large", 30]])
    array([[ 1.,  0.,  0., -1.],
           [ 1.,  1.,  1.,  1.]])
    """

    def __init__(
        self,
        *,
        real: Columns | None = None,
        nominal: Columns | None = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        drop: Columns | None = None,
        scale: bool | str = True,
        center: bool = True,
        drop_reference: bool = False,
        max_levels: int = 500,
    ) -> None:
        self.real = real
        self.nominal = nominal
        self.ordinal = ordinal
        self.drop = drop
        self.scale = scale
        self.center = center
        self.drop_reference = drop_reference
        self.max_levels = max_levels

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> TableEncoder:
        """Learn from the rows of positive weight. `y` is ignored."""
        require_number(self, "max_levels", at_least=1, whole=True)
        require_choice(self, "scale", (True, False, "shared"))
        table = as_table(X)
        weights = check_weights(sample_weight, table.shape[0])
        labels = [table.label(j) for j in range(table.shape[1])]
        kinds, orders = self._stated_kinds(labels)
        if is_sparse(table):
            if kinds:
                raise ValueError("A sparse matrix is used as it is: its columns cannot take roles.")
            columns = {j: Column(label, "real") for j, label in enumerate(labels)}
        else:
            columns = self._learn(table, weights, kinds, orders)
        self.columns_ = [columns[j] for j in range(len(labels))]
        remember_columns(self, table)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Matrix:
        return self.fit(X, y, sample_weight).transform(X)

    def transform(self, X: Any) -> Matrix:
        """Encode rows as in training. Columns are matched by name, where there are names."""
        check_is_fitted(self)
        matrix, notices = encode(self, as_table(X))
        for notice in notices:
            warnings.warn(notice, DataWarning, stacklevel=3)
        return matrix

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The name of each encoded column, such as "age", "colour=red" or "size>=medium"."""
        check_is_fitted(self)
        columns = self.columns_
        if input_features is not None and not hasattr(self, "feature_names_in_"):
            renamed = zip(columns, input_features, strict=True)
            columns = [replace(column, name=str(name)) for column, name in renamed]
        return np.array([name for column in columns for name in column.outputs], dtype=object)

    def describe(self) -> Any:
        """A polars frame with a row per input column: its kind, statistics and encoded names."""
        import polars

        check_is_fitted(self)
        return polars.DataFrame(
            {
                "column": column.name,
                "kind": column.kind,
                "center": column.center,
                "scale": column.scale,
                "levels": len(column.levels) + len(column.rare),
                "has_missing": column.has_missing,
                "outputs": column.outputs,
            }
            for column in self.columns_
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.categorical = True
        return tags

    def _stated_kinds(self, labels: list[str]) -> tuple[dict[int, Kind], dict[int, list[Any]]]:
        ordinal = self.ordinal or {}
        if not isinstance(ordinal, Mapping) or any(
            isinstance(levels, str | Set) for levels in ordinal.values()
        ):
            raise ValueError("ordinal must map each column to a list of its levels, lowest first.")
        roles: dict[Kind, Any] = {
            "real": self.real,
            "nominal": self.nominal,
            "ordinal": list(ordinal),
            "dropped": self.drop,
        }
        kinds: dict[int, Kind] = {}
        for kind, wanted in roles.items():
            for j in find_columns(wanted, labels):
                if kinds.setdefault(j, kind) != kind:
                    raise ValueError(f"Column {labels[j]!r} cannot be {kinds[j]} and {kind}.")
        positions = find_columns(list(ordinal), labels)
        return kinds, dict(zip(positions, map(list, ordinal.values()), strict=True))

    def _learn(
        self, table: Table, weights: Array, stated: dict[int, Kind], orders: dict[int, list[Any]]
    ) -> dict[int, Column]:
        used = slice(None) if weights.all() else weights > 0
        columns: dict[int, Column] = {}
        numeric_kinds: dict[int, Kind | None] = {}
        for j in range(table.shape[1]):
            name, role = table.label(j), stated.get(j) or table.storage(j)
            if role == "dropped":
                columns[j] = Column(name, "dropped")
            elif role in ("number", "real", "date"):
                numeric_kinds[j] = None if role == "number" else role
            else:
                labels, codes = factorize(table, j)
                if role == "text" and disguises.holds_iso_dates(labels):
                    numeric_kinds[j] = "date"
                    continue
                if role == "text" and (found := disguises.disguise(labels, codes)):
                    raise ValueError(f"Column {name!r} holds {found}, or declare it nominal.")
                if role == "text" and (twins := disguises.near_twins(name, labels)):
                    warnings.warn(twins, DataWarning, stacklevel=3)
                if role in ("ordinal", "ordered"):
                    order = [
                        label_of(level) for level in (orders[j] if j in orders else table.order(j))
                    ]
                    columns[j] = categorical.learn_ordinal(
                        name, labels, codes[used], order, reference=self.drop_reference
                    )
                else:
                    columns[j] = categorical.learn_nominal(
                        name,
                        labels,
                        codes[used],
                        weights[used],
                        limit=self.max_levels,
                        reference=self.drop_reference,
                    )
        if numeric_kinds:
            learnt = numeric.learn_numeric(
                [table.label(j) for j in numeric_kinds],
                list(numeric_kinds.values()),
                read_numeric(table, list(numeric_kinds.items()))[used],
                weights[used],
                center=self.center,
                scale=bool(self.scale),
                shared=self.scale == "shared",
            )
            columns |= zip(numeric_kinds, learnt, strict=True)
        return columns
