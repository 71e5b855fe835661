"""The linear hypothesis."""

from collections.abc import Sequence

import numpy as np

from minrisk import autodiff as ad
from minrisk.hypotheses.base import Hypothesis, Nodes, Parameters, Thinning, unchanged
from minrisk.piece import require_choice


class Linear(Hypothesis):
    """`z = x·θ + b`. Descent starts from zero.

    >>> Linear(intercept=False)
    Linear(intercept=False)
    """

    name, is_linear = "linear", True

    def __init__(self, intercept: bool = True) -> None:
        self.intercept = intercept

    def validate(self) -> None:
        require_choice(self, "intercept", (True, False))

    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        return Parameters([np.zeros((inputs, outputs))], [np.zeros(outputs)])

    def graph(
        self, x: ad.Node, weights: Nodes, biases: Nodes, thin: Thinning = unchanged
    ) -> ad.Node:
        return x @ weights[0] + biases[0] if self.intercept else x @ weights[0]

    def describe(self, members: Sequence[Parameters]) -> str:
        return f"linear, with {members[0].describe()}" + " and no intercept" * (not self.intercept)
