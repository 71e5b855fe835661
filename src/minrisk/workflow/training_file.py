"""Reads the table to fit to, and any test table in the same way."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from minrisk.arrays import Array
from minrisk.data import Dataset
from minrisk.encoding import EncoderOptions, Encoding, as_table
from minrisk.encoding.entries import entry_columns
from minrisk.encoding.matching import Inputs, by_name, find_columns
from minrisk.errors import MissingTargetError, counted
from minrisk.io.reading import Options, TableReader, Trained
from minrisk.partitions import Partitions
from minrisk.threads import Team
from minrisk.warning import warn
from minrisk.workflow import columns, targets
from minrisk.workflow.candidates import Candidates
from minrisk.workflow.large_files import Streamer
from minrisk.workflow.survey import FileSurvey, few_rows


@dataclass(frozen=True)
class Roles:
    """What the user says of the columns."""

    drop: list[str]
    nominal: list[str]
    real: list[str]
    date: list[str]
    text: list[str]
    splines: list[str]
    ordinal: dict[str, Sequence[Any]]
    max_levels: int | None
    max_words: int | None
    group: str | None
    time: str | None

    def for_reading(self) -> dict[str, Any]:
        """A dropped column is left as text, so that nothing in it can stop the reading."""
        unread = [n for n in self.drop if self.time is None or by_name([n])(self.time) != 0]
        text = [*unread, *self.text, *self.ordinal]
        return {"real": self.real, "date": self.date, "nominal": self.nominal, "text": text}

    def for_encoding(
        self, names: list[str], target: list[str], groups: list[str]
    ) -> dict[str, Any]:
        """The reader has given the target and the groups their roles. They are no inputs."""
        roles = ("drop", "nominal", "real", "text", "splines")
        found = {
            role: [names[j] for j in find_columns(getattr(self, role), names)] for role in roles
        }
        if both := set(found["drop"]) & set(target):
            raise ValueError(f"{both.pop()!r} is the target, so it cannot be dropped.")
        inputs = {
            role: [n for n in some if n not in target + groups] for role, some in found.items()
        }
        limits = {"max_levels": self.max_levels, "max_words": self.max_words}
        return inputs | {"ordinal": self.ordinal} | {name: n for name, n in limits.items() if n}


@dataclass(frozen=True)
class TrainingFile:
    """`X` and `y` are as `evaluate` takes them: frames, or partitions and names.

    `encoder_roles` are arguments for the encoder, or None for sparse rows, which take none.
    """

    X: Any
    y: Any
    survey: FileSurvey
    task: str
    roles: Roles
    encoder_roles: dict[str, Any] | None
    described: list[dict[str, Any]]
    skipped_rows: int
    conventions: dict[str, Any]
    # Those of the rows that have a target, in the test table if there is one.
    positions: Array
    test: tuple[Any, Any] | None = None

    @classmethod
    def read(
        cls,
        file: Path,
        reading: dict[str, Any],
        target: list[str],
        roles: Roles,
        candidates: Candidates,
        streamer: Streamer | None,
        say: Callable[[str], None],
    ) -> TrainingFile:
        """With a `streamer`, the file is read in parts."""
        reader = TableReader(file, Options(**reading, **roles.for_reading(), targets=target))
        frames = streamer and streamer.frames(file, reader)
        table = next(frames.each(pl.DataFrame.clear, Team())) if frames else reader.read()
        is_sparse = bool(entry_columns(table))
        if not (target or is_sparse):
            raise MissingTargetError("Name the column to predict.")
        X, y, kept = targets.with_targets(table, target or table.columns[:1])
        names, skipped = y.columns, table.height - X.height
        groups = [X.columns[j] for j in find_columns(roles.group, X.columns)]
        find_columns(roles.time, X.columns)
        stated = roles.for_encoding(table.columns, names, groups)
        if is_sparse and any(stated.values()):
            raise ValueError("Sparse rows are used as they are: their columns take no roles.")
        options = EncoderOptions(**stated)
        if frames and streamer:
            say("The table is streamed in parts.")
            frames, team = frames.held(), streamer.team()
            survey, skipped = FileSurvey.of_parts(frames, names, groups, options, team)
            frames = targets.only_with_targets(frames, names)
            X, y, _ = targets.with_targets(few_rows(frames, survey.rows, team), names)
            task = _checked_task(survey.y, candidates, table)
        else:
            targets.mention_skipped(names, X.height, table.height)
            task, inputs = _checked_task(y, candidates, table), targets.without(X, groups)
            encoding = None if is_sparse else options.learn(as_table(inputs), np.ones(X.height))
            survey = FileSurvey(X.height, y, encoding, np.array(inputs.null_count().row(0)))
        say(f"Read {counted(survey.rows, 'row')} for {task}.")
        described, fixed = [], None
        if survey.encoding:
            found = survey.encoding.described
            say(columns.format_columns(described := columns.describe(found, survey.gaps.tolist())))
            for text in columns.leakage(found, targets.without(X, groups), y, task):
                warn(text)
            fixed = stated | columns.fixed_roles(found)
        rows, to = (frames, targets.as_names(names)) if frames else (X, targets.as_target(y))
        return cls(
            rows, to, survey, task, roles, fixed, described, skipped, reader.to_remember(), kept
        )

    def rows(self, seed: int = 0) -> Dataset:
        return Dataset.of(self.X, self.y, seed=seed, groups=self.roles.group, time=self.roles.time)

    def with_test(
        self, file: Path, reading: dict[str, Any], streamer: Streamer | None
    ) -> TrainingFile:
        """Before any fit, so that a fault in it costs no time."""
        names, y, time = self.survey.y.columns, self.survey.y, self.roles.time
        encoding = self.survey.encoding or Encoding(Inputs.of(as_table(self.X)))
        is_one_class = self.task == "classification" and y.width == 1
        labels = y.to_series().unique().to_numpy() if is_one_class else None
        options = replace(Options(**reading), drop_rows=(), keep_rows=())
        if time is not None:
            is_number = self.X.dtypes[find_columns(time, self.X.columns)[0]].is_numeric()
            options = replace(options, **{"real" if is_number else "date": [time]})  # type: ignore[arg-type]
        reader = TableReader(file, options, Trained(encoding, names, labels, self.conventions))
        test: tuple[Partitions, Any] | None = None
        with _without_advice_on_rows():
            if streamer and streamer.is_needed(file):
                test = targets.split_off_streamed_target(streamer.frames(file, reader), names)
            table = next(test[0].each(pl.DataFrame.head, Team())) if test else reader.read()
        X, y, kept = targets.split_off_target(table, names)
        if self.task == "regression":
            targets.check_target(y, self.task)
        if self.survey.encoding:
            encoding.locate(as_table(X))
        find_columns(self.roles.group, X.columns)
        return replace(self, test=test or (X, targets.as_target(y)), positions=kept)


@contextmanager
def _without_advice_on_rows() -> Iterator[None]:
    """For the test table. Following such advice would take rows from the training table."""
    try:
        yield
    except ValueError as error:
        sentences = re.split(r"(?<=\.) (?=[A-Z])", str(error))
        kept = [s for s in sentences if not re.search("(drop|keep)[-_]rows|header[-_]row", s)]
        if kept == sentences:
            raise
        remedy = "Correct this file, since row numbers in options are those of the training file."
        raise ValueError(" ".join([*kept, remedy])) from None


def _checked_task(y: pl.DataFrame, candidates: Candidates, table: pl.DataFrame) -> str:
    in_words = any(table.schema[column.name] != column.dtype for column in y)
    loss = candidates.arguments.get("loss")
    task = candidates.task or targets.guess_task(y, loss, in_words=in_words and y.width > 1)
    targets.check_target(y, task)
    return task
