"""One model's parameters and optimiser state, and the training steps that change them.

A step is backpropagation, the update rule, any projection, and Polyak averaging. Sharpness-aware
minimisation (SAM) takes the gradient at `θ + ρ·g/‖g‖` in place of the gradient `g` at `θ`.
Foret and others (2021), Sharpness-aware minimization for efficiently improving generalization.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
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
from minrisk.solvers.descent.callback import Callback, Step
from minrisk.solvers.descent.compiled_graph import CompiledGraph
from minrisk.solvers.descent.config import TrainingConfig
from minrisk.solvers.descent.layout import Layout
from minrisk.solvers.descent.plain_rule import PlainRule
from minrisk.solvers.descent.projection import Projector
from minrisk.solvers.descent.running_statistics import BATCH_ROWS
from minrisk.solvers.descent.update_kernels import ParameterGroup, averaging_call


@dataclass(frozen=True)
class State:
    """A copy of all that an optimiser changes as it goes."""

    steps: int
    vectors: dict[str, Array]
    # Whether the callback has ended the training.
    is_stopped: bool = False


class Optimiser:
    """`vectors` holds the flat "parameters", a kernel's state, and perhaps their "average".

    A rule that has no kernel runs as `plain`, which holds its state.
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
        self.callback: Callback | None = None
        # For the callback: the number of the present epoch, over all fits so far.
        self.epochs, self.is_stopped = 0, False
        self.layout = layout = Layout(start, data.dtype, gains=bool(config.multipliers.gains))
        names = [
            "parameters",
            *(config.kernel.state if config.kernel else ()),
            *["average"] * bool(config.average),
        ]
        self.vectors = {name: layout.zeros() for name in names}
        self.theta = self.vectors["parameters"]
        self.averaged = self.vectors.get("average", self.theta)
        self.projector = Projector(self.problem, layout, proximal=config.proximal)
        layout.pack(start, self.theta)
        self.projector.project(self.theta, np.ones_like(self.theta))
        self.averaged[:] = self.theta
        self.plain = None if config.kernel else PlainRule(config.rule, layout.trained(self.theta))

        self.graph = CompiledGraph(data, layout, self.theta, self.averaged, pool)
        self.batch_size = min(config.batch_size, len(rows))
        # The kernels read a row of these at each step of an epoch.
        steps = np.ones(-(-len(rows) // self.batch_size))
        self.coefficients = config.coefficients(steps, steps).astype(data.dtype)
        self.average_weights, self.rates, self.first_step = steps.astype(data.dtype), steps, 1
        biases = len(layout.names) - layout.layers
        self.multipliers = config.multipliers.for_arrays(layout.shapes[: layout.layers], biases)
        self.update = [*self._update_calls(), *self.projector.monotone_calls(self.theta)]
        self.averaging: list[Call] = []
        if config.average:
            self.averaging = [averaging_call(self.averaged, self.theta, self.average_weights)]

    def state(self, outdated: State | None = None) -> State:
        """It overwrites an `outdated` one, since new arrays would each fault their pages in."""
        spare = outdated.vectors if outdated else {}
        vectors = {
            name: np.positive(flat, out=spare.get(name)) for name, flat in self.vectors.items()
        }
        return State(self.steps, vectors | self._plain_state(), self.is_stopped)

    def restore(self, state: State) -> None:
        self.steps, self.is_stopped = state.steps, state.is_stopped
        for name in state.vectors.keys() & self.vectors.keys():
            self.vectors[name][:] = state.vectors[name]
        if self.plain:
            self.plain.restore(state.vectors)

    def to_save(self) -> dict[str, Array]:
        """The vectors that `resume` needs beside the model's own weights."""
        redundant = None if self.config.average or self.layout.has_gains else "parameters"
        vectors = {name: vector for name, vector in self.vectors.items() if name != redundant}
        return vectors | self._plain_state()

    def resume(self, saved: State) -> None:
        """Restore a saved state, if it comes from the same kind of run."""
        needed, given = self.to_save().keys(), saved.vectors
        # A plain rule may have added to its state since its start.
        is_own = [self.plain and name.startswith(f"{self.plain.name}/") for name in given - needed]
        shapes = {given[name].shape for name in given.keys() & self.vectors.keys()}
        if needed <= given.keys() and all(is_own) and shapes <= {self.theta.shape}:
            self.restore(saved)

    def _plain_state(self) -> dict[str, Array]:
        return self.plain.to_save() if self.plain else {}

    def run_epoch(
        self, epoch: int, rng: np.random.Generator, within: tuple[int, int] | None = None
    ) -> float:
        """Use every row once. Returns the mean loss that the rows had when they were used."""
        graph, size, (order, seed) = self.graph, self.batch_size, self._draw_epoch(rng)
        self.schedule(epoch, -(-len(self.rows) // size), within)
        passes: Iterable[Callable[[], float]]
        if isinstance(seed, int):
            if self.callback is None and not self.plain:
                # Nothing in a step needs Python, so the whole epoch runs natively.
                return graph.run_epoch(order, size, seed, self.update + self.averaging) / len(order)
            passes = graph.steps(order, size, seed)
        else:
            each = enumerate(seed)
            passes = (partial(graph.backward, order[k * size :][:size], own) for k, own in each)
        total, used = 0.0, 0
        for step, backward in enumerate(passes):
            rows = min(size, len(order) - used)
            total, used = total + self.step(step, backward, rows), used + rows
            if self.is_stopped:
                break
        return total / used

    def scores_of_epoch(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """The rows that `run_epoch` will take, and their scores now, under its noise."""
        graph, size, (order, seed) = self.graph, self.batch_size, self._draw_epoch(deepcopy(rng))
        if isinstance(seed, int):
            return order, graph.training_scores(order, size, seed)
        batches = np.split(order, range(size, len(order), size))
        each = zip(batches, map(graph.microbatch_size, batches), seed, strict=True)
        return order, np.vstack([graph.training_scores(*own) for own in each])

    def _draw_epoch(self, rng: np.random.Generator) -> tuple[Array, int | list[int]]:
        """The order of the rows, and a seed for all batches, or for each if it is a pass apart."""
        size, count = self.batch_size, -(-len(self.rows) // self.batch_size)
        order = self.rows if count == 1 else rng.permutation(self.rows)
        if self.layout.statistics:
            # A few rows, or sorted ones, would be normalised unlike the others. So the last batch
            # is filled up with the first rows, and microbatches are drawn at random too.
            order = np.resize(rng.permutation(order), count * size)
        elif self.config.fills_batches and count > 1:
            order = np.resize(order, count * size)
        if size <= self.graph.data.microbatch_size and not (self.config.sam or self.projector):
            return order, int(rng.integers(2**32))
        return order, rng.integers(2**32, size=count).tolist()

    def recompute_statistics(self, limit: int, share: float = 1.0) -> None:
        """From about `limit` of its rows. See `running_statistics`."""
        if not self.layout.statistics:
            return
        largest = min(max(self.batch_size, BATCH_ROWS), self.graph.data.microbatch_size)
        count = -(-len(self.rows) // largest)
        size = len(self.rows) // count
        rows = np.random.default_rng(0).permutation(self.rows)[: count * size]
        self.graph.recompute_statistics(rows.reshape(count, size)[: -(-limit // size)], share)

    def schedule(self, epoch: int, count: int, within: tuple[int, int] | None = None) -> None:
        """Set the coefficients for the next `count` steps. For `within`, see `learning_rates`."""
        t = self.steps + np.arange(1.0, count + 1)
        self.rates, self.first_step = self.config.learning_rates(epoch, t, within), self.steps + 1
        self.coefficients[:count] = self.config.coefficients(self.rates, t)
        self.average_weights[:count] = self.config.average_weights(t)
        self.steps += count

    def step(self, step: int, backward: Callable[[], float], rows: int) -> float:
        """One step, from Python. `backward` sets the `gradient`, and gives the `rows`' loss."""
        theta, gradient, pool = self.theta, self.graph.gradient, self.graph.pool
        rate, number = float(self.rates[step]), self.first_step + step
        # The pass itself changes any running statistics.
        before = theta if self.callback is None else theta.copy()
        loss = backward()
        if self.config.sam and (norm := float(np.linalg.norm(gradient))):
            unperturbed = theta.copy()
            theta += self.config.sam / norm * gradient
            backward()
            theta[:] = unperturbed
        self.projector.add_subgradients(theta, gradient)
        if self.callback is not None:
            answer = self.callback(self._view(before, number, rate, loss / rows))
            # What a callback returns by chance, such as a count from `write`, does not stop it.
            if answer is True or answer is np.True_:
                theta[:], self.steps, self.is_stopped = before, number - 1, True
                return loss
        if self.plain:
            self._update_plainly(self.plain, rate, number)
        for tape in self._update_tapes:
            tape.run(pool, step, step + 1)
        if self.projector and self.config.has_step_sizes:
            sizes = self._step_sizes(rate, number)
            self.projector.shrink(theta, sizes)
            self.projector.project(theta, sizes)
        elif self.projector:
            self.projector.project(theta, np.ones_like(theta), clips=True)
        for tape in self._averaging_tapes:
            tape.run(pool, step, step + 1)
        return loss

    def _view(self, theta: Array, number: int, rate: float, loss: float) -> Step:
        parameters, gradients = (
            self.layout.unpack(theta),
            self.layout.trained(self._rule_gradient()),
        )
        penalty = self.problem.penalty_at(parameters.weights) if parameters.weights else 0.0
        return Step(number, self.epochs, rate, loss, loss + penalty, parameters, gradients)

    def _rule_gradient(self) -> Array:
        """A copy of the gradient, with the penalties that a kernel would add by itself."""
        gradient = self.graph.gradient.copy()
        layers = map(self.layout.weights, (self.theta, gradient))
        for (l2, l1), layer, slopes in zip(self._layer_strengths, *layers, strict=True):
            slopes += l2 * layer if self.config.proximal else l2 * layer + l1 * np.sign(layer)
        if not self.config.has_step_sizes:
            self.projector.add_least_subgradients(self.theta, gradient)
        return gradient

    def _update_plainly(self, plain: PlainRule, rate: float, number: int) -> None:
        """What a kernel does in one pass: the rule, weight decay, and the proximal step of L1."""
        layout, before, gradient = self.layout, self.theta.copy(), self._rule_gradient()
        blocks = zip(layout.trained(gradient).items(), self.multipliers, strict=False)
        for (block, slopes), multiplier in blocks:
            plain.update(block, slopes, rate * multiplier, number)
        if decay := rate * self.config.weight_decay:
            for layer, old in zip(layout.weights(self.theta), layout.weights(before), strict=True):
                layer -= decay * old
        if not self.config.has_step_sizes:
            self.projector.keep_orthant(self.theta, before, gradient)
        elif self.projector.sparse:
            layers = map(layout.weights, (self.theta, self._step_sizes(rate, number)))
            for (_, l1), layer, sizes in zip(self._layer_strengths, *layers, strict=True):
                layer -= np.clip(layer, -l1 * sizes, l1 * sizes)

    def _step_sizes(self, rate: float, number: int) -> Array:
        if self.plain:
            sizes = np.ones_like(self.theta)
            for block, array in self.layout.trained(sizes).items():
                array[...] = self.plain.step_sizes(block, rate, number)
        else:
            # The built-in rules act entry by entry, so all blocks are done at once.
            sizes = np.full_like(
                self.theta, self.config.rule.step_sizes(self.vectors, rate, number)
            )
        for array, multiplier in zip(self.layout.split(sizes), self.multipliers, strict=True):
            array *= multiplier
        return sizes

    @cached_property
    def _update_tapes(self) -> list[Tape]:
        return [Tape(self.update)] if self.update else []

    @cached_property
    def _averaging_tapes(self) -> list[Tape]:
        return [Tape(self.averaging)] if self.averaging else []

    @cached_property
    def _layer_strengths(self) -> list[Array]:
        """For each layer of weights, the two columns of its `_strengths`."""
        layers = enumerate(self.layout.weights(self.theta))
        strengths = (self._strengths(position, len(layer)) for position, layer in layers)
        return [np.array(pair, self.layout.dtype)[:, :, None] for pair in strengths]

    def _update_calls(self) -> Iterator[Call]:
        """A call for each parameter group: consecutive rows of one array, with equal penalties."""
        if (kernel := self.config.kernel) is None:
            return
        flats = self.theta, *map(self.vectors.__getitem__, kernel.state), self.graph.gradient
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
                yield kernel.call([one[first:last] for one in matrices], group, self.coefficients)

    def _strengths(self, position: int, rows: int) -> tuple[Array, Array]:
        """The L2 and the entrywise L1 strength on each row of one of the layout's arrays."""
        l2, l1 = np.zeros((2, rows))
        unit = self.problem.output_unit if position == self.layout.layers - 1 else 1.0
        for penalty in self.problem.kernel_penalties if position < self.layout.layers else ():
            penalized = ~penalty.excluded if position == 0 else 1.0
            l2 += penalty.l2 * unit**2 * penalized
            l1 += (0.0 if penalty.is_grouped else penalty.l1 * unit) * penalized
        return l2, l1
