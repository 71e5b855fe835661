import pickle
from copy import deepcopy

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import minrisk as mr
from problems import sample


@pytest.fixture
def data(rng):
    return sample("squared", rng, rows=50)[:2]


def linear(solver, regularizer=None, **arguments):
    arguments |= {"encoder": None, "random_state": 0}
    return mr.Regressor(regularizer=regularizer, solver=solver, **arguments)


class Recorder(list):
    def __call__(self, step):
        self.append(step)

    @property
    def numbers(self):
        return [step.number for step in self]


def test_a_step_shows_the_point_that_its_update_starts_from(data):
    (X, y), seen = data, []
    model = linear(mr.GD(0.1, 4, schedule="linear", callback=seen.append), mr.L2(0.3)).fit(X, y)
    theta, bias = np.zeros(4), 0.0
    assert [(step.number, step.epoch) for step in seen] == [(k, k) for k in range(1, 5)]
    for step, rate in zip(seen, [0.1, 0.075, 0.05, 0.025], strict=True):
        residuals = X @ theta + bias - y
        gradient, loss = X.T @ residuals / 50 + 0.3 * theta, np.mean(residuals**2) / 2
        assert_allclose(step.parameters["weights_0"][:, 0], theta)
        assert_allclose(step.gradients["weights_0"][:, 0], gradient)
        expected = rate, loss, loss + 0.15 * theta @ theta
        assert_allclose((step.learning_rate, step.loss, step.objective), expected)
        theta, bias = theta - rate * gradient, bias - rate * residuals.mean()
    assert_allclose(model.coef_, theta)


@pytest.mark.parametrize("options", [{"average": True}, {"sam": 0.05}])
def test_watching_changes_nothing_even_if_the_callback_overwrites_what_it_sees(options, data):
    def overwrite(step):
        for array in (*step.parameters.blocks.values(), *step.gradients.values()):
            array[...] = np.nan
        return 7

    layers = [mr.layers.Dense(8), mr.layers.BatchNorm(), mr.layers.ReLU()]
    noise = [mr.Dropout(0.3), mr.InputNoise(0.1), mr.L1(0.01)]
    plain, watched = (
        linear(mr.Adam(0.01, 16, 3, callback=one, **options), noise, hypothesis=mr.Network(layers))
        .fit(*data)
        .parameters_.flattened()
        for one in (None, overwrite)
    )
    assert_array_equal(plain, watched)


def test_true_ends_training_at_the_parameters_that_were_seen(data):
    seen = []
    solver = mr.SGD(0.1, 16, 10**9, callback=lambda step: seen.append(step) or step.number == 6)
    model = linear(solver, intervals=True).fit(*data)
    assert model.predict_interval(data[0][:1]) is not None
    assert (len(seen), seen[-1].epoch, model.progress_.steps) == (6, 2, [5])
    assert model.result_.status == "early_stopped"
    assert_array_equal(model.coef_, seen[-1].parameters["weights_0"][:, 0])


def test_copies_of_a_model_call_the_same_object_and_numbers_go_on(data):
    recorder = Recorder()
    model = deepcopy(clone(linear(mr.GD(0.1, 2, callback=recorder), warm_start=True)))
    model.fit(*data).fit(*data).partial_fit(*data)
    assert recorder.numbers == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "arguments",
    [{"regularizer": mr.L2(), "cv": 2}, {"intervals": True}, {"loss": "negative_binomial"}],
)
def test_only_the_fit_that_gives_the_model_is_seen(arguments, data, tmp_path):
    recorder, (X, y) = Recorder(), data
    y = np.round(np.exp(y / y.std()))
    model = linear(mr.GD(0.1, 5, callback=recorder), **arguments).fit(X, y)
    mr.save(model, tmp_path / "model.minrisk")
    loaded = mr.load(tmp_path / "model.minrisk")
    assert_allclose(loaded.fit(X, y).predict(X), model.predict(X))
    assert recorder.numbers == [1, 2, 3, 4, 5]


def test_streamed_rows_are_watched_too(rng):
    frame, seen = pl.DataFrame(rng.normal(size=(600, 3)), ["a", "b", "y"]).lazy(), []
    solver = mr.SGD(0.01, 10, 3, callback=lambda step: seen.append(step) or step.epoch == 2)
    model = mr.Regressor(solver=solver, memory=40_000, random_state=0).fit(frame, "y")
    assert [step.number for step in seen] == list(range(1, model.progress_.steps[0] + 2))
    assert len(seen) > 60
    assert [step.epoch for step in seen[-2:]] == [1, 2]


def test_errors_pass_through(data):
    with pytest.raises(KeyError, match="typo"):
        linear(mr.GD(callback=lambda step: step.gradients["typo"])).fit(*data)
    with pytest.raises(ValueError, match="callback must be a function"):
        linear(mr.GD(callback=[])).fit(*data)


def test_a_divergence_carries_its_history(data):
    seen = []
    with pytest.raises(mr.DivergenceError) as caught:
        linear(mr.GD(9, callback=seen.append)).fit(*data)
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == str(caught.value)
    assert len(seen) > 1
    assert_allclose(error.history["objective"], [step.objective for step in seen])
