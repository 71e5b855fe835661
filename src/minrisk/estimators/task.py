"""What a user hands to `fit`, once it has been read and checked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import xlogy

from minrisk.arrays import Array, Matrix
from minrisk.encoding import Table, TableEncoder
from minrisk.losses import Loss
from minrisk.rows import Rows
from minrisk.threads import Team


@dataclass(frozen=True)
class Task:
    is_streamed: ClassVar[bool] = False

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

    @property
    def has_rows(self) -> bool:
        return bool(self.counted.any())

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

    def teach(self, encoder: TableEncoder, team: Team) -> None:
        encoder.fit(self.table, sample_weight=self.weights)

    def rows(self, matrix_of: Callable[[Table], Matrix], team: Team) -> Rows:
        """Those that count, with their shares in the objective."""
        return Rows.of(*self.arrays(matrix_of, self.weights.sum()), team)

    def arrays(
        self, matrix_of: Callable[[Table], Matrix], total: float
    ) -> tuple[Matrix, Array, Array]:
        """`total` is the weight of all rows, of which these may be a part."""
        X, y, shares, counted = matrix_of(self.table), self.y, self.weights / total, self.counted
        if not counted.all():
            X, y, shares = X[counted], y[counted], shares[counted]
        if self.exposure is None:
            return X, y, shares
        # Up to a constant, a count over an exposure is a rate with that much more weight.
        return X, y / self.exposure[counted, None], shares * self.exposure[counted]

    def exposure_terms(self) -> float:
        """The weighted sum of the constants that `arrays` leaves out of the losses."""
        if self.exposure is None:
            return 0.0
        terms = xlogy(self.y, self.exposure[:, None]).sum(axis=1)
        return -float(self.weights @ np.where(self.counted, terms, 0.0))
