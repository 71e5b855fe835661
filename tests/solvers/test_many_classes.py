"""Softmax with so many classes that no step may cost the square of their number."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.special import log_softmax, softmax

import minrisk as mr
from minrisk.fitting.tuning import few_folds
from minrisk.linalg import Design
from minrisk.linalg.hybrid import HybridMatrix
from minrisk.runtime.errors import ConstantWarning
from minrisk.runtime.threads import ThreadPool
from minrisk.solvers.convex import hessian
from minrisk.solvers.convex.smooth import quadratic_model
from minrisk.solvers.convex.smooth.softmax_curvature import SoftmaxRows

CLASSES = 40


def clouds(rng, rows=400, columns=5, signal=1.0):
    """The later classes have a row or two."""
    chances = 1 / np.arange(1.0, CLASSES + 1) ** 1.5
    y = rng.choice(CLASSES, rows, p=chances / chances.sum())
    y[:CLASSES] = np.arange(CLASSES)
    return signal * rng.normal(size=(CLASSES, columns))[y] + rng.normal(size=(rows, columns)), y


def words(rng, y, columns=60):
    """A few columns are common, and the others rare."""
    is_stored = rng.random((len(y), columns)) < 0.6 / np.arange(1, columns + 1)
    return is_stored * (rng.random((CLASSES, columns))[y] + 0.1)


def objective(theta, X, y, weights, ridge):
    """With its gradient. X has any column of ones."""
    theta, shares = theta.reshape(X.shape[1], -1), weights / weights.sum()
    logs, labels = log_softmax(X @ theta, axis=1), np.eye(theta.shape[1])[y]
    value = -shares @ (logs * labels).sum(axis=1) + ridge @ np.square(theta).sum(axis=1) / 2
    gradient = X.T @ (shares[:, None] * (np.exp(logs) - labels)) + ridge[:, None] * theta
    return value, gradient.ravel()


def check_proof(model, X, y, ridge, weights=None, intercept=True):
    """The objective is the formula's, and L-BFGS finds nothing below the bound."""
    theta, weights = model.coef_.T, np.ones(len(y)) if weights is None else weights
    ridge = np.broadcast_to(ridge, X.shape[1])
    if intercept:
        X, ridge = np.column_stack([X, np.ones(len(y))]), np.append(ridge, 0)
        theta = np.vstack([theta, model.intercept_])
    result, given = model.result_, (X, y, weights, ridge)
    assert (result.status, result.solver) == ("optimal", "newton_cg")
    assert_allclose(result.objective, objective(theta, *given)[0], rtol=1e-10)
    options = {"ftol": 0, "gtol": 1e-12, "maxiter": 300}
    best = optimize.minimize(objective, theta.ravel(), given, "L-BFGS-B", True, options=options)
    assert result.objective - best.fun <= result.gap + 1e-13 < 1e-6 * np.log(CLASSES)


