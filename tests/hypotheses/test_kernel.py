import pickle

import cvxpy as cp
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import minrisk as mr
from minrisk.cli.specs import parse_hypothesis
from minrisk.fitting.kernel.centers import _near_sets
from minrisk.hypotheses import Hypothesis
from minrisk.hypotheses.distances import Distances
from minrisk.runtime.arrays import as_dense

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 60, 3))
y = np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=60)
signs = np.sign(y + 0.3 * rng.normal(size=60))
KINDS = "rbf", "laplace"


def gram(kind, A, B, scale):
    distances = cdist(A, B) / scale
    return np.exp(-(distances**2) / 2 if kind == "rbf" else -distances)


def ridge(kind="rbf", scale=1.5, **options):
    return mr.Regressor(mr.Kernel(kind, scale), regularizer=mr.L2(0.01), encoder=None, **options)


@pytest.mark.parametrize(("kind", "scale"), [("rbf", 1), ("rbf", 30), ("laplace", 2)])
def test_the_hinge_gives_the_support_vector_machine(kind, scale):
    rows, labels = np.vstack([X, X[:9], X[:9] + 1e-9]), np.r_[signs, signs[:9], -signs[:9]]
    weights, strength = 1.0 + np.arange(78) % 3, 1e-3 / scale
    model = mr.Classifier(mr.Kernel(kind, scale), "hinge", mr.L2(strength), encoder=None, tol=1e-9)
    model.fit(rows, labels, sample_weight=weights)
    peer = SVC(kernel="precomputed", C=1 / (strength * weights.sum()), tol=1e-8)
    peer.fit(gram(kind, rows, rows, scale), labels, sample_weight=weights)
    expected = peer.decision_function(gram(kind, NEW, rows, scale))
    assert model.result_.status == "optimal"
    np.testing.assert_allclose(model.decision_function(NEW), expected, atol=2e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_the_squared_loss_gives_kernel_ridge(kind):
    model = ridge(kind, solver="normal").fit(X, targets := np.c_[y, 5 + y**2])
    peer = KernelRidge(alpha=0.01 * 60, kernel="precomputed")
    peer.fit(gram(kind, X, X, 1.5), targets - (intercept := model.parameters_["biases_0"]))
    np.testing.assert_allclose(peer.dual_coef_.sum(axis=0), 0, atol=1e-9)
    expected = peer.predict(gram(kind, NEW, X, 1.5)) + intercept
    np.testing.assert_allclose(model.predict(NEW), expected, atol=1e-9)


def test_the_proof_is_for_functions_of_the_centres():
    kernel = mr.Kernel("laplace", 2, max_centers=15)
    model = mr.Regressor(kernel, "poisson", mr.L2(0.01), encoder=None)
    counts, exposure = np.round(np.exp(y + 1)), 1 + np.arange(60) % 2
    centers = model.fit(X, counts, exposure=exposure).hypothesis_.centers
    assert len(centers) == 15
    assert not cdist(centers, X).min(axis=1).any()
    alpha, intercept = cp.Variable(15), cp.Variable()
    scores = gram("laplace", X, centers, 2) @ alpha + intercept + np.log(exposure)
    norm = cp.quad_form(alpha, gram("laplace", centers, centers, 2))
    cp.Problem(cp.Minimize((cp.sum(cp.exp(scores)) - counts @ scores) / 60 + 0.005 * norm)).solve()
    assert model.result_.status == "optimal"
    np.testing.assert_allclose(model.predict(X, exposure=exposure), np.exp(scores.value), rtol=5e-3)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(
    ("regularizer", "penalty"),
    [
        (mr.L1(0.01), lambda a: 0.01 * cp.sum(cp.abs(a))),
        (mr.ElasticNet(0.02, l1_ratio=0.5), lambda a: 0.01 * cp.sum(cp.abs(a) + a**2 / 2)),
        (mr.GroupLasso(0.02), lambda a: 0.02 * cp.sum(cp.norm(a, axis=1))),
    ],
)
def test_a_sparse_penalty_keeps_only_the_centres_with_a_weight(loss, regularizer, penalty):
    rows, targets = X[:30], np.c_[y, y**2][:30]
    model = ridge(intervals=False).set_params(loss=loss, regularizer=regularizer)
    alpha, intercept = cp.Variable((30, 2)), cp.Variable((1, 2))
    errors = gram("rbf", rows, rows, 1.5) @ alpha + np.ones((30, 1)) @ intercept - targets

    def mean_loss(errors):
        return cp.sum(cp.square(errors) / 2 if loss == "squared" else cp.abs(errors)) / 30

    best = cp.Problem(cp.Minimize(mean_loss(errors) + penalty(alpha))).solve("CLARABEL")
    weights = model.fit(rows, targets).parameters_["weights_0"]
    reached = (mean_loss(model.predict(rows) - targets) + penalty(weights)).value
    assert model.result_.status == "optimal"
    assert model.result_.objective == pytest.approx(reached)
    assert -1e-7 < reached - best < model.result_.gap + 1e-7
    assert len(model.hypothesis_.centers) == np.sum(np.abs(alpha.value).max(axis=1) > 1e-5) < 30


@pytest.mark.parametrize(
    "regularizer", [mr.L2(radius=2), mr.L2(prior_scale=2), mr.L1(radius=4), None]
)
def test_the_gap_holds_in_every_form(regularizer):
    model = mr.Classifier(mr.Kernel("rbf", 1.5, max_centers=8), "hinge", mr.L2(1), encoder=None)
    centers = model.fit(X, signs).hypothesis_.centers
    result = model.set_params(regularizer=regularizer).fit(X, signs).result_
    alpha, factor = cp.Variable(8), np.linalg.cholesky(gram("rbf", centers, centers, 1.5))
    scores = gram("rbf", X, centers, 1.5) @ alpha + cp.Variable()
    objective, limits = cp.sum(cp.pos(1 - cp.multiply(signs, scores))) / 60, []
    norm = cp.norm1(alpha) if isinstance(regularizer, mr.L1) else cp.norm(factor.T @ alpha)
    if regularizer and regularizer.radius:
        limits = [norm <= regularizer.radius]
    elif regularizer:
        objective += norm**2 / (2 * 2**2 * 60)
    best = cp.Problem(cp.Minimize(objective), limits).solve("CLARABEL")
    assert result.status == "optimal"
    assert -1e-7 < result.objective - best < result.gap + 1e-7


def test_dropped_centres_return_after_a_warm_start():
    model = ridge(warm_start=True).set_params(regularizer=mr.L1(10)).fit(X, y)
    np.testing.assert_allclose(model.predict(NEW), y.mean())
    assert len(model.hypothesis_.centers) == 1
    fresh = ridge().set_params(regularizer=mr.L1(0.01)).fit(X, y)
    model.set_params(regularizer=mr.L1(0.01)).fit(X, y)
    np.testing.assert_allclose(model.predict(NEW), fresh.predict(NEW), atol=1e-4)


def test_the_hinge_is_tuned_on_the_true_losses_down_to_the_hard_margin():
    """At tiny strengths any separating fit has a small gap, whatever its held-out loss."""
    labels, (early, late) = np.sign(y), np.split(np.arange(60), [45])
    model = mr.Classifier(mr.Kernel("laplace", 1), "hinge", encoder=None, cv=[(early, late)])
    curve, K = model.fit(X, labels).validation_, gram("laplace", X, X[early], 1)
    expected = []
    for strength in curve.strengths:
        peer = SVC(kernel="precomputed", C=1 / (45 * strength), tol=1e-8)
        margins = labels[late] * peer.fit(K[early], labels[early]).decision_function(K[late])
        expected.append(np.maximum(1 - margins, 0).mean())
    assert expected[-1] == pytest.approx(expected[-3])
    np.testing.assert_allclose(curve.losses, expected, rtol=0.01)


def test_the_default_length_scale_is_half_the_root_mean_square_distance():
    expected = np.sqrt(np.mean(cdist(X, X) ** 2)) / 2
    for rows in X + 1e6, sparse.csr_array(X):
        assert ridge(scale=None).fit(rows, y).hypothesis_.length_scale == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_far_off_rows_keep_their_accuracy(kind):
    model = ridge(kind, 1.0).fit(rows := np.vstack([X, NEW + 1e9]), np.r_[y, y])
    alpha, intercept = model.parameters_.blocks.values()
    expected = gram(kind, rows, model.hypothesis_.centers, 1.0) @ alpha + intercept
    np.testing.assert_allclose(model.predict(rows), expected[:, 0], atol=1e-11)
    np.testing.assert_array_equal(model.predict([[1e300, -1e300, 0]]), intercept)
    with pytest.raises(ValueError, match="cannot square"):
        model.fit(X * 1e200, y)


def test_without_a_penalty_it_interpolates_or_separates():
    model = mr.Regressor(mr.Kernel("laplace"), regularizer=None).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-8)
    with pytest.warns(ConvergenceWarning, match="the kernel fits some rows"):
        mr.Classifier(mr.Kernel(), regularizer=None).fit(X[:20], signs[:20])


