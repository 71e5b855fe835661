"""The regularization path: `θ(λ) = argmin L(θ) + λ R(θ)` on a geometric grid of strengths λ.

The grid is solved from its largest strength down, with each solution as the next warm start
(Friedman, Hastie and Tibshirani, 2010, "Regularization paths for generalized linear models via
coordinate descent").
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from minrisk.analysis.objective import row_docs
from minrisk.fitting import reporting
from minrisk.fitting.assembly import build_setup
from minrisk.fitting.fit import controls_of
from minrisk.fitting.task import Task
from minrisk.hypotheses import Parameters
from minrisk.losses import Loss
from minrisk.model import Learner
from minrisk.problem import Problem, Result, Solution
from minrisk.regularizers import ConvexPenalty
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import thread_pool
from minrisk.runtime.warning import warn
from minrisk.solvers.choice import choose_solver
from minrisk.solvers.convex.exact import Exact
from minrisk.solvers.convex.strength_range import strength_range
from minrisk.tables.dataset import Dataset, Partition

GRID_SIZE = 50


@dataclass(frozen=True)
class RegularizationPath:
    """A linear model's fit at each of several strengths. See `regularization_path`."""

    strengths: Array
    coefs: Array
    intercepts: Array
    results: list[Result]
    feature_names: list[str]
    scales: Array
    losses: list[Loss]


@row_docs
def regularization_path(
    model: Learner, X: Any, y: Any, strengths: ArrayLike | None = None, **fit_arguments: Any
) -> RegularizationPath:
    """Fit a linear model at each strength of its regularizer, starting from the fit before.

    Parameters
    ----------
    model : Regressor or Classifier
        A linear one with a regularizer and an exact solver. It is not changed, and any number in
        its regularizer is ignored.
    {X_y}
    strengths : array-like of shape (n_strengths,), optional
        The default is 50 strengths that start where the weights are 0, or for L2 nearly so.
    {fit_arguments}

    Returns
    -------
    RegularizationPath
        For each of the `strengths`, the `coef_`, `intercept_`, `result_` and `loss_` of a fit, as
        `coefs`, `intercepts`, `results` and `losses`. `coefs` has shape (n_strengths, n_features)
        or (n_strengths, n_outputs, n_features). `scales` are what each of the `feature_names` was
        divided by before it was penalized.

    Examples
    --------
    >>> from minrisk import L1, Regressor
    >>> X, y = [[1, 0], [-1, 0], [0, 1], [0, -1]], [4, -4, 2, -2]
    >>> regularization_path(Regressor(regularizer=L1(), encoder=None), X, y, [1.5, 0.5]).coefs
    array([[1., 0.],
           [3., 1.]])
    """
    spec = model.to_spec()
    part = Partition.of(X, y, (), getattr(spec.encoder, "date_order", None), **fit_arguments)
    controls, data = controls_of(spec), Dataset.in_memory(part)
    with thread_pool(spec.n_jobs) as pool:
        setup = build_setup(spec, Task.of(spec, data, pool), pool)
        if setup.nystroem or not setup.is_exact or setup.regularizer is None:
            raise ValueError("A path needs a linear model, a regularizer and an exact solver.")
        problem = setup.problem.penalized(penalty := setup.regularizer.shape(setup.context))
        grid = setup.interruptibly(lambda: _grid(setup.problem, penalty, strengths))
        solver, order = choose_solver(spec.solver, problem), np.argsort(-grid, kind="stable")
        assert isinstance(solver, Exact)
        descending = setup.interruptibly(lambda: solver.solve_path(problem, grid[order], controls))
        if problem.loss.ties_rows:
            descending = [_centred(one, problem.rows.design.means) for one in descending]
        solutions = [setup.in_original_units(descending[place]) for place in np.argsort(order)]
    doubts = (reporting.convergence_message(solution, setup) for solution in solutions)
    if doubt := next(filter(None, doubts), None):
        warn(doubt, ConvergenceWarning)
    coefs = np.array([solution.parameters.input_weights.T for solution in solutions])
    intercepts = np.array([solution.parameters.output_biases for solution in solutions])
    if setup.task.target.is_flat:
        coefs, intercepts = coefs[:, 0], intercepts[:, 0]
    results = [solution.result for solution in solutions]
    losses = [solution.estimate or setup.task.target.loss for solution in solutions]
    names, scales = setup.encoding.feature_names, setup.features.scales
    return RegularizationPath(grid, coefs, intercepts, results, names, scales, losses)


def _centred(solution: Solution, means: Array) -> Solution:
    """Where any intercept is as good, it makes the mean score 0, as that of a fit does."""
    weights = solution.parameters.input_weights
    return replace(solution, parameters=Parameters([weights], [-means @ weights]))


def _grid(problem: Problem, penalty: ConvexPenalty, given: ArrayLike | None) -> Array:
    if given is not None:
        grid = np.array(given, dtype=np.float64)
        if grid.ndim != 1 or not grid.size or not (np.isfinite(grid) & (grid >= 0)).all():
            raise ValueError(f"strengths must be a list of numbers of at least 0, not {given!r}.")
        return grid
    shape, span = penalty.outline, strength_range(problem, penalty)
    sparse_end = span.largest * (1e-2 if problem.rows.columns > problem.rows.count else 1e-3)
    if shape.l2 and sparse_end > 1e-3 * span.ridge_largest:
        sparse_end = span.smallest
    return np.geomspace(span.largest, sparse_end if shape.l1 else span.smallest / 100, GRID_SIZE)
