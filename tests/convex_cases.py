"""Random convex problems, each stated for minrisk and again for cvxpy."""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy import sparse

import minrisk as mr
from minrisk.regularizers import REGULARIZERS, Norm
from problems import cvxpy_optimum, estimator_for, mean_loss, sample, weights_of

RATIO = 0.7
VIEWS = ("strength", "radius", "prior_scale")
FORMS = [(None, None)] + [
    (name, view)
    for name, kind in REGULARIZERS.items()
    for view in VIEWS
    if issubclass(kind, Norm) and view in vars(kind())
]


def _group_norms(theta, groups):
    return sum(cp.norm(cp.vec(theta[group], order="C")) for group in groups)


def _l1(theta, groups):
    return cp.sum(cp.abs(theta[np.concatenate(groups)]))


def _l2(theta, groups):
    return cp.sum_squares(theta[np.concatenate(groups)]) / 2


PENALTIES = {
    "l2": _l2,
    "l1": _l1,
    "elastic_net": lambda *args: RATIO * _l1(*args) + (1 - RATIO) * _l2(*args),
    "group_lasso": _group_norms,
}
NORMS = PENALTIES | {"l2": lambda theta, groups: _group_norms(theta, [np.concatenate(groups)])}


@dataclass
class Case:
    loss: str
    regularizer: str | None
    view: str | None
    X: np.ndarray
    y: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    intercept: bool
    is_sparse: bool
    excluded: list
    groups: list
    strength: float
    radius: float

    @classmethod
    def draw(cls, loss, regularizer, view, seed, shape=None, outputs=None, is_sparse=None):
        rng = np.random.default_rng([seed, *f"{loss}{regularizer}{view}".encode()])
        wide = regularizer is not None and rng.random() < 0.3
        rows, columns = shape or ((20, 30) if wide else (rng.integers(70, 120), rng.integers(3, 7)))
        if outputs is None and loss != "softmax":
            outputs = rng.choice([1, 1, 3])
        X, y, targets = sample(loss, rng, rows, columns, outputs)
        X = (X + rng.normal(size=columns) / 2) * (rng.random(X.shape) < rng.choice([0.5, 1]))
        X *= np.exp(rng.normal(size=columns) * rng.choice([0, 1]))
        excluded = [0] if rows > 50 and rng.random() < 0.4 else []
        penalized = rng.permutation(np.arange(len(excluded), columns))
        groups = [list(map(int, part)) for part in np.array_split(penalized, len(penalized) // 2)]
        return cls(
            *(loss, regularizer, view, X, y, targets),
            weights=rng.uniform(0.2, 3, rows) if rng.random() < 0.5 else np.ones(rows),
            intercept=bool(rng.random() < 0.7),
            is_sparse=rng.random() < 0.4 if is_sparse is None else is_sparse,
            excluded=excluded,
            groups=groups,
            strength=10 ** rng.uniform(-3, -0.5),
            radius=10 ** rng.uniform(-1, 0.7),
        )

    def piece(self):
        if self.regularizer is None:
            return None
        number = self.radius if self.view == "radius" else self.strength
        if self.view == "prior_scale":
            number = (self.strength * len(self.weights)) ** {"l2": -0.5, "l1": -1}[self.regularizer]
        more = {"elastic_net": {"l1_ratio": RATIO}, "group_lasso": {"groups": self.groups}}
        arguments = {self.view: number} | more.get(self.regularizer, {})
        return REGULARIZERS[self.regularizer](exclude=self.excluded, **arguments)

    def fit(self, **arguments):
        hypothesis = mr.Linear(intercept=self.intercept)
        model = estimator_for(self.loss, hypothesis=hypothesis, regularizer=self.piece())
        if isinstance(model, mr.Classifier) and self.loss == "logistic":
            model.set_params(multiclass="ova")
        X = sparse.csr_array(self.X) if self.is_sparse else self.X
        return model.set_params(**arguments).fit(X, self.y, sample_weight=self.weights)

    def penalty(self, theta):
        if self.view in (None, "radius"):
            return cp.Constant(0)
        return self.strength * PENALTIES[self.regularizer](theta, self.groups)

    def norm(self, theta):
        return NORMS[self.regularizer](theta, self.groups)

    def objective(self, model):
        loss = mean_loss(self.loss, model, self.X, self.targets, self.weights)
        return loss + self.penalty(cp.Constant(weights_of(model))).value

    def optimum(self):
        limit = (lambda theta: self.norm(theta) <= self.radius) if self.view == "radius" else None
        with warnings.catch_warnings(action="ignore"):
            arguments = self.penalty, self.weights, self.intercept, limit
            return cvxpy_optimum(self.loss, self.X, self.targets, *arguments)[0]

    def check(self, model, optimum):
        """The reported objective is the model's own, its gap is true, and a constraint holds."""
        result, slack = model.result_, 1e-7 * (1 + abs(optimum))
        assert np.isclose(result.objective, self.objective(model), rtol=1e-9, atol=1e-12)
        assert optimum - slack <= result.objective <= optimum + result.gap + slack
        if self.view == "radius":
            assert self.norm(cp.Constant(weights_of(model))).value <= self.radius * (1 + 1e-12)
