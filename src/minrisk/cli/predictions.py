"""Lays out predictions as a table."""

from typing import Any

import numpy as np
import polars as pl

import minrisk as mr
from minrisk.cli.data import inputs_for
from minrisk.encoding.matching import find_columns
from minrisk.errors import listing
from minrisk.io.reading.labels import without
from minrisk.io.reading.reader import Batch

# Rows are predicted this many at a time, since a column may be encoded as hundreds.
ROWS = 20_000


def prediction_table(model: Any, batch: Batch, ids: list[str]) -> pl.DataFrame:
    """The `ids` come first, as the file has them."""
    places = dict.fromkeys(find_columns(ids, batch.table.columns))
    carried = [batch.verbatim.to_series(j) for j in places]
    X = inputs_for(model, batch.table, [column.name for column in carried])
    predicted = pl.concat(_predictions(model, rows) for rows in X.iter_slices(ROWS))
    if clashes := [column.name for column in carried if column.name in predicted.columns]:
        raise ValueError(
            f"The output has its own column {listing(clashes)}. Rename the --id column."
        )
    carried = [without(column, [""]) if column.dtype == pl.String else column for column in carried]
    return pl.DataFrame([*carried, *predicted])


def _predictions(model: Any, X: pl.DataFrame) -> pl.DataFrame:
    if isinstance(model, mr.Regressor):
        columns = model.predict(X).reshape(X.height, -1).T
        if len(columns) == 1:
            return pl.DataFrame({"prediction": columns[0]})
        names = model.target_names_ or range(len(columns))
        return pl.DataFrame({f"prediction_{n}": c for n, c in zip(names, columns, strict=True)})

    scores, classes = model.decision_function(X), pl.Series(model.classes_.tolist(), strict=False)
    result = {"prediction": classes.gather(model._positions(scores))}
    if hasattr(model, "predict_proba"):
        probabilities = np.exp(model._log_probabilities(scores))
        for name, column in zip(classes.cast(pl.String), probabilities.T, strict=True):
            result[f"probability_{name}"] = pl.Series(column)
    return pl.DataFrame(result)
