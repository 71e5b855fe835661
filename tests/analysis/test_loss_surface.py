"""Gradients by layer, curvature, and slices of the loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minrisk as mr
from problems import FORMULAS, sample


@pytest.fixture
def small(rng):
    """A fitted network, its rows, its flat parameters, and its loss as a NumPy function of them."""
    X, y, targets = sample("softmax", rng, rows=60, columns=2)
    model = mr.Classifier(mr.MLP(3, "silu"), encoder=None, random_state=0).fit(X, y)

    def loss(theta):
        first, last, bias, last_bias = np.split(theta, [6, 15, 18])
        incoming = X @ first.reshape(2, 3) + bias
        scores = incoming / (1 + np.exp(-incoming)) @ last.reshape(3, 3) + last_bias
        return FORMULAS["softmax"](targets, scores).mean()

    theta = np.concatenate([array.ravel() for array in model.coefs_ + model.intercepts_])
    return model, X, y, theta.astype(float), loss


def dense_hessian(loss, theta):
    steps = 1e-4 * np.eye(len(theta))

    def slope(at):
        return np.array([loss(at + step) - loss(at - step) for step in steps]) / 2e-4

    return np.array([slope(theta + step) - slope(theta - step) for step in steps]) / 2e-4


def test_the_top_eigenvalues_match_a_dense_hessian(small):
    model, X, y, theta, loss = small
    expected = np.linalg.eigvalsh(dense_hessian(loss, theta))[::-1]
    assert_allclose(mr.hessian_eigenvalues(model, X, y, 4), expected[:4], atol=1e-5)


def test_a_slice_runs_along_the_sharpest_directions(small):
    model, X, y, theta, loss = small
    losses = mr.loss_slice(model, X, y, [-1e-3, 0, 1e-3])
    assert losses[1, 1] == pytest.approx(loss(theta))
    curvatures = [np.diff(line, 2)[0] / 1e-6 for line in (losses[:, 1], losses[1])]
    assert_allclose(curvatures, mr.hessian_eigenvalues(model, X, y, 2), rtol=1e-4)


@pytest.mark.filterwarnings("ignore:Training ended")
def test_gradients_vanish_in_a_deep_sigmoid_network_and_not_with_relu(rng):
    X, y, _ = sample("logistic", rng, rows=3000)

    def first_over_last(activation):
        model = mr.Classifier(mr.MLP([20] * 8, activation), solver=mr.GD(1e-6, 1), random_state=0)
        gradients = mr.layer_statistics(model.fit(X, y), X, y).gradients
        return gradients[0] / gradients[-1]

    assert first_over_last("sigmoid") < 1e-3
    assert first_over_last("relu") > 0.05


def test_a_rectifier_is_inactive_or_dead_and_never_saturated():
    X, y = np.array([[-1.0], [1], [2], [3]]), [0, 1, 2, 3]
    model = mr.Regressor(mr.MLP(2), solver=mr.GD(1e-3, steps=1), encoder=None).fit(X, y)
    model.coefs_, model.intercepts_ = (
        [np.ones((1, 2)), np.ones((2, 1))],
        [np.array([0.0, -9]), np.zeros(1)],
    )
    found = mr.layer_statistics(model, X, y)
    assert found.saturated.tolist() == [0]
    assert (found.inactive.tolist(), found.dead.tolist(), found.gradients.max()) == (
        [5 / 8],
        [0.5],
        0,
    )


def test_an_ensemble_is_looked_at_member_by_member(rng):
    X, y, _ = sample("squared", rng)
    model = mr.Regressor("mlp", max_iter=3, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="members_"):
        mr.loss_slice(model, X, y, [0])
    member = model.members_[0]
    expected = np.mean((member.predict(X) - y) ** 2) / 2
    assert mr.loss_slice(member, X, y, [0])[0, 0] == pytest.approx(expected, rel=1e-5)
