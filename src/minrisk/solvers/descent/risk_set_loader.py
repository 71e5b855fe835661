"""Descent on the partial likelihood, whose rows are tied together by the baseline hazard.

Each epoch holds the baseline where it is at the start. Every row then has a loss of its own, so a
batch has the right gradient however few its events or small its strata. That is a step of
majorization-minimization (Hunter and Lange, 2004, A tutorial on MM algorithms).

The baseline must suit the very scores that the epoch starts from, with their dropout, augmentation
and batch statistics. Noise raises the mean of `exp(score)`, so under any other baseline each epoch
would push all scores down, without end.
"""

from copy import copy

import numpy as np

from minrisk.losses.cox import PartialLikelihood
from minrisk.problem import Problem, Split
from minrisk.runtime.arrays import Array
from minrisk.solvers.descent.batches import RowSource, TrainingData
from minrisk.solvers.descent.loaders import Loader
from minrisk.solvers.descent.optimiser import Optimiser
from minrisk.solvers.descent.validation import Calibration


class RiskSetLoader(Loader):
    def __init__(self, resident: Problem, splits: list[Split]) -> None:
        super().__init__(resident, splits)
        rows = resident.rows
        self.trainings = [training for training, _ in splits] or [np.arange(rows.count)]
        self.losses = [
            resident.loss.for_rows(rows.y[own], rows.normalised_weights[own])
            for own in self.trainings
        ]

    def data(self, member: int) -> TrainingData:
        """Each member has a baseline of its own."""
        data = copy(super().data(member))
        data.targets = RowSource(data.targets.arrays[0].copy(), data.dtype)
        return data

    def run_epoch(
        self, optimiser: Optimiser, member: int, epoch: int, rng: np.random.Generator
    ) -> float:
        place, graph = member % len(self.losses), optimiser.graph
        loss, training = self.losses[place], self.trainings[place]
        assert isinstance(loss, PartialLikelihood)
        order, drawn = optimiser.scores_of_epoch(rng)
        # A row that is taken twice has the mean of its hazards.
        totals, counts = np.full(graph.data.count, -np.inf), np.bincount(order)[training]
        np.logaddexp.at(totals, order, drawn[:, 0])
        scores = (totals[training] - np.log(counts))[:, None]
        graph.data.targets.arrays[0][training] = loss.separable_targets(scores)
        return optimiser.run_epoch(epoch, rng)

    def loss_at(
        self, indices: Array, optimisers: list[Optimiser], calibration: Calibration
    ) -> float:
        """On all rows, since a sample has smaller risk sets and so a lower loss."""
        return super().loss_at(np.arange(self.resident.rows.count), optimisers, calibration)
