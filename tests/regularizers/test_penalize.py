import numpy as np
import pytest
from numpy.testing import assert_allclose

import minrisk as mr
from minrisk import autodiff as ad


def ridge(w):
    return w**2 / 2


def table(rng, rows=60, unit=1.0):
    X = rng.normal(size=(rows, 4))
    return X, unit * (X @ [1, -0.5, 0.1, 0] + rng.normal(size=rows))


@pytest.mark.parametrize(
    ("hypothesis", "solver", "rows"),
    [
        ("linear", mr.GD(0.1, 5), 2500),
        ("linear", mr.SGD(0.1, 16, 2), 60),
        (mr.MLP(5), mr.Adam(0.01, 16, 3), 60),
    ],
)
def test_it_takes_the_steps_of_the_same_built_in_penalty(hypothesis, solver, rows, rng):
    X, y = table(rng, rows)
    own, built_in = (
        mr.Regressor(hypothesis, "squared", [one, mr.L1(0.01)], solver, random_state=0).fit(X, y)
        for one in (mr.Penalize(ridge, 0.3, exclude=[1]), mr.L2(0.3, exclude=[1]))
    )
    assert_allclose(own.parameters_.flattened(), built_in.parameters_.flattened(), atol=1e-5)
    assert own.result_.objective == pytest.approx(built_in.result_.objective, rel=1e-5)


def test_by_default_it_finds_the_optimum_in_any_unit_and_claims_no_proof(rng, tmp_path):
    X, y = table(rng, unit=1000)
    smooth = mr.Penalize(lambda w: ridge(w[1:] - w[:-1]), 2.0)
    model = mr.Regressor(mr.Linear(False), regularizer=smooth, encoder=None, max_iter=400).fit(X, y)
    D = np.diff(np.eye(4), axis=0)
    theta = np.linalg.solve(X.T @ X / 60 + 2 * D.T @ D, X.T @ y / 60)
    assert_allclose(model.coef_, theta, rtol=1e-4)
    optimum = np.mean((X @ theta - y) ** 2) / 2 + np.sum((D @ theta) ** 2)
    assert model.result_.objective == pytest.approx(optimum)
    assert (model.result_.gap, model.result_.status) == (None, "completed")
    mr.save(model, tmp_path / "model.minrisk")
    assert mr.load(tmp_path / "model.minrisk").regularizer_.strength == 2
    with pytest.raises(ValueError, match="known to be convex"):
        model.set_params(solver="normal", regularizer=[smooth, mr.L2(1)]).fit(X, y)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_its_strength_is_tuned_whatever_its_scale(scale, rng):
    X, y = table(rng, 30)
    exact = mr.Regressor(regularizer=mr.L2(), cv=2, random_state=0).fit(X, y)
    own = mr.Penalize(lambda w: scale * ridge(w))
    model = mr.Regressor(regularizer=own, solver=mr.GD(0.3, 30), cv=2, random_state=0).fit(X, y)
    assert 1 / 3 < scale * model.regularizer_.strength / exact.regularizer_.strength < 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (0.1, "function of the weights first"),
        (lambda w: w * np.sign(w.value), "reads a value"),
        (lambda w: w * np.random.default_rng().random(), "changes from call to call"),
        (lambda w: 1.0, "with minrisk.autodiff"),
        (lambda w: ad.sqrt(ad.sum(w**2)), "small number under any root"),
    ],
)
def test_a_faulty_function_is_refused(function, message, rng):
    with pytest.raises(ValueError, match=message):
        mr.Regressor(regularizer=mr.Penalize(function, 0.1)).fit(*table(rng))


class Lasso(mr.Separable):
    slope: float = 1.0
    steepest = property(lambda self: self.slope)

    def value(self, weights):
        return self.slope * abs(weights)

    def proximal(self, weights, steps):
        return weights - np.clip(weights, -self.slope * steps, self.slope * steps)

    def conjugate(self, slopes):
        return 0 * slopes


def test_a_separable_penalty_is_solved_exactly_and_saved(rng, tmp_path):
    X, y = table(rng)
    model = mr.Regressor(regularizer=Lasso(0.1, slope=2), tol=1e-10).fit(X, y)
    assert (model.result_.status, model.regularizer_.is_sparse) == ("optimal", True)
    assert_allclose(model.coef_, mr.Regressor(regularizer=mr.L1(0.2)).fit(X, y).coef_, atol=1e-4)
    mr.save(model, tmp_path / "model.minrisk")
    assert_allclose(mr.load(tmp_path / "model.minrisk").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"value": lambda self, w: w}, "value must give"),
        ({"value": lambda self, w: abs(w) ** 0.5}, "not convex"),
        ({"proximal": lambda self, w, steps: w / (1 + steps)}, "not the proximal operator"),
        ({"conjugate": lambda self, slopes: slopes**2}, "not the convex conjugate"),
        ({"steepest": np.inf}, "set `steepest`"),
    ],
)
def test_functions_that_would_give_a_false_proof_are_refused(members, message, rng):
    with pytest.raises(ValueError, match=message):
        mr.Regressor(regularizer=type("Wrong", (Lasso,), members)(0.1)).fit(*table(rng))
