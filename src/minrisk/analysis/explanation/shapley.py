"""Shapley values: a row's score less the background's mean score, split among the input columns.

A column's value is its mean marginal contribution, `f(S ∪ {j}) − f(S)`, over all permutations of
the columns (Shapley, 1953). Those outside `S` come from a background row (interventional SHAP).
For a linear model that is `θⱼ (xⱼ − mean xⱼ)`. Otherwise permutations are sampled (Štrumbelj and
Kononenko, 2014), in antithetic pairs (Mitchell and others, 2022, "Sampling permutations for Shapley
value estimation"). Images with too many pixels for that get their Aumann-Shapley values.

Each function takes encoded rows, and `directions`: the weights of the outputs in each row's score.
It gives the values by row and player.
"""

import math
from collections import Counter

import numpy as np
from scipy import sparse

from minrisk.analysis.explanation.linear_parts import linear_parts
from minrisk.analysis.explanation.players import Players
from minrisk.analysis.explanation.sensitivity import graph_operations, integrated_gradients
from minrisk.analysis.explanation.trend_shapley import trend_shapley
from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.threads import thread_pool

# All rows get the same permutations: at least this many, over all background rows and members.
PERMUTATIONS = 384
# A costly network gets as few as this, so that a row takes about this many multiplications.
MIN_PERMUTATIONS, BUDGET = 16, 2e10
# So many cells of mixed rows are scored at a time.
BLOCK_CELLS = 2**20
# And so many inputs that depend on two columns are held, for all background rows.
PAIR_CELLS = 2**23
# With a larger share of nonzero cells, dense rows are mixed faster.
MAX_SPARSE_DENSITY = 0.05


def linear_shapley(
    model: Model, X: Matrix, background: Array, directions: Array, players: Players
) -> Array:
    """The exact Shapley values. The `background` is one row, of the encoded columns' means."""
    encoding, theta, (means,) = model.encoding, model.members[0].input_weights, background
    owners, products = encoding.features.sources, encoding.products
    if not products:
        return linear_parts(X, means, theta, players.membership(owners), directions)
    # Each factor of a product gets half of its change, and more if it has moved further. That
    # excess, θ (a · mean b − b · mean a) / 2, is linear in the factors.
    width = products.width
    halves = (players.membership(np.append(owners[:width], owners[at])) for at in products.factors)
    total = linear_parts(X, means, theta, (next(halves) + next(halves)) / 2, directions)
    blocks = np.split(theta[width:], np.cumsum(products.counts)[:-1])
    for (first, second), block in zip(products.sides, blocks, strict=True):
        block, both = block.reshape(len(first), len(second), -1), np.append(first, second)
        slopes = np.vstack([means[second] @ block, -np.tensordot(means[first], block, 1)])
        one, other = (
            players.membership(np.full(len(both), owners[at[0]])) for at in (first, second)
        )
        total += linear_parts(X[:, both], means[both], slopes, (one - other) / 2, directions)
    return total


def affordable_permutations(model: Model) -> int:
    return int(np.clip(BUDGET / _permutation_cost(model), MIN_PERMUTATIONS, PERMUTATIONS))


def has_too_many_pixels(model: Model) -> bool:
    """Whether even the fewest permutations would exceed the budget."""
    return bool(model.encoding.pixels) and MIN_PERMUTATIONS * _permutation_cost(model) > BUDGET


def aumann_shapley(
    model: Model, X: Matrix, background: Matrix, directions: Array, players: Players
) -> Array:
    """All pixels move at once, so the work does not grow with their number squared."""
    parts = integrated_gradients(model, X, background, directions)
    return _summing_to_scores(parts, model, X, background, directions)


