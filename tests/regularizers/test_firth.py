"""Firth's estimates, what is proven of them, and what is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import minrisk as mr
from firth_cases import ENDOMETRIAL, minimum, objective
from minrisk.solvers.firth import objective as firth_objective
from minrisk.solvers.firth.newton import descend
from minrisk.solvers.firth.objective import PenalizedLikelihood

X, Y = ENDOMETRIAL.drop(columns="HG"), ENDOMETRIAL.HG.astype(int)
LOSSES = ["logistic", "poisson"]


def firth(loss="logistic", **options):
    if loss == "logistic":
        return mr.Classifier(**{"regularizer": mr.Firth()} | options)
    return mr.Regressor(loss=loss, regularizer=mr.Firth(), intervals=False, **options)


def theta_of(model):
    return np.append(model.coef_, model.intercept_)


def drawn(rng, loss, rows, columns, strength=1.0):
    A = np.c_[rng.normal(size=(rows, columns)), np.ones(rows)]
    z = strength * A[:, 0] - 0.5
    return A, rng.binomial(1, expit(z)) if loss == "logistic" else rng.poisson(np.exp(z / 2))


@pytest.mark.parametrize("cells", [(9, 3, 4, 7), (10, 0, 6, 5), (8, 0, 0, 7), (900_000, 0, 5, 1)])
def test_it_adds_a_half_to_each_cell_of_a_two_by_two_table(cells):
    table = pd.DataFrame({"arm": ["a", "a", "b", "b"]})
    model = firth().fit(table, [0, 1, 0, 1], sample_weight=cells)
    odds = np.diff(np.log(np.add(cells, 0.5)))[::2]
    assert_allclose(theta_of(model), [odds[1] - odds[0], odds[0]], atol=1e-7)
    assert model.result_.status == "optimal"
    assert 0 < model.result_.gap < 1e-10


def test_shares_of_trials_are_the_same_table():
    model = mr.Regressor(loss="logistic", regularizer=mr.Firth(), intervals=False)
    model.fit([[0], [1]], [0, 5 / 11], sample_weight=[10, 11])
    assert_allclose(model.predict([[0], [1]]), [0.5 / 11, 5.5 / 12])


@pytest.mark.parametrize("counts", [[3, 4, 0, 0, 9, 1], [0] * 6, [10**8, 0, 0, 0, 1, 0]])
def test_it_adds_half_an_event_to_each_level_of_a_poisson_factor(counts):
    table, years = pd.DataFrame({"g": list("aabbcc")}), np.array([2, 3, 1, 4, 7, 0.5])
    model = firth("poisson").fit(table, counts, exposure=years)
    rates = (np.reshape(counts, (3, 2)).sum(axis=1) + 0.5) / years.reshape(3, 2).sum(axis=1)
    assert_allclose(model.predict(table[::2], exposure=np.ones(3)), rates, rtol=1e-6)
    assert model.result_.status == "optimal"


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [25, 400])
def test_it_is_the_minimum_with_counts_and_offsets(loss, intercept, rows, rng):
    A, y = drawn(rng, loss, rows, 3)
    counts, offset = rng.integers(1, 4, rows), rng.normal(size=rows) / 2
    model = firth(loss, hypothesis=mr.Linear(intercept))
    model.fit(A[:, :3], y, sample_weight=counts, offset=offset)
    A = A[:, : 3 + intercept]
    theta, value = minimum(np.zeros(3 + intercept), A, y, loss, counts, offset)
    assert_allclose(theta_of(model)[: len(theta)], theta, atol=1e-5)
    # The information is taken on an orthonormal basis.
    value += np.linalg.slogdet((A.T * counts) @ A)[1] / 2
    assert model.result_.objective == pytest.approx(value / counts.sum())


def test_units_aliased_columns_and_sparse_storage_change_no_prediction():
    expected = firth().fit(X, Y).predict_proba(X)
    aliased = X.assign(PI=X.PI * 1e6 + 1e9, total=X.NV + X.EH, constant=3.0)
    for same in (aliased, sparse.csr_array(X.to_numpy())):
        assert_allclose(firth().fit(same, Y).predict_proba(same), expected, atol=1e-7)


def test_sampling_weights_have_no_scale(rng):
    weights = rng.uniform(0.5, 2, len(Y))
    one, other = (firth().fit(X, Y, sample_weight=weights * scale) for scale in (1, 1000))
    assert_allclose(theta_of(one), theta_of(other))


def test_complete_separation_of_many_rows_converges(rng):
    A = np.c_[rng.normal(size=(3000, 2)), np.ones(3000)]
    y = A[:, 0] > 0.3
    model = firth().fit(A[:, :2], y)
    assert (model.result_.status, model.result_.gap) == ("local_minimum", None)
    theta = theta_of(model)
    assert objective(theta, A, y, "logistic") < minimum(theta, A, y, "logistic")[1] + 1e-8


def test_more_columns_than_rows_give_each_row_its_own_half(rng):
    wide = rng.normal(size=(6, 10))
    assert_allclose(firth().fit(wide, [0, 1] * 3).predict_proba(wide)[:, 1], [0.25, 0.75] * 3)


@pytest.mark.parametrize("outlier", [60, 1e6])
def test_the_lower_of_two_minima_is_found_and_neither_is_called_optimal(outlier):
    x = np.append(np.linspace(-2, 2, 40), outlier)
    y = (x > 0) ^ np.isin(np.arange(41), [15, 17, 22, 24])
    A = np.c_[x, np.ones(41)]
    lower = minimum([3, 0], A, y, "logistic")
    near_zero = min(objective([slope / outlier, 0], A, y, "logistic") for slope in range(1, 9))
    model = firth().fit(x[:, None], y)
    assert lower[1] < near_zero - 1
    assert_allclose(theta_of(model), lower[0], atol=1e-4)
    assert model.result_.status == "local_minimum"


@pytest.mark.parametrize("is_logistic", [True, False])
def test_the_hessian_is_that_of_finite_differences(is_logistic, rng):
    A, trials = rng.normal(size=(12, 3)), rng.integers(1, 4, 12) * 1.0
    function = PenalizedLikelihood(A, trials, trials // 2, A[:, 0] ** 2, is_logistic, np.eye(3), 12)
    point = function.at(rng.normal(size=3) / 2)
    ahead, behind = (
        [function.at(point.coordinates + h * step) for step in point.root.T] for h in (1e-5, -1e-5)
    )
    found = [
        (a.gradient - b.gradient) @ point.root / 2e-5 for a, b in zip(ahead, behind, strict=True)
    ]
    assert_allclose(point.hessian, found, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_no_point_lies_further_below_than_a_proven_gap(loss, rng):
    proofs = 0
    for _ in range(25):
        A, y = drawn(rng, loss, rng.integers(8, 40), 2, rng.choice([0, 2]))
        function = PenalizedLikelihood(
            A, np.ones(len(y)), y, 0 * y, loss == "logistic", np.eye(3), 1
        )
        ends = [descend(function.at(rng.normal(size=3) * size)).point for size in (0, 1, 3)]
        least = min(point.value for point in ends)
        for distance in (0, 0.01, 0.2):
            point = function.at(ends[0].coordinates + ends[0].root @ rng.normal(size=3) * distance)
            if (gap := point.gap()) is not None:
                proofs += 1
                assert point.value - least <= gap
    assert proofs > 20


def test_a_fit_that_stops_short_says_so():
    with pytest.warns(ConvergenceWarning, match="stopped after 1 iterations"):
        model = firth(max_iter=1).fit(X, Y)
    assert model.result_.status == "max_iter"
    assert "stopped short" in model._repr_html_()


def test_it_is_kept_in_a_model_file(tmp_path):
    mr.save(model := firth().fit(X, Y), tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    assert (repr(loaded.regularizer_), loaded.result_.status) == ("Firth()", "local_minimum")
    assert mr.coefficient_table(loaded, X, Y).equals(mr.coefficient_table(model, X, Y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "not the hinge loss"),
        ({"loss": "softmax"}, "not the softmax loss"),
        ({"hypothesis": "mlp"}, "a linear model"),
        ({"hypothesis": mr.MLP((3,))}, "a linear model"),
        ({"hypothesis": "kernel"}, "a linear model"),
        ({"regularizer": [mr.Firth(), mr.L2(1)]}, "the only regularizer"),
        ({"regularizer": [mr.Bounds(0), mr.Firth()]}, "the only regularizer"),
        ({"regularizer": [mr.Firth(), mr.Firth()]}, "the only regularizer"),
        ({"max_columns": 2}, "no max_columns"),
        ({"solver": mr.Adam()}, "a solver of its own"),
        ({"solver": "normal"}, "a solver of its own"),
    ],
)
def test_what_it_does_not_cover_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mr.Classifier(**{"regularizer": mr.Firth()} | options).fit(X, Y)


def test_other_targets_and_ways_to_fit_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="two classes"):
        firth().fit(X, np.arange(len(Y)) % 3)
    with pytest.raises(ValueError, match="not the squared loss"):
        firth("squared").fit(X, Y)
    with pytest.raises(ValueError, match="a solver of its own"):
        firth(solver=mr.SGD()).partial_fit(X, Y, classes=[0, 1])
    monkeypatch.setattr(firth_objective, "MAX_COST", 1000)
    with pytest.raises(ValueError, match="with 4 weights are too many"):
        firth().fit(X, Y)


def test_streamed_rows_are_refused():
    with pytest.raises(ValueError, match="these are streamed"):
        firth(memory=1000).fit(pl.from_pandas(ENDOMETRIAL.astype({"HG": int})).lazy(), "HG")


def test_the_warning_of_separation_names_it_where_it_applies():
    with pytest.warns(ConvergenceWarning, match=r"regularizer=Firth\(\)"):
        mr.Classifier(regularizer=None).fit(X, Y)
    with pytest.warns(ConvergenceWarning, match="means nothing. Penalize them"):
        mr.Classifier(loss="exponential", regularizer=None).fit(X, Y)
