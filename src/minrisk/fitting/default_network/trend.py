"""A linear trend by ridge regression. The networks learn its residuals, as in boosting.

Their inputs are bounded, so only the trend extrapolates. It is `θ·clip(x, low, high)`: each column
is winsorised unless its effect is shown to stay linear in its tails. The strength is chosen by
leave-one-out cross-validation (Allen, 1974), or on folds if the rows are dependent.
"""

from dataclasses import replace

import numpy as np

from minrisk.fitting.default_network.preprocessing import masked_range
from minrisk.fitting.target_scaling import winsorised
from minrisk.fitting.tuning.leave_one_out import LeaveOneOut
from minrisk.hypotheses import Linear, Trend
from minrisk.linalg.rows import Rows
from minrisk.losses import Huber, Loss
from minrisk.losses.regression import Squared
from minrisk.problem import Controls, Problem, Split
from minrisk.regularizers import Penalty
from minrisk.runtime.arrays import Array, as_dense
from minrisk.solvers.convex.dispatch import minimise
from minrisk.tables.dataset.splits import sample_rows

MAX_COLUMNS, SAMPLE_ENTRIES, MIN_ROWS = 512, 2**22, 10
# Each column's tails are this share of the rows at either end.
TAIL_SHARE = 0.03
# The trend extends into the tails if it explains this share of the target's variance, or if what it
# explains in the tails is this share of what it leaves unexplained.
LINEAR_R2, MIN_TAIL_RATIO = 0.95, 0.5
# Otherwise a single column does, if its tails hold this share of its variance, their squared
# t-statistic is this large, and its slope changes by less than this share.
HEAVY_TAIL_SHARE, MIN_T_SQUARED, MAX_SLOPE_CHANGE = 0.25, 50.0, 0.4
# That must also hold without this many of the farthest rows, any of which could fake a slope.
LEVERAGE_ROWS = 3
# On fewer rows than this, a trend that is flat in the tails helps in any case.
FEW_ROWS = 1000
# With more rows for each slope, the trend fits its own rows hardly better than new ones.
ROWS_PER_SLOPE = 200
# Outliers would call for a strong ridge, so it is tuned again without them, up to so many times.
WINSOR_ROUNDS = 2


