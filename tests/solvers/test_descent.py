import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import minrisk as mr
from minrisk import autodiff as ad
from problems import TRAINABLE, cvxpy_optimum, estimator_for, mean_loss, sample

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def through_origin(solver, X, y, regularizer=None, loss="squared", **fit):
    model = mr.Regressor(mr.Linear(False), loss, regularizer, solver, encoder=None, random_state=0)
    return model.fit(X, y, **fit).coef_


def gradient(X, y, theta):
    return X.T @ (X @ theta - y) / len(y)


@pytest.fixture
def data(rng):
    return sample("squared", rng, rows=40)[:2]


@pytest.mark.parametrize(
    ("regularizer", "proximal", "step"),
    [
        (None, True, lambda theta, g: theta - 0.1 * g),
        (mr.L2(0.5), True, lambda theta, g: (1 - 0.1 * 0.5) * theta - 0.1 * g),
        (mr.L1(0.2), False, lambda theta, g: theta - 0.1 * g - 0.1 * 0.2 * np.sign(theta)),
        (
            mr.L1(0.2),
            True,
            lambda theta, g: np.sign(theta - 0.1 * g) * np.maximum(abs(theta - 0.1 * g) - 0.02, 0),
        ),
    ],
)
def test_each_step_is_the_textbook_one(regularizer, proximal, step, data):
    theta = np.zeros(4)
    for steps in range(1, 5):
        theta = step(theta, gradient(*data, theta))
        solver = mr.GD(0.1, steps, proximal=proximal)
        assert_allclose(through_origin(solver, *data, regularizer), theta, atol=1e-14)


def test_momentum_and_a_schedule(data):
    theta, velocity = np.zeros(4), np.zeros(4)
    for step in range(6):
        velocity = 0.8 * velocity + gradient(*data, theta)
        theta = theta - 0.1 / np.sqrt(step + 1) * velocity
    solver = mr.GD(0.1, 6, momentum=0.8, schedule="inverse_sqrt")
    assert_allclose(through_origin(solver, *data), theta)


def test_adam_follows_its_paper(data):
    theta, first, second = np.zeros((3, 4))
    for t in range(1, 8):
        g = gradient(*data, theta) + 0.3 * theta
        first, second = 0.8 * first + 0.2 * g, 0.95 * second + 0.05 * g**2
        change = first / (1 - 0.8**t) / (np.sqrt(second / (1 - 0.95**t)) + 1e-3)
        theta = theta - 0.05 * (change + 0.4 * theta)
    solver = mr.Adam(0.05, 40, 7, beta1=0.8, beta2=0.95, epsilon=1e-3, weight_decay=0.4)
    assert_allclose(through_origin(solver, *data, mr.L2(0.3)), theta)


@pytest.mark.parametrize(("rows", "columns"), [(40, 4), (5, 12), (2500, 3)])
def test_gd_reaches_the_minimum_norm_solution(rows, columns, rng):
    X, y, _ = sample("squared", rng, rows, columns)
    assert_allclose(through_origin(mr.GD(0.2, 600), X, y), np.linalg.pinv(X) @ y, atol=1e-9)


def test_the_absolute_loss_steps_by_signs_and_shrugs_off_outliers(data):
    X, y = data
    theta = np.zeros(4)
    for _ in range(3):
        theta = theta - 0.1 * X.T @ np.sign(X @ theta - y) / 40
    assert_allclose(through_origin(mr.GD(0.1, 3), X, y, loss="absolute"), theta)

    solver, spoilt = mr.GD(0.3, 2000, schedule="cosine"), y + 1000 * (np.arange(40) == 0)
    clean, robust = (through_origin(solver, X, t, loss="absolute") for t in (y, spoilt))
    assert (
        abs(robust - clean).max() < 0.2 < 5 < abs(through_origin("normal", X, spoilt) - clean).max()
    )


