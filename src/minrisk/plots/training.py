"""Figures of training: losses and their course, regularizers, gradients and curvature."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from numpy.typing import ArrayLike

from minrisk.analysis.gradient_flow import LayerStatistics
from minrisk.analysis.path import RegularizationPath
from minrisk.analysis.shrinkage import Shrinkage
from minrisk.losses import LOSSES, resolve_loss
from minrisk.model import Fitted, as_model
from minrisk.plots import canvas
from minrisk.plots.canvas import BLUE, COLOURS, GREY, RED, axes, colours, label, legend
from minrisk.plots.docstrings import figure_docs
from minrisk.runtime.arrays import Array

Layers = LayerStatistics | Mapping[str, LayerStatistics]
MARGIN_LOSSES = ("zero_one", "hinge", "squared_hinge", "logistic", "exponential", "squared")
# What brings a loss up to 1 at a margin of 0, and how the legend says so.
BOUNDING_FACTORS = {"logistic": (1 / np.log(2), " / ln 2"), "squared": (2.0, " × 2")}


@figure_docs
def loss_curves(model: Fitted, ax: Axes | None = None) -> Axes:
    """A fitted model's training loss over time, and its validation loss if rows were held out.

    {model_parameters}

    {network_example}
    >>> ax = mr.plots.loss_curves(model)
    """
    model = as_model(model)
    history, ax = model.result.history, axes(ax)
    parts = [part for part in ("training", "validation") if f"{part}_loss" in history]
    curves = {part: history[f"{part}_loss"] for part in parts}
    canvas.plot_series(ax, curves, marker="o" if model.result.iterations < 20 else "")
    return label(ax, "epoch" if model.result.has_epochs else "iteration", "mean loss")


@figure_docs
def solvers(models: Mapping[str, Fitted], ax: Axes | None = None) -> Axes:
    """The objective over time, for named models that were fitted to the same problem.

    A proven optimum, such as the closed form's, is a level line.

    Parameters
    ----------
    models : dict of str to Regressor, Classifier or Model
        The fitted models, by their names in the legend.
    {ax_and_returns}

    {diabetes_example}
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
        canvas.log_y(ax)
    ax.set_xscale("log")
    legend(ax, lines, models)
    return label(ax, "passes over the rows", "objective")


@figure_docs
def validation_curve(model: Fitted, ax: Axes | None = None) -> Axes:
    """The held-out loss at each strength that a fit tried for its regularizer.

    {model_parameters}

    {diabetes_example}
    >>> ax = mr.plots.validation_curve(mr.Regressor().fit(X, y))
    """
    model = as_model(model)
    if (validation := model.validation) is None:
        raise ValueError("This model did not tune a strength. Give its regularizer no number.")
    ax = axes(ax)
    ax.semilogx(validation.strengths, validation.losses, color=BLUE, marker=".")
    artists: dict[str, Any] = {"best": ax.axvline(validation.best, color=GREY, linestyle="--")}
    if validation.one_se:
        artists["chosen"] = ax.axvline(validation.chosen, color=GREY, linestyle=":")
    if (errors := validation.standard_errors) is not None:
        ends = validation.losses - errors, validation.losses + errors
        band = ax.fill_between(validation.strengths, *ends, color=BLUE, alpha=0.2, linewidth=0)
        artists["one standard error"] = band
    legend(ax, list(artists.values()), artists)
    return label(ax, "strength", "held-out loss")


@figure_docs
def margin_losses(losses: Sequence[Any] = MARGIN_LOSSES, ax: Axes | None = None) -> Axes:
    """Classification losses against the margin. All bound the 0/1 loss from above.

    For that, the logistic loss is drawn in bits, and the squared loss without its half.

    Parameters
    ----------
    losses : sequence of str, Loss or callable, optional
        The losses to draw. The default is "zero_one", "hinge", "squared_hinge", "logistic",
        "exponential" and "squared".
    {ax_and_returns}

    Examples
    --------
    >>> import minrisk as mr
    >>> ax = mr.plots.margin_losses(["zero_one", "hinge"])
    """
    ax, margins, lines, names = axes(ax), np.linspace(-2, 3, 501)[:, None], [], []
    for choice, colour in zip(losses, colours(len(losses)), strict=True):
        is_metric = choice == "zero_one"
        loss = LOSSES[choice]() if is_metric else resolve_loss(choice, "classification")
        if loss.coupled:
            raise ValueError(f"The {loss.name} loss has no single margin. Draw the logistic loss.")
        factor, suffix = BOUNDING_FACTORS.get(loss.name, (1.0, ""))
        values = factor * loss.values(np.ones_like(margins), margins)
        # Dashes let the squared hinge show through, which is the same curve up to a margin of 1.
        style = "--" if loss.name == "squared" else "-"
        lines += ax.plot(margins, values, style, color="black" if is_metric else colour)
        names.append(getattr(choice, "__name__", loss.name) + suffix)
    ax.set_ylim(-0.1, 4)
    legend(ax, lines, names, loc="upper center", bbox_to_anchor=(0.6, 1))
    return label(ax, "margin y·z", "loss")


