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
from minrisk.inspection.covariance import (
    Covariance,
    NotApplicableError,
    find_covariance,
    significant_product,
)
from minrisk.inspection.fitted_problem import rows_of
from minrisk.inspection.unpenalized import STATE_A_PRIOR, has_a_chosen_strength, unpenalized
from minrisk.model import Fitted, Model, as_model
from minrisk.threads import teamwork

INTERCEPT = "(intercept)"
# A strength that was tuned may stand for a prior if it leaves this much of every weight.
UNSHRUNK = 0.9
# A term has no clustered error if single groups determine more than this share of its variance.
MOST_LOST = 0.2
# A bias counts from this share of a term's error on, if more than this many units carry the term.
NOTABLE_BIAS, BIASED_UNITS = 0.3, 10
# The jackknife has grown with the bias, so only this much of it is added.
BIAS_SHARE = 0.6
# So many levels are tried in the place of a first one that is separated.
MOST_TRIED = 10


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
    with teamwork(model.spec.n_jobs) as team:
        found = find_covariance(model, _rows_of_the_fit(model, X, y, fit_arguments), team)
    if found.shrinkage is None or found.classical is None:
        raise ValueError("A posterior needs a prior. Fit with L2, at a strength above 0.")
    if has_a_chosen_strength(model) and found.shrinkage < UNSHRUNK:
        raise ValueError(
            f"The strength was chosen to predict well, and shrinks some weights to "
            f"{found.shrinkage:.0%}, so real effects would lie outside this posterior. "
            f"{STATE_A_PRIOR} This fit had {model.regularizers[0].describe()}."
        )
    _require_the_likelihood(found)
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
    robust: bool | None = None,
    **fit_arguments: Any,
) -> pl.DataFrame:
    """A polars frame of the weights of a linear model that was fitted to these rows.

    If minrisk chose the regularizer's strength, the table is that of a fit without it.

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
    robust : bool, optional
        Whether to use robust standard errors. By default they are used for groups, series and
        sampling weights, and where the residuals contradict the classical ones.
    **fit_arguments
        Further arguments of `fit`, such as `sample_weight` or `groups`. By default they are the
        columns that the model remembers.

    Returns
    -------
    polars.DataFrame
        Each `term` has its `estimate` in the user's units, its `std_error`, the `lower` and `upper`
        end of its interval at `level`, and a `p_value`. `method` says where those come from:
        "classical", "robust" with its `df`, or with a stated L2 the "posterior". After a new fit,
        `fit` says "unpenalized". `robust_std_error` is the uncorrected HC1 or CR1. A category is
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
    return table_of(model, _rows_of_the_fit(model, X, y, fit_arguments), level, robust=robust)


def _rows_of_the_fit(model: Model, X: Any, y: Any, fit_arguments: dict[str, Any]) -> Part:
    part, had = rows_of(model, X, y, fit_arguments), model.sampling
    lacks = {
        "sample_weight": had.weights and not part.sampling.weights,
        "groups": had.has_groups and part.groups is None and part.time is None,
        "time": had.time == "stated" and not part.sampling.time and part.groups is None,
    }
    for role in (role for role, is_lacking in lacks.items() if is_lacking):
        raise NotApplicableError(
            f"the model was fitted with {role}, which they depend on. Give {role}= here too."
        )
    return part


def table_of(
    model: Model, part: Part, level: float = 0.95, *, robust: bool | None = None
) -> pl.DataFrame:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    if robust not in (None, True, False):
        raise ValueError(f"robust must be None, True or False, not {robust!r}.")
    if is_refitted := has_a_chosen_strength(model):
        model, part = unpenalized(model, part)
    with teamwork(model.spec.n_jobs) as team:
        table = _table(model, find_covariance(model, part, team), level, robust)
    return table.with_columns(fit=pl.lit("unpenalized")) if is_refitted else table


def _require_the_likelihood(found: Covariance) -> None:
    """A posterior has no robust form."""
    if found.sandwich.is_required:
        fault = "takes rows as independent and alike, unlike groups, series or sampling weights"
    elif found.overdispersion:
        fault = (
            f"is too narrow for counts that vary {found.overdispersion:.2g} times as much as the "
            "poisson loss assumes (overdispersion), unlike that of the negative_binomial loss"
        )
    else:
        return
    raise NotApplicableError(
        f"the posterior {fault}. For robust errors, fit with {option('regularizer', None)}."
    )


def _errors(
    found: Covariance, contrasts: Array, across: Array, robust: bool | None
) -> tuple[Array, Array, Array]:
    """Each term's standard error, its degrees of freedom and its method."""
    classical, jackknifed = (_sizes(contrasts, f, across) for f in (found.classical, found.robust))
    df, sandwich = np.full(len(classical), found.df), found.sandwich
    if found.is_posterior:
        if robust:
            raise NotApplicableError(
                "L2 biases the weights, so there are no robust errors. Fit with "
                f"{option('regularizer', None)}."
            )
        if robust is None:
            _require_the_likelihood(found)
        return classical, df, np.full(len(df), "posterior", object)
    if robust is False and found.classical is not None:
        return classical, df, np.full(len(df), "classical", object)
    own = (contrasts @ found.to_user)[:, : len(sandwich.basis)]
    precision = sandwich.jackknife.precision(np.tile(own, (len(across), 1)))
    is_robust = np.ones(len(df), bool)
    if not (robust or found.classical is None or sandwich.is_required or found.overdispersion):
        is_robust = sandwich.contradicts(np.square(jackknifed / classical), precision)
    if found.bias is not None:
        # With few events for each weight, the estimates lie too far from 0.
        bias = contrasts @ found.bias
        is_biased = (np.abs(bias) > NOTABLE_BIAS * jackknifed) & (precision.units > BIASED_UNITS)
        is_robust, jackknifed = (
            is_robust | is_biased,
            np.hypot(jackknifed, BIAS_SHARE * bias * is_biased),
        )
    methods = np.where(is_robust, "robust", "classical").astype(object)
    most = found.df if sandwich.groups is None else min(found.df, sandwich.units - 1)
    # What a single row determines, such as the weight of its level, is as noisy as other rows are.
    lost = np.nan_to_num(precision.lost * classical**2) * (found.overdispersion or 1.0)
    jackknifed = np.sqrt(jackknifed**2 + lost)
    if sandwich.groups is not None or found.classical is None:
        jackknifed[precision.lost > MOST_LOST] = np.nan
        methods[precision.lost > MOST_LOST] = "too few units"
    freedom = np.where(precision.lost > 0.5, most, sandwich.degrees_of_freedom(precision, most))
    return np.where(is_robust, jackknifed, classical), np.where(is_robust, freedom, df), methods


