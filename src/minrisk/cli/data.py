"""Prepares a file's rows for a model: the target, the task, and columns read as in training."""

from typing import Any

import numpy as np
import polars as pl

from minrisk.arrays import Array
from minrisk.cli.messages import notice
from minrisk.encoding.disguises import disguise, near_twins
from minrisk.encoding.matching import find_columns
from minrisk.encoding.table import as_table
from minrisk.encoding.values import factorize, label_of, loosely
from minrisk.errors import counted, listing
from minrisk.losses import LOSSES

# A numeric target is taken as classes only if it has this few values.
MAX_NUMERIC_CLASSES = 2
MAX_CLASSES = 1000


def split_off_target(table: pl.DataFrame, targets: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The other columns and the targets, of the rows that have a target."""
    targets = [table.columns[j] for j in dict.fromkeys(find_columns(targets, table.columns))]
    if table.width == len(targets):
        raise ValueError("There is no column besides the target.")
    present = np.ones(table.height, dtype=bool)
    for name in targets:
        column = table[name]
        present &= (
            (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null().to_numpy()
        )
    if not present.any():
        raise ValueError(f"The target {listing(targets)} is missing in every row.")
    if not present.all():
        notice(f"Skipped {counted(int((~present).sum()), 'row')} with no {listing(targets)}.")
    rows = table.filter(present)
    return without(rows, targets), rows[:, [table.columns.index(name) for name in targets]]


def targets_to_score(model: Any, given: list[str] | None) -> list[str]:
    """The columns of true values, in the order of the model's outputs."""
    trained: list[str] | None = model.target_names_
    if not given:
        if not trained:
            raise ValueError("The model does not know its target's name. Pass --target.")
        return trained
    if trained and len(given) != len(trained):
        raise ValueError(f"The model predicts {listing(trained)}. Pass one --target for each.")
    same = trained and set(map(loosely, given)) == set(map(loosely, trained))
    return trained if trained and same else given


def without(table: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    # By position, since polars would take a name such as "^a$" or "*" for a pattern.
    return table[:, [j for j, name in enumerate(table.columns) if name not in names]]


def guess_task(target: pl.DataFrame, loss: Any) -> str:
    """A loss that serves one task settles it. Otherwise the target's type does."""

    name = getattr(loss, "name", loss)
    if name in LOSSES and len(LOSSES[name].tasks) == 1:
        return LOSSES[name].tasks[0]
    column = target.to_series()
    if target.width > 1 or (column.dtype.is_numeric() and column.n_unique() > MAX_NUMERIC_CLASSES):
        if target.width == 1 and column.dtype.is_integer() and column.n_unique() <= 30:
            notice(
                f"{column.name!r} has {column.n_unique()} distinct whole numbers, and is taken as "
                "a quantity. If they are classes, pass --task classification."
            )
        return "regression"
    if column.dtype == pl.String and (found := disguise(*_labels_of(column))):
        raise ValueError(
            f"The target {column.name!r} holds {found}, or pass --task classification."
        )
    return "classification"


def check_target(target: pl.DataFrame, task: str) -> None:
    if task == "regression":
        for column in target:
            _require_numbers(column)
        return
    if target.width > 1:
        raise ValueError("Classification takes one --target.")
    name, classes = target.columns[0], target.n_unique()
    if classes == 1:
        raise ValueError(f"The target {name!r} has only one value, {target.item(0, 0)!r}.")
    if classes > MAX_CLASSES or classes > max(20, target.height / 2):
        raise ValueError(
            f"The target {name!r} has {classes:,} distinct values in {target.height:,} rows, which "
            "is too many for classes. It looks like an identifier or a measurement."
        )
    labels, codes = _labels_of(target.to_series())
    if twins := near_twins(name, labels):
        notice(f"warning: {twins}")
    if lone := [labels[code] for code in np.flatnonzero(np.bincount(codes) == 1)]:
        notice(f"warning: These classes of {name!r} have only one row each: {listing(lone)}.")


def class_positions(labels: pl.Series, classes: Array) -> Array:
    """Each label's position among the classes, or -1. Letter case counts only where it must."""
    exact = {label_of(label): position for position, label in enumerate(classes.tolist())}
    loose = {loosely(label): position for label, position in exact.items()}
    known = exact if len(loose) < len(exact) else exact | loose
    cells = labels.to_list()
    found = {cell: label_of(cell) for cell in set(cells)}
    positions = {
        cell: known.get(text, known.get(loosely(text), -1)) for cell, text in found.items()
    }
    return np.array([positions[cell] for cell in cells])


def _require_numbers(column: pl.Series) -> None:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        if not column.cast(pl.Float64).is_finite().all():
            raise ValueError(f"The target {column.name!r} holds infinity.")
        return
    if column.dtype.is_temporal() or column.dtype.is_nested():
        raise ValueError(f"The target {column.name!r} must hold numbers, not {column.dtype}.")
    text = column.cast(pl.String)
    words = text.filter(text.cast(pl.Float64, strict=False).is_null()).unique(maintain_order=True)
    if len(words):
        raise ValueError(
            f"The target {column.name!r} must hold plain numbers for regression, but has "
            f"{listing(words, 3)}."
        )


def _labels_of(column: pl.Series) -> tuple[list[str], Array]:
    return factorize(as_table(column.to_frame()), 0)