def test_wide_sparse_rows_stay_sparse_and_are_saved(tmp_path):
    wide = sparse.hstack([X, sparse.csr_array((60, 3000))], format="csr")
    model = ridge("laplace").fit(wide, y)
    assert sparse.issparse(model.hypothesis_.centers)
    mr.save(model, tmp_path / "model")
    expected = ridge("laplace").fit(X, y).predict(X)
    np.testing.assert_allclose(mr.load(tmp_path / "model").predict(wide), expected, atol=1e-6)


@pytest.mark.parametrize("centers", [None, 8])
def test_streamed_rows_give_the_same_fit(centers):
    frame = pl.DataFrame(np.c_[X, y], schema=list("abcy"))
    streamed = ridge(memory=1000, solver="normal").set_params(hypothesis__max_centers=centers)
    kernel = streamed.fit(frame.lazy(), "y").hypothesis_
    assert len(kernel.centers) == (centers or 60)
    expected = ridge(solver="normal").set_params(hypothesis=kernel).fit(X, y).predict(X)
    np.testing.assert_allclose(streamed.predict(frame.drop("y")), expected, atol=1e-8)


def test_descent_reaches_the_optimum_and_goes_on_from_a_warm_start():
    model = ridge(solver=mr.GD(1.0, 300), warm_start=True).fit(X, y)
    first = model.result_.objective
    assert model.fit(X, y).result_.history["objective"][0] <= first + 1e-12
    assert model.result_.objective == pytest.approx(ridge().fit(X, y).result_.objective, rel=1e-4)
    assert model.set_params(hypothesis__length_scale=3).fit(X, y).hypothesis_.length_scale == 3
    assert not hasattr(model, "partial_fit")


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_saved_pickled_and_exported(kind, tmp_path):
    model = mr.Regressor(mr.Kernel(kind), intervals=False).fit(X, y)
    expected = model.predict(rows := np.vstack([X, NEW]))
    mr.save(model, tmp_path / "model")
    for copy in mr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict(rows), expected)
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"X": rows})[0], expected, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_the_slopes_are_those_of_the_graph(kind):
    model = ridge(kind).fit(X, y)
    kernel = type(fitted := model.hypothesis_)(kind, 1.5, fitted.centers, np.array([1, 2, 0.5]))
    given = np.vstack([X[:3], NEW[:3]]), model.parameters_, np.ones((6, 1))
    np.testing.assert_allclose(kernel.slopes(*given), Hypothesis.slopes(kernel, *given), atol=1e-9)


