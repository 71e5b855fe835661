"""Projected gradient descent and proximal gradient steps, which follow an update.

`θ ← argmin h(x) + Σ (xᵢ − θᵢ)² / (2·sizeᵢ)`, where `h` is a penalty or a constraint's indicator.
`sizes` are the update rule's step sizes for each parameter. With distances measured in them, Adam
too comes to rest at the constrained optimum. Parikh and Boyd (2014), Proximal Algorithms.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from minrisk.autodiff.replay.call import Call, Pointer, kernel_address
from minrisk.problem import Problem
from minrisk.regularizers import Constraint, ConvexPenalty, Penalty
from minrisk.regularizers.block_threshold import Limits, block_soft_threshold
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.native import compiled
from minrisk.solvers.descent.layout import Layout

SMALL_STEP = 1e-7


class Projector:
    """Penalties measure each layer times its entry in `units`."""

    def __init__(self, problem: Problem, layout: Layout, *, proximal: bool) -> None:
        self.layout, self.proximal = layout, proximal
        self.max_norm = problem.regularization.max_norm
        self.units = [1.0] * (layout.layers - 1) + [problem.output_unit]
        self.grouped = [one for one in problem.kernel_penalties if one.is_grouped]
        self.sparse = [one for one in problem.kernel_penalties if one.l1 and proximal]
        self.general = [
            one for one in problem.penalties if one.has_proximal and not one.has_kernels
        ]
        self.sign_bounds: list[tuple[Array, Array]] = []
        if directions := problem.regularization.directions:
            inputs = np.array(directions)[problem.hypothesis.sources(len(directions))]
            self.sign_bounds = list(_monotone_bounds(inputs, layout.shapes[: layout.layers]))
        # A norm's proximal step includes the bounds. Two steps in turn would miss the optimum.
        is_bounded = self.general or self.sign_bounds
        self.bounds = (self._bound(False), self._bound(True)) if is_bounded else None
        self.balls = [_NormBall(one, self, problem.bounds) for one in problem.constraints]

    def __bool__(self) -> bool:
        return bool(self.grouped or self.general or self.balls or self.max_norm)

    def monotone_calls(self, theta: Array) -> list[Call]:
        """A native projection onto the bounds, so that a monotone network needs no Python."""
        if not (self.sign_bounds and self.bounds):
            return []
        address = kernel_address(_clip, theta.dtype)
        return [Call(address, len(theta), len(theta) / 4, (theta,), self.bounds)]

    def add_subgradients(self, theta: Array, gradient: Array) -> None:
        for penalty in () if self.proximal else self.grouped:
            layer, layer_gradient = (self.layout.weights(flat)[0] for flat in (theta, gradient))
            layer_gradient += self.units[0] * replace(penalty, l2=0.0).gradient(layer)

    def add_least_subgradients(self, theta: Array, gradient: Array) -> None:
        """For a rule without step sizes, in place of `shrink`: the objective's steepest slope.

        That is the limit of the gradient mapping `(θ − prox(θ − s·g)) / s` as `s` goes to 0. It is
        0 at the optimum and only there, so a rule of any scaling comes to rest in the right place.
        """
        penalties = [replace(one, l2=0.0) for one in self.sparse] + self.general
        layers = zip(self.units, *map(self.layout.weights, (theta, gradient)), strict=True)
        for depth, (unit, layer, slopes) in enumerate(layers):
            at, steps = layer * np.float64(unit), np.full(layer.shape, SMALL_STEP)
            # Bounds come last, since they act on the sum of all else.
            for penalty in sorted(penalties, key=lambda one: (one.is_flat, not one.has_kernels)):
                point = penalty.proximal(at - steps * slopes / unit, steps, depth)
                slopes[:] = (at - point) / steps * unit

    def keep_orthant(self, theta: Array, before: Array, gradient: Array) -> None:
        """A weight under L1 stops at 0, and leaves it only downhill (Andrew and Gao, 2007)."""
        for penalty in (*self.sparse, *self.general):
            if not penalty.is_sparse or penalty.outline.is_grouped:
                continue
            layers = zip(*map(self.layout.weights, (theta, before, gradient)), strict=True)
            for depth, (layer, old, slopes) in enumerate(layers):
                crossed = np.sign(layer) != np.sign(np.where(old != 0, old, -slopes))
                layer[crossed if depth else crossed & ~penalty.excluded[:, None]] = 0

    def shrink(self, theta: Array, sizes: Array) -> None:
        """Apply the proximal operators of the penalties that the update's kernel leaves out."""
        for penalty in self.grouped if self.proximal else ():
            self.group_step(penalty, theta, theta, sizes, penalty.l1 * self.units[0])
        for general in self.general:
            if not general.is_flat:
                self.proximal_step(general, theta, sizes)

    def project(self, theta: Array, sizes: Array, *, clips: bool = False) -> None:
        """Balls keep to the bounds, and otherwise only shrink weights, so none undoes another.

        `clips` applies the bounds that are part of a penalty, if no proximal step has.
        """
        for ball in self.balls:
            ball.project(theta, sizes)
        for general in self.general:
            if general.is_flat:
                self.proximal_step(general, theta, sizes)
        if self.bounds and (self.sign_bounds or clips):
            np.clip(theta, *self.bounds, out=theta)
        if self.max_norm:
            for layer, unit in zip(self.layout.weights(theta), self.units, strict=True):
                norms = np.sqrt(np.einsum("ij,ij->j", layer, layer))
                layer /= np.maximum(norms * (unit / self.max_norm), 1)

    def group_step(
        self, penalty: Penalty, out: Array, theta: Array, sizes: Array, strength: float
    ) -> float:
        """Block soft thresholding of the first layer's groups. Returns the sum of their norms."""
        out, layer, steps = (self.layout.weights(flat)[0] for flat in (out, theta, sizes))
        bounds = self.bounds and tuple(self.layout.weights(flat)[0] for flat in self.bounds)
        return block_soft_threshold(out, layer, steps, bounds, penalty.group_index, float(strength))

    def proximal_step(self, penalty: ConvexPenalty, theta: Array, sizes: Array) -> None:
        layers = zip(self.units, *map(self.layout.weights, (theta, sizes)), strict=True)
        for depth, (unit, layer, steps) in enumerate(layers):
            unit64 = np.float64(unit)
            layer[:] = penalty.proximal(layer * unit64, steps * unit64**2, depth) / unit64

    def _bound(self, is_upper: bool) -> Array:
        """The lower bound of each parameter, or the upper."""
        flat = self.layout.zeros() + (np.inf if is_upper else -np.inf)
        tighten = np.minimum if is_upper else np.maximum
        for depth, layer in enumerate(self.layout.weights(flat)):
            for penalty in self.general:
                tighten(layer, penalty.limits(depth)[is_upper] / self.units[depth], out=layer)
            if self.sign_bounds:
                tighten(layer, self.sign_bounds[depth][is_upper], out=layer)
        if self.layout.has_gains and not is_upper:
            self.layout.split(flat)[-1][:] = 0  # A negative gain would reverse its input.
        return flat


