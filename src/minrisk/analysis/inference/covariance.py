"""The covariance of a linear model's weights.

With the information `H` of n rows and the dispersion φ, the classical covariance is `φ H⁻¹ / n`
(McCullagh and Nelder, 1989, Generalized Linear Models). If `H` includes the precision of a Gaussian
prior, that is the Laplace approximation of the posterior. The robust covariance is the sandwich
estimator. Each is a `FactoredCovariance`, which gives that of any combinations of the weights.
"""

from functools import cached_property

import numpy as np

from minrisk.analysis.inference.absorbed_information import AbsorbedInformation
from minrisk.analysis.inference.absorption import find_blocks
from minrisk.analysis.inference.assumptions import (
    NotApplicableError,
    noise_variance,
    require_few_weights,
    require_hazard_ratios,
    require_inactive_bounds,
    require_optimum,
    require_smooth_linear_fit,
    ridge_penalty,
)
from minrisk.analysis.inference.cox_information import CoxInformation, CoxLikelihood
from minrisk.analysis.inference.cox_sandwich import CoxSandwich
from minrisk.analysis.inference.factored import FactoredCovariance
from minrisk.analysis.inference.information import Information, ridge_of
from minrisk.analysis.inference.likelihood import Likelihood
from minrisk.analysis.inference.profile import ProfileLikelihood
from minrisk.analysis.inference.sandwich import Sandwich
from minrisk.analysis.inference.terms import Terms
from minrisk.analysis.objective import empirical_risk
from minrisk.model import Model
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import option
from minrisk.runtime.threads import ThreadPool
from minrisk.tables.dataset import Partition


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
        penalty, loss, outputs = ridge_penalty(model, setup), model.loss, model.target.outputs
        is_firth = any(piece.is_jeffreys for piece in model.regularizers)
        absorb = absorb and not (is_firth or loss.ties_rows)
        blocks = find_blocks(setup, ridge_of(penalty)) if absorb else None
        count = blocks.narrow.width if blocks else setup.problem.rows.columns
        require_few_weights(count * outputs, has_terms=bool(model.encoding.with_terms))
        require_inactive_bounds(model, setup)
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
            require_hazard_ratios(information, self._root)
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
        require_optimum(model, setup, decrement, dispersion)
        is_unweighted = model.spec.class_weight is None
        if is_firth and not is_unweighted:
            raise NotApplicableError("Firth's intervals need a likelihood, with no class weights.")
        if self.is_posterior and not (is_likelihood and is_unweighted):
            raise NotApplicableError(
                "L2 gives a posterior only if the loss is a likelihood, as the squared and "
                "logistic are, with no class weights. With no regularizer there are robust errors."
            )
        if self.is_posterior and loss.quadratic:
            dispersion = noise_variance(model.spec.regularizers, dispersion, residual_df)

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
        self.is_binary = loss.gives_probabilities and outputs == 1 and not loss.is_ordinal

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
