"""The information of a model with fixed effects, in directions that are orthogonal to the levels.

The levels' own information is diagonal for one category, and sparse for more. The other
coordinates are those of each column's residual from the levels, which the Hessian keeps apart from
them. Separated rows have no curvature, and a term is separated if the other rows leave it open.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from minrisk.analysis.inference.absorption import Absorption
from minrisk.analysis.inference.factored import FactoredCovariance, LevelPart
from minrisk.analysis.inference.information import MIN_CURVATURE, Information, clean_product
from minrisk.fitting.setup import Setup
from minrisk.losses.shifted import unshifted
from minrisk.model import Model
from minrisk.regularizers import ConvexPenalty
from minrisk.runtime.arrays import Array, Matrix

if TYPE_CHECKING:
    from minrisk.linalg.coded_elimination import LevelBlocks

# Under separation, a row with less than the first share of the mean curvature has none. One with
# less than the second has none if Newton's step would still move it this far.
NO_CURVATURE, LITTLE_CURVATURE, RECEDING = 1e-10, 1e-3, 0.1
# A contrast is open if a direction that changes no score changes it by this share of its size.
MIN_CHANGE = 1e-6


class AbsorbedInformation(Information):
    absorption: Absorption

    def __init__(
        self, model: Model, setup: Setup, theta: Array, penalty: ConvexPenalty, blocks: LevelBlocks
    ) -> None:
        self.blocks, self._gain = blocks, setup.problem.convex_loss.recession_gain
        super().__init__(model, setup, theta, penalty)

    def classical(self, dispersions: Array) -> FactoredCovariance:
        absorption = self.absorption
        if self._has_expected:
            at_mean = self.loss.quadratic_expansion(self.loss.predict(self.scores), self.scores)[2]
            absorption = absorption.under(self._weights(at_mean.diagonal[:, 0] * self._is_left))
        factor = self.jacobian @ self.inverse_root(self.observed)
        if absorption is not self.absorption:
            factor = np.kron(self.to_user @ absorption.basis, np.eye(self.rows.outputs))
        scales = np.tile(np.sqrt(dispersions), len(self.theta))[:, None]
        return FactoredCovariance(scales * factor, LevelPart(absorption, dispersions))

    def is_identified(self, contrasts: Matrix) -> Array:
        return ~self._changes(contrasts, self._null_vectors)

    @cached_property
    def null_space(self) -> Array:
        """Among the levels, it has just some random directions."""
        vectors = self._null_vectors
        is_real = np.abs(vectors) > MIN_CHANGE * self._sizes[:, None]
        return clean_product(self.to_user, vectors * is_real)

    @cached_property
    def _null_vectors(self) -> Array:
        weights = self.rows.normalised_weights
        if not self.is_separated:
            # A level whose rows all lie where the loss is straight has no one best weight.
            weights = weights * self.curvatures[:, 0]
        return self.absorption.under(weights).null_vectors(self._sizes)

    def are_separated(self, combinations: Matrix) -> Array:
        return self._changes(combinations, self._recession)

    @cached_property
    def _recession(self) -> Array:
        return self.absorption.null_vectors(self._sizes)

    @cached_property
    def _sizes(self) -> Array:
        """For each row of theta: about the weight that changes a score by 1."""
        narrow, sizes = self.blocks.narrow, np.ones(self.rows.columns + 1)
        places = self.blocks.others[narrow.places]
        squares = np.einsum("ij,ij->j", narrow.numbers, narrow.numbers) / self.rows.count
        sizes[places] = 1 / np.sqrt(np.where(squares > 0, squares, 1.0))
        sizes[-1] += np.abs(self.blocks.centres) @ sizes[self.blocks.others]
        return sizes

    def _changes(self, contrasts: Matrix, directions: Array) -> Array:
        if not directions.size:
            return np.zeros(contrasts.shape[0], bool)
        contrasts = self.in_solver_units(contrasts)
        changes = np.abs(contrasts @ directions).max(axis=1)
        return np.asarray(changes > MIN_CHANGE * (abs(contrasts) @ self._sizes))

    def _fit(self, theta: Array) -> Array:
        from minrisk.linalg.coded_elimination import Elimination  # imports Numba

        rows, outputs = self.rows, self.rows.outputs
        self.y, self.scores = unshifted(rows.y, rows.matvec(theta))
        _, slopes, curvature = self.loss.quadratic_expansion(self.y, self.scores)
        curvatures, self._is_left = curvature.diagonal, np.ones(rows.count, bool)
        if self.is_separated:
            self._is_left = self._unseparated(slopes, curvatures[:, 0])
        self.slopes, self.curvatures = (a * self._is_left[:, None] for a in (slopes, curvatures))
        elimination = Elimination(self.blocks, self._weights(self.curvatures[:, 0]), self.ridge)
        lift = self.to_user @ self.blocks.lift
        lift = lift if outputs == 1 else sparse.kron(lift, sparse.eye_array(outputs), "csr")
        self.absorption = Absorption(elimination, lift, outputs)

        self.basis = basis = self.absorption.basis
        self.prior = np.kron(basis.T @ (self.ridge[:, None] * basis), np.eye(outputs))
        self.observed = self.expected = np.eye(len(self.prior)) - self.prior
        gradient = rows.rmatvec(self.slopes) + self.ridge[:, None] * (theta - self.center)
        self.gradient = np.ravel(basis.T @ gradient)
        by_level = np.square(self.blocks.lift.T @ gradient).sum(axis=1)
        self.level_decrement = float(by_level @ elimination.levels.inverse)
        self.level_df = self.absorption.model_df()
        return theta

    def _weights(self, curvatures: Array) -> Array:
        """Where the loss is straight, a level's rows are still compared with their mean."""
        floor = MIN_CURVATURE**2 * curvatures.mean() * self._is_left
        return np.asarray(
            self.rows.normalised_weights * np.where(curvatures > 0, curvatures, floor)
        )

    def _unseparated(self, slopes: Array, curvatures: Array) -> Array:
        from minrisk.linalg.coded_elimination import Elimination  # imports Numba

        rows, shares = self.rows, curvatures / max(curvatures.mean(), 1e-6)
        ones = np.ones_like(slopes)
        can_recede = np.maximum(self._gain(rows.y, ones), self._gain(rows.y, -ones)).min(axis=1) > 0
        is_left = ~can_recede | (shares > NO_CURVATURE)
        if not (is_suspect := is_left & can_recede & (shares < LITTLE_CURVATURE)).any():
            return np.asarray(is_left)
        weights = rows.normalised_weights * curvatures * is_left
        gradient = rows.rmatvec(slopes * is_left[:, None])
        step = -Elimination(self.blocks, weights, self.ridge).solve(gradient, 1e-8, 1e-15)
        is_receding = self._gain(rows.y, rows.matvec(step)).min(axis=1) > RECEDING
        return np.asarray(is_left & ~(is_suspect & is_receding))

    def _add_cut_points(self, gaps: Array, mixed: Array, of_gaps: Array, slopes: Array) -> None:
        """A gap's direction moves the levels too, so that the Hessian keeps it apart from them."""
        absorption, count = self.absorption, len(gaps)
        cross = self.blocks.lift.T @ self.rows.rmatvec(mixed)
        moves = self.blocks.lift @ (effects := -absorption.system.solve(cross))
        slopes = slopes + self.slopes * self.rows.matvec(moves)
        super()._add_cut_points(gaps, mixed, of_gaps + cross.T @ effects, slopes)
        self.jacobian[:-count, -count:] = self.to_user @ moves
        lift = sparse.vstack([absorption.lift, sparse.csr_array((count, len(effects)))], "csr")
        self.absorption = Absorption(absorption.elimination, lift, 1)
