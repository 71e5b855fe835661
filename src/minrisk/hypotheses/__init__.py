"""The functions that a model can be."""

from minrisk.hypotheses.base import Hypothesis, Parameters
from minrisk.hypotheses.linear import Linear
from minrisk.hypotheses.mlp import MLP

__all__ = ["MLP", "Hypothesis", "Linear", "Parameters"]
