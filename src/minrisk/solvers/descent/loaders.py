"""Data loaders, which take an optimiser through its rows: in memory, or streamed in blocks."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import TypeAlias, TypeVar

import numpy as np

from minrisk.linalg.streamed_rows import Shard, StreamedRows
from minrisk.problem import Problem, Split
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import ThreadPool
from minrisk.solvers.descent.batches import MAX_MICROBATCH_ROWS, TrainingData
from minrisk.solvers.descent.block_optimisers import BlockOptimisers
from minrisk.solvers.descent.config import TrainingConfig
from minrisk.solvers.descent.optimiser import Optimiser, State
from minrisk.solvers.descent.validation import Calibration

Outcome = TypeVar("Outcome")
# From block to block: the state, the rows that did not fill a batch, the sum of the losses so far,
# and their number.
Carry: TypeAlias = tuple[State, Shard | None, float, int]
# The objective at the start is measured on this many rows, or on fewer of those that cost more.
SAMPLE_ROWS, SAMPLE_IMAGES = 1024, 64
# Of streamed rows, the members together hold out this share, within these bounds.
VALIDATION_SHARE, MIN_VALIDATION_ROWS, MAX_VALIDATION_ENTRIES = 0.03, 3200, 2**21


class Loader:
    """`resident` is the problem on the rows in memory. `splits` has each member's, if any."""

    def __init__(self, resident: Problem, splits: list[Split]) -> None:
        self.resident, self.splits = resident, splits
        self._data: TrainingData | None = None
        self._lock = Lock()

    def data(self, member: int) -> TrainingData:
        with self._lock:
            self._data = self._data or TrainingData(self.resident)
        return self._data

    def map_members(self, work: Callable[[int], Outcome], members: int) -> list[Outcome]:
        return list(self.resident.rows.pool.map(work, range(members)))

    def run_epoch(
        self, optimiser: Optimiser, member: int, epoch: int, rng: np.random.Generator
    ) -> float:
        """Returns the mean loss that the member's training rows had when they were used."""
        return optimiser.run_epoch(epoch, rng)

    def mean_loss(self, optimisers: list[Optimiser], calibration: Calibration) -> float:
        """The loss of the members' calibrated mean scores, on all rows."""
        return self.loss_at(np.arange(self.resident.rows.count), optimisers, calibration)

    def loss_at(
        self, indices: Array, optimisers: list[Optimiser], calibration: Calibration
    ) -> float:
        rows = self.resident.rows
        scores = np.zeros((len(indices), rows.outputs))
        for own in rows.pool.map(lambda optimiser: optimiser.graph.scores(indices), optimisers):
            scores += own / len(optimisers)
        losses = self.resident.loss.values(rows.y[indices], calibration(scores))
        return float((rows.normalised_weights[indices] @ losses).sum()) * rows.count / len(indices)


