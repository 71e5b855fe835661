"""The Shapley values of a linear function, `θⱼ (xⱼ − mean xⱼ)`. Sparse rows stay sparse."""

import numpy as np
from scipy import sparse

from minrisk.runtime.arrays import Array, Matrix, as_dense


def linear_parts(
    X: Matrix, means: Array, slopes: Array, owners: Matrix, directions: Array
) -> Array:
    """By row and player. `owners` has each player's share of each column of `X`."""
    if not sparse.issparse(X):
        return np.asarray(((X - means) * (directions @ slopes.T)) @ owners)
    # A row's score is that of one or two outputs, of perhaps thousands.
    rows, outputs = np.nonzero(directions)
    effects = sparse.csr_array(X[rows], dtype=np.float64)
    effects.data *= slopes[effects.indices, np.repeat(outputs, np.diff(effects.indptr))]
    places = rows, np.arange(len(rows))
    sums = sparse.csr_array((directions[rows, outputs], places), (X.shape[0], len(rows)))
    present, used = np.flatnonzero(means), np.unique(outputs)
    usual = (means[present, None] * slopes[np.ix_(present, used)]).T @ owners[present]
    return np.asarray(as_dense(sums @ effects @ owners) - directions[:, used] @ usual)
