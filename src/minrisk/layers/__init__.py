"""The layers that a `Network` is built from.

>>> import minrisk as mr
>>> from minrisk import layers
>>> mr.Network([layers.Conv2D(16, 3), layers.ReLU(), layers.MaxPool(2)])
Network(layers=[Conv2D(channels=16), ReLU(), MaxPool()])
"""

from minrisk.layers.activations import Activation, ReLU, Sigmoid, SiLU, Tanh
from minrisk.layers.base import Layer, Scope
from minrisk.layers.dense import Dense, Dropout, Flatten, Residual
from minrisk.layers.images import AveragePool, Conv2D, GlobalAveragePool, MaxPool
from minrisk.layers.normalization import BatchNorm, LayerNorm

__all__ = [
    "Activation",
    "AveragePool",
    "BatchNorm",
    "Conv2D",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalAveragePool",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "ReLU",
    "Residual",
    "Scope",
    "SiLU",
    "Sigmoid",
    "Tanh",
]
