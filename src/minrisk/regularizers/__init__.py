"""One set of regularizers, for linear models and networks alike."""

from minrisk.regularizers.norms import L1, L2, Columns, Regularizer, Setting
from minrisk.regularizers.penalty import Penalty

__all__ = ["L1", "L2", "Columns", "Penalty", "Regularizer", "Setting"]
