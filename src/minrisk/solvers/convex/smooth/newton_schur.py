"""Newton steps for L2 or no penalty, with large categories eliminated from the Hessian.

The levels of a category share no row, so their block is diagonal. A step solves the Schur
complement of those blocks, which for least squares is the within estimator of fixed effects.
Chamberlain (1980), Analysis of covariance with qualitative data.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.duality_gap import FEASIBILITY, certify
from minrisk.solvers.convex.levels import eliminate, has_large_categories, level_blocks
from minrisk.solvers.convex.outcome import Outcome, by_chunk, constant_model
from minrisk.solvers.convex.smooth.newton import newton
from minrisk.solvers.convex.smooth.quadratic_model import (
    CachedDerivatives,
    QuadraticModel,
    StepSolver,
)
from minrisk.solvers.convex.smooth.separated_levels import SeparatedLevels

if TYPE_CHECKING:
    from minrisk.linalg.coded_elimination import Elimination

# From this accuracy on a step may be the last. Until then, iterations leave this share of a slope.
FINAL_ACCURACY, EARLY_RESIDUAL = 0.03, 1e-4
# The weights of least norm are found if no more levels than this depend on the others.
MAX_DEPENDENT_LEVELS = 32


def newton_schur(problem: Problem, controls: Controls, start: Array) -> Outcome:
    if problem.loss.asymptotic and problem.penalty.free.all():
        separated = SeparatedLevels(problem, level_blocks(problem))
        if separated.rounds and (outcome := _without(separated, problem, controls)):
            return outcome
    return _solve(problem, controls, start)


def _without(separated: SeparatedLevels, problem: Problem, controls: Controls) -> Outcome | None:
    """Solves for the other rows. Newton's method would take a step for each digit of these."""
    if not len(kept := np.flatnonzero(separated.is_left)):
        return None
    rest = replace(problem, rows=problem.rows.select_rows(kept))
    if not (has_large_categories(rest) and np.isfinite(start := constant_model(rest)).all()):
        return None
    outcome = _solve(rest, controls, start)
    theta, recession = separated.recede(outcome.theta)
    if outcome.recession is not None:
        recession = np.maximum(recession, outcome.recession)
    elif not outcome.is_final(rest, controls.tol):
        return None
    slopes = np.zeros((problem.rows.count, 1))
    slopes[kept] = rest.rows.concatenate(outcome.dual)
    certificate = certify(problem, theta, dual := by_chunk(slopes))
    # The trace is of the mean over the other rows, and the separated ones have no loss.
    share = float(problem.rows.normalised_weights[kept].sum() / problem.rows.design.total)
    losses = [share * loss for loss in outcome.trace.losses]
    trace = replace(outcome.trace, losses=losses, objectives=losses.copy())
    return Outcome(outcome.method, theta, certificate, trace, dual, recession)


def _solve(problem: Problem, controls: Controls, start: Array) -> Outcome:
    outcome = newton(steps := SchurSteps(problem), controls, start)
    if not (problem.penalty.free.all() and steps.elimination) or outcome.recession is not None:
        return outcome
    if (theta := _least_norm(problem, steps.elimination, outcome.theta)) is outcome.theta:
        return outcome
    certificate = certify(problem, theta, outcome.dual)
    gap = max(certificate.objective - outcome.certificate.bound, 0.0)
    return replace(outcome, theta=theta, certificate=replace(certificate, gap=gap))


def _least_norm(problem: Problem, elimination: Elimination, theta: Array) -> Array:
    """Among the weights that give the same scores."""
    count = elimination.dependent_levels
    count = count + len(elimination.blocks.table.levels) if 0 < count <= MAX_DEPENDENT_LEVELS else 0
    vectors = elimination.null_vectors(count)
    units = np.append(np.ones(len(theta) - 1) if problem.units is None else problem.units, 0.0)
    lengths = np.linalg.norm(units[:, None] * vectors, axis=0)
    if not (is_real := lengths > 1e-6).any():
        return theta
    vectors = vectors[:, is_real] / lengths[is_real]
    scaled = units[:, None] * vectors, units[:, None] * theta
    return np.asarray(theta - vectors @ np.linalg.lstsq(*scaled, rcond=1e-6)[0])


class SchurSteps(StepSolver):
    """For one output, or for several of least squares."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.name = "normal" if problem.loss.quadratic else "newton"
        self.elimination: Elimination | None = None

    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        from minrisk.linalg.coded_elimination import Elimination  # imports Numba

        problem, derivatives, earlier = self.problem, model.derivatives, self.elimination
        assert isinstance(derivatives, CachedDerivatives)
        shares = problem.rows.normalised_weights
        weights = shares * derivatives.diagonal[:, 0]
        if earlier is None or problem.loss.quadratic:
            self.elimination = eliminate(problem, weights, self.ridge)
        else:
            self.elimination = Elimination(earlier.blocks, weights, self.ridge, earlier)
        # What is left of a level's slope must be well within what the proof overlooks.
        square = (shares @ np.square(derivatives.slopes)).min() / max(weights.sum(), 1e-300)
        floor = FEASIBILITY / 10 * float(np.sqrt(square * shares.sum()))
        is_early = accuracy > FINAL_ACCURACY and not problem.loss.quadratic
        return -self.elimination.solve(model.gradient, EARLY_RESIDUAL if is_early else 1e-14, floor)

    def expected_gap(self, decrease: float) -> float:
        return 0.0 if self.problem.loss.quadratic else decrease

    def flat_directions(self, model: QuadraticModel, step: Array) -> Iterator[Array]:
        """The step's largest entries: the others are what is left of converging."""
        for share in (1e-4, 0.1):
            yield np.where(np.abs(step) >= share * np.abs(step).max(), step, 0.0)
