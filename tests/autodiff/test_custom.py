"""A user's own operation: alone, in the replay, and in each piece of a model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erf

import minrisk as mr
from minrisk import autodiff as ad
from minrisk.layers import Activation, Dense


def tanh_rule(g, out, x):
    return g / np.cosh(x) ** 2


# Its name is a kernel's, and only NumPy can run its rule.
TANH = ad.operation(np.tanh, tanh_rule, name="relu")
HYPOT = ad.operation(np.hypot, lambda g, out, a, b: (g * a / out, g * b / out))
ERF = ad.operation(erf, lambda g, out, x: g * ad.exp(-(x**2)) * 2 / np.sqrt(np.pi))
CUMSUM = ad.operation(
    np.cumsum, lambda g, out, x, axis: np.flip(np.flip(g, axis).cumsum(axis), axis)
)
SOLVE = ad.operation(
    np.linalg.solve,
    lambda g, out, a, b: (-np.outer(np.linalg.solve(a.T, g), out), np.linalg.solve(a.T, g)),
)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (TANH, [()]),
        (HYPOT, [(3, 1), (2,)]),
        (ERF, [(3,)]),
        (lambda x: CUMSUM(x, axis=1), [(2, 3)]),
        (SOLVE, [(3, 3), (3,)]),
    ],
)
def test_a_right_rule_passes_the_check(function, shapes, rng):
    points = [rng.normal(size=shape) for shape in shapes]
    assert ad.check_gradients(lambda *xs: ad.sum(ad.sin(function(*xs))), *points) < 1e-6


def test_a_wrong_rule_fails_the_check():
    with pytest.raises(AssertionError, match="backpropagation gives 3, but"):
        ad.check_gradients(ad.operation(np.square, lambda g, out, x: g * x), 3.0)


def test_a_rule_that_nodes_can_run_has_higher_derivatives(rng):
    def slope(function):
        return lambda *xs: sum(ad.sum(g**2) for g in ad.gradients(function(*xs), xs))

    second = slope(lambda a, b: ad.sum(ERF(HYPOT(a, b) / 2) * HYPOT(a, a)))
    for function in second, slope(second):
        assert ad.check_gradients(function, rng.normal(size=(2, 2)), rng.normal(size=2)) < 1e-6


def test_a_missing_second_derivative_is_an_error():
    x = ad.variable(0.5)
    (first,) = ad.gradients(TANH(x), [x])
    with pytest.raises(ValueError, match="no second derivative"):
        ad.gradients(first, [x])


def test_functions_may_write_into_their_arguments_and_leave_an_input_out():
    def rule(g, out, x, floor):
        g[x < floor] = 0
        return g, None

    floored = ad.operation(lambda x, floor: np.maximum(x, floor, out=x), rule)
    value, found = ad.value_and_gradients(lambda x, f: ad.sum(floored(x, f) + x), [-1, 2], 0)
    assert (value, found[0].tolist(), found[1]) == (3, [1, 2], 0)


def test_a_shape_can_be_stated():
    def forward(a):
        return np.linalg.cholesky(a - np.eye(2))

    with pytest.raises(ValueError, match="give the `shape`"):
        ad.operation(forward, tanh_rule)(ad.variable(5 * np.eye(2)))
    stated = ad.operation(forward, tanh_rule, shape=lambda a: a)
    assert_allclose(stated(ad.variable(5 * np.eye(2))).value, 2 * np.eye(2))


CACHE = {}


def caching_exp(x):
    CACHE["out"] = np.exp(x)
    return CACHE["out"]


@pytest.mark.parametrize(
    ("forward", "rule", "cause"),
    [
        (np.exp, lambda g, out, x: g.T, r"shape \(3, 2\) for input 0, which has the shape \(2, 3"),
        (np.sum, lambda g, out, x: g, r"shape \(\) for input 0"),
        (np.exp, lambda g, out, x: None, "must return one gradient"),
        (np.exp, lambda g, out, x: (g, g), "must return one gradient"),
        (lambda x: (x, x), tanh_rule, "must return one array"),
        (lambda x: x[x > 0.5], tanh_rule, "inputs' shapes alone"),
        (caching_exp, lambda g, out, x: g * CACHE["out"], "keeps something for its rule"),
        (lambda x: np.random.default_rng().normal(x), tanh_rule, "random numbers"),
    ],
)
def test_what_cannot_work_is_named(forward, rule, cause):
    with pytest.raises(ValueError, match=cause):
        ad.value_and_gradients(lambda x: ad.sum(ad.operation(forward, rule)(x)), np.ones((2, 3)))


class Saturating(mr.Hypothesis):
    def initial_parameters(self, inputs, outputs, rng):
        return mr.Parameters(free={"slopes": np.zeros((inputs, outputs))})

    def graph(self, x, blocks, dropout):
        return TANH(x @ blocks["slopes"])


def test_a_curve_is_fitted_without_a_second_derivative(rng):
    X = rng.normal(size=(60, 2))
    model = mr.Regressor(Saturating(), encoder=None).fit(X, np.tanh(X @ [2, -1]))
    assert_allclose(model.parameters_["slopes"].ravel(), [2, -1], rtol=1e-5)


def test_in_an_activation_and_a_loss_it_trains_as_the_built_in_one_does(rng):
    X = rng.normal(size=(60, 2))

    def fitted(tanh):
        network = mr.Network([Dense(4), Activation(tanh)])
        options = {"solver": mr.SGD(0.1, 20, 10), "random_state": 0}
        model = mr.Regressor(network, lambda y, z: (y - z) * tanh(y - z), **options)
        return model.fit(X, X[:, 0])

    own = fitted(TANH)
    assert_allclose(own.predict(X), fitted(ad.tanh).predict(X), atol=1e-4)
    assert pickle.loads(pickle.dumps(TANH))(0.5).value == np.tanh(0.5)