@pytest.mark.parametrize("batch_size", [1, 4, 10, 1100])
def test_an_epoch_uses_each_row_once_and_steps_by_the_batch_mean(batch_size):
    # Each row has a column to itself, so its weight shows how often and how it was used.
    rows = 2500 if batch_size > 1000 else 10
    theta = through_origin(mr.SGD(0.5, batch_size, 1), sparse.eye_array(rows), np.ones(rows))
    rest = rows % batch_size
    expected = [0.5 / batch_size] * (rows - rest) + [0.5 / max(rest, 1)] * rest
    assert_allclose(np.sort(theta), expected)


def test_a_batch_of_all_rows_is_gd(data):
    expected = through_origin(mr.GD(0.1, 20), *data)
    assert_array_equal(through_origin(mr.SGD(0.1, 40, 20), *data), expected)
    assert_array_equal(through_origin(mr.SGD(0.1, 1000, 20), *data), expected)


def test_weights_count_even_in_batches_of_one():
    X, y = np.ones((2, 1)), [0.0, 1.0]
    theta = through_origin(mr.SGD(0.05, 1, 500, schedule="cosine"), X, y, sample_weight=[1, 3])
    assert theta == pytest.approx([0.75], abs=0.01)


SOLVERS = [
    mr.GD(0.2, 800, schedule="cosine"),
    mr.SGD(0.02, 16, 300, momentum=0.8, schedule="cosine"),
    mr.Adam(0.02, 16, 300, schedule="cosine"),
]


@pytest.mark.parametrize("norm", ["l2", "l1"])
@pytest.mark.parametrize("name", TRAINABLE)
def test_every_solver_approaches_the_optimum_of_every_loss(name, norm, rng):
    X, y, targets = sample(name, rng)
    weights = rng.uniform(0.5, 2, len(X))
    regularizer, penalty = {
        "l2": (mr.L2(0.05), lambda theta: 0.025 * cp.sum_squares(theta)),
        "l1": (mr.L1(0.05), lambda theta: 0.05 * cp.sum(cp.abs(theta))),
    }[norm]
    optimum, _ = cvxpy_optimum(name, X, targets, penalty, weights)
    # Each solver meets each loss under one norm, and each norm under half of the losses.
    for solver in SOLVERS[(TRAINABLE.index(name) + (norm == "l1")) % 2 :: 2]:
        model = estimator_for(name, regularizer=regularizer, solver=solver).fit(X, y, weights)
        objective = mean_loss(name, model, X, targets, weights) + penalty(model.coef_).value
        assert model.result_.objective == pytest.approx(objective)
        assert objective == pytest.approx(optimum, abs=5e-4)
        assert (model.result_.status, model.result_.gap) == ("completed", None)


def test_only_the_proximal_step_gives_exact_zeros(rng):
    X = rng.normal(size=(100, 6))
    y = X[:, 0] + 0.1 * rng.normal(size=100)
    assert np.count_nonzero(through_origin(mr.GD(0.1, 300), X, y, mr.L1(0.1))) == 1
    assert np.count_nonzero(through_origin(mr.GD(0.1, 300, proximal=False), X, y, mr.L1(0.1))) == 6


def test_excluded_columns_and_the_intercept_are_not_penalized(data):
    X, y = data
    regularizer = mr.L1(10.0, exclude=[1, 3])
    model = mr.Regressor("linear", "squared", regularizer, mr.GD(0.3, 300), encoder=None).fit(X, y)
    kept = np.linalg.lstsq(np.column_stack([X[:, [1, 3]], np.ones(40)]), y)[0]
    assert_allclose([*model.coef_, model.intercept_], [0, kept[0], 0, kept[1], kept[2]])


def test_history_has_the_objective_before_each_step(data):
    X, y = data
    model = mr.Regressor(regularizer=mr.L2(0.1), solver=mr.GD(0.1, 5), encoder=None)
    history = model.fit(X, y).result_.history
    assert history["objective"][0] == history["training_loss"][0] == pytest.approx(y @ y / 80)
    shorter = model.set_params(solver__steps=4).fit(X, y)
    assert history["objective"][4] == pytest.approx(shorter.result_.objective)


