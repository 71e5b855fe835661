"""Early stopping, averaging and sharpness-aware steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

import minrisk as mr
from problems import estimator_for, sample


def overfitting(**arguments):
    return mr.Classifier(mr.MLP(64), random_state=0, **arguments)


@pytest.mark.parametrize("average", [False, 0.9])
@pytest.mark.parametrize("restore", [True, False])
def test_early_stopping_keeps_the_weights_of_the_best_epoch(restore, average, rng):
    X, y, _ = sample("softmax", rng, rows=300, columns=10)
    stop = mr.EarlyStopping(5, tol=0, restore=restore)
    solver = mr.Adam(0.003, 32, 200, stop=stop, average=average)
    model = overfitting(solver=solver, cv=[(range(200), range(200, 300))]).fit(X, y)
    losses = model.result_.history["validation_loss"]
    assert (model.result_.status, len(losses)) == ("early_stopped", losses.argmin() + 6)
    assert len(model.result_.history["training_loss"]) == len(losses) == model.n_iter_
    held_out = log_loss(y[200:], model.predict_proba(X[200:]))
    assert held_out == pytest.approx(losses.min() if restore else losses[-1], rel=1e-5)
    assert model.result_.objective == pytest.approx(log_loss(y, model.predict_proba(X)), rel=1e-5)


def test_held_out_rows_are_not_learnt_from_and_count_by_their_weights(rng):
    X, y, _ = sample("squared", rng, rows=100)
    weights, solver = (
        rng.uniform(0.5, 2, 100),
        mr.GD(0.3, 300, stop=mr.EarlyStopping(None, restore=False)),
    )
    model = estimator_for("squared", regularizer=None, solver=solver, cv=TimeSeriesSplit(4))
    early = estimator_for("squared", regularizer=None).fit(X[:80], y[:80], weights[:80])
    assert_allclose(model.fit(X, y, weights).coef_, early.coef_, atol=1e-8)
    expected = np.average((y[80:] - early.predict(X[80:])) ** 2 / 2, weights=weights[80:])
    assert model.result_.history["validation_loss"][-1] == pytest.approx(expected)


@pytest.mark.parametrize("hypothesis", [mr.MLP(64), "mlp"])
def test_groups_keep_copies_of_a_row_out_of_each_others_validation(hypothesis, rng):
    groups = np.arange(400) // 4
    X, y = rng.normal(size=(100, 20))[groups], rng.integers(2, size=100)[groups]
    solver = "auto" if hypothesis == "mlp" else mr.Adam(0.01, 32, 40, stop="validation")
    model = mr.Classifier(hypothesis, solver=solver, random_state=0)
    leaky, honest = (
        model.fit(X, y, groups=given).result_.history["validation_loss"].min()
        for given in (None, groups)
    )
    assert leaky < 0.2
    assert honest > 0.55


def test_a_rule_on_the_training_objective_ends_at_the_optimum(rng):
    X, y, _ = sample("logistic", rng)
    exact = estimator_for("logistic", regularizer=mr.L2(0.1)).fit(X, y)
    solver = mr.GD(1.0, 10_000, stop=mr.EarlyStopping(3, tol=1e-10, monitor="training"))
    result = clone(exact).set_params(solver=solver).fit(X, y).result_
    assert (result.status, "validation_loss" in result.history) == ("early_stopped", False)
    assert result.iterations < 200
    assert result.objective == pytest.approx(exact.result_.objective, abs=1e-8)


def test_early_stopping_with_text_labels_a_lone_class_or_two_rows(rng):
    X = np.vstack([rng.normal(size=(60, 2)), [[9, 9]]])
    y = np.array([*np.where(X[:60, 0] > 0, "yes", "no"), "lone"])
    model = overfitting(solver=mr.Adam(0.02, stop="validation"))
    for seed in range(6):
        assert model.set_params(random_state=seed).fit(X, y).predict([[9, 9]]).tolist() == ["lone"]
    with pytest.raises(ValueError, match="needs rows to hold out"):
        model.fit([[0], [1]], ["no", "yes"])
    assert mr.Classifier("mlp").fit([[0], [1]], ["no", "yes"]).predict([[1]]).tolist() == ["yes"]


def test_more_rows_narrow_the_gap_between_training_and_validation(rng):
    def gap(rows):
        X, y, _ = sample("logistic", rng, rows=rows, columns=20)
        solver = mr.Adam(0.003, 32, 20, stop=mr.EarlyStopping(None, restore=False))
        history = overfitting(solver=solver).fit(X, y).result_.history
        return history["validation_loss"][-1] - history["training_loss"][-1]

    assert gap(10_000) < gap(400) / 2


@pytest.mark.parametrize("rows", [80, 1500])
@pytest.mark.parametrize("average", [True, 0.7])
def test_the_average_is_that_of_the_weights_after_each_step(average, rows, rng):
    X, y, _ = sample("squared", rng, rows)

    def weights(steps, **options):
        solver = mr.GD(0.2, steps, **options)
        return estimator_for("squared", regularizer=None, solver=solver).fit(X, y).coef_

    iterates = [weights(steps) for steps in range(1, 7)]
    expected = np.average(iterates, axis=0, weights=float(average) ** np.arange(6)[::-1])
    assert_allclose(weights(6, average=average), expected, rtol=1e-10)


@pytest.mark.filterwarnings("ignore:Training ended")
def test_averaging_removes_most_of_the_noise_of_a_constant_rate(rng):
    X, y, _ = sample("squared", rng, rows=500)
    best = estimator_for("squared", regularizer=None).fit(X, y)
    noisy, averaged = (
        clone(best).set_params(solver=mr.SGD(0.05, 2, 20, average=average)).fit(X, y).coef_
        for average in (False, True)
    )
    assert np.linalg.norm(averaged - best.coef_) < np.linalg.norm(noisy - best.coef_) / 5


@pytest.mark.parametrize("rows", [80, 1500])
def test_a_sharpness_aware_step_follows_the_gradient_uphill(rows, rng):
    X, y, _ = sample("squared", rng, rows)
    design, theta = np.column_stack([X, np.ones(rows)]), np.zeros(5)
    for _ in range(4):
        slope = design.T @ (design @ theta - y) / rows
        uphill = theta + 0.3 * slope / np.linalg.norm(slope)
        theta = theta - 0.1 * design.T @ (design @ uphill - y) / rows
    model = estimator_for("squared", regularizer=None, solver=mr.GD(0.1, 4, sam=0.3)).fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], theta, rtol=1e-10)


def test_sharpness_aware_steps_find_a_flatter_minimum(rng):
    X, y, _ = sample("softmax", rng, rows=200, columns=6)
    plain, aware = (
        mr.hessian_eigenvalues(overfitting(solver=mr.SGD(0.2, 50, 200, sam=sam)).fit(X, y), X, y)
        for sam in (0.0, 0.2)
    )
    assert aware < plain / 2


def test_dropout_and_augmentation_do_not_depend_on_the_threads(rng):
    X, y, _ = sample("softmax", rng, rows=1200, columns=200)
    pieces, solver = [mr.Dropout(0.2, inputs=0.1), mr.InputNoise()], mr.Adam(0.01, 256, 2)
    one, two = (
        overfitting(regularizer=pieces, solver=solver, n_jobs=jobs).fit(X, y) for jobs in (1, 2)
    )
    assert_array_equal(one.coefs_[0], two.coefs_[0])


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (mr.SGD(stop=True), "stop must be"),
        (mr.SGD(stop=mr.EarlyStopping(0)), "patience must be"),
        (mr.Adam(average=10), "average must be"),
        (mr.GD(sam=-1), "sam must be"),
    ],
)
def test_bad_options_are_named(solver, message):
    with pytest.raises(ValueError, match=message):
        mr.Regressor(solver=solver).fit([[0], [1]], [0, 1])
