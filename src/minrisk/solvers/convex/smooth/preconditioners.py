"""Preconditioners `M ≈ H` for conjugate gradients, from cheap to close, and when to switch.

The products that a closer one would have spared count as regret. It is built once the regret has
reached its cost, so the choice never costs much more than twice the best one in hindsight: the
break-even rule of the ski rental problem. Nocedal and Wright (2006), Numerical Optimization, 5.1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.linalg import DenseBlock
from minrisk.linalg.hybrid import HybridBlock, HybridMatrix
from minrisk.linalg.rows import Chunk
from minrisk.problem import Problem
from minrisk.runtime.arrays import Array, Matrix
from minrisk.solvers.convex.basis import find_basis
from minrisk.solvers.convex.cholesky import MAX_UNKNOWNS, cholesky
from minrisk.solvers.convex.costs import Costs, factor_cost, solve_cost
from minrisk.solvers.convex.duality_gap import active_rows
from minrisk.solvers.convex.hessian import CurvatureAt, hessian

# A Hessian from this many rows per unknown is close to that of all rows.
SAMPLE_PER_UNKNOWN = 5
# The products that a step takes even with a close inverse, and those that one may cost at first.
MIN_PRODUCTS, INITIAL_PRODUCTS = 2, 6
# Eigenvectors cost as much as so many factorizations, and are worth at most so many products.
EIGENVECTOR_FACTORS, SHARING_PRODUCTS = 15, 10


class Preconditioner(ABC):
    """It is applied to residuals by row of theta, output and fold."""

    # What it costs to `compute`, to `factor`, and to `apply`.
    costs: tuple[float, float, float]

    def __init__(self, problem: Problem) -> None:
        self.rows, self.has_intercept = problem.rows, problem.hypothesis.intercept

    @abstractmethod
    def compute(self, curvature_at: CurvatureAt) -> None: ...

    @abstractmethod
    def factor(self, ridge: Array) -> None: ...

    @abstractmethod
    def apply(self, residual: Array) -> Array: ...


class Jacobi(Preconditioner):
    """The Hessian's diagonal, as it would be if the columns were centred.

    Moving all levels of a category against the intercept changes no score. The diagonal cannot
    tell how flat those directions are, so they are deflated (Nicolaides, 1987).
    """

    def __init__(self, problem: Problem, costs: Costs, folds: int) -> None:
        super().__init__(problem)
        self.costs = 2 * costs.product, 0.0, 0.0
        design, free = self.rows.design, problem.penalty.free
        spans = design.stored.categories if design.is_coded and self.has_intercept else []
        self.categories = [span for span in spans if not free[span].any()]

    def compute(self, curvature_at: CurvatureAt) -> None:
        def moments(chunk: Chunk) -> tuple[Array, Array]:
            own = curvature_at(chunk).hessian_diagonal()
            return chunk.rmatvec(own), chunk.X.squared_rmatvec(chunk.weights[:, None] * own)

        self._centre(*self.rows.reduce(moments))

    def _centre(self, sums: Array, squares: Array) -> None:
        total = sums[-1] * self.has_intercept
        self.inverse_total = np.where(total > 0, 1 / total, 0.0)[:, None]
        self.means = sums[:-1, :, None] * self.inverse_total
        rounding = 45 * np.finfo(squares.dtype).eps * squares
        self.variances = np.maximum(squares - self.means[..., 0] * sums[:-1], rounding)

    def factor(self, ridge: Array) -> None:
        diagonal, self.l2 = self.variances + ridge[:-1, None], ridge.max()
        self.inverse = np.where(diagonal > 0, 1 / diagonal, 0.0)[..., None]

    def apply(self, residual: Array) -> Array:
        if not self.categories:
            return self._scaled(residual)
        sums, spread, sizes = self._by_category
        flat = residual.reshape(len(residual), -1)
        excess = (sums @ flat - flat[-1]) / sizes
        result = self._scaled((flat - spread @ excess).reshape(residual.shape)).reshape(flat.shape)
        shifts = excess / self.l2 - sums @ result / sizes
        result += spread @ shifts
        result[-1] -= shifts.sum(axis=0)
        return result.reshape(residual.shape)

    @cached_property
    def _by_category(self) -> tuple[Matrix, Matrix, Array]:
        """Adds up each category's rows of theta, the transpose of that, and their numbers."""
        levels = [np.arange(span.start, span.stop) for span in self.categories]
        sizes = np.array(list(map(len, levels)))
        # In float32, these leave a residual its own precision.
        stored = (
            np.ones(sizes.sum(), np.float32),
            np.concatenate(levels),
            np.append(0, np.cumsum(sizes)),
        )
        sums = sparse.csr_array(stored, (len(levels), self.rows.columns + 1))
        return sums, sums.T, sizes[:, None].astype(np.float32)

    def _scaled(self, residual: Array) -> Array:
        result = np.empty_like(residual)
        weights = self._solve_centred(residual[:-1] - self.means * residual[-1], result[:-1])
        shift = np.einsum("jkf,jkf->kf", self.means, weights)
        result[-1] = residual[-1] * self.inverse_total - shift
        return result

    def _solve_centred(self, residual: Array, out: Array) -> Array:
        return np.asarray(np.multiply(self.inverse, residual, out))


