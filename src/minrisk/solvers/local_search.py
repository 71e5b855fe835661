"""Local minimisation for a hypothesis of a few free parameters, such as a curve.

A trust region method minimises `gᵀΔ + ΔᵀHΔ/2` within `‖Δ‖ ≤ r`. BFGS runs too, and the better end
is kept. Both are SciPy's. Nocedal and Wright (2006), Numerical Optimization, chapters 4 and 6.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import count

import numpy as np
import scipy

from minrisk import autodiff as ad
from minrisk.autodiff.backpropagation import flat_values, hessian_vector_product
from minrisk.autodiff.custom import NoSecondDerivativeError
from minrisk.autodiff.graph import Leaf
from minrisk.hypotheses import Parameters
from minrisk.layers.mode import PREDICTION
from minrisk.problem import Controls, Problem, Result, Solution
from minrisk.runtime.arrays import Array
from minrisk.solvers.base import Solver

# The Hessian takes a pass for each parameter.
MAX_PARAMETERS = 50
MAX_ITERATIONS = 500
METHODS: dict[str, dict[str, float]] = {"trust-exact": {"max_trust_radius": 1e100}, "BFGS": {}}
POOR_LOCAL_MINIMUM = (
    "The fit is no better than a constant. If the hypothesis suits these rows, this is a poor "
    "local minimum: start from other parameters."
)
NOT_CONVERGED = (
    "The loss was still falling after {:,} iterations. Start from other parameters, or raise "
    "max_iter."
)


class LocalSearch(Solver):
    name = "local_search"

    def unmet_requirement(self, problem: Problem) -> str | None:
        is_plain = not (problem.has_weights or problem.regularization or problem.rows.is_streamed)
        if is_plain and problem.loss.smooth and not problem.loss.ties_rows:
            start = problem.start()
            # Only the steps of a descent update statistics.
            if start.flattened().size <= MAX_PARAMETERS and not start.statistics:
                return None
        return "a few free parameters, a smooth loss, rows in memory, and no regularizer"

    @np.errstate(all="ignore")  # A step into overflow is only shortened.
    def solve(self, problem: Problem, controls: Controls) -> Solution:
        start = controls.warm_start.first or problem.start(controls.seed)
        objective, limit = _ScaledLoss(problem, start), controls.max_iter or MAX_ITERATIONS
        if objective(start.flattened())[0] == np.inf:
            raise ValueError(
                f"The loss or its gradient is not finite at the initial parameters of "
                f"{type(problem.hypothesis).__name__}. Start elsewhere, and if the graph needs "
                "the columns in their own units, give encoder=None."
            )
        iterations = count(1)

        def report(value: float) -> None:
            controls.report(next(iterations), None, value * objective.unit + objective.floor)

        # From a poor start, each of the two often gets past a trap that holds the other.
        methods = METHODS if objective.products else ["BFGS"]
        searches = [objective.search(start.flattened(), one, limit, report) for one in methods]
        best, trace = min(searches, key=lambda search: round(search[1][-1], 10))
        warning = NOT_CONVERGED.format(limit) if len(trace) > limit else None
        if not warning and problem.null and trace[-1] > 1 - controls.tol:
            warning = POOR_LOCAL_MINIMUM
        values = np.array(trace[1:] or trace) * objective.unit + objective.floor
        history = {"objective": values, "training_loss": values}
        result = Result(float(values[-1]), None, "completed", self.name, history)
        return Solution(start.viewing(best), result, warning=warning)


class _ScaledLoss:
    """The mean loss, on a scale from 0 at its floor to 1 at the best constant."""

    def __init__(self, problem: Problem, like: Parameters) -> None:
        rows, self.floor, self.unit = problem.rows, problem.floor, problem.null or 1.0
        self.theta, self.direction = like.flattened(), like.flattened()
        leaves = like.leaves(self.theta)
        blocks = like.named(leaves)
        scores = problem.hypothesis.graph(Leaf(rows.X, is_variable=False), blocks, PREDICTION)
        losses = problem.loss.graph(ad.variable(rows.y), scores)
        mean = ad.sum(losses * rows.normalised_weights[:, None])
        self.value = (mean - self.floor) / self.unit
        self.gradients = ad.gradients(self.value, leaves)
        self.products, direction = list[ad.Node](), like.leaves(self.direction)
        with suppress(NoSecondDerivativeError):  # BFGS needs none.
            self.products = hessian_vector_product(self.gradients, direction, leaves)

    def __call__(self, at: Array) -> tuple[float, Array]:
        self.theta[:] = at
        found = flat_values([self.value, *self.gradients])
        return (found[0], found[1:]) if np.isfinite(found).all() else (np.inf, 0 * at)

    def hessian(self, at: Array) -> Array:
        self.theta[:], columns = at, []
        for unit in np.eye(len(at)):
            self.direction[:] = unit
            columns.append(flat_values(self.products))
        return np.nan_to_num(columns, posinf=0, neginf=0)

    def search(
        self, start: Array, method: str, limit: int, report: Callable[[float], None]
    ) -> tuple[Array, list[float]]:
        """Where a method ends, and the values on its way, from the one at the start."""
        best, trace = start.copy(), [self(start)[0]]

        def callback(intermediate_result: scipy.optimize.OptimizeResult) -> None:
            best[:] = intermediate_result.x
            trace.append(float(intermediate_result.fun))
            report(trace[-1])

        options = {"gtol": 1e-12, "maxiter": limit} | METHODS[method]
        hessian = self.hessian if method == "trust-exact" else None
        # A Hessian that cannot be factorised ends the search where it is.
        with suppress(np.linalg.LinAlgError):
            scipy.optimize.minimize(
                self, start, (), method, True, hessian, callback=callback, options=options
            )
        return best, trace
