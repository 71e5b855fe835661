"""Lets a function take an estimator wherever it takes a model, without knowing its class."""

from typing import Protocol, Self, TypeAlias, runtime_checkable

from minrisk.model.model import Model
from minrisk.model.spec import Spec


@runtime_checkable
class Learner(Protocol):
    """A `Regressor` or a `Classifier`. Once it is fitted, it has a `model_`."""

    def to_spec(self) -> Spec: ...

    def with_model(self, model: Model) -> Self: ...


Fitted: TypeAlias = Model | Learner


def as_model(fitted: object) -> Model:
    if isinstance(model := getattr(fitted, "model_", fitted), Model):
        return model
    name = type(fitted).__name__
    if not isinstance(fitted, Learner):
        raise TypeError(f"This takes a fitted Regressor or a Classifier, not a {name}.")
    from sklearn.exceptions import NotFittedError

    raise NotFittedError(f"This {name} is not fitted yet. Call fit first.")
