"""The conversions of docs/scikit-learn.md, read from its tables and tried on scikit-learn."""

import re
from pathlib import Path

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model, neural_network, svm
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

import minrisk as mr

pytestmark = [
    # scikit-learn 1.6 passes options that later versions of SciPy deprecate.
    pytest.mark.filterwarnings("ignore:.*`disp` and `iprint` options:DeprecationWarning"),
    # scikit-learn 1.8 warns of an infinite C.
    pytest.mark.filterwarnings("ignore:Setting penalty=None will ignore:UserWarning"),
    pytest.mark.filterwarnings("ignore:The solver 'liblinear' was deprecated:FutureWarning"),
]

PAGE = (Path(__file__).parents[2] / "docs" / "scikit-learn.md").read_text(encoding="utf-8")
HAS_PENALTY = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 8)
ESTIMATORS = {
    name: value
    for module in (linear_model, neural_network)
    for name in module.__all__
    if isinstance(value := getattr(module, name), type) and issubclass(value, BaseEstimator)
} | {"LinearSVC": svm.LinearSVC, "LinearSVR": svm.LinearSVR}
OURS = ["Adam", "EarlyStopping", "ElasticNet", "GroupLasso", "Huber", "L1", "L2", "Linear", "MLP"]
PIECES = {name: getattr(mr, name) for name in [*OURS, "Quantile", "Tweedie", "SGD"]}
N = 48


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def table(section):
    """The code spans in each cell of each row, below the header."""
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    return [[spans(cell) for cell in row] for row in rows[2:]]


_, FIRST, NAMES, _, NOT_COVERED = PAGE.split("\n## ")
ROWS = {call: (loss, norm) for calls, (loss,), (norm,) in table(FIRST) for call in calls}
RENAMED = {old: new[0] for olds, new in table(NAMES) for old in olds}
LINEAR = [call for call in ROWS if not call.startswith("MLP")]
TUNED = re.findall(r"`(\w+(?:CV|IC))`", FIRST)


def build(call, **wanted):
    """The estimator of a row, with those of `wanted` that it takes and the row leaves open."""
    model = eval(call if "(" in call else f"{call}()", dict(ESTIMATORS))
    taken = model.get_params()
    if taken.get("C") == "deprecated":
        wanted["alpha"] = 1 / wanted.pop("C", 1.0)
    if taken.get("Cs") == "deprecated":
        wanted.pop("Cs", None)
    taken = [name for name, default in taken.items() if default != "deprecated"]
    return model.set_params(**{k: v for k, v in wanted.items() if k in taken and k not in call})


def converged(call, **options):
    """A linear estimator, at no default strength, set to get close to its optimum."""
    wanted = {"alpha": 0.15, "C": 0.3, "quantile": 0.3, "epsilon": 1.2, "random_state": 0}
    wanted |= {"tol": 1e-9, "max_iter": 100_000}
    if "ElasticNet" in call:
        wanted["l1_ratio"] = 0.3
    if call.startswith("SGD"):
        wanted |= {"tol": None, "max_iter": 2000, "epsilon": 0.6}
        wanted |= {"learning_rate": "invscaling", "eta0": 0.05, "power_t": 0.5}
    return build(call, **wanted | options)


def evaluate(expression, theirs, **names):
    return eval(expression, PIECES | {"ShuffleSplit": ShuffleSplit} | vars(theirs) | names)


def argument(old, theirs, **names):
    """The keyword argument that the table of names gives for one of scikit-learn's."""
    return evaluate(f"dict({RENAMED[old]})", theirs, **names)


def convert(call, theirs, **names):
    loss, regularizer = (evaluate(cell, theirs, n=N, **names) for cell in ROWS[call])
    kind = mr.Classifier if is_classifier(theirs) else mr.Regressor
    return kind(loss=loss, regularizer=regularizer, encoder=None, tol=1e-10, random_state=0)


