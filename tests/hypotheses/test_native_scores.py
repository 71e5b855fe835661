"""Predictions of convolutional networks, which go through the replay."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minrisk as mr
from minrisk import autodiff as ad
from minrisk import layers
from minrisk.hypotheses import native_scores


def started(middle, rng):
    network = mr.Network([layers.Conv2D(3), *middle], input_shape=(6, 6))
    return network, network.initial_parameters(36, 2, rng)


def assert_scores_equal_numpy(network, parameters, X):
    expected = network.graph_at(parameters, ad.variable(X)).value
    assert_allclose(network.scores(X, parameters), expected, atol=1e-4)


@pytest.mark.parametrize("last", [layers.Flatten(), layers.GlobalAveragePool()])
def test_a_row_has_the_same_bits_among_any_others(last, rng):
    middle = [layers.BatchNorm(), layers.SiLU(), layers.MaxPool(), layers.LayerNorm(), last]
    network, parameters = started(middle, rng)
    X = rng.normal(size=(140, 36))
    X[1, 0] = np.nan
    together = network.scores(X, parameters)
    assert_array_equal(np.isnan(together).any(axis=1), np.arange(140) == 1)
    for rows in ([139], [5, 1, 0], range(7), range(40, 57)):
        assert_array_equal(network.scores(X[rows], parameters), together[rows])


def test_a_second_prediction_records_nothing_and_reads_its_own_weights(monkeypatch, rng):
    (network, first), (other, second) = (started([layers.ReLU()], rng) for _ in range(2))
    X, before = rng.normal(size=(1, 36)), deepcopy(first)
    native_scores._idle_passes.cache_clear()
    assert_scores_equal_numpy(network, first, X)
    monkeypatch.delattr(native_scores, "record")
    assert_scores_equal_numpy(other, second, X)
    second.weights[0] *= 2
    assert_scores_equal_numpy(other, second, X)
    assert_array_equal(first.weights[0], before.weights[0])


def test_graphs_that_differ_in_one_setting_share_no_tape(rng):
    def shift(by):
        return ad.operation(lambda x: x + by, lambda g, out, x: g)

    for middle in (
        [layers.MaxPool(3, 3)],
        [layers.MaxPool(2, 3)],
        [layers.AveragePool(2, 3)],
        [layers.LayerNorm(0.1)],
        [layers.LayerNorm(1.0)],
        [layers.Activation(shift(1))],
        [layers.Activation(shift(2))],
    ):
        assert_scores_equal_numpy(*started(middle, rng), rng.normal(size=(2, 36)))


def test_threads_predict_at_once(rng):
    network, parameters = started([layers.ReLU()], rng)
    X = rng.normal(size=(40, 36))
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda row: network.scores(row[None], parameters), X))
    assert_array_equal(np.vstack(alone), network.scores(X, parameters))
