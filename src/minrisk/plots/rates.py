"""Figures of a model with a log link: actual against expected, and the Lorenz curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from minrisk.analysis.evaluation.deciles import actual_and_expected
from minrisk.analysis.evaluation.scorecard import ModelOutcomes, Scorecard
from minrisk.analysis.metrics.base import units_of
from minrisk.analysis.metrics.experience import NEEDS_RATES, Experience, has_rates
from minrisk.analysis.rating.factors import factor_of
from minrisk.plots import canvas
from minrisk.plots.canvas import BLUE, GREY, LEGEND_ABOVE, axes, colours, label, legend
from minrisk.plots.docstrings import figure_docs

MAX_LEVELS = 20
# The bars of the exposure take up this share of the height.
BAR_HEIGHT = 0.25


@figure_docs
def actual_vs_expected(
    evaluation: Scorecard,
    ax: Axes | None = None,
    *,
    column: str | int | None = None,
    bands: int | Sequence[Any] | None = None,
) -> Axes:
    """Actual rates, with 95% intervals, beside the expected ones. Bars show the exposure.

    Parameters
    ----------
    evaluation : Evaluation or Scorecard
        What `minrisk.evaluate` or `minrisk.score_model` returned for a loss with a log link.
    {ax}
    column : str or int, optional
        An input column, whose levels or bands to draw: of many, the 20 with most exposure. The
        default is the deciles of the predicted rate.
    bands : int or sequence, optional
        For a column of numbers or dates: how many bands it gets at most, or their rising edges.

    {returns}

    {diabetes_example}
    >>> ax = mr.plots.actual_vs_expected(mr.evaluate(mr.Regressor(loss="gamma"), X, y))
    """
    experience, model, sample = _experience(evaluation), evaluation.fitted, evaluation.sample
    if column is None:
        bins, title = experience.deciles, "decile of the predicted rate"
        names = [str(k + 1) for k in range(bins.max() + 1)]
    elif sample.X is None:
        raise ValueError("A figure by column needs the scored rows in memory.")
    else:
        (j,) = model.encoding.inputs.find([column])
        factor = factor_of(model, sample, experience.exposure, j, bands)
        bins, title, names = factor.codes, factor.name, factor.levels
    found = actual_and_expected(experience, bins, units_of(model.target, sample))
    kept = np.sort(np.argsort(-found["exposure"], kind="stable")[:MAX_LEVELS])
    if len(kept) < len(names):
        title += f" ({len(kept)} of {len(names):,} levels)"
    found, names = {key: at[kept] for key, at in found.items()}, [names[k] for k in kept]

    ax, places = axes(ax), np.arange(len(kept))
    heights = BAR_HEIGHT * found["exposure"] / found["exposure"].max()
    bars = ax.bar(places, heights, color="#e1e5ea", transform=ax.get_xaxis_transform())
    ax.vlines(places, found["actual_rate_low"], found["actual_rate_high"], "black", linewidth=0.8)
    line = "-" if column is None or factor.is_ordered else ""
    (expected,) = ax.plot(places, found["expected_rate"], f"D{line}", color=BLUE, markersize=5)
    (actual,) = ax.plot(places, found["actual_rate"], "o", color="black", markersize=3.5)
    # A level with little exposure has a long interval, which would flatten the others.
    top = 1.5 * max(found["actual_rate"].max(), found["expected_rate"].max())
    ax.set_ylim(0, 1.05 * min(found["actual_rate_high"].max(), top))
    canvas.name_ticks(ax.xaxis, names, 45 if len(names) * max(map(len, names)) > 36 else 0)
    legend(ax, [actual, expected, bars], ["actual", "expected", "exposure"], **LEGEND_ABOVE)
    name = model.target.names[0] if model.target.names else "target"
    return label(ax, title, f"mean {name}" if sample.exposure is None else f"{name} per exposure")


@figure_docs
def lorenz(evaluation: Scorecard, ax: Axes | None = None) -> Axes:
    """The ordered Lorenz curve of each model: the lower it hangs, the better the rates rank.

    Parameters
    ----------
    evaluation : Evaluation or Scorecard
        What `minrisk.evaluate` or `minrisk.score_model` returned for a loss with a log link.
    {ax_and_returns}

    {diabetes_example}
    >>> ax = mr.plots.lorenz(mr.evaluate(mr.Regressor(loss="gamma"), X, y))
    """
    if not _experience(evaluation).actual.any():
        raise ValueError("A Lorenz curve needs some target above 0.")
    own = ModelOutcomes(evaluation.fitted.target, evaluation.outcomes)
    ax, models, lines = axes(ax), {evaluation.name: own, **evaluation.rivals}, {}
    ax.plot([0, 100], [0, 100], color=GREY, linestyle="--", linewidth=0.8)
    for (name, model), colour in zip(models.items(), colours(len(models)), strict=True):
        experience, shares = Experience.of(evaluation.sample, model.outcomes), np.arange(201) / 2
        heights = 100 * np.interp(shares / 100, *experience.lorenz())
        gini = experience.gini(evaluation.sample.weights).value
        (lines[f"{name}: Gini {gini:z.3f}"],) = ax.plot(shares, heights, color=colour)
    legend(ax, list(lines.values()), lines, loc="upper left")
    return label(ax, "percent of exposure, lowest rates first", "percent of the actual total")


def _experience(evaluation: Scorecard) -> Experience:
    if not has_rates(evaluation.fitted.target):
        raise ValueError(NEEDS_RATES)
    return evaluation.experience
