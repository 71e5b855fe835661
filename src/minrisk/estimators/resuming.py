"""Warm starts and `partial_fit`: what a fit takes over from the one before."""

from dataclasses import replace
from typing import Any

import numpy as np

from minrisk.estimators import pieces
from minrisk.estimators.recipe.choices import takes_a_trend
from minrisk.estimators.setup import Setup
from minrisk.estimators.standardised import have_moved
from minrisk.estimators.task import Task
from minrisk.hypotheses import Linear, TableNetwork
from minrisk.problem import Controls, Progress, Solution
from minrisk.regularizers import L2
from minrisk.threads import Team
from minrisk.warning import warn

# A prior that is set by fewer rows than this shrinks the weights by over 5%.
FEWEST_ROWS = 20


def prepare(estimator: Any, task: Task, team: Team, controls: Controls) -> tuple[Setup, Controls]:
    """The setup of a fit, and controls that start it where the last one ended, if it should."""
    continues = hasattr(estimator, "result_") and (estimator.warm_start or controls.one_epoch)
    resumed = continues and (controls.one_epoch or _has_the_same_pieces(estimator, task))
    setup = Setup.of(estimator, task, team, resumed=resumed)
    controls = setup.controls(controls)
    if controls.one_epoch:
        setup = _for_one_epoch(setup)
    if not continues:
        return setup, controls

    starts = list(filter(None, map(setup.as_start, estimator._parameters())))
    same_inputs = resumed or setup.is_linear
    same_outputs = bool(starts) and _has_the_same_outputs(estimator, task)
    units = estimator.progress_.units if estimator.progress_ else None
    if same_outputs and resumed and units and not controls.one_epoch:
        same_outputs = not have_moved(setup.problem, units)
    if not (same_inputs and same_outputs):
        if controls.one_epoch:
            raise ValueError("The hypothesis or the targets have changed since the last fit.")
        fresh = Setup.of(estimator, task, team) if resumed else setup
        return fresh, fresh.controls(controls)
    progress = estimator.progress_ if resumed else None
    return setup, replace(
        controls,
        start=starts[0],
        companions=tuple(starts[1:]),
        members=len(starts),
        progress=progress,
    )


def worth_keeping(setup: Setup, solution: Solution) -> Progress | None:
    """The recipe's optimiser state is four times its size, so it is kept only on request."""
    estimator, progress = setup.estimator, solution.progress
    if progress and setup.recipe and isinstance(estimator.solver, str) and not estimator.warm_start:
        return replace(progress, vectors=[{} for _ in progress.vectors])
    return progress


def _has_the_same_pieces(estimator: Any, task: Task) -> bool:
    """Whether a descent can go on with the columns as they were encoded, and its own state."""
    before, table = estimator.hypothesis_, task.table
    hypothesis = pieces.resolve_hypothesis(estimator.hypothesis)
    if isinstance(hypothesis, Linear) and (
        isinstance(estimator.solver, str) or not estimator.progress_
    ):
        return False
    names = getattr(estimator, "feature_names_in_", None)
    same_columns = table.shape[1] == estimator.n_features_in_ and (
        names is None or table.names is None or set(names) == set(table.names)
    )
    same_encoder = isinstance(estimator.encoder, str) and estimator.encoder_ is not None
    same_encoder |= repr(estimator.encoder) == repr(estimator.encoder_)
    is_recipe = pieces.is_named(estimator.hypothesis, "mlp")
    same_kind = type(before) is (TableNetwork if is_recipe else type(hypothesis))
    stated = pieces.resolve_regularizers(estimator, hypothesis, task)
    has_trend = getattr(before, "trend", None) is not None
    keeps_trend = not has_trend or takes_a_trend(task, stated)
    return same_columns and same_encoder and same_kind and keeps_trend


def _has_the_same_outputs(estimator: Any, task: Task) -> bool:
    if task.labels is None:
        return type(task.loss).predict is type(estimator.loss_).predict
    return np.array_equal(task.labels, estimator.classes_)


def _for_one_epoch(setup: Setup) -> Setup:
    estimator = setup.estimator
    if getattr(estimator.solver, "stop", None):
        raise ValueError("partial_fit runs one epoch, so its solver cannot have a stop.")
    if setup.regularizer and setup.regularizer.is_tuned:
        raise ValueError(f"partial_fit cannot tune {setup.regularizer}. Give it a number.")
    is_automatic = pieces.is_named(estimator.regularizer, "auto")
    if setup.resumed and setup.is_linear and is_automatic:
        # Otherwise the strength would follow the size of each chunk.
        strength = getattr(estimator.regularizer_, "strength", 0.0)
        return replace(setup, regularizers=[L2(strength)])
    if setup.is_linear and is_automatic and (total := setup.setting.total_weight) < FEWEST_ROWS:
        warn(
            f"The first partial_fit sets the strength of L2 for all later ones, to one over its "
            f"{total:.3g} rows. If many more will follow, state it, as in L2(0.001)."
        )
    return setup
