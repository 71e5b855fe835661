"""Separable penalties, `Σ f(θ_i)`, whose proximal operator and conjugate act on each weight apart.

See Parikh and Boyd (2014), "Proximal Algorithms", section 2.1.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from minrisk.piece import declare_arguments, stores_arguments
from minrisk.regularizers.base import Columns, FitContext
from minrisk.regularizers.forms import Norm
from minrisk.regularizers.penalty import ConvexPenalty, Penalty
from minrisk.runtime.arrays import Array


@stores_arguments
class Separable(Norm):
    """A base for your own convex penalty `strength · Σ f(θ)`, which the exact solver takes.

    `f` must be even, convex, and 0 only at 0. State it by `value`, `proximal` and `conjugate`,
    which act on each entry of an array. Annotated attributes of the subclass become arguments.

    Parameters
    ----------
    strength : float, optional
        The factor on the penalty. By default it is chosen by validation.
    exclude : str, int or list of them, default=()
        Input columns to leave unpenalized. Intercepts and biases always are.
    rule : {"min", "1se"}, default="min"
        Tuning takes the strength of the least held-out loss, or the greatest strength within one
        standard error of that.

    Examples
    --------
    >>> class Ridge(Separable):
    ...     def value(self, weights):
    ...         return weights**2 / 2
    ...
    ...     def proximal(self, weights, steps):
    ...         return weights / (1 + steps)
    ...
    ...     def conjugate(self, slopes):
    ...         return slopes**2 / 2
    """

    name = "separable"
    formula = "Σ f(θ)"

    strength: float | None = None
    _: KW_ONLY
    exclude: Columns = ()
    rule: str = "min"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        declare_arguments(cls)

    @abstractmethod
    def value(self, weights: Array) -> Array:
        """The function `f` itself.

        Parameters
        ----------
        weights : ndarray
            Of any shape.

        Returns
        -------
        ndarray
        """

    @abstractmethod
    def proximal(self, weights: Array, steps: Array) -> Array:
        """The proximal operator: the `x` that minimises `steps · f(x) + (x − weights)² / 2`.

        Parameters
        ----------
        weights, steps : ndarray
            Of shapes that broadcast.

        Returns
        -------
        ndarray
        """

    @abstractmethod
    def conjugate(self, slopes: Array) -> Array:
        """The convex conjugate, `max_x slopes · x − f(x)`.

        Parameters
        ----------
        slopes : ndarray
            From 0 to `steepest`.

        Returns
        -------
        ndarray
        """

    @property
    def steepest(self) -> float:
        """The greatest slope of `f`. Set it in the subclass if it is finite."""
        return np.inf

    @property
    def is_sparse(self) -> bool:
        """Whether `f` has a kink at 0, so that it sets weights to exactly 0."""
        return not self.proximal(np.array([1e-12]), np.ones(1)).any()

    @np.errstate(all="ignore")
    def validate(self) -> None:
        """The proof of a fit rests on the three functions, so they are checked on a grid."""
        super().validate()
        x = np.geomspace(1e-4, 1e4, 49)
        values, name = self.value(x), type(self).__name__
        is_even = np.shape(values) == x.shape and np.allclose(self.value(-x), values, 1e-9, 0)
        if not (is_even and (values > 0).all()) or self.value(np.zeros(1)).any():
            raise ValueError(
                f"{name}.value must give each weight's penalty: even, and 0 only at 0. "
                "Penalize takes any other function."
            )
        starts, steps = np.tile(x, 3), np.repeat([0.1, 1.0, 10.0], len(x))
        points = self.proximal(starts.copy(), steps)
        slopes = (starts - points) / steps
        # Those slopes are subgradients, so their tangents lie below a convex function.
        heights, products = self.value(points), slopes * points
        is_odd = np.allclose(self.proximal(-starts, steps), -points)
        is_convex = _is_below(np.outer(slopes, x) + heights[:, None], values + products[:, None])
        if not (is_odd and is_convex):
            raise ValueError(
                f"{name}.proximal is not the proximal operator of its value, or that is not "
                "convex. Penalize takes any function."
            )
        # Fenchel's inequality holds at all slopes, and is an equality at a tangent.
        sums = heights + self.conjugate(np.clip(slopes, 0, self.steepest))
        others = np.minimum(x, self.steepest)
        is_tight = _is_below(sums, products) and _is_below(products, sums)
        is_bound = _is_below(np.outer(others, x), values + self.conjugate(others)[:, None])
        if not (is_tight and is_bound):
            raise ValueError(
                f"{name}.conjugate is not the convex conjugate of its value. If the value's slope "
                "has a limit, set `steepest` to it."
            )

    def shape(self, context: FitContext) -> ConvexPenalty:
        return _SeparableSum(self, context.select(self.exclude))


def _is_below(lower: Array, upper: Array) -> bool:
    """Up to the error of a numerical proximal operator."""
    return bool(np.all(lower <= upper + 1e-6 * (np.abs(lower) + 1e-3)))


@dataclass(frozen=True)
class _SeparableSum(ConvexPenalty):
    function: Separable
    excluded: Array
    strength: float = 1.0

    def value(self, weights: Sequence[Array]) -> float:
        layers = weights[0][~self.excluded], *weights[1:]
        return self.strength * sum(float(self.function.value(layer).sum()) for layer in layers)

    def proximal(self, layer: Array, steps: Array, depth: int = 0) -> Array:
        point = self.function.proximal(layer, self.strength * steps)
        return point if depth else np.where(self.excluded[:, None], layer, point)

    def dual_bounds(
        self, slopes: Array, layer: Array, error: Array | float = 0.0
    ) -> Iterator[tuple[float, float]]:
        sizes, steepest = (np.abs(slopes) + error)[~self.free], self.function.steepest
        sizes /= self.strength
        divisor = max(1.0, sizes.max(initial=0.0) / steepest)
        costs = self.function.conjugate(np.minimum(sizes / divisor, steepest))
        yield divisor * self.strength * float(costs.sum()), divisor

    def scaled(self, factor: float) -> Self:
        return replace(self, strength=self.strength * factor)

    def select_columns(self, columns: Array) -> Self:
        return replace(self, excluded=self.excluded[columns])

    @property
    def outline(self) -> Penalty:
        l1 = self.strength * self.function.is_sparse
        return Penalty(self.excluded, l1, self.strength - l1)
