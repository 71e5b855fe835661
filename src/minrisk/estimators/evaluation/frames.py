"""Lays out predictions as polars columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

from minrisk.arrays import Array
from minrisk.encoding.surprises import withheld
from minrisk.estimators.evaluation.outcomes import Outcomes
from minrisk.estimators.evaluation.sample import Sample


def quantity_columns(model: Any, **parts: Array) -> dict[str, Array]:
    """For each target its parts, such as `prediction` and `lower`, which then carry its name."""
    matrices = {part: values.reshape(len(values), -1) for part, values in parts.items()}
    count = matrices["prediction"].shape[1]
    suffixes = [f"_{name}" for name in model.target_names_ or range(count)] if count > 1 else [""]
    return {
        part + suffix: values[:, k]
        for k, suffix in enumerate(suffixes)
        for part, values in matrices.items()
    }


def class_columns(model: Any, places: Array, probabilities: Array | None) -> dict[str, Any]:
    classes = _series(model.classes_.tolist())
    columns: dict[str, Any] = {"prediction": classes.gather(places)}
    if probabilities is not None:
        for name, column in zip(classes.cast(pl.String), probabilities.T, strict=True):
            columns[f"probability_{name}"] = column
    return columns


def predicted_rows(model: Any, X: Any, coverage: float | None) -> pl.DataFrame:
    if not is_classifier(model):
        parts = {"prediction": model.predict(X)}
        if coverage is not None:
            with withheld():
                parts["lower"], parts["upper"] = model.predict_interval(X, coverage)
        return pl.DataFrame(quantity_columns(model, **parts))
    scores, probabilities = model.decision_function(X), None
    if hasattr(model, "predict_proba"):
        probabilities = np.exp(model._log_probabilities(scores))
    return pl.DataFrame(class_columns(model, model._positions(scores), probabilities))


def scored_rows(model: Any, sample: Sample, outcomes: Outcomes) -> pl.DataFrame:
    columns: dict[str, Any] = {}
    if (time := sample.time) is not None:
        whole_days = time.dtype.kind == "M" and (time == time.astype("datetime64[D]")).all()
        columns["time"] = time.astype("datetime64[D]") if whole_days else time
    if is_classifier(model):
        columns["actual"] = _series(np.asarray(sample.y, dtype=object).ravel().tolist())
        columns |= class_columns(model, outcomes.predicted, outcomes.probabilities)
    else:
        parts = {"actual": outcomes.truth, "prediction": outcomes.predicted}
        if outcomes.lower is not None and outcomes.upper is not None:
            parts |= {"lower": outcomes.lower, "upper": outcomes.upper}
        columns |= quantity_columns(model, **parts)
    return pl.DataFrame(columns)


def _series(labels: Sequence[Any]) -> pl.Series:
    return pl.Series(labels, strict=False)
