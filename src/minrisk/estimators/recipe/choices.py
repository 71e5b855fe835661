"""Sizes the recipe by the rows, columns and outputs, and fits it around the user's own pieces."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from minrisk.estimators.features import Features
from minrisk.estimators.pieces import is_named
from minrisk.estimators.recipe.inputs import choose_expansion
from minrisk.estimators.recipe.trend import fit_trend
from minrisk.estimators.standardised import is_of_the_residual
from minrisk.estimators.task import Task
from minrisk.estimators.tuning.folds import member_splits
from minrisk.hypotheses import TableNetwork
from minrisk.losses import Logistic, Softmax
from minrisk.regularizers import L2, Dropout, LabelSmoothing, MaxNorm, Norm, Regularizer
from minrisk.rows import Rows
from minrisk.solvers import Adam, EarlyStopping
from minrisk.solvers.descent.plan import Paces, Plan
from minrisk.warning import warn

# Members and epochs are cut down once their forward passes would take more multiplications.
WORK = 3e11
# An update of a weight takes about as long as this many multiplications.
UPDATE_WORK = 20
# With their optimiser's state, weights take 40 bytes each.
MAX_WEIGHTS = 16e6
MIN_EPOCHS, MAX_EPOCHS, MIN_STEPS = 8, 40, 600
FEW_ROWS, MANY_ROWS, MANY_OUTPUTS = 50, 20_000, 10
SMOOTHING, TREND_FOLDS = 0.05, 5
SAMPLE_ENTRIES, FEWEST_SAMPLED = 2**21, 2000


class _Optimiser(Adam):
    """Adam, with the options of a plan that only the recipe sets."""

    options: dict[str, Any]

    def plan(self, rows: int) -> Plan:
        return replace(super().plan(rows), **self.options)


@dataclass(frozen=True)
class Recipe:
    network: TableNetwork
    regularizers: list[Regularizer]
    optimiser: Adam
    members: int

    @classmethod
    def of(
        cls,
        estimator: Any,
        task: Task,
        rows: Rows,
        features: Features,
        stated: list[Regularizer],
        network: TableNetwork | None,
    ) -> Recipe:
        """`stated` are the user's regularizers, and `network` is that of a fit to resume."""
        sample = rows.sample(max(FEWEST_SAMPLED, SAMPLE_ENTRIES // rows.columns))
        network = network or _network(estimator.cv, task, rows, sample, features, stated)
        regularizers = stated
        # Only the recipe's own optimiser calibrates the smoothing out of the probabilities again.
        is_automatic = is_named(estimator.regularizer, "auto") and is_named(
            estimator.solver, "auto"
        )
        if is_automatic and task.classes is not None:
            # More of it than there are rows of a rare class would drown them out.
            rest = 1 - np.bincount(task.classes, task.weights).max() / task.weights.sum()
            regularizers = [LabelSmoothing(min(SMOOTHING, float(rest) / 2))]
        if rows.count > FEW_ROWS and sample.shares.max() > sample.shares.sum() / 2:
            warn(
                "One row has more weight than all the others together, so the network will learn "
                "little from those. Check sample_weight."
            )
        batch_size = int(np.clip(2 ** np.round(np.log2(1.4 * rows.count**0.5)), 16, 512))
        members, epochs = _length(network, rows, batch_size)
        epochs = estimator.max_iter or epochs
        return cls(
            network, regularizers, _optimiser(task, rows, stated, batch_size, epochs), members
        )


def takes_a_trend(task: Task, stated: list[Regularizer]) -> bool:
    """A trend would escape a norm, and would not follow an augmentation."""
    plain = all(isinstance(piece, Dropout) for piece in stated)
    return plain and task.classes is None and is_of_the_residual(task.loss, task.y[task.counted])


def _network(
    cv: Any, task: Task, rows: Rows, sample: Rows, features: Features, stated: list[Regularizer]
) -> TableNetwork:
    hidden = 96 if rows.count < MANY_ROWS else 128, 128 if rows.outputs < MANY_OUTPUTS else 256
    trend = None
    if takes_a_trend(task, stated):
        # Rows that are related must be held out together, or the trend would learn them by heart.
        related = task.groups is not None or not (cv is None or isinstance(cv, Integral))
        splits = member_splits(cv, task, TREND_FOLDS, 0) if related else []
        trend = fit_trend(sample, features.is_real, task.loss, splits)
    scales = features.scales
    shared = len(scales) > 1 and scales[0] != 1 and not np.ptp(scales) + np.ptp(features.centers)
    expansion = choose_expansion(sample.X, rows.extremes(), shared=bool(shared))
    return TableNetwork(hidden, "silu", expansion, trend)


def _length(network: TableNetwork, rows: Rows, batch_size: int) -> tuple[int, int]:
    """The numbers of members and of epochs."""
    inputs, (first, second) = len(network.sources(rows.columns)), network.widths
    deeper, density = second * (first + rows.outputs), 1.0
    if rows.design.is_sparse:
        density = min(1.0, 8 * rows.design.density)
    weights = inputs * first + deeper
    row_work = density * inputs * first + deeper + UPDATE_WORK * weights / batch_size
    passes = WORK / (rows.count * row_work)
    room = min(passes / (MAX_EPOCHS / 2), MAX_WEIGHTS / weights)
    members = 8 if room >= 8 else 4 if room >= 4 else 2
    most = max(MAX_EPOCHS, MIN_STEPS // -(-rows.count // batch_size))
    return members, int(np.clip(passes / members, MIN_EPOCHS, min(most, 5 * MAX_EPOCHS)))


def _optimiser(
    task: Task, rows: Rows, stated: list[Regularizer], batch_size: int, epochs: int
) -> Adam:
    # Gains and calibration would change the weights behind a norm's back, and from a last
    # layer of 0 it would wipe out the others. An average of weights loses their zeros.
    bounded = any(isinstance(piece, Norm | MaxNorm) for piece in stated)
    selective = any(isinstance(piece, Norm) and not isinstance(piece, L2) for piece in stated)
    averaged_steps = max(1.0, epochs / 25) * -(-rows.count // batch_size)
    # Under a robust loss, wild targets can make up nearly all of a sum that no epoch changes.
    tol = 1e-4 if task.loss.quadratic or task.classes is not None else 0.0
    optimiser = _Optimiser(
        0.1,
        batch_size,
        epochs,
        # A longer memory lets less of the batches' noise revive weights that are 0.
        beta1=0.98 if selective else 0.9,
        beta2=0.95,
        weight_decay=0.018,
        schedule="warmup_cosine",
        stop=EarlyStopping(None if selective else max(4, epochs // 5), tol=tol),
        average=False if selective else float(np.exp(-1 / averaged_steps)),
    )
    gains = 0.0 if bounded or (rows.design.is_sparse and rows.design.density < 0.01) else 6.0
    optimiser.options = {
        "paces": Paces(by_width=True, first=0.3, last=1.5, biases=0.5, gains=gains),
        "calibrated": task.loss.name in (Logistic.name, Softmax.name) and not bounded,
        "starts_constant": not bounded,
        "retrains": True,
    }
    return optimiser
