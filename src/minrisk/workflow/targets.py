"""Takes the target out of a file's rows, and tells the task from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from minrisk.arrays import Array
from minrisk.encoding import as_table
from minrisk.encoding.disguises import disguise, near_twins, reading_remedy
from minrisk.encoding.labels import Labels
from minrisk.encoding.matching import find_columns
from minrisk.encoding.values import factorize
from minrisk.errors import counted, listing, named, option
from minrisk.io.reading.cells import is_empty
from minrisk.losses import LOSSES
from minrisk.partitions import Partitions
from minrisk.targets.class_labels import check_class_count
from minrisk.threads import Team
from minrisk.warning import warn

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
    y = pl.DataFrame(list(map(_words_as_flags, y))) if y.width > 1 else y
    return without(rows, targets), y, np.flatnonzero(present)


def mention_skipped(targets: list[str], kept: int, rows: int) -> None:
    if not kept:
        raise ValueError(f"The target {listing(targets)} is missing in every row.")
    if kept < rows:
        warn(f"Skipped {counted(rows - kept, 'row')} with no {listing(targets)}.")


def without(table: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    # By position, since polars would take a name such as "^a$" or "*" for a pattern.
    return table[:, [j for j, name in enumerate(table.columns) if name not in names]]


def guess_task(target: pl.DataFrame, loss: Any, *, in_words: bool) -> str:
    """A loss that serves one task settles it. Otherwise the target's type does.

    Several targets are quantities, unless some were written `in_words`, as yes and no.
    """
    name = getattr(loss, "name", loss)
    if name in LOSSES and len(LOSSES[name].tasks) == 1:
        return LOSSES[name].tasks[0]
    column = target.to_series()
    if in_words:
        return "classification"
    if target.width > 1 and all(map(_is_yes_or_no, target)):
        warn(
            f"{listing(target.columns)} hold only 0 and 1, and are taken as quantities. If they "
            f"are labels, pass {option('task', 'classification')}."
        )
    if target.width > 1 or (column.dtype.is_numeric() and column.n_unique() > MAX_NUMERIC_CLASSES):
        if (
            target.width == 1
            and column.dtype.is_integer()
            and column.n_unique() <= min(30, _most_classes(target))
        ):
            warn(
                f"{column.name!r} has {column.n_unique()} distinct whole numbers, and is taken as "
                f"a quantity. If they are classes, pass {option('task', 'classification')}."
            )
        return "regression"
    if column.dtype == pl.String and (found := disguise(Labels.of(*_labels_of(column)))):
        stated = (
            reading_remedy(column.name, _labels_of(column)[0], found)
            if found.startswith("numbers")
            else ""
        )
        as_classes = f", or pass {option('task', 'classification')}" * (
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
        if others := [column.name for column in target if not _is_yes_or_no(column)]:
            raise ValueError(
                f"Classification takes one {named('target')}, or several that each hold 0 and 1, "
                f"or yes and no. {listing(others)} cannot be one of those."
            )
        return
    name, classes = target.columns[0], target.n_unique()
    if classes == 1:
        raise ValueError(f"The target {name!r} has only one value, {target.item(0, 0)!r}.")
    if classes > _most_classes(target):
        other = f", or like a measurement for {option('task', 'regression')}"
        other *= target.dtypes[0].is_numeric()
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


def _words_as_flags(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    words = column.cast(pl.String).str.strip_chars().str.to_lowercase()
    is_flag = set(words.unique()) <= {"yes", "no", "true", "false"}
    return words.is_in(["yes", "true"]) if is_flag else column


def _is_yes_or_no(column: pl.Series) -> bool:
    return column.dtype == pl.Boolean or (
        column.dtype.is_numeric() and set(column.unique()) <= {0, 1}
    )


def _most_classes(target: pl.DataFrame) -> int:
    return max(20, target.height // 2)


def listed(names: Sequence[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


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
