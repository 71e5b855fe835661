"""Each term's choice between the classical and the robust standard error."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from minrisk.analysis.inference.assumptions import (
    NotApplicableError,
)
from minrisk.analysis.inference.covariance import Covariance
from minrisk.analysis.inference.factored import FactoredCovariance
from minrisk.analysis.inference.jackknife import Moments
from minrisk.analysis.inference.terms import Terms
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import option

# A term has no clustered error if single groups determine more than this share of its variance.
MAX_UNESTIMABLE = 0.2
# A bias counts from this share of a term's error on, if more than this many units carry the term.
MIN_BIAS, MIN_BIASED_UNITS = 0.3, 10
# The jackknife has grown with the bias, so only this much of it is added.
BIAS_SHARE = 0.6


@dataclass(frozen=True)
class Errors:
    """Standard errors, each with its degrees of freedom and its method.

    To the jackknife, a robust one adds a `bias`, and an `unestimable` share of the classical
    variance. If `all_robust`, so is that of any other combination of the weights.
    """

    values: Array
    df: Array
    methods: Array
    bias: Array
    unestimable: Array
    all_robust: bool = False


def errors_of_terms(covariance: Covariance, terms: Terms, robust: bool | None) -> Errors:
    """Of the terms of a table, any of which may show that all need robust errors."""
    return _choose_errors(covariance, terms.combinations, terms.contrasts, robust, has_say=True)


def errors_of_functions(
    covariance: Covariance, gradients: Matrix, robust: bool | None, *, linear: bool
) -> Errors:
    """By the delta method, for functions of theta with these sparse rows as their gradients."""
    contrasts, outputs = gradients, covariance.information.rows.outputs
    if outputs > 1:
        # Degrees of freedom are those of the output whose weights matter most.
        parts = [gradients[:, k::outputs] for k in range(outputs)]
        loadings = (covariance.information.loadings(part) for part in parts)
        leading = np.argmax([np.linalg.norm(one, axis=1) for one in loadings], axis=0)
        contrasts = sparse.csr_array(
            sum(part * (leading == k)[:, None] for k, part in enumerate(parts))
        )
    return _choose_errors(covariance, gradients, contrasts, robust, has_say=False, linear=linear)


def robust_bias(covariance: Covariance, contrasts: Matrix) -> Array:
    """What robust errors allow for: with few events, logistic weights lie too far from 0."""
    if not covariance.is_binary:
        return np.zeros(contrasts.shape[0])
    bias = covariance.sandwich.jackknife.logistic_bias(covariance.information.scores[:, 0])
    return np.asarray(BIAS_SHARE * (covariance.information.in_solver_units(contrasts) @ bias))


def has_levels(covariance: Covariance, combinations: Matrix) -> Array:
    """Marks those that have absorbed levels."""
    if not (absorption := covariance.information.absorption):
        return np.zeros(combinations.shape[0], bool)
    return np.asarray(np.diff((combinations @ absorption.lift).indptr) > 0)


def robust_matrix(covariance: Covariance, terms: Terms, bias: Array, unestimable: Array) -> Array:
    """The jackknife's, with the parts that `Errors` adds to it for each combination."""
    matrix: Array = covariance.robust.matrix(terms.combinations) + np.outer(bias, bias)
    if covariance.classical is None:
        return matrix
    shares = np.sqrt(np.nan_to_num(unestimable) * (covariance.overdispersion or 1.0))
    return np.asarray(matrix + np.outer(shares, shares) * covariance.classical_matrix(terms))


@np.errstate(all="ignore")
def _choose_errors(
    covariance: Covariance,
    combinations: Matrix,
    contrasts: Matrix,
    robust: bool | None,
    *,
    has_say: bool,
    linear: bool = True,
) -> Errors:
    """The `contrasts` of theta's rows are repeated for each output, or are one for each."""
    is_level, absorption = has_levels(covariance, combinations), covariance.information.absorption
    classical, count = errors_of(combinations, covariance.classical), len(is_level)
    if covariance.is_posterior and robust:
        raise NotApplicableError(
            "L2 biases the weights, so there are no robust errors. Fit with "
            f"{option('regularizer', None)}."
        )
    if covariance.is_posterior and robust is None:
        covariance.require_valid_likelihood()
    if covariance.profile and (fault := covariance.profile_fault(robust)):
        raise NotApplicableError(fault)
    if (
        covariance.is_posterior
        or covariance.profile
        or (robust is False and covariance.classical is not None)
    ):
        methods = np.full(count, "posterior" if covariance.is_posterior else "classical", object)
        errors = Errors(classical, np.full(count, covariance.df), methods, *np.zeros((2, count)))
    else:
        known = combinations, contrasts, classical, is_level
        errors = _robust_errors(
            covariance, *known, always=bool(robust), has_say=has_say, linear=linear
        )
    if absorption and not absorption.is_diagonal:
        errors.values[is_level], errors.methods[is_level] = np.nan, "absorbed"
    return errors


def _robust_errors(
    covariance: Covariance,
    combinations: Matrix,
    contrasts: Matrix,
    classical: Array,
    is_level: Array,
    *,
    always: bool,
    has_say: bool,
    linear: bool,
) -> Errors:
    """Unless `always`, those that have no need of them keep the classical ones."""
    sandwich, count = covariance.sandwich, len(classical)
    jackknifed, repeats = errors_of(combinations, covariance.robust), count // contrasts.shape[0]
    once = sandwich.jackknife.moments(covariance.information.in_solver_units(contrasts))
    moments = Moments(*(np.tile(values, repeats) for values in vars(once).values()))
    is_robust, for_all = np.ones(count, bool), True
    if not (
        always or covariance.classical is None or sandwich.is_required or covariance.overdispersion
    ):
        ratios = np.square(jackknifed / classical)
        is_robust, for_all = sandwich.rejects_classical(ratios, moments, is_level | (not has_say))
    bias = np.tile(robust_bias(covariance, contrasts), repeats) if linear else np.zeros(count)
    is_biased = np.abs(bias) > BIAS_SHARE * MIN_BIAS * jackknifed
    is_biased &= moments.units > MIN_BIASED_UNITS
    is_robust, bias = is_robust | for_all | is_biased, np.where(is_biased, bias, 0.0)
    methods = np.where(is_robust, "robust", "classical").astype(object)
    # What a single row determines, such as the weight of its level, is as noisy as other rows.
    unestimable = np.nan_to_num(moments.unestimable * classical**2)
    jackknifed = np.sqrt(jackknifed**2 + bias**2 + unestimable * (covariance.overdispersion or 1.0))
    too_few = has_too_few_units(covariance, moments)
    jackknifed[too_few], methods[too_few] = np.nan, "too few units"
    df = np.where(
        is_robust, sandwich.satterthwaite_df(moments, covariance.df, is_level), covariance.df
    )
    values = np.where(is_robust, jackknifed, classical)
    return Errors(values, df, methods, bias, moments.unestimable, for_all)


def has_too_few_units(covariance: Covariance, moments: Moments) -> Array:
    needs_units = covariance.sandwich.groups is not None or covariance.classical is None
    return np.asarray((moments.unestimable > MAX_UNESTIMABLE) & needs_units)


def errors_of(combinations: Matrix, covariance: FactoredCovariance | None) -> Array:
    """Their standard deviations, or NaN without a covariance."""
    if covariance is None:
        return np.full(combinations.shape[0], np.nan)
    return covariance.errors(combinations)
