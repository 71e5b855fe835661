"""Figures of what the columns do: importance, effects, weights and decision regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from minrisk.analysis.explanation.effects import Effect
from minrisk.analysis.inference.terms import INTERCEPT
from minrisk.model import Fitted, Model, as_model
from minrisk.plots import canvas
from minrisk.plots.canvas import BLUE, GREY, RED, axes, colours, label
from minrisk.plots.docstrings import figure_docs
from minrisk.runtime.errors import counted
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding.columns import LEFT_OUT
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.matrix import read_as_trained
from minrisk.targets import as_labels

MAX_BARS = 15
GRID_SIZE, MARGIN = 200, 0.05


@figure_docs
def importance(rises: Mapping[str, float], ax: Axes | None = None) -> Axes:
    """The permutation importance of the leading columns, with its confidence intervals.

    Parameters
    ----------
    rises : dict of str to float
        The result of `minrisk.column_importance`.
    {ax_and_returns}

    {diabetes_example}
    >>> ax = mr.plots.importance(mr.column_importance(mr.Regressor().fit(X, y), X, y))
    """
    ax, names = axes(ax), list(rises)[:MAX_BARS]
    ax.barh(range(len(names)), [rises[name] for name in names], height=0.65, color=BLUE)
    for place, name in enumerate(names):
        if (score := getattr(rises, "intervals", {}).get(name)) and score.low is not None:
            ax.hlines(place, score.low, score.high, "black", linewidth=1)
    canvas.name_rows(ax, names)
    return label(ax, "rise in loss when the column is shuffled")


@figure_docs
def contributions(table: Any, ax: Axes | None = None, *, row: int = 0) -> Axes:
    """A waterfall of one row's Shapley values from the baseline to its score, largest first.

    Parameters
    ----------
    table : polars.DataFrame
        The result of `minrisk.contributions`.
    {ax}
    row : int, default=0
        The position of the row to draw.

    {returns}

    {diabetes_example}
    >>> ax = mr.plots.contributions(mr.contributions(mr.Regressor().fit(X, y), X[:1]))
    """
    if not -table.height <= row < table.height:
        raise ValueError(f"The table has {counted(table.height, 'row')}, so none at {row}.")
    baseline, parts = table.row(row)[0], np.array(table.row(row)[1:])
    order = np.argsort(-np.abs(parts), kind="stable")[: np.count_nonzero(parts)]
    names, steps = [table.columns[1 + j] for j in order], parts[order]
    if len(order) > MAX_BARS:
        names[MAX_BARS - 1 :] = [f"{len(order) - MAX_BARS + 1:,} other columns"]
        steps = np.append(steps[: MAX_BARS - 1], steps[MAX_BARS - 1 :].sum())
    ax, score, palette = axes(ax), baseline + parts.sum(), [RED if at > 0 else BLUE for at in steps]
    ax.use_sticky_edges = False
    bars = ax.barh(range(len(steps)), steps, 0.65, baseline + steps.cumsum() - steps, color=palette)
    texts = [format(step, "+,.0f" if abs(step) >= 100 else "+.3g") for step in steps]
    ax.bar_label(bars, texts, padding=3)
    for at, style in ((baseline, "--"), (score, "-")):
        ax.axvline(at, color=GREY, linestyle=style, linewidth=0.8, zorder=0)
    ax.margins(x=0.18)
    canvas.name_rows(ax, names)
    return label(ax, f"from the baseline, {baseline:z.4g}, to the score, {score:z.4g}")


@figure_docs
def effect(effect: Effect, ax: Axes | None = None, *, outputs: Sequence[int] | None = None) -> Axes:
    """A partial dependence plot: the mean prediction against the values of one input column.

    Any confidence band is shaded. If it is that of a new fit, that fit's curve is dashed.

    Parameters
    ----------
    effect : Effect
        The result of `minrisk.column_effect`.
    {ax}
    outputs : sequence of int, optional
        The positions of the outputs to draw. By default all are drawn.

    {returns}

    {diabetes_example}
    >>> ax = mr.plots.effect(mr.column_effect(mr.Regressor().fit(X, y), X, 2))
    """
    ax, by_level = axes(ax), effect.values.dtype == object
    chosen = list(range(len(effect.outputs)) if outputs is None else outputs)
    places = np.arange(len(effect.values)) if by_level else effect.values
    style = "o" if by_level or len(places) < 3 else "-"
    # A class keeps its colour from one figure to the next.
    palette = colours(len(effect.outputs)) if len(chosen) > 1 else [BLUE] * len(effect.outputs)
    lines = [ax.plot(places, effect.means[:, k], style, color=palette[k])[0] for k in chosen]
    for k in chosen if effect.band else ():
        _draw_band(ax, effect, k, places, palette[k], as_bars=style == "o")
    if by_level:
        crowded = sum(map(len, effect.values)) > 24
        canvas.name_ticks(ax.xaxis, effect.values, 40 if crowded else 0)
        ax.set_xlim(-0.5, len(places) - 0.5)
    elif len(places) < 3:
        ax.set_xticks(places)
    canvas.format_dates(ax, places)
    if len(chosen) > 1:
        canvas.legend_beside(ax, lines, [effect.outputs[k] for k in chosen])
    subject = f" of {effect.outputs[chosen[0]]}" if len(chosen) == 1 else ""
    return label(ax, effect.column, effect.measure + subject)


def _draw_band(
    ax: Axes, effect: Effect, output: int, places: Any, colour: Any, *, as_bars: bool
) -> None:
    band = effect.band
    assert band is not None
    centre, lower, upper = (one[:, output] for one in (band.estimates, band.lower, band.upper))
    if as_bars:
        ax.vlines(places, lower, upper, color=colour, alpha=0.25, linewidth=11)
    else:
        ax.fill_between(places, lower, upper, color=colour, alpha=0.18, linewidth=0)
    if band.fit:
        ax.plot(
            places, centre, "_" if as_bars else "--", color=colour, linewidth=0.8, markersize=11
        )


@figure_docs
def coefficients(table: Any, ax: Axes | None = None) -> Axes:
    """The estimates and intervals in rows of `minrisk.coefficient_table`, but for intercepts.

    Parameters
    ----------
    table : polars.DataFrame
        The result of `minrisk.coefficient_table`, or some of its rows.
    {ax_and_returns}

    {diabetes_example}
    >>> ax = mr.plots.coefficients(mr.coefficient_table(mr.Regressor().fit(X, y), X, y))
    """
    rows = [row for row in table.iter_rows(named=True) if row["term"] != INTERCEPT]
    ax, places = axes(ax), range(len(rows))
    lower, upper = (np.array([row[end] for row in rows], float) for end in ("lower", "upper"))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(places, lower, upper, color=BLUE)
    ax.plot([row["estimate"] for row in rows], places, "o", color=BLUE)
    keys = [key for key in ("class", "label", "target", "term") if key in table.columns]
    canvas.name_rows(ax, [": ".join(str(row[key]) for key in keys) for row in rows])
    return label(ax, "weight for one unit of the column")


def two_real_inputs(model: Model) -> Sequence[int] | None:
    """The positions of a classifier's inputs, if they are two columns of numbers."""
    encoding = model.encoding
    used, left_out = encoding.of_kinds("real", "indicator"), encoding.of_kinds(*LEFT_OUT)
    is_plane = len(used) == encoding.inputs.count - len(left_out) == 2
    return used if is_plane and model.target.is_single_label else None


