"""Ill-conditioned least squares, against the exact answer in rational arithmetic."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import minrisk as mr
from many_digits import exact_least_squares


@pytest.mark.parametrize("encoder", [None, "auto"])
@pytest.mark.parametrize(
    ("x", "degree", "noise"),
    [
        pytest.param(np.arange(21.0), 5, 0, id="like Wampler1"),
        pytest.param(np.arange(21.0), 5, 2e7, id="like Wampler5"),
        pytest.param(np.linspace(1.5e5, 3e6, 40), 2, 1e9, id="like Pontius"),
        pytest.param(np.linspace(-8.8, -3.1, 82), 10, 1e6, id="like Filip"),
    ],
)
def test_polynomials_keep_twelve_digits(x, degree, noise, encoder, rng):
    X = x[:, None] ** np.arange(1, degree + 1)
    y = 1 + X.sum(axis=1) + np.round(noise * rng.normal(size=len(x)))
    model = mr.Regressor(regularizer=None, encoder=encoder).fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], exact_least_squares(X, y), rtol=1e-12)
    assert model.result_.status == "optimal"


@pytest.mark.parametrize("encoder", [None, "auto"])
def test_epoch_seconds_do_not_hide_an_indicator(encoder, rng):
    days = np.arange(365)
    frame = pd.DataFrame({"date": 1.39e9 + 86_400.0 * days, "working": 1.0 * (days % 7 < 5)})
    y = 200 + 35.4 * frame["working"] + rng.normal(size=365)
    model = mr.Regressor(regularizer=None, encoder=encoder).fit(frame, y)
    assert_allclose([*model.coef_, model.intercept_], exact_least_squares(frame, y), rtol=1e-11)
