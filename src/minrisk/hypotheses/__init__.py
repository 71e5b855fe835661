"""The functions that a model can be."""

from minrisk.hypotheses.base import Hypothesis
from minrisk.hypotheses.expansion import Expansion, Trend
from minrisk.hypotheses.linear import Linear
from minrisk.hypotheses.mlp import MLP
from minrisk.hypotheses.parameters import Parameters
from minrisk.hypotheses.table_network import TableNetwork

__all__ = ["MLP", "Expansion", "Hypothesis", "Linear", "Parameters", "TableNetwork", "Trend"]
