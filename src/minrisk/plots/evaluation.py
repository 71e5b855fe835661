"""Figures of `evaluate` and `score_model`: where a model errs, and how well it ranks a class."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from minrisk.analysis.evaluation.reliability import Reliability
from minrisk.analysis.evaluation.scorecard import ModelOutcomes, Scorecard
from minrisk.analysis.metrics import label_scorer_of
from minrisk.analysis.metrics.ranking import Curve
from minrisk.plots import canvas
from minrisk.plots.canvas import (
    BLUE,
    GREY,
    LEGEND_ABOVE,
    MAX_POINTS,
    RED,
    axes,
    colours,
    label,
    legend,
)
from minrisk.plots.docstrings import figure_docs
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing
from minrisk.targets import Target, as_labels

MAX_CLASSES, MAX_ANNOTATED = 30, 12
# The lift of the very first rows is mostly chance.
MIN_LIFT_SHARE = 0.01


@figure_docs
def residuals(evaluation: Scorecard, ax: Axes | None = None, *, target: int = 0) -> Axes:
    """Each row's residual against its prediction. Rows outside their interval stand out.

    {regressor_parameters}

    {diabetes_example}
    >>> ax = mr.plots.residuals(mr.evaluate(mr.Regressor(), X, y))
    """
    name, rows = _target_name(evaluation, target), canvas.sample_rows(evaluation.sample.count)
    ax, outcomes = axes(ax), evaluation.outcomes
    predicted, outside = outcomes.predicted[rows, target], ~outcomes.inside()[rows, target]
    errors = outcomes.truth[rows, target] - predicted
    ax.axhline(0, color=GREY, linewidth=0.8)
    dots = [
        ax.scatter(predicted[some], errors[some], s=12, color=colour, alpha=0.6, linewidths=0)
        for some, colour in ((~outside, BLUE), (outside, RED))
    ]
    if evaluation.coverage:
        names = [f"inside the {100 * evaluation.coverage:g}% interval", "outside"]
        legend(ax, dots, names, **LEGEND_ABOVE)
    return label(ax, f"predicted {name}", "actual less predicted")


@figure_docs
def forecast(evaluation: Scorecard, ax: Axes | None = None, *, target: int = 0) -> Axes:
    """Actual and predicted values with their band: over time, or else in order of prediction.

    {regressor_parameters}

    {diabetes_example}
    >>> ax = mr.plots.forecast(mr.evaluate(mr.Regressor(), X, y, coverage=0.8))
    """
    name, outcomes = _target_name(evaluation, target), evaluation.outcomes
    time = evaluation.sample.time if is_series(evaluation) else None
    ax, keys = axes(ax), outcomes.predicted[:, target] if time is None else time
    rows = np.argsort(keys, kind="stable")[:: -(-len(keys) // MAX_POINTS)]
    places = np.linspace(0, 100, len(rows)) if time is None else time[rows]
    artists = {
        "actual": ax.plot(places, outcomes.truth[rows, target], ".", color="black", zorder=3)[0],
        "predicted": ax.plot(places, outcomes.predicted[rows, target], color=BLUE)[0],
    }
    if outcomes.quantiles is not None:
        lines = ax.plot(places, outcomes.quantiles[rows], color=BLUE, linewidth=0.6, alpha=0.6)
        artists["quantiles"] = lines[0]
    if outcomes.lower is not None and outcomes.upper is not None and evaluation.coverage:
        ends = outcomes.lower[rows, target], outcomes.upper[rows, target]
        band = ax.fill_between(places, *ends, color=BLUE, alpha=0.2, linewidth=0)
        coverage = np.average(outcomes.inside()[:, target], weights=evaluation.sample.weights)
        artists[f"{100 * evaluation.coverage:g}% band, held {coverage:.0%}"] = band  # type: ignore[assignment]
    canvas.format_dates(ax, places)
    legend(ax, list(artists.values()), artists, **LEGEND_ABOVE)
    if time is None:
        return label(ax, "percentile of the prediction", name)
    first, last = (str(end).removesuffix("T00:00:00.000") for end in places[[0, -1]])
    return label(ax, f"{first} to {last}", name)


@figure_docs
def confusion(evaluation: Scorecard, ax: Axes | None = None) -> Axes:
    """The confusion matrix, for one class in each row. Of many, those with most errors show.

    {classifier_parameters}

    {iris_example}
    >>> ax = mr.plots.confusion(mr.evaluate(mr.Classifier(), X, y))
    """
    if not evaluation.fitted.target.is_single_label:
        raise ValueError("A confusion matrix needs a classifier, with one class for each row.")
    outcomes, classes = evaluation.outcomes, as_labels(evaluation.fitted.target).classes
    known = outcomes.truth >= 0
    cells = outcomes.truth[known], outcomes.predicted[known]
    table = sparse.csr_array((evaluation.sample.weights[known], cells), (len(classes),) * 2)
    totals = table.sum(axis=1)
    kept = np.sort(np.argsort(table.diagonal() - totals, kind="stable")[:MAX_CLASSES])
    counts = table[kept][:, kept].toarray()
    ax, rates = axes(ax), counts / np.where(totals > 0, totals, 1)[kept, None]
    edges = np.arange(len(kept) + 1) - 0.5
    ax.pcolormesh(edges, edges, np.sqrt(rates), cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts > 0) if len(kept) <= MAX_ANNOTATED else ():
        colour = "white" if rates[row, column] > 0.4 else "black"
        ax.text(column, row, f"{counts[row, column]:,.6g}", ha="center", va="center", color=colour)
    names = list(map(str, classes[kept].tolist()))
    crowded = len(names) * max(map(len, names)) > 32
    canvas.name_ticks(ax.xaxis, names, 45 if crowded else 0)
    canvas.name_rows(ax, names)
    return label(ax, "predicted", "actual")


@figure_docs
def calibration(evaluation: Scorecard, ax: Axes | None = None) -> Axes:
    """The reliability diagram: observed frequency by predicted probability, with 95% intervals.

    {classifier_parameters}

    {iris_example}
    >>> ax = mr.plots.calibration(mr.evaluate(mr.Classifier(), X, y))
    """
    bins, ax = Reliability.of(evaluation), axes(ax)
    events = "the likeliest class" if evaluation.fitted.target.is_single_label else "each label"
    subject = events if evaluation.positive is None else evaluation.positive
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=0.8)
    lows, highs = np.array([(score.low, score.high) for score in bins.observed], float).T
    ax.vlines(bins.mean_predicted, lows, highs, color=BLUE, alpha=0.5)
    ax.plot(bins.mean_predicted, list(map(float, bins.observed)), "o-", color=BLUE)
    return label(ax, f"probability of {subject}", "share that came true")


def is_series(evaluation: Scorecard) -> bool:
    """Whether each scored row has a time of its own."""
    time = evaluation.sample.time
    return time is not None and len(np.unique(time)) == len(time)


def _target_name(evaluation: Scorecard, target: int) -> str:
    if evaluation.fitted.spec.task == "survival":
        raise ValueError("This figure needs a regressor. See survival_curves.")
    if (kind := evaluation.fitted.target).has_labels:
        raise ValueError("This figure needs a regressor. See confusion and calibration.")
    return str(kind.names[target]) if kind.names else "target"


@figure_docs
def roc(evaluation: Scorecard, ax: Axes | None = None, *, of: Any = None) -> Axes:
    """The ROC curve of one class: its recall against the false-positive rate, for each model.

    {ranking_parameters}

    {iris_example}
    >>> ax = mr.plots.roc(mr.evaluate(mr.Classifier(), X, y), of=1)
    """

    def points(curve: Curve) -> tuple[Array, Array]:
        negatives = np.append(0, curve.false_positives)
        positives = np.append(0, curve.true_positives)
        return negatives / negatives[-1], positives / positives[-1]

    name, _ = _draw_curves(evaluation, ax := axes(ax), of, points)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=0.8)
    return label(ax, "false-positive rate", f"recall of {name}")


@figure_docs
def precision_recall(evaluation: Scorecard, ax: Axes | None = None, *, of: Any = None) -> Axes:
    """The precision-recall curve of one class, for each model that was scored.

    {ranking_parameters}

    {iris_example}
    >>> ax = mr.plots.precision_recall(mr.evaluate(mr.Classifier(), X, y), of=1)
    """

    def points(curve: Curve) -> tuple[Array, Array]:
        recalls = np.append(0, curve.true_positives / curve.true_positives[-1])
        return recalls, np.append(curve.precisions[0], curve.precisions)

    name, share = _draw_curves(evaluation, ax := axes(ax), of, points, drawstyle="steps-pre")
    ax.axhline(share, color=GREY, linestyle="--", linewidth=0.8)
    ax.set_ylim(0, 1.03)
    return label(ax, f"recall of {name}", "precision")


@figure_docs
def lift(evaluation: Scorecard, ax: Axes | None = None, *, of: Any = None) -> Axes:
    """The lift curve: how many times as common a class is among the top rows as among all.

    {ranking_parameters}

    {iris_example}
    >>> ax = mr.plots.lift(mr.evaluate(mr.Classifier(), X, y), of=1)
    """

    def points(curve: Curve) -> tuple[Array, Array]:
        ranked, hits = np.append(0, curve.predicted_positives), np.append(0, curve.true_positives)
        shares = np.linspace(MIN_LIFT_SHARE, 1, 199)
        # Rows that tie are taken in proportion.
        return 100 * shares, np.interp(shares, ranked / ranked[-1], hits) / hits[-1] / shares

    name, _ = _draw_curves(evaluation, ax := axes(ax), of, points)
    ax.axhline(1, color=GREY, linestyle="--", linewidth=0.8)
    ax.set_ylim(bottom=0)
    return label(ax, "top percent of the rows", f"lift for {name}")


def _draw_curves(
    card: Scorecard, ax: Axes, of: Any, points: Callable[[Curve], tuple[Array, Array]], **style: Any
) -> tuple[str, float]:
    """A line for the model and for each rival. Returns the class's name and its prevalence."""
    positive, weights = _positive_class(card, of), card.sample.weights
    lines, models = {}, {card.name: ModelOutcomes(card.fitted.target, card.outcomes), **card.rivals}
    for (name, model), colour in zip(models.items(), colours(len(models)), strict=True):
        if positive not in (names := _class_names(model.target)):
            continue
        one = label_scorer_of(model.target).one_class(model.outcomes, names.index(positive))
        if one.decision_values is None:
            continue
        rows = weights > 0
        curve = Curve.of(one.decision_values[rows], one.is_actual[rows], weights[rows])
        if not (curve.true_positives[-1] and curve.false_positives[-1]):
            raise ValueError(f"This figure needs rows of {positive!r}, and others too.")
        (x, y), prevalence = points(curve), curve.precisions[-1]
        kept = np.unique(np.linspace(0, len(y) - 1, MAX_POINTS).round().astype(np.int64))
        (lines[name],) = ax.plot(x[kept], y[kept], color=colour, **style)
    if not lines:
        raise ValueError("Of three classes or more, this figure needs probabilities.")
    if len(models) > 1:
        legend(ax, list(lines.values()), lines)
    return canvas.printable(positive), float(prevalence)


def _class_names(target: Target) -> list[str]:
    if target.is_single_label:
        return list(map(str, as_labels(target).classes.tolist()))
    return list(map(str, target.output_labels()[1]))


def _positive_class(card: Scorecard, given: Any) -> str:
    if not (target := card.fitted.target).has_labels:
        raise ValueError("This figure needs a classifier. See residuals, forecast and lorenz.")
    names, given = _class_names(target), card.positive if given is None else given
    if given is None:
        members = (label_scorer_of(target).one_class(card.outcomes, k) for k in range(len(names)))
        sizes = [card.sample.weights @ one.is_actual for one in members]
        return names[np.argmin(np.where(sizes, sizes, np.inf))]
    if str(given) not in names:
        raise ValueError(f"of must be one of {listing(names, 10)}, not {given!r}.")
    return str(given)