@pytest.fixture
def no_pairs(monkeypatch):
    monkeypatch.setattr(hessian, "_coupled", lambda *_: pytest.fail("It took pairs of classes."))


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("confidence", [0, 25, -1e4])
def test_the_derivatives_keep_their_digits_where_a_class_is_certain(precision, confidence, rng):
    labels, weights = rng.integers(6, size=30), rng.uniform(0.1, 1, 30)
    marks = np.eye(6)[labels]
    scores = (rng.normal(size=(30, 6)) + confidence * marks).astype(precision)
    change = rng.normal(size=(30, 6)).astype(precision)
    p = softmax(scores.astype(float), axis=1)
    # Sums over pairs of classes, in which nothing cancels.
    pairs = weights[:, None, None] * p[:, :, None] * p[:, None] * (1 - np.eye(6))
    product = (pairs * (change[:, :, None] - change[:, None])).sum(axis=2)
    slopes = p * (1 - marks) - marks * (p * (1 - marks)).sum(axis=1, keepdims=True)

    rows, loss = SoftmaxRows.at(scores.copy(), labels, weights)
    close = {"rtol": 1e-5, "atol": 1e-5 * np.abs(slopes).max()}
    assert_allclose(loss, -weights @ log_softmax(1.0 * scores, axis=1)[marks > 0], 1e-5, 1e-8)
    assert_allclose(rows.slopes, weights[:, None] * slopes, **close)
    assert_allclose(rows.hessian_diagonal(), pairs.sum(axis=2), **close)
    assert_allclose(rows.matvec(change), product, **close)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_hybrid_matrix_multiplies_as_its_rows_with_weight_do(store, rng):
    X, weights = words(rng, rng.integers(CLASSES, size=900)), 1.0 * (rng.random(900) < 0.8)
    matrix = HybridMatrix(Design(store(X), weights, 500, ThreadPool()), 500, np.float64)
    A, theta = np.column_stack([X, np.ones(900)])[weights > 0], rng.normal(size=(61, 500))
    assert len(matrix.blocks) > 2
    assert (len(matrix.places) == 61) == (store is np.asarray)
    assert_allclose(matrix.through(theta, lambda _, z: np.tanh(z)), A.T @ np.tanh(A @ theta), 1e-7)
    squares = matrix.rmatvec(lambda block: np.ones((len(block.rows), 500)), squared=True)
    assert_allclose(squares[:, 0], np.square(A).sum(axis=0))
    dense = A[:, matrix.places]
    assert_allclose(matrix.dense_gram(lambda block: weights[block.rows]), dense.T @ dense)


@pytest.mark.usefixtures("no_pairs")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("signal", "l2"), [(0, 1.0), (1, 1e-3), (5, 1e-7)])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_fit_is_within_its_gap_of_the_optimum(store, signal, l2, intercept, rng):
    X, y = clouds(rng, signal=signal)
    X, weights = np.hstack([X, words(rng, y, 20)]), rng.integers(1, 4, len(y))
    model = mr.Classifier(mr.Linear(intercept), regularizer=mr.L2(l2), encoder=None)
    check_proof(model.fit(store(X), y, weights), X, y, l2, weights, intercept)


@pytest.mark.usefixtures("no_pairs")
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * [1e-6, 1, 1e3, 1e6, 1],
        lambda X: X + 1e3,
        lambda X: np.column_stack([X, X[:, 0] + 1e-7 * X[:, 1], np.ones(len(X)), 0 * X[:, 0]]),
        lambda X: X * 1e-25,
    ],
)
def test_columns_that_float32_cannot_resolve_are_fitted_all_the_same(change, rng):
    X, y = clouds(rng)
    model = mr.Classifier(regularizer=mr.L2(1e-3), encoder=None).fit(X := change(X), y)
    check_proof(model, X, y, 1e-3)


@pytest.mark.usefixtures("no_pairs")
def test_weights_that_float32_cannot_hold_are_fitted_all_the_same(rng):
    X, y = clouds(rng)
    weights, model = (
        np.where(y == 3, 1e-50, 1.0),
        mr.Classifier(regularizer=mr.L2(1e-3), encoder=None),
    )
    check_proof(model.fit(X, y, weights), X, y, 1e-3, weights)


def test_a_radius_gives_the_fit_of_the_strength_that_has_it(rng):
    X, y = clouds(rng)
    penalized = mr.Classifier(regularizer=mr.L2(0.01), encoder=None, tol=1e-9).fit(X, y)
    ball = mr.L2(radius=np.linalg.norm(penalized.coef_))
    model = mr.Classifier(regularizer=ball, encoder=None).fit(X, y)
    assert model.result_.status == "optimal"
    assert_allclose(model.predict_proba(X), penalized.predict_proba(X), atol=1e-3)


