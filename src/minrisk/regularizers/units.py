"""Regularizers that act on each unit of a network."""

from dataclasses import KW_ONLY, replace

from minrisk.piece import require_number, stores_arguments
from minrisk.regularizers.base import Regularizer, Setting, register
from minrisk.regularizers.restraints import Restraints


@register
@stores_arguments
class Dropout(Regularizer):
    """In training, sets each hidden unit to 0 with probability `rate`, afresh for every row.

    What is kept is scaled up to keep its mean, so prediction uses all units as they are.

    Parameters
    ----------
    rate : float, default=0.1
        The probability for each hidden unit, from 0 to below 1. A linear model needs 0.
    inputs : float, default=0.0
        The same probability for the first layer's inputs.

    Examples
    --------
    >>> Dropout(0.2, inputs=0.05)
    Dropout(inputs=0.05, rate=0.2)
    """

    name, needs_a_network, allows_a_trend = "dropout", True, True
    acts_on_weights = False

    rate: float = 0.1
    _: KW_ONLY
    inputs: float = 0.0

    def validate(self) -> None:
        require_number(self, "rate", at_least=0, below=1)
        require_number(self, "inputs", at_least=0, below=1)

    def check_model(self, *, is_linear: bool, has_labels: bool) -> None:
        if is_linear and self.rate:
            raise ValueError(
                "Dropout's rate is for hidden units, which only a network has. To drop a linear "
                "model's inputs, use Dropout(0, inputs=...)."
            )

    def added_to(self, restraints: Restraints, setting: Setting) -> Restraints:
        return replace(
            restraints,
            dropout=1 - (1 - restraints.dropout) * (1 - self.rate),
            input_dropout=1 - (1 - restraints.input_dropout) * (1 - self.inputs),
        )


@register
@stores_arguments
class LabelSmoothing(Regularizer):
    """Trains a classifier on labels that have a `share` spread evenly over the classes.

    Parameters
    ----------
    share : float, default=0.1
        The part of each label that is spread, from 0 to below 1.

    Examples
    --------
    >>> LabelSmoothing(0.05)
    LabelSmoothing(share=0.05)
    """

    name = "label_smoothing"
    acts_on_weights = False

    share: float = 0.1

    def validate(self) -> None:
        require_number(self, "share", at_least=0, below=1)

    def check_model(self, *, is_linear: bool, has_labels: bool) -> None:
        if not has_labels:
            raise ValueError("LabelSmoothing is for classifiers.")

    def added_to(self, restraints: Restraints, setting: Setting) -> Restraints:
        return replace(restraints, smoothing=1 - (1 - restraints.smoothing) * (1 - self.share))


@register
@stores_arguments
class MaxNorm(Regularizer):
    """After each step, scales the weights that lead into each unit back to a length of `radius`.

    It bounds every column of every layer's weight matrix, the output layer's too.

    Parameters
    ----------
    radius : float, default=3.0
        The greatest Euclidean length of a unit's incoming weights.

    Examples
    --------
    >>> MaxNorm(2.0)
    MaxNorm(radius=2.0)
    """

    name = "max_norm"

    radius: float = 3.0

    def validate(self) -> None:
        require_number(self, "radius", above=0)

    def added_to(self, restraints: Restraints, setting: Setting) -> Restraints:
        return replace(restraints, max_norm=min(restraints.max_norm or self.radius, self.radius))
