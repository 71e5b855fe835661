"""The kernel machines of a blend: ridge regression or discriminants on random Fourier features.

The kernel is `−‖u − u′‖`, the limit of the Laplace kernel for long length scales, so it has no
length scale to tune. It is a mixture of Gaussian kernels, in which frequencies of size `t` have the
weight `dt / t²`. Those too low to bend within the data add up to a linear kernel, and those too
high to link a row with its nearest neighbour add to the ridge. Only the band between is sampled.

One machine takes the inputs as they are. Another scales each by the root mean square of a fit's
slope along it, as the diagonal recursive feature machine does (Radhakrishnan and others, 2024,
"Mechanism for feature learning in neural networks and backpropagation-free machine learning
models"). Each fold learns its own scales, so that its held-out rows stay unseen.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from minrisk.fitting.default_network.least_squares import LeastSquares
from minrisk.fitting.default_network.ridge import Discriminant, Ridge, solve_ridge
from minrisk.fitting.default_network.svd import singular_vectors
from minrisk.hypotheses import BasisExpansion
from minrisk.hypotheses.trend import KernelTerm
from minrisk.problem import Split
from minrisk.runtime.arrays import Array, as_dense
from minrisk.tables.dataset.splits import sample_rows

# A continuous input has this spread, which is that of two one-hot columns together.
SPREAD = 0.7
# The band runs from this over the median distance, to this over that of nearest neighbours.
LOWEST, HIGHEST = 0.7, 2.0
# Of more inputs, the frequencies take only so many principal axes.
MAX_AXES = 256
# Scales are learnt in so many rounds, by a Laplace kernel with this length scale and ridge.
ROUNDS, LENGTH_SCALE, SCALING_RIDGE = 2, 2.0, 0.1
# So many rows are used for that and for the axes, and distances and slopes are taken at so many.
SAMPLE_ROWS, PROBE_ROWS = 1000, 300
# The slopes of more outputs are taken along so many random directions.
MAX_OUTPUTS = 8


@dataclass(frozen=True)
class FourierFeatures:
    """Maps inputs to their cosines and sines, each with an amplitude, and to themselves."""

    scales: Array
    axes: Array | None
    frequencies: Array
    amplitudes: Array

    @classmethod
    def draw(cls, sample: Array, scales: Array, count: int, seed: int) -> FourierFeatures:
        if not count:
            return cls(scales, None, np.empty((len(scales), 0), "f4"), np.ones(len(scales), "f4"))
        sample = (sample - sample.mean(axis=0)) * scales
        distances = _distances(sample[:PROBE_ROWS], sample)
        median = _median_distance(distances)
        nearest = np.median(np.where(distances > 0.01 * median, distances, median).min(axis=1))
        low, high, axes = LOWEST / median, HIGHEST / nearest, None
        if len(scales) > MAX_AXES:
            axes = singular_vectors(sample, MAX_AXES)
        sizes, width = np.geomspace(low, high, count), len(scales if axes is None else axes.T)
        frequencies = np.random.default_rng(seed).standard_normal((width, count)) * sizes
        # |d| = √(2/π) ∫ (1 − exp(−t²d²/2)) dt / t²
        unit = np.sqrt(2 / np.pi) / median
        waves = np.sqrt(unit * np.log(high / low) / (count * sizes))
        amplitudes = np.concatenate([waves, waves, np.full(len(scales), np.sqrt(unit * low))])
        return cls(scales, axes, frequencies.astype(np.float32), amplitudes.astype(np.float32))

    def __call__(self, inputs: Array) -> Array:
        count, out = self.frequencies.shape[1], np.empty((len(inputs), len(self.amplitudes)), "f4")
        scaled = np.multiply(inputs, self.scales, out=out[:, 2 * count :])
        phases = (scaled if self.axes is None else scaled @ self.axes) @ self.frequencies
        np.cos(phases, out=out[:, :count])
        np.sin(phases, out=out[:, count : 2 * count])
        out *= self.amplitudes
        return out

    def term(self, inputs: BasisExpansion, theta: Array) -> KernelTerm:
        """With these weights of the features."""
        weights, slopes = np.split(theta * self.amplitudes[:, None], [2 * len(self.frequencies.T)])
        scales, axes, frequencies = self.scales[:, None], self.axes, self.frequencies
        if axes is None:
            frequencies = scales * frequencies
        axes = None if axes is None else scales * axes
        return KernelTerm(inputs, axes, frequencies, weights, scales * slopes.astype(np.float64))


@dataclass(frozen=True)
class Kind:
    """Without `frequencies`, it is linear in the inputs."""

    frequencies: int
    is_scaled: bool = False
    method: type[Ridge] | type[Discriminant] = Ridge


@dataclass(frozen=True)
class KernelMachine:
    """One machine's cross-validation. It is fitted to all rows only if it earns a share."""

    data: KernelData
    kind: Kind
    ridge: float
    factor: float
    shift: Array
    out_of_fold: Array

    def fit(self) -> tuple[KernelTerm, Array]:
        """The term, and its intercept."""
        features, problem = self.data.problem_of(np.arange(self.data.rows.count), self.kind)
        theta, intercept = problem.solve(self.ridge)
        term = features.term(self.data.inputs, self.factor * theta.astype(np.float64))
        return term, self.factor * intercept + self.shift


