"""The shrinkage factors of ridge regression.

With the Hessian `Q Λ Qᵀ`, L2 of strength λ turns the unpenalized weights θ into
`Q Λ (Λ + λ I)⁻¹ Qᵀ θ`. The factors sum to the effective degrees of freedom. See Hastie, Tibshirani
and Friedman (2009), The Elements of Statistical Learning, section 3.4.1.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from minrisk.analysis.objective import empirical_risk, labelled_rows, row_docs
from minrisk.losses import Curvature
from minrisk.model import Fitted, as_model
from minrisk.regularizers import Norm
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import thread_pool
from minrisk.solvers.convex.cholesky import MAX_UNKNOWNS, inverse_root
from minrisk.solvers.convex.duality_gap import free_rows
from minrisk.solvers.convex.hessian import hessian


@dataclass(frozen=True)
class Shrinkage:
    """How much L2 leaves of the weights along each eigenvector. See `l2_shrinkage`."""

    curvatures: Array
    directions: Array
    factors: Array


@row_docs
def l2_shrinkage(model: Fitted, X: Any, y: Any, **fit_arguments: Any) -> Shrinkage:
    """The shrinkage of a linear model that was fitted to these rows with L2 and a smooth loss.

    Directions are over the encoded columns, with the intercept and any unpenalized columns refitted
    along each. The factors are exact for the squared loss, and otherwise hold near the fit.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A linear model, fitted with `L2` as its only regularizer.
    {X_y}
    {fit_arguments}

    Returns
    -------
    Shrinkage
        The Hessian's `curvatures`, of shape (n_penalized,) and largest first; their `directions`,
        of shape (n_features, n_penalized); and `factors`, of shape (n_penalized,): the share of the
        unregularized weights that L2 leaves along each, `curvature / (curvature + strength)`.

    Examples
    --------
    >>> from minrisk import L2, Regressor
    >>> X, y = [[3, 1], [-3, 1], [3, -1], [-3, -1]], [1, 2, 3, 4]
    >>> model = Regressor(regularizer=L2(1.0), encoder=None).fit(X, y)
    >>> l2_shrinkage(model, X, y).factors
    array([0.9, 0.5])
    """
    model = as_model(model)
    regularizer, loss = model.regularizers[0] if len(model.regularizers) == 1 else None, model.loss
    is_linear = model.hypothesis.is_linear
    if not (is_linear and isinstance(regularizer, Norm) and regularizer.is_ridge and loss.smooth):
        raise ValueError("l2_shrinkage needs a linear model with L2 and a smooth loss.")
    with thread_pool(model.spec.n_jobs) as pool:
        setup, start = empirical_risk(model, labelled_rows(model, X, y, fit_arguments), pool)
        problem = setup.problem.penalized(regularizer.shape(setup.context))
        rows = problem.rows
        if not problem.is_ridge:
            raise ValueError("l2_shrinkage needs L2 with no factors and no center.")
        if rows.columns > MAX_UNKNOWNS or (rows.outputs > 1 and not loss.quadratic):
            raise ValueError(
                f"l2_shrinkage takes up to {MAX_UNKNOWNS:,} columns, and several outputs only with "
                "the squared loss."
            )
        theta = np.vstack([*start.weights, *start.biases])[:, :1]
        first = rows.select_outputs([0])
        loss = problem.loss if loss.ties_rows else loss
        whole = loss.quadratic_expansion(first.y, first.matvec(theta))[2]

        def curvature(span: slice) -> Curvature:
            return whole if whole.ties_rows else Curvature(whole.diagonal[span])

        (matrix,) = first.reduce(lambda chunk: (hessian(chunk, curvature(chunk.span)),))
    free, penalized = free_rows(problem), np.flatnonzero(~problem.penalty.free)
    # The Schur complement is the Hessian with the unpenalized weights refitted.
    cross = inverse_root(matrix[np.ix_(free, free)]).T @ matrix[np.ix_(free, penalized)]
    curvatures, vectors = np.linalg.eigh(matrix[np.ix_(penalized, penalized)] - cross.T @ cross)
    curvatures = np.maximum(curvatures[::-1], 0.0)
    directions = np.zeros((rows.columns, len(penalized)))
    directions[penalized] = vectors[:, ::-1]
    total = curvatures + (regularizer.strength or 0.0)
    return Shrinkage(curvatures, directions, curvatures / np.where(total > 0, total, 1.0))
