"""Parts on the workers of a Dask cluster. Importing this imports Dask.

Every task can be run again from its inputs, so the scheduler replaces whatever a lost worker held.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import cloudpickle
import numpy as np
from distributed import Client, Future, wait

from minrisk.runtime.partitions.base import (
    Cut,
    Join,
    Outcome,
    Partitions,
    Step,
    Sums,
    Update,
    apply_steps,
    join_present,
    strided_groups,
    sum_results,
)
from minrisk.runtime.threads import ThreadPool, thread_pool

# A tree reduction: workers add up `FAN_IN` results at a time, so the client receives only a few.
FAN_IN, SHUFFLE_GROUP_SIZE, PREFETCH = 16, 32, 16


@dataclass(frozen=True)
class ClusterPartitions(Partitions):
    """`parts` are Dask's delayed objects, or once they are kept its futures."""

    is_remote = True

    client: Client
    parts: list[Any]
    steps: tuple[Step, ...] = ()

    def map(self, step: Step) -> ClusterPartitions:
        return replace(self, steps=(*self.steps, step))

    def each(self, function: Callable[[Any], Outcome], pool: ThreadPool) -> Iterator[Outcome]:
        mapped, pending = self.map(lambda part, _: [function(part)]), deque[Any]()
        for first in range(0, len(self.parts), PREFETCH):
            pool.raise_if_cancelled()
            pending.append(mapped._submit(range(first, len(self.parts))[:PREFETCH]))
            while len(pending) > (first + PREFETCH < len(self.parts)):
                yield from (found[0] for found in self.client.gather(pending.popleft()) if found)

    def reduce(self, function: Callable[[Any], Sums], pool: ThreadPool) -> Sums:
        pool.raise_if_cancelled()
        task = _Task(partial(_results_by_position, (*self.steps, lambda part, _: function(part))))
        parts, groups = self._futures(range(len(self.parts))), self._task_batches()
        batches = list(chain.from_iterable(groups))
        inputs = [[parts[position] for position in batch] for batch in batches]
        futures = iter(self.client.map(task, inputs, batches, pure=False))
        results = [[next(futures) for _ in group] for group in groups]
        if len(batches) <= FAN_IN:
            return sum_results(map(_added_in_order, self.client.gather(results)))
        results = self.client.map(_added_in_order, results, pure=False)
        while len(results) > FAN_IN:
            results = self.client.map(sum_results, _chunked(results), pure=False)
        return sum_results(self.client.gather(results))

    def persist(self) -> Partitions:
        return replace(self, parts=self._futures(range(len(self.parts))))

    def materialize(self, pool: ThreadPool) -> Partitions:
        wait(parts := self._submit())
        return ClusterPartitions(self.client, parts)

    def divide(self, cut: Cut, pieces: int) -> Partitions:
        def piece_of(piece: int, part: Any, position: int) -> Any:
            return cut(part, piece, pieces)

        divided = [self.map(partial(piece_of, piece))._submit() for piece in range(pieces)]
        return ClusterPartitions(self.client, list(chain.from_iterable(zip(*divided, strict=True))))

    def shuffle(self, cut: Cut, join: Join) -> Partitions:
        def piece_of(piece: int, pieces: int, part: Any, position: int) -> Any:
            return cut(part, piece, pieces)

        shuffled = []
        for group in strided_groups(len(self.parts), SHUFFLE_GROUP_SIZE):
            for piece in range(len(group)):
                pieces = self.map(partial(piece_of, piece, len(group)))._submit(group)
                shuffled.append(self.client.submit(partial(join_present, join), pieces, pure=False))
        return ClusterPartitions(self.client, shuffled)

    def scan(self, update: Update[Outcome], state: Outcome, order: list[int], job: int) -> Outcome:
        workers, steps = sorted(self.client.nthreads()), self.steps
        place = {"workers": workers[job % len(workers) :][:1] if workers else None}

        task = _Task(lambda state, part, at: update(state, apply_steps(steps, part, at)))
        future = self.client.submit(_Task(lambda: state), pure=False)
        for position in order:
            arguments = future, self.parts[position], int(position)
            future = self.client.submit(
                task, *arguments, pure=False, allow_other_workers=bool(workers), **place
            )
        return future.result()  # type: ignore[no-any-return]

    def run_parallel(
        self, work: Callable[[int], Outcome], jobs: int, pool: ThreadPool
    ) -> list[Outcome]:
        """The jobs only wait for workers, so they need no core here."""
        pool.raise_if_cancelled()
        with ThreadPoolExecutor(jobs) as executor:
            futures = [executor.submit(copy_context().run, work, job) for job in range(jobs)]
            return [future.result() for future in futures]

    def _task_batches(self) -> list[list[list[int]]]:
        """Each run of positions, shared out among the threads of the workers that hold them.

        A task costs the scheduler as much as a small part's arithmetic, so each takes a batch.
        """
        runs = _chunked(list(range(len(self.parts))))
        if not all(isinstance(part, Future) for part in self.parts):
            return [[[position] for position in run] for run in runs]
        wait(self.parts)
        owners, threads = self.client.who_has(self.parts), self.client.nthreads()
        groups = []
        for run in runs:
            held = defaultdict(list)
            for position in run:
                held[min(owners.get(self.parts[position].key) or [""])].append(position)
            shares = ((own, min(len(own), threads.get(at, FAN_IN))) for at, own in held.items())
            groups.append([own[first::count] for own, count in shares for first in range(count)])
        return groups

    def _futures(self, positions: range) -> list[Any]:
        return list(self.client.compute([self.parts[position] for position in positions]))

    def _submit(self, positions: range | None = None) -> list[Any]:
        positions = range(len(self.parts)) if positions is None else positions
        task = _Task(partial(apply_steps, self.steps))
        return list(self.client.map(task, self._futures(positions), list(positions), pure=False))


def _chunked(items: list[Any]) -> list[list[Any]]:
    return [items[first : first + FAN_IN] for first in range(0, len(items), FAN_IN)]


def _results_by_position(
    steps: Sequence[Step], parts: list[Any], positions: list[int]
) -> dict[int, Sums | None]:
    return {at: apply_steps(steps, part, at) for part, at in zip(parts, positions, strict=True)}


def _added_in_order(found: list[dict[int, Sums | None]]) -> Sums:
    """So that the sum does not depend on which worker held what."""
    results = ChainMap(*found)
    return sum_results(results[position] for position in sorted(results))


class _Task:
    """A function that is pickled once, and runs as here: on one thread, with no NumPy warning."""

    __name__ = "minrisk"

    def __init__(self, function: Callable[..., Any]) -> None:
        self.pickled = cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        with thread_pool(1), np.errstate(all="ignore"):
            return cloudpickle.loads(self.pickled)(*arguments)
