"""Newton steps by conjugate gradients, for no penalty or L2 where a Hessian would cost too much."""

from collections.abc import Callable, Iterator

import numpy as np

from minrisk.arrays import Array
from minrisk.design import DenseBlock
from minrisk.design.rows import Chunk
from minrisk.losses import Curvature
from minrisk.problem import Controls, Problem
from minrisk.solvers.convex.factor import cholesky
from minrisk.solvers.convex.hessian import hessian
from minrisk.solvers.convex.outcome import Outcome
from minrisk.solvers.convex.smooth.model import Model, RowwiseSteps
from minrisk.solvers.convex.smooth.newton import newton

MAX_PRODUCTS_PER_STEP = 500
# A Hessian from this many rows per unknown is close to that of all rows.
SAMPLE_PER_UNKNOWN, MAX_SAMPLED_UNKNOWNS = 5, 1500
# Once this accuracy is asked for, the Hessian changes too little to sample again.
SETTLED = 0.05


def sampling_stride(problem: Problem) -> int:
    """A Hessian of every so many rows preconditions softmax. 0 if it would not pay."""
    rows = problem.rows
    unknowns = (rows.columns + 1) * rows.outputs
    is_plain = not (rows.design.is_sparse or rows.is_streamed)
    if not (problem.loss.coupled and is_plain) or unknowns > MAX_SAMPLED_UNKNOWNS:
        return 0
    stride = rows.count // (SAMPLE_PER_UNKNOWN * max(unknowns, 200))
    return stride if stride > 2 else 0


def conjugate_gradient(problem: Problem, controls: Controls, start: Array) -> Outcome:
    return newton(_Steps(problem), controls, start)


class _Steps(RowwiseSteps):
    name = "newton_cg"
    sampled: Callable[[Array], Array] | None = None

    def step(self, model: Model, accuracy: float) -> Array:
        if not (stride := sampling_stride(self.problem)):
            precondition = self._by_diagonal(model)
        elif self.sampled is None or accuracy >= SETTLED:
            precondition = self.sampled = self._by_sample(model, stride)
        else:
            precondition = self.sampled
        step, residual = np.zeros_like(model.theta), -model.gradient
        direction = precondition(residual)
        size = np.vdot(residual, direction)
        target = max(accuracy, 1e-8) ** 2 * size
        for _ in range(MAX_PRODUCTS_PER_STEP):
            product = self._hessian_times(model, direction)
            if not (curvature := np.vdot(direction, product)) > 0:
                break
            step += size / curvature * direction
            residual -= size / curvature * product
            preconditioned = precondition(residual)
            before, size = size, np.vdot(residual, preconditioned)
            if size <= target:
                break
            direction = preconditioned + size / before * direction
        return self.settle_free_rows(model, step)

    def flat_directions(self, model: Model, step: Array) -> Iterator[Array]:
        """The step's largest entries: the others are what is left of solving inexactly."""
        for share in (1e-4, 0.1, 0.999):
            yield np.where(np.abs(step) >= share * np.abs(step).max(), step, 0.0)

    def _hessian_times(self, model: Model, direction: Array) -> Array:
        (product,) = self.problem.rows.reduce(
            lambda chunk: (chunk.gather(model.second.at(chunk).times(chunk.times(direction))),)
        )
        return np.asarray(product + self.ridge[:, None] * direction)

    def _by_sample(self, model: Model, stride: int) -> Callable[[Array], Array]:
        rows, picked = self.problem.rows, slice(None, None, stride)

        def squares(chunk: Chunk) -> tuple[Array]:
            own = chunk.weights[:, None] * model.second.at(chunk).own()
            return (np.vstack([chunk.X.gather_squares(own), own.sum(axis=0)]),)

        (diagonal,) = rows.reduce(squares)
        coupling = np.concatenate([part.diagonal for part in model.second.values()])[picked]
        sample = Chunk(
            DenseBlock(rows.X[picked]), rows.y[picked], rows.normalised_weights[picked], picked
        )
        matrix = stride * hessian(sample, Curvature(coupling, coupling))
        # The sample may miss a rare column or class.
        missed = np.maximum(diagonal - 2 * matrix.diagonal().reshape(diagonal.shape), 0.0)
        padding = (missed + 1e-8 * diagonal + self.ridge[:, None]).ravel()
        size = len(matrix) - (0 if self.problem.hypothesis.intercept else rows.outputs)
        solve = cholesky(matrix[:size, :size], padding[:size])

        def precondition(residual: Array) -> Array:
            result = np.zeros_like(residual)
            result.flat[:size] = solve(residual.ravel()[:size])
            return np.asarray(result - result.mean(axis=1)[:, None])

        return precondition

    def _by_diagonal(self, model: Model) -> Callable[[Array], Array]:
        """Inverts the Hessian's diagonal, as it would be if the columns were centred."""

        def moments(chunk: Chunk) -> tuple[Array, Array]:
            own = model.second.at(chunk).own()
            return chunk.gather(own), chunk.X.gather_squares(chunk.weights[:, None] * own)

        sums, squares = self.problem.rows.reduce(moments)
        total = sums[-1] if self.problem.hypothesis.intercept else np.zeros_like(sums[-1])
        per_total = np.where(total > 0, 1 / total, 0.0)
        means = sums[:-1] * per_total
        diagonal = np.maximum(squares - means * sums[:-1], 1e-14 * squares) + self.ridge[:-1, None]
        inverse = np.where(diagonal > 0, 1 / diagonal, 0.0)

        def precondition(residual: Array) -> Array:
            weights = inverse * (residual[:-1] - means * residual[-1])
            result = np.vstack([weights, residual[-1] * per_total - (means * weights).sum(axis=0)])
            # At the optimum of a coupled loss, each row of theta sums to 0.
            return result - result.mean(axis=1)[:, None] if self.problem.loss.coupled else result

        return precondition
