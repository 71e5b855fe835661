"""What hypotheses, losses, regularizers and solvers have in common."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NoReturn

from sklearn.base import BaseEstimator

from minrisk.errors import listing


class Piece(BaseEstimator):  # type: ignore[misc]
    """Stores its arguments untouched, so that `clone` and nested parameters work on it."""

    def validate(self) -> None:
        """Raise a ValueError if an argument is unusable. Called when a fit starts."""


def require_number(
    owner: object,
    name: str,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float = math.inf,
    at_most: float = math.inf,
    whole: bool = False,
) -> None:
    value: Any = getattr(owner, name)
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and above < value < below and at_least <= value <= at_most:
        return
    bounds = {"above": above, "of at least": at_least, "below": below, "at most": at_most}
    wanted = " and ".join(f"{word} {at:g}" for word, at in bounds.items() if math.isfinite(at))
    kind = "whole number" if whole else "number"
    raise ValueError(f"{type(owner).__name__}'s {name} must be a {kind} {wanted}, not {value!r}.")


def require_choice(owner: object, name: str, choices: Collection[object]) -> None:
    value = getattr(owner, name)
    if value not in list(choices):
        raise ValueError(
            f"{type(owner).__name__}'s {name} must be one of {listing(choices, 20)}, not {value!r}."
        )


@dataclass(frozen=True)
class Omitted:
    """Stands in a loaded model for the user's own code, which only its training needed."""

    name: str

    def __call__(self, *arguments: Any) -> NoReturn:
        raise ValueError(
            f"This model was trained with {self.name}, and a model file holds no code. Give it "
            "again with set_params."
        )
