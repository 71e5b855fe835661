"""Estimates a loss's nuisance parameters φ, such as a dispersion or cut points, around a descent.

A descent needs φ held fixed, so this alternates θ ← argmin L(θ, φ) with the maximum likelihood step
φ ← argmin L(θ, φ), as `glm.nb` does for the negative binomial (Venables and Ripley, 2002, Modern
Applied Statistics with S).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from minrisk.hypotheses import Linear
from minrisk.linalg.rows import Rows
from minrisk.losses.estimable import Estimable
from minrisk.losses.shifted import Shifted, unshifted
from minrisk.problem import Controls, Problem, Solution
from minrisk.regularizers import Penalty
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.exact import Exact

SAMPLE_ROWS, SAMPLE_ENTRIES = 50_000, 2**24
# A descent is repeated if its scores call for parameters that differ by more than this factor.
MIN_CHANGE, MAX_CHANGE, MAX_DESCENTS = 1.25, 4.0, 3
LOOSE_CONTROLS = Controls(1e-5)


def solve_with_estimate(
    problem: Problem,
    descend: Callable[[Problem, Controls], Solution],
    controls: Controls,
    has_callback: bool,
) -> Solution:
    """A linear model gives the first parameters, and the scores of each descent the next."""
    assert problem.estimate is not None
    size = min(SAMPLE_ROWS, SAMPLE_ENTRIES // problem.rows.columns + 1)
    sample = problem.rows.sample(size)
    if sample.count > 2 * size:
        sample = sample.select_rows(np.random.default_rng(0).choice(sample.count, size, False))
    estimate = _pilot_estimate(problem, sample)
    for left in reversed(range(MAX_DESCENTS)):
        problem = problem.with_estimate(estimate)
        solution = descend(replace(problem, estimate=None), replace(controls, calls_back=False))
        rows, scores = _scored_rows(problem, solution, sample)
        proposal = _maximise_likelihood(
            problem, rows, scores if rows.outputs == 1 else scores[:, :0], scores
        )
        change = proposal.log_parameters - estimate.log_parameters
        if not (left and np.abs(change).max(initial=0.0) > np.log(MIN_CHANGE)):
            break
        # Towards a parameter of 0, the loss hardly changes.
        if estimate.at_zero() and _gain(proposal, estimate, rows, scores) < 1e-4:
            break
        estimate = proposal.with_log_parameters(
            estimate.log_parameters + np.minimum(change, np.log(MAX_CHANGE))
        )
    if has_callback and controls.calls_back:
        # Only now is it known which descent is the last, so that one is repeated for the callback.
        solution = descend(replace(problem, estimate=None), controls)
        rows, scores = _scored_rows(problem, solution, sample)
    final = _maximise_likelihood(problem, rows, scores[:, :0], scores)
    gain = _gain(final, estimate, rows, scores, normalised=False)
    result = replace(solution.result, objective=solution.result.objective - gain)
    return replace(solution, estimate=final, result=result)


def _pilot_estimate(problem: Problem, sample: Rows) -> Estimable:
    sample = sample.with_columns(sample.X.astype(np.float64, copy=False))
    linear = replace(problem, rows=sample, hypothesis=Linear())
    if not problem.hypothesis.is_linear or Exact().unmet_requirement(linear):
        # This prior expects scores of about size 1, however many columns there are.
        ridge = Penalty(np.zeros(sample.columns, bool), l2=sample.columns / sample.count)
        linear = Problem(Linear(), problem.loss, ridge, sample, estimate=problem.estimate)
    return _estimate_of(Exact().solve(linear, LOOSE_CONTROLS))


def _scored_rows(problem: Problem, solution: Solution, sample: Rows) -> tuple[Rows, Array]:
    """Some rows and their scores: if possible, from members that have not seen them."""
    if solution.out_of_fold is not None:
        return problem.rows.select_rows(solution.out_of_fold[0]), solution.out_of_fold[1]
    return sample, (solution.hypothesis or problem.hypothesis).scores(sample.X, *solution.members)


def _maximise_likelihood(problem: Problem, rows: Rows, columns: Array, scores: Array) -> Estimable:
    """The parameters that are best for these scores, plus any multiple of the `columns`."""
    assert problem.estimate is not None
    y = np.hstack(unshifted(rows.y, np.asarray(scores, np.float64)))
    shifted = Rows.of(columns.astype(np.float64), y, rows.normalised_weights, rows.pool, True)
    hypothesis = Linear(problem.estimate.is_ordinal or bool(columns.size))
    estimate, none = problem.estimate, Penalty.none(shifted.columns)
    small = Problem(hypothesis, Shifted(estimate), none, shifted, estimate=estimate)
    return _estimate_of(Exact().solve(small, LOOSE_CONTROLS))


def _estimate_of(solution: Solution) -> Estimable:
    assert solution.estimate is not None
    return solution.estimate.without_intercept(solution.parameters.output_biases)[0]


def _gain(new: Estimable, old: Estimable, rows: Rows, z: Array, normalised: bool = True) -> float:
    """By how much the new parameters lower the mean loss of the scores `z`."""
    y, z = unshifted(rows.y, np.asarray(z, np.float64))
    before, after = (loss.values(y, z) + normalised * loss.normaliser(y) for loss in (old, new))
    return float((rows.normalised_weights @ (before - after)).sum())
