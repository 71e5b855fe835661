"""The default network's linear and kernel parts, its contrasts, and its inputs from text."""

import pickle
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss

import minrisk as mr
from minrisk.analysis.explanation.effects import perturbable
from minrisk.fitting.default_network import stacking
from minrisk.fitting.default_network.config import PORTFOLIOS
from minrisk.fitting.default_network.least_squares import _bfgs
from minrisk.fitting.default_network.ridge import Discriminant
from minrisk.fitting.default_network.svd import singular_vectors

pytestmark = pytest.mark.filterwarnings("ignore:Some values lie far outside")
BRIEF = {"max_iter": 3, "effort": 0.5, "random_state": 0}
WORDS = [
    "good",
    "bad",
    "fine",
    "awful",
    "soup",
    "room",
    "waiter",
    "today",
    "again",
    "was",
    "very",
    "quite",
]


@contextmanager
def shares(choose=lambda count: np.full(count, 1 / count)):
    """Gives every part a share, and every network contrasts.

    It lists the parts' held-out losses, over that of a constant.
    """
    losses = []

    def fixed(search, options):
        rows = search.held_out
        constant = np.tile(rows.loss.best_constant(rows.y, rows.weights), (len(rows.y), 1))
        losses[:] = [rows.loss_of(scores) / rows.loss_of(constant) for scores in options]
        return choose(len(options))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stacking, "_shares", fixed)
        patch.setitem(
            PORTFOLIOS, "small", [replace(c, contrasts=True) for c in PORTFOLIOS["small"]]
        )
        yield losses


def table(rows=120, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + 0.3 * rng.normal(size=rows)


def reviews(rows=120):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, 6, replace=False)) for _ in range(rows)]
    X = pd.DataFrame({"review": texts, "a": rng.normal(size=rows), "b": rng.normal(size=rows)})
    return X, (3 * X["review"].str.contains("good") + X["a"]).to_numpy()


def fit(kind, n_jobs=1):
    X, y = reviews() if kind == "text" else table(columns=300 if kind == "wide" else 4)
    estimator, y = (
        (mr.Classifier, np.digitize(y, [-1, 1])) if kind == "classes" else (mr.Regressor, y)
    )
    with shares():
        return estimator("mlp", **BRIEF, n_jobs=n_jobs).fit(X, y), X, y


@pytest.fixture(scope="module")
def blends():
    return {kind: fit(kind) for kind in ("numbers", "classes", "wide", "text")}


def test_the_blends_have_their_parts_and_name_them(blends):
    numbers, wide, text = (blends[kind][0] for kind in ("numbers", "wide", "text"))
    assert numbers.hypothesis_.expansion.contrasts
    assert [term.axes is None for term in numbers.hypothesis_.trend.kernels] == [True, True]
    assert [term.axes is None for term in wide.hypothesis_.trend.kernels] == [False, False]
    assert text.hypothesis_.expansion.projections
    assert "plus a linear model and 2 kernel machines" in " ".join(
        str(mr.describe(numbers)).split()
    )


@pytest.mark.parametrize("kind", ["numbers", "classes", "wide", "text"])
def test_copies_members_and_other_threads_give_the_same_scores(kind, blends, tmp_path):
    model, X, _ = blends[kind]
    scores = model.model_.scores(X)
    mr.save(model, path := tmp_path / "model.minrisk")
    for other in (mr.load(path), pickle.loads(pickle.dumps(model)), fit(kind, n_jobs=3)[0]):
        assert_array_equal(other.model_.scores(X), scores)
    each = [member.model_.scores(X) for member in model.members_]
    assert_allclose(np.mean(each, axis=0), scores, atol=1e-10)


@pytest.mark.parametrize("kind", ["numbers", "classes", "wide"])
def test_onnx_agrees_even_on_extreme_rows(kind, blends):
    model, X, _ = blends[kind]
    X = np.vstack([X, 1e3 * X[:3], 1e30 * X[:3], 0 * X[:1]])
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    expected = model.predict_proba(X) if kind == "classes" else model.predict(X)
    assert_allclose(session.run(None, {"X": X})[-1], expected, rtol=1e-6, atol=1e-6)


def exact_shapley(score, row, background):
    count, values = row.shape[1], np.zeros(row.shape[1])
    for is_own in map(np.array, product([False, True], repeat=count)):
        mixed = background.assign(**row.loc[:, is_own].iloc[0].rename(str))
        size, mean = is_own.sum(), score(mixed).mean()
        if size:
            values[is_own] += mean / (count * comb(count - 1, size - 1))
        if size < count:
            values[~is_own] -= mean / (count * comb(count - 1, size))
    return values


