"""A user's penalty `strength · Σ f(layer)`, written as a graph. The autodiff gives its slope.

Descent adds it to the loss, and takes a subgradient at any kink. Nothing says that `f` is convex,
so there is no proximal step and no proof of optimality.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.checks import Trial
from minrisk.piece import stores_arguments
from minrisk.regularizers.base import Columns, FitContext
from minrisk.regularizers.forms import Norm
from minrisk.regularizers.penalty import ConvexPenalty, Penalty
from minrisk.runtime.arrays import Array


@stores_arguments
class Penalize(Norm):
    """Your own penalty, as a function of the weights. The model is then trained by descent.

    Parameters
    ----------
    function : callable
        Takes one layer's weights, as a node of shape (n_inputs, n_units), and returns their
        penalty, written with `minrisk.autodiff`. It is summed over its entries and the layers.
    strength : float, optional
        The factor on the penalty. By default it is chosen by validation.
    exclude : str, int or list of them, default=()
        Input columns whose rows the function does not get. Intercepts and biases are never given.
    rule : {"min", "1se"}, default="min"
        Tuning takes the strength of the least held-out loss, or the greatest strength within one
        standard error of that.

    Examples
    --------
    >>> import minrisk as mr
    >>> quartic = Penalize(lambda w: w**4, strength=0.25)
    >>> mr.Regressor(regularizer=quartic).fit([[1], [-1]], [2, -2]).coef_.round(2)
    array([1.])
    """

    name = "penalize"
    formula = "Σ f(θ)"
    needs_descent = True

    function: Callable[[ad.Node], ad.Node]
    strength: float | None = None
    _: KW_ONLY
    exclude: Columns = ()
    rule: str = "min"

    def validate(self) -> None:
        if not callable(self.function):
            raise ValueError(
                f"Penalize takes a function of the weights first, not {self.function!r}."
            )
        super().validate()

    def shape(self, context: FitContext) -> ConvexPenalty:
        return GraphPenalty(self.function, context.select(self.exclude))


@dataclass(frozen=True)
class GraphPenalty(ConvexPenalty):
    """It is tuned, scaled and reported as a convex penalty is, but has no proximal operator."""

    function: Callable[[ad.Node], ad.Node]
    excluded: Array
    strength: float = 1.0
    has_proximal = allows_zero = False

    def graph(self, weights: Sequence[ad.Node]) -> ad.Node:
        first = weights[0][np.flatnonzero(~self.excluded)] if self.excluded.any() else weights[0]
        first_term, *others = map(self._term, (first, *weights[1:]))
        return sum(others, first_term) * self.strength

    def value(self, weights: Sequence[Array]) -> float:
        return float(self.graph(_leaves(weights)).value)

    def check_at(self, weights: Sequence[Array]) -> None:
        """Raise a ValueError unless a descent can replay it, and start from these weights."""
        shapes, advice = [layer.shape for layer in weights], "Noise belongs in a layer or Augment."
        trial = Trial(lambda *layers: self.graph(layers), [], shapes, "The penalty", advice, "")
        trial.require_one_graph(self.function)
        total = self.graph(leaves := _leaves(weights))
        if not all(np.isfinite(node.value).all() for node in (total, *ad.gradients(total, leaves))):
            raise ValueError(
                "Penalize's function or its slope is not finite at the first weights, which are 0 "
                "in a linear model. Add a small number under any root or logarithm, as in "
                "ad.sqrt(ad.sum(w**2) + 1e-12)."
            )

    def _term(self, layer: ad.Node) -> ad.Node:
        if not isinstance(term := self.function(layer), ad.Node):
            raise ValueError(
                "Penalize's function must compute its result from the weights with "
                f"minrisk.autodiff. It returned a {type(term).__name__}."
            )
        return ad.sum(term)

    def proximal(self, layer: Array, steps: Array, depth: int = 0) -> Array:
        raise TypeError("A penalty that is only a graph has no proximal operator.")

    def dual_bounds(
        self, slopes: Array, layer: Array, error: Array | float = 0.0
    ) -> Iterator[tuple[float, float]]:
        return iter(())

    def scaled(self, factor: float) -> Self:
        return replace(self, strength=self.strength * factor)

    def select_columns(self, columns: Array) -> Self:
        return replace(self, excluded=self.excluded[columns])

    @property
    def outline(self) -> Penalty:
        return Penalty(self.excluded, l2=self.strength)

    @property
    def is_flat(self) -> bool:
        return False


def _leaves(weights: Sequence[Array]) -> list[ad.Node]:
    return [ad.variable(np.asarray(layer, np.float64)) for layer in weights]
