"""The prior that a fit reports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

import minrisk as mr


@pytest.fixture
def data(rng):
    X = rng.normal(size=(80, 30))
    return X, X @ rng.normal(size=30) * 50 + 200 * rng.normal(size=80)


def fit(regularizer, X, y, loss="squared"):
    return mr.Regressor(mr.Linear(False), loss, regularizer, encoder=None, tol=1e-10).fit(X, y)


def test_the_scales_of_ridge_regression_have_the_greatest_marginal_likelihood(data):
    X, y = data
    found = fit(mr.L2(200**2 / 50**2 / 80), X, y).regularizer_
    covariance = found.prior_scale**2 * X @ X.T + found.noise_scale**2 * np.eye(80)
    evidence = [stats.multivariate_normal(cov=k * covariance).logpdf(y) for k in (0.99, 1, 1.01)]
    assert np.argmax(evidence) == 1
    assert (found.prior_scale, found.noise_scale) == pytest.approx((50, 200), rel=0.25)


@pytest.mark.parametrize("loss", ["squared", "absolute", mr.Quantile(0.3), mr.Huber(150), "gamma"])
@pytest.mark.parametrize("kind", [mr.L2, mr.L1])
def test_it_could_have_given_the_weights_and_gives_them_again(loss, kind, data):
    X, y = data
    y = np.exp(y / 1e4) if loss == "gamma" else y
    radius = np.linalg.norm(fit(None, X, y, loss).coef_, kind.power) * 0.7
    model = fit(kind(radius=radius), X, y, loss)
    found = model.regularizer_
    assert 0.3 < np.abs(model.coef_).mean() / found.prior_scale < 3
    typed = kind(prior_scale=float(found.prior_scale), noise_scale=found.noise_scale)
    for prior in typed, clone(kind(prior_scale=found.prior_scale)):
        assert fit(prior, X, y, loss).regularizer_.strength == pytest.approx(found.strength)


def test_the_two_scales_stay_together_in_a_file(data, tmp_path):
    model = fit(mr.L2(0.2), *data)
    mr.save(model, tmp_path / "model.minrisk")
    prior = mr.L2(prior_scale=mr.load(tmp_path / "model.minrisk").regularizer_.prior_scale)
    mr.save(fit(prior, *data), tmp_path / "model.minrisk")
    assert_allclose(mr.load(tmp_path / "model.minrisk").fit(*data).coef_, model.coef_)