@pytest.mark.parametrize("kind", ["numbers", "classes", "text"])
def test_contributions_are_the_shapley_values(kind, blends):
    model, X, _ = blends[kind]
    frame, output = pd.DataFrame(X).rename(columns=str), 2 if kind == "classes" else None

    def score(rows):
        return model.model_.scores(rows if kind == "text" else rows.to_numpy())[:, -1]

    parts = mr.contributions(model, X[:2], X[10:18], output=output).to_numpy()
    assert_allclose(parts.sum(axis=1), score(frame[:2]))
    exact = [exact_shapley(score, frame[k : k + 1], frame[10:18]) for k in range(2)]
    assert_allclose(parts[:, 1:], exact, atol=0.03 * np.abs(exact).max())


def test_a_lone_change_is_all_its_columns_contribution_along_principal_axes(blends):
    model, X, _ = blends["wide"]
    row = X[:1] + 2 * (np.arange(300) == 1)
    expected = (np.arange(300) == 1) * (model.predict(row) - model.predict(X[:1]))
    assert_allclose(mr.contributions(model, row, X[:1]).to_numpy()[0, 1:], expected, atol=1e-5)


def test_the_word_that_counts_is_named(blends):
    model, X, _ = blends["text"]
    parts = mr.contributions(model, X[:20], terms=1)
    assert parts.columns[-1] == "review has good"
    assert_allclose(parts.to_numpy().sum(axis=1), model.predict(X[:20]))


def test_importance_tries_the_columns_that_only_the_other_parts_use(blends):
    model, X, _ = blends["wide"]
    is_first = model.hypothesis_.sources(300) == 0
    members = tuple(
        one.with_input_layer(one.input_weights * ~is_first[:, None]) for one in model.model_.members
    )
    assert 0 in perturbable(replace(model.model_, members=members), X).candidate_columns()


def test_layer_statistics_take_an_offset():
    X, y = table()
    model = mr.Classifier(mr.MLP(4), max_iter=1, random_state=0).fit(X, y > 0, offset=X[:, 3])
    # An offset that settles every label leaves nothing to learn.
    found = mr.layer_statistics(model, X, y > 0, offset=100 * np.sign(y))
    assert np.max(found.gradients) < 1e-20


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_bounded_parts_do_not_dilute_the_trend_beyond_the_rows(loss, rng):
    X = np.column_stack([rng.lognormal(sigma=1.5, size=300), rng.normal(size=300)])
    with shares():
        model = mr.Regressor("mlp", loss, **BRIEF).fit(X, 3 * X[:, 0] + rng.normal(size=300))
    near, far = model.predict([[1e3, 0], [2e3, 0]])
    assert far - near == pytest.approx(3e3, rel=0.02)


def test_a_warm_start_goes_on_with_new_rows_and_does_not_calibrate_on_old_ones():
    X, y = table(1300)
    with shares():
        model = mr.Classifier("mlp", effort=0.5, random_state=0).fit(X[:150], y[:150] > 0)
    saved = pickle.dumps(model.set_params(warm_start=True))
    before = log_loss(y[300:] > 0, model.predict_proba(X[300:]))
    model.fit(X[150:300], y[150:300] > 0)
    assert model.hypothesis_.trend.kernels
    assert log_loss(y[300:] > 0, model.predict_proba(X[300:])) < before
    fresh = mr.Classifier(**model.get_params()).fit(X[:150], y[:150] > 0)
    again = pickle.loads(saved).fit(X[:150], y[:150] > 0)
    assert_array_equal(again.predict_proba(X), fresh.predict_proba(X))


@pytest.mark.parametrize("role", ["groups", "time"])
@pytest.mark.parametrize("has_text", [False, True])
def test_no_part_is_scored_on_rows_that_it_could_recognise(role, has_text, rng):
    """The targets are noise, and each row comes six times, so only a leak can predict them."""
    X = reviews(40)[0] if has_text else pd.DataFrame(rng.normal(size=(40, 20))).add_prefix("x")
    copies = np.repeat(np.arange(40), 6)
    X, y = X.iloc[copies], rng.normal(size=40)[copies]
    with shares() as losses:
        mr.Regressor("mlp", **BRIEF).fit(X, y, **{role: copies})
    assert len(losses) > 1
    assert min(losses[1:]) > 0.8


@pytest.mark.parametrize("loss", ["poisson", "gamma", "huber", mr.Quantile(0.8)], ids=str)
def test_the_other_parts_alone_fit_each_kind_of_loss(loss, rng):
    X, exposure = rng.normal(size=(200, 2)), rng.uniform(1, 9, 200)
    truth, given = 50 * np.exp(X[:, 0] / 2), {"exposure": exposure} if loss == "poisson" else {}
    y = rng.poisson(truth * given.get("exposure", 1)).astype(float)
    # Rows without weight must not count.
    y[:20], weights = 1e6, np.repeat([0, 1e12], [20, 180])
    with shares(lambda count: np.append(1e-6, np.full(count - 1, 1 / (count - 1)))):
        model = mr.Regressor("mlp", loss, **BRIEF).fit(X, y, sample_weight=weights, **given)
    predicted = model.predict(X, **dict.fromkeys(given, np.ones(200)))
    assert np.corrcoef(predicted, truth)[0, 1] > 0.95
    if isinstance(loss, mr.Quantile):
        assert np.mean((y <= predicted)[20:]) == pytest.approx(0.8, abs=0.1)
    else:
        assert np.median(predicted / truth) == pytest.approx(1, abs=0.06)


