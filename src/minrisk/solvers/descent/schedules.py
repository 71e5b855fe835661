"""Learning-rate schedules: a factor on the rate at step `t`, counted from 0, of `total` steps.

Cosine annealing is from Loshchilov and Hutter (2017), SGDR. Its warm-up takes 5% of the steps.
"""

import inspect
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from minrisk.piece import is_number
from minrisk.runtime.arrays import Array

# A name, or the user's function of `(step)` or of `(step, total)`.
Schedule: TypeAlias = str | Callable[..., float] | None


def _cosine(t: Array, total: int) -> Array:
    return np.asarray((1 + np.cos(np.pi * t / total)) / 2)


SCHEDULES: dict[str | None, Callable[[Array, int], Array]] = {
    None: lambda t, total: np.ones(len(t)),
    "linear": lambda t, total: 1 - t / total,
    "cosine": _cosine,
    "warmup_cosine": lambda t, total: np.minimum((t + 1) / (0.05 * total), 1) * _cosine(t, total),
    "inverse_sqrt": lambda t, total: 1 / np.sqrt(t + 1),
}
DECAY_TO_ZERO = ("linear", "cosine", "warmup_cosine")


def has_an_end(schedule: Schedule) -> bool:
    """Whether it depends on the total, and so starts over with each fit. Others carry on."""
    if not callable(schedule):
        return schedule in DECAY_TO_ZERO
    parameters = inspect.signature(schedule).parameters.values()
    required = [one for one in parameters if one.default is one.empty]
    count = sum(one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD) for one in required)
    if count > 2 or not parameters:
        raise ValueError("A schedule must be a function of (step), or of (step, total).")
    return count == 2


def schedule_factors(schedule: Schedule, t: Array, total: int) -> Array:
    """A user's function is called for one step at a time, so that it may use `if`."""
    if not callable(schedule):
        return SCHEDULES[schedule](t, total)
    rest, factors = (total,) * has_an_end(schedule), []
    for step in t.astype(int).tolist():
        given = schedule(step, *rest)
        factor = given.item() if isinstance(given, np.ndarray) and not given.ndim else given
        if not (is_number(factor) and 0 <= factor < math.inf):
            raise ValueError(
                "A schedule must return the factor on the learning rate, a finite number of at "
                f"least 0. At step {step} it returned {given!r}."
            )
        factors.append(factor)
    return np.array(factors, float)
