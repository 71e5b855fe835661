"""A task whose rows are streamed."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier

from minrisk.arrays import Array, Matrix
from minrisk.encoding import Table, TableEncoder, as_table
from minrisk.encoding.weights import check_weights
from minrisk.estimators.streaming.part import Part, naming
from minrisk.estimators.streaming.source import Source
from minrisk.estimators.targets import (
    check_class_count,
    distinct_labels,
    read_labels,
    target_names,
    weigh_classes,
)
from minrisk.estimators.task import Task
from minrisk.partitions import Partitions
from minrisk.rows import Rows
from minrisk.streamed_rows import Slab, StreamedRows
from minrisk.threads import Team


@dataclass(frozen=True)
class StreamedTask(Task):
    """Its own few rows stand for all: a row per class, or made-up targets, with the whole weight.

    Its table has the columns and no rows.
    """

    is_streamed: ClassVar[bool] = True

    parts: Partitions = field(kw_only=True)
    # Gives a part's own task.
    read: Callable[[Part], Task] = field(kw_only=True)
    survey: _Survey = field(kw_only=True)

    @classmethod
    def of(cls, estimator: Any, source: Source, team: Team) -> StreamedTask:
        if not (estimator.cv is None or isinstance(estimator.cv, Integral)):
            raise ValueError("A streamed fit takes cv as a number of folds, and no splitter.")
        # Only these decide how rows are read, and the rest need not travel.
        names = ("loss", "multiclass", "class_weight")
        reader = type(estimator)(
            **{k: v for k, v in estimator.get_params(False).items() if k in names}
        )
        parts = source.parts.held()
        found = parts.reduce(lambda part: (_Survey.of(part, reader),), team)
        if not found:
            raise ValueError("X has no rows, or none with any weight.")
        survey, known = found[0], {}
        if is_classifier(reader):
            if len({isinstance(label, str) for some in survey.labels for label in some}) > 1:
                raise ValueError("y holds both numbers and text. Give all partitions one type.")
            labels, codes = distinct_labels(np.concatenate(survey.labels))
            check_class_count(len(labels), survey.count)
            totals, every = (
                np.bincount(codes, np.concatenate(survey.weights)),
                np.arange(len(labels)),
            )
            factors = weigh_classes(reader.class_weight, labels, every, totals) / totals
            if not factors.all():
                raise ValueError(
                    "A streamed fit takes no class weight of 0. Filter that class out."
                )
            if reader.class_weight is not None:
                reader.class_weight = dict(zip(labels.tolist(), factors, strict=True))
            known = {"classes": labels}
            digest = reader._task(np.zeros((len(labels), 1)), labels, totals, classes=labels)
        else:
            y, exposure = np.ones((2, *survey.target_shape)), 1.0 if survey.has_exposure else None
            digest = reader._task(
                np.zeros((2, 1)), y, np.sum(survey.weights) / 2, exposure=exposure
            )

        def read(part: Part) -> Task:
            return reader._task(part.X, part.y, **part.extras, **known)  # type: ignore[no-any-return]

        own = vars(digest) | {"X": None, "table": survey.heading}
        return cls(**own, parts=parts, read=read, survey=survey)

    @property
    def has_rows(self) -> bool:
        return self.survey.has_rows

    def teach(self, encoder: TableEncoder, team: Team) -> None:
        if encoder._wants_splines():
            raise ValueError("Splines need all rows in memory, to place their knots.")
        blank, read = copy(encoder), self.read

        def count(part: Part) -> tuple[Any, ...]:
            with naming(part.position):
                task = read(part)
                tally = blank._tally(task.table, task.weights)
            return () if tally is None else (tally.bounded(),)

        encoder._conclude(self.table, next(iter(self.parts.reduce(count, team)), None))

    def rows(self, matrix_of: Callable[[Table], Matrix], team: Team) -> Rows:
        read, total, on_disk = self.read, float(self.weights.sum()), self.parts.keeps_on_disk

        def as_slab(part: Part, position: int) -> Slab | None:
            with naming(position):
                task = read(part)
                slab = Slab(*task.arrays(matrix_of, total), part.keys[task.counted])
            return slab.shuffled() if on_disk else slab if len(slab.y) else None

        rows = StreamedRows.over(self.parts.map(as_slab).kept(team), team)
        assert rows is not None
        return rows

    def exposure_terms(self) -> float:
        return self.survey.exposure_terms


@dataclass(frozen=True)
class _Survey:
    """What one pass finds out about the targets. The lists have an entry for each part."""

    heading: Table
    target_names: list[str] | None
    target_shape: tuple[int, ...]
    has_exposure: bool
    count: int
    exposure_terms: float
    has_rows: bool
    labels: list[Array]
    weights: list[Any]

    @classmethod
    def of(cls, part: Part, reader: Any) -> _Survey:
        terms, labels = 0.0, []
        with naming(part.position):
            table, weights = as_table(part.X), check_weights(part.sample_weight, part.count)
            if is_classifier(reader):
                distinct, codes = read_labels(part.y, part.count)
                check_class_count(len(distinct), None)
                labels, totals = [distinct], np.bincount(codes, weights)
            else:
                terms = reader._task(table, part.y, **part.extras).exposure_terms()
                totals = weights.sum()
        targets = target_names(part.y), np.shape(part.y)[1:], part.exposure is not None
        has_rows = part.exposure is None or bool(part.exposure.any())
        heading = table.take(np.arange(0))
        return cls(heading, *targets, part.count, terms, has_rows, labels, [totals])

    def __add__(self, later: _Survey) -> _Survey:
        if (self.heading.names, self.heading.shape) != (later.heading.names, later.heading.shape):
            raise ValueError("The partitions of X do not all have the same columns.")
        return replace(
            self,
            count=self.count + later.count,
            exposure_terms=self.exposure_terms + later.exposure_terms,
            has_rows=self.has_rows or later.has_rows,
            labels=self.labels + later.labels,
            weights=self.weights + later.weights,
        )
