"""Parts on the workers of a Dask cluster. Importing this imports Dask.

Every task can be run again from its inputs, so the scheduler replaces whatever a lost worker held.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
from distributed import Client, wait

from minrisk.partitions.base import (
    Outcome,
    Partitions,
    Step,
    Sums,
    added,
    after,
    join_present,
    mixing_groups,
)
from minrisk.threads import Team, teamwork

# Workers add up this many results at a time, so that the client receives just one.
FAN_IN, MIXED_PARTS, PARTS_AHEAD = 16, 32, 16


@dataclass(frozen=True)
class ClusterPartitions(Partitions):
    """`parts` are Dask's delayed objects, or once they are kept its futures."""

    client: Client
    parts: list[Any]
    steps: tuple[Step, ...] = ()

    def map(self, step: Step) -> ClusterPartitions:
        return replace(self, steps=(*self.steps, step))

    def each(self, function: Callable[[Any], Outcome], team: Team) -> Iterator[Outcome]:
        mapped, pending = self.map(lambda part, _: [function(part)]), deque[Any]()
        for first in range(0, len(self.parts), PARTS_AHEAD):
            team.check()
            pending.append(mapped._submit(range(first, len(self.parts))[:PARTS_AHEAD]))
            while len(pending) > (first + PARTS_AHEAD < len(self.parts)):
                yield from (found[0] for found in self.client.gather(pending.popleft()) if found)

    def reduce(self, function: Callable[[Any], Sums], team: Team) -> Sums:
        team.check()
        results = self.map(lambda part, _: function(part))._submit()
        while len(results) > FAN_IN:
            groups = [results[first : first + FAN_IN] for first in range(0, len(results), FAN_IN)]
            results = self.client.map(added, groups, pure=False)
        return added(self.client.gather(results))

    def held(self) -> Partitions:
        return replace(self, parts=self._futures(range(len(self.parts))))

    def kept(self, team: Team) -> Partitions:
        wait(parts := self._submit())
        return ClusterPartitions(self.client, parts)

    def compacted(self, join: Callable[[list[Any]], Any], team: Team) -> Partitions:
        return self.kept(team)

    def mixed(
        self, cut: Callable[[Any, int, int], Any], join: Callable[[list[Any]], Any]
    ) -> Partitions:
        def piece_of(piece: int, pieces: int, part: Any, position: int) -> Any:
            return cut(part, piece, pieces)

        blends = [
            self.client.submit(
                partial(join_present, join),
                self.map(partial(piece_of, piece, len(group)))._submit(group),
                pure=False,
            )
            for group in mixing_groups(len(self.parts), MIXED_PARTS)
            for piece in range(len(group))
        ]
        return ClusterPartitions(self.client, blends)

    def relay(
        self,
        function: Callable[[Outcome, Any], Outcome],
        state: Outcome,
        order: Sequence[int],
        lane: int,
    ) -> Outcome:
        workers, steps = sorted(self.client.nthreads()), self.steps
        place = {"workers": workers[lane % len(workers) :][:1] if workers else None}

        def leg(state: Outcome, part: Any, position: int) -> Outcome:
            return function(state, after(steps, part, position))

        task, future = _Task(leg), self.client.submit(_Task(lambda: state), pure=False)
        for position in order:
            arguments = future, self.parts[position], int(position)
            future = self.client.submit(
                task, *arguments, pure=False, allow_other_workers=bool(workers), **place
            )
        return future.result()  # type: ignore[no-any-return]

    def side_by_side(self, work: Callable[[int], Outcome], lanes: int, team: Team) -> list[Outcome]:
        """The lanes only wait for workers, so they need no core here."""
        team.check()
        with ThreadPoolExecutor(lanes) as pool:
            return list(pool.map(np.errstate(**np.geterr())(work), range(lanes)))

    def _futures(self, positions: range) -> list[Any]:
        return list(self.client.compute([self.parts[position] for position in positions]))

    def _submit(self, positions: range | None = None) -> list[Any]:
        positions = range(len(self.parts)) if positions is None else positions
        task = _Task(partial(after, self.steps))
        return list(self.client.map(task, self._futures(positions), list(positions), pure=False))


class _Task:
    """A function that is pickled once, and runs as it would here: on one thread, with no alarms."""

    __name__ = "minrisk"

    def __init__(self, function: Callable[..., Any]) -> None:
        self.pickled = cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        with teamwork(1), np.errstate(all="ignore"):
            return cloudpickle.loads(self.pickled)(*arguments)
