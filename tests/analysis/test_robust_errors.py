import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, stats
from scipy.special import expit

import minrisk as mr

PLAIN = {"regularizer": None, "tol": 1e-12}


def table_of(model, X, y, robust=None, **extras):
    return mr.coefficient_table(model.fit(X, y, **extras), X, y, robust=robust, **extras)


def panel(rng, firms=40, years=15):
    """Within a firm the slope is 1. Across firms it is negative."""
    firm = np.repeat(np.arange(firms), years)
    level = rng.normal(size=firms)[firm]
    x = level + 0.5 * rng.normal(size=len(firm))
    y = x - 3 * level + rng.normal(size=len(firm))
    return pd.DataFrame({"x": x, "firm": [f"f{k}" for k in firm], "y": y})


@pytest.mark.parametrize("units", [60, 12, 300])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_least_squares_has_the_errors_of_leaving_each_unit_out(units, is_weighted, rng):
    rows = 60 if units < 300 else 1200
    X, weights = rng.normal(size=(rows, 2)), rng.lognormal(size=rows) ** is_weighted
    y, groups = X[:, 0] + np.exp(X[:, 1]) * rng.normal(size=rows), np.arange(rows) % units
    extras = {"sample_weight": weights, "groups": groups if units < rows else None}
    table = table_of(mr.Regressor(**PLAIN), X, y, robust=True, **extras)

    def solve(kept):
        roots = np.sqrt(weights[kept])
        return np.linalg.lstsq(roots[:, None] * sm.add_constant(X)[kept], roots * y[kept])[0]

    moves = np.array([solve(groups != k) - solve(groups >= 0) for k in range(units)])
    expected = np.sqrt((1 - 1 / units) * np.square(moves).sum(axis=0))
    assert_allclose(table["std_error"], expected, rtol=1e-6 if units < 300 else 5e-3)
    margins = table["std_error"] * stats.t.isf(0.025, table["df"])
    assert_allclose(table["upper"] - table["estimate"], margins)
    assert (table["df"] < units).all()


@pytest.mark.parametrize("kind", [mr.Regressor, mr.Classifier])
@pytest.mark.parametrize("regularizer", [None, "auto"])
def test_the_scale_of_sampling_weights_never_matters(kind, regularizer, rng):
    X, weights = rng.normal(size=(200, 2)), rng.lognormal(size=200)
    y, model = 1 * (X[:, 0] + rng.logistic(size=200) > 0), kind(regularizer=regularizer)
    tables = [table_of(model, X, y, sample_weight=scale * weights) for scale in (1e-4, 1e5)]
    assert_allclose(tables[0][:, 1:7], tables[1][:, 1:7], rtol=1e-3)
    assert set(tables[0]["method"]) == {"robust"}
    whole = table_of(model, X, y, sample_weight=np.round(1e5 * weights))
    assert_allclose(whole[:, 1:6], tables[0][:, 1:6], rtol=0.01, atol=1e-4)


def test_the_trials_of_shares_are_no_copies_of_them(rng):
    X, trials = rng.normal(size=(400, 1)), rng.integers(100, 400, 400)
    successes = rng.binomial(trials, expit(X[:, 0]))
    outcomes = np.column_stack([successes, trials - successes])
    peer = sm.GLM(outcomes, sm.add_constant(X), sm.families.Binomial()).fit()
    for robust, tolerance in ((False, 1e-5), (None, 0.15), (True, 0.15)):
        model = mr.Regressor(loss="logistic", **PLAIN)
        table = table_of(model, X, successes / trials, robust, sample_weight=trials)
        assert_allclose(table["std_error"], peer.bse, rtol=tolerance)


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
def test_even_noise_keeps_the_classical_errors_and_uneven_noise_does_not(rng):
    X, noise = rng.normal(size=(1000, 2)), rng.normal(size=1000)
    assert set(table_of(mr.Regressor(), X, noise)["method"]) == {"classical"}
    assert set(table_of(mr.Regressor(), X, noise * X[:, 0])["method"]) == {"robust"}
    assert set(table_of(mr.Regressor(), X, noise * X[:, 0], False)["method"]) == {"classical"}


