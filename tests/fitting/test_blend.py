"""The default network's search and blend, and its `effort`."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit

import minrisk as mr
from minrisk.fitting.default_network.blend import apportion
from minrisk.fitting.default_network.config import PORTFOLIOS
from minrisk.fitting.default_network.ensemble_selection import SELECTION_ROUNDS, ensemble_selection
from minrisk.fitting.default_network.search import Pipeline, Search
from minrisk.fitting.default_network.target_encoding import TargetEncoder
from minrisk.linalg.rows import Rows
from minrisk.losses.regression import Squared
from minrisk.problem import Problem
from minrisk.regularizers import Penalty
from minrisk.runtime.threads import ThreadPool
from minrisk.solvers.descent.validation import ValidationSet

BRIEF = {"max_iter": 3, "effort": 0.3, "random_state": 0}


def shops(rows, count, seed=0):
    """A category whose levels each have an effect, and the truth with its noise."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=count)
    shop, x = rng.integers(count, size=rows), rng.normal(size=rows)
    X = pd.DataFrame({"shop": pd.Categorical([f"s{k}" for k in shop]), "x": x})
    X["kind"] = rng.choice(list("abcd"), rows)
    return X, (truth := effects[shop] + np.sin(2 * x)), truth + 0.3 * rng.normal(size=rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def fitted():
    X, _, y = shops(6000, 1000)
    return mr.Regressor("mlp", random_state=0).fit(X, y)


@pytest.fixture
def trials(monkeypatch):
    """Lists the cost of each trial."""
    found, original = [], Pipeline.fit

    def fit(self, splits, *arguments):
        solution, *rest = original(self, splits, *arguments)
        found.append(len(splits) * self.cost(solution.result.iterations))
        return solution, *rest

    monkeypatch.setattr(Pipeline, "fit", fit)
    return found


@pytest.fixture
def related(monkeypatch):
    """Lists which rows each member's statistics keep apart."""
    found, original = [], TargetEncoder.cross_fit

    def cross_fit(self, *arguments):
        found.append(self.cross_fitting)
        return original(self, *arguments)

    monkeypatch.setattr(TargetEncoder, "cross_fit", cross_fit)
    return found


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.DriftWarning")
def test_levels_beyond_max_levels_keep_their_own_effects(fitted):
    X, truth, _ = shops(2000, 1000, seed=1)
    is_rare = X.shop.isin(fitted.model_.encoding.described[0].rare)
    assert rmse(fitted, X[is_rare], truth[is_rare]) < 0.5
    new = fitted.predict(X.assign(shop="new")) - np.sin(2 * X.x)
    assert abs(new.mean()) < 0.3


def test_each_of_many_levels_can_have_its_own_slope(rng):
    shop, x = rng.integers(100, size=6000), rng.normal(size=6000).clip(-2, 2)
    X, truth = pd.DataFrame({"shop": pd.Categorical(shop), "x": x}), rng.normal(size=100)[shop] * x
    model = mr.Regressor("mlp", random_state=0).fit(X[:4000], rng.normal(truth, 0.3)[:4000])
    assert rmse(model, X[4000:], truth[4000:]) < 0.2


def test_its_members_are_whole_models_whose_mean_it_is(fitted):
    X, _, y = shops(50, 1000, seed=1)
    members = fitted.members_
    assert_allclose(np.mean([one.predict(X) for one in members], axis=0), fitted.predict(X))
    for member in members:
        units = member.hypothesis_.inputs(member.model_.encode(X))
        for layer, (weights, bias) in enumerate(
            zip(member.coefs_, member.intercepts_, strict=True)
        ):
            units = (units * expit(units) if layer else units) @ weights + bias
        assert_allclose(units[:, 0], member.predict(X), atol=1e-9)
        assert len(mr.layer_statistics(member, X, y).dead) == len(member.hypothesis_.hidden)
    assert fitted.encoder_.transform(X).shape[1] == len(fitted.encoder_.get_feature_names_out())


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.DriftWarning")
def test_a_categorys_importance_and_effect_include_its_statistics(fitted):
    X, _, y = shops(1500, 1000, seed=1)
    # Shuffling a term of variance v raises half the squared error by v.
    rises = mr.column_importance(fitted, X, y)
    assert rises == pytest.approx({"shop": 1.0, "x": 0.5, "kind": 0.0}, abs=0.2)
    effect = mr.column_effect(fitted, X[:100], "shop")
    means = [fitted.predict(X[:100].assign(shop=shop)).mean() for shop in effect.values[:3]]
    assert_allclose(effect.means[:3, 0], means)


def test_it_is_saved_whole(fitted, tmp_path):
    X, _, _ = shops(200, 1100, seed=1)
    mr.save(fitted.with_model(fitted.model_.for_predicting()), tmp_path / "model.minrisk")
    assert_array_equal(mr.load(tmp_path / "model.minrisk").predict(X), fitted.predict(X))


def test_a_warm_start_does_not_train_on_statistics_of_the_same_rows():
    X, _, y = shops(900, 100)
    model = mr.Regressor("mlp", **BRIEF).fit(X, y)
    fresh = mr.Regressor("mlp", **BRIEF, warm_start=True).fit(X, y)
    assert_array_equal(model.set_params(warm_start=True).fit(X, y).predict(X), fresh.predict(X))


def test_a_warm_start_goes_on_from_members_of_several_shapes(rng):
    X = rng.normal(size=(700, 3))
    y = np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=700)
    model = mr.Regressor("mlp", max_iter=10, effort=2, random_state=0).fit(X, y)
    shapes = [member.hypothesis_.hidden for member in model.members_]
    model.set_params(warm_start=True, max_iter=2).fit(X, y)
    assert len(set(shapes)) > 1
    assert [member.hypothesis_.hidden for member in model.members_] == shapes
    assert rmse(model, X, np.sin(2 * X[:, 0])) < 0.2


