"""Shapley values of what the default network adds to its members: a linear trend, and sinusoids.

The linear parts are exact, and the sinusoids take sampled permutations. A row that mixes `x` on the
columns `S` with a background row `b` has `exp(iω·x_S) · exp(iω·b_rest)`, so one mean of the second
factor stands for all background rows.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from minrisk.analysis.explanation.linear_parts import linear_parts
from minrisk.analysis.explanation.players import Players
from minrisk.hypotheses.trend import KernelTerm, Trend
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.threads import ThreadPool

# Antithetic pairs of permutations: so many, or fewer so that their columns add up to this.
MAX_PAIRS, STEPS = 16, 320


def trend_shapley(
    trend: Trend,
    players: Players,
    sources: Array,
    rows: tuple[Matrix, Matrix],
    directions: Array,
    pool: ThreadPool,
) -> Array:
    """`rows` are those to explain and the background. `sources` has each column's input."""
    X, background = map(trend.clipped, rows)
    owners = players.membership(sources[trend.columns])
    total = linear_parts(X, np.ravel(background.mean(axis=0)), trend.slopes, owners, directions)
    for term in trend.kernels:
        U, B = (as_dense(term.inputs(X, np.float64)) for X in rows)
        owners = players.membership(sources[term.inputs.sources])
        total += linear_parts(U, B.mean(axis=0), term.slopes, owners, directions)
        total += _sinusoids(term, (U, B), sparse.csc_array(owners), players, directions, pool)
    return total


def _sinusoids(
    term: KernelTerm,
    inputs: tuple[Array, Array],
    owners: Matrix,
    players: Players,
    directions: Array,
    pool: ThreadPool,
) -> Array:
    frequencies = term.input_frequencies
    U, B = (rows.astype(np.float32) for rows in inputs)
    places = np.split(owners.indices, owners.indptr[1:-1])
    differs = (np.vstack([U, B]) != B[0]).any(axis=0)
    columns = [j for j, own in enumerate(places) if differs[own].any()]
    of_cosines, of_sines = np.split(term.weights.astype(np.float32), 2)

    def means(order: Array) -> Iterator[Array]:
        """The mean score over the background, before each column is switched and after all."""
        own, others = np.zeros((len(U), frequencies.shape[1]), np.float32), B @ frequencies
        for j in [None, *order]:
            if j is not None:
                own += U[:, places[j]] @ frequencies[places[j]]
                others -= B[:, places[j]] @ frequencies[places[j]]
            cos, sin = (wave(others).mean(axis=0)[:, None] for wave in (np.cos, np.sin))
            scores = np.cos(own) @ (cos * of_cosines + sin * of_sines)
            scores += np.sin(own) @ (cos * of_sines - sin * of_cosines)
            yield np.sum(scores * directions, axis=1)

    def marginal_contributions(order: Array) -> Array:
        parts = np.zeros((len(U), len(places)))
        parts[:, order] = np.diff(list(means(order)), axis=0).T
        return parts

    drawn = players.permutations((int(np.clip(STEPS // players.count, 1, MAX_PAIRS)),))
    orders = [order[np.isin(order, columns)] for order in (*drawn, *drawn[:, ::-1])]
    return np.asarray(sum(pool.map(marginal_contributions, orders)) / len(orders))