class Kronecker(Jacobi):
    """For many classes: the dense columns share one covariance, about each class's own means.

    A class's block is its total curvature times that matrix, plus the ridge, so one set of
    eigenvectors inverts them all. Martens and Grosse (2015), Optimizing neural networks with
    Kronecker-factored approximate curvature.
    """

    def __init__(self, problem: Problem, matrix: HybridMatrix) -> None:
        super().__init__(problem, costs := Costs.of(problem), 1)
        self.matrix, width = matrix, len(matrix.places) - 1
        gram = replace(costs.narrowed(width, costs.rows * width), is_dense=True).gram
        to_share = gram + EIGENVECTOR_FACTORS * factor_cost(width)
        is_affordable = width < costs.rows and to_share < SHARING_PRODUCTS * costs.product
        self.shared = matrix.places[: width * is_affordable]
        self.costs = 2 * costs.product + to_share * is_affordable, 0.0, 0.0

    def compute(self, curvature_at: Callable[[Any], Any]) -> None:
        """`curvature_at` gives the diagonal of the rows' weighted Hessians, for a block."""
        matrix, shared, by_row = self.matrix, self.shared, {}

        def diagonal(block: HybridBlock) -> Array:
            own = curvature_at(block)
            by_row[block] = np.einsum("ik->i", own)
            return np.asarray(own)

        sums = matrix.rmatvec(diagonal)
        has_others = len(shared) < self.rows.columns
        self._centre(
            sums, (matrix.rmatvec(curvature_at, squared=True) if has_others else 0 * sums)[:-1]
        )
        if len(shared):
            gram = matrix.dense_gram(by_row.__getitem__)[:-1, :-1]
            rounding = 10 * np.finfo(sums.dtype).eps * gram.diagonal()
            within = gram - self.means[shared, :, 0] @ sums[shared].T + np.diag(rounding)
            values, vectors = np.linalg.eigh(np.nan_to_num(within / sums[-1].sum()))
            self.vectors = vectors.astype(sums.dtype)
            self.variances[shared] = np.outer(np.abs(values), sums[-1])

    def factor(self, ridge: Array) -> None:
        super().factor(ridge.astype(self.matrix.precision))

    def _solve_centred(self, residual: Array, out: Array) -> Array:
        if not len(shared := self.shared):
            return super()._solve_centred(residual, out)
        residual[shared, :, 0] = self.vectors.T @ residual[shared, :, 0]
        out = super()._solve_centred(residual, out)
        out[shared, :, 0] = self.vectors @ out[shared, :, 0]
        return out


