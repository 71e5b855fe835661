"""The information matrix of a generalized linear model, and its limit under separation.

The observed information is the Hessian of the mean loss, `Xᵀ W X`, where `W` holds each row's
weighted curvature. The expected (Fisher) information takes that curvature where each target equals
its mean (McCullagh and Nelder, 1989, Generalized Linear Models, chapter 2). Under separation the
loss falls for ever along some recession directions, and only the others carry information.
"""

from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from minrisk.analysis.inference.absorption import Absorption
from minrisk.analysis.inference.factored import FactoredCovariance
from minrisk.fitting.setup import Setup
from minrisk.linalg.rows import Chunk
from minrisk.losses.shifted import unshifted
from minrisk.model import Model
from minrisk.regularizers import ConvexPenalty
from minrisk.runtime.arrays import Array, Matrix
from minrisk.solvers.convex.basis import find_basis
from minrisk.solvers.convex.cholesky import inverse_root
from minrisk.solvers.convex.hessian import hessian
from minrisk.targets import OrderedClasses

# A direction with less than this share of the curvature counts as flat.
MIN_CURVATURE = 1e-7
MAX_NEWTON_STEPS, LONG_STEP = 30, 8


class Information:
    """The objective's `gradient`, the `observed` and `expected` information, and a `prior`'s.

    Their coordinates are those of a `basis` of the identified weights, for each output, and then
    any log gaps between cut points. `jacobian` maps them to the entries of `theta`, which is in the
    user's units: a row for each encoded column, then the intercept, then any gaps.
    """

    # Any large categories, which lie outside the coordinates. Their effective number of weights,
    # and their part of the squared Newton decrement.
    absorption: Absorption | None = None
    level_df = level_decrement = 0.0
    # Under separation: the directions that keep some curvature.
    _curved: Array | None = None

    def __init__(self, model: Model, setup: Setup, theta: Array, penalty: ConvexPenalty) -> None:
        rows, loss = setup.problem.rows, model.loss
        self.rows, self.loss, self.ridge = rows, loss, ridge_of(penalty)
        self.center = np.vstack([penalty.center + 0 * theta[:-1], 0 * theta[-1]])
        self.active = np.append(np.ones(rows.columns, dtype=bool), model.hypothesis.intercept)
        self.is_separated = model.result.status == "no_minimizer"
        self._has_expected = loss.is_likelihood and not (model.target.has_labels or loss.quadratic)
        self.to_user = _to_user_units(setup)
        self.theta = self.to_user @ self._fit(theta)
        self.jacobian = self.to_user @ self.basis
        if rows.outputs > 1:
            self.jacobian = np.kron(self.jacobian, np.eye(rows.outputs))
        if isinstance(model.target, OrderedClasses) and model.estimates_its_loss:
            ordinal, known = model.target.loss, (self.y, self.scores)
            self.theta[-1] -= ordinal.cuts[0]
            if len(gaps := np.diff(ordinal.cuts)):
                of_gaps = ordinal.parameter_derivatives(*known, rows.normalised_weights)[1]
                mixed, slopes = ordinal.mixed_derivatives(*known), ordinal.parameter_scores(*known)
                self._add_cut_points(gaps, mixed, of_gaps, slopes)
        if self.is_separated and not self.absorption:
            values, vectors = np.linalg.eigh(self.observed + self.prior)
            is_flat = values < MIN_CURVATURE * values.max(initial=0.01)
            self._curved, self._flat = vectors[:, ~is_flat], vectors[:, is_flat]

    def _fit(self, theta: Array) -> Array:
        """Finds the basis and the derivatives. Returns the theta that they are taken at."""
        self.basis = basis = find_basis(self.rows, self.ridge, self.active).vectors
        self.prior = np.kron(basis.T @ (self.ridge[:, None] * basis), np.eye(self.rows.outputs))
        theta = self._follow_recession(theta) if self.is_separated else theta
        self.y, self.scores = unshifted(self.rows.y, self.rows.matvec(theta))
        self._expand(theta, fisher=self._has_expected)
        return theta

    def classical(self, dispersions: Array) -> FactoredCovariance:
        """The inverse of the expected information, times a number for each output."""
        scales = np.tile(np.sqrt(dispersions), len(self.theta))[:, None]
        return FactoredCovariance(scales * (self.jacobian @ self.inverse_root(self.expected)))

    def in_solver_units(self, contrasts: Matrix) -> Matrix:
        """From sparse contrasts of theta's rows to those of the solver's, which has no gaps."""
        width = len(self.active)
        return (contrasts[:, :width] if contrasts.shape[1] > width else contrasts) @ self.to_user

    def loadings(self, contrasts: Matrix) -> Array:
        """The contrasts of theta's rows in the `basis`, where all directions are about as sure."""
        return np.asarray(self.in_solver_units(contrasts) @ self.basis)

    def are_separated(self, combinations: Matrix) -> Array:
        """Marks the combinations of theta's entries that change along a recession direction."""
        loadings = combinations @ self.jacobian
        along, total = (np.linalg.norm(one, axis=1) for one in (loadings @ self._flat, loadings))
        return np.asarray(along > 1e-4 * total)

    def inverse_root(self, information: Array) -> Array:
        """`R` with `R Rᵀ = (information + prior)⁻¹`, apart from any recession directions."""
        precision, curved = information + self.prior, self._curved
        if curved is None:
            return inverse_root(precision)
        return np.asarray(curved @ inverse_root(curved.T @ precision @ curved))

    def is_identified(self, contrasts: Matrix) -> Array:
        """Marks the contrasts of theta's rows that are orthogonal to the design's null space."""
        changes = clean_product(contrasts[:, : len(self.active)], self.null_space)
        return np.asarray(~changes.any(axis=1))

    @cached_property
    def null_space(self) -> Array:
        """Directions of theta's rows that change no score, with exact zeros."""
        active, nullity = self.active, self.active.sum() - self.basis.shape[1]
        null_space = np.zeros((len(active), nullity))
        if nullity:
            gram = (self._gram() + np.diag(self.ridge))[np.ix_(active, active)]
            norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
            vectors = np.linalg.eigh(gram / np.outer(norms, norms))[1][:, :nullity]
            null_space[active] = np.where(np.abs(vectors) > 1e-7, vectors, 0.0) / norms[:, None]
        return clean_product(self.to_user, null_space)

    def _gram(self) -> Array:
        """Its null space is that of the information."""
        return self.rows.design.gram

    def _losses(self, theta: Array) -> Array:
        return self.loss.values(*unshifted(self.rows.y, self.rows.matvec(theta)))

    def _expand(self, theta: Array, *, fisher: bool = False) -> None:
        """Also sets each row's `slopes` and `curvatures`, the loss's derivatives by its scores."""
        loss, basis = self.loss, self.basis

        def sums(chunk: Chunk) -> tuple[Any, ...]:
            y, scores = unshifted(chunk.y, chunk.matvec(theta))
            _, slopes, curvature = loss.quadratic_expansion(y, scores)
            observed = expected = hessian(chunk, curvature, basis)
            at_mean = loss.quadratic_expansion(loss.predict(scores), scores)[2] if fisher else None
            if at_mean and not np.allclose(at_mean.diagonal, curvature.diagonal, 1e-9, atol=0):
                expected = hessian(chunk, at_mean, basis)
            diagonal = curvature.hessian_diagonal()
            return chunk.rmatvec(slopes), observed, expected, [slopes], [diagonal]

        gradient, self.observed, self.expected, slopes, curvatures = self.rows.reduce(sums)
        self.gradient = np.ravel(basis.T @ (gradient + self.ridge[:, None] * (theta - self.center)))
        self.slopes, self.curvatures = np.vstack(slopes), np.vstack(curvatures)

    def _add_cut_points(self, gaps: Array, mixed: Array, of_gaps: Array, slopes: Array) -> None:
        """The intercept stands for minus the first, and the others follow as gaps.

        The loss has `slopes` by the log gaps, `mixed` derivatives by those and the score, and the
        mean second derivatives `of_gaps`.
        """
        cross = self.basis.T @ self.rows.rmatvec(mixed)
        self.observed = self.expected = np.block([[self.observed, cross], [cross.T, of_gaps]])
        self.prior = np.pad(self.prior, (0, len(gaps)))
        self.gradient = np.append(self.gradient, self.rows.normalised_weights @ slopes)
        self.slopes = np.hstack([self.slopes, slopes])
        self.theta = np.vstack([self.theta, gaps[:, None]])
        self.jacobian = block_diag(self.jacobian, np.diag(gaps))

    def _follow_recession(self, theta: Array) -> Array:
        """Damped Newton steps, each of which divides the separated rows' curvature by about e."""

        def objective(at: Array) -> float:
            penalty = self.ridge @ np.square(at - self.center) / 2
            return float(np.sum(self.rows.normalised_weights @ self._losses(at)) + penalty.sum())

        # Long steps hasten the separated weights, and a unit step between them settles the others.
        for length in islice(cycle([1, LONG_STEP]), MAX_NEWTON_STEPS):
            self._expand(theta)
            values, vectors = np.linalg.eigh(self.observed + self.prior)
            curved = values > MIN_CURVATURE * max(values[-1], 0.01) / 100
            step = vectors[:, curved] @ (self.gradient @ vectors[:, curved] / values[curved])
            if np.linalg.norm(step) < 1e-6:
                break
            value, direction = objective(theta), self.basis @ step.reshape(-1, theta.shape[1])
            for trial in (theta - length / 2**halvings * direction for halvings in range(10)):
                if objective(trial) <= value + 1e-14 * abs(value):
                    break
            else:
                break
            theta = trial
        return theta


