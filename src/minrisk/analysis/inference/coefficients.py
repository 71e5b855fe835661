"""The coefficient table of a linear model, with Wald intervals, and its Laplace posterior.

A Wald interval is `estimate ± t · standard error`, and the Wald test refers `estimate / standard
error` to the same t or normal distribution. The Laplace approximation is the Gaussian at the
posterior's mode, with the inverse Hessian there as its covariance (Bishop, 2006, Pattern
Recognition and Machine Learning, section 4.4).
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtr

from minrisk.analysis.inference.absorption import absorbed_categories
from minrisk.analysis.inference.covariance import (
    Covariance,
    NotApplicableError,
    errors_of,
    require_few_weights,
    require_smooth_linear_fit,
)
from minrisk.analysis.inference.sandwich import t_quantiles
from minrisk.analysis.inference.terms import Terms, cut_names
from minrisk.analysis.inference.text_weights import other_weights, term_weights
from minrisk.analysis.objective import labelled_rows, row_docs
from minrisk.fitting import fit
from minrisk.fitting.pieces import for_inference
from minrisk.model import Fitted, Model, as_model
from minrisk.regularizers import Norm, Regularizer
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import thread_pool
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.encoding import EncoderOptions, Encoding
from minrisk.tables.encoding.columns import LEFT_OUT

# A strength that was tuned may stand for a prior if it leaves this much of every weight.
MIN_SHRINKAGE_FACTOR = 0.9
# The terms of a text get intervals only with this many rows for each, and up to so many weights.
ROWS_PER_TERM, MAX_TERMS = 20, 1000
STATE_A_PRIOR = "State a prior, as in L2(0.01), for its posterior."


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
    model : Regressor, Classifier or Model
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
        part = _training_rows(model, X, y, fit_arguments)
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
    matrix = covariance.classical.matrix(terms.combinations)
    if not model.loss.coupled:
        matrix *= np.kron(np.eye(outputs), np.ones((len(names),) * 2))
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

    If minrisk chose the regularizer's strength, the table is that of a fit without it. Weights,
    groups and time are by default the columns that the model remembers.

    Parameters
    ----------
    model : Regressor, Classifier or Model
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
        "classical", "robust" with its `df`, or with a stated L2 the "posterior". After a new fit,
        `fit` says "unpenalized". `robust_std_error` is the uncorrected HC1 or CR1. A category is
        compared `against` its first level, and under softmax a class with the first. The
        inapplicable is null. Under a log or logit link, `ratio`, `ratio_lower` and `ratio_upper`
        are exponentials. A likelihood repeats any `dispersion`, its `deviance` and its `aic` in
        each row. The ordinal loss has cut points, such as "low|high", in place of an intercept.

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
    part = _training_rows(model, X, y, fit_arguments)
    return coefficient_frame(model, part, level, robust=robust)


def _training_rows(model: Model, X: Any, y: Any, fit_arguments: dict[str, Any]) -> Partition:
    part, in_training = labelled_rows(model, X, y, fit_arguments), model.sampling
    is_missing = {
        "sample_weight": in_training.weights and not part.sampling.weights,
        "groups": in_training.has_groups and part.groups is None and part.time is None,
        "time": in_training.time == "stated" and not part.sampling.time and part.groups is None,
    }
    if role := next(filter(is_missing.get, is_missing), None):
        raise NotApplicableError(
            f"the model was fitted with {role}, which they depend on. Give {role}= here too."
        )
    return part


def coefficient_frame(
    model: Model, part: Partition, level: float = 0.95, *, robust: bool | None = None
) -> pl.DataFrame:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    if robust not in (None, True, False):
        raise ValueError(f"robust must be None, True or False, not {robust!r}.")
    if model.encoding.with_terms and model.hypothesis.is_linear:
        return _frame_with_text(model, part, level, robust)
    return _inference(model, part, level, robust)[0]


def _inference(
    model: Model, part: Partition, level: float, robust: bool | None, *, terms: bool = True
) -> tuple[pl.DataFrame, Model]:
    """The Wald table, and the fit that it describes. Without `terms`, that leaves out all text."""
    is_tuned = model.spec.chooses_a_strength
    if is_refitted := is_tuned or not terms:
        model, part = _refit(model, part, terms=terms)
    with thread_pool(model.spec.n_jobs) as pool:
        table = _wald_table(model, Covariance(model, part, pool), level, robust)
    if is_refitted:
        table = table.with_columns(fit=pl.lit("unpenalized" if is_tuned else "without text"))
    return table, model


def _frame_with_text(
    model: Model, part: Partition, level: float, robust: bool | None
) -> pl.DataFrame:
    """Intervals for what can have them, and then the model's own weights for the leading terms."""
    _require_rows_of_fit(model, part)
    encoding, terms = model.encoding, _has_intervals_for_terms(model, part)
    stated = encoding.inputs.find(encoding.options and encoding.options.text)
    try:
        table, described = _inference(model, part, level, robust, terms=terms)
        # A category's levels say all that its terms do.
        texts = {*encoding.of_kinds("text"), *stated}.difference(described.encoding.with_terms)
    except NotApplicableError:
        table, texts = other_weights(model), set(encoding.with_terms)
    if not texts:
        return table
    return pl.concat([table, term_weights(model, part, sorted(texts))], how="diagonal_relaxed")


