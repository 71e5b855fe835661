"""Regularizers that measure the weights by a norm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from minrisk.arrays import Array
from minrisk.piece import Piece, require_number
from minrisk.regularizers.penalty import Penalty

Columns: TypeAlias = Sequence[str | int] | str | int


@dataclass(frozen=True)
class Setting:
    """What a regularizer needs to know about the data."""

    # Turns input columns, by name or position, into a mask over the encoded columns.
    select: Callable[[Columns], Array]
    total_weight: float


class Regularizer(Piece, ABC):
    @abstractmethod
    def penalty(self, setting: Setting) -> Penalty:
        """State this regularizer for one set of data."""


class Norm(Regularizer):
    def __init__(self, strength: float | None = None, *, exclude: Columns = ()) -> None:
        self.strength = strength
        self.exclude = exclude

    def validate(self) -> None:
        require_number(self, "strength", at_least=0)


class L2(Norm):
    """The penalty `strength/2 · ‖θ‖₂²`, which shrinks all weights.

    `exclude` names input columns to leave unpenalized. Intercepts and biases always are.

    >>> L2(1e-3, exclude=["dose"])
    L2(exclude=['dose'], strength=0.001)
    """

    def penalty(self, setting: Setting) -> Penalty:
        return Penalty(setting.select(self.exclude), l2=self.strength or 0.0)


class L1(Norm):
    """The penalty `strength · ‖θ‖₁`, which sets some weights to exactly 0.

    `exclude` names input columns to leave unpenalized. Intercepts and biases always are.

    >>> L1(0.01)
    L1(strength=0.01)
    """

    def penalty(self, setting: Setting) -> Penalty:
        return Penalty(setting.select(self.exclude), l1=self.strength or 0.0)