def sampled_shapley(
    model: Model, X: Matrix, background: Matrix, directions: Array, players: Players
) -> Array:
    """Permutation sampling, with a whole prediction for each column of each permutation."""
    encoding, products = model.encoding, model.encoding.products
    is_mostly_zero = sparse.issparse(X) and X.nnz < MAX_SPARSE_DENSITY * math.prod(X.shape)
    X = X if encoding.with_terms or is_mostly_zero else as_dense(X)
    sources = players.places(np.minimum(encoding.features.sources, players.count - 1))
    (orders,) = _permutations(1, background.shape[0], players, affordable_permutations(model))
    size, last = max(1, BLOCK_CELLS // max(X.size, 1)), np.sum(model.scores_of(X) * directions, 1)
    firsts, total = model.scores_of(background) @ directions.T, np.zeros((len(last), len(players)))
    for k, (first, own) in enumerate(zip(firsts, orders.swapaxes(0, 1), strict=True)):
        start = background[[k]]
        # A column that is the same in all these rows, such as an image's border, changes nothing.
        moves = own[np.isin(own, sources[_differing(X, start)])].reshape(len(own), -1)
        # Few columns have few orders, which then repeat.
        for order, repeats in Counter(map(tuple, moves.tolist())).items() if moves.size else ():
            positions, steps, scores = np.zeros(len(players)), np.arange(len(order) - 1), [first]
            positions[list(order)] = range(len(order))
            for step in range(0, len(steps), size):
                mixed = _mixed(X, start, sources, positions <= steps[step : step + size, None])
                found = model.scores_of(products.recompute(mixed) if products else mixed)
                scores.extend(np.sum(found.reshape(-1, *directions.shape) * directions, axis=2))
            total[:, list(order)] += repeats * np.diff([*scores, last], axis=0).T
    return total / (len(orders) * len(firsts))


def _differing(X: Matrix, start: Matrix) -> Array:
    """The encoded columns in which any row is unlike the `start`."""
    if not sparse.issparse(X):
        return np.flatnonzero((as_dense(start) != X).any(axis=0))
    return np.unique((X - sparse.csr_array(start)[np.zeros(X.shape[0], int)]).nonzero()[1])


def _mixed(X: Matrix, start: Matrix, sources: Array, masks: Array) -> Matrix:
    """The rows once for each mask of the players, with the values of `start` outside it."""
    if not sparse.issparse(X):
        return np.where(masks[:, None, sources], X, as_dense(start)).reshape(-1, X.shape[1])
    steps, rows = np.divmod(np.arange(len(masks) * X.shape[0]), X.shape[0])
    own, others = X[rows], sparse.csr_array(start)[0 * rows]
    for part, marks in ((own, masks), (others, ~masks)):
        part.data *= marks[np.repeat(steps, np.diff(part.indptr)), sources[part.indices]]
    return own + others


def network_shapley(
    model: Model, X: Matrix, background: Matrix, directions: Array, players: Players
) -> Array:
    """Permutation sampling for a plain stack of layers, with no interactions among its inputs."""
    from minrisk.analysis.explanation import permutation_sampling  # slow to import

    hypothesis, sources, members = model.hypothesis, model.encoding.features.sources, model.members
    orders = _permutations(len(members), background.shape[0], players)
    # Each task has a member, and an antithetic pair of permutations for every background row.
    pairs = orders.reshape(len(members), -1, 2, *orders.shape[2:])
    tasks = [(member, pair) for k, member in enumerate(members) for pair in pairs[k]]
    cells = background.shape[0] * permutation_sampling.pair_inputs(hypothesis.expansion)
    size, total = max(1, PAIR_CELLS // max(cells, 1)), np.zeros((X.shape[0], len(players)))

    def add(rows: slice) -> None:
        sampler = permutation_sampling.PermutationSampler.of(model, X[rows], background, players)
        found = pool.map(
            lambda task: sampler.marginal_contributions(*task, directions[rows]), tasks
        )
        total[rows] = sum(found) / len(tasks)

    with thread_pool(model.spec.n_jobs) as pool:
        for start in range(0, len(total), size):
            add(slice(start, start + size))
        if trend := hypothesis.trend:
            total += trend_shapley(trend, players, sources, (X, background), directions, pool)
    return _summing_to_scores(total, model, X, background, directions)


def _permutation_cost(model: Model) -> int:
    return max(1, graph_operations(model) * model.encoding.inputs.count)


def _summing_to_scores(
    total: Array, model: Model, X: Matrix, background: Matrix, directions: Array
) -> Array:
    """The values must sum to the change in the score, so their numerical error is shared out."""
    change = np.sum((model.scores_of(X) - model.scores_of(background).mean(axis=0)) * directions, 1)
    sizes = np.abs(total) / np.maximum(np.abs(total).sum(axis=1, keepdims=True), 1e-300)
    return np.asarray(total + sizes * (change - total.sum(axis=1))[:, None])


def _permutations(members: int, rows: int, players: Players, count: int = PERMUTATIONS) -> Array:
    """By member, repeat, background row and position. Odd repeats reverse the one before."""
    pairs = -(-count // (2 * rows * members))
    drawn = players.permutations((members, pairs, rows))
    return np.stack([drawn, drawn[..., ::-1]], axis=2).reshape(members, -1, rows, len(players))
