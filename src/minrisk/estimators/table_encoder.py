"""The encoding of a table, as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from minrisk.piece import with_constructor
from minrisk.regularizers import Columns
from minrisk.runtime.arrays import Array, Matrix
from minrisk.tables.encoding import EncoderOptions, Encoding, Table, as_table
from minrisk.tables.encoding.columns import LEFT_OUT, Column
from minrisk.tables.frames.wrapping import check_weights

MAX_DENSE_ENTRIES = 2**25


@with_constructor
class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a pandas or polars frame, or an array, into a matrix of numbers.

    Real columns are standardised. Columns of 0 and 1 and sparse matrices keep their scale. A date
    becomes a trend, with indicators for its month, weekday and hour in its local time. Numbers and
    dates in text are parsed as in a file. Categories are one-hot encoded, and ordered ones get a
    thermometer code. A column with missing values gains an indicator. Text becomes the TF-IDF
    weights of its terms. A category with many levels that share words serves as text too.
    Identifiers are left out, unless they are given a role.

    Parameters
    ----------
    real, nominal, drop : str, int or list of them, optional
        Columns, by name or position, to read as numbers, to read as categories, or to leave out.
    text : str, int or list of them, optional
        Columns to encode by their terms: words, pairs of words, and character 3- and 4-grams.
        One that is also named as `nominal` is both.
    ordinal : dict, optional
        Maps a column to its levels, lowest first.
    splines : bool, str, int or list of str or int, optional
        Columns of numbers or dates, or True for all real columns, that also get the terms of a
        natural cubic spline. A linear model can then follow a curve.
    knots : int, default=5
        The number of knots of each spline.
    scale : bool or "shared", default=True
        Whether to standardise real columns. With "shared" all numeric columns get one mean and
        scale, as the pixels of an image do.
    center : bool, default=True
        Whether standardising includes subtracting the mean.
    drop_reference : bool, default=False
        Leave out each column's first level, which an intercept makes redundant.
    max_levels : int, optional
        A nominal column's levels beyond this many, the rarest, share one indicator, with a warning.
        Its levels of one row, and new ones, then share that too. The default is 500, but a
        linear model without a regularizer pools none.
    max_words : int, optional
        A text keeps this many words, the commonest, and warns of the rest. It keeps as many pairs,
        and as many n-grams. The default is 10,000 without a warning, or fewer if the table would
        have over 100,000 terms.
    calendar : bool, default=True
        False leaves a date its trend alone.
    interactions : list of pairs of str or int, optional
        Pairs of columns of any kind, whose encoded columns are also multiplied with each other.
        They lose their first levels, so that all terms are identified.
    reference : dict, optional
        Maps a nominal column to the level that its others are compared with, and that is left out.
    yearly : bool, optional
        Whether dates that span a year and a half also get a smooth yearly cycle. By default they
        do with `holidays`, and in a model whose regularizer is "auto".
    holidays : str, optional
        A country or region, such as "US" or "DE-BY". Each date column gets indicators of its
        public holidays, and of the working days around them.
    decimal : {"point", "comma"}, optional
        The decimal mark of numbers that are given as text, which settles how to read 1.234.
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read dates that are given as text, such as 01/02/2024.
    auto_text : bool, optional
        Whether columns without a role may serve as text. If not, free text is left out. By default
        they may, except in a linear model without a regularizer.
    tfidf : bool, optional
        False makes each text a bag of words: an indicator for each word, and no other terms. That
        is the default only in a linear model without a regularizer.
    sequence : str, int or list of them, optional
        Columns of strings of one length, such as DNA. Each letter at each position gets an
        indicator. Letter case does not count.

    Attributes
    ----------
    columns_
        What was decided for each input column. `describe()` gives the same as a table.
    sparse_output_ : bool
        Whether terms make the matrix sparse. They do with `text` or `auto_text=True`, if text is
        all there is, or if the training rows would have over 2**25 entries. A frame from
        `set_output` is dense.

    Examples
    --------
    >>> encoder = TableEncoder(ordinal={0: ["small", "medium", "large"]})
    >>> encoder.fit_transform([["small", 10], ["large", 30]])
    array([[ 1.,  0.,  0., -1.],
           [ 1.,  1.,  1.,  1.]])
    """

    _: KW_ONLY
    real: Columns | None = None
    nominal: Columns | None = None
    ordinal: Mapping[Any, Sequence[Any]] | None = None
    text: Columns | None = None
    drop: Columns | None = None
    splines: Columns | bool | None = None
    knots: int = 5
    scale: bool | str = True
    center: bool = True
    drop_reference: bool = False
    max_levels: int | None = None
    max_words: int | None = None
    calendar: bool = True
    interactions: Sequence[tuple[Any, Any]] | None = None
    reference: Mapping[Any, Any] | None = None
    yearly: bool | None = None
    holidays: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    auto_text: bool | None = None
    tfidf: bool | None = None
    sequence: Columns | None = None

    @classmethod
    def from_encoding(cls, encoding: Encoding, rows: int) -> Any:
        """One that is as if fitted to so many rows."""
        options = encoding.options
        encoder = clone(options.encoder) if isinstance(options, _OwnFit) else cls(**vars(options))
        encoder.encoding_, encoder.sparse_output_ = encoding, _is_sparse(encoding, rows)
        return encoder

    def to_options(self) -> EncoderOptions:
        """The arguments, as a model keeps them."""
        if type(self) is TableEncoder:
            return EncoderOptions(**self._arguments())
        return _OwnFit(**self._arguments(), encoder=clone(self))

    def _arguments(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(EncoderOptions)}

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> TableEncoder:
        """Decide each column's kind, and learn its statistics.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
            The training rows.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            Whole numbers count as repeated rows. Rows of weight 0 are left out.

        Returns
        -------
        self
        """
        table, options = as_table(X), EncoderOptions(**self._arguments())
        self.encoding_ = options.learn(table, check_weights(sample_weight, table.shape[0]))
        self.sparse_output_ = _is_sparse(self.encoding_, table.shape[0])
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Matrix:
        """Call `fit`, and then `transform` on the same rows.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        ndarray or sparse matrix of shape (n_rows, n_features)
        """
        if type(self) is not TableEncoder:
            return self.fit(X, y, sample_weight).transform(X)
        # One table serves both steps, so that its text is split once.
        self.fit(table := as_table(X), y, sample_weight)
        return self._encode(table, scaled=True)

    def transform(self, X: Any) -> Matrix:
        """Encode rows as in training.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
            Columns are matched by name, where they have names.

        Returns
        -------
        ndarray or sparse matrix of shape (n_rows, n_features)
        """
        return self._encode(X, scaled=True)

    def transform_unscaled(self, X: Any) -> Matrix:
        """As `transform`, but with numbers in their own units: the matrix that `coef_` is for.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
            Columns are matched by name, where they have names.

        Returns
        -------
        ndarray or sparse matrix of shape (n_rows, n_features)
        """
        return self._encode(X, scaled=False)

    def _encode(self, X: Any, *, scaled: bool) -> Matrix:
        check_is_fitted(self)
        matrix = self.encoding_.matrix(X, scaled=scaled)
        if not self.encoding_.with_terms:
            return matrix
        # scikit-learn has no public way to read what `set_output` chose.
        chosen = getattr(self, "_sklearn_output_config", {})
        is_frame = chosen.get("transform", get_config()["transform_output"]) != "default"
        return matrix if self.sparse_output_ and not is_frame else matrix.toarray()

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The name of each encoded column, such as "age", "colour=red" or "size>=medium".

        Parameters
        ----------
        input_features : array-like of shape (n_columns,), optional
            Names for the input columns, if they had none in training.

        Returns
        -------
        ndarray of shape (n_features,)
        """
        check_is_fitted(self)
        columns = self.columns_
        if input_features is not None and not hasattr(self, "feature_names_in_"):
            renamed = zip(columns, input_features, strict=True)
            columns = [_renamed(column, str(name)) for column, name in renamed]
        names, products = [name for one in columns for name in one.outputs], self.encoding_.products
        return np.array(names + (products.names(names) if products else []), dtype=object)

    @property
    def columns_(self) -> Sequence[Column]:
        """What was decided for each input column."""
        return self.encoding_.described

    @property
    def n_features_in_(self) -> int:
        """The number of input columns."""
        return self.encoding_.inputs.count

    @property
    def feature_names_in_(self) -> Array:
        """The names of the input columns, if they had any."""
        return names_array(self.encoding_)

    def describe(self) -> Any:
        """What each input column was taken to be.

        Returns
        -------
        polars.DataFrame with a row per input column
            Its kind, its statistics, and the names of its encoded columns.
        """
        import polars

        check_is_fitted(self)
        return polars.DataFrame(
            {
                "column": column.name,
                "kind": column.kind,
                "center": column.center,
                "scale": column.scale,
                "levels": column.width
                if column.kind == "text"
                else len(column.levels) + column.pooled,
                "has_missing": column.has_missing,
                "outputs": column.outputs,
            }
            for column in self.columns_
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.categorical = True
        return tags


@dataclass(frozen=True)
class _OwnFit(EncoderOptions):
    """The options of a subclass of `TableEncoder`, whose `fit` may be its own."""

    encoder: Any = None

    def learn(self, table: Table, weights: Array, given: Array | None = None) -> Encoding:
        learnt: Encoding = clone(self.encoder).fit(table, sample_weight=weights).encoding_
        return replace(learnt, options=self)


def _is_sparse(encoding: Encoding, rows: int) -> bool:
    """Many steps of a pipeline refuse a sparse matrix, and must not fail over one dirty column."""
    if not encoding.with_terms or (options := encoding.options) is None:
        return False
    is_asked_for = options.auto_text or encoding.inputs.find(options.text)
    is_all_text = len(encoding.of_kinds("text", *LEFT_OUT)) == encoding.inputs.count
    is_large = rows * len(encoding.features.sources) > MAX_DENSE_ENTRIES
    return bool(is_asked_for or is_all_text or is_large)


def names_array(encoding: Encoding) -> Array:
    if encoding.inputs.names is None:
        raise AttributeError("The training columns had no names.")
    return np.array(encoding.inputs.names, dtype=object)


def _renamed(column: Column, name: str) -> Column:
    parts = (replace(part, name=name + part.name[len(column.name) :]) for part in column.calendar)
    return replace(column, name=name, calendar=tuple(parts))