def ridge_of(penalty: ConvexPenalty) -> Array:
    """The prior's curvature, for each row of theta."""
    outline = penalty.outline
    return np.append(np.where(outline.excluded, 0.0, outline.l2 * np.ravel(penalty.factors)), 0.0)


def _to_user_units(setup: Setup) -> Matrix:
    """The sparse map from weights of standardised columns to those of the columns as given."""
    features, products = setup.features, setup.encoding.products
    width, centred = len(features.scales), np.flatnonzero(features.centers)
    values = np.r_[1 / features.scales, -(features.centers / features.scales)[centred], 1.0]
    columns = np.r_[:width, centred, width]
    matrix = sparse.csr_array((values, columns, np.r_[: width + 1, len(values)]), (width + 1,) * 2)
    if not products:
        return matrix
    # As in `Encoding.uncentred`, a product's weight moves those of its two factors.
    first, second = products.factors
    own = np.tile(products.width + np.arange(len(first)), 2)
    moves = -features.centers[np.r_[second, first]] / features.scales[own]
    return matrix + sparse.csr_array((moves, (np.r_[first, second], own)), matrix.shape)


def clean_product(a: Matrix, b: Array) -> Array:
    """`a @ b`, with 0 in place of the rounding error of terms that cancel."""
    product = a @ b
    return np.where(np.abs(product) > 1e-7 * (abs(a) @ np.abs(b)), product, 0.0)