class SharedGram(Preconditioner):
    """One Gram matrix for all outputs, each with a scale. For one output, it is the Hessian."""

    def __init__(self, problem: Problem, costs: Costs, folds: int) -> None:
        super().__init__(problem)
        size = costs.columns + 1
        self.costs = costs.gram, factor_cost(size), solve_cost(size, costs.outputs * folds)

    def compute(self, curvature_at: CurvatureAt) -> None:
        def sums(chunk: Chunk) -> tuple[Array, Array]:
            own = curvature_at(chunk).hessian_diagonal()
            return chunk.X.gram(chunk.weights * own.mean(axis=1)), chunk.weights @ own

        self.matrix, totals = self.rows.coarse.reduce(sums)
        self.scales = np.nan_to_num(totals.mean() / totals, nan=1.0, posinf=1.0)[:, None]

    def factor(self, ridge: Array) -> None:
        padding, size = ridge + 1e-13 * self.matrix.diagonal(), len(ridge) - 1 + self.has_intercept
        self.solve = cholesky(self.matrix, padding, size)

    def apply(self, residual: Array) -> Array:
        solved = self.solve(residual.reshape(len(residual), -1))
        return np.asarray(solved.reshape(residual.shape) * self.scales)


class Whitening(SharedGram):
    """For no penalty: the columns' own Gram matrix, whose steps keep the weights of least norm."""

    def __init__(self, problem: Problem, costs: Costs, folds: int) -> None:
        super().__init__(problem, costs, folds)
        active = active_rows(problem)
        self.vectors = find_basis(self.rows, np.zeros(len(active)), active, problem.units).vectors
        self.costs = costs.product, 0.0, 2 * solve_cost(len(active), costs.outputs)

    def compute(self, curvature_at: CurvatureAt) -> None:
        totals = self.rows.sum(lambda chunk: chunk.weights @ curvature_at(chunk).hessian_diagonal())
        self.scales = 1 / np.maximum(totals, 1e-6 * totals.max() + 1e-100)[:, None]

    def factor(self, ridge: Array) -> None:
        self.solve = lambda right: self.vectors @ (self.vectors.T @ right)


