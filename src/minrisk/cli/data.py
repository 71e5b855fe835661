"""Prepares a file's rows for a model: the target, the task, and columns read as in training."""

from typing import Any

import numpy as np
import polars as pl

from minrisk.arrays import Array
from minrisk.cli.messages import warn
from minrisk.encoding.disguises import disguise, near_twins, reading_remedy
from minrisk.encoding.entries import entry_columns
from minrisk.encoding.labels import Labels
from minrisk.encoding.matching import by_name, find_columns
from minrisk.encoding.spellings import loosely
from minrisk.encoding.table import as_table
from minrisk.encoding.values import factorize
from minrisk.errors import counted, listing
from minrisk.estimators.targets import check_class_count
from minrisk.io.reading.cells import is_empty
from minrisk.losses import LOSSES
from minrisk.partitions import Partitions
from minrisk.threads import Team

# A numeric target is taken as classes only if it has this few values.
MAX_NUMERIC_CLASSES = 2


def split_off_target(
    table: pl.DataFrame, targets: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame, Array]:
    """The other columns and the targets of the rows that have a target, and their positions."""
    X, y, kept = with_targets(table, targets)
    mention_skipped(y.columns, len(kept), table.height)
    return X, y, kept


def with_targets(
    table: pl.DataFrame, targets: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame, Array]:
    targets = [table.columns[j] for j in dict.fromkeys(find_columns(targets, table.columns))]
    if table.width == len(targets):
        raise ValueError("There is no column besides the target.")
    present = np.ones(table.height, dtype=bool)
    for name in targets:
        column = table[name]
        column = column.fill_nan(None) if column.dtype.is_float() else column
        present &= ~is_empty(column).to_numpy()
    rows = table if present.all() else table.filter(present)
    y = rows[:, [table.columns.index(name) for name in targets]]
    return without(rows, targets), y, np.flatnonzero(present)


def mention_skipped(targets: list[str], kept: int, rows: int) -> None:
    if not kept:
        raise ValueError(f"The target {listing(targets)} is missing in every row.")
    if kept < rows:
        warn(f"Skipped {counted(rows - kept, 'row')} with no {listing(targets)}.")


def roles_of_inputs(
    table: pl.DataFrame, y: pl.DataFrame, groups: list[str], **roles: list[str] | None
) -> dict[str, Any]:
    """The reader has already given the target and the groups their roles. They are no inputs."""
    named = {
        role: [table.columns[j] for j in find_columns(given, table.columns)]
        for role, given in roles.items()
    }
    if both := set(named["drop"]) & set(y.columns):
        raise ValueError(f"{both.pop()!r} is the target, so it cannot be dropped.")
    return {
        role: [name for name in names if name not in y.columns + groups]
        for role, names in named.items()
    }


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


def inputs_for(model: Any, table: pl.DataFrame, ids: list[str]) -> pl.DataFrame:
    """A model that goes by position must not be given the target or the identifiers."""
    if listed := entry_columns(table):
        return table[listed]
    if hasattr(model, "feature_names_in_") or table.width == model.n_features_in_:
        return table
    places = map(by_name(table.columns), model.target_names_ or ())
    return without(table, [*ids, *(table.columns[j] for j in places if j >= 0)])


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
        if (
            target.width == 1
            and column.dtype.is_integer()
            and column.n_unique() <= min(30, _most_classes(target))
        ):
            warn(
                f"{column.name!r} has {column.n_unique()} distinct whole numbers, and is taken as "
                "a quantity. If they are classes, pass --task classification."
            )
        return "regression"
    if column.dtype == pl.String and (found := disguise(Labels.of(*_labels_of(column)))):
        stated = (
            reading_remedy(column.name, _labels_of(column)[0], found)
            if found.startswith("numbers")
            else ""
        )
        as_classes = ", or pass --task classification" * (
            column.n_unique() <= _most_classes(target)
        )
        raise ValueError(f"The target {column.name!r} holds {found}{stated}{as_classes}.")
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
    if classes > _most_classes(target):
        other = ", or like a measurement for --task regression" * target.dtypes[0].is_numeric()
        raise ValueError(
            f"The target {name!r} has {classes:,} distinct values in {target.height:,} rows, which "
            f"is too many for classes. It looks like an identifier{other}."
        )
    check_class_count(classes, None)
    labels, codes = _labels_of(target.to_series())
    if twins := near_twins(name, labels):
        warn(twins)
    if lone := [labels[code] for code in np.flatnonzero(np.bincount(codes) == 1)]:
        warn(f"These classes of {name!r} have only one row each: {listing(lone)}.")


def _most_classes(target: pl.DataFrame) -> int:
    return max(20, target.height // 2)


def is_named(name: str, other: str | None) -> bool:
    return other is not None and by_name([name])(other) == 0


def as_target(y: pl.DataFrame) -> pl.DataFrame | pl.Series:
    return y if y.width > 1 else y.to_series()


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


def only_with_targets(frames: Partitions, targets: list[str]) -> Partitions:
    """The rows that have a target, with its columns last."""

    def kept(frame: pl.DataFrame, position: int) -> pl.DataFrame | None:
        X, y, rows = with_targets(frame, targets)
        return X.hstack(y) if len(rows) else None

    return frames.map(kept)


def split_off_streamed_target(frames: Partitions, targets: list[str]) -> tuple[Partitions, Any]:
    """The rows and the target as `score_model` takes them. This counts those that have none."""

    def count(frame: pl.DataFrame) -> tuple[int, int]:
        return len(with_targets(frame, targets)[2]), frame.height

    mention_skipped(targets, *frames.reduce(count, Team()))
    return only_with_targets(frames, targets), as_names(targets)


def as_names(targets: list[str]) -> list[str] | str:
    return targets if len(targets) > 1 else targets[0]