@figure_docs
def decision_regions(model: Fitted, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """The classes that are predicted over the range of X.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted classifier whose inputs are two real columns.
    X : frame or array of shape (n_rows, n_columns)
        The rows whose range is drawn.
    y : array-like of shape (n_rows,), optional
        The rows' classes. With them, up to 1,500 rows are drawn too.
    {ax_and_returns}

    {iris_example}
    >>> ax = mr.plots.decision_regions(mr.Classifier().fit(X[:, :2], y), X[:, :2], y)
    """
    model = as_model(model)
    if (inputs := two_real_inputs(model)) is None:
        raise ValueError("Decision regions need a classifier whose inputs are two real columns.")
    table, names = model.encoding.table(X), model.encoding.inputs.labels
    places, classes = model.encoding.locate(table), as_labels(model.target).classes.tolist()
    points = np.column_stack(
        [
            read_as_trained(table, model.encoding.column(j), places[j], InputWarnings())
            for j in inputs
        ]
    )
    lows, highs = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margins = np.where(highs > lows, MARGIN * (highs - lows), 1.0)
    xs, ys = np.linspace(lows - margins, highs + margins, GRID_SIZE).T
    grid = np.zeros((GRID_SIZE**2, len(names)))
    grid[:, inputs] = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    has_names = model.encoding.inputs.names is not None
    with silenced():
        scores = model.scores(pl.DataFrame(grid, names) if has_names else grid)

    ax, palette = axes(ax), to_rgba_array([*colours(len(classes)), GREY])
    regions = palette[model.target.outcomes(scores).predicted.reshape(GRID_SIZE, GRID_SIZE)]
    extent = (xs[0], xs[-1], ys[0], ys[-1])
    ax.imshow(regions, origin="lower", extent=extent, aspect="auto", alpha=0.25)
    if y is not None:
        rows, truth = canvas.sample_rows(len(points)), model.target.truth(Partition.of(X, y))
        x1, x2 = points[rows].T
        ax.scatter(x1, x2, c=palette[truth[rows]], s=14, edgecolors="white", linewidths=0.3)
    canvas.legend_beside(ax, [Patch(color=colour) for colour in palette[:-1]], classes)
    return label(ax, *(names[j] for j in inputs))
