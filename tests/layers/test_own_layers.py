"""How a user's layer gets, shares and keeps its parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import minrisk as mr
from minrisk import autodiff as ad
from minrisk.layers import BatchNorm, Dense, Layer, Residual, Tanh
from minrisk.linalg.streamed_rows import Shard
from partitioned import lazily

X = np.random.default_rng(0).normal(size=(40, 3))
y = X[:, 0] * X[:, 1]


class Own(Layer):
    def __init__(self, function):
        self.function = function

    def forward(self, x, scope):
        return self.function(x, scope)


class Recurrent(Layer):
    """Reads a column at each step. As in PyTorch, it keeps a layer and not its argument."""

    def __init__(self, units):
        self.cell = [Dense(units), Tanh()]

    def forward(self, x, scope):
        h = np.zeros((len(x), self.cell[0].units))
        for step in range(x.shape[1]):
            h = scope.apply(self.cell, ad.concatenate([x[:, step : step + 1], h], 1))
        return h


def regressor(*layers, **options):
    solver = mr.GD(0.1, **{"steps": 3} | options)
    return mr.Regressor(mr.Network(layers), solver=solver, encoder=None, random_state=0)


def test_a_layer_that_is_applied_again_shares_its_weights(tmp_path):
    def predictions(blocks):
        h = np.zeros((len(X), 2))
        for column in X.T:
            h = np.tanh(np.c_[column, h] @ blocks["weights_0"] + blocks["biases_0"])
        return (h @ blocks["weights_1"] + blocks["biases_1"])[:, 0]

    seen = []
    model = clone(regressor(Recurrent(2), callback=seen.append)).fit(X, y)
    assert repr(model.hypothesis) == "Network(layers=(Recurrent(),))"
    assert len(model.coefs_) == 2
    assert_allclose(model.predict(X), predictions(model.parameters_), atol=1e-6)

    start, nudge = seen[0].parameters.blocks, np.full((3, 2), 1e-6)
    moved = (start | {"weights_0": start["weights_0"] + sign * nudge} for sign in (1, -1))
    high, low = (np.mean((predictions(blocks) - y) ** 2) / 2 for blocks in moved)
    assert seen[0].gradients["weights_0"].sum() == pytest.approx((high - low) / 2e-6, rel=1e-4)

    mr.save(model, tmp_path / "recurrent.minrisk")
    loaded = mr.load(tmp_path / "recurrent.minrisk")
    assert_allclose(loaded.predict(X), model.predict(X))
    assert_allclose(loaded.fit(X, y).predict(X), model.predict(X), atol=1e-6)


def test_each_place_in_a_list_has_its_own_weights(rng):
    dense = Dense(3)
    twice = Own(lambda x, scope: scope.apply([dense, dense], scope.apply([dense, dense], x)))
    anew = Own(lambda x, scope: scope.apply([Dense(3)], scope.apply([Dense(3)], x)))
    for layers, count in (
        ([dense, Tanh()] * 3, 3),
        ([Residual([dense], [dense])], 2),
        ([twice, twice], 4),
        ([anew], 2),
    ):
        assert len(mr.Network(layers).initialize(3, 1, rng).weights) == count + 1


def again(layer):
    return Own(lambda x, scope: scope.apply([layer], scope.apply([layer], x)))


def assigned_mean(x, scope):
    mean = scope.statistic("mean", np.zeros(3))
    if not scope.training:
        return x - mean
    mean += 0.1 * (x.mean(0) - mean)
    return x - x.mean(0)


def updated_parameter(x, scope):
    scope.update(shift := scope.parameter("shift", 0.0), shift + 1)
    return x + shift


class KeptMean(Layer):
    mean = 0.0

    def forward(self, x, scope):
        if not scope.training:
            return x - self.mean
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return x - x.mean(0)


class KeptWeights(Layer):
    matrix = None

    def forward(self, x, scope):
        if self.matrix is None:
            self.matrix = scope.weights(3, 3)
        return x @ self.matrix


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (Own(assigned_mean), "predicts with 'mean_0'"),
        (Own(lambda x, s: x if s.training else x * s.parameter("a", 1)), "predicts with 'a_0'"),
        (Own(lambda x, s: x * s.parameter("a", 1) if s.training else x), "same parameters"),
        (Own(lambda x, s: x * s.parameter("a", np.ones(x.shape))), "same parameters"),
        (Own(lambda x, s: x * ad.variable(np.float32(1))), "variable of its own"),
        (Own(updated_parameter), "Only what scope.statistic"),
        (KeptMean(), "kept from an earlier call"),
        (KeptWeights(), "same parameters"),
        (again(Dense(4)), r"shapes \(3, 4\) and \(4, 4\)"),
        (again(BatchNorm()), "updated twice"),
    ],
)
def test_what_would_not_be_trained_as_written_is_refused(layer, cause):
    with pytest.raises(ValueError, match=cause):
        regressor(layer).fit(X, y)


def test_a_statistic_may_stay_fixed_if_training_uses_it_too():
    model = regressor(Own(lambda x, scope: x * scope.statistic("mask", [1, 0, 0]))).fit(X, y)
    assert_allclose(model.predict(X), X[:, 0] * model.coefs_[0][0] + model.intercepts_[0], 1e-6)


def test_a_layer_that_keeps_an_average_needs_its_code_to_train_again(tmp_path):
    def averaging(x, scope):
        scope.average(mean := scope.statistic("mean", np.zeros(3)), x.mean(0))
        return x - mean

    mr.save(regressor(Own(averaging)).fit(X, y), tmp_path / "average.minrisk")
    with pytest.raises(ValueError, match="needs its code"):
        mr.load(tmp_path / "average.minrisk").fit(X, y)


def test_a_fit_tries_the_code_once():
    sizes = []
    regressor(Own(lambda x, scope: sizes.append(len(x)) or x)).fit(X, y)
    # Only the trial has a single row.
    assert sizes.count(1) == 1


def test_steps_lost_in_rounding_are_not_blamed_on_the_gradient():
    model = regressor(Dense(3), Tanh()).set_params(solver__learning_rate=1e-14)
    with pytest.warns(UserWarning, match="gradients are not 0.*from 1e-14"):
        model.fit(X, y)
    with pytest.warns(UserWarning, match="gradients are 0"):
        model.set_params(hypothesis__init=0).fit(X, y)


def test_streamed_full_batches_are_shuffled_once(monkeypatch):
    joins, joined, counts = [], Shard.joined, []
    monkeypatch.setattr(Shard, "joined", lambda shards: joins.append(1) or joined(shards))
    model = regressor(BatchNorm(), callback=lambda _: counts.append(len(joins)))
    column = np.linspace(-1, 1, 600)
    model.set_params(memory="8kB").fit(*lazily({"a": column}, column))
    assert counts[0] > 2
    assert counts == [counts[0]] * 3