@pytest.mark.usefixtures("no_pairs")
def test_categories_give_the_fit_of_their_indicators(rng):
    y = clouds(rng, 1200)[1]
    frame = pd.DataFrame(
        {name: (y + rng.integers(9, size=len(y))) % n for name, n in [("a", 50), ("b", 3)]}
    )
    frame, l2 = "level " + frame.astype(str), mr.L2(1e-3)
    model = mr.Classifier(regularizer=l2, tol=1e-10).fit(frame, y)
    indicators = pd.get_dummies(frame).to_numpy(float)
    plain = mr.Classifier(regularizer=l2, encoder=None).fit(indicators, y)
    check_proof(plain, indicators, y, 1e-3)
    assert model.result_.status == "optimal"
    assert -1e-9 < plain.result_.objective - model.result_.objective <= plain.result_.gap


@pytest.mark.usefixtures("no_pairs")
def test_unpenalized_columns_need_no_hessian_for_their_proof(rng):
    y = np.arange(800) % CLASSES
    X = 0.5 * rng.normal(size=(CLASSES, 4))[y] + rng.normal(size=(800, 4)) + 3
    model = mr.Classifier(regularizer=mr.L2(0.01, exclude=[0, 1]), encoder=None).fit(X, y)
    check_proof(model, X, y, [0, 0, 0.01, 0.01])


def test_a_lasso_has_its_proof_where_the_intercepts_are_too_many_to_factor(rng, monkeypatch):
    X, y = clouds(rng)
    model = mr.Classifier(regularizer=mr.L1(0.003))
    expected = model.fit(X, y).result_.objective
    monkeypatch.setattr(quadratic_model, "MAX_UNKNOWNS", CLASSES)
    assert model.fit(X, y).result_.status == "optimal"
    assert_allclose(model.result_.objective, expected, atol=4e-6)


def test_a_fit_is_the_same_on_any_number_of_threads(rng):
    y = np.arange(3000) % 200
    X = rng.normal(size=(200, 6))[y] + rng.normal(size=(3000, 6))
    one, two = (mr.Classifier(regularizer=mr.L2(1e-3), n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.coef_, two.coef_)


def log_loss(model, X, y):
    return -model.predict_log_proba(X)[np.arange(len(y)), y].mean()


@pytest.mark.usefixtures("no_pairs")
@pytest.mark.parametrize("signal", [0, 0.3, 2])
def test_one_fold_chooses_within_a_step_of_all_five(signal, rng, monkeypatch):
    monkeypatch.setattr(few_folds, "MIN_SCORES", 0)
    X, y = clouds(rng, 6000, signal=signal)
    with warnings.catch_warnings(action="ignore", category=ConstantWarning):
        one, every = (mr.Classifier(cv=cv).fit(X[:3200], y[:3200]) for cv in (None, 5))
    assert one.validation_.standard_errors is None
    assert one.result_.status == every.result_.status == "optimal"
    assert 1 / 2.2 < one.regularizer_.strength / every.regularizer_.strength < 2.2 or not signal
    assert log_loss(one, X[3200:], y[3200:]) < 1.02 * log_loss(every, X[3200:], y[3200:])


def test_more_folds_are_used_for_few_errors_and_for_groups(rng, monkeypatch):
    monkeypatch.setattr(few_folds, "MIN_SCORES", 0)
    X, y = clouds(rng, 3200, signal=20)
    assert mr.Classifier().fit(X, y).validation_.standard_errors is not None
    model = mr.Classifier().fit(*clouds(rng, 3200), groups=np.arange(3200) % 5)
    assert model.validation_.standard_errors is not None


def test_a_separating_fit_does_not_start_from_one_fold(rng):
    """From there it would end within `tol` of the optimum, and yet predict badly."""
    y = np.arange(2000) % CLASSES
    X = 0.8 * rng.normal(size=(CLASSES, 60))[y] + rng.normal(size=(2000, 60))
    model = mr.Classifier(cv=[(np.arange(240), np.arange(240, 320))]).fit(X[:320], y[:320])
    assert model.regularizer_.strength < 1e-7
    assert log_loss(model, X[320:], y[320:]) < 0.2
