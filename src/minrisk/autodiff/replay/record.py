"""Compiles a graph to calls of kernels on preallocated buffers."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from minrisk.autodiff.forward import topological_order
from minrisk.autodiff.graph import Leaf, Node
from minrisk.autodiff.replay import (
    blas,
    channels,
    convolution,
    dense,
    elementwise,
    pooling,
    sparse_rows,
)
from minrisk.autodiff.replay.call import Call, Callback, allocate
from minrisk.autodiff.replay.fusion import Fusion, fuse, name_of
from minrisk.autodiff.replay.microkernel import Epilogue
from minrisk.autodiff.replay.workspace import Workspace
from minrisk.autodiff.windows import Window, Windowed
from minrisk.runtime.arrays import Array, Shape

# These need no call.
VIEWS = ("reshape", "transpose", "broadcast")
FLOAT32_KERNELS = (
    "conv2d_kernel_gradient",
    "max_pool",
    "argmax_pool",
    "average_pool",
    "variance",
    "standardize",
    "standardize_vjp",
)


def record(
    outputs: Sequence[tuple[Node, Array]], dtype: DTypeLike, workspace: Workspace | None = None
) -> list[Call]:
    """Calls that compute each node into its contiguous array, from the variables' own arrays.

    A `Tape` that is given the same `workspace` saves memory.
    """
    return _Recorder(outputs, np.dtype(dtype), workspace or Workspace()).calls


class _Recorder:
    def __init__(
        self, outputs: Sequence[tuple[Node, Array]], dtype: np.dtype[np.generic], space: Workspace
    ) -> None:
        self.dtype, self.workspace, self.targets = dtype, space, dict(outputs)
        self.calls: list[Call] = []
        self.buffers: dict[Node, Array] = {}
        order = topological_order(list(self.targets))
        can_fuse = dtype == np.float32
        plan = fuse(order, list(self.targets)) if can_fuse else dict.fromkeys(reversed(order))
        # What an output is a reshape of is computed straight into the output's array.
        for node in plan:
            if node in self.targets and name_of(node) == "reshape":
                self.targets.setdefault(node.inputs[0], self.targets[node])
        for node in _by_depth(plan):
            if not sparse_rows.is_sparse(node):
                fusion = plan[node]
                self.buffers[node] = self._fused(node, fusion) if fusion else self._compile(node)
        for node, target in outputs:
            if target.size and not np.may_share_memory(self.buffers[node], target):
                self._copy(target.reshape(node.shape), self.buffers[node])

    def _compile(self, node: Node) -> Array:
        if isinstance(node, Leaf):
            return self._leaf_buffer(node)
        if sparse_rows.is_sparse(node.inputs[0]):
            result, right = self._result_for(node), self._contiguous(self.buffers[node.inputs[1]])
            self.calls.append(sparse_rows.csr_multiply(result, node.inputs[0], right))
            return result
        assert node.operation is not None
        name, forward = node.operation.name, node.operation.forward
        inputs = [self.buffers[source] for source in node.inputs]
        if name in VIEWS:
            return forward(self._contiguous(inputs[0]) if name == "reshape" else inputs[0])

        result = self._result_for(node)
        if not result.size:
            return result
        if not all(one.size for one in inputs):
            self._call_numpy(forward, result, inputs)
        elif name == "matmul":
            self.calls.append(blas.multiply(result, *map(self._factor, inputs)))
        elif name in elementwise.FORMULAS:
            self._map(name, forward, result, *inputs)
        elif name in ("sum", "max") and _reduces_rows(inputs[0].shape, node.shape):
            matrix = self._contiguous(inputs[0]).reshape(result.size, -1)
            self.calls.append(elementwise.reduce_rows(name, result.reshape(-1, 1), matrix))
        elif name == "sum" and inputs[0].shape[1:] == node.shape[1:]:
            matrix = self._contiguous(inputs[0]).reshape(-1, result.size)
            self.calls.append(elementwise.sum_columns(result, matrix))
        elif name in FLOAT32_KERNELS and self.dtype == np.float32:
            self.calls += _float32_calls(node, result, *map(self._contiguous, inputs))
        else:
            self._call_numpy(forward, result, inputs)
        return result

    def _fused(self, node: Node, fusion: Fusion) -> Array:
        kernel, core = fusion.kernel, fusion.core
        layout = self._factor if kernel == "matmul" else self._contiguous
        operands = [layout(self.buffers[operand]) for operand in fusion.operands]
        key = None if fusion.key is None else self._contiguous(self.buffers[fusion.key])
        result = self._result_for(node)
        bias = self._sum_of_vectors(fusion.biases, node.shape[-1])
        epilogue = Epilogue(fusion.epilogue, bias, result if key is None else key)
        first, last = operands[0], operands[-1]
        if kernel == "matmul":
            self.calls += dense.multiply(result, first, last, epilogue)
        elif kernel == "conv2d":
            self.calls += convolution.convolve(result, first, last, _window(core), epilogue)
        elif kernel == "conv2d_input_gradient":
            self.calls += convolution.input_gradient(result, first, last, _window(core), epilogue)
        elif kernel in ("max_unpool", "average_unpool"):
            self.calls.append(pooling.unpool(result, _window(core), epilogue, *operands))
        elif kernel == "affine":
            ones = np.ones(node.shape[-1], self.dtype)
            factors = [ones if one is None else self._vector(one) for one in fusion.factors]
            self.calls.append(channels.affine(result, operands, factors, epilogue))
        elif len(result) == len(first):
            self.calls.append(channels.sum_pixels(result, operands))
        else:
            by_row = allocate((len(first), result.size), self.dtype)
            self.calls.append(channels.sum_pixels(by_row, operands))
            self.calls.append(elementwise.sum_columns(result, by_row))
        return result

    def _leaf_buffer(self, leaf: Leaf) -> Array:
        if not leaf.is_variable:
            return np.array(leaf.data, dtype=self.dtype, order="C")
        if leaf.data.dtype != self.dtype:
            raise TypeError(
                f"A {self.dtype} replay cannot read a {leaf.data.dtype} variable. A fit never "
                "trains what autodiff.variable makes, so write a constant as a plain array."
            )
        return leaf.data

    def _result_for(self, node: Node) -> Array:
        if node in self.targets:
            return self.targets[node].reshape(node.shape)
        if node.ndim <= 2 or not all(node.shape):
            return allocate(node.shape, self.dtype)
        return self.workspace.temporary(node.shape, self.dtype)

    def _vector(self, node: Node) -> Array:
        return self._contiguous(self.buffers[node]).reshape(-1)

    def _sum_of_vectors(self, nodes: Sequence[Node], length: int) -> Array:
        total, *others = list(map(self._vector, nodes)) or [np.zeros(length, self.dtype)]
        for other in others:
            before, total = total, allocate((length,), self.dtype)
            self._map("add", np.add, total, before, other)
        return total

    def _map(self, name: str, forward: Callable[..., Array], result: Array, *inputs: Array) -> None:
        def aligned(x: Array) -> Array:
            """A vector counts as a column, which keeps per-row quantities with their rows."""
            if result.ndim < 2:
                return x[:, None] if x.ndim else x[None, None]
            return x if x.ndim == result.ndim else x[(None,) * (result.ndim - x.ndim)]

        out, first, second = aligned(result), aligned(inputs[0]), aligned(inputs[-1])
        if out.ndim <= 3 or len(elementwise.merged_axes(out.shape, first, second)) <= 2:
            self.calls.append(elementwise.map_call(name, out, first, second))
        else:
            self._call_numpy(forward, result, list(inputs))

    def _copy(self, result: Array, source: Array) -> None:
        self._map("copy", np.asarray, result, source)

    def _call_numpy(
        self, function: Callable[..., Array], result: Array, inputs: list[Array]
    ) -> None:
        callback = Callback(lambda: np.copyto(result, function(*inputs)))
        cycles, reads = 10_000 + result.size, tuple(inputs)
        self.calls.append(Call(callback.address, 1, cycles, (result,), (), reads, (), callback))

    def _contiguous(self, buffer: Array) -> Array:
        if buffer.flags.c_contiguous:
            return buffer
        copy = allocate(buffer.shape, self.dtype)
        self._copy(copy, buffer)
        return copy

    def _factor(self, buffer: Array) -> Array:
        return buffer if buffer.flags.f_contiguous else self._contiguous(buffer)


def _float32_calls(node: Node, result: Array, *inputs: Array) -> list[Call]:
    match name_of(node), inputs:
        case "conv2d_kernel_gradient", (images, gradient):
            return convolution.kernel_gradient(result, images, gradient, _window(node))
        case "variance", (x, mean):
            return channels.variance(result, x, mean)
        case "standardize", (x, epsilon):
            return [channels.standardize(result, x, epsilon)]
        case "standardize_vjp", (gradient, x, epsilon):
            return [channels.standardize(result, x, epsilon, gradient)]
    return [pooling.pool(str(name_of(node)), result, _window(node), *inputs)]


def _window(node: Node) -> Window:
    assert isinstance(node.operation, Windowed)
    return node.operation.window


def _by_depth(plan: dict[Node, Fusion | None]) -> list[Node]:
    """In this order a gradient is used up soon after it is made, which frees its memory."""
    depths: dict[Node, int] = {}
    for node, fusion in reversed(plan.items()):
        depths[node] = 1 + max(map(depths.__getitem__, (fusion or node).inputs), default=0)
    return sorted(depths, key=depths.__getitem__)


def _reduces_rows(before: Shape, after: Shape) -> bool:
    """Whether a reduction leaves nothing to the right of its first axis."""
    first = np.flatnonzero(np.not_equal(before, after))[0]
    return set(after[first:]) == {1}
