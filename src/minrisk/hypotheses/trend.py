"""What the default network adds to its members' scores: a linear trend, and kernel machines.

    trend(x) = θ·clip(x, low, high) + Σ kernel term(x)
    kernel term(x) = β·u + a·cos(Ωu) + b·sin(Ωu),  for a basis expansion u of x

A kernel term is linear in random Fourier features (Rahimi and Recht, 2007, "Random Features for
Large-Scale Kernel Machines"), so unlike an exact kernel machine it holds no training row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from minrisk.hypotheses.expansion import BasisExpansion
from minrisk.runtime.arrays import Array, Matrix, as_dense

# Rows are scored in blocks, which bounds the memory that intermediate arrays take.
BLOCK_ROWS, KERNEL_BLOCK_ROWS = 2048, 128


@dataclass(frozen=True)
class KernelTerm:
    """`weights` has a row for each frequency's cosine, and then one for each sine.

    With `axes`, the frequencies are those of the inputs' coordinates along these.
    """

    inputs: BasisExpansion
    axes: Array | None
    frequencies: Array
    weights: Array
    slopes: Array

    @property
    def input_frequencies(self) -> Array:
        return self.frequencies if self.axes is None else self.axes @ self.frequencies

    @property
    def squared_slopes(self) -> Array:
        """The mean squared slope along each input, if the phases are uniform."""
        powers = np.square(self.weights).sum(axis=1).reshape(2, -1).mean(axis=0)
        waves = np.square(self.input_frequencies) @ powers
        return np.asarray(np.square(self.slopes).sum(axis=1) + waves)

    def phases(self, inputs: Array) -> Array:
        return np.asarray((inputs if self.axes is None else inputs @ self.axes) @ self.frequencies)

    def waves(self, phases: Array) -> Array:
        of_cosines, of_sines = np.split(self.weights.astype(phases.dtype, copy=False), 2)
        return np.asarray(np.cos(phases) @ of_cosines + np.sin(phases) @ of_sines)

    def __call__(self, X: Matrix) -> Array:
        inputs = as_dense(self.inputs(X, np.result_type(X.dtype, np.float32)))
        blocks = np.array_split(self.phases(inputs), -(-len(inputs) // KERNEL_BLOCK_ROWS) or 1)
        return np.asarray(inputs @ self.slopes + np.vstack(list(map(self.waves, blocks))))

    def scaled(self, factor: Array | float) -> KernelTerm:
        return replace(self, weights=factor * self.weights, slopes=factor * self.slopes)


@dataclass(frozen=True)
class Trend:
    """It is not trained with the network. An encoded column may recur among the `columns`."""

    columns: Array
    lows: Array
    highs: Array
    slopes: Array
    kernels: tuple[KernelTerm, ...] = ()

    @classmethod
    def of_kernel(cls, term: KernelTerm) -> Trend:
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(0), term.slopes[:0], (term,))

    @classmethod
    def total(cls, parts: Sequence[Trend]) -> Trend:
        arrays = ((one.columns, one.lows, one.highs, one.slopes) for one in parts)
        columns, lows, highs, slopes = map(np.concatenate, zip(*arrays, strict=True))
        used, kernels = slopes.any(axis=1), sum((one.kernels for one in parts), ())
        return cls(columns[used], lows[used], highs[used], slopes[used], kernels)

    def scaled(self, factor: Array | float) -> Trend:
        kernels = tuple(term.scaled(factor) for term in self.kernels)
        return replace(self, slopes=factor * self.slopes, kernels=kernels)

    def describe(self) -> str:
        count = len(self.kernels)
        kernels = "a kernel machine" if count == 1 else f"{count} kernel machines"
        return " and ".join(["a linear model"] * bool(len(self.columns)) + [kernels] * bool(count))

    def variances(self, X: Matrix) -> Array:
        """About how much variance each encoded column gives the scores of these rows."""
        parts = [(self.columns, self.clipped(X), np.square(self.slopes).sum(axis=1))]
        for term in self.kernels:
            parts.append((term.inputs.sources, term.inputs(X, np.float64), term.squared_slopes))
        total = np.zeros(X.shape[1])
        for columns, values, squares in parts:
            variances = (values * values).mean(axis=0) - values.mean(axis=0) ** 2
            total += np.bincount(columns, squares * variances, len(total))
        return total

    def clipped(self, X: Matrix) -> Matrix:
        """Sparse rows stay sparse, but for the columns that have bounds."""
        selected = X[:, self.columns]
        if not sparse.issparse(selected):
            return np.clip(selected, self.lows, self.highs)
        values = as_dense(selected[:, (bounded := self._bounded)], np.float64)
        clipped = np.clip(values, self.lows[bounded], self.highs[bounded])
        selected = sparse.csr_array(selected, dtype=np.float64)
        selected.data[np.isin(selected.indices, bounded)] = 0.0
        spread = sparse.eye_array(len(self.columns), format="csr")[bounded]
        return selected + sparse.csr_array(clipped) @ spread

    def __call__(self, X: Matrix) -> Array:
        blocks = (X[start : start + BLOCK_ROWS] for start in range(0, X.shape[0], BLOCK_ROWS))
        return np.vstack(list(map(self._scores, blocks)))

    def _scores(self, X: Matrix) -> Array:
        return np.asarray(sum((term(X) for term in self.kernels), self.clipped(X) @ self.slopes))

    @cached_property
    def _bounded(self) -> Array:
        return np.flatnonzero(np.isfinite(self.lows) | np.isfinite(self.highs))
