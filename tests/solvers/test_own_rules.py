"""A user's update rules and schedules, and the built-in kernels against their plain rules."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import minrisk as mr
from minrisk import autodiff as ad
from problems import sample


class RMSProp(mr.UpdateRule):
    decay: float = 0.9

    def initial_state(self, theta):
        return {"square": 0.0}

    def update(self, theta, gradient, state, rate, step):
        square = self.decay * state["square"] + (1 - self.decay) * gradient**2
        return theta - rate * gradient / (np.sqrt(square) + 1e-8), {"square": square}


class MeasuredRMSProp(RMSProp):
    def step_sizes(self, state, rate, step):
        return rate / (np.sqrt(state["square"]) + 1e-8)


class Lion(mr.UpdateRule):
    """It works in place, and its state starts empty."""

    learning_rate = 0.05

    def update(self, theta, gradient, state, rate, step):
        mean = state.setdefault("mean", np.zeros_like(theta))
        theta -= rate * np.sign(0.5 * mean + 0.5 * gradient)
        gradient *= 0.1
        mean *= 0.9
        mean += gradient
        return theta, state


def without_kernel(kind):
    """A subclass that restates the rule, and so runs it in NumPy."""
    return type("Plain", (kind,), {"update": kind.update, "step_sizes": kind.step_sizes})


def rule_of(update, **members):
    return type("Own", (mr.UpdateRule,), {"update": update, **members})(epochs=2)


def regressor(solver, regularizer=None, hypothesis="linear", **arguments):
    arguments |= {"encoder": None, "random_state": 0}
    return mr.Regressor(hypothesis, regularizer=regularizer, solver=solver, **arguments)


@pytest.fixture
def data(rng):
    X = rng.normal(size=(40, 4)) * [1, 2, 0.5, 1]
    return X, X @ [1, -0.5, 0.05, 0] + 0.1 * rng.normal(size=40)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (mr.GD, {"steps": 6, "momentum": 0.5, "proximal": False}),
        (mr.SGD, {"batch_size": 16, "epochs": 2, "momentum": 0.8, "schedule": "cosine"}),
        (mr.Adam, {"batch_size": 16, "epochs": 2, "weight_decay": 0.3, "epsilon": 1e-3}),
    ],
)
@pytest.mark.parametrize(
    ("hypothesis", "regularizer", "tolerance"),
    [
        ("linear", mr.ElasticNet(0.2, exclude=[1]), 1e-12),
        ("linear", [mr.GroupLasso(0.1), mr.L2(radius=0.1)], 1e-6),
        (mr.MLP(5, "tanh"), [mr.L1(0.01), mr.Dropout(0.2)], 1e-5),
    ],
)
def test_kernels_take_the_steps_of_the_plain_rules(
    kind, options, hypothesis, regularizer, tolerance, data
):
    fast, plain = [], []
    for solver, seen in (kind, fast), (without_kernel(kind), plain):
        regressor(solver(0.05, callback=seen.append, **options), regularizer, hypothesis).fit(*data)
    assert len(fast) == 6
    for one, other in zip(fast, plain, strict=True):
        assert_allclose(one.parameters.flattened(), other.parameters.flattened(), atol=tolerance)


def test_a_rule_takes_its_formulas_steps_with_its_own_arguments(data):
    (X, y), theta, square = data, np.zeros(4), 0
    for _ in range(5):
        gradient = X.T @ (X @ theta - y) / 40 + 0.2 * theta
        square = 0.5 * square + 0.5 * gradient**2
        theta = theta - 0.1 * gradient / (np.sqrt(square) + 1e-8)
    model = clone(regressor(RMSProp(0.1, None, 5), mr.L2(0.2), mr.Linear(False)))
    assert_allclose(model.set_params(solver__decay=0.5).fit(X, y).coef_, theta)
    assert (model.result_.solver, Lion().learning_rate) == ("RMSProp", 0.05)


def test_a_subclass_gets_neither_its_parents_kernel_nor_its_step_sizes(data):
    class Clipped(mr.SGD):
        def update(self, theta, gradient, state, rate, step):
            return super().update(theta, np.clip(gradient, -0.01, 0.01), state, rate, step)

    assert regressor(Clipped(1.0, 40, 3)).fit(*data).coef_[:2] == pytest.approx([0.03, -0.03])
    with pytest.raises(ValueError, match="needs a method step_sizes"):
        regressor(Clipped(), mr.L2(radius=1)).fit(*data)


PENALTIES = [
    mr.L1(0.1),
    mr.GroupLasso(0.1, [[0, 1], [2, 3]]),
    [mr.L1(0.1, factors={0: 3}), mr.Bounds(lower=-0.2)],
    mr.L2(0.5, center={3: 1.0}),
]


@pytest.mark.parametrize(
    ("kind", "regularizer"),
    [
        *((kind, one) for kind in (RMSProp, Lion) for one in PENALTIES),
        (MeasuredRMSProp, mr.L1(0.1)),
        (MeasuredRMSProp, mr.L2(radius=0.5)),
    ],
)
def test_any_rule_reaches_the_exact_solvers_optimum(kind, regularizer, data):
    exact = regressor("auto", regularizer, tol=1e-12).fit(*data)
    model = regressor(kind(0.03, None, 150, schedule="cosine"), regularizer).fit(*data)
    assert_allclose(model.coef_, exact.coef_, atol=2e-3)
    assert_array_equal(model.coef_ == 0, exact.coef_ == 0)


@pytest.mark.parametrize("kind", [RMSProp, Lion])
def test_a_rules_state_goes_on_through_a_file(kind, data, tmp_path):
    options = {"batch_size": 16, "average": True, "schedule": lambda step: 1 if step < 4 else 0.5}
    whole = regressor(kind(epochs=4, **options)).fit(*data)
    half = regressor(kind(epochs=2, **options), warm_start=True).fit(*data)
    mr.save(half, tmp_path / "half.minrisk")
    loaded = mr.load(tmp_path / "half.minrisk")
    assert_array_equal(loaded.predict(data[0]), half.predict(data[0]))
    with pytest.raises(ValueError, match="holds no code"):
        loaded.fit(*data)
    assert_allclose(loaded.set_params(solver=half.solver).fit(*data).coef_, whole.coef_)
    assert_allclose(half.partial_fit(*data).partial_fit(*data).coef_, whole.coef_)


def test_a_rule_never_gets_running_statistics_and_takes_every_option(data):
    layers = [mr.layers.Dense(5), mr.layers.BatchNorm(), mr.layers.ReLU()]
    options = {"epochs": 4, "sam": 0.01, "stop": "validation", "average": 0.5, "epsilon": 1e-2}
    fast, plain = (
        regressor(kind(0.01, 16, **options), None, mr.Network(layers)).fit(*data).parameters_
        for kind in (mr.Adam, without_kernel(mr.Adam))
    )
    assert_allclose(plain.flattened(), fast.flattened(), atol=1e-5)
    # Were they updated, this rule would make the variances negative.
    shifts = rule_of(lambda self, theta, gradient, state, rate, step: (0 * theta - 1e-3, state))
    statistics = regressor(shifts, None, mr.Network(layers)).fit(*data).parameters_.statistics
    assert max(map(np.min, statistics.values())) > 0.1


def test_a_rules_state_passes_through_streamed_blocks(rng):
    frame = pl.DataFrame(rng.normal(size=(600, 3)), ["a", "b", "y"]).lazy()
    fast, plain = (
        regressor(kind(0.01, 50, 2), memory=40_000).fit(frame, "y").coef_
        for kind in (mr.Adam, without_kernel(mr.Adam))
    )
    assert_allclose(plain, fast)


def test_random_numbers_are_drawn_afresh_at_each_step(data):
    draws = np.random.default_rng(0)
    walk = rule_of(
        lambda _, theta, g, state, *__: (theta + 0.01 * draws.random(theta.shape), state)
    )
    model = regressor(walk.set_params(batch_size=None)).fit(*data)
    assert_allclose(model.coef_, 0.01 * np.random.default_rng(0).random((2, 5)).sum(axis=0)[:4])


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda *_: None, "must return the pair"),
        (lambda self, theta, *_: theta, "must return the pair"),
        (lambda self, theta, *_: (theta.T, {}), r"shape \(4, 1\) that weights_0 has"),
        (lambda self, theta, *_: (None, {}), "not None"),
        (lambda self, theta, *_: (theta, theta), "state as a dict"),
        (lambda self, theta, *_: setattr(self, "v", theta) or (theta, {}), "sets self.v"),
    ],
)
def test_a_faulty_rule_is_refused(update, message, data):
    with pytest.raises(ValueError, match=message):
        regressor(rule_of(update)).fit(*data)


def test_a_schedule_is_a_function_of_the_step_and_perhaps_the_total(data):
    seen = []
    halved = mr.SGD(0.1, 20, 2, schedule=lambda t, at=3: 1 if t < at else 0.5, callback=seen.append)
    regressor(halved).fit(*data)
    assert [step.learning_rate for step in seen] == [0.1, 0.1, 0.1, 0.05]
    own, named = (
        regressor(mr.Adam(0.1, 16, 3, schedule=one), warm_start=True).fit(*data).fit(*data).coef_
        for one in (lambda step, total: 1 - step / total, "linear")
    )
    assert_array_equal(own, named)


@pytest.mark.parametrize("factor", [-0.1, np.nan, np.inf, None, "1", np.ones(2)])
def test_a_faulty_schedule_is_refused(factor, data):
    with pytest.raises(ValueError, match="At step 2 it returned"):
        regressor(mr.GD(schedule=lambda step: factor if step == 2 else 1)).fit(*data)


@pytest.mark.parametrize("batch_size", [1, 50])
def test_the_perceptron_takes_rosenblatts_steps(batch_size, rng):
    X = rng.normal(size=(50, 2))
    y, seen = np.sign(X[:, 0] - X[:, 1]), []
    solver = mr.SGD(1.0, batch_size, 30, callback=seen.append)
    model = mr.Classifier(
        mr.Linear(False), lambda y, z: ad.relu(-y * z), None, solver, encoder=None
    )
    assert model.fit(X, y).score(X, y) > 0.95
    candidates = y[:, None] * X if batch_size == 1 else [y @ X / 50]
    first = seen[1].parameters["weights_0"][:, 0]
    assert any(np.allclose(first, one) for one in candidates)


class Product(mr.Hypothesis):
    def initial_parameters(self, inputs, outputs, rng):
        return mr.Parameters([np.zeros((inputs, 3)), np.zeros((3, outputs))], [np.zeros(outputs)])

    def graph(self, x, blocks, dropout):
        return x @ blocks["weights_0"] @ blocks["weights_1"] + blocks["biases_0"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss": lambda y, z: ad.relu(-1 - y * z)},
        {
            "loss": lambda y, z: ad.relu(-99 - y * z),
            "hypothesis": mr.MLP(4),
            "regularizer": mr.L2(1),
        },
        {"hypothesis": Product()},
        {"solver": mr.GD(steps=3, schedule=lambda step: 0)},
    ],
)
def test_a_run_that_learns_no_weight_says_so(arguments, rng):
    X, y, _ = sample("logistic", rng)
    with pytest.warns(ConvergenceWarning, match="No weight"):
        mr.Classifier(**{"solver": mr.GD(steps=3)} | arguments).fit(X, y)
