"""Proportional odds, against statsmodels, cvxpy and a published fit."""

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from statsmodels.miscmodels.ordinal_model import OrderedModel

import minrisk as mr

CUTS, GRADES = np.array([-2.0, -0.5, 0.3, 2.5]), ["poor", "fair", "good", "fine", "best"]


def graded(rng, scores):
    return np.digitize(scores + rng.logistic(size=len(scores)), CUTS)


@pytest.fixture
def rows(rng):
    X = rng.normal(size=(250, 3))
    return X, graded(rng, X @ [1.5, -0.7, 0])


def least_objective(X, y, penalty, limits):
    theta, cuts = cp.Variable(X.shape[1]), cp.Variable(top := y.max())
    z, inner = X @ theta, y[(y > 0) & (y < top)]
    total = cp.sum(cp.logistic(z[y < top] - cuts[y[y < top]]))
    total += cp.sum(cp.logistic(cuts[y[y > 0] - 1] - z[y > 0]))
    total -= cp.sum(cp.log(1 - cp.exp(cuts[inner - 1] - cuts[inner])))
    problem = cp.Problem(cp.Minimize(total / len(y) + penalty(theta)), limits(theta))
    return problem.solve(cp.CLARABEL, canon_backend="SCIPY")


@pytest.mark.parametrize("max_iter", [1, 2, None])
@pytest.mark.parametrize(
    ("regularizer", "penalty", "limits"),
    [
        (None, lambda t: 0, lambda t: []),
        (mr.L2(0.1), lambda t: 0.05 * cp.sum_squares(t), lambda t: []),
        (mr.L1(0.03), lambda t: 0.03 * cp.norm1(t), lambda t: []),
        (
            mr.ElasticNet(0.1, l1_ratio=0.5),
            lambda t: cp.norm1(t) / 20 + cp.sum_squares(t) / 40,
            lambda t: [],
        ),
        (
            mr.GroupLasso(0.05, groups=[[0, 1], [2]]),
            lambda t: (cp.norm2(t[:2]) + cp.abs(t[2])) / 20,
            lambda t: [],
        ),
        (mr.L1(radius=1), lambda t: 0, lambda t: [cp.norm1(t) <= 1]),
        (mr.Bounds(lower=0), lambda t: 0, lambda t: [t >= 0]),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_gap_holds_for_weights_and_cut_points(regularizer, penalty, limits, max_iter, rows):
    model = mr.Classifier("linear", "ordinal", regularizer, encoder=None, max_iter=max_iter)
    result, best = model.fit(*rows).result_, least_objective(*rows, penalty, limits)
    assert result.objective - result.gap - 1e-7 <= best <= result.objective + 1e-7
    assert max_iter or (result.status == "optimal" and result.gap < 2e-6)


def test_all_that_it_reports_is_what_statsmodels_does(rows, rng):
    (X, y), offset = rows, rng.normal(size=250) / 3
    X = X * [1, 100, 0.1] + [2020, 0, 1]
    model = mr.Classifier(loss="ordinal", regularizer=None, tol=1e-12).fit(X, y, offset=offset)
    found = mr.coefficient_table(model, X, y, offset=offset)
    peer, cuts = (
        OrderedModel(y, X - [2020, 0, 0], offset, "logit"),
        np.array(model.loss_.cut_points),
    )
    start = [*model.coef_[0], cuts[0] - 2020 * model.coef_[0, 0], *np.log(np.diff(cuts))]
    peer, robust = (peer.fit(start, "newton", disp=0, cov_type=k) for k in ("nonrobust", "HC0"))
    assert_allclose(start, peer.params, atol=1e-5)
    assert found["term"].to_list() == ["x0", "x1", "x2", "0|1", "1|2", "2|3", "3|4"]
    assert_allclose(found["estimate"], [*model.coef_[0], *cuts])
    assert_allclose(found["std_error"][:3], peer.bse[:3], rtol=1e-3)
    assert_allclose(found["robust_std_error"][:3], robust.bse[:3], rtol=1e-3)
    assert found["aic"][0] == pytest.approx(peer.aic)
    assert_allclose(model.predict_proba(X, offset), peer.predict(), atol=1e-5)


def test_the_copenhagen_housing_survey_gives_the_published_table():
    # Madsen's counts (1976), and their fit in Venables and Ripley (2002, section 7.3).
    counts = """21 21 28 34 22 36 10 11 36 61 23 17 43 35 40 26 18 54 13 9 10 8 8 12 6 7 9 18 6 7
    15 13 13 7 5 11 14 19 37 17 23 40 3 5 23 78 46 43 48 45 86 15 25 62 20 23 20 10 22 24 7 10 21
    57 23 13 31 21 13 5 6 13"""
    levels = {
        "contact": ["low", "high"],
        "type": ["tower", "apartment", "atrium", "terrace"],
        "influence": ["low", "medium", "high"],
        "y": ["low", "medium", "high"],
    }
    X = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    X = X.astype({k: pd.CategoricalDtype(v, ordered=k == "y") for k, v in levels.items()})
    y, weights = X.pop("y"), np.array(counts.split(), int)
    model = mr.Classifier(loss="ordinal", regularizer=None, tol=1e-10).fit(X, y, weights)
    found = mr.coefficient_table(model, X, y, sample_weight=weights)
    estimates = [0.3603, -0.5724, -0.3662, -1.0910, 0.5664, 1.2888, -0.4961, 0.6907]
    errors = [0.0955, 0.1192, 0.1552, 0.1515, 0.1047, 0.1272, 0.1248, 0.1255]
    assert_allclose(found["estimate", "std_error"].to_numpy().T, [estimates, errors], atol=1e-4)
    assert found["deviance", "aic"].row(0) == pytest.approx((3479.149, 3495.149), abs=1e-3)
    assert found["ratio"].to_list()[-3:] == [pytest.approx(np.exp(1.2888), 1e-4), None, None]


@pytest.mark.parametrize(
    ("loss", "form"),
    [
        ("ordinal", lambda y: pd.Series(pd.Categorical(y, ["none", *GRADES], ordered=True))),
        ("ordinal", lambda y: pd.Categorical(y, GRADES, ordered=True)),
        ("ordinal", lambda y: pl.Series(y, dtype=pl.Enum(GRADES))),
        (mr.Ordinal(GRADES), list),
    ],
)
def test_the_model_follows_the_declared_order_and_its_classes_are_sorted(
    loss, form, rows, tmp_path
):
    X, y = rows
    twin = mr.Classifier("linear", "ordinal", mr.L2(0.01)).fit(X, y)
    named = form(np.array(GRADES)[y].tolist())
    mr.save(mr.Classifier("linear", loss, mr.L2(0.01)).fit(X, named), tmp_path / "model")
    model = mr.load(tmp_path / "model")
    assert model.classes_.tolist() == sorted(GRADES)
    assert_allclose(model.predict_proba(X), twin.predict_proba(X)[:, np.argsort(GRADES)])
    assert (model.classes_[model.decision_function(X).argmax(axis=1)] == model.predict(X)).all()
    assert model.score(X, named) == np.mean(model.predict(X) == np.array(GRADES)[y])


def test_an_order_is_neither_guessed_nor_ignored_in_silence(rows):
    X, y = rows[0], np.array(GRADES)[rows[1]]
    with pytest.raises(ValueError, match="have no order"):
        mr.Classifier(loss="ordinal").fit(X, y)
    with pytest.raises(ValueError, match=r"y has 'best', which the order .* lacks"):
        mr.Classifier(loss=mr.Ordinal(GRADES[:-1])).fit(X, y)
    with pytest.warns(mr.DataWarning, match="have an order, which this loss ignores"):
        mr.Classifier().fit(X, pd.Series(pd.Categorical(y, GRADES, ordered=True)))


def test_two_classes_give_logistic_regression(rows):
    X, y = rows[0], rows[1] > 2
    model, twin = (mr.Classifier("linear", k, None).fit(X, y) for k in ("ordinal", "logistic"))
    assert_allclose(model.decision_function(X), twin.decision_function(X), atol=1e-3)
    errors = (mr.coefficient_table(one, X, y)["std_error"].sort() for one in (model, twin))
    assert_allclose(*errors, rtol=1e-3)


def test_classes_that_a_score_ranks_without_fault_have_no_minimiser(rng):
    X = rng.normal(size=(60, 2))
    with pytest.warns(ConvergenceWarning, match="'x0'"):
        model = mr.Classifier("linear", "ordinal", None).fit(X, np.digitize(X[:, 0], [-0.5, 0.5]))
    assert model.result_.status == "no_minimizer"


@pytest.mark.parametrize("strength", [0.1, 3, 30])
def test_it_is_proven_from_a_faint_to_a_sharp_signal(strength, rng):
    X = rng.normal(size=(2000, 4))
    y = np.digitize(strength * X[:, 0] + rng.logistic(size=2000), max(strength, 1) * CUTS / 2)
    for regularizer in (None, mr.L1(1e-4)):
        assert mr.Classifier("linear", "ordinal", regularizer).fit(X, y).result_.status == "optimal"


@pytest.mark.parametrize(
    "model",
    [
        mr.Classifier(),
        mr.Classifier(solver=mr.Adam(0.02, epochs=30)),
        mr.Classifier(mr.MLP(32)),
        mr.Classifier("mlp", effort=0.3),
    ],
)
def test_each_solver_comes_close_to_the_true_probabilities(model, rng):
    X = rng.normal(size=(6000, 3))
    z = 2 * X[:, 0] + (model.hypothesis != "linear") * 3 * (np.abs(X[:, 1]) - 1)
    y, truth = graded(rng, z), -np.diff(expit(z[:, None] - [-np.inf, *CUTS, np.inf]))
    model.set_params(loss="ordinal", random_state=0).fit(X[:2000], y[:2000])
    found = mr.score_model(model, X[2000:], y[2000:]).scores["log_loss"].value
    assert found < 0.025 - np.log(truth[np.arange(6000), y][2000:]).mean()


def test_streamed_rows_give_the_same_cut_points(rows):
    table = pd.DataFrame(rows[0], columns=list("abc"))
    table["y"] = pd.Categorical.from_codes(rows[1], GRADES, ordered=True)
    model = mr.Classifier(loss="ordinal", regularizer=mr.L2(0.01))
    expected = model.fit(table.drop(columns="y"), table.y).loss_.cut_points
    model.fit(dd.from_pandas(table.sort_values("y", ignore_index=True), 3), "y")
    assert (model.result_.status, model.classes_.tolist()) == ("optimal", sorted(GRADES))
    assert_allclose(model.loss_.cut_points, expected, atol=1e-3)


def test_models_are_compared_fairly_when_a_column_is_far_from_zero(rows):
    models = {k: mr.Classifier(loss=k, regularizer=None) for k in ("ordinal", "softmax")}
    near, far = (mr.evaluate(models, rows[0] + shift, rows[1]).validation for shift in (0, 1e3))
    assert far == pytest.approx(near, rel=1e-3)
