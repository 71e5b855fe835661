"""The rows of a fit, with what their targets were taken to be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from minrisk.linalg.rows import Rows
from minrisk.linalg.streamed_rows import Shard, StreamedRows
from minrisk.linalg.tied_rows import TiedRows
from minrisk.losses import Loss, resolve_loss
from minrisk.losses.checks import check_formula
from minrisk.losses.derived import as_convex
from minrisk.losses.estimable import Estimable
from minrisk.losses.shifted import Shifted
from minrisk.model import Spec
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.threads import ThreadPool
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.partition import in_partition
from minrisk.tables.drift.profile import sample_rows
from minrisk.tables.encoding import EncoderOptions, Encoding, Table
from minrisk.targets import KINDS, Classes, EncodedTargets, Target, TargetSummary, kind_for

# Of streamed rows, about this many place a spline's knots.
SPLINE_ROWS = 50_000


@dataclass(frozen=True)
class Task:
    data: Dataset
    target: Target
    summary: TargetSummary

    @classmethod
    def of(cls, spec: Spec, data: Dataset, pool: ThreadPool, classes: Array | None = None) -> Task:
        """Learns the target from the rows, but for any `classes` that are stated."""
        if data.is_streamed and spec.has_own_splits:
            raise ValueError("A streamed fit takes cv as a number of folds, and no splitter.")
        if data.has_groups and data.whole and data.whole.time is not None:
            raise ValueError("Hold out whole groups or the latest rows, not both.")
        loss = resolve_loss(spec.loss, spec.task)
        summary = _summarize(data, KINDS[spec.task], pool)
        kind = kind_for(summary.kind, loss)
        if classes is not None and issubclass(kind, Classes):
            labels = kind.ordered_labels(replace(summary, labels=classes), loss)
            target: Target = kind.of(labels, summary.names, loss, spec)
        else:
            target = kind.learn(summary, loss, spec)
        if summary.has_offset and loss.piecewise_linear and not target.has_residual_loss:
            raise ValueError(
                f"The {loss.name} loss takes no offset. Use squared_hinge or logistic."
            )
        return cls(data, replace(target, has_offset=summary.has_offset), summary)

    @classmethod
    def for_target(cls, target: Target, data: Dataset, pool: ThreadPool) -> Task:
        """For a target that is known already."""
        return cls(data, target, _summarize(data, [type(target)], pool))

    @property
    def part(self) -> Partition:
        """The rows, which must be in memory."""
        assert self.data.whole is not None
        return self.data.whole

    @cached_property
    def coded(self) -> EncodedTargets:
        """The targets of rows in memory."""
        part = self.part
        coded = self.target.encode(part, self.summary)
        blocks = coded.blocks if part.blocks is None else part.blocks
        return replace(coded, time=part.time, blocks=blocks)

    def with_data(self, data: Dataset) -> Task:
        """With the same target, for these rows in another order or with another description."""
        return self if data is self.data else Task.for_target(self.target, data, ThreadPool())

    @cached_property
    def total_weight(self) -> float:
        return float(self.target.weights_of_labels(self.summary).sum())

    @property
    def sample_size(self) -> float:
        """The number of rows that a prior is weighed against."""
        return self.total_weight * self.summary.rows_per_weight

    @property
    def has_offsets(self) -> bool:
        """Whether the rows carry any. Under a loss of the residual, they come off the targets."""
        target, summary = self.target, self.summary
        is_shifted = summary.has_offset or (summary.has_exposure and not self._has_rates)
        return is_shifted and not (target.has_residual_loss or target.loss.ties_rows)

    @property
    def _has_rates(self) -> bool:
        return self.summary.has_exposure and self.target.loss.variance_power is not None

    def loss_for(self, rows: Rows) -> tuple[Loss, Estimable | None]:
        """The target's loss as a solver takes it, and a first guess if it is to be estimated."""
        loss, y, estimate = self.target.loss, rows.targets[0][:, : rows.outputs], None
        if isinstance(loss, Estimable) and loss.has_free_parameters:
            loss = estimate = loss.initial_estimate(y, rows.targets[1])
        check_formula(loss, y)
        loss = as_convex(loss, y)
        return Shifted(loss) if rows.has_offsets else loss, estimate

    def learn_encoding(
        self, options: EncoderOptions, pool: ThreadPool
    ) -> tuple[Encoding, Partition | None]:
        """Of streamed rows it also gives a sample, which would otherwise take a pass of its own."""
        code, has_counts = self._coder(), self.summary.sampling.weights == "counts"

        def counts(part: Partition) -> Array:
            return part.weights if has_counts else 1.0 * (part.weights > 0)

        if (whole := self.data.whole) is not None:
            return options.learn(whole.table, code(whole).weights, counts(whole)), None
        total, width = self.summary.count, self.summary.schema.shape[1]
        share = len(sample_rows(total, width)) / total

        def count(part: Partition) -> tuple[Any, ...]:
            weights, sample = code(part).weights, part.subsample(share)
            found = options.summarize(part.table, weights, counts(part)) if weights.any() else None
            return (found.bounded(), [sample] if sample else []) if found is not None else ()

        column_summary, samples = self.data.reduce(count, pool) or (None, [])
        encoding = options.from_summary(self.summary.schema, column_summary)
        if options.wants_splines:
            rows = self.data.subsample(SPLINE_ROWS / total).collect()
            assert rows is not None
            encoding = options.with_splines(encoding, rows.table, code(rows).weights, counts(rows))
        has_groups = self.data.has_groups
        return encoding, Partition.concatenate(samples, has_groups=has_groups) if samples else None

    def rows(self, matrix_of: Callable[[Table], Matrix], pool: ThreadPool) -> Rows:
        """The design matrix of the rows that enter the objective, with their weights in it."""
        code, target, total = self._coder(), self.target, self.total_weight
        on_disk, has_offsets = self.data.parts.keeps_on_disk, self.has_offsets

        def arrays(part: Partition) -> tuple[Matrix, Array, Array, Array]:
            coded = code(part)
            X, used = matrix_of(part.table), coded.counted
            y, weights, offset = target.without_exposure(coded, part.offset)
            if offset is not None:
                offsets = target.offsets(offset)
                y = np.hstack([y, offsets]) if has_offsets else y - offsets
            return X if used.all() else X[used], y, weights / total, used

        def as_shard(part: Partition, position: int) -> Shard | None:
            assert part.keys is not None
            with in_partition(position):
                X, y, weights, used = arrays(part)
            shard = Shard(X, y, weights, part.keys[used], has_offsets)
            return shard.shuffled() if on_disk else shard if len(y) else None

        rows: Rows | None = None
        if self.data.is_streamed:
            rows = StreamedRows.over(self.data.parts.map(as_shard).materialize(pool), pool)
        elif self.coded.counted.any():
            rows = (TiedRows if target.loss.ties_rows else Rows).of(
                *arrays(self.part)[:3], pool, has_offsets
            )
        if rows is None:
            raise ValueError("Every exposure is zero, so there is nothing to fit.")
        return rows

    def exposure_constant(self, pool: ThreadPool) -> float:
        """What stating the targets as rates leaves out of the objective."""
        code, loss = self._coder(), self.target.loss

        def omitted_term(part: Partition) -> tuple[float]:
            coded = (coded := code(part)).take(coded.counted)
            assert coded.exposure is not None
            rates, weights = loss.family.as_rates(coded.y, coded.weights, coded.exposure)
            scores = np.broadcast_to(np.log(coded.exposure)[:, None], rates.shape)
            whole, kept = loss.values(coded.y, scores), loss.values(rates, 0 * rates)
            return (float((coded.weights @ whole - weights @ kept).sum()),)

        if not self._has_rates:
            return 0.0
        return float(self.data.reduce(omitted_term, pool)[0]) / self.total_weight

    def _coder(self) -> Callable[[Partition], EncodedTargets]:
        """It may go to other processes, so it must not refer to the data."""
        if not self.data.is_streamed:
            return lambda part: self.coded
        target, summary = self.target, self.summary
        return lambda part: target.encode(part, summary)


def _summarize(data: Dataset, kinds: Any, pool: ThreadPool) -> TargetSummary:
    if not (found := data.reduce(lambda part: (TargetSummary.of(part, kinds),), pool)):
        raise ValueError("X has no rows, or none with any weight.")
    summary: TargetSummary = found[0]
    return summary
