"""Gives a saved model its estimator."""

import os

from minrisk.estimators.classifier import Classifier
from minrisk.estimators.regressor import Regressor
from minrisk.estimators.survival import Survival
from minrisk.io.model_file import read_model
from minrisk.model import Model


def load(path: str | os.PathLike[str]) -> Regressor | Classifier | Survival:
    """Read a model that `save` wrote, in this or any earlier release. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The model file.

    Returns
    -------
    Regressor, Classifier or Survival
        Fitted, and with the arguments that it had.

    Examples
    --------
    >>> load("penguins.minrisk").predict(table)  # doctest: +SKIP
    """
    return as_estimator(read_model(path))


def as_estimator(model: Model) -> Regressor | Classifier | Survival:
    kinds: tuple[type[Regressor | Classifier | Survival], ...] = Regressor, Classifier, Survival
    return next(kind for kind in kinds if kind.task == model.spec.task).from_model(model)
