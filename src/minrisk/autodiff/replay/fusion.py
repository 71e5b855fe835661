"""Operator fusion: finds the runs of operations that one float32 kernel does in a single pass.

    a product or a convolution, plus a bias      then ReLU, or ReLU's derivative
    the gradient of pooling                      then ReLU's derivative
    x·a + y·b + c, with a, b and c by channel    then ReLU, or ReLU's derivative
    the sum of x·y over the pixels

A node is absorbed only if nothing else reads it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from minrisk.autodiff.forward import count_uses
from minrisk.autodiff.graph import Node
from minrisk.autodiff.replay import dense, sparse_rows
from minrisk.autodiff.replay.microkernel import GATE, IDENTITY, RELU


@dataclass(frozen=True)
class Fusion:
    """One `kernel` in place of several nodes. `core` is the one that it is built around."""

    kernel: str
    core: Node
    operands: tuple[Node, ...]
    # In an affine map: the factor of each operand, or None for 1.
    factors: tuple[Node | None, ...] = ()
    biases: tuple[Node, ...] = ()
    epilogue: int = IDENTITY
    key: Node | None = None

    @property
    def inputs(self) -> list[Node]:
        nodes = (*self.operands, *self.factors, *self.biases, self.key)
        return [node for node in nodes if node is not None]


def name_of(node: Node) -> str | None:
    return node.operation.name if node.operation else None


def fuse(order: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, Fusion | None]:
    """The nodes that are left to compute, last first, each with its fusion if it has one."""
    matcher, needed = _Matcher(order, outputs), set(outputs)
    plan: dict[Node, Fusion | None] = {}
    for node in reversed(order):
        if node in needed:
            fusion = matcher.match(node)
            if fusion and not all(all(one.shape) for one in (node, *fusion.inputs)):
                fusion = None  # Kernels take no empty arrays.
            plan[node] = fusion
            needed.update(fusion.inputs if fusion else node.inputs)
    return plan


class _Matcher:
    def __init__(self, order: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.uses = count_uses(order, outputs)

    def match(self, node: Node) -> Fusion | None:
        if (name := name_of(node)) is None:
            return None
        if name == "sum":
            return self._sum_over_pixels(node)
        if name not in ("relu", "gate"):
            return self._linear(node)
        source, key = node.inputs[0], node.inputs[-1]
        fusion = self._linear(source) if self._absorbs(node, source) else None
        if fusion is None or key.shape != node.shape:
            return None
        if name == "gate" and fusion.kernel == "max_unpool":
            # Only a window's maximum gets a gradient, so the maxima can stand in as the key.
            images, maxima = fusion.operands[1].inputs
            return replace(fusion, epilogue=GATE, key=maxima) if key is images else None
        if name == "gate":
            return replace(fusion, epilogue=GATE, key=key)
        return None if fusion.kernel.endswith("unpool") else replace(fusion, epilogue=RELU)

    def _absorbs(self, node: Node, source: Node) -> bool:
        return self.uses[source] == 1 and source.shape == node.shape

    def _linear(self, node: Node) -> Fusion | None:
        name = name_of(node)
        if name in ("max_unpool", "average_unpool"):
            return Fusion(name, node, node.inputs)
        if name == "add" and node.shape and node.inputs[1].shape == node.shape[-1:]:
            source, bias = node.inputs
            if self._absorbs(node, source) and (fusion := _product(source)):
                return replace(fusion, biases=(bias,))
        return self._affine(node) if name in ("add", "multiply") else _product(node)

    def _affine(self, node: Node) -> Fusion | None:
        if node.ndim <= 2:
            return None
        terms, factors, biases, pending = [], list[Node | None](), [], [node]
        while pending:
            term = pending.pop()
            name = name_of(term) if term is node or self._absorbs(node, term) else None
            if name == "add":
                pending += term.inputs
            elif _is_by_channel(bias := term.inputs[0] if name == "broadcast" else term, node):
                biases.append(bias)
            elif term.shape != node.shape:
                return None
            else:
                is_scaled = name == "multiply" and term.inputs[0].shape == node.shape
                is_scaled = is_scaled and _is_by_channel(term.inputs[1], node)
                terms.append(term.inputs[0] if is_scaled else term)
                factors.append(term.inputs[1] if is_scaled else None)
        if len(terms) not in (1, 2) or terms[0] is node:
            return None
        return Fusion("affine", node, tuple(terms), tuple(factors), tuple(biases))

    def _sum_over_pixels(self, node: Node) -> Fusion | None:
        (source,) = node.inputs
        keeps_channels = source.ndim > 2 and node.shape[-1] == source.shape[-1]
        if not (keeps_channels and set(node.shape[1:-1]) == {1}):
            return None
        is_product = name_of(source) == "multiply" and self.uses[source] == 1
        if is_product and source.inputs[0].shape == source.inputs[1].shape:
            return Fusion("sum_pixels", node, source.inputs)
        return Fusion("sum_pixels", node, (source,))


def _product(node: Node) -> Fusion | None:
    name = name_of(node)
    if name == "matmul":
        left = node.inputs[0]
        if sparse_rows.is_sparse(left) or not dense.is_worth_packing(left.shape):
            return None
    elif name not in ("conv2d", "conv2d_input_gradient"):
        return None
    return Fusion(name, node, node.inputs)


def _is_by_channel(operand: Node, node: Node) -> bool:
    return operand.shape[-1:] == node.shape[-1:] and set(operand.shape[:-1]) <= {1}
