"""The operations that NumPy or SciPy has too give its values, and refuse what it refuses."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from minrisk import autodiff as ad

NUMPY = SimpleNamespace(
    **vars(np), erf=special.erf, logsumexp=special.logsumexp, gelu=lambda x: x * stats.norm.cdf(x)
)
# Each takes a module of functions, and then arrays of the listed shapes.
CASES = {
    "max": (lambda m, x: m.max(x, (0, 2)), [(2, 3, 4)]),
    "min": (lambda m, x: m.min(x, -1, keepdims=True) + m.min(x), [(3, 4)]),
    "var": (lambda m, x: m.var(x, 1), [(2, 3, 2)]),
    "logsumexp": (lambda m, x: m.logsumexp(x, 0), [(3, 2)]),
    "concatenate": (lambda m, a, b: m.concatenate([a, b, a], -2), [(2, 1, 3), (2, 2, 3)]),
    "stack": (lambda m, a, b: m.stack([a, b], -1), [(2, 3), (2, 3)]),
    "stack of numbers": (lambda m, a, b: m.stack([a, b]), [(), ()]),
    "pad": (lambda m, x: m.pad(x, [(0, 1), (2, 0)]) + m.pad(x, (1, 1))[1:], [(2, 3)]),
    "transpose": (lambda m, x: m.transpose(x, (1, -1, 0)), [(2, 3, 4)]),
    "broadcast_to": (lambda m, x: m.broadcast_to(x, (2, 3, 2)), [(3, 1)]),
    "waves": (lambda m, x: m.sin(x) * m.cos(2 * x), [(4,)]),
    "near zero": (lambda m, x: m.log1p(x * x) * m.expm1(x), [(4,)]),
    "gelu": (lambda m, x: m.gelu(x) + m.erf(x), [(4,)]),
    "methods": (lambda m, x: x.reshape(2, -1, 2).transpose(1, 0, 2).mean(0).sum(-1), [(3, 4)]),
    "stack @ stack": (lambda m, a, b: a @ b, [(2, 1, 2, 3), (3, 3, 2)]),
    "stack @ matrix": (lambda m, a, b: a @ b, [(2, 2, 3), (3, 4)]),
    "matrix @ stack": (lambda m, a, b: a @ b, [(2, 3), (2, 3, 4)]),
    "vectors and a stack": (lambda m, a, b: a @ b + b.T.T.mT @ a, [(3,), (2, 3, 4)]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_orders_of_gradients(name, rng):
    function, shapes = CASES[name]
    points = [rng.normal(size=shape) / 2 for shape in shapes]
    result, expected = function(ad, *map(ad.variable, points)), function(NUMPY, *points)
    assert result.shape == expected.shape
    assert_allclose(result.value, expected, rtol=1e-12)
    mixer = rng.normal(size=result.shape)

    def total(*xs):
        return ad.sum(ad.tanh(function(ad, *xs)) * mixer)

    def slope(*xs):
        return sum(ad.sum(gradient**2) for gradient in ad.gradients(total(*xs), xs))

    assert ad.check_gradients(total, *points) < 1e-6
    assert ad.check_gradients(slope, *points) < 1e-5


def test_entries_that_tie_share_the_gradient():
    x = [[3, 1, 3, 3], [1, 2, 1, 5]]
    _, (by_max,) = ad.value_and_gradients(lambda x: ad.sum(ad.max(x, 1)), x)
    _, (by_min,) = ad.value_and_gradients(ad.min, x)
    assert_allclose(by_max, [[1 / 3, 0, 1 / 3, 1 / 3], [0, 0, 0, 1]])
    assert_allclose(by_min, [[0, 1 / 3, 0, 0], [1 / 3, 0, 1 / 3, 0]])


def test_logsumexp_takes_infinite_scores():
    x = np.array([[-np.inf, -np.inf], [-np.inf, 2], [np.inf, 0]])
    with np.errstate(divide="ignore"):
        assert ad.logsumexp(x, 1).value.tolist() == [-np.inf, 2, np.inf]


def test_padding_takes_a_value():
    assert ad.pad([1], (1, 2), -np.inf).value.tolist() == [-np.inf, 1, -np.inf, -np.inf]


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_comparisons_equal_numpys_even_for_nan(name):
    a = np.array([np.nan, -np.inf, 0, 1, np.inf])
    found = getattr(ad.variable(a), f"__{name}__")(a[:, None])
    assert_array_equal(found.value, getattr(a, f"__{name}__")(a[:, None]))


def test_comparisons_combine():
    x = ad.variable(a := np.arange(5.0))
    assert_array_equal(((x > 0) & (x < 3) | ~(x < 4)).value, (a > 0) & (a < 3) | ~(a < 4))


def test_an_array_on_the_left_gives_a_node():
    x = ad.variable([1.0, 2.0])
    for a in np.array([2.0, 2.0]), np.float32(2):
        found = ad.evaluate([a + x, a - x, a * x, a / x, a > x, a == x])
        assert_array_equal(found, [[3, 4], [1, 0], [2, 4], [2, 1], [1, 0], [0, 1]])


@pytest.mark.parametrize("function", [np.exp, np.asarray, np.mean, np.sum, float, special.expit])
def test_numpy_is_refused_with_what_to_use(function):
    with pytest.raises(TypeError, match=r"autodiff\.operation"):
        function(ad.variable(1.0))


def test_a_node_as_an_exponent_is_explained():
    with pytest.raises(TypeError, match=r"exp\(n \* log"):
        ad.variable(2.0) ** ad.variable(1.0)


def test_a_positive_number_can_be_raised_to_a_node():
    value, (slope,) = ad.value_and_gradients(lambda x: 2**x, 3.0)
    assert (value, slope) == pytest.approx((8, 8 * np.log(2)))
    with pytest.raises(ValueError, match="positive"):
        (-2) ** ad.variable(1.0)


def test_only_a_variable_can_be_updated():
    w = ad.variable([[1.0, 2.0]])
    total = ad.sum(w)
    w.value -= 0.5
    for node in w.T, w[0], w.reshape(2), ad.stop_gradient(w):
        with pytest.raises(AttributeError, match="Only a variable"):
            node.value -= 1
    assert total.value == 2


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x @ np.ones((3, 4, 2)), r"\(2, 3, 4\) and \(3, 4, 2\)"),
        (lambda x: x @ 2, "Cannot multiply"),
        (lambda x: ad.concatenate([x, x.mT]), "only on axis 0"),
        (ad.concatenate, "a list"),
        (lambda x: ad.stack([]), "a list"),
        (lambda x: ad.stack([x, x.mT]), "one shape"),
        (lambda x: ad.pad(x, -1), "whole numbers"),
        (lambda x: ad.pad(x, [(1, 1), (1, 1)]), "each axis"),
        (lambda x: x.transpose(1, 2), "all its axes"),
    ],
)
def test_wrong_shapes_are_named(function, cause):
    with pytest.raises(ValueError, match=cause):
        function(ad.variable(np.ones((2, 3, 4))))