def sample(call, theirs, classes=2):
    """Columns that are not standardised, a target that suits the estimator, and row weights."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 4)) * [1, 1.5, 0.7, 1] + 0.2
    Y = X[:, :2] @ [[1, 0.5], [-0.5, 1]] + 0.5 + rng.normal(size=(N, 2))
    y = Y if call.startswith("MultiTask") else Y[:, 0]
    if is_classifier(theirs):
        y = np.digitize(y, np.quantile(y, [0.4, 0.7][: classes - 1]))
    elif "poisson" in ROWS[call][0]:
        y = rng.poisson(np.exp(y / 2))
    elif "gamma" in ROWS[call][0] or "Tweedie" in ROWS[call][0]:
        y = np.exp(y / 2)
    return X, y, rng.uniform(0.5, 3, N)


def check(call, theirs, weighted=False, classes=2, penalty=None):
    """Fit a linear estimator and its conversion, and compare their weights."""
    X, y, weights = sample(call, theirs, classes)
    if weighted and not has_fit_parameter(theirs, "sample_weight"):
        pytest.skip("scikit-learn takes no weights here")
    options = {"sample_weight": weights} if weighted else {}
    theirs.fit(X, y, **options)
    weights = weights if weighted else np.ones(N)
    if class_weight := getattr(theirs, "class_weight", None):
        weights = weights * [class_weight[label] for label in y]
    chosen = {
        name: float(np.ravel(getattr(theirs, f"{name}_"))[0] or 0)
        for name in ("alpha", "C", "l1_ratio")
        if f"{name}_" in vars(theirs)
    }
    if call == "LogisticRegression" and hasattr(theirs, "alphas" if chosen else "alpha"):
        chosen["C"] = 1 / ((chosen or vars(theirs))["alpha"] or 1e-300)
    ours = convert(call, theirs, W=weights.sum(), **chosen)
    ours.set_params(**argument("fit_intercept", theirs))
    if class_weight:
        ours.set_params(class_weight=class_weight)
    if penalty:
        ours.set_params(regularizer=penalty(ours.regularizer.strength))
    if call.startswith("SGDClassifier"):
        ours.set_params(multiclass="ova")

    liblinear = call.startswith("LinearSV") or getattr(theirs, "solver", None) == "liblinear"
    if liblinear and theirs.fit_intercept:
        ours.set_params(hypothesis=mr.Linear(intercept=False))
        scaling = 1 if theirs.intercept_scaling == "deprecated" else theirs.intercept_scaling
        ours.fit(np.c_[X, np.full(N, scaling)], y, **options)
        coef, intercept = ours.coef_[..., :-1], ours.coef_[..., -1] * scaling
    else:
        coef, intercept = ours.fit(X, y, **options).coef_, ours.intercept_

    if call == "LogisticRegression" and classes > 2:
        # A softmax ignores a shift of all its scores.
        intercept = intercept - intercept.mean() + theirs.intercept_.mean()

    # Stochastic descent only comes near the optimum.
    atol = 0.02 if call.startswith("SGD") else 1e-4
    assert ours.result_.status == "optimal"
    assert np.abs(coef).max() > 0.1
    assert_allclose(np.squeeze(coef), np.squeeze(theirs.coef_), atol=atol)
    assert_allclose(np.squeeze(intercept), np.squeeze(theirs.intercept_), atol=atol)


def logistic(l1_ratio, **options):
    if HAS_PENALTY and l1_ratio == 1:
        return converged("LogisticRegression", penalty="l1", **options)
    if HAS_PENALTY:
        options["penalty"] = "elasticnet"
    return converged("LogisticRegression", l1_ratio=l1_ratio, **options)


def test_every_estimator_is_either_covered_or_listed_as_not():
    covered = {call.partition("(")[0] for call in ROWS} | set(TUNED)
    left_out = set(spans(NOT_COVERED))
    assert set(ESTIMATORS) <= covered | left_out
    assert not covered & left_out


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("call", LINEAR)
def test_a_linear_row_gives_the_same_weights(call, weighted):
    check(call, converged(call), weighted)


@pytest.mark.parametrize("call", [call for call in LINEAR if is_classifier(build(call))])
def test_classifiers_convert_with_three_classes_and_with_class_weights(call):
    check(call, converged(call), weighted=True, classes=3)
    check(call, converged(call, class_weight={0: 2.0, 1: 0.7}), weighted=True)


@pytest.mark.parametrize("call", ["LogisticRegression", "RidgeClassifier"])
def test_weights_of_three_classes_convert(call):
    check(call, converged(call, class_weight={0: 3.0, 1: 0.5, 2: 1.0}), classes=3)


@pytest.mark.parametrize("call", ["LinearSVC", "SGDClassifier"])
def test_weights_of_three_classes_do_not_convert_where_the_page_says_so(call):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(call, converged(call, class_weight={0: 3.0, 1: 0.5, 2: 1.0}), classes=3)


@pytest.mark.parametrize("call", ["Ridge", "LogisticRegression", "LinearSVC"])
def test_the_intercept_can_be_left_out(call):
    check(call, converged(call, fit_intercept=False))


@pytest.mark.parametrize("call", ["LogisticRegression", "LinearSVC", "LinearSVR(epsilon=0)"])
def test_liblinears_intercept_is_a_penalised_column(call):
    check(call, converged(call, solver="liblinear", intercept_scaling=0.4), weighted=True)


@pytest.mark.parametrize("weighted", [False, True])
def test_other_penalties_take_the_same_strength(weighted):
    def mixed(strength):
        return mr.ElasticNet(strength, 0.3)

    def none(strength):
        return None

    call = "LogisticRegression"
    unpenalized = {"penalty": None, "C": 1.0} if HAS_PENALTY else {"C": np.inf}
    check(call, logistic(1, solver="liblinear", tol=1e-7), weighted, penalty=mr.L1)
    check(call, logistic(0.3, solver="saga"), weighted, classes=3, penalty=mixed)
    check(call, converged(call, **unpenalized), weighted, penalty=none)
    check("LinearSVC", converged("LinearSVC", penalty="l1", tol=1e-7), weighted, penalty=mr.L1)
    for name, penalty in [("l1", mr.L1), ("elasticnet", mixed), (None, none)]:
        theirs = converged("SGDRegressor", penalty=name, l1_ratio=0.3)
        check("SGDRegressor", theirs, weighted, penalty=penalty)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", TUNED)
def test_a_tuned_estimator_converts_at_what_it_chose(name, weighted):
    grids = {"alphas": [0.1, 0.2], "Cs": [0.2, 0.4], "cv": 2, "l1_ratio": [0.3, 0.6]}
    if name == "LogisticRegressionCV":
        grids |= {"scoring": "neg_log_loss", "use_legacy_attributes": False}
        grids |= {} if HAS_PENALTY else {"l1_ratios": [0.0]}
    check(name[:-2], converged(name, **grids), weighted)


def network(call, theirs, B, **names):
    activation = {"logistic": "sigmoid"}.get(theirs.activation, theirs.activation)
    return convert(call, theirs, B=B).set_params(
        **argument("hidden_layer_sizes", theirs, activation=activation),
        **argument(f'solver="{theirs.solver}"', theirs, **names),
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("weighted", "batches"), [(False, 1), (False, 3), (True, 3)])
@pytest.mark.parametrize(
    ("call", "classes", "solver", "activation"),
    [
        ("MLPRegressor", None, "sgd", "tanh"),
        ("MLPRegressor", None, "adam", "relu"),
        ("MLPClassifier", 2, "adam", "logistic"),
        ("MLPClassifier", 3, "sgd", "relu"),
    ],
)
def test_networks_take_the_same_steps(call, classes, solver, activation, weighted, batches):
    """Each of scikit-learn's batches is a copy of all our rows, so no order can differ."""
    theirs = build(call, hidden_layer_sizes=(5, 3), activation=activation, alpha=2.0)
    theirs.set_params(solver=solver, learning_rate_init=0.02, batch_size=N, max_iter=4)
    theirs.set_params(momentum=0.7, nesterovs_momentum=False, beta_1=0.8, beta_2=0.95)
    theirs.set_params(shuffle=False, warm_start=True, random_state=0)
    if weighted and not has_fit_parameter(theirs, "sample_weight"):
        pytest.skip("scikit-learn's networks take weights from 1.7 on")
    X, y, weights = sample(call, theirs, classes)
    weights = weights if weighted else np.ones(N)
    ours = network(call, theirs, weights.sum(), max_iter=4 * batches).fit(X, y, weights)
    start = network(call, theirs, weights.sum(), learning_rate_init=1e-20).fit(X, y, weights)

    rows = np.tile(np.arange(N), batches)
    options = {"sample_weight": weights[rows]} if weighted else {}
    theirs.fit(X[rows], y[rows], **options)
    theirs.coefs_ = [np.array(layer, float) for layer in start.coefs_]
    theirs.intercepts_ = [np.array(layer, float) for layer in start.intercepts_]
    theirs.fit(X[rows], y[rows], **options)

    layers = zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True)
    for layer, expected in layers:
        assert_allclose(layer, expected, atol=1e-4)
    curve = eval(RENAMED["loss_curve_"], {"result_": ours.result_})
    assert_allclose(np.reshape(curve, (4, batches)).mean(1), theirs.loss_curve_[-4:], rtol=1e-4)


