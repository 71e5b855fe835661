"""Runs a model over a file's rows in batches. This imports neither scikit-learn nor Numba."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from minrisk.analysis.explanation.contributions import Explainer
from minrisk.analysis.explanation.reasons import check_reasons, reason_codes
from minrisk.io.tables import Options, TableReader, Trained
from minrisk.io.tables.columns import series
from minrisk.io.tables.options import as_list
from minrisk.io.tables.reader import Batch
from minrisk.io.tables.writing import write_table
from minrisk.model import Fitted, Model
from minrisk.runtime.errors import listing, named
from minrisk.runtime.partitions import Partitions
from minrisk.runtime.threads import ThreadPool
from minrisk.tables.dataset.columns import read_column
from minrisk.tables.dataset.follow_up import read_strata
from minrisk.tables.encoding import as_table
from minrisk.tables.encoding.columns import SparseColumns
from minrisk.tables.encoding.input_warnings import (
    InputWarnings,
    combined_warnings,
    deferred_warnings,
)
from minrisk.tables.frames.matching import by_name, find_columns
from minrisk.tables.frames.wrapping import entry_columns
from minrisk.targets import Outcomes, SurvivalTarget
from minrisk.workflow import images
from minrisk.workflow.files import File, Files, as_source, check_outputs, naming_file, resolve_model
from minrisk.workflow.streaming import Streamer

# Rows are predicted this many at a time, since a column may be encoded as hundreds.
BATCH_ROWS = 20_000


def predict_file(
    model: Fitted | File,
    file: Files,
    output: File | None = None,
    *,
    ids: Sequence[str] | str = (),
    interval: float | None = None,
    exposure: str | float | None = None,
    offset: str | float | None = None,
    weight: str | None = None,
    times: Sequence[float] | float = (),
    strata: str | None = None,
    reasons: int | None = None,
    terms: bool = True,
    background: File | None = None,
    scheduler: str | None = None,
    **reading: Any,
) -> pl.DataFrame | None:
    """Predict for each row of a file, in order, as `minrisk predict` does.

    The file's columns are read as they were in training.

    Parameters
    ----------
    model : Regressor, Classifier, Model, str or path
        A fitted model, or its file.
    file : str, path or list of them
        A table as `read_table` takes it, in one file or several, or "-" for standard input. Or
        image files, or a folder of them, which are brought to the model's size and colours.
    output : str or path, optional
        A CSV, TSV, xlsx or Parquet file, or "-" for standard output. It is written in batches, so
        the table need not fit in memory.
    ids : str or list of str, optional
        Columns to copy to the result, as the file has them.
    interval : float, optional
        For a regressor: add `lower` and `upper` bounds that hold this share of the targets.
    exposure, offset : str or float, optional
        A column, by default the one that the model remembers, or one number for all rows. An
        exposure of 1 gives rates.
    weight : str, optional
        A column that is no input. A weight does not change a prediction.
    times : float or list of float, optional
        For a survival model: add the chance of no event by each, as `survival_12` and so on.
    strata : str, optional
        Their column, if it is not named as in training.
    reasons : int, optional
        Add the columns that add most to each prediction, as `reason_1` and so on, each with its
        part in the score as `contribution_1` and so on.
    terms : bool, default=True
        Whether reasons name the words of a text, such as "review has terrible", or only its column.
    background : str or path, optional
        A table for the reasons to compare with, in place of the model's summary of its training.
    scheduler : str, optional
        The address of a Dask cluster to work on, whose workers can read the Parquet.
    **reading
        The options of `read_table`, such as `decimal` or `missing`. For images,
        `skip_unreadable` and `label_depth`.

    Returns
    -------
    polars.DataFrame of shape (n_rows, n_columns), or None if there is an `output`
        The `ids` or each image's `file`, the `prediction`, and any probabilities, bounds or
        reasons. A survival model's prediction is its `relative_hazard`.

    Examples
    --------
    >>> import minrisk as mr
    >>> model = mr.fit_file("examples/penguins.csv", "species", hypothesis="linear").model
    >>> predict_file(model, "examples/penguins.csv", ids="island").row(0)[:2]
    ('Torgersen', 'Adelie')
    """
    outputs = [Path(output)] if output and str(output) != "-" else []
    check_outputs(outputs, model, background)
    fitted, file = resolve_model(model), as_source(file)
    if interval is not None and not fitted.target.has_intervals:
        other = (
            "A classifier gives probabilities."
            if fitted.target.has_labels
            else f"See {named('times')}."
        )
        raise ValueError(f"{named('interval')} is for regression. {other}")
    moments = np.atleast_1d(times).tolist()
    if moments and not isinstance(fitted.target, SurvivalTarget):
        raise ValueError(f"{named('times')} is for a survival model.")
    if strata and not moments:
        raise ValueError(f"{named('strata')} is only for {named('times')}.")
    with naming_file(file), combined_warnings():
        if images.are_images_for(fitted, file):
            stated = {"id": ids, "weight": weight, "reasons": reasons, "background": background}
            images.refuse_options(**stated, times=moments, scheduler=scheduler)
            batches = images.batches_for(fitted, file, reading)
            found = (
                (b.files, fitted.outcomes(b.X, None, exposure, interval, offset)) for b in batches
            )
            columns = ({"file": files, **fitted.target.columns(own)} for files, own in found)
            return _deliver(map(pl.DataFrame, columns), output)
    check_outputs(outputs, file)
    # The true values are not needed, so nothing in their column may stop a prediction.
    extras = {"exposure": exposure, "offset": offset}
    numbers = (fitted.roles.get(role) if one is None else one for role, one in extras.items())
    trained = Trained.of(fitted, [name for name in numbers if isinstance(name, str)])
    strata = (strata or fitted.roles.get("strata")) if moments else None
    trained = replace(trained, categories=tuple(as_list(strata)))
    reader = TableReader(file, Options(**reading), trained, with_targets=False)
    explainer = None
    if reasons is not None:
        check_reasons(fitted, reasons)
        explainer = _explainer(fitted, background, reading)
    elif background is not None:
        raise ValueError(f"{named('background')} is only for {named('reasons')}.")
    request = _Request(
        as_list(ids), interval, extras, weight, reasons or 0, terms, explainer, moments, strata
    )
    with Streamer(None, scheduler) as streamer, naming_file(file), combined_warnings():
        tables = (_predictions(fitted, batch, request) for batch in reader.batches())
        if scheduler:
            tables = _on_the_cluster(fitted, streamer.frames(reader), request)
        return _deliver(tables, output)


def _deliver(tables: Iterable[pl.DataFrame], output: File | None) -> pl.DataFrame | None:
    if output is None:
        return pl.concat(tables, how="vertical_relaxed")
    write_table(tables, Path(output))
    return None


@dataclass(frozen=True)
class _Request:
    ids: list[str]
    coverage: float | None
    # The exposure and the offset.
    extras: dict[str, str | float | None]
    weight: str | None
    reasons: int
    terms: bool
    explainer: Explainer | None
    # For survival curves.
    times: list[float]
    strata: str | None


def _explainer(model: Model, background: File | None, reading: dict[str, Any]) -> Explainer:
    model = model.for_predicting()
    if background is None:
        is_sparse = isinstance(model.encoding.columns, SparseColumns)
        return Explainer.of(model, None, is_sparse=is_sparse)
    # Row numbers in options are those of the table to predict for.
    options = replace(Options(**reading), drop_rows=(), keep_rows=())
    with naming_file(background):
        rows = TableReader(Path(background), options, Trained.of(model), with_targets=False).read()
        return Explainer.of(model, input_columns(model, rows, []), is_sparse=False)


def _predictions(model: Model, batch: Batch, request: _Request) -> pl.DataFrame:
    positions = dict.fromkeys(find_columns(request.ids, batch.table.columns))
    id_columns = [batch.verbatim.to_series(j) for j in positions]
    given = model.with_remembered(batch.table, request.extras)
    others = [
        name for name in (*given.values(), request.weight, request.strata) if isinstance(name, str)
    ]
    find_columns(others, batch.table.columns)

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        X = input_columns(model, rows, [*others, *(column.name for column in id_columns)])
        exposure, offset = (
            read_column(as_table(rows), extra)[1] if isinstance(extra, str) else extra
            for extra in given.values()
        )
        outcomes = model.outcomes(X, None, exposure, request.coverage, offset)
        columns = model.target.columns(outcomes)
        if request.times:
            columns |= _curves(model, rows, outcomes, request)
        if request.explainer:
            wanted = request.explainer, X, outcomes.predicted, request.reasons
            columns |= reason_codes(*wanted, terms=request.terms)
        return pl.DataFrame(columns)

    predicted = pl.concat(map(of_rows, batch.table.iter_slices(BATCH_ROWS)))
    if clashes := [column.name for column in id_columns if column.name in predicted.columns]:
        raise ValueError(
            f"The output has its own column {listing(clashes)}. Rename the {named('id')} column."
        )
    id_columns = [series.without(c, [""]) if c.dtype == pl.String else c for c in id_columns]
    return pl.DataFrame([*id_columns, *predicted])


def _curves(
    model: Model, rows: pl.DataFrame, outcomes: Outcomes, request: _Request
) -> dict[str, Any]:
    assert isinstance(model.target, SurvivalTarget)
    assert outcomes.decision_values is not None
    name = request.strata
    strata = read_strata(read_column(as_table(rows), name)[1], rows.height) if name else None
    curves = model.target.survival(outcomes.decision_values[:, None], request.times, strata)
    pairs = zip(request.times, curves.T, strict=True)
    return {f"survival_{time:.12g}": pl.Series(own, nan_to_null=True) for time, own in pairs}


def input_columns(model: Model, table: pl.DataFrame, ids: list[str]) -> pl.DataFrame:
    """A model without column names must not be given the target or the identifiers."""
    if entries := entry_columns(table):
        return table[entries]
    inputs = model.encoding.inputs
    if inputs.names is not None or table.width == inputs.count:
        return table
    others = set(map(by_name(table.columns), [*ids, *(model.target.names or ())]))
    return table[:, [j for j in range(table.width) if j not in others]]


def _on_the_cluster(model: Model, frames: Partitions, request: _Request) -> Generator[pl.DataFrame]:
    model = model.for_predicting(intervals=True)

    def predict(frame: pl.DataFrame) -> tuple[pl.DataFrame, InputWarnings]:
        with deferred_warnings() as input_warnings:
            return _predictions(model, Batch(frame, frame), request), input_warnings

    for table, input_warnings in frames.each(predict, ThreadPool()):
        input_warnings.report()
        yield table


def drift_file(model: Fitted | File, file: Files, **reading: Any) -> pl.DataFrame:
    """Compare a file's columns with those of training, as `minrisk drift` does.

    The file is read in batches, and needs no targets.

    Parameters
    ----------
    model : Regressor, Classifier, Model, str or path
        A fitted model, or its file.
    file : str, path or list of them
        A table as `read_table` takes it, in one file or several, or "-" for standard input. Or
        image files, or a folder of them, which are brought to the model's size and colours.
    **reading
        The options of `read_table`, such as `decimal` or `missing`. For images,
        `skip_unreadable` and `label_depth`.

    Returns
    -------
    polars.DataFrame with a row per input column
        As `drift` gives it.

    Examples
    --------
    >>> import minrisk as mr
    >>> model = mr.fit_file("examples/penguins.csv", "species", hypothesis="linear").model
    >>> drift_file(model, "examples/penguins.csv")["drifted"].any()
    False
    """
    from minrisk.analysis.drift import drift_of_batches  # predicting does without it

    fitted, file = resolve_model(model), as_source(file)
    with naming_file(file):
        if images.are_images_for(fitted, file):
            batches = images.batches_for(fitted, file, reading)
            return drift_of_batches(fitted, (batch.X for batch in batches))
    weights = filter(None, [fitted.roles.get("sample_weight")])
    reader = TableReader(file, Options(**reading), Trained.of(fitted, weights), with_targets=False)
    with naming_file(file):
        tables = (input_columns(fitted, batch.table, []) for batch in reader.batches())
        return drift_of_batches(fitted, tables)
