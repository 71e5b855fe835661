"""The covariance matrix of a coefficient table's terms, and Wald tests of several weights at once.

For q constraints `C θ = 0` and the covariance `V`, Wald's statistic is `(C θ)ᵀ (C V Cᵀ)⁻¹ C θ`. It
is χ² with q degrees of freedom if `V` is known. If `V` is estimated, it is q times an F. The
constraints are the estimable functions of the tested weights alone, so q is the rank that the
design loses without their columns (Searle, 1971, Linear Models, chapter 5).
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike
from scipy import linalg, sparse
from scipy.special import chdtrc, fdtrc

from minrisk.analysis.inference.absorption import MANY_WEIGHTS
from minrisk.analysis.inference.assumptions import NotApplicableError, require_few_weights
from minrisk.analysis.inference.described_fit import DescribedFit, training_rows
from minrisk.analysis.inference.standard_errors import (
    errors_of_terms,
    has_levels,
    has_too_few_units,
    robust_bias,
    robust_matrix,
)
from minrisk.analysis.inference.terms import Terms
from minrisk.analysis.inference.wald import Inference, inference_docs
from minrisk.model import Fitted, as_model
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import counted, listing, option
from minrisk.solvers.convex.levels import LARGE

# A correlation matrix with an eigenvalue below this is singular but for rounding.
SINGULAR = 1e-9


@dataclass(frozen=True)
class CoefficientCovariance:
    """The covariance of a linear model's estimates. See `coefficient_covariance`."""

    terms: list[str]
    outputs: list[Any] | None
    estimates: Array
    matrix: Array
    method: str
    fit: str | None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.matrix, dtype, copy=copy)

    def to_frame(self) -> pl.DataFrame:
        """The matrix, with a column for each `term`. Of several outputs, each leads its terms."""
        names = self.terms
        if self.outputs:
            names = [f"{output}: {name}" for output, name in zip(self.outputs, names, strict=True)]
        headings, taken = ["term"], {"term"}
        for name in names:
            while name in taken:  # An input column may be called "term" too.
                name += "_"
            headings.append(name)
            taken.add(name)
        return pl.DataFrame([names, *self.matrix], headings, orient="col", nan_to_null=True)


@dataclass(frozen=True)
class JointTest:
    """A test that some columns have no effect. See `joint_test`."""

    columns: list[str]
    statistic: float
    df: int
    denominator_df: float | None
    p_value: float
    method: str
    fit: str | None

    @property
    def distribution(self) -> str:
        return "chi2" if self.denominator_df is None else "F"

    def __str__(self) -> str:
        df = f"{self.df}"
        if self.denominator_df is not None:
            df += f", {self.denominator_df:.1f}".removesuffix(".0")
        p_value = "< 0.001" if self.p_value < 0.001 else f"= {self.p_value:.3f}"
        size = f"{self.statistic:.4g}" if self.statistic < 1e4 else f"{self.statistic:.0f}"
        return f"{self.distribution}({df}) = {size}, p {p_value} ({self.method})"


@inference_docs
def coefficient_covariance(
    model: Fitted, X: Any, y: Any, *, robust: bool | None = None, **fit_arguments: Any
) -> CoefficientCovariance:
    """The covariance matrix of the estimates in a linear model's `coefficient_table`.

    Its diagonal has the squares of the table's `std_error`. One matrix cannot mix methods, so if
    the table has both classical and robust errors, it goes with that of `robust=True`.

    Parameters
    ----------
    {model_X_y}
    {robust}
    {fit_arguments}

    Returns
    -------
    CoefficientCovariance
        `matrix`, of shape (n_terms, n_terms), is in the order of the `terms` and their `estimates`.
        With several classes or targets, `outputs` has that of each term. A term that has no
        standard error has NaN. The levels of fixed effects are left out if they are very many.
        `method` and `fit` are as in the table, and `to_frame()` gives a polars frame.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> found = coefficient_covariance(Regressor(regularizer=None).fit(X, y), X, y)
    >>> found.terms, found.matrix.round(2).tolist()
    (['(intercept)', 'x0'], [[0.63, -0.27], [-0.27, 0.18]])
    """
    model = as_model(model)
    return covariance_of(DescribedFit(model, training_rows(model, X, y, fit_arguments)), robust)


