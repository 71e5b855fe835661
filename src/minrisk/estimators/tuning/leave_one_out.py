"""The leave-one-out loss of ridge regression at every strength, from one factorization."""

import numpy as np

from minrisk.arrays import Array
from minrisk.problem import Problem
from minrisk.solvers.convex.basis import find_basis
from minrisk.solvers.convex.certificate import free_rows

# The loss is averaged over at most this many rows, evenly spaced. The fits use all.
SCORED_ROWS, BLOCK_ROWS = 50_000, 1024
STRENGTHS_PER_DECADE = 5
# The weakest strength, as a share of the Hessian's largest eigenvalue. Below it rounding shows.
WEAKEST = 1e-10


def leave_one_out(problem: Problem, largest: float) -> tuple[Array, Array]:
    """Strengths from `largest` down, and the mean loss of each row under the fit to the others.

    That residual is the row's own, over one minus its leverage.
    """
    rows, gram, free = problem.rows, problem.rows.design.gram, free_rows(problem)
    base = find_basis(rows, np.zeros(len(free)), free).vectors
    penalized = np.flatnonzero(~problem.penalty.free)
    # The penalized columns, less what the free ones explain, along the Hessian's eigenvectors.
    axes = -base @ (base.T @ gram[:, penalized])
    axes[penalized, np.arange(len(penalized))] = 1.0
    curvatures, rotation = np.linalg.eigh(axes.T @ gram @ axes)
    axes, curvatures = axes @ rotation, np.maximum(curvatures, 0.0)

    decades = np.log10(largest / (WEAKEST * curvatures.max(initial=1e-3 * largest)))
    strengths = largest * 0.1 ** np.arange(0, decades, 1 / STRENGTHS_PER_DECADE)
    inverses = 1 / (curvatures[:, None] + strengths)
    targets = rows.y - problem.best_intercept
    pull = rows.gather(targets)
    base_fit, fits = base.T @ pull, (axes.T @ pull)[:, None, :] * inverses[:, :, None]

    def losses(picked: Array) -> Array:
        X, shares = rows.X[picked], rows.shares[picked]
        on_base, on_axes = X @ base[:-1] + base[-1], X @ axes[:-1] + axes[-1]
        left = 1 - shares * np.square(on_base).sum(axis=1)
        room = left[:, None] - shares[:, None] * (np.square(on_axes) @ inverses)
        residuals = (targets[picked] - on_base @ base_fit)[:, None] - np.tensordot(on_axes, fits, 1)
        # A row that alone determines a free weight says nothing about the strength.
        telling = left > 1e-9
        squares = np.square(residuals[telling]).sum(axis=2) / np.square(room[telling])
        return np.asarray(shares[telling] @ squares / 2)

    scored = np.linspace(0, rows.count - 1, min(rows.count, SCORED_ROWS)).round().astype(np.int64)
    blocks = np.array_split(scored, -(-len(scored) // BLOCK_ROWS))
    return strengths, sum(rows.team.map(losses, blocks)) / rows.shares[scored].sum()
