import datetime
import inspect
import pickle
import re

import dask
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

import minrisk as mr
from problems import sample

# These try many containers, types or calls, each with a fit whose accuracy they ignore.
INTERFACE_CHECKS = (
    "sparse_(array|matrix|tag)|dtype|nan_inf|n_features|not_an_array|pandas|readonly|f_contiguous"
    "|dict_unchanged|overwrite|returns_self|is_fitted|fit_score_takes_y|_list|_int|_2d|shape"
)


def expected_failures(estimator):
    if getattr(estimator, "hypothesis", "linear") == "linear":
        return {}
    reason = "a repeated row changes which batches are drawn"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        mr.Regressor(),
        mr.Classifier(),
        mr.Regressor("mlp", max_iter=5, n_jobs=1),
        mr.Classifier("mlp", max_iter=5, n_jobs=1),
        mr.Classifier(loss="squared_hinge", regularizer=mr.L2(0.01), encoder=None),
        mr.TableEncoder(),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check, request):
    if re.search(INTERFACE_CHECKS, request.node.name):
        request.getfixturevalue("brief_training")
    check(estimator)


def test_nested_parameters_in_a_pipeline_under_grid_search(rng):
    X, y, _ = sample("squared", rng, rows=150)
    model = mr.Regressor(mr.MLP(8), regularizer=mr.L2(1.0), solver=mr.Adam(0.02), random_state=0)
    grid = {
        "regressor__regularizer__strength": [10.0, 0.01],
        "regressor__hypothesis__hidden": [(4,)],
    }
    search = GridSearchCV(make_pipeline(PCA(), model), grid, cv=2).fit(X, y)
    assert search.best_params_["regressor__regularizer__strength"] == 0.01
    assert search.best_estimator_[-1].coefs_[0].shape == (4, 4)
    assert model.regularizer.strength == 1.0
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
@pytest.mark.parametrize("read", [pd.read_csv, mr.read_table])
def test_a_real_table_needs_no_preparation(read, penguins_csv):
    frame = read(penguins_csv)
    X = frame[[name for name in frame.columns if name != "species"]]
    assert cross_val_score(mr.Classifier(), X, frame["species"]).mean() > 0.97


DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 3)]


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "c"],
        [True, False, True],
        [-7, 100, 3],
        [0.5, 1.5, 0.5],
        [b"x", b"y", b"z"],
        [1, "one", 2.5],
        DAYS,
    ],
)
@pytest.mark.parametrize("container", [list, pd.Series])
def test_labels_of_any_type_come_back_as_they_were(labels, container):
    X, y = np.tile(np.eye(3), (10, 1)), container(labels * 10)
    model = mr.Classifier(regularizer=mr.L2(0.01)).fit(X, y)
    assert model.predict(np.eye(3)).tolist() == labels
    assert model.score(X, y) == 1


@pytest.mark.parametrize(
    "y", [pl.Series(list("abab"), dtype=pl.Categorical), pd.Categorical(list("abab"))]
)
def test_categorical_labels(y):
    assert mr.Classifier().fit([[0], [1], [0], [1]], y).predict([[1]]).tolist() == ["b"]


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "squared", "exponential"])
def test_one_vs_all_is_a_binary_fit_per_class(loss, rng):
    X, y, _ = sample("softmax", rng)
    model = mr.Classifier(loss=loss, regularizer=mr.L2(0.01), multiclass="ova").fit(X, y)
    parts = [mr.Classifier(loss=loss, regularizer=mr.L2(0.01)).fit(X, y == k) for k in range(3)]
    scores = np.column_stack([part.decision_function(X) for part in parts])
    assert_allclose(model.decision_function(X), scores, atol=1e-9)
    assert_array_equal(model.predict(X), scores.argmax(axis=1))
    assert model.result_.objective == pytest.approx(sum(part.result_.objective for part in parts))


@pytest.mark.parametrize("multiclass", ["auto", "ova"])
@pytest.mark.filterwarnings("ignore:Some values lie far outside")
@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.DriftWarning")
def test_probabilities_sum_to_one_even_for_huge_scores(multiclass, rng):
    X, y, _ = sample("softmax", rng)
    model = mr.Classifier(multiclass=multiclass).fit(X, y)
    for rows in (X, 1e5 * X):
        assert_allclose(model.predict_proba(rows).sum(axis=1), 1)
        assert np.isfinite(model.predict_log_proba(rows)).all()


