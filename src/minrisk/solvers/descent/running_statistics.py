"""Recomputes running averages, such as those of batch normalisation, for the present weights.

An average that is kept in training lags behind the weights, and never describes averaged or pruned
ones. So it is replaced by a plain mean over batches, `r = Σ value(batch) / n_batches`, from forward
passes without dropout or augmentation. Ioffe and Szegedy (2015), algorithm 2; Wu and Johnson
(2021), Rethinking "batch" in BatchNorm.
"""

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.graph import Leaf, as_node
from minrisk.autodiff.replay.call import Call, allocate
from minrisk.autodiff.replay.elementwise import map_call
from minrisk.hypotheses import Hypothesis, Parameters
from minrisk.layers.mode import Mode
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array, Shape

# The batches have about this many rows, or those of training if that is more.
BATCH_ROWS = 128
# Validation takes this many rows. The final model takes more, up to this many cells.
SAMPLE_ROWS, SAMPLE_ENTRIES = 2048, 2**23
# Images cost more, and have many pixels. They take this share of those trained on, or this many.
IMAGE_SHARE, MIN_IMAGES = 0.1, 256
# A `partial_fit` on fewer rows than this replaces only a share of what earlier rows gave.
ENOUGH_ROWS = 256


def sample_size(problem: Problem, epochs: int, *, is_final: bool) -> int:
    """How many rows to recompute from, after so many epochs."""
    size = max(SAMPLE_ROWS, is_final * SAMPLE_ENTRIES // problem.rows.columns)
    affordable = max(MIN_IMAGES, int(IMAGE_SHARE * epochs * problem.rows.count))
    return min(size, affordable) if problem.hypothesis.image_shape else size


class BatchMeans(Mode):
    """Normalises as in training, but draws no noise, and sums the values that are averaged."""

    training = True

    def __init__(self) -> None:
        self.statistics: list[Array] = []
        self.outputs: list[tuple[ad.Node, Array]] = []
        self.totals: list[Array] = []

    def normal(self, shape: Shape) -> ad.Node:
        return as_node(np.zeros(shape))

    def average(self, statistic: ad.Node, value: ad.Node, weight: ad.Node | float) -> None:
        assert isinstance(statistic, Leaf)
        column = statistic.data.reshape(-1, 1)
        buffer, total = (allocate(column.shape, column.dtype.type) for _ in range(2))
        self.statistics.append(column)
        self.outputs.append((ad.stop_gradient(value), buffer))
        self.totals.append(total)

    def summing_calls(self) -> list[Call]:
        pairs = zip(self.totals, self.outputs, strict=True)
        return [map_call("add", total, total, buffer) for total, (_, buffer) in pairs]

    def apply(self, batches: int, share: float) -> None:
        """Move the statistics this share of the way to their means, and start the sums again."""
        for statistic, total in zip(self.statistics, self.totals, strict=True):
            statistic[:] = (1 - share) * statistic + share * total / batches
            total[:] = 0


def require_batches(hypothesis: Hypothesis, start: Parameters, inputs: int) -> None:
    """Refuse to train on single rows if they leave a running average with nothing to learn."""

    def averages(rows: int) -> int:
        mode, x = BatchMeans(), ad.variable(np.ones((rows, inputs)))
        hypothesis.graph(x, start.named(list(map(ad.variable, start.trained))), mode)
        return len(mode.statistics)

    if start.statistics and averages(1) < averages(2):
        raise ValueError(
            "BatchNorm standardises each unit over a batch, which a batch of one row cannot do. "
            "Give the solver a batch_size of 16 or more, or use LayerNorm."
        )
