"""Splines, and what each column is seen to do."""

import inspect

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.interpolate import CubicSpline
from sklearn.inspection import partial_dependence

import minrisk as mr

pytestmark = pytest.mark.filterwarnings("ignore:Some values lie far outside")


def curved(**options):
    return mr.Regressor(regularizer=None, encoder=mr.TableEncoder(splines=True, **options))


def test_spline_terms_span_the_natural_cubic_splines_and_are_orthonormal(rng):
    x = 1e6 + rng.lognormal(size=300)
    encoder = mr.TableEncoder(splines=[0], knots=6).fit(x[:, None])
    terms, knots = encoder.transform(x[:, None]), np.array(encoder.columns_[0].spline.knots)
    assert_allclose(np.cov(terms.T, bias=True), np.eye(5), atol=1e-8)

    spline = CubicSpline(knots, rng.normal(size=6), bc_type="natural")

    def straight_beyond(points):
        ends = np.clip(points, knots[0], knots[-1])
        return spline(ends) + spline(ends, 1) * (points - ends)

    grid = np.linspace(x.min() - 5, x.max() + 5, 200)
    predicted = curved(knots=6).fit(x[:, None], straight_beyond(x)).predict(grid[:, None])
    assert_allclose(predicted, straight_beyond(grid), atol=1e-6)


def test_a_spline_takes_gaps_weights_and_common_values_and_is_saved_and_exported(rng, tmp_path):
    x = np.where(rng.random(200) < 0.9, 0, rng.normal(size=200))
    frame = pl.DataFrame({"x": [None, *x[1:]], "flag": x > 0, "z": rng.normal(size=200)})
    y, weights = x**2 + rng.normal(size=200), np.append(1, rng.integers(3, size=199))
    mr.save(curved().fit(frame, y, weights), tmp_path / "model")
    model, copies = mr.load(tmp_path / "model"), np.repeat(np.arange(200), weights)
    assert_allclose(model.predict(frame), curved().fit(frame[copies], y[copies]).predict(frame))
    assert model.encoder_.get_feature_names_out()[:3].tolist() == [
        "x",
        "x is missing",
        "x spline 1",
    ]
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    inputs = {name: frame[name].cast(float).to_numpy()[:, None] for name in frame.columns}
    assert_allclose(session.run(None, inputs)[0], model.predict(frame), atol=1e-8)


def test_a_linear_model_shows_a_u_shaped_effect(rng):
    heat = rng.uniform(5, 40, 400)
    model = curved().fit(heat[:, None], (heat - 21) ** 2 + 10 * rng.normal(size=400))
    effect = mr.column_effect(model, heat[:, None], 0)
    assert effect.values[effect.means.argmin()] == pytest.approx(21, abs=1.5)
    assert_allclose(effect.means[:, 0], (effect.values - 21) ** 2, atol=15)


@pytest.mark.skipif(
    "custom_values" not in inspect.signature(partial_dependence).parameters,
    reason="needs scikit-learn 1.7",
)
def test_an_effect_is_scikit_learns_partial_dependence(penguins_csv):
    table = pd.read_csv(penguins_csv).dropna()[::2]
    X = table.drop(columns="species")
    model = mr.Classifier(mr.MLP(8), max_iter=20, random_state=0).fit(X, table["species"])
    for column in ("bill_length_mm", "island"):
        effect = mr.column_effect(model, X, column)
        grid = {column: effect.values}
        peer = partial_dependence(
            model, X, [column], custom_values=grid, categorical_features=["island"]
        )
        assert_allclose(effect.means, peer["average"].T, atol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_importance_is_the_loss_that_theory_gives(container, rng):
    X = rng.normal(size=(2000, 120))
    y = 3 * X[:, 110] + X[:, 7] + 0.1 * rng.normal(size=2000)
    model = mr.Regressor(regularizer=mr.L2(1e-6)).fit(container(X), y)
    rises = mr.column_importance(model, container(X[:1000]), y[:1000])
    # Shuffling doubles the variance of a column's part, and the loss halves it.
    assert dict(list(rises.items())[:2]) == pytest.approx({"x110": 9, "x7": 1}, rel=0.12)
    assert len(rises) == 100
