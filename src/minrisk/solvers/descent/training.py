"""The loop over epochs."""

import numpy as np

from minrisk.hypotheses import Parameters
from minrisk.problem import Controls, Problem, Result, Solution
from minrisk.solvers.descent.divergence import Watch
from minrisk.solvers.descent.plan import Plan
from minrisk.solvers.descent.stepper import Stepper


@np.errstate(all="ignore")  # Overflow is divergence, and `Watch` reports it as that.
def train(problem: Problem, plan: Plan, controls: Controls) -> Solution:
    problem.loss.check_formula(problem.rows.y)
    rng = np.random.default_rng(controls.seed)
    start = problem.hypothesis.initial_parameters(problem.rows.columns, problem.rows.outputs, rng)
    stepper = Stepper(problem, plan, controls.start or start)
    weights = stepper.parameters.weights
    watch = Watch(problem, plan, stepper.mean_loss(sample=1024) + problem.penalty.value(weights))

    losses, objectives = np.empty(plan.epochs), np.empty(plan.epochs)
    for epoch in range(plan.epochs):
        penalty = problem.penalty.value(weights)
        losses[epoch] = stepper.run_epoch(epoch, rng)
        objectives[epoch] = losses[epoch] + penalty
        watch.check_epoch(epoch, objectives[epoch])
        controls.report(epoch + 1, plan.epochs, objectives[epoch])

    objective = stepper.mean_loss() + problem.penalty.value(weights)
    warning = watch.check_end(objective if np.isfinite(stepper.state).all() else np.inf)
    parameters = Parameters(
        [array.copy() for array in weights], [array.copy() for array in stepper.parameters.biases]
    )
    history = {"objective": objectives, "training_loss": losses}
    return Solution(
        parameters, Result(objective, None, "completed", plan.name, history), (), warning
    )
