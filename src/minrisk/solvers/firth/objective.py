"""The negative log-likelihood less `½ log det I`, with its derivatives and a proof of its minimum.

The information is `I = Σ n w x xᵀ`, over cells with `n` trials and the variance `w` at the score
`z`. A cell's score has the variance `v = xᵀI⁻¹x`, and its leverage is `h = n w v`. The penalty's
slope by `z` is `−h a / 2`, where `a = (log w)′` (Firth, 1993).

The penalty is not convex. But `log det` is concave, so it lies below its tangent, and the objective
lies above `Σ n (loss − v w / 2)` plus a constant, with `v` held fixed. That minorant touches it,
and since `w″ ≤ w`, keeps `1 − v/2` of each cell's curvature. A cell that has a weight to itself is
a factor of the determinant, and stays convex whatever its `v`. So if `v < 2` in all other cells, a
stationary point is the global minimum. As `|w′| ≤ w`, the minorant's Newton decrement bounds the
gap (Bach, 2010, "Self-concordant analysis for logistic regression").
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from minrisk.losses.shifted import unshifted
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.basis import EPSILON, MAX_GRAM_CONDITION, RANK_TOLERANCE, find_basis

# The cells are held as a dense matrix, and each step takes time in their number times the square
# of the weights'.
MAX_WEIGHTS, MAX_ENTRIES, MAX_COST = 2000, 2**26, 2e10
# A cell's own functions take about as long as this many more weights would.
COST_IN_WEIGHTS = 15
# The Hessian has the pairs of so many cells, or of so many for each weight.
PAIRED_CELLS, PAIRED_PER_WEIGHT = 200, 4
TOO_LARGE = (
    "Firth needs each distinct row's leverage at every step, and {} are too many for that. "
    "Use L2, which also keeps the weights finite, or fewer columns."
)


@dataclass(frozen=True)
class PenalizedLikelihood:
    """Of cells, which are the distinct rows, in the coordinates of an orthonormal `basis`.

    Under the Poisson loss, the `trials` are exposures, and include any offsets. `count` is the
    number of rows that the objective is a sum over.
    """

    X: Array
    trials: Array
    events: Array
    offsets: Array
    is_logistic: bool
    basis: Array
    count: float

    @classmethod
    def of(cls, problem: Problem, count: float) -> PenalizedLikelihood:
        rows, is_logistic = problem.rows, problem.loss.variance_power is None
        if rows.columns > MAX_WEIGHTS:
            raise ValueError(TOO_LARGE.format(f"{rows.columns:,} weights"))
        active = np.append(np.ones(rows.columns, bool), problem.hypothesis.intercept)
        basis = find_basis(rows, np.zeros(len(active)), active, problem.units).vectors
        y, offsets = (one[:, 0] for one in unshifted(rows.y, np.zeros((rows.count, 1))))
        trials = count * rows.normalised_weights
        events = trials * np.maximum(y, 0)  # A classifier's targets are ±1.
        if not is_logistic:
            trials, offsets = trials * np.exp(offsets), 0 * offsets
        # Rows are the same if two random projections of them are.
        directions = np.random.default_rng(0).normal(size=(basis.shape[1] + 1, 2))
        keys = rows.matvec(basis @ directions[1:]) + offsets[:, None] * directions[0]
        keys = keys.round(12) @ np.array([1, 1j])
        _, first, cells = np.unique(keys, return_index=True, return_inverse=True)
        shape = len(first), basis.shape[1]
        if shape[0] * shape[1] > MAX_ENTRIES or step_cost(*shape) > MAX_COST:
            raise ValueError(TOO_LARGE.format("{:,} such rows with {:,} weights".format(*shape)))
        X = rows.select_rows(first).matvec(basis)
        return cls(
            X,
            np.bincount(cells, trials),
            np.bincount(cells, events),
            offsets[first],
            is_logistic,
            basis,
            count,
        )

    @property
    def cost(self) -> float:
        return step_cost(*self.X.shape)

    @cached_property
    def is_own_factor(self) -> Array:
        """Marks the cells whose score can move while all others stay. They have a leverage of 1."""
        orthonormal = np.linalg.qr(self.X)[0]
        marks = np.square(orthonormal).sum(axis=1) > 1 - 1e-9
        # An outlier's leverage is nearly 1 too, but its row of the hat matrix has other entries.
        hat = orthonormal[marks] @ orthonormal.T
        marks[marks] = (np.abs(hat) > 1e-13).sum(axis=1) == 1
        return np.asarray(marks)

    def start(self) -> Array:
        """Weighted least squares on the link of each cell's rate, with half an event more."""
        events, rest = self.events + 0.5, self.trials - self.events + 0.5
        scores = np.log(events / (rest if self.is_logistic else self.trials)) - self.offsets
        weighted = self.X.T * (self.trials if self.is_logistic else events)
        return np.asarray(np.linalg.lstsq(weighted @ self.X, weighted @ scores)[0])

    def at(self, coordinates: Array) -> Point:
        return Point(self, coordinates)


