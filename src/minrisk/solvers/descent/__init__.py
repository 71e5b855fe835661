"""Gradient descent and its relatives, for every hypothesis and loss."""

from minrisk.solvers.descent.methods import GD, SGD, Adam, Descent
from minrisk.solvers.descent.stopping import EarlyStopping

__all__ = ["GD", "SGD", "Adam", "Descent", "EarlyStopping"]
