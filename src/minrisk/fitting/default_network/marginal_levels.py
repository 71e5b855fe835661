"""Corrects the held-out scores of the trial that has indicators in place of target statistics.

The commonest levels get the indicators, and held-out rows count towards that. So they have one more
often than new rows will. A row of the rarest levels with one owes it to itself, and is scored as a
row of a level without one. That is the reasoning of Good-Turing estimation (Good, 1953).
"""

import numpy as np

from minrisk.fitting.default_network.search import Pipeline, Trial
from minrisk.hypotheses import MLP
from minrisk.runtime.arrays import Array, as_dense, beside

# If more of the indicators' rows are in the rarest levels, the counts are by design and not chance.
MAX_MARGINAL_SHARE = 0.5


def out_of_fold_scores(trial: Trial) -> Array:
    pipeline, columns = trial.pipeline, trial.pipeline.columns
    if not pipeline.config.one_hot:
        return trial.out_of_fold
    scores, rng = [], np.random.default_rng(0)
    categories = [_marginal_rows(pipeline, j) for j in columns.encoding.of_kinds("nominal")]
    for member, (_, held_out) in zip(trial.members, columns.splits, strict=True):
        own = member.scores.copy()
        rows = held_out[np.isin(held_out, np.concatenate([rows for rows, *_ in categories]))]
        X = as_dense(pipeline.rows.X[rows])
        for marginal, donors, places in categories:
            if len(at := np.flatnonzero(np.isin(rows, marginal))):
                others = pipeline.rows.X[rng.choice(donors, len(at))]
                X[np.ix_(at, places)] = as_dense(others[:, places])
        if len(rows):
            inputs = pipeline.ramps(X, np.float64)
            inputs = beside(inputs, columns.text.values[rows]) if columns.text else inputs
            network = MLP(member.parameters.hidden_widths, columns.activation)
            own[rows] = network.scores(inputs, member.parameters)
        scores.append(own[held_out])
    return np.vstack(scores)


def _marginal_rows(pipeline: Pipeline, j: int) -> tuple[Array, Array, Array]:
    """Of a category: those rows, the rows of levels with no indicator, and its columns' places."""
    encoding, used, X = pipeline.columns.encoding, pipeline.used, pipeline.rows.X
    own = np.flatnonzero((encoding.features.sources == j) & ~encoding.features.is_term)
    levels = np.flatnonzero(np.isin(used, own[: len(encoding.described[j].levels)]))
    gaps = np.flatnonzero(np.isin(used, own[encoding.features.is_gap[own]]))
    marks = X[:, levels] != 0
    # The size of each row's level, or 0 if that has no indicator.
    sizes = marks @ np.ravel(marks.sum(axis=0))
    donors = np.flatnonzero((sizes == 0) & (np.ravel(X[:, gaps].sum(axis=1)) == 0))
    marginal = np.flatnonzero(sizes == sizes[sizes > 0].min(initial=len(sizes)))
    is_by_chance = len(donors) and len(marginal) <= MAX_MARGINAL_SHARE * np.count_nonzero(sizes)
    return marginal if is_by_chance else marginal[:0], donors, np.flatnonzero(np.isin(used, own))
