"""Gradient descent and its relatives, for every hypothesis and loss."""

from minrisk.solvers.descent.base import Descent
from minrisk.solvers.descent.callback import Step
from minrisk.solvers.descent.early_stopping import EarlyStopping
from minrisk.solvers.descent.methods import GD, SGD, Adam, UpdateRule

__all__ = ["GD", "SGD", "Adam", "Descent", "EarlyStopping", "Step", "UpdateRule"]
