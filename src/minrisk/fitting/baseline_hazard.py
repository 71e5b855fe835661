"""Around the fit of a survival model: checks its risk sets, and finds its baseline hazard."""

from dataclasses import replace

import numpy as np

from minrisk.fitting.setup import Setup
from minrisk.fitting.tuning.strength import Fit
from minrisk.losses.cox import PartialLikelihood
from minrisk.runtime.errors import named
from minrisk.targets.survival import Baseline, SurvivalTarget


def require_comparisons(setup: Setup) -> None:
    if isinstance(loss := setup.problem.loss, PartialLikelihood) and not loss.compares_rows:
        raise ValueError(
            "No event happens while another row of its stratum is at risk, so there is nothing to "
            f"compare. To say which rows are of one subject, use {named('groups')}."
        )


def with_baseline(setup: Setup, fit: Fit) -> tuple[Setup, Fit]:
    """The loss ignores a shift of all scores, so their mean over the rows is set to 0."""
    problem, solution, target = setup.problem, fit.solution, setup.task.target
    if not isinstance(target, SurvivalTarget):
        return setup, fit
    assert isinstance(problem.loss, PartialLikelihood)
    hypothesis, rows, members = problem.hypothesis, problem.rows, solution.members
    if hypothesis.is_linear:
        scores = rows.matvec(np.vstack([members[0].input_weights, members[0].output_biases]))
    else:
        scores = hypothesis.scores(rows.X, *members)
    if hypothesis.has_output_layer:
        mean = np.average(scores, weights=rows.normalised_weights[:, None])
        first, *others = (
            one.with_output_layer(one.output_weights, one.output_biases - float(mean))
            for one in members
        )
        solution = replace(solution, parameters=first, other_members=tuple(others))
        scores = scores - mean
    target = replace(target, baseline=Baseline.of(problem.loss, scores))
    return replace(setup, task=replace(setup.task, target=target)), replace(fit, solution=solution)
