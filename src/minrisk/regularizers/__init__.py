"""One set of regularizers, for linear models and networks alike."""

from minrisk.regularizers.augmentation import Augment, ImageFlip, ImageShift, InputNoise
from minrisk.regularizers.base import REGULARIZERS, Columns, Regularizer, Setting
from minrisk.regularizers.bounds import Bounds
from minrisk.regularizers.box import Box
from minrisk.regularizers.convex import ConvexPenalty
from minrisk.regularizers.monotone import Monotone
from minrisk.regularizers.norms import L1, L2, ElasticNet, GroupLasso
from minrisk.regularizers.penalty import Constraint, Penalty
from minrisk.regularizers.restraints import Restraints
from minrisk.regularizers.separable import Separable
from minrisk.regularizers.units import Dropout, LabelSmoothing, MaxNorm
from minrisk.regularizers.views import Norm

__all__ = [
    "L1",
    "L2",
    "REGULARIZERS",
    "Augment",
    "Bounds",
    "Box",
    "Columns",
    "Constraint",
    "ConvexPenalty",
    "Dropout",
    "ElasticNet",
    "GroupLasso",
    "ImageFlip",
    "ImageShift",
    "InputNoise",
    "LabelSmoothing",
    "MaxNorm",
    "Monotone",
    "Norm",
    "Penalty",
    "Regularizer",
    "Restraints",
    "Separable",
    "Setting",
]
