"""One set of regularizers, for linear models and networks alike."""

from minrisk.regularizers.base import REGULARIZERS as REGULARIZERS
from minrisk.regularizers.base import Columns as Columns
from minrisk.regularizers.base import FitContext as FitContext
from minrisk.regularizers.base import Regularization as Regularization
from minrisk.regularizers.base import Regularizer as Regularizer
from minrisk.regularizers.box import Box as Box
from minrisk.regularizers.constraints import Bounds as Bounds
from minrisk.regularizers.constraints import MaxNorm as MaxNorm
from minrisk.regularizers.constraints import Monotone as Monotone
from minrisk.regularizers.forms import Norm as Norm
from minrisk.regularizers.noise import Augment as Augment
from minrisk.regularizers.noise import Dropout as Dropout
from minrisk.regularizers.noise import ImageFlip as ImageFlip
from minrisk.regularizers.noise import ImageShift as ImageShift
from minrisk.regularizers.noise import InputNoise as InputNoise
from minrisk.regularizers.noise import LabelSmoothing as LabelSmoothing
from minrisk.regularizers.norms import L1 as L1
from minrisk.regularizers.norms import L2 as L2
from minrisk.regularizers.norms import ElasticNet as ElasticNet
from minrisk.regularizers.norms import GroupLasso as GroupLasso
from minrisk.regularizers.penalize import GraphPenalty as GraphPenalty
from minrisk.regularizers.penalize import Penalize as Penalize
from minrisk.regularizers.penalty import Constraint as Constraint
from minrisk.regularizers.penalty import ConvexPenalty as ConvexPenalty
from minrisk.regularizers.penalty import Penalty as Penalty
from minrisk.regularizers.separable import Separable as Separable
