"""What a regularizer is, what it may know about the data, and what it adds to a problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from minrisk.piece import Piece
from minrisk.regularizers.penalty import Constraint, ConvexPenalty
from minrisk.runtime.arrays import Array, Shape

Columns: TypeAlias = Sequence[str | int] | str | int
# Takes some encoded rows, which it may overwrite, and returns them altered at random.
Transform: TypeAlias = Callable[[Array, np.random.Generator], Array]
REGULARIZERS: dict[str, type[Regularizer]] = {}
RegularizerClass = TypeVar("RegularizerClass", bound="type[Regularizer]")


def register(regularizer: RegularizerClass) -> RegularizerClass:
    """Make a regularizer available in model files, on the command line and to the tests."""
    REGULARIZERS[regularizer.name] = regularizer
    return regularizer


@dataclass(frozen=True)
class FitContext:
    """What a regularizer needs to know about the data."""

    # Turns input columns, by name or position, into a mask over the encoded columns.
    select: Callable[[Columns], Array]
    # For each encoded column: its input column, how it was standardised, and whether it is
    # numeric, as opposed to the indicator of a level or a missing value.
    sources: Array
    centers: Array
    scales: Array
    is_real: Array
    total_weight: float
    # If the loss's likelihood has a noise scale: the power of it that divides the loss.
    noise_power: int | None
    # Which encoded columns are indicators of missing values.
    is_gap: Array
    is_linear: bool
    # Whether a higher score means a higher prediction, as it does not among several classes.
    has_ordered_scores: bool
    # For an input column: masks of the encoded columns that increase with it, and of those
    # that a spline's terms make redundant.
    rising: Callable[[str | int], tuple[Array, Array]]
    # (height, width) or (height, width, channels), if the rows are known to be images.
    image_shape: Shape | None = None

    def for_units(self, groups: Array) -> FitContext:
        """For first weights whose rows belong to these units or channels, and not to columns."""
        zeros, none = np.zeros(len(groups)), np.zeros(len(groups), bool)

        def select(columns: Columns) -> Array:
            if self.select(columns).any():
                raise ValueError(
                    f"A regularizer names the columns {columns!r}, but this network has no weights "
                    "that belong to one column, since it does not start with a Dense layer. Leave "
                    "out exclude, factors and groups."
                )
            return none

        return replace(
            self,
            select=select,
            sources=groups,
            centers=zeros,
            scales=zeros + 1,
            is_real=~none,
            is_gap=none,
        )

    def by_column(self, values: Mapping[Any, float], default: float) -> Array:
        """A number for each encoded column, from a number for each input column."""
        per_column = np.full(len(self.sources), default)
        for column, value in values.items():
            if not (mask := self.select([column])).any():
                raise ValueError(f"The model has no weight for column {column!r}.")
            per_column[mask] = value
        return per_column


@dataclass(frozen=True)
class Regularization:
    """Training regularization: all that a solver applies besides a problem's main penalty."""

    penalties: tuple[ConvexPenalty, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    max_norm: float | None = None
    # The dropout probabilities of a hidden unit and of an input.
    dropout: float = 0.0
    input_dropout: float = 0.0
    augmentations: tuple[Transform, ...] = ()
    # Label smoothing: the share of each label that is spread evenly over the classes.
    smoothing: float = 0.0
    # For each encoded column of a network: 1 or -1 if scores must rise or fall with it, or 0.
    directions: tuple[int, ...] = ()
    # The strength of Jeffreys's prior, `1 / Σw`, which no descent takes.
    jeffreys: float = 0.0

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Regularizer(Piece, ABC):
    name: str
    # Whether the encoder must give all columns one scale, as the pixels of an image need.
    needs_shared_scale = False
    # As opposed to the inputs, the units or the labels.
    acts_on_weights = True
    # Whether it shrinks all weights, so that a nominal column needs no reference level.
    shrinks = True
    # Whether it is a ridge penalty, which sets no weight to 0.
    is_ridge = False
    # Whether it is Jeffreys's prior, which has a solver of its own, and profile intervals.
    is_jeffreys = False
    # Whether a network under it may have a linear trend, which it would not regularize.
    allows_trend = False
    # Which hypotheses it suits. Numbers in the units of `coef_` need a linear model.
    needs_network = needs_linear_model = False
    # Whether it is a norm that no exact solver takes.
    needs_descent = False
    # Whether, for a kernel, it measures the weights of the centres, and not the function's norm.
    selects_centers = False

    @property
    def monotone_columns(self) -> list[str | int]:
        """The input columns in which it keeps the scores monotone, and does nothing else."""
        return []

    @property
    def suits_kernels(self) -> bool:
        """Whether it has a meaning for a kernel, which has no weight for each column."""
        return False

    def check_model(self, *, is_linear: bool, has_labels: bool) -> None:
        """Raise a ValueError if it does not apply to this kind of model."""

    def describe(self) -> str:
        return repr(self)

    @abstractmethod
    def add_to(self, total: Regularization, context: FitContext) -> Regularization:
        """The `total` of the other regularizers, with this one added."""

    def clip_weights(self, weights: Sequence[Array], context: FitContext) -> list[Array]:
        """The weights in the user's units, clipped where rounding has broken a constraint."""
        return list(weights)