@pytest.mark.parametrize("column", ["three treated", "long tail"])
def test_uneven_noise_is_noticed_where_a_few_rows_carry_the_term(column, rng):
    held = []
    for _ in range(80):
        x = rng.lognormal(size=60) if column == "long tail" else 0.3 + (np.arange(60) < 3)
        row = table_of(mr.Regressor(**PLAIN), x[:, None], x + x * rng.normal(size=60))[1]
        held.append(row["lower"][0] < 1 < row["upper"][0])
    assert np.mean(held) > 0.87


def test_huber_with_groups_has_about_the_plain_sandwich(rng):
    X, groups = rng.normal(size=(600, 2)), np.arange(600) % 40
    model = mr.Regressor(loss="huber", **PLAIN)
    table = table_of(model, X, X[:, 0] + rng.standard_t(3, 600), groups=groups)
    assert_allclose(table["std_error"], table["robust_std_error"], rtol=0.1)


def test_intervals_allow_for_the_bias_of_a_logistic_model_of_many_columns(rng):
    held = []
    for _ in range(40):
        X = rng.normal(size=(200, 25))
        row = table_of(mr.Classifier(**PLAIN), X, 2 * X[:, 0] + rng.logistic(size=200) > 0)[1]
        held.append(row["lower"][0] < 2 < row["upper"][0])
    assert np.mean(held) > 0.9


def test_several_labels_each_have_their_rows(rng):
    X = rng.normal(size=(300, 1))
    labels = 1 * (X * [1, -2] + rng.logistic(size=(300, 2)) > 0)
    peers = [sm.Logit(own, sm.add_constant(X)).fit(disp=False).params for own in labels.T]
    assert_allclose(table_of(mr.Classifier(), X, labels)["estimate"], np.ravel(peers), rtol=1e-3)


def test_shops_with_series_of_their_own_are_the_independent_units(rng):
    x, y = signal.lfilter([1], [1, -0.8], rng.normal(size=(2, 30, 12))).reshape(2, -1)
    X = pd.DataFrame({"x": x, "shop": np.repeat([f"s{k}" for k in range(30)], 12)})
    by_time = table_of(mr.Regressor(**PLAIN), X, y, time=np.arange(360) % 12)
    by_shop = table_of(mr.Regressor(**PLAIN), X, y, groups=X.shop)
    assert by_time["std_error"][1] == pytest.approx(by_shop["std_error"][1])


@pytest.mark.filterwarnings("ignore:No minimiser")
@pytest.mark.parametrize("regularizer", [None, "auto"])
def test_a_separated_first_level_is_no_reference(regularizer, rng):
    X = pd.DataFrame({"g": rng.choice(list("abcd"), 400)})
    y = rng.poisson(3, 400) * (X.g != "a")
    table = table_of(mr.Regressor(loss="poisson", regularizer=regularizer), X, y, robust=True)
    assert table.filter(method="separated")["term", "against"].rows() == [("g=a", "b")]
    means = np.log(y.groupby(X.g).mean()[1:]).to_numpy()
    assert_allclose(table["estimate"].drop_nulls(), [means[0], *means[1:] - means[0]], atol=1e-5)


def test_a_level_of_one_row_keeps_an_interval_among_robust_ones(rng):
    X = pd.DataFrame({"x": rng.normal(size=200), "g": ["a"] * 199 + ["b"]})
    y = rng.normal(size=200)
    robust, classical = (table_of(mr.Regressor(**PLAIN), X, y, way) for way in (True, False))
    assert robust["upper"][2] == pytest.approx(classical["upper"][2], rel=0.02)


def test_the_table_remembers_the_groups_or_asks_for_them(rng):
    rows = panel(rng)
    named = mr.Regressor(**PLAIN).fit(rows, "y", groups="firm")
    given = table_of(unnamed := mr.Regressor(**PLAIN), rows[["x"]], rows.y, groups=rows.firm)
    assert_allclose(mr.coefficient_table(named, rows, "y")["std_error"], given["std_error"])
    with pytest.raises(ValueError, match="Give groups= here too"):
        mr.coefficient_table(unnamed, rows[["x"]], rows.y)


