"""The hyperparameters of a training run, whichever descent solver gave them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from minrisk.runtime.arrays import Array, Shape
from minrisk.solvers.descent.callback import Callback
from minrisk.solvers.descent.early_stopping import EarlyStopping
from minrisk.solvers.descent.schedules import Schedule, has_an_end, schedule_factors

if TYPE_CHECKING:
    from minrisk.solvers.descent.update_kernels import UpdateKernel  # imports Numba

RuleState: TypeAlias = dict[str, Any]


class Rule(Protocol):
    """An update rule in plain NumPy. `UpdateRule` describes these methods."""

    def initial_state(self, theta: Array) -> RuleState: ...

    def update(
        self, theta: Array, gradient: Array, state: RuleState, rate: float, step: int
    ) -> tuple[Array, RuleState]: ...

    def step_sizes(self, state: RuleState, rate: float, step: int) -> Array | float | None: ...


@dataclass(frozen=True)
class RateMultipliers:
    """Factors on the learning rate, by the kind of parameter."""

    # Whether a layer's factor is √(2 / fan-in), so that its width does not change its step.
    by_fan_in: bool = False
    first: float = 1.0
    last: float = 1.0
    biases: float = 1.0
    # With 0, the inputs have no gains.
    gains: float = 0.0

    def for_arrays(self, layers: Sequence[Shape], biases: int) -> list[float]:
        """In the order of a `Layout`, where all blocks but weights count as `biases`."""
        weights = [(2 / inputs) ** 0.5 if self.by_fan_in else 1.0 for inputs, _ in layers]
        if weights:
            weights[0] *= self.first
            weights[-1] *= self.last
        return [*weights, *[self.biases] * biases, *[self.gains] * bool(self.gains)]


@dataclass(frozen=True)
class TrainingConfig:
    name: str
    rule: Rule
    # The fast path of a built-in rule.
    kernel: "UpdateKernel | None"
    learning_rate: float
    batch_size: int
    epochs: int
    schedule: Schedule
    proximal: bool
    stop: EarlyStopping | None
    average: bool | float
    sam: float
    callback: Callback | None
    # Whether the rule's `step_sizes` hold, which proximal steps and projections measure in.
    has_step_sizes: bool
    weight_decay: float = 0.0
    # Whether the last batch is filled up with the first rows, which spares it a tape of its own.
    fills_batches: bool = False
    multipliers: RateMultipliers = RateMultipliers()
    # Whether the scores get temperature scaling, fitted on the validation rows.
    calibrated: bool = False
    # Whether to train again on all rows, if the splits keep some from every member.
    refits: bool = False
    # Whether the last layer starts at 0.
    zero_last_layer: bool = False

    @property
    def validates(self) -> bool:
        return self.stop is not None and self.stop.monitor == "validation"

    def learning_rates(self, epoch: int, t: Array, within: tuple[int, int] | None) -> Array:
        """At the steps `t` of an epoch, which are counted from 1 over all fits so far.

        If they are only part of the epoch, `within` has its steps before them, and its total.
        """
        done, per_epoch = within or (0, len(t))
        elapsed = t - t[0] + epoch * per_epoch + done if has_an_end(self.schedule) else t - 1
        factors = schedule_factors(self.schedule, elapsed, self.epochs * per_epoch)
        return self.learning_rate * factors

    def coefficients(self, rates: Array, t: Array) -> Array:
        """The table for the update rule's kernel, with a row for each step."""
        columns = self.kernel.coefficients(rates, t) if self.kernel else [rates]
        return np.column_stack(np.broadcast_arrays(*columns))

    def average_weights(self, t: Array) -> Array:
        """The newest iterate's weight in the Polyak average, or in a bias-corrected moving one."""
        decay = float(self.average)
        return 1 / t if decay == 1 else (1 - decay) / (1 - decay**t)
