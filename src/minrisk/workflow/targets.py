"""A file's target: takes it out of the rows, tells the task from it, and checks it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from minrisk.analysis.evaluation.censoring import censoring_notice
from minrisk.io.tables.cells import is_empty
from minrisk.io.tables.columns.series import as_truth
from minrisk.losses import LOSSES
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted, listing, named, option
from minrisk.runtime.partitions import Partitions
from minrisk.runtime.threads import ThreadPool
from minrisk.runtime.warning import warn
from minrisk.tables.encoding import as_table
from minrisk.tables.encoding.guessing import mistyped_text
from minrisk.tables.encoding.label_counts import LabelCounts
from minrisk.tables.frames.matching import find_columns
from minrisk.tables.frames.values import factorize
from minrisk.tables.parsing.categories import describe_near_duplicates
from minrisk.targets.class_labels import check_class_count

# Of a streamed table, this many rows are searched for target leakage.
SAMPLE_ROWS = 5000
# A numeric target is taken as classes only if it has this few values.
MAX_NUMERIC_CLASSES = 2
# Up to this many whole numbers that repeat may be the codes of classes.
MAX_CLASS_CODES = 30
# These losses serve both tasks, but settle which one several whole numbers mean.
TASK_OF_INTEGER_TARGET = {"squared": "regression", "logistic": "classification"}


@dataclass(frozen=True)
class LabelledRows:
    """The rows of a table that have a target, with their `positions` in it.

    If they are streamed, `frames` has them all, and `X` and `y` only a sample. If they are
    images, `X` is their array, and they have `files`.
    """

    X: Any
    y: pl.DataFrame
    positions: Array
    frames: Partitions | None = None
    files: list[str] | None = None

    @classmethod
    def of(cls, table: pl.DataFrame, targets: list[str]) -> Self:
        y = table[:, list(dict.fromkeys(find_columns(targets, table.columns)))]
        if y.width == table.width:
            raise ValueError("There is no column besides the target.")
        gaps = (is_empty(c.fill_nan(None) if c.dtype.is_float() else c).to_numpy() for c in y)
        X, present = drop_columns(table, y.columns), ~np.any(list(gaps), axis=0)
        if not present.all():
            X, y = X.filter(present), y.filter(present)
        y = pl.DataFrame(list(map(as_truth, y))) if y.width > 1 else y
        return cls(X, y, np.flatnonzero(present))

    @classmethod
    def of_file(cls, table: pl.DataFrame | Partitions, targets: list[str]) -> Self:
        """From all of a file's rows, with a warning about those that are skipped."""
        if isinstance(table, pl.DataFrame):
            rows = cls.of(table, targets)
            warn_of_skipped_rows(rows.y.columns, rows.y.height, table.height)
            return rows
        counts = table.reduce(
            lambda frame: (cls.of(frame, targets).y.height, frame.height), ThreadPool()
        )
        warn_of_skipped_rows(targets, *counts)
        frames = _only_labelled(table, targets)
        sample = next(frames.each(pl.DataFrame.head, ThreadPool()))
        return replace(cls.of(sample, targets), frames=frames)

    @classmethod
    def streamed(cls, parts: Partitions, targets: list[str], count: int, pool: ThreadPool) -> Self:
        """`X` and `y` are spread over all the `count` rows that have a target."""
        frames, step = _only_labelled(parts, targets), -(-count // SAMPLE_ROWS)
        sample = frames.each(lambda frame: frame.gather_every(step), pool)
        return replace(cls.of(pl.concat(sample, how="vertical_relaxed"), targets), frames=frames)

    @property
    def pair(self) -> tuple[Any, Any]:
        """X and y as `evaluate` takes them."""
        names = self.y.columns
        if self.frames:
            return self.frames, names if len(names) > 1 else names[0]
        return self.X, self.y if len(names) > 1 else self.y.to_series()


def _only_labelled(frames: Partitions, targets: list[str]) -> Partitions:
    def labelled(frame: pl.DataFrame, position: int) -> pl.DataFrame | None:
        rows = LabelledRows.of(frame, targets)
        return rows.X.hstack(rows.y) if rows.y.height else None

    return frames.map(labelled)


def warn_of_skipped_rows(targets: list[str], kept: int, rows: int) -> None:
    if not kept:
        raise ValueError(f"The target {listing(targets)} is missing in every row.")
    if kept < rows:
        warn(f"Skipped {counted(rows - kept, 'row')} with no {listing(targets)}.")


def drop_columns(table: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    # By position, since polars would take a name such as "^a$" or "*" for a pattern.
    return table[:, [j for j, name in enumerate(table.columns) if name not in names]]


def stated_task(task: str, arguments: dict[str, Any], *, has_event: bool) -> str:
    """The task, if the user names it or the estimator's `arguments` serve only one."""
    if task not in ("auto", "regression", "classification"):
        raise ValueError(f"task must be 'auto', 'regression' or 'classification', not {task!r}.")
    if has_event and task != "auto":
        raise ValueError(f"{named('event')} asks for a survival model, so give no {named('task')}.")
    task = "survival" if has_event else task
    if arguments.keys() & {"class_weight", "threshold"}:
        if task in ("regression", "survival"):
            raise ValueError(f"{named('balanced')} and thresholds are for classification.")
        return "classification"
    if task != "auto":
        return task
    loss: Any = arguments.get("loss")
    known = LOSSES.get(getattr(loss, "name", loss))
    return known.tasks[0] if known and len(known.tasks) == 1 else "auto"


def refuse_censored_times(rows: LabelledRows) -> None:
    """For a task that would be guessed."""
    column = rows.y.to_series()
    is_quantity = column.dtype.is_numeric() and column.n_unique() > MAX_NUMERIC_CLASSES
    if is_quantity and (notice := censoring_notice(as_table(rows.X), rows.y.columns)):
        raise ValueError(f"{notice} Otherwise give {option('task', 'regression')}.")


def guess_task(target: pl.DataFrame, table: pl.DataFrame, loss: Any = None) -> str:
    """By the target's type. A few distinct whole numbers suit both tasks, so the user is asked.

    Several targets are labels if all hold 0 and 1, or if the `table` has any as yes and no.
    """
    if target.width > 1:
        has_words = any(one.dtype == pl.Boolean != table.schema[one.name] for one in target)
        return "classification" if has_words or all(map(_is_binary, target)) else "regression"
    column, values = target.to_series(), target.to_series().n_unique()
    as_classes = option("task", "classification")
    if column.dtype.is_numeric() and values > MAX_NUMERIC_CLASSES:
        is_few = values <= min(MAX_CLASS_CODES, target.height / 2)
        if not (is_few and (column.cast(pl.Float64) % 1 == 0).all()):
            return "regression"
        if isinstance(name := getattr(loss, "name", loss), str) and name in TASK_OF_INTEGER_TARGET:
            return TASK_OF_INTEGER_TARGET[name]
        raise ValueError(
            f"The target {column.name!r} has {values} distinct whole numbers. Pass {as_classes} "
            f"if they are classes, or {option('task', 'regression')} if they are a quantity."
        )
    counts = LabelCounts.of(*_labels_of(column)) if column.dtype == pl.String else None
    if counts is not None and (found := mistyped_text(column.name, counts)):
        found += f", or pass {as_classes}" * (values <= _max_classes(target))
        raise ValueError(f"The target {column.name!r} holds {found}.")
    return "classification"


def check_target(target: pl.DataFrame, task: str) -> None:
    if task == "regression":
        for column in target:
            _require_numbers(column)
        return
    if target.width > 1:
        if others := [column.name for column in target if not _is_binary(column)]:
            raise ValueError(
                f"Classification takes one {named('target')}, or several that each hold 0 and 1, "
                f"or yes and no. {listing(others)} cannot be one of those."
            )
        return
    name, classes = target.columns[0], target.n_unique()
    if classes == 1:
        raise ValueError(f"The target {name!r} has only one value, {target.item(0, 0)!r}.")
    if classes > _max_classes(target):
        other = f", or like a measurement for {option('task', 'regression')}"
        other *= target.dtypes[0].is_numeric()
        raise ValueError(
            f"The target {name!r} has {classes:,} distinct values in {target.height:,} rows, which "
            f"is too many for classes. It looks like an identifier{other}."
        )
    check_class_count(classes, None)
    labels, codes = _labels_of(target.to_series())
    if twins := describe_near_duplicates(name, labels):
        warn(twins)
    if singletons := [labels[code] for code in np.flatnonzero(np.bincount(codes) == 1)]:
        warn(f"These classes of {name!r} have only one row each: {listing(singletons)}.")


def _is_binary(column: pl.Series) -> bool:
    has_numbers = column.dtype.is_numeric() or column.dtype == pl.Boolean
    return has_numbers and set(column.unique()) <= {0, 1}


def _max_classes(target: pl.DataFrame) -> int:
    return max(20, target.height // 2)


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
