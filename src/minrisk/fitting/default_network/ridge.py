"""Linear models with a closed form, each of which is solved for several `ridges`.

Discriminant analysis models each class as a Gaussian, with one covariance for all, which is shrunk
towards a sphere (Friedman, 1989, "Regularized Discriminant Analysis"). Such a generative model
needs fewer rows than a fit of the loss does (Ng and Jordan, 2001), and it errs on other rows.
"""

import numpy as np
from scipy import linalg

from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.cholesky import cholesky


class _LeastSquares:
    """It overwrites the centred `features`, and takes the primal or the dual, whichever is less."""

    def __init__(self, features: Array, shares: Array) -> None:
        self.roots = np.sqrt(len(shares) * shares, dtype=np.float32)[:, None]
        features *= self.roots
        self.features, self.is_dual = features, len(features) < len(features.T)
        self.gram = features @ features.T if self.is_dual else features.T @ features


class Ridge(_LeastSquares):
    """Weighted ridge regression with an intercept."""

    # For a kernel that falls by 1 over the median distance, and weights of mean 1.
    ridges = 0.01, 0.05, 0.25, 1.2, 6.0, 30.0

    def __init__(self, features: Array, y: Array, weights: Array) -> None:
        shares = weights / weights.sum()
        self.means, self.level = shares.astype(np.float32) @ features, shares @ y
        features -= self.means
        super().__init__(features, shares)
        right = (self.roots * (y - self.level)).astype(np.float32)
        self.right = right if self.is_dual else features.T @ right

    def solve(self, ridge: float) -> tuple[Array, Array]:
        """The weights, and the intercept."""
        solution = solve_ridge(self.gram, ridge, self.right)
        theta = self.features.T @ solution if self.is_dual else solution
        return theta, self.level - self.means @ theta


class Discriminant(_LeastSquares):
    """It scores the classes' log-likelihoods, less their mean. A row's class has the most y."""

    # In units of the mean variance within the classes.
    ridges = 0.01, 0.1, 1.0, 10.0, 100.0

    def __init__(self, features: Array, y: Array, weights: Array) -> None:
        shares, labels = weights / weights.sum(), y.argmax(axis=1)
        self.means = shares.astype(np.float32) @ features
        features -= self.means
        members = shares * (labels == np.arange(y.shape[1])[:, None])
        # The mean of a class of one row would be that row, so it gets the mean of all.
        members[np.count_nonzero(members, axis=1) < 2] = 0.0
        members /= np.maximum(members.sum(axis=1, keepdims=True), 1e-300)
        self.centroids = members.astype(np.float32) @ features
        features -= self.centroids[labels]
        super().__init__(features, shares)
        self.right = features @ self.centroids.T if self.is_dual else self.centroids.T
        # Classes without any spread have only their distances as a unit.
        total = self.gram.trace() + 1e-3 * len(features) * np.square(self.centroids).sum(1).mean()
        self.unit = float(total) / features.shape[1] or 1.0

    def solve(self, ridge: float) -> tuple[Array, Array]:
        """The weights, and the intercept."""
        theta = solve_ridge(self.gram, ridge * self.unit, self.right)
        if self.is_dual:
            theta = (self.centroids.T - self.features.T @ theta) / (ridge * self.unit)
        theta = len(self.features) * theta
        intercept = -((self.means + self.centroids / 2) * theta.T).sum(axis=1)
        return theta - theta.mean(axis=1, keepdims=True), intercept - intercept.mean()


def solve_ridge(gram: Array, ridge: float, right: Array) -> Array:
    """Single precision is twice as fast, and nearly always enough beside such a ridge."""
    shifted = gram.copy().T
    np.fill_diagonal(shifted, gram.diagonal() + ridge)
    factor, failed = linalg.lapack.spotrf(shifted, lower=True, clean=False, overwrite_a=True)
    if failed:
        return cholesky(gram.astype(np.float64), ridge)(right).astype(np.float32)
    return np.asarray(linalg.lapack.spotrs(factor, right, lower=True)[0])