def _has_intervals_for_terms(model: Model, part: Partition) -> bool:
    """Whether they are few, or are a bag of words under a stated penalty or none."""
    encoding = model.encoding
    vocabularies = {j: one for j in encoding.with_terms if (one := encoding.column(j).vocabulary)}
    if model.spec.chooses_a_strength:
        # The fit without that penalty has just the words, of the columns stated to be text.
        stated = encoding.inputs.find(encoding.options and encoding.options.text)
        own = (one for j, one in vocabularies.items() if j in stated)
        count = sum(np.count_nonzero(~(one.is_pair | one.is_ngram)) for one in own)
    elif all(one.idf is None for one in vocabularies.values()):
        return True
    else:
        count = np.count_nonzero(encoding.features.is_term)
    return bool(count <= min(part.copies.sum() / ROWS_PER_TERM, MAX_TERMS / model.target.outputs))


def _require_rows_of_fit(model: Model, part: Partition) -> None:
    if model.sampling.rows not in (None, rows := round(part.copies.sum())):
        raise NotApplicableError(
            f"the model had {model.sampling.rows:,} rows, and these are {rows:,}. Give the rows "
            "and weights of the fit."
        )


def _refit(model: Model, part: Partition, *, terms: bool) -> tuple[Model, Partition]:
    """A tuned penalty moves weight among related columns, so that no interval holds its level."""
    require_smooth_linear_fit(model)
    _require_rows_of_fit(model, part)
    kept = [piece for piece in model.spec.regularizers if not getattr(piece, "is_tuned", False)]
    part, is_tuned = (
        part.with_columns(model.encoding.locate(part.table)),
        model.spec.chooses_a_strength,
    )
    width, absorbed, has_intercept = part.table.shape[1], 0, bool(model.hypothesis.intercept)
    with silenced():
        if (options := model.encoding.options) is not None:
            options = _without_text(model.encoding, options, keep_stated=terms)
            if is_tuned:
                options = for_inference(replace(options, drop_reference=has_intercept))
            kept = [_without_columns(one, model.encoding, options.drop) for one in kept]
            # Unpooled levels can be very many, so they are counted before a costly fit.
            encoding = options.learn(part.table, part.weights)
            width = len(encoding.features.sources)
            sizes = np.array([encoding.column(j).width for j in encoding.of_kinds("nominal")], int)
            absorbed = int(sizes[absorbed_categories(sizes, width)].sum())
        is_absorbed = model.target.outputs == 1 or model.loss.quadratic
        require_few_weights((width - absorbed * is_absorbed) * model.target.outputs)
        if is_tuned and width + has_intercept >= part.copies.sum():
            raise NotApplicableError(
                f"the rows are too few to tell {width:,} weights apart without a penalty. "
                + STATE_A_PRIOR
            )
        spec = replace(model.spec, regularizer=kept or None, encoder=options, solver="auto")
        spec = replace(spec, intervals=False, threshold=None, verbose=False, max_iter=None, cv=None)
        return fit(spec, Dataset.in_memory(part)), part


