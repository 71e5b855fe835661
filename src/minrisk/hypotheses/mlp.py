"""The multilayer perceptron: `h ← activation(h·W + b)` in each hidden layer, then `z = h·W + b`.

Goodfellow, Bengio and Courville (2016), Deep Learning, chapter 6.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from numbers import Integral

import numpy as np

from minrisk.autodiff.graph import Leaf
from minrisk.hypotheses.base import Parameters
from minrisk.hypotheses.cost import SCORING_ROWS
from minrisk.hypotheses.expansion import BasisExpansion
from minrisk.hypotheses.network import Network
from minrisk.hypotheses.trend import Trend
from minrisk.layers import Dense, Layer
from minrisk.layers.activations import ACTIVATIONS
from minrisk.layers.initialization import Init, require_init
from minrisk.piece import require_choice, stores_arguments
from minrisk.runtime.arrays import Array, Matrix, Shape


@stores_arguments
class MLP(Network):
    """A multilayer perceptron: hidden layers of the given widths, then a linear output layer.

    It is short for a `Network` with a `Dense` layer and an activation for each width.

    Parameters
    ----------
    hidden : int or sequence of int, default=(128, 128)
        The number of units in each hidden layer.
    activation : {"relu", "silu", "tanh", "sigmoid", "identity"}, default="relu"
        What each hidden unit applies to its weighted sum.
    init : str, float or callable, default="auto"
        How weights start, as for `Network`. By default they are normal, with variance 2/inputs
        before a ReLU or SiLU and 1/inputs elsewhere.

    Examples
    --------
    >>> MLP(hidden=(64, 64), activation="tanh")
    MLP(activation='tanh', hidden=(64, 64))
    """

    name = "mlp"

    hidden: Sequence[int] | int = (128, 128)
    activation: str = "relu"
    _: KW_ONLY
    init: Init = "auto"

    def validate(self) -> None:
        require_choice(self, "activation", ACTIVATIONS)
        require_init(self, self.init)
        if not all(isinstance(width, Integral) and int(width) > 0 for width in self.widths):
            raise ValueError(
                f"MLP's hidden must list layer widths of 1 or more, such as (64, 64), "
                f"not {self.hidden!r}."
            )

    @property
    def stack(self) -> Sequence[Layer]:
        return self._layers_for(self.widths)

    def _layers_for(self, widths: Sequence[int]) -> Sequence[Layer]:
        return [layer for width in widths for layer in (Dense(width), ACTIVATIONS[self.activation])]

    def for_images(self, shape: Shape) -> "MLP":
        return self

    def describe(self, members: Sequence[Parameters]) -> str:
        if len({str(member.shapes) for member in members}) > 1:
            widths = [width for member in members for width in member.hidden_widths]
            layers = f"{self.activation} layers of {min(widths)} to {max(widths)} units"
            return f"{len(members)} networks of several shapes, with {layers}"
        layers = f"{self.activation} layers of {', '.join(map(str, self.widths))} units"
        subject = f"{len(members)} networks, each" if len(members) > 1 else "a network"
        return f"{subject} with {layers} and {members[0].describe()}"

    @property
    def widths(self) -> list[int]:
        return list(np.atleast_1d(self.hidden).tolist())


@stores_arguments
class TableNetwork(MLP):
    """The default network: an MLP on a basis `expansion` of the columns, plus a `trend`.

    The expansion is bounded, so only the trend extrapolates beyond the training rows. The members
    of an ensemble share both, but each has its own layers, with weights of 0 on inputs it lacks.
    """

    expansion: BasisExpansion | None = None
    trend: Trend | None = None

    def __repr__(self) -> str:
        return f"TableNetwork(hidden={self.hidden}, activation={self.activation!r})"

    def describe(self, members: Sequence[Parameters]) -> str:
        networks = super().describe(members)
        return f"{networks}, plus {self.trend.describe()}" if self.trend else networks

    def of_member(self, member: Parameters) -> "TableNetwork":
        return replace(self, hidden=member.hidden_widths)

    def graph_scores(self, X: Matrix, *members: Parameters) -> Array:
        """Groups the members by the inputs that they use, and skips all other inputs."""
        by_inputs = defaultdict[bytes, list[Parameters]](list)
        for member in members:
            used = member.input_weights.any(axis=1)
            pruned = member if used.all() else member.with_input_layer(member.input_weights[used])
            by_inputs[used.tobytes()].append(pruned)
        total = np.zeros((X.shape[0], len(members[0].output_biases)))
        for start in range(0, len(total), SCORING_ROWS):
            inputs = self.inputs(X[start : start + SCORING_ROWS])
            for mask, group in by_inputs.items():
                used = np.frombuffer(mask, bool)
                x = Leaf(inputs if used.all() else inputs[:, used], is_variable=False)
                for member in group:
                    total[start : start + SCORING_ROWS] += self.graph_at(member, x).value
        return total / len(members)
