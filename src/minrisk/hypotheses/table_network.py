"""The network of the default recipe."""

from minrisk.hypotheses.expansion import Expansion, Trend
from minrisk.hypotheses.mlp import MLP
from minrisk.piece import stores_arguments


@stores_arguments
class TableNetwork(MLP):
    """An MLP on an `expansion` of the encoded columns, plus a linear `trend`.

    The expansion is bounded, so only the trend can carry on beyond the training rows.
    """

    expansion: Expansion | None = None
    trend: Trend | None = None

    def __repr__(self) -> str:
        return f"TableNetwork(hidden={self.hidden}, activation={self.activation!r})"
