"""The random convex problems, with random bounds on their weights."""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import minrisk as mr
from convex_cases import Case
from problems import cvxpy_optimum, weights_of

# Open, one-sided, around 0, away from 0, fixed, and far away.
INTERVALS = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (-0.1, 0.2), (0.05, np.inf)]
INTERVALS += [(-0.3, -0.02), (0.03, 0.03), (0, 0), (-1e12, 1e12), (0, np.inf)]


@dataclass
class Bounded(Case):
    lower: np.ndarray = None
    upper: np.ndarray = None

    @classmethod
    def draw(cls, loss, regularizer, view, seed, **shape):
        case = super().draw(loss, regularizer, view, seed, **shape)
        rng = np.random.default_rng([seed, *f"{view}{regularizer}{loss}".encode()])
        case.lower, case.upper = rng.choice(INTERVALS, case.X.shape[1]).T[:, :, None]
        if view == "radius":
            least = np.clip(np.zeros((1, case.targets.shape[1])), case.lower, case.upper)
            case.radius = case.radius / 4 + case.norm(cp.Constant(least)).value
        return case

    def piece(self):
        bounds = mr.Bounds(*(dict(enumerate(side[:, 0])) for side in (self.lower, self.upper)))
        return [bounds, norm] if (norm := super().piece()) else bounds

    def optimum(self):
        def limit(theta):
            # The reference is spared the far bounds, which no optimum touches.
            slack = [theta[j] - at for j, at in enumerate(self.lower[:, 0]) if abs(at) < 1e9]
            slack += [at - theta[j] for j, at in enumerate(self.upper[:, 0]) if abs(at) < 1e9]
            if self.view == "radius":
                slack.append(cp.reshape(self.radius - self.norm(theta), 1, order="C"))
            return cp.hstack([*slack, np.ones(1)]) >= 0

        with warnings.catch_warnings(action="ignore"):
            arguments = self.penalty, self.weights, self.intercept, limit
            return cvxpy_optimum(self.loss, self.X, self.targets, *arguments)[0]

    def check(self, model, optimum):
        super().check(model, optimum)
        assert ((self.lower <= weights_of(model)) & (weights_of(model) <= self.upper)).all()
