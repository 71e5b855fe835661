"""Norms, constraints, MaxNorm and dropout under descent."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import minrisk as mr
from minrisk import autodiff as ad
from problems import FORMULAS, TRAINABLE, estimator_for, sample

NORMS = {
    mr.L2: lambda layers: np.sqrt(sum(np.square(layer, dtype=float).sum() for layer in layers)),
    mr.L1: lambda layers: sum(np.abs(layer).sum(dtype=float) for layer in layers),
    mr.GroupLasso: lambda layers: np.linalg.norm(layers[0].astype(float), axis=1).sum(),
}


def two_of_eight(rng, rows=600):
    X = rng.normal(size=(rows, 8))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + 0.05 * rng.normal(size=rows)


PLAIN, MOMENTUM = mr.GD(0.3, 600), mr.GD(0.05, 600, momentum=0.8)
ADAM = mr.Adam(0.03, 80, 600, schedule="cosine")


# Each regularizer meets both update rules, and each rule's options meet a ball and a penalty.
@pytest.mark.parametrize("is_adam", [False, True])
@pytest.mark.parametrize(
    ("regularizer", "solver"),
    [
        (mr.L2(radius=0.4, exclude=[1]), PLAIN),
        (mr.L1(radius=0.8), MOMENTUM),
        (mr.GroupLasso(radius=0.5, groups=[[0, 3]], exclude=[2]), PLAIN),
        (mr.GroupLasso(0.15, groups=[[0, 3]]), MOMENTUM),
        ([mr.GroupLasso(0.1), mr.L2(0.2)], PLAIN),
    ],
)
def test_descent_reaches_the_certified_optimum(regularizer, solver, is_adam, rng):
    X, y, _ = sample("softmax", rng)
    X *= [1, 2, 0.5, 1]
    exact = estimator_for("softmax", regularizer=regularizer, tol=1e-10).fit(X, y)
    descended = clone(exact).set_params(solver=ADAM if is_adam else solver).fit(X, y)
    assert exact.result_.status == "optimal"
    assert descended.result_.objective == pytest.approx(exact.result_.objective, abs=1e-6)
    assert_allclose(descended.predict_proba(X), exact.predict_proba(X), atol=1e-3)
    assert_array_equal(descended.support_, exact.support_)


def test_groups_by_subgradient_come_close_without_zeros(rng):
    X, y, _ = sample("squared", rng, outputs=2)
    exact = estimator_for("squared", regularizer=mr.GroupLasso(0.5)).fit(X, y)
    solver = mr.GD(0.1, 1000, schedule="linear", proximal=False)
    descended = clone(exact).set_params(solver=solver).fit(X, y)
    assert_allclose(descended.coef_, exact.coef_, atol=1e-3)
    assert descended.support_.all()
    assert not exact.support_.all()


def test_two_penalties_that_make_an_elastic_net_are_solved_as_one(rng):
    X, y, _ = sample("hinge", rng)
    pair = estimator_for("hinge", regularizer=[mr.L1(0.03), mr.L2(0.07)]).fit(X, y)
    one = estimator_for("hinge", regularizer=mr.ElasticNet(0.1, 0.3)).fit(X, y)
    assert pair.result_.status == "optimal"
    assert_allclose(pair.coef_, one.coef_, atol=1e-6)


@pytest.mark.parametrize("hypothesis", [mr.MLP((12, 6)), "mlp"])
@pytest.mark.parametrize("kind", NORMS)
def test_a_radius_holds_in_the_targets_own_units(kind, hypothesis, rng):
    X, y = two_of_eight(rng, 200)
    model = mr.Regressor(hypothesis, regularizer=kind(radius=0.5), max_iter=30, random_state=0)
    model.fit(X, 7 * y + 100)
    for member in getattr(model, "members_", [model]):
        layers = member.coefs_
        if kind is mr.GroupLasso:
            squares = np.bincount(model.hypothesis_.sources(8), np.square(layers[0]).sum(axis=1))
            layers = [np.sqrt(squares)[:, None]]
        assert 0.25 < NORMS[kind](layers) < 0.5 * (1 + 1e-5)


@pytest.mark.parametrize("solver", ["auto", mr.Adam(0.01, 32, 10)])
def test_the_objective_is_the_loss_plus_every_penalty(solver, rng):
    X, y = two_of_eight(rng, 100)
    y = np.column_stack([5 * y, X[:, 2]])
    pieces = [mr.L2(0.02, exclude=[0]), mr.L1(0.01), mr.GroupLasso(0.03), mr.Dropout(0.2)]
    model = mr.Regressor(mr.MLP(16), "squared", pieces, solver, random_state=0).fit(X, y)
    first, last = model.coefs_
    penalty = 0.01 * NORMS[mr.L2]([first[1:], last]) ** 2 + 0.01 * NORMS[mr.L1]([first, last])
    penalty += 0.03 * NORMS[mr.GroupLasso]([first])
    loss = np.square(y - model.predict(X)).sum(axis=1).mean() / 2
    assert model.result_.objective == pytest.approx(loss + penalty, rel=1e-5)


@pytest.mark.parametrize(("kind", "strength"), [(mr.L2, 1 / (0.5**2 * 80)), (mr.L1, 1 / 40)])
def test_a_prior_is_its_penalty(kind, strength, rng):
    X, y, _ = sample("logistic", rng)
    prior, penalty = (
        mr.Classifier(mr.MLP(8), regularizer=piece, max_iter=20, random_state=0).fit(X, y)
        for piece in (kind(prior_scale=0.5), kind(strength))
    )
    assert_allclose(prior.coefs_[0], penalty.coefs_[0], atol=1e-6)


@pytest.mark.parametrize("hypothesis", [mr.MLP(32), "mlp"])
def test_l1_gives_exact_zeros_and_still_fits(hypothesis, rng):
    X, y = two_of_eight(rng)
    model = mr.Regressor(hypothesis, regularizer=mr.L1(1e-3), random_state=0).fit(X, y)
    assert (getattr(model, "members_", [model])[0].coefs_[0] == 0).mean() > 0.3
    assert model.score(*two_of_eight(rng)) > 0.9


@pytest.mark.parametrize("hypothesis", [mr.MLP(32), "mlp"])
def test_group_lasso_selects_whole_input_columns(hypothesis, rng):
    X, y = two_of_eight(rng, 1500)
    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(h=rng.choice(list("xyz"), len(X)))
    model = mr.Regressor(hypothesis, regularizer=mr.GroupLasso(0.05), random_state=0)
    predicted = model.fit(frame, y).predict(frame)
    assert model.feature_names_in_[model.support_].tolist() == ["a", "b"]
    assert_array_equal(model.predict(frame.assign(c=9.0, h="x")), predicted)
    assert model.score(frame, y) > 0.9


def test_a_networks_strength_is_tuned_on_held_out_rows(rng):
    X, y = two_of_eight(rng, 150)
    model = mr.Regressor(mr.MLP(32), regularizer=mr.L1(), cv=2, random_state=0)
    plain = clone(model).set_params(regularizer=None)
    test = two_of_eight(rng)
    assert model.fit(X, y).score(*test) > plain.fit(X, y).score(*test) + 0.03
    assert model.regularizer_.strength == model.validation_.best


def test_max_norm_bounds_every_unit(rng):
    X, y = two_of_eight(rng, 200)
    free = mr.Regressor(mr.MLP((8, 8)), solver=mr.Adam(0.05, 32, 20), random_state=0)
    bounded = clone(free).set_params(regularizer=mr.MaxNorm(1.1))
    longest = [
        max(np.linalg.norm(layer, axis=0).max() for layer in model.fit(X, y).coefs_)
        for model in (free, bounded)
    ]
    assert longest[0] > 2
    assert longest[1] == pytest.approx(1.1, rel=1e-5)


def test_decoupled_decay_shrinks_weights_that_have_no_gradient():
    X, y = np.array([[0.0, 1], [0, -1]]), [1, -1]

    def idle_weights(decay):
        solver = mr.Adam(0.1, 2, 5, weight_decay=decay)
        model = mr.Regressor(mr.MLP(4), solver=solver, encoder=None, random_state=0)
        return model.fit(X, y).coefs_[0][0]

    assert_allclose(idle_weights(0.5), idle_weights(0.0) * 0.95**5, rtol=1e-5)


@pytest.mark.parametrize("batch_size", [250, 2000])
def test_dropping_the_inputs_of_a_linear_model_is_ridge_regression(batch_size, rng):
    X, y, _ = sample("squared", rng, rows=2000)
    solver = mr.SGD(0.2, batch_size, 300, schedule="linear")
    model = estimator_for("squared", regularizer=mr.Dropout(0, inputs=0.3), solver=solver)
    centred = X - X.mean(axis=0)
    gram = centred.T @ centred + 0.3 / 0.7 * np.diag(np.square(X).sum(axis=0))
    assert_allclose(model.fit(X, y).coef_, np.linalg.solve(gram, centred.T @ y), atol=0.01)


def test_dropout_adds_the_variance_that_independent_masks_would(rng):
    X = rng.normal(size=(4000, 3))
    solver, network = mr.SGD(1e-12, 100, 20), mr.MLP(30, "tanh")
    model = mr.Regressor(network, "squared", mr.Dropout(0.25), solver, encoder=None, random_state=0)
    with pytest.warns(ConvergenceWarning, match="No weight moved"):
        model.fit(X, 3 * X[:, 0])
    parts = np.tanh(X @ model.coefs_[0]) * model.coefs_[1].T
    added = np.square(parts).sum(axis=1).mean() / 3 / 2
    losses = model.result_.history["training_loss"]
    assert losses.mean() - model.result_.objective == pytest.approx(added, rel=0.1)
    assert len(set(losses)) == 20


@pytest.mark.parametrize(
    "regularizer", [mr.Dropout(0.6), mr.L2(0.03), mr.InputNoise(1.0), mr.MaxNorm(0.5)]
)
def test_regularization_narrows_the_gap_between_training_and_validation(regularizer, rng):
    X, y, _ = sample("logistic", rng, rows=300, columns=20)

    def gap(piece):
        solver = mr.Adam(0.003, 32, 60, stop=mr.EarlyStopping(None, restore=False))
        model = mr.Classifier(mr.MLP(64), "logistic", piece, solver, random_state=0)
        history = model.fit(X, y).result_.history
        return history["validation_loss"][-1] - history["training_loss"][-1]

    assert gap(regularizer) < 0.7 * gap(None)


@pytest.mark.parametrize(("classes", "expected"), [(2, 0.9), (4, 0.85)])
def test_label_smoothing_caps_the_probability_of_a_sure_class(classes, expected):
    model = mr.Classifier(regularizer=mr.LabelSmoothing(0.2), solver=mr.GD(2.0, 500), encoder=None)
    X = np.eye(classes)
    assert_allclose(model.fit(X, range(classes)).predict_proba(X).diagonal(), expected, atol=1e-4)


@pytest.mark.parametrize("name", TRAINABLE)
def test_every_loss_trains_under_all_regularizers_at_once(name, rng):
    X, y, targets = sample(name, rng, rows=200)
    pieces = [mr.L1(1e-4), mr.GroupLasso(1e-4), mr.L2(radius=9), mr.MaxNorm(), mr.Dropout()]
    model = estimator_for(name, hypothesis=mr.MLP(16), regularizer=[*pieces, mr.InputNoise()])
    constant = estimator_for(name, regularizer=mr.L2(radius=0)).fit(X, y).result_.objective
    model.set_params(solver=mr.Adam(0.02, 50, 30)).fit(X, y)
    assert (
        FORMULAS[name](targets, model.model_.scores(X)).mean() < model.result_.objective < constant
    )


@pytest.mark.parametrize("hypothesis", ["linear", mr.MLP(16), "mlp"])
def test_a_users_loss_trains_on_targets_in_any_units(hypothesis, rng):
    def pseudo_huber(y, z):
        return ad.sqrt(1 + (y - z) ** 2)

    X = rng.normal(size=(300, 2))
    y = 5000 + 300 * X[:, 0] + rng.normal(size=300)
    model = mr.Regressor(hypothesis, pseudo_huber, None, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.99
    expected = np.hypot(1, y - model.predict(X)).mean()
    assert model.result_.objective == pytest.approx(expected, rel=1e-3)


def test_the_pieces_of_a_list_have_nested_parameters(rng):
    X, y = two_of_eight(rng, 100)
    model = mr.Regressor(mr.MLP(8), regularizer=[mr.L2(1.0), mr.Dropout()], random_state=0)
    search = GridSearchCV(model, {"regularizer__0__strength": [0.5, 1e-4]}, cv=2).fit(X, X[:, 0])
    assert search.best_estimator_.regularizer_[0].strength == 1e-4
    assert model.get_params()["regularizer__0__strength"] == 1.0
    model.set_params(regularizer__1=mr.MaxNorm(), regularizer__1__radius=2)
    assert model.fit(X, y).regularizer_[1].radius == 2
    with pytest.raises(ValueError, match="regularizer__2"):
        model.set_params(regularizer__2__rate=0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"regularizer": mr.Dropout(0.1)}, "only a network"),
        ({"regularizer": [mr.L1(), mr.L2()]}, "Only one strength"),
        ({"regularizer": [mr.L1(1), "dropout"]}, "Unknown regularizer 'dropout'"),
        ({"regularizer": mr.LabelSmoothing()}, "for classifiers"),
        ({"regularizer": mr.InputNoise(), "solver": "normal"}, "one norm.*choose 'auto'"),
        ({"hypothesis": "mlp", "regularizer": mr.Dropout(1)}, "rate must be"),
        ({"hypothesis": "mlp", "regularizer": mr.MaxNorm(0)}, "radius must be"),
    ],
)
def test_what_makes_no_sense_is_explained(arguments, message, rng):
    with pytest.raises(ValueError, match=message):
        mr.Regressor(**arguments).fit(*two_of_eight(rng, 20))
