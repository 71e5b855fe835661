"""A user's own hypothesis trains, is inspected and exports, with no change to minrisk."""

import pickle
from functools import partial

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import curve_fit, minimize
from sklearn.exceptions import ConvergenceWarning

import minrisk as mr
from minrisk import autodiff as ad
from partitioned import lazily


class Curve(mr.Hypothesis):
    """`formula(x, functions, **parameters)`, where `functions` is NumPy or the autodiff."""

    def __init__(self, formula, start_at):
        self.formula = formula
        self.start_at = start_at

    def initial_parameters(self, inputs, outputs, rng):
        return mr.Parameters(free=dict(self.start_at))

    def graph(self, x, blocks, dropout):
        return self.formula(x, ad, **blocks)


def saturation(x, f, top, half):
    return top * x / (half + x)


def decay(x, f, size, rate, rest):
    return size * f.exp(-rate * x) + rest


def hill(x, f, top, middle, steepness):
    return top / (1 + f.exp(steepness * (middle - f.log(x))))


class Skip(mr.Hypothesis):
    """One hidden layer, beside a line through each input."""

    def initial_parameters(self, inputs, outputs, rng):
        weights = [rng.normal(size=(inputs, 16)), rng.normal(size=(16, outputs)) / 4]
        return mr.Parameters(weights, [np.zeros(16)], {"line": np.zeros((inputs, outputs))})

    def graph(self, x, blocks, dropout):
        hidden = dropout(ad.tanh(x @ blocks["weights_0"] + blocks["biases_0"]))
        return hidden @ blocks["weights_1"] + x @ blocks["line"]


def doses(rng, formula=saturation, truth=(2, 0.5), rows=200):
    x = rng.uniform(0.02, 3, (rows, 1))
    mean = formula(x, np, *truth)[:, 0]
    return x, mean + 0.05 * mean.std() * rng.normal(size=rows)


def saturating(**options):
    curve = Curve(saturation, {"top": 1, "half": 1})
    return mr.Regressor(curve, **{"encoder": None, "random_state": 0} | options)


@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        (saturation, {"top": 212.0, "half": 0.064}),
        (saturation, {"top": 3e-4, "half": 2.0}),
        (decay, {"size": 5e4, "rate": 1.7, "rest": 300.0}),
        (hill, {"top": 90.0, "middle": -0.5, "steepness": 3.0}),
    ],
)
def test_a_curve_has_the_parameters_that_scipy_finds(formula, truth, rng):
    x, y = doses(rng, formula, truth.values())
    model = mr.Regressor(Curve(formula, dict.fromkeys(truth, 1.0)), encoder=None).fit(x, y)
    expected, _ = curve_fit(lambda x, *p: formula(x, np, *p), x[:, 0], y, list(truth.values()))
    assert_allclose([model.parameters_[name][0] for name in truth], expected, rtol=1e-4)
    assert (model.result_.status, model.result_.gap) == ("completed", None)


def test_a_curve_takes_any_loss_with_weights_and_an_exposure(rng):
    x, years, weights = rng.uniform(0.1, 3, (3, 300))
    counts = rng.poisson(years * np.exp(saturation(x, np, 2, 0.5)))
    model = saturating(loss="poisson").fit(x[:, None], counts, weights, exposure=years)

    def loss(at):
        means = years * np.exp(saturation(x, np, *at))
        return weights @ (means - counts * np.log(means))

    expected = minimize(loss, [2, 0.5], method="Nelder-Mead", options={"xatol": 1e-8}).x
    assert_allclose(model.parameters_.flattened(), expected, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"loss": "absolute"}, {"solver": mr.Adam(0.02, 50, 150)}, {"memory": "8kB", "max_iter": 200}],
)
def test_a_curve_trains_by_descent_too(options, rng):
    x, y = doses(rng, rows=600)
    given = lazily({"dose": x[:, 0]}, y) if "memory" in options else (x, y)
    model = saturating(**options).fit(*given)
    assert_allclose(model.parameters_.flattened(), [2, 0.5], rtol=0.03)


def test_a_curve_is_evaluated_inspected_and_pickled(rng, tmp_path):
    x, y = doses(rng, rows=500)
    result = mr.evaluate(saturating(), x, y)
    assert result.scores["r2"].value > 0.99
    assert result.scores["coverage"].value == pytest.approx(0.9, abs=0.1)
    mr.write_report(result, tmp_path / "page.html")
    assert "Curve, with 2 parameters" in (tmp_path / "page.html").read_text(encoding="utf-8")
    model = result.model
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(x), model.predict(x))
    top, half = model.parameters_.flattened()
    slopes = np.hstack([x / (half + x), -top * x / (half + x) ** 2])
    expected = np.linalg.eigvalsh(slopes.T @ slopes / len(x))[-1]
    assert mr.hessian_eigenvalues(model, x, y)[0] == pytest.approx(expected, rel=0.01)


