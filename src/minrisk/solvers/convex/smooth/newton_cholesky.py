"""Newton steps from a Cholesky factor of the whole Hessian, for L2 or no penalty.

    (AᵀWDA + Λ)·Δ = −∇P(θ)

For a generalized linear model, this is iteratively reweighted least squares (IRLS).
Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning, 4.4.1.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from minrisk.problem import Controls, Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.basis import find_basis, orthonormalise, sampled_basis
from minrisk.solvers.convex.cholesky import cholesky
from minrisk.solvers.convex.duality_gap import active_rows
from minrisk.solvers.convex.hessian import hessian, in_coordinates
from minrisk.solvers.convex.outcome import Outcome
from minrisk.solvers.convex.smooth.newton import newton
from minrisk.solvers.convex.smooth.quadratic_model import QuadraticModel, StepSolver
from minrisk.solvers.convex.tied_rows import Curvatures


def newton_cholesky(problem: Problem, controls: Controls, start: Array) -> Outcome:
    return newton(_CholeskySteps(problem), controls, start)


class _CholeskySteps(StepSolver):
    """The model's Hessian is in the coordinates of a basis in which the columns are orthonormal."""

    name = "newton"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        known = problem.rows, self.ridge, active_rows(problem)
        if problem.loss.ties_rows:
            # The columns' own Gram matrix would not show those that are constant in each stratum.
            at_zero = Curvatures(problem, np.zeros((problem.rows.columns + 1, 1)))
            self.basis = orthonormalise(at_zero.hessian, *known[1:], problem.units)
        else:
            self.basis = sampled_basis(*known) or find_basis(*known, problem.units)

    def model_at(self, theta: Array, damping: float) -> QuadraticModel:
        vectors = self.basis.vectors
        transform = vectors if self.basis.ill_conditioned else None
        model = self._expand(theta, damping, partial(hessian, transform=transform))
        matrix = in_coordinates(model.hessian, vectors) if transform is None else model.hessian
        return replace(model, hessian=self._with_shift_curvature(matrix + self._penalty_curvature))

    @cached_property
    def _penalty_curvature(self) -> Array | float:
        if not self.ridge.any():
            return 0.0
        vectors, each = self.basis.vectors, np.eye(self.problem.rows.outputs)
        return np.kron(vectors.T @ (self.ridge[:, None] * vectors), each)

    def step(self, model: QuadraticModel, accuracy: float) -> Array:
        change = self.basis.vectors.T @ model.gradient
        if change.size:
            solve = cholesky(model.hessian, 1e-15 * max(model.hessian.diagonal().max(), 1e-100))
            change = solve(change.ravel()).reshape(change.shape)
        return np.asarray(-self.basis.vectors @ change)

    def condition(self, model: QuadraticModel) -> float:
        if not model.hessian.size:
            return self.basis.condition
        factor, failed = linalg.lapack.dpotrf(model.hessian)
        inverse = np.nan if failed else np.linalg.norm(linalg.lapack.dtrtri(factor)[0])
        return float(self.basis.condition * inverse**2 * model.hessian.diagonal().max())

    def flat_directions(self, model: QuadraticModel, step: Array) -> Iterator[Array]:
        vectors = self.basis.vectors
        curvatures, axes = np.linalg.eigh(np.nan_to_num(model.hessian, posinf=0, neginf=0))
        flat = axes[:, curvatures < 1e-5 * self.problem.null]
        coordinates = self.problem.rows.sum(
            lambda chunk: vectors.T @ chunk.rmatvec(chunk.matvec(model.theta))
        )
        yield vectors @ (flat @ (flat.T @ coordinates.ravel())).reshape(coordinates.shape)

    def _with_shift_curvature(self, matrix: Array) -> Array:
        """Give curvature to a shift of all outputs alike, which a coupled loss cannot see."""
        if not (self.problem.loss.coupled and matrix.size):
            return matrix
        outputs = self.problem.rows.outputs
        coordinate = np.arange(len(matrix)) // outputs
        shift = (coordinate[:, None] == coordinate) * (matrix.diagonal().mean() / outputs)
        return np.asarray(matrix + shift)
