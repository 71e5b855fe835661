"""The scores of a regressor."""

import numpy as np

from minrisk.analysis.metrics.base import HEADINGS, Scorer
from minrisk.analysis.metrics.experience import Experience, has_rates
from minrisk.analysis.metrics.uncertainty import Mean, Scores, Units
from minrisk.runtime.arrays import Array
from minrisk.tables.dataset import Partition
from minrisk.targets import EncodedTargets, Outcomes, RegressionTarget


class RegressionScorer(Scorer[RegressionTarget]):
    def metrics(self, outcomes: Outcomes, weights: Array, units: Units) -> Scores:
        truth = outcomes.truth
        errors, centred = truth - outcomes.predicted, truth - np.average(truth, 0, weights)
        scores = {
            "rmse": units.log_interval(Mean.of(np.square(errors).mean(axis=1), weights), 0.5),
            "mae": units.log_interval(Mean.of(np.abs(errors).mean(axis=1), weights)),
        }
        if np.ptp(truth[weights > 0], axis=0).all():
            variances = np.average(np.square(centred), 0, weights)
            residual = Mean.of((np.square(errors) / variances).mean(axis=1), weights)
            total = Mean.of((np.square(centred) / variances).mean(axis=1), weights)
            scores["r2"] = units.log_interval(residual, over=total).complement()
        if not self.target.scoring_loss.quadratic:
            scores["loss"] = units.log_interval(Mean.of(outcomes.losses, weights))
            if self.target.scoring_loss.is_likelihood:
                scores["deviance"] = units.log_interval(Mean.of(2 * outcomes.losses, weights))
        if (lower := outcomes.lower) is not None and (upper := outcomes.upper) is not None:
            is_inside = outcomes.inside().mean(axis=1)
            scores["coverage"] = units.wilson_interval(Mean.of(is_inside, weights))
            scores["width"] = units.log_interval(Mean.of((upper - lower).mean(axis=1), weights))
        if outcomes.quantiles is not None:
            for k, level in enumerate(self.target.loss.levels):
                is_below = truth[:, 0] < outcomes.quantiles[:, k]
                scores[f"below:{level:g}"] = units.wilson_interval(Mean.of(is_below, weights))
        # The variance of a count or an amount grows with its mean, which only the deviance heeds.
        if self.target.loss.link_name == "log" and "deviance" in scores:
            scores = {"deviance": scores["deviance"]} | self._of_rates(outcomes, units) | scores
        return scores

    def _of_rates(self, outcomes: Outcomes, units: Units) -> Scores:
        if self.sample is None or not has_rates(self.target):
            return {}
        experience, weights = Experience.of(self.sample, outcomes), self.sample.weights
        if not (experience.actual.any() and experience.expected.any()):
            return {}
        actual, expected = (
            Mean.of(at[:, 0], weights) for at in (outcomes.truth, outcomes.predicted)
        )
        return {
            "gini": units.bounded_interval(experience.gini(weights), -1, 1),
            "actual_to_expected": units.log_interval(actual, over=expected),
        }

    def baseline(
        self, known: Partition, scored: Partition, truth: Array, *, weighted: bool
    ) -> Outcomes:
        y = self.target.read(known, quiet=True)
        coded = EncodedTargets(y, known.weights, exposure=known.exposure)
        constant = self._best_constant(*self.target.without_exposure(coded, known.offset))
        return self._of_constant(constant, scored, truth)

    @property
    def criterion(self) -> str:
        return repr(self.target.scoring_loss)

    def heading(self, metric: str) -> str:
        name, _, level = metric.partition(":")
        return f"{HEADINGS[name]} {level}".strip()
