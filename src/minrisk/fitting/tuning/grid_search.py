"""Finds the least cross-validated loss on a geometric grid of strengths, and tries few of them.

It goes down from the strongest in strides until the loss rises or levels off, which brackets the
minimum. It then tries the neighbours of the best strength, until none is better.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from minrisk.fitting.tuning.fold_paths import Folds
from minrisk.model.validation import Validation
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import DivergenceError
from minrisk.solvers.convex.strength_range import StrengthRange

MAX_DECADES = 24
# Shares of the null objective: a rise that ends the search, and a gain too small to go on for.
MIN_RISE, MIN_GAIN = 2e-3, 1e-4


@dataclass(frozen=True)
class Grid:
    """So many strengths in each decade, of which the way down tries every `stride`-th."""

    per_decade: int
    stride: int
    # So many strengths in a row must show a rise.
    patience: int = 1


RIDGE_GRID, SPARSE_GRID, DESCENT_GRID = Grid(3, 3), Grid(6, 2), Grid(2, 1, patience=2)


class GridSearch:
    """A strength goes by its place on the grid, where 0 is the strongest."""

    def __init__(
        self,
        problem: Problem,
        folds: Sequence[Folds],
        grid: Grid,
        span: StrengthRange,
        report: Callable[[int, int | None, float], None],
    ) -> None:
        self.problem, self.folds, self.grid, self.span = problem, folds, grid, span
        self.report, self.weights = report, np.hstack([one.weights for one in folds])
        self.by_fold: dict[int, Array] = {}
        self.losses: dict[int, float] = {}

    def run(self, one_se: bool) -> Validation:
        """With `one_se`, the strength is chosen by the one-standard-error rule."""
        if one_se and len(self.weights) < 2:
            raise ValueError("rule='1se' needs two splits or more, whose spread gives the error.")
        for place in range(0, MAX_DECADES * self.grid.per_decade, self.grid.stride):
            self._try(place)
            above = self._place_of(self._curve(one_se).chosen) - self.grid.stride
            for one in self.folds:
                one.forget_above(self._strength(above))
            if self._is_bracketed(place):
                break
        if not np.isfinite(min(self.losses.values())):
            raise DivergenceError("Training diverged at every strength. Lower the learning rate.")
        while (neighbour := self._next_neighbour()) is not None:
            self._try(neighbour)
        while one_se and (above := self._place_of(self._curve(one_se).chosen) - 1) > 0:
            if above in self.losses:
                break
            self._try(above)
        return self._curve(one_se)

    def _strength(self, place: int) -> float:
        largest = min(self.span.largest, self.span.ridge_largest)
        return float(largest * 0.1 ** (place / self.grid.per_decade))

    def _place_of(self, strength: float) -> int:
        return next(place for place in self.losses if self._strength(place) == strength)

    def _try(self, place: int) -> None:
        losses = np.hstack([one.losses(self._strength(place)) for one in self.folds])
        self.by_fold[place] = losses = np.where(np.isnan(losses), np.inf, losses)
        self.losses[place] = float(losses.sum() / self.weights.sum())
        self.report(len(self.losses), None, min(self.losses.values()))

    def _curve(self, one_se: bool) -> Validation:
        places, weights, errors = sorted(self.losses), self.weights, None
        losses = np.array([self.losses[place] for place in places])
        if len(weights) > 1:
            spread = np.array([self.by_fold[place] for place in places]) / weights - losses[:, None]
            errors = np.sqrt(np.square(spread) @ weights / weights.sum() / (len(weights) - 1))
        return Validation(np.array(list(map(self._strength, places))), losses, errors, one_se)

    @property
    def _scale(self) -> float:
        """Of differences between losses: how far the least is above the floor, within limits."""
        problem, total = self.problem, self.problem.rows.design.total
        excess = min(problem.null, min(self.losses.values()) * total - problem.floor)
        return max(excess, (1 if problem.estimate else 1e-4) * problem.null) / total

    def _is_bracketed(self, last: int) -> bool:
        grid, strength, smallest = self.grid, self._strength(last), self.span.smallest
        # While L2 leaves little but the intercept, a hinge's may flip, and the loss jumps with it.
        may_jump = self.problem.loss.piecewise_linear and not self.problem.penalty.is_sparse
        decades = np.log10(10 * self.problem.rows.columns) if may_jump else 1
        if last < decades * grid.per_decade:
            return False
        losses = list(self.losses.values())
        best, decade_before = min(losses), min(losses[: -grid.per_decade // grid.stride])
        is_level = strength < smallest and not decade_before - best > MIN_GAIN * self._scale
        is_rising = min(losses[-grid.patience :]) > best + MIN_RISE * self._scale
        # Columns in far smaller units than others have their effect only much further down.
        return is_level or (is_rising and losses[-1] > losses[-2] and strength < 1e4 * smallest)

    def _next_neighbour(self) -> int | None:
        """A place beside the best one that may be better still."""
        losses, best = self.losses, self._place_of(self._curve(False).best)
        stronger = max((place for place in losses if place < best), default=best)
        weaker = min((place for place in losses if place > best), default=best)
        rises = losses[stronger] - losses[best], losses[weaker] - losses[best]
        if not max(rises) > MIN_GAIN * self._scale:
            return None
        sides = zip((best - 1, best + 1), (best - stronger, weaker - best), strict=True)
        open_places = [place for place, gap in sides if gap > 1]
        if len(open_places) < 2:
            return next(iter(open_places), None)
        # Near its minimum the loss is about a parabola in the strength itself.
        above, below = (self._strength(end) - self._strength(best) for end in (stronger, weaker))
        slope = rises[0] * below**2 - rises[1] * above**2
        return open_places[0] if slope < 0 else open_places[1]
