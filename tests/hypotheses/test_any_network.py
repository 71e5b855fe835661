"""Networks whose first weights are not one row for each column, under every piece."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import minrisk as mr
from minrisk.analysis.explanation import effects, shapley
from minrisk.layers import BatchNorm, Conv2D, Dense, LayerNorm, MaxPool, ReLU, Residual, Tanh
from minrisk.regularizers import REGULARIZERS
from problems import FORMULAS, TRAINABLE, estimator_for, sample

SHAPE = (2, 2, 3)
CONVOLUTIONAL = mr.Network([Conv2D(4, 2), Tanh(), MaxPool(2)], input_shape=SHAPE)
NETWORKS = {
    "convolutional": CONVOLUTIONAL,
    "batch_norm": mr.Network([BatchNorm(), Dense(5, bias=False), Tanh()]),
    "residual": mr.Network([Residual([LayerNorm(), Dense(5), Tanh(), Dense(12)])]),
}
X = np.random.default_rng(0).normal(size=(48, 12))
# Only the first channel matters.
y = X[:, ::3].sum(axis=1)


def fitted(network, regularizer, steps=5, labels=False):
    kind, targets = (mr.Classifier, y > 0) if labels else (mr.Regressor, y)
    solver = mr.GD(0.1, steps)
    return kind(network, regularizer=regularizer, solver=solver, random_state=0).fit(X, targets)


def entries(model):
    return np.concatenate([layer.ravel() for layer in model.coefs_])


EXAMPLES = {
    "bounds": mr.Bounds(-0.1, 0.2),
    "max_norm": mr.MaxNorm(0.3),
    "dropout": mr.Dropout(0.3, inputs=0.1),
    "label_smoothing": mr.LabelSmoothing(0.2),
    "input_noise": mr.InputNoise(0.5, exclude=[11]),
    "augment": mr.Augment(lambda rows, rng: -rows),
    "image_shift": mr.ImageShift(shape=SHAPE),
    "image_flip": mr.ImageFlip(shape=SHAPE),
    "l2": mr.L2(prior_scale=0.5),
    "l1": mr.L1(0.05),
    "elastic_net": mr.ElasticNet(0.05),
    "group_lasso": mr.GroupLasso(0.05),
}


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_every_regularizer_acts(network):
    assert {*EXAMPLES, "monotone", "firth"} == set(REGULARIZERS)
    plain = entries(fitted(network, None, labels=True))
    for name, regularizer in EXAMPLES.items():
        changed = entries(fitted(network, regularizer, labels=True))
        assert 1e-3 < np.abs(changed - plain).max() < 3, name


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_penalties_and_constraints_cover_every_matrix(network):
    model = fitted(network, [mr.L1(0.01), mr.L2(0.1), mr.Bounds(-0.2, 0.3)])
    weights, risk = entries(model), np.mean((model.predict(X) - y) ** 2) / 2
    penalty = 0.01 * np.abs(weights).sum() + 0.05 * weights @ weights
    assert model.result_.objective == pytest.approx(risk + penalty, rel=1e-5)
    assert -0.2 - 1e-7 <= weights.min() < weights.max() <= 0.3 + 1e-7
    for order, ball in (1, mr.L1(radius=1)), (2, mr.L2(radius=1)):
        assert np.linalg.norm(entries(fitted(network, ball)), order) == pytest.approx(1, rel=1e-4)


def test_the_group_lasso_removes_a_convolutions_input_channels():
    model = fitted(CONVOLUTIONAL, mr.GroupLasso(0.5), steps=60)
    assert_array_equal(model.support_, np.arange(12) % 3 == 0)
    assert_array_equal(model.predict(X), model.predict(np.where(model.support_, X, X[::-1])))


def test_a_column_is_unused_only_if_zero_weights_remove_it():
    assert fitted(NETWORKS["residual"], mr.GroupLasso(50)).support_.all()
    model = fitted(NETWORKS["batch_norm"], mr.GroupLasso(50, exclude=[3]))
    assert np.flatnonzero(model.support_).tolist() == [3]


def test_a_strength_is_tuned_for_a_convolution():
    model = mr.Regressor(CONVOLUTIONAL, regularizer=mr.L2(), max_iter=8, cv=2, random_state=0)
    validation = model.fit(X, y).validation_
    assert model.regularizer_.strength == validation.strengths[validation.losses.argmin()]


@pytest.mark.parametrize("network", ["convolutional", "residual"])
@pytest.mark.parametrize(
    ("regularizer", "message"),
    [
        (mr.L2(0.1, exclude=[0]), "no weights that belong to one column"),
        (mr.L1(0.1, factors={0: 2}), "no weights that belong to one column"),
        (mr.GroupLasso(0.1, groups=[[0, 1]]), "no weights that belong to one column"),
        (mr.Bounds(lower={0: 0}), "by column are for a linear model"),
        ([mr.Bounds(lower=1), mr.Bounds(upper=0)], "contradict"),
        (mr.Monotone(increasing=[0]), "network of Dense layers"),
    ],
)
def test_a_regularizer_that_has_no_meaning_is_refused(network, regularizer, message):
    with pytest.raises(ValueError, match=message):
        fitted(NETWORKS[network], regularizer)


def test_a_stack_without_biases_can_be_monotone():
    network = mr.Network([Dense(6, bias=False), mr.layers.Dropout(0.1), ReLU()])
    model = fitted(network, mr.Monotone(decreasing=[0]))
    assert (model.predict(X + np.eye(12)[0]) <= model.predict(X) + 1e-12).all()


@pytest.mark.parametrize("name", TRAINABLE)
def test_every_loss_is_minimised(name, rng):
    X, y, targets = sample(name, rng, rows=40, columns=12)
    stack = [Conv2D(3, 2), BatchNorm(), ReLU(), Residual([Conv2D(3, 1), LayerNorm()])]
    network = mr.Network(stack, input_shape=SHAPE, init=0.1)
    model = estimator_for(name, hypothesis=network, solver=mr.Adam(0.01, 40, 12)).fit(X, y)
    risk = FORMULAS[name](targets, model.model_.scores(X)).sum(axis=1).mean()
    assert model.result_.objective == pytest.approx(risk, rel=1e-4)
    assert risk < model.result_.history["objective"][0]


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_a_row_has_one_prediction_alone_together_sparse_and_pickled(network):
    model = mr.Regressor(network, max_iter=3, encoder=None, random_state=0).fit(X, y)
    together = model.predict(X)
    assert_allclose([model.predict(row[None])[0] for row in X[:5]], together[:5], atol=1e-12)
    assert_allclose(model.predict(sparse.csr_array(X)), together, atol=1e-12)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), together)
    assert_allclose(clone(model).fit(sparse.csr_array(X), y).predict(X), together, atol=1e-4)


def test_a_search_can_set_a_networks_arguments():
    model = mr.Regressor(mr.Network([]), solver=mr.GD(0.1, 50), random_state=0)
    grid = {"hypothesis__layers": [[Dense(2), ReLU(), Dense(2)]], "hypothesis__init": [0.001, "he"]}
    assert GridSearchCV(model, grid, cv=2).fit(X, y).best_estimator_.hypothesis_.init == "he"


def test_dropout_is_refused_where_it_would_do_nothing():
    with pytest.raises(ValueError, match="has no activation"):
        fitted(mr.Network([Dense(3), LayerNorm()]), mr.Dropout(0.5))


def test_explanations_of_a_convolution_are_those_of_the_same_linear_model(monkeypatch):
    model = fitted(mr.Network([Conv2D(1, 1)], input_shape=SHAPE), None, steps=40)
    slopes = model.predict(np.eye(12)) - model.predict(np.zeros((1, 12)))
    parts = mr.contributions(model, X[:3], X[2:4]).to_numpy()[:, 1:]
    assert_allclose(parts, slopes * (X[:3] - X[2:4].mean(axis=0)), atol=1e-6)
    monkeypatch.setattr(effects, "MAX_CANDIDATES", 4)
    assert set(mr.column_importance(model, X, y)) == {"x0", "x3", "x6", "x9"}
    monkeypatch.setattr(shapley, "BUDGET", 1)
    assert_allclose(mr.contributions(model, X[:3], X).to_numpy().sum(axis=1), model.predict(X[:3]))


def test_a_subclass_of_the_perceptron_may_have_an_argument_called_layers():
    class Deep(mr.MLP):
        def __init__(self, layers=2):
            super().__init__([3] * layers)
            self.layers = layers

    assert [layer.shape for layer in fitted(Deep(), None).coefs_] == [(12, 3), (3, 3), (3, 1)]
