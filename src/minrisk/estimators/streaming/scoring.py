"""The estimators' own `score`, as sums over parts."""

from typing import Any

import numpy as np

from minrisk.encoding.moments import Moments
from minrisk.encoding.surprises import gathered
from minrisk.encoding.weights import check_weights
from minrisk.estimators.streaming.part import Part
from minrisk.estimators.streaming.predicting import for_travel
from minrisk.estimators.streaming.source import Source
from minrisk.estimators.targets import in_trained_order, read_numeric_targets
from minrisk.threads import Team


def streamed_accuracy(model: Any, X: Any, y: Any, **extras: Any) -> float:
    light = for_travel(model)

    def sums(part: Part) -> tuple[float, float]:
        total = check_weights(part.sample_weight, part.count).sum()
        return total * light.score(part.X, part.y, part.sample_weight), total

    right, total = _reduce(sums, model, X, y, extras)
    return float(right / total)


def streamed_r2(model: Any, X: Any, y: Any, **extras: Any) -> float:
    if model.has_exposure_ and extras["exposure"] is None:
        raise ValueError("The model was fitted with an exposure, so score needs one too.")
    light = for_travel(model)

    def sums(part: Part) -> tuple[Any, ...]:
        truth = read_numeric_targets(in_trained_order(part.y, light), part.count).reshape(
            part.count, -1
        )
        errors = truth - light.predict(part.X, part.exposure).reshape(truth.shape)
        weights = check_weights(part.sample_weight, part.count)
        return weights @ np.square(errors), Moments.of(truth, weights, truth.min(0), truth.max(0))

    left, moments = _reduce(sums, model, X, y, extras)
    spread = moments.weight * np.square(moments.deviation)
    return float(
        np.mean(np.where(spread > 0, 1 - left / np.where(spread > 0, spread, 1), left == 0))
    )


def _reduce(function: Any, model: Any, X: Any, y: Any, extras: dict[str, Any]) -> tuple[Any, ...]:
    with gathered():
        sums = Source.for_model(model, X, y=y, **extras).parts.reduce(function, Team())
    if not sums:
        raise ValueError("X has no rows, or none with any weight.")
    return sums
