"""A penalty for which no solver has a kernel, stated by its value, proximal step and conjugate."""

import cvxpy as cp
import numpy as np
import pytest

import minrisk as mr
from minrisk.regularizers import Separable
from problems import cvxpy_optimum, estimator_for, mean_loss, sample, weights_of

KNEE = 0.2


class HuberPenalty(Separable):
    name = "huber_penalty"
    steepest = KNEE

    def value(self, weights):
        inner = np.clip(weights, -KNEE, KNEE)
        return inner * (weights - inner / 2)

    def proximal(self, weights, steps):
        return weights - steps * np.clip(weights / (1 + steps), -KNEE, KNEE)

    def conjugate(self, slopes):
        return slopes**2 / 2


def penalty(theta):
    return 0.1 * cp.sum(cp.huber(theta[1:], KNEE)) / 2


@pytest.mark.parametrize("loss", ["squared", "poisson", "softmax", "quantile", "hinge"])
@pytest.mark.parametrize("shape", [(60, 4), (20, 30)])
def test_it_is_certified(loss, shape):
    X, y, targets = sample(loss, np.random.default_rng(0), *shape)
    model = estimator_for(loss, regularizer=HuberPenalty(0.1, exclude=[0])).fit(X, y)
    reached = mean_loss(loss, model, X, targets) + penalty(weights_of(model)).value
    assert model.result_.status == "optimal"
    assert model.result_.objective == pytest.approx(reached, rel=1e-9)
    optimum = cvxpy_optimum(loss, X, targets, penalty)[0]
    assert optimum - 1e-7 <= reached <= optimum + model.result_.gap + 1e-7


@pytest.mark.parametrize("bounds", [[], [mr.Bounds(lower=0)]])
def test_descent_takes_its_proximal_step(bounds):
    X, y, targets = sample("squared", np.random.default_rng(1))
    regularizer = [HuberPenalty(0.1, exclude=[0]), *bounds]
    model = estimator_for("squared", regularizer=regularizer, solver=mr.GD(0.3, 200)).fit(X, y)
    limit = (lambda theta: theta >= 0) if bounds else None
    optimum = cvxpy_optimum("squared", X, targets, penalty, limit=limit)[0]
    assert model.result_.objective == pytest.approx(optimum, rel=1e-6)


def test_its_strength_is_tuned_and_followed_along_a_path():
    X, y, _ = sample("squared", np.random.default_rng(2), 40, 20)
    model = estimator_for("squared", regularizer=HuberPenalty()).fit(X, y)
    assert 0 < model.validation_.losses.argmin() < len(model.validation_.losses) - 1
    path = mr.regularization_path(model, X, y, [10, model.regularizer_.strength])
    assert np.allclose(path.coefs[1], model.coef_, atol=1e-6)


def test_at_a_strength_of_zero_it_changes_nothing_beside_a_radius():
    X, y, _ = sample("squared", np.random.default_rng(3))
    ball, solver = mr.L2(radius=0.3), mr.GD(0.3, 200)
    model = estimator_for("squared", regularizer=[HuberPenalty(0.0), ball], solver=solver)
    exact = estimator_for("squared", regularizer=ball).fit(X, y)
    assert np.allclose(model.fit(X, y).coef_, exact.coef_, atol=1e-5)
