"""The coefficient table of Cox's model, and the test of proportional hazards.

The figures from R are those of `coxph` and `cox.zph` in its package survival 3.8, on these rows.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import minrisk as mr
from survival_cases import follow_up, risk_sets, roles

INPUTS = ["a", "b", "c"]


def fitted(frame, regularizer=None, encoder="auto", **arguments):
    model = mr.Survival(regularizer=regularizer, encoder=encoder, tol=1e-12)
    return model.fit(frame, "time", **roles(frame), **arguments)


def table_of(frame, robust=None, **arguments):
    model = fitted(frame, **arguments)
    return mr.coefficient_table(model, frame, "time", robust=robust, **arguments)


def hazards_test_of(frame, **options):
    return mr.proportional_hazards_test(fitted(frame), frame, "time", **options)


@pytest.fixture(scope="module")
def everything():
    """Ties, late entry, strata, an offset, a category, an interaction and sampling weights."""
    rng = np.random.default_rng(2)
    frame = follow_up(rng, late=True, strata=3)
    frame = frame.assign(k=rng.choice(list("xyz"), 200), o=rng.normal(size=200) / 3)
    frame["w"] = rng.uniform(0.5, 2, 200)
    encoder = mr.TableEncoder(interactions=[("a", "b")])
    model = fitted(frame, encoder=encoder, offset="o", sample_weight="w")
    return model, frame, rng.integers(30, size=200)


def test_the_table_is_that_of_r(everything):
    model, frame, groups = everything
    table = mr.coefficient_table(model, frame, "time", robust=False)
    assert table["term"].to_list() == [*INPUTS, "k=y", "k=z", "a:b"]
    in_r = {
        "estimate": [0.598392, -0.03801081, -1.252473, -0.02242608, 0.1121588, -0.0002585098],
        "std_error": [0.402669, 0.008650679, 1.023395, 0.2184814, 0.2191844, 0.007833708],
        "robust_std_error": [0.3514982, 0.007772889, 0.9553959, 0.2131181, 0.2013806, 0.006970762],
        "log_likelihood": -402.481054,
        "aic": 2 * 402.481054 + 12,
    }
    for name, values in in_r.items():
        assert_allclose(table[name], values, rtol=1e-5)
    assert_allclose(table["ratio_lower"], np.exp(table["estimate"] - 1.959964 * table["std_error"]))
    assert set(mr.coefficient_table(model, frame, "time")["method"]) == {"robust"}
    clustered = mr.coefficient_table(model, frame, "time", groups=groups)["robust_std_error"]
    in_r = [0.3245864, 0.007872671, 0.7718035, 0.1880556, 0.2017792, 0.006134149]
    assert_allclose(clustered, in_r, rtol=1e-5)


@pytest.mark.parametrize(
    ("transform", "in_r"),
    [
        ("km", [0.6734847, 1.759707, 1.315031, 3.505703, 0.4755706, 7.230846]),
        ("rank", [0.5045900, 1.748989, 2.089520, 3.915973, 0.3407163, 8.090931]),
        ("identity", [0.3832791, 2.991499, 2.420784, 4.458301, 0.1186073, 9.929082]),
        ("log", [0.7450367, 2.091705, 1.132512, 3.879393, 0.4814282, 7.954101]),
    ],
)
def test_the_test_is_that_of_r(everything, transform, in_r):
    model, frame, _ = everything
    found = mr.proportional_hazards_test(model, frame, "time", transform=transform, robust=False)
    assert found["column"].to_list() == [*INPUTS, "k", "a:b", "(all)"]
    assert found["df"].to_list() == [1, 1, 1, 2, 1, 6]
    assert_allclose(found["statistic"], in_r, rtol=1e-5)


def test_errors_are_those_of_statsmodels(rng):
    frame = follow_up(rng, strata=3)
    known = frame["time"], frame[INPUTS], frame["event"]
    peer, table = PHReg(*known, strata=frame["site"], ties="efron").fit(), table_of(frame)
    assert table["method"].to_list() == ["classical"] * 3
    assert_allclose(table["p_value"], peer.pvalues, rtol=1e-4)
    assert_allclose(table["lower", "upper"], peer.conf_int(), rtol=1e-5)
    assert_allclose(table["log_likelihood"], peer.llf)


def test_the_tables_of_rossi_and_of_lifelines(rng):
    rossi = pytest.importorskip("lifelines.datasets").load_rossi()
    table = table_of(rossi.rename(columns={"week": "time", "arrest": "event"}), robust=False)
    # Fox and Weisberg, "Cox proportional-hazards regression for survival data in R".
    published = [0.1914, 0.0220, 0.3080, 0.2122, 0.3819, 0.1958, 0.0286]
    assert_allclose(table["std_error"], published, atol=6e-5)
    # Its residuals are Breslow's, so there are no ties.
    frame, peer = follow_up(rng, ties=False), pytest.importorskip("lifelines").CoxPHFitter()
    peer.fit(frame.assign(g=np.arange(200) // 4), "time", "event", cluster_col="g")
    table = table_of(frame, groups=np.arange(200) // 4)
    assert_allclose(table["robust_std_error"], peer.standard_errors_, rtol=1e-3)
    assert_allclose(table["aic"], peer.AIC_partial_)


@pytest.mark.parametrize("size", [1, 10])
def test_the_robust_error_is_near_that_of_a_jackknife_by_new_fits(size, rng):
    frame, groups = follow_up(rng, 60 if size == 1 else 120, late=True), np.arange(120) // size
    groups, model = groups[: len(frame)], fitted(frame)
    moves = [fitted(frame[groups != g]).coef_ - model.coef_ for g in np.unique(groups)]
    exact = np.sqrt(np.square(moves).mean(axis=0) * (len(moves) - 1))
    table = table_of(frame, robust=True, groups=groups if size > 1 else None)
    assert_allclose(table["std_error"], exact, rtol=0.12)
    assert (table["std_error"] > table["robust_std_error"]).all()


@pytest.mark.parametrize("robust", [False, True])
def test_counts_are_repeated_rows(robust, rng):
    frame, counts = follow_up(rng, 80, ties=False, late=True, strata=2), rng.integers(0, 4, 80)
    repeated, model = frame.loc[frame.index.repeat(counts)], fitted(frame, sample_weight=counts)
    found, expected = table_of(frame, robust, sample_weight=counts), table_of(repeated, robust)
    for name in "std_error", "robust_std_error", "p_value", "aic":
        assert_allclose(found[name], expected[name], rtol=1e-4)
    for transform in "km", "rank":
        options = {"robust": robust, "transform": transform}
        found = mr.proportional_hazards_test(model, frame, "time", sample_weight=counts, **options)
        assert_allclose(found["statistic"], hazards_test_of(repeated, **options)["statistic"], 1e-4)


def test_cutting_a_subject_into_stretches_changes_nothing(rng):
    whole = follow_up(rng, late=True).assign(id=range(200))
    cut = whole[(whole["entry"] < 6) & (whole["time"] > 6)][::2]
    parts = [whole.drop(cut.index), cut.assign(time=6.0, event=0), cut.assign(entry=6.0)]
    results = []
    for frame in whole, pd.concat(parts):
        known = fitted(frame, groups="id"), frame, "time"
        table, test = mr.coefficient_table(*known), mr.proportional_hazards_test(*known)
        assert {*table["method"], *test["method"]} == {"robust"}
        results.append([*table["robust_std_error"], *test["statistic"]])
    assert_allclose(*results, rtol=1e-5)


def test_robust_errors_of_matched_pairs_allow_for_their_baselines(rng):
    """The plain sandwich of their rows has half the variance."""
    frame = follow_up(rng, 2000, ties=False, signal=0.3).assign(site=np.arange(2000) // 2)
    classical, robust = table_of(frame, robust=False), table_of(frame, robust=True)
    assert_allclose(robust["std_error"], classical["std_error"], rtol=0.1)
    assert_allclose(robust["robust_std_error"], classical["std_error"] / 2**0.5, rtol=0.1)
    by_pair = table_of(frame, groups=frame["site"].to_numpy())
    assert_allclose(by_pair["std_error"], classical["std_error"], rtol=0.1)


def test_what_is_constant_in_each_stratum_is_not_identified(rng):
    frame = follow_up(rng, strata=3, late=True)
    wider = frame.assign(beds=frame["site"] * 0.37 + 100, twin=frame["c"] + frame["site"])
    table, narrow = table_of(wider, robust=True), table_of(frame, robust=True)
    assert table["method"].to_list() == ["robust"] * 2 + ["not identified"] * 3
    assert table["ratio"].null_count() == 3
    for name in "estimate", "std_error", "aic":
        assert_allclose(table[name][:2], narrow[name][:2], rtol=1e-5)
    test = hazards_test_of(wider)
    assert test["df"].to_list() == [1, 1, 1, 0, 1, 3]
    assert test.row(3) == ("beds", None, 0, None, "not identified")
    assert_allclose(
        test["statistic"].drop_nulls()[[0, 1, 2, 4]], hazards_test_of(frame)["statistic"], 1e-5
    )
    with pytest.raises(ValueError, match="no column varies"):
        table_of(wider.drop(columns=[*INPUTS, "twin"]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::UserWarning")
@pytest.mark.parametrize("level", ["p", "r"])
def test_a_level_without_events_leaves_the_others_as_without_its_rows(level, rng):
    frame = follow_up(rng).assign(k=rng.choice(list("pqr"), 200))
    frame.loc[frame["k"] == level, "event"] = 0
    table, rest = table_of(frame, robust=False), frame[frame["k"] != level]
    assert table.filter(method="separated")["term"].to_list() == [f"k={level}"]
    for name in "estimate", "std_error", "robust_std_error":
        assert_allclose(table[name].drop_nulls(), table_of(rest, robust=False)[name], rtol=1e-4)
    assert table_of(frame, robust=True)["std_error"].null_count() == 1
    with pytest.raises(ValueError, match="mean score, which has no bound"):
        mr.column_effect(fitted(frame), frame, "a", y="time")
    found, expected = (hazards_test_of(one, transform="log") for one in (frame, rest))
    assert_allclose(found["statistic", "df"], expected["statistic", "df"], rtol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::UserWarning")
@pytest.mark.parametrize("rows", [12, 300])
def test_a_column_that_orders_all_events_is_refused(rows, rng):
    frame = follow_up(rng, rows, ties=False)
    with pytest.raises(ValueError, match="separation"):
        table_of(frame.assign(a=frame["time"]))


@pytest.mark.parametrize("strata", [2, 60])
def test_groups_cannot_measure_their_own_effects(strata, rng):
    frame, groups = follow_up(rng, 300, strata=strata), rng.integers(12, size=300)
    table = table_of(frame.assign(k=[f"h{g}" for g in groups]), groups=groups)
    assert table["method"].to_list() == ["robust"] * 3 + ["too few units"] * 11
    few = hazards_test_of(frame, groups=groups % 3)
    assert few["method"].to_list() == ["robust"] * 3 + ["too few units"]


def test_a_penalized_model_is_fitted_again(rng):
    frame = follow_up(rng, strata=2).assign(k=rng.choice(list("xyz"), 200))
    table = mr.coefficient_table(mr.Survival().fit(frame, "time", **roles(frame)), frame, "time")
    assert set(table["fit"]) == {"unpenalized"}
    assert_allclose(table["std_error"], table_of(frame)["std_error"], rtol=1e-3)
    for regularizer in mr.L1(0.1), mr.L2(1.0):
        test = mr.proportional_hazards_test(fitted(frame, regularizer), frame, "time")
        assert set(test["fit"]) == {"unpenalized"}
        assert_allclose(test["statistic"], hazards_test_of(frame)["statistic"], rtol=1e-4)


def test_the_posterior_inverts_the_information_and_the_prior(rng):
    frame = follow_up(rng, late=True, strata=2)
    model, X = fitted(frame, mr.L2(prior_scale=0.2), encoder=None), frame[INPUTS].to_numpy()
    terms = risk_sets(frame)
    precision = sum(np.cov(X.T, aweights=w * np.exp(X @ model.coef_), ddof=0) for _, w in terms)
    posterior = mr.laplace_posterior(model, frame, "time")
    assert posterior.terms == INPUTS
    assert_allclose(posterior.mean, model.coef_)
    assert_allclose(np.linalg.inv(posterior.covariance), precision + np.eye(3) / 0.2**2, 1e-6)
    table = mr.coefficient_table(model, frame, "time")
    assert_allclose(table["std_error"] ** 2, posterior.covariance.diagonal())


def test_a_spline_has_no_ratios_and_one_test(rng):
    frame = follow_up(rng)
    known = fitted(frame, encoder=mr.TableEncoder(splines="a")), frame, "time"
    assert mr.coefficient_table(*known)["ratio"].is_null().to_list() == [True] * 4 + [False] * 2
    assert mr.proportional_hazards_test(*known)["df"].to_list() == [4, 1, 1, 6]


@pytest.mark.parametrize("robust", [False, True])
def test_the_test_finds_the_column_whose_effect_fades(robust, rng):
    frame = follow_up(rng, 400, ties=False, signal=0).assign(a=np.arange(400) % 2, event=1)
    frame["time"] = rng.weibull(1 + frame["a"])
    p_values = hazards_test_of(frame, robust=robust)["p_value"]
    assert (p_values < 1e-3).to_list() == [True, False, False, True]


def test_the_covariance_and_the_joint_test_are_those_of_statsmodels(rng):
    frame = follow_up(rng, strata=3).assign(k=rng.choice(list("xyz"), 200))
    X = pd.get_dummies(frame[[*INPUTS, "k"]], drop_first=True, dtype=float)
    peer = PHReg(frame["time"], X, frame["event"], strata=frame["site"], ties="efron").fit()
    known, matrix = (fitted(frame), frame, "time"), peer.cov_params()
    assert_allclose(mr.coefficient_covariance(*known, robust=False), matrix, rtol=1e-4)
    test, weights = mr.joint_test(*known, "k", robust=False), peer.params[3:]
    assert (test.df, test.distribution) == (2, "chi2")
    assert test.statistic == pytest.approx(weights @ np.linalg.solve(matrix[3:, 3:], weights), 1e-4)


def test_robust_covariances_and_joint_tests_agree_with_the_table(everything):
    *known, groups = everything
    table = mr.coefficient_table(*known, "time", groups=groups)
    matrix = mr.coefficient_covariance(*known, "time", groups=groups).matrix
    assert_allclose(matrix.diagonal(), table["std_error"] ** 2)
    test = mr.joint_test(*known, "time", "c", groups=groups)
    assert test.p_value == pytest.approx(table["p_value"][2], 1e-3)


def test_a_band_is_that_of_the_relative_hazard(rng):
    frame = follow_up(rng, late=True)
    model, X = fitted(frame), frame[INPUTS].to_numpy()
    effect = mr.column_effect(model, frame, "b", y="time", robust=False)
    matrix = mr.coefficient_covariance(model, frame, "time", robust=False).matrix
    assert_allclose(effect.band.estimates, effect.means, rtol=1e-6)
    for value, upper in zip(effect.values, effect.band.upper[:, 0], strict=True):
        rows = np.where([False, True, False], value, X) - X.mean(axis=0)
        hazards = np.exp(rows @ model.coef_)
        slopes = hazards @ rows / hazards.sum()
        reach = 1.959964 * np.sqrt(slopes @ matrix @ slopes)
        assert upper == pytest.approx(hazards.mean() * np.exp(reach), 1e-5)


def test_stated_rates_hold_in_clusters_where_classical_ones_fail(rng):
    groups, p_values = np.arange(120) // 6, {None: [], False: []}
    for _ in range(40):
        shared, own = rng.normal(size=(20, 4))[groups], rng.normal(size=(120, 4))
        frame = pd.DataFrame(shared + own / 3, columns=[*INPUTS, "time"]).assign(event=1)
        frame["time"] = np.exp(frame["time"])
        known = fitted(frame), frame, "time"
        for robust, found in p_values.items():
            results = mr.coefficient_table, mr.proportional_hazards_test
            found.append(
                [one(*known, robust=robust, groups=groups)["p_value"][:3] for one in results]
            )
    robust, classical = (np.mean(np.array(one) < 0.05, axis=(0, 2)) for one in p_values.values())
    assert (robust < 0.1).all()
    assert (classical > 0.2).all()


def test_refusals(rng):
    frame = follow_up(rng, 60)
    with pytest.raises(ValueError, match="Its effects are the ratios"):
        mr.marginal_effects(fitted(frame), frame, "time")
    with pytest.raises(ValueError, match="transform must be"):
        hazards_test_of(frame, transform="sqrt")
    with pytest.raises(ValueError, match="time 0 has no logarithm"):
        hazards_test_of(frame.assign(time=frame["time"] - 1), transform="log")
    with pytest.raises(ValueError, match="not the optimum"):
        mr.coefficient_table(fitted(frame), follow_up(rng, 60, signal=-1), "time")
    with pytest.raises(TypeError, match="takes a Survival model"):
        mr.proportional_hazards_test(mr.Regressor().fit(frame, "time"), frame, "time")
    kernel = mr.Survival(mr.Kernel(), regularizer=mr.L2(0.1)).fit(frame, "time", event="event")
    with pytest.raises(ValueError, match="only a linear model"):
        mr.proportional_hazards_test(kernel, frame, "time")
