"""The functions that a model can be."""

from minrisk.hypotheses.base import Hypothesis, Parameters
from minrisk.hypotheses.expansion import BasisExpansion
from minrisk.hypotheses.kernel import Kernel, KernelExpansion
from minrisk.hypotheses.linear import Linear
from minrisk.hypotheses.mlp import MLP, TableNetwork
from minrisk.hypotheses.network import Network
from minrisk.hypotheses.trend import Trend

__all__ = [
    "MLP",
    "BasisExpansion",
    "Hypothesis",
    "Kernel",
    "KernelExpansion",
    "Linear",
    "Network",
    "Parameters",
    "TableNetwork",
    "Trend",
]
