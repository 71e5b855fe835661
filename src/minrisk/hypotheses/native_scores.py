"""Scores rows in float32 through the replay, whose convolutions are far faster than NumPy's.

Recording a tape takes longer than scoring a few images, so small tapes are kept. Another graph
takes one over only if it has the same structure, and brings its own parameters.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.graph import Leaf
from minrisk.autodiff.replay.call import allocate
from minrisk.autodiff.replay.record import record
from minrisk.autodiff.replay.tape import Tape
from minrisk.autodiff.replay.workspace import Workspace
from minrisk.layers.mode import Blocks
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.threads import thread_pool

# A dense layer takes fewer rows to another kernel, which rounds differently.
MIN_ROWS, MAX_ROWS, MAX_ENTRIES = 4, 128, 2**20
# Tapes are kept for this many graphs, if they have few enough rows and parameters.
KEPT_GRAPHS, MAX_KEPT_ROWS, MAX_KEPT_ENTRIES = 4, 16, 2**21


def native_scores(
    graph: Callable[[ad.Node, Blocks], ad.Node], X: Matrix, blocks: Mapping[str, Array]
) -> Array:
    """Each row gets the same bits, whichever rows come with it."""
    count, width = X.shape
    size = max(MIN_ROWS, min(count, MAX_ROWS, MAX_ENTRIES // width))
    arrays = [np.asarray(block, np.float32, order="C") for block in blocks.values()]
    leaves = [Leaf(one, is_variable=True) for one in (allocate((size, width), np.float32), *arrays)]
    output = graph(leaves[0], dict(zip(blocks, leaves[1:], strict=True)))
    if size > MAX_KEPT_ROWS or sum(leaf.data.size for leaf in leaves) > MAX_KEPT_ENTRIES:
        return _ForwardPass(output, leaves).scores(X)

    idle = _idle_passes(_structure(output, leaves))
    try:
        forward = idle.pop()
    except IndexError:
        for leaf in leaves[1:]:  # The next graph's parameters will overwrite these.
            leaf.data = leaf.data.copy()
        forward = _ForwardPass(output, leaves)
    for leaf, array in zip(forward.leaves[1:], arrays, strict=True):
        leaf.data[...] = array
    scores = forward.scores(X)
    # An operation that calls back into Python may have settings that the structure does not show.
    if not any(call.callback for call in forward.tape.calls):
        idle.append(forward)
    return scores


class _ForwardPass:
    """The first of the `leaves` is a batch of rows."""

    def __init__(self, output: ad.Node, leaves: list[Leaf]) -> None:
        self.leaves, self.result = leaves, allocate(output.shape, np.float32)
        workspace = Workspace()
        self.tape = Tape(record([(output, self.result)], np.float32, workspace), workspace)

    def scores(self, X: Matrix) -> Array:
        batch, scores = self.leaves[0].data, np.empty((X.shape[0], self.result.shape[1]))
        with thread_pool(None) as pool:
            for start in range(0, len(scores), len(batch)):
                rows = as_dense(X[start : start + len(batch)])
                batch[: len(rows)], batch[len(rows) :] = rows, rows[0]
                self.tape.run(pool)
                scores[start : start + len(rows)] = self.result[: len(rows)]
        return scores


@lru_cache(KEPT_GRAPHS)
def _idle_passes(structure: Hashable) -> list[_ForwardPass]:
    """A thread takes a pass out of the list while it runs it."""
    return []


def _structure(output: ad.Node, leaves: list[Leaf]) -> Hashable:
    """All that a graph's kernels depend on, but for the values of the `leaves`."""
    nodes = dict.fromkeys([*leaves, *ad.topological_order([output])])
    places = {node: place for place, node in enumerate(nodes)}

    def settings(node: ad.Node) -> Hashable:
        if not isinstance(node, Leaf):
            names = "name", "window", "axes"
            return tuple(getattr(node.operation, name, None) for name in names)
        if places[node] < len(leaves):
            return None
        # A tape copies a constant, but reads a variable where it is.
        return node.data.tobytes(), node.is_variable and node.data.ctypes.data

    parts = [(node.shape, *map(places.get, node.inputs), settings(node)) for node in nodes]
    return places[output], *parts
