"""What a user hands to `fit`, once it has been read and checked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding import Table
from minrisk.losses import Loss


@dataclass(frozen=True)
class Task:
    # As the user gave it, for a splitter to look at.
    X: Any
    table: Table
    # With a column per output, as the loss takes them.
    y: Array
    weights: Array
    loss: Loss
    # A number per row for its group and its class, if there are any.
    groups: Array | None = None
    classes: Array | None = None
    exposure: Array | None = None
    # Whether the user's own `y` was one number per row, so that `coef_` is flat.
    is_flat: bool = False
    # The labels of the classes that carry weight.
    labels: Array | None = None

    @property
    def counted(self) -> Array:
        """Marks the rows that enter the objective."""
        return self.weights * (1.0 if self.exposure is None else self.exposure) > 0

    def select(self, rows: Array) -> "Task":
        """What is known about some rows, for splitting them. The table stays as it is."""
        names = ("y", "weights", "groups", "classes", "exposure")
        known = {name: getattr(self, name) for name in names}
        return replace(self, **{name: at[rows] for name, at in known.items() if at is not None})

    def take(self, rows: Array) -> "Task":
        """The task of some rows alone."""
        table = self.table.take(rows)
        return replace(self.select(rows), X=table.native, table=table)

    def detached(self) -> "Task":
        """A copy that shares only the cells of X with the user."""
        table = self.table.take(None)
        return replace(self.select(np.arange(len(self.y))), X=table.native, table=table)
