"""What explanations read from a network's graph, where its weights do not tell them.

A column's sensitivity is the mean of `‖∂scores/∂xⱼ‖²`. With a random sign for each row and output,
one backward pass estimates that for all outputs at once (Hutchinson, 1989).
"""

import numpy as np

from minrisk import autodiff as ad
from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix, as_dense

MAX_ROWS, MAX_CELLS = 256, 2**24


def graph_operations(model: Model) -> int:
    """A network's multiplications for a row, or 0 if its number of weights says as much."""
    hypothesis, columns = model.hypothesis, len(model.encoding.features.sources)
    if not hypothesis.is_neural or hypothesis.hidden_layers():
        return 0
    return sum(hypothesis.row_cost(member, columns).operations for member in model.members)


def squared_slopes(model: Model, inputs: Matrix) -> Array:
    """Each input's sensitivity on the first of these rows, up to a common factor."""
    hypothesis, rng, width = model.hypothesis, np.random.default_rng(0), inputs.shape[1]
    rows, total = as_dense(inputs[: np.clip(MAX_CELLS // width, 1, MAX_ROWS)]), np.zeros(width)
    for member in model.members:
        size = hypothesis.row_cost(member, width).chunk_rows
        for start in range(0, len(rows), size):
            scores = hypothesis.graph_at(member, x := ad.variable(rows[start : start + size]))
            (slopes,) = ad.gradients(ad.sum(scores * rng.choice([-1, 1], scores.shape)), [x])
            total += np.square(slopes.value).sum(axis=0)
    return total
