"""The linear model, `z = x·θ + b`. The loss decides which regression or classifier that is.

Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning, chapters 3 and 4.
"""

from collections.abc import Sequence

import numpy as np

from minrisk import autodiff as ad
from minrisk.hypotheses.base import Hypothesis, Parameters
from minrisk.hypotheses.cost import RowCost
from minrisk.layers.mode import Blocks, Mode
from minrisk.piece import require_choice, stores_arguments


@stores_arguments
class Linear(Hypothesis):
    """`z = x·θ + b`. Descent starts from zero.

    Parameters
    ----------
    intercept : bool, default=True
        Whether there is a `b`. It is never regularized.

    Examples
    --------
    >>> Linear(intercept=False)
    Linear(intercept=False)
    """

    name, is_linear, has_output_layer = "linear", True, True

    intercept: bool = True

    def validate(self) -> None:
        require_choice(self, "intercept", (True, False))

    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        return Parameters([np.zeros((inputs, outputs))], [np.zeros(outputs)])

    def graph(self, x: ad.Node, blocks: Blocks, dropout: Mode) -> ad.Node:
        product = x @ blocks["weights_0"]
        return product + blocks["biases_0"] if self.intercept else product

    def row_cost(self, member: Parameters, columns: int) -> RowCost:
        return RowCost(len(member.output_biases), member.input_weights.size)

    def describe(self, members: Sequence[Parameters]) -> str:
        return f"linear, with {members[0].describe()}" + " and no intercept" * (not self.intercept)
