"""Reads the table to fit to, and any test table in the same way."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import polars as pl

from minrisk.analysis.evaluation.leakage import leakage_notices
from minrisk.analysis.evaluation.model_selection import Announcer
from minrisk.analysis.evaluation.skewness import loss_notice
from minrisk.fitting.pieces import for_inference
from minrisk.io.tables import Options, TableReader, Trained
from minrisk.io.tables.options import as_list
from minrisk.losses import resolve_loss
from minrisk.losses.base import check_support
from minrisk.model.spec import declared_inputs
from minrisk.runtime.arrays import Shape
from minrisk.runtime.errors import MissingTargetError, counted, listing, named
from minrisk.runtime.threads import ThreadPool
from minrisk.runtime.warning import warn
from minrisk.tables.dataset import Dataset
from minrisk.tables.encoding import EncoderOptions, Encoding, as_table
from minrisk.tables.encoding.columns import LEFT_OUT
from minrisk.tables.frames.images import describe_images
from minrisk.tables.frames.matching import Inputs, by_name, find_columns
from minrisk.tables.frames.wrapping import entry_columns
from minrisk.workflow import images
from minrisk.workflow.files import Files, as_source, naming_file
from minrisk.workflow.follow_up import LABELS, check_follow_up
from minrisk.workflow.streaming import Streamer
from minrisk.workflow.summary import FileSummary
from minrisk.workflow.targets import (
    LabelledRows,
    check_target,
    drop_columns,
    guess_task,
    refuse_censored_times,
)

# The encoder's arguments that are lists of columns.
COLUMN_ROLES = ("drop", "nominal", "real", "text", "sequence", "splines")
# Once these kinds are fixed as roles, a fit on any subset of the rows encodes the columns alike.
KINDS_OF_ROLES = {"drop": LEFT_OUT, "nominal": ("nominal",), "real": ("real",)}


@dataclass(frozen=True)
class Roles:
    """What the user says about the columns. `encoder` holds arguments of `TableEncoder`."""

    targets: list[str]
    dates: list[str]
    encoder: dict[str, Any]
    group: str | None
    time: str | Literal[False] | None
    # The columns that hold the "sample_weight", "exposure", "offset", "event", "entry" or "strata".
    extras: dict[str, str]
    event_value: str | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(name for role, name in self.extras.items() if role in LABELS)

    @property
    def numbers(self) -> tuple[str, ...]:
        return tuple(name for role, name in self.extras.items() if role not in LABELS)

    def for_reading(self) -> dict[str, Any]:
        """A dropped column is left as text, so that nothing in it can stop the reading."""
        unread = [n for n in self.encoder["drop"] if not self.time or by_name([n])(self.time) != 0]
        return {
            "targets": self.targets,
            "date": self.dates,
            "nominal": [*self.encoder["nominal"], *self.labels],
            "real": [*self.encoder["real"], *self.numbers],
            "text": [
                *unread,
                *self.encoder["text"],
                *self.encoder["sequence"],
                *self.encoder["ordinal"],
            ],
        }

    def for_fitting(self) -> dict[str, Any]:
        coded = {"event": {self.extras["event"]: self.event_value}} if self.event_value else {}
        return {"groups": self.group, "time": self.time} | self.extras | coded

    def resolve(self, rows: LabelledRows) -> tuple[Self, list[str]]:
        """The roles as the table spells its names, and the columns of X that are no inputs."""
        inputs, targets = rows.X.columns, rows.y.columns
        if "event" in self.extras and by_name(targets)(self.extras["event"]) >= 0:
            raise ValueError(f"With {named('event')}, the target is the time, and not the event.")
        if both := [name for name in self.extras.values() if by_name(targets)(name) >= 0]:
            kinds = "entry, stratum, " * ("event" in self.extras) + "weight, exposure or offset"
            raise ValueError(f"{both[0]!r} is the target, so it is no {kinds}.")
        extras = {role: _find(name, inputs)[0] for role, name in self.extras.items()}
        declared = by_name(declared_inputs(EncoderOptions(**self.encoder)))
        others = [*extras.values(), *(n for n in _find(self.group, inputs) if declared(n) < 0)]
        find_columns(self.time or None, inputs)
        encoder = dict(self.encoder)
        for role in COLUMN_ROLES:
            names = _find(encoder[role], inputs + targets)
            if role == "drop" and (both := [name for name in names if name in targets]):
                raise ValueError(f"{both[0]!r} is the target, so it cannot be dropped.")
            encoder[role] = [name for name in names if name not in targets + others]
        return replace(self, targets=targets, encoder=encoder, extras=extras), others


@dataclass(frozen=True)
class TrainingFile:
    rows: LabelledRows
    summary: FileSummary
    task: str
    roles: Roles
    # How to read another file of this table.
    trained: Trained
    test: LabelledRows | None = None

    @classmethod
    def read(
        cls,
        reader: TableReader,
        roles: Roles,
        task: str,
        hypothesis: Any,
        arguments: dict[str, Any],
        streamer: Streamer | None,
        log: Announcer,
    ) -> Self:
        """With a `streamer`, the file is read in parts. The `arguments` are the estimator's."""
        frames = streamer and streamer.frames(reader)
        table = next(frames.each(pl.DataFrame.clear, ThreadPool())) if frames else reader.read()
        is_sparse = bool(entry_columns(table))
        if not (roles.targets or is_sparse):
            raise MissingTargetError(
                "Name the column of times." if task == "survival" else "Name the column to predict."
            )
        targets = roles.targets or table.columns[:1]
        rows = LabelledRows.of(table, targets) if frames else LabelledRows.of_file(table, targets)
        roles, others = roles.resolve(rows)
        if is_sparse and any(roles.encoder.values()):
            raise ValueError("Sparse rows are used as they are: their columns take no roles.")
        options, weight = EncoderOptions(**roles.encoder), roles.extras.get("sample_weight")
        if arguments["regularizer"] is None and hypothesis in ("auto", "linear"):
            options = for_inference(options)
        y, summary = rows.y, None
        if frames and streamer:
            log("The table is streamed in parts.")
            frames, pool = frames.persist(), streamer.pool()
            summary, y = FileSummary.of_parts(frames, roles.targets, others, options, pool, weight)
            rows = LabelledRows.streamed(frames, roles.targets, summary.rows, pool)
        if task == "auto":
            refuse_censored_times(rows)
            task = guess_task(y, table, arguments.get("loss"))
        events = check_follow_up(rows, roles.for_fitting()) if task == "survival" else None
        if events is None:
            check_target(y, task)
        X, weights = drop_columns(rows.X, others), rows.X[weight] if weight else None
        summary = summary or FileSummary.of(X, table.height - X.height, options, weights)
        log(f"Read {counted(summary.rows, 'row')} for {task}." + (f"\n{events}" if events else ""))
        encoding = summary.encoding or Encoding(Inputs.of(as_table(X)))
        if not is_sparse:
            log(str(summary))
            _warn_of_leakage(encoding, X, rows.y, task)
            if events:
                _warn_of_leakage(encoding, X, rows.X[:, [roles.extras["event"]]], "classification")
            # A category that also serves as text would be only a category if that were stated.
            stated = roles.encoder["nominal"]
            plain = [one for one in encoding.described if not one.vocabulary or one.name in stated]
            for role, kinds in KINDS_OF_ROLES.items():
                roles.encoder[role] = [column.name for column in plain if column.kind in kinds]
        if task == "regression" and not streamer:
            _check_loss(arguments.get("loss"), rows, is_weighted=weight is not None)
        has_classes = task == "classification" and y.width == 1
        labels = y.to_series().unique().to_numpy() if has_classes else None
        trained = Trained(encoding, roles.targets, labels, reader.to_remember(), roles.numbers)
        trained = replace(trained, categories=roles.labels)
        return cls(rows, summary, task, roles, trained)

    @classmethod
    def of_images(
        cls, rows: LabelledRows, roles: Roles, task: str, loss: Any, log: Announcer
    ) -> Self:
        """Subfolders are classes, whatever their names, unless the task says otherwise."""
        task = "classification" if task == "auto" else task
        rows = images.with_numbers(rows) if task == "regression" else rows
        check_target(rows.y, task)
        if task == "regression":
            _check_loss(loss, rows, is_weighted=False)
        shape, labels = rows.X.shape[1:], rows.y.to_series().unique(maintain_order=True)
        log(f"Read {counted(rows.y.height, 'image')} for {task}, as {describe_images(shape)}.")
        log(f"  {counted(len(labels), 'folder')}: {listing(labels, 10)}")
        summary, encoding = (
            FileSummary(rows.y.height, 0, None, ()),
            Encoding(Inputs.of(as_table(rows.X))),
        )
        trained = Trained(encoding, rows.y.columns, None, dict(images.FROM_FILES), ())
        return cls(rows, summary, task, roles, trained)

    @property
    def image_shape(self) -> Shape | None:
        return self.trained.encoding.inputs.image_shape

    def describe_rows(self) -> str:
        return counted(self.summary.rows, "image" if self.image_shape else "row")

    def with_test_images(self, file: Files, reading: dict[str, Any], memory: Any) -> Self:
        with naming_file(file):
            test = images.read_for_fitting(file, reading, None, memory, self.image_shape)
            if self.task == "regression":
                check_target((test := images.with_numbers(test)).y, self.task)
        return replace(self, test=test)

    def dataset(self, seed: int = 0) -> Dataset:
        inputs = declared_inputs(EncoderOptions(**self.roles.encoder))
        data = Dataset.of(*self.rows.pair, seed=seed, inputs=inputs, **self.roles.for_fitting())
        return replace(data, size=self.summary.rows)

    def with_test(self, file: Files, reading: dict[str, Any], streamer: Streamer | None) -> Self:
        """It is read before any fit, so that an error in it costs no time."""
        options: dict[str, Any] = reading | {"drop_rows": (), "keep_rows": ()}
        for j in find_columns(time := self.roles.time or None, self.rows.X.columns):
            options["real" if self.rows.X.dtypes[j].is_numeric() else "date"] = [time]
        reader = TableReader(as_source(file), Options(**options), self.trained)
        with naming_file(file):
            with _without_advice_on_rows():
                table = streamer.table(reader) if streamer else reader.read()
                test = LabelledRows.of_file(table, self.roles.targets)
            if self.task == "regression":
                check_target(test.y, self.task)
            if self.summary.encoding:
                self.summary.encoding.locate(as_table(test.X))
            find_columns([*as_list(self.roles.group), *self.roles.extras.values()], test.X.columns)
            if self.task == "survival":
                check_follow_up(test, self.roles.for_fitting())
        return replace(self, test=test)


def _find(wanted: list[str] | str | None, names: list[str]) -> list[str]:
    return [names[j] for j in find_columns(wanted, names)]


def _check_loss(loss: Any, rows: LabelledRows, *, is_weighted: bool) -> None:
    """Done here, while the rows still have their positions in the file."""
    y = rows.y.cast(pl.Float64).to_numpy()
    if loss is None and (notice := loss_notice(y)):
        warn(notice)
    if loss is not None and not is_weighted:
        check_support(resolve_loss(loss, "regression"), y, rows.positions)


def _warn_of_leakage(encoding: Encoding, X: pl.DataFrame, y: pl.DataFrame, task: str) -> None:
    by_class = task == "classification"
    targets = {c.name: (c.rank("dense") if by_class else c).cast(pl.Float64).to_numpy() for c in y}
    for text in leakage_notices(as_table(X), encoding.described, targets, by_class=by_class):
        warn(text)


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
