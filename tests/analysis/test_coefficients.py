import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import minrisk as mr

ROWS = 300
PLAIN = {"regularizer": None, "tol": 1e-12}


@pytest.fixture
def frame(rng):
    """With columns in very different units."""
    return pd.DataFrame(
        {
            "income": rng.normal(4e4, 1e4, ROWS),
            "dose": rng.normal(0, 1e-3, ROWS),
            "colour": rng.choice(["blue", "green", "red"], ROWS),
        }
    )


@pytest.fixture
def design(frame):
    return sm.add_constant(pd.get_dummies(frame, drop_first=True, dtype=float))


@pytest.fixture
def score(design):
    return design.to_numpy() @ [-1, 3e-5, 500, 0.5, -0.5]


def assert_matches(table, peer):
    assert_allclose(table["estimate"], np.ravel(peer.params, order="F"), rtol=1e-5)
    errors = table["robust_std_error" if table["method"][0] == "robust" else "std_error"]
    assert_allclose(errors, np.ravel(peer.bse, order="F"), rtol=1e-5)
    if table["method"][0] == "robust":
        return  # Its intervals are the jackknife's, which test_robust_errors.py checks.
    assert_allclose(table["lower", "upper"], np.reshape(peer.conf_int(), (-1, 2)), rtol=1e-4)
    assert_allclose(table["p_value"], np.ravel(peer.pvalues, order="F"), rtol=1e-3)


@pytest.mark.parametrize("errors", ["nonrobust", "HC1", "cluster"])
@pytest.mark.parametrize("kind", ["squared", "logistic", "poisson", "softmax"])
def test_the_table_is_statsmodels(kind, errors, frame, design, score, rng):
    extras, model = {}, mr.Classifier(**PLAIN)
    if kind == "squared":
        y, model = score + rng.normal(size=ROWS) * np.exp(score), mr.Regressor(**PLAIN)
        peer = sm.OLS(y, design)
    elif kind == "poisson":
        extras = {"exposure": rng.uniform(0.5, 5, ROWS)}
        y, model = rng.poisson(extras["exposure"] * np.exp(score)), mr.Regressor(loss=kind, **PLAIN)
        peer = sm.GLM(y, design, sm.families.Poisson(), **extras)
    else:
        y = rng.binomial(1 if kind == "logistic" else 2, expit(score))
        peer = (sm.Logit if kind == "logistic" else sm.MNLogit)(y, design)
    options = {"cov_type": errors, "use_t": kind == "squared"}
    if errors == "cluster":
        extras["groups"] = rng.integers(25, size=ROWS)
        options |= {"cov_kwds": {"groups": extras["groups"]}, "use_t": True}
    options |= {} if kind == "squared" else {"disp": False}
    table = mr.coefficient_table(
        model.fit(frame, y, **extras), frame, y, robust=errors != "nonrobust", **extras
    )
    assert table["term"][:5].to_list() == [
        "(intercept)",
        "income",
        "dose",
        "colour=green",
        "colour=red",
    ]
    assert table["against"][:5].to_list() == [None] * 3 + ["blue"] * 2
    assert_matches(table, peer.fit(**options))


@pytest.mark.parametrize("model", [mr.Regressor(**PLAIN), mr.Classifier(**PLAIN), mr.Regressor()])
def test_a_weight_counts_as_so_many_rows(model, frame, score, rng):
    y, weights = 1.0 * (rng.random(ROWS) < expit(score)), rng.integers(4, size=ROWS)
    model.set_params(**{"regularizer": mr.L2(0.01)} if model.regularizer else {})
    copies = np.repeat(np.arange(ROWS), weights)
    weighted = mr.coefficient_table(model.fit(frame, y, weights), frame, y, sample_weight=weights)
    repeated = mr.coefficient_table(model.fit(X := frame.iloc[copies], y[copies]), X, y[copies])
    assert_allclose(weighted[:, 1:7], repeated[:, 1:7], rtol=1e-5)


