"""Bounds on the weights, as a user states them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TypeAlias

import numpy as np

from minrisk.arrays import Array
from minrisk.errors import listing
from minrisk.regularizers.base import Regularizer, Setting, register
from minrisk.regularizers.box import Box
from minrisk.regularizers.penalty import Penalty
from minrisk.regularizers.restraints import Restraints

Bound: TypeAlias = float | Mapping[str | int, float | None] | None
OPEN = {"lower": -np.inf, "upper": np.inf}
# A change of units moves a weight by less than this share of itself.
ROUNDING = 1e-14


@register
class Bounds(Regularizer):
    """Keeps weights between a lower and an upper bound. Intercepts and biases are never bounded.

    It can stand alone, or in a list with a norm. A linear fit is exact and has a proof, and
    descent projects the weights after each step.

    Parameters
    ----------
    lower, upper : float, dict or None, default=None
        A number bounds all weights, and None none. A dict bounds the weights of input columns,
        which it gives by name or position. Bounds are in the units of `coef_`, and hold for every
        output. Equal bounds fix a weight. A dict leaves out the indicators of missing values.
        `MLP` takes only numbers, which bound all its layers.

    See Also
    --------
    scipy.optimize.nnls : Least squares with `lower=0` and no intercept.

    Examples
    --------
    >>> import minrisk as mr
    >>> X, y = [[1, 0], [0, 1], [0, 0], [1, 1]], [3, -2, 0, 1]
    >>> mr.Regressor(regularizer=Bounds(lower=0, upper={0: 2.5})).fit(X, y).coef_
    array([2.5, 0. ])
    """

    name = "bounds"
    shrinks, needs_a_linear_model = False, True

    def __init__(self, lower: Bound = None, upper: Bound = None) -> None:
        self.lower = lower
        self.upper = upper

    def validate(self) -> None:
        for side, open_end in OPEN.items():
            given = getattr(self, side)
            for column, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
                is_number = isinstance(value, Real) and not isinstance(value, bool)
                if not (value is None or (is_number and (np.isfinite(value) or value == open_end))):
                    wanted = "must be a number, None or a dict of numbers by column"
                    wanted = wanted if column is None else f"for {column!r} must be a number"
                    raise ValueError(f"Bounds' {side} {wanted}, not {value!r}.")
        if (lower := self._number("lower")) > (upper := self._number("upper")):
            raise ValueError(f"Bounds' lower, {lower:g}, is above its upper, {upper:g}.")

    def describe(self) -> str:
        lower, upper = self._named("lower"), self._named("upper")
        limits = [("each weight", self._number("lower"), self._number("upper"))]
        for column in lower | upper:
            limits.append((str(column), lower.get(column, -np.inf), upper.get(column, np.inf)))
        stated = [
            f"{low:g} ≤ " * (low > -np.inf) + name + f" ≤ {high:g}" * (high < np.inf)
            for name, low, high in limits
            if low > -np.inf or high < np.inf
        ]
        return f"Bounds with {', '.join(stated) or 'no limit'}"

    def added_to(self, restraints: Restraints, setting: Setting) -> Restraints:
        if not setting.is_linear and (self._named("lower") or self._named("upper")):
            raise ValueError(
                "Bounds by column are for a linear model, since a network has no one weight for a "
                "column. Give numbers, which bound the weights of all layers."
            )
        lower, upper = self._by_column(setting)
        scales = setting.scales[:, None] if setting.is_linear else 1.0
        deeper = self._number("lower"), self._number("upper")
        box = Box(lower * scales, upper * scales, Penalty.none(len(lower)), deeper)
        return replace(restraints, penalties=(*restraints.penalties, box))

    def rounded(self, weights: Sequence[Array], setting: Setting) -> list[Array]:
        if not setting.is_linear:
            return [
                np.clip(layer, self._number("lower"), self._number("upper")) for layer in weights
            ]
        (layer,), bounds = weights, self._by_column(setting)
        for bound in bounds:
            layer = np.where(np.isclose(layer, bound, ROUNDING, 0.0), bound, layer)
        return [np.clip(layer, *bounds)]

    def _number(self, side: str) -> float:
        given = getattr(self, side)
        return OPEN[side] if given is None or isinstance(given, Mapping) else float(given)

    def _named(self, side: str) -> dict[str | int, float]:
        given = getattr(self, side)
        pairs = given.items() if isinstance(given, Mapping) else ()
        return {column: float(value) for column, value in pairs if value is not None}

    def _by_column(self, setting: Setting) -> tuple[Array, Array]:
        """The bounds on the encoded columns' weights, in the user's units."""
        lower, upper = (np.full(len(setting.sources), self._number(side)) for side in OPEN)
        covered = {}
        for side, bounds, tighter in (("lower", lower, np.maximum), ("upper", upper, np.minimum)):
            for column, value in self._named(side).items():
                covered[column] = rows = np.flatnonzero(setting.select([column]) & ~setting.is_gap)
                bounds[rows] = tighter(bounds[rows], value)
        if crossed := [name for name, rows in covered.items() if (lower[rows] > upper[rows]).any()]:
            raise ValueError(f"Bounds' lower is above its upper for {listing(crossed)}.")
        if idle := [name for name, rows in covered.items() if not len(rows)]:
            raise ValueError(f"Bounds names {listing(idle)}, for which the model has no weight.")
        return lower[:, None], upper[:, None]
