"""Paths and folds, which share work between fits, against the same fits made one by one."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold, TimeSeriesSplit

import minrisk as mr
from convex_cases import Case
from minrisk.solvers.convex import continuation, dispatch
from minrisk.solvers.convex.smooth import proximal_newton as proximal
from minrisk.solvers.convex.smooth.conjugate_gradient import NewtonCGSteps
from problems import SMOOTH, estimator_for, sample

NORMS = [mr.L1, mr.ElasticNet, mr.GroupLasso, mr.L2]


def with_each_option(*options):
    """Each loss with each norm, so that each loss and each norm also meets every option."""
    pairs = product(enumerate(SMOOTH), enumerate(NORMS))
    return [(loss, norm, options[(i + j) % len(options)]) for (i, loss), (j, norm) in pairs]


@pytest.fixture
def as_if_large(monkeypatch):
    """Screens, reuses Hessians and stops early, as on tables where that pays."""
    monkeypatch.setattr(continuation, "MIN_SCREENING_COST", 0)
    monkeypatch.setattr(continuation, "SCREENS", [(0.5, 0.9)])
    monkeypatch.setattr(proximal, "OVERHEAD", 0)
    monkeypatch.setattr(dispatch, "NEGLIGIBLE", 0)
    monkeypatch.setattr(dispatch, "PRODUCTS", 0)


def check_path(model, X, y, strengths, every=3):
    path = mr.regularization_path(model, X, y, strengths)
    for strength, result in list(zip(strengths, path.results, strict=True))[::every]:
        alone = clone(model).set_params(regularizer__strength=strength, tol=1e-10).fit(X, y).result_
        assert result.objective - result.gap - 1e-12 <= alone.objective <= result.objective + 1e-9
    assert {result.status for result in path.results} == {"optimal"}
    return path


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize(
    ("loss", "norm", "storage"), with_each_option(np.asarray, sparse.csr_array)
)
def test_every_point_of_a_path_has_a_true_gap(loss, norm, storage, rng):
    X, y, _ = sample(loss, rng, rows=80)
    X = np.column_stack([X, rng.normal(size=(80, 40))])
    X = storage(X * (rng.random(X.shape) < 0.6))
    check_path(estimator_for(loss, regularizer=norm()), X, y, np.geomspace(0.4, 0.02, 16), 5)


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_column_that_screening_misses_still_enters(loss, rng, monkeypatch):
    monkeypatch.setattr(continuation, "SCREENING_THRESHOLD", 1e3)
    X = rng.normal(size=(60, 200))
    y = X[:, :8].sum(axis=1) > 0
    model = mr.Classifier(loss=loss, regularizer=mr.L1(), encoder=None)
    path = check_path(model, X, y, np.geomspace(0.3, 0.02, 25))
    assert np.count_nonzero(path.coefs[-1]) > 15


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "softmax"])
def test_the_end_of_a_path_is_the_optimum_of_cvxpy(loss):
    case = replace(Case.draw(loss, "l1", "strength", 1, (70, 30)), strength=0.02)
    strengths, optimum = np.geomspace(0.5, 0.02, 20), case.optimum()
    model = case.fit()
    last = mr.regularization_path(
        model, case.X, case.y, strengths, sample_weight=case.weights
    ).results[-1]
    assert last.objective - last.gap - 1e-7 <= optimum <= last.objective + 1e-7
    assert last.status == "optimal"


@pytest.mark.parametrize("norm", [mr.L1, mr.L2])
def test_strengths_come_in_any_order_with_repeats_and_0(norm, rng):
    X, y, _ = sample("poisson", rng)
    check_path(estimator_for("poisson", regularizer=norm()), X, y, [0.1, 1, 0.1, 0, 0.1, 0.3, 0.01])


@pytest.mark.parametrize(
    ("loss", "norm", "cv"),
    with_each_option(KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(2)),
)
def test_folds_that_are_solved_together_validate_as_separate_fits_do(loss, norm, cv, rng):
    X, y, _ = sample(loss, rng, rows=240)
    weights = rng.uniform(0.5, 2, len(X))
    model = estimator_for(loss, regularizer=norm(), cv=cv).fit(X, y, weights)
    found = model.validation_
    for place in (0, np.argmin(found.losses), len(found.losses) // 2):
        total = held = 0.0
        for training, held_out in cv.split(X):
            alone = estimator_for(loss, regularizer=norm(found.strengths[place]))
            alone.fit(X[training], y[training], weights[training])
            scores = X[held_out] @ np.atleast_2d(alone.coef_).T + alone.intercept_
            targets = y[held_out].reshape(len(held_out), -1)
            if hasattr(alone, "classes_"):
                targets = np.where(targets == alone.classes_[-scores.shape[1] :], 1.0, -1.0)
            total += (weights[held_out] @ alone.loss_.values(targets, scores)).sum()
            held += weights[held_out].sum()
        assert found.losses[place] == pytest.approx(total / held, rel=5e-3)


@pytest.mark.parametrize("norm", [mr.L1, mr.L2])
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_tuning_does_not_depend_on_the_threads(loss, norm, rng):
    X = rng.normal(size=(6000, 90))
    y = np.argmax(X[:, :3] + rng.gumbel(size=(6000, 3)), axis=1)
    one, three = (mr.Classifier(loss=loss, regularizer=norm(), n_jobs=n).fit(X, y) for n in (1, 3))
    assert_array_equal(one.validation_.losses, three.validation_.losses)
    assert_array_equal(one.coef_, three.coef_)


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
@pytest.mark.parametrize("regularizer", [None, mr.L2(), mr.L1(0.01), mr.L1(radius=0.5)])
@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
def test_empty_columns_change_nothing(loss, regularizer, rng):
    X, y, _ = sample(loss, rng, rows=200)
    places, compact = np.array([3, 70_000, 70_001, 2**20 - 1]), sparse.csr_array(X)
    wide = sparse.csr_array((compact.data, places[compact.indices], compact.indptr), (200, 2**20))
    narrow, spread = (
        estimator_for(loss, regularizer=regularizer).fit(Z, y) for Z in (compact, wide)
    )
    assert spread.result_.status == "optimal"
    assert_allclose(spread.coef_[..., places], narrow.coef_, rtol=1e-12)
    assert np.count_nonzero(spread.coef_) == np.count_nonzero(narrow.coef_)


def test_tuning_on_separated_classes_takes_few_steps_for_each_strength(penguins_csv, monkeypatch):
    table, steps, step = mr.read_table(penguins_csv), [], NewtonCGSteps.step
    monkeypatch.setattr(NewtonCGSteps, "step", lambda *given: steps.append(1) or step(*given))
    X = table.with_columns(table["species"].str.head(1))
    model = mr.Classifier(random_state=0).fit(X, table["species"])
    assert 0 < len(steps) < 3 * len(model.validation_.strengths) < 60
