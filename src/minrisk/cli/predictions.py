"""Lays out predictions as a table."""

from typing import Any

import polars as pl

import minrisk as mr

# A spreadsheet runs a cell that starts with one of these as a formula, unless it is just a number.
FORMULA = r"^[=+\-@\t\r]"
NUMBER = r"^[-+]?[0-9]+(\.[0-9]+)?$"


def prediction_table(model: Any, table: pl.DataFrame) -> pl.DataFrame:
    predicted = model.predict(table)
    if isinstance(model, mr.Regressor):
        columns = predicted.reshape(len(predicted), -1).T
        if len(columns) == 1:
            return pl.DataFrame({"prediction": columns[0]})
        names = model.target_names_ or range(len(columns))
        return pl.DataFrame({f"prediction_{n}": c for n, c in zip(names, columns, strict=True)})

    result = {"prediction": pl.Series(predicted.tolist(), strict=False)}
    if hasattr(model, "predict_proba"):
        labels = pl.Series(model.classes_.tolist(), strict=False).cast(pl.String)
        for name, column in zip(labels, model.predict_proba(table).T, strict=True):
            result[f"probability_{name}"] = pl.Series(column)
    return pl.DataFrame(result)


def to_csv(table: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    text = pl.col(pl.String)
    risky = text.str.contains(FORMULA) & ~text.str.contains(NUMBER)
    guarded = pl.when(risky).then("'" + text).otherwise(text).name.keep()
    return table.with_columns(guarded).write_csv().encode()
