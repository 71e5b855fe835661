"""Gathers the rows of each minibatch: as they are, or augmented and expanded a block at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from minrisk import autodiff as ad
from minrisk.autodiff.forward import can_be_sparse
from minrisk.autodiff.replay.call import (
    Call,
    Kernel,
    Pointer,
    allocate,
    integers,
    kernel_address,
    unpack,
    unsigned_bytes,
)
from minrisk.autodiff.replay.sparse_rows import SparseRows
from minrisk.hypotheses import BasisExpansion
from minrisk.losses.cox import PartialLikelihood
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array, Matrix, Standardised, as_dense
from minrisk.runtime.native import compiled_exactly, helper

# Gradient accumulation: a larger batch is split into microbatches, which bounds the buffers.
MAX_MICROBATCH_ROWS, MAX_MICROBATCH_ENTRIES = 1024, 4_000_000
BLOCK_ENTRIES = 2**19
# An expansion is made once if it has no more entries than this, and otherwise in every epoch.
MAX_EXPANDED_ENTRIES = 2**26
# With a larger share of nonzero entries, dense batches are faster.
MAX_SPARSE_DENSITY = 0.08
SPARSE_HEADROOM = 1.25


class RowSource:
    """A matrix in the layout that batches are taken from."""

    def __init__(self, matrix: Matrix, dtype: type[np.floating]) -> None:
        self.width = matrix.shape[1]
        self.kernel: Kernel = _gather_sparse if sparse.issparse(matrix) else _gather_dense
        if isinstance(matrix, Standardised) and matrix.values.dtype in (np.uint8, dtype):
            # The centre is in two parts, since its rounding may be large beside the scale.
            terms = np.array(
                [matrix.center, matrix.center - float(dtype(matrix.center)), matrix.scale]
            )
            self.kernel = _gather_bytes if matrix.values.dtype == np.uint8 else _gather_standardised
            self.arrays: tuple[Array, ...] = (
                np.ascontiguousarray(matrix.values),
                terms.astype(dtype),
            )
        elif sparse.issparse(matrix):
            structure = (np.asarray(part, np.int64) for part in (matrix.indices, matrix.indptr))
            self.arrays = (np.ascontiguousarray(matrix.data, dtype), *structure)
        else:
            self.arrays = (np.ascontiguousarray(matrix, dtype),)

    def reserve(self, growth: float) -> None:
        """Make room for about so many times the rows, in arrays of its own."""
        # The number of entries in sparse rows varies.
        growth *= SPARSE_HEADROOM if self.kernel is _gather_sparse else 1
        self.arrays = tuple(
            np.resize(one, (math.ceil(growth * len(one)), *one.shape[1:])) for one in self.arrays
        )

    def refill(self, other: "RowSource") -> bool:
        """Copy another's rows to where recorded calls read them, if they fit."""
        pairs = list(zip(self.arrays, other.arrays, strict=False))
        if self.kernel is not other.kernel or any(len(new) > len(own) for own, new in pairs):
            return False
        for own, new in pairs:
            own[: len(new)] = new
        return True

    def gather(self, batch: Array, order: Array, stride: int, period: int = 2**62) -> Call:
        """At each step, fill `batch` with the rows that `order` lists from `step · stride` on.

        For a dense matrix, the steps can start over after each `period`.
        """
        address = kernel_address(self.kernel, batch.dtype)
        sources, sizes = (order, *self.arrays), (self.width, stride, period)
        return Call(address, len(batch), batch.size, (batch,), (), sources, sizes)


