"""Bounds on the weights, against scipy, cvxpy and the conditions for an optimum."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import minrisk as mr
from bounded_cases import Bounded
from commands import run
from convex_cases import FORMS
from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.solvers.convex.smooth import proximal_newton
from problems import TRAINABLE, estimator_for, sample, weights_of

POSITIVE = mr.Bounds(lower=0)


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 120
    dose, age, noise = rng.normal(size=(3, rows))
    arm, gap = rng.choice(["a", "b", "c"], rows), np.arange(rows) % 6 == 0
    y = 2 * dose * ~gap - 4 * gap - age + (arm == "b") - (arm == "c") + noise / 2
    X = pl.DataFrame({"Dose": np.where(gap, np.nan, dose), "age": 50 + 7 * age, "arm": arm})
    return X.with_columns(other=rng.normal(size=rows)), y


def weights_by_name(model):
    return dict(zip(model.encoder_.get_feature_names_out(), model.coef_, strict=True))


# Each loss meets a third of the forms, and each form three or four losses.
@pytest.mark.parametrize(
    ("loss", "form"),
    [(loss, form) for turn, loss in enumerate(TRAINABLE) for form in FORMS[turn % 3 :: 3]],
    ids=str,
)
def test_every_loss_and_norm_reaches_the_optimum_of_cvxpy(loss, form):
    case = Bounded.draw(loss, *form, 0, shape=(60, 4))
    model = case.fit()
    assert model.result_.status == "optimal"
    case.check(model, case.optimum())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["softmax", "hinge", "huber"])
def test_the_gap_is_true_after_every_iteration(loss):
    for form in FORMS[0], ("l2", "strength"):
        case = Bounded.draw(loss, *form, 1, shape=(60, 4))
        optimum = case.optimum()
        for iterations in (1, 2, 3, 6):
            case.check(case.fit(max_iter=iterations), optimum)


@pytest.mark.parametrize("encoder", ["auto", None])
@pytest.mark.parametrize("shape", [(50, 8), (12, 20)])
def test_least_squares_equals_nnls(shape, encoder):
    rng = np.random.default_rng(1)
    X, y = rng.random(shape) * np.logspace(-2, 2, shape[1]), rng.normal(1, 1, shape[0])
    model = mr.Regressor(mr.Linear(intercept=False), regularizer=POSITIVE, encoder=encoder)
    expected = optimize.nnls(X, y)[0]
    assert 0 < np.count_nonzero(expected) < min(shape)
    assert_allclose(model.fit(X, y).coef_, expected, rtol=1e-8)


def test_bounds_are_met_exactly_in_the_units_of_coef_and_spare_the_intercept():
    rng = np.random.default_rng(2)
    X = rng.normal(5, 1, (80, 5)) * [0.003, 7, 130, 1, 0.3]
    y = X @ [100, -1, 0.01, 1, 1] - 40 + rng.normal(size=80)
    lower, upper = [0.1, 0.1, -np.inf, 0.1, 0.1, -np.inf], [1 / 3, 9, 9, 0.3, 9, np.inf]
    bounds = mr.Bounds(dict(enumerate(lower[:5])), dict(enumerate(upper[:5])))
    model = mr.Regressor(regularizer=bounds).fit(X, y)
    expected = optimize.lsq_linear(np.c_[X, np.ones(80)], y, (lower, upper), "bvls").x
    assert_allclose([*model.coef_, model.intercept_], expected, rtol=1e-8)
    assert model.coef_[[0, 1, 3]].tolist() == [1 / 3, 0.1, 0.3]


@pytest.mark.parametrize(
    ("theirs", "norms"),
    [
        (linear_model.LinearRegression(positive=True), []),
        (linear_model.Lasso(0.05, positive=True, tol=1e-12), [mr.L1(0.05)]),
    ],
)
def test_it_stands_for_positive_in_scikit_learn(theirs, norms):
    X, y, _ = sample("squared", np.random.default_rng(6), columns=6)
    ours = mr.Regressor(regularizer=[*norms, POSITIVE], encoder=None).fit(X, y)
    assert_allclose(ours.coef_, theirs.fit(X, y).coef_, atol=1e-9)


@pytest.fixture(params=["active set", "augmented Lagrangian"])
def either_method(request, monkeypatch):
    if request.param != "active set":
        monkeypatch.setattr(proximal_newton, "DENSE_UNKNOWNS", -1)


@pytest.mark.usefixtures("either_method")
def test_many_sparse_columns_equal_nnls():
    rng = np.random.default_rng(3)
    X = sparse.csr_array(rng.random((900, 520)) * (rng.random((900, 520)) < 0.02))
    y = X @ rng.normal(size=520) + rng.normal(size=900)
    model = mr.Regressor(mr.Linear(intercept=False), regularizer=POSITIVE).fit(X, y)
    assert model.result_.status == "optimal"
    assert_allclose(model.coef_, optimize.nnls(X.toarray(), y)[0], atol=1e-4)


def test_a_column_is_bounded_against_its_reference_level_and_its_gaps_stay_free(table):
    bounds = mr.Bounds(lower={"Dose": 3, "arm": 0}, upper={"Dose": 3})
    weights = weights_by_name(mr.Regressor(regularizer=bounds).fit(*table))
    assert (weights["Dose"], weights["arm=c"]) == (3, 0)
    assert weights["arm=b"] > 1
    assert weights["Dose is missing"] < -3
    assert "arm=a" not in weights


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
@pytest.mark.parametrize(
    ("regularizer", "status"),
    [
        (POSITIVE, "no_minimizer"),
        (mr.Bounds(lower=0.5), "no_minimizer"),
        ([mr.Bounds(lower=-1), mr.L2(0.1, exclude=[0])], "no_minimizer"),
        ([POSITIVE, mr.L1(radius=1, exclude=[0])], "no_minimizer"),
        (mr.Bounds(upper={0: 3}), "optimal"),
        (mr.Bounds(upper=0), "optimal"),
    ],
)
def test_separation_counts_only_in_a_direction_that_the_bounds_allow(loss, regularizer, status):
    X, y, _ = sample(loss, np.random.default_rng(4), columns=3)
    X[:, 0] = (y == 1) & (np.arange(len(y)) < 12)
    model = estimator_for(loss, regularizer=regularizer)
    if status == "optimal":
        model.fit(X, y)
    else:
        with pytest.warns(ConvergenceWarning, match="x0"):
            model.fit(X, y)
    assert model.result_.status == status


def falls_for_ever(loss, X, y, lower, upper):
    """By a linear program: does a direction that the bounds allow help a row, and hurt none?"""
    rows, classes = np.c_[X, np.ones(len(X))], np.eye(3 if loss == "softmax" else 1)
    if loss == "poisson":
        gains = np.vstack([-rows, rows[y > 0]])
    else:
        gains = np.array(
            [np.kron(a, classes[c] - k) for a, c in zip(rows, y, strict=True) for k in classes]
        )
    sides = np.c_[-1.0 * np.isinf([*lower, np.inf]), np.isinf([*upper, np.inf])]
    sides = np.repeat(sides, len(classes), axis=0)
    return optimize.linprog(-gains.sum(axis=0), -gains, 0 * gains[:, 0], bounds=sides).fun < -1e-7


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [1, 2, 4, 5, 7, 8, 25, 31, 38, 305])
@pytest.mark.usefixtures("either_method")
def test_no_minimizer_is_what_a_linear_program_says(seed):
    rng, loss = np.random.default_rng(seed), "poisson" if seed % 3 == 1 else "softmax"
    X, y, _ = sample(loss, rng, int(rng.choice([12, 20, 50])), 4)
    X[:, 0], X[:, 1] = rng.random(len(X)) < 0.12, rng.random(len(X)) < 0.1
    if loss == "poisson":
        y[X[:, 0] > 0] *= seed % 2
    sides = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (0.1, np.inf), (-1, 1), (-np.inf, 2)]
    lower, upper = rng.choice(sides, 4).T
    bounds = mr.Bounds(dict(enumerate(lower)), dict(enumerate(upper)))
    status = estimator_for(loss, regularizer=bounds).fit(X, y).result_.status
    assert status == ("no_minimizer" if falls_for_ever(loss, X, y, lower, upper) else "optimal")


@pytest.mark.parametrize("norm", [mr.L2, mr.L1, mr.GroupLasso])
def test_a_strength_is_tuned_within_the_bounds(table, norm):
    X, y = table[0].drop("arm", "Dose").to_numpy(), table[1]
    bounds, split = mr.Bounds(lower=-0.05), (np.arange(80), np.arange(80, 120))
    model = mr.Regressor(regularizer=[bounds, norm()], encoder=None, cv=[split]).fit(X, y)
    given = [bounds, norm(model.regularizer_[1].strength)]
    part = mr.Regressor(regularizer=given, encoder=None).fit(X[:80], y[:80])
    held_out = np.mean((part.predict(X[80:]) - y[80:]) ** 2) / 2
    assert model.validation_.losses.min() == pytest.approx(held_out, rel=1e-4)
    assert model.coef_[0] == -0.05


def test_bounds_describe_themselves():
    described = mr.Bounds(0, {"age": 2.5}).describe()
    assert described == "Bounds with 0 ≤ each weight, age ≤ 2.5"


def test_a_path_keeps_to_the_bounds(table):
    model = mr.Regressor(regularizer=[POSITIVE, mr.L1()])
    path = mr.regularization_path(model, *table)
    assert path.coefs.min() == 0
    assert not path.coefs[0].any()
    assert {result.status for result in path.results} == {"optimal"}
    alone = model.set_params(regularizer=[POSITIVE, mr.L1(path.strengths[9])]).fit(*table)
    assert_allclose(path.coefs[9], alone.coef_, atol=1e-6)


@pytest.mark.parametrize("norms", [[], [mr.L2(0.01)], [mr.L1(0.001)]])
def test_columns_are_selected_among_those_that_the_bounds_let_help(norms):
    X = np.random.default_rng(5).normal(size=(100, 4))
    regularizer = [mr.Bounds(0, 1.5), *norms]
    model = mr.Regressor(regularizer=regularizer, max_columns=2, refit=True)
    model.fit(X, X @ [-3, 2, 1, 0.1])
    assert model.support_.tolist() == [False, True, True, False]
    assert model.coef_[1] == 1.5


@pytest.mark.parametrize("solver", [mr.GD(0.3, 400), mr.Adam(0.05, 60, 400, schedule="cosine")])
@pytest.mark.parametrize(
    "form", [FORMS[0], ("l1", "strength"), ("l2", "radius"), ("group_lasso", "strength")], ids=str
)
def test_descent_comes_to_rest_at_the_bounded_optimum(form, solver):
    case = Bounded.draw("huber", *form, 2, shape=(60, 6), is_sparse=False)
    case = replace(case, X=(case.X - case.X.mean(axis=0)) / case.X.std(axis=0))
    model = case.fit(solver=solver)
    assert case.objective(model) == pytest.approx(case.optimum(), rel=1e-4)
    assert_array_equal(weights_of(model), np.clip(weights_of(model), case.lower, case.upper))


@pytest.mark.parametrize("solver", ["auto", mr.SGD(0.02, 16, 30)])
def test_a_network_with_no_negative_weight_never_falls(solver):
    X = np.linspace(-2, 2, 64)[:, None]
    y = X[:, 0] + np.sin(4 * X[:, 0]) + 3
    model = mr.Regressor(mr.MLP(8), regularizer=POSITIVE, solver=solver, random_state=0).fit(X, y)
    assert min(layer.min() for layer in model.coefs_) >= 0
    assert np.diff(model.predict(X)).min() >= -1e-6
    assert model.score(X, y) > 0.5


def test_standard_errors_are_given_only_while_no_bound_is_active(table):
    plain, loose, tight = (
        mr.Regressor(regularizer=bounds).fit(*table)
        for bounds in (None, mr.Bounds({"Dose": 0}), mr.Bounds({"Dose": 0, "age": 0}))
    )
    errors = (mr.coefficient_table(model, *table)["std_error"] for model in (plain, loose))
    assert_allclose(*errors, rtol=1e-8)
    with pytest.raises(NotApplicableError, match="a bound is active for 'age',"):
        mr.coefficient_table(tight, *table)


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("bounds:lower=0", [POSITIVE]),
        ("bounds:-1,1", [mr.Bounds(-1, 1)]),
        ("bounds:Dose<=1.5,lower=0", [mr.Bounds(0, {"Dose": 1.5})]),
        (
            "Bounds:-1e-2 <= age <= 3, Dose=1, arm>=0",
            [mr.Bounds({"age": -0.01, "Dose": 1.0, "arm": 0.0}, {"age": 3.0, "Dose": 1.0})],
        ),
        ("bounds:lower=0,Dose>=3", [POSITIVE, mr.Bounds({"Dose": 3.0})]),
    ],
)
def test_the_command_fits_a_linear_model_and_its_file_keeps_the_bounds(
    table, tmp_path, text, pieces
):
    X, y = table
    X.with_columns(y=y).fill_nan(None).write_csv(data := tmp_path / "trial.csv")
    path = tmp_path / "trial.minrisk"
    run(f"fit {data} --target y --regularizer '{text}' --interval 0 --output {path}")
    saved = mr.load(path)
    assert list(map(vars, saved.model_.regularizers)) == list(map(vars, pieces))
    assert_allclose(saved.coef_, mr.Regressor(regularizer=pieces).fit(X, y).coef_, atol=1e-9)


@pytest.mark.parametrize("text", ["age", "age>0", "0<=age>=1", "age<=high"])
def test_the_command_shows_how_to_write_a_limit(penguins_csv, text):
    result = run(f"fit {penguins_csv} --target sex --regularizer 'bounds:{text}'", status=1)
    assert "age>=0" in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"regularizer": mr.Bounds(1, 0)}, "lower, 1, is above its upper, 0"),
        ({"regularizer": mr.Bounds({"age": 2, "Dose": 0}, 1)}, "above its upper for 'age'\\."),
        ({"regularizer": mr.Bounds({"age": 2}, {1: 1})}, "above its upper for 'age'"),
        ({"regularizer": mr.Bounds({"height": 0})}, "height"),
        ({"regularizer": mr.Bounds([0, 0])}, "a dict of numbers by column"),
        ({"regularizer": mr.Bounds({"age": np.nan})}, "lower for 'age' must be a number"),
        ({"regularizer": mr.Bounds(np.inf)}, "lower must be a number"),
        ({"regularizer": [mr.Bounds(1), mr.Bounds(upper=0)]}, "contradict"),
        ({"regularizer": [mr.Bounds(1), mr.L2(radius=1)]}, "but the radius is 1"),
        ({"regularizer": [mr.Bounds(1), mr.L2(radius=1)], "solver": mr.GD()}, "the radius is 1"),
        ({"regularizer": [mr.Bounds(1), mr.MaxNorm()]}, "MaxNorm"),
        ({"regularizer": mr.Bounds(1), "max_columns": 2}, "which the Bounds exclude"),
        ({"regularizer": POSITIVE, "solver": "normal"}, "no regularizer or L2"),
        ({"regularizer": mr.Bounds({"age": 0}), "hypothesis": mr.MLP(4)}, "for a linear model"),
        ({"regularizer": POSITIVE, "hypothesis": "mlp"}, "Bounds.*'mlp'"),
    ],
)
def test_what_has_no_meaning_is_refused(table, arguments, message):
    with pytest.raises(ValueError, match=message):
        mr.Regressor(**arguments).fit(*table)
