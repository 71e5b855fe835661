"""The descent solvers: GD, SGD with momentum, Adam, and the base for a user's update rule.

Each rule is defined here, as its formula in NumPy. `update_kernels` has their fast paths.
Goodfellow, Bengio and Courville (2016), Deep Learning, sections 8.3 and 8.5; Kingma and Ba (2015),
Adam; Loshchilov and Hutter (2019), Decoupled weight decay regularization.
"""

from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING

import numpy as np

from minrisk.piece import (
    require_number,
    stores_arguments,
)
from minrisk.runtime.arrays import Array
from minrisk.solvers.descent.base import Descent, with_shared_options
from minrisk.solvers.descent.config import RuleState, TrainingConfig

if TYPE_CHECKING:
    from minrisk.solvers.descent.update_kernels import UpdateKernel


class Momentum(Descent):
    """Heavy-ball momentum: the rule of GD and SGD, which differ only in the rows of a step."""

    momentum: float

    def validate(self) -> None:
        super().validate()
        require_number(self, "momentum", at_least=0, below=1)

    def initial_state(self, theta: Array) -> RuleState:
        return {"velocity": np.zeros_like(theta)}

    def update(
        self, theta: Array, gradient: Array, state: RuleState, rate: float, step: int
    ) -> tuple[Array, RuleState]:
        velocity = self.momentum * state["velocity"] + gradient
        return theta - rate * velocity, {"velocity": velocity}

    def step_sizes(self, state: RuleState, rate: float, step: int) -> float:
        return rate / (1 - self.momentum)

    def _kernel(self) -> "UpdateKernel":
        from minrisk.solvers.descent.update_kernels import MomentumKernel  # imports Numba

        return MomentumKernel(self.momentum)


@with_shared_options
@stores_arguments
class GD(Momentum):
    """Gradient descent: `steps` times, `θ ← θ − learning_rate · ∇objective` on all rows.

    Parameters
    ----------
    learning_rate : float, default=0.1
        The factor on each step, above 0.
    steps : int, default=1000
        The number of steps, unless `stop` ends them sooner.
    momentum : float, default=0.0
        With μ, from 0 to below 1, the step follows `v ← μ·v + gradient`.
    {options}

    Examples
    --------
    >>> GD(learning_rate=0.5, steps=200)
    GD(learning_rate=0.5, steps=200)
    """

    name = "gd"

    learning_rate: float = 0.1
    steps: int = 1000
    _: KW_ONLY
    momentum: float = 0.0

    def validate(self) -> None:
        super().validate()
        require_number(self, "steps", at_least=1, whole=True)

    def _batches(self, rows: int) -> tuple[int, int]:
        return rows, self.steps


@with_shared_options
@stores_arguments
class UpdateRule(Descent):
    """A base for your own optimiser: define `update`, and `initial_state` if it has a memory.

    Annotated attributes of the subclass become its further arguments.

    Parameters
    ----------
    learning_rate : float, default=0.01
        The factor on each step, above 0.
    batch_size : int or None, default=32
        The number of rows in each step. None takes all.
    epochs : int, default=100
        The number of passes over the rows, unless `stop` ends them sooner.
    {options}

    Examples
    --------
    >>> class AdaGrad(UpdateRule):
    ...     epsilon: float = 1e-8
    ...
    ...     def initial_state(self, theta):
    ...         return {"sum": np.zeros_like(theta)}
    ...
    ...     def update(self, theta, gradient, state, rate, step):
    ...         total = state["sum"] + gradient**2
    ...         return theta - rate * gradient / (np.sqrt(total) + self.epsilon), {"sum": total}
    """

    learning_rate: float = 0.01
    batch_size: int | None = 32
    epochs: int = 100

    def validate(self) -> None:
        super().validate()
        if self.batch_size is not None:
            require_number(self, "batch_size", at_least=1, whole=True)
        require_number(self, "epochs", at_least=1, whole=True)

    def _batches(self, rows: int) -> tuple[int, int]:
        return min(self.batch_size or rows, rows), self.epochs


@with_shared_options
@stores_arguments
class SGD(Momentum, UpdateRule):
    """Stochastic gradient descent on the mean loss of `batch_size` rows.

    Each epoch shuffles the rows and uses each once.

    Parameters
    ----------
    learning_rate : float, default=0.01
        The factor on each step, above 0.
    batch_size : int, default=32
        The number of rows in each step.
    epochs : int, default=100
        The number of passes over the rows, unless `stop` ends them sooner.
    momentum : float, default=0.0
        With μ, from 0 to below 1, the step follows `v ← μ·v + gradient`.
    {options}

    Examples
    --------
    >>> SGD(learning_rate=0.05, batch_size=1, epochs=5)
    SGD(batch_size=1, epochs=5, learning_rate=0.05)
    """

    name = "sgd"

    learning_rate: float = 0.01
    batch_size: int | None = 32
    epochs: int = 100
    _: KW_ONLY
    momentum: float = 0.0


@with_shared_options
@stores_arguments
class Adam(UpdateRule):
    """SGD with a rate for each parameter, adapted to the size of its recent gradients.

    Parameters
    ----------
    learning_rate : float, default=0.001
        The factor on each step, above 0.
    batch_size : int, default=128
        The number of rows in each step.
    epochs : int, default=100
        The number of passes over the rows, unless `stop` ends them sooner.
    beta1, beta2 : float, default=0.9 and 0.999
        The decay of the moving averages of the gradient and of its square, from 0 to below 1.
    epsilon : float, default=1e-8
        Added to the denominator of each step, to keep it above 0.
    weight_decay : float, default=0.0
        Multiplies the weights by `1 − rate · weight_decay` at each step. It lies outside the
        objective, unlike `L2`.
    {options}

    Examples
    --------
    >>> Adam(learning_rate=0.01, epochs=30, schedule="cosine")
    Adam(epochs=30, learning_rate=0.01, schedule='cosine')
    """

    name = "adam"

    learning_rate: float = 0.001
    batch_size: int | None = 128
    epochs: int = 100
    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def validate(self) -> None:
        super().validate()
        require_number(self, "beta1", at_least=0, below=1)
        require_number(self, "beta2", at_least=0, below=1)
        require_number(self, "epsilon", above=0)
        require_number(self, "weight_decay", at_least=0)

    def initial_state(self, theta: Array) -> RuleState:
        return {"mean": np.zeros_like(theta), "square": np.zeros_like(theta)}

    def update(
        self, theta: Array, gradient: Array, state: RuleState, rate: float, step: int
    ) -> tuple[Array, RuleState]:
        m = self.beta1 * state["mean"] + (1 - self.beta1) * gradient
        v = self.beta2 * state["square"] + (1 - self.beta2) * gradient**2
        m_hat, v_hat = m / (1 - self.beta1**step), v / (1 - self.beta2**step)
        return theta - rate * m_hat / (np.sqrt(v_hat) + self.epsilon), {"mean": m, "square": v}

    def step_sizes(self, state: RuleState, rate: float, step: int) -> Array:
        correction = (1 - self.beta2**step) ** 0.5
        root = np.sqrt(state["square"])
        return np.asarray(rate * correction / (root + self.epsilon * correction))

    def config(self, rows: int) -> TrainingConfig:
        """Weight decay spares the biases, so it is applied beside the rule."""
        return replace(super().config(rows), weight_decay=self.weight_decay)

    def _kernel(self) -> "UpdateKernel":
        from minrisk.solvers.descent.update_kernels import AdamKernel  # imports Numba

        return AdamKernel(self.beta1, self.beta2, self.epsilon, self.weight_decay)
