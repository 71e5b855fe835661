"""Reads the table of `minrisk fit`, and any test table in the same way."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import polars as pl
from typer import BadParameter

from minrisk.arrays import Array
from minrisk.cli import columns, data
from minrisk.cli.candidates import Choices, parse_orders
from minrisk.cli.fit_options import Roles, Scoring, Task
from minrisk.cli.messages import notice, plain_errors
from minrisk.encoding import as_table
from minrisk.encoding.columns import LEFT_OUT
from minrisk.encoding.entries import entry_columns
from minrisk.encoding.matching import find_columns, locate_columns
from minrisk.errors import counted
from minrisk.estimators.evaluation.sample import Sample
from minrisk.io.reading import Options, TableReader


@dataclass(frozen=True)
class TrainingFile:
    """`roles` are arguments for the encoder, or None for sparse rows, which take none."""

    X: pl.DataFrame
    y: pl.DataFrame
    task: str
    roles: dict[str, Any] | None
    described: list[dict[str, Any]]
    skipped_rows: int
    spelling: dict[str, Any]
    # Those of the rows that have a target, in the test table if there is one.
    positions: Array
    test: tuple[pl.DataFrame, Any] | None = None

    @classmethod
    def read(
        cls,
        file: Path,
        reading: dict[str, Any],
        target: list[str] | None,
        stated: Roles,
        scoring: Scoring,
        choices: Choices,
        warnings: list[str],
    ) -> TrainingFile:
        with plain_errors(shown=warnings):
            orders = parse_orders(stated.ordinal or [])
            unread = [name for name in stated.drop or [] if not data.is_named(name, scoring.time)]
            typed: dict[str, Any] = {"real": stated.real, "date": stated.date}
            typed |= {"nominal": stated.nominal, "targets": target}
            verbatim = [*unread, *(stated.text or []), *orders]
            reader = TableReader(file, Options(**reading, **typed, text=verbatim))
            table = reader.read()
        is_sparse = bool(entry_columns(table))
        if not (target or is_sparse):
            raise BadParameter("Name the column to predict.", param_hint="--target")

        with plain_errors(file, warnings):
            X, y, kept = data.split_off_target(table, target or table.columns[:1])
            task = choices.task or data.guess_task(y, choices.loss)
            data.check_target(y, task)
            notice(f"Read {counted(X.height, 'row')} for {task}.")
            groups = [X.columns[j] for j in find_columns(scoring.group, X.columns)]
            find_columns(scoring.time, X.columns)
            named = {"drop": stated.drop, "nominal": stated.nominal, "real": stated.real}
            named |= {"text": stated.text, "splines": stated.spline}
            roles = data.roles_of_inputs(table, y, groups, **named) | {"ordinal": orders}
            found = cls(X, y, task, None, [], table.height - X.height, reader.to_remember(), kept)
            encoder = None
            if is_sparse and any(roles.values()):
                raise ValueError("Sparse rows are used as they are: their columns take no roles.")
            if not is_sparse:
                encoder, roles = columns.survey(inputs := data.without(X, groups), roles)
                notice(
                    columns.format_columns(described := columns.describe(encoder.columns_, inputs))
                )
                columns.warn_of_leakage(
                    encoder.columns_, inputs, y, by_class=task != Task.regression
                )
                found = replace(found, roles=roles, described=described)
        if scoring.test is None:
            return found
        with plain_errors(scoring.test, warnings):
            return found._with_test(scoring, reading, encoder)

    def sample(self, scoring: Scoring) -> Sample:
        return Sample.of(self.X, data.as_target(self.y), groups=scoring.group, time=scoring.time)

    def numbered(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """With each `row` counted from 1 among all the table's rows."""
        return predictions.with_columns(row=self.positions[predictions["row"].to_numpy()] + 1)

    def _with_test(self, scoring: Scoring, reading: dict[str, Any], encoder: Any) -> TrainingFile:
        """Before any fit, so that a fault in it costs no time."""
        assert scoring.test is not None
        trained = SimpleNamespace(encoder_=encoder, reading_=self.spelling)
        trained.target_names_ = self.y.columns
        trained.n_features_in_ = encoder.n_features_in_ if encoder else as_table(self.X).shape[1]
        if encoder:
            trained.feature_names_in_ = encoder.feature_names_in_
        if self.task == Task.classification:
            trained.classes_ = self.y.to_series().unique().to_numpy()
        options = replace(Options(**reading), drop_rows=(), keep_rows=())
        if scoring.time is not None:
            is_number = self.X.dtypes[find_columns(scoring.time, self.X.columns)[0]].is_numeric()
            options = replace(options, **{"real" if is_number else "date": [scoring.time]})  # type: ignore[arg-type]
        X, y, kept = data.split_off_target(
            TableReader(scoring.test, options, trained).read(), self.y.columns
        )
        if self.task == Task.regression:
            data.check_target(y, self.task)
        if encoder:
            unused = [j for j, column in enumerate(encoder.columns_) if column.kind in LEFT_OUT]
            locate_columns(encoder, as_table(X), unused)
        find_columns(scoring.group, X.columns)
        return replace(self, test=(X, data.as_target(y)), positions=kept)