@pytest.mark.parametrize("hypothesis", [mr.Linear(), mr.MLP(8)])
def test_sparse_rows_give_the_dense_fit(hypothesis, rng):
    X, y, _ = sample("squared", rng)
    X[abs(X) < 0.7] = 0
    model = mr.Regressor(hypothesis, solver=mr.Adam(0.01, 16, 5), encoder=None, random_state=0)
    dense = model.fit(X, y).predict(X)
    assert_allclose(model.fit(sparse.csc_matrix(X), y).predict(sparse.coo_array(X)), dense)


@pytest.mark.parametrize("hypothesis", [mr.Linear(), mr.MLP(8, "tanh")])
def test_a_loss_written_by_a_user_trains_like_the_built_in_one(hypothesis, data):
    def pinball(y, z):
        return ad.maximum(0.8 * (y - z), -0.2 * (y - z))[:, 0]

    own, built_in = (
        mr.Regressor(hypothesis, loss, solver=mr.GD(0.1, 30), random_state=0).fit(*data)
        for loss in (pinball, mr.Quantile(0.8))
    )
    assert_allclose(own.predict(data[0]), built_in.predict(data[0]), atol=1e-5)


@pytest.mark.parametrize("hypothesis", [mr.Linear(), mr.MLP((16, 16))])
@pytest.mark.parametrize("name", ["squared", "poisson", "logistic", "hinge", "exponential"])
def test_unscaled_columns_under_sgd_end_in_an_error_with_the_remedy(name, hypothesis, rng):
    X, y, _ = sample(name, rng)
    model = estimator_for(name, hypothesis=hypothesis, regularizer=None, solver=mr.SGD(epochs=20))
    with pytest.raises(mr.DivergenceError, match="encoder='auto'"):
        model.fit(X * 1000 + 5000, y)
    assert not hasattr(model, "result_")
    assert model.set_params(encoder="auto").fit(X * 1000 + 5000, y).result_.status == "completed"


@pytest.mark.parametrize(
    ("hypothesis", "solver"),
    [
        (mr.Linear(), mr.GD(5.0, 5)),
        (mr.Linear(), mr.GD(5.0, 5000)),
        (mr.MLP((16, 16)), mr.SGD(2.0, 8, 50)),
        (mr.MLP((16, 16)), mr.Adam(100.0, 8, 50)),
    ],
)
def test_too_high_a_rate_is_an_error_even_while_the_numbers_are_finite(hypothesis, solver, data):
    with pytest.raises(mr.DivergenceError, match=r"diverged.*Lower learning_rate"):
        mr.Regressor(hypothesis, solver=solver, random_state=0).fit(*data)


def test_a_run_that_is_only_starting_to_diverge_warns():
    with pytest.warns(ConvergenceWarning, match="beginning to diverge"):
        through_origin(mr.GD(2.01, 30), np.ones((4, 1)), np.ones(4))


def test_one_extreme_target_is_not_divergence(rng):
    X, y, _ = sample("squared", rng, rows=5000)
    y[1] = 1e5
    assert np.isfinite(through_origin(mr.GD(0.1, 5), X, y)).all()


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (mr.GD(learning_rate=0), "learning_rate must be a number above 0"),
        (mr.GD(steps=2.5), "steps must be a whole number"),
        (mr.SGD(batch_size=0), "batch_size must be a whole number of at least 1"),
        (mr.SGD(momentum=1), "momentum must be .* below 1"),
        (mr.Adam(schedule="step"), "schedule must be one of .*'cosine'"),
        ("adam", "Unknown solver 'adam'.*Adam"),
    ],
)
def test_bad_settings_are_named(solver, message, data):
    with pytest.raises(ValueError, match=message):
        mr.Regressor(solver=solver).fit(*data)
