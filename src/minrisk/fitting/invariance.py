"""Chooses augmentations by testing whether the targets are invariant to them.

A mirrored cat is a cat, but a mirrored 2 is no digit. So a pilot is trained without them, and one
is taken only if it hardly raises the pilot's loss on held-out rows. Each target's loss is measured
against its own, so that its unit does not matter, and each class is checked by itself too.
"""

from dataclasses import dataclass, replace

import numpy as np

from minrisk.fitting.setup import Setup
from minrisk.fitting.tuning.folds import fold_assigner
from minrisk.problem import Controls
from minrisk.regularizers import Regularization
from minrisk.runtime.arrays import Array, as_dense

# The loss may rise by this share. The pilot must be at least as far below a constant's loss, since
# one that has learnt nothing is invariant to anything.
TOLERANCE = 0.05
# This share of a constant's loss is added to the pilot's, which may be next to 0.
NEGLIGIBLE = 0.01
# A class is learnt if its loss is under the first share of a constant's, and it may then rise by
# the second. That is far more than the tolerance, since a class has few rows.
LEARNT, CLASS_TOLERANCE = 0.5, 0.25
# Each row is altered this many times, since an augmentation is random.
DRAWS = 4
# On fewer held-out rows, a harmful augmentation would often pass by chance.
MIN_ROWS = 20


@dataclass(frozen=True)
class HeldOutLosses:
    """Weighted losses above their floor, with a row for each image and a column for each target."""

    pilot: Array
    constant: Array
    classes: Array | None

    @property
    def has_learnt(self) -> bool:
        return (1 + TOLERANCE) * self._mean_ratio(self.pilot, self.constant) < 1

    def tolerates(self, altered: Array) -> bool:
        rise = altered - self.pilot
        if not self._mean_ratio(rise, self.pilot + NEGLIGIBLE * self.constant) <= TOLERANCE:
            return False
        if (classes := self.classes) is None:
            return True
        # Among many classes, the mean would hide two that are each other's mirror image.
        pilot, constant, rise = (
            np.bincount(classes, losses.sum(axis=1)) for losses in (self.pilot, self.constant, rise)
        )
        return not np.any((pilot < LEARNT * constant) & (rise > CLASS_TOLERANCE * constant))

    def _mean_ratio(self, losses: Array, units: Array) -> float:
        """Over the targets that vary."""
        varies = self.constant.sum(axis=0) > 0
        ratios = losses.sum(axis=0)[varies] / units.sum(axis=0)[varies]
        return float(ratios.mean()) if varies.any() else np.inf


def with_invariances(setup: Setup, controls: Controls) -> Setup:
    """With those of the setup's `trial_augmentations` that pass."""
    problem = setup.problem
    splits = setup.trial_augmentations and controls.splits(1, controls.seed)
    if not splits or len(splits[0][1]) < MIN_ROWS or problem.estimate:
        return setup
    pilot = setup.solve(problem, replace(controls, members=1)).parameters
    ((_, held_out),), rows, rng = splits, problem.rows, np.random.default_rng(controls.seed)
    X, y = as_dense(rows.design.stored[held_out]), rows.y[held_out]
    loss = problem.loss.for_rows(y, rows.normalised_weights[held_out])

    def excess_loss(scores: Array) -> Array:
        excess = loss.values(y, scores) - loss.floor(y)
        return np.asarray(rows.normalised_weights[held_out, None] * excess.reshape(len(y), -1))

    scores, strata = (
        problem.hypothesis.graph_scores(X, pilot),
        fold_assigner(setup.task.coded).strata,
    )
    constant = np.broadcast_to(problem.best_intercept, scores.shape)
    classes = None if strata is None else strata[held_out]
    losses = HeldOutLosses(excess_loss(scores), excess_loss(constant), classes)
    if not losses.has_learnt:
        return setup
    regularizers, total = setup.regularizers, problem.regularization
    for piece in setup.trial_augmentations:
        (augment,) = piece.add_to(Regularization(), setup.input_context).augmentations
        draws = (
            problem.hypothesis.graph_scores(augment(X.copy(), rng), pilot) for _ in range(DRAWS)
        )
        if losses.tolerates(np.mean(list(map(excess_loss, draws)), axis=0)):
            regularizers, total = [*regularizers, piece], piece.add_to(total, setup.input_context)
    return replace(setup, regularizers=regularizers, problem=replace(problem, regularization=total))
