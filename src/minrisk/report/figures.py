"""Chooses the figures of each section."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from minrisk import plots
from minrisk.analysis.column_effect import effect_to_show
from minrisk.analysis.evaluation import Evaluation
from minrisk.analysis.evaluation.external import ExternalModel, Scored
from minrisk.analysis.evaluation.scorecard import HoldoutFit
from minrisk.analysis.explanation import effects
from minrisk.analysis.explanation.effects import MAX_EXTERNAL_COLUMNS, Effect
from minrisk.analysis.inference.joint import JointTest
from minrisk.analysis.inference.wald import Inference
from minrisk.analysis.metrics.experience import has_rates
from minrisk.model import Model
from minrisk.plots.evaluation import is_series
from minrisk.plots.explanation import MAX_BARS, two_real_inputs
from minrisk.report.svg import Renderer, SvgFigure
from minrisk.runtime.arrays import Array
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding.columns import LEFT_OUT
from minrisk.targets import as_labels

MAX_EFFECTS, MAX_SPLINES, MAX_TARGETS, MAX_REGIONS = 6, 30, 3, 30
FEW_VALUES = 5


def lead_figure(renderer: Renderer, result: Evaluation) -> Iterator[SvgFigure]:
    """The forecast of a series, or the curves of a survival model, which are shown first."""
    if result.fitted.spec.task == "survival":
        caption = (
            "The scored rows, in groups by their predicted hazard. Groups that lie far apart are "
            "well ranked. Any dashed curve is the prediction, which should follow the solid one."
        )
        yield renderer.draw(caption, partial(plots.survival_curves, result), "whole", 3.6)
    elif is_series(result) and not result.fitted.target.has_labels:
        caption = "The scored rows, as predicted from earlier ones."
        yield renderer.draw(caption, partial(plots.forecast, result), "whole")


def column_figures(
    renderer: Renderer,
    holdout_fit: HoldoutFit,
    model: Scored,
    whole: Partition,
    inference: Inference | None,
    tests: Mapping[str, JointTest],
) -> Iterator[SvgFigure]:
    if model.encoding.pixels:
        return
    if isinstance(holdout_fit.model, ExternalModel) and whole.table.shape[1] > MAX_EXTERNAL_COLUMNS:
        return
    if not (rises := effects.permutation_importance(holdout_fit.model, holdout_fit.held_out)):
        return
    caption = "Importance, on held-out rows. Columns that can stand in for each other share it."
    height = 0.75 + 0.24 * min(len(rises), MAX_BARS)
    yield renderer.draw(caption, partial(plots.importance, rises), "whole", height)

    encoding = model.encoding
    no_curve = {encoding.described[j].name for j in encoding.of_kinds("text", *LEFT_OUT)}
    is_unknown = isinstance(model, ExternalModel) and encoding.columns is None
    names = [name for name in rises if name not in no_curve and not is_unknown][:MAX_EFFECTS]
    # A spline has no weights to show, so its curve is always drawn.
    splines = (encoding.column(j) for j in encoding.of_kinds("real", "date") if encoding.curves)
    names += [one.name for one in splines if one.spline and one.name not in names][:MAX_SPLINES]
    curves = [effect_to_show(model, whole, name, inference) for name in names]
    heights = _common_range(curves) if curves else np.zeros(2)

    def on_one_scale(effect: Effect, outputs: list[int], ax: Axes) -> None:
        plots.effect(effect, ax, outputs=outputs)
        if model.spec.task == "survival" and 0 < heights[0] < heights[1]:
            # Half the hazard is as large an effect as twice the hazard.
            ax.set_yscale("log", base=2)
            lowest = max(heights[0], min(one.means.min() for one, _ in curves) / 2)
            ax.set_ylim(min(lowest / 1.1, 0.5), max(heights[1] * 1.1, 2))
            ax.yaxis.set_major_formatter("{x:.3g}")
        elif np.ptp(heights):
            ax.set_ylim(*(heights + 0.05 * np.ptp(heights) * np.array([-1, 1])))

    for effect, outputs in curves:
        width, test = "half" if len(outputs) > 1 else "third", tests.get(effect.column)
        caption = f"Is the curve flat? {test}" if test else ""
        yield renderer.draw(caption, partial(on_one_scale, effect, outputs), width, 2.4)


def _common_range(curves: list[tuple[Effect, list[int]]]) -> Array:
    """Of the curves and their bands. A few very wide intervals are cut off, to squash no curve."""
    means = np.concatenate([effect.means[:, outputs].ravel() for effect, outputs in curves])
    bands = [(one.band, outputs) for one, outputs in curves if one.band]
    ends = [np.reshape([one.lower[:, k], one.upper[:, k]], (2, -1)) for one, k in bands]
    known = np.hstack([np.empty((2, 0)), *ends])
    known = known[:, np.isfinite(known).all(axis=0)]
    if known.size:
        reach = max(np.ptp(means) / 2, 2 * np.median(known[1] - known[0]))
        means = np.append(means, known.clip(means.min() - reach, means.max() + reach))
    return np.array([means.min(), means.max()])


def error_figures(renderer: Renderer, result: Evaluation) -> Iterator[SvgFigure]:
    model, sample = result.fitted, result.sample
    if model.spec.task == "survival":
        return
    if has_rates(model.target) and _is_mostly_tied(result.outcomes.truth):
        return
    if not model.target.has_labels:
        for target in range(min(result.outcomes.truth.shape[1], MAX_TARGETS)):
            caption = "Errors should lie evenly about 0, with no curve."
            alone = is_series(result) and not target
            residuals = partial(plots.residuals, result, target=target)
            yield renderer.draw(caption, residuals, "whole" if alone else "half")
            if not alone:
                caption = "Actual values about their predictions."
                yield renderer.draw(caption, partial(plots.forecast, result, target=target))
        return
    height = 3.3 if len(as_labels(model.target).classes) < 8 else 4.4
    if model.target.is_single_label:
        caption = "Rows by their actual and their predicted class."
        yield renderer.draw(caption, partial(plots.confusion, result), height=height)
    if result.outcomes.probabilities is not None:
        caption = "Calibration: true probabilities lie on the diagonal."
        yield renderer.draw(caption, partial(plots.calibration, result), height=height)
    has_few_classes = len(as_labels(model.target).classes) <= MAX_REGIONS
    if isinstance(model, Model) and two_real_inputs(model) and has_few_classes:
        regions = partial(plots.decision_regions, model, sample.X, sample.y)
        yield renderer.draw("Decision regions, with the scored rows.", regions, "whole", 4.6)


def _is_mostly_tied(truth: Array) -> bool:
    """If so, a plot of residuals shows only a stripe for each of a few values."""
    return bool(2 * np.sort(np.unique_counts(truth).counts)[-FEW_VALUES:].sum() > truth.size)


def ranking_figures(renderer: Renderer, result: Evaluation) -> Iterator[SvgFigure]:
    """For the positive class, or the rarest. The scored rows must have it, and others."""
    outcomes = result.outcomes
    if not result.fitted.target.has_labels:
        return
    if outcomes.decision_values is None and outcomes.probabilities is None:
        return
    sizes = [count for label, count, _ in result.by_class() if result.positive in (None, label)]
    if not 0 < min(filter(None, sizes), default=0) < np.count_nonzero(result.sample.weights):
        return
    for caption, draw in (
        ("ROC curve. Chance lies on the diagonal.", plots.roc),
        ("Precision at each recall. Chance has the dashed line.", plots.precision_recall),
        ("Lift: how much richer the top rows are than all.", plots.lift),
    ):
        yield renderer.draw(caption, partial(draw, result), "third", 2.6)


def training_figures(renderer: Renderer, model: Model) -> Iterator[SvgFigure]:
    if model.result.iterations > 1:
        caption = "The loss as the solver ran."
        if model.result.has_epochs and model.regularizers:
            caption += " The training loss includes any smoothing, dropout and augmentation."
        yield renderer.draw(caption, partial(plots.loss_curves, model), height=2.6)
    if model.validation is not None:
        caption = "Validation within the training rows chose the regularizer's strength."
        yield renderer.draw(caption, partial(plots.validation_curve, model), height=2.6)
