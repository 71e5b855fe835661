"""scikit-learn's interface to a specification and its fitted model."""

from minrisk.estimators.classifier import Classifier
from minrisk.estimators.regressor import Regressor
from minrisk.estimators.survival import Survival
from minrisk.estimators.table_encoder import TableEncoder

__all__ = ["Classifier", "Regressor", "Survival", "TableEncoder"]
