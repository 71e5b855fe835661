"""What explanations read from a network's graph, where its weights do not tell them.

A column's sensitivity is the mean of `‖∂scores/∂xⱼ‖²`. With a random sign for each row and output,
one backward pass estimates that for all outputs at once (Hutchinson, 1989).

A pixel's integrated gradient is `(xⱼ − bⱼ) ∫₀¹ ∂f/∂xⱼ (b + t (x − b)) dt`, for a background image
`b` (Sundararajan, Taly and Yan, 2017). It is the Aumann-Shapley value, and sums to `f(x) − f(b)`.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from minrisk.hypotheses import Parameters
from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix, Shape, as_dense

MAX_ROWS, MAX_CELLS = 256, 2**24
# The points of the midpoint rule: at least so many over all background images, and for each.
POINTS, MIN_POINTS = 32, 8


def graph_operations(model: Model) -> int:
    """A network's multiplications for a row, or 0 if its number of weights says as much."""
    hypothesis, columns = model.hypothesis, len(model.encoding.features.sources)
    if not (hypothesis.is_neural or hypothesis.is_kernel) or hypothesis.hidden_layers():
        return 0
    return sum(hypothesis.row_cost(member, columns).operations for member in model.members)


def squared_slopes(model: Model, inputs: Matrix) -> Array:
    """Each input's sensitivity on the first of these rows, up to a common factor."""
    rng, width = np.random.default_rng(0), inputs.shape[1]
    rows, total = as_dense(inputs[: np.clip(MAX_CELLS // width, 1, MAX_ROWS)]), np.zeros(width)
    for member in model.members:
        slopes = _slopes(model, member, rows, lambda shape: rng.choice([-1, 1], shape))
        total += np.square(slopes).sum(axis=0)
    return total


def integrated_gradients(model: Model, X: Matrix, background: Matrix, directions: Array) -> Array:
    """For encoded images. `directions` has the weights of the outputs in each one's score."""
    X, background = as_dense(X), as_dense(background)
    count = max(MIN_POINTS, -(-POINTS // len(background)))
    steps, parts = (np.arange(count)[:, None] + 0.5) / count, np.zeros(X.shape)
    for x, direction, part in zip(X, directions, parts, strict=True):
        for start, member in product(background, model.members):
            path = start + steps * (x - start)
            slopes = _slopes(model, member, path, partial(np.broadcast_to, direction))
            part += (x - start) * slopes.mean(axis=0)
    return parts / (len(background) * len(model.members))


def _slopes(
    model: Model, member: Parameters, rows: Array, weights: Callable[[Shape], Array]
) -> Array:
    """Each row's gradient of a sum of its scores, with the `weights` for scores of some shape."""
    hypothesis, found = model.hypothesis, []
    size = hypothesis.row_cost(member, rows.shape[1]).chunk_rows
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        directions = weights((len(block), model.target.outputs))
        found.append(hypothesis.slopes(block, member, directions))
    return np.vstack(found)
