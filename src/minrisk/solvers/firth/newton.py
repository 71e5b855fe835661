"""Newton's method for Firth's objective, under linear constraints and from several starts.

Negative eigenvalues of the Hessian are replaced by their sizes, so that each step descends, and a
saddle is left along its negative curvature. Nocedal and Wright (2006), Numerical Optimization, 3.4.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.solvers.firth.objective import Point

MAX_ITERATIONS, MAX_HALVINGS = 200, 40
# The last step is one whose squared length, in standard errors, is below this.
TOLERANCE = 1e-11
MIN_CURVATURE, ARMIJO = 1e-3, 1e-4
# One further start is the minimum for so many copies of the rows. One is this multiple of the fit.
COPIES, SCALE = 8, 3.0
# Two move the least certain score, each way by so many standard errors.
DISTANCE = 3.0
# Minima are the same if their values are this close.
SAME_VALUE = 1e-6


@dataclass(frozen=True)
class Descent:
    """Its last `point`, and the loss and the objective at each."""

    point: Point
    trace: list[tuple[float, float]]
    has_converged: bool


def descend(
    point: Point, fixed: Array | None = None, limit: int = MAX_ITERATIONS, tol: float = TOLERANCE
) -> Descent:
    """To a local minimum. The combinations of coordinates in the rows of `fixed` do not change."""
    trace = [(point.loss, point.value)]
    while np.isfinite(point.value) and len(trace) <= limit:
        values, directions = _curvatures(point, fixed)
        slopes = point.gradient @ directions
        lengths = -slopes / np.maximum(np.abs(values), MIN_CURVATURE)
        decrease = float(-slopes @ lengths)
        is_last = is_flat = decrease <= tol
        if is_flat and values.min(initial=0.0) < -MIN_CURVATURE:
            lengths[0], is_last = np.copysign(1.0, lengths[0]), False
        step = directions @ lengths
        for halvings in range(MAX_HALVINGS):
            trial = point.objective.at(point.coordinates + step / 2**halvings)
            if trial.value <= point.value - ARMIJO * decrease / 2**halvings + point.rounding:
                break
        else:
            return Descent(point, trace, decrease <= max(tol, point.rounding))
        is_last |= not is_flat and decrease <= point.rounding and trial.value >= point.value
        point = trial
        trace.append((point.loss, point.value))
        if is_last:
            return Descent(point, trace, True)
    return Descent(point, trace, False)


def lowest(first: Descent, fixed: Array | None = None, limit: int = MAX_ITERATIONS) -> Descent:
    """The best of a descent and of those from further starts, unless it is proven to be global."""
    best = first
    while first.has_converged and best.point.convexity <= 0:
        before = best
        for start in _further_starts(before.point, fixed):
            other = descend(before.point.objective.at(start), fixed, limit)
            if other.has_converged and other.point.value < best.point.value - SAME_VALUE:
                best = other
        if best is before:
            break
    return best


def _further_starts(point: Point, fixed: Array | None) -> Iterator[Array]:
    """Minima differ in how sharply they part the cells, and so in which cells have leverage."""
    objective, at = point.objective, point.coordinates
    if not (directions := _curvatures(point, fixed)[1]).size:
        return
    more = replace(objective, trials=COPIES * objective.trials, events=COPIES * objective.events)
    yield descend(more.at(at), fixed, tol=0.01).point.coordinates
    yield at + (SCALE - 1) * directions @ (directions.T @ (point.information @ at))
    # An outlier holds its own score at a minimum, which the other cells pull on too weakly.
    outlier = np.argmax(point.leverages * ~objective.is_own_factor)
    kept = np.arange(len(objective.X)) != outlier
    fewer = replace(objective, trials=kept * objective.trials, events=kept * objective.events)
    yield descend(fewer.at(at), fixed, tol=0.01).point.coordinates
    loadings = objective.X @ directions
    errors = np.linalg.norm(loadings, axis=1)
    step = DISTANCE * directions @ loadings[errors.argmax()] / errors.max()
    yield from (at + step, at - step)


def _curvatures(point: Point, fixed: Array | None) -> tuple[Array, Array]:
    """The Hessian's rising eigenvalues, with free directions that are one standard error long."""
    free = np.eye(len(point.root))
    if fixed is not None:
        free = np.linalg.svd(fixed @ point.root)[2][len(fixed) :].T
    values, vectors = np.linalg.eigh(free.T @ point.hessian @ free)
    return values, point.root @ (free @ vectors)
