"""The coefficient table beside large categories, against the same table on all columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import minrisk as mr
from minrisk.analysis.inference import absorption, coordinates, covariance
from minrisk.analysis.inference.terms import Terms
from minrisk.analysis.objective import labelled_rows
from minrisk.linalg import coded_levels
from minrisk.runtime.threads import ThreadPool

pytestmark = pytest.mark.filterwarnings("ignore:No minimiser")
PLAIN = {"regularizer": None, "tol": 1e-12}


def panel(rng, sizes=(120, 5), rows=1200):
    codes = [rng.integers(size, size=rows) for size in sizes]
    effects = sum(rng.normal(size=size)[own] for size, own in zip(sizes, codes, strict=True)) / 4
    X = pd.DataFrame({"x": rng.normal(size=rows) + effects, "z": rng.normal(50, 3, size=rows)})
    X = X.assign(**{f"c{k}": pd.Categorical(own) for k, own in enumerate(codes)})
    return X, (0.3 * X["x"] + effects).to_numpy()


def fitted(rng, kind, X, score, **extras):
    noisy, mean = score + rng.normal(size=len(X)), np.exp(score + 1)
    model, y = {
        "squared": (mr.Regressor(**PLAIN), noisy),
        "two targets": (mr.Regressor(**PLAIN), np.c_[noisy, 3 * rng.permutation(noisy)]),
        "no reference": (mr.Regressor(encoder=mr.TableEncoder(), **PLAIN), noisy),
        "no intercept": (mr.Regressor(mr.Linear(intercept=False), **PLAIN), noisy),
        "products": (
            mr.Regressor(encoder=mr.TableEncoder(interactions=[("x", "z")]), **PLAIN),
            noisy,
        ),
        "posterior": (mr.Regressor(regularizer=mr.L2(1e-3), tol=1e-12), noisy),
        "huber": (mr.Regressor(loss="huber", **PLAIN), noisy / 2),
        "poisson": (mr.Regressor(loss="poisson", **PLAIN), rng.poisson(mean)),
        "gamma": (mr.Regressor(loss="gamma", **PLAIN), rng.gamma(3, mean)),
        "logistic": (mr.Classifier(**PLAIN), noisy > 0),
        "ordinal": (mr.Classifier(loss="ordinal", **PLAIN), np.digitize(noisy, [-0.5, 0, 0.5])),
    }[kind]
    return model.fit(X, y, **extras), y


@pytest.fixture
def both(monkeypatch):
    def tables(*arguments, **options):
        absorbed = mr.coefficient_table(*arguments, **options)
        with monkeypatch.context() as patch:
            patch.setattr(covariance, "find_blocks", lambda *_: None)
            return absorbed, mr.coefficient_table(*arguments, **options)

    return tables


def assert_alike(ours, dense, columns, rtol):
    for name in columns:
        assert_allclose(ours[name].to_numpy(), dense[name].to_numpy(), rtol, 1e-7, err_msg=name)


KINDS = ["squared", "two targets", "no reference", "no intercept", "products", "huber", "poisson"]
KINDS += ["gamma", "logistic", "ordinal", "posterior"]


@pytest.mark.parametrize("kind", KINDS)
def test_one_absorbed_category_leaves_every_error_as_it_was(kind, both, rng):
    X, score = panel(rng, (120,) if kind == "no intercept" else (120, 5))
    model, y = fitted(rng, kind, X, score)
    for robust in (False,) if kind == "posterior" else (False, True):
        ours, dense = both(model, X, y, robust=robust)
        assert ours["term", "method", "against"].equals(dense["term", "method", "against"])
        assert_alike(ours, dense, {"estimate", "std_error", "aic"} & {*ours.columns}, 1e-4)
    if kind != "posterior":
        # The levels' degrees of freedom are approximate.
        widths = [one.select(width=pl.col("upper") - pl.col("lower")) for one in (ours, dense)]
        assert_alike(*widths, ["width"], 0.03)
        assert_alike(*(one.filter(term="x") for one in (ours, dense)), ["df", "p_value"], 1e-3)


@pytest.mark.parametrize("units", ["levels", "crossed", "few", "counts", "sampling"])
@pytest.mark.parametrize("is_kept", [True, False])
def test_groups_and_weights_have_the_jackknife_of_all_columns(
    units, is_kept, both, rng, monkeypatch
):
    monkeypatch.setattr(coordinates, "MAX_KEPT", is_kept * coordinates.MAX_KEPT)
    X, score = panel(rng)
    extras = {
        "levels": {"groups": X["c0"].to_numpy()},
        "crossed": {"groups": rng.integers(40, size=len(X))},
        "few": {"groups": X["c1"].to_numpy()},
        "counts": {"sample_weight": rng.integers(4, size=len(X))},
        "sampling": {"sample_weight": rng.uniform(0.5, 2, len(X))},
    }[units]
    model, y = fitted(rng, "squared", X, score, **extras)
    ours, dense = both(model, X, y, robust=True, **extras)
    assert ours["method"].equals(dense["method"])
    assert_alike(ours, dense, ["estimate", "std_error"], 0.04 if units == "few" else 3e-3)
    assert_alike(ours[1:3], dense[1:3], ["std_error"], 3e-3)
    assert_alike(ours[1:3], dense[1:3], ["lower", "upper"], 1e-2)
    if units == "levels":
        assert set(ours.filter(pl.col("term").str.starts_with("c0"))["method"]) == {"too few units"}


@pytest.mark.parametrize("shape", ["plain", "sets", "collinear", "three", "zeros", "posterior"])
@pytest.mark.parametrize("iterates", [False, True])
def test_several_absorbed_categories_give_their_levels_no_errors(
    shape, iterates, both, rng, monkeypatch
):
    monkeypatch.setattr(absorption, "MANY_WEIGHTS", 0)
    monkeypatch.setattr(absorption, "MAX_UNKNOWNS", 0)
    monkeypatch.setattr(coded_levels, "NEGLIGIBLE", -np.inf if iterates else np.inf)
    X, score = panel(rng, (130, 110, 105) if shape == "three" else (130, 110, 4), 2000)
    first = X["c0"].to_numpy(int)
    if shape == "sets":
        X["c1"] = pd.Categorical(X["c1"].to_numpy(int) // 2 * 2 + first % 2)
    if shape == "collinear":
        X["age"] = rng.normal(size=130)[first] - X["c1"].to_numpy(int)
    if shape == "zeros":
        score = np.where(np.isin(first, [0, 5]), -np.inf, score)
    model, y = fitted(rng, {"zeros": "poisson", "posterior": shape}.get(shape, "squared"), X, score)
    ours, dense = both(model, X, y, robust=False)
    for method in ("not identified", "separated"):
        assert ours.filter(method=method)["term"].equals(dense.filter(method=method)["term"])
    is_level, is_known = ours["method"] == "absorbed", ours["std_error"].is_not_null()
    assert is_level.sum() > 100 or shape == "collinear"
    assert ours.filter(is_known)["term"].to_list()[:2] == ["x", "z"]
    assert ours.filter(is_level)["std_error", "p_value"].count().row(0) == (0, 0)
    assert ours.filter(method="not identified")["estimate"].count() == 0
    assert_alike(ours.filter(is_level), dense.filter(is_level), ["estimate"], 1e-4)
    assert_alike(ours.filter(is_known), dense.filter(is_known), ["std_error"], 1e-3)
    if shape != "posterior":
        ours, dense = (one.filter(is_known) for one in both(model, X, y, robust=True))
        assert_alike(ours, dense, ["std_error"], 0.02)


@pytest.mark.parametrize("kind", ["levels", "reference", "column"])
def test_separation_is_found_as_on_all_columns(kind, both, rng):
    X, score = panel(rng)
    y = rng.poisson(np.exp(score)) * ~X["c0"].isin([3, 0 if kind == "reference" else 4])
    if kind == "column":
        X["flag"] = 1.0 * (y == 0) * (rng.random(len(X)) < 0.1)
    ours, dense = both(mr.Regressor(loss="poisson", regularizer=None).fit(X, y), X, y, robust=False)
    assert ours["term", "method", "against"].equals(dense["term", "method", "against"])
    assert 2 <= (ours["method"] == "separated").sum() < 8
    assert_alike(ours[1:3], dense[1:3], ["estimate", "std_error"], 1e-3)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("grouped", [False, True])
def test_any_terms_have_their_covariance(several, grouped, rng, monkeypatch):
    monkeypatch.setattr(absorption, "MANY_WEIGHTS", 0 if several else np.inf)
    X, score = panel(rng, (130, 110), 2000)
    extras = {"groups": rng.integers(60, size=len(X))} if grouped else {}
    estimator, y = fitted(rng, "squared", X, score, **extras)
    model = estimator.model_
    found = covariance.Covariance(model, labelled_rows(model, X, y, extras), ThreadPool())
    peer = sm.OLS(y, sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float)))
    robust = peer.fit(cov_type="cluster", cov_kwds=extras) if grouped else peer.fit(cov_type="HC1")
    chosen = [0, 1, 2, 7, 90, 200]
    combinations = Terms.of(model, against_first=True).combinations[chosen]
    for ours, theirs in ((found.classical, peer.fit()), (found.plain_sandwich, robust)):
        expected = theirs.cov_params().to_numpy()[np.ix_(chosen, chosen)]
        assert_allclose(ours.matrix(combinations), expected, rtol=1e-6, atol=1e-12)


def test_over_100_000_levels_are_neither_pooled_nor_refused(rng):
    """The plain sandwich counts neither single rows nor levels within a group, as in fixest."""
    firm = np.r_[np.repeat(np.arange(100_500), 2), 100_500:101_000]
    effect = rng.normal(size=101_000)[firm]
    X = pd.DataFrame({"x": effect + rng.normal(size=len(firm)), "firm": pd.Categorical(firm)})
    y = X["x"] - 3 * effect + rng.normal(size=len(firm))
    model = mr.Regressor(regularizer=None, intervals=False).fit(X, y, groups=firm)
    table = mr.coefficient_table(model, X, y, groups=firm)
    dx, dy = (np.diff(one.to_numpy()[:201_000])[::2] for one in (X["x"], y))
    slope, pairs = dx @ dy / (dx @ dx), len(dx)
    factor = pairs / (pairs - 1) * (2 * pairs - 1) / (2 * pairs - 2)
    error = np.sqrt(factor * np.square(dx * (dy - slope * dx)).sum()) / (dx @ dx)
    assert (model.result_.status, table.height) == ("optimal", 101_001)
    assert_allclose(table["estimate", "robust_std_error"].row(1), [slope, error], rtol=1e-9)


def test_intervals_hold_their_level_for_workers_and_firms(rng, monkeypatch):
    """Few workers move, and the noise grows with x. The levels' leverage is approximate here."""
    monkeypatch.setattr(absorption, "MANY_WEIGHTS", 0)
    worker, statistics = np.repeat(np.arange(400), 3), []
    for grouped in (False, True) * 12:
        firm = np.where(rng.random(1200) < 0.15, rng.integers(120, size=1200), worker % 120)
        x = rng.normal(size=1200) + rng.normal(size=120)[firm]
        X = pd.DataFrame({"x": x, "worker": pd.Categorical(worker), "firm": pd.Categorical(firm)})
        y = rng.normal(size=(1200, 20)) * (0.5 + np.abs(x))[:, None]
        extras = {"groups": firm} if grouped else {}
        model = mr.Regressor(regularizer=None, intervals=False).fit(X, y, **extras)
        table = mr.coefficient_table(model, X, y, robust=True, **extras).filter(term="x")
        statistics.append(table["estimate"] / table["std_error"])
    for own in (np.ravel(statistics[::2]), np.ravel(statistics[1::2])):
        assert np.mean(np.abs(own) < 1.96) > 0.92
        # With three rows for each worker, the jackknife errs on the wide side.
        assert 0.65 < own.std() < 1.1