def test_levels_that_say_nothing_are_not_memorised(rng):
    X, _, _ = shops(3000, 700)
    y = rng.random(3000) < expit(X.x)
    model = mr.Classifier("mlp", effort=0.4, random_state=0).fit(X, y)
    new, _, _ = shops(3000, 700, seed=1)
    assert np.abs(model.predict_proba(new)[:, 1] - expit(new.x)).mean() < 0.05


def test_a_groups_own_level_does_not_flatter_validation(rng):
    groups = np.arange(1500) // 10
    X = pd.DataFrame({"who": pd.Categorical(groups), "x": rng.normal(size=1500)})
    y = rng.normal(size=150)[groups] + 0.1 * rng.normal(size=1500)
    apart, mixed = (
        mr.Regressor("mlp", effort=0.2, random_state=0).fit(X, y, groups=given).result_
        for given in (groups, None)
    )
    assert apart.history["validation_loss"].min() > 0.4 * y.var()
    assert mixed.history["validation_loss"].min() < 0.1 * y.var()


def test_in_time_order_statistics_look_back_and_every_member_learns_the_latest_rows(monkeypatch):
    X, _, y = shops(1200, 60)
    seen, original = [], TargetEncoder.cross_fit

    def cross_fit(self, training, rng):
        assert self.cross_fitting.time is not None
        seen.append(len(training))
        return original(self, training, rng)

    def refit(self, *arguments):
        retrained.extend(members := on_all_rows(self, *arguments))
        return members

    retrained, on_all_rows = [], Search.refit
    monkeypatch.setattr(Search, "refit", refit)
    monkeypatch.setattr(TargetEncoder, "cross_fit", cross_fit)
    model = mr.Regressor("mlp", cv=TimeSeriesSplit(3), max_iter=3, random_state=0).fit(X, y)
    assert set(seen) == {300, 600, 900, 1200}
    assert len(retrained) == len(model.members_)


def test_a_class_that_appears_late_does_not_undo_the_order_of_time(related):
    X, _, y = shops(900, 60)
    classes = np.where(np.arange(900) == 890, 2, y > 0)
    mr.Classifier("mlp", cv=TimeSeriesSplit(3), **BRIEF).fit(X, classes)
    assert_array_equal(related[0].time, np.arange(900))


