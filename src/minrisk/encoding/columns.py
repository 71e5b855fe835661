"""What the encoder learnt about each input column."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["real", "indicator", "date", "nominal", "ordinal", "dropped"]
NUMERIC: tuple[Kind, ...] = ("real", "indicator", "date")


@dataclass(frozen=True)
class Column:
    """How one input column is encoded.

    A numeric column becomes `(value − center) / scale`, with `fill` for a missing value. A nominal
    or ordinal one becomes an indicator for each of its `levels`, less the first if it is the
    `reference`. The `rare` levels share one indicator. A last one marks missing values, if training
    had any.
    """

    name: str
    kind: Kind
    center: float = 0.0
    scale: float = 1.0
    fill: float = 0.0
    levels: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    reference: bool = False
    has_missing: bool = False

    @property
    def outputs(self) -> list[str]:
        """The names of the encoded columns."""
        if self.kind in NUMERIC:
            names = [self.name]
        else:
            sign = ">=" if self.kind == "ordinal" else "="
            names = [f"{self.name}{sign}{level}" for level in self.levels[self.reference :]]
        if self.rare:
            names.append(f"{self.name} is rare")
        return [*names, f"{self.name} is missing"] if self.has_missing else names
