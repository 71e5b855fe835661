"""Parts that this machine reads one after another, and keeps in temporary files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

from minrisk.runtime import progress
from minrisk.runtime.partitions.base import (
    Cut,
    Join,
    Outcome,
    Partitions,
    Step,
    Update,
    apply_steps,
    join_present,
    strided_groups,
)
from minrisk.runtime.partitions.spill import Spilled
from minrisk.runtime.threads import ThreadPool

Loader: TypeAlias = Callable[[], Any]
# Each thread holds a few parts, so more threads would take more memory.
MAX_THREADS = 4
SHUFFLE_GROUP_SIZE = 64


@dataclass(frozen=True)
class LocalPartitions(Partitions):
    """`loaders` starts a pass: it gives a function for each part, which returns it."""

    keeps_on_disk: ClassVar[bool] = True

    loaders: Callable[[], Iterable[Loader]]
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, parts: Callable[[], Iterable[Any]]) -> LocalPartitions:
        return cls(lambda: (partial(apply_steps, (), part, 0) for part in parts()))

    @classmethod
    def single(cls, part: Any) -> LocalPartitions:
        """A single part that is in memory."""
        return cls(partial(list, [partial(apply_steps, (), part, 0)]))

    def map(self, step: Step) -> LocalPartitions:
        return replace(self, steps=(*self.steps, step))

    def each(self, function: Callable[[Any], Outcome], pool: ThreadPool) -> Iterator[Outcome]:
        outcomes = self.map(lambda part, _: [function(part)])._all(pool)
        return (outcome[0] for outcome in outcomes if outcome)

    def materialize(self, pool: ThreadPool) -> Partitions:
        folder = pool.temporary_folder()

        def store(part: Any, position: int) -> Spilled:
            try:
                return Spilled.of(part, folder / str(position))
            except OSError as error:
                cause = f"{error.strerror or error}. Set TMPDIR to a disk with room for the rows"
                raise OSError(error.errno, cause, str(folder.parent)) from None

        loaders = [one.load if one else lambda: None for one in self.map(store)._all(pool)]
        return LocalPartitions(lambda: loaders)

    def coalesce(self, join: Join, pool: ThreadPool) -> Partitions:
        whole = join_present(join, self._all(pool))
        return LocalPartitions.of(lambda: [whole])

    def divide(self, cut: Cut, pieces: int) -> Partitions:
        def piece_of(load: Loader, position: int, piece: int) -> Any:
            steps = (*self.steps, lambda part, _: cut(part, piece, pieces))
            return apply_steps(steps, load(), position)

        stored = enumerate(self.loaders())
        divided = [partial(piece_of, load, i, k) for i, load in stored for k in range(pieces)]
        return LocalPartitions(lambda: divided)

    def shuffle(self, cut: Cut, join: Join) -> Partitions:
        loaders = list(self.loaders())

        def joined_piece(group: range, piece: int) -> Any:
            steps = (*self.steps, lambda part, _: cut(part, piece, len(group)))
            return join_present(join, (apply_steps(steps, loaders[i](), i) for i in group))

        groups = strided_groups(len(loaders), SHUFFLE_GROUP_SIZE)
        shuffled = [partial(joined_piece, group, k) for group in groups for k in range(len(group))]
        return LocalPartitions(lambda: shuffled)

    def scan(self, update: Update[Outcome], state: Outcome, order: list[int], job: int) -> Outcome:
        loaders = list(self.loaders())
        # The first job stands for all.
        for position in order if job else progress.counted(order, "block"):
            state = update(state, apply_steps(self.steps, loaders[position](), position))
        return state

    def _all(self, pool: ThreadPool) -> Iterator[Any]:
        def run(numbered: tuple[int, Loader]) -> Any:
            return apply_steps(self.steps, numbered[1](), numbered[0])

        total = len(loaders) if isinstance(loaders := self.loaders(), Sized) else None
        outcomes = pool.at_most(MAX_THREADS).map(run, enumerate(loaders))
        return iter(progress.counted(outcomes, "part", total))
