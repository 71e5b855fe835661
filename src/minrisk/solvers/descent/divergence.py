"""Detects divergence and failure to converge, and tells them from minibatch noise."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NoReturn

import numpy as np

from minrisk.hypotheses.checks import own_code
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import DivergenceError
from minrisk.solvers.descent.config import TrainingConfig
from minrisk.solvers.descent.schedules import schedule_factors

# Multiples of the initial objective, measured from the loss's floor: the most in any epoch, the
# most at the end, and the largest final rise above the best that gets no warning.
MAX_EPOCH_RATIO, MAX_FINAL_RATIO, MAX_FINAL_RISE = 1e6, 10.0, 0.1
# A multiple of the best constant's objective. A run of a few steps is not expected to reach it.
MAX_NULL_RATIO, MIN_STEPS = 2.0, 100
# A parameter that moves by this share of the sum of the learning rates has not converged.
MAX_DISTANCE_SHARE = 0.6


class DivergenceMonitor:
    def __init__(
        self,
        problem: Problem,
        config: TrainingConfig,
        start: float,
        history: Callable[[], dict[str, Array]],
    ) -> None:
        self.problem, self.config, self.history = problem, config, history
        if not math.isfinite(start):
            hint = (
                " Weights that start too large do this too: see init."
                * problem.hypothesis.is_neural
            )
            raise DivergenceError(
                f"Training cannot start: the objective is {start} before the first step. Bring the "
                "columns (encoder='auto' does) and the target to a moderate scale, and check that "
                f"the loss is defined for every score.{hint}",
                {"objective": np.empty(0), "training_loss": np.empty(0)},
            )
        self.sampled_start = self.highest = start
        self.lowest, self.steps = math.inf, config.epochs * problem.rows.count / config.batch_size

    @cached_property
    def start(self) -> float:
        """The sample may have missed extreme targets, so zero scores are tried on all of them."""
        zeros = np.zeros(self.problem.rows.outputs)
        return max(self.sampled_start, self.problem.constant_loss(zeros))

    @cached_property
    def scale(self) -> float:
        return abs(self.start - self.problem.floor)

    def check_epoch(self, epoch: int, objective: float) -> None:
        if not self._within(objective, MAX_EPOCH_RATIO):
            self._fail(objective, f"in epoch {epoch + 1}")
        self.lowest, self.highest = min(self.lowest, objective), max(self.highest, objective)

    def check_end(self, objective: float, *, comparable: bool) -> str | None:
        """Raise if the run diverged, or return a warning if it ended well above its best."""
        if not self._within(objective, MAX_FINAL_RATIO):
            self._fail(objective, "by the end")
        floor, null = self.problem.floor, self.problem.null
        # A network can survive an explosion with all its units dead, predicting a constant.
        exploded = not self._within(self.highest, MAX_FINAL_RATIO)
        if exploded and objective - floor > 0.99 * null > 0:
            self._fail(self.highest, "on the way, and the model ended no better than a constant")
        best = self.lowest if self.lowest <= self.sampled_start else min(self.lowest, self.start)
        if comparable and objective - best > MAX_FINAL_RISE * self.scale > 0:
            return (
                f"Training ended at an objective of {objective:.4g}, having been at "
                f"{best:.4g}. It is noisy, or beginning to diverge. {self._remedy()}"
            )
        is_underfit = self.steps >= MIN_STEPS and objective - floor > MAX_NULL_RATIO * null > 0
        if is_underfit and self.problem.allows_zero:
            return (
                f"Training ended at an objective of {objective:.4g}, though a constant reaches "
                f"{floor + null:.4g}. Train for longer, or bring the target to a scale near 1."
            )
        return None

    def check_distance(self, displacement: Array) -> str | None:
        """Nothing brings the parameters of a user's hypothesis to the scale of the steps."""
        config, distance = self.config, float(np.abs(displacement).max())
        is_custom = not self.problem.hypothesis.has_output_layer
        is_normalised = config.kernel and config.kernel.is_normalised
        if not (is_custom and is_normalised and self.steps >= MIN_STEPS):
            return None
        steps = np.linspace(0, self.steps - 1, 1000)
        factor = schedule_factors(config.schedule, steps, math.ceil(self.steps)).mean()
        if distance <= MAX_DISTANCE_SHARE * self.steps * config.learning_rate * factor:
            return None
        return (
            f"A parameter moved by {distance:.3g}, which is about as far as these steps can go, so "
            "it has not settled. Start nearer, or give Adam a higher learning_rate or more epochs."
        )

    def check_movement(
        self, layers: list[Array], is_flat: bool, has_gradient: Callable[[], bool]
    ) -> str | None:
        """`layers` are the weights' displacements, and `is_flat` says that no row had a slope."""
        problem, config = self.problem, self.config
        if is_flat:
            return (
                "No weight was learnt, since the loss had a slope of 0 at the start for every row. "
                "Descent needs a loss that has a slope where a prediction is wrong, such as the "
                "hinge in place of the 0/1 loss."
            )
        # Where a penalty holds the weights, or the problem is convex, the start may be the optimum.
        is_held = problem.constraints or any(
            one.is_sparse or not one.has_kernels for one in problem.penalties
        )
        is_convex = problem.hypothesis.is_linear and problem.loss.is_built_in
        is_standard = config.kernel and not callable(config.schedule)
        if any(map(np.any, layers)) or is_held or (is_convex and is_standard) or not problem.null:
            return None
        if not has_gradient():
            return (
                "No weight moved in training, since their gradients are 0 at the start. Weights "
                "that multiply each other, as a network's do, must not all start at 0, nor so "
                "large that every unit is saturated."
            )
        others = "" if is_standard else ", and check that the rule and the schedule give a step"
        return (
            "No weight moved in training, although their gradients are not 0. A step is lost if it "
            f"is below the weight's rounding error. Raise learning_rate from "
            f"{config.learning_rate:g}{others}."
        )

    def _within(self, objective: float, multiple: float) -> bool:
        return math.isfinite(objective) and (
            objective <= self.sampled_start
            or objective - self.start <= (multiple - 1) * self.scale
            or not self.scale
        )

    def _remedy(self) -> str:
        return (
            f"Lower learning_rate (try {self.config.learning_rate / 10:.2g}), or bring the columns "
            "to a common scale (encoder='auto' does), and the target too if it is large."
        )

    def _fail(self, objective: float, when: str) -> NoReturn:
        is_custom_loss = not (self.problem.loss.is_built_in or math.isfinite(objective))
        hint = " Check too that the loss has a finite slope at every score." * is_custom_loss
        if self.problem.graph_penalties and not math.isfinite(objective):
            hint += " Check too that the penalty has a finite slope at all weights."
        if any(own_code(self.problem.hypothesis)) and not math.isfinite(objective):
            hint += (
                " Check too that your graph has a finite slope everywhere, also in the branch that "
                "a `where` does not choose."
            )
        if not (self.config.kernel or math.isfinite(objective)):
            hint += f" Check too that {self.config.name}.update never divides by 0."
        raise DivergenceError(
            f"Training diverged: the objective went from {self.start:.4g} to {objective:.4g} "
            f"{when}. {self._remedy()}{hint}",
            self.history(),
        )
