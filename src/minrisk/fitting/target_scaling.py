"""Target standardisation: trains on (y − μ) / σ, and puts μ and σ back into the last layer.

One learning rate then suits targets in any unit. The penalties are scaled as the loss is.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from minrisk import autodiff as ad
from minrisk.hypotheses import Hypothesis, Parameters
from minrisk.linalg.rows import Rows
from minrisk.losses import Loss
from minrisk.losses.base import FunctionLoss, weighted_mean
from minrisk.problem import Controls, Problem, Solution
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import DivergenceError
from minrisk.solvers import Solver

# Under a robust loss, targets count towards their unit up to this many typical deviations.
WINSOR_LIMIT = 10.0
# Targets are on another scale if their unit has changed by more than this factor.
MAX_SCALE_CHANGE = 4.0
SAMPLE_ROWS = 100_000


def solve_standardised(problem: Problem, solver: Solver, controls: Controls) -> Solution:
    """For a loss of the residual. The result is in the targets' unit, or the mean of several."""
    rows, regularization = _detrended(problem), problem.regularization
    warm_start = controls.warm_start
    resumed = warm_start.progress and warm_start.progress.units
    offset, spread = resumed or _location_and_scale(problem, rows)
    unit = np.where(spread > 0, spread, 1.0)
    loss, factor = _in_units(problem.loss, unit)
    penalties = tuple(penalty.scaled(1 / factor) for penalty in regularization.penalties)
    standardised = replace(
        problem,
        hypothesis=_with_scaled_trend(problem.hypothesis, 1 / unit),
        loss=loss,
        penalty=problem.penalty.scaled(1 / factor),
        regularization=replace(regularization, penalties=penalties),
        rows=rows.with_targets(lambda y: (y - offset) / unit),
        output_unit=float(unit[0]),
    )

    def report(done: int, planned: int | None, objective: float) -> None:
        controls.report(done, planned, objective * factor)

    starts = tuple(_with_last_layer(one, 1 / unit, -offset / unit) for one in warm_start.members)
    scaled = replace(controls, report=report, warm_start=replace(warm_start, members=starts))
    try:
        solution = solver.solve(standardised, scaled)
    except DivergenceError as error:
        error.history = {name: values * factor for name, values in error.history.items()}
        raise
    # A constant target is then predicted exactly, unless other rows are still to come.
    scale = unit if resumed or controls.one_epoch or not problem.allows_zero else spread
    first, *rest = (_with_last_layer(member, scale, offset) for member in solution.members)
    history = {name: values * factor for name, values in solution.result.history.items()}
    result = replace(solution.result, objective=solution.result.objective * factor, history=history)
    progress = solution.progress and replace(solution.progress, units=(offset, unit))
    solution = replace(solution, parameters=first, other_members=tuple(rest))
    chosen = solution.hypothesis and _with_scaled_trend(solution.hypothesis, unit)
    return replace(solution, result=result, progress=progress, hypothesis=chosen)


def has_scale_changed(problem: Problem, units: tuple[Array, Array]) -> bool:
    """Whether the targets are too far from those of an earlier fit to go on in its `units`."""
    (offset, unit), own_spread = units, _location_and_scale(problem, problem.rows)[1]
    centre, spread = _location_and_scale(problem, _detrended(problem))
    grown = np.maximum(spread, np.abs(centre - offset)) > MAX_SCALE_CHANGE * unit
    return bool((grown | (MAX_SCALE_CHANGE * own_spread < unit)).any())


def _detrended(problem: Problem) -> Rows:
    trend = problem.hypothesis.trend
    return problem.rows if trend is None else problem.rows.minus(trend)


def _with_scaled_trend(hypothesis: Hypothesis, factor: Array) -> Hypothesis:
    if hypothesis.trend:
        trend, hypothesis = hypothesis.trend.scaled(factor), copy(hypothesis)
        hypothesis.trend = trend
    return hypothesis


def _location_and_scale(problem: Problem, rows: Rows) -> tuple[Array, Array]:
    sample = (rows.select_columns(np.arange(0)) if rows.is_streamed else rows).sample(SAMPLE_ROWS)
    y, normalised_weights = sample.y, sample.normalised_weights
    y = y if problem.loss.quadratic else winsorised(y)
    offset = weighted_mean(y, normalised_weights) * problem.hypothesis.intercept
    variances = normalised_weights @ np.square(y - offset)
    norms = problem.constraints or problem.regularization.max_norm
    # A norm measures all of the last layer in one unit.
    if norms or not all(one.is_flat and one.has_kernels for one in problem.penalties):
        variances[:] = variances.mean()
    return offset, np.sqrt(variances)


def winsorised(y: Array) -> Array:
    """For a robust loss, under which a few outliers must not shrink all others to nothing."""
    median = np.median(y, axis=0)
    limit = WINSOR_LIMIT * np.quantile(np.abs(y - median), 0.75, axis=0)
    return np.where(limit > 0, np.clip(y, median - limit, median + limit), y)


def _in_units(loss: Loss, unit: Array) -> tuple[Loss, float]:
    """The loss for standardised targets, and the factor that restores its values."""
    if loss.degree is not None:
        return loss.in_units(unit), float(np.mean(unit**loss.degree))
    errors = np.array([-unit, 0 * unit, unit])
    values = loss.values(np.zeros_like(errors), errors).mean(axis=1)
    rise = float(values[[0, 2]].mean() - values[1])
    factor = rise if 0 < rise < np.inf else 1.0

    def scaled(y: ad.Node, z: ad.Node) -> ad.Node:
        return loss.graph(y * unit, z * unit) / factor

    return FunctionLoss(scaled), factor


def _with_last_layer(parameters: Parameters, factor: Array, shift: Array) -> Parameters:
    """The model whose scores are `factor` times these, plus `shift`."""
    weights, biases = factor * parameters.output_weights, factor * parameters.output_biases + shift
    return parameters.with_output_layer(weights, biases)