def _monotone_bounds(directions: Array, layers: Sequence[Shape]) -> Iterator[tuple[Array, Array]]:
    """Sign constraints on each layer's weights, which make a network monotone in some inputs.

    Each hidden unit rises with all those inputs, falls with them, or does not see them. A monotone
    activation preserves that. Rising rectifiers give convex bends and falling ones concave bends,
    so any monotone shape can be built (Runje and Shankaranarayana, 2023).
    """
    before, kinds = directions, np.array([1, -1] if directions.all() else [1, -1, 0])
    for depth, (_, width) in enumerate(layers, 1):
        after = np.ones(width) if depth == len(layers) else kinds[np.arange(width) % len(kinds)]
        signs, is_free = np.outer(before, after), (before == 0)[:, None]
        lower = np.where(is_free | (signs < 0), -np.inf, 0.0)
        yield lower, np.where(is_free | (signs > 0), np.inf, 0.0)
        before = after


def _clip(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    theta, lower, upper = buffers[0], buffers[1], buffers[2]
    for i in range(start, stop):
        theta[i] = min(max(theta[i], lower[i]), upper[i])


class _NormBall:
    """Projects onto a norm ball by the norm's proximal step, at the right Lagrange multiplier."""

    def __init__(
        self, constraint: Constraint, projector: Projector, bounds: ConvexPenalty | None
    ) -> None:
        self.shape, self.radius, self.strength = constraint.shape.outline, constraint.radius, 1e-3
        self.constraint, self.general = constraint, None
        if not constraint.shape.has_kernels:
            self.general = (bounds and bounds.plus(constraint.shape)) or constraint.shape
        self.projector, zeros = projector, projector.layout.zeros()
        # What each parameter is multiplied by in the norm.
        self.factors = np.zeros(len(zeros))
        layers = projector.layout.weights(self.factors)[: 1 if self.shape.is_grouped else None]
        for layer, unit in zip(layers, projector.units, strict=False):
            layer[:] = unit
        layers[0][self.shape.excluded] = 0
        self.centre = zeros.astype(np.float64)
        projector.layout.weights(self.centre)[0][:] = constraint.shape.center / projector.units[0]
        min_norm = self._step(self.centre.copy(), self.centre.astype(zeros.dtype), zeros, 0.0)
        constraint.require_feasible(min_norm)

    def project(self, theta: Array, sizes: Array) -> None:
        result = theta.astype(np.float64)
        norm_at = partial(self._step, result, theta, sizes)
        if not self.radius < norm_at(0.0) < np.inf:
            return
        if self.radius and (strength := self._find_multiplier(norm_at)):
            self.strength = strength
        # Scaling removes the root finder's last error.
        if (norm := norm_at(self.strength)) > self.radius:
            result -= (self.factors > 0) * (result - self.centre) * (1 - self.radius / norm)
        theta[:] = result

    def _find_multiplier(self, norm_at: Callable[[float], float]) -> float | None:
        high = 2 * self.strength
        while norm_at(high) > self.radius:
            if (high := 16 * high) > 1e100:
                return None
        options = {"xtol": 1e-200, "rtol": 1e-7, "disp": False}
        return float(scipy.optimize.brentq(lambda s: norm_at(s) - self.radius, 0, high, **options))

    def _step(self, out: Array, theta: Array, sizes: Array, strength: float) -> float:
        """Write the proximal step at this strength, and return its norm."""
        projector, is_l2 = self.projector, bool(self.shape.l2)
        if self.general:
            out[:] = theta
            projector.proximal_step(self.general.scaled(strength), out, sizes)
            layers = zip(projector.units, projector.layout.weights(out), strict=True)
            return self.constraint.norm([unit * layer for unit, layer in layers])
        if self.shape.is_grouped:
            norm = projector.group_step(self.shape, out, theta, sizes, strength)
            return projector.units[0] * norm
        return _entrywise_prox(out, theta, sizes, projector.bounds, self.factors, strength, is_l2)


@compiled
def _entrywise_prox(
    out: Array,
    theta: Array,
    sizes: Array,
    bounds: Limits,
    factors: Array,
    strength: float,
    is_l2: bool,
) -> float:
    """The proximal operator of L1 (soft thresholding) or of L2. Returns the result's norm."""
    total = 0.0
    for i in range(len(theta)):
        threshold = strength * sizes[i] * factors[i]
        if is_l2:
            result = theta[i] / (1 + threshold * factors[i])
        else:
            result = theta[i] - min(max(theta[i], -threshold), threshold)
        if bounds is not None:
            result = min(max(result, bounds[0][i]), bounds[1][i])
        out[i] = result
        total += (result * factors[i]) ** 2 if is_l2 else abs(result) * factors[i]
    return math.sqrt(total) if is_l2 else total
