"""Where a classifier of two columns predicts each class."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from minrisk.arrays import as_dense
from minrisk.encoding import as_table
from minrisk.encoding.columns import LEFT_OUT
from minrisk.encoding.matching import locate_columns
from minrisk.encoding.values import read_numbers
from minrisk.estimators.evaluation.outcomes import truth_of
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.features import input_names
from minrisk.plots.canvas import GREY, axes, colours, label, legend_beside, some_rows
from minrisk.warning import silenced

CELLS, MARGIN = 200, 0.05


def plane_of(model: Any) -> list[int] | None:
    """The positions of a classifier's inputs, if they are two columns of numbers."""
    kinds = ["real"] * model.n_features_in_
    if model.encoder_ is not None:
        kinds = [column.kind for column in model.encoder_.columns_]
    used = [j for j, kind in enumerate(kinds) if kind not in LEFT_OUT]
    is_plane = len(used) == 2 and {kinds[j] for j in used} <= {"real", "indicator"}
    return used if is_plane and is_classifier(model) else None


def decision_regions(model: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """The classes that are predicted over the range of X. With `y`, its rows are drawn too.

    >>> import minrisk as mr
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = mr.plots.decision_regions(mr.Classifier().fit(X[:, :2], y), X[:, :2], y)
    """
    check_is_fitted(model)
    if (plane := plane_of(model)) is None:
        raise ValueError("Decision regions need a classifier whose inputs are two real columns.")
    table, names = as_table(X, model.n_features_in_), input_names(model)
    places = locate_columns(model, table, set(range(len(names))) - set(plane))
    points = as_dense(read_numbers(table, [places[j] for j in plane]))
    lows, highs = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margins = np.where(highs > lows, MARGIN * (highs - lows), 1.0)
    across, up = np.linspace(lows - margins, highs + margins, CELLS).T
    grid = np.zeros((CELLS**2, len(names)))
    grid[:, plane] = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    has_names = hasattr(model, "feature_names_in_")
    with silenced():
        scores = model.decision_function(pl.DataFrame(grid, names) if has_names else grid)

    ax, paints = axes(ax), to_rgba_array([*colours(len(model.classes_)), GREY])
    regions = paints[model._positions(scores).reshape(CELLS, CELLS)]
    extent = (across[0], across[-1], up[0], up[-1])
    ax.imshow(regions, origin="lower", extent=extent, aspect="auto", alpha=0.25)
    if y is not None:
        rows, truth = some_rows(len(points)), truth_of(model, Sample.of(X, y))
        x1, x2 = points[rows].T
        ax.scatter(x1, x2, c=paints[truth[rows]], s=14, edgecolors="white", linewidths=0.3)
    legend_beside(ax, [Patch(color=paint) for paint in paints[:-1]], model.classes_.tolist())
    return label(ax, *(names[j] for j in plane))