def _without_columns(piece: Regularizer, encoding: Encoding, dropped: Any) -> Regularizer:
    if not isinstance(piece, Norm):
        return piece
    absent = set(encoding.inputs.find(dropped))
    return piece.for_columns(lambda key: absent.isdisjoint(encoding.find([key])))


def _without_text(
    encoding: Encoding, options: EncoderOptions, *, keep_stated: bool
) -> EncoderOptions:
    """Texts are dropped, and a category is only a category."""
    if not encoding.with_terms:
        return options
    stated = encoding.inputs.find(options.text) if keep_stated else []
    dropped = {*encoding.of_kinds("text"), *encoding.of_kinds(*LEFT_OUT)}.difference(stated)
    if len(dropped) == encoding.inputs.count:
        raise NotApplicableError("the model has nothing but text.")
    # Names are used, since a position could be mistaken for a name that is a number.
    labels, pairs = encoding.inputs.labels, filter(dropped.isdisjoint, encoding.interactions)
    text, drop = ([labels[j] for j in sorted(places)] for places in (stated, dropped))
    interactions = [(labels[a], labels[b]) for a, b in pairs]
    return replace(options, text=text, drop=drop, interactions=interactions, auto_text=False)


@np.errstate(all="ignore")  # A term without an error has no ratios to it either.
def _wald_table(
    model: Model, covariance: Covariance, level: float, robust: bool | None
) -> pl.DataFrame:
    terms, information = Terms.of(model, against_first=True), covariance.information
    is_separated = np.zeros(len(terms.names) * len(terms.output_contrasts), bool)
    if information.is_separated:
        terms = terms.with_finite_references(model.encoding, information.are_separated)
        if (is_separated := information.are_separated(terms.combinations)).all():
            raise NotApplicableError(
                f"all weights grow without bound (separation). {STATE_A_PRIOR}"
            )
    names, outputs, repeats = terms.names, model.target.outputs, len(terms.output_contrasts)
    estimates = np.where(is_separated, np.nan, terms.values(information.theta))
    is_identified = np.tile(information.is_identified(terms.contrasts), repeats)
    if information.absorption:
        # Such a level's number would rest on how the solver happened to compare unconnected sets.
        estimates[~is_identified] = np.nan
    errors, df, methods = covariance.standard_errors(terms, robust)
    methods[is_separated], methods[~is_identified] = "separated", "not identified"
    errors = np.where(is_identified & ~is_separated, errors, np.nan)
    margin = errors * t_quantiles(df, level)
    p_values = 2 * stdtr(df, -abs(estimates / errors))
    plain = errors_of(terms, covariance.plain_sandwich)
    columns = {
        "term": names * repeats,
        "estimate": estimates,
        "std_error": errors,
        "robust_std_error": np.where(np.isnan(errors), np.nan, plain),
        "lower": estimates - margin,
        "upper": estimates + margin,
        "p_value": p_values * np.nan if covariance.is_posterior else p_values,
        "method": methods.tolist(),
    }
    columns["against"] = pl.Series(
        list(map(terms.references.get, names)) * repeats, dtype=pl.String
    )
    kind, labels = model.target.output_labels()
    if outputs == 1 and model.target.has_labels and not model.loss.is_ordinal:
        columns[kind] = labels * len(names)
    elif outputs > 1:
        columns = {kind: [label for label in labels[-repeats:] for _ in names]} | columns
    if model.loss.link_name != "identity" or model.loss.gives_probabilities:
        is_cut = np.arange(len(estimates)) >= len(estimates) - len(cut_names(model))
        for name, shift in {"ratio": 0, "ratio_lower": -margin, "ratio_upper": margin}.items():
            columns[name] = np.where(is_cut, np.nan, np.exp(estimates + shift))
    for name, values in covariance.statistics.items():
        columns[name] = np.repeat(np.broadcast_to(values, repeats), len(names))
    if "robust" in methods:
        columns["df"] = np.where(np.isnan(errors) | np.isinf(df), np.nan, df)
    return pl.DataFrame(columns, nan_to_null=True, strict=False)
