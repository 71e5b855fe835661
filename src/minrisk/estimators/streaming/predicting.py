"""Lets an estimator's predictions take lazy rows, a part at a time."""

import functools
import inspect
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from minrisk.encoding.surprises import gathered
from minrisk.estimators.streaming.part import Part
from minrisk.estimators.streaming.source import Source, is_dask, is_lazy
from minrisk.threads import Team

Method = TypeVar("Method", bound=Callable[..., Any])


def by_partition(method: Method) -> Method:
    """A Dask collection gives a lazy Dask array, and a LazyFrame a NumPy array."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def predict(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not is_lazy(X):
            return method(self, X, *arguments, **options)
        check_is_fitted(self)
        options = dict(list(signature.bind(self, X, *arguments, **options).arguments.items())[2:])
        by_row = {"exposure": options.pop("exposure")} if "exposure" in options else {}
        if method.__name__ == "predict_interval":
            self._settle()
        own = _Predictor(for_travel(self), method.__name__, options)
        if is_dask(X):
            from minrisk.estimators.streaming.from_dask import lazily

            return lazily(own, X, own.of_no_rows(), **by_row)

        def of_part(part: Part) -> Any:
            return own(part.X, **part.extras)

        with gathered():
            source = Source.for_model(self, X, to_predict=True, **by_row)
            results = [*source.parts.each(of_part, Team())]
        results = results or [own.of_no_rows()]
        is_pair = isinstance(results[0], tuple)
        return (
            tuple(map(np.concatenate, zip(*results, strict=True)))
            if is_pair
            else np.concatenate(results)
        )

    return cast(Method, predict)


def for_travel(model: Any) -> Any:
    """A copy with just what prediction needs."""
    light = copy(model)
    light.__dict__.pop("_pending", None)
    light.verbose, light.cv, light.progress_ = False, None, None
    return light


@dataclass(frozen=True, eq=False)
class _Predictor:
    model: Any
    name: str
    options: dict[str, Any]

    def __call__(self, X: Any, exposure: Any = None) -> Any:
        if not X.shape[0]:
            return self.of_no_rows()
        by_row = {}
        if exposure is not None:
            by_row["exposure"] = X[exposure] if isinstance(exposure, str) else exposure
        return getattr(self.model, self.name)(X, **self.options, **by_row)

    def of_no_rows(self) -> Any:
        model = self.model
        if not is_classifier(model):
            empty = model._shaped(np.empty((0, len(model._parameters()[0].biases[-1]))))
            return (empty, empty) if self.name == "predict_interval" else empty
        is_flat = self.name == "decision_function" and len(model.classes_) == 2
        if self.name == "predict":
            return model.classes_[:0]
        return np.empty(0 if is_flat else (0, len(model.classes_)))
