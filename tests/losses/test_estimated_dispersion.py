"""Models whose negative binomial losses end with different dispersions."""

import numpy as np
import pytest

import minrisk as mr


@pytest.mark.parametrize("step", [1, -1])
def test_a_worse_model_does_not_win_by_its_larger_dispersion(step, rng):
    X = rng.normal(size=(300, 1))
    y = rng.negative_binomial(8, 8 / (8 + np.exp(2 + X[:, 0])))
    strengths = [("flat", 1e4), ("true", 1e-4)][::step]
    models = {
        name: mr.Regressor(loss="negative_binomial", regularizer=mr.L2(strength))
        for name, strength in strengths
    }
    losses = mr.evaluate(models, X, y, coverage=None).validation
    assert losses["true"] < losses["flat"] / 3


def test_the_default_network_can_be_chosen_among_others(rng):
    X = rng.normal(size=(100, 1))
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + X[:, 0] / 2)))
    models = {
        name: mr.Regressor(name, "negative_binomial", effort=effort, random_state=0)
        for name, effort in (("linear", 1), ("mlp", 0.05))
    }
    losses = mr.evaluate(models, X, y, coverage=None).validation
    assert losses["mlp"] == pytest.approx(losses["linear"], rel=0.3)
