"""Scores of a model on rows with known targets, and of a constant for comparison."""

from typing import Any, TypeAlias

import numpy as np
import polars as pl

import minrisk as mr
from minrisk.arrays import Array
from minrisk.cli.data import class_positions
from minrisk.cli.messages import warn
from minrisk.errors import counted, listing
from minrisk.losses.base import FunctionLoss
from minrisk.losses.regression import Squared

Scores: TypeAlias = dict[str, float | None]
HEADINGS = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "loss": "loss",
}
# A class that the model never saw is scored as if it had this probability.
LEAST_PROBABILITY = 1e-15


def score_model(model: Any, X: Any, target: pl.DataFrame) -> Scores:
    if isinstance(model, mr.Regressor):
        return _regression_scores(model, model.predict(X), target)
    truth = class_positions(target.to_series(), model.classes_)
    if (truth < 0).any():
        unknown = target.to_series().filter(truth < 0).unique(maintain_order=True)
        warn(
            f"Classes that the model was not trained on count as errors: "
            f"{listing(unknown)} ({counted(int((truth < 0).sum()), 'row')})."
        )
    if hasattr(model, "predict_proba"):
        return _class_scores(model.predict_proba(X), truth, probabilities=True)
    return _class_scores(model.predict(X)[:, None] == model.classes_, truth, probabilities=False)


def score_constant(model: Any, known: pl.DataFrame, target: pl.DataFrame) -> Scores:
    """Scores of the best constant for the `known` targets, under the model's loss."""
    if isinstance(model, mr.Regressor):
        y = _numbers(known)
        loss = _loss_to_score(model)
        constant = loss.predict(loss.best_constant(y, np.ones(len(y))))
        return _regression_scores(model, np.tile(constant, (target.height, 1)), target)
    seen, truth = (class_positions(part.to_series(), model.classes_) for part in (known, target))
    shares = np.bincount(seen[seen >= 0], minlength=len(model.classes_)) / len(seen)
    votes = np.broadcast_to(shares, (len(truth), len(shares)))
    return _class_scores(votes, truth, probabilities=hasattr(model, "predict_proba"))


def error_of(scores: Scores) -> float:
    """What decides between models: the loss that they were trained on, or else the error rate."""
    for name in ("log_loss", "loss", "rmse"):
        if (value := scores.get(name)) is not None:
            return value
    return 1 - (scores["accuracy"] or 0.0)


def format_scores(rows: dict[str, Scores]) -> str:
    metrics, width = list(next(iter(rows.values()))), max(map(len, rows))
    lines = [" " * width + "".join(f"{HEADINGS[metric]:>12}" for metric in metrics)]
    for name, scores in rows.items():
        cells = (
            "n/a"
            if value is None
            else f"{value:.4f}"
            if 0.01 <= abs(value) < 1000
            else f"{value:.5g}"
            for value in scores.values()
        )
        lines.append(f"{name:{width}}" + "".join(f"{cell:>12}" for cell in cells))
    return "\n".join(f"  {line}" for line in lines)


def _loss_to_score(model: Any) -> Any:
    """A model file does not hold a loss of the user's own."""
    return Squared() if isinstance(model.loss_, FunctionLoss) else model.loss_


def _numbers(target: pl.DataFrame) -> Array:
    return target.cast(pl.Float64).to_numpy()


def _class_scores(votes: Array, truth: Array, *, probabilities: bool) -> Scores:
    scores: Scores = {"accuracy": float(np.mean(votes.argmax(axis=1) == truth))}
    if probabilities:
        given = np.where(truth < 0, 0.0, votes[np.arange(len(truth)), truth])
        scores["log_loss"] = float(-np.log(np.maximum(given, LEAST_PROBABILITY)).mean())
    return scores


def _regression_scores(model: Any, predicted: Array, target: pl.DataFrame) -> Scores:
    y = _numbers(target)
    predicted = predicted.reshape(y.shape)
    squared, spread = np.mean(np.square(y - predicted), axis=0), y.var(axis=0)
    scores: Scores = {
        "rmse": float(np.sqrt(squared.mean())),
        "mae": float(np.abs(y - predicted).mean()),
        "r2": float(np.mean(1 - squared / spread)) if spread.all() else None,
    }
    loss = _loss_to_score(model)
    if not loss.quadratic:
        excess = loss.values(y, loss.link(predicted)) - loss.floor(y)
        scores["loss"] = float(excess.sum(axis=1).mean())
    return scores
