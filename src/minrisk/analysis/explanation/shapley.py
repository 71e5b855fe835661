"""Shapley values: a row's score less the background's mean score, split among the input columns.

A column's value is its mean marginal contribution, `f(S ∪ {j}) − f(S)`, over all permutations of
the columns (Shapley, 1953). Those outside `S` come from a background row (interventional SHAP).
For a linear model that is `θⱼ (xⱼ − mean xⱼ)`. Otherwise permutations are sampled (Štrumbelj and
Kononenko, 2014), in antithetic pairs (Mitchell and others, 2022, "Sampling permutations for Shapley
value estimation"). Images with too many pixels for that get their Aumann-Shapley values.

Each function takes encoded rows, and `directions`: the weights of the outputs in each row's score.
"""

from collections import Counter

import numpy as np
from scipy import sparse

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


def linear_shapley(model: Model, X: Matrix, means: Array, directions: Array) -> Array:
    """The exact Shapley values, for a background whose encoded columns have these `means`."""
    encoding, theta = model.encoding, model.members[0].input_weights
    owners, products = encoding.features.sources, encoding.products
    if products:
        # Each factor of a product gets half of its change, and more if it has moved further.
        (first, second), tail = products.factors, slice(products.width, None)
        one, other = (np.append(owners[: tail.start], owners[at]) for at in (first, second))
        members = (_membership(model, one) + _membership(model, other)) / 2
    else:
        members = _membership(model, owners)
    if encoding.with_terms:  # They are too many to be made dense.
        total = np.zeros((X.shape[0], members.shape[1]))
        for weights, direction in zip(theta.T, directions.T, strict=True):
            sums = sparse.csr_array(members * weights[:, None])
            total += direction[:, None] * (as_dense(X @ sums) - means @ sums)
    else:
        total = np.asarray(((as_dense(X) - means) * (directions @ theta.T)) @ members)
    if products:
        moves = as_dense(X[:, first]) * means[second] - means[first] * as_dense(X[:, second])
        signs = _membership(model, owners[first]) - _membership(model, owners[second])
        total += (moves * (directions @ theta[tail].T)) @ signs / 2
    return total


def affordable_permutations(model: Model) -> int:
    return int(np.clip(BUDGET / _permutation_cost(model), MIN_PERMUTATIONS, PERMUTATIONS))


def has_too_many_pixels(model: Model) -> bool:
    """Whether even the fewest permutations would exceed the budget."""
    return bool(model.encoding.pixels) and MIN_PERMUTATIONS * _permutation_cost(model) > BUDGET


def aumann_shapley(model: Model, X: Matrix, background: Matrix, directions: Array) -> Array:
    """All pixels move at once, so the work does not grow with their number squared."""
    parts = integrated_gradients(model, X, background, directions)
    return _summing_to_scores(parts, model, X, background, directions)


def sampled_shapley(model: Model, X: Matrix, background: Matrix, directions: Array) -> Array:
    """Permutation sampling, with a whole prediction for each column of each permutation."""
    encoding, count, products = model.encoding, model.encoding.inputs.count, model.encoding.products
    X, background = X if encoding.with_terms else as_dense(X), as_dense(background)
    sources, total = np.minimum(encoding.features.sources, count - 1), np.zeros((X.shape[0], count))
    (orders,) = _permutations(1, len(background), count, affordable_permutations(model))
    size, last = max(1, BLOCK_CELLS // max(X.size, 1)), np.sum(model.scores_of(X) * directions, 1)
    lows, highs = as_dense(X.min(axis=0)).ravel(), as_dense(X.max(axis=0)).ravel()
    firsts = model.scores_of(background) @ directions.T
    for start, first, own in zip(background, firsts, orders.swapaxes(0, 1), strict=True):
        # A column that is the same in all these rows, such as an image's border, changes nothing.
        moves = own[np.isin(own, sources[(start != lows) | (start != highs)])].reshape(len(own), -1)
        # Few columns have few orders, which then repeat.
        for order, repeats in Counter(map(tuple, moves.tolist())).items() if moves.size else ():
            positions, steps, scores = np.zeros(count), np.arange(len(order) - 1), [first]
            positions[list(order)] = range(len(order))
            for step in range(0, len(steps), size):
                mixed = _mixed(X, start, positions[sources] <= steps[step : step + size, None])
                found = model.scores_of(products.recompute(mixed) if products else mixed)
                scores.extend(np.sum(found.reshape(-1, *directions.shape) * directions, axis=2))
            total[:, list(order)] += repeats * np.diff([*scores, last], axis=0).T
    return total / (len(orders) * len(background))


def _mixed(X: Matrix, start: Array, masks: Array) -> Matrix:
    """The rows once for each mask, with the values of `start` outside it."""
    if not sparse.issparse(X):
        return np.where(masks[:, None], X, start).reshape(-1, X.shape[1])
    others = sparse.csr_array(start * ~masks)[np.repeat(np.arange(len(masks)), X.shape[0])]
    return sparse.vstack([X * mask for mask in masks], format="csr") + others


def network_shapley(model: Model, X: Matrix, background: Matrix, directions: Array) -> Array:
    """Permutation sampling for a plain stack of layers, with no interactions among its inputs."""
    from minrisk.analysis.explanation import permutation_sampling  # slow to import

    hypothesis, sources, members = model.hypothesis, model.encoding.features.sources, model.members
    orders = _permutations(len(members), background.shape[0], model.encoding.inputs.count)
    # Each task has a member, and an antithetic pair of permutations for every background row.
    pairs = orders.reshape(len(members), -1, 2, *orders.shape[2:])
    tasks = [(member, pair) for k, member in enumerate(members) for pair in pairs[k]]
    cells = background.shape[0] * permutation_sampling.pair_inputs(hypothesis.expansion)
    size, total = max(1, PAIR_CELLS // max(cells, 1)), np.zeros((X.shape[0], orders.shape[-1]))

    def add(rows: slice) -> None:
        sampler = permutation_sampling.PermutationSampler.of(model, X[rows], background)
        found = pool.map(
            lambda task: sampler.marginal_contributions(*task, directions[rows]), tasks
        )
        total[rows] = sum(found) / len(tasks)

    with thread_pool(model.spec.n_jobs) as pool:
        for start in range(0, len(total), size):
            add(slice(start, start + size))
        if trend := hypothesis.trend:
            total += trend_shapley(
                trend, _membership(model, sources), (X, background), directions, pool
            )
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


def _permutations(members: int, rows: int, columns: int, count: int = PERMUTATIONS) -> Array:
    """By member, repeat, background row and position. Odd repeats reverse the one before."""
    pairs = -(-count // (2 * rows * members))
    drawn = np.random.default_rng(0).random((members, pairs, rows, columns)).argsort()
    return np.stack([drawn, drawn[..., ::-1]], axis=2).reshape(members, -1, rows, columns)


def _membership(model: Model, owners: Array) -> Matrix:
    """Sums some terms by the input column that each belongs to."""
    shape = len(owners), model.encoding.inputs.count
    return sparse.csr_array((np.ones(len(owners)), (np.arange(len(owners)), owners)), shape)
