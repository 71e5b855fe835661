"""Robust standard errors for Cox's model: the sandwich of its score residuals.

See Lin and Wei (1989), "The robust inference for the Cox proportional hazards model". For the
jackknife, a unit's leverage is that in a Poisson model with a constant baseline in each stratum.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from minrisk.analysis.inference.absorption import lie_in_groups
from minrisk.analysis.inference.coordinates import Coordinates
from minrisk.analysis.inference.cox_information import CoxInformation
from minrisk.analysis.inference.factored import FactoredCovariance
from minrisk.analysis.inference.information import MIN_CURVATURE
from minrisk.analysis.inference.jackknife import Jackknife
from minrisk.analysis.inference.sandwich import Sandwich
from minrisk.losses.cox import STRATUM
from minrisk.runtime.arrays import Array, number_integers
from minrisk.tables.dataset.follow_up import SMALL_STRATA

# Up to this many strata, or as many as there are weights, have a coordinate for their baseline.
MAX_BASELINES = 50


@dataclass(frozen=True)
class _WithinStrata(Coordinates):
    """Each row's coordinates are moved by the `shifts` of its stratum."""

    strata: Array
    shifts: Array

    def _compute(self, rows: Array | slice) -> Array:
        return np.asarray(super()._compute(rows) + self.shifts[self.strata[rows]])


class CoxSandwich(Sandwich):
    information: CoxInformation

    @cached_property
    def root(self) -> Array:
        """From coordinates in which the information is the identity to those of the basis."""
        return self.information.inverse_root(self.information.observed)

    @cached_property
    def residuals(self) -> Array:
        """Each row's score residuals, in the coordinates of the `root`."""
        return self.information.score_residuals(self.basis @ self.root)

    def covariance(self, root: Array, factor: float, *, jackknife: bool) -> FactoredCovariance:
        """Other tools give the plain sandwich of this model no factor, so it has none here."""
        totals = self._left_out() if jackknife else self.unit_totals(self.residuals)
        values, vectors = np.linalg.eigh(totals.T @ totals * (factor if jackknife else 1.0))
        spread = vectors * np.sqrt(np.maximum(values, 0.0))
        return FactoredCovariance(self.information.jacobian @ (self.root @ spread))

    def unit_totals(self, residuals: Array, factors: Array | float = 1.0) -> Array:
        """Weighted sums whose Gram matrix is the meat. Each row is times one of the `factors`."""
        weights = self.rows.normalised_weights * factors
        if self.groups is None:
            return np.asarray(residuals * (weights / np.sqrt(self.frequencies))[:, None])
        return np.asarray(_members(self.groups, weights) @ residuals)

    @cached_property
    def baseline_inflation(self) -> Array:
        """A unit with the share `h` of its risk sets has `1 − h` of its variance in its residuals.

        That is half for a row of a matched pair. A unit that has them whole loses nothing.
        """
        sets = self.information.partial.sets
        strata, sizes = sets.components, np.add(*sets.sums(self.frequencies[:, None]))[:, 0]
        # A risk set of one row has no information.
        hazards = self.information.hazards_times(np.maximum(1 - 1 / sizes, 1e-12))
        expected = self.rows.normalised_weights * hazards.expected
        if self.groups is None:
            own = expected / self.frequencies
        else:
            cells = number_integers(self.groups * (strata.max() + 1) + strata)[1]
            own = np.bincount(cells, expected)[cells]
        rest = 1 - own / np.maximum(np.bincount(strata, expected), 1e-300)[strata]
        return np.asarray(np.where(rest > 1e-9, rest, 1.0) ** -0.5)

    @cached_property
    def jackknife(self) -> Jackknife:
        rows, strata, basis = self.rows, self._strata, self.basis @ self.root
        weights = rows.normalised_weights * self._curvatures
        weights = np.maximum(weights, MIN_CURVATURE * rows.normalised_weights * weights.sum())
        totals = np.maximum(np.bincount(strata, weights), 1e-300)
        means = _members(strata, weights) @ rows.matvec(basis) / totals[:, None]
        values, vectors = np.linalg.eigh(_WithinStrata(rows, basis, strata, -means).gram(weights))
        # The symmetric root turns the coordinates least, so that they also suit the residuals.
        whitening = vectors / np.sqrt(values) @ vectors.T
        basis, shifts = basis @ whitening, -means @ whitening
        if self._are_few(strata):
            basis = np.pad(basis, [(0, 0), (0, len(totals) - 1)])
            shifts = np.hstack([shifts, np.diag(totals**-0.5)[:, 1:]])
        coordinates = _WithinStrata(rows, basis, strata, shifts)
        return Jackknife(coordinates, weights, self.sampling, self.frequencies, self.groups)

    @cached_property
    def _strata(self) -> Array:
        """Those that leverage is taken within, from 1. The rows that are in no risk set have 0."""
        strata, groups = self.rows.y[:, STRATUM].astype(np.int64), self.groups
        is_at_risk = self.information.partial.sets.components > 0
        strata[is_at_risk] = number_integers(strata[is_at_risk])[1] + 1
        strata *= is_at_risk
        if groups is None or self._are_few(strata) or self.units > strata.max():
            return strata
        # Only with a coordinate for the baseline is a group seen to determine its own effect.
        return strata if lie_in_groups(strata[is_at_risk], groups[is_at_risk]) else 1 * is_at_risk

    def _are_few(self, strata: Array) -> bool:
        most = min(max(MAX_BASELINES, self.root.shape[1]), self.frequencies.sum() / SMALL_STRATA)
        return bool(strata.max() <= max(most, 1))

    def _left_out(self) -> Array:
        """Each unit's `(I − ZᵀZ)⁻¹ u = u + Zᵀ (I − Z Zᵀ)⁻¹ Z u`, for its rows Z and score u."""
        jackknife, groups, count = self.jackknife, self.groups, self.root.shape[1]
        roots, coordinates = np.sqrt(jackknife.curvatures), jackknife.coordinates.at(slice(None))
        has_few = self._are_few(self.information.partial.sets.components)
        residuals = np.hstack([self.residuals, -self.information.slopes * coordinates[:, count:]])
        totals = self.unit_totals(residuals, 1.0 if has_few else self.baseline_inflation)
        own = totals if groups is None else totals[groups]
        changes = roots * np.einsum("ij,ij->i", coordinates, own)
        changes = roots * jackknife.left_out_slopes(changes[:, None], roots)[:, 0]
        changes /= self.rows.normalised_weights
        if groups is None:
            changes /= np.sqrt(self.frequencies)
        return np.asarray(totals[:, :count] + self.unit_totals(coordinates[:, :count], changes))


def _members(labels: Array, weights: Array) -> sparse.csc_array:
    """Multiplying by it gives a weighted sum of the rows for each label."""
    return sparse.csc_array((weights, labels, np.arange(len(labels) + 1)))
