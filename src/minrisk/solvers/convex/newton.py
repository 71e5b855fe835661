"""Newton's method with the full Hessian, for a smooth loss with no penalty or L2.

For the squared loss its first step is the closed form, and any later ones refine the rounding.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from minrisk.arrays import Array
from minrisk.losses import Curvature
from minrisk.problem import Controls, Problem
from minrisk.rows import Chunk, Largest
from minrisk.solvers.convex import smooth
from minrisk.solvers.convex.basis import find_basis
from minrisk.solvers.convex.certificate import Certificate, certify
from minrisk.solvers.convex.gram import coupled_gram, gram, with_ones
from minrisk.solvers.convex.outcome import Outcome, Trace
from minrisk.solvers.convex.separation import find_runaway

MAX_ITERATIONS = 200
# Near a minimiser the steps shrink. Under separation each moves some score by about 1.
SETTLED_SCORE_CHANGE = 0.25
# Shares of the null objective: steps that promise less than these are a sign of separation, and
# then too small to measure.
FAINT, UNMEASURABLE = 1e-9, 1e-15


@dataclass(frozen=True)
class _Model:
    """The objective's quadratic model at a point. The Hessian is in the basis's coordinates."""

    theta: Array
    loss: float
    objective: float
    gradient: Array
    hessian: Array | None
    damping: float


def newton(problem: Problem, controls: Controls, start: Array) -> Outcome:
    return _Newton(problem).run(controls, start)


class _Newton:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.ridge = np.append(np.where(problem.penalty.free, 0.0, problem.penalty.l2), 0.0)
        active = np.append(np.ones(problem.rows.columns, dtype=bool), problem.hypothesis.intercept)
        self.basis = find_basis(problem.rows, self.ridge, active, problem.units)
        self.may_run_away = problem.loss.asymptotic and problem.penalty.free.all()

    def run(self, controls: Controls, start: Array) -> Outcome:
        problem, trace = self.problem, Trace(controls)
        name = "normal" if problem.loss.quadratic else "newton"
        model = self._model_at(start, damping=1.0)
        limit = controls.max_iter or MAX_ITERATIONS
        while True:
            trace.add(model.loss, model.objective)
            step = self._step(model)
            promised = -float(np.vdot(model.gradient, step))
            last = len(trace.objectives) >= limit or promised <= UNMEASURABLE * problem.null
            if last or problem.loss.quadratic or promised <= controls.tol * problem.null:
                outcome = Outcome(name, *self._certify(model, step), trace)
                settled = not self.may_run_away or self._is_small(step)
                if not settled and (last or promised <= FAINT * problem.null):
                    runaway = find_runaway(problem, self._suspects(model, step), self.basis.sizes)
                    if runaway is not None:
                        return replace(outcome, runaway=runaway)
                if last or (settled and outcome.certificate.proves_optimal(problem, controls.tol)):
                    return outcome
            moved = self._advance(model, step, promised)
            if moved is None:
                return Outcome(name, *self._certify(model, step), trace)
            model = moved

    def _model_at(self, theta: Array, damping: float) -> _Model:
        loss, vectors = self.problem.loss, self.basis.vectors

        def sums(chunk: Chunk) -> tuple[Any, ...]:
            if loss.quadratic:
                values, slopes = loss.slopes(chunk.y, chunk.times(theta))
                return chunk.mean(values), chunk.gather(slopes), 0.0
            values, slopes, curvature = smooth.expand(loss, chunk.y, chunk.times(theta), damping)
            return chunk.mean(values), chunk.gather(slopes), self._hessian(chunk, curvature)

        mean_loss, gradient, hessian = self.problem.rows.reduce(sums)
        if loss.quadratic:
            hessian = None
        else:
            ridge = vectors.T @ (self.ridge[:, None] * vectors)
            if loss.coupled:
                ridge = np.kron(ridge, np.eye(theta.shape[1]))
            elif not self.basis.delicate:
                hessian = vectors.T @ hessian @ vectors
            hessian = hessian + ridge
        objective = mean_loss + self.problem.penalty.value([theta[:-1]])
        gradient = gradient + self.ridge[:, None] * theta
        return _Model(theta, mean_loss, objective, gradient, hessian, damping)

    def _hessian(self, chunk: Chunk, curvature: Curvature) -> Array:
        if curvature.coupling is not None:
            design = with_ones(chunk.X) @ self.basis.vectors
            return coupled_gram(design, chunk.weights, curvature.diagonal, curvature.coupling)
        transform = self.basis.vectors if self.basis.delicate else None
        return gram(chunk.X, chunk.weights * curvature.diagonal[:, 0], transform)

    def _step(self, model: _Model) -> Array:
        gradient = self.basis.vectors.T @ model.gradient
        if model.hessian is None or not gradient.size:
            return np.asarray(-self.basis.vectors @ gradient)
        hessian, outputs = self._anchored(model.hessian), gradient.shape[1]
        jitter = 1e-15 * max(hessian.diagonal().max(), 1e-100)
        while True:
            try:
                factor = linalg.cho_factor(hessian + jitter * np.eye(len(hessian)))
            except linalg.LinAlgError:
                jitter *= 100
            else:
                change = linalg.cho_solve(factor, gradient.ravel()).reshape(-1, outputs)
                return np.asarray(-self.basis.vectors @ change)

    def _anchored(self, hessian: Array) -> Array:
        """Give curvature to a shift of all outputs alike, which a coupled loss cannot see."""
        if not self.problem.loss.coupled:
            return hessian
        outputs = self.problem.rows.outputs
        shift = np.full((outputs, outputs), hessian.diagonal().mean() / outputs)
        return np.asarray(hessian + np.kron(np.eye(len(hessian) // outputs), shift))

    def _advance(self, model: _Model, step: Array, promised: float) -> _Model | None:
        """The model at a better point along the step, or None if there is none."""
        moved = self._model_at(model.theta + step, model.damping / 4)
        slack = UNMEASURABLE * abs(model.objective)
        if moved.objective <= model.objective - smooth.SUFFICIENT * promised + slack:
            return moved
        length = smooth.backtrack(self.problem, model.theta, step, model.objective)
        if not length:
            return None
        return self._model_at(model.theta + length * step, min(model.damping / length, 1.0))

    def _certify(self, model: _Model, step: Array) -> tuple[Array, Certificate]:
        """Certify the point after the step, or before it if that is better.

        The dual point is the slope that the quadratic model predicts after the step. It meets
        the dual's equalities by construction, because the step zeroes the model's gradient.
        """
        loss, sizes = self.problem.loss, self.basis.sizes
        curving = 1.0 if model.hessian is None else model.hessian.diagonal().max(initial=0.0)
        noise = curving * float(sizes @ np.linalg.norm(step, axis=1))

        def certify_at(length: float) -> tuple[Array, Certificate]:
            def propose(chunk: Chunk) -> tuple[Array, Array]:
                before, change = chunk.times(model.theta), chunk.times(step)
                _, slopes, curvature = smooth.expand(loss, chunk.y, before, model.damping)
                return before + length * change, slopes + curvature.times(change)

            theta = model.theta + length * step
            return theta, certify(self.problem, theta, propose, sizes, noise)

        theta, certificate = certify_at(1.0)
        if certificate.objective <= model.objective + certificate.rounding:
            return theta, certificate
        return certify_at(0.0)

    def _is_small(self, step: Array) -> bool:
        (change,) = self.problem.rows.reduce(
            lambda chunk: (Largest(np.abs(chunk.times(step)).max()),)
        )
        return bool(change < SETTLED_SCORE_CHANGE)

    def _suspects(self, model: _Model, step: Array) -> Iterator[Array]:
        """Directions that might separate: the step, and the part of theta with no curvature."""
        yield step
        yield model.theta
        assert model.hessian is not None
        vectors = self.basis.vectors
        curvatures, axes = np.linalg.eigh(self._anchored(model.hessian))
        flat = axes[:, curvatures < 1e-5 * self.problem.null]
        (coordinates,) = self.problem.rows.reduce(
            lambda chunk: (vectors.T @ chunk.gather(chunk.times(model.theta)),)
        )
        yield vectors @ (flat @ (flat.T @ coordinates.ravel())).reshape(coordinates.shape)