@figure_docs
def regularization_path(path: RegularizationPath, ax: Axes | None = None) -> Axes:
    """The weights against the regularizer's strength, with the first few named.

    They are those of the standardised columns, which compare. Several outputs show as their norm.

    Parameters
    ----------
    path : RegularizationPath
        The result of `minrisk.regularization_path`.
    {ax_and_returns}

    {diabetes_example}
    >>> path = mr.regularization_path(mr.Regressor(regularizer=mr.L1()), X, y)
    >>> ax = mr.plots.regularization_path(path)
    """
    ax, weights = axes(ax), path.coefs * path.scales
    if weights.ndim == 3:
        weights = weights[:, 0] if weights.shape[1] == 1 else np.linalg.norm(weights, axis=1)
    order = np.argsort(-path.strengths)
    strengths, weights = path.strengths[order], weights[order]
    ranked = np.lexsort([-np.abs(weights).max(axis=0), -np.count_nonzero(weights, axis=0)])
    leading, others = ranked[: len(COLOURS)], ranked[len(COLOURS) : 300]
    ax.plot(strengths, weights[:, others], color=GREY, alpha=0.35, linewidth=0.7)
    lines = [
        ax.plot(strengths, weights[:, j], color=colour)[0]
        for j, colour in zip(leading, COLOURS, strict=False)
    ]
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    canvas.legend_beside(ax, lines, [path.feature_names[j] for j in leading])
    return label(ax, "strength", "weight of the standardised column")


@figure_docs
def l2_shrinkage(shrinkage: Shrinkage, ax: Axes | None = None) -> Axes:
    """What L2 leaves of the weights along each eigenvector of the Hessian.

    Parameters
    ----------
    shrinkage : Shrinkage
        The result of `minrisk.l2_shrinkage`.
    {ax_and_returns}

    {diabetes_example}
    >>> model = mr.Regressor(regularizer=mr.L2(0.1)).fit(X, y)
    >>> ax = mr.plots.l2_shrinkage(mr.l2_shrinkage(model, X, y))
    """
    ax, curved = axes(ax), shrinkage.curvatures > 1e-12 * shrinkage.curvatures.max(initial=0)
    curvatures, factors = shrinkage.curvatures[curved], shrinkage.factors[curved]
    ax.vlines(curvatures, 0, factors, color=BLUE, alpha=0.3)
    ax.semilogx(curvatures, factors, "o", color=BLUE)
    ax.set_ylim(0, 1.05)
    return label(ax, "eigenvalue of the Hessian", "share of the weight that L2 leaves")


@figure_docs
def layer_gradients(statistics: Layers, ax: Axes | None = None) -> Axes:
    """The size of each layer's gradient.

    {layer_parameters}

    {network_example}
    >>> ax = mr.plots.layer_gradients(mr.layer_statistics(model, X, y))
    """
    gradients = {name: one.gradients for name, one in canvas.by_name(statistics).items()}
    canvas.plot_series(ax := axes(ax), gradients, marker="o")
    ax.set_yscale("log")
    return label(ax, "layer, from the input on", "root mean square of the gradient")


@figure_docs
def saturation(statistics: Layers, ax: Axes | None = None) -> Axes:
    """Each hidden layer's saturated activations, any inactive ones, and its dead units.

    {layer_parameters}

    {network_example}
    >>> ax = mr.plots.saturation(mr.layer_statistics(model, X, y))
    """
    ax, named, lines = axes(ax), canvas.by_name(statistics), {}
    for (name, one), colour in zip(named.items(), colours(len(named)), strict=True):
        for kind, style in {"saturated": "o-", "inactive": ".:", "dead": "x--"}.items():
            if (shares := getattr(one, kind)).any() or kind != "inactive":
                layers = np.arange(1, len(shares) + 1)
                (lines[f"{name} {kind}".strip()],) = ax.plot(layers, shares, style, color=colour)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    legend(ax, list(lines.values()), lines)
    ax.set_ylim(-0.03, 1.03)
    return label(ax, "hidden layer", "share")


@figure_docs
def hessian_eigenvalues(values: Array | Mapping[str, Array], ax: Axes | None = None) -> Axes:
    """The Hessian's largest eigenvalues against their rank.

    Parameters
    ----------
    values : ndarray of shape (count,), or dict of them
        The result of `minrisk.hessian_eigenvalues`, or several by name to compare.
    {ax_and_returns}

    {network_example}
    >>> ax = mr.plots.hessian_eigenvalues(mr.hessian_eigenvalues(model, X, y, count=3))
    """
    ax = axes(ax)
    canvas.plot_series(ax, canvas.by_name(values), marker="o")
    if all(np.min(some) > 0 for some in canvas.by_name(values).values()):
        canvas.log_y(ax)
    return label(ax, "rank", "eigenvalue of the Hessian")


@figure_docs
def loss_slice(
    losses: Array, distances: ArrayLike, ax: Axes | None = None, *, levels: ArrayLike | None = None
) -> Axes:
    """The mean loss on a plane through the weights, as contours around the model.

    Parameters
    ----------
    losses : ndarray of shape (n_distances, n_distances)
        The result of `minrisk.loss_slice`.
    distances : array-like of shape (n_distances,)
        Those that it was given.
    {ax}
    levels : array-like, optional
        The losses at which to draw contours, in rising order. By default they span this slice, so
        that a flat minimum looks like a sharp one. Give the same levels to slices that you compare.

    {returns}

    {network_example}
    >>> ax = mr.plots.loss_slice(mr.loss_slice(model, X, y, [-1, 0, 1]), [-1, 0, 1])
    """
    ax, steps = axes(ax), np.ravel(distances)
    scale: dict[str, Any] = {"levels": 14}
    if levels is not None:
        # Each band is a step darker, however the levels are spaced.
        norm = BoundaryNorm(levels, 256, extend="both")
        scale = {"levels": levels, "norm": norm, "extend": "both"}
    filled = ax.contourf(steps, steps, np.transpose(losses), cmap="Blues", **scale)
    ax.figure.colorbar(filled, ax=ax, label="mean loss", format="{x:g}")
    ax.plot(0, 0, "+", color=RED, markersize=10)
    return label(ax, "along the sharpest direction", "along the next")
