"""The score test of proportional hazards: that no weight of Cox's model changes with time.

The alternative gives each column the weight `β + θ·g(t)`. At the fit, where `θ = 0`, the score for
`θ` sums the Schoenfeld residuals times `g`. Its variance is the information for `θ` less what `β`
explains, from each risk set's own covariance. See Grambsch and Therneau (1994), "Proportional
hazards tests and diagnostics based on weighted residuals". The robust test takes that variance
from the units' score residuals instead (Boos, 1992, "On generalized score tests").
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve
from scipy.special import chdtrc

from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.analysis.inference.cox_sandwich import CoxSandwich
from minrisk.analysis.inference.described_fit import DescribedFit, training_rows
from minrisk.analysis.inference.wald import Inference
from minrisk.losses.cox import ENTRY, EVENTS, TIME
from minrisk.model import Fitted, as_model
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing

ALL_COLUMNS = "(all)"
TRANSFORMS = ("km", "rank", "identity", "log")
# A direction is not tested if it has less than this share of the information that it could have.
MIN_INFORMATION = 1e-9


def proportional_hazards_test(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    transform: str = "km",
    robust: bool | None = None,
    **fit_arguments: Any,
) -> pl.DataFrame:
    """Tests whether the hazard ratios of a linear `Survival` model stay the same over time.

    It is Grambsch and Therneau's score test, as in R's `cox.zph`. A penalized model is fitted again
    without its regularizer, and that fit is tested.

    Parameters
    ----------
    model : Survival or Model
        A fitted linear model.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows that it was fitted to.
    y : array-like of shape (n_rows,) or str
        Their times.
    transform : {"km", "rank", "identity", "log"}, default="km"
        The test looks for a trend along this function of time. "km" is the Kaplan-Meier curve.
    robust : bool, optional
        Whether the variance of the score comes from the residuals of independent rows or groups.
        By default it does for groups and sampling weights.
    **fit_arguments
        Further arguments of `fit`, such as `event` or `strata`. By default they are the columns
        that the model remembers.

    Returns
    -------
    polars.DataFrame
        A row for each input `column` or interaction, and a last one, "(all)", for all at once. Each
        has a chi-squared `statistic`, its `df` and its `p_value`. A small one says that the hazard
        ratio changes. A column with nothing to test has a `df` of 0 and nulls. `method` is
        "classical", "robust" or "too few units". After a new fit, `fit` says so.

    Examples
    --------
    >>> from minrisk import Survival
    >>> X, time = {"dose": [1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1]}, list(range(1, 13))
    >>> model = Survival(regularizer=None).fit(X, time, event=True)
    >>> test = proportional_hazards_test(model, X, time, event=True)
    >>> test["column"].to_list(), test["p_value"].round(3).to_list()
    (['dose', '(all)'], [0.004, 0.004])
    """
    model = as_model(model)
    if not model.loss.ties_rows:
        raise TypeError("The test of proportional hazards takes a Survival model.")
    fit = DescribedFit(model, training_rows(model, X, y, fit_arguments))
    return proportional_hazards_frame(fit, transform, robust=robust)


def proportional_hazards_frame(
    fit: DescribedFit, transform: str = "km", *, robust: bool | None = None
) -> pl.DataFrame:
    if transform not in TRANSFORMS:
        raise ValueError(f"transform must be one of {listing(TRANSFORMS)}, not {transform!r}.")
    if not (model := fit.given).hypothesis.is_linear:
        raise NotApplicableError(
            "the test of proportional hazards asks whether a column's weight changes with time, "
            "which only a linear model has. Test a linear model of these rows, with any splines."
        )
    if model.regularizers:
        # The new fit is that of a tuned model, which keeps no regularizer.
        fit = replace(fit, given=replace(model, spec=replace(model.spec, regularizer="auto")))
    with Inference.of(fit, robust) as inference:
        sandwich = inference.covariance.sandwich
        assert isinstance(sandwich, CoxSandwich)
        is_robust = sandwich.is_required if robust is None else robust
        test, loadings = _ScoreTest(sandwich, transform, robust=is_robust), _loadings(sandwich)
    encoding = inference.model.encoding
    sources = encoding.features.sources
    tested = np.unique(sources).tolist()
    results = [test.of(loadings[sources == j]) for j in tested] + [test.of(loadings)]
    statistics, df = map(np.array, zip(*results, strict=True))
    methods = np.where(np.isnan(statistics), "too few units", "robust")
    methods = methods if is_robust else np.full(len(df), "classical")
    columns = {
        "column": [*(encoding.source_labels[j] for j in tested), ALL_COLUMNS],
        "statistic": statistics,
        "df": df,
        "p_value": chdtrc(df, statistics),
        "method": np.where(df > 0, methods, "not identified").tolist(),
    }
    return inference.frame(columns)


class _ScoreTest:
    """In coordinates in which the information for the weights is the identity."""

    def __init__(self, sandwich: CoxSandwich, transform: str, *, robust: bool) -> None:
        information, basis = sandwich.information, sandwich.basis @ sandwich.root
        times = _transformed_times(sandwich, transform)
        # A linear change of `g` does not change the test.
        factors = 1 + (times - times.min()) / (np.ptp(times) or 1.0)
        cross, own = (
            information.information_under(information.hazards_times(factors**power), basis)
            for power in (1, 2)
        )
        residuals = information.score_residuals(basis, factors) - sandwich.residuals @ cross
        self.score = information.rows.normalised_weights @ residuals
        self.information, self.units = own - cross @ cross, sandwich.units
        if robust:
            totals = sandwich.unit_totals(residuals, sandwich.baseline_inflation)
            self.variance = totals.T @ totals
        else:
            self.variance, self.units = self.information / sandwich.task.sample_size, np.inf

    def of(self, loadings: Array) -> tuple[float, int]:
        """The statistic for some columns, and its degrees of freedom."""
        span = linalg.orth(loadings.T, rcond=1e-6)
        values, vectors = np.linalg.eigh(span.T @ self.information @ span)
        kept = values > MIN_INFORMATION
        span, count = span @ (vectors[:, kept] / np.sqrt(values[kept])), int(kept.sum())
        variances, vectors = np.linalg.eigh(span.T @ self.variance @ span)
        if not 0 < count < self.units or variances[0] <= MIN_INFORMATION * variances[-1]:
            return np.nan, count
        return float(np.square(self.score @ span @ vectors) @ (1 / variances)), count


def _loadings(sandwich: CoxSandwich) -> Array:
    """A unit row of coordinates for each encoded column, or zeros if it has no information."""
    information, rows = sandwich.information, sandwich.rows
    columns = rows.matvec(sandwich.basis @ sandwich.root)
    loadings = rows.rmatvec(information.hazards.curvature_product(columns))[:-1]
    events = rows.normalised_weights @ information.partial.events
    loadings[
        np.square(loadings).sum(axis=1) < 1e-12 * events * rows.design.gram.diagonal()[:-1]
    ] = 0
    if loadings.size:
        # The solver's products are those of centred columns.
        to_user = sparse.csc_array(information.to_user[:-1, :-1].T)
        loadings = spsolve(to_user, loadings).reshape(loadings.shape)
    return np.asarray(loadings / np.maximum(np.linalg.norm(loadings, axis=1), 1e-300)[:, None])


def _transformed_times(sandwich: CoxSandwich, transform: str) -> Array:
    """For each event time of each stratum. Ranks and the curve are those of all strata together."""
    y, times = sandwich.rows.y, sandwich.information.partial.sets.times
    if transform == "identity":
        return np.asarray(times)
    if transform == "log":
        if not times.all():
            raise ValueError('An event at time 0 has no logarithm. Use the transform "km".')
        return np.asarray(np.log(times))

    def rows_before(column: int, at: Array, side: Any = "left") -> Array:
        order = np.argsort(y[:, column])
        counts = np.append(0, np.cumsum(sandwich.frequencies[order]))
        return np.asarray(counts[np.searchsorted(y[order, column], at, side)])

    if transform == "rank":
        return np.asarray(rows_before(TIME, times) + rows_before(TIME, times, "right"))
    distinct, fails = np.unique(times), y[:, EVENTS] > 0
    events = np.bincount(np.searchsorted(distinct, y[fails, TIME]), y[fails, EVENTS])
    at_risk = rows_before(ENTRY, distinct) - rows_before(TIME, distinct)
    survival = np.append(1.0, np.cumprod(1 - events / at_risk))
    return np.asarray(1 - survival[np.searchsorted(distinct, times)])