def test_regularizers_act_on_the_weights_and_not_on_free_blocks(rng):
    X = rng.normal(size=(300, 2))
    y = 3 * X[:, 0] + np.tanh(2 * X[:, 1])
    model = mr.Regressor(Skip(), solver=mr.Adam(0.03, 50, 80), encoder=None, random_state=0)
    assert model.set_params(regularizer=mr.Dropout(0.01)).fit(X, y).score(X, y) > 0.995
    blocks = model.set_params(regularizer=mr.L2(10.0)).fit(X, y).parameters_
    assert max(abs(weights).max() for weights in blocks.weights) < 0.02
    assert_allclose(blocks["line"][:, 0], np.linalg.lstsq(X, y)[0], atol=0.05)


def piecewise(x, f, knot, slopes):
    bent = f.where(x[:, :1] > knot, f.sqrt(f.abs(x[:, 1:2]) + 1), f.maximum(x[:, 2:], 0.5))
    return slopes[0] * bent + f.reshape(f.sum(x * slopes, axis=1), (x.shape[0], 1)) + x[:, [2]]


def test_a_graph_exports_to_onnx(rng):
    X = rng.normal(size=(40, 3)).astype(np.float32)
    curve = Curve(piecewise, {"knot": 0.1, "slopes": np.ones(3)})
    model = mr.Regressor(curve, solver=mr.GD(0.01, 3), encoder=None).fit(X, X[:, 0])
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[0].ravel(), model.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regularizer": mr.L2(0.1)}, "Curve has no weights to regularize"),
        ({"regularizer": mr.MaxNorm()}, "Curve has no weights to regularize"),
        ({"hypothesis": Curve(lambda x, f, a: a * x[:, 0], {"a": 1})}, r"shape \(n_rows, 1\)"),
        ({"hypothesis": Curve(lambda x, f, a: f.log(a * x), {"a": -1})}, "not finite at the init"),
    ],
)
def test_what_cannot_work_is_named(options, message, rng):
    with pytest.raises(ValueError, match=message):
        saturating().set_params(**options).fit(*doses(rng))


def test_a_fit_that_has_not_settled_or_is_stuck_says_so(rng):
    with pytest.warns(ConvergenceWarning, match="still falling after 2 iterations"):
        saturating(max_iter=2).fit(*doses(rng))
    stuck = Curve(decay, {"size": 1.0, "rate": 1e5, "rest": 0.0})
    with pytest.warns(ConvergenceWarning, match="no better than a constant"):
        mr.Regressor(stuck, encoder=None).fit(*doses(rng))


def test_a_descent_that_cannot_reach_the_answer_says_so(rng):
    dose = rng.uniform(0.02, 1, (200, 1))
    rate = saturation(dose[:, 0], np, 400, 0.1) + rng.normal(size=200)
    far, near = (Curve(partial(saturation, half=0.1), {"top": top}) for top in (290.0, 390.0))
    with pytest.warns(ConvergenceWarning, match="as far as these steps can go"):
        mr.Regressor(far, "absolute", encoder=None, random_state=0).fit(dose, rate)
    model = mr.Regressor(near, "absolute", encoder=None, random_state=0).fit(dose, rate)
    assert model.parameters_["top"] == pytest.approx(400, abs=1)


def test_the_search_reports_its_progress(rng):
    reports = []
    model = saturating(verbose=lambda *line: reports.append(line)).fit(*doses(rng))
    done, _, objectives = zip(*reports, strict=True)
    assert done == tuple(range(1, len(reports) + 1))
    assert min(objectives) == pytest.approx(model.result_.objective)


@pytest.mark.parametrize("solver", ["auto", mr.GD(1.0, 20)])
@pytest.mark.parametrize(
    "formula",
    [lambda x, f, a: x @ a, lambda x, f, a: f.sum(f.tanh(x * a.T), 1, keepdims=True) + x @ a],
    ids=["product", "entrywise"],
)
def test_sparse_rows_give_the_dense_fit(formula, solver, rng):
    X = rng.normal(size=(300, 20)) * (rng.random((300, 20)) < 0.04)
    y, curve = X @ rng.normal(size=20), Curve(formula, {"a": np.zeros((20, 1))})
    dense, thin = (
        mr.Regressor(curve, solver=solver, encoder=None).fit(rows, y).predict(rows)
        for rows in (X, sparse.csr_array(X))
    )
    assert_allclose(thin, dense, atol=1e-7)


def test_a_subclass_with_a_graph_of_its_own_inherits_no_output_layer():
    class Squashed(mr.MLP):
        def graph(self, x, blocks, dropout):
            return ad.tanh(super().graph(x, blocks, dropout))

    class Same(mr.MLP):
        pass

    assert (Squashed.has_output_layer, Same.has_output_layer) == (False, True)
