"""Scores rows in float32 through the replay, whose convolutions are far faster than NumPy's."""

from collections.abc import Callable

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.replay.call import allocate
from minrisk.autodiff.replay.record import record
from minrisk.autodiff.replay.tape import Tape
from minrisk.autodiff.replay.workspace import Workspace
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.threads import thread_pool

# A dense layer takes fewer rows to another kernel, which rounds differently.
MIN_ROWS, MAX_ROWS, MAX_ENTRIES = 4, 128, 2**20


def native_scores(graph: Callable[[ad.Node], ad.Node], X: Matrix) -> Array:
    """Each row gets the same bits, whichever rows come with it."""
    count, width = X.shape
    size = max(MIN_ROWS, min(count, MAX_ROWS, MAX_ENTRIES // width))
    batch, workspace = allocate((size, width), np.float32), Workspace()
    output = graph(ad.variable(batch))
    result, scores = allocate(output.shape, np.float32), np.empty((count, output.shape[1]))
    tape = Tape(record([(output, result)], np.float32, workspace), workspace)
    with thread_pool(None) as pool:
        for start in range(0, count, size):
            rows = as_dense(X[start : start + size])
            batch[: len(rows)] = rows
            tape.run(pool)
            scores[start : start + size] = result[: len(rows)]
    return scores
