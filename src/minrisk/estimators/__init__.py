"""The scikit-learn estimators, which put the pieces and the data together."""

from minrisk.estimators.classifier import Classifier
from minrisk.estimators.regressor import Regressor

__all__ = ["Classifier", "Regressor"]
