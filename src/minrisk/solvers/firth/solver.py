"""The solver for a linear model under Jeffreys's prior, and what its result may claim."""

import numpy as np

from minrisk.hypotheses import Parameters
from minrisk.problem import Controls, Problem, Result, Solution, Status
from minrisk.solvers.base import Solver
from minrisk.solvers.firth.newton import MAX_ITERATIONS, descend, lowest
from minrisk.solvers.firth.objective import PenalizedLikelihood

# Further starts are tried up to this cost of a step.
MAX_RESTART_COST = 1e7


class FirthNewton(Solver):
    name = "firth_newton"

    def solve(self, problem: Problem, controls: Controls) -> Solution:
        """A warm start is ignored, since it could change which local minimum is found."""
        count, limit = 1 / problem.regularization.jeffreys, controls.max_iter or MAX_ITERATIONS
        objective = PenalizedLikelihood.of(problem, count)
        start = objective.at(objective.start())
        if not np.isfinite(start.value):
            raise ValueError(
                "Firth cannot start: the information is singular, since some offsets or exposures "
                "are extreme. Check that an offset is on the scale of the score."
            )
        descent = descend(start, limit=limit)
        if objective.cost <= MAX_RESTART_COST:
            descent = lowest(descent, limit=limit)
        point = descent.point
        theta = (objective.basis @ point.coordinates)[:, None]
        # The cells' loss differs from that of the rows by a constant.
        trace = np.array(descent.trace[1:] or descent.trace)
        losses, values = (trace.T - point.loss) / count + problem.mean_loss(theta)
        controls.report(len(values), None, float(values[-1]))

        gap = point.gap()
        status: Status = "local_minimum" if descent.has_converged else "max_iter"
        if gap is not None and gap <= controls.tol * problem.null * count + 2 * point.rounding:
            status = "optimal"
        history = {"objective": values, "training_loss": losses}
        gap = None if gap is None else gap / count
        result = Result(float(values[-1]), gap, status, self.name, history)
        return Solution(Parameters([theta[:-1]], [theta[-1]]), result)
