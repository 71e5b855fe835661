"""Networks of any layers in the model file."""

import pytest
from numpy.testing import assert_array_equal

import minrisk as mr
from minrisk import layers
from minrisk.io.model_file.schema import PIECES


def reloaded(model, folder):
    mr.save(model, folder / "model.minrisk")
    return mr.load(folder / "model.minrisk")


def fitted(hypothesis, X):
    solver = mr.Adam(0.01, epochs=2)
    model = mr.Regressor(hypothesis, solver=solver, intervals=False, random_state=0)
    return model.fit(X, X[:, 0] - X[:, 1])


def test_every_built_in_layer_has_a_name_in_the_file():
    kinds = {getattr(layers, name) for name in layers.__all__} - {layers.Layer, layers.Scope}
    assert kinds - {layers.Activation} <= set(PIECES.values())


def test_a_network_of_built_in_layers_comes_back_whole(rng, tmp_path):
    block = layers.Residual([layers.Conv2D(3, (2, 3)), layers.BatchNorm()], [layers.Conv2D(3, 1)])
    stack = [block, layers.ReLU(), layers.MaxPool(2), layers.Dropout(0.1), layers.Dense(4)]
    X = rng.normal(size=(32, 24))
    model = fitted(mr.Network([*stack, layers.LayerNorm()], input_shape=(4, 6)), X)
    loaded = reloaded(model, tmp_path)
    assert repr(loaded) == repr(model)
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_function_given_as_init_is_left_out(rng, tmp_path):
    def uniform(shape, rng):
        return rng.uniform(-1, 1, shape)

    X = rng.normal(size=(32, 3))
    loaded = reloaded(model := fitted(mr.MLP(4, init=uniform), X), tmp_path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="trained with uniform"):
        loaded.fit(X, X[:, 0])