@pytest.mark.parametrize("kind", ["huber", "squared_hinge", "class weights"])
def test_where_the_loss_is_no_likelihood_the_errors_are_the_sandwich(kind, rng):
    X = rng.normal(size=(ROWS, 1))
    y, design = 1 * (X[:, 0] + rng.logistic(size=ROWS) > 0), sm.add_constant(X)
    if kind == "huber":
        model = mr.Regressor(loss=mr.Huber(0.5), **PLAIN).fit(X, y)
        errors = y - model.predict(X)
        slopes, bends = np.clip(errors, -0.5, 0.5) * (ROWS / (ROWS - 2)) ** 0.5, abs(errors) < 0.5
    elif kind == "squared_hinge":
        model = mr.Classifier(loss=kind, **PLAIN).fit(X, y)
        slopes = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
        bends = slopes > 0
    else:
        model = mr.Classifier(class_weight={1: 4}, **PLAIN).fit(X, y)
        chances, weights = model.predict_proba(X)[:, 1], 1 + 3 * y
        slopes, bends = weights * (chances - y), weights * chances * (1 - chances)
    bread = np.linalg.inv(design.T * bends @ design)
    sandwich = bread @ (design.T * slopes**2 @ design) @ bread
    table = mr.coefficient_table(model, X, y)
    assert_allclose(table["robust_std_error"], np.sqrt(sandwich.diagonal()), rtol=1e-6)
    assert kind == "huber" or set(table["method"]) == {"robust"}


def test_the_posterior_of_ridge_regression_is_the_textbooks(rng):
    X = rng.normal(size=(20, 3)) * [1, 10, 100] + 5
    y = X[:, 0] + 2 * rng.normal(size=20)
    model = mr.Regressor(regularizer=mr.L2(prior_scale=0.5, noise_scale=2, exclude=[2])).fit(X, y)
    design = np.column_stack([np.ones(20), X])
    prior = np.diag([0, *(X.std(axis=0)[:2] / 0.5) ** 2, 0])
    covariance = np.linalg.inv(design.T @ design / 4 + prior)
    posterior = mr.laplace_posterior(model, X, y)
    assert_allclose(posterior.covariance, covariance, rtol=1e-8)
    assert_allclose(posterior.mean, covariance @ design.T @ y / 4, rtol=1e-8)
    with pytest.raises(ValueError, match="Give L2 that noise_scale"):
        mr.laplace_posterior(model.fit(X, 10 * y), X, 10 * y)


def test_the_laplace_posterior_is_close_to_the_true_one(rng):
    X = rng.normal(size=(200, 1))
    y = rng.random(200) < expit(X[:, 0])
    model = mr.Classifier(mr.Linear(False), regularizer=mr.L2(prior_scale=0.3), encoder=None).fit(
        X, y
    )
    grid = np.linspace(-1, 3, 2001)
    logs = -np.logaddexp(0, -(2 * y - 1) * X[:, 0] * grid[:, None]).sum(axis=1) - grid**2 / 0.18
    true_variance = np.cov(grid, aweights=np.exp(logs - logs.max()))
    assert mr.laplace_posterior(model, X, y).covariance.item() == pytest.approx(
        true_variance, rel=0.03
    )


def test_with_a_weak_prior_levels_compare_as_they_do_without_one(frame, score, rng):
    frame["size"] = pd.Categorical(rng.choice(["S", "M", None], ROWS), ["S", "M"], ordered=True)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(ROWS), "D")
    frame.loc[:20, "colour"], frame.loc[280:, "day"] = None, None
    y = score + rng.normal(size=ROWS)
    weak, plain = (
        mr.coefficient_table(mr.Regressor(regularizer=choice).fit(frame, y), frame, y)
        for choice in (mr.L2(1e-8), None)
    )
    assert weak["term"].to_list() == plain["term"].to_list()
    assert_allclose(weak["estimate", "std_error"], plain["estimate", "std_error"], rtol=1e-3)
    assert (weak["method"][0], weak["p_value"].count()) == ("posterior", 0)


def test_columns_that_repeat_each_other_get_no_errors(rng):
    X, y = rng.normal(size=(50, 2)), rng.normal(size=50)
    wide = np.column_stack([X, 1000 * X[:, 1]])
    table = mr.coefficient_table(mr.Regressor(**PLAIN).fit(wide, y), wide, y)
    assert table["method"].to_list() == ["classical"] * 2 + ["not identified"] * 2
    assert_allclose(table["std_error"][:2], sm.OLS(y, sm.add_constant(X)).fit().bse[:2])


