"""Runs an update rule as it is written, in NumPy, on one block of parameters at a time."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.solvers.descent.config import Rule


class PlainRule:
    """Keeps each block's state. The rule gets copies of all else, so it may work in place."""

    def __init__(self, rule: Rule, blocks: Mapping[str, Array]) -> None:
        self.rule, self.name, self.blocks = copy(rule), type(rule).__name__, blocks
        self._attributes = dict(vars(self.rule))
        self.states = {
            block: self._checked_state(self.rule.initial_state(theta.copy()), "initial_state")
            for block, theta in blocks.items()
        }

    def update(self, block: str, gradient: Array, rate: float, step: int) -> None:
        theta = self.blocks[block]
        result = self.rule.update(theta.copy(), gradient.copy(), self.states[block], rate, step)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError(
                f"{self.name}.update must return the pair (new theta, new state), not "
                f"{_described(result)}."
            )
        updated, state = result
        if np.shape(updated) != theta.shape or np.asarray(updated).dtype.kind not in "fiu":
            raise ValueError(
                f"{self.name}.update must return a new theta of the shape {theta.shape} that "
                f"{block} has, not {_described(updated)}."
            )
        theta[...], self.states[block] = updated, self._checked_state(state, "update")

    def step_sizes(self, block: str, rate: float, step: int) -> Array:
        given: Any = self.rule.step_sizes(self.states[block], rate, step)
        if given is None or np.shape(given) not in ((), self.blocks[block].shape):
            raise ValueError(
                f"{self.name}.step_sizes must return a number or an array of theta's shape, not "
                f"{_described(given)}."
            )
        if np.any(given < 0):
            raise ValueError(f"{self.name}.step_sizes must not be negative.")
        return np.asarray(given)

    def to_save(self) -> dict[str, Array]:
        """A copy of the state, under names that no other rule has."""
        return {
            f"{self.name}/{block}/{name}": np.array(value)
            for block, state in self.states.items()
            for name, value in state.items()
        }

    def restore(self, saved: Mapping[str, Array]) -> None:
        for block in self.states:
            prefix = f"{self.name}/{block}/"
            own = (key for key in saved if key.startswith(prefix))
            self.states[block] = {key.removeprefix(prefix): saved[key].copy() for key in own}

    def _checked_state(self, state: Any, method: str) -> dict[str, Any]:
        for name, value in vars(self.rule).items():
            if name not in self._attributes or value is not self._attributes[name]:
                raise ValueError(
                    f"{self.name}.{method} sets self.{name}, which all blocks of parameters would "
                    "share. Keep it in `state`. The argument `step` counts the steps."
                )
        wanted = (
            f"{self.name}.{method} must give its state as a dict from names to arrays or numbers"
        )
        if not isinstance(state, dict):
            raise ValueError(f"{wanted}, not {_described(state)}.")
        for name, value in state.items():
            if not (isinstance(name, str) and np.asarray(value).dtype.kind in "bfiu"):
                raise ValueError(f"{wanted}, but it maps {name!r} to {_described(value)}.")
        # Two names must not share an array, since the next update may change one in place.
        return {name: copy(value) for name, value in state.items()}


def _described(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return "None" if value is None else f"this {type(value).__name__}"
