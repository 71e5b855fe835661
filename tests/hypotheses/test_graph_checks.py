"""A user's graph works as written or is refused with the cause, wherever it is in a model."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import minrisk as mr
from minrisk import autodiff as ad
from minrisk.hypotheses.checks import check_graph
from minrisk.layers import Activation, BatchNorm, Dense, Layer, Residual
from partitioned import lazily

X = np.random.default_rng(0).normal(size=(40, 3))
DRAWS, STEPS = np.random.default_rng(0), itertools.count()
SHIFT = ad.operation(lambda h, by: h + by, lambda g, out, h, by: g)


class Counting:
    steps = 0

    def __call__(self, h):
        self.steps += 1
        return h * 0.9 ** (self.steps // 200)


MIXES, READS, CHANGES = "the other rows", "reads a value", "changes from call to call"
FAULTS = {
    "mean": (lambda h: h - ad.mean(h, 0), MIXES),
    "no epsilon": (lambda h: h / ad.sqrt(ad.var(h, 0)), MIXES),
    "max": (lambda h: h - ad.max(h), MIXES),
    "large only": (lambda h: h / ad.maximum(ad.max(abs(h)), 100), MIXES),
    "gram": (lambda h: h + 1e-6 * h @ (h.T @ h), MIXES),
    "softmax": (lambda h: ad.softmax(h, 0), MIXES),
    "first": (lambda h: h - h[0], MIXES),
    "reversed": (lambda h: h[::-1], MIXES),
    "lag": (lambda h: h + ad.pad(h, [(1, 0), (0, 0)])[:-1], MIXES),
    "reshape": (lambda h: h.T.reshape(h.shape[0], -1) + h - h[:1], MIXES),
    "numpy": (ad.operation(lambda h: h - h.mean(0), lambda g, out, h: g - g.mean(0)), MIXES),
    "place": (lambda h: h + np.arange(h.shape[0])[:, None], "its place in the batch"),
    "size": (lambda h: h / len(h), "number of rows"),
    "large batch": (lambda h: 2 * h if h.shape[0] > 31 else h, "number of rows"),
    "value": (lambda h: h * (h.value > 0), READS),
    "evaluate": (lambda h: h if ad.evaluate([ad.max(h)])[0] < 1e9 else -h, READS),
    "global": (lambda h: h * np.random.rand(*h.shape), CHANGES),  # noqa: NPY002
    "generator": (lambda h: h + DRAWS.normal(), CHANGES),
    "rarely": (lambda h: h if random.random() > 0.03 else 2 * h, CHANGES),
    "keyword": (lambda h: SHIFT(h, by=DRAWS.normal()), CHANGES),
    "iterator": (lambda h: h * min(next(STEPS) / 1e9, 1), CHANGES),
    "counter": (Counting(), CHANGES),
}


class Own(mr.Hypothesis):
    """Its zeros hide the function at the start."""

    def __init__(self, function):
        self.function = function

    def initial_parameters(self, inputs, outputs, rng):
        return mr.Parameters(free={"a": np.zeros((inputs, 4)), "b": np.zeros((4, outputs))})

    def graph(self, x, blocks, dropout):
        return self.function(x @ blocks["a"]) @ blocks["b"]


class OwnLayer(Layer):
    def __init__(self, function):
        self.function = function

    def forward(self, x, scope):
        return self.function(x, scope)


def subclass(parent, function):
    class Changed(parent):
        def graph(self, x, blocks, dropout):
            return function(super().graph(x, blocks, dropout))

    return Changed()


def in_a_layer(function):
    return mr.Network([Dense(4), Residual([OwnLayer(function), Dense(4, init=0.0)])])


PLACES = {
    "hypothesis": lambda f: {"hypothesis": Own(f)},
    "linear": lambda f: {"hypothesis": subclass(mr.Linear, f)},
    "mlp": lambda f: {"hypothesis": subclass(mr.MLP, f)},
    "layer": lambda f: {"hypothesis": in_a_layer(lambda x, scope: f(x))},
    "activation": lambda f: {"hypothesis": mr.Network([Dense(4), Activation(f)])},
    "loss": lambda f: {"loss": lambda y, z: (y - f(z)) ** 2},
}


@pytest.mark.parametrize("place", PLACES)
def test_each_fault_is_refused_with_its_cause(place):
    for function, cause in FAULTS.values():
        with pytest.raises(ValueError, match=cause):
            mr.Regressor(**PLACES[place](function), encoder=None).fit(X, X[:, 0])


@pytest.mark.parametrize("place", ["hypothesis", "loss"])
def test_streamed_rows_are_checked_too(place):
    model = mr.Regressor(**PLACES[place](FAULTS["mean"][0]), memory="8kB")
    with pytest.raises(ValueError, match=MIXES):
        model.fit(*lazily({"a": np.arange(600.0)}, np.arange(600.0)))


def test_a_loss_for_newtons_method_is_checked_too():
    class Scaled(mr.Loss):
        smooth = True

        def __call__(self, y, z):
            return (y - z) ** 2 / y.value.var()

    with pytest.raises(ValueError, match=READS):
        mr.Regressor(loss=Scaled()).fit(X, X[:, 0])


@pytest.mark.parametrize("place", ["hypothesis", "loss"])
def test_a_constant_with_a_value_for_each_row_is_named(place):
    with pytest.raises(ValueError, match="constant with a value per row"):
        mr.Regressor(**PLACES[place](lambda h: h * X[:, :1])).fit(X, X[:, 0])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, scope: x + DRAWS.normal() if scope.training else x, "scope.normal"),
        (lambda x, scope: x * x.value if scope.training else x, READS),
        (lambda x, scope: x * scope.parameter("gain", 1.0).value, READS),
        (lambda x, scope: x * scope.parameter("gain", 1.0).data, READS),
        (lambda x, scope: x - scope.parameter("gain", 0.0) * x.mean(0), "layers.BatchNorm"),
    ],
)
def test_a_layers_training_branch_and_parameters_are_checked(function, cause):
    with pytest.raises(ValueError, match=cause):
        mr.Regressor(in_a_layer(function)).fit(X, X[:, 0])


SHAPES = []


def chaotic(h):
    for _ in range(6):
        h = ad.sin(30 * h @ np.random.default_rng(1).normal(size=(4, 4)))
    return h


@pytest.mark.parametrize(
    "function",
    [
        lambda h: h * ad.softmax([1, 2, 3, 4]).value,
        lambda h: SHAPES.append((h.shape, np.shape(h), repr(h))) or h,
        lambda h: h + np.ones(h.shape),
        lambda h: h - ad.softmax(h.T, 0).T,
        lambda h: h * ad.sum((h @ h.T) * np.eye(h.shape[0]), 1, keepdims=True),
        lambda h: (h[:, :, None] @ h[:, None, :]).mean(1),
        lambda h: ad.log(h) + ad.sqrt(h),
        lambda h: (h + h.mean(0)) - h.mean(0),
        ad.layer_norm,
        chaotic,
    ],
)
@np.errstate(all="ignore")
def test_a_sound_graph_is_accepted(function, rng):
    network = in_a_layer(lambda x, scope: BatchNorm().forward(function(x), scope))
    for hypothesis in network, mr.Network([Dense(4), Activation(function)]), Own(function):
        hypothesis.validate()
        check_graph(hypothesis, 3, 2)
        assert hypothesis.scores(X, hypothesis.initialize(3, 2, rng)).shape == (40, 2)


def test_noise_is_new_at_each_step_and_absent_from_prediction():
    def noisy(x, scope):
        # Each step shifts its draws into a record of the last 20 steps.
        for name in "normal", "uniform":
            record = scope.statistic(name, np.zeros((20, 50)))
            scope.update(record, ad.concatenate([record[1:], getattr(scope, name)((1, 50))]))
        return x + scope.normal(x.shape) * scope.uniform(())

    network = mr.Network([OwnLayer(noisy)])
    model = mr.Regressor(network, solver=mr.SGD(0.01, 4, 2), encoder=None, random_state=0)
    found = model.fit(X, X[:, 0]).parameters_
    for name, law in ("normal_0", "norm"), ("uniform_0", "uniform"):
        assert len(np.unique(found[name])) > 995
        assert stats.kstest(found[name].ravel(), law).pvalue > 0.001
    assert_allclose(np.diff(model.predict([[0, 0, 0], [1, 1, 1], [2, 2, 2]]), 2), 0, atol=1e-6)