def test_a_search_sets_the_length_scale():
    search = GridSearchCV(ridge(), {"hypothesis__length_scale": [0.01, 1, 100]}, cv=2).fit(X, y)
    assert search.best_estimator_.hypothesis_.length_scale == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regularizer": mr.L1(0.1, factors={0: 2})}, "no meaning for a kernel"),
        ({"regularizer": mr.GroupLasso(0.1, [[0, 1]])}, "no meaning for a kernel"),
        ({"regularizer": [mr.L1(0.1), mr.L2(0.1)]}, "cannot be combined"),
        ({"regularizer": mr.L2(0.1, exclude=0)}, "no meaning for a kernel"),
        ({"regularizer": mr.Monotone([0])}, "no meaning for a kernel"),
        ({"regularizer": mr.InputNoise()}, "no meaning for a kernel"),
        ({"max_columns": 2}, "no weight for each column"),
        ({"hypothesis__kind": "poly"}, "kind must be one of"),
        ({"hypothesis__length_scale": 0}, "length_scale must be a number above 0"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ridge().set_params(**options).fit(X, y)


def test_it_has_no_coefficients():
    model = ridge().fit(X, y)
    assert not hasattr(model, "coef_")
    assert not hasattr(model, "coefs_")
    with pytest.raises(ValueError, match="kernel's weights have no meaning"):
        mr.coefficient_table(model, X, y)
    with pytest.raises(ValueError, match="needs a linear model"):
        mr.regularization_path(model, X, y)


def test_the_command_line_names_it():
    assert parse_hypothesis("kernel") == "kernel"
    stated = parse_hypothesis("kernel:laplace,2,max_centers=9")
    assert repr(stated) == repr(mr.Kernel("laplace", 2, max_centers=9))


class TestDefault:
    def test_it_finds_the_column_that_matters_and_keeps_no_row(self, tmp_path):
        frame = pd.DataFrame(X, columns=list("abc"))
        one, two = (mr.Regressor("kernel", n_jobs=jobs).fit(frame, y) for jobs in (1, 2))
        np.testing.assert_array_equal(one.predict(frame), two.predict(frame))
        mr.save(one, tmp_path / "model")
        found = mr.load(tmp_path / "model").predict(pd.DataFrame(NEW, columns=list("abc")))
        assert np.median(np.abs(found - np.sin(2 * NEW[:, 0]))) < 0.08
        kernel = one.hypothesis_
        assert kernel.column_scales[0] > 5 * kernel.column_scales[1:].max()
        assert cdist(kernel.centers, one.model_.encode(frame)).min() > 0.01

    def test_repeated_rows_are_no_centres(self):
        rows = np.tile([[0, 0], [0, 1], [1, 0], [1, 1.0]], (10, 1))
        model = mr.Classifier("kernel", encoder=None).fit(rows, labels := [0, 1, 1, 0] * 10)
        assert model.score(rows, labels) == 1
        assert cdist(model.hypothesis_.centers, rows).min() > 0

    @pytest.mark.parametrize(("copies", "noise"), [(3, 1e-9), (6, 1e-5)])
    def test_nor_are_rows_that_repeat_with_noise(self, copies, noise):
        rows = np.repeat(X[:20], copies, axis=0)
        rows += noise * np.random.default_rng(1).normal(size=rows.shape)
        model = mr.Regressor("kernel", encoder=None, intervals=False)
        model.fit(rows, np.repeat(X[:20].sum(axis=1), copies))
        assert cdist(model.hypothesis_.centers, rows).min() > 0.02

    @pytest.mark.parametrize("words", [40, 4000])
    def test_no_text_can_be_read_from_a_centre(self, words):
        rng = np.random.default_rng(0)
        vocabulary = ["".join(word) for word in rng.choice(list("abcdefghijklmn"), (words, 5))]
        texts = [" ".join(rng.choice(vocabulary, 5 + words // 100)) for _ in range(60)]
        frame = pl.DataFrame({"text": np.where(signs > 0, "good ", "bad ") + np.array(texts)})
        model = mr.Classifier("kernel", encoder=mr.TableEncoder(text=["text"])).fit(frame, signs)
        rows, centers = map(as_dense, (model.model_.encode(frame), model.hypothesis_.centers))
        assert sparse.issparse(model.hypothesis_.centers) == (words == 4000)
        rare = (rows != 0).mean(axis=0) < 0.25
        rows, centers = rows[:, rare], centers[:, rare]
        # In a mean of three, all of a text's terms would stand out, at a third of their values.
        held = (centers != 0) * 1.0 @ (rows != 0).T / (rows != 0).sum(axis=1)
        assert held.max() < 0.7
        assert not np.isin(centers[centers != 0].round(9), (rows / 12 / 0.3).round(9)).any()
        assert model.score(frame, signs) > 0.9

    def test_each_mean_is_of_three_near_rows_or_more(self):
        sets = _near_sets(Distances(rows := X[:59]), 3)
        assert sorted(np.bincount(sets)) == [3] * 18 + [5]
        assert np.mean([pdist(rows[sets == k]).mean() for k in range(18)]) < pdist(rows).mean() / 2

    def test_two_groups_are_enough_for_intervals(self):
        model = mr.Regressor("kernel").fit(X, y, groups=np.arange(60) % 2)
        assert model.hypothesis_.column_scales is not None
        lower, upper = model.predict_interval(NEW, 0.8)
        assert np.mean((lower < np.sin(2 * NEW[:, 0])) & (np.sin(2 * NEW[:, 0]) < upper)) > 0.8
        assert np.median(upper - lower) < np.ptp(y)

    def test_it_holds_out_whole_groups(self):
        groups = np.repeat(np.arange(30), 3)
        rows = X[groups] + 1e-3 * np.random.default_rng(1).normal(size=(90, 3))
        targets = (X[:, 0] + NEW[:, 0])[groups]
        memorising, honest = (
            mr.Regressor("kernel").fit(rows, targets, groups=given) for given in (None, groups)
        )
        assert honest.validation_.losses.min() > 10 * memorising.validation_.losses.min()
        assert honest.hypothesis_.length_scale > memorising.hypothesis_.length_scale
