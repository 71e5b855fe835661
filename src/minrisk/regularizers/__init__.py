"""One set of regularizers, for linear models and networks alike."""

from minrisk.regularizers.base import REGULARIZERS, Columns, Regularizer, Setting
from minrisk.regularizers.norms import L1, L2, ElasticNet, GroupLasso
from minrisk.regularizers.penalty import Constraint, Penalty

__all__ = [
    "L1",
    "L2",
    "REGULARIZERS",
    "Columns",
    "Constraint",
    "ElasticNet",
    "GroupLasso",
    "Penalty",
    "Regularizer",
    "Setting",
]
