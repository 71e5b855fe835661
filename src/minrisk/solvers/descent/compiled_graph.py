"""The forward and backward passes, recorded once for each batch shape and then replayed."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.replay.call import Call, Pointer, allocate, kernel_address
from minrisk.autodiff.replay.elementwise import map_call
from minrisk.autodiff.replay.record import record
from minrisk.autodiff.replay.tape import Tape
from minrisk.autodiff.replay.workspace import Workspace
from minrisk.layers.mode import PREDICTION, Blocks
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import ThreadPool
from minrisk.solvers.descent.batches import BatchReader, TrainingData
from minrisk.solvers.descent.layout import Layout
from minrisk.solvers.descent.running_statistics import BatchMeans
from minrisk.solvers.descent.training_mode import TrainingMode

SCORING_ROWS, SCORING_IMAGES = 256, 64
# Rounding absorbs it in any score but 0.
TIE_BREAK = 1e-30
Values = TypeVar("Values", Array, ad.Node)


class CompiledGraph:
    """Takes gradients at the flat parameters `theta`, and gives scores at the `averaged` ones.

    A training pass takes a `seed`, which fixes its dropout and augmentation.
    """

    def __init__(
        self, data: TrainingData, layout: Layout, theta: Array, averaged: Array, pool: ThreadPool
    ) -> None:
        self.problem, self.data, self.layout, self.pool = data.problem, data, layout, pool
        self.theta, self.averaged, self.gradient = theta, averaged, layout.zeros()
        self.reader, self._seed = BatchReader(data), np.zeros(1, dtype=np.int64)
        self._losses = np.zeros((data.count, 1), dtype=layout.dtype)
        self._scores = np.zeros((data.count + SCORING_ROWS, data.problem.rows.outputs), data.dtype)
        self.tapes: dict[tuple[object, ...], Tape] = {}
        self._workspace, self._batch_means = Workspace(), BatchMeans()

    def run_epoch(self, indices: Array, size: int, seed: int, update: Sequence[Call]) -> float:
        """Backpropagate and `update` for each batch. Returns the sum of the losses."""

        def calls(rows: int) -> list[Call]:
            return [*self._training_calls(rows, size, rows, self.gradient), *update]

        return self._replay(indices, size, seed, "epoch", calls)

    def steps(self, indices: Array, size: int, seed: int) -> Iterator[Callable[[], float]]:
        """The same epoch, a step at a time. Each function sets `gradient`, and returns the loss."""

        def backward(tape: Tape, step: int) -> float:
            tape.run(self.pool, step, step + 1)
            return float(self._losses[step, 0])

        def calls(rows: int) -> list[Call]:
            return self._training_calls(rows, size, rows, self.gradient)

        for tape, steps in self._ready(indices, size, seed, "step", calls):
            yield from (partial(backward, tape, step) for step in steps)

    def backward(self, batch: Array, seed: int) -> float:
        """Set `gradient` to that of a batch's mean loss. Returns the sum of the losses."""
        size = self.microbatch_size(batch)

        def calls(rows: int) -> list[Call]:
            if size == len(batch):
                return self._training_calls(rows, size, size, self.gradient)
            total, microbatch_gradient = self.gradient[:, None], self.layout.zeros()
            training = self._training_calls(rows, size, len(batch), microbatch_gradient)
            return [*training, map_call("add", total, total, microbatch_gradient[:, None])]

        if size < len(batch):
            self.gradient[:] = 0
        return self._replay(batch, size, seed, len(batch), calls)

    def microbatch_size(self, batch: Array) -> int:
        size = min(len(batch), self.data.microbatch_size)
        if self.layout.statistics:
            # Each microbatch is normalised by itself, so the last must not be a few rows.
            size = math.ceil(len(batch) / math.ceil(len(batch) / size))
        return size

    def training_scores(self, indices: Array, size: int, seed: int) -> Array:
        """At `theta`, as a training pass with this seed and size of batch finds them."""

        def calls(rows: int) -> list[Call]:
            x, gathers = self.reader.inputs(rows, size, training=True)
            scores, mode = self._training_graph(x, self._variables(self.theta)[1])
            batch = allocate(scores.shape, self.layout.dtype)
            forward = record([(scores, batch)], self.layout.dtype, self._workspace)
            return [*gathers, *mode.mask_calls, *forward, _collect_call(out, batch, size)]

        out = self._training_scores
        self._replay(indices, size, seed, ("training scores", size), calls)
        return out[: len(indices)].astype(np.float64)

    @cached_property
    def _training_scores(self) -> Array:
        """An epoch may take some rows twice."""
        return np.zeros((2 * self.data.count, self._scores.shape[1]), self.data.dtype)

    def scores(self, indices: Array) -> Array:
        """The last batch is padded with row 0, which costs less than a tape of its own."""
        size = min(self.data.microbatch_size, SCORING_ROWS, 16 * (1 + self.data.count // 256))
        size = min(size, SCORING_IMAGES) if self.problem.hypothesis.image_shape else size
        padded = np.append(indices, np.zeros(-len(indices) % size, np.int64))
        self._replay(padded, size, None, "score", partial(self._scoring_calls, stride=size))
        return self._scores[: len(indices)].astype(np.float64)

    def recompute_statistics(self, batches: Array, share: float) -> None:
        """Those of the `averaged` parameters. `batches` has a batch in each row, of one size."""

        def calls(rows: int) -> list[Call]:
            x, gathers = self.reader.inputs(rows, rows, training=False)
            self.problem.hypothesis.graph(x, self._variables(self.averaged)[1], mode)
            forward = record(mode.outputs, self.layout.dtype, self._workspace)
            return [*gathers, *forward, *mode.summing_calls()]

        mode = self._batch_means
        self._replay(batches.ravel(), batches.shape[1], None, "statistics", calls)
        mode.apply(len(batches), share)

    def _replay(
        self,
        indices: Array,
        stride: int,
        seed: int | None,
        tape_name: object,
        calls: Callable[[int], list[Call]],
    ) -> float:
        """Returns the sum of the logged losses."""
        for tape, steps in self._ready(indices, stride, seed, tape_name, calls):
            tape.run(self.pool, steps.start, steps.stop)
        return float(self._losses[: -(-len(indices) // stride)].sum(dtype=np.float64))

    def _ready(
        self,
        indices: Array,
        stride: int,
        seed: int | None,
        tape_name: object,
        calls: Callable[[int], list[Call]],
    ) -> Iterator[tuple[Tape, range]]:
        """Tapes, with steps whose rows are ready: the full batches, then any short one."""
        self.reader.indices[: len(indices)], self._seed[0] = indices, seed or 0
        full, rest = divmod(len(indices), stride)
        for rows, steps in (stride, range(full)), (rest, range(full, full + 1)):
            if not (rows and steps):
                continue
            if (tape_name, rows) not in self.tapes:
                self.tapes[tape_name, rows] = Tape(calls(rows), self._workspace)
            for steps_ready in self.reader.prepare(steps, rows, stride, seed):
                yield self.tapes[tape_name, rows], steps_ready

    def _training_calls(self, rows: int, stride: int, batch_size: int, out: Array) -> list[Call]:
        """Calls that log the loss of some rows, and write their part of a batch's gradient."""
        data, dtype, regularization = self.data, self.layout.dtype, self.problem.regularization
        x, gather_x = self.reader.inputs(rows, stride, training=True)
        y, gather_y = self.reader.gather(data.targets, rows, stride)
        row_weights, gather_weights = self.reader.gather(data.weights, rows, stride)
        leaves, blocks = self._variables(self.theta)
        scores, mode = self._training_graph(x, blocks)
        scores = scores if self.problem.loss.is_built_in else break_ties(y, scores)
        losses = self.problem.loss.label_smoothed(y, scores, regularization.smoothing)
        total = ad.sum(losses * row_weights)
        objective = total * (1 / batch_size)
        for penalty in self.problem.graph_penalties:
            *earlier, last = leaves[: self.layout.layers]
            term = penalty.graph([*earlier, last * self.problem.output_unit])
            objective = objective + term * (rows / batch_size)
        gradients, value = ad.gradients(objective, leaves), allocate((1, 1), dtype)
        pairs = enumerate(zip(gradients, self.layout.split(out), strict=True))
        outputs = [
            (total, value),
            *(pair for at, pair in pairs if at not in self.layout.statistics),
        ]
        prepare = [*gather_x, *gather_y, *gather_weights, *mode.mask_calls]
        passes = record([*outputs, *mode.new_statistics], dtype, self._workspace)
        return [*prepare, *passes, *mode.update_calls, _collect_call(self._losses, value, 1)]

    def _training_graph(self, x: ad.Node, blocks: Blocks) -> tuple[ad.Node, TrainingMode]:
        regularization = self.problem.regularization
        mode = TrainingMode(self._seed, self.layout.dtype, regularization.dropout)
        x = mode.drop(x, regularization.input_dropout)
        return self.problem.hypothesis.graph(x, blocks, mode), mode

    def _scoring_calls(self, rows: int, stride: int) -> list[Call]:
        x, gathers = self.reader.inputs(rows, stride, training=False)
        _, blocks = self._variables(self.averaged)
        scores = self.problem.hypothesis.graph(x, blocks, PREDICTION)
        batch = allocate(scores.shape, self.layout.dtype)
        forward = record([(scores, batch)], self.layout.dtype, self._workspace)
        return [*gathers, *forward, _collect_call(self._scores, batch, stride)]

    def _variables(self, flat: Array) -> tuple[list[ad.Node], Blocks]:
        """A leaf for each array of the layout, and the hypothesis's blocks, with any gains."""
        leaves: list[ad.Node] = [ad.variable(array) for array in self.layout.split(flat)]
        first = leaves[0] * leaves[-1] if self.layout.has_gains else leaves[0]
        return leaves, dict(zip(self.layout.names, [first, *leaves[1:]], strict=False))


def break_ties(y: Values, scores: Values) -> Values:
    """Count a score of exactly 0 as wrong, as the perceptron does.

    At that kink its loss then has the subgradient −y, and not 0, with which it would never start.
    """
    return scores - TIE_BREAK * y if y.shape == scores.shape else scores


def _collect_call(out: Array, batch: Array, stride: int) -> Call:
    """At each step, copy `batch` into `out` from row `step · stride` on. No call reads it."""
    address, sizes = kernel_address(_collect, out.dtype), (batch.shape[1], stride)
    return Call(address, len(batch), batch.size, (), (batch,), (out,), sizes)


def _collect(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    batch, out, width, stride = buffers[0], buffers[1], sizes[0], sizes[1]
    for k in range(start * width, stop * width):
        out[step * stride * width + k] = batch[k]
