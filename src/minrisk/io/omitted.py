"""Stands in a loaded model for the user's own code, which only its training needed."""

from dataclasses import dataclass
from typing import Any, NoReturn

from minrisk.losses import Loss
from minrisk.losses.base import FunctionLoss
from minrisk.regularizers import Regularizer
from minrisk.solvers import Solver


@dataclass(frozen=True)
class Omitted:
    name: str

    def __call__(self, *arguments: Any) -> NoReturn:
        raise ValueError(
            f"This model was trained with {self.name}, and a model file holds no code. Give it "
            "again with set_params."
        )


def stand_in(value: Any) -> Any:
    """What to save for the user's own function or piece, or None if prediction would need it."""
    omitted = Omitted(getattr(value, "__name__", type(value).__name__))
    if isinstance(value, Loss):
        kind = type(value)
        plain = kind.predict is Loss.predict and not value.coupled and value.name == Loss.name
        return FunctionLoss(omitted) if plain else None
    return omitted if isinstance(value, Regularizer | Solver) or callable(value) else None
