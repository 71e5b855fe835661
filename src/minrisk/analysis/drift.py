"""Data drift (covariate shift) by column, as a table. The tests are in `minrisk.tables.drift`."""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import polars as pl

from minrisk.model import Fitted, Model, as_model
from minrisk.tables.drift.images import watched_columns
from minrisk.tables.drift.shifts import MODERATE_SHIFT, Shifts
from minrisk.tables.encoding.columns import LEFT_OUT

NO_PROFILE = (
    "This model has no summary of its training rows: it was saved by an earlier release, or fitted "
    "to sparse rows, with partial_fit, or to a stream without an encoder."
)


def drift(model: Fitted, X: Any, **fit_arguments: Any) -> pl.DataFrame:
    """How far each input column has moved from its spread in training.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted model.
    X : frame or array of shape (n_rows, n_columns)
        New rows, in memory. They need no targets. `drift_file` takes a file of any size.
    **fit_arguments
        The rows' `sample_weight` or `groups`, by default the columns that the model remembers.

    Returns
    -------
    polars.DataFrame with a row per input column
        `shift`, from 0 to 1, is the most that any range of values or set of levels has changed its
        share of the rows. A `column` has `drifted` if that is 0.1 or more and beyond chance, and
        `change` then says how. A column that the model leaves out has no shift. Images are
        compared by their brightness or colours, their contrast and their detail.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X = np.random.default_rng(0).gamma(2, size=(1000, 2))
    >>> model = Regressor().fit(X[:500], X[:500].sum(axis=1))
    >>> drift(model, X[500:] / [12, 1])["column", "drifted"].rows()
    [('x0', True), ('x1', False)]
    """
    return drift_of_batches(as_model(model), [X], **fit_arguments)


def drift_of_batches(model: Model, batches: Iterable[Any], **extras: Any) -> pl.DataFrame:
    encoding, absent = watched_columns(model.encoding), set[str]()
    names = encoding.inputs.labels
    if (profile := model.profile) is None:
        raise ValueError(f"{NO_PROFILE} Fit it again to measure drift.")

    def shifts_of(X: Any) -> Shifts:
        given = model.encoding.table(X)
        if (table := model.with_unused_columns(given)) is not given:
            absent.update(table.names[given.shape[1] :] if table.names else ())
        return model.shifts(profile, table, **extras)

    shifts = reduce(add, map(shifts_of, batches))
    is_measured = np.array([name not in absent for name in names])
    is_measured[encoding.of_kinds(*LEFT_OUT)] = False
    drifted = shifts.from_size(MODERATE_SHIFT) & is_measured
    changes = [shifts.describe(j) if has_drifted else None for j, has_drifted in enumerate(drifted)]
    columns = {"column": list(names), "shift": np.where(is_measured, shifts.measured[0], np.nan)}
    columns |= {"drifted": drifted, "change": pl.Series(changes, dtype=pl.String)}
    return pl.DataFrame(columns, nan_to_null=True)