def test_softmax_on_two_classes_is_the_logistic_model(rng):
    X, y, _ = sample("logistic", rng)
    a, b = (
        mr.Classifier(loss=loss, regularizer=None).fit(X, y) for loss in ("softmax", "logistic")
    )
    assert_allclose(a.predict_proba(X), b.predict_proba(X), atol=1e-8)


def test_only_the_logistic_loss_has_probabilities():
    assert hasattr(mr.Classifier(), "predict_proba")
    assert not hasattr(mr.Classifier(loss="hinge"), "predict_proba")


def test_distant_correct_points_move_least_squares_but_not_the_hinge():
    near, far = np.array([-2, -1, 1, 2.0]), np.array([-2, -1, 1, 2, 30, 30.0])

    def boundary(loss, x):
        model = mr.Classifier(loss=loss, regularizer=mr.L2(1e-3), encoder=None)
        model.fit(x[:, None], x > 0)
        return -model.intercept_[0] / model.coef_[0, 0]

    assert abs(boundary("squared", far) - boundary("squared", near)) > 1
    assert abs(boundary("hinge", far) - boundary("hinge", near)) < 0.05


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
def test_class_weights_are_row_weights(class_weight, rng):
    X, y, _ = sample("softmax", rng)
    weighted = mr.Classifier(class_weight=class_weight).fit(X, y)
    by_row = mr.Classifier().fit(X, y, compute_sample_weight(class_weight, y))
    assert_allclose(weighted.coef_, by_row.coef_)


def test_coefficients_are_in_the_users_units_and_strength_in_the_encoded_ones(rng):
    X, y, _ = sample("squared", rng, outputs=2)
    raw = X * [1, 10, 100, 1000] + 50
    model = mr.Regressor(regularizer=mr.L2(0.3)).fit(raw, y)
    encoded = (raw - raw.mean(axis=0)) / raw.std(axis=0)
    theta = np.linalg.solve(encoded.T @ encoded / 80 + 0.3 * np.eye(4), encoded.T @ y / 80)
    assert_allclose(model.coef_, theta.T / raw.std(axis=0))
    assert_allclose(model.predict(raw), raw @ model.coef_.T + model.intercept_)


def test_without_a_regularizer_coefficients_compare_with_a_reference_level():
    X = pd.DataFrame({"site": list("aabbcc"), "dose": [0.0, 2, 0, 2, 0, 2]})
    model = mr.Regressor(regularizer=None).fit(X, [1, 2, 4, 5, 8, 9])
    assert model.encoder_.get_feature_names_out().tolist() == ["site=b", "site=c", "dose"]
    assert_allclose([*model.coef_, model.intercept_], [3, 7, 0.5, 1])


def test_a_model_without_an_intercept_passes_through_the_origin(rng):
    X, y, _ = sample("squared", rng)
    assert mr.Regressor(mr.Linear(False)).fit(X + 5, y).predict(np.zeros((1, 4))) == [0]
    with pytest.raises(ValueError, match="center=False"):
        mr.Regressor(mr.Linear(False), encoder=mr.TableEncoder()).fit(X, y)


@pytest.mark.parametrize("encoder", ["auto", None])
def test_columns_are_matched_by_name(encoder, rng):
    X, y, _ = sample("squared", rng)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = mr.Regressor(encoder=encoder).fit(frame, y)
    shuffled = pl.DataFrame({"note": ["x"] * 80} | {name: frame[name].tolist() for name in "dcba"})
    assert_allclose(model.predict(shuffled), model.predict(frame))
    with pytest.raises(ValueError, match="not here: 'c'"):
        model.predict(frame.drop(columns="c"))
    with pytest.warns(mr.DataWarning, match="no column names"):
        model.predict(X)


def test_missingness_that_predicts_the_label_is_used(rng):
    y = rng.integers(2, size=100)
    X = np.where(y == 1, np.nan, rng.normal(size=100))[:, None]
    assert mr.Classifier().fit(X, y).score(X, y) == 1


def test_refitting_forgets_the_last_model_and_a_failed_fit_keeps_it(rng):
    X, y, _ = sample("squared", rng)
    model = mr.Regressor().fit(pd.DataFrame(X, columns=list("abcd")), y)
    model.set_params(hypothesis=mr.MLP(4), solver=mr.Adam(epochs=1)).fit(X, y)
    assert not hasattr(model, "coef_")
    assert not hasattr(model, "feature_names_in_")
    before = model.predict(X)
    with pytest.raises(mr.DivergenceError):
        model.set_params(solver=mr.GD(1e3)).fit(X[:, :2], y)
    assert_array_equal(model.predict(X), before)