def _gather_dense(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, order, source = buffers[0], integers(buffers[1]), buffers[2]
    width, offset = sizes[0], step % sizes[2] * sizes[1]
    for row in range(start, stop):
        first = order[offset + row] * width
        for k in range(width):
            out[row * width + k] = source[first + k]


@helper
def _standardise(source: Pointer, buffers: Pointer, sizes: Pointer, span: Any) -> None:
    (start, stop, step), (center, remainder, scale) = span, unpack(buffers[3], 0, 3)
    out, order, width = buffers[0], integers(buffers[1]), sizes[0]
    for row in range(start, stop):
        first = order[step * sizes[1] + row] * width
        for k in range(width):
            out[row * width + k] = (np.float32(source[first + k]) - center - remainder) / scale


def _gather_standardised(
    buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int
) -> None:
    _standardise(buffers[2], buffers, sizes, (start, stop, step))


def _gather_bytes(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    _standardise(unsigned_bytes(buffers[2]), buffers, sizes, (start, stop, step))


def _gather_sparse(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    out, order, values = buffers[0], integers(buffers[1]), buffers[2]
    columns, indptr = integers(buffers[3]), integers(buffers[4])
    width, stride = sizes[0], sizes[1]
    for k in range(start * width, stop * width):
        out[k] = 0
    for row in range(start, stop):
        source = order[step * stride + row]
        for k in range(indptr[source], indptr[source + 1]):
            out[row * width + columns[k]] += values[k]


class TrainingData:
    """A problem's rows in the training dtype. The members of an ensemble share one."""

    def __init__(self, problem: Problem, *, is_reused: bool = True) -> None:
        rows, expansion = problem.rows, problem.hypothesis.expansion
        self.problem, self.count = problem, rows.count
        self.stored = rows.X if rows.design.is_sparse else rows.design.stored
        self.augmentations = problem.regularization.augmentations
        self.dtype = problem.hypothesis.training_dtype
        self.width = len(problem.hypothesis.sources(rows.columns))
        size, is_sparse = rows.count * self.width, rows.design.is_sparse
        expand_once = is_sparse or (is_reused and size <= MAX_EXPANDED_ENTRIES)
        self.inputs: RowSource | None = None
        self.stays_sparse = False
        if expansion is None or (expand_once and not self.augmentations):
            inputs: Matrix = self.stored if expansion is None else rows.X
            if expansion and not is_sparse and size > BLOCK_ENTRIES:
                expand(expansion, rows.X, inputs := np.empty((rows.count, self.width), self.dtype))
            elif expansion:
                inputs = expansion(rows.X, self.dtype)
            self.inputs = RowSource(inputs, self.dtype)
            if sparse.issparse(inputs) and inputs.nnz < MAX_SPARSE_DENSITY * size:
                is_augmented = self.augmentations or problem.regularization.input_dropout
                self.stays_sparse = not is_augmented and _takes_sparse_rows(problem)
        self.targets = RowSource(_first_targets(problem), self.dtype)
        # Weights of mean 1 make a batch's mean an unbiased estimate of the objective.
        self.weights = RowSource((rows.normalised_weights * rows.count)[:, None], self.dtype)
        limit = MAX_MICROBATCH_ROWS if self.stays_sparse else MAX_MICROBATCH_ENTRIES // self.width
        self.microbatch_size = max(1, min(MAX_MICROBATCH_ROWS, limit))

    def reserve(self, count: int) -> None:
        """Make room to `refill` with up to this many rows."""
        for source in self._sources:
            source.reserve(count / self.count)
        self.count = count

    def refill(self, other: "TrainingData") -> bool:
        """Take another's rows, so that tapes stay valid. After False, it must not be used."""
        kinds = {(one.stays_sparse, one.inputs is None) for one in (self, other)}
        self.stored = other.stored
        return len(kinds) == 1 and all(map(RowSource.refill, self._sources, other._sources))

    @property
    def _sources(self) -> list[RowSource]:
        return [self.targets, self.weights, *filter(None, [self.inputs])]

    def prepare(self, rows: Array, rng: np.random.Generator | None, out: Array) -> None:
        """Write the inputs of some rows, which are augmented if there is a generator."""
        block, expansion = as_dense(self.stored[rows]), self.problem.hypothesis.expansion
        if rng is not None:
            for augment in self.augmentations:
                block = augment(block, rng)
        if expansion is None:
            out[:] = block
        else:
            expand(expansion, block, out)


def _first_targets(problem: Problem) -> Array:
    """Under a loss that ties rows together, each epoch has its own."""
    if not isinstance(problem.loss, PartialLikelihood):
        return problem.rows.y
    return problem.loss.separable_targets(np.zeros((problem.rows.count, 1)))


def _takes_sparse_rows(problem: Problem) -> bool:
    if problem.hypothesis.has_input_layer:
        return True
    x = ad.variable(np.ones((2, problem.rows.columns)))
    scores = problem.hypothesis.graph_at(problem.start(), x)
    return can_be_sparse(x, ad.topological_order([scores]))


class BatchReader:
    """Step `s` of a replay reads the rows that `indices` lists from `s · stride` on."""

    def __init__(self, data: TrainingData) -> None:
        self.data = data
        self.indices = np.zeros(data.count + data.microbatch_size, dtype=np.int64)
        self._block_rows = max(data.microbatch_size, BLOCK_ENTRIES // data.width)
        self._block: RowSource | None = None

    def inputs(self, rows: int, stride: int, *, training: bool) -> tuple[ad.Node, list[Call]]:
        """A leaf for a step's inputs, and the calls that fill it."""
        data, shape = self.data, (rows, self.data.width)
        if not self._needs_blocks(training):
            assert data.inputs is not None
            if data.stays_sparse:
                return SparseRows(shape, data.inputs.arrays, self.indices, stride), []
            return self.gather(data.inputs, rows, stride)
        if self._block is None:
            block = np.empty((self._block_rows, data.width), data.dtype)
            self._block = RowSource(block, data.dtype)
        leaf, in_order = ad.variable(allocate(shape, data.dtype)), np.arange(self._block_rows)
        return leaf, [self._block.gather(leaf.data, in_order, stride, self._block_rows // stride)]

    def gather(self, source: RowSource, rows: int, stride: int) -> tuple[ad.Node, list[Call]]:
        leaf = ad.variable(allocate((rows, source.width), self.data.dtype))
        return leaf, [source.gather(leaf.data, self.indices, stride)]

    def prepare(self, steps: range, rows: int, stride: int, seed: int | None) -> Iterator[range]:
        """Yield ranges of steps, each once its rows are ready. Only training has a `seed`."""
        if not self._needs_blocks(training=seed is not None):
            yield steps
            return
        assert self._block is not None
        period, first = self._block_rows // stride, steps.start
        while first < steps.stop:
            last = min(steps.stop, (first // period + 1) * period)
            indices = self.indices[first * stride : (last - 1) * stride + rows]
            rng = None if seed is None else np.random.default_rng([seed, first])
            offset = first % period * stride
            self.data.prepare(indices, rng, self._block.arrays[0][offset : offset + len(indices)])
            yield range(first, last)
            first = last

    def _needs_blocks(self, training: bool) -> bool:
        return self.data.inputs is None or (training and bool(self.data.augmentations))


def expand(expansion: BasisExpansion, X: Array, out: Array) -> None:
    """`expansion(X, out.dtype)` in one compiled pass, since large data repeats it in each epoch."""
    dtype = np.result_type(X.dtype, out.dtype)
    terms = [expansion.lows, expansion.highs, expansion.origins, expansion.slopes]
    rows = np.ascontiguousarray(expansion.with_contrasts(X), dtype)
    sources = (expansion.sources % rows.shape[1]).astype(np.uint32)
    soft_clip = np.array([1, expansion.limit], dtype)
    _expand_rows(rows, sources, np.array(terms, dtype), expansion.smooth, soft_clip, out)
    if expansion.is_supervised:
        out[:, len(sources) :] = expansion.supervised_inputs(X)


@compiled_exactly
def _expand_rows(
    X: Array, sources: Array, terms: Array, smooth: int, soft_clip: Array, out: Array
) -> None:
    lows, highs, origins, slopes = terms[0], terms[1], terms[2], terms[3]
    one, limit, row = soft_clip[0], soft_clip[1], np.empty_like(lows)
    for i in range(len(X)):
        # Gathering in a loop of its own lets the arithmetic be vectorised.
        for k in range(len(sources)):
            row[k] = X[i, sources[k]]
        for k in range(len(sources)):
            row[k] = (min(max(row[k], lows[k]), highs[k]) - origins[k]) * slopes[k]
        for k in range(smooth):
            row[k] /= np.sqrt(one + (row[k] / limit) * (row[k] / limit))
        for k in range(len(sources)):
            out[i, k] = row[k]