@pytest.mark.parametrize("regularizer", [None, "auto"])
def test_groups_that_are_declared_nominal_are_fixed_effects(regularizer, rng, tmp_path):
    (rows := panel(rng)).to_csv(path := tmp_path / "firms.csv", index=False)
    roles = {"nominal": "firm", "group": "firm", "hypothesis": "linear", "holdout": 0}
    from_a_file = mr.fit_file(path, "y", regularizer=regularizer, **roles).coefficients()
    model = mr.Regressor(regularizer=regularizer, encoder=mr.TableEncoder(nominal="firm"))
    from_python = mr.coefficient_table(model.fit(rows, "y", groups="firm"), rows, "y")
    within = rows[["x", "y"]] - rows.groupby("firm")[["x", "y"]].transform("mean")
    peer = sm.OLS(within.y, within.x).fit(
        cov_type="cluster", cov_kwds={"groups": np.arange(600) // 15}
    )
    for table in (from_a_file, from_python):
        assert table["estimate"][1] == pytest.approx(peer.params["x"], rel=1e-4)
        assert table["std_error"][1] == pytest.approx(peer.bse["x"], rel=0.05)
        assert table["method"][2:].to_list().count("too few units") > 30


def test_a_fit_for_inference_pools_no_levels(rng):
    rows = panel(rng, 700, 3)
    within = rows[["x", "y"]] - rows.groupby("firm")[["x", "y"]].transform("mean")
    slope = within.x @ within.y / (within.x @ within.x)
    assert mr.Regressor(**PLAIN).fit(rows, "y").coef_[0] == pytest.approx(slope, rel=1e-4)
    with pytest.warns(mr.DataWarning, match="pooled"):
        tuned = mr.Regressor().fit(rows, "y")
    table = mr.coefficient_table(tuned, rows, "y", robust=False)
    assert table["estimate"][1] == pytest.approx(slope, rel=1e-4)


@pytest.mark.filterwarnings("ignore:No minimiser")
@pytest.mark.parametrize("regularizer", [None, "auto"])
@pytest.mark.parametrize("family", [sm.families.Poisson(), sm.families.Binomial()])
def test_separated_levels_leave_the_other_rows_of_a_table_too_large_for_firth(
    family, regularizer, rng, monkeypatch
):
    monkeypatch.setattr("minrisk.analysis.inference.described_fit.MAX_FIRTH_COST", 1e5)
    X = pd.DataFrame({"x": rng.normal(size=900), "g": rng.choice(list("abcde"), 900)})
    X.loc[:2, "g"], is_binary = "f", isinstance(family, sm.families.Binomial)
    y = rng.poisson(np.exp(X.x / 2)) * ~X.g.isin(["c", "f"])
    y, kind = (np.minimum(y, 1), mr.Classifier) if is_binary else (y, mr.Regressor)
    model = kind(loss="logistic" if is_binary else "poisson", regularizer=regularizer)
    table = table_of(model, X, y, robust=False)
    separated = table.filter(method="separated")
    assert separated["term"].to_list() == ["g=c", "g=f"]
    assert separated["estimate", "p_value"].count().row(0) == (0, 0)
    rest = ~X.g.isin(["c", "f"])
    design = sm.add_constant(pd.get_dummies(X[rest], drop_first=True, dtype=float))
    peer, table = sm.GLM(y[rest], design, family).fit(), table.filter(method="classical")
    assert_allclose(table["estimate", "std_error"], np.c_[peer.params, peer.bse], rtol=1e-4)


@pytest.mark.filterwarnings("ignore:No minimiser")
def test_a_class_that_a_level_lacks_separates_only_its_own_weight(rng):
    X, y = pd.DataFrame({"g": rng.choice(list("abc"), 600)}), rng.integers(3, size=600)
    y[(X.g == "b") & (y == 2)] = 0
    table = table_of(mr.Classifier(regularizer=None), X, y)
    assert table.filter(method="separated")["class", "term"].rows() == [(2, "g=b")]
    counts = pd.crosstab(X.g, y)
    odds = np.log(counts[1] / counts[0])
    assert table["estimate"][1] == pytest.approx(odds["b"] - odds["a"], rel=1e-4)


def test_a_series_has_wide_enough_intervals_in_any_order_of_rows(rng):
    held = []
    for _ in range(40):
        x, y = signal.lfilter([1], [1, -0.8], rng.normal(size=(2, 400)))
        X = pd.DataFrame({"x": x, "day": pd.date_range("2020", periods=400), "y": y})
        X = X.sample(frac=1, random_state=rng)
        table = mr.coefficient_table(mr.Regressor(**PLAIN).fit(X, "y"), X, "y")
        held.append(table["p_value"][1] > 0.05)
    assert np.mean(held) > 0.85  # The classical ones hold 64%.
