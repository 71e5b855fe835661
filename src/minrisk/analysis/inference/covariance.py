"""The covariance of a linear model's weights, and each term's choice of standard error.

With the information `H` of n rows and the dispersion φ, the classical covariance is `φ H⁻¹ / n`
(McCullagh and Nelder, 1989, Generalized Linear Models). If `H` includes the precision of a Gaussian
prior, that is the Laplace approximation of the posterior. The robust covariance is the sandwich
estimator. Each is a `FactoredCovariance`, which gives that of any combinations of the weights.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtr

from minrisk.analysis.inference.absorbed_information import AbsorbedInformation
from minrisk.analysis.inference.absorption import find_blocks
from minrisk.analysis.inference.cox_information import CoxInformation, CoxLikelihood
from minrisk.analysis.inference.cox_sandwich import CoxSandwich
from minrisk.analysis.inference.factored import FactoredCovariance
from minrisk.analysis.inference.information import Information, ridge_of
from minrisk.analysis.inference.jackknife import Moments
from minrisk.analysis.inference.likelihood import Likelihood
from minrisk.analysis.inference.profile import ProfileLikelihood
from minrisk.analysis.inference.sandwich import Sandwich
from minrisk.analysis.inference.terms import Terms
from minrisk.analysis.objective import empirical_risk
from minrisk.fitting.setup import Setup
from minrisk.model import Model
from minrisk.regularizers import Box, ConvexPenalty, Norm, Penalty
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.errors import listing, option
from minrisk.runtime.threads import ThreadPool
from minrisk.solvers.convex.cholesky import MAX_UNKNOWNS
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding.description import encoder_option

# The weights count as the optimum if they are within this many standard errors of it.
OPTIMUM_TOLERANCE = 0.2
# A term has no clustered error if single groups determine more than this share of its variance.
MAX_UNESTIMABLE = 0.2
# A bias counts from this share of a term's error on, if more than this many units carry the term.
MIN_BIAS, MIN_BIASED_UNITS = 0.3, 10
# The jackknife has grown with the bias, so only this much of it is added.
BIAS_SHARE = 0.6
ONLY_L2 = "they take no regularizer, or one L2 whose strength is known."


class NotApplicableError(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Standard errors do not apply: {reason}")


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


class Covariance:
    """Of `information.theta`: `classical`, if the model gives one, `robust` and `plain_sandwich`.

    For the covariance of some terms, give those rows of `Terms.combinations` to the `matrix` of
    one of them. Large categories are absorbed unless `absorb` is false. Under `Firth` only the
    classical one holds, and intervals and tests come from the `profile`.
    """

    def __init__(
        self, model: Model, part: Partition, pool: ThreadPool, *, absorb: bool = True
    ) -> None:
        require_smooth_linear_fit(model)
        setup, parameters = empirical_risk(model, part, pool)
        penalty, loss, outputs = _ridge_penalty(model, setup), model.loss, model.target.outputs
        is_firth = any(piece.is_jeffreys for piece in model.regularizers)
        absorb = absorb and not (is_firth or loss.ties_rows)
        blocks = find_blocks(setup, ridge_of(penalty)) if absorb else None
        count = blocks.narrow.width if blocks else setup.problem.rows.columns
        require_few_weights(count * outputs, has_terms=bool(model.encoding.with_terms))
        _require_inactive_bounds(model, setup)
        theta = np.vstack([*parameters.weights, *parameters.biases])
        known = model, setup, theta, penalty
        kind = CoxInformation if loss.ties_rows else Information
        information = AbsorbedInformation(*known, blocks) if blocks else kind(*known)
        self.information = information
        self.is_posterior = bool(penalty.outline.l2)
        self.profile = ProfileLikelihood.of(setup, theta, information.to_user) if is_firth else None
        self._root = information.inverse_root(information.observed)
        # Its trace is the effective number of weights, and its eigenvalues are shrinkage factors.
        self._hat = self._root.T @ information.observed @ self._root
        model_df = float(np.trace(self._hat)) / (1 if loss.coupled else outputs)
        model_df += information.level_df
        likelihood = Likelihood.of(model, setup.task, information.rows.matvec(theta), model_df)
        if isinstance(information, CoxInformation):
            _require_hazard_ratios(information, self._root)
            likelihood = CoxLikelihood.at(information, likelihood.count, model_df)
        self.likelihood = likelihood

        is_regression = not model.target.has_labels
        is_likelihood = loss.is_likelihood and (loss.gives_probabilities or is_regression)
        dispersion, residual_df = np.ones(outputs), likelihood.count - model_df
        if has_scale := loss.degree is not None or loss.family.has_dispersion:
            if residual_df < 0.5:
                raise NotApplicableError("the model has as many weights as there are rows.")
            dispersion = likelihood.pearson if is_likelihood else self._m_dispersion()
        decrement = np.square(information.gradient @ self._root).sum() + information.level_decrement
        decrement = self.profile.squared_decrement if self.profile else decrement
        _require_optimum(model, setup, decrement, dispersion)
        is_unweighted = model.spec.class_weight is None
        if is_firth and not is_unweighted:
            raise NotApplicableError("Firth's intervals need a likelihood, with no class weights.")
        if self.is_posterior and not (is_likelihood and is_unweighted):
            raise NotApplicableError(
                "L2 gives a posterior only if the loss is a likelihood, as the squared and "
                "logistic are, with no class weights. With no regularizer there are robust errors."
            )
        if self.is_posterior and loss.quadratic:
            dispersion = _noise_variance(model.spec.regularizers, dispersion, residual_df)

        # Student's t has these degrees of freedom for classical errors. Infinity gives the normal.
        self.df = residual_df if has_scale and not self.is_posterior else np.inf
        self.classical: FactoredCovariance | None = None
        if is_unweighted and (is_likelihood or has_scale):
            self.classical = information.classical(dispersion / setup.task.sample_size)
        self.sandwich = (CoxSandwich if loss.ties_rows else Sandwich)(setup, information)
        if self.sandwich.units < 2:
            raise NotApplicableError("all rows are in one group.")
        self.overdispersion = likelihood.overdispersion()
        if is_firth and is_regression and not loss.variance_power:
            self.overdispersion = likelihood.overdispersion_of_shares()
        self.statistics = likelihood.statistics(model) if is_likelihood and is_unweighted else {}
        self._is_binary = loss.gives_probabilities and outputs == 1 and not loss.is_ordinal

    def least_shrinkage_factor(self) -> float:
        """The least share of an unpenalized weight that the prior leaves, in any direction."""
        factors = np.linalg.eigvalsh(self._hat)
        return float(factors[factors > 1e-9].min(initial=1.0))

    @cached_property
    def robust(self) -> FactoredCovariance:
        """HC3 for rows, or CR3 for groups."""
        return self.sandwich.covariance(self._root, 1 - 1 / self.sandwich.units, jackknife=True)

    @cached_property
    def plain_sandwich(self) -> FactoredCovariance | None:
        """HC1 for rows, or CR1 for groups: that of statsmodels, or with fixed effects of fixest."""
        sandwich, absorption = self.sandwich, self.information.absorption
        count, model_df, units = self.likelihood.count, self.likelihood.model_df, sandwich.units
        if absorption:
            known = sandwich.frequencies, sandwich.groups, model_df
            count, model_df, units = absorption.compared_counts(*known)
        residual_df = max(count - model_df, 1.0)
        factor = count / residual_df if absorption or np.isfinite(self.df) else 1.0
        if sandwich.groups is not None:
            factor = max(count - 1, 1) / residual_df * units / max(units - 1, 1)
        if self.is_posterior or self.profile:
            return None
        return sandwich.covariance(self._root, factor, jackknife=False)

    def standard_errors(self, terms: Terms, robust: bool | None) -> Errors:
        """Of the terms of a table, any of which may show that all need robust errors."""
        return self._choose_errors(terms.combinations, terms.contrasts, robust, has_say=True)

    def errors_of_functions(
        self, gradients: Matrix, robust: bool | None, *, linear: bool
    ) -> Errors:
        """By the delta method, for functions of theta with these sparse rows as their gradients."""
        contrasts, outputs = gradients, self.information.rows.outputs
        if outputs > 1:
            # Degrees of freedom are those of the output whose weights matter most.
            parts = [gradients[:, k::outputs] for k in range(outputs)]
            loadings = (self.information.loadings(part) for part in parts)
            leading = np.argmax([np.linalg.norm(one, axis=1) for one in loadings], axis=0)
            contrasts = sparse.csr_array(
                sum(part * (leading == k)[:, None] for k, part in enumerate(parts))
            )
        return self._choose_errors(gradients, contrasts, robust, has_say=False, linear=linear)

    def bias(self, contrasts: Matrix) -> Array:
        """What robust errors allow for: with few events, logistic weights lie too far from 0."""
        if not self._is_binary:
            return np.zeros(contrasts.shape[0])
        bias = self.sandwich.jackknife.logistic_bias(self.information.scores[:, 0])
        return np.asarray(BIAS_SHARE * (self.information.in_solver_units(contrasts) @ bias))

    def has_levels(self, combinations: Matrix) -> Array:
        """Marks those that have absorbed levels."""
        if not (absorption := self.information.absorption):
            return np.zeros(combinations.shape[0], bool)
        return np.asarray(np.diff((combinations @ absorption.lift).indptr) > 0)

    def classical_matrix(self, terms: Terms) -> Array:
        """Only least squares says how the noise of several targets is related."""
        assert self.classical is not None
        matrix, likelihood = self.classical.matrix(terms.combinations), self.likelihood
        count, outputs = terms.contrasts.shape[0], len(terms.output_contrasts)
        if outputs == 1 or likelihood.loss.coupled:
            return matrix
        if self.is_posterior or not likelihood.loss.quadratic:
            return np.asarray(matrix * np.kron(np.eye(outputs), np.ones((count, count))))
        residuals = likelihood.y - likelihood.scores
        noise = residuals.T @ (likelihood.frequencies[:, None] * residuals)
        k = int(noise.diagonal().argmax())
        own = slice(k * count, (k + 1) * count)
        return np.asarray(np.kron(noise / (noise[k, k] or 1.0), matrix[own, own]))

    def robust_matrix(self, terms: Terms, bias: Array, unestimable: Array) -> Array:
        """The jackknife's, with the parts that `Errors` adds to it for each combination."""
        matrix: Array = self.robust.matrix(terms.combinations) + np.outer(bias, bias)
        if self.classical is None:
            return matrix
        shares = np.sqrt(np.nan_to_num(unestimable) * (self.overdispersion or 1.0))
        return np.asarray(matrix + np.outer(shares, shares) * self.classical_matrix(terms))

    @np.errstate(all="ignore")
    def _choose_errors(
        self,
        combinations: Matrix,
        contrasts: Matrix,
        robust: bool | None,
        *,
        has_say: bool,
        linear: bool = True,
    ) -> Errors:
        """The `contrasts` of theta's rows are repeated for each output, or are one for each."""
        is_level, absorption = self.has_levels(combinations), self.information.absorption
        classical, count = errors_of(combinations, self.classical), len(is_level)
        if self.is_posterior and robust:
            raise NotApplicableError(
                "L2 biases the weights, so there are no robust errors. Fit with "
                f"{option('regularizer', None)}."
            )
        if self.is_posterior and robust is None:
            self.require_valid_likelihood()
        if self.profile and (fault := self.profile_fault(robust)):
            raise NotApplicableError(fault)
        if self.is_posterior or self.profile or (robust is False and self.classical is not None):
            methods = np.full(count, "posterior" if self.is_posterior else "classical", object)
            errors = Errors(classical, np.full(count, self.df), methods, *np.zeros((2, count)))
        else:
            known = combinations, contrasts, classical, is_level
            errors = self._robust_errors(
                *known, always=bool(robust), has_say=has_say, linear=linear
            )
        if absorption and not absorption.is_diagonal:
            errors.values[is_level], errors.methods[is_level] = np.nan, "absorbed"
        return errors

    def _robust_errors(
        self,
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
        sandwich, count = self.sandwich, len(classical)
        jackknifed, repeats = errors_of(combinations, self.robust), count // contrasts.shape[0]
        once = sandwich.jackknife.moments(self.information.in_solver_units(contrasts))
        moments = Moments(*(np.tile(values, repeats) for values in vars(once).values()))
        is_robust, for_all = np.ones(count, bool), True
        if not (always or self.classical is None or sandwich.is_required or self.overdispersion):
            ratios = np.square(jackknifed / classical)
            is_robust, for_all = sandwich.rejects_classical(
                ratios, moments, is_level | (not has_say)
            )
        bias = np.tile(self.bias(contrasts), repeats) if linear else np.zeros(count)
        is_biased = np.abs(bias) > BIAS_SHARE * MIN_BIAS * jackknifed
        is_biased &= moments.units > MIN_BIASED_UNITS
        is_robust, bias = is_robust | for_all | is_biased, np.where(is_biased, bias, 0.0)
        methods = np.where(is_robust, "robust", "classical").astype(object)
        # What a single row determines, such as the weight of its level, is as noisy as other rows.
        unestimable = np.nan_to_num(moments.unestimable * classical**2)
        jackknifed = np.sqrt(jackknifed**2 + bias**2 + unestimable * (self.overdispersion or 1.0))
        too_few = self.has_too_few_units(moments)
        jackknifed[too_few], methods[too_few] = np.nan, "too few units"
        df = np.where(is_robust, sandwich.satterthwaite_df(moments, self.df, is_level), self.df)
        values = np.where(is_robust, jackknifed, classical)
        return Errors(values, df, methods, bias, moments.unestimable, for_all)

    def has_too_few_units(self, moments: Moments) -> Array:
        needs_units = self.sandwich.groups is not None or self.classical is None
        return np.asarray((moments.unestimable > MAX_UNESTIMABLE) & needs_units)

    def profile_fault(self, robust: bool | None) -> str | None:
        """Why Firth's intervals would not hold. Under separation a sandwich is far too small."""
        if robust is False:
            return None
        if robust:
            fault = "come from the likelihood, and have no robust form"
        elif self.sandwich.is_required:
            fault = "take rows as independent and alike, unlike groups, series or sampling weights"
        elif self.overdispersion:
            fault = (
                f"are too narrow for counts that vary {self.overdispersion:.2g} times as much as "
                "the loss assumes (overdispersion)"
            )
        else:
            return None
        return (
            f"Firth's intervals {fault}. For robust errors, fit with "
            f"{option('regularizer', None)}. In Python, robust=False gives Firth's all the same."
        )

    def require_valid_likelihood(self) -> None:
        """A posterior has no robust form."""
        if self.sandwich.is_required:
            fault = "takes rows as independent and alike, unlike groups, series or sampling weights"
        elif self.overdispersion:
            fault = (
                f"is too narrow for counts that vary {self.overdispersion:.2g} times as much as "
                "the poisson loss assumes (overdispersion), unlike that of the negative_binomial "
                "loss"
            )
        else:
            return
        raise NotApplicableError(
            f"the posterior {fault}. For robust errors, fit with {option('regularizer', None)}."
        )

    def _m_dispersion(self) -> Array:
        """An M-estimator's: the mean of ψ² over that of ψ′, for the slope ψ (Huber, 1981)."""
        weights, count = self.information.rows.normalised_weights, self.likelihood.count
        mean_curvature = np.maximum(weights @ self.information.curvatures, 1e-300)
        correction = count / (count - self.likelihood.model_df)
        return np.asarray(weights @ self.information.slopes**2 / mean_curvature * correction)


def errors_of(combinations: Matrix, covariance: FactoredCovariance | None) -> Array:
    """Their standard deviations, or NaN without a covariance."""
    if covariance is None:
        return np.full(combinations.shape[0], np.nan)
    return covariance.errors(combinations)


def require_smooth_linear_fit(model: Model) -> None:
    if not model.hypothesis.is_linear:
        owner = "kernel" if model.hypothesis.is_kernel else "network"
        reason = f"a {owner}'s weights have no meaning one by one. See the effect of each column."
    elif not model.loss.smooth:
        reason = f"the {model.loss.name} loss is not smooth, so the objective has no curvature."
    elif model.spec.max_columns is not None or model.spec.refit:
        reason = "the columns were selected on these rows. Fit those columns on other rows."
    else:
        return
    raise NotApplicableError(reason)


def require_few_weights(count: int, *, has_terms: bool = False) -> None:
    if count > MAX_UNKNOWNS:
        reason = f"they take up to {MAX_UNKNOWNS:,} weights, apart from any fixed effects."
        if has_terms:
            reason += (
                f" Each term of a text has one. Fit with {encoder_option('auto_text', False)}, "
                "or keep fewer with max_words."
            )
        raise NotApplicableError(reason)


def _ridge_penalty(model: Model, setup: Setup) -> ConvexPenalty:
    if not (norms := [piece for piece in model.regularizers if piece.shrinks]):
        return Penalty.none(setup.problem.rows.columns)
    if len(norms) > 1 or not isinstance(norm := norms[0], Norm) or norm.strength is None:
        raise NotApplicableError(ONLY_L2)
    if (penalty := norm.shape(setup.context).scaled(norm.strength)).is_sparse:
        raise NotApplicableError(
            f"{type(norm).__name__} selects columns, and the weights that it keeps are biased "
            "by that. Use L2, or no regularizer."
        )
    if not isinstance(penalty, Penalty | Box):
        raise NotApplicableError(ONLY_L2)
    return penalty


def _require_inactive_bounds(model: Model, setup: Setup) -> None:
    """A bound is active if the projection undoes a tiny move of a weight."""
    if not model.regularizers:
        return
    weights = model.members[0].input_weights
    is_active = np.zeros(len(weights), dtype=bool)
    for moved in weights + np.multiply.outer([-1, 1], 1e-12 * np.abs(weights) + 1e-300):
        for piece in model.regularizers:
            is_active |= (piece.clip_weights([moved], setup.context)[0] != moved).any(axis=1)
    if names := np.array(setup.encoding.feature_names)[is_active].tolist():
        raise NotApplicableError(
            f"a bound is active for {listing(names)}, and an estimate on a bound has no normal "
            "distribution. Fit without that constraint."
        )


def _require_hazard_ratios(information: CoxInformation, root: Array) -> None:
    """With no intercept, no direction may be left. Under separation, some must be flat."""
    if information.is_separated and root.shape[1] in (0, len(root)):
        raise NotApplicableError(
            "the weights grow without bound (separation). State a prior, as in L2(0.01), for its "
            "posterior."
        )
    if not len(root):
        raise NotApplicableError("no column varies among the rows that are at risk together.")


def _require_optimum(
    model: Model, setup: Setup, squared_decrement: float, dispersion: Array
) -> None:
    """The Newton decrement, the norm of the whitened gradient, is large on other rows."""
    allowed = OPTIMUM_TOLERANCE**2 * dispersion.max() / setup.task.sample_size
    slack = 4 * (model.spec.tol * setup.problem.null + (model.result.gap or 0))
    if not squared_decrement <= allowed + slack:
        raise NotApplicableError(
            "the weights are not the optimum for these rows. Give the rows, weights, exposure "
            "and offset of the fit"
            + (", and use an exact solver." if model.result.has_epochs else ".")
        )
    if model.result.status == "max_iter" and squared_decrement > allowed:
        raise NotApplicableError("the solver stopped short of the optimum.")


def _noise_variance(pieces: list[Any], estimate: Array, df: float) -> Array:
    """A prior that is stated with its scale states the noise too, unless a χ² test rejects that."""
    norm = next((piece for piece in pieces if hasattr(piece, "noise_scale")), None)
    if norm is None or (norm.prior_scale is None and norm.noise_scale == 1):
        return estimate
    ratios = np.sqrt(estimate) / (scale := float(norm.noise_scale))
    cdf = chdtr(df, df * ratios**2)
    if (((ratios < 2 / 3) & (cdf < 0.01)) | ((ratios > 3 / 2) & (cdf > 0.99))).any():
        raise NotApplicableError(
            f"L2 takes the noise's scale as {scale:g}, but that of the residuals is "
            f"{np.sqrt(estimate.mean()):.3g}. Give L2 that noise_scale."
        )
    return np.full(len(estimate), scale**2)
