"""Sizes the recipe by the rows, columns and outputs, and fits it around the user's own pieces."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.design.rows import Rows
from minrisk.encoding import Features
from minrisk.fitting.recipe.inputs import choose_expansion
from minrisk.fitting.recipe.trend import fit_trend
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import member_splits
from minrisk.hypotheses import TableNetwork
from minrisk.model import Model, Spec
from minrisk.regularizers import LabelSmoothing, Norm, Regularizer
from minrisk.solvers import Adam, EarlyStopping
from minrisk.solvers.descent.plan import Plan, RateMultipliers
from minrisk.targets import Target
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
        spec: Spec,
        task: Task,
        rows: Rows,
        features: Features,
        stated: list[Regularizer],
        earlier: Model | None,
    ) -> Recipe:
        """`stated` are the user's regularizers, and `earlier` is a fit to resume."""
        sample = rows.sample(max(FEWEST_SAMPLED, SAMPLE_ENTRIES // rows.columns))
        resumed = earlier and earlier.hypothesis
        network = resumed or _network(spec, task, rows, sample, features, stated)
        assert isinstance(network, TableNetwork)
        regularizers = stated
        # Only the recipe's own optimiser calibrates the smoothing out of the probabilities again.
        is_automatic = spec.names("regularizer", "auto") and spec.names("solver", "auto")
        if is_automatic and task.target.is_signs:
            # More of it than there are rows of a rare class would drown them out.
            rest = 1 - task.target.weights_of_labels(task.survey).max() / task.total_weight
            regularizers = [LabelSmoothing(min(SMOOTHING, float(rest) / 2))]
        weights = sample.normalised_weights
        if rows.count > FEW_ROWS and weights.max() > weights.sum() / 2:
            warn(
                "One row has more weight than all the others together, so the network will learn "
                "little from those. Check sample_weight."
            )
        batch_size = int(np.clip(2 ** np.round(np.log2(1.4 * rows.count**0.5)), 16, 512))
        members, epochs = _length(network, rows, batch_size)
        optimiser = _optimiser(task, rows, stated, batch_size, spec.max_iter or epochs)
        return cls(network, regularizers, optimiser, members)


def takes_a_trend(target: Target, stated: list[Regularizer]) -> bool:
    """A trend would escape a norm, and would not follow an augmentation."""
    plain = all(piece.allows_a_trend for piece in stated)
    return plain and target.takes_any_unit


def _network(
    spec: Spec, task: Task, rows: Rows, sample: Rows, features: Features, stated: list[Regularizer]
) -> TableNetwork:
    hidden = 96 if rows.count < MANY_ROWS else 128, 128 if rows.outputs < MANY_OUTPUTS else 256
    trend = None
    if takes_a_trend(task.target, stated):
        # Rows that are related must be held out together, or the trend would learn them by heart.
        related = (task.data.has_groups or spec.has_own_splits) and not task.data.is_streamed
        splits = member_splits(spec.cv, task.coded, TREND_FOLDS, 0, task.part.X) if related else []
        trend = fit_trend(sample, features.is_real, task.target.loss, splits)
    scales = features.scales
    shared = len(scales) > 1 and scales[0] != 1 and not np.ptp(scales) + np.ptp(features.centers)
    expansion = choose_expansion(sample.X, rows.extremes(), shared=bool(shared))
    return TableNetwork(hidden, "silu", expansion, trend)


def _length(network: TableNetwork, rows: Rows, batch_size: int) -> tuple[int, int]:
    """The numbers of members and of epochs."""
    inputs, (first, second) = len(network.sources(rows.columns)), network.widths
    deeper = second * (first + rows.outputs)
    density = min(1.0, 8 * rows.design.density) if rows.design.is_sparse else 1.0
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
    bounded = any(piece.acts_on_weights for piece in stated)
    selective = any(isinstance(piece, Norm) and not piece.is_ridge for piece in stated)
    averaged_steps = max(1.0, epochs / 25) * -(-rows.count // batch_size)
    # Under a robust loss, wild targets can make up nearly all of a sum that no epoch changes.
    tol = 1e-4 if task.target.loss.quadratic or task.target.is_signs else 0.0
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
        "multipliers": RateMultipliers(by_width=True, first=0.3, last=1.5, biases=0.5, gains=gains),
        "calibrated": task.target.loss.gives_probabilities and not bounded,
        "starts_constant": not bounded,
        "retrains": True,
    }
    return optimiser
