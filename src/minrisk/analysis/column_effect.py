"""A column's effect curve: its partial dependence, with a confidence band for a linear model."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from minrisk.analysis.evaluation.external import Estimator, ExternalModel, Scored, is_external
from minrisk.analysis.explanation.effects import Effect, Grid, leading_outputs, partial_dependence
from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.analysis.inference.bands import confidence_band
from minrisk.analysis.inference.described_fit import DescribedFit, training_rows
from minrisk.analysis.inference.wald import Inference, check_options
from minrisk.model import Fitted, as_model
from minrisk.tables.dataset import Partition
from minrisk.tables.encoding import as_table


def column_effect(
    model: Fitted | Estimator,
    X: Any,
    column: str | int,
    *,
    y: Any = None,
    level: float = 0.95,
    robust: bool | None = None,
    **fit_arguments: Any,
) -> Effect:
    """The partial dependence of the predictions for these rows on one input column.

    It shows what the model does, which need not be what the column causes. A date's effect is
    that of its trend, but for a scikit-learn estimator.

    Parameters
    ----------
    model : Regressor, Classifier, Model or scikit-learn estimator
        A fitted model.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows to average over. Of many, a sample is taken.
    column : str or int
        The name or position of an input column.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), optional
        If these are the rows and targets that a linear model was fitted to, the curve gets a band.
    level : float, default=0.95
        The band's level, for each value by itself.
    robust : bool, optional
        As in `coefficient_table`.
    **fit_arguments
        The rows' `sample_weight`, `exposure` or `offset`, and for a band their `groups` or `time`.
        By default they are the remembered columns.

    Returns
    -------
    Effect
        `means`, of shape (n_values, n_outputs), is the mean prediction with the `column` set to
        each of its `values`. `outputs` names the outputs, and `measure` is "prediction", "rate",
        "probability" or "score". Rates are per unit of an exposure that the rows lack.

        With `y`, its `band` has the `lower` and `upper` ends, in the same shape, around its own
        `estimates`. Those are the means, unless the band's `fit` is a new one, as for the
        `coefficient_table` of a tuned model. Where there is no interval the ends are NaN.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[0, 1], [1, 0], [2, 2]], [1, 2, 6]
    >>> column_effect(Regressor(regularizer=None).fit(X, y), X, 0).means.round(6).ravel()
    array([1., 3., 5.])
    """
    check_options(level, robust)
    if y is not None:
        if is_external(model):
            raise ValueError("Only a linear model of minrisk has a band. Leave out y.")
        model = as_model(model)
        part = training_rows(model, X, y, fit_arguments)
        grid = Grid.of(model, part, column)
        with Inference.of(DescribedFit(model, part), robust) as inference:
            band = confidence_band(inference, grid, level)
        return replace(partial_dependence(model, part, grid), band=band)
    if robust is not None or level != 0.95:
        raise ValueError("level and robust are for the band, which needs the targets as y.")
    no_targets = np.zeros(as_table(X).shape[0])
    if is_external(model):
        scored = ExternalModel.without_targets(model, X)
        part = Partition.of(X, no_targets, **fit_arguments)
        return partial_dependence(scored, part, Grid.of(scored, part, column))
    model = as_model(model)
    arguments = dict.fromkeys(("sample_weight", "exposure", "offset")) | fit_arguments
    arguments, names = model.with_remembered(X, arguments), model.encoding.inputs.names
    model.require(offset=arguments["offset"])
    part = Partition.of(X, no_targets, names or (), **arguments)
    return partial_dependence(model, part, Grid.of(model, part, column))


def effect_to_show(
    model: Scored, part: Partition, column: str, inference: Inference | None
) -> tuple[Effect, list[int]]:
    """With its leading outputs, which have a band if an `inference` from these rows gives one."""
    effect = partial_dependence(model, part, grid := Grid.of(model, part, column))
    outputs = leading_outputs(effect, model)
    if inference:
        with suppress(NotApplicableError):
            effect = replace(effect, band=confidence_band(inference, grid, 0.95, outputs))
    return effect, outputs
