"""Tries out a hypothesis that holds a user's code, and refuses one that would go wrong silently."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.checks import ROWS, Trial, is_minrisks
from minrisk.layers import Activation, Layer
from minrisk.layers.mode import PREDICTION, Blocks, Mode
from minrisk.piece import Piece
from minrisk.runtime.arrays import Array

ON_RANDOMNESS = (
    "For new noise at each step, a layer has scope.dropout, scope.normal and scope.uniform, and a "
    "hypothesis has dropout(h), dropout.normal and dropout.uniform. Count steps in a "
    "scope.statistic. Draw a fixed matrix in __init__, or from a fixed seed."
)
ON_MIXING = (
    "Reduce over axis=-1, or use layers.BatchNorm. A layer may mix rows only if scope.training, "
    "and can keep a scope.statistic for prediction."
)


class _Training(Mode):
    """Takes a graph's training branches, and keeps the nodes that only training would compute."""

    training = True

    def __init__(self) -> None:
        self.extras: list[ad.Node] = []

    def drop(self, units: ad.Node, rate: float) -> ad.Node:
        return units * rate

    def update(self, statistic: ad.Node, value: ad.Node) -> None:
        self.extras.append(value)


def check_graph(
    hypothesis: Piece,
    graph: Callable[[ad.Node, Blocks, Mode], ad.Node],
    start: Mapping[str, Array],
    inputs: int,
    outputs: int,
) -> None:
    """`start` has the initial parameters. Built-in pieces are not tried."""
    if not (own := list(_own_code(hypothesis))):
        return
    names = ", ".join(dict.fromkeys(type(piece).__name__ for piece in own))

    def write(training: bool, x: ad.Node, *blocks: ad.Node) -> ad.Node:
        mode = _Training()
        scores = graph(x, dict(zip(start, blocks, strict=True)), mode if training else PREDICTION)
        if not isinstance(scores, ad.Node) or scores.shape != (x.shape[0], outputs):
            raise ValueError(
                f"{type(hypothesis).__name__}.graph must give scores of shape (n_rows, {outputs}) "
                f"as a node, but for x of shape {x.shape} it gives {scores!r}."
            )
        return sum(map(ad.sum, mode.extras), scores)

    shapes, subject = [np.shape(block) for block in start.values()], f"The graph of {names}"
    prediction, training = (
        Trial(partial(write, mode), [(inputs,)], shapes, subject, ON_RANDOMNESS, ON_MIXING)
        for mode in (False, True)
    )
    prediction.require_one_graph(own)
    training.require_one_graph(own)
    prediction.require_separate_rows(_points(start, inputs))


def _own_code(piece: Piece) -> Iterator[Piece]:
    # An activation from a model file is a traced graph, and no longer code.
    is_code = isinstance(piece, Activation) and not hasattr(piece.function, "is_traced")
    if is_code or not is_minrisks(type(piece)):
        yield piece
    for argument in vars(piece).values():
        for part in argument if isinstance(argument, list | tuple) else [argument]:
            if isinstance(part, Layer):
                yield from _own_code(part)


def _points(start: Mapping[str, Array], inputs: int) -> Iterator[list[Array]]:
    """Parameters that start at 0 hide what follows them, and a graph may need positive numbers."""
    rng, shape = np.random.default_rng(0), (ROWS, inputs)
    blocks = [np.asarray(block, dtype=np.float64) for block in start.values()]

    def moved(lowest: float) -> list[Array]:
        """Matrices move so little that their products stay near 1."""
        scales = [np.prod(block.shape[:-1]) ** -0.5 for block in blocks]
        return [
            block + scale * rng.uniform(lowest if block.ndim > 1 else 0.1, 1, block.shape)
            for block, scale in zip(blocks, scales, strict=True)
        ]

    either_sign = moved(-1)
    yield [rng.normal(size=shape), *either_sign]
    yield [rng.uniform(0.05, 1, shape), *moved(0.1)]
    yield [rng.uniform(0.05, 1, shape), *blocks]
    yield [rng.integers(4, size=shape).astype(np.float64), *either_sign]
    yield [1e4 * rng.normal(size=shape), *either_sign]
