"""Strengths chosen by validation, paths, and the choice of columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, PoissonRegressor, Ridge, lasso_path
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit

import minrisk as mr
from problems import TRAINABLE, estimator_for, sample


def held_out_loss(peer, X, y, splits):
    residuals = [y[out] - peer.fit(X[kept], y[kept]).predict(X[out]) for kept, out in splits]
    return np.mean(np.concatenate(residuals) ** 2) / 2


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(rng.normal(size=(300, 5)) * [1, 100, 0.01, 1, 1], columns=list("abcde"))
    frame["site"], frame["team"] = rng.choice(list("xyz"), 300), rng.choice(list("pqrs"), 300)
    signal = 3 * frame["a"] + 0.02 * frame["b"] + 4 * (frame["site"] == "x") + 0.3 * frame["d"]
    return frame, signal + rng.normal(size=300) / 2


def test_the_leave_one_out_formula_equals_refitting(rng):
    X, y, _ = sample("squared", rng, rows=25, columns=10)
    model = estimator_for("squared").fit(X, y)
    found = model.validation_
    for strength, loss in zip(found.strengths[::9], found.losses[::9], strict=True):
        splits = LeaveOneOut().split(X)
        assert loss == pytest.approx(held_out_loss(Ridge(25 * strength), X, y, splits))
    assert model.regularizer_.strength == found.strengths[found.losses.argmin()]


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), GroupKFold(4), "list", None])
def test_validation_uses_the_splits_of_cv_and_keeps_groups_together(cv, rng):
    X, y, _ = sample("squared", rng)
    groups = np.arange(80) // 8 if cv is None or isinstance(cv, GroupKFold) else None
    splitter = {"list": KFold(3), None: GroupKFold(5)}.get(cv, cv)
    splits = list(splitter.split(X, y, groups))
    model = estimator_for("squared", regularizer=mr.L1(), cv=splits if cv == "list" else cv)
    found = model.fit(X, y, groups=groups).validation_
    expected = [held_out_loss(Lasso(strength), X, y, splits) for strength in found.strengths]
    assert_allclose(found.losses, expected, rtol=1e-3)


def test_groups_keep_copies_of_a_row_from_vouching_for_each_other(rng):
    X, y = rng.normal(size=(30, 40)).repeat(4, axis=0), rng.normal(size=30).repeat(4)
    assert mr.Regressor().fit(X, y).score(X, y) > 0.99
    assert mr.Regressor().fit(X, y, groups=np.arange(120) // 4).score(X, y) < 0.8


@pytest.mark.parametrize("regularizer", ["auto", mr.L1()])
@pytest.mark.parametrize("loss", TRAINABLE)
def test_noise_is_regularized_more_than_signal(loss, regularizer, rng):
    X, y, _ = sample(loss, rng, rows=600, columns=8)
    signal, noise = (
        estimator_for(loss, regularizer=regularizer, cv=2).fit(rows, y) for rows in (X, X[::-1])
    )
    assert signal.result_.status == noise.result_.status == "optimal"
    assert noise.regularizer_.radius < signal.regularizer_.radius / 2


def test_tuning_does_not_depend_on_the_targets_unit(table):
    frame, y = table
    small, large = (mr.Regressor(regularizer=mr.L1()).fit(frame, unit * y) for unit in (1e-4, 1e6))
    assert_allclose(1e10 * small.coef_, large.coef_, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "groups", "message"),
    [
        ({"cv": 1}, None, "cv must be None, a number of folds from 2"),
        ({"cv": 99}, None, "needs 99 rows or more, but there are 80"),
        ({"cv": [([0, 1], [500])]}, None, "cv must list rows of X"),
        ({}, np.zeros(80), "needs 2 groups"),
        ({}, np.zeros(3), "groups has shape"),
        ({"regularizer": mr.L1(0.1, radius=2)}, None, "both strength and radius"),
        ({"regularizer": mr.GroupLasso(0.1, [0, 0, 1, 1])}, None, "list of lists"),
        ({"regularizer": mr.GroupLasso(0.1, [[0, 1], [1]])}, None, "may not overlap"),
        ({"refit": True}, None, "needs columns to be selected"),
        ({"max_columns": 1, "regularizer": mr.L1(exclude=[0, 1])}, None, "left unpenalized"),
    ],
)
def test_what_cannot_be_done_is_explained(arguments, groups, message, rng):
    X, y, _ = sample("squared", rng)
    with pytest.raises(ValueError, match=message):
        mr.Regressor(**arguments).fit(X, y, groups=groups)


def test_the_lasso_path_is_scikit_learns(rng):
    X, y, _ = sample("squared", rng, columns=12)
    model = estimator_for("squared", hypothesis=mr.Linear(False), regularizer=mr.L1())
    path = mr.regularization_path(model, X, y)
    assert_allclose(path.coefs, lasso_path(X, y, alphas=path.strengths, tol=1e-12)[1].T, atol=1e-7)
    assert (path.coefs[0].any(), path.coefs[1].any()) == (False, True)
    assert {result.status for result in path.results} == {"optimal"}


def test_warm_starts_save_iterations_and_reach_the_same_fit(rng):
    X, y, _ = sample("logistic", rng, columns=12)
    model = estimator_for("logistic", regularizer=mr.L1(), encoder="auto")
    path = mr.regularization_path(model, X, y, [0.0101, 0.01])
    cold = model.set_params(regularizer=mr.L1(0.01)).fit(X, y)
    assert_allclose(path.coefs[1], cold.coef_, atol=1e-5)
    assert path.results[1].iterations < cold.n_iter_
    assert cold.set_params(warm_start=True).fit(X, y).n_iter_ == 1


def test_group_lasso_takes_or_leaves_all_levels_of_a_column(table):
    model = mr.Regressor(regularizer=mr.GroupLasso(0.1)).fit(*table)
    coef = pd.Series(model.coef_, model.encoder_.get_feature_names_out())
    assert coef.filter(like="site").all()
    assert not coef.filter(like="team").any()


@pytest.mark.parametrize("regularizer", ["auto", None, mr.L1(), mr.L2(0.01), mr.L1(radius=50)])
def test_at_most_k_input_columns(regularizer, table):
    frame, y = table
    model = mr.Regressor(regularizer=regularizer, max_columns=3).fit(frame, y)
    assert list(frame.columns[model.support_]) == ["a", "b", "site"]
    assert_array_equal(model.predict(frame), model.predict(frame.assign(d=0.0, team="p")))


def test_a_refit_is_least_squares_on_the_columns_kept(table):
    frame, y = table
    refitted = mr.Regressor(max_columns=3, refit=True).fit(frame, y)
    kept = pd.get_dummies(frame[["a", "b", "site"]]).to_numpy(float)
    assert_allclose(refitted.predict(frame), kept @ np.linalg.lstsq(kept, y)[0])


def test_shrinkage_factors_turn_the_plain_fit_into_the_ridge_fit(rng):
    X, y, _ = sample("squared", rng)
    X = X @ rng.normal(size=(4, 4)) + 3
    plain, ridge = (estimator_for("squared", regularizer=r).fit(X, y) for r in (None, mr.L2(0.7)))
    found = mr.l2_shrinkage(ridge, X, y)
    assert_allclose(found.curvatures, np.linalg.eigvalsh(np.cov(X.T, bias=True))[::-1])
    assert_allclose(
        found.directions @ (found.factors * (plain.coef_ @ found.directions)), ridge.coef_
    )


def test_an_exposure_multiplies_the_mean(rng):
    X, years = rng.normal(size=(200, 3)), rng.uniform(0.1, 5, 200)
    counts = rng.poisson(years * np.exp(X @ [0.5, -0.3, 0]))
    model = estimator_for("poisson", regularizer=None).fit(X, counts, exposure=years)
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    means = years * peer.fit(X, counts / years, years).predict(X)
    assert_allclose(model.predict(X, years), means, rtol=1e-6)
    assert model.result_.objective == pytest.approx(np.mean(means - counts * np.log(means)))
    with pytest.raises(ValueError, match="exposure is 0 in"):
        model.fit(X, counts, exposure=years * (counts < 3))
    with pytest.raises(ValueError, match="for the poisson loss"):
        mr.Regressor().fit(X, counts, exposure=years)
