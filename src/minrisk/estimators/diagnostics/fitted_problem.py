"""The problem that a fitted model solved, set up again from its rows."""

from typing import Any

from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from minrisk.estimators.setup import Setup
from minrisk.estimators.targets import in_trained_order, mention_a_missing_exposure
from minrisk.hypotheses import Parameters
from minrisk.threads import Team


def restate(model: Any, X: Any, y: Any, team: Team, **extras: Any) -> tuple[Setup, Parameters]:
    """With the columns encoded as in training, and the weights as the solver held them."""
    check_is_fitted(model)
    mention_a_missing_exposure(model, extras.get("exposure"))
    known = {"classes": model.classes_} if is_classifier(model) else {}
    setup = Setup.of(
        model, model._task(X, in_trained_order(y, model), **extras, **known), team, resumed=True
    )
    parameters = setup.as_start(model._parameters()[0])
    if parameters is None:
        raise ValueError("The model's arguments or targets have changed since it was fitted.")
    return setup, parameters
