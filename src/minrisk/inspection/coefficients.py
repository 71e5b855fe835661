"""A linear model's weights with their uncertainty: a table to read, and the posterior."""

from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit

from minrisk.arrays import Array
from minrisk.data import Part
from minrisk.encoding.columns import CATEGORICAL, Column
from minrisk.errors import option
from minrisk.inspection.covariance import NotApplicableError, find_covariance, significant_product
from minrisk.inspection.fitted_problem import rows_of
from minrisk.model import Fitted, Model, as_model

INTERCEPT = "(intercept)"


@dataclass(frozen=True)
class Posterior:
    """What `laplace_posterior` gives: a normal distribution over a linear model's weights.

    Attributes
    ----------
    terms : list of str
        Any intercept, and then the entries of `coef_`. With several outputs, each in turn.
    mean : ndarray of shape (n_terms,)
        The fitted weights, in the units of the input columns.
    covariance : ndarray of shape (n_terms, n_terms)
        The inverse of the objective's curvature there.
    """

    terms: list[str]
    mean: Array
    covariance: Array


def laplace_posterior(model: Fitted, X: Any, y: Any, **fit_arguments: Any) -> Posterior:
    """The posterior of a linear model that was fitted to these rows with L2, in the user's units.

    It is exact for the squared loss. There the noise's scale is estimated, unless L2 states it.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A linear model, fitted with `L2` at a strength above 0.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows that the model was fitted to.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The targets.
    **fit_arguments
        Further arguments of `fit`, such as `sample_weight`.

    Returns
    -------
    Posterior
        A normal distribution with a `mean` of shape (n_terms,) and a `covariance` of shape
        (n_terms, n_terms). Its `terms` are any intercept and then the entries of `coef_`, for each
        output in turn.

    Examples
    --------
    >>> from minrisk import L2, Linear, Regressor
    >>> X, y = [[1], [1], [1]], [1, 2, 3]
    >>> model = Regressor(Linear(False), regularizer=L2(prior_scale=1), encoder=None).fit(X, y)
    >>> posterior = laplace_posterior(model, X, y)
    >>> posterior.mean.round(6), posterior.covariance.round(6)
    (array([1.5]), array([[0.25]]))
    """
    model = as_model(model)
    found = find_covariance(model, rows_of(model, X, y, fit_arguments))
    if not found.is_posterior or found.classical is None:
        raise ValueError("A posterior needs a prior. Fit with L2, at a strength above 0.")
    found.mention_overdispersion()
    names, contrasts = _terms(model, against_first=False)
    outputs = found.theta.shape[1]
    factor = _applied(contrasts, found.classical, np.eye(outputs))
    covariance = factor @ factor.T
    if not model.loss.coupled:
        covariance *= np.kron(np.eye(outputs), np.ones((len(names),) * 2))
    return Posterior(names * outputs, (contrasts @ found.theta).T.ravel(), covariance)


def coefficient_table(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    robust: bool = False,
    **fit_arguments: Any,
) -> pl.DataFrame:
    """A polars frame of the weights of a linear model that was fitted to these rows.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted linear model.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows that the model was fitted to.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The targets.
    level : float, default=0.95
        The level of the intervals.
    robust : bool, default=False
        Base the intervals and p-values on the robust standard errors.
    **fit_arguments
        Further arguments of `fit`, such as `sample_weight`. With `groups`, intervals use errors
        that are robust to dependence within a group.

    Returns
    -------
    polars.DataFrame
        Each `term` has its `estimate` in the user's units, `std_error`, `robust_std_error`, the
        `lower` and `upper` end of its interval at `level`, and a `p_value`. `method` says where
        those three come from: "classical", "robust", or with L2 the "posterior". A category is
        compared `against` its first level, and under softmax a class with the first. The
        inapplicable is null. Under a log or logit link, `ratio`, `ratio_lower` and `ratio_upper`
        are exponentials. A likelihood repeats any `dispersion`, its `deviance` and its `aic` in
        each row. The ordinal loss has cut points, such as "low|high", in place of an intercept.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> table = coefficient_table(Regressor(regularizer=None).fit(X, y), X, y)
    >>> [round(table[name][1], 3) for name in ("estimate", "std_error", "p_value")]
    [2.2, 0.424, 0.035]
    """
    model = as_model(model)
    return table_of(model, rows_of(model, X, y, fit_arguments), level, robust=robust)


