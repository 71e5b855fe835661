"""The product-limit estimate of a survival curve (Kaplan and Meier, 1958), with late entry."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from minrisk.losses.cox import ENTRY, EVENTS, TIME
from minrisk.runtime.arrays import Array


@dataclass(frozen=True)
class KaplanMeier:
    """At each of the `times` of a step: the weight that is `at_risk`, and that is `failing`."""

    times: Array
    at_risk: Array
    failing: Array

    @classmethod
    def of(cls, y: Array, weights: Array, *, of_censoring: bool = False) -> Self:
        """Where an event and a censoring share a time, the event comes first."""
        fails = y[:, EVENTS] > 0
        counts = (fails != of_censoring) & (weights > 0)
        times, places = np.unique(y[counts, TIME], return_inverse=True)
        first, last = (np.searchsorted(times, y[:, end], "right") for end in (ENTRY, TIME))
        if of_censoring:
            last[fails] = np.searchsorted(times, y[fails, TIME])
        opened, closed = (np.bincount(end, weights, len(times) + 1) for end in (first, last))
        failing = np.bincount(places, weights[counts], len(times))
        at_risk = (closed - opened)[::-1].cumsum()[::-1][1:]
        return cls(times, np.maximum(at_risk, failing), failing)

    @property
    def survival(self) -> Array:
        """Before the first step, and after each."""
        return np.append(1.0, np.cumprod(1 - self.failing / self.at_risk))

    def at(self, times: Array) -> Array:
        return self.survival[np.searchsorted(self.times, times, "right")]