def covariance_of(fit: DescribedFit, robust: bool | None) -> CoefficientCovariance:
    with Inference.of(fit, robust) as given:
        inference = given.across_outputs()
        if is_robust := _has_robust_errors(inference.of_terms.errors.methods):
            inference = inference if inference.robust else replace(inference, robust=True)
        covariance, terms, found = inference.covariance, inference.terms, inference.of_terms
        repeats, kept = len(terms.output_contrasts), np.arange(len(terms.names))
        if (absorption := covariance.information.absorption) and (
            len(found.values) > MANY_WEIGHTS or not absorption.is_diagonal
        ):
            kept = np.flatnonzero(~has_levels(covariance, terms.combinations)[: len(kept)])
        rows, errors = (kept + len(terms.names) * np.c_[:repeats]).ravel(), found.errors
        terms = replace(
            terms, names=[terms.names[k] for k in kept], contrasts=terms.contrasts[kept]
        )
        if is_robust:
            matrix = robust_matrix(covariance, terms, errors.bias[rows], errors.unestimable[rows])
        else:
            matrix = covariance.classical_matrix(terms)
    is_unknown = np.isnan(errors.values[rows])
    matrix = np.where(is_unknown | is_unknown[:, None], np.nan, (matrix + matrix.T) / 2)
    labels = inference.model.target.output_labels()[1]
    outputs = [label for label in labels[-repeats:] for _ in kept] if len(labels) > 1 else None
    method = "robust" if is_robust else "posterior" if covariance.is_posterior else "classical"
    names = terms.names * repeats
    return CoefficientCovariance(
        names, outputs, found.values[rows], matrix, method, inference.label
    )


@inference_docs
def joint_test(
    model: Fitted,
    X: Any,
    y: Any,
    columns: str | int | Sequence[str | int],
    *,
    robust: bool | None = None,
    **fit_arguments: Any,
) -> JointTest:
    """A Wald test that some input columns of a linear model have no effect, on any of its outputs.

    It tests all their terms at once: levels, spline, calendar, mark of missing values and
    interactions. It has robust errors if `coefficient_table` has them for any of those. Where the
    table has Firth's profile intervals, it is the ratio test of that penalized likelihood.

    Parameters
    ----------
    {model_X_y}
    columns : str, int or list of them
        The names or positions of input columns. A name such as "age:sex" tests just an interaction.
    {robust}
    {fit_arguments}

    Returns
    -------
    JointTest
        With the `statistic`, its `df` and the `p_value`. `df` counts the independent weights. The
        `distribution` is "chi2" for the classical errors of a loss that has no scale to estimate,
        such as the logistic. Otherwise it is "F", with a `denominator_df`, and the statistic is
        Wald's over `df`. `method` and `fit` are as in the table.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = {"arm": ["a", "a", "b", "b", "c", "c"]}, [1, 2, 2, 4, 6, 7]
    >>> print(joint_test(Regressor(regularizer=None).fit(X, y), X, y, "arm"))
    F(2, 3) = 13.17, p = 0.033 (classical)
    """
    model = as_model(model)
    fit = DescribedFit(model, training_rows(model, X, y, fit_arguments))
    return wald_test_of_columns(fit, columns, robust)


def wald_test_of_columns(fit: DescribedFit, columns: Any, robust: bool | None) -> JointTest:
    given = fit.given.encoding
    if not (wanted := list(dict.fromkeys(given.find(columns)))):
        raise ValueError("A joint test needs at least one column.")
    encoding, names = fit.found[0].encoding, [given.source_labels[j] for j in wanted]
    count, tested = encoding.inputs.count, set()
    for j, name in zip(wanted, names, strict=True):
        # A fit without text has fewer interactions.
        pairs = [
            count + k
            for k, pair in enumerate(encoding.interactions)
            if j in pair or (j >= count and pair == given.interactions[j - count])
        ]
        own = [j] * (j < count) + pairs
        if not np.isin(own, encoding.features.sources).any():
            raise ValueError(f"{name!r} has no weights in the fit that has standard errors.")
        tested.update(own)
    is_large = (len(encoding.column(j).levels) > LARGE for j in tested if j < count)
    is_tested = np.isin(encoding.features.sources, list(tested))
    if has_large_category := any(is_large):
        try:
            require_few_weights(len(is_tested))
        except NotApplicableError:
            raise NotApplicableError(f"{listing(names)} has too many levels to test.") from None
    with Inference.of(fit, robust, absorb=not has_large_category) as inference:
        return wald_test(inference, is_tested, names)


def wald_tests_of_curves(inference: Inference) -> dict[str, JointTest]:
    """That each of the encoding's `curves` is flat, with its products. Some may have no test."""
    encoding, tests = inference.model.encoding, {}
    for name, columns in encoding.curves.items():
        is_tested = np.isin(np.arange(len(encoding.features.sources)), columns)
        if products := encoding.products:
            is_tested[products.width :] |= np.isin(products.factors, columns).any(axis=0)
        with suppress(NotApplicableError):
            tests[name] = wald_test(inference, is_tested, [name])
    return tests


