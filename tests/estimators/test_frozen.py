"""Nothing that an estimator hands out can change its fitted model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minrisk as mr


def test_a_linear_model_is_changed_only_by_assignment_and_then_as_a_copy(rng):
    X = rng.normal(size=(40, 2))
    estimator = mr.Classifier(regularizer=mr.L2(0.1)).fit(X, X[:, 0] > 0)
    model, before = estimator.model_, estimator.decision_function(X)
    blocks = estimator.parameters_.blocks.values()
    for array in (estimator.coef_, estimator.intercept_, estimator.support_, *blocks):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    estimator.classes_[:] = False
    assert estimator.classes_.tolist() == [False, True]
    estimator.coef_, estimator.intercept_ = (own := np.array([[0.0, 3.0]])), 0.0
    own[:] = 7
    assert_allclose(estimator.decision_function(X), 3 * X[:, 1])
    assert_allclose(model.scores(X)[:, 0], before)


def test_replacing_a_layer_leaves_the_earlier_model_alone(rng):
    X = rng.normal(size=(40, 2))
    estimator = mr.Regressor(mr.MLP(3), solver=mr.GD(0.1, 2), random_state=0).fit(X, X[:, 0])
    model, before = estimator.model_, estimator.predict(X)
    with pytest.raises(ValueError, match="read-only"):
        estimator.coefs_[1][0] = 0
    estimator.coefs_[1] = np.zeros((3, 1))
    assert_allclose(estimator.predict(X), estimator.intercepts_[1][0])
    assert_allclose(model.predict(X), before)
    assert type(pickle.loads(pickle.dumps(estimator.coefs_))) is list
