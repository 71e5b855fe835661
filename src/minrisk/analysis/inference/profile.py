"""Profile intervals and likelihood-ratio tests, from Firth's penalized likelihood.

The profile at `t` is the least objective among the weights whose term equals `t`. The penalty stays
that of the whole model. Twice the profile's rise is taken as χ², which gives the test at `t = 0`
and the interval's ends (Heinze and Schemper, 2002, "A solution to the problem of separation in
logistic regression"). Its root is nearly straight in `t`, so Newton's method finds an end quickly.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from minrisk.fitting.setup import Setup
from minrisk.runtime.arrays import Array, Matrix
from minrisk.solvers.firth.newton import Descent, descend, lowest
from minrisk.solvers.firth.objective import PenalizedLikelihood, Point

# So many terms get a profile, and more while their number times a step's cost is within the budget.
MIN_TERMS, BUDGET = 4, 1e9
# Up to this cost of a step, further starts are tried at each end and at 0.
MAX_RESTART_COST = 2e5
MAX_STEPS = 60
# One more Newton step follows each of these, and about squares them.
DESCENT_TOLERANCE, ROOT_TOLERANCE = 1e-7, 1e-4


@dataclass(frozen=True)
class ProfileLikelihood:
    """Around a fit's `point`. `jacobian` maps its coordinates to theta in the user's units."""

    point: Point
    jacobian: Array

    @classmethod
    def of(cls, setup: Setup, theta: Array, to_user: Matrix) -> "ProfileLikelihood":
        """`theta` is in the solver's units."""
        rows = setup.problem.rows
        objective = PenalizedLikelihood.of(setup.problem, setup.task.sample_size)
        coordinates = objective.basis.T @ rows.rmatvec(rows.matvec(theta))[:, 0]
        return cls(objective.at(coordinates), to_user @ objective.basis)

    @property
    def squared_decrement(self) -> float:
        """Newton's, of the mean objective. It is 0 at the fit's own rows."""
        if not np.isfinite((point := self.point).value):
            return np.inf
        return float(np.square(point.gradient @ point.root).sum() / point.objective.count)

    def statistic(self, combinations: Matrix) -> float:
        """The penalized likelihood-ratio χ², that some independent combinations of theta are 0."""
        return self._rise(self._null(np.asarray(combinations @ self.jacobian)))

    def table(self, combinations: Matrix, is_wanted: Array, level: float) -> Array:
        """For each: the lower and upper end, and the p-value. They are NaN without a profile."""
        terms, found = (
            np.asarray(combinations @ self.jacobian),
            np.full((len(is_wanted), 3), np.nan),
        )
        radius = float(ndtri((1 + level) / 2))
        for k in self._affordable(terms, np.flatnonzero(is_wanted)):
            null = self._null(terms[[k]])
            ends = [self._end(terms[k], side, radius, self.point) for side in (-1, 1)]
            # A profile can fall again. The interval then reaches past a 0 that is not rejected.
            if null and self._rise(null) < radius**2 and ends[0] * ends[1] > 0:
                is_upper = bool(ends[1] < 0)
                ends[is_upper] = self._end(terms[k], 2 * is_upper - 1, radius, null.point)
            found[k] = *ends, chdtrc(1, self._rise(null))
        return found

    def _affordable(self, terms: Array, wanted: Array) -> Array:
        """Wald's interval is worst for a term whose information comes from few events."""
        point = self.point
        if len(wanted) <= (count := max(MIN_TERMS, int(BUDGET / point.objective.cost))):
            return wanted
        directions = terms[wanted] @ point.root
        moves = point.whitened @ (directions.T / np.linalg.norm(directions, axis=1))
        return np.asarray(wanted[np.argsort(-point.weights @ np.square(moves * moves))[:count]])

    def _rise(self, descent: Descent | None) -> float:
        return max(2 * (descent.point.value - self.point.value), 0.0) if descent else np.nan

    def _null(self, fixed: Array) -> Descent | None:
        found = _follow(self.point, fixed, np.zeros(len(fixed)))
        return found and self._lowest(found, fixed)

    def _lowest(self, found: Descent, fixed: Array) -> Descent:
        return lowest(found, fixed) if self.point.objective.cost <= MAX_RESTART_COST else found

    def _end(self, term: Array, side: int, radius: float, point: Point) -> float:
        """Newton's method within a bracket of distances, outwards from a point of the interval."""
        fixed, estimate = side * term[None], side * term @ self.point.coordinates
        inner, outer = float(side * term @ point.coordinates - estimate), np.inf
        distance, last_inside = inner + radius * np.linalg.norm(term @ self.point.root), point
        for _ in range(MAX_STEPS):
            if not (found := _follow(point, fixed, np.array([estimate + distance]))):
                break
            is_close = abs(self._rise(found) ** 0.5 - radius) < ROOT_TOLERANCE
            if is_close and (lower := self._lowest(found, fixed)) is not found:
                found, outer, is_close = lower, np.inf, False
            point, root = found.point, self._rise(found) ** 0.5
            slope = point.gradient @ _tangent(point, fixed, np.ones(1))
            step = (radius - root) * root / slope if slope > 0 and root else np.inf
            if is_close:
                return float(side * (estimate + distance + np.nan_to_num(step, posinf=0.0)))
            if root < radius:
                # A bracket that closes short of the end had its outer side at a higher minimum.
                is_closed = outer < min(distance + step, (1 + ROOT_TOLERANCE) * distance)
                inner, outer, last_inside = distance, np.inf if is_closed else outer, point
            else:
                outer = distance
            if inner < distance + step < min(outer, 3 * distance):
                distance += step
            else:
                distance, point = min((inner + outer) / 2, 3 * distance), last_inside
        return np.nan


def _follow(point: Point, fixed: Array, values: Array) -> Descent | None:
    """The minimum at which the `fixed` combinations have these values, or None if none is found.

    It goes in stages, each as long as the objective stays near its quadratic model.
    """
    share = 1.0
    for _ in range(MAX_STEPS):
        step = share * _tangent(point, fixed, values - fixed @ point.coordinates)
        trial = point.objective.at(point.coordinates + step)
        predicted = abs(point.gradient @ step) + step @ point.information @ step / 2
        if not trial.value <= point.value + 4 * predicted + 10:
            share /= 2
            continue
        descent = descend(trial, fixed, tol=DESCENT_TOLERANCE)
        if share == 1:
            return descent if descent.has_converged else None
        point, share = descent.point, 2 * share
    return None


def _tangent(point: Point, fixed: Array, changes: Array) -> Array:
    """The shortest step, in standard errors, that changes the `fixed` combinations by so much."""
    return np.asarray(point.root @ np.linalg.lstsq(fixed @ point.root, changes)[0])
