"""Convex problems at the limits of float64, judged in many digits."""

import warnings
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
from scipy import sparse

from many_digits import Objective, exact
from minrisk.regularizers import REGULARIZERS, Bounds
from problems import estimator_for, is_regression, loss_named, sample, weights_of

NORMS = [None, "l2", "l1", "elastic_net", "group_lasso"]
TWISTS = ["dependent", "duplicate", "offset", "scale", "weights", "target", "outlier"]


@dataclass
class Verdict:
    status: str
    warning: str
    # As shares of the null objective: the gap, how far the model is above the best point that is
    # known, how far the bound is above it, and how far the reported objective is from the true one.
    gap: float
    distance: float
    overclaim: float
    misreport: float


@dataclass
class Nasty:
    loss: str
    norm: str | None
    X: np.ndarray
    y: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    strength: float
    excluded: list
    is_sparse: bool

    @classmethod
    def draw(cls, loss, norm, twists, seed, noise=None, rows=40):
        rng = np.random.default_rng([seed, *f"{loss}{norm}{twists}".encode()])
        X, y, targets = sample(loss, rng, rows, 4)
        weights, noise = np.ones(rows), noise or 10 ** rng.uniform(-12, -5)
        strength = 10 ** rng.uniform(-12, -2)
        if "dependent" in twists:
            X[:, 1] = X[:, 0] + rng.choice([0, 1]) * X[:, 2] + noise * X[:, 1]
            strength = (noise * 10 ** rng.uniform(-4, 0)) ** (2 if norm == "l2" else 1)
        elif "offset" in twists:
            X[:, 1] += 1 / noise
        if "outlier" in twists:
            X[rng.integers(rows), 3] = 10 ** rng.uniform(6, 16)
        if "scale" in twists:
            X *= 10 ** rng.uniform(-9, 9, 4)
        if "duplicate" in twists:
            X = np.column_stack([X, X[:, 0], np.full(rows, 7.0)])
        if "weights" in twists:
            weights = 10 ** (rng.uniform(0, 8, rows) + rng.uniform(-10, 20))
        if "target" in twists and is_regression(loss) and loss != "shares":
            has_no_link = loss_named(loss).link_name == "identity"
            y = y * 10 ** rng.uniform(0, 6) + has_no_link * 10 ** rng.uniform(3, 10)
            targets = y[:, None]
        excluded = [[], [], [0], [0, 1]][rng.integers(4)] if norm else []
        return cls(loss, norm, X, y, targets, weights, strength, excluded, rng.random() < 0.3)

    def objective(self):
        places = np.arange(self.X.shape[1] * self.targets.shape[1]).reshape(self.X.shape[1], -1)
        groups = [places[group].ravel() for group in self._groups()]
        if self.norm != "group_lasso":
            groups = [[place] for group in groups for place in group]
        l1, l2 = {None: (0, 0), "l2": (0, 1), "elastic_net": (0.5, 0.5)}.get(self.norm, (1, 0))
        strengths = l1 * self.strength, l2 * self.strength
        return Objective(self.loss, self.X, self.targets, self.weights, *strengths, groups)

    def fit(self, radius=None, bounds=None, **arguments):
        number = {"strength": self.strength} if radius is None else {"radius": radius}
        more = {"elastic_net": {"l1_ratio": 0.5}, "group_lasso": {"groups": self._groups()}}
        regularizer = self.norm and REGULARIZERS[self.norm](
            exclude=self.excluded, **number, **more.get(self.norm, {})
        )
        if bounds:
            regularizer = [regularizer, bounds] if regularizer else bounds
        model = estimator_for(self.loss, regularizer=regularizer, **arguments)
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.fit(sparse.csr_array(self.X) if self.is_sparse else self.X, self.y, self.weights)
        return model, " ".join(str(warning.message) for warning in caught)

    def judge(self, constrained=False, bounded=False, **arguments):
        """If `constrained`, the radius is the norm of the penalized problem's minimiser."""
        objective, shares = self.objective(), self.weights / self.weights.sum()
        loss = loss_named(self.loss)
        constant = loss.best_constant(self.targets, shares)
        start = exact(np.vstack([np.zeros((self.X.shape[1], len(constant))), constant]))
        null = float(objective(start)) - (shares @ loss.floor(self.targets)).sum()
        best, measure, radius = objective.minimiser(start, null), objective, None
        if constrained:
            norms, squares = objective.norms(best)
            radius = float(squares.sqrt() if self.norm == "l2" else norms) * (1 + 1e-15)
            measure = objective.mean_loss
        if bounded:
            best, arguments["bounds"] = self._within_signs(best, start, null)
        model, warning = self.fit(radius, **arguments)
        result = model.result_
        reached = measure(exact(np.vstack([weights_of(model), np.ravel(model.intercept_)])))
        lowest, reported = min(reached, measure(best)), Decimal(result.objective)
        gap = Decimal(result.gap)
        numbers = gap, reached - lowest, reported - gap - lowest, abs(reported - reached)
        return Verdict(result.status, warning, *(float(number) / null for number in numbers))

    def _within_signs(self, best, start, null):
        """The optimum without the last column, and bounds under which that is the optimum."""
        last = self.X.shape[1] - 1
        narrow = replace(self, X=self.X[:, :last]).objective().minimiser(start[1:], null)
        signs = [1 if weight > 0 else -1 for weight in (*narrow[:last, 0], -best[last, 0])]
        sides = ({j: 0 for j, sign in enumerate(signs) if sign == side} for side in (1, -1))
        return np.insert(narrow, last, Decimal(0), axis=0), Bounds(*sides)

    def _groups(self):
        penalized = [j for j in range(self.X.shape[1]) if j not in self.excluded]
        return [penalized[start : start + 2] for start in range(0, len(penalized), 2)]
