import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import correlate2d

import minrisk as mr
from minrisk import autodiff as ad
from minrisk import layers
from minrisk.hypotheses import cost

pytestmark = pytest.mark.filterwarnings("ignore:No weight moved")
X, y = np.array([[-20.0], [-0.5], [0.5], [20]]), [0, 1, 2, 3]


def untrained(hypothesis, X=X, y=y):
    return mr.Regressor(hypothesis, solver=mr.GD(1e-12, 1), encoder=None, random_state=0).fit(X, y)


def ones(shape, rng):
    return np.ones(shape)


class PReLU(layers.Layer):
    def forward(self, x, scope):
        slope = scope.parameter("slope", [0.0, 0.5])
        return scope.activate(lambda x: ad.relu(x) - slope * ad.relu(-x), x)


@pytest.mark.parametrize(
    ("layer", "saturated", "inactive"),
    [
        (layers.ReLU(), 0, 0.5),
        (layers.SiLU(), 0, 0.25),
        (layers.Sigmoid(), 0.5, 0),
        (layers.Activation(lambda x: -ad.tanh(x)), 0.5, 0),
        (layers.Activation(lambda x: ad.maximum(x, 0.3 * x)), 0, 0),
        (layers.Activation(lambda x: ad.minimum(ad.relu(x), 6)), 0.25, 0.5),
        (PReLU(), 0, 0.25),
    ],
)
def test_a_flat_activation_is_saturated_unless_it_is_a_rectifier_that_is_off(
    layer, saturated, inactive
):
    found = mr.layer_statistics(untrained(mr.Network([layers.Dense(2, init=ones), layer])), X, y)
    assert (*found.saturated, *found.inactive, *found.dead) == (saturated, inactive, 0)


def test_the_units_of_a_convolution_are_its_channels(rng, monkeypatch):
    images, y = rng.random((30, 5, 5)), rng.normal(size=30)
    kernels = np.column_stack([rng.normal(size=(9, 2)), -np.ones(9)])
    stack = [layers.Conv2D(3, init=lambda shape, rng: kernels), layers.ReLU()]
    model = untrained(mr.Network(stack, input_shape=(5, 5)), X := images.reshape(30, -1), y)
    whole = mr.layer_statistics(model, X, y)
    monkeypatch.setattr(cost, "SCORING_ENTRIES", 7 * 75)
    found = mr.layer_statistics(model, X, y)
    maps = np.array(
        [[correlate2d(one, k.reshape(3, 3), "same") for one in images] for k in kernels.T]
    )
    assert_allclose(found.inactive, [np.mean(maps < 0)])
    assert_allclose(found.dead, [np.mean((maps < 0).all(axis=(1, 2, 3)))])
    assert_allclose(found.gradients, whole.gradients)


class Wrapped(mr.MLP):
    def graph(self, x, blocks, dropout):
        return 2 * super().graph(x, blocks, dropout)


class Leaky(mr.MLP):
    def graph(self, x, blocks, dropout):
        h = x @ blocks["weights_0"] + blocks["biases_0"]
        return dropout(ad.maximum(h, 0.3 * h)) @ blocks["weights_1"] + blocks["biases_1"]


class Doubled(mr.MLP):
    def graph(self, x, blocks, dropout):
        return super().graph(x, blocks, lambda units: dropout(2 * units))


def test_a_subclass_is_measured_if_its_activations_can_be_seen():
    assert mr.layer_statistics(untrained(Wrapped(2, "tanh", init=ones)), X, y).saturated == [0.5]
    for hypothesis in (Leaky(2), Doubled(2), mr.Linear()):
        with pytest.raises(ValueError, match="whose activations it can see"):
            mr.layer_statistics(untrained(hypothesis), X, y)


def test_a_subclass_may_give_its_parent_any_function_as_the_dropout():
    assert_allclose(untrained(Doubled(1, init=ones)).predict(X), [0, 0, 1, 40], atol=1e-5)
