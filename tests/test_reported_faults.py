"""Kinds of input on which other tools are known to go wrong."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import minrisk as mr
from many_digits import exact_least_squares
from problems import cvxpy_optimum, estimator_for, mean_loss, sample


def like_longley(rng):
    """Sixteen years of six series that all follow one trend."""
    years = np.arange(1947.0, 1963)
    trends = (years[:, None] - 1947) * [2, 2e4, 100, 70, 1400] + [83, 2.3e5, 2400, 1600, 1.1e5]
    X = np.column_stack([(trends + rng.normal(size=(16, 5)) * [1, 5e3, 600, 500, 300]), years])
    return X, X @ [15, -0.036, -2, -1, -0.05, 1829] - 3.48e6 + 300 * rng.normal(size=16)


def like_norris(rng):
    """A line whose intercept is tiny beside its values."""
    x = rng.uniform(0, 1000, 36)
    return x[:, None], 1.002 * x - 0.26 + rng.normal(size=36)


def like_wampler2(rng):
    """An exact polynomial whose coefficients fall tenfold with each degree."""
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    return X, 1 + X @ 0.1 ** np.arange(1, 6)


@pytest.mark.parametrize("encoder", [None, "auto"])
@pytest.mark.parametrize("make", [like_longley, like_norris, like_wampler2])
def test_collinear_series_and_tiny_coefficients_keep_ten_digits(make, encoder, rng):
    X, y = make(rng)
    model = mr.Regressor(regularizer=None, encoder=encoder).fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], exact_least_squares(X, y), rtol=1e-10)


@pytest.mark.parametrize("encoder", [None, "auto"])
@pytest.mark.parametrize("name", ["absolute", "quantile", "hinge"])
def test_a_columns_units_never_change_the_scores_under_a_loss_with_a_kink(name, encoder, rng):
    X, y, targets = sample(name, rng, rows=81)
    timestamps = X * [86_400, 1e-9, 1, 1e9] + [1.7e9, 0, 1e6, 0]
    model = estimator_for(name, regularizer=None, encoder=encoder).fit(timestamps, y)
    optimum, theta = cvxpy_optimum(name, X, targets)
    assert model.result_.status == "optimal"
    assert mean_loss(name, model, timestamps, targets) == pytest.approx(optimum)
    assert_allclose(np.ravel(model.coef_) * [86_400, 1e-9, 1, 1e9], theta[:, 0], atol=1e-3)


@pytest.mark.parametrize("name", ["logistic", "poisson", "huber"])
def test_a_raw_timestamp_gets_its_slope_under_l2(name, rng):
    X, y, targets = sample(name, rng)
    units = np.array([86_400, 1, 1, 1])
    model = estimator_for(name, regularizer=mr.L2(0.1)).fit(X * units + [1.7e9, 0, 0, 0], y)
    optimum, theta = cvxpy_optimum(
        name, X, targets, lambda theta: 0.05 * cp.sum_squares(theta[:, 0] / units)
    )
    assert (model.result_.status, model.result_.objective) == ("optimal", pytest.approx(optimum))
    assert_allclose(np.ravel(model.coef_) * units, theta[:, 0], atol=1e-3)


@pytest.mark.parametrize("encoder", [None, "auto"])
def test_the_column_that_separates_the_classes_is_named_first(encoder, rng):
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["age", "dose", "weight"])
    with pytest.warns(ConvergenceWarning, match="No minimiser[^']*'dose'"):
        model = mr.Classifier(regularizer=None, encoder=encoder).fit(frame, frame["dose"] > 0)
    assert model.result_.status == "no_minimizer"


def test_the_error_for_unscaled_columns_names_divergence_as_well_as_the_remedy(rng):
    X, y, _ = sample("squared", rng)
    with pytest.raises(mr.DivergenceError, match=r"diverged.*encoder='auto'"):
        estimator_for("squared", regularizer=None, solver=mr.SGD()).fit(X * 1000 + 5000, y)


def test_half_a_million_float32_rows_keep_their_rank(rng):
    X = rng.normal(size=(500_000, 2)).astype(np.float32)
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    y = (X @ [1, 2] + 0.01 * rng.normal(size=len(X))).astype(np.float32)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y.astype(float))[0]
    assert_allclose(mr.Regressor(regularizer=None).fit(X, y).coef_, expected[:2], rtol=1e-8)


def test_the_memory_of_quantile_regression_grows_no_faster_than_the_rows(rng):
    X, y, _ = sample("quantile", rng, rows=40_000, columns=2)
    model = estimator_for("quantile", regularizer=None, n_jobs=1)

    def peak_bytes(rows):
        model.fit(X[:rows], y[:rows])  # Compiling takes memory too.
        tracemalloc.start()
        try:
            assert model.fit(X[:rows], y[:rows]).result_.status == "optimal"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(40_000) < 1.25 * 8 * peak_bytes(5000)
