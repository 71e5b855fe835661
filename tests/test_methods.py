"""Textbook facts about the methods, each against a formula or cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import minrisk as mr
from problems import cvxpy_optimum, estimator_for, mean_loss, sample

ACTIVATIONS = {"sigmoid": expit, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}


def forward(X, weights, biases, activation):
    for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
        X = ACTIVATIONS[activation](X @ weight + bias)
    return X @ weights[-1] + biases[-1]


def network(name, X, y, hidden, activation):
    model = estimator_for(name, hypothesis=mr.MLP(hidden, activation), solver=mr.GD(0.1, 10))
    return model.fit(X, y)


def test_subgradient_steps_reach_the_least_absolute_loss_only_if_the_rate_decays(rng):
    X, y, targets = sample("absolute", rng, rows=40)
    optimum, _ = cvxpy_optimum("absolute", X, targets)

    def excess(solver):
        model = estimator_for("absolute", regularizer=None, solver=solver).fit(X, y)
        return mean_loss("absolute", model, X, targets) - optimum

    assert abs(excess("auto")) < 1e-6
    assert excess(mr.GD(0.5, 1000, schedule="cosine")) < 1e-4 < 1e-3 < excess(mr.GD(0.5, 1000))


@pytest.mark.parametrize("classes", [2, 3])
def test_least_squares_as_a_classifier_fits_plus_and_minus_one(classes, rng):
    X, y, signs = sample("logistic", rng, outputs=1 if classes == 2 else classes)
    design = np.column_stack([X, np.ones(len(X))])
    expected = design @ np.linalg.lstsq(design, signs)[0]
    model = mr.Classifier(loss="squared", regularizer=None).fit(X, y)
    assert_allclose(model.decision_function(X), expected.squeeze(), atol=1e-10)


@pytest.mark.parametrize(
    ("name", "regularizer", "penalty"),
    [
        ("logistic", mr.L1(0.03), lambda theta: 0.03 * cp.norm1(theta)),
        ("hinge", mr.L2(0.1), lambda theta: 0.05 * cp.sum_squares(theta)),
        (
            "logistic",
            mr.ElasticNet(0.04, 0.5),
            lambda theta: 0.02 * cp.norm1(theta) + 0.01 * cp.sum_squares(theta),
        ),
    ],
)
def test_one_vs_all_is_a_binary_fit_per_class_under_any_entrywise_penalty(
    name, regularizer, penalty, rng
):
    X, y, signs = sample("softmax", rng)
    model = estimator_for(name, regularizer=regularizer, multiclass="ova", tol=1e-9).fit(X, y)
    optima, thetas = zip(
        *(cvxpy_optimum(name, X, signs[:, [k]], penalty) for k in range(3)), strict=True
    )
    assert model.result_.objective == pytest.approx(sum(optima))
    assert_allclose(model.coef_.T, np.hstack(thetas), atol=1e-3)
    assert_array_equal(model.predict(X), (X @ model.coef_.T + model.intercept_).argmax(axis=1))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("depth", "targets"), [(1, 1), (3, 2), (7, 3)])
def test_a_network_of_any_depth_has_a_linear_output_per_target(depth, targets, activation, rng):
    X, y, _ = sample("squared", rng, outputs=targets)
    model = network("squared", X, y, [5] * depth, activation)
    shapes = [(4, 5), *[(5, 5)] * (depth - 1), (5, targets)]
    assert [layer.shape for layer in model.coefs_] == shapes
    expected = forward(X, model.coefs_, model.intercepts_, activation)
    assert_allclose(model.predict(X), expected.squeeze(), atol=1e-12)


def test_a_network_ends_in_one_sigmoid_for_two_classes(rng):
    X, y, _ = sample("logistic", rng)
    model = network("logistic", X, y, 5, "tanh")
    chances = expit(forward(X, model.coefs_, model.intercepts_, "tanh"))
    assert_allclose(model.predict_proba(X), np.hstack([1 - chances, chances]))


def test_a_network_ends_in_a_softmax_for_more_classes(rng):
    X, y, _ = sample("softmax", rng)
    model = network("logistic", X, y, 5, "tanh")
    chances = softmax(forward(X, model.coefs_, model.intercepts_, "tanh"), axis=1)
    assert_allclose(model.predict_proba(X), chances)
    assert model.result_.objective == pytest.approx(-np.log(chances[range(80), y]).mean(), rel=1e-5)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_a_stopping_rule_ends_sgd_once_its_patience_runs_out(batch_size, rng):
    X, y, targets = sample("squared", rng)

    def fit(epochs, stop=None):
        solver = mr.SGD(0.05, batch_size, epochs, stop=stop)
        return estimator_for("squared", regularizer=None, solver=solver).fit(X, y)

    result = fit(1000, mr.EarlyStopping(4, tol=0, monitor="training")).result_
    assert (result.status, result.iterations < 100) == ("early_stopped", True)
    losses = [mean_loss("squared", fit(k + 1), X, targets) for k in range(result.iterations)]
    assert len(losses) == np.argmin(losses) + 1 + 4
    assert result.objective == pytest.approx(min(losses))


def test_the_gradient_size_of_each_layer_equals_finite_differences(rng):
    X, y, targets = sample("squared", rng, rows=30, columns=2)
    model = network("squared", X, y, (3, 3), "sigmoid")
    weights = [layer.astype(float) for layer in model.coefs_]

    def slope(layer, entry):
        centre, ends = layer[entry], []
        for layer[entry] in (centre + 1e-6, centre - 1e-6, centre):
            ends.append(np.mean((forward(X, weights, model.intercepts_, "sigmoid") - targets) ** 2))
        return (ends[0] - ends[1]) / 4e-6

    expected = [
        np.sqrt(np.mean([slope(layer, entry) ** 2 for entry in np.ndindex(layer.shape)]))
        for layer in weights
    ]
    assert_allclose(mr.layer_statistics(model, X, y).gradients, expected, rtol=1e-5)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_a_squashing_unit_is_saturated_in_both_of_its_tails(activation):
    X, y = np.array([[-20.0], [0], [0.5], [20]]), [0, 1, 2, 3]
    model = mr.Regressor(mr.MLP(2, activation), solver=mr.GD(1e-3, 1), encoder=None, random_state=0)
    model.fit(X, y)
    # The first unit is flat at the two outer rows, and the second at all four.
    model.coefs_[0], model.intercepts_[0] = np.ones((1, 2)), np.array([0.0, 50])
    found = mr.layer_statistics(model, X, y)
    assert (found.saturated.tolist(), found.dead.tolist()) == ([6 / 8], [0.5])
