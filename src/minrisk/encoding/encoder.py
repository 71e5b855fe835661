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
from minrisk.encoding import categorical, guessing, numeric
from minrisk.encoding.calendar import learn_calendar
from minrisk.encoding.columns import LEFT_OUT, NUMERIC, Column, Kind
from minrisk.encoding.matching import find_columns, remember_columns
from minrisk.encoding.matrix import encode, read_numeric
from minrisk.encoding.splines import learn_spline
from minrisk.encoding.table import Table, as_table, is_sparse
from minrisk.encoding.values import factorize, label_of
from minrisk.encoding.weights import check_weights
from minrisk.encoding.words import learn_words
from minrisk.errors import DataWarning, listing
from minrisk.piece import require_choice, require_number
from minrisk.regularizers import Columns

KIND_OF_STORAGE: dict[str, Kind] = {"date": "date", "ordered": "ordinal", "category": "nominal"}


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a pandas or polars frame, or an array, into a matrix of numbers.

    Real columns are standardised. Columns of 0 and 1 and sparse matrices keep their scale. A date
    becomes a trend, with indicators for its month, weekday and hour. Text and categoricals are
    one-hot encoded, and ordered categoricals get a thermometer code. A column with missing values
    gains an indicator. Identifiers and free text are left out, unless they are given a role.

    Parameters
    ----------
    real, nominal, drop
        Columns, by name or position, to read as numbers, to read as categories, or to leave out.
    text
        Columns to encode as a bag of words. The encoded matrix is then sparse.
    ordinal
        Maps a column to its levels, lowest first.
    splines, knots
        Columns of numbers or dates, or True for all real columns, that also get the terms of a
        natural cubic spline with this many knots. A linear model can then follow a curve.
    scale, center
        Whether to standardise real columns, and whether that includes subtracting the mean. With
        `scale="shared"` all numeric columns get one mean and scale, as the pixels of an image do.
    drop_reference
        Leave out each column's first level, which an intercept makes redundant.
    max_levels
        A nominal column's levels beyond this many, the rarest, share one indicator.
    max_words
        A bag of words has at most this many, the commonest.
    calendar
        False leaves a date its trend alone.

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
        text: Columns | None = None,
        drop: Columns | None = None,
        splines: Columns | bool | None = None,
        knots: int = 5,
        scale: bool | str = True,
        center: bool = True,
        drop_reference: bool = False,
        max_levels: int = 500,
        max_words: int = 10_000,
        calendar: bool = True,
    ) -> None:
        self.real = real
        self.nominal = nominal
        self.ordinal = ordinal
        self.text = text
        self.drop = drop
        self.splines = splines
        self.knots = knots
        self.scale = scale
        self.center = center
        self.drop_reference = drop_reference
        self.max_levels = max_levels
        self.max_words = max_words
        self.calendar = calendar

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> TableEncoder:
        """Learn from the rows of positive weight. `y` is ignored."""
        for name in ("max_levels", "max_words"):
            require_number(self, name, at_least=1, whole=True)
        require_number(self, "knots", at_least=3, at_most=20, whole=True)
        require_choice(self, "calendar", (True, False))
        require_choice(self, "scale", (True, False, "shared"))
        table = as_table(X)
        weights = check_weights(sample_weight, table.shape[0])
        labels = [table.label(j) for j in range(table.shape[1])]
        kinds, orders = self._stated_kinds(labels)
        if is_sparse(table):
            if kinds or self.splines is True or self._named_splines(labels):
                raise ValueError("A sparse matrix is used as it is: its columns cannot take roles.")
            columns = {j: Column(label, "real") for j, label in enumerate(labels)}
        else:
            columns = self._learn(table, weights, kinds, orders)
            columns |= self._with_splines(table, weights, columns, self._named_splines(labels))
        if all(column.kind in LEFT_OUT for column in columns.values()):
            raise ValueError(f"No column is left to learn from: {listing(labels)} cannot be used.")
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
        matrix, surprises = encode(self, as_table(X, self.n_features_in_))
        surprises.report()
        return matrix

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The name of each encoded column, such as "age", "colour=red" or "size>=medium"."""
        check_is_fitted(self)
        columns = self.columns_
        if input_features is not None and not hasattr(self, "feature_names_in_"):
            renamed = zip(columns, input_features, strict=True)
            columns = [_renamed(column, str(name)) for column, name in renamed]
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
            "text": self.text,
            "dropped": self.drop,
        }
        kinds: dict[int, Kind] = {}
        for kind, wanted in roles.items():
            for j in find_columns(wanted, labels):
                if kinds.setdefault(j, kind) != kind:
                    raise ValueError(f"Column {labels[j]!r} cannot be {kinds[j]} and {kind}.")
        positions = find_columns(list(ordinal), labels)
        return kinds, dict(zip(positions, map(list, ordinal.values()), strict=True))

    def _named_splines(self, labels: list[str]) -> list[int]:
        return [] if isinstance(self.splines, bool) else find_columns(self.splines, labels)

    def _with_splines(
        self, table: Table, weights: Array, columns: dict[int, Column], named: list[int]
    ) -> dict[int, Column]:
        curved, used = {}, weights > 0
        real = [j for j, column in columns.items() if column.kind == "real"]
        for j in real if self.splines is True else named:
            column, spline = columns[j], None
            if column.kind in NUMERIC:
                values = read_numeric(table, [(j, column.kind)])[used, 0]
                spline = learn_spline(values, weights[used], self.knots)
            if spline is None and named:
                raise ValueError(
                    f"A spline needs three different numbers or more, and column {column.name!r} "
                    f"({column.kind}) does not have them."
                )
            curved[j] = replace(column, spline=spline)
        return curved

    def _learn(
        self, table: Table, weights: Array, stated: dict[int, Kind], orders: dict[int, list[Any]]
    ) -> dict[int, Column]:
        used = slice(None) if weights.all() else weights > 0
        columns: dict[int, Column] = {}
        numeric_kinds: dict[int, Kind | None] = {}
        for j in range(table.shape[1]):
            name, kind = table.label(j), stated.get(j)
            storage = None if kind else table.storage(j)
            if storage == "text":
                labels, codes = factorize(table, j)
                kind = guessing.kind_of_text(name, labels, codes[used])
            elif storage == "number":
                kind = guessing.kind_of_numbers(table, j, used) if table.names else None
            elif storage:
                kind = KIND_OF_STORAGE[storage]

            if kind is None or kind in NUMERIC:
                numeric_kinds[j] = kind
            elif kind in LEFT_OUT:
                columns[j] = _left_out(name, kind, storage) if storage else Column(name, kind)
            else:
                if storage != "text":
                    labels, codes = factorize(table, j)
                order = table.order(j) if storage == "ordered" else orders.get(j, [])
                columns[j] = self._learn_labels(
                    name, kind, labels, codes[used], weights[used], order
                )
        if numeric_kinds:
            values = read_numeric(table, list(numeric_kinds.items()))[used]
            learnt = numeric.learn_numeric(
                [table.label(j) for j in numeric_kinds],
                list(numeric_kinds.values()),
                values,
                weights[used],
                center=self.center,
                scale=bool(self.scale),
                shared=self.scale == "shared",
            )
            for j, column, cells in zip(numeric_kinds, learnt, values.T, strict=True):
                columns[j] = column
                if j not in stated and column.has_missing and np.isnan(cells).all():
                    columns[j] = _left_out(column.name, "empty", "number")
                elif column.kind == "date" and self.calendar:
                    parts = learn_calendar(column.name, cells, reference=self.drop_reference)
                    columns[j] = replace(column, calendar=parts)
        return columns

    def _learn_labels(
        self,
        name: str,
        kind: Kind,
        labels: list[str],
        codes: Array,
        weights: Array,
        order: list[Any],
    ) -> Column:
        if kind == "text":
            return learn_words(name, labels, codes, weights, self.max_words)
        if kind == "ordinal":
            levels = list(map(label_of, order))
            return categorical.learn_ordinal(
                name, labels, codes, levels, reference=self.drop_reference
            )
        return categorical.learn_nominal(
            name, labels, codes, weights, limit=self.max_levels, reference=self.drop_reference
        )


def _left_out(name: str, kind: Kind, storage: str) -> Column:
    notice = guessing.left_out_notice(name, kind, is_number=storage == "number")
    warnings.warn(notice, DataWarning, stacklevel=4)
    return Column(name, kind)


def _renamed(column: Column, name: str) -> Column:
    parts = (replace(part, name=name + part.name[len(column.name) :]) for part in column.calendar)
    return replace(column, name=name, calendar=tuple(parts))
