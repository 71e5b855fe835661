"""Chooses the kind, the length scale and the column scales of "kernel" by cross-validation.

Each candidate is judged by kernel ridge regression, `α = (K + ρW⁻¹)⁻¹y` at its best ρ, which takes
one Cholesky factorization where the real loss would take many.

A column's scale is the root mean square of the fitted function's slope along it, and the fit is
then repeated on the scaled columns: a recursive feature machine with a diagonal matrix
(Radhakrishnan, Beaglehole, Pandit and Belkin, 2024). Each fold learns scales from its own rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from minrisk.fitting.kernel.centers import dense_if_narrow
from minrisk.hypotheses import KernelExpansion, Parameters
from minrisk.hypotheses.distances import Distances, median_distance
from minrisk.hypotheses.kernel import kernel_values
from minrisk.problem import Split
from minrisk.runtime import progress
from minrisk.runtime.arrays import Array, Matrix
from minrisk.runtime.threads import ThreadPool
from minrisk.tables.dataset.splits import sample_rows

# One fold learns from at most so many rows. Several take fewer, so that they cost the same.
MAX_TRAINING_ROWS = 1000
# No further split is used once this many rows have been held out.
ENOUGH_HELD_OUT, MAX_SPLITS = 1000, 50
# Length scales, as multiples of the median distance. "rbf" goes down to the nearest neighbours'.
LAPLACE_SCALES, RBF_SCALES, MIN_RBF_SCALES = (4.0, 1.0, 0.25), 0.5 ** np.arange(-1, 9), 4
# The powers of ten that ρ may be, as a multiple of the variance of the kernel's features.
MIN_POWER, MAX_POWER = -7, 2
# The search for ρ goes on until the loss is this share above its least.
MIN_RISE = 0.002
SCALING_ROUNDS, SCALING_RIDGE = 2, 0.1
# Column scales must lower the held-out loss by this share.
MIN_GAIN = 0.02


@dataclass(frozen=True)
class Sample:
    X: Matrix
    y: Array
    weights: Array

    def take(self, rows: Array, limit: int) -> "Sample":
        rows = rows[sample_rows(len(rows), limit)]
        weights = self.weights[rows] / self.weights[rows].mean()
        return Sample(dense_if_narrow(self.X[rows]), self.y[rows], np.maximum(weights, 1e-12))

    @cached_property
    def mean(self) -> Array:
        return np.asarray(np.average(self.y, axis=0, weights=self.weights))

    def ridge(self, gram: Array, ridge: float) -> Array:
        """α, for the targets less their mean."""
        system = gram.copy()
        system.flat[:: len(gram) + 1] += (ridge * (1 - gram.mean()) + 1e-9) / self.weights
        factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        return np.asarray(cho_solve(factor, self.y - self.mean, check_finite=False))


@dataclass(frozen=True)
class Fold:
    """With the squared distances of both sides from the training rows."""

    training: Sample
    held_out: Sample
    weight: float
    scales: Array | None = None

    @cached_property
    def squares(self) -> tuple[Array, Array]:
        distances = Distances(self.training.X, self.scales)
        return distances.squared(self.training.X), distances.squared(self.held_out.X)

    @cached_property
    def median(self) -> float:
        return median_distance(self.squares[0])


@dataclass(frozen=True, order=True)
class Candidate:
    loss: float
    kind: str
    # The length scale over the median distance.
    multiple: float


def best_kernel(
    rows: Sample, splits: Sequence[Split], pool: ThreadPool, longest: float
) -> KernelExpansion:
    """It has no centres yet. Without splits, it is "laplace" at the median distance.

    The length scale of "rbf" is at most `longest` times that distance.
    """
    whole = rows.take(np.arange(len(rows.y)), MAX_TRAINING_ROWS)
    best, scales = Candidate(np.inf, "laplace", 1.0), None
    if folds := _folds(rows, splits):
        best = _best_candidate(folds, pool, longest)
        if not sparse.issparse(whole.X) and whole.X.shape[1] > 1:
            folds = list(pool.map(lambda f: replace(f, scales=_column_scales(f.training)), folds))
            if (scaled := _best_candidate(folds, pool, longest)).loss < (1 - MIN_GAIN) * best.loss:
                best, scales = scaled, _column_scales(whole)
    median = median_distance(Distances(whole.X, scales).squared(whole.X))
    return KernelExpansion(best.kind, best.multiple * median, column_scales=scales)


def _folds(rows: Sample, splits: Sequence[Split]) -> list[Fold]:
    """The last splits are taken, since in time order they have the most rows to learn from."""
    splits = [splits[k] for k in sample_rows(len(splits), MAX_SPLITS)[::-1]]
    held_out = np.cumsum([len(later) for _, later in splits])
    splits = splits[: np.searchsorted(held_out, ENOUGH_HELD_OUT) + 1]
    size = int(MAX_TRAINING_ROWS / np.cbrt(len(splits) or 1))
    return [
        Fold(rows.take(a, size), rows.take(b, 2 * ENOUGH_HELD_OUT), float(rows.weights[b].sum()))
        for a, b in splits
    ]


def _best_candidate(folds: list[Fold], pool: ThreadPool, longest: float) -> Candidate:
    def judged(*pairs: tuple[str, float]) -> list[Candidate]:
        allowed = [pair for pair in pairs if pair[0] != "rbf" or pair[1] <= longest]
        found = pool.map(lambda pair: Candidate(_loss(folds, *pair), *pair), allowed)
        return list(progress.counted(found, "length scale", len(allowed)))

    squares = folds[0].squares[0]
    nearest = np.sqrt(np.median(np.where(squares > 0, squares, np.inf).min(axis=1)))
    count = max(MIN_RBF_SCALES, np.sum(RBF_SCALES * folds[0].median > nearest))
    pairs = [("rbf", float(multiple)) for multiple in RBF_SCALES[:count]]
    best = min(judged(*pairs, *(("laplace", multiple) for multiple in LAPLACE_SCALES)))
    if best.kind == "laplace":
        return best
    steps = 2.0 if best.multiple == RBF_SCALES[0] else 2**0.5, 0.5**0.5
    return min(best, *judged(*(("rbf", best.multiple * step) for step in steps)))


def _loss(folds: list[Fold], kind: str, multiple: float) -> float:
    """The held-out squared error at the best ρ."""
    kernels = [[kernel_values(kind, s, multiple * f.median) for s in f.squares] for f in folds]

    def loss_at(power: int) -> float:
        total = 0.0
        for fold, (gram, cross) in zip(folds, kernels, strict=True):
            training, held_out = fold.training, fold.held_out
            errors = cross @ training.ridge(gram, 10.0**power) + training.mean - held_out.y
            total += fold.weight * np.mean(held_out.weights @ errors**2) / len(errors)
        return total

    losses = {0: loss_at(0)}
    while (lowest := min(losses)) > MIN_POWER and losses[lowest] <= (1 + MIN_RISE) * min(
        losses.values()
    ):
        losses[lowest - 1] = loss_at(lowest - 1)
    while (at := min(losses, key=losses.__getitem__)) == max(losses) < MAX_POWER:
        losses[at + 1] = loss_at(at + 1)
    if not (at - 1 in losses and at + 1 in losses):
        return losses[at]
    # The values of ρ are far apart, so the minimum is that of a parabola through three.
    left, right = losses[at - 1] - losses[at], losses[at + 1] - losses[at]
    return losses[at] - min((left - right) ** 2 / (8 * (left + right) or 1), left, right)


def _column_scales(rows: Sample) -> Array:
    """Their mean square is 1."""
    rng, scales = np.random.default_rng(0), np.ones(rows.X.shape[1])
    # A random sign for each row and output covers all outputs at once (Hutchinson, 1989).
    signs = rng.choice([-1.0, 1.0], rows.y.shape)
    for _ in range(SCALING_ROUNDS):
        squares = Distances(rows.X, scales).squared(rows.X)
        kernel = KernelExpansion("laplace", 2 * median_distance(squares), rows.X, scales)
        alpha = rows.ridge(kernel_values(kernel.kind, squares, kernel.length_scale), SCALING_RIDGE)
        squared_slopes = rows.weights @ kernel.slopes(rows.X, Parameters([alpha]), signs) ** 2
        if squared_slopes.any():
            scales = np.sqrt(squared_slopes / squared_slopes.mean())
    return scales
