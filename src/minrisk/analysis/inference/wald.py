"""Wald intervals and tests for a fit's terms, and for any other functions of its weights.

A Wald interval is `estimate ± t · standard error`, and the Wald test refers `estimate / standard
error` to the same t or normal distribution. By the delta method, a smooth function has the standard
error of the linear one with the same gradient (Oehlert, 1992, "A note on the delta method").
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import stdtr

from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.analysis.inference.covariance import Covariance
from minrisk.analysis.inference.described_fit import STATE_A_PRIOR, DescribedFit, turns_to_firth
from minrisk.analysis.inference.sandwich import t_quantiles
from minrisk.analysis.inference.standard_errors import (
    Errors,
    errors_of,
    errors_of_functions,
    errors_of_terms,
)
from minrisk.analysis.inference.terms import Terms
from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.docstrings import shared_docs
from minrisk.runtime.threads import thread_pool
from minrisk.tables.dataset import Partition

inference_docs = shared_docs(
    model_X_y="""
    model : Regressor, Classifier, Survival or Model
        A fitted linear model.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows that it was fitted to.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        Their targets.""",
    level="""
    level : float, default=0.95
        The level of the intervals.""",
    robust="""
    robust : bool, optional
        Whether to use robust standard errors. By default they are used for groups, series and
        sampling weights, and where the residuals contradict the classical ones.""",
    fit_arguments="""
    **fit_arguments
        Further arguments of `fit`, such as `sample_weight` or `groups`. By default they are the
        columns that the model remembers.""",
)


def check_options(level: float = 0.95, robust: bool | None = None) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    if robust not in (None, True, False):
        raise ValueError(f"robust must be None, True or False, not {robust!r}.")


@dataclass(frozen=True)
class Estimates:
    """With their `errors`, and those of the `plain` sandwich. What does not apply is NaN."""

    values: Array
    errors: Errors
    plain: Array

    def margins(self, level: float) -> Array:
        """Half the width of each interval."""
        return np.asarray(self.errors.values * t_quantiles(self.errors.df, level))

    @np.errstate(all="ignore")
    def columns(self, level: float) -> dict[str, Any]:
        """Those that all tables of estimates have."""
        errors, margins = self.errors, self.margins(level)
        p_values = 2 * stdtr(errors.df, -abs(self.values / errors.values))
        return {
            "estimate": self.values,
            "std_error": errors.values,
            "robust_std_error": np.where(np.isnan(errors.values), np.nan, self.plain),
            "lower": self.values - margins,
            "upper": self.values + margins,
            "p_value": np.where(errors.methods == "posterior", np.nan, p_values),
            "method": errors.methods.tolist(),
        }

    def df_column(self) -> dict[str, Array]:
        errors = self.errors
        is_null = np.isnan(errors.values) | np.isinf(errors.df)
        return {"df": np.where(is_null, np.nan, errors.df)} if "robust" in errors.methods else {}


@dataclass(frozen=True)
class Inference:
    """The `model` that a table describes, its rows, and its covariance.

    A `label` says how it differs from the user's. `robust` is the option of `coefficient_table`.
    """

    model: Model
    part: Partition
    label: str | None
    covariance: Covariance
    robust: bool | None

    @classmethod
    @contextmanager
    def of(cls, fit: DescribedFit, robust: bool | None, *, absorb: bool = True) -> Iterator[Self]:
        check_options(robust=robust)
        model, part, label = fit.found
        with thread_pool(model.spec.n_jobs) as pool:
            covariance = Covariance(model, part, pool, absorb=absorb)
            if turns_to_firth(model, covariance, robust):
                of_firth = Covariance(*fit.firth, pool)
                if not of_firth.profile_fault(robust):
                    (model, part), label, covariance = fit.firth, "firth", of_firth
            yield cls(model, part, label, covariance, robust)

    def with_profiles(
        self, columns: dict[str, Any], contrasts: Matrix, level: float
    ) -> dict[str, Any]:
        """Under Firth, the `Estimates.columns` of these contrasts with their profiles' results."""
        if not (profile := self.covariance.profile):
            return columns
        found = profile.table(contrasts, columns["std_error"] > 0, level)
        is_found = np.isfinite(found).all(axis=1)
        own = zip(("lower", "upper", "p_value"), found.T, strict=True)
        changed = {name: np.where(is_found, values, columns[name]) for name, values in own}
        return (
            columns
            | changed
            | {"method": np.where(is_found, "profile", columns["method"]).tolist()}
        )

    @classmethod
    @contextmanager
    def if_any(cls, fit: DescribedFit | None, robust: bool | None) -> Iterator[Self | None]:
        """None for a model that has no standard errors."""
        with ExitStack() as stack:
            try:
                inference = stack.enter_context(cls.of(fit, robust)) if fit else None
                _ = inference and inference.of_terms
            except NotApplicableError:
                inference = None
            yield inference

    def frame(self, columns: dict[str, Any]) -> pl.DataFrame:
        table = pl.DataFrame(columns, nan_to_null=True, strict=False)
        return table.with_columns(fit=pl.lit(self.label)) if self.label else table

    @property
    def theta(self) -> Array:
        """A column for each output. A row for each encoded column, the intercept and any gaps."""
        return np.asarray(self.covariance.information.theta)

    @cached_property
    def terms(self) -> Terms:
        """Those of the coefficient table."""
        terms, information = Terms.of(self.model, against_first=True), self.covariance.information
        if information.is_separated:
            terms = terms.with_finite_references(self.model.encoding, information.are_separated)
            if information.are_separated(terms.combinations).all():
                raise NotApplicableError(
                    f"all weights grow without bound (separation). {STATE_A_PRIOR}"
                )
        return terms

    @cached_property
    def of_terms(self) -> Estimates:
        terms, information = self.terms, self.covariance.information
        is_identified = information.is_identified(terms.contrasts)
        is_identified = np.tile(is_identified, len(terms.output_contrasts))
        values = terms.values(self.theta)
        if information.absorption or self.model.loss.ties_rows:
            # Such a number would rest on how the solver compared unconnected sets of rows.
            values[~is_identified] = np.nan
        errors = errors_of_terms(self.covariance, terms, self.robust)
        marks = is_identified, self.are_separated(terms.contrasts).ravel()
        return self._estimates(values, terms.combinations, errors, *marks)

    def of_functions(
        self, values: Array, gradients: Matrix, changes: Matrix, *, linear: bool = False
    ) -> Estimates:
        """Of functions of theta, whose `gradients` are sparse rows that multiply its entries.

        Each gets robust errors as a term would. Its row of `changes` is the contrast of theta's
        rows that it rests on, which must be identified and finite.
        """
        robust = True if self.of_terms.errors.all_robust else self.robust
        errors = errors_of_functions(self.covariance, gradients, robust, linear=linear)
        is_identified = self.covariance.information.is_identified(changes)
        marks = is_identified, np.asarray(self.are_separated(changes).any(axis=0))
        return self._estimates(np.where(is_identified, values, np.nan), gradients, errors, *marks)

    def are_separated(self, contrasts: Matrix) -> Array:
        """Marks those that grow without bound, with a row for each contrast of the outputs."""
        terms, information = replace(self.terms, contrasts=contrasts), self.covariance.information
        shape = len(terms.output_contrasts), contrasts.shape[0]
        if not information.is_separated:
            return np.zeros(shape, bool)
        return information.are_separated(terms.combinations).reshape(shape)

    def across_outputs(self) -> Self:
        """For what involves several outputs, whose relation few losses describe."""
        loss, is_single = self.model.loss, self.model.target.outputs == 1
        if is_single or loss.coupled or loss.quadratic or self.covariance.is_posterior:
            return self
        if self.robust is False and self.covariance.classical is not None:
            raise NotApplicableError(
                f"the {loss.name} loss does not say how the errors of several outputs are related, "
                "so this needs robust ones."
            )
        return replace(self, robust=True)

    def _estimates(
        self, values: Array, gradients: Matrix, errors: Errors, identified: Array, separated: Array
    ) -> Estimates:
        errors.methods[separated], errors.methods[~identified] = "separated", "not identified"
        errors.values[separated | ~identified] = np.nan
        plain = errors_of(gradients, self.covariance.plain_sandwich)
        return Estimates(np.where(separated, np.nan, values), errors, plain)