def _sizes(contrasts: Array, factor: Array | None, across: Array) -> Array:
    if factor is None:
        return np.full(len(contrasts) * len(across), np.nan)
    return np.asarray(np.linalg.norm(_applied(contrasts, factor, across), axis=1))


@np.errstate(all="ignore")  # A term without an error has no ratios to it either.
def _table(model: Model, found: Covariance, level: float, robust: bool | None) -> pl.DataFrame:
    names, contrasts = _terms(model, against_first=True)
    across = np.eye(outputs := found.theta.shape[1])
    if model.loss.coupled:
        across = across[1:] - across[0]
    references = _references(model)
    if found.recession:
        _against_finite_levels(model, found, names, contrasts, references, across)
    estimates = (contrasts @ found.theta @ across.T).T.ravel()
    unknown = np.tile(significant_product(contrasts, found.null_space).any(axis=1), len(across))
    errors, df, methods = _errors(found, contrasts, across, robust)
    methods[unknown] = "not identified"
    if found.recession:
        if (is_separated := _are_separated(found, contrasts, across)).all():
            raise NotApplicableError(
                f"all weights grow without bound (separation). {STATE_A_PRIOR}"
            )
        estimates[is_separated], methods[is_separated & ~unknown] = np.nan, "separated"
        unknown |= is_separated
    errors = np.where(unknown, np.nan, errors)
    margin, p_values = (
        errors * stdtrit(df, (1 + level) / 2),
        2 * stdtr(df, -abs(estimates / errors)),
    )
    plain = _sizes(contrasts, found.plain, across)
    columns = {
        "term": names * len(across),
        "estimate": estimates,
        "std_error": errors,
        "robust_std_error": np.where(np.isnan(errors), np.nan, plain),
        "lower": estimates - margin,
        "upper": estimates + margin,
        "p_value": p_values * np.nan if found.is_posterior else p_values,
        "method": methods.tolist(),
    }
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
            columns[name] = np.where(is_cut, np.nan, np.exp(np.asarray(columns[end])))
    for name, values in found.statistics.items():
        columns[name] = np.repeat(np.broadcast_to(values, len(across)), len(names))
    if "robust" in methods:
        columns["df"] = np.where(np.isnan(errors), np.nan, df)
    return pl.DataFrame(columns, nan_to_null=True, strict=False).cast({"against": pl.String})


def _are_separated(found: Covariance, contrasts: Array, across: Array) -> Array:
    assert found.recession is not None
    along, whole = (_sizes(contrasts, factor, across) for factor in found.recession)
    return np.asarray(along > 1e-4 * whole)


def _against_finite_levels(
    model: Model,
    found: Covariance,
    names: list[str],
    contrasts: Array,
    references: dict[str, str],
    across: Array,
) -> None:
    """If a first level is separated, every comparison with it is. Another then takes its place."""
    encoding = model.encoding
    interacting = {j for pair in encoding.interactions for j in pair}
    for j in set(encoding.of_kinds("nominal")) - interacting if INTERCEPT in names else ():
        column = encoding.column(j)
        levels = {f"{column.name}={level}": level for level in column.levels}
        own = [k for k, name in enumerate(names) if name in column.outputs]
        separated = _are_separated(found, contrasts[own], across) if own else np.zeros(1)
        if not separated.reshape(len(across), -1).any(axis=0).all():
            continue
        counts = {
            k: _are_separated(found, contrasts[own] - contrasts[k], across).sum()
            for k in [k for k in own if names[k] in levels][:MOST_TRIED]
        }
        if not counts or counts[
            best := min(counts, key=counts.__getitem__)
        ] >= separated.sum() - len(across):
            continue
        shift, level = contrasts[best].copy(), levels[names[best]]
        contrasts[own] -= shift
        contrasts[best], names[best] = -shift, next(iter(levels))
        contrasts[names.index(INTERCEPT)] += shift
        references |= {names[k]: level for k in own}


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
