"""Descent on streamed rows. A member's state goes from block to block, taking the usual steps.

Blocks are mixed from all over the data, so that the order of a file does not bias them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from minrisk.arrays import Array
from minrisk.design.streamed_rows import Slab, StreamedRows
from minrisk.hypotheses import Parameters
from minrisk.problem import Controls, Problem, Solution
from minrisk.solvers.descent.feed import Store
from minrisk.solvers.descent.plan import Plan
from minrisk.solvers.descent.stepper import Stepper
from minrisk.solvers.descent.training import SAMPLE_ROWS, Outcome, Run
from minrisk.threads import Team

# The members hold out this share of the rows in all, within these bounds.
STOPPING_SHARE, STOPPING_ROWS, STOPPING_ENTRIES = 0.03, 3200, 2**21


@np.errstate(all="ignore")  # Overflow is divergence, and `Watch` reports it as that.
def train_streamed(problem: Problem, plan: Plan, controls: Controls) -> Solution:
    seed = controls.progress.seed if controls.progress else controls.seed
    return _StreamedRun(problem, plan, replace(controls, seed=seed)).finish()


@dataclass(frozen=True)
class _State:
    vectors: dict[str, Array]
    steps: int
    # Within this epoch: the steps taken, and the sum of the rows' losses.
    done: int = 0
    loss: float = 0.0


class _StreamedRun(Run):
    """Only the rows that the members validate on, and a few to watch, are in memory."""

    def __init__(self, whole: Problem, plan: Plan, controls: Controls) -> None:
        rows = whole.rows
        assert isinstance(rows, StreamedRows)
        self.rows, members, team = rows, controls.members, rows.team
        self.width = width = _fold_width(rows, plan, members)
        held = rows.slabs.map(lambda slab, _: slab.take(slab.keys < members * width))
        slabs = list(held.each(lambda slab: slab, team)) if width else []
        folds = np.concatenate([[], *(slab.keys // width for slab in slabs)])
        splits = [(np.arange(1), np.flatnonzero(folds == member)) for member in range(members)]
        if not all(len(held_out) for _, held_out in splits):
            if width and not plan.retrains:
                raise ValueError("Early stopping needs rows to hold out, and there are too few.")
            plan, self.width, splits = replace(plan, stop=None) if width else plan, 0.0, []

        slabs += rows.thinned(SAMPLE_ROWS).slabs.each(lambda slab: slab, team)
        resident = Slab.joined(slabs)
        # The watched rows were scaled up to stand for all, and the held-out ones were not.
        normalised_weights = np.array(resident.normalised_weights)
        normalised_weights[: len(folds)] *= rows.count / (len(normalised_weights) - len(folds))
        resident = replace(
            resident,
            normalised_weights=normalised_weights * (rows.design.total / normalised_weights.sum()),
        )
        self.is_full_batch = plan.batch_size >= rows.count
        self.blocks = (
            rows.slabs if self.is_full_batch else rows.slabs.mixed(Slab.piece, Slab.joined)
        )
        self.sizes = self._training_rows(members)
        super().__init__(replace(whole, rows=resident.rows(team)), plan, controls, splits, whole)

    def _each(self, work: Callable[[int], Outcome]) -> list[Outcome]:
        return self.blocks.side_by_side(work, self.controls.members, self.rows.team)

    def _advance(self, member: int, epoch: int, rng: np.random.Generator) -> float:
        stepper, sizes = self.steppers[member], self.sizes[member]
        blocks = _Blocks(
            self.whole, self.plan, stepper.layout.unpack(stepper.theta), member, self.width
        )
        if self.is_full_batch:
            return self._step_on_all(stepper, blocks, sum(sizes.values()), epoch, rng)
        per_epoch = sum(-(-size // self.plan.batch_size) for size in sizes.values())
        seed = int(rng.integers(2**32))

        def through(state: _State, slab: Slab) -> _State:
            own = blocks.stepper(slab, state)
            order = np.random.default_rng([seed, state.done])
            loss = own.run_epoch(epoch, order, (state.done, per_epoch)) * len(own.rows)
            vectors = {name: np.array(flat) for name, flat in own.vectors.items()}
            return _State(vectors, own.steps, state.done + len(own.table), state.loss + loss)

        start = _State(
            {name: np.array(flat) for name, flat in stepper.vectors.items()}, stepper.steps
        )
        state = self.blocks.relay(through, start, rng.permutation(list(sizes)).tolist(), member)
        stepper.restore(state.vectors)
        stepper.steps = state.steps
        return state.loss / sum(sizes.values())

    def _step_on_all(
        self, stepper: Stepper, blocks: "_Blocks", count: int, epoch: int, rng: np.random.Generator
    ) -> float:
        """The gradient is a sum over the partitions, and the step is taken here."""
        key = int(rng.integers(2**32))

        def differentiate() -> float:
            state = _State({"parameters": np.array(stepper.theta)}, 0)

            def part(slab: Slab) -> tuple[float, Array] | tuple[()]:
                if not len(listed := blocks.training(slab)):
                    return ()
                passes = blocks.stepper(slab, state).passes
                loss = passes.differentiate(listed, key)
                return loss, passes.gradient.astype(np.float64) * len(listed)

            # The members already share the threads.
            team = self.rows.team if self.controls.members == 1 else Team()
            loss, gradient = self.blocks.reduce(part, team)
            stepper.passes.gradient[:] = gradient / count
            return float(loss / count)

        return stepper.step_by(differentiate, epoch)

    def _whole_objective(self, inverse_temperature: float = 1.0) -> float:
        members = [stepper.layout.unpack(stepper.shown) for stepper in self.steppers]
        hypothesis, loss = self.whole.hypothesis, self.whole.loss

        def part(slab: Slab) -> tuple[float]:
            scores = inverse_temperature * hypothesis.own_scores(slab.rows().X, *members)
            return (
                float((slab.normalised_weights @ loss.values(np.asarray(slab.y), scores)).sum()),
            )

        return float(self.rows.slabs.reduce(part, self.rows.team)[0]) + self._penalty("shown")

    def _training_rows(self, members: int) -> list[dict[int, int]]:
        """For each member, how many rows it learns from in each block that has any."""
        width = self.width

        def count(slab: Slab, position: int) -> tuple[int, list[int]]:
            return position, [len(_training(slab, member, width)) for member in range(members)]

        counts = list(self.blocks.map(count).each(lambda found: found, self.rows.team))
        return [{at: sizes[m] for at, sizes in counts if sizes[m]} for m in range(members)]


@dataclass(frozen=True)
class _Blocks:
    """Sets a member to work on a block, wherever that lies."""

    problem: Problem
    plan: Plan
    like: Parameters
    member: int
    width: float

    def training(self, slab: Slab) -> Array:
        return _training(slab, self.member, self.width)

    def stepper(self, slab: Slab, state: _State) -> Stepper:
        # As among all rows, the mean weight must be 1.
        slab = replace(
            slab,
            normalised_weights=slab.normalised_weights * (self.problem.rows.count / len(slab.y)),
        )
        problem = replace(self.problem, rows=slab.rows())
        store = Store(problem, is_reused=False)
        stepper = Stepper(problem, self.plan, store, self.like, self.training(slab), Team())
        stepper.restore(state.vectors)
        stepper.steps = state.steps
        return stepper


def _training(slab: Slab, member: int, width: float) -> Array:
    return np.flatnonzero(slab.keys // width != member) if width else np.arange(len(slab.keys))


def _fold_width(rows: StreamedRows, plan: Plan, members: int) -> float:
    """The share of the rows that each member holds out."""
    if plan.stop is None or plan.stop.monitor != "validation":
        return 0.0
    most = STOPPING_ENTRIES / (rows.columns + rows.outputs)
    held = max(STOPPING_ROWS, min(STOPPING_SHARE * rows.count, most))
    return min(held / rows.count / members, 1 / max(members, 5))