def test_splits_that_keep_both_order_and_groups_give_statistics_that_keep_both(related):
    X, _, y = shops(900, 60)
    rows = np.arange(900)
    model = mr.Regressor("mlp", cv=[(rows[:600], rows[600:])], **BRIEF)
    model.fit(X, y, groups=2 * (30 - rows // 30) + rows % 2)
    assert_array_equal(related[0].time, rows // 30)


def test_members_that_learn_from_one_group_each_keep_all_indicators():
    X, _, y = shops(2000, 150)
    model = mr.Regressor("mlp", effort=0.3, random_state=0).fit(X, y, groups=np.arange(2000) % 2)
    new, truth, _ = shops(1000, 150, seed=1)
    assert rmse(model, new, truth) < 0.2


def test_with_no_row_to_hold_out_one_kind_of_network_is_trained():
    X, _, _ = shops(600, 60)
    y = X.x > 0
    model = mr.Classifier("mlp", encoder=mr.TableEncoder(max_levels=9), **BRIEF)
    with pytest.warns(mr.DataWarning, match="pooled into one.*max_levels=60"):
        assert model.fit(X, y, groups=y).score(X, y) > 0.9


def test_a_trial_that_diverges_is_left_out(monkeypatch, rng):
    X = rng.normal(size=(600, 2))
    first, *others = PORTFOLIOS["small"]
    monkeypatch.setitem(PORTFOLIOS, "small", (first, replace(first, rate=1e30), *others))
    model = mr.Regressor("mlp", max_iter=5, random_state=0).fit(X, X[:, 0] ** 2)
    assert model.score(X, X[:, 0] ** 2) > 0.8


@pytest.mark.filterwarnings("ignore:Some values lie far outside")
def test_a_small_difference_of_heavy_tailed_columns_is_found(rng):
    sizes, gap = rng.lognormal(sigma=1.5, size=(4000, 6)), rng.normal(size=4000)
    X = np.column_stack([sizes, sizes * (1 + 0.02 * rng.normal(size=(4000, 6)))])
    X[:, 6] = sizes[:, 0] * (1 + 0.02 * gap)
    model = mr.Classifier("mlp", effort=0.4, random_state=0).fit(X[:2000], gap[:2000] > 0)
    assert roc_auc_score(gap[2000:] > 0, model.predict_proba(X[2000:])[:, 1]) > 0.9


def test_rows_of_no_weight_and_the_number_of_threads_change_nothing():
    X, _, y = shops(900, 100)
    one = mr.Regressor("mlp", max_iter=3, random_state=0, n_jobs=1).fit(X[100:], y[100:])
    y[:100] = 1e3
    many = mr.Regressor("mlp", max_iter=3, random_state=0, n_jobs=5)
    many.fit(X, y, sample_weight=np.arange(900) >= 100)
    assert_allclose(one.predict(X), many.predict(X), atol=1e-9)


def test_sparse_rows_are_blended_too(rng):
    X = sparse.random_array((900, 400), density=0.02, random_state=rng, format="csr")
    X = sparse.hstack([X, rng.integers(9, size=(900, 2))], format="csr")
    y = np.ptp(X[:, -2:].toarray(), axis=1) > 2
    model = mr.Classifier("mlp", max_iter=15, effort=2, random_state=0).fit(X[:700], y[:700])
    assert model.score(X[700:], y[700:]) > 0.85
    assert_allclose(model.predict_proba(X[:9].toarray()), model.predict_proba(X[:9]), atol=1e-12)


def test_memory_does_not_grow_with_rows_times_levels():
    X, _, y = shops(60_000, 20_000)
    mr.Regressor("mlp", effort=0.05, random_state=0).fit(X[:3000], y[:3000])
    tracemalloc.start()
    model = mr.Regressor("mlp", effort=0.05, random_state=0).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert len(model.members_[0].coefs_[0]) < 150


def test_the_cost_follows_the_effort(trials, rng):
    X = rng.normal(size=(600, 4))
    y, spent = X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=600), {}
    for effort in (0.3, 1, 4):
        trials.clear()
        mr.Regressor("mlp", max_iter=8, effort=effort, random_state=0).fit(X, y)
        spent[effort] = sum(trials)
    assert 2 < spent[1] / spent[0.3] < 5
    assert 2.5 < spent[4] / spent[1] < 6


def test_beside_a_stated_regularizer_effort_buys_members_and_epochs(rng):
    X, y = rng.normal(size=(900, 2)), rng.normal(size=900)
    planned = []
    for effort in (1, 0.25):
        model = mr.Regressor("mlp", regularizer=mr.Dropout(0.1), effort=effort, random_state=0)
        model.set_params(verbose=lambda done, total, objective: planned.append(total)).fit(X, y)
    assert (len(model.members_), planned[0], planned[-1]) == (4, 40, 20)


@pytest.mark.parametrize("effort", [0, -1, np.inf, np.nan, "10", None, True])
def test_an_effort_is_a_positive_number(effort):
    with pytest.raises(ValueError, match="Regressor's effort must be a number above 0"):
        mr.Regressor("mlp", effort=effort).fit([[0], [1]], [0, 1])


def test_an_effort_that_cannot_be_spent_is_mentioned():
    with pytest.warns(mr.DataWarning, match="effort=10 is ignored"):
        mr.Regressor(effort=10).fit([[0], [1], [2]], [0, 1, 2])


def held_out_of(y):
    rows = Rows.of(np.ones((len(y), 1)), y, np.full(len(y), 1 / len(y)), ThreadPool())
    return ValidationSet(
        Problem(mr.Linear(), Squared(), Penalty.none(1), rows), [np.arange(len(y))], False
    )


def test_with_many_rows_the_shares_are_those_of_least_squares_on_the_simplex(rng):
    y = rng.normal(size=(20_000, 1))
    scores = [y + size * rng.normal(size=y.shape) for size in (1, 1.5, 3)] + [y + 50]
    best, _ = optimize.nnls(np.vstack([np.hstack(scores), [1e5] * 4]), np.append(y, 1e5))
    found = ensemble_selection(held_out_of(y), scores, is_in_nats=False)
    assert_allclose(found, best, atol=1 / SELECTION_ROUNDS)


def test_a_few_rows_do_not_make_one_of_equals_the_winner(rng):
    largest = []
    for _ in range(20):
        y, *noises = rng.normal(size=(5, 60, 1))
        found = ensemble_selection(held_out_of(y), [0.1 * one for one in noises], is_in_nats=False)
        largest.append(found.max())
    assert np.mean(largest) < 0.4


def test_members_are_in_proportion():
    assert apportion(np.array([0.53, 0.24, 0.23, 0.0]), 7).tolist() == [3, 2, 2, 0]