class KernelData:
    """The rows as kernels take them. A fit has at most `max_rows`."""

    def __init__(
        self, surrogate: LeastSquares, inputs: BasisExpansion, max_rows: int, seed: int
    ) -> None:
        self.surrogate, self.rows, self.seed = surrogate, surrogate.problem.rows, seed
        self.inputs, self.max_rows = inputs, max_rows
        self.spreads = np.ones(len(inputs.sources), np.float32)
        smooth = self._inputs_of(sample_rows(self.rows.count, max_rows))[:, : inputs.smooth]
        self.spreads[: inputs.smooth] = SPREAD / np.maximum(smooth.std(axis=0), 1e-3)

    def cross_validate(self, splits: list[Split], kind: Kind) -> KernelMachine:
        ridges = kind.method.ridges

        def fitted(split: Split) -> Array:
            """By ridge, held-out row and output."""
            features, problem = self.problem_of(split[0], kind)
            thetas, intercepts = zip(*map(problem.solve, ridges), strict=True)
            values = features(self._inputs_of(split[1])) @ np.hstack(thetas) + np.hstack(intercepts)
            return np.array(np.hsplit(values, len(ridges)))

        problem, held_out = self.surrogate.problem, np.concatenate([fold for _, fold in splits])
        by_ridge = np.concatenate(list(self.rows.pool.map(fitted, splits)), axis=1)
        y, weights, options = self.rows.y[held_out], self.rows.normalised_weights[held_out], []
        for ridge, values in zip(ridges, by_ridge, strict=True):
            # The size of a discriminant's scores depends on its ridge.
            unit = (float(values.std()) or 1.0) if kind.method is Discriminant else 1.0
            factor, shift = self.surrogate.line_search(held_out, values / unit)
            factor /= unit
            options.append(KernelMachine(self, kind, ridge, factor, shift, factor * values + shift))
        losses = [(weights @ problem.loss.values(y, one.out_of_fold)).sum() for one in options]
        return options[np.argmin(np.nan_to_num(losses, nan=np.inf))]

    def problem_of(self, rows: Array, kind: Kind) -> tuple[FourierFeatures, Ridge | Discriminant]:
        rows = np.random.default_rng(self.seed).permutation(rows)[: self.max_rows]
        U, y = self._inputs_of(rows), self.surrogate.targets[rows]
        sample, scales = U[:SAMPLE_ROWS], self.spreads
        for _ in range(ROUNDS * kind.is_scaled):
            scales = self.spreads * _relevance(sample, y[:SAMPLE_ROWS], scales, self.spreads)
        seed = self.seed + kind.is_scaled
        features = FourierFeatures.draw(sample, scales, kind.frequencies, seed)
        return features, kind.method(features(U), y, self.rows.normalised_weights[rows])

    def _inputs_of(self, rows: Array) -> Array:
        return as_dense(self.inputs(self.rows.X[rows], np.float32))


def _relevance(inputs: Array, y: Array, scales: Array, spreads: Array) -> Array:
    """The size of a Laplace kernel fit's slope along each input, for a change of one spread."""
    V = (inputs - inputs.mean(axis=0)) * scales
    median = _median_distance(distances := _distances(V, V))
    kernel = np.exp(distances / np.float32(-LENGTH_SCALE * median))
    if y.shape[1] > MAX_OUTPUTS:
        y = y @ np.random.default_rng(0).standard_normal((y.shape[1], MAX_OUTPUTS))
    duals = solve_ridge(kernel, SCALING_RIDGE, (y - y.mean(axis=0)).astype(np.float32))
    # The kernel has no slope where two rows meet.
    near, squares = distances[:PROBE_ROWS], np.zeros(len(scales))
    decay = kernel[:PROBE_ROWS] / np.where(near > 0.01 * median, near, np.inf)
    for dual in duals.T:
        pulls = decay * dual
        squares += np.square(pulls @ V - pulls.sum(axis=1)[:, None] * V[:PROBE_ROWS]).sum(axis=0)
    squares *= np.square(scales / spreads)
    return np.sqrt(squares / squares.mean() if squares.any() else squares + 1, dtype=np.float32)


def _distances(A: Array, B: Array) -> Array:
    squares = np.square(A).sum(axis=1)[:, None] - 2 * A @ B.T + np.square(B).sum(axis=1)
    return np.asarray(np.sqrt(np.maximum(squares, 0, out=squares), out=squares))


def _median_distance(distances: Array) -> float:
    """Among rows that differ."""
    some = distances[:PROBE_ROWS, :PROBE_ROWS]
    return float(np.median(some[some > 1e-3 * some.max()])) if some.any() else 1.0
