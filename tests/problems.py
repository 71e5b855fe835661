"""Small problems, and the losses written again in NumPy and cvxpy as independent references."""

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp

import minrisk as mr
from minrisk.losses import LOSSES

Q, DELTA, POWER, DISPERSION = 0.3, 0.7, 1.4, 0.5
# The ordinal loss codes its targets in a way of its own, and has its own tests.
REGISTERED = [name for name, loss in LOSSES.items() if not (loss.is_ordinal or loss.ties_rows)]
TRAINABLE = [name for name in REGISTERED if LOSSES[name].tasks]
SMOOTH = [name for name in TRAINABLE if LOSSES[name].smooth]

FORMULAS = {
    "squared": lambda y, z: (y - z) ** 2 / 2,
    "absolute": lambda y, z: abs(y - z),
    "quantile": lambda y, z: np.maximum(Q * (y - z), (Q - 1) * (y - z)),
    "huber": lambda y, z: np.where(
        abs(y - z) <= DELTA, (y - z) ** 2 / 2, DELTA * (abs(y - z) - DELTA / 2)
    ),
    "poisson": lambda y, z: np.exp(z) - y * z,
    "gamma": lambda y, z: y / np.exp(z) + z,
    "tweedie": lambda y, z: (
        np.exp(z) ** (2 - POWER) / (2 - POWER) - y * np.exp(z) ** (1 - POWER) / (1 - POWER)
    ),
    "negative_binomial": lambda y, z: (
        (y + 1 / DISPERSION) * np.log(1 + DISPERSION * np.exp(z)) - y * z
    ),
    "shares": lambda y, z: np.logaddexp(0, z) - y * z,
    "logistic": lambda y, z: np.logaddexp(0, -y * z),
    "softmax": lambda y, z: (logsumexp(z, axis=1) - z[y > 0])[:, None],
    "hinge": lambda y, z: np.maximum(0, 1 - y * z),
    "squared_hinge": lambda y, z: np.maximum(0, 1 - y * z) ** 2,
    "exponential": lambda y, z: np.exp(-y * z),
    "zero_one": lambda y, z: 1.0 * (y * z <= 0),
}

CVXPY_FORMULAS = {
    "squared": lambda y, z: cp.square(y - z) / 2,
    "absolute": lambda y, z: cp.abs(y - z),
    "quantile": lambda y, z: cp.maximum(Q * (y - z), (Q - 1) * (y - z)),
    "huber": lambda y, z: cp.huber(y - z, DELTA) / 2,
    "poisson": lambda y, z: cp.exp(z) - cp.multiply(y, z),
    "gamma": lambda y, z: cp.multiply(y, cp.exp(-z)) + z,
    "tweedie": lambda y, z: (
        cp.exp((2 - POWER) * z) / (2 - POWER) + cp.multiply(y / (POWER - 1), cp.exp(z - POWER * z))
    ),
    "negative_binomial": lambda y, z: (
        cp.multiply(y + 1 / DISPERSION, cp.logistic(z + np.log(DISPERSION))) - cp.multiply(y, z)
    ),
    "shares": lambda y, z: cp.logistic(z) - cp.multiply(y, z),
    "logistic": lambda y, z: cp.logistic(-cp.multiply(y, z)),
    "softmax": lambda y, z: cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(y > 0, z), axis=1),
    "hinge": lambda y, z: cp.pos(1 - cp.multiply(y, z)),
    "squared_hinge": lambda y, z: cp.square(cp.pos(1 - cp.multiply(y, z))),
    "exponential": lambda y, z: cp.exp(-cp.multiply(y, z)),
}


def loss_named(name):
    given = mr.Quantile(Q), mr.Huber(DELTA), mr.Tweedie(POWER), mr.NegativeBinomial(DISPERSION)
    return {loss.name: loss for loss in given}.get(name) or LOSSES[name]()


def is_regression(name):
    return "regression" in LOSSES[name].tasks


def estimator_for(name, **arguments):
    kind = mr.Regressor if is_regression(name) else mr.Classifier
    return kind(**{"loss": loss_named(name), "encoder": None, "random_state": 0} | arguments)


def sample(name, rng, rows=80, columns=4, outputs=None):
    """X, y as an estimator takes it, and y as the loss sees it."""
    outputs = outputs or (3 if name == "softmax" else 1)
    X = rng.normal(size=(rows, columns))
    signal = X @ rng.normal(size=(columns, outputs)) / np.sqrt(columns) + 0.3
    if name == "poisson":
        targets = rng.poisson(np.exp(signal / 2)).astype(float)
    elif name == "negative_binomial":
        targets = rng.poisson(rng.gamma(2, np.exp(signal / 2))).astype(float)
    elif name == "gamma":
        targets = rng.gamma(4, np.exp(signal / 2) / 4)
    elif name == "tweedie":
        targets = rng.gamma(2 * rng.poisson(np.exp(signal / 2)), 0.5)
    elif name == "shares":
        targets = rng.binomial(5, 1 / (1 + np.exp(-signal))) / 5
    elif is_regression(name):
        targets = signal + rng.standard_t(4, size=signal.shape) / 2
    else:
        scores = signal if outputs > 1 else np.column_stack([np.zeros(rows), signal])
        labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        labels[: scores.shape[1]] = np.arange(scores.shape[1])
        return (
            X,
            labels,
            np.where(labels[:, None] == np.arange(scores.shape[1])[-outputs:], 1.0, -1),
        )
    return X, targets[:, 0] if outputs == 1 else targets, targets


def parabola(name, x):
    """A target within the loss's range, that no line fits."""
    if not is_regression(name):
        return abs(x) > 1
    return x**2 / 4 if name in ("shares", "tweedie") else x**2 + (name == "gamma")


def weights_of(model):
    """A linear model's weights with a column per output."""
    return np.atleast_2d(model.coef_).T


def mean_loss(name, model, X, targets, weights=None):
    values = FORMULAS[name](targets, X @ weights_of(model) + model.intercept_)
    return np.average(values.sum(axis=1), weights=weights)


def cvxpy_optimum(
    name, X, targets, penalty=lambda theta: 0, weights=None, intercept=True, limit=None
):
    """The least objective, and weights that reach it. `limit` gives a constraint."""
    shares = np.ones(len(X)) if weights is None else weights
    theta = cp.Variable((X.shape[1], targets.shape[1]))
    scores = X @ theta
    if intercept:
        scores = scores + np.ones((len(X), 1)) @ cp.Variable((1, targets.shape[1]))
    loss = cp.sum(shares / shares.sum() @ CVXPY_FORMULAS[name](targets, scores))
    problem = cp.Problem(cp.Minimize(loss + penalty(theta)), [limit(theta)] if limit else [])
    try:
        problem.solve(cp.CLARABEL, canon_backend="SCIPY", tol_gap_abs=1e-9, tol_gap_rel=1e-9)
    except cp.SolverError:
        problem.solve(cp.SCS, canon_backend="SCIPY", eps=1e-10)
    return problem.value, theta.value
