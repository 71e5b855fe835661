"""The deviance, the dispersion and the AIC of a generalized linear model, and overdispersion.

Pearson's estimate of the dispersion is `Σ (y − μ)² / V(μ) / (n − p)` (McCullagh and Nelder, 1989).
Akaike's information criterion (1974) is `2 p − 2 log L`. The score test for overdispersion of
Poisson counts takes `Σ ((y − μ)² − y) / √(2 Σ μ²)` as normal (Dean and Lawless, 1989).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from minrisk.fitting.task import Task
from minrisk.losses import Loss
from minrisk.losses.base import deviance
from minrisk.model import Model
from minrisk.runtime.arrays import Array

# Overdispersion counts if the score test's statistic and Pearson's dispersion are above these.
MIN_STATISTIC, MIN_DISPERSION = 2.5, 1.15


@dataclass(frozen=True)
class Likelihood:
    """Scores include offsets and exposure. `model_df` counts each output's effective weights."""

    loss: Loss
    y: Array
    scores: Array
    frequencies: Array
    count: float
    model_df: float

    @classmethod
    def of(cls, model: Model, task: Task, scores: Array, model_df: float) -> "Likelihood":
        """`scores` are the model's own, for the rows that count."""
        part, rows = task.part, np.flatnonzero(task.coded.counted)
        scores = model.target.shifted(scores, None if part.offset is None else part.offset[rows])
        if part.exposure is not None:
            scores = scores + np.log(part.exposure[rows])[:, None]
        frequencies = part.weights[rows] * task.summary.rows_per_weight
        return cls(model.loss, task.coded.y[rows], scores, frequencies, frequencies.sum(), model_df)

    @cached_property
    def pearson(self) -> Array:
        """Pearson's estimate of the dispersion, for each of a regressor's targets."""
        means = self.loss.predict(self.scores)
        squares = np.square(self.y - means) / self.loss.family.variance(means)
        return np.asarray(self.frequencies @ squares / max(self.count - self.model_df, 0.5))

    @np.errstate(all="ignore")
    def statistics(self, model: Model) -> dict[str, Array | float]:
        """Any dispersion, the deviance and the AIC."""
        loss, outputs = self.loss, self.scores.shape[1]
        in_loss = getattr(loss, "dispersion", None) if loss.family.is_for_counts else None
        dispersion = self.pearson if loss.family.has_dispersion else np.ones(outputs)
        if loss.quadratic:  # The AIC of least squares is at the maximum-likelihood variance.
            dispersion = dispersion * (1 - self.model_df / self.count)
        losses = loss.values(self.y, self.scores)
        log_likelihood = self.frequencies @ loss.family.log_likelihood(self.y, losses, dispersion)
        parameters = self.model_df * (1 if loss.coupled else outputs)
        parameters += model.estimates_its_loss and in_loss is not None
        statistics = {
            "dispersion": self.pearson if loss.family.has_dispersion else in_loss,
            "deviance": float(self.frequencies @ deviance(loss, self.y, self.scores)),
            "aic": float(2 * (parameters - log_likelihood.sum())),
        }
        return {name: value for name, value in statistics.items() if value is not None}

    def overdispersion(self) -> float | None:
        """The dispersion of counts that fail the score test, which one rare count cannot sway."""
        if not (self.loss.family.is_for_counts and self.loss.variance_power):
            return None
        means, frequencies = self.loss.predict(self.scores), self.frequencies
        excess = frequencies @ (np.square(self.y - means) - self.y)
        is_significant = excess > MIN_STATISTIC * np.sqrt(2 * frequencies @ np.square(means))
        dispersions = self.pearson[is_significant & (self.pearson > MIN_DISPERSION)]
        return float(dispersions.max()) if len(dispersions) else None

    def overdispersion_of_shares(self) -> float | None:
        """The same for shares of several trials, each of which is one binomial count."""
        means, trials, y = self.loss.predict(self.scores)[:, 0], self.frequencies, self.y[:, 0]
        variances, squares = trials * means * (1 - means), np.square(trials * (y - means))
        if not (y % 1).any() or len(y) <= self.model_df + 0.5:
            return None  # Shares of 0 and 1 alone are the cells of a contingency table.
        spread = np.sqrt(variances @ (2 * variances + 1))
        pearson = np.sum(squares / np.maximum(variances, 1e-300)) / (len(y) - self.model_df)
        is_significant = np.sum(squares - variances) > MIN_STATISTIC * spread
        return float(pearson) if is_significant and pearson > MIN_DISPERSION else None
