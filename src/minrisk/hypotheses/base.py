"""What a hypothesis is: a function from rows to scores, written as a graph."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from minrisk import autodiff as ad
from minrisk.arrays import Array, Matrix
from minrisk.autodiff.graph import Leaf
from minrisk.piece import Piece

# Rows are scored this many at a time, which bounds the memory that hidden layers take.
SCORING_ROWS = 2048


@dataclass
class Parameters:
    """Per layer, a weight matrix of shape (inputs, outputs) and a bias vector."""

    weights: list[Array]
    biases: list[Array]


class Hypothesis(Piece, ABC):
    training_dtype: ClassVar[type[np.floating]]
    intercept = True

    @abstractmethod
    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        """Where descent starts."""

    @abstractmethod
    def graph(self, x: ad.Node, weights: Sequence[ad.Node], biases: Sequence[ad.Node]) -> ad.Node:
        """The scores of the rows `x`."""

    def scores(self, X: Matrix, parameters: Parameters) -> Array:
        """Evaluate the graph in float64."""
        weights, biases = (
            [ad.variable(np.asarray(array, dtype=np.float64)) for array in arrays]
            for arrays in (parameters.weights, parameters.biases)
        )
        scores = np.empty((X.shape[0], len(parameters.biases[-1])))
        for start in range(0, X.shape[0], SCORING_ROWS):
            rows = slice(start, start + SCORING_ROWS)
            scores[rows] = self.graph(Leaf(X[rows], is_variable=False), weights, biases).value
        return scores
