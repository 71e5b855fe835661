"""What a convex method hands back."""

from dataclasses import dataclass, field

import numpy as np

from minrisk.arrays import Array
from minrisk.problem import Controls, Problem
from minrisk.solvers.convex.certificate import Certificate


@dataclass
class Trace:
    """Records each iteration, and reports it."""

    controls: Controls
    losses: list[float] = field(default_factory=list)
    objectives: list[float] = field(default_factory=list)

    def add(self, loss: float, objective: float) -> None:
        self.losses.append(loss)
        self.objectives.append(objective)
        self.controls.report(len(self.objectives), None, objective)


@dataclass(frozen=True)
class Outcome:
    method: str
    theta: Array
    certificate: Certificate
    trace: Trace
    # If no minimiser exists: how much each row of theta contributes to the endless descent.
    runaway: Array | None = None


def constant_model(problem: Problem) -> Array:
    return np.vstack(
        [np.zeros((problem.rows.columns, problem.rows.outputs)), problem.best_intercept]
    )
