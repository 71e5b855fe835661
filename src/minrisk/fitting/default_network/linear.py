"""The linear model of a blend: L2-regularized, with its strength chosen by cross-validation.

The folds and the fit to all rows follow one path of falling strengths together, until the held-out
loss rises. Under a loss that is not smooth and convex, least squares stands in.
"""

from dataclasses import dataclass, replace

import numpy as np

from minrisk.fitting.default_network.least_squares import LeastSquares
from minrisk.fitting.default_network.preprocessing import masked_range
from minrisk.fitting.tuning.batched_paths import BatchedPaths
from minrisk.hypotheses import Linear, Trend
from minrisk.linalg.rows import Rows
from minrisk.losses.regression import Squared
from minrisk.problem import Controls, Problem, Split
from minrisk.regularizers import Penalty
from minrisk.runtime.arrays import Array, Matrix
from minrisk.solvers.convex.exact import Exact
from minrisk.solvers.convex.strength_range import strength_range

# Each strength is this share of the one before. The path ends when the held-out loss has come
# down, and a step gains less than this share of the null model's.
STEP, MAX_STEPS, MIN_GAIN = 10**-0.5, 24, 1e-3
# The path starts this far below the strength that leaves almost no weight.
START = 0.01
# The Newton steps at each strength, which follow on from those before.
MAX_ITERATIONS = 8


@dataclass(frozen=True)
class LinearFit:
    """The `model` of all rows, and for each of the `splits` the weights with the intercept last.

    `X` has the rows as the model clips them.
    """

    model: Trend
    intercept: Array
    X: Matrix
    splits: list[Split]
    thetas: list[Array]

    def out_of_fold(self, columns: Array | None = None) -> Array:
        """Each row's score, or the part that some columns give. It is 0 if no split has the row."""
        X, scores = self.X, np.zeros((self.X.shape[0], len(self.intercept)))
        X = X if columns is None else X[:, columns]
        for (_, held_out), theta in zip(self.splits, self.thetas, strict=True):
            is_whole = columns is None
            scores[held_out] = X[held_out] @ theta[slice(-1) if is_whole else columns]
            scores[held_out] += is_whole * theta[-1]
        return scores


def linear_cost(rows: Rows, folds: int) -> float:
    """The multiplications of one product with the weights of all folds."""
    return rows.count * rows.columns * rows.design.density * rows.outputs * (folds + 1)


def fit_linear(surrogate: LeastSquares, bounded: Array, splits: list[Split]) -> LinearFit | None:
    """The `bounded` columns count only within their training range. None if nothing varies."""
    stated, rows = surrogate.problem, surrogate.problem.rows
    lows, highs = np.outer([-np.inf, np.inf], np.ones(rows.columns))
    lows[bounded], highs[bounded] = masked_range(rows.X[:, bounded])
    model = Trend(np.arange(rows.columns), lows, highs, np.empty(0))
    rows = rows.with_columns(X := model.clipped(rows.X))
    ridge = Penalty(np.zeros(rows.columns, bool), l2=1.0)
    problem = Problem(Linear(), stated.loss, ridge, rows)
    if not (is_exact := _has_path(surrogate)):
        problem = Problem(Linear(), Squared(), ridge, Rows(rows.design, surrogate.targets))
    if not problem.null > 0 or (thetas := _best_on_path(problem, splits)) is None:
        return None
    fit = LinearFit(model, thetas[-1][-1], X, splits, thetas[:-1])
    if not is_exact:
        held_out = np.concatenate([fold for _, fold in splits])
        factor, shift = surrogate.line_search(held_out, fit.out_of_fold()[held_out])
        thetas = [np.vstack([factor * one[:-1], factor * one[-1] + shift]) for one in thetas]
    whole = thetas.pop()
    return replace(fit, model=replace(model, slopes=whole[:-1]), intercept=whole[-1], thetas=thetas)


def _has_path(surrogate: LeastSquares) -> bool:
    """Standardised, a robust loss has a parameter for each output, and folds cannot share those."""
    problem, loss = surrogate.problem, surrogate.problem.loss
    if surrogate.is_residual and not loss.quadratic and problem.rows.outputs > 1:
        return False
    is_smooth = Exact.accepts(Linear(), loss) and loss.smooth
    return is_smooth and bool(np.isfinite(problem.best_intercept).all())


def _best_on_path(problem: Problem, splits: list[Split]) -> list[Array] | None:
    """The weights of each split and then of all rows, at the best strength."""
    rows, span = problem.rows, strength_range(problem, problem.penalty)
    trainings = [training for training, _ in splits] + [np.arange(rows.count)]
    paths = BatchedPaths(problem, trainings, Controls(1e-3, MAX_ITERATIONS))
    parts = [(rows.X[fold], rows.y[fold], rows.normalised_weights[fold]) for _, fold in splits]
    share = sum(weights.sum() for *_, weights in parts) / rows.design.total
    best, least, last_gain = None, np.inf, np.inf
    for step, strength in enumerate(START * span.largest * STEP ** np.arange(MAX_STEPS)):
        thetas = [fit.theta for fit in paths.solve(strength)]
        paths.forget_above(strength)
        losses = (
            (weights @ problem.loss.values(y, X @ theta[:-1] + theta[-1])).sum()
            for (X, y, weights), theta in zip(parts, thetas, strict=False)
        )
        gain = least - (loss := sum(losses) / share)
        if gain > 0:
            best, least = thetas, loss
        is_level = gain < min(last_gain, MIN_GAIN * min(problem.null, loss - problem.floor))
        if not gain > 0 or (step > 1 and is_level):
            break
        last_gain = gain
    return best
