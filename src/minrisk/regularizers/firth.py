"""Firth's bias reduction, which under a canonical link is Jeffreys's prior, `det(I(θ))^½`.

Firth (1993), "Bias reduction of maximum likelihood estimates".
"""

from dataclasses import replace

from minrisk.piece import stores_arguments
from minrisk.regularizers.base import FitContext, Regularization, Regularizer, register


@register
@stores_arguments
class Firth(Regularizer):
    """Jeffreys's prior, for a linear model with the logistic or the Poisson loss.

    It adds `−log det I(θ) / (2Σw)` to the mean loss, where `I` is the Fisher information. That
    removes most of the bias of a small sample, and keeps all weights finite under separation. It
    has no strength, covers the intercept too, and does not depend on the columns' units.
    `coefficient_table` gives such a model profile intervals.

    Examples
    --------
    For a 2 × 2 table, it adds ½ to each cell. Here the odds ratio is (3.5 · 2.5) / (0.5 · 1.5).

    >>> import numpy as np
    >>> import minrisk as mr
    >>> treated, cured = [[0], [0], [0], [1], [1], [1]], [0, 0, 1, 1, 1, 1]
    >>> model = mr.Classifier(regularizer=Firth()).fit(treated, cured)
    >>> np.exp(model.coef_).round(3), model.result_.status
    (array([[11.667]]), 'optimal')
    """

    name = "firth"
    is_jeffreys = needs_linear_model = True
    # Like the likelihood, it cannot choose among weights that give the same scores.
    shrinks = False

    def add_to(self, total: Regularization, context: FitContext) -> Regularization:
        return replace(total, jeffreys=1 / context.total_weight)
