"""Map and reduce over partitions, wherever they are stored. Functions go to the data."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

from minrisk.runtime.threads import ThreadPool

Outcome = TypeVar("Outcome")
Sums: TypeAlias = tuple[Any, ...]
# Takes a part and its position, and gives another part, or None if nothing is left of it.
Step: TypeAlias = Callable[[Any, int], Any]
# Takes a part, a piece's position and the number of pieces, and gives that piece.
Cut: TypeAlias = Callable[[Any, int, int], Any]
Join: TypeAlias = Callable[[list[Any]], Any]
# Takes a state and a part, and gives the next state, as in a left fold.
Update: TypeAlias = Callable[[Outcome, Any], Outcome]


class Partitions(ABC):
    """Parts in a fixed order. Steps are lazy, and must give the same result when they run again."""

    # Whether the work on the parts is done in other processes.
    is_remote = False

    keeps_on_disk: ClassVar[bool] = False

    @abstractmethod
    def map(self, step: Step) -> Partitions:
        """These parts, after one more step."""

    @abstractmethod
    def each(self, function: Callable[[Any], Outcome], pool: ThreadPool) -> Iterator[Outcome]:
        """The outcome for each part that is not empty, in order."""

    @abstractmethod
    def materialize(self, pool: ThreadPool) -> Partitions:
        """Run the steps once, and store the parts for as long as the thread pool lives."""

    def coalesce(self, join: Join, pool: ThreadPool) -> Partitions:
        """As `materialize`, for parts that are small in all, and so may be joined into fewer."""
        return self.materialize(pool)

    @abstractmethod
    def divide(self, cut: Cut, pieces: int) -> Partitions:
        """Cut each stored part into this many."""

    @abstractmethod
    def shuffle(self, cut: Cut, join: Join) -> Partitions:
        """Shuffle stored parts: each new one is joined from pieces of parts all over the data."""

    @abstractmethod
    def scan(self, update: Update[Outcome], state: Outcome, order: list[int], job: int) -> Outcome:
        """Pass a state through the stored parts at these positions. Each job has its own worker."""

    def run_parallel(
        self, work: Callable[[int], Outcome], jobs: int, pool: ThreadPool
    ) -> list[Outcome]:
        return list(pool.map(work, range(jobs)))

    def persist(self) -> Partitions:
        """For a source that is about to be read a few times."""
        return self

    def reduce(self, function: Callable[[Any], Sums], pool: ThreadPool) -> Sums:
        """Add up the parts' results item by item, in order. Empty if all the parts are."""
        return sum_results(self.each(function, pool))


def sum_results(results: Iterable[Sums | None]) -> Sums:
    total: Sums = ()
    for result in filter(None, results):
        total = tuple(map(operator.add, total, result)) if total else result
    return total


def apply_steps(steps: Sequence[Step], part: Any, position: int) -> Any:
    for step in steps:
        part = None if part is None else step(part, position)
    return part


def strided_groups(count: int, size: int) -> list[range]:
    """Positions that are spread over all parts, since files are often sorted."""
    groups = -(-count // size)
    return [range(first, count, groups) for first in range(groups)]


def join_present(join: Join, pieces: Iterable[Any]) -> Any:
    present = [piece for piece in pieces if piece is not None]
    return join(present) if present else None
