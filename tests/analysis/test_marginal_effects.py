"""Marginal effects and bands, against statsmodels and against differences of predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import expit, softmax

import minrisk as mr
from likelihoods import CASES, PLAIN, fitted, patients, peer_fit

CURVED = {"splines": "age", "interactions": [("age", "arm"), ("dose", "smoker")]}


@pytest.fixture
def table(rng):
    return patients(rng)


def predictions(case, design, weights, years):
    """From the terms of a coefficient table."""
    if case == "ordinal":
        below = expit(weights[-3:] - (design @ weights[:-3])[:, None])
        return np.diff(below, prepend=0, append=1)
    scores = np.c_[np.ones(len(design)), design] @ weights.reshape(-1, design.shape[1] + 1).T
    if case == "softmax":
        return softmax(np.c_[np.zeros(len(design)), scores], axis=1)
    if case in ("squared", "logistic", "shares"):
        return scores if case == "squared" else expit(scores)
    return np.exp(scores) * (1 if case in ("gamma", "tweedie") else years.to_numpy()[:, None])


def delta_method(function, covariance):
    steps = np.diag(1e-4 * np.sqrt(covariance.matrix.diagonal()))
    at = covariance.estimates
    jacobian = np.array([(function(at + h) - function(at - h)) / (2 * h.sum()) for h in steps]).T
    return function(at), np.sqrt(np.diag(jacobian @ covariance.matrix @ jacobian.T))


@pytest.mark.parametrize("case", ["logistic", "softmax", "poisson"])
@pytest.mark.parametrize("groups", [None, np.arange(400) % 20])
def test_slopes_are_statsmodels(table, case, groups):
    X, y = table[["age", "dose"]], table[case]
    kind = {"logistic": sm.Logit, "softmax": sm.MNLogit, "poisson": sm.Poisson}[case]
    errors = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    peer = kind(y, sm.add_constant(X)).fit(disp=0, **errors).get_margeff()
    model = mr.Regressor(loss=case, **PLAIN) if case == "poisson" else mr.Classifier(**PLAIN)
    options = {"robust": False} if groups is None else {"groups": groups}
    found = mr.marginal_effects(model.fit(X, y), X, y, **options)
    assert_allclose(found["estimate"], peer.margeff.ravel("F"), rtol=1e-5)
    column = "std_error" if groups is None else "robust_std_error"
    assert_allclose(found[column], peer.margeff_se.ravel("F"), rtol=1e-5)


def test_a_column_of_0_and_1_is_statsmodels_dummy(table):
    model, X, y, _ = fitted(table, "logistic")
    peer = peer_fit(table, "logistic", model).get_margeff(dummy=True).summary_frame().loc["smoker"]
    found = mr.marginal_effects(model, X, y, "smoker", robust=False)
    assert found["term", "against", "column", "class"].row(0) == ("smoker", "0", "smoker", 1)
    ours = found["estimate", "std_error", "p_value", "lower", "upper"].row(0)
    assert_allclose(ours, peer.iloc[[0, 1, 3, 4, 5]], rtol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_effects_and_bands_pass_through_splines_interactions_and_gaps(table, case):
    table.loc[:40, "age"] = np.nan
    encoder = mr.TableEncoder(drop_reference=True, **CURVED)
    model, X, y, roles = fitted(table, case, encoder=encoder)
    options = {"robust": False, **roles}
    covariance, known = mr.coefficient_covariance(model, X, y, **options), X.age.notna().to_numpy()

    def margin(rows=slice(None), **changes):
        design = model.encoder_.transform_unscaled(X.assign(**changes))[rows]
        return lambda at: predictions(case, design, at, table.years[rows]).mean(axis=0)

    pairs = {
        "arm=c": (margin(arm="c"), margin(arm="a"), 1),
        "age": (margin(known, age=X.age + 1e-3), margin(known, age=X.age - 1e-3), 2e-3),
        "age is missing": (margin(known, age=np.nan), margin(known), 1),
        "dose": (margin(dose=X.dose + 1e-6), margin(dose=X.dose - 1e-6), 2e-6),
        "smoker": (margin(smoker=1), margin(smoker=0), 1),
    }
    found = mr.marginal_effects(model, X, y, **options)
    assert found["term"].unique(maintain_order=True).to_list() == ["arm=b", *pairs]
    for term, (high, low, step) in pairs.items():
        expected = delta_method(lambda at: (high(at) - low(at)) / step, covariance)  # noqa: B023
        assert_allclose(
            found.filter(term=term)["estimate", "std_error"].to_numpy().T, expected, 2e-4
        )

    effect = mr.column_effect(model, X, "age", y=y, level=0.9, **options)
    band, (mean, error) = effect.band, delta_method(margin(age=effect.values[3]), covariance)
    assert_allclose(band.estimates, effect.means, rtol=1e-6)
    lower, upper = band.lower[3, -len(mean) :], band.upper[3, -len(mean) :]
    df = 400 - len(covariance.terms) if case in ("squared", "gamma", "tweedie") else np.inf
    if case in ("logistic", "softmax", "ordinal", "shares"):
        widths = np.log(upper / (1 - upper) * (1 - lower) / lower) * mean * (1 - mean)
    else:
        widths = upper - lower if case == "squared" else np.log(upper / lower) * mean
    assert_allclose(widths, 2 * stats.t.isf(0.05, df) * error, rtol=2e-4)


@pytest.mark.parametrize(
    "options", [{}, {"robust": True}, {"groups": np.arange(400) % 9}, {"level": 0.8}]
)
@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_under_least_squares_they_are_the_weights(table, options, loss):
    X, y = table[["arm", "age", "smoker"]], table.squared * np.exp(table.age / 30)
    X = X.assign(age=X.age.where(X.index > 20) * 1e6 + 1e12)
    model = mr.Regressor(loss=loss, random_state=0).fit(X, y)
    found, rows = (f(model, X, y, **options) for f in (mr.marginal_effects, mr.coefficient_table))
    assert found["term", "method", "fit"].equals(rows[1:]["term", "method", "fit"])
    numbers = ["estimate", "std_error", "robust_std_error", "lower", "upper", "p_value"]
    assert_allclose(found[numbers], rows[1:][numbers], rtol=1e-5)


def test_weights_and_sparse_rows(table, rng):
    copies, X, y = rng.integers(0, 4, 400), table[["age", "dose"]].to_numpy(), table.logistic
    long = X.repeat(copies, axis=0), y.to_numpy().repeat(copies)
    expected = mr.marginal_effects(mr.Classifier(**PLAIN).fit(*long), *long, robust=True)
    for rows in X, sparse.csr_array(X):
        model = mr.Classifier(**PLAIN).fit(rows, y, sample_weight=copies)
        found = mr.marginal_effects(model, rows, y, sample_weight=copies, robust=True)
        assert_allclose(found[:, 1:7], expected[:, 1:7], rtol=1e-4)


@pytest.mark.parametrize("kind", ["ova", "labels", "squared_hinge", "cuts", "no intercept"])
def test_other_classifiers_gradients(table, kind):
    """The weights are moved in the model itself, and the effect is that on its own predictions."""
    X = table[["age", "dose"]]
    y = table[["logistic", "smoker"]] if kind == "labels" else table.softmax
    options = {
        "ova": {"multiclass": "ova"},
        "squared_hinge": {"loss": kind},
        "cuts": {"loss": mr.Ordinal(cut_points=[-1, 0.5])},
        "no intercept": {"hypothesis": mr.Linear(False), "multiclass": "ova"},
    }.get(kind, {})
    model = mr.Classifier(**PLAIN, **options).fit(X, y).model_
    design = X.to_numpy() if kind == "no intercept" else sm.add_constant(X).to_numpy()

    def slopes(weights):
        theta = weights.reshape(-1, design.shape[1]).T
        ends = (model.target.responses(design @ theta + h * theta[-2])[0] for h in (0.01, -0.01))
        return np.subtract(*ends).mean(axis=0) / 0.02

    expected = delta_method(slopes, mr.coefficient_covariance(model, X, y, robust=True))
    found = mr.marginal_effects(model, X, y, "age", robust=True)
    assert_allclose(found["estimate", "std_error"].to_numpy().T, expected, rtol=1e-4)


def test_dates_and_ordered_levels(rng):
    days = pd.date_range("2020-01-01", periods=800)
    X = pd.DataFrame({"day": days, "size": rng.choice(["s", "m", "l"], 800)})
    y = (
        np.arange(800) / 100
        + 2.0 * (days.day_of_week == 5)
        + X["size"].map({"s": 0, "m": 1, "l": 3})
    )
    y = y + np.sin(np.arange(800) / 58.13) + rng.normal(0, 0.1, 800)
    encoder = mr.TableEncoder(ordinal={"size": ["s", "m", "l"]})
    model = mr.Regressor(encoder=encoder, **PLAIN).fit(X, y)
    found = mr.marginal_effects(model, X, y)
    found = {row[0]: row[1:] for row in found["term", "against", "estimate"].rows()}
    assert found["day"] == (None, pytest.approx(0.01, rel=0.02))
    assert found["day weekday=Sat"] == ("Mon", pytest.approx(2, abs=0.05))
    assert found["size=l"] == ("s", pytest.approx(3, abs=0.05))
    assert found["day month=Apr"] == ("Jan", pytest.approx(0.7, abs=0.1))
    band = (effect := mr.column_effect(model, X, "day", y=y)).band
    assert ((band.lower < effect.means) & (effect.means < band.upper)).all()


def test_what_is_aliased_or_separated_has_no_estimate(table):
    X = table[["arm", "age", "dose"]].assign(months=12 * table.age)
    y, groups = table.logistic * (table.arm != "a"), np.arange(400) % 40
    with pytest.warns(UserWarning, match="without bound"):
        model = mr.Classifier(**PLAIN).fit(X, y)
    found = mr.marginal_effects(model, X, y, groups=groups)
    assert found["term", "against", "method"].rows() == [
        ("arm=a", "b", "separated"),
        ("arm=c", "b", "robust"),
        ("age", None, "not identified"),
        ("dose", None, "robust"),
        ("months", None, "not identified"),
    ]
    assert found["estimate"].is_null().equals(found["method"] != "robust", check_names=False)
    assert np.isnan(mr.column_effect(model, X, "arm", y=y, groups=groups).band.lower[0]).all()
    assert np.isfinite(mr.column_effect(model, X, "dose", y=y, groups=groups).band.lower).all()
    with pytest.raises(ValueError, match="separation"):
        mr.joint_test(model, X, y, "arm", groups=groups)


@pytest.mark.parametrize("options", [{"robust": False}, {"robust": True}, {"groups": "year"}])
def test_absorbed_levels_add_their_uncertainty(rng, monkeypatch, options):
    X = pd.DataFrame({"firm": (np.arange(960) % 120).astype(str), "x": rng.normal(size=960)})
    y = rng.poisson(np.exp(1.5 + X.x / 2 + rng.normal(0, 0.3, 120)[np.arange(960) % 120]))
    options = {"groups": np.arange(960) // 32} if "groups" in options else options
    model = mr.Regressor(loss="poisson", encoder=mr.TableEncoder(nominal="firm"), **PLAIN).fit(X, y)
    found = mr.marginal_effects(model, X, y, **options)
    monkeypatch.setattr("minrisk.analysis.inference.covariance.find_blocks", lambda *_: None)
    expected = mr.marginal_effects(model, X, y, **options)
    assert found["term"].to_list() == ["x"]
    numbers = ["estimate", "std_error", "lower", "upper"]
    assert_allclose(found[numbers], expected[numbers], rtol=5e-3)


def test_a_tuned_model_keeps_its_curve_and_gets_the_band_of_the_unpenalized_fit(table):
    plain, X, y, _ = fitted(table, "logistic")
    tuned = mr.Classifier(random_state=0).fit(X, y)
    effect, expected = (mr.column_effect(one, X, "arm", y=y) for one in (tuned, plain))
    assert (effect.band.fit, expected.band.fit) == ("unpenalized", None)
    assert_allclose(effect.means, mr.column_effect(tuned, X, "arm").means)
    assert_allclose(effect.band.lower, expected.band.lower, rtol=1e-3)
    assert len(mr.plots.effect(effect).collections) == 2
    assert not mr.plots.effect(replace(effect, band=None)).collections
    with pytest.raises(ValueError, match="needs the targets"):
        mr.column_effect(tuned, X, "arm", level=0.9)
    found = mr.marginal_effects(mr.Classifier(regularizer=mr.L2(0.1)).fit(X, y), X, y)
    assert found.select(pl.col("method").unique(), pl.col("p_value").count()).row(0) == (
        "posterior",
        0,
    )
