"""The default network, `hypothesis="mlp"`."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit
from threadpoolctl import threadpool_info

import minrisk as mr
from minrisk.solvers.descent import batches
from minrisk.tables.encoding import matrix
from problems import FORMULAS, TRAINABLE, estimator_for, is_regression, parabola, sample


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


# Every loss is blended, and every fourth also trains without a search.
@pytest.mark.parametrize(
    ("name", "rows"), [*((name, 600) for name in TRAINABLE), *((n, 300) for n in TRAINABLE[::4])]
)
def test_it_fits_a_curve_under_every_loss_and_reports_that_loss(name, rows, rng):
    X = rng.uniform(-2, 2, size=(rows, 2))
    y = parabola(name, X[:, 0])
    model = estimator_for(name, hypothesis="mlp", effort=0.2).fit(X, y)
    assert model.score(X, y) > 0.95
    scores = model.model_.scores(X)
    targets = y[:, None] if is_regression(name) else np.column_stack([1 - 2 * y, 2 * y - 1])
    losses = FORMULAS[name](targets[:, -scores.shape[1] :], scores)
    assert model.result_.objective == pytest.approx(losses.mean(), rel=1e-3, abs=1e-6)


def test_the_scores_are_the_mean_of_different_members_whatever_the_threads(rng):
    X, y, _ = sample("softmax", rng, rows=400)
    one, many = (
        mr.Classifier("mlp", max_iter=5, random_state=0, n_jobs=jobs).fit(X, y) for jobs in (1, 20)
    )
    assert_array_equal(one.predict_proba(X), many.predict_proba(X))
    scores = [member.decision_function(X) for member in one.members_]
    assert len({part.tobytes() for part in scores}) == len(scores) >= 8
    assert_allclose(one.decision_function(X), np.mean(scores, axis=0), atol=1e-12)
    assert not hasattr(mr.Classifier(mr.MLP(2), max_iter=1, random_state=0).fit(X, y), "members_")


def test_members_train_on_threads_that_have_one_blas_thread_each(rng):
    threads, blas, both = set(), set(), threading.Barrier(2)

    def look(X, rng):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            both.wait(timeout=60)  # Or one thread could take every member before the other starts.
        blas.update(info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas")
        return X

    model = mr.Regressor("mlp", regularizer=mr.Augment(look), max_iter=2, n_jobs=2)
    model.set_params(random_state=0).fit(*sample("squared", rng)[:2])
    assert len(threads) == 2
    assert blas <= {1}


def test_probabilities_are_nearly_as_good_as_the_true_ones(rng):
    X = rng.normal(size=(8000, 5))
    chances = expit(3 * X[:, 0] * X[:, 1] + np.sign(X[:, 2]))
    y = rng.random(8000) < chances
    model = mr.Classifier("mlp", effort=0.4, random_state=0).fit(X[:3000], y[:3000])
    assert (
        log_loss(y[3000:], model.predict_proba(X[3000:]))
        < log_loss(y[3000:], chances[3000:]) + 0.03
    )
    assert model.result_.status == "early_stopped"


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("curve", [1, 30])
@pytest.mark.filterwarnings("ignore:Some values lie far outside")
def test_a_linear_effect_of_a_heavy_tailed_column_is_extrapolated(curve, loss, rng):
    X = np.column_stack([rng.lognormal(sigma=1.5, size=1500), rng.normal(size=1500)])
    y = 3 * X[:, 0] + curve * np.sin(3 * X[:, 1]) + rng.normal(size=1500)
    far = np.array([[3 * X[:, 0].max(), 0.0]])
    predicted = mr.Regressor("mlp", loss, effort=0.1, random_state=0).fit(X, y).predict(far)
    assert predicted == pytest.approx(3 * far[0, 0], rel=0.1)


@pytest.mark.filterwarnings("ignore:Some values lie far outside")
def test_a_wild_value_does_not_carry_a_curved_effect_away(rng):
    X = rng.normal(size=(1500, 2))
    model = mr.Regressor("mlp", effort=0.2, random_state=0).fit(
        X, np.tanh(3 * X[:, 0]) + X[:, 1] ** 2
    )
    assert model.predict([[1e30, 0]]) == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize("seed", range(4))
def test_one_far_row_does_not_make_a_trend(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=1500), rng.exponential(size=1500)])
    y = np.sin(3 * X[:, 0]) + rng.normal(size=1500)
    X[0, 1], y[0] = 100, -10
    model = mr.Regressor("mlp", max_iter=1, effort=0.1, random_state=0).fit(X, y)
    far = model.predict([[0, 100], [0, 200]])
    assert abs(far[1] - far[0]) < 0.1


def test_outliers_do_not_tilt_a_robust_fit(rng):
    X = rng.normal(size=(600, 2))
    truth = 2 * X[:, 0] + np.abs(X[:, 1])
    y = truth + 1e4 * (rng.random(600) < 0.03)
    assert (
        rmse(mr.Regressor("mlp", "absolute", effort=0.3, random_state=0).fit(X, y), X, truth) < 0.2
    )


def test_many_classes_with_few_rows_each(rng):
    centres, y = 2 * rng.normal(size=(60, 12)), np.arange(300) % 60
    train, test = centres[y] + rng.normal(size=(2, 300, 12))
    assert mr.Classifier("mlp", effort=0.3, random_state=0).fit(train, y).score(test, y) > 0.9


def test_a_time_split_validates_on_later_rows_and_then_learns_them_too(rng):
    X, seen = np.column_stack([np.arange(120.0), rng.normal(size=120)]), []
    spy = mr.Augment(lambda X, rng: seen.append(round(X[:, 0].max())) or X)
    model = mr.Regressor("mlp", regularizer=spy, cv=TimeSeriesSplit(3), max_iter=5, n_jobs=1)
    losses = model.set_params(random_state=0).fit(X, X[:, 1]).result_.history["validation_loss"]
    assert max(seen[: -2 * 8 * (losses.argmin() + 1)]) == 89
    assert max(seen) == 119


def test_a_stated_solver_runs_its_steps_on_all_rows(rng):
    X, y, _ = sample("squared", rng)
    result = mr.Regressor("mlp", solver=mr.SGD(0.01, epochs=7), random_state=0).fit(X, y).result_
    assert (result.solver, result.status, result.iterations) == ("sgd", "completed", 7)
    assert "validation_loss" not in result.history


def test_expanding_block_by_block_changes_nothing(rng, monkeypatch):
    X, y, _ = sample("softmax", rng, rows=2500, columns=30)
    model = mr.Classifier("mlp", max_iter=2, effort=0.3, random_state=0)
    at_once = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr(batches, "MAX_EXPANDED_ENTRIES", 0)
    assert_array_equal(model.fit(X, y).predict_proba(X), at_once)


@pytest.mark.parametrize("batch_size", [64, 2000])
@pytest.mark.parametrize("hypothesis", ["linear", mr.MLP((9, 5))])
def test_very_sparse_rows_give_the_dense_fit(hypothesis, batch_size, rng):
    X = sparse.random_array((1300, 300), density=0.02, random_state=rng, format="csr")
    y = X @ rng.normal(size=(300, 2))
    model = estimator_for("squared", hypothesis=hypothesis, solver=mr.SGD(0.5, batch_size, 3))
    assert_allclose(model.fit(X, y).predict(X), model.fit(X.toarray(), y).predict(X), atol=1e-5)


def test_it_learns_from_sparse_counts(rng):
    X = sparse.random_array((1500, 3000), density=0.003, random_state=rng, format="csr").ceil() * 50
    X = sparse.hstack(
        [X, sparse.random_array((1500, 2), density=0.5, random_state=rng)], format="csr"
    )
    y = (X[:, [3000]].toarray() > X[:, [3001]].toarray()).ravel()
    model = mr.Classifier("mlp", max_iter=8, effort=0.3, random_state=0).fit(X[:1200], y[:1200])
    assert model.score(X[1200:], y[1200:]) > 0.88
    assert_allclose(model.predict_proba(X[:9].toarray()), model.predict_proba(X[:9]), atol=1e-12)


@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
def test_a_compact_encoding_has_the_same_entries(rng, monkeypatch):
    frame = pd.DataFrame({"x": rng.normal(size=300), "id": rng.integers(200, size=300).astype(str)})
    frame["id"] = "n" + frame["id"]
    frame["size"] = pd.Categorical(rng.choice(["s", "l"], 300), ["s", "l"], ordered=True)
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    encoder = mr.TableEncoder(max_levels=60, drop_reference=True).fit(frame[:200])
    monkeypatch.setattr(matrix, "LARGE_ENTRIES", 0)
    compact = encoder.encoding_.matrix(frame, compact=True)
    assert_array_equal(compact.toarray(), encoder.transform(frame))


def test_a_pickle_holds_parameters_only(rng):
    X, y, _ = sample("squared", rng, rows=5000)
    model = mr.Regressor("mlp", max_iter=1, effort=0.3, random_state=0).fit(X, y)
    weights = sum(layer.nbytes for member in model.members_ for layer in member.coefs_)
    assert len(pickle.dumps(model)) < weights + X.nbytes / 4


def curved(rng, rows=600):
    X = rng.normal(size=(rows, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1]


def cauchy(y, z):
    return mr.autodiff.log(1 + (y - z) ** 2)


@pytest.mark.parametrize("hypothesis", ["mlp", mr.MLP(32)])
@pytest.mark.parametrize("loss", ["absolute", "huber", cauchy])
def test_wild_targets_do_not_set_the_scale_of_a_robust_fit(hypothesis, loss, rng):
    X, truth = curved(rng)
    y, model = truth + 0.2 * rng.normal(size=600), mr.Regressor(hypothesis, loss, random_state=0)
    model.set_params(effort=0.15 if hypothesis == "mlp" else 1)
    clean = rmse(model.fit(X, y), X, truth)
    y[:3] = 1e6
    assert rmse(model.fit(X, y), X, truth) < 1.5 * clean


def test_the_trend_does_not_learn_groups_by_heart(rng):
    groups = np.arange(800) // 20
    X = rng.normal(size=(40, 30))[groups] + 0.05 * rng.normal(size=(800, 30))
    model = mr.Regressor("mlp", effort=0.3, random_state=0).fit(
        X, rng.normal(size=40)[groups], groups=groups
    )
    assert rmse(model, rng.normal(size=(500, 30)).clip(-2, 2), 0) < 0.6


@pytest.mark.parametrize("solver", ["auto", mr.Adam(0.003, 128, 10)])
def test_a_rare_class_keeps_its_rate(solver, rng):
    X = rng.normal(size=(4000, 4))
    y = rng.logistic(size=4000) < 1.5 * X[:, 0] - 6
    model = mr.Classifier("mlp", solver=solver, effort=0.3, random_state=0).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.5)


@pytest.mark.parametrize("rate", [1, 1e6])
def test_a_plain_network_fits_counts_of_any_size(rate, rng):
    X = rng.uniform(-1, 1, size=(1000, 2))
    mean = 5 * rate * np.exp(X[:, 0])
    model = mr.Regressor(mr.MLP(32), "poisson", random_state=0).fit(X, rng.poisson(mean))
    assert model.score(X, mean) > 0.95


@pytest.mark.parametrize(
    ("change", "factor"),
    [({"loss": "poisson"}, 1), ({"regularizer": mr.L2(1.0)}, 1), ({}, 1e-3), ({}, 1e3)],
)
def test_a_warm_start_begins_afresh_where_the_old_fit_would_mislead(change, factor, rng):
    X, y = curved(rng, 200)
    model = mr.Regressor("mlp", warm_start=True, max_iter=2, effort=0.1, random_state=0).fit(
        X, y + 20
    )
    fresh = clone(model.set_params(**change)).fit(X, factor * (y + 20))
    assert model.fit(X, factor * (y + 20)).predict(X) == pytest.approx(fresh.predict(X))


def test_an_overwhelming_weight_is_mentioned(rng):
    model = mr.Regressor("mlp", max_iter=20, random_state=0)
    with pytest.warns(mr.DataWarning, match="One row has more weight"):
        model.fit(*curved(rng, 100), sample_weight=[120] + [1] * 99)
