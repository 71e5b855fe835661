"""Fast paths for the update rules of GD, SGD and Adam, and Polyak averaging of their iterates.

The rules are defined in `methods`, and the tests hold these kernels to them step by step. A kernel
applies its rule to each parameter, and the penalty in the same pass: L2 by its gradient, and L1 by
a subgradient or by soft thresholding, which is the proximal gradient method.
Goodfellow, Bengio and Courville (2016), Deep Learning, sections 8.3, 8.5.3 and 8.7.3.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from minrisk.autodiff.replay.call import Call, Kernel, Pointer, kernel_address, unpack
from minrisk.runtime.arrays import Array
from minrisk.runtime.native import helper

# Python's own literals are float64, and would turn float32 arithmetic into that.
ZERO, ONE = np.float32(0), np.float32(1)
FLUSH_THRESHOLD = np.float32(1e-35)


@helper
def polyak_average(average: Any, theta: Any, weight: Any) -> Any:
    """A `weight` of 1/t at step t gives the mean of the iterates, and a constant one their EMA."""
    return average + weight * (theta - average)


@helper
def _soft_threshold(theta: Any, threshold: Any) -> Any:
    """The proximal operator of the L1 penalty."""
    return theta - (threshold if theta > threshold else -threshold if theta < -threshold else theta)


@helper
def _l1_subgradient(theta: Any, l1: Any) -> Any:
    return l1 if theta > ZERO else (-l1 if theta < ZERO else ZERO)


@helper
def _flush(x: Any) -> Any:
    """Flush a decaying number to zero before it is subnormal, which makes arithmetic very slow."""
    return ZERO if abs(x) < FLUSH_THRESHOLD else x


class ParameterGroup(NamedTuple):
    """The settings that some parameters share. L1 is taken by one of two methods."""

    l2: float
    subgradient_l1: float
    proximal_l1: float
    rate_multiplier: float
    decay_multiplier: float


class UpdateKernel(ABC):
    """Turns a gradient into a step. `state` names the vectors that it keeps between steps."""

    state: ClassVar[tuple[str, ...]]
    # Whether no step is much longer than the learning rate, however large the gradient.
    is_normalised: ClassVar[bool] = False

    @abstractmethod
    def coefficients(self, rates: Array, t: Array) -> list[Array | float]:
        """The columns of the kernel's table, which has a row for each step `t`, counted from 1."""

    @staticmethod
    @abstractmethod
    def kernel(has_l1: bool) -> Kernel:
        """It updates some rows of a matrix of parameters, and their state.

        Without L1 it is much faster, both to compile and to run.
        """

    def call(self, arrays: list[Array], group: ParameterGroup, table: Array) -> Call:
        """`arrays` are matrices of one shape: the parameters, their state and their gradient."""
        *updated, gradient = arrays
        has_l1, (rows, width) = bool(group.subgradient_l1 or group.proximal_l1), gradient.shape
        address = kernel_address(self.kernel(has_l1), gradient.dtype, "l1_" * has_l1)
        settings = np.array(group, gradient.dtype), table
        return Call(address, rows, gradient.size, tuple(updated), (gradient,), settings, (width,))


@dataclass(frozen=True)
class MomentumKernel(UpdateKernel):
    """The rule of both GD and SGD, which differ only in the rows that give the gradient."""

    momentum: float
    state = ("velocity",)

    def coefficients(self, rates: Array, t: Array) -> list[Array | float]:
        return [rates / (1 - self.momentum), rates, self.momentum]

    @staticmethod
    def kernel(has_l1: bool) -> Kernel:
        def update(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
            thetas, velocities, gradients, settings, table = unpack(buffers, 0, 5)
            group, width = ParameterGroup(*unpack(settings, 0, 5)), sizes[0]
            step_size, rate, momentum = unpack(table, 3 * step, 3)
            rate *= group.rate_multiplier
            threshold = step_size * group.rate_multiplier * group.proximal_l1
            for i in range(start * width, stop * width):
                theta = thetas[i]
                gradient = gradients[i] + group.l2 * theta
                if has_l1:
                    gradient += _l1_subgradient(theta, group.subgradient_l1)
                velocity = momentum * velocities[i] + gradient
                theta = theta - rate * velocity
                if has_l1:
                    theta = _soft_threshold(theta, threshold)
                velocities[i], thetas[i] = _flush(velocity), _flush(theta)

        return update


@dataclass(frozen=True)
class AdamKernel(UpdateKernel):
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    # The first moment `m` and the second moment `v`, under their names in model files.
    state = ("mean", "square")
    is_normalised = True

    def coefficients(self, rates: Array, t: Array) -> list[Array | float]:
        """The bias corrections go into the rate and epsilon, as in section 2 of Adam's paper."""
        m_correction, v_correction = 1 - self.beta1**t, np.sqrt(1 - self.beta2**t)
        step_size, epsilon = rates * v_correction, self.epsilon * v_correction
        rate, decay = step_size / m_correction, rates * self.weight_decay
        return [step_size, epsilon, rate, 1 - self.beta1, 1 - self.beta2, decay]

    @staticmethod
    def kernel(has_l1: bool) -> Kernel:
        def update(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
            thetas, ms, vs, gradients, settings, table = unpack(buffers, 0, 6)
            group, width = ParameterGroup(*unpack(settings, 0, 5)), sizes[0]
            row = unpack(table, 6 * step, 6)
            step_size, epsilon, rate, one_minus_beta1, one_minus_beta2, decay = row
            rate, decay = rate * group.rate_multiplier, decay * group.decay_multiplier
            threshold = step_size * group.rate_multiplier * group.proximal_l1
            for i in range(start * width, stop * width):
                theta = thetas[i]
                gradient = gradients[i] + group.l2 * theta
                if has_l1:
                    gradient += _l1_subgradient(theta, group.subgradient_l1)
                m = ms[i] + one_minus_beta1 * (gradient - ms[i])
                v = vs[i] + one_minus_beta2 * (gradient * gradient - vs[i])
                preconditioner = ONE / (np.sqrt(v) + epsilon)
                theta = (ONE - decay) * theta - rate * m * preconditioner
                if has_l1:
                    # It is scaled like the step, so that their balance is the objective's.
                    theta = _soft_threshold(theta, threshold * preconditioner)
                ms[i], vs[i], thetas[i] = _flush(m), _flush(v), _flush(theta)

        return update


def _average(buffers: Pointer, sizes: Pointer, start: int, stop: int, step: int) -> None:
    average, theta, weight = buffers[0], buffers[1], buffers[2][step]
    for i in range(start, stop):
        average[i] = _flush(polyak_average(average[i], theta[i], weight))


def averaging_call(average: Array, theta: Array, weights: Array) -> Call:
    """`weights` has the weight of the newest iterate at each step."""
    address = kernel_address(_average, theta.dtype)
    return Call(address, len(theta), len(theta) / 4, (average,), (theta,), (weights,))
