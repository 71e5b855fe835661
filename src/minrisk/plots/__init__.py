"""Figures. Each function draws on the Matplotlib `ax` given, or on a new one, and returns it."""

from minrisk.plots.boundaries import decision_regions
from minrisk.plots.columns import coefficients, contributions, effect, importance
from minrisk.plots.computation import graph
from minrisk.plots.errors import calibration, confusion, forecast, residuals
from minrisk.plots.landscape import hessian_eigenvalues, layer_gradients, loss_slice, saturation
from minrisk.plots.objective import l2_shrinkage, margin_losses, regularization_path
from minrisk.plots.ranking import lift, precision_recall, roc
from minrisk.plots.training import loss_curves, solvers, validation_curve

__all__ = [
    "calibration",
    "coefficients",
    "confusion",
    "contributions",
    "decision_regions",
    "effect",
    "forecast",
    "graph",
    "hessian_eigenvalues",
    "importance",
    "l2_shrinkage",
    "layer_gradients",
    "lift",
    "loss_curves",
    "loss_slice",
    "margin_losses",
    "precision_recall",
    "regularization_path",
    "residuals",
    "roc",
    "saturation",
    "solvers",
    "validation_curve",
]