def test_a_fit_gives_blas_its_threads_back(rng):
    before = threadpool_info()
    mr.Regressor(solver=mr.GD(steps=7)).fit(*sample("squared", rng)[:2])
    assert threadpool_info() == before


@pytest.mark.parametrize(
    ("model", "y", "weights", "message"),
    [
        (mr.Regressor(), [1, 2, np.nan, 4], None, "missing.* 1 row, from row 3"),
        (mr.Regressor(), list("abab"), None, "needs numbers.*classifier"),
        (mr.Regressor(), [1, 2, 3], None, "4 rows, but y has shape"),
        (mr.Regressor(), [1, 2, 3, 4], [1, -1, 1, 1], "not negative"),
        (mr.Classifier(), ["a", None, "b", "a"], None, "missing.*from row 2"),
        (mr.Classifier(), ["a", np.nan, "b", "a"], None, "missing.*from row 2"),
        (mr.Classifier(), [0.1, 0.2, 0.3, 0.4], None, "continuous.*regressor"),
        (mr.Classifier(), np.array([0.1, 0.2, 0.3, 0.4], object), None, "continuous"),
        (mr.Regressor(), np.ma.masked_equal([1, 2, 9, 4], 9), None, "missing.*from row 3"),
        (mr.Classifier(), list("abab"), [1, 0, 1, 0], "only one class: 'a'"),
        (mr.Classifier(class_weight={"A": 2}), list("abab"), None, "class_weight names 'A'"),
        (mr.Classifier(multiclass="ovo"), list("abab"), None, "multiclass must be one of"),
        (mr.Regressor(hypothesis="tree"), [1, 2, 3, 4], None, "Unknown hypothesis 'tree'"),
        (mr.Regressor(regularizer=0.1), [1, 2, 3, 4], None, "Unknown regularizer 0.1"),
        (mr.Regressor(regularizer=mr.L2(-1)), [1, 2, 3, 4], None, "strength must be"),
        (mr.Regressor(regularizer=mr.L2(1, exclude="age")), [1, 2, 3, 4], None, "no column 'age'"),
        (mr.Regressor(n_jobs=0), [1, 2, 3, 4], None, "n_jobs"),
    ],
)
def test_bad_input_names_its_cause(model, y, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1], [2], [3]], y, weights)


def test_the_model_describes_its_target(rng):
    X, counts = rng.normal(size=(40, 1)), rng.poisson(3, (40, 1))
    rates = mr.Regressor(loss="poisson", regularizer=None).fit(X, counts, exposure=np.full(40, 2.0))
    plain = (result := mr.evaluate(mr.Regressor(), X, X[:, 0], coverage=None)).model
    assert (rates.model_.target.has_exposure, rates.predict(X, 1).shape) == (True, (40, 1))
    assert (plain.model_.target.has_exposure, plain.predict(X).shape) == (False, (40,))
    assert not result.is_streamed
    cutoff = mr.Classifier(threshold=0.2).fit(X, X[:, 0] > 0).model_.target.cutoff
    assert (cutoff.positive, cutoff.score) == (1, pytest.approx(np.log(0.2 / 0.8)))


@pytest.mark.parametrize("kind", [mr.Regressor, mr.Classifier])
@pytest.mark.parametrize("method", ["", "fit", "partial_fit", "predict", "score"])
def test_help_shows_the_shared_entries(kind, method):
    documented = getattr(kind, method, kind)
    listed = re.findall(r"(?m)^(\w+) : ", inspect.getdoc(documented).partition("Attributes")[0])
    assert listed == [name for name in inspect.signature(documented).parameters if name != "self"]


def test_dropping_the_optimisers_state_leaves_a_smaller_model_with_the_same_predictions(rng):
    X, y, _ = sample("squared", rng)
    model = mr.Regressor(mr.MLP(16), solver=mr.Adam(epochs=2), intervals=False).fit(X, y)
    size, predictions = len(pickle.dumps(model)), model.predict(X)
    assert model.progress_ is not None
    model.progress_ = None
    assert len(pickle.dumps(model)) < size
    assert_array_equal(model.predict(X), predictions)


def test_dask_passes_a_fitted_estimator_on_as_it_is(rng):
    model = mr.Regressor().fit(*sample("squared", rng)[:2])
    assert dask.compute([model, dask.delayed(1)], scheduler="sync")[0][0] is model
