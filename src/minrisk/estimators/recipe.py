"""What `hypothesis="mlp"` stands for: a network and its training, sized by the data."""

from dataclasses import replace

import numpy as np

from minrisk.arrays import Array
from minrisk.hypotheses import MLP, Parameters
from minrisk.losses.base import weighted_mean
from minrisk.problem import Controls, Problem, Solution
from minrisk.solvers import Adam, Solver

# The run takes about this many steps, within the bounds on epochs.
STEPS, MIN_EPOCHS, MAX_EPOCHS = 4000, 10, 60


def network() -> MLP:
    return MLP(hidden=(256, 256), activation="relu")


def optimiser(rows: int) -> Adam:
    batch_size = int(np.clip(2 ** np.round(np.log2(rows / 64)), 16, 256))
    epochs = int(np.clip(STEPS * batch_size // rows, MIN_EPOCHS, MAX_EPOCHS))
    return Adam(0.005, batch_size, epochs, beta2=0.99, weight_decay=0.3, schedule="warmup_cosine")


def solve_standardised(problem: Problem, solver: Solver, controls: Controls) -> Solution:
    """Train on targets of mean 0 and unit spread, then put their units back in the last layer.

    The objective is reported in the targets' mean unit. Its penalty is on the weights as trained.
    """
    loss, rows = problem.loss, problem.rows
    assert loss.degree is not None
    offset = weighted_mean(rows.y, rows.shares)
    unit = np.sqrt(rows.shares @ np.square(rows.y - offset))
    divisor = np.where(unit > 0, unit, 1.0)
    factor = float(np.mean(divisor**loss.degree))
    standardised = replace(
        problem,
        loss=loss.in_units(divisor),
        penalty=problem.penalty.scaled(1 / factor),
        rows=replace(rows, y=(rows.y - offset) / divisor),
    )

    def report(done: int, planned: int | None, objective: float) -> None:
        controls.report(done, planned, objective * factor)

    start = controls.start and _with_last_layer(controls.start, 1 / divisor, -offset / divisor)
    solution = solver.solve(standardised, replace(controls, report=report, start=start))
    result = solution.result
    return replace(
        solution,
        parameters=_with_last_layer(solution.parameters, unit, offset),
        result=replace(
            result,
            objective=result.objective * factor,
            history={name: values * factor for name, values in result.history.items()},
        ),
    )


def _with_last_layer(parameters: Parameters, factor: Array, shift: Array) -> Parameters:
    """The network whose scores are `factor` times these, plus `shift`."""
    (*weights, last), (*biases, last_bias) = parameters.weights, parameters.biases
    return Parameters([*weights, factor * last], [*biases, factor * last_bias + shift])
