"""Average marginal effects: what a change in an input column does to the mean prediction.

A number's is the mean of the prediction's derivative, which is taken by central differences. A
level's is the difference of two predictive margins (Williams, 2012, "Using the margins command to
estimate and interpret adjusted predictions and marginal effects").
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from minrisk.analysis.inference.described_fit import DescribedFit, training_rows
from minrisk.analysis.inference.margins import Contrast, Margins
from minrisk.analysis.inference.wald import Estimates, Inference, check_options, inference_docs
from minrisk.model import Fitted, Model, as_model
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.levels import LARGE
from minrisk.tables.encoding.calendar import cycle_of
from minrisk.tables.encoding.categorical import write_levels
from minrisk.tables.encoding.columns import CATEGORICAL, NUMERIC, Column
from minrisk.targets import as_binary, as_labels

# The step of a central difference, as a share of the column's standard deviation.
STEP = 2.0**-16


@dataclass(frozen=True)
class _Effect:
    term: str
    against: str | None
    contrast: Contrast


@inference_docs
def marginal_effects(
    model: Fitted,
    X: Any,
    y: Any,
    columns: str | int | Sequence[str | int] | None = None,
    *,
    level: float = 0.95,
    robust: bool | None = None,
    **fit_arguments: Any,
) -> pl.DataFrame:
    """A polars frame of each input column's average effect on a linear model's predictions.

    Effects are on the predicted mean, at each row's exposure and offset, or on the probability of
    each class. They are averaged over these rows, by their weights, and pass through any spline
    and interactions. They describe the same fit as `coefficient_table`.

    Parameters
    ----------
    {model_X_y}
    columns : str, int or list of them, optional
        The input columns. By default all, but for texts, sequences and categories of over 100
        levels.
    {level}
    {robust}
    {fit_arguments}

    Returns
    -------
    polars.DataFrame
        Each `term` has its input `column`, and an `estimate` with the errors, interval, p-value and
        `method` of the coefficient table. If it is compared `against` nothing, the estimate is a
        slope: the change for one unit of the column, or for one day of a date's trend. Otherwise it
        is the change from that other level to the term's. A column of 0 and 1 has two levels, and
        "is missing" is compared with the values of the rows that have one. Of two classes only the
        positive `class` is listed.

    Examples
    --------
    >>> from minrisk import Classifier
    >>> X, y = {"arm": ["a"] * 4 + ["b"] * 4}, [0, 0, 0, 1, 0, 1, 1, 1]
    >>> effects = marginal_effects(Classifier(regularizer=None).fit(X, y), X, y)
    >>> effects["term"][0], round(effects["estimate"][0], 3), round(effects["std_error"][0], 3)
    ('arm=b', 0.5, 0.306)
    """
    model = as_model(model)
    fit = DescribedFit(model, training_rows(model, X, y, fit_arguments))
    return effects_frame(fit, columns, level, robust=robust)


def effects_frame(
    fit: DescribedFit, columns: Any = None, level: float = 0.95, *, robust: bool | None = None
) -> pl.DataFrame:
    check_options(level, robust)
    if fit.given.loss.ties_rows:
        raise ValueError(
            "A survival model predicts only relative hazards, so a difference of them has no "
            "meaning. Its effects are the ratios in the coefficient table. For the effect on "
            "survival at some time, compare predict_survival for rows that differ in a column."
        )
    wanted, labels = _positions(fit.found[0], columns), []
    with Inference.of(fit, robust) as inference:
        margins, (kind, outputs) = Margins(inference, inference.part), _responses(fit.given)

        def contrasts() -> Iterator[Contrast]:
            """One at a time, since each may be as long as the table."""
            for j in wanted:
                column = inference.model.encoding.column(j)
                for effect in _effects(margins, j, column):
                    labels.append((effect.term, effect.against, column.name))
                    yield effect.contrast
            if not labels:
                raise ValueError("No column has a marginal effect. It takes numbers and levels.")

        found: Estimates = margins.estimates(contrasts(), list(outputs))
    terms, against, names = (pl.Series(one, dtype=pl.String) for one in zip(*labels, strict=True))
    effect, output = np.divmod(np.arange(len(found.values)), len(outputs))
    table = {"term": terms[effect], **found.columns(level)}
    table |= {"against": against[effect], "column": names[effect]}
    of_outputs = {kind: pl.Series(list(outputs.values()), strict=False)[output]}
    if len(outputs) > 1 or fit.given.target.has_labels:
        table = of_outputs | table if len(outputs) > 1 else table | of_outputs
    return inference.frame(table | found.df_column())[np.argsort(output, kind="stable")]


def _responses(model: Model) -> tuple[str, dict[int, Any]]:
    """What they are, and the label of each that is listed, by its position."""
    target, (kind, labels) = model.target, model.target.output_labels()
    labels = as_labels(target).classes.tolist() if target.is_single_label else labels
    if binary := as_binary(target):
        return kind, {binary.positive: labels[binary.positive]}
    return kind, dict(enumerate(labels))


def _positions(model: Model, columns: Any) -> list[int]:
    encoding = model.encoding
    usable = set(encoding.of_kinds(*NUMERIC, *CATEGORICAL)).difference(encoding.with_terms)
    if columns is None:
        return [j for j in sorted(usable) if len(encoding.column(j).levels) <= LARGE]
    wanted = list(dict.fromkeys(encoding.inputs.find(columns)))
    for column in (encoding.column(j) for j in wanted if j not in usable):
        kind = "text" if column.vocabulary else column.kind
        raise ValueError(f"Column {column.name!r} ({kind}) has no marginal effect.")
    return wanted


def _effects(margins: Margins, position: int, column: Column) -> Iterator[_Effect]:
    own = np.flatnonzero(margins.model.encoding.features.sources == position)
    if column.kind in CATEGORICAL:
        yield from _of_levels(margins, column, own, None)
        return
    observed = margins.observed(own)
    known = observed[:, 1] == 0 if column.has_missing else np.ones(len(observed), bool)
    if not (weights := margins.part.weights * known).any():
        return

    def at(values: Array) -> Array:
        """A date keeps its place in the calendar."""
        setting, start = observed.copy(), 1 + column.has_missing
        setting[:, 0] = values
        if column.spline:
            setting[:, start : start + column.spline.terms] = column.spline(values)
        return setting

    values = observed[:, 0]
    if column.kind == "indicator":
        ends = [at(np.ones_like(values)), at(np.zeros_like(values))]
        yield _Effect(column.name, "0", Contrast(own, ends, [1, -1], known))
    else:
        deviation = np.sqrt(np.cov(values, aweights=weights, ddof=0)) * (np.ptp(values) > 0)
        # A power of 2 is added and divided by without rounding.
        size = max(STEP * deviation, 4 * np.spacing(np.abs(values).max())) if deviation else STEP
        step = 2.0 ** np.ceil(np.log2(size))
        ends, factor = [at(values + step), at(values - step)], 0.5 / step
        yield _Effect(column.name, None, Contrast(own, ends, [factor, -factor], known))
    if column.has_missing:
        gap = np.zeros((1, len(own)))
        gap[0, :2] = column.fill, 1.0
        contrast = Contrast(own, [gap, observed], [1, -1], known)
        yield _Effect(f"{column.name} is missing", "its value", contrast)
    stop = len(own) - sum(len(part.outputs) for part in column.calendar)
    for part in column.calendar:
        places = own[stop : (stop := stop + len(part.outputs))]
        # A month cannot change while the yearly cycle stays as it is.
        if not (column.harmonics and cycle_of(part) == "month"):
            yield from _of_levels(margins, part, places, known)


def _of_levels(
    margins: Margins, column: Column, own: Array, rows: Array | None
) -> Iterator[_Effect]:
    """Each is compared with the reference of the coefficient table."""
    whole = replace(column, kind="nominal", reference=False)
    names, references = whole.outputs, margins.inference.terms.references
    if len(names) < 2 or not column.levels:
        return
    against = next((references[name] for name in names if name in references), column.levels[0])

    def at(place: int) -> Array:
        setting = np.zeros((1, len(own)))
        write_levels(column, np.array([place - column.reference]), setting)
        return setting

    first = column.levels.index(against)
    for place, name in enumerate(names):
        if place != first:
            yield _Effect(name, against, Contrast(own, [at(place), at(first)], [1, -1], rows))
