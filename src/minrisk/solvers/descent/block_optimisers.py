"""Optimisers for streamed blocks. Recording a tape costs many steps, so each serves many blocks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minrisk.hypotheses import Parameters
from minrisk.linalg.streamed_rows import Shard
from minrisk.problem import Problem
from minrisk.runtime.threads import ThreadPool
from minrisk.solvers.descent.batches import TrainingData
from minrisk.solvers.descent.config import TrainingConfig
from minrisk.solvers.descent.optimiser import Optimiser, State

# Full batches differ in size from block to block, and each size has tapes with their own buffers.
MAX_TAPES = 32


@dataclass
class BlockOptimisers:
    """Each has room for `capacity` rows. There are as many as have been in use at one time.

    On a cluster each task makes its own, since no rows or tapes are pickled.
    """

    problem: Problem
    config: TrainingConfig
    template: Parameters
    capacity: int
    pool: ThreadPool = field(default_factory=ThreadPool)
    idle: list[Optimiser] = field(default_factory=list)

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockOptimisers, (self.problem, self.config, self.template, self.capacity)

    @contextmanager
    def on(self, shard: Shard, state: State) -> Iterator[Optimiser]:
        """One that holds these rows and this state."""
        # As among all rows, the mean weight must be 1.
        rows = shard.scaled(self.problem.rows.count / len(shard.y)).rows()
        data, own = TrainingData(replace(self.problem, rows=rows), is_reused=False), None
        with suppress(IndexError):
            own = self.idle.pop()
        if own is None or not own.graph.data.refill(data):
            data.reserve(self.capacity)
            own = Optimiser(self.config, data, self.template, np.arange(self.capacity), self.pool)
        own.restore(state)
        yield own
        if len(own.graph.tapes) <= MAX_TAPES:
            self.idle.append(own)
