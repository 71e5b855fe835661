"""Ways to minimise a problem's objective."""

from minrisk.solvers.base import Solver
from minrisk.solvers.descent import GD, SGD, Adam, Descent, EarlyStopping, Step, UpdateRule

__all__ = ["GD", "SGD", "Adam", "Descent", "EarlyStopping", "Solver", "Step", "UpdateRule"]
