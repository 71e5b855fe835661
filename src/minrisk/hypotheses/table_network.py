"""The network of the default recipe."""

from collections.abc import Sequence

from minrisk.hypotheses.expansion import Expansion, Trend
from minrisk.hypotheses.mlp import MLP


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

    def __repr__(self) -> str:
        return f"TableNetwork(hidden={self.hidden}, activation={self.activation!r})"
