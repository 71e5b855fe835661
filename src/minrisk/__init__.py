"""Supervised learning as four choices: a hypothesis, a loss, a regularizer and a solver.

The names listed here, `minrisk.autodiff` and `minrisk.plots` are public. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Names are imported on first use, so that the command line answers at once.
_NAMES_BY_MODULE = {
    "errors": ["DataWarning", "DivergenceError", "DriftWarning"],
    "estimators": ["Classifier", "Regressor", "TableEncoder"],
    "estimators.loading": ["load"],
    "inspection.landscape": ["hessian_eigenvalues", "layer_statistics", "loss_slice"],
    "inspection.path": ["regularization_path"],
    "inspection.shrinkage": ["l2_shrinkage"],
    "targets": ["Threshold"],
    "inspection.coefficients": ["coefficient_table", "laplace_posterior"],
    "inspection.effects": ["column_effect", "column_importance"],
    "inspection.drift": ["drift"],
    "inspection.contributions": ["contributions"],
    "workflow.describing": ["describe"],
    "workflow.watching": ["drift_file"],
    "evaluation": ["evaluate", "score_model"],
    "hypotheses": ["MLP", "Hypothesis", "Linear", "Parameters"],
    "io.export": ["to_onnx"],
    "io.model_file": ["save"],
    "io.tables": ["read_table"],
    "losses": ["Huber", "Loss", "NegativeBinomial", "Ordinal", "Quantile", "Tweedie"],
    "problem": ["Result"],
    "regularizers": ["L1", "L2", "ElasticNet", "GroupLasso", "Bounds", "Monotone"],
    "regularizers.augmentation": ["Augment", "ImageFlip", "ImageShift", "InputNoise"],
    "regularizers.units": ["Dropout", "LabelSmoothing", "MaxNorm"],
    "report": ["write_report"],
    "model": ["Model"],
    "workflow.exporting": ["export_file"],
    "workflow.predicting": ["predict_file"],
    "workflow.scoring": ["evaluate_file"],
    "workflow.training": ["fit_file"],
    "solvers": ["GD", "SGD", "Adam", "EarlyStopping"],
}
_MODULES = ("autodiff", "plots")
__all__ = sorted([*_MODULES, *(name for names in _NAMES_BY_MODULE.values() for name in names)])

if TYPE_CHECKING:
    from minrisk import autodiff as autodiff
    from minrisk import plots as plots
    from minrisk.errors import DataWarning as DataWarning
    from minrisk.errors import DivergenceError as DivergenceError
    from minrisk.errors import DriftWarning as DriftWarning
    from minrisk.estimators import Classifier as Classifier
    from minrisk.estimators import Regressor as Regressor
    from minrisk.estimators import TableEncoder as TableEncoder
    from minrisk.estimators.loading import load as load
    from minrisk.evaluation import evaluate as evaluate
    from minrisk.evaluation import score_model as score_model
    from minrisk.hypotheses import MLP as MLP
    from minrisk.hypotheses import Hypothesis as Hypothesis
    from minrisk.hypotheses import Linear as Linear
    from minrisk.hypotheses import Parameters as Parameters
    from minrisk.inspection.coefficients import coefficient_table as coefficient_table
    from minrisk.inspection.coefficients import laplace_posterior as laplace_posterior
    from minrisk.inspection.contributions import contributions as contributions
    from minrisk.inspection.drift import drift as drift
    from minrisk.inspection.effects import column_effect as column_effect
    from minrisk.inspection.effects import column_importance as column_importance
    from minrisk.inspection.landscape import hessian_eigenvalues as hessian_eigenvalues
    from minrisk.inspection.landscape import layer_statistics as layer_statistics
    from minrisk.inspection.landscape import loss_slice as loss_slice
    from minrisk.inspection.path import regularization_path as regularization_path
    from minrisk.inspection.shrinkage import l2_shrinkage as l2_shrinkage
    from minrisk.io.export import to_onnx as to_onnx
    from minrisk.io.model_file import save as save
    from minrisk.io.tables import read_table as read_table
    from minrisk.losses import Huber as Huber
    from minrisk.losses import Loss as Loss
    from minrisk.losses import NegativeBinomial as NegativeBinomial
    from minrisk.losses import Ordinal as Ordinal
    from minrisk.losses import Quantile as Quantile
    from minrisk.losses import Tweedie as Tweedie
    from minrisk.model import Model as Model
    from minrisk.problem import Result as Result
    from minrisk.regularizers import L1 as L1
    from minrisk.regularizers import L2 as L2
    from minrisk.regularizers import Augment as Augment
    from minrisk.regularizers import Bounds as Bounds
    from minrisk.regularizers import Dropout as Dropout
    from minrisk.regularizers import ElasticNet as ElasticNet
    from minrisk.regularizers import GroupLasso as GroupLasso
    from minrisk.regularizers import ImageFlip as ImageFlip
    from minrisk.regularizers import ImageShift as ImageShift
    from minrisk.regularizers import InputNoise as InputNoise
    from minrisk.regularizers import LabelSmoothing as LabelSmoothing
    from minrisk.regularizers import MaxNorm as MaxNorm
    from minrisk.regularizers import Monotone as Monotone
    from minrisk.report import write_report as write_report
    from minrisk.solvers import GD as GD
    from minrisk.solvers import SGD as SGD
    from minrisk.solvers import Adam as Adam
    from minrisk.solvers import EarlyStopping as EarlyStopping
    from minrisk.targets import Threshold as Threshold
    from minrisk.workflow.describing import describe as describe
    from minrisk.workflow.exporting import export_file as export_file
    from minrisk.workflow.predicting import predict_file as predict_file
    from minrisk.workflow.scoring import evaluate_file as evaluate_file
    from minrisk.workflow.training import fit_file as fit_file
    from minrisk.workflow.watching import drift_file as drift_file


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"minrisk.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"minrisk.{module}"), name)
    raise AttributeError(f"module 'minrisk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
