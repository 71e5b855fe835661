"""Chooses the pairs of numeric columns whose contrasts `(a − b) / (|a| + |b|)` a network gets.

For positive columns that is a rising function of `a / b`. Many targets depend on such a ratio, as
of a debt to an income, and a network needs many rows to find one by itself. Each column is first
divided by its median size, so units do not matter.
"""

from itertools import combinations

import numpy as np

from minrisk.hypotheses.expansion import Contrasts
from minrisk.linalg.rows import Rows
from minrisk.runtime.arrays import Array, as_dense
from minrisk.tables.dataset.splits import sample_rows
from minrisk.tables.encoding import Features
from minrisk.tables.encoding.disclosure import masked_order_statistics

# A column takes part if it has more values than this, in a sample of so many rows.
FEW_VALUES, SAMPLE_ROWS = 4, 20_000
# Columns are ranked by the variance that the target's means in so many quantile bins explain.
BINS = 8
# With fewer rows for each column, that ranking would favour noise, and flatter the validation.
ROWS_PER_COLUMN = 20
# Numbers closer to 0 than this, in the unit of the column's encoding, are 0 with rounding.
ROUNDING = 1e-6


def choose_contrasts(
    rows: Rows, features: Features, candidates: Array, targets: Array, count: int
) -> Contrasts | None:
    """Of all pairs among the `count` candidates that say the most about the `targets`."""
    if len(candidates) < 2 or len(candidates) > max(count, rows.count / ROWS_PER_COLUMN):
        return None
    sampled = sample_rows(rows.count, SAMPLE_ROWS)
    X, targets = as_dense(rows.X[sampled][:, candidates], np.float64).T, targets[sampled]
    strengths = np.array([_explained_variance(values, targets) for values in X])
    ranked = np.argsort(-strengths, kind="stable")[:count]
    if len(chosen := np.sort(ranked[strengths[ranked] >= 0])) < 2:
        return None
    columns = candidates[chosen]
    zeros = -features.centers[columns] / features.scales[columns]
    sizes = np.array(list(map(_median_size, X[chosen], zeros)))
    pairs = np.array(list(combinations(range(len(columns)), 2))).T
    return Contrasts(columns[pairs], zeros[pairs], 1 / sizes[pairs])


def _explained_variance(values: Array, targets: Array) -> float:
    """-1 for a column of few values."""
    if len(np.unique(ordered := np.sort(values))) <= FEW_VALUES:
        return -1.0
    bins = ordered.searchsorted(values) * BINS // len(values)
    sums = np.array([np.bincount(bins, target, BINS) for target in targets.T])
    return float((np.square(sums) / (np.bincount(bins, minlength=BINS) + 1)).sum())


def _median_size(values: Array, zero: float) -> float:
    sizes = np.sort(np.abs(values - zero))
    sizes = sizes[sizes > ROUNDING * abs(zero)]
    return masked_order_statistics(sizes, np.array([len(sizes) // 2])).item() if len(sizes) else 1.0
