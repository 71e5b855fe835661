"""Tries out a hypothesis that holds a user's code, and refuses one that would go wrong silently."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.checks import ROWS, Placeholder, Trial, is_minrisks
from minrisk.autodiff.graph import Leaf
from minrisk.hypotheses.base import Hypothesis, Parameters
from minrisk.layers import Activation, Layer
from minrisk.layers.mode import PREDICTION, Mode
from minrisk.piece import Piece
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing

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

    def __init__(self, statistics: Iterable[ad.Node]) -> None:
        self.statistics = set(statistics)
        self.extras: list[ad.Node] = []

    def drop(self, units: ad.Node, rate: float) -> ad.Node:
        return units * rate

    def update(self, statistic: ad.Node, value: ad.Node) -> None:
        if statistic in set(self.extras[::2]):
            raise ValueError(
                "A statistic is updated twice in one step, so one of its values would be lost. "
                "That happens if a forward applies one BatchNorm again: make one for each use."
            )
        if statistic not in self.statistics:
            raise ValueError("Only what scope.statistic has returned can be updated.")
        self.extras += statistic, value


def check_graph(hypothesis: Hypothesis, inputs: int, outputs: int) -> None:
    """Built-in pieces are not tried."""
    if not (own := list(own_code(hypothesis))):
        return
    names = ", ".join(dict.fromkeys(type(piece).__name__ for piece in own))
    parameters = hypothesis.initialize(inputs, outputs, np.random.default_rng(0))
    start = parameters.blocks

    def write(training: bool, x: ad.Node, *nodes: ad.Node) -> ad.Node:
        blocks = dict(zip(start, nodes, strict=True))
        mode = _Training(blocks[name] for name in parameters.statistics)
        scores = hypothesis.graph(x, blocks, mode if training else PREDICTION)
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
    has_layers = any(isinstance(piece, Layer) for piece in own)
    # Training comes first, since it may leave nodes behind for prediction to find.
    trained, used = (_blocks_used(one, parameters, has_layers) for one in (training, prediction))
    if idle := [name for name in start if name in used - trained]:
        raise ValueError(
            f"{subject} predicts with {listing(idle, 5)}, which training neither uses nor updates, "
            "so the starting value would stay. Give a statistic its new value with scope.update or "
            "scope.average, since an assignment such as `mean += ...` only makes a new node. Write "
            "a constant as a plain array."
        )
    prediction.require_one_graph(own)
    training.require_one_graph(own)
    prediction.require_separate_rows(_points(start, inputs))


def _blocks_used(trial: Trial, start: Parameters, has_layers: bool) -> set[str]:
    """Refuses any other source that seems to vary. A hypothesis may use variables as constants."""
    output, leaves = trial.build(ROWS)
    nodes, arguments = set(ad.topological_order([output])), set(leaves)
    for node in nodes - arguments:
        is_stale = isinstance(node, Placeholder) and node.inputs[0] not in arguments
        if is_stale or (has_layers and isinstance(node, Leaf) and node.is_variable):
            raise ValueError(
                f"{trial.subject} has a variable of its own, or a node that it kept from an "
                "earlier call. Training would never change it. In each call, ask for a parameter "
                "with scope.parameter, and for a running mean with scope.statistic. Write a "
                "constant as a plain array."
            )
    return {name for name, leaf in zip(start.blocks, leaves[1:], strict=True) if leaf in nodes}


def own_code(piece: Piece) -> Iterator[Piece]:
    """The piece and its layers, as far as they are a user's."""
    # An activation from a model file is a traced graph, and no longer code.
    is_code = isinstance(piece, Activation) and not hasattr(piece.function, "is_traced")
    if is_code or not is_minrisks(type(piece)):
        yield piece
    for argument in vars(piece).values():
        for part in argument if isinstance(argument, list | tuple) else [argument]:
            if isinstance(part, Layer):
                yield from own_code(part)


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