class StreamLoader(Loader):
    """Only the rows that the members hold out, and a sample of the others, are in memory.

    Member `m` holds out the rows whose keys lie from `m · width` to `(m + 1) · width`. Blocks are
    shuffled from all over the data, so that the order of a file does not bias the steps. A batch
    may span two blocks, so an epoch has as many steps as in memory.
    """

    def __init__(
        self, problem: Problem, rows: StreamedRows, config: TrainingConfig, members: int
    ) -> None:
        if config.callback is not None and rows.shards.is_remote:
            raise ValueError(
                "A callback cannot see steps that are taken on a Dask cluster. Fit without the "
                "cluster, or use verbose= to follow the epochs."
            )
        self.problem, self.rows, self.config, pool = problem, rows, config, rows.pool
        width = _fold_width(rows, members) if config.validates else 0.0
        held = rows.shards.map(lambda shard, _: shard.take(shard.keys < members * width))
        shards = list(held.each(lambda shard: shard, pool)) if width else []
        folds = np.concatenate([[], *(shard.keys // width for shard in shards)])
        if width and not np.isin(range(members), folds).all():
            if not config.refits:
                raise ValueError("Early stopping needs rows to hold out, and there are too few.")
            width = 0.0

        resident = Shard.joined([*shards, rows.subsample(SAMPLE_ROWS).collect()])
        # The sampled rows were scaled up to stand for all, and the held-out ones were not.
        resident.weights[: len(folds)] *= rows.count / (len(resident.y) - len(folds))
        resident = resident.scaled(rows.design.total / resident.weights.sum())
        # Training happens on the blocks, so a split has no use here for its first half.
        all_rows, held_out = np.arange(len(resident.y)), range(members if width else 0)
        splits = [(all_rows, np.flatnonzero(folds == member)) for member in held_out]
        super().__init__(replace(problem, rows=resident.rows(pool)), splits)
        self.width = width

        def count(shard: Shard, position: int) -> tuple[int, int, list[int]]:
            sizes = [len(_training_rows(shard, member, width)) for member in range(members)]
            return position, len(shard.y), sizes

        self.is_full_batch, blocks = config.batch_size >= rows.count, rows.shards
        # Batch normalisation needs each block to be like the others, even in a full batch.
        keeps_order = self.is_full_batch and not problem.start().statistics
        if not keeps_order:
            blocks = blocks.shuffle(Shard.piece, Shard.joined).materialize(pool)
        self.blocks, counts = blocks, list(blocks.map(count).each(lambda counted: counted, pool))
        # For each member, how many rows it learns from in each block that has any.
        self.sizes = [{at: own[m] for at, _, own in counts if own[m]} for m in range(members)]
        capacity = max(size for _, size, _ in counts)
        if not self.is_full_batch:
            # A batch has to be in memory at once.
            totals = (sum(sizes.values()) for sizes in self.sizes)
            size = min(config.batch_size, max(capacity, MAX_MICROBATCH_ROWS), *totals)
            self.config, capacity = replace(config, batch_size=size), capacity + size
        self.capacity = capacity
        self._optimisers: BlockOptimisers | None = None

    def map_members(self, work: Callable[[int], Outcome], members: int) -> list[Outcome]:
        return self.blocks.run_parallel(work, members, self.rows.pool)

    def run_epoch(
        self, optimiser: Optimiser, member: int, epoch: int, rng: np.random.Generator
    ) -> float:
        optimisers, seed = self._block_optimisers(optimiser), int(rng.integers(2**32))
        if self.is_full_batch:
            optimiser.schedule(epoch, 1)
            return optimiser.step(0, lambda: self._backward(optimiser, member, seed), 1)
        first, size, width = optimiser.steps, self.config.batch_size, self.width
        callback, epochs = optimiser.callback, optimiser.epochs
        count = sum(self.sizes[member].values())

        def train_on_block(carry: Carry, shard: Shard) -> Carry:
            state, rest, total, used = carry
            if state.is_stopped:
                return carry
            shard = Shard.joined([rest, shard]) if rest else shard
            rows = _training_rows(shard, member, width)
            now = len(rows) if used + len(rows) == count else len(rows) // size * size
            if now:
                with optimisers.on(shard, state) as own:
                    own.rows, own.callback, own.epochs = rows[:now], callback, epochs
                    done = state.steps - first
                    within, own_rng = (done, -(-count // size)), np.random.default_rng([seed, done])
                    total += own.run_epoch(epoch, own_rng, within) * now
                    state = own.state()
            return state, shard.take(rows[now:]), total, used + now

        order = rng.permutation(list(self.sizes[member])).tolist()
        start: Carry = optimiser.state(), None, 0.0, 0
        state, _, total, used = self.blocks.scan(train_on_block, start, order, member)
        optimiser.restore(state)
        return total / used

    def mean_loss(self, optimisers: list[Optimiser], calibration: Calibration) -> float:
        states = [
            State(0, {"parameters": one.averaged, "average": one.averaged}) for one in optimisers
        ]
        on_blocks, loss = self._block_optimisers(optimisers[0]), self.problem.loss

        def part(shard: Shard) -> tuple[float]:
            total, rows = np.zeros(()), np.arange(len(shard.y))
            with on_blocks.on(shard, states[0]) as own:
                for state in states:
                    own.restore(state)
                    total = total + own.graph.scores(rows)
            scores = calibration(total / len(states))
            return (float((shard.weights @ loss.values(np.asarray(shard.y), scores)).sum()),)

        # The passes of one block may already share the threads.
        pool = self.rows.pool if on_blocks.pool.size == 1 else ThreadPool()
        return float(self.blocks.reduce(part, pool)[0])

    def _backward(self, optimiser: Optimiser, member: int, seed: int) -> float:
        """Set the full-batch gradient, as a sum over the blocks."""
        state, width = State(0, {"parameters": optimiser.theta.copy()}), self.width
        optimisers = self._block_optimisers(optimiser)

        def part(shard: Shard) -> tuple[float, Array, Array] | tuple[()]:
            if not len(indices := _training_rows(shard, member, width)):
                return ()
            with optimisers.on(shard, state) as own:
                graph, weight = own.graph, np.float64(len(indices))
                if graph.layout.statistics:
                    indices = np.random.default_rng(seed).permutation(indices)
                loss, statistics = graph.backward(indices, seed), graph.layout.statistics_of
                return loss, graph.gradient * weight, statistics(graph.theta) * weight

        # Several members already share the threads.
        pool = self.rows.pool if len(self.sizes) == 1 else ThreadPool()
        loss, gradient, statistics = self.blocks.reduce(part, pool)
        count = sum(self.sizes[member].values())
        optimiser.graph.gradient[:] = gradient / count
        optimiser.layout.statistics_of(optimiser.theta)[:] = statistics / count
        return float(loss / count)

    def _block_optimisers(self, optimiser: Optimiser) -> BlockOptimisers:
        """All members share them, since each block starts from a member's whole state."""
        with self._lock:
            if self._optimisers is None:
                template = optimiser.layout.unpack(optimiser.theta.copy())
                # The blocks of a full batch already share the threads.
                pool = ThreadPool() if self.is_full_batch else optimiser.graph.pool
                known = self.problem, self.config, template, self.capacity
                self._optimisers = BlockOptimisers(*known, pool)
        return self._optimisers


def _training_rows(shard: Shard, member: int, width: float) -> Array:
    return np.flatnonzero(shard.keys // width != member) if width else np.arange(len(shard.keys))


def _fold_width(rows: StreamedRows, members: int) -> float:
    """The share of the rows that each member holds out."""
    max_rows = MAX_VALIDATION_ENTRIES / (rows.columns + rows.outputs)
    held = max(MIN_VALIDATION_ROWS, min(VALIDATION_SHARE * rows.count, max_rows))
    return min(held / rows.count / members, 1 / max(members, 5))