def test_text_with_a_constant_target():
    X, _ = reviews()
    assert_allclose(mr.Regressor("mlp", **BRIEF).fit(X, np.full(len(X), 7.0)).predict(X), 7)


@pytest.mark.parametrize(
    ("rows", "options"),
    [(29, {}), (80, {"regularizer": mr.L2(1e-4)}), (80, {"warm_start": True})],
)
def test_text_is_used_without_a_blend(rows, options):
    X, _ = reviews(rows + 100)
    y = X["review"].str.contains("good")
    model = mr.Classifier("mlp", effort=0.1, random_state=0, **options).fit(X[:rows], y[:rows])
    assert model.score(X[rows:], y[rows:]) > 0.85


def test_no_bound_of_the_trend_is_one_rows_value():
    X, y = table(101)
    with shares():
        model = mr.Regressor("mlp", **BRIEF).fit(X, y)
    trend, encoded = model.hypothesis_.trend, model.model_.encode(X)
    bounds = np.append(trend.lows, trend.highs)
    assert np.isfinite(bounds).sum() >= 16
    assert np.abs(encoded[:, :, None] - bounds).min(axis=0).min() > 1e-6


def share_in_span(X, vectors):
    basis = np.linalg.qr(vectors)[0]
    return np.square(X @ basis).sum(axis=1) / np.square(X).sum(axis=1)


def test_a_kernels_axes_do_not_span_its_rows(blends):
    model, X, _ = blends["wide"]
    term = model.hypothesis_.trend.kernels[0]
    inputs = term.inputs(model.model_.encode(X), np.float64)
    assert share_in_span(inputs - inputs.mean(axis=0), term.axes).max() < 0.75


@pytest.mark.parametrize("rows", [2, 30, 100])
def test_singular_vectors_do_not_span_rare_texts(rows, rng):
    rare = sparse.random_array((rows, 500), density=0.03, random_state=rng)
    common = np.tile(rng.random(500) < 0.03, (50, 1)) * 1.0
    vectors = singular_vectors(sparse.vstack([rare, sparse.csr_array(common)], "csr"), 64)
    assert share_in_span(rare.toarray(), vectors).max() < 0.9
    assert_allclose(share_in_span(common, vectors), 1, atol=1e-3)


def test_singular_vectors_of_many_rows_are_the_leading_ones(rng):
    X = rng.normal(size=(500, 30)) * np.repeat([20, 1], [3, 27])
    assert_allclose(share_in_span(np.linalg.svd(X)[2][:3], singular_vectors(X, 3)), 1, atol=1e-3)


def discriminant_scores(X, labels, weights, ridge):
    problem = Discriminant(X.astype(np.float32), np.eye(labels.max() + 1)[labels], weights)
    theta, intercept = problem.solve(ridge)
    return X @ theta + intercept


@pytest.mark.parametrize("columns", [5, 100])
def test_the_discriminant_is_scikit_learns_in_the_primal_and_the_dual(columns, rng):
    labels = np.arange(60) % 3
    X = rng.normal(size=(60, columns)) + 0.3 * rng.normal(size=(3, columns))[labels]
    # Half of the covariance and half of its mean variance is a ridge of 1, at half the size.
    peer = LinearDiscriminantAnalysis("lsqr", shrinkage=0.5).fit(X, labels).decision_function(X)
    peer = (peer - peer.mean(axis=1, keepdims=True)) / 2
    assert_allclose(discriminant_scores(X, labels, np.ones(60), 1.0), peer, atol=5e-3)


def test_a_discriminant_takes_weights_as_copies_and_keeps_no_lone_row(rng):
    labels, counts = np.append(np.arange(40) % 3, 3), np.append(rng.integers(1, 4, 40), 1)
    X = rng.normal(size=(41, 4)) + labels[:, None]
    copies = discriminant_scores(
        X.repeat(counts, 0), labels.repeat(counts), np.ones(sum(counts)), 1
    )
    weighted = discriminant_scores(X, labels, 1.0 * counts, 1)
    assert_allclose(weighted.repeat(counts, 0), copies, atol=1e-4)
    assert not Discriminant(X.astype(np.float32), np.eye(4)[labels], counts).centroids[3].any()


def test_several_classes_get_a_linear_discriminant(blends):
    terms = blends["classes"][0].hypothesis_.trend.kernels
    assert sorted(term.frequencies.size > 0 for term in terms) == [False, True, True]


def test_bfgs_minimises_rosenbrocks_function():
    found = _bfgs(lambda x: (optimize.rosen(x), optimize.rosen_der(x)), np.zeros(3))
    assert_allclose(found, 1, atol=0.01)
