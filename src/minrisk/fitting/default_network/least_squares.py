"""Least squares in place of any loss, as in a step of gradient boosting.

A model `f` is fitted to the negative gradient of the loss at the best constant, and its scores are
then `a·f + b`, for the `a` and `b` that minimise the loss on held-out rows. See Friedman (2001),
"Greedy Function Approximation". For classes that is Platt scaling of a least-squares classifier.
"""

import numpy as np
from scipy.optimize import minimize

from minrisk.fitting.target_scaling import winsorised
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array

# The gradients of numeric targets are winsorised at this many deviations.
MAX_DEVIATIONS = 6.0


def negative_gradients(problem: Problem) -> Array:
    """For each row, at the best constant."""
    rows, constant = problem.rows, finite_intercept(problem)
    return -np.nan_to_num(problem.loss.slopes(rows.y, np.tile(constant, (rows.count, 1)))[1])


def finite_intercept(problem: Problem) -> Array:
    return np.nan_to_num(problem.best_intercept, posinf=0, neginf=0)


class LeastSquares:
    """The `targets` have the mean 0. Under a loss of the residual, they are the problem's own."""

    def __init__(self, problem: Problem, *, is_residual: bool, has_labels: bool) -> None:
        self.problem, self.is_residual, y = problem, is_residual, problem.rows.y
        weights = problem.rows.normalised_weights / problem.rows.design.total
        if not is_residual:
            y = negative_gradients(problem)
            y /= np.sqrt(np.mean(weights @ np.square(y))) or 1.0
            y = y if has_labels else np.clip(y, -MAX_DEVIATIONS, MAX_DEVIATIONS)
        elif not problem.loss.quadratic:
            y = winsorised(y)
        self.means = weights @ y
        self.targets = y - self.means

    def line_search(self, held_out: Array, fitted: Array) -> tuple[float, Array]:
        """The `a` and `b` for what was `fitted` to these rows."""
        loss, y = self.problem.loss, self.problem.rows.y[held_out]
        weights = self.problem.rows.normalised_weights[held_out]
        weights = weights / weights.sum()
        if self.is_residual:
            return 1.0, self.means + loss.best_constant(y - fitted - self.means, weights)
        constant = finite_intercept(self.problem)
        # A prior keeps `a` finite on separable classes, and many classes' `b` from overfitting.
        precisions = np.append(1.0, np.full(len(constant), len(constant))) * (weights @ weights)

        def objective(point: Array) -> tuple[float, Array]:
            factor = np.exp(point[0])
            values, slopes = loss.slopes(y, factor * fitted + constant + point[1:])
            gradient = np.append(factor * (weights @ (slopes * fitted)).sum(), weights @ slopes)
            value = (weights @ values).sum() + precisions @ np.square(point) / 2
            return float(value), gradient + precisions * point

        found = minimize(objective, np.zeros(len(precisions)), jac=True, method="L-BFGS-B").x
        return float(np.exp(found[0])), constant + found[1:]
