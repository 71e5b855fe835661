"""The network of the default recipe."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minrisk.arrays import Array, Matrix, as_dense
from minrisk.hypotheses.base import SCORING_ROWS, Parameters
from minrisk.hypotheses.expansion import Expansion
from minrisk.hypotheses.mlp import MLP


@dataclass(frozen=True)
class Trend:
    """A linear function of some encoded columns, each held between its bounds."""

    columns: Array
    lows: Array
    highs: Array
    slopes: Array

    def __call__(self, X: Matrix) -> Array:
        blocks = (
            as_dense(X[start : start + SCORING_ROWS][:, self.columns])
            for start in range(0, X.shape[0], SCORING_ROWS)
        )
        return np.vstack([np.clip(block, self.lows, self.highs) @ self.slopes for block in blocks])


class TableNetwork(MLP):
    """An MLP on an `expansion` of the encoded columns, plus a linear `trend`.

    The expansion is bounded, so only the trend can carry on beyond the training rows.
    """

    def __init__(
        self,
        hidden: Sequence[int],
        activation: str,
        expansion: Expansion,
        trend: Trend | None = None,
    ) -> None:
        super().__init__(hidden, activation)
        self.expansion = expansion
        self.trend = trend

    def scores(self, X: Matrix, *members: Parameters) -> Array:
        scores = self.own_scores(X, *members)
        return scores if self.trend is None else np.asarray(scores + self.trend(X))

    def __repr__(self) -> str:
        return f"TableNetwork(hidden={self.hidden}, activation={self.activation!r})"
