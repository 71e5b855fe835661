"""Turns a model into JSON and numeric arrays, and back. Only the classes listed here are built."""

import datetime
import math
from collections.abc import KeysView, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from minrisk.arrays import Array
from minrisk.encoding import TableEncoder
from minrisk.encoding.columns import Column, SparseColumns
from minrisk.encoding.splines import Spline
from minrisk.estimators import Classifier, Regressor
from minrisk.estimators.calibration.intervals import Intervals
from minrisk.estimators.calibration.noise import Noise
from minrisk.estimators.calibration.threshold import Cutoff, Threshold
from minrisk.estimators.tuning.strength import Validation
from minrisk.hypotheses import MLP, Expansion, Linear, Parameters, TableNetwork, Trend
from minrisk.io.omitted import stand_in
from minrisk.losses import LOSSES
from minrisk.losses.base import FunctionLoss
from minrisk.piece import Omitted
from minrisk.problem import Progress, Result
from minrisk.regularizers import REGULARIZERS
from minrisk.solvers import GD, SGD, Adam, EarlyStopping

_MODELS: list[type] = [Regressor, Classifier, TableEncoder, Column, Result, Validation]
_MODELS += [TableNetwork, Expansion, Trend, Parameters, Progress, Omitted, FunctionLoss]
_MODELS += [Spline, Intervals, Noise, Threshold, Cutoff, SparseColumns]
_PIECES: list[type] = [
    Linear,
    MLP,
    GD,
    SGD,
    Adam,
    EarlyStopping,
    *LOSSES.values(),
    *REGULARIZERS.values(),
]
CLASSES = {kind.__name__: kind for kind in _MODELS + _PIECES}


def encode(value: Any, place: str, tensors: dict[str, Array]) -> Any:
    """Plain values stay as they are, and any other becomes `{tag: content}`.

    Numeric arrays go into `tensors`, under the name of their place in the model.
    """

    def each(items: Any) -> list[Any]:
        return [encode(item, f"{place}.{i}", tensors) for i, item in enumerate(items)]

    def named(items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encode(item, f"{place}.{name}", tensors) for name, item in items.items()}

    if isinstance(value, np.generic):
        value = value.item()
    elif not isinstance(value, np.ndarray) and hasattr(value, "to_list"):
        value = value.to_list()
    match value:
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list() | range() | set() | frozenset() | KeysView():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"dict": each(map(list, value.items()))}
        case datetime.date():
            kind = "datetime" if isinstance(value, datetime.datetime) else "date"
            return {kind: value.isoformat()}
        case np.ndarray() if value.dtype.kind in "biuf":
            tensors[place] = np.ascontiguousarray(value)
            return {"tensor": place}
        case np.ndarray() if value.ndim == 1:
            stored = {"m": np.int64, "M": str, "S": str}.get(value.dtype.kind, object)
            dtype = "|O" if value.dtype.kind == "T" else value.dtype.str
            return {"array": each(value.astype(stored)), "dtype": dtype}
    name = type(value).__name__
    if CLASSES.get(name) is not type(value):
        if (replacement := stand_in(value)) is not None and ".classes_" not in place:
            return encode(replacement, place, tensors)
        raise TypeError(
            f"Cannot save {place}, which is a {name}. A model file holds no code, so what "
            "prediction needs must be minrisk's own pieces, numbers, text or dates."
        )
    if not isinstance(value, BaseEstimator):
        return {"class": name, "arguments": named(vars(value))}
    arguments = value.get_params(deep=False)
    # These steered the run and say nothing of the model.
    if callable(arguments.get("verbose")):
        arguments["verbose"] = False
    if isinstance(arguments.get("random_state"), np.random.RandomState | np.random.Generator):
        arguments["random_state"] = None
    if not isinstance(arguments.get("cv"), Integral | None):
        arguments["cv"] = None
    fitted = {key: item for key, item in value.__getstate__().items() if _is_fitted_name(key)}
    return {"class": name, "arguments": named(arguments), "fitted": named(fitted)}


def decode(value: Any, tensors: Mapping[str, Array]) -> Any:
    def each(items: list[Any]) -> list[Any]:
        return [decode(item, tensors) for item in items]

    match value:
        case list():
            return each(value)
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(each(items))
        case {"dict": pairs}:
            return dict(each(pairs))
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case {"tensor": name}:
            return np.array(tensors[name])
        case {"array": items, "dtype": dtype}:
            return np.fromiter(each(items), object, len(items)).astype(dtype)
        case {"class": name, "arguments": arguments}:
            built = CLASSES[name](**{key: decode(item, tensors) for key, item in arguments.items()})
            for key, item in value.get("fitted", {}).items():
                if not _is_fitted_name(key):
                    raise ValueError(f"{key!r} is not a fitted attribute")
                setattr(built, key, decode(item, tensors))
            return built
        case dict():
            raise ValueError(f"unknown entry with the keys {list(value)}")
    return value


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