def table_of(
    model: Model, part: Part, level: float = 0.95, *, robust: bool = False
) -> pl.DataFrame:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    found = find_covariance(model, part)
    robust = robust or found.classical is None or part.groups is not None
    if robust and found.robust is None:
        raise NotApplicableError(
            "L2 biases the weights, so there are no robust errors, which groups need too. Fit with "
            f"{option('regularizer', None)}."
        )
    if not robust:
        found.mention_overdispersion()
    names, contrasts = _terms(model, against_first=True)
    across = np.eye(outputs := found.theta.shape[1])
    if model.loss.coupled:
        across = across[1:] - across[0]
    estimates = (contrasts @ found.theta @ across.T).T.ravel()
    unknown = np.tile(significant_product(contrasts, found.null_space).any(axis=1), len(across))
    errors, robust_errors = (
        np.full(len(estimates), np.nan)
        if factor is None
        else np.where(unknown, np.nan, np.linalg.norm(_applied(contrasts, factor, across), axis=1))
        for factor in (found.classical, found.robust)
    )
    used, df = robust_errors if robust else errors, found.df[robust]
    margin = used * stdtrit(df, (1 + level) / 2)
    with np.errstate(all="ignore"):
        p_values = 2 * stdtr(df, -np.abs(estimates / used))
    method = "posterior" if found.is_posterior else "robust" if robust else "classical"
    columns = {
        "term": names * len(across),
        "estimate": estimates,
        "std_error": errors,
        "robust_std_error": robust_errors,
        "lower": estimates - margin,
        "upper": estimates + margin,
        "p_value": p_values * np.nan if found.is_posterior else p_values,
        "method": ["not identified" if hidden else method for hidden in unknown],
    }
    references = _references(model)
    columns["against"] = [references.get(name) for name in names] * len(across)
    kind, labels = model.target.output_labels()
    if outputs == 1 and model.target.has_labels and not model.loss.is_ordinal:
        columns[kind] = labels * len(names)
    elif outputs > 1:
        columns = {kind: [label for label in labels[-len(across) :] for _ in names]} | columns
    if model.loss.link_name != "identity" or model.loss.gives_probabilities:
        is_cut = np.tile(np.isin(names, _cut_names(model)), len(across))
        for name, end in (
            ("ratio", "estimate"),
            ("ratio_lower", "lower"),
            ("ratio_upper", "upper"),
        ):
            with np.errstate(over="ignore"):
                columns[name] = np.where(is_cut, np.nan, np.exp(np.asarray(columns[end])))
    for name, values in found.statistics.items():
        columns[name] = np.repeat(np.broadcast_to(values, len(across)), len(names))
    return pl.DataFrame(columns, nan_to_null=True, strict=False).cast({"against": pl.String})


def _references(model: Model) -> dict[str, str]:
    """For each indicator of a nominal column, the level that it is compared with."""
    columns = model.encoding.described if model.hypothesis.intercept else []
    parts = (part for column in columns for part in (column, *column.calendar))
    nominal = (part for part in parts if part.kind == "nominal" and part.levels)
    return {name: part.levels[0] for part in nominal for name in part.outputs}


def _applied(contrasts: Array, factor: Array, across: Array) -> Array:
    """The factor of the `contrasts` of theta's rows, for each sum `across` its outputs."""
    terms, width = contrasts.shape
    by_term = (contrasts @ factor.reshape(width, -1)).reshape(terms, across.shape[1], -1)
    return np.asarray(across @ by_term).transpose(1, 0, 2).reshape(len(across) * terms, -1)


def _terms(model: Model, *, against_first: bool) -> tuple[list[str], Array]:
    """Their names, and a row for each that makes it from the rows of theta."""
    names = [*model.encoding.feature_names, INTERCEPT]
    contrasts, kept = np.eye(len(names)), list(range(len(names) - 1))
    if not model.hypothesis.intercept:
        return names[:-1], contrasts[:-1]
    start = 0
    for column in model.encoding.described if against_first else ():
        for first, others in _indicator_sets(column, start):
            contrasts[others, first] -= 1
            contrasts[-1, first] += 1
            kept.remove(first)
        start += len(column.outputs)
    if not (cuts := _cut_names(model)):
        return [names[j] for j in [-1, *kept]], contrasts[[-1, *kept]]
    of_cuts = np.hstack([-contrasts[[-1] * len(cuts)], np.tri(len(cuts), len(cuts) - 1, -1)])
    of_columns = np.pad(contrasts[kept], ((0, 0), (0, len(cuts) - 1)))
    return [*(names[j] for j in kept), *cuts], np.vstack([of_columns, of_cuts])


def _cut_names(model: Model) -> list[str]:
    if not (model.loss.is_ordinal and model.estimates_its_loss):
        return []
    return [f"{low}|{high}" for low, high in pairwise(model.target.classes.tolist())]


def _indicator_sets(column: Column, start: int) -> list[tuple[int, list[int]]]:
    """Each first level that is encoded, with the indicators that sum with it to 1 in every row."""
    stop = start + len(column.outputs)
    if column.kind in CATEGORICAL and column.levels and not column.reference:
        first_other = start + (1 if column.kind == "nominal" else len(column.levels))
        return [(start, list(range(first_other, stop)))]
    sets = []
    for part in reversed(column.calendar):
        first = stop - len(part.outputs)
        if not part.reference:
            sets.append((first, [*range(first + 1, stop), *[start + 1] * column.has_missing]))
        stop = first
    return sets
