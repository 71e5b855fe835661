"""Covariance matrices and joint tests, against statsmodels and the coefficient table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import minrisk as mr
from likelihoods import CASES, PLAIN, fitted, patients, peer_fit


@pytest.fixture
def table(rng):
    return patients(rng)


def errors(found):
    return np.sqrt(found.matrix.diagonal())


@pytest.mark.parametrize("case", CASES)
def test_classical_covariances_and_tests_are_statsmodels(table, case):
    model, X, y, roles = fitted(table, case)
    peer, options = peer_fit(table, case, model), {"robust": False, **roles}
    found = mr.coefficient_covariance(model, X, y, **options)
    count = 5 if case == "ordinal" else len(found.terms)  # Its cut points have other coordinates.
    expected = np.asarray(peer.cov_params())[:count, :count]
    scales = np.sqrt(np.outer(*[expected.diagonal()] * 2))
    assert_allclose(found.matrix[:count, :count] / scales, expected / scales, atol=3e-4)

    tested = [name.startswith(("arm", "age")) for name in found.terms]
    is_f = case in ("squared", "gamma", "tweedie")
    test = peer.wald_test(np.eye(len(tested))[tested], use_f=is_f, scalar=True)
    ours = mr.joint_test(model, X, y, ["arm", "age"], **options)
    assert (ours.df, ours.distribution) == (sum(tested), "F" if is_f else "chi2")
    assert_allclose([ours.statistic, ours.p_value], [test.statistic, test.pvalue], rtol=5e-3)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("options", [{"robust": True}, {"groups": np.arange(400) % 11}])
def test_robust_ones_agree_with_the_table(table, case, options):
    model, X, y, roles = fitted(table, case)
    rows = mr.coefficient_table(model, X, y, **options, **roles)
    found = mr.coefficient_covariance(model, X, y, **options, **roles)
    assert (found.terms, found.method) == (rows["term"].to_list(), "robust")
    assert_allclose(errors(found), rows["std_error"], rtol=1e-8)
    assert_allclose(found.estimates, rows["estimate"])
    if case != "softmax":
        p_value = mr.joint_test(model, X, y, "dose", **options, **roles).p_value
        assert_allclose(p_value, rows.filter(term="dose")["p_value"], rtol=1e-5)
    own = [name.startswith("arm") for name in found.terms]
    wald = found.estimates[own] @ np.linalg.solve(found.matrix[own][:, own], found.estimates[own])
    test = mr.joint_test(model, X, y, "arm", **options, **roles)
    assert_allclose(test.statistic * test.df, wald, rtol=1e-7)
    assert test.denominator_df < (10 if "groups" in options else np.inf)


def test_robust_covariances_are_hc3_and_the_jackknife_of_groups(table):
    model, X, y, _ = fitted(table, "squared")
    peer = peer_fit(table, "squared", model)
    found = mr.coefficient_covariance(model, X, y, robust=True)
    assert_allclose(np.asarray(found), peer.cov_HC3 * 399 / 400, rtol=1e-6)
    groups, design = np.arange(400) % 8, peer.model.exog
    moves = [np.linalg.lstsq(design[groups != g], y[groups != g])[0] for g in range(8)]
    moves = np.array(moves) - peer.params.to_numpy()
    found = mr.coefficient_covariance(model, X, y, groups=groups)
    assert_allclose(found.matrix, moves.T @ moves * 7 / 8, rtol=1e-5)


def test_balanced_groups_give_hotellings_test(rng):
    """With the same design in each group, the groups' own estimates are a normal sample."""
    X, groups = np.tile(rng.normal(size=(12, 3)), (9, 1)), np.arange(9).repeat(12)
    y = (X * rng.normal(0.5, 1, (9, 3))[groups]).sum(axis=1) + rng.normal(size=108)
    own = np.linalg.lstsq(sm.add_constant(X[:12]), y.reshape(9, 12).T)[0][1:].T
    squared = 9 * own.mean(axis=0) @ np.linalg.solve(np.cov(own.T), own.mean(axis=0))
    test = mr.joint_test(mr.Regressor(**PLAIN).fit(X, y), X, y, [0, 1, 2], groups=groups)
    assert_allclose(test.statistic * 3, squared)
    critical = stats.f.isf(0.05, 3, test.denominator_df)
    assert_allclose(critical, stats.f.isf(0.05, 3, 6) * 8 / 6, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("drop_reference", [True, False])
def test_a_test_is_that_of_the_model_without_the_columns(table, drop_reference):
    """With a spline, gaps, an interaction, and a column that repeats one level."""
    X = table[["arm", "age", "dose"]].assign(copy=1.0 * (table.arm == "c"))
    X.loc[:30, "age"] = np.nan
    options = {"splines": "age", "interactions": [("age", "arm")], "drop_reference": drop_reference}
    model = mr.Regressor(encoder=mr.TableEncoder(**options), **PLAIN).fit(X, y := table.squared)
    design = np.c_[np.ones(400), model.encoder_.transform(X)]
    names = ["", *model.encoder_.get_feature_names_out()]
    for column, mark in ("age", "age"), ("arm", "arm"), ("age:arm", ":"):
        rest = design[:, [mark not in name for name in names]]
        statistic, p_value, df = sm.OLS(y, design).fit().compare_f_test(sm.OLS(y, rest).fit())
        test = mr.joint_test(model, X, y, column, robust=False)
        assert_allclose([test.statistic, test.p_value, test.df], [statistic, p_value, df], 1e-6)
        assert mr.joint_test(model, X, y, column, robust=True).df == df
    with pytest.raises(ValueError, match="'copy' cannot be told"):
        mr.joint_test(model, X, y, "copy")
    found = mr.coefficient_covariance(model, X, y)
    assert np.isnan(found.matrix[found.terms.index("copy")]).all()
    assert np.isfinite(errors(found)[found.terms.index("dose")])


def test_units_and_origins_do_not_change_a_test(table):
    def statistic(X):
        model = mr.Regressor(encoder=mr.TableEncoder(interactions=[("age", "dose")]), **PLAIN)
        return mr.joint_test(model.fit(X, table.squared), X, table.squared, ["age", "dose"])

    X = table[["age", "dose"]]
    assert_allclose(statistic(X * [1e6, 1] + [1e9, 2]).statistic, statistic(X).statistic, 1e-6)


def test_whole_weights_count_as_repeated_rows(table, rng):
    copies = rng.integers(1, 4, 400)
    long = table.loc[table.index.repeat(copies)]
    found = []
    for rows, roles in (table, {"sample_weight": copies}), (long, {}):
        X, y = rows[["arm", "age"]], rows.squared
        model, roles = mr.Regressor(**PLAIN).fit(X, y, **roles), roles | {"robust": True}
        test = mr.joint_test(model, X, y, "arm", **roles)
        found.append([test.statistic, test.denominator_df, test.p_value])
    assert_allclose(*found, rtol=1e-6)


def test_several_targets_have_related_noise(table, rng):
    X, Y = table[["age", "dose"]], np.c_[table.squared, 5 * table.squared + rng.normal(size=400)]
    found = mr.coefficient_covariance(mr.Regressor(**PLAIN).fit(X, Y), X, Y, robust=False)
    design = sm.add_constant(X).to_numpy()
    residuals = Y - design @ np.linalg.lstsq(design, Y)[0]
    expected = np.kron(residuals.T @ residuals / 397, np.linalg.inv(design.T @ design))
    assert_allclose(found.matrix, expected, rtol=1e-6)
    assert found.to_frame().columns[:2] + found.outputs[2:4] == ["term", "0: (intercept)", 0, 1]

    Y = np.c_[table.poisson, table.poisson + rng.poisson(1, 400)]
    model = mr.Regressor(loss="poisson", **PLAIN).fit(X, Y)
    assert mr.joint_test(model, X, Y, "age").method == "robust"
    with pytest.raises(ValueError, match="several outputs are related"):
        mr.joint_test(model, X, Y, "age", robust=False)


def test_penalties_are_treated_as_in_the_table(table):
    plain, X, y, _ = fitted(table, "logistic")
    tuned = mr.joint_test(mr.Classifier(random_state=0).fit(X, y), X, y, "arm")
    assert tuned.fit == "unpenalized"
    assert_allclose(tuned.statistic, mr.joint_test(plain, X, y, "arm").statistic, rtol=1e-3)
    model = mr.Classifier(regularizer=mr.L2(0.1)).fit(X, y)
    found = mr.coefficient_covariance(model, X, y)
    assert found.method == "posterior"
    assert_allclose(errors(found), mr.coefficient_table(model, X, y)["std_error"])
    with pytest.raises(ValueError, match="posterior, which has no tests"):
        mr.joint_test(model, X, y, "arm")


def test_fixed_effects(rng):
    firm = np.arange(150).repeat(4)
    X = pd.DataFrame({"firm": firm.astype(str), "a": rng.normal(size=600), "b": rng.random(600)})
    y = rng.normal(size=150)[firm] / 4 + X.a / 9 + rng.normal(size=600)
    model = mr.Regressor(encoder=mr.TableEncoder(nominal="firm"), **PLAIN).fit(X, y)
    peer = smf.ols("y ~ firm + a + b", X.assign(y=y)).fit()
    for columns, formula in (["a", "b"], "y ~ firm"), ("firm", "y ~ a + b"):
        test = mr.joint_test(model, X, y, columns, robust=False)
        expected = peer.compare_f_test(smf.ols(formula, X.assign(y=y)).fit())
        assert_allclose([test.statistic, test.p_value, test.df], expected, rtol=1e-5)
    for options in {"robust": True}, {"groups": firm}:
        rows = mr.coefficient_table(model, X, y, **options)
        found = mr.coefficient_covariance(model, X, y, **options)
        assert_allclose(errors(found), rows["std_error"].to_numpy(), rtol=1e-6)
        p_value = mr.joint_test(model, X, y, "a", **options).p_value
        assert_allclose(p_value, rows.filter(term="a")["p_value"], rtol=1e-4)
    with pytest.raises(ValueError, match="single groups or periods determine"):
        mr.joint_test(model, X, y, "firm", groups=np.minimum(firm * 4 + np.arange(600) % 4, 400))


def test_refusals(table):
    model, X, y, _ = fitted(table, "squared")
    with pytest.raises(ValueError, match=r"4 weights needs more groups or periods .* there are 4"):
        mr.joint_test(model, X, y, ["arm", "age", "dose"], groups=np.arange(400) % 4)
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        mr.joint_test(model, X, y, "agee")
    with pytest.raises(ValueError, match="at least one column"):
        mr.joint_test(model, X, y, [])
    with pytest.raises(ValueError, match="not the optimum"):
        mr.joint_test(model, X[:100], y[:100], "age")
    dropped = mr.Regressor(encoder=mr.TableEncoder(drop="age"), **PLAIN).fit(X, y)
    with pytest.raises(ValueError, match="'age' has no weights"):
        mr.joint_test(dropped, X, y, "age")
    network = mr.Regressor(mr.MLP([2]), solver=mr.Adam(epochs=1), intervals=False).fit(X, y)
    for call in (
        lambda: mr.coefficient_covariance(network, X, y),
        lambda: mr.joint_test(network, X, y, "age"),
        lambda: mr.marginal_effects(network, X, y),
        lambda: mr.column_effect(network, X, "age", y=y),
    ):
        with pytest.raises(ValueError, match="a network's weights"):
            call()


def test_a_robust_test_holds_its_level_with_few_uneven_groups(rng):
    groups, p_values = rng.choice(10, 120, p=np.arange(3, 13) / 75), []
    X = rng.normal(size=(120, 3)) + rng.normal(size=(10, 3))[groups]
    for _ in range(150):
        y = rng.normal(size=120) + rng.normal(size=10)[groups]
        model = mr.Regressor(regularizer=None, encoder=None, intervals=False).fit(X, y)
        p_values.append(mr.joint_test(model, X, y, [0, 1, 2], groups=groups).p_value)
    assert np.mean(np.less(p_values, 0.05)) < 0.085
    assert np.mean(np.less(p_values, 0.5)) > 0.3


@pytest.mark.filterwarnings("ignore:These rows have drifted")
def test_under_separation_all_describe_firths_fit(table):
    X, y = table[["arm", "age"]], table.logistic * (table.arm != "c")
    with pytest.warns(UserWarning, match="without bound"):
        model = mr.Classifier(**PLAIN).fit(X, y)
    rows, test = mr.coefficient_table(model, X, y), mr.joint_test(model, X, y, "age")
    assert (test.method, test.fit, test.distribution) == ("profile", "firth", "chi2")
    assert_allclose(test.p_value, rows["p_value"][-1], rtol=1e-4)
    assert mr.joint_test(model, X, y, "arm").p_value < 1e-12
    assert_allclose(errors(mr.coefficient_covariance(model, X, y)), rows["std_error"])
    firth = mr.Classifier(regularizer=mr.Firth()).fit(X, y)
    high, low = (firth.predict_proba(X.assign(arm=arm))[:, 1].mean() for arm in "ca")
    effects = mr.marginal_effects(model, X, y)
    assert effects["fit", "estimate"].row(1) == ("firth", pytest.approx(high - low, rel=1e-4))
