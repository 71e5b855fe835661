"""The coefficient table of a linear model, with its intervals, and its Laplace posterior.

The Laplace approximation is the Gaussian at the posterior's mode, with the inverse Hessian there as
its covariance (Bishop, 2006, Pattern Recognition and Machine Learning, section 4.4).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.analysis.inference.covariance import Covariance
from minrisk.analysis.inference.described_fit import (
    STATE_A_PRIOR,
    DescribedFit,
    require_rows_of_fit,
    training_rows,
)
from minrisk.analysis.inference.terms import Terms, cut_names
from minrisk.analysis.inference.text_weights import other_weights, term_weights
from minrisk.analysis.inference.wald import Inference, check_options
from minrisk.analysis.objective import row_docs
from minrisk.model import Fitted, as_model
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import thread_pool

# A strength that was tuned may stand for a prior if it leaves this much of every weight.
MIN_SHRINKAGE_FACTOR = 0.9


@dataclass(frozen=True)
class Posterior:
    """A normal distribution over a linear model's weights. See `laplace_posterior`."""

    terms: list[str]
    mean: Array
    covariance: Array


@row_docs
def laplace_posterior(model: Fitted, X: Any, y: Any, **fit_arguments: Any) -> Posterior:
    """The posterior of a linear model that was fitted to these rows with L2, in the user's units.

    It is exact for the squared loss. There the noise's scale is estimated, unless L2 states it.

    Parameters
    ----------
    model : Regressor, Classifier, Survival or Model
        A linear model, fitted with `L2` at a strength above 0.
    {X_y}
    {fit_arguments}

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
    with thread_pool(model.spec.n_jobs) as pool:
        part = training_rows(model, X, y, fit_arguments)
        covariance = Covariance(model, part, pool, absorb=False)
    if not covariance.is_posterior or covariance.classical is None:
        raise ValueError("A posterior needs a prior. Fit with L2, at a strength above 0.")
    least = covariance.least_shrinkage_factor()
    if model.spec.chooses_a_strength and least < MIN_SHRINKAGE_FACTOR:
        raise ValueError(
            f"The strength was chosen to predict well, and shrinks some weights to {least:.0%}, so "
            f"real effects would lie outside this posterior. {STATE_A_PRIOR} This fit had "
            f"{model.regularizers[0].describe()}."
        )
    covariance.require_valid_likelihood()
    terms = Terms.of(model, against_first=False)
    names, outputs = terms.names, model.target.outputs
    matrix = covariance.classical_matrix(terms)
    return Posterior(names * outputs, terms.values(covariance.information.theta), matrix)


@row_docs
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

    If minrisk chose the regularizer's strength, the table is that of a fit without it. Under
    separation it is that of a fit with `Firth`, where that applies. Weights, groups and time are by
    default the columns that the model remembers.

    Parameters
    ----------
    model : Regressor, Classifier, Survival or Model
        A fitted linear model.
    {X_y}
    level : float, default=0.95
        The level of the intervals.
    robust : bool, optional
        Whether to use robust standard errors. By default they are used for groups, series and
        sampling weights, and where the residuals contradict the classical ones.
    {fit_arguments}

    Returns
    -------
    polars.DataFrame
        Each `term` has its `estimate` in the user's units, its `std_error`, the `lower` and `upper`
        end of its interval at `level`, and a `p_value`. `method` says where those come from:
        "classical", "robust" with its `df`, with a stated L2 the "posterior", or under Firth the
        "profile" likelihood. After a new fit, `fit` says "unpenalized" or "firth".
        `robust_std_error` is the uncorrected HC1 or CR1. A category is
        compared `against` its first level, and under softmax a class with the first. The
        inapplicable is null. Under a log or logit link, `ratio`, `ratio_lower` and `ratio_upper`
        are exponentials, which a spline's terms lack. A likelihood repeats any `dispersion`, its
        `deviance` and its `aic` in each row. The ordinal loss has cut points, such as "low|high",
        in place of an intercept. Cox's model has none, and has hazard ratios and its partial
        `log_likelihood`.

        The many terms of a text get no intervals, and the other columns are fitted again without
        them. The 100 words that matter most come last, with the `method` "no interval" and the
        model's own weights, which include their n-grams'. `share` is that of the rows that have
        one, and `effect` its mean part in their scores.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> table = coefficient_table(Regressor(regularizer=None).fit(X, y), X, y)
    >>> [round(table[name][1], 3) for name in ("estimate", "std_error", "p_value")]
    [2.2, 0.424, 0.035]
    """
    model = as_model(model)
    fit = DescribedFit(model, training_rows(model, X, y, fit_arguments))
    return coefficient_frame(fit, level, robust=robust)


def coefficient_frame(
    fit: DescribedFit, level: float = 0.95, *, robust: bool | None = None
) -> pl.DataFrame:
    check_options(level, robust)
    if fit.given.encoding.with_terms and fit.given.hypothesis.is_linear:
        return _frame_with_text(fit, level, robust)
    with Inference.of(fit, robust) as inference:
        return _wald_table(inference, level)


def _frame_with_text(fit: DescribedFit, level: float, robust: bool | None) -> pl.DataFrame:
    """Intervals for what can have them, and then the model's own weights for the leading terms."""
    model, part, encoding = fit.given, fit.rows, fit.given.encoding
    require_rows_of_fit(model, part)
    stated = encoding.inputs.find(encoding.options and encoding.options.text)
    try:
        with Inference.of(fit, robust) as inference:
            table, described = _wald_table(inference, level), inference.model
        # A category's levels say all that its terms do.
        texts = {*encoding.of_kinds("text"), *stated}.difference(described.encoding.with_terms)
    except NotApplicableError:
        table, texts = other_weights(model), set(encoding.with_terms)
    if not texts:
        return table
    return pl.concat([table, term_weights(model, part, sorted(texts))], how="diagonal_relaxed")


@np.errstate(all="ignore")  # A term without an error has no ratios to it either.
def _wald_table(inference: Inference, level: float) -> pl.DataFrame:
    model, terms, estimates = inference.model, inference.terms, inference.of_terms
    names, outputs, repeats = terms.names, model.target.outputs, len(terms.output_contrasts)
    columns = {"term": names * repeats, **estimates.columns(level)}
    columns = inference.with_profiles(columns, terms.combinations, level)
    columns["against"] = pl.Series(
        list(map(terms.references.get, names)) * repeats, dtype=pl.String
    )
    kind, labels = model.target.output_labels()
    if outputs == 1 and model.target.has_labels and not model.loss.is_ordinal:
        columns[kind] = labels * len(names)
    elif outputs > 1:
        columns = {kind: [label for label in labels[-repeats:] for _ in names]} | columns
    if model.loss.link_name != "identity" or model.loss.gives_probabilities:
        has_none = np.tile(terms.involve(model.encoding.in_curves), repeats)
        has_none[len(has_none) - len(cut_names(model)) :] = True
        for name, end in ("ratio", "estimate"), ("ratio_lower", "lower"), ("ratio_upper", "upper"):
            columns[name] = np.where(has_none, np.nan, np.exp(columns[end]))
    for name, values in inference.covariance.statistics.items():
        columns[name] = np.repeat(np.broadcast_to(values, repeats), len(names))
    return inference.frame(columns | estimates.df_column())
