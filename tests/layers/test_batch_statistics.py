import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import minrisk as mr
from minrisk import autodiff as ad
from minrisk.layers import BatchNorm, Dense, Dropout, Layer, Tanh

NETWORK = mr.Network([Dense(4), BatchNorm(), Tanh()])
X = np.random.default_rng(0).normal(3, 2, size=(1026, 3))
# Sorted rows make any consecutive ones unlike the others.
X = X[np.argsort(X[:, 0])]
y = np.sin(X[:, 0]) + X[:, 1] - 3


def regressor(solver, network=NETWORK, **options):
    return mr.Regressor(network, solver=solver, encoder=None, random_state=0, **options)


def assert_statistics_are_those_of(model, rows, tolerance):
    found = model.parameters_
    sums = rows @ found["weights_0"] + found["biases_0"]
    assert_allclose((found["running_mean_0"] - sums.mean(0)) / sums.std(0), 0, atol=tolerance)
    assert_allclose(found["running_variance_0"], sums.var(0), rtol=tolerance)


@pytest.mark.parametrize(
    "solver",
    [
        mr.GD(0.3, 2),
        mr.GD(0.3, 5, stop="training"),
        mr.SGD(0.1, 32, 1, sam=0.1),
        mr.Adam(0.3, 25, 2, average=True),
        mr.Adam(0.3, 256, 3, stop=mr.EarlyStopping(1)),
        "auto",
    ],
    ids=repr,
)
def test_statistics_describe_the_final_weights(solver):
    model = regressor(solver, max_iter=1, regularizer=mr.Dropout(0, inputs=0.2)).fit(X, y)
    assert_statistics_are_those_of(model, X, 0.06)


def test_a_full_batch_predicts_as_it_trained():
    rows = X[::200], y[::200]
    objectives = regressor(mr.GD(0.1, 4)).fit(*rows).result_.history["objective"]
    errors = regressor(mr.GD(0.1, 3)).fit(*rows).predict(rows[0]) - rows[1]
    assert np.mean(errors**2) / 2 == pytest.approx(objectives[-1], rel=1e-4)


def test_sorted_partitions_and_microbatches_train_like_one_batch():
    def objective(X, y):
        return regressor(mr.GD(0.3, 4)).fit(X, y).result_.history["objective"][-1]

    expected = objective(X[1:-1], y[1:-1])
    assert objective(X, y) == pytest.approx(expected, rel=0.05)
    assert objective(da.from_array(X, (342, 3)), da.from_array(y, 342)) == pytest.approx(
        expected, rel=0.05
    )


def test_partial_fit_and_warm_starts_keep_up_and_a_few_rows_change_little():
    model = regressor(mr.GD(0.3, 2), warm_start=True).fit(X[:300], y[:300]).fit(X, y)
    assert_statistics_are_those_of(model, X, 0.02)
    assert_statistics_are_those_of(model.partial_fit(X, y), X, 0.02)
    model.set_params(solver=mr.GD(1e-6))
    assert_statistics_are_those_of(model.partial_fit(X[:1], y[:1]), X, 0.02)
    assert_statistics_are_those_of(model.partial_fit(X[100::200], y[100::200]), X, 0.2)


def test_batches_of_one_row_are_refused_unless_they_are_images():
    with pytest.raises(ValueError, match="a batch of one row"):
        regressor(mr.SGD(batch_size=1)).fit(X, y)
    network = mr.Network([BatchNorm()], input_shape=(1, 3))
    model = regressor(mr.SGD(batch_size=1, epochs=1), network).fit(X[:50], y[:50])
    assert_allclose(model.parameters_["running_mean_0"], X[:50].mean(), rtol=1e-5)


class Centre(Layer):
    def forward(self, x, scope):
        mean = scope.statistic("mean", np.zeros(x.shape[1]))
        steps = scope.statistic("steps", 0)
        scope.update(steps, steps + 1)
        scope.average(mean, batch := ad.mean(x, 0))
        return x - (batch if scope.training else mean)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_own_average_is_recomputed_without_dropout_and_an_own_update_is_kept(is_streamed):
    rows = X[:100], y[:100]
    given = [da.from_array(one, (50, 3)[: one.ndim]) for one in rows] if is_streamed else rows
    network = mr.Network([Dropout(0.5), Centre()])
    found = regressor(mr.GD(0.01, 3), network).fit(*given).parameters_
    assert_allclose(found["mean_0"], rows[0].mean(0), rtol=1e-5)
    assert found["steps_0"] == [3]


class Shifted(mr.Hypothesis):
    """Linear, for as long as its statistic is left alone."""

    def initial_parameters(self, inputs, outputs, rng):
        return mr.Parameters(free={"w": np.zeros((inputs, 1))}, statistics={"shift": np.ones(1)})

    def graph(self, x, blocks, dropout):
        return x @ blocks["w"] + 100 * blocks["shift"]


def test_statistics_are_no_parameters():
    model = regressor(mr.GD(0.01, 1, sam=0.5), Shifted()).fit(X, y + 100)
    slope = -X.T @ y / len(X)
    uphill = 0.5 * slope / np.linalg.norm(slope)
    assert_allclose(model.parameters_["w"][:, 0], -0.01 * X.T @ (X @ uphill - y) / len(X))
    assert (model.parameters_["shift"], model.parameters_.describe()) == ([1], "3 parameters")
    expected = np.linalg.eigvalsh(X.T @ X / len(X))[::-1]
    assert_allclose(mr.hessian_eigenvalues(model, X, y, 3), expected)
    assert regressor("auto", Shifted(), max_iter=3).fit(X, y + 100).parameters_["shift"] == [1]
