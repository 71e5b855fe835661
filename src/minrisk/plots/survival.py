"""The figure of a survival model."""

from numbers import Integral

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from minrisk.analysis.evaluation.risk_groups import risk_groups
from minrisk.analysis.evaluation.scorecard import Scorecard
from minrisk.plots.canvas import GREY, axes, colours, label, legend_beside
from minrisk.plots.docstrings import figure_docs
from minrisk.runtime.errors import counted

# By default a group has so many rows, and there are from two to four.
GROUP_ROWS = 40


@figure_docs
def survival_curves(
    evaluation: Scorecard, ax: Axes | None = None, *, groups: int | None = None
) -> Axes:
    """Kaplan-Meier curves beside the predicted ones, in groups from the lowest hazard up.

    Parameters
    ----------
    evaluation : Evaluation or Scorecard
        What `minrisk.evaluate` or `minrisk.score_model` returned for a survival model.
    {ax}
    groups : int, optional
        How many of equal size. The default is two to four, by the number of rows.

    {returns}

    {diabetes_example}
    >>> ax = mr.plots.survival_curves(mr.evaluate(mr.Survival(), X, y, event=y < 250))
    """
    if evaluation.fitted.spec.task != "survival":
        raise ValueError("This figure needs a survival model.")
    sample, names = evaluation.sample, evaluation.fitted.target.names
    if groups is None:
        groups = min(max(sample.count // GROUP_ROWS, 2), 4)
    if not (isinstance(groups, Integral) and 1 <= groups <= sample.count):
        raise ValueError(f"groups must be from 1 to the {sample.count:,} rows, not {groups!r}.")
    ax, found, lines = axes(ax), list(risk_groups(sample, evaluation.outcomes, groups)), {}
    ends = {0: "lowest hazard", len(found) - 1: "highest hazard"} if found[1:] else {0: "all"}
    for k, (group, colour) in enumerate(zip(found, colours(len(found)), strict=True)):
        name = f"{ends.get(k, f'group {k + 1}')}, {counted(group.rows, 'row')}"
        (lines[name],) = ax.step(group.times, group.observed, where="post", color=colour)
        if group.predicted is not None:
            ax.step(group.times, group.predicted, "--", where="post", color=colour, linewidth=1)
    lines["observed (Kaplan-Meier)"] = Line2D([], [], color=GREY)
    if found[0].predicted is not None:
        lines["predicted"] = Line2D([], [], color=GREY, linestyle="--", linewidth=1)
    legend_beside(ax, list(lines.values()), lines)
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    return label(ax, names[0] if names else "time", "share without the event")
