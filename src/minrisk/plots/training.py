"""How fits went."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from minrisk.model import Fitted, as_model
from minrisk.plots.canvas import BLUE, GREY, axes, colours, draw_each, label, legend


def loss_curves(model: Fitted, ax: Axes | None = None) -> Axes:
    """A fitted model's training loss over time, and its validation loss if rows were held out.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import minrisk as mr
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = mr.Classifier(mr.MLP((8, 8), "tanh"), solver=mr.Adam(0.05, epochs=20)).fit(X, y)
    >>> ax = mr.plots.loss_curves(model)
    """
    model = as_model(model)
    history, ax = model.result.history, axes(ax)
    parts = [part for part in ("training", "validation") if f"{part}_loss" in history]
    curves = {part: history[f"{part}_loss"] for part in parts}
    draw_each(ax, curves, marker="o" if model.result.iterations < 20 else "")
    return label(ax, "epoch" if model.result.gap is None else "iteration", "mean loss")


def solvers(models: Mapping[str, Fitted], ax: Axes | None = None) -> Axes:
    """The objective over time, for named models that were fitted to the same problem.

    A proven optimum, such as the closed form's, is a level line.

    Parameters
    ----------
    models : dict of str to Regressor, Classifier or Model
        The fitted models, by their names in the legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import minrisk as mr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> kinds = {"GD": mr.GD(0.1, 100), "closed form": "normal"}
    >>> fits = {n: mr.Regressor(regularizer=None, solver=s).fit(X, y) for n, s in kinds.items()}
    >>> ax = mr.plots.solvers(fits)
    """
    ax, lines = axes(ax), []
    fitted = list(map(as_model, models.values()))
    for model, colour in zip(fitted, colours(len(models)), strict=True):
        objectives = model.result.history["objective"]
        if model.result.status == "optimal":
            lines.append(ax.axhline(model.result.objective, color=colour, linestyle="--"))
        else:
            lines += ax.plot(np.arange(1, len(objectives) + 1), objectives, color=colour)
    if all(model.result.objective > 0 for model in fitted):
        ax.set_yscale("log")
    ax.set_xscale("log")
    legend(ax, lines, models)
    return label(ax, "passes over the rows", "objective")


def validation_curve(model: Fitted, ax: Axes | None = None) -> Axes:
    """The held-out loss at each strength that a fit tried for its regularizer.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted model whose strength was chosen by validation.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import minrisk as mr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> ax = mr.plots.validation_curve(mr.Regressor().fit(X, y))
    """
    model = as_model(model)
    if (validation := model.validation) is None:
        raise ValueError("This model did not tune a strength. Give its regularizer no number.")
    ax = axes(ax)
    ax.semilogx(validation.strengths, validation.losses, color=BLUE, marker=".")
    drawn: dict[str, Any] = {"best": ax.axvline(validation.best, color=GREY, linestyle="--")}
    if validation.one_error:
        drawn["chosen"] = ax.axvline(validation.chosen, color=GREY, linestyle=":")
    if (errors := validation.standard_errors) is not None:
        ends = validation.losses - errors, validation.losses + errors
        band = ax.fill_between(validation.strengths, *ends, color=BLUE, alpha=0.2, linewidth=0)
        drawn["one standard error"] = band
    legend(ax, list(drawn.values()), drawn)
    return label(ax, "strength", "held-out loss")
