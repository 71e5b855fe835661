"""Levels that hold one class or no counts: proofs where a minimum exists, and blame where not."""

import re

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import minrisk as mr

LOSSES = {
    "hinge": lambda y, z: cp.pos(1 - cp.multiply(2 * y - 1, z)),
    "squared_hinge": lambda y, z: cp.square(cp.pos(1 - cp.multiply(2 * y - 1, z))),
    "logistic": lambda y, z: cp.logistic(cp.multiply(1 - 2 * y, z)),
    "poisson": lambda y, z: cp.exp(z) - cp.multiply(y, z),
}


def with_a_pure_level(rng, loss):
    level, x = rng.choice(4, 300, p=[0.5, 0.3, 0.12, 0.08]), rng.normal(size=300)
    y = rng.poisson(np.exp(x / 2)) if loss == "poisson" else x + rng.logistic(size=300) > 0
    return np.column_stack([x, np.eye(4)[level]]), 1 * y * (level < 3)


def assert_proven(model, optimum):
    result = model.result_
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, abs=2e-6)
    assert result.objective - result.gap <= optimum + 1e-8


def least(loss, X, y, limits):
    theta = cp.Variable(X.shape[1])
    objective = cp.mean(LOSSES[loss](y, X @ theta + cp.Variable()))
    return cp.Problem(cp.Minimize(objective), limits(theta)).solve(cp.CLARABEL)


@pytest.mark.parametrize(
    ("loss", "regularizer", "limits"),
    [
        ("hinge", None, lambda t: []),
        ("squared_hinge", None, lambda t: []),
        ("hinge", mr.Bounds(upper=50), lambda t: [t <= 50]),
        *((loss, mr.L2(radius=30), lambda t: [cp.norm(t) <= 30]) for loss in LOSSES),
        *((loss, mr.L1(radius=40), lambda t: [cp.norm1(t) <= 40]) for loss in LOSSES),
    ],
)
def test_a_fit_with_a_pure_level_is_proven(loss, regularizer, limits, rng):
    X, y = with_a_pure_level(rng, loss)
    kind = mr.Regressor if loss == "poisson" else mr.Classifier
    model = kind(loss=loss, regularizer=regularizer, encoder=None).fit(X, y)
    assert_proven(model, least(loss, X, y, limits))


def softmax_optimum(X, y, limits):
    theta = cp.Variable((X.shape[1], 3))
    scores = X @ theta + np.ones((len(y), 1)) @ cp.Variable((1, 3))
    total = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(np.eye(3)[y], scores))
    return cp.Problem(cp.Minimize(total / len(y)), limits(theta)).solve(cp.CLARABEL)


def test_softmax_within_a_radius_is_proven_where_a_level_lacks_a_class(rng):
    X, _ = with_a_pure_level(rng, "logistic")
    y = np.minimum(np.digitize(X[:, 0] + rng.logistic(size=300), [-1, 1]), 2 - X[:, 4].astype(int))
    model = mr.Classifier(regularizer=mr.L2(radius=30), encoder=None).fit(X, y)
    assert_proven(model, softmax_optimum(X, y, lambda t: [cp.norm(t, "fro") <= 30]))


@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray])
@pytest.mark.parametrize("seed", range(3))
def test_columns_far_from_zero_are_proven_under_bounds(form, seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(150, 4))
    X, y = 1e4 + 1e-3 * Z, (Z[:, :3] + rng.gumbel(size=(150, 3))).argmax(axis=1)
    model = mr.Classifier(regularizer=mr.Bounds(-300, 300), encoder=None).fit(form(X), y)
    optimum = softmax_optimum((X - 1e4) * 1e3, y, lambda t: [cp.abs(t) <= 0.3])
    assert_proven(model, optimum)
    logs = model.predict_log_proba(form(X))[np.arange(150), y]
    assert -logs.mean() == pytest.approx(optimum, abs=2e-6)


def claims(rng, without):
    codes = np.arange(1200) % 30
    X = pd.DataFrame({"x": rng.normal(size=1200), "postcode": [f"p{k:02}" for k in codes]})
    X = X.assign(region=[f"r{k // 10}" for k in codes], latitude=rng.normal(size=30)[codes])
    return X, rng.poisson(np.exp(X.x / 3)) * ~np.isin(codes, without)


def warning_of(model, X, y):
    with pytest.warns(ConvergenceWarning, match="No minimiser") as caught:
        model.fit(X, y)
    return str(caught[0].message)


@pytest.mark.parametrize("drop_reference", [True, False])
@pytest.mark.parametrize("loss", ["poisson", "logistic", "softmax"])
def test_only_the_levels_that_separate_are_blamed(loss, drop_reference, rng):
    X, y = claims(rng, [4, 17, 25])
    kind, y = (mr.Regressor, y) if loss == "poisson" else (mr.Classifier, y > 0)
    encoder = mr.TableEncoder(drop_reference=drop_reference)
    message = warning_of(kind(loss=loss, regularizer=None, encoder=encoder), X, y)
    assert re.findall("of (.*) grow", message) == ["'postcode=p04', 'postcode=p17', 'postcode=p25'"]


def test_a_reference_level_that_separates_is_named(rng):
    X, y = claims(rng, [0])
    model, X = mr.Regressor(loss="poisson", regularizer=None), X[["x", "postcode"]]
    assert re.search("of 'postcode' grow.*against 'p00'", warning_of(model, X, y))
    model.encoder = mr.TableEncoder(reference={"postcode": "p01"})
    assert "of 'postcode=p00' grow" in warning_of(model, X, y)


def test_a_number_that_separates_is_blamed_beside_a_pure_level(rng):
    x, level = rng.normal(size=200), rng.choice(["a", "b"], 200)
    y, X = (x > 0) & (level == "a"), pd.DataFrame({"x": x, "level": level})
    assert "of 'level=b', 'x' grow" in warning_of(mr.Classifier(regularizer=None), X, y)
