"""The table encoder: decides each column's kind, and lays out the encoded matrix."""

from __future__ import annotations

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
from minrisk.encoding.columns import LEFT_OUT, NUMERIC, Column, Kind, SparseColumns
from minrisk.encoding.matching import find_columns, remember_columns
from minrisk.encoding.matrix import encode, read_as_trained
from minrisk.encoding.splines import learn_spline
from minrisk.encoding.surprises import Surprises
from minrisk.encoding.table import Table, as_table, is_sparse
from minrisk.encoding.tally import Tally
from minrisk.encoding.truncation import mention_pooled_levels
from minrisk.encoding.values import label_of
from minrisk.encoding.weights import check_weights
from minrisk.encoding.words import learn_words
from minrisk.errors import listing, option
from minrisk.piece import require_choice, require_number
from minrisk.regularizers import Columns
from minrisk.warning import warn

KIND_OF_STORAGE: dict[str, Kind] = {"date": "date", "ordered": "ordinal", "category": "nominal"}


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a pandas or polars frame, or an array, into a matrix of numbers.

    Real columns are standardised. Columns of 0 and 1 and sparse matrices keep their scale. A date
    becomes a trend, with indicators for its month, weekday and hour on its own clock. Text and
    categoricals are one-hot encoded, and ordered categoricals get a thermometer code. A column with
    missing values gains an indicator. Identifiers and free text are left out, unless they are given
    a role.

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
        A nominal column's levels beyond this many, the rarest, share one indicator, with a warning.
    max_words
        A bag of words has at most this many, the commonest, and warns of the rest.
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
        table = as_table(X)
        weights = check_weights(sample_weight, table.shape[0])
        self._conclude(table, self._tally(table, weights))
        self._add_splines(table, weights)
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

    def transform_unscaled(self, X: Any) -> Matrix:
        """As `transform`, but with numbers in their own units: the matrix that `coef_` is for."""
        check_is_fitted(self)
        matrix, surprises = encode(self, as_table(X, self.n_features_in_), scaled=False)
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

    def _tally(self, table: Table, weights: Array) -> Tally | None:
        """None for a sparse matrix, about which there is nothing to learn."""
        for name in ("max_levels", "max_words"):
            require_number(self, name, at_least=1, whole=True)
        require_number(self, "knots", at_least=3, at_most=20, whole=True)
        require_choice(self, "calendar", (True, False))
        require_choice(self, "scale", (True, False, "shared"))
        if not is_sparse(table):
            kinds = self._stated_kinds([table.label(j) for j in range(table.shape[1])])[0]
            return Tally.of(table, weights, kinds)
        roles = self.real, self.nominal, list(self.ordinal or ()), self.text, self.drop
        if any(role is not None and np.size(role) for role in roles) or self._wants_splines():
            raise ValueError("A sparse matrix is used as it is: its columns cannot take roles.")
        return None

    def _conclude(self, table: Table, tally: Tally | None) -> None:
        """`table` gives the names, and need have no rows."""
        columns: Any = SparseColumns(table.shape[1]) if tally is None else self._learn(tally)
        if all(column.kind in LEFT_OUT for column in columns):
            labels = map(table.label, range(table.shape[1]))
            raise ValueError(f"No column is left to learn from: {listing(labels)} cannot be used.")
        self.columns_ = columns
        remember_columns(self, table)

    def _wants_splines(self) -> bool:
        return self.splines is not False and self.splines is not None and np.size(self.splines) > 0

    def _add_splines(self, table: Table, weights: Array) -> None:
        if not self._wants_splines():
            return
        places = [j for j, column in enumerate(self.columns_) if column.kind == "real"]
        if self.splines is not True:
            places = find_columns(self.splines, [column.name for column in self.columns_])
        for j in places:
            column, spline = self.columns_[j], None
            if column.kind in NUMERIC:
                values = read_as_trained(table, [column], [j], Surprises())[weights > 0, 0]
                spline = learn_spline(values, weights[weights > 0], self.knots)
            if spline is None and self.splines is not True:
                raise ValueError(
                    f"A spline needs three different numbers or more, and column {column.name!r} "
                    f"({column.kind}) does not have them."
                )
            self.columns_[j] = replace(column, spline=spline)

    def _learn(self, tally: Tally) -> list[Column]:
        orders = tally.orders | self._stated_kinds(tally.names)[1]
        columns: dict[int, Column] = {}
        numeric_kinds: dict[int, Kind | None] = {}
        for j, (name, storage) in enumerate(zip(tally.names, tally.storages, strict=True)):
            kind = tally.stated.get(j)
            if storage == "text":
                kind = guessing.kind_of_text(name, tally.labels[j])
            elif storage == "number":
                may_be_a_code = j in tally.labels and j not in tally.in_seconds
                kind = guessing.kind_of_numbers(name, tally.labels[j]) if may_be_a_code else None
            elif not kind:
                kind = KIND_OF_STORAGE[storage] if storage else "empty"

            if kind is None or kind in NUMERIC:
                numeric_kinds[j] = kind
            elif kind in LEFT_OUT:
                columns[j] = (
                    Column(name, kind) if kind == "dropped" else _left_out(name, kind, storage)
                )
            else:
                columns[j] = self._learn_labels(tally, j, kind, orders.get(j, []))
        if numeric_kinds:
            learnt = numeric.learn_numeric(
                [tally.names[j] for j in numeric_kinds],
                list(numeric_kinds.values()),
                tally.moments.only(list(numeric_kinds)),
                center=self.center,
                scale=bool(self.scale),
                shared=self.scale == "shared",
            )
            for j, column in zip(numeric_kinds, learnt, strict=True):
                columns[j] = self._with_conventions(column, tally, j)
        return [columns[j] for j in range(len(tally.names))]

    def _with_conventions(self, column: Column, tally: Tally, j: int) -> Column:
        if j in tally.in_seconds:
            return replace(column, kind="real", in_seconds=True)
        if column.kind != "date":
            return column
        parts = learn_calendar(column.name, tally.days[j], reference=self.drop_reference)
        return tally.clocks[j].given_to(replace(column, calendar=parts if self.calendar else ()))

    def _learn_labels(self, tally: Tally, j: int, kind: Kind, order: list[Any]) -> Column:
        name, labels, reference = tally.names[j], tally.labels_of(j), self.drop_reference
        if not labels.is_whole:
            raise ValueError(
                f"Column {name!r} has too many categories to stream. Group them, or leave it out "
                f"with {option('drop', [name])}."
            )
        if kind == "text":
            return learn_words(name, labels, self.max_words)
        levels = list(map(label_of, order))
        if kind == "ordinal":
            # An order that is given fixes the layout, unless the columns must be independent.
            keep_unused = j in tally.stated and not reference
            return categorical.learn_ordinal(
                name, labels, levels, reference=reference, keep_unused=keep_unused
            )
        column = categorical.learn_nominal(
            name, labels, levels, limit=self.max_levels, reference=reference
        )
        mention_pooled_levels(column, labels)
        return column


def _left_out(name: str, kind: Kind, storage: str | None) -> Column:
    notice = guessing.left_out_notice(name, kind, is_number=storage == "number")
    warn(notice)
    return Column(name, kind)


def _renamed(column: Column, name: str) -> Column:
    parts = (replace(part, name=name + part.name[len(column.name) :]) for part in column.calendar)
    return replace(column, name=name, calendar=tuple(parts))
