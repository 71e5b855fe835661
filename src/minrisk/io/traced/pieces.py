"""What stands for a user's own layer or hypothesis in a loaded model."""

from collections.abc import Sequence

import numpy as np

from minrisk import autodiff as ad
from minrisk.hypotheses import Hypothesis, Parameters
from minrisk.io.traced.graph import TracedGraph
from minrisk.layers import Layer, Scope
from minrisk.layers.mode import Blocks, Mode
from minrisk.piece import stores_arguments
from minrisk.runtime.arrays import Shape

GIVE_IT_AGAIN = "Give the hypothesis again with set_params."


@stores_arguments
class TracedLayer(Layer):
    """A layer's graph for prediction, for rows of one shape."""

    traced: TracedGraph
    row_shape: Shape
    # Whether training has the same graph, and the parameters always start alike.
    is_trainable: bool

    def __repr__(self) -> str:
        return repr(self.traced)

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        if x.shape[1:] != self.row_shape:
            raise ValueError(
                f"The layer {self.traced.name} was saved as its graph for rows of shape "
                f"{self.row_shape}, but it gets {x.shape[1:]}. {GIVE_IT_AGAIN}"
            )
        if scope.training and not self.is_trainable:
            raise ValueError(
                f"The layer {self.traced.name} was saved as its graph for prediction. Its training "
                f"has another graph or a random start, which needs its code. {GIVE_IT_AGAIN}"
            )
        return self.traced(x, scope=scope)


@stores_arguments
class TracedHypothesis(Hypothesis):
    """A hypothesis's graph for prediction, whose arguments are the rows and then each block."""

    traced: TracedGraph
    fitted: Parameters

    def __repr__(self) -> str:
        return repr(self.traced)

    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        return self.fitted

    def graph(self, x: ad.Node, blocks: Blocks, dropout: Mode) -> ad.Node:
        if dropout.training:
            raise ValueError(
                f"{self.traced.name} was saved as its graph for prediction. {GIVE_IT_AGAIN}"
            )
        arguments = (blocks[name] for name in self.fitted.blocks)
        return self.traced(x, *arguments, scope=Scope(blocks, dropout))

    def describe(self, members: Sequence[Parameters]) -> str:
        return f"{self.traced.name}, with {members[0].describe()}"
