"""What all descent solvers share: their options, and the interface of an update rule."""

from abc import abstractmethod
from copy import copy, deepcopy
from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING, Any, Self

from minrisk.piece import (
    Omitted,
    declare_arguments,
    require_choice,
    require_number,
    stores_arguments,
)
from minrisk.problem import Controls, Problem, Solution
from minrisk.runtime.arrays import Array
from minrisk.runtime.docstrings import shared_docs
from minrisk.solvers.base import Solver
from minrisk.solvers.descent.callback import Callback
from minrisk.solvers.descent.config import RuleState, TrainingConfig
from minrisk.solvers.descent.early_stopping import MONITORS, EarlyStopping
from minrisk.solvers.descent.schedules import SCHEDULES, Schedule

if TYPE_CHECKING:
    from minrisk.solvers.descent.update_kernels import UpdateKernel

with_shared_options = shared_docs(
    options="""
    schedule : {"linear", "cosine", "warmup_cosine", "inverse_sqrt"} or callable, optional
        The learning-rate schedule. None keeps it constant. A function of `(step)` or of
        `(step, total)` returns the factor on the rate, with steps counted from 0.
    stop : EarlyStopping, "validation" or "training", optional
        When to end early. A string stands for the defaults of `EarlyStopping` with that monitor.
    average : bool or float, default=False
        Polyak averaging. True gives the model the mean of the weights after each step. A number
        below 1, such as 0.99, is the decay of an exponential moving average.
    sam : float, default=0.0
        Above 0, sharpness-aware minimisation follows the gradient found this far uphill. It
        doubles the cost.
    proximal : bool, default=True
        True takes L1 and groups by a proximal step, which gives exact zeros. False takes them by a
        subgradient.
    callback : callable, optional
        Is called with a `Step` before each update. If it returns True, training ends there."""
)


@stores_arguments
class Descent(Solver):
    learning_rate: float
    _: KW_ONLY
    schedule: Schedule = None
    stop: EarlyStopping | str | None = None
    average: bool | float = False
    sam: float = 0.0
    proximal: bool = True
    callback: Callback | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("minrisk.") and "name" not in vars(cls):
            cls.name = cls.__name__
        declare_arguments(cls)

    def initial_state(self, theta: Array) -> RuleState:
        """What the rule remembers about a block of parameters, before the first step.

        Parameters
        ----------
        theta : ndarray
            The block, such as one layer's weights.

        Returns
        -------
        dict of str to ndarray or float
            It is empty by default.
        """
        return {}

    @abstractmethod
    def update(
        self, theta: Array, gradient: Array, state: RuleState, rate: float, step: int
    ) -> tuple[Array, RuleState]:
        """Take one step for one block of parameters.

        Parameters
        ----------
        theta, gradient : ndarray
            The block, and the objective's gradient by it. They may be changed in place.
        state : dict of str to ndarray or float
            What the last step returned for this block, or `initial_state`.
        rate : float
            The learning rate, after any schedule.
        step : int
            The number of this step, from 1.

        Returns
        -------
        theta : ndarray
        state : dict of str to ndarray or float
        """

    def step_sizes(self, state: RuleState, rate: float, step: int) -> Array | float | None:
        """How far a step moves each parameter for each unit of a steady gradient.

        It is optional. Proximal steps and projections onto a norm's ball measure in these.

        Parameters
        ----------
        state, rate, step
            As in `update`, with the state that it has just returned.

        Returns
        -------
        float or ndarray
        """
        return None

    def validate(self) -> None:
        require_number(self, "learning_rate", above=0)
        if not callable(self.schedule):
            require_choice(self, "schedule", SCHEDULES)
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(
                f"{type(self).__name__}'s callback must be a function of one step, such as a "
                f"list's append, not {self.callback!r}."
            )
        require_choice(self, "proximal", (True, False))
        require_number(self, "sam", at_least=0)
        if not isinstance(self.average, bool):
            require_number(self, "average", at_least=0, below=1)
        if isinstance(self.stop, EarlyStopping):
            self.stop.validate()
        elif self.stop not in (None, *MONITORS):
            raise ValueError(
                f"{type(self).__name__}'s stop must be None, 'validation', 'training' or "
                f"EarlyStopping(...), not {self.stop!r}."
            )

    def unmet_requirement(self, problem: Problem) -> str | None:
        if problem.constraints and not self._has_step_sizes:
            return "a method step_sizes to keep weights within a radius, or a strength in its place"
        return None

    def config(self, rows: int) -> TrainingConfig:
        """The hyperparameters for a run on this many rows."""
        stop = EarlyStopping(monitor=self.stop) if isinstance(self.stop, str) else self.stop
        # A kernel stands only for the rule of the class that names it.
        methods = "_kernel", "update", "initial_state", "step_sizes"
        kernel = self._kernel() if len(set(map(self._owner, methods))) == 1 else None
        has_sizes = self._has_step_sizes
        callback = None if isinstance(self.callback, Omitted) else self.callback
        options = self.schedule, self.proximal, stop, self.average, self.sam, callback, has_sizes
        batch_size, epochs = self._batches(rows)
        return TrainingConfig(
            self.name, self, kernel, self.learning_rate, batch_size, epochs, *options
        )

    def solve(self, problem: Problem, controls: Controls) -> Solution:
        from minrisk.solvers.descent.training import train  # imports Numba

        config = self.config(problem.rows.count)
        config = config if controls.calls_back else replace(config, callback=None)
        return train(problem, config, controls)

    @abstractmethod
    def _batches(self, rows: int) -> tuple[int, int]:
        """The batch size and the number of epochs."""

    def _kernel(self) -> "UpdateKernel | None":
        return None

    def _owner(self, method: str) -> type:
        return next(kind for kind in type(self).__mro__ if method in vars(kind))

    @property
    def _has_step_sizes(self) -> bool:
        """Those of a parent do not hold for a subclass's own update."""
        return issubclass(self._owner("step_sizes"), self._owner("update"))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copies share the callback, so that what it collects reaches its owner."""
        memo[id(self.callback)], solver = self.callback, copy(self)
        vars(solver).update(deepcopy(vars(self), memo))
        return solver

    def __sklearn_clone__(self) -> Self:
        return deepcopy(self)
