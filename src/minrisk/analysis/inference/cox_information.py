"""The information matrix of Cox's partial likelihood, its residuals, and its AIC.

The information sums, over the events, the covariance of the columns in their risk sets. A row's
Schoenfeld residual is its columns less their mean in the risk set of its event. Its score residual
takes off what was expected of that over its time at risk. Under ties all are Efron's.
See Therneau and Grambsch (2000), Modeling Survival Data, chapter 4.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from minrisk.analysis.inference.information import Information
from minrisk.analysis.inference.likelihood import Likelihood
from minrisk.linalg.rows import Chunk
from minrisk.losses import Curvature
from minrisk.losses.cox import OFFSET, Hazards, PartialLikelihood
from minrisk.model import Model
from minrisk.runtime.arrays import Array
from minrisk.solvers.convex.basis import orthonormalise
from minrisk.solvers.convex.hessian import hessian

BLOCK_ENTRIES = 2**22


@dataclass
class _Curvature(Curvature):
    """Unlike the solver's, it has none for a shift of all scores."""

    ties_rows = True
    hazards: Hazards | None = None

    def matvec(self, change: Array) -> Array:
        assert self.hazards is not None
        return self.hazards.curvature_product(change)


class CoxInformation(Information):
    """The basis leaves out what is constant in each risk set, as the intercept is.

    That follows the weights instead, so that the mean score stays 0, as it does in a fit.
    """

    @cached_property
    def partial(self) -> PartialLikelihood:
        found = self.loss.for_rows(self.rows.y, self.rows.normalised_weights)
        assert isinstance(found, PartialLikelihood)
        return found

    def information_under(self, hazards: Hazards, basis: Array | None) -> Array:
        return hessian(self._whole, _Curvature(hazards.expected[:, None], hazards=hazards), basis)

    def score_residuals(self, basis: Array, factors: Array | None = None) -> Array:
        """Of `[X, 1] @ basis`, or of those columns times the positive `factors` of event times."""
        hazards, sets = self.hazards, self.partial.sets
        scaled = hazards if factors is None else self.hazards_times(factors)
        events = (np.ones(sets.count) if factors is None else factors)[sets.place, None]
        residuals = np.empty((self.rows.count, basis.shape[1]))
        size = max(BLOCK_ENTRIES // self.rows.count, 1)
        for span in (slice(start, start + size) for start in range(0, basis.shape[1], size)):
            columns = sets.centred(self.rows.matvec(basis[:, span]), self.partial.weights)
            surviving, failing = sets.sums(
                (self.partial.weights * hazards.risks)[:, None] * columns
            )
            means = hazards.steps * surviving + hazards.own_steps * failing
            means /= self.partial.failed[:, None]
            residuals[:, span] = -scaled.curvature_product(columns)
            residuals[sets.failing, span] += events * (columns[sets.failing] - means[sets.place])
        return residuals

    def hazards_times(self, factors: Array) -> Hazards:
        """With each event time's term of the likelihood multiplied by a positive factor."""
        return self.partial.with_terms_times(factors).at(self.scores)

    @cached_property
    def _whole(self) -> Chunk:
        chunk: Chunk = self.rows.reduce(lambda chunk: (chunk,))[0]
        return chunk

    def _gram(self, transform: Array | None = None) -> Array:
        """The information if all rows had the same hazard."""
        return self.information_under(self.partial.at(-self.rows.y[:, [OFFSET]]), transform)

    @np.errstate(all="ignore")  # A long step along a recession direction may overflow.
    def _fit(self, theta: Array) -> Array:
        self.basis = basis = orthonormalise(self._gram, self.ridge, self.active).vectors
        basis[-1] = -self.rows.design.means @ basis[:-1]
        self.prior = basis.T @ (self.ridge[:, None] * basis)
        if self.is_separated and basis.size:
            theta = self._follow_recession(theta)
        self._expand(theta)
        return theta

    def _losses(self, theta: Array) -> Array:
        return self.partial.at(self.rows.matvec(theta)).losses

    def _expand(self, theta: Array, *, fisher: bool = False) -> None:
        """A row's `slopes` are minus its martingale residual.

        Its expected and its observed number of events both estimate that residual's variance.
        Their mean is taken for its `curvatures`, since either is often near 0.
        """
        self.y, self.scores = self.rows.y, self.rows.matvec(theta)
        self.hazards = hazards = self.partial.at(self.scores)
        observed = self.information_under(hazards, self.basis)
        # Scores that overflow order all events, which leaves no information.
        self.observed = self.expected = np.where(np.isfinite(observed).all(), observed, 0.0)
        self.slopes = (hazards.expected - self.partial.events)[:, None]
        self.curvatures = (hazards.expected + self.partial.events)[:, None] / 2
        gradient = self.rows.rmatvec(self.slopes) + self.ridge[:, None] * (theta - self.center)
        self.gradient = np.ravel(self.basis.T @ gradient)


@dataclass(frozen=True)
class CoxLikelihood(Likelihood):
    """The `scores` are without the offset, which `y` has."""

    @classmethod
    def at(cls, information: CoxInformation, count: float, model_df: float) -> "CoxLikelihood":
        frequencies = information.rows.normalised_weights * count
        known = information.partial, information.y, information.scores
        return cls(*known, frequencies, count, model_df)

    def statistics(self, model: Model) -> dict[str, Array | float]:
        """The deviance is measured from the greatest partial likelihood that any scores have."""
        partial = self.loss
        assert isinstance(partial, PartialLikelihood)
        deviance = 2 * float(self.frequencies @ partial.at(self.scores).losses)
        failed, ties = partial.failed * self.count, partial.ties
        least = float(failed @ (np.log(failed / ties) + gammaln(ties + 1) / ties))
        log_likelihood = -deviance / 2 - least
        aic = 2 * (self.model_df - log_likelihood)
        return {"log_likelihood": log_likelihood, "deviance": deviance, "aic": aic}
