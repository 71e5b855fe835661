"""The operations that a traced graph can hold, with their settings.

The names and the order of the settings are part of the model file's schema, and never change.
Operations that only gradients or a whole batch need are not among them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff import graph
from minrisk.autodiff.functions import GATE, Max
from minrisk.autodiff.normalization import STANDARDIZE
from minrisk.runtime.arrays import Array, Shape


@dataclass(frozen=True)
class Form:
    """`build(*inputs, *settings(operation))` makes the node again."""

    build: Callable[..., ad.Node]
    settings: Callable[[Any], tuple[Any, ...]] = lambda operation: ()


def settings_of(node: ad.Node) -> tuple[Any, ...] | None:
    """None if its operation has no form."""
    operation = node.operation
    if operation is None:
        return None
    form = OPERATIONS.get(operation.name)
    return None if form is None else tuple(map(_plain, form.settings(operation)))


def constant_settings(value: Array) -> tuple[Any, ...]:
    """An axis along which it does not change is cut to length 1, since it may count the rows."""
    shape = value.shape
    for axis in range(value.ndim):
        first, second = (value[(*[slice(None)] * axis, slice(i, i + 1))] for i in (0, 1))
        # The second entry spares most arrays a full comparison.
        if second.size and (second == first).all() and (value == first).all():
            value = first
    return float(value.item()) if value.size == 1 else value, shape


def _constant(value: Array | float, shape: Shape) -> ad.Node:
    return graph.as_node(np.ascontiguousarray(np.broadcast_to(value, shape)).reshape(shape))


def _plain(setting: Any) -> Any:
    if isinstance(setting, tuple):
        return tuple(map(_plain, setting))
    is_scalar = isinstance(setting, np.generic | np.ndarray) and not setting.ndim
    return setting.item() if is_scalar else setting


def _key_settings(index: graph.Index) -> tuple[Any, ...]:
    def stored(part: Any) -> Any:
        if isinstance(part, slice):
            return part.start, part.stop, part.step
        return "..." if part is Ellipsis else None if part is None else np.asarray(part)

    return (tuple(map(stored, index.key if isinstance(index.key, tuple) else (index.key,))),)


def as_key(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        slice(*part) if isinstance(part, tuple) else ... if isinstance(part, str) else part
        for part in parts
    )


def _max(x: ad.Node, axes: Shape, is_constant: bool) -> ad.Node:
    return graph.reduce(partial(Max, is_constant=is_constant), x, axes, keepdims=True)


def _convolution_settings(operation: Any) -> tuple[Any, ...]:
    window = operation.window
    return window.stride, window.before if window.before == window.after else "same"


def _pooling_settings(operation: Any) -> tuple[Any, ...]:
    return operation.window.size, operation.window.stride


OPERATIONS = {
    "constant": Form(_constant),
    "abs": Form(ad.abs),
    "add": Form(graph.ADD),
    "average_pool": Form(ad.average_pool, _pooling_settings),
    "batched_matmul": Form(graph.matmul),
    "broadcast": Form(ad.broadcast_to, lambda operation: (operation.shape,)),
    "concatenate": Form(
        lambda *parts: ad.concatenate(parts[:-1], parts[-1]), lambda operation: (operation.axis,)
    ),
    "conv2d": Form(ad.conv2d, _convolution_settings),
    "copy": Form(ad.stop_gradient),
    "cos": Form(ad.cos),
    "divide": Form(graph.DIVIDE),
    "erf": Form(ad.erf),
    "exp": Form(ad.exp),
    "expm1": Form(ad.expm1),
    "gate": Form(GATE),
    "greater": Form(graph.GREATER),
    "greater_equal": Form(graph.GREATER_EQUAL),
    "index": Form(lambda x, key: x[as_key(key)], _key_settings),
    "log": Form(ad.log),
    "log1p": Form(ad.log1p),
    "matmul": Form(graph.matmul),
    "max": Form(_max, lambda operation: (operation.axes, operation.vjps == (None,))),
    "max_pool": Form(ad.max_pool, _pooling_settings),
    "maximum": Form(ad.maximum),
    "multiply": Form(graph.MULTIPLY),
    "negative": Form(graph.NEGATIVE),
    "pad": Form(ad.pad, lambda operation: (operation.widths, operation.value)),
    "power": Form(graph.POWER),
    "relu": Form(ad.relu),
    "reshape": Form(ad.reshape, lambda operation: (operation.shape,)),
    "sigmoid": Form(ad.sigmoid),
    "sign": Form(graph.SIGN),
    "silu": Form(ad.silu),
    "sin": Form(ad.sin),
    "softplus": Form(ad.softplus),
    "sqrt": Form(ad.sqrt),
    "standardize": Form(lambda x, epsilon: ad.Node(STANDARDIZE, (x, epsilon), x.shape)),
    "subtract": Form(graph.SUBTRACT),
    "sum": Form(partial(ad.sum, keepdims=True), lambda operation: (operation.axes,)),
    "tanh": Form(ad.tanh),
    "transpose": Form(ad.transpose, lambda operation: (operation.axes,)),
}
