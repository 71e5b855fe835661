"""What a graph does differently in training and in prediction."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.graph import as_node
from minrisk.runtime.arrays import Shape

Blocks: TypeAlias = Mapping[str, ad.Node]


class Mode:
    """The `dropout` that a hypothesis's graph is given. This base predicts, and changes nothing."""

    training = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __call__(self, units: ad.Node) -> ad.Node:
        """Apply the `Dropout` regularizer to hidden units."""
        return units

    def activate(self, function: Callable[[ad.Node], ad.Node], inputs: ad.Node) -> ad.Node:
        """The hidden units of a layer, from their weighted sums."""
        return self(function(inputs))

    def drop(self, units: ad.Node, rate: float) -> ad.Node:
        """Dropout at a rate of the graph's own."""
        return units

    def uniform(self, shape: Shape) -> ad.Node:
        """Noise between 0 and 1 that is new at each step. Prediction has its mean."""
        return as_node(np.full(shape, 0.5))

    def normal(self, shape: Shape) -> ad.Node:
        """Standard normal noise that is new at each step, by the Box-Muller transform."""
        if not self.training:
            return as_node(np.zeros(shape))
        return ad.sqrt(-2 * ad.log(self.uniform(shape))) * ad.cos(2 * np.pi * self.uniform(shape))

    def update(self, statistic: ad.Node, value: ad.Node) -> None:
        """Replace one of the graph's `statistics` after the step."""

    def average(self, statistic: ad.Node, value: ad.Node, weight: ad.Node | float) -> None:
        """Move a running average towards a batch's value."""
        self.update(statistic, statistic + weight * (value - statistic))


class OwnDropout(Mode):
    """Passes hidden units through a user's function."""

    def __init__(self, function: Callable[[ad.Node], ad.Node]) -> None:
        self.function = function

    def __call__(self, units: ad.Node) -> ad.Node:
        return self.function(units)


PREDICTION = Mode()
