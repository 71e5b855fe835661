"""What a descent shows its callback at each step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from minrisk.hypotheses import Parameters
from minrisk.runtime.arrays import Array


@dataclass(frozen=True)
class Step:
    """One step of a descent, just before its update. Its arrays are copies, and yours to keep.

    Attributes
    ----------
    number, epoch : int
        Both count from 1, and go on counting through warm starts and `partial_fit`.
    learning_rate : float
        That of this step, after any schedule.
    loss, objective : float
        The batch's mean loss at the `parameters`, and that plus any penalty.
    parameters : Parameters
        They apply to the encoded columns, which are standardised unless `encoder=None`.
    gradients : dict of str to ndarray
        What the update rule is given, for each block that is trained: the gradient of the batch's
        loss, and of all penalties but those that a proximal step takes.

    Examples
    --------
    >>> import minrisk as mr
    >>> seen = []
    >>> solver = mr.GD(0.5, steps=3, callback=seen.append)
    >>> model = mr.Regressor(mr.Linear(False), regularizer=None, solver=solver, encoder=None)
    >>> _ = model.fit([[1], [-1]], [8, -8])
    >>> [step.parameters["weights_0"].item() for step in seen], model.coef_
    ([0.0, 4.0, 6.0], array([7.]))
    """

    number: int
    epoch: int
    learning_rate: float
    loss: float
    objective: float
    parameters: Parameters = field(repr=False)
    gradients: dict[str, Array] = field(repr=False)


# If it returns True, training ends.
Callback: TypeAlias = Callable[[Step], object]
