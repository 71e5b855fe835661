"""The one number of an estimator's `score`, as a sum over partitions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minrisk.analysis.evaluation.predictions import mean_loss, observe
from minrisk.analysis.metrics import scorer_of
from minrisk.analysis.metrics.survival import NO_PAIRS, SurvivalScorer
from minrisk.analysis.metrics.uncertainty import Units
from minrisk.model import Model
from minrisk.runtime.errors import listing
from minrisk.runtime.threads import ThreadPool
from minrisk.runtime.warning import warn
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.encoding.input_warnings import combined_warnings
from minrisk.tables.encoding.moments import Moments
from minrisk.targets import RegressionTarget, SurvivalTarget, as_labels


def accuracy(model: Model, data: Dataset) -> float:
    """The share of the rows that are wholly right."""
    predictor = model.for_predicting()

    def sums(part: Partition) -> tuple[float, float]:
        predicted = predictor.outcomes_of(part).predicted
        if predictor.target.is_single_label:
            _refuse_another_type(predictor, part)
        right = (predicted == predictor.target.truth(part)).reshape(part.count, -1).all(axis=1)
        return float(part.weights @ right), float(part.weights.sum())

    right, total = _reduce(data, sums)
    return float(right / total)


def r2(model: Model, data: Dataset) -> float:
    """The mean over the targets. A constant one scores 1 if it is met exactly, and otherwise 0."""
    predictor, target = model.for_predicting(), model.target
    assert isinstance(target, RegressionTarget)

    def sums(part: Partition) -> tuple[Any, ...]:
        predictor.require(exposure=part.exposure, offset=part.offset)
        scores = target.shifted(predictor.scores(part.X), part.offset)
        truth, weights = target.read(part), part.weights
        errors = truth - target.means(scores, part.exposure)
        return weights @ np.square(errors), Moments.of(truth, weights), part.count

    rss, moments, count = _reduce(data, sums)
    if count < 2:
        warn("R² is not defined for a single row.")
        return np.nan
    tss = moments.weight * np.square(moments.deviation)
    return float(np.mean(np.where(tss > 0, 1 - rss / np.where(tss, tss, 1), rss == 0)))


def gain(model: Model, data: Dataset) -> float:
    """The share of the best constant's loss that the model removes."""
    part, own = observe(model, data, None)
    constant = scorer_of(model.target).baseline(part, part, own.truth, weighted=False)
    residual, total = (mean_loss(model, outcomes, part) for outcomes in (own, constant))
    return 1 - residual / total if total else float(not residual)


def concordance(model: Model, data: Dataset) -> float:
    """Harrell's. It is NaN, with a warning, if no two rows can be compared."""
    assert isinstance(model.target, SurvivalTarget)
    (part, own), scorer = observe(model, data, None), SurvivalScorer(model.target)
    if (found := scorer.concordance(own, part.weights, Units.of(part.copies))) is None:
        warn(NO_PAIRS)
    return found.value if found else np.nan


def _refuse_another_type(model: Model, part: Partition) -> None:
    given, classes = part.labels[0].tolist(), as_labels(model.target).classes.tolist()
    is_of_another_type = isinstance(given[0], str) != isinstance(classes[0], str)
    if is_of_another_type and (model.target.truth(part, quiet=True) < 0).all():
        raise ValueError(
            f"y has labels such as {given[0]!r}, but the classes are {listing(classes)}."
        )


def _reduce(data: Dataset, function: Callable[[Partition], tuple[Any, ...]]) -> tuple[Any, ...]:
    with combined_warnings():
        sums = data.reduce(function, ThreadPool())
    if not sums:
        raise ValueError("X has no rows, or none with any weight.")
    return sums