def step_cost(cells: int, weights: int) -> float:
    return float(cells * (weights + COST_IN_WEIGHTS) ** 2)


class Point:
    """The objective's `value` at some `coordinates`, which is infinite where `I` is singular."""

    @np.errstate(all="ignore")
    def __init__(self, objective: PenalizedLikelihood, coordinates: Array) -> None:
        self.objective, self.coordinates = objective, coordinates
        X, trials, events = objective.X, objective.trials, objective.events
        z = X @ coordinates + objective.offsets
        if objective.is_logistic:
            means, rest = expit(z), expit(-z)
            self.variances, self.log_slopes = means * rest, rest - means
            self.residuals = events * rest - (trials - events) * means
            shared = trials @ -np.log(np.maximum(means, rest))
            self.loss = shared + events @ np.maximum(-z, 0) + (trials - events) @ np.maximum(z, 0)
            size = self.loss + trials.sum()
        else:
            self.variances, self.log_slopes = np.exp(z), np.ones(len(z))
            self.residuals = events - trials * self.variances
            self.loss = trials @ self.variances - events @ z
            size = trials @ self.variances + events @ np.abs(z)
        self.weights = trials * self.variances
        scaled = X * np.sqrt(self.weights)[:, None]
        self.information = scaled.T @ scaled
        self._factor, failed = lapack.dpotrf(self.information)
        # The factor's diagonal loses digits to cancellation, and by QR only half as many.
        sizes = np.sqrt(self.information.diagonal())
        if failed or not (sizes < MAX_GRAM_CONDITION * self._factor.diagonal()).all():
            self._factor = np.linalg.qr(scaled, mode="r")
            cancellation = sizes / np.abs(self._factor.diagonal())
        else:
            cancellation = np.square(sizes / self._factor.diagonal())
        logs = np.log(np.abs(self._factor.diagonal()) / np.sqrt(objective.count))
        value, is_regular = float(self.loss - logs.sum()), cancellation.sum() * RANK_TOLERANCE < 1
        self.value = value if np.isfinite(value) and is_regular else np.inf
        self.rounding = float(32 * EPSILON * (size + np.abs(logs).sum() + cancellation.sum()))

    @cached_property
    def root(self) -> Array:
        """`R` with `R Rᵀ = I⁻¹`."""
        return np.asarray(lapack.dtrtri(self._factor)[0]) if self._factor.size else self._factor

    @cached_property
    def whitened(self) -> Array:
        return np.asarray(self.objective.X @ self.root)

    @cached_property
    def score_variances(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.whitened, self.whitened))

    @cached_property
    def leverages(self) -> Array:
        return np.asarray(self.weights * self.score_variances)

    @cached_property
    def gradient(self) -> Array:
        adjusted = self.residuals + self.leverages * self.log_slopes / 2
        return np.asarray(-adjusted @ self.objective.X)

    @cached_property
    def hessian(self) -> Array:
        """By whitened coordinates, those that `root` maps to these.

        It is a convex part, less `¼ Σ H_ij² d dᵀ` over pairs of cells, for the hat matrix `H` and
        `d = a_i x_i − a_j x_j`. Of many cells only those of most leverage are paired, which can
        only overstate the curvature.
        """
        X, hessian = self.whitened, np.eye(len(self.root))
        if self.objective.is_logistic:
            scaled = X * np.sqrt(self.leverages * self.variances)[:, None]
            hessian += scaled.T @ scaled
        limit = max(PAIRED_CELLS, PAIRED_PER_WEIGHT * len(hessian))
        paired = np.argpartition(-self.leverages, limit)[:limit] if len(X) > limit else slice(None)
        scaled = X[paired] * np.sqrt(self.weights[paired])[:, None]
        squares, tilted = np.square(scaled @ scaled.T), X[paired] * self.log_slopes[paired, None]
        laplacian_product = squares.sum(axis=1)[:, None] * tilted - squares @ tilted
        return np.asarray(hessian - tilted.T @ laplacian_product / 2)

    @cached_property
    def convexity(self) -> float:
        """The share of each cell's curvature that the minorant keeps. It is convex if above 0."""
        variances = self.score_variances
        if variances.max() > 1:
            variances = variances[~self.objective.is_own_factor]
        return float(1 - variances.max(initial=0.0) / 2)

    def gap(self) -> float | None:
        """A proven bound on how far `value` lies above the global minimum, if there is one."""
        if self.convexity <= 0:
            return None
        decrement = np.square(self.gradient @ self.root).sum() / self.convexity
        is_near = decrement * self.score_variances.max() < self.convexity
        return float(decrement + self.rounding) if is_near else None
