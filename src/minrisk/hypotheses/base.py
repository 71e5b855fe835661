"""What a hypothesis is: a function from rows to scores, written as a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from minrisk import autodiff as ad
from minrisk.arrays import Array, Matrix
from minrisk.autodiff.graph import Leaf
from minrisk.errors import counted
from minrisk.hypotheses.expansion import Expansion, Trend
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

    def describe(self) -> str:
        return counted(sum(map(np.size, self.weights)), "weight")


def unchanged(units: ad.Node) -> ad.Node:
    return units


class Hypothesis(Piece, ABC):
    name: ClassVar[str] = "custom"
    training_dtype: ClassVar[type[np.floating]] = np.float64
    # `x @ weights + bias`, which the exact solvers take. A subclass with another graph is not.
    is_linear: ClassVar[bool] = False
    intercept = True
    # If given, the graph takes its inputs, and not the encoded columns.
    expansion: Expansion | None = None
    # If given, it is added to the graph's scores, and is not trained.
    trend: Trend | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        author = next(kind for kind in cls.__mro__ if "graph" in vars(kind))
        cls.is_linear = vars(author).get("is_linear", False)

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
        scores = self.own_scores(X, *members)
        return scores if self.trend is None else np.asarray(scores + self.trend(X))

    def describe(self, members: Sequence[Parameters]) -> str:
        """In words, with its size."""
        return f"{type(self).__name__}, with {members[0].describe()}"

    def own_scores(self, X: Matrix, *members: Parameters) -> Array:
        """Evaluate the graph in float64. An ensemble's scores are the mean of its members'."""
        scores = []
        for start in range(0, X.shape[0], SCORING_ROWS):
            x = Leaf(self.inputs(X[start : start + SCORING_ROWS]), is_variable=False)
            scores.append(sum(self.graph_at(member, x).value for member in members))
        return np.asarray(np.vstack(scores) / len(members))

    def graph_at(self, parameters: Parameters, x: ad.Node) -> ad.Node:
        """The graph with these parameters as its leaves."""
        weights, biases = (
            [ad.variable(np.asarray(array, dtype=np.float64)) for array in arrays]
            for arrays in (parameters.weights, parameters.biases)
        )
        return self.graph(x, weights, biases)
