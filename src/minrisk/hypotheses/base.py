"""What a hypothesis is: a function from rows to scores, written as a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from minrisk import autodiff as ad
from minrisk.arrays import Array, Matrix
from minrisk.autodiff.graph import Leaf
from minrisk.hypotheses.expansion import Expansion
from minrisk.piece import Piece

Nodes: TypeAlias = Sequence[ad.Node]
Thinning: TypeAlias = Callable[[ad.Node], ad.Node]

# Rows are scored this many at a time, which bounds the memory that hidden layers take.
SCORING_ROWS = 2048


@dataclass
class Parameters:
    """Per layer, a weight matrix of shape (inputs, outputs) and a bias vector."""

    weights: list[Array]
    biases: list[Array]


def unchanged(units: ad.Node) -> ad.Node:
    return units


class Hypothesis(Piece, ABC):
    training_dtype: ClassVar[type[np.floating]]
    intercept = True
    # If given, the graph takes its inputs, and not the encoded columns.
    expansion: Expansion | None = None

    @abstractmethod
    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        """Where descent starts."""

    @abstractmethod
    def graph(
        self, x: ad.Node, weights: Nodes, biases: Nodes, thin: Thinning = unchanged
    ) -> ad.Node:
        """The scores of the rows `x`. Each hidden layer's units pass through `thin`."""

    def sources(self, columns: int) -> Array:
        """The encoded column behind each row of the first layer."""
        return np.arange(columns) if self.expansion is None else self.expansion.sources

    def inputs(self, X: Matrix) -> Matrix:
        """What the graph takes for these encoded rows."""
        return X if self.expansion is None else self.expansion(X, np.float64)

    def scores(self, X: Matrix, *members: Parameters) -> Array:
        """Those of the whole model, with any part that is not trained."""
        return self.own_scores(X, *members)

    def own_scores(self, X: Matrix, *members: Parameters) -> Array:
        """Evaluate the graph in float64. An ensemble's scores are the mean of its members'."""
        leaves = [
            [
                [ad.variable(np.asarray(array, dtype=np.float64)) for array in arrays]
                for arrays in (member.weights, member.biases)
            ]
            for member in members
        ]
        scores = np.zeros((X.shape[0], len(members[0].biases[-1])))
        for start in range(0, X.shape[0], SCORING_ROWS):
            rows = slice(start, start + SCORING_ROWS)
            inputs = self.inputs(X[rows])
            for weights, biases in leaves:
                scores[rows] += self.graph(Leaf(inputs, is_variable=False), weights, biases).value
        return scores / len(members)
