"""The steps that tie weights together: group shrinkage, and projection onto constraints.

`reach` says how far the last update would have moved each parameter for a steady unit gradient.
Distances are measured in it, so that Adam too comes to rest at the constrained optimum.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq

from minrisk.arrays import Array
from minrisk.native import compiled
from minrisk.problem import Problem
from minrisk.regularizers import Constraint, ConvexPenalty, Penalty
from minrisk.solvers.descent.layout import Layout


class Projector:
    def __init__(self, problem: Problem, layout: Layout, *, proximal: bool) -> None:
        self.layout, self.proximal, self.max_norm = layout, proximal, problem.restraints.max_norm
        self.units = [1.0] * (layout.layers - 1) + [problem.output_unit]
        self.grouped = [(one, _Groups(one)) for one in problem.kernel_penalties if one.is_grouped]
        self.general = [penalty for penalty in problem.penalties if not penalty.has_kernels]
        self.bounds = bounds = next((one for one in self.general if one.is_flat), None)
        if (
            bounds
            and proximal
            and self.grouped
            and (total := bounds.plus(self.grouped[-1][0].without_l2()))
        ):
            # One after the other, the two steps would not come to rest at the optimum.
            self.general = [total if one is bounds else one for one in self.general]
            self.grouped.pop()
        self.balls = [
            _BoundedBall(one, layout, self.units, bounds)
            if bounds
            else _Ball(one, layout, self.units)
            for one in problem.constraints
        ]

    def __bool__(self) -> bool:
        return bool(self.grouped or self.general or self.balls or self.max_norm)

    def add_subgradients(self, theta: Array, gradient: Array) -> None:
        for penalty, _ in () if self.proximal else self.grouped:
            layer, slope = (self.layout.weights(flat)[0] for flat in (theta, gradient))
            norms = penalty.group_norms(layer)
            slope += penalty.l1 * self.units[0] * layer / np.where(norms > 0, norms, np.inf)

    def shrink(self, theta: Array, reach: Array) -> None:
        for penalty, groups in self.grouped if self.proximal else ():
            layer, steps = (self.layout.weights(flat)[0] for flat in (theta, reach))
            groups.shrink(layer, layer, steps, penalty.l1 * self.units[0])
        for general in self.general:
            if general is not self.bounds:
                _step_of(general, self.layout, self.units, theta, theta, reach)

    def confine(self, theta: Array, reach: Array) -> None:
        """Balls keep to the bounds, and otherwise only shrink weights, so none undoes another."""
        for ball in self.balls:
            ball.project(theta, reach)
        if self.bounds:
            _step_of(self.bounds, self.layout, self.units, theta, theta, reach)
        if self.max_norm:
            for layer, unit in zip(self.layout.weights(theta), self.units, strict=True):
                lengths = np.sqrt(np.einsum("ij,ij->j", layer, layer))
                layer /= np.maximum(lengths * (unit / self.max_norm), 1)


def _step_of(
    penalty: ConvexPenalty,
    layout: Layout,
    units: list[float],
    out: Array,
    theta: Array,
    reach: Array,
) -> None:
    """Write the proximal step of a penalty that measures each layer times its unit."""
    layers = zip(units, *map(layout.weights, (out, theta, reach)), strict=True)
    for depth, (unit, target, layer, steps) in enumerate(layers):
        wide = np.float64(unit)
        target[:] = penalty.proximal(layer * wide, steps * wide**2, depth) / wide


class _Groups:
    """The penalized rows of the first layer, group by group."""

    def __init__(self, penalty: Penalty) -> None:
        self.rows, self.bounds = penalty.by_group

    def shrink(self, out: Array, layer: Array, reach: Array, strength: float) -> float:
        return _shrink_groups(out, layer, reach, self.rows, self.bounds, float(strength))


@compiled
def _shrink_groups(
    out: Array, layer: Array, reach: Array, rows: Array, bounds: Array, strength: float
) -> float:
    """The proximal step of the sum of the groups' norms. Returns that sum afterwards.

    A group of norm `t` has the weights `w · t / (t + strength · reach)`. Newton's method finds `t`
    from below, on the reciprocal square root of `Σ (w / (t + strength · reach))² = 1`.
    """
    total = 0.0
    for group in range(len(bounds) - 1):
        members, norm = rows[bounds[group] : bounds[group + 1]], 0.0
        for _ in range(30):
            squares = slope = 0.0
            for row in members:
                for k in range(layer.shape[1]):
                    inverse = 1 / (norm + strength * reach[row, k] + 1e-60)
                    square = (layer[row, k] * inverse) ** 2
                    squares, slope = squares + square, slope + square * inverse
            if not squares > 1 + 1e-7:
                break
            norm += squares * (math.sqrt(squares) - 1) / slope
        for row in members:
            for k in range(layer.shape[1]):
                out[row, k] = layer[row, k] * (norm / (norm + strength * reach[row, k] + 1e-60))
        total += norm
    return total


class _Ball:
    """Projects by a proximal step, whose strength is just enough to meet the constraint."""

    def __init__(self, constraint: Constraint, layout: Layout, units: list[float]) -> None:
        shape, self.radius = constraint.shape, constraint.radius
        self.layout, self.is_round, self.strength = layout, bool(shape.l2), 1e-3
        self.groups = _Groups(shape) if shape.is_grouped else None
        # What each parameter is multiplied by in the norm.
        self.factors, self.first_unit = np.zeros(len(layout.zeros())), units[0]
        layers = layout.weights(self.factors)[: 1 if self.groups else None]
        for layer, unit in zip(layers, units, strict=False):
            layer[:] = unit
        layers[0][shape.excluded] = 0

    def project(self, theta: Array, reach: Array) -> None:
        moved = theta.astype(np.float64)
        norm_at = partial(self._step, moved, theta, reach)
        if not self.radius < norm_at(0.0) < np.inf:
            return
        if self.radius and (strength := self._find_strength(norm_at)):
            self.strength = strength
        # Whatever the search has left over is scaled away.
        if (norm := norm_at(self.strength)) > self.radius:
            moved[self.factors > 0] *= self.radius / norm
        theta[:] = moved

    def _find_strength(self, norm_at: Callable[[float], float]) -> float | None:
        high = 2 * self.strength
        while norm_at(high) > self.radius:
            if (high := 16 * high) > 1e100:
                return None
        return float(
            brentq(lambda s: norm_at(s) - self.radius, 0, high, xtol=1e-200, rtol=1e-7, disp=False)
        )

    def _step(self, out: Array, theta: Array, reach: Array, strength: float) -> float:
        """Write the proximal step at this strength, and return its norm."""
        if self.groups:
            target, layer, steps = (self.layout.weights(flat)[0] for flat in (out, theta, reach))
            return self.first_unit * self.groups.shrink(target, layer, steps, strength)
        return _shrink_entries(out, theta, reach, self.factors, strength, self.is_round)


class _BoundedBall(_Ball):
    """The part of a ball that lies within bounds."""

    def __init__(
        self, constraint: Constraint, layout: Layout, units: list[float], bounds: ConvexPenalty
    ) -> None:
        super().__init__(constraint, layout, units)
        self.constraint, self.units, self.bounds = constraint, units, bounds
        least = layout.zeros()
        constraint.require_room(self._step(least, least, least, 0.0))

    def _step(self, out: Array, theta: Array, reach: Array, strength: float) -> float:
        penalty = self.bounds.plus(self.constraint.shape.scaled(strength))
        assert penalty is not None
        _step_of(penalty, self.layout, self.units, out, theta, reach)
        layers = zip(self.layout.weights(out), self.units, strict=True)
        return self.constraint.norm([layer * unit for layer, unit in layers])


@compiled
def _shrink_entries(
    out: Array, theta: Array, reach: Array, factors: Array, strength: float, is_round: bool
) -> float:
    total = 0.0
    for i in range(len(theta)):
        dual_gradient = strength * reach[i] * factors[i]
        if is_round:
            out[i] = theta[i] / (1 + dual_gradient * factors[i])
            total += (out[i] * factors[i]) ** 2
        else:
            out[i] = theta[i] - min(max(theta[i], -dual_gradient), dual_gradient)
            total += abs(out[i]) * factors[i]
    return math.sqrt(total) if is_round else total
