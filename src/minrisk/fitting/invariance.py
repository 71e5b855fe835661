"""Chooses augmentations by testing whether the targets are invariant to them.

A mirrored cat is a cat, but a mirrored 2 is no digit. So a pilot is trained without them, and one
is taken only if it hardly raises the pilot's loss on held-out rows.
"""

from dataclasses import replace

import numpy as np

from minrisk.fitting.setup import Setup
from minrisk.problem import Controls
from minrisk.regularizers import Regularization
from minrisk.runtime.arrays import Array, as_dense

# The loss may rise by this share. The pilot must be at least as far below a constant's loss, since
# one that has learnt nothing is invariant to anything.
TOLERANCE = 0.05
# Each row is altered this many times, since an augmentation is random.
DRAWS = 4


def with_invariances(setup: Setup, controls: Controls) -> Setup:
    """With those of the setup's `trial_augmentations` that pass."""
    problem = setup.problem
    splits = setup.trial_augmentations and controls.splits(1, controls.seed)
    if not splits or problem.estimate:
        return setup
    pilot = setup.solve(problem, replace(controls, members=1)).parameters
    ((_, held_out),), rows, rng = splits, problem.rows, np.random.default_rng(controls.seed)
    X, y = as_dense(rows.design.stored[held_out]), rows.y[held_out]

    def excess_loss(scores: Array) -> float:
        excess = problem.loss.values(y, scores) - problem.loss.floor(y)
        return float((rows.normalised_weights[held_out] @ excess).sum())

    scores = problem.hypothesis.graph_scores(X, pilot)
    limit = (1 + TOLERANCE) * excess_loss(scores)
    if not limit < excess_loss(np.broadcast_to(problem.best_intercept, scores.shape)):
        return setup
    regularizers, total = setup.regularizers, problem.regularization
    for piece in setup.trial_augmentations:
        (augment,) = piece.add_to(Regularization(), setup.input_context).augmentations
        draws = (
            problem.hypothesis.graph_scores(augment(X.copy(), rng), pilot) for _ in range(DRAWS)
        )
        if np.mean(list(map(excess_loss, draws))) <= limit:
            regularizers, total = [*regularizers, piece], piece.add_to(total, setup.input_context)
    return replace(setup, regularizers=regularizers, problem=replace(problem, regularization=total))