class FullHessian(Preconditioner):
    """The Hessian by all outputs together. Of many dense rows, a sample serves."""

    def __init__(self, problem: Problem, costs: Costs, folds: int) -> None:
        super().__init__(problem)
        stride = costs.rows // (SAMPLE_PER_UNKNOWN * max(costs.unknowns, 200))
        self.stride = stride if stride > 1 and costs.is_dense else 1
        sample = replace(costs, rows=costs.rows // self.stride, entries=costs.entries / self.stride)
        self.costs = sample.hessian, factor_cost(costs.unknowns), solve_cost(costs.unknowns, folds)

    def compute(self, curvature_at: CurvatureAt) -> None:
        rows, picked = self.rows, slice(None, None, self.stride)
        if self.stride == 1:
            self.matrix = rows.coarse.sum(lambda chunk: hessian(chunk, curvature_at(chunk)))
            self.missed = np.zeros((rows.columns + 1, rows.outputs))
            return

        def squares(chunk: Chunk) -> Array:
            own = chunk.weights[:, None] * curvature_at(chunk).hessian_diagonal()
            return np.vstack([chunk.X.squared_rmatvec(own), own.sum(axis=0)])

        diagonal = rows.sum(squares)
        weights = self.stride * rows.normalised_weights[picked]
        sample = Chunk(DenseBlock(rows.X[picked]), rows.y[picked], weights, picked)
        self.matrix = hessian(sample, curvature_at(sample))
        # The sample may miss a rare column or class.
        self.missed = np.maximum(diagonal - 2 * self.matrix.diagonal().reshape(diagonal.shape), 0)

    def factor(self, ridge: Array) -> None:
        size = (self.rows.columns + self.has_intercept) * self.rows.outputs
        padding = (self.missed + ridge[:, None]).ravel() + 1e-8 * self.matrix.diagonal()
        self.solve = cholesky(self.matrix, padding, size)

    def apply(self, residual: Array) -> Array:
        return self.solve(residual.reshape(-1, residual.shape[2])).reshape(residual.shape)


class AdaptivePreconditioner:
    """Keeps a preconditioner from step to step, across strengths, and for all folds."""

    def __init__(
        self, problem: Problem, folds: int = 1, only: Preconditioner | None = None
    ) -> None:
        costs, self.is_coupled = Costs.of(problem), problem.loss.coupled
        kinds: list[Callable[[Problem, Costs, int], Preconditioner]] = [Jacobi]
        # Outputs with curvatures of their own have no use for one matrix.
        is_shared = costs.outputs == 1 or self.is_coupled or problem.loss.quadratic
        if is_shared and costs.columns <= MAX_UNKNOWNS and not problem.rows.is_streamed:
            kinds.append(SharedGram)
            if self.is_coupled and costs.unknowns <= MAX_UNKNOWNS:
                kinds.append(FullHessian)
            kinds = [Whitening] if problem.penalty.free.all() else kinds
        self.candidates = [only] if only else [kind(problem, costs, folds) for kind in kinds]
        self.product = replace(costs, outputs=costs.outputs * folds).product
        affordable = INITIAL_PRODUCTS * self.product
        while len(self.candidates) > 1 and sum(self.candidates[1].costs) <= affordable:
            del self.candidates[0]
        self.shape, self.is_constant = (-1, costs.outputs, folds), problem.loss.quadratic
        # Regret for not recomputing it, and for not upgrading it. All work so far is `spent`.
        self.staleness, self.regret, self.spent = np.inf, 0.0, 0.0
        self.ridge: Array | None = None

    def begin(self, curvature_at: CurvatureAt, ridge: Array) -> None:
        """Prepare for a step."""
        self.curvature_at, self.products, current = curvature_at, 0, self.candidates[0]
        to_compute, to_factor, _ = current.costs
        self.staleness += self.product / 2
        is_stale = self.staleness >= to_compute + to_factor and not self.is_constant
        if self.ridge is None or is_stale:
            current.compute(curvature_at)
            self.ridge, self.staleness, self.spent = None, 0.0, self.spent + to_compute
        if self.ridge is None or (ridge is not self.ridge and self.staleness >= to_factor):
            current.factor(ridge)
            self.staleness *= not self.is_constant
            self.ridge, self.spent = ridge, self.spent + to_factor

    def upgrades(self, ridge: Array) -> bool:
        """Count a product. Returns whether a closer preconditioner has taken over."""
        self.products += 1
        cost = self.product + self.candidates[0].costs[2]
        self.spent += cost
        self.staleness += cost * (self.products > MIN_PRODUCTS)
        if len(self.candidates) == 1:
            return False
        # On a coupled loss the next candidate may be no help, while the last one is.
        for place in range(len(self.candidates) - 1, 0, -1):
            to_compute, to_factor, to_apply = self.candidates[place].costs
            if self.products * cost > (MIN_PRODUCTS + 2) * (self.product + to_apply):
                self.regret += cost / (len(self.candidates) - 1)
                if self.regret >= to_compute + to_factor:
                    del self.candidates[:place]
                    self.ridge, self.regret = None, 0.0
                    self.begin(self.curvature_at, ridge)
                    return True
        return False

    def apply(self, residual: Array) -> Array:
        result = self.candidates[0].apply(residual.reshape(self.shape))
        if self.is_coupled:
            # At the optimum of a coupled loss, each row of theta sums to 0.
            result = result - np.einsum("jkf->jf", result)[:, None] / result.shape[1]
        return result.reshape(residual.shape)