def fit_trend(rows: Rows, is_real: Array, loss: Loss, splits: list[Split]) -> Trend | None:
    """The trend, if the rows show that it holds in the tails, or if they are few."""
    narrow = rows.columns <= MAX_COLUMNS and not rows.design.is_sparse
    columns = np.flatnonzero(is_real | narrow)
    if not 0 < len(columns) <= MAX_COLUMNS or rows.count < MIN_ROWS:
        return None
    sampled = sample_rows(rows.count, SAMPLE_ENTRIES // len(columns))
    sample = rows.select_rows(sampled)
    splits = [(np.isin(sampled, train), np.isin(sampled, test)) for train, test in splits]
    X = as_dense(sample.X[:, columns], np.float64)
    spread = sample.y.std(axis=0)
    sample = sample.with_targets(lambda y: y / np.where(spread > 0, spread, 1.0))
    lows, highs = masked_range(X, TAIL_SHARE)
    lows[~is_real[columns]], highs[~is_real[columns]] = -np.inf, np.inf
    core = np.clip(X, lows, highs)

    slopes, mse, residuals = _ridge(sample, X, loss, splits)
    in_tails = float((sample.normalised_weights @ np.square((X - core) @ slopes)).sum())
    unbounded = np.ones(len(columns), dtype=bool)
    if mse > (1 - LINEAR_R2) * rows.outputs and in_tails < MIN_TAIL_RATIO * mse:
        heavy = (X - core).var(axis=0) > HEAVY_TAIL_SHARE * X.var(axis=0)
        unbounded[:] = False
        for j in np.flatnonzero(heavy):
            by_leverage = np.argsort(np.abs(X[:, j] - core[:, j]))
            unbounded[j] = all(
                _is_linear_in_tails(X[used, j], core[used, j], slopes[j], residuals[used])
                for used in (by_leverage, by_leverage[:-LEVERAGE_ROWS])
            )
        if rows.count < FEW_ROWS:
            slopes = _ridge(sample, np.where(unbounded, X, core), loss, splits)[0]
        elif unbounded.any():
            slopes[~unbounded] = 0
        else:
            return None
    lows[unbounded], highs[unbounded] = -np.inf, np.inf
    return Trend(columns, lows, highs, slopes * spread)


def out_of_fold_change(
    trend: Trend, problem: Problem, splits: list[Split], are_related: bool
) -> Array:
    """How the trend of the held-out rows changes if each fold fits it to its training rows."""
    rows, changes = problem.rows, []
    if rows.count > ROWS_PER_SLOPE * len(trend.columns):
        return np.zeros((1, rows.outputs))
    X, is_used = (
        as_dense(trend.clipped(rows.X), np.float64),
        trend.slopes.any(axis=1, keepdims=True),
    )
    for training, held_out in splits:
        inner = [(np.isin(training, a), np.isin(training, b)) for a, b in splits] * are_related
        slopes = _ridge(rows.select_rows(training), X[training], problem.loss, inner)[0]
        changes.append((X[held_out] - X[training].mean(axis=0)) @ (slopes * is_used - trend.slopes))
    return np.vstack(changes)


def extrapolation(trend: Trend, model: Trend, rows: Rows, is_real: Array) -> tuple[Trend, Array]:
    """What the `trend` adds beyond the rows' range where the `model` levels off, and its intercept.

    It is `θ·(x − clip(x, least, greatest))`, for the columns that the trend leaves unbounded.
    """
    is_linear = np.isinf(trend.lows) & is_real[trend.columns]
    is_linear &= ~np.isin(trend.columns, model.columns[np.isinf(model.lows)])
    columns, slopes = trend.columns[is_linear], trend.slopes[is_linear]
    lows, highs = masked_range(rows.X[:, columns])
    far = np.full(len(columns), np.inf)
    tails = Trend(columns, -far, lows, slopes), Trend(columns, highs, far, slopes)
    return Trend.total(tails), -(lows + highs) @ slopes


def _is_linear_in_tails(column: Array, core: Array, slopes: Array, residuals: Array) -> bool:
    """Whether a column's effect is significant, with the same slope in its core and its tails."""
    parts = np.column_stack([core, column - core])
    effects = residuals + np.outer(column, slopes)
    fitted = np.linalg.lstsq(parts - parts.mean(axis=0), effects)[0]
    t_squared = len(column) * parts[:, 1].var() * np.sum(slopes**2) / residuals.var(axis=0).sum()
    is_stable = np.linalg.norm(fitted - slopes) < MAX_SLOPE_CHANGE * np.linalg.norm(slopes)
    return bool(t_squared > MIN_T_SQUARED and is_stable)


def _ridge(rows: Rows, X: Array, loss: Loss, splits: list[Split]) -> tuple[Array, float, Array]:
    """The slopes, the mean squared error on rows left out, and the residuals."""
    centers, scales = X.mean(axis=0), X.std(axis=0)
    is_indicator = ((X == 0) | (X == 1)).all(axis=0)
    scales[is_indicator | (scales <= 1e-9 * np.abs(centers))] = 1.0
    shape = Penalty(np.zeros(X.shape[1], dtype=bool), l2=1.0)
    problem = Problem(Linear(), Squared(), shape, rows.with_columns((X - centers) / scales))
    whole = problem.rows
    theta, mse = _tuned_ridge(problem, rows.y, loss, splits)
    for _ in range(0 if loss.quadratic else WINSOR_ROUNDS):
        # Residuals are cut, and not targets, since a far target that is explained is no outlier.
        residuals = rows.y - whole.matvec(theta)
        if not (excess := residuals - winsorised(residuals)).any():
            break
        theta, mse = _tuned_ridge(problem, rows.y - excess, loss, splits)
    return theta[:-1] / scales[:, None], mse, rows.y - whole.matvec(theta)


def _tuned_ridge(
    problem: Problem, y: Array, loss: Loss, splits: list[Split]
) -> tuple[Array, float]:
    """The weights and the mean squared error, at the strength that suits the targets `y`."""
    whole = problem.rows
    problem = replace(problem, rows=Rows(whole.design, y))
    # The error is reported for targets that are as spread out as the whole ones.
    inflation = whole.y.var(axis=0).sum() / (y.var(axis=0).sum() or 1.0)
    strengths, losses, _ = LeaveOneOut(problem).losses(10.0 * whole.columns)
    if usable := [split for split in splits if all(part.any() for part in split)]:
        by_fold = [_held_out_losses(problem.rows, strengths, *split) for split in usable]
        losses = np.mean(by_fold, axis=0)
    best = int(np.argmin(np.nan_to_num(losses, nan=np.inf)))
    problem = problem.penalized(problem.penalty.scaled(strengths[best]))
    theta = minimise(problem, Controls()).theta
    delta = float(np.median(np.abs(whole.matvec(theta) - whole.y)))
    if not loss.quadratic and delta > 0:
        # Whoever chose a robust loss does not want outliers to tilt the trend.
        theta = minimise(replace(problem, loss=Huber(delta), rows=whole), Controls(), theta).theta
    return theta, 2 * float(inflation * losses[best])


def _held_out_losses(rows: Rows, strengths: Array, training: Array, held_out: Array) -> Array:
    """The held-out loss of ridge regression at each strength, from one eigendecomposition."""
    weights = rows.normalised_weights[training] / rows.normalised_weights[training].sum()
    X, y = (values - weights @ values[training] for values in (rows.X, rows.y))
    weighted = X[training].T * weights
    eigenvalues, axes = np.linalg.eigh(weighted @ X[training])
    moments, rotated = axes.T @ (weighted @ y[training]), X[held_out] @ axes
    fits = (rotated @ (moments / (eigenvalues[:, None] + strength)) for strength in strengths)
    errors = [np.square(y[held_out] - fit).sum(axis=1) for fit in fits]
    return np.asarray(np.average(errors, axis=1, weights=rows.normalised_weights[held_out]) / 2)