def test_a_network_that_makes_no_progress_stops_at_the_same_epoch():
    theirs = build("MLPRegressor", hidden_layer_sizes=(3,), learning_rate_init=1e-20, batch_size=8)
    theirs.set_params(early_stopping=True, n_iter_no_change=3, validation_fraction=0.25)
    X, y, _ = sample("MLPRegressor", theirs)
    ours = network("MLPRegressor", theirs, 8).set_params(**argument("validation_fraction", theirs))
    ours.solver.set_params(**argument("early_stopping", theirs))
    with pytest.warns(ConvergenceWarning, match="No weight moved"):
        assert ours.fit(X, y).result_.status == "early_stopped"
    assert len(ours.result_.history["validation_loss"]) == theirs.fit(X, y).n_iter_


def test_the_default_is_a_tuned_ridge_on_standardised_columns():
    X, y, _ = sample("Ridge", linear_model.Ridge())
    flag = X[:, 3] > 0
    ours = mr.Regressor().fit(np.c_[X[:, :3], flag], y)
    scaler = StandardScaler().fit(X[:, :3])
    theirs = linear_model.Ridge(N * eval(RENAMED["alpha_"], {"regularizer_": ours.regularizer_}))
    theirs.fit(np.c_[scaler.transform(X[:, :3]), flag], y)
    assert len(ours.validation_.strengths) > 1
    assert_allclose(ours.coef_, theirs.coef_ / [*scaler.scale_, 1], rtol=1e-6)
