"""Folds take shortcuts, so their losses and their choice are compared with proven fits."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import KFold

import minrisk as mr
from minrisk.losses.classification import Hinge
from minrisk.losses.regression import Absolute
from minrisk.losses.smoothed import Smoothed

CV = KFold(3, shuffle=True, random_state=0)
FAN = mr.Quantile([0.2, 0.5, 0.8])


def drawn(loss, rng, rows=450):
    X = rng.normal(size=(rows, 12))
    signal = X[:, :4] @ [1.0, -0.6, 0.5, 0.3]
    if loss in ("hinge", "ordinal"):
        cuts = [0.3] if loss == "hinge" else [-1, 0, 1.5]
        return X, np.digitize(2 * signal + rng.logistic(size=rows), cuts)
    if loss == "negative_binomial":
        return X, rng.poisson(np.exp(signal / 2) * rng.gamma(2, 0.5, rows))
    return X, signal + rng.standard_t(3, rows)


def model_for(loss, regularizer, **arguments):
    kind = mr.Classifier if loss in ("hinge", "ordinal") else mr.Regressor
    return kind(loss=loss, regularizer=regularizer, encoder=None, **arguments)


def row_losses(loss, model, X, y):
    if loss == "hinge":
        return np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
    if loss == "ordinal":
        return -np.log(model.predict_proba(X)[np.arange(len(y)), y])
    if loss == "negative_binomial":
        size = 1 / model.loss_.dispersion
        return -stats.nbinom.logpmf(y, size, size / (size + model.predict(X)))
    residuals = y[:, None] - X @ np.atleast_2d(model.coef_).T - model.intercept_
    if loss == "absolute":
        return np.abs(residuals[:, 0])
    return np.maximum(np.multiply(loss.q, residuals), np.subtract(loss.q, 1) * residuals).sum(1)


def exact_validation(loss, regularizer, X, y):
    fits = ((model_for(loss, regularizer).fit(X[a], y[a]), b) for a, b in CV.split(X))
    return np.concatenate([row_losses(loss, model, X[b], y[b]) for model, b in fits]).mean()


@pytest.mark.parametrize(
    ("loss", "norm", "is_bounded"),
    [
        ("hinge", mr.L2, False),
        ("hinge", mr.L1, True),
        ("absolute", mr.L1, False),
        ("absolute", mr.GroupLasso, False),
        (mr.Quantile(0.9), mr.L2, True),
        (FAN, mr.L2, False),
        (FAN, mr.ElasticNet, False),
        ("ordinal", mr.L2, False),
        ("ordinal", mr.L1, True),
        ("negative_binomial", mr.L2, True),
        ("negative_binomial", mr.L1, False),
    ],
)
def test_folds_validate_and_choose_as_proven_fits_do(loss, norm, is_bounded, rng):
    X, y = drawn(loss, rng)

    def regularizer(strength):
        return [norm(strength), mr.Bounds(lower=0)] if is_bounded else norm(strength)

    model = model_for(loss, regularizer(None), cv=CV).fit(X, y)
    found = model.validation_
    assert model.result_.status == "optimal"
    strengths = found.chosen * np.array([1, 10, 3, 1 / 3, 1 / 10])
    chosen, *others = (exact_validation(loss, regularizer(one), X, y) for one in strengths)
    assert chosen < 1.005 * min(others)
    # Differences leave out the terms of a likelihood that no parameter changes.
    first = exact_validation(loss, regularizer(found.strengths[0]), X, y)
    assert found.losses[0] - found.losses.min() == pytest.approx(first - chosen, abs=0.01 * first)
    alone = model_for(loss, regularizer(found.chosen)).fit(X, y)
    own, other = (row_losses(loss, one, X, y).mean() for one in (model, alone))
    assert own == pytest.approx(other, rel=1e-3)


@pytest.mark.parametrize("loss", [Hinge(), Absolute(), mr.Quantile(0.8)])
def test_a_smoothed_loss_is_the_mean_over_the_bandwidth(loss, rng):
    y, z, h = rng.choice([-1.0, 1.0], (200, 1)), rng.uniform(-2, 2, (200, 1)), 0.181
    smoothed = Smoothed(loss, h)
    values, slopes, curvature = smoothed.derivatives(y, z, 2)
    shifts = (np.arange(500) + 0.5) / 250 * h - h
    assert_allclose(values, np.mean([loss.values(y, z + one) for one in shifts], 0), atol=1e-6)
    assert_allclose(slopes, (loss.values(y, z + h) - loss.values(y, z - h)) / (2 * h), atol=1e-12)
    assert_allclose(curvature, (smoothed.derivatives(y, z + 1e-7, 1)[1] - slopes) / 1e-7, atol=1e-5)
    assert not slopes[values == 0].any()


@pytest.mark.parametrize("seed", range(6))
def test_a_hinge_on_separable_rows_reaches_the_hard_margin(seed):
    X = np.random.default_rng(seed).normal(size=(1300, 10))
    y = (X[:, 0] + X[:, 1] > 0).astype(int)
    model = mr.Classifier(loss="hinge").fit(X[:300], y[:300])
    assert row_losses("hinge", model, X[300:], y[300:]).mean() < 0.12
    found = model_for("hinge", mr.L2(), cv=CV).fit(X[:300], y[:300]).validation_
    exact = exact_validation("hinge", mr.L2(found.strengths[-1]), X[:300], y[:300])
    assert found.losses[-1] == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize("norm", [mr.L1, mr.L2])
def test_targets_that_are_mostly_tied_are_tuned(norm, rng):
    X = rng.normal(size=(300, 6))
    y = np.maximum(X[:, 0] + 0.3 * rng.normal(size=300) - 0.2, 0)
    found = model_for("absolute", norm(), cv=CV).fit(X, y).validation_
    exact = exact_validation("absolute", norm(found.chosen), X, y)
    assert found.losses.min() == pytest.approx(exact, rel=0.02)
    assert exact < 0.9 * found.losses[0]


def test_a_tuned_lasso_allocates_at_most_three_copies(rng):
    X = rng.normal(size=(1500, 600))
    y = X[:, :40].sum(axis=1) + 3 * rng.normal(size=1500)
    model = mr.Regressor(regularizer=mr.L1(), n_jobs=2).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes


def test_a_constant_target_beside_another_is_tuned_without_a_warning(rng):
    X = rng.normal(size=(120, 2))
    y = np.column_stack([2 * X[:, 0] + 0.1 * rng.normal(size=120), np.ones(120)])
    model = mr.Regressor(loss="absolute").fit(X, y)
    np.testing.assert_allclose(model.coef_, [[2, 0], [0, 0]], atol=0.05)
