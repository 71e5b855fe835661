"""Newton steps by conjugate gradients, for no penalty or L2 on too many weights for a Hessian."""

from collections.abc import Callable, Iterator

import numpy as np

from minrisk.arrays import Array
from minrisk.problem import Controls, Problem
from minrisk.rows import Chunk
from minrisk.solvers.convex.outcome import Outcome
from minrisk.solvers.convex.smooth.model import Model, RowwiseSteps
from minrisk.solvers.convex.smooth.newton import newton

MAX_PRODUCTS_PER_STEP = 500


def conjugate_gradient(problem: Problem, controls: Controls, start: Array) -> Outcome:
    return newton(_Steps(problem), controls, start)


class _Steps(RowwiseSteps):
    name = "newton_cg"

    def step(self, model: Model, accuracy: float) -> Array:
        precondition = self._preconditioner(model)
        step, residual = np.zeros_like(model.theta), -model.gradient
        direction = precondition(residual)
        size = np.vdot(residual, direction)
        target = max(accuracy, 1e-8) ** 2 * size
        for _ in range(MAX_PRODUCTS_PER_STEP):
            product = self._hessian_times(model, direction)
            if not (bend := np.vdot(direction, product)) > 0:
                break
            step += size / bend * direction
            residual -= size / bend * product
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

    def _preconditioner(self, model: Model) -> Callable[[Array], Array]:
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
