"""Large categories are eliminated, and the fit is that of their one-hot columns."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import minrisk as mr
from minrisk.linalg import coded_levels
from minrisk.linalg.coded_detection import find_codes
from minrisk.solvers.convex import dispatch, verification
from minrisk.solvers.convex.smooth import newton_schur

SHAPES = {"one": [150], "and years": [150, 6], "two": [150, 40], "three": [150, 40, 7]}


def panel(rng, sizes, rows=2000, *, sets=1):
    """With `sets`, the levels fall into so many that no row connects."""
    part = rng.integers(sets, size=rows)
    codes = [rng.integers(size // sets, size=rows) * sets + part for size in sizes]
    effects = sum(rng.normal(size=size)[own] for size, own in zip(sizes, codes, strict=True)) / 4
    X = pd.DataFrame({"x": rng.normal(size=rows) + effects, "z": rng.normal(1e4, size=rows)})
    X = X.assign(**{f"c{k}": pd.Categorical(own) for k, own in enumerate(codes)})
    return X, (0.3 * X["x"] + effects).to_numpy()


def target(rng, loss, score):
    if loss in ("poisson", "negative_binomial"):
        return rng.poisson(rng.gamma(5, np.exp(score + 1) / 5))
    return rng.gamma(3, np.exp(score)) if loss == "gamma" else score + rng.normal(size=len(score))


@pytest.fixture(params=["factor", "iterations"])
def both(request, monkeypatch):
    """Fits by elimination alone, and then on all columns."""
    if request.param == "iterations":
        monkeypatch.setattr(coded_levels, "NEGLIGIBLE", -np.inf)

    def fits(make, *rows, **arguments):
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "_smooth_methods", lambda _: [newton_schur.newton_schur])
            patch.setattr(dispatch, "_stable_methods", lambda _: [])
            ours = make().fit(*rows, **arguments)
        with monkeypatch.context() as patch:
            for module in (dispatch, verification):
                patch.setattr(module, "has_large_categories", lambda _: False)
            return ours, make().set_params(tol=1e-11).fit(*rows, **arguments)

    return fits


def regressor(**options):
    return lambda: mr.Regressor(**{"regularizer": None, "intervals": False} | options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma", "huber"])
@pytest.mark.parametrize("regularizer", [None, mr.L2(1e-4)], ids=["plain", "L2"])
def test_the_fit_is_proven_and_equals_that_on_all_columns(shape, loss, regularizer, both, rng):
    X, score = panel(rng, SHAPES[shape])
    y, weights = target(rng, loss, score), rng.uniform(0.5, 2, len(X))
    ours, dense = both(regressor(loss=loss, regularizer=regularizer), X, y, sample_weight=weights)
    assert ours.result_.status == "optimal"
    assert ours.result_.objective - ours.result_.gap <= dense.result_.objective + 1e-13
    assert ours.result_.objective == pytest.approx(dense.result_.objective, abs=1e-6)
    np.testing.assert_allclose(ours.coef_[:2], dense.coef_[:2], atol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_unpenalized_levels_beside_penalized_columns_need_no_dense_proof(loss, rng, monkeypatch):
    X, score = panel(rng, [150, 6])
    y, make = target(rng, loss, score), regressor(loss=loss, regularizer=mr.L2(0.1, exclude=["c0"]))
    with monkeypatch.context() as patch:
        patch.setattr(verification, "orthonormalise", None)
        ours = make().fit(X, y).result_
    for module in (dispatch, verification):
        monkeypatch.setattr(module, "has_large_categories", lambda _: False)
    best = make().set_params(tol=1e-11).fit(X, y).result_.objective
    assert ours.status == "optimal"
    assert ours.objective - ours.gap - 1e-13 <= best <= ours.objective + 1e-10


@pytest.mark.parametrize("kind", ["sets", "collinear", "nested", "no reference", "no intercept"])
def test_dependent_columns_get_the_weights_of_least_norm(kind, both, rng):
    X, score = panel(rng, [150, 30], sets=3 if kind == "sets" else 1)
    if kind == "collinear":
        X["age"] = rng.normal(size=150)[X["c0"].astype(int)] + X["c1"].astype(int)
    if kind == "nested":
        X["c1"] = pd.Categorical(X["c0"].astype(int) // 10)
    options = {
        "no reference": {"encoder": mr.TableEncoder()},
        "no intercept": {"hypothesis": mr.Linear(intercept=False)},
    }
    y = np.column_stack([target(rng, "squared", score) for _ in range(2)])
    ours, dense = both(regressor(**options.get(kind, {})), X, y)
    assert ours.result_.status == "optimal"
    np.testing.assert_allclose(ours.predict(X), dense.predict(X), atol=1e-7)
    np.testing.assert_allclose(ours.coef_, dense.coef_, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", ["one", "three"])
@pytest.mark.parametrize("kind", ["counts", "reference", "classes", "column"])
def test_separated_levels_leave_the_other_weights_at_their_limit(shape, kind, both, rng):
    X, score = panel(rng, SHAPES[shape])
    y = rng.logistic(size=len(X)) < 4 * score if kind == "classes" else rng.poisson(np.exp(score))
    y[X["c0"].isin([7, 0 if kind == "reference" else 9])] = 0
    if kind == "column":
        X["flag"] = 1.0 * (y == 0) * (rng.random(len(X)) < 0.05)
    make = regressor(loss="poisson")
    with pytest.warns(ConvergenceWarning, match="separation"):
        ours, dense = both(
            (lambda: mr.Classifier(regularizer=None)) if y.dtype == bool else make, X, y
        )
    assert ours.result_.status == "no_minimizer"
    assert ours.result_.objective == pytest.approx(dense.result_.objective, abs=1e-7)
    np.testing.assert_allclose(ours.coef_.ravel()[:2], dense.coef_.ravel()[:2], atol=1e-4)


def test_a_column_that_nearly_follows_the_levels_is_used_or_no_proof_is_claimed(rng):
    X, score = panel(rng, [150, 6])
    noise, level = rng.normal(size=len(X)), rng.normal(size=150)[X["c0"].astype(int)]
    y = score + noise
    for share in (1e-4, 1e-8, 1e-11):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            result = regressor()().fit(X.assign(near=level + share * noise), y).result_
        # With that column the targets can be fitted all but exactly.
        assert result.objective - result.gap < 1e-6
        assert result.status == "optimal" or share < 1e-10


def test_interactions_and_sparse_matrices_have_their_categories_found(rng, monkeypatch):
    X, score = panel(rng, [5000, 6], rows=20_000)
    y = target(rng, "squared", score)
    monkeypatch.setattr(dispatch, "conjugate_gradient", None)
    encoder = mr.TableEncoder(interactions=[("x", "c1")])
    model = regressor(encoder=encoder)().fit(X, y)
    parts = [sparse.csr_array((np.ones(len(X)), (X.index, X[c].cat.codes))) for c in ("c0", "c1")]
    matrix = sparse.hstack([X[["z"]].to_numpy(), *parts, parts[1] * X[["x"]].to_numpy()], "csr")
    assert (find_codes(matrix).tocsr() != matrix).nnz == 0
    plain = regressor(encoder=None)().fit(matrix, y)
    assert model.result_.status == plain.result_.status == "optimal"
    np.testing.assert_allclose(model.predict(X), plain.predict(matrix), atol=1e-7)
    assert np.abs(matrix.T @ (y - plain.predict(matrix)))[1:].max() < 1e-6