@pytest.mark.filterwarnings("ignore:No minimiser")
@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ({"hypothesis": mr.MLP(2), "max_iter": 2}, "network"),
        ({"loss": "hinge"}, "not smooth"),
        ({"regularizer": mr.L1(0.01)}, "L1 selects columns"),
        ({"max_columns": 1}, "selected on these rows"),
        ({"loss": "squared_hinge", "regularizer": mr.L2(0.1)}, "only if the loss is a likelihood"),
        ({"loss": "exponential", "regularizer": None}, "without bound"),
        ({"solver": mr.GD(steps=2), "regularizer": mr.L2(0.01)}, "use an exact solver"),
    ],
)
def test_it_says_where_errors_do_not_apply(pieces, message, rng):
    X = rng.normal(size=(100, 2))
    with pytest.raises(ValueError, match=f"do not apply: .*{message}"):
        mr.coefficient_table(mr.Classifier(**pieces).fit(X, y := X[:, 0] > 0), X, y)


def test_other_rows_than_those_of_the_fit_are_refused(frame, score, rng):
    y = score + rng.normal(size=ROWS)
    with pytest.raises(ValueError, match="not the optimum for these rows"):
        mr.coefficient_table(mr.Regressor(**PLAIN).fit(frame, y), frame[:200], y[:200])
    with pytest.raises(ValueError, match="had 300 rows, and these are 200"):
        mr.coefficient_table(mr.Regressor().fit(frame, y), frame[:200], y[:200])


@pytest.mark.parametrize(
    "pieces",
    [
        {},
        {"regularizer": mr.L1()},
        {"regularizer": [mr.L2(), mr.Bounds(lower=-1e6)]},
        {"solver": mr.SGD()},
    ],
)
def test_a_strength_that_minrisk_chose_is_left_out_of_the_table(pieces, frame, design, score, rng):
    y = score + rng.normal(size=ROWS)
    model, shuffled = mr.Regressor(**pieces).fit(frame, y), frame.iloc[:, ::-1].assign(leak=y)
    table = mr.coefficient_table(model, shuffled, y, robust=False)
    assert set(table["fit"]) == {"unpenalized"}
    assert_matches(table, sm.OLS(y, design).fit())


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
def test_a_tuned_strength_is_no_prior_where_it_matters(rng):
    X = rng.normal(size=(200, 30))
    y = 0.25 * X[:, 0] + rng.normal(size=200)
    with pytest.raises(ValueError, match=r"would lie outside.*State a prior"):
        mr.laplace_posterior(mr.Regressor().fit(X, y), X, y)
    with pytest.raises(ValueError, match=r"too few to tell 30 weights apart.*State a prior"):
        mr.coefficient_table(mr.Regressor().fit(X[:25], y[:25]), X[:25], y[:25])


def test_overdispersed_counts_get_robust_errors_and_no_posterior(rng):
    X, exposure = rng.normal(size=(400, 2)), rng.uniform(1, 5, 400)
    y = 6 * rng.poisson(exposure * np.exp(X[:, 0] / 2))
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), exposure=exposure).fit(scale="X2")
    model = mr.Regressor(loss="poisson", regularizer=None).fit(X, y, exposure=exposure)
    table = mr.coefficient_table(model, X, y, exposure=exposure)
    assert_allclose(table["std_error"], peer.bse, rtol=0.2)
    model.set_params(regularizer=mr.L2(1e-4)).fit(X, y, exposure=exposure)
    with pytest.raises(ValueError, match=f"vary {peer.scale:.2g} times as much.*regularizer=None"):
        mr.coefficient_table(model, X, y, exposure=exposure)


@pytest.mark.parametrize("level", [-3, 0, 4])
def test_true_poisson_counts_mostly_keep_their_classical_errors(level, rng):
    methods = []
    for _ in range(10):
        X = rng.normal(size=(300, 2))
        y = rng.poisson(np.exp(level + X[:, 0]))
        model = mr.Regressor(loss="poisson", regularizer=None).fit(X, y)
        methods += mr.coefficient_table(model, X, y)["method"].to_list()
    assert methods.count("classical") >= 0.7 * len(methods)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("prior", [mr.L2(0.1), mr.L2(prior_scale=2, noise_scale=1.1)], ids=repr)
def test_a_bound_that_is_not_reached_leaves_the_posterior_as_it_is(prior, order, rng):
    X = rng.normal(size=(ROWS, 2))
    y = X[:, 0] + rng.normal(size=ROWS)
    free, bounded = (
        mr.laplace_posterior(mr.Regressor(regularizer=pieces, tol=1e-12).fit(X, y), X, y)
        for pieces in (prior, [prior, mr.Bounds(lower=-50)][::order])
    )
    assert_allclose(bounded.covariance, free.covariance, rtol=1e-5)