def wald_test(inference: Inference, is_tested: Array, names: list[str]) -> JointTest:
    """That the weights of some marked encoded columns are 0. They have no absorbed levels."""
    inference = inference.across_outputs()
    covariance, subject = inference.covariance, listing(names)
    if covariance.is_posterior:
        raise NotApplicableError(
            "a stated L2 gives a posterior, which has no tests. Fit with "
            f"{option('regularizer', None)}."
        )
    repeats = len(inference.terms.output_contrasts)
    methods = inference.of_terms.errors.methods[
        np.tile(inference.terms.involve(is_tested), repeats)
    ]
    if not (constraints := _constraints(inference, is_tested)).shape[0]:
        raise NotApplicableError(f"the effect of {subject} cannot be told from that of the others.")
    if inference.are_separated(constraints).any():
        raise NotApplicableError(
            f"some weights of {subject} grow without bound (separation), so Wald's test fails."
        )
    terms = replace(inference.terms, contrasts=constraints)
    if covariance.profile:
        ratio, count = covariance.profile.statistic(constraints), constraints.shape[0]
        if np.isnan(ratio):
            raise NotApplicableError(f"Firth's fit without {subject} does not converge.")
        p_value = float(chdtrc(count, ratio))
        return JointTest(names, ratio, count, None, p_value, "profile", inference.label)
    # Terms that are not identified one by one have no method in the table.
    if "not identified" in methods:
        own = errors_of_terms(covariance, terms, inference.robust).methods
        methods = np.append(methods, own)
    if is_robust := _has_robust_errors(methods):
        terms, matrix, df = _robust_parts(inference, terms, is_tested, subject)
    else:
        matrix, df = covariance.classical_matrix(terms), covariance.df
    values, scales = terms.values(inference.theta), np.sqrt(matrix.diagonal())
    scales, count = np.where(scales > 0, scales, 1.0), len(values)
    variances, vectors = np.linalg.eigh(matrix / np.outer(scales, scales))
    if variances[0] < SINGULAR:
        raise NotApplicableError(f"the covariance of the weights of {subject} is singular.")
    wald = float(np.square((values / scales) @ vectors) @ (1 / variances))
    labels = "robust" if is_robust else "classical", inference.label
    if np.isinf(df):
        return JointTest(names, wald, count, None, float(chdtrc(count, wald)), *labels)
    p_value = float(fdtrc(count, df, wald / count))
    return JointTest(names, wald / count, count, float(df), p_value, *labels)


def _has_robust_errors(methods: Array) -> bool:
    return "robust" in methods or "too few units" in methods


def _constraints(inference: Inference, is_tested: Array) -> Matrix:
    """Independent contrasts of theta's rows, which span the identified ones of those weights."""
    information, places = inference.covariance.information, np.flatnonzero(is_tested)
    aliases, rows = information.null_space[places], np.eye(len(places))
    if aliases.any():
        # The columns' units must not decide the rank.
        aliases = aliases[:, aliases.any(axis=0)]
        aliases /= np.abs(aliases).max(axis=0)
        sizes = np.where(aliases.any(axis=1), np.abs(aliases).max(axis=1), 1.0)
        rows = linalg.null_space((aliases / sizes[:, None]).T, rcond=1e-6).T / sizes
    selection = sparse.eye_array(len(inference.theta), format="csr")[places]
    if len(rows):
        # Whitened, since the terms of a distant column and of its products are nearly collinear.
        loadings = rows @ information.loadings(selection)
        rows = linalg.solve_triangular(np.linalg.qr(loadings.T, "r"), rows, trans="T")
    return sparse.csr_array(rows) @ selection


def _robust_parts(
    inference: Inference, terms: Terms, is_tested: Array, subject: str
) -> tuple[Terms, Array, float]:
    """The same constraints in other terms, their covariance, and the second degrees of freedom."""
    covariance, outputs = inference.covariance, len(terms.output_contrasts)
    sandwich, count = covariance.sandwich, terms.combinations.shape[0]
    advice = (
        f"Test fewer columns, or give {option('robust', False)} if the rows are independent and "
        "alike."
    )
    if count >= sandwich.units:
        noun = "rows" if sandwich.groups is None else "groups or periods"
        raise NotApplicableError(
            f"a robust test of {counted(count, 'weight')} needs more {noun} than that, "
            f"and there are {sandwich.units:,.0f}. {advice}"
        )
    moments = sandwich.jackknife.joint_moments(
        covariance.information.in_solver_units(terms.contrasts)
    )
    if has_too_few_units(covariance, moments.each).any():
        raise NotApplicableError(
            f"single groups or periods determine some weights of {subject}. {advice}"
        )
    terms = replace(terms, contrasts=sparse.csr_array(moments.rotation) @ terms.contrasts)
    is_biased = inference.of_terms.errors.bias[: len(inference.terms.names)] != 0
    bias = (
        robust_bias(covariance, terms.contrasts)
        * is_biased[inference.terms.involve(is_tested)].any()
    )
    parts = (np.tile(one, outputs) for one in (bias, moments.each.unestimable))
    matrix = robust_matrix(covariance, terms, *parts)
    return terms, matrix, sandwich.joint_df(moments, outputs, covariance.df)
