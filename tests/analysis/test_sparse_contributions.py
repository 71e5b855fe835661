"""Explanations of sparse rows are those of dense ones, and cost as their entries do."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import minrisk as mr
from minrisk.analysis.explanation.contributions import Explainer
from minrisk.analysis.explanation.reasons import reason_codes

MODELS = {
    "linear": {"regularizer": mr.L2(0.01)},
    "network": {"hypothesis": mr.MLP((6,)), "solver": mr.Adam(epochs=3)},
    "kernel": {"hypothesis": mr.Kernel(), "regularizer": mr.L2(0.01)},
    "default network": {"hypothesis": "mlp", "max_iter": 1, "effort": 0.01},
}


def fitted(name, width, rng):
    """Of three classes. Twelve columns are in use, and the first row is empty."""
    places = 1 + np.arange(177) // 3, rng.choice(rng.choice(width, 12, replace=False), 177)
    X = sparse.csr_array((rng.normal(size=177), places), (60, width))
    y = np.digitize(X @ rng.normal(size=width), [-0.5, 0.5])
    return mr.Classifier(**MODELS[name], random_state=0).fit(X, y), X


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", MODELS)
def test_leaving_out_empty_columns_changes_no_value(name, rng):
    model, X = fitted(name, 600, rng)
    dense = mr.contributions(model, X[:4].toarray(), X[4:6].toarray()).to_numpy()
    assert np.abs(dense[:, 1:]).max() > 1e-3
    assert_allclose(mr.contributions(model, X[:4], X[4:6]), dense, atol=1e-5)
    assert_allclose(mr.contributions(model, X[3:4], X[4:6]), dense[3:], atol=1e-5)
    assert not mr.contributions(model, X[:1]).to_numpy()[:, 1:].any()


@pytest.mark.parametrize("name", ["linear", "network"])
def test_reasons_of_sparse_rows_are_their_largest_contributions(name, rng):
    model, X = fitted(name, 600, rng)
    explainer, used = Explainer.of(model.model_, None, is_sparse=True), model.model_.support
    reasons = pl.DataFrame(reason_codes(explainer, X[:3], model.predict(X[:3]), 5, terms=True))
    parts = mr.contributions(model, X[:3]).drop("baseline")
    expected = -np.sort(-parts.to_numpy()[:, used], axis=1)[:, :5]
    assert_allclose(reasons.select("^contribution.*$"), expected, atol=1e-6)
    for k, row in enumerate(reasons.to_dicts()):
        assert parts[k, row["reason_1"]] == pytest.approx(row["contribution_1"], abs=1e-6)


@pytest.mark.parametrize("name", ["linear", "network", "kernel"])
def test_reasons_hold_no_row_of_the_full_width_for_each_row_or_permutation(name, rng):
    model, X = fitted(name, width := 200_000, rng)
    explainer, predicted = Explainer.of(model.model_, None, is_sparse=True), model.predict(X[:20])
    reason_codes(explainer, X[:2], predicted[:2], 3, terms=True)
    peak = peak_bytes(lambda: reason_codes(explainer, X[:20], predicted, 3, terms=True))
    assert peak < 20 * 8 * width


def test_products_of_levels_stay_sparse_and_get_their_shapley_values(rng):
    X = pl.DataFrame({name: rng.integers(0, 70, 1500).astype(str) for name in "ab"})
    encoder = mr.TableEncoder(nominal=["a", "b"], interactions=[("a", "b")])
    model = mr.Regressor(regularizer=mr.L2(1e-4), encoder=encoder).fit(X, rng.normal(size=1500))
    background, found = X[:1], []
    assert peak_bytes(lambda: found.append(mr.contributions(model, X, background))) < 10e6
    only_a, only_b = (X.with_columns(pl.lit(background[0, c]).alias(c)) for c in "ba")
    scores = model.model_.scores
    first, last = scores(only_a) - scores(background), scores(X) - scores(only_b)
    assert_allclose(found[0]["a"], (first + last)[:, 0] / 2, atol=1e-10)
