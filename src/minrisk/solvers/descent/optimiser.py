"""One model's parameters and optimiser state, and the training steps that change them.

A step is backpropagation, the update rule, any projection, and Polyak averaging. Sharpness-aware
minimisation (SAM) takes the gradient at `θ + ρ·g/‖g‖` in place of the gradient `g` at `θ`.
Foret and others (2021), Sharpness-aware minimization for efficiently improving generalization.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from minrisk.autodiff.replay.call import Call
from minrisk.autodiff.replay.tape import Tape
from minrisk.hypotheses import Parameters
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import ThreadPool
from minrisk.solvers.descent.batches import TrainingData
from minrisk.solvers.descent.compiled_graph import CompiledGraph
from minrisk.solvers.descent.config import TrainingConfig
from minrisk.solvers.descent.layout import Layout
from minrisk.solvers.descent.projection import Projector
from minrisk.solvers.descent.update_rules import ParameterGroup, averaging_call


@dataclass(frozen=True)
class State:
    """A copy of all that an optimiser changes as it goes."""

    steps: int
    vectors: dict[str, Array]


class Optimiser:
    """`vectors` holds the flat "parameters", the rule's state, and perhaps their "average".

    Without Polyak averaging, `averaged` is `theta` itself.
    """

    def __init__(
        self,
        config: TrainingConfig,
        data: TrainingData,
        start: Parameters,
        rows: Array,
        pool: ThreadPool,
    ) -> None:
        self.problem, self.config, self.rows, self.steps = data.problem, config, rows, 0
        self.layout = layout = Layout(start, data.dtype, gains=bool(config.multipliers.gains))
        names = ["parameters", *config.rule.state, *["average"] * bool(config.average)]
        self.vectors = {name: layout.zeros() for name in names}
        self.theta = self.vectors["parameters"]
        self.averaged = self.vectors.get("average", self.theta)
        self.projector = Projector(self.problem, layout, proximal=config.proximal)
        layout.pack(start, self.theta)
        self.projector.project(self.theta, np.ones_like(self.theta))
        self.averaged[:] = self.theta

        self.graph = CompiledGraph(data, layout, self.theta, self.averaged, pool)
        self.batch_size = min(config.batch_size, len(rows))
        # The kernels read a row of these at each step of an epoch.
        steps = np.ones(-(-len(rows) // self.batch_size))
        self.coefficients = config.coefficients(steps, steps).astype(data.dtype)
        self.average_weights = steps.astype(data.dtype)
        biases = len(layout.names) - layout.layers
        self.multipliers = config.multipliers.for_arrays(layout.shapes[: layout.layers], biases)
        self.update = [*self._update_calls(), *self.projector.monotone_calls(self.theta)]
        self.averaging: list[Call] = []
        if config.average:
            self.averaging = [averaging_call(self.averaged, self.theta, self.average_weights)]

    def state(self) -> State:
        return State(self.steps, {name: flat.copy() for name, flat in self.vectors.items()})

    def restore(self, state: State) -> None:
        self.steps = state.steps
        for name, vector in state.vectors.items():
            self.vectors[name][:] = vector

    def to_save(self) -> dict[str, Array]:
        """The vectors that `resume` needs beside the model's own weights."""
        redundant = None if self.config.average or self.layout.has_gains else "parameters"
        return {name: vector for name, vector in self.vectors.items() if name != redundant}

    def resume(self, saved: State) -> None:
        """Restore a saved state, if it comes from the same kind of run."""
        shapes = {vector.shape for vector in saved.vectors.values()}
        if saved.vectors.keys() == self.to_save().keys() and shapes == {self.theta.shape}:
            self.restore(saved)

    def run_epoch(
        self, epoch: int, rng: np.random.Generator, within: tuple[int, int] | None = None
    ) -> float:
        """Use every row once. Returns the mean loss that the rows had when they were used."""
        graph, size, count = self.graph, self.batch_size, len(self.coefficients)
        order = self.rows if count == 1 else rng.permutation(self.rows)
        self.schedule(epoch, count, within)
        if size <= graph.data.microbatch_size and not (self.config.sam or self.projector):
            # Nothing in a step needs Python, so the whole epoch runs natively.
            seed, calls = int(rng.integers(2**32)), self.update + self.averaging
            return graph.run_epoch(order, size, seed, calls) / len(order)
        total = 0.0
        for step, seed in enumerate(rng.integers(2**32, size=count).tolist()):
            total += self.step(step, partial(graph.backward, order[step * size :][:size], seed))
        return total / len(order)

    def schedule(self, epoch: int, count: int, within: tuple[int, int] | None = None) -> None:
        """Set the coefficients for the next `count` steps. For `within`, see `learning_rates`."""
        t = self.steps + np.arange(1.0, count + 1)
        rates = self.config.learning_rates(epoch, t, within)
        self.coefficients[:count] = self.config.coefficients(rates, t)
        self.average_weights[:count] = self.config.average_weights(t)
        self.steps += count

    def step(self, step: int, backward: Callable[[], float]) -> float:
        """One step, from Python. `backward` sets the graph's `gradient`, and returns the loss."""
        theta, gradient, pool = self.theta, self.graph.gradient, self.graph.pool
        update, *averaging = self._tapes
        loss = backward()
        if self.config.sam and (norm := float(np.linalg.norm(gradient))):
            unperturbed = theta.copy()
            theta += self.config.sam / norm * gradient
            backward()
            theta[:] = unperturbed
        self.projector.add_subgradients(theta, gradient)
        update.run(pool, step, step + 1)
        if self.projector:
            rule = self.config.rule
            sizes = np.full_like(theta, rule.step_sizes(self.coefficients[step], self.vectors))
            for array, multiplier in zip(self.layout.split(sizes), self.multipliers, strict=True):
                array *= multiplier
            self.projector.shrink(theta, sizes)
            self.projector.project(theta, sizes)
        for tape in averaging:
            tape.run(pool, step, step + 1)
        return loss

    @cached_property
    def _tapes(self) -> list[Tape]:
        return [Tape(calls) for calls in (self.update, self.averaging) if calls]

    def _update_calls(self) -> Iterator[Call]:
        """A call for each parameter group: consecutive rows of one array, with equal penalties."""
        rule = self.config.rule
        flats = self.theta, *map(self.vectors.__getitem__, rule.state), self.graph.gradient
        for position, arrays in enumerate(zip(*map(self.layout.split, flats), strict=True)):
            if position in self.layout.statistics:
                continue
            matrices = [array.reshape(-1, array.shape[-1]) for array in arrays]
            l2, l1 = self._strengths(position, len(matrices[0]))
            changes = np.flatnonzero((np.diff(l2) != 0) | (np.diff(l1) != 0)) + 1
            is_bias = self.layout.layers <= position < len(self.layout.names)
            for first, last in pairwise([0, *changes, len(l2)]):
                group = ParameterGroup(
                    l2=l2[first],
                    subgradient_l1=0.0 if self.config.proximal else l1[first],
                    proximal_l1=l1[first] if self.config.proximal else 0.0,
                    rate_multiplier=self.multipliers[position],
                    decay_multiplier=0.0 if is_bias else 1.0,
                )
                yield rule.call([one[first:last] for one in matrices], group, self.coefficients)

    def _strengths(self, position: int, rows: int) -> tuple[Array, Array]:
        """The L2 and the entrywise L1 strength on each row of one of the layout's arrays."""
        l2, l1 = np.zeros((2, rows))
        unit = self.problem.output_unit if position == self.layout.layers - 1 else 1.0
        for penalty in self.problem.kernel_penalties if position < self.layout.layers else ():
            penalized = ~penalty.excluded if position == 0 and penalty.excluded.any() else 1.0
            l2 += penalty.l2 * unit**2 * penalized
            l1 += (0.0 if penalty.is_grouped else penalty.l1 * unit) * penalized
        return l2, l1
