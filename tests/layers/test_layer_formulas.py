from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.special import expit

import minrisk as mr
from minrisk import autodiff as ad
from minrisk import layers


def windows(x, size, stride):
    return sliding_window_view(x, size, axis=(1, 2))[:, ::stride, ::stride]


def convolution(x, p, size=(3, 3), stride=1, padding=1):
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    kernel = p["weights_0"].reshape(*size, x.shape[3], -1)
    return np.einsum("nhwcij,ijck->nhwk", windows(padded, size, stride), kernel) + p["biases_0"]


def normalised(x, mean, variance, p):
    return (x - mean) / np.sqrt(variance + 0.01) * p["scale_0"] + p["shift_0"]


FORMULAS = [
    (layers.Dense(3), lambda x, p: x.reshape(len(x), -1) @ p["weights_0"] + p["biases_0"]),
    (layers.Dense(3, bias=False), lambda x, p: x.reshape(len(x), -1) @ p["weights_0"]),
    (layers.Conv2D(3), convolution),
    (layers.Conv2D(3, (2, 3), 2, "valid"), partial(convolution, size=(2, 3), stride=2, padding=0)),
    (layers.MaxPool(), lambda x, p: windows(x, (2, 2), 2).max(axis=(4, 5))),
    (layers.AveragePool(3, 1), lambda x, p: windows(x, (3, 3), 1).mean(axis=(4, 5))),
    (layers.GlobalAveragePool(), lambda x, p: x.mean(axis=(1, 2))),
    (layers.Flatten(), lambda x, p: x),
    (layers.Dropout(), lambda x, p: x),
    (layers.ReLU(), lambda x, p: np.maximum(x, 0)),
    (layers.SiLU(), lambda x, p: x * expit(x)),
    (layers.Tanh(), lambda x, p: np.tanh(x)),
    (layers.Sigmoid(), lambda x, p: expit(x)),
    (layers.Activation(ad.exp), lambda x, p: np.exp(x)),
    (
        layers.BatchNorm(epsilon=0.01),
        lambda x, p: normalised(x, p["running_mean_0"], p["running_variance_0"], p),
    ),
    (
        layers.LayerNorm(0.01),
        lambda x, p: normalised(x, x.mean(3, keepdims=True), x.var(3, keepdims=True), p),
    ),
    (layers.Residual([layers.Conv2D(2)]), lambda x, p: x + convolution(x, p)),
    (
        layers.Residual([layers.Conv2D(2)], [layers.Tanh()]),
        lambda x, p: np.tanh(x) + convolution(x, p),
    ),
]


@pytest.mark.parametrize(
    ("layer", "formula"), FORMULAS, ids=[type(pair[0]).__name__ for pair in FORMULAS]
)
def test_a_layer_follows_its_formula(layer, formula, rng):
    network, x = mr.Network([layer], input_shape=(4, 5, 2)), rng.normal(size=(6, 4, 5, 2))
    start = network.initialize(40, 2, rng)
    p = start.with_blocks(rng.random(shape) for shape in start.shapes.values())
    expected = formula(x, p).reshape(6, -1) @ p.output_weights + p.output_biases
    # Networks of images predict in float32.
    assert_allclose(network.scores(x.reshape(6, -1), p), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("init", "variances"),
    [
        ("auto", [2 / 180, 1 / 160]),
        ("he", [2 / 180, 2 / 160]),
        ("lecun", [1 / 180, 1 / 160]),
        ("glorot", [2 / (180 + 360), 2 / (160 + 50)]),
        ("orthogonal", [2 / 180, 1 / 160]),
        (0.3, [0.09, 0.09]),
        (lambda shape, rng: rng.uniform(-1, 1, shape), [1 / 3, 1 / 3]),
    ],
)
def test_weights_start_with_the_stated_variance(init, variances, rng):
    stack = [layers.Conv2D(40), layers.BatchNorm(), layers.ReLU(), layers.Dense(50), layers.Tanh()]
    start = mr.Network(stack, init=init, input_shape=(2, 2, 20)).initialize(80, 1, rng)
    assert_allclose([layer.var() for layer in start.weights[:2]], variances, rtol=0.06)
    if init == "orthogonal":
        assert_allclose(start.weights[1].T @ start.weights[1], np.eye(50), atol=1e-5)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (mr.Network(layers.ReLU()), "a list of layers"),
        (mr.Network([layers.ReLU]), "not classes"),
        (mr.Network([ad.relu]), "Wrap a function"),
        (mr.Network([layers.Dense(0)]), "units"),
        (mr.Network([], init="kaiming"), "init must be"),
        (mr.Network([layers.Conv2D(2)]), "needs images"),
        (mr.Network([layers.Residual([layers.Dense(2)])]), "shortcut"),
        (mr.Network([layers.Dense(1), layers.LayerNorm()]), "two or more"),
        (mr.Network([], input_shape=(3, 3)), "have 9 values"),
    ],
)
def test_a_bad_network_is_refused(network, message, rng):
    with pytest.raises(ValueError, match=message):
        mr.Regressor(network).fit(rng.normal(size=(8, 4)), rng.normal(size=8))
