"""Least squares in place of any loss, as in a step of gradient boosting.

A model `f` is fitted to the negative gradient of the loss at the best constant, and its scores are
then `a·f + b`, for the `a` and `b` that minimise the loss on held-out rows. See Friedman (2001),
"Greedy Function Approximation". For classes that is Platt scaling of a least-squares classifier.
"""

from collections.abc import Callable

import numpy as np

from minrisk.fitting.target_scaling import winsorised
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array

# The gradients of numeric targets are winsorised at this many deviations.
MAX_DEVIATIONS = 6.0
# BFGS ends after so many steps, or when one gains less than this share of what all have gained.
MAX_STEPS, MIN_GAIN = 100, 1e-7
# A step is halved up to so many times, until it gains this share of what its slope predicts.
MAX_HALVINGS, ARMIJO = 30, 1e-4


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

        found = _bfgs(objective, np.zeros(len(precisions)))
        return float(np.exp(found[0])), constant + found[1:]


def _bfgs(objective: Callable[[Array], tuple[float, Array]], point: Array) -> Array:
    """A minimiser of a function of a few variables, which gives its value and its gradient.

    Nocedal and Wright (2006), Numerical Optimization, algorithm 6.1, with backtracking. It is here
    since `scipy.optimize` is slow to import.
    """
    first, gradient = objective(point)
    value, inverse = first, np.eye(len(point)) / (np.linalg.norm(gradient) or 1.0)
    for _ in range(MAX_STEPS):
        step = -inverse @ gradient
        for _ in range(MAX_HALVINGS):
            lower, next_gradient = objective(point + step)
            if lower < value + ARMIJO * (gradient @ step):
                break
            step /= 2
        else:
            break
        gain, change = value - lower, next_gradient - gradient
        point, value, gradient = point + step, lower, next_gradient
        if gain < MIN_GAIN * (first - value):
            break
        if (curvature := step @ change) > 0:
            image = inverse @ change / curvature
            inverse += np.outer(step, step) * (1 + change @ image) / curvature
            inverse -= np.outer(step, image) + np.outer(image, step)
    return point
