"""Reads the table of `minrisk fit`, and any test table in the same way."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
from typer import BadParameter

import minrisk as mr
from minrisk.arrays import Array
from minrisk.cli import columns, data
from minrisk.cli.candidates import Choices, parse_orders
from minrisk.cli.fit_options import Roles, Scoring, Task
from minrisk.cli.large_files import Streamer
from minrisk.cli.messages import notice, plain_errors
from minrisk.cli.survey import Survey, announce_columns, few_rows, warn_of_leakage
from minrisk.encoding import as_table
from minrisk.encoding.columns import LEFT_OUT
from minrisk.encoding.entries import entry_columns
from minrisk.encoding.matching import find_columns, locate_columns
from minrisk.estimators.evaluation.sample import Sample
from minrisk.io.reading import Options, TableReader
from minrisk.partitions import Partitions
from minrisk.threads import Team


@dataclass(frozen=True)
class TrainingFile:
    """`X` and `y` are as `evaluate` takes them: frames, or partitions and names.

    `roles` are arguments for the encoder, or None for sparse rows, which take none.
    """

    X: Any
    y: Any
    survey: Survey
    task: str
    roles: dict[str, Any] | None
    described: list[dict[str, Any]]
    skipped_rows: int
    spelling: dict[str, Any]
    # Those of the rows that have a target, in the test table if there is one.
    positions: Array
    test: tuple[Any, Any] | None = None

    @classmethod
    def read(
        cls,
        file: Path,
        reading: dict[str, Any],
        target: list[str] | None,
        stated: Roles,
        scoring: Scoring,
        choices: Choices,
        streamer: Streamer | None,
        warnings: list[str],
    ) -> TrainingFile:
        """With a `streamer`, the file is read in parts."""
        with plain_errors(shown=warnings):
            orders = parse_orders(stated.ordinal or [])
            unread = [name for name in stated.drop or [] if not data.is_named(name, scoring.time)]
            typed: dict[str, Any] = {"real": stated.real, "date": stated.date, "targets": target}
            typed |= {"nominal": stated.nominal, "text": [*unread, *(stated.text or []), *orders]}
            reader = TableReader(file, Options(**reading, **typed))
            frames = streamer and streamer.frames(file, reader)
            table = next(frames.each(pl.DataFrame.clear, Team())) if frames else reader.read()
        is_sparse = bool(entry_columns(table))
        if not (target or is_sparse):
            raise BadParameter("Name the column to predict.", param_hint="--target")

        with plain_errors(file, warnings):
            X, y, kept = data.with_targets(table, target or table.columns[:1])
            targets, skipped = y.columns, table.height - X.height
            groups = [X.columns[j] for j in find_columns(scoring.group, X.columns)]
            find_columns(scoring.time, X.columns)
            named = {"drop": stated.drop, "nominal": stated.nominal, "real": stated.real}
            named |= {"text": stated.text, "splines": stated.spline}
            roles: dict[str, Any] = data.roles_of_inputs(table, y, groups, **named)
            limits = {"max_levels": stated.max_levels, "max_words": stated.max_words}
            roles |= {"ordinal": orders} | {name: n for name, n in limits.items() if n}
            if is_sparse and any(roles.values()):
                raise ValueError("Sparse rows are used as they are: their columns take no roles.")
            if frames and streamer:
                notice("The table is streamed in parts.")
                survey, skipped = Survey.of_parts(
                    frames := frames.held(), targets, groups, roles, streamer.team()
                )
                frames = data.only_with_targets(frames, targets)
                X, y, _ = data.with_targets(few_rows(frames, survey.rows, streamer.team()), targets)
                task = _checked_task(survey.y, choices)
            else:
                data.mention_skipped(targets, X.height, table.height)
                task, inputs = _checked_task(y, choices), data.without(X, groups)
                encoder = None if is_sparse else mr.TableEncoder(**roles).fit(inputs)
                survey = Survey(X.height, y, encoder, np.array(inputs.null_count().row(0)))
            described, fixed = announce_columns(survey, task), None
            if survey.encoder:
                warn_of_leakage(survey.encoder.columns_, data.without(X, groups), y, task)
                fixed = roles | columns.fixed_roles(survey.encoder.columns_)
        rows, to = (frames, data.as_names(targets)) if frames else (X, data.as_target(y))
        found = cls(rows, to, survey, task, fixed, described, skipped, reader.to_remember(), kept)
        if scoring.test is None:
            return found
        with plain_errors(scoring.test, warnings), _without_advice_on_rows():
            return found._with_test(scoring, reading, streamer)

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.X, Partitions)

    def sample(self, scoring: Scoring) -> Sample:
        return Sample.of(self.X, self.y, groups=scoring.group, time=scoring.time)

    def numbered(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """With each `row` counted from 1 among all the table's rows."""
        return predictions.with_columns(row=self.positions[predictions["row"].to_numpy()] + 1)

    def _with_test(
        self, scoring: Scoring, reading: dict[str, Any], streamer: Streamer | None
    ) -> TrainingFile:
        """Before any fit, so that a fault in it costs no time."""
        assert scoring.test is not None
        encoder, targets = self.survey.encoder, self.survey.y.columns
        trained = SimpleNamespace(encoder_=encoder, reading_=self.spelling, target_names_=targets)
        trained.n_features_in_ = encoder.n_features_in_ if encoder else as_table(self.X).shape[1]
        if encoder:
            trained.feature_names_in_ = encoder.feature_names_in_
        if self.task == Task.classification:
            trained.classes_ = self.survey.y.to_series().unique().to_numpy()
        options = replace(Options(**reading), drop_rows=(), keep_rows=())
        if scoring.time is not None:
            is_number = self.X.dtypes[find_columns(scoring.time, self.X.columns)[0]].is_numeric()
            options = replace(options, **{"real" if is_number else "date": [scoring.time]})  # type: ignore[arg-type]
        reader = TableReader(scoring.test, options, trained)
        test = None
        if streamer and streamer.is_needed(scoring.test):
            test = data.split_off_streamed_target(streamer.frames(scoring.test, reader), targets)
        table = next(test[0].each(pl.DataFrame.head, Team())) if test else reader.read()
        X, y, kept = data.split_off_target(table, targets)
        if self.task == Task.regression:
            data.check_target(y, self.task)
        if encoder:
            unused = [j for j, column in enumerate(encoder.columns_) if column.kind in LEFT_OUT]
            locate_columns(encoder, as_table(X), unused)
        find_columns(scoring.group, X.columns)
        return replace(self, test=test or (X, data.as_target(y)), positions=kept)


@contextmanager
def _without_advice_on_rows() -> Iterator[None]:
    """For the test table. Following such advice would take rows from the training table."""
    try:
        yield
    except ValueError as error:
        sentences = re.split(r"(?<=\.) (?=[A-Z])", str(error))
        kept = [s for s in sentences if not re.search("--(drop-rows|keep-rows|header-row)", s)]
        if kept == sentences:
            raise
        remedy = "Correct this file, since row numbers in options are those of the training file."
        raise ValueError(" ".join([*kept, remedy])) from None


def _checked_task(y: pl.DataFrame, choices: Choices) -> str:
    task = choices.task or data.guess_task(y, choices.loss)
    data.check_target(y, task)
    return task
