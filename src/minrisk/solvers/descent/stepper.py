"""Records a problem's graph once per batch shape, and replays it to take steps."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

import numpy as np

from minrisk import autodiff as ad
from minrisk.arrays import Array
from minrisk.autodiff.replay.call import CACHE_LINE, Call, allocate
from minrisk.autodiff.replay.record import record
from minrisk.autodiff.replay.tape import Tape
from minrisk.hypotheses import Parameters
from minrisk.problem import Problem
from minrisk.solvers.descent import batches, updates
from minrisk.solvers.descent.plan import Plan

# A larger batch is taken in parts, whose gradients are added up. That bounds the buffers.
MAX_PART_ROWS = 1024
MAX_PART_ENTRIES = 4_000_000
SCORING_ROWS = 256


class Layout:
    """Places each layer's weights and biases in one flat vector."""

    def __init__(self, parameters: Parameters, dtype: type[np.floating]) -> None:
        self.dtype = dtype
        self.shapes = [array.shape for array in (*parameters.weights, *parameters.biases)]
        line = CACHE_LINE // np.dtype(dtype).itemsize
        self.sizes = [int(np.prod(shape)) for shape in self.shapes]
        self.starts = np.cumsum([0, *(-(-size // line) * line for size in self.sizes)])

    def zeros(self) -> Array:
        return allocate((int(self.starts[-1]),), self.dtype)

    def split(self, flat: Array) -> list[Array]:
        """Views of the weights, then of the biases."""
        places = zip(self.starts, self.sizes, self.shapes, strict=False)
        return [flat[start : start + size].reshape(shape) for start, size, shape in places]


class Stepper:
    """Holds the parameters and the update rule's state, in the hypothesis's training dtype."""

    def __init__(self, problem: Problem, plan: Plan, start: Parameters) -> None:
        self.problem, self.plan = problem, plan
        rows, dtype = problem.rows, problem.hypothesis.training_dtype
        self.layout = Layout(start, dtype)
        self.state = [self.layout.zeros() for _ in range(1 + plan.rule.slots)]
        self.gradient = self.layout.zeros()
        arrays, layers = self.layout.split(self.state[0]), len(start.weights)
        for array, initial in zip(arrays, (*start.weights, *start.biases), strict=True):
            array[...] = initial
        self.parameters = Parameters(arrays[:layers], arrays[layers:])

        # Weights of mean 1 make a batch's mean an unbiased estimate of the objective.
        row_weights = (rows.shares * rows.count)[:, None]
        self.sources = [batches.Source(part, dtype) for part in (rows.X, rows.y, row_weights)]
        self.order = np.arange(rows.count, dtype=np.int64)
        self.swept = np.zeros(rows.count, dtype=np.int64)
        self.part_rows = max(1, min(MAX_PART_ROWS, MAX_PART_ENTRIES // rows.columns))
        self.steps_per_epoch = -(-rows.count // plan.batch_size)
        self.table = np.zeros((self.steps_per_epoch, updates.COEFFICIENTS), dtype=dtype)
        self.losses = np.zeros(rows.count, dtype=dtype)
        self._step_tapes: dict[int, Tape] = {}
        self._sweep_tapes: dict[tuple[int, int, int], Tape] = {}

    def run_epoch(self, epoch: int, rng: np.random.Generator) -> float:
        """Use every row once. Returns the mean loss that the rows had when they were used."""
        count, size = self.problem.rows.count, self.plan.batch_size
        if size < count:
            rng.shuffle(self.order)
        for column, values in enumerate(self.plan.coefficients(epoch, self.steps_per_epoch)):
            self.table[:, column] = values
        if size > self.part_rows:
            return sum(map(self._step_in_parts, range(self.steps_per_epoch))) / count
        return (
            sum(self._run(self._step_tape(rows), *span) for rows, *span in _runs(count, size))
            / count
        )

    def mean_loss(self, sample: int | None = None) -> float:
        """The loss at the present parameters, over all rows or an evenly spaced sample."""
        count = self.problem.rows.count
        listed = np.linspace(0, count - 1, min(sample or count, count)).round().astype(np.int64)
        return self._sweep(listed, min(self.part_rows, SCORING_ROWS), learn=False) / len(listed)

    def _step_in_parts(self, step: int) -> float:
        self.gradient[:] = 0
        batch = self.order[step * self.plan.batch_size :][: self.plan.batch_size]
        total = self._sweep(batch, self.part_rows, learn=True)
        self._update_tape.run(self.problem.rows.team, step, step + 1)
        return total

    def _sweep(self, listed: Array, size: int, *, learn: bool) -> float:
        """Sum the loss over the listed rows. To `learn` is to add up their gradient too."""
        self.swept[: len(listed)] = listed
        batch_size = len(listed) if learn else 0
        return sum(
            self._run(self._sweep_tape(rows, size, batch_size), *span)
            for rows, *span in _runs(len(listed), size)
        )

    def _run(self, tape: Tape, first_step: int, last_step: int) -> float:
        tape.run(self.problem.rows.team, first_step, last_step)
        return float(self.losses[first_step:last_step].sum(dtype=np.float64))

    def _step_tape(self, rows: int) -> Tape:
        if rows not in self._step_tapes:
            calls = self._record(rows, self.order, self.plan.batch_size, self.gradient, rows)
            self._step_tapes[rows] = Tape(calls + self._update_calls())
        return self._step_tapes[rows]

    def _sweep_tape(self, rows: int, stride: int, batch_size: int) -> Tape:
        key = rows, stride, batch_size
        if key not in self._sweep_tapes:
            part = self.layout.zeros() if batch_size else None
            calls = self._record(rows, self.swept, stride, part, batch_size)
            if part is not None:
                calls.append(batches.accumulate(self.gradient, part))
            self._sweep_tapes[key] = Tape(calls)
        return self._sweep_tapes[key]

    @cached_property
    def _update_tape(self) -> Tape:
        return Tape(self._update_calls())

    def _record(
        self, rows: int, order: Array, stride: int, gradient: Array | None, batch_size: int
    ) -> list[Call]:
        """Calls that log the loss of some rows, and write their part of a batch's gradient."""
        dtype = self.layout.dtype
        x, y, row_weights = (
            ad.variable(allocate((rows, source.width), dtype)) for source in self.sources
        )
        weights = [ad.variable(array) for array in self.parameters.weights]
        biases = [ad.variable(array) for array in self.parameters.biases]
        scores = self.problem.hypothesis.graph(x, weights, biases)
        total = ad.sum(self.problem.loss.graph(y, scores) * row_weights)

        value = allocate((), dtype)
        outputs = [(total, value)]
        if gradient is not None:
            slopes = ad.gradients(total * (1 / batch_size), [*weights, *biases])
            outputs += zip(slopes, self.layout.split(gradient), strict=True)
        takes = [
            source.take(leaf.data, order, stride)
            for source, leaf in zip(self.sources, (x, y, row_weights), strict=True)
        ]
        return [*takes, *record(outputs, dtype), batches.log_value(self.losses, value)]

    def _update_calls(self) -> list[Call]:
        penalty, layers = self.problem.penalty, len(self.parameters.weights)
        l1 = (0.0, penalty.l1) if self.plan.proximal else (penalty.l1, 0.0)
        restrained = np.array([penalty.l2, *l1, 1.0], dtype=self.layout.dtype)
        free = np.zeros_like(restrained)

        calls = []
        vectors = map(self.layout.split, (*self.state, self.gradient))
        for position, arrays in enumerate(zip(*vectors, strict=True)):
            *state, gradient = map(np.atleast_2d, arrays)
            exempt = penalty.excluded if position == 0 else [position >= layers] * len(gradient)
            start = 0
            for is_exempt, run in groupby(exempt):
                rows = slice(start, start := start + len(list(run)))
                pieces, terms = [array[rows] for array in state], free if is_exempt else restrained
                calls.append(
                    updates.update(self.plan.rule.kernel, pieces, gradient[rows], terms, self.table)
                )
        return calls


def _runs(count: int, size: int) -> Iterator[tuple[int, int, int]]:
    """Cut rows into batches: (rows per batch, first step, last step) for the full and the short."""
    full, rest = divmod(count, size)
    if full:
        yield size, 0, full
    if rest:
        yield rest, full, full + 1
