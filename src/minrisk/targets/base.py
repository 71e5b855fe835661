"""What a kind of target is, and what passes between it and a fit or an evaluation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from minrisk.losses import Loss
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted, named
from minrisk.tables.dataset import Partition
from minrisk.tables.dataset.columns import declared_order, distinct_labels, names_of
from minrisk.tables.dataset.follow_up import ROLES
from minrisk.tables.dataset.sampling import Sampling
from minrisk.tables.encoding import Table
from minrisk.tables.frames.levels import merged_order

# What the model takes for impossible is scored as if it had this probability.
MIN_PROBABILITY = 1e-15


class TargetOptions(Protocol):
    """The arguments of an estimator that concern its target."""

    @property
    def multiclass(self) -> str: ...
    @property
    def class_weight(self) -> Any: ...
    @property
    def threshold(self) -> Any: ...
    def names(self, argument: str, name: str) -> bool: ...


@dataclass(frozen=True)
class TargetSummary:
    """What one pass finds out about the targets. The summaries of a table's parts add up.

    `totals` has the weight of the rows with each of the `labels`. `schema` has no rows.
    """

    kind: type[Target]
    schema: Table
    names: list[str] | None
    shape: tuple[int, ...]
    has_exposure: bool
    has_offset: bool
    roles: Mapping[str, str]
    sampling: Sampling
    count: int
    # Those whose weight is not 0.
    weighted_rows: int
    weight: float
    labels: Array
    totals: Array
    # The levels in the order that the type of `y` gives them, if it does.
    order: list[Any] | None = None
    has_entry: bool = False

    @classmethod
    def of(cls, part: Partition, kinds: Sequence[type[Target]]) -> TargetSummary:
        kind = next(kind for kind in kinds if kind.takes(part.y))
        kind.require_own_roles(part)
        schema, shape = part.table.take(np.arange(0)), tuple(part.y.shape[1:])
        extras = part.exposure is not None, part.offset is not None, part.roles, part.sampling
        counts = part.count, int(np.count_nonzero(part.weights)), float(part.weights.sum())
        names, order = names_of(part.y), declared_order(part.y) if kind.is_single_label else None
        labels = *kind.label_weights(part), order
        return cls(kind, schema, names, shape, *extras, *counts, *labels, part.entry is not None)

    def __add__(self, later: TargetSummary) -> TargetSummary:
        if (self.schema.names, self.schema.shape) != (later.schema.names, later.schema.shape):
            raise ValueError("The partitions of X do not all have the same columns.")
        if isinstance(self.labels[0], str) != isinstance(later.labels[0], str):
            raise ValueError("y holds both numbers and text. Give all partitions one type.")
        labels, codes = distinct_labels(np.concatenate([self.labels, later.labels]))
        totals = np.bincount(codes, np.append(self.totals, later.totals))
        first, second = self.order, later.order
        order = first and second and merged_order("y", first, second, strict=False)
        return replace(
            self,
            sampling=self.sampling + later.sampling,
            count=self.count + later.count,
            weighted_rows=self.weighted_rows + later.weighted_rows,
            weight=self.weight + later.weight,
            labels=labels,
            totals=totals,
            order=order,
        )

    @property
    def rows_per_weight(self) -> float:
        """How many rows a unit of weight stands for. Sampling weights have no scale."""
        is_scaled = self.sampling.weights == "sampling"
        return self.weighted_rows / self.weight if is_scaled else 1.0

    @property
    def copies(self) -> float:
        """How many rows these stand for."""
        return self.weight * self.rows_per_weight


@dataclass(frozen=True)
class EncodedTargets:
    """Targets as the loss takes them, with a column per output, and weights with any class's.

    Folds go forward in any `time`, or keep each of the `blocks` together, or else spread each of
    the `strata` evenly. Those are as in `Partition`.
    """

    y: Array
    weights: Array
    groups: Array | None = None
    strata: Array | None = None
    exposure: Array | None = None
    time: Array | None = None
    blocks: Array | None = None

    @property
    def counted(self) -> Array:
        """Marks the rows that enter the objective."""
        return self.weights * (1.0 if self.exposure is None else self.exposure) > 0

    @property
    def are_exchangeable(self) -> bool:
        """Whether any row may be held out on its own."""
        return self.time is None and self.blocks is None

    def take(self, rows: Array) -> EncodedTargets:
        return replace(self, **{k: at[rows] for k, at in vars(self).items() if at is not None})


@dataclass(frozen=True)
class Outcomes:
    """The predictions of a model, or of a constant, for some rows, beside their true targets.

    `truth` and `predicted` have a column per target, or else each row's place among the classes,
    which is -1 for a class that the model does not know. `losses` are what models are compared
    by: the training loss above its floor or, for a classifier with no probabilities, the errors.
    """

    truth: Array
    predicted: Array
    losses: Array
    # For two classes, or for each label: the score in favour of the second. Or a log hazard.
    decision_values: Array | None = None
    probabilities: Array | None = None
    # For a regressor: the prediction intervals.
    lower: Array | None = None
    upper: Array | None = None
    # Each row's fold, if the rows were predicted by several models.
    folds: Array | None = None
    # Of several quantiles: all of them, of which the one nearest the median is `predicted`.
    quantiles: Array | None = None
    # For a survival model: the target that predicted each row, and so has its baseline.
    sources: Array | None = None

    @classmethod
    def joined(cls, parts: Sequence[Outcomes], order: Array | slice = slice(None)) -> Outcomes:
        columns = ([getattr(part, one.name) for part in parts] for one in fields(cls))
        arrays: list[Any] = [
            None if any(one is None for one in column) else np.concatenate(column)[order]
            for column in columns
        ]
        return cls(*arrays)

    def inside(self) -> Array:
        """Marks the targets that lie in their interval, if there is one."""
        if self.lower is None or self.upper is None:
            return np.ones(self.truth.shape, dtype=bool)
        # An exact fit's interval is as narrow as its rounding.
        slack = 1e-12 * np.abs(self.truth).max(axis=0)
        return np.asarray((self.lower - slack <= self.truth) & (self.truth <= self.upper + slack))


@dataclass(frozen=True)
class Target(ABC):
    """How a fitted model's scores relate to the user's `y`, whose columns have these `names`."""

    # Whether rows have labels, and not numbers. If so, each may have just one.
    has_labels: ClassVar[bool] = True
    is_single_label: ClassVar[bool] = False
    has_intervals: ClassVar[bool] = False

    loss: Loss
    names: list[str] | None
    # If so, scores stand for rates per unit of exposure.
    has_exposure: bool = field(default=False, kw_only=True)
    has_offset: bool = field(default=False, kw_only=True)

    @classmethod
    def takes(cls, y: Any) -> bool:
        return True

    @classmethod
    def require_own_roles(cls, part: Partition) -> None:
        """Refuse what this kind of target would ignore."""
        if role := next((role for role in ROLES if getattr(part, role) is not None), None):
            raise ValueError(f"{named(role)} is for the time to an event, which needs Survival.")

    @classmethod
    def label_weights(cls, part: Partition) -> tuple[Array, Array]:
        """The distinct labels, and the weight of each. Without labels, there is a single 0."""
        return np.zeros(1), part.weights.sum(keepdims=True)

    @classmethod
    @abstractmethod
    def learn(cls, summary: TargetSummary, loss: Loss, spec: TargetOptions) -> Self:
        """The target of a fit to the rows of this summary."""

    @abstractmethod
    def encode(self, part: Partition, summary: TargetSummary) -> EncodedTargets:
        """`summary` is that of all the rows, of which these may be a part."""

    def weights_of_labels(self, summary: TargetSummary) -> Array:
        """The summary's totals, as they enter the objective."""
        return summary.totals

    @abstractmethod
    def can_start_from(self, earlier: Target) -> bool:
        """Whether a fit can start from weights that were fitted for an earlier target."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The number of scores in a row."""

    @property
    def is_flat(self) -> bool:
        """Whether the user's `y` was one number per row, so that `coef_` is flat."""
        return False

    @property
    def origin(self) -> float:
        """The scores of two models compare once this is taken off them."""
        return 0.0

    @property
    def has_residual_loss(self) -> bool:
        """Whether a fit to shifted and rescaled targets can be turned into one to these."""
        return False

    def offsets(self, offset: Array) -> Array:
        """With a column for each output."""
        widths = [self.outputs] if self.is_single_label else [self.outputs, 1]
        if offset.shape[1] not in widths and (offset.shape[1] > 1 or offset.any()):
            raise ValueError(
                f"The model has {counted(self.outputs, 'score')} for each row, so the offset needs "
                f"{counted(self.outputs, 'column')}, not {offset.shape[1]}."
            )
        return np.broadcast_to(offset, (len(offset), self.outputs))

    def without_exposure(
        self, coded: EncodedTargets, offset: Array | None
    ) -> tuple[Array, Array, Array | None]:
        """The targets, weights and any offsets of the rows that count, which give the same fit."""
        if not (used := coded.counted).all():
            coded, offset = coded.take(used), None if offset is None else offset[used]
        if coded.exposure is None:
            return coded.y, coded.weights, offset
        if self.loss.variance_power is not None:
            return *self.loss.family.as_rates(coded.y, coded.weights, coded.exposure), offset
        logs = np.log(coded.exposure)[:, None]
        return coded.y, coded.weights, logs if offset is None else logs + offset

    def shifted(self, scores: Array, offset: Array | None) -> Array:
        return scores if offset is None else np.asarray(scores + self.offsets(offset))

    @classmethod
    def strata(cls, part: Partition) -> Array | None:
        """A number for each row, such that a fit needs rows of each number."""
        return None

    @abstractmethod
    def predict(self, scores: Array, exposure: Array | None = None) -> Array:
        """In the form of the user's `y`."""

    def columns(self, outcomes: Outcomes, y: Any = None) -> dict[str, Any]:
        """Predictions by the names of their columns in a table, after the true `y` if given."""
        parts = {
            "actual": None if y is None else outcomes.truth,
            "prediction": outcomes.predicted,
            "probability": outcomes.probabilities,
            "lower": outcomes.lower,
            "upper": outcomes.upper,
        }
        return {
            part + f"_{label}" * (self.outputs > 1): 1 * values[:, k]
            for k, label in enumerate(self.output_labels()[1])
            for part, values in parts.items()
            if values is not None
        }

    @abstractmethod
    def responses(self, scores: Array) -> tuple[Array, list[str], str]:
        """What an effect is drawn in: values, a name for each of their columns, and their kind."""

    @abstractmethod
    def output_labels(self) -> tuple[str, list[Any]]:
        """What the outputs are, such as "class", and a label for each."""

    @abstractmethod
    def describe_score(self) -> str:
        """What a linear model's weights add to."""

    def facts(self) -> dict[str, str]:
        """For a summary of the model."""
        return {}

    @abstractmethod
    def truth(self, part: Partition, *, quiet: bool = False) -> Array:
        """The rows' targets, in the form of `Outcomes`. Unless `quiet`, doubts get a warning."""

    @abstractmethod
    def outcomes(
        self, scores: Array, truth: Array | None = None, exposure: Array | None = None
    ) -> Outcomes:
        """Without the `truth`, the predictions stand in for it."""


class LabelTarget(Target):
    """What only a classifier's target has."""

    @property
    @abstractmethod
    def classes(self) -> Array:
        """In the order of the scores and probabilities."""

    def decisions(self, scores: Array) -> Array:
        """The scores in the shape that scikit-learn gives them."""
        return scores

    @abstractmethod
    def log_probabilities(self, scores: Array) -> Array:
        """For a loss that gives probabilities."""


def as_labels(target: Target) -> LabelTarget:
    if not isinstance(target, LabelTarget):
        raise ValueError("This needs a classifier.")
    return target
